"""Turning the functions of a noxfile into Nox sessions, over the versions and eras in lockstep.yml."""

import itertools
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Final, Literal

import nox
import nox.virtualenv

from mcp_lockstep.config import FILE_NAME, load_config
from mcp_lockstep.config.model import REFERENCE_NAME
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import read_text
from mcp_lockstep.eras import ERAS, selected_eras
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.gate.cell import Cell
from mcp_lockstep.gate.plan import UBUNTU_ONLY, Input, SessionTraits, versions_of
from mcp_lockstep.launch.cleanup import interrupt_on_termination
from mcp_lockstep.reports.sanitizing import safe_text
from mcp_lockstep.secrets import register_config
from mcp_lockstep.toolchain.installs import RUN_VARIABLE, state_folder

Axis = Literal["python", "node", "era"]
Body = Callable[[Cell], None]

# Cells share the gate's installs, so Nox must build no environment for them. Its own "none" backend would do,
# but drops the Python from a session's name, and with it `nox -s tests-3.10`.
_SHARED: Final = "lockstep"
nox.virtualenv.ALL_VENVS[_SHARED] = lambda *folder, **options: nox.virtualenv.PassthroughEnv()


class Gate:
    def __init__(self, root: Path) -> None:
        self.config = load_config(root / FILE_NAME)
        register_config(self.config)
        self.servers = tuple(self.config.servers.values())
        self.pythons = versions_of(self.config)["python"]
        self.eras = selected_eras([era for era in ERAS if any(era in (s.eras or ERAS) for s in self.servers)])
        nox.options.error_on_missing_interpreters = True
        os.environ.setdefault(RUN_VARIABLE, os.urandom(8).hex())  # So that all cells share one build.
        interrupt_on_termination()

    @property
    def has_reference(self) -> bool:
        """Whether the repo has a reference page that `mcp-lockstep docs --out` wrote."""
        file = self.config.root / REFERENCE_NAME
        return file.is_file() and "`mcp-lockstep docs`" in read_text(file)

    def session(
        self,
        tag: str | None,
        *,
        over: Sequence[Axis] = (),
        servers: Callable[[Server], object] = bool,
        reads: Collection[Input] = (),
        seconds: int = 0,
        shows_output: bool = False,
        ubuntu_only: bool = False,
    ) -> Callable[[Body], Body]:
        """Register a session with one cell for each combination of the axes in `over`.

        `servers` picks the servers that the session is about. Without any, there is no session.
        `reads` lets `--changed` leave it out when none of those files of its servers has changed.
        `seconds` is its rough length: the longest start first, so that no run ends on idle cores.
        `shows_output` prints all that it says, even when it passes, in place of a summary of its failures.
        `ubuntu_only` keeps CI from running it on the other systems of lockstep.yml.
        """
        chosen = [server for server in self.servers if servers(server)]
        values = {
            "node": self.config.node,
            "era": [era for era in self.eras if any(era in (server.eras or ERAS) for server in chosen)],
        }
        axes = [axis for axis in values if axis in over]

        def register(body: Body) -> Body:
            def run(session: nox.Session, **parameters: Any) -> None:
                python = session.python if isinstance(session.python, str) else self.pythons[0]
                node, era = parameters.get("node", self.config.node[0]), parameters.get("era")
                speaking = [server for server in chosen if era is None or era in (server.eras or ERAS)]
                try:
                    reports = state_folder(self.config.root) / "reports"
                    body(Cell(session, self.config, tuple(speaking), python, node, era, reports))
                except LockstepError as error:
                    print(safe_text(f"error: {error}"), flush=True)
                    session.error()

            if not values["era"]:
                return body
            run.__doc__ = body.__doc__
            names = tuple(server.name for server in chosen)
            vars(run)["traits"] = SessionTraits(names, reads, seconds, shows_output)
            combinations = [nox.param(*row) for row in itertools.product(*(values[axis] for axis in axes))]
            nox.session(
                name=body.__name__,
                python=list(self.pythons) if "python" in over else None,
                venv_backend=_SHARED,
                tags=[name for name in (tag, ubuntu_only and UBUNTU_ONLY) if name],
                default=tag == "pr",
                allow_parallel=True,
            )(nox.parametrize(axes, combinations)(run) if axes else run)
            return body

        return register

    def include(self, name: str) -> None:
        """Register the sessions of another file, if it exists."""
        path = self.config.root / name
        try:
            if path.exists():
                runpy.run_path(str(path))
        # After `sys.exit(0)` in that file, Nox would pass without having run a session.
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = next((f":{frame.lineno}" for frame in frames[::-1] if frame.filename == str(path)), "")
            cause = "".join(traceback.format_exception_only(error)).strip()
            print(safe_text(f"error: {name}{place}: cannot be loaded: {cause}"), file=sys.stderr)
            raise SystemExit(LockstepError.exit_code) from None
