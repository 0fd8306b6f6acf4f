"""The mechanics behind noxfile.py and test.sh: runtimes, installs, sessions and the run's summary."""

import io
import os
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcp_lockstep.gate.sessions import Gate

__all__ = ["open_gate"]


def open_gate(root: Path) -> "Gate":
    """The gate of the repo at `root`, for a noxfile.

    A Nox that was installed on its own lacks the gate's libraries. It is replaced here by the locked
    one, with the same arguments, so that a run means the same however it was started.
    """
    return _open(root.resolve())


def print_utf8() -> None:
    """Make the gate and its tools print UTF-8. To a pipe, Windows would write in a code page."""
    os.environ["PYTHONIOENCODING"] = "utf-8:backslashreplace"
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


@cache
def _open(root: Path) -> "Gate":
    from mcp_lockstep.errors import LockstepError
    from mcp_lockstep.gate.conflicts import refuse_conflicts
    from mcp_lockstep.toolchain.toolbox import enter_gate

    print_utf8()
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    try:
        refuse_conflicts(root)
        # Nox has already moved to the noxfile's folder, which would break a relative `-f`.
        enter_gate(["-m", "nox", *words[:split], "-f", str(root / "noxfile.py"), *words[split:]])
        from mcp_lockstep.gate.sessions import Gate

        return Gate(root)
    except LockstepError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(error.exit_code) from None
