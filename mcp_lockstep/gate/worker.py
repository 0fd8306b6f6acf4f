"""A process in which Nox runs one cell after another, so that Nox and the engine are imported only once.

Each line of stdin is a JSON list: a session, its arguments, a file for the result, and a line to end with.
"""

import json
import os
import pickle
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from mcp_lockstep.startup import collect_rarely, lasting_imports

with lasting_imports():
    import nox

    from mcp_lockstep.gate import causes


def main() -> None:
    collect_rarely()
    # The sessions' commands must neither read the orders nor print past the log.
    orders = os.fdopen(os.dup(0), "rb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    environment, folder = dict(os.environ), Path.cwd()
    for line in orders:
        session, posargs, file, closing_line = json.loads(line)
        passed = _passes(session, posargs, Path(file))
        Path(file).write_bytes(pickle.dumps((passed, causes.take_recorded())))
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        os.write(2, closing_line.encode())


def _passes(session: str, posargs: Sequence[str], report: Path) -> bool:
    sys.argv = ["nox", "-s", session, "--report", str(report), "--", *posargs]
    try:
        nox.main()
    except SystemExit as end:
        if end.code:
            return False
    except Exception:
        traceback.print_exc()
        return False
    # Nox exits 0 for a session that skipped itself.
    sessions = json.loads(report.read_bytes())["sessions"] if report.exists() else []
    return {entry["result"] for entry in sessions} == {"success"}


if __name__ == "__main__":
    main()
