"""What `observe` sees in every runner: files, and the notifications that a client has heard."""

import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.documents import MAX_BYTES
from mcp_lockstep.documents.walk import values
from mcp_lockstep.snapshot import entries, zip_members

ACKNOWLEDGED: Final = "notifications/subscriptions/acknowledged"
# Some legacy servers ask for roots a moment after the handshake, whatever calls are made.
ROOTS_SECONDS: Final = 2
# How long what a step observes may lag behind its answer. Only a step that fails waits it out.
SETTLE_SECONDS: Final = 5
GLANCE_SECONDS: Final = 0.02
OUTSIDE_SCRATCH: Final = ("./", "~/", "$TMPDIR/", "/")
_ON_ALL_FILES: Final = {"not", "exact"}


def names_outside_scratch(expected: Mapping[str, Any]) -> list[str]:
    """The files that an `observe` names as `./x`, `~/x`, `$TMPDIR/x` or `/x`: by key, or under `contains`."""
    names = []
    for area in (expected.get(key) for key in ("files", "modes")):
        for pointer, value in values(area):
            if set(pointer[:-1]) <= _ON_ALL_FILES and pointer:
                names.append(value if pointer[-1] == "contains" else pointer[-1])
    return [name for name in names if isinstance(name, str) and name.startswith(OUTSIDE_SCRATCH)]


def observed(
    expected: Mapping[str, Any],
    scratch: Path,
    heard: Iterable[Mapping[str, Any]],
    locate: Callable[[str], Path | None] = lambda _: None,
) -> dict[str, Any]:
    """The files, modes and notifications for `observe`. Only the files that it names are read.

    A folder or a link is null among the files, and a zip file's members stand below its name.
    `locate` finds a file outside the scratch folder.
    """
    notifications = [
        {"method": message["method"], "params": message.get("params") or {}}
        for message in heard
        if message["method"] != ACKNOWLEDGED
    ]
    files: dict[str, str | None] = {}
    modes: dict[str, str] = {}
    named = {pointer[-1] for pointer, _ in values(expected.get("files")) if pointer}
    present = entries(scratch, most=None) if expected.keys() & {"files", "modes"} else []
    paths = {entry.name: Path(entry.path) for entry in present}
    paths |= {name: path for name in names_outside_scratch(expected) if (path := locate(name))}
    for name, path in paths.items():
        try:
            mode = path.lstat().st_mode
            files[name] = (_text(path) if name in named else "") if stat.S_ISREG(mode) else None
        except OSError:
            continue  # The server is still at work.
        modes[name] = f"{mode & 0o777:03o}"
        if files[name] is not None and any(str(wanted).startswith(f"{name}/") for wanted in named):
            files |= {f"{name}/{member}": text for member, text in (zip_members(str(path)) or {}).items()}
    return {"notifications": notifications, "files": files, "modes": modes}


def _text(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(MAX_BYTES).decode(errors="replace")
