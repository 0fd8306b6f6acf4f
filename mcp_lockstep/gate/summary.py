"""What test.sh prints: progress, then a grid, then the causes of what failed."""

import json
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep.config import Config
from mcp_lockstep.eras import ERAS
from mcp_lockstep.files import write_atomically
from mcp_lockstep.gate.causes import CellFailure, causes_of, digest_lines
from mcp_lockstep.gate.failures import Failure, FailureKind
from mcp_lockstep.gate.output import safe_text
from mcp_lockstep.gate.plan import PlannedCell
from mcp_lockstep.reports.wording import some_names
from mcp_lockstep.toolchain.installs import state_folder
from mcp_lockstep.toolchain.toolbox import SETUP_PREFIX

_WARNING: Final = re.compile(r"^warning .*(?:\n  .*)*", re.MULTILINE)
_BASE: Final = re.compile(r"^Base: .*", re.MULTILINE)
_COMMANDS_WITH_A_BASE: Final = {"contract": "diff", "compare": "compare"}
# These sessions' output is shown even when they pass, for its tallies, latencies and token counts.
_REPORTING: Final = ("conformance", "smoke", "agent")


@dataclass(frozen=True)
class CellOutcome:
    cell: PlannedCell
    passed: bool
    seconds: float
    output: str
    failures: tuple[Failure, ...] = ()

    @property
    def warned(self) -> bool:
        return bool(_WARNING.search(self.output)) or any(
            failure.kind is FailureKind.WARNING for failure in self.failures
        )

    @property
    def verdict(self) -> str:
        passed = "warn" if self.warned else "ok*" if self.texts_of(FailureKind.LEFT_OUT) else "ok"
        return f"{passed if self.passed else 'FAIL':<4} {self.seconds:5.1f}s"

    def texts_of(self, kind: FailureKind) -> list[str]:
        return [failure.text for failure in self.failures if failure.kind is kind]


class Progress:
    """A line for each finished cell; on a terminal also one, redrawn, for those that are running."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.done = 0
        self.began = time.monotonic()
        self.status = ""

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        self._draw("")

    def show(self, running: Sequence[PlannedCell]) -> None:
        self._draw(
            f"{time.monotonic() - self.began:.0f}s  running {', '.join(cell.title for cell in running)}"
        )

    def say(self, line: str) -> None:
        self._draw("")
        say(line)

    def finished(self, outcome: CellOutcome) -> None:
        self.done += 1
        self.say(
            f"[{self.done:>{len(str(self.total))}}/{self.total}] {outcome.verdict}  {outcome.cell.title}"
        )

    def _draw(self, status: str) -> None:
        if _on_terminal() and status != self.status:
            print(f"\r\x1b[K{status[: shutil.get_terminal_size().columns - 1]}", end="", flush=True)
            self.status = status


def say(line: str) -> None:
    print(_paint(safe_text(line)), flush=True)


def keep_logs(root: Path, outcomes: Sequence[CellOutcome]) -> None:
    for outcome in outcomes:
        name = "-".join(re.findall(r"[\w.]+", re.sub(r"\w+=", "", outcome.cell.session)))
        write_atomically(state_folder(root) / "logs" / f"{name[:200]}.log", safe_text(outcome.output))


def conclude(
    outcomes: Sequence[CellOutcome],
    left_out: Sequence[str],
    *,
    verbose: bool,
    whole: Collection[str] = (),
    hint: str = "",
) -> int:
    """Print the end of a run, and return its exit code.

    `whole` names the sessions whose name alone selects the cells that ran. `hint` is shown if one failed.
    """
    if outcomes:
        print(f"\n{_paint(_grid(outcomes))}")
    print(f"\n{_base(outcomes)}")
    if accepted := _distinct_texts(outcomes, FailureKind.ACCEPTED):
        say(f"Accepted differences: {some_names(accepted)}")
    for line in _not_covered(outcomes):
        say(line)
    failed = [outcome for outcome in outcomes if not outcome.passed]
    causes = causes_of([pair for outcome in outcomes for pair in _cell_failures(outcome)])
    for line in digest_lines(causes, [outcome.cell for outcome in outcomes]):
        say(line)
    for outcome in outcomes:
        # The files of a CI job are gone by the time someone reads its log.
        needed = bool(os.environ.get("CI") or os.environ.get("GITHUB_ACTIONS"))
        if verbose or outcome.cell.name in _REPORTING or (needed and (outcome.warned or not outcome.passed)):
            _show_output(outcome, verbose=verbose)
    print()
    if left_out:
        print(f"Left out, since no changed file touches them: {', '.join(left_out)}")
    shares = _distinct_texts(outcomes, FailureKind.REACH)
    reach = safe_text(f": {'; '.join(shares)}") if shares else ""
    if failed:
        for line in filter(None, (*_distinct_texts(failed, FailureKind.ADVICE), hint)):
            say(line)
        more = "" if verbose else " Their output is in .lockstep/logs/, and --verbose shows it."
        print(f"{len(failed)} of {len(outcomes)} cells failed.{more} To run them again:")
        passing = {outcome.cell.name for outcome in outcomes if outcome.passed}
        by_name = set(whole) - passing
        words = (
            outcome.cell.name if outcome.cell.name in by_name else _quoted(outcome.cell) for outcome in failed
        )
        print(f"  bash test.sh {' '.join(dict.fromkeys(words))}")
    elif left_out:
        print(
            f"The checks that ran passed{reach}"
            if outcomes
            else "Nothing ran. For commits too, use --since main"
        )
    elif all(outcome.cell.name == "format" for outcome in outcomes):
        print("Formatted. No check ran")
    else:
        print(f"All checks passed{reach}")
    return 1 if failed else 0


def missing_secrets_hint(config: Config) -> str:
    """Why a variable that lockstep.yml names has no value, in a run to which GitHub gives no secrets."""
    unset = sorted({name for name in re.findall(r"\$\{(\w+)\}", repr(config)) if not os.environ.get(name)})
    lacking = f"{', '.join(unset)} {'has' if len(unset) == 1 else 'have'} no value in this run"
    if unset and os.environ.get("GITHUB_ACTOR") == "dependabot[bot]":
        return (
            f"{lacking}. Dependabot's runs get only Dependabot's own secrets: "
            "add yours under Settings, Secrets and variables, Dependabot."
        )
    if unset and _is_from_fork():
        return (
            f"{lacking}. A pull request from a fork gets no secrets: "
            "once a maintainer has read it, they can push it to a branch of this repository."
        )
    return ""


def _is_from_fork() -> bool:
    try:
        request = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
        # A fork that was deleted is null.
        return bool((request["head"]["repo"] or {}).get("full_name") != request["base"]["repo"]["full_name"])
    except (KeyError, OSError, ValueError):
        return False


def _distinct_texts(outcomes: Sequence[CellOutcome], kind: FailureKind) -> list[str]:
    """The texts of one kind, each once, however many cells gave it."""
    return list(dict.fromkeys(text for outcome in outcomes for text in outcome.texts_of(kind)))


def _not_covered(outcomes: Sequence[CellOutcome]) -> Iterator[str]:
    sessions: dict[str, dict[str, None]] = {}
    for outcome in outcomes:
        for sentence in outcome.texts_of(FailureKind.LEFT_OUT):
            sessions.setdefault(sentence, {})[outcome.cell.name] = None
    lines = [f"  {', '.join(names)}: {sentence}" for sentence, names in sessions.items()]
    if lines:
        yield from ("", "* Left out:", *lines)


def _cell_failures(outcome: CellOutcome) -> Iterator[CellFailure]:
    """A cell's failures and warnings. If its commands recorded none, they are taken from its output."""
    if outcome.cell.name in _REPORTING:
        return
    found = [failure for failure in outcome.failures if failure.kind <= FailureKind.WARNING]
    if not any(failure.finding for failure in found):
        found += (Failure(FailureKind.WARNING, text=text) for text in _WARNING.findall(outcome.output))
    if outcome.passed:  # The session may have expected a command to fail.
        found = [failure for failure in found if failure.kind is FailureKind.WARNING]
    elif all(failure.kind is FailureKind.WARNING for failure in found):
        found.append(
            Failure(FailureKind.OUTPUT, title=outcome.cell.name, text="\n".join(_own_lines(outcome)))
        )
    yield from ((outcome.cell, failure) for failure in found)


