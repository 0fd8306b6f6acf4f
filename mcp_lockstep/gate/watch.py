"""`bash test.sh --watch`: a new round for each save, which ends the round that it outdates."""

import contextlib
import itertools
import os
import pickle
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Final, NoReturn

from mcp_lockstep.documents import display
from mcp_lockstep.files import write_atomically
from mcp_lockstep.gate.cell import GRACE_SECONDS
from mcp_lockstep.gate.plan import PlannedCell, is_manual
from mcp_lockstep.gate.runner import RunRequest, RunResult
from mcp_lockstep.git import git_answer, repository_of
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.cleanup import interrupt_on_termination, temporary_folder
from mcp_lockstep.reports.sanitizing import safe_text
from mcp_lockstep.reports.wording import some_names
from mcp_lockstep.toolchain.toolbox import SetupError, ensure_library

_QUIET_MILLISECONDS: Final = 20
_TICK_MILLISECONDS: Final = 100
# More files than this are a checkout or a build. Git is not asked about each.
_MOST_ASKED: Final = 500
_SOURCE: Final = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|go|rs|java|kts?|cs|rb|php|swift|c|cpp|h|sh|sql|toml)$"
    r"|(^|/)(lockstep\.yml|package(-lock)?\.json|tsconfig\.json|uv\.lock|requirements\.txt)$"
    r"|(^|/)(contract|cases)/"
)


class _Round(Child):
    """A process that runs watch_round.py. It starts before the save, to have its imports done by then."""

    def __init__(self, root: Path, file: Path) -> None:
        self._file = file
        self.muted = False
        super().__init__(
            [sys.executable, "-m", "mcp_lockstep.gate.watch_round", str(file)],
            cwd=root,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            interactive=True,
            on_output=self._show,
            grace=GRACE_SECONDS,
        )

    def begin(self, *arguments: object) -> None:
        write_atomically(self._file, pickle.dumps(arguments).hex())

    def result(self) -> RunResult | None:
        """The round's result, once its process has exited. None if no cell ran."""
        self.finish()
        file = self._file.with_suffix(".result")
        run: RunResult | None = pickle.loads(file.read_bytes()) if file.exists() else None
        return run

    def _show(self, chunk: bytes) -> None:
        if not self.muted:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


def watch(root: Path, order: RunRequest, changed: Collection[Path] | None) -> NoReturn:
    """Run a round for each save. The first round runs what the changed files touch, or everything."""
    interrupt_on_termination()
    saves = _saves(root)
    next(saves)  # From here on no save is missed.
    unchecked = None if changed is None else set(changed)
    failed: Collection[PlannedCell] = ()
    saved: set[Path] = set()
    edited: set[Path] = set()
    with temporary_folder() as folder, contextlib.ExitStack() as stack:
        rounds = (_Round(root, folder / str(number)) for number in itertools.count())
        standby = next(rounds)
        stack.callback(lambda: standby.kill())
        while True:
            with standby as current:
                current.begin(order, saved, unchecked, failed)
                standby = next(rounds)
                saved, written = _saves_during(current, saves, edited)
                current.muted = current.exit_code is None
                if not current.muted and (run := current.result()):
                    failed, unchecked = run.failed, set() if run.complete else unchecked
            if written:
                print(f"\nTaken for a server's own writes, which start no round: {_names(written)}")
            if not saved:
                print("\nWatching for saves. Ctrl-C ends it.", flush=True)
            saved = saved or next(filter(None, saves))
            unchecked = None if unchecked is None else unchecked | saved
            edited |= saved
            clear = "\r\x1b[K" if sys.stdout.isatty() else ""
            dropped = ". The earlier run is dropped." if current.muted else ""
            print(f"{clear}\nSaved {_names(saved)}{dropped}", flush=True)


def _saves_during(
    current: _Round, saves: Iterator[set[Path]], edited: Collection[Path]
) -> tuple[set[Path], set[Path]]:
    """Wait for a save or the round's end. Returns the saved files, and those that a server may have written.

    Nothing says who wrote a file, so only code, settings, cases and files that were saved before count.
    """
    saved: set[Path] = set()
    written: set[Path] = set()
    ended = False
    while not saved and not ended:
        ended = current.exit_code is not None  # One more tick brings the round's last writes.
        files = next(saves)
        saved = {file for file in files if file in edited or _SOURCE.search(display(file))}
        written |= files - saved
    return saved, written


def _names(files: Collection[Path]) -> str:
    return safe_text(some_names(sorted(map(display, files))))


def _saves(root: Path) -> Iterator[set[Path]]:
    """The files that were just saved or removed, and an empty set at each tick without any."""
    ensure_library("watchfiles", lock="watch")
    import watchfiles

    editor_filter = watchfiles.DefaultFilter(ignore_dirs=["node_modules", "__pycache__"])

    def is_source(change: watchfiles.Change, name: str) -> bool:
        file = Path(name).relative_to(root)
        hidden = any(part.startswith(".") for part in file.parts[:-1])
        return not hidden and editor_filter(change, str(file))

    try:
        for changes in watchfiles.watch(
            root,
            watch_filter=is_source,
            step=_QUIET_MILLISECONDS,
            rust_timeout=_TICK_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            files = {Path(name) for _, name in changes}
            added = {Path(name) for change, name in changes if change == watchfiles.Change.added}
            # A file that came and went is an editor's draft.
            kept = {file for file in files if file.is_file() or not (file in added or file.exists())}
            yield {file for file in kept - _ignored_by_git(root, kept) if not is_manual(file, root)}
    except OSError as error:
        raise SetupError(f"cannot watch {root}: {error}. Set WATCHFILES_FORCE_POLLING=1") from error


def _ignored_by_git(root: Path, files: Collection[Path]) -> set[Path]:
    """The files that git ignores. A server or a build that writes them must not start a round."""
    if not (0 < len(files) <= _MOST_ASKED and repository_of(root)):
        return set()
    answer = git_answer(root, "-c", "core.quotePath=false", "check-ignore", "--", *map(str, files))
    return set(map(Path, answer.splitlines()))