def _base(outcomes: Sequence[CellOutcome]) -> str:
    """The line in which a command names the commit that it compared with."""
    outputs = {outcome.cell.name: outcome.output for outcome in outcomes}
    sessions = [name for name in _COMMANDS_WITH_A_BASE if name in outputs]
    for name in sessions:
        # What comes before the start of that command may quote a server.
        _, started, output = outputs[name].rpartition(f"mcp_lockstep {_COMMANDS_WITH_A_BASE[name]} ")
        if started and (line := _BASE.search(safe_text(output))):
            return line[0]
    if sessions:
        return f"Base: none. The `{sessions[0]}` session stopped before it had compared with one."
    return "Base: none. The `contract` session, which compares with it, was not part of this run."


def _grid(outcomes: Sequence[CellOutcome]) -> str:
    eras = [era for era in (*ERAS, None) if any(_column(outcome.cell) == era for outcome in outcomes)]
    rows: dict[tuple[str, str], dict[str | None, str]] = {}
    for outcome in outcomes:
        cell = outcome.cell
        label = (cell.session, "") if cell.title == cell.session else (cell.name, cell.runtime)
        rows.setdefault(label, {})[_column(cell)] = outcome.verdict
    table = [["session", "runtime", *(era or "all eras" for era in eras)]]
    table += [[*label, *(verdicts.get(era, "") for era in eras)] for label, verdicts in rows.items()]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _column(cell: PlannedCell) -> str | None:
    return cell.era if cell.era in ERAS else None


def _own_lines(outcome: CellOutcome) -> list[str]:
    """A cell's output without Nox's own lines, except the last, which says why the session ended."""
    lines = safe_text(outcome.output, annotations=True).strip().split("\n")
    return [line for line in lines[:-1] if not line.startswith((SETUP_PREFIX, "nox > "))] + lines[-1:]


def _show_output(outcome: CellOutcome, *, verbose: bool) -> None:
    lines = [safe_text(outcome.output, annotations=True).strip()] if verbose else _own_lines(outcome)
    print(f"\n{f'--- {outcome.cell.title} ':-<79}", *lines, sep="\n")
    if not outcome.passed:
        print(f"Rerun: bash test.sh {_quoted(outcome.cell)}")


def _quoted(cell: PlannedCell) -> str:
    # Double quotes read better around Nox's single ones, where they are safe.
    simple = re.fullmatch(r"[\w.-]+\([\w.=', -]*\)", cell.session)
    return f'"{cell.session}"' if simple else shlex.quote(cell.session)


def _on_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _paint(text: str) -> str:
    if not _on_terminal() or os.environ.get("NO_COLOR"):
        return text
    colours = {"ok": 32, "warn": 33, "warning": 33, "review": 33, "compatible": 32}
    words = r"\b(ok|warn|FAIL)(?=\*? +\d)|^(breaking|error|review|warning|compatible)(?= )"
    return re.sub(words, lambda word: f"\x1b[{colours.get(word[0], 31)}m{word[0]}\x1b[0m", text)
