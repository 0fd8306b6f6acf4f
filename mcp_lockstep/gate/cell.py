"""A cell is one session on one Python, Node and era. Its methods run that session's commands."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import display
from mcp_lockstep.eras import ERA_VARIABLE, Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import OUTPUT, SUITE_FINDINGS_VARIABLE, Finding, Report
from mcp_lockstep.gate import causes, stray_tests
from mcp_lockstep.gate.causes import JUnitFile
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.launch.state import HELD_VARIABLE, turn
from mcp_lockstep.reports import GATE_FILE_VARIABLE, emit, told_report, without_secrets
from mcp_lockstep.reports.sanitizing import OutputRelay, safe_text
from mcp_lockstep.suites.backends import hosting_pytest
from mcp_lockstep.suites.node_session import engine_variables
from mcp_lockstep.toolchain import installs
from mcp_lockstep.toolchain.installs import built
from mcp_lockstep.toolchain.runtimes import NODE, find
from mcp_lockstep.toolchain.toolbox import tool_python

if TYPE_CHECKING:
    import nox

COMMAND = "bash test.sh mcp-lockstep"
DEADLINE_SECONDS = 30 * 60
GRACE_SECONDS = 5
_NODE_TESTS = "test/**/*.test.ts"
_NODE_FILTER = re.compile(r"--test-(?:name-pattern|skip-pattern|only|shard|rerun-failures)\b\S*")
_JUNIT = "junit.xml"
_RUNNERS = Path(__file__).resolve().with_name("runners")
_PYTEST_PLUGIN = "lockstep_pytest_report"


@dataclass(frozen=True)
class Project:
    """An installed uv or npm project."""

    folder: Path
    path: str
    """A PATH that leads with its runtime and its tools."""
    launcher: Sequence[str] = ()
    """The words that put its commands in a sandbox."""


@dataclass(frozen=True)
class Cell:
    session: "nox.Session"
    config: Config
    servers: tuple[Server, ...]
    python: str
    node: str
    era: Era | None
    reports: Path
    deadline_seconds: int = DEADLINE_SECONDS
    """How long each of its commands may take."""

    def python_projects(self) -> list[Project]:
        folders = dict.fromkeys(server.cwd for server in self.servers if server.install == "uv")
        return [
            Project(folder, installs.python_path(self.config.root, folder, self.python)) for folder in folders
        ]

    def node_projects(self) -> list[Project]:
        folders = dict.fromkeys(server.cwd for server in self.servers if server.install == "npm")
        return [self.node_project(folder) for folder in folders]

    def node_project(self, folder: str | Path) -> Project:
        return Project(self.config.root / folder, installs.node_path(self.config.root / folder, self.node))

    def run(self, *command: str, project: Project | None = None) -> None:
        """Run a command in a project, or else in the repo's root. The session fails if it does."""
        self._require_success(command, self.exit_code(*command, project=project))

    def exit_code(self, *command: str, project: Project | None = None) -> int:
        code = self._show(command, project)
        # CI uploads that folder, so a report that the command was told to write there is made safe too.
        for name in re.findall(rf"{re.escape(str(self.reports))}[/\\](.+\.xml)", "\n".join(command)):
            JUnitFile(self.reports / name).publish(self.reports / name)
        return code

    def pytest(self, project: Project, *arguments: str, python: str = "python") -> None:
        """Run pytest. Without `arguments`, run the whole suite, and refuse a test that pytest missed."""
        # The cache is one folder, which parallel cells would fight over.
        pytest = [python, "-m", "pytest", *arguments, "-p", "no:cacheprovider"]
        logs = ["-o", "junit_logging=all", "-o", "junit_log_passing_tests=false"]
        # These servers run inside pytest's own process, so all of pytest goes into the sandbox.
        with (
            temporary_folder() as folder,
            hosting_pytest(self._servers_in(project), self.config, folder) as (launcher, env),
        ):
            plugin = Path(shutil.copy(_RUNNERS / f"{_PYTEST_PLUGIN}.py", folder))
            search_path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(folder))))
            junit = f"--junitxml={folder / _JUNIT}"
            command = [*pytest, "-p", _PYTEST_PLUGIN, *logs, junit, *self.session.posargs]
            project = replace(project, launcher=launcher)
            report = self._project_suite(project, command, folder, {**env, "PYTHONPATH": search_path})
            ending = json.loads(plugin.with_suffix(".json").read_bytes())
            if ending["stopped"]:
                self.session.error(f"pytest was stopped before its last test, at {ending['stopped']}")
            if ending["deselected"]:
                self._left_out(causes.tests_left_out(ending["deselected"], "deselected"))
            if not arguments:
                self._refuse_uncollected(project, pytest, report)

    def inspector(self) -> None:
        """Run the engine's Inspector suite, which finds lockstep.yml above its working folder."""
        root, node = self.config.root, find(NODE, self.node)
        project = Project(installs.state_folder(root) / "inspector", installs.lead_path(node.parent))
        project.folder.mkdir(exist_ok=True)
        suite = installs.inspector_folder() / "test_servers.py"
        self.pytest(project, str(suite), "-o", f"pythonpath={shlex.quote(str(root))}", python=sys.executable)

    def node_test(self, project: Project, pattern: str | None = None) -> None:
        """Run node:test. Without `pattern`, run test/**/*.test.ts, and refuse a test that this misses."""
        found = project.folder.glob(pattern) if pattern else self._node_suite(project.folder)
        files = sorted(file.relative_to(project.folder).as_posix() for file in found)
        if not files:
            raise InputError(f"{display(project.folder)}: no test file matches {pattern or _NODE_TESTS}")
        node = ["node", "--test", f"--import={(_RUNNERS / 'refuse-exit.mjs').as_uri()}"]
        node += ["--test-reporter=spec", "--test-reporter-destination=stdout"]
        node += [f"--test-reporter={(_RUNNERS / 'junit-with-stderr.mjs').as_uri()}"]
        not_tests = {*files, *(str(project.folder.resolve() / file) for file in files)}
        with temporary_folder() as folder:
            command = [*node, f"--test-reporter-destination={folder / _JUNIT}", *self.session.posargs, *files]
            self._project_suite(project, command, folder, engine_variables(), not_tests)
        # node:test does not report the tests that a filter left out.
        options = " ".join([os.environ.get("NODE_OPTIONS", ""), *self.session.posargs])
        for flag in _NODE_FILTER.findall(options):
            self._left_out(f"Only the tests that {flag} selects were run.")

    def lockstep(self, command: str, *arguments: str, tools: str = "gate") -> None:
        """Run an `mcp-lockstep` command that gives a report. `tools` names the lock that it needs."""
        python = sys.executable if tools == "gate" else str(tool_python(tools))
        format = "github" if os.environ.get("GITHUB_ACTIONS") == "true" else "text"
        lockstep = [python, "-m", "mcp_lockstep", command, f"--format={format}"]
        published = self._new_report_file(command)
        with temporary_folder() as folder:
            words = [*lockstep, f"--junit={folder / _JUNIT}", *arguments]
            code = self._show_engine(words)
            self._conclude(JUnitFile(folder / _JUNIT), published, words, code)

    def deployment(self, session: str, *arguments: str) -> None:
        """Run `conformance`, `proxy` or `smoke`, which list what passed as well as what failed."""
        junit = f"--junit={self._new_report_file(session)}"
        words = [sys.executable, "-m", "mcp_lockstep", "deployment", session, junit, *arguments]
        self._require_success(words, self._show_engine(words))

    def conclude(self, report: Report) -> None:
        """Show the report of a check that ran in this process. The session fails if that did."""
        format = "github" if os.environ.get("GITHUB_ACTIONS") == "true" else "text"
        causes.record(without_secrets(report))
        if emit(report, format, self._new_report_file(report.title)):
            self.session.error("the check failed")

    def warn(self, text: str) -> None:
        """Show a warning in the summary. The cell still passes."""
        message = f"warning {self.session.name.partition('(')[0]}: {text}"
        print(safe_text(message))
        causes.record(Report("warning", (Finding(OUTPUT, "warning", message),)))

    def _show_engine(self, command: Sequence[str]) -> int:
        """Run one of the engine's own commands, and keep its report for the summary."""
        with temporary_folder() as folder:
            file = folder / "report.json"
            code = self._show(command, None, {GATE_FILE_VARIABLE: str(file)})
            if file.exists():
                causes.record(told_report(file))
        return code

    def _project_suite(
        self,
        project: Project,
        command: Sequence[str],
        folder: Path,
        env: Mapping[str, str] = {},
        not_tests: Collection[str] = (),
    ) -> JUnitFile:
        """Run a test runner that writes JUnit XML into a temporary folder."""
        published = self._new_report_file(project.folder.name)
        own = [built(server, self.config) for server in self._servers_in(project)]
        # The tests make their scratch folders in TMPDIR, so those go however the tests end.
        noted = folder / "findings.jsonl"
        env = {**env, "TMPDIR": str(folder), HELD_VARIABLE: "1", SUITE_FINDINGS_VARIABLE: str(noted)}
        with turn(self.servers):
            code = self._show(command, project, env)
        report = JUnitFile(folder / _JUNIT)
        tests = causes.of_tests(report, noted, [server.name for server in own or self.servers])
        causes.record(tests)
        self._conclude(report, published, command, code, not_tests)
        if tests.failed:
            self.session.error("a test failed, though its runner exited with code 0")
        return report

    def _left_out(self, sentence: str) -> None:
        causes.record(Report("tests", left_out=(sentence,)))

    def _servers_in(self, project: Project) -> list[Server]:
        """The servers that live in the project's folder, set to use this cell's runtime."""
        env = {"PATH": project.path, **installs.compile_cache()}
        own = (server for server in self.servers if server.cwd == project.folder)
        return [replace(server, env={**env, **server.env}) for server in own]

    def _new_report_file(self, part: str) -> Path:
        """The file that keeps a suite's report for CI. An earlier one is deleted, or it could show a pass."""
        words = re.findall(r"[\w.]+", re.sub(r"\w+=", "", f"{self.session.name} {part}"))
        file = self.reports / f"{'-'.join(dict.fromkeys(words))}.xml"
        file.unlink(missing_ok=True)
        return file

    def _conclude(
        self,
        report: JUnitFile,
        file: Path,
        command: Sequence[str],
        code: int,
        not_tests: Collection[str] = (),
    ) -> None:
        """Publish a suite's report. The session fails if the suite did, or ran no test."""
        report.publish(file)
        self._require_success(command, code)
        if report.tests_run(not_tests) < 1:
            self.session.error("no test ran")

    def _node_suite(self, folder: Path) -> list[Path]:
        sources = stray_tests.source_files(folder)
        # A glob does not follow links to folders.
        linked = [f for f in sources if f.is_relative_to(folder / "test") and f.name.endswith(".test.ts")]
        suite = {os.path.realpath(file): file for file in (*linked, *folder.glob(_NODE_TESTS))}
        running = {path for path, file in suite.items() if file.exists()}
        others = [file for file in sources if os.path.realpath(file) not in running]
        tests = stray_tests.node_tests(folder, others)
        if strays := stray_tests.unexplained(tests, folder, sources, self.config.root):
            raise stray_tests.refusal(strays, f"Only {_NODE_TESTS} is run, so rename or move it.")
        return list(suite.values())

    def _refuse_uncollected(self, project: Project, pytest: Sequence[str], report: JUnitFile) -> None:
        folder, sources = project.folder, stray_tests.source_files(project.folder)
        reported = {f"{name}." for name in report.python_modules()}

        def ran(file: Path) -> bool:
            module = file.relative_to(folder).as_posix().removesuffix(".py").replace("/", ".")
            return file.suffix == ".py" and any(name.startswith(f"{module}.") for name in reported)

        running = {os.path.realpath(file) for file in sources if ran(file)}
        others = [file for file in sources if os.path.realpath(file) not in running]
        strays = stray_tests.unexplained(
            stray_tests.python_tests(folder, others), folder, sources, self.config.root
        )
        if not strays:
            return
        # They may only have been deselected, so ask pytest what it finds without `-k` and `-m`.
        listing = bytearray()
        self._execute(
            [*pytest, "--collect-only", "--verbosity=-1", "-k", "", "-m", ""], project, listing.extend
        )
        lines = listing.decode(errors="replace").splitlines()
        collected = {os.path.realpath(folder / line.partition("::")[0]) for line in lines if "::" in line}
        if strays := [file for file in strays if os.path.realpath(file) not in collected]:
            raise stray_tests.refusal(strays, "Name it tests/test_*.py, or have pytest's settings find it.")

    def _require_success(self, command: Sequence[str], code: int) -> None:
        if code:
            self.session.error(f"{_module(command) or Path(command[0]).name} exited with code {code}")

    def _show(self, command: Sequence[str], project: Project | None, env: Mapping[str, str] = {}) -> int:
        """Run a command with its output shown. Only the engine's own commands may annotate."""
        self.session.log(safe_text(shlex.join(command)))
        with closing(OutputRelay(annotations=_module(command).partition(".")[0] == "mcp_lockstep")) as relay:
            return self._execute(command, project, relay.feed, env)

    def _execute(
        self,
        command: Sequence[str],
        project: Project | None,
        on_output: Callable[[bytes], object],
        env: Mapping[str, str] = {},
    ) -> int:
        project = project or Project(self.config.root, installs.lead_path(Path(sys.executable).parent))
        program = shutil.which(command[0], path=project.path)
        if program is None:
            raise InputError(
                f"{display(project.folder)}: {command[0]} is not installed; add it to the project"
            )
        with Child(
            [*project.launcher, program, *command[1:]],
            cwd=project.folder,
            env={**self._environment(), **env, "PATH": project.path},
            interactive=True,
            on_output=on_output,
            grace=GRACE_SECONDS,
        ) as child:
            if not child.wait(self.deadline_seconds):
                minutes = self.deadline_seconds // 60
                self.session.error(f"{command[0]} did not finish within {minutes} minutes")
            child.finish()
        return child.exit_code or 0

    def _environment(self) -> dict[str, str]:
        return {
            "MCP_LOCKSTEP_COMMAND": COMMAND,
            **installs.compile_cache(),
            **os.environ,
            installs.PYTHON_VARIABLE: self.python,
            installs.NODE_VARIABLE: self.node,
            **({ERA_VARIABLE: self.era} if self.era else {}),
        }


def _module(command: Sequence[str]) -> str:
    """The NAME of `python -m NAME`, and otherwise nothing."""
    return command[2] if len(command) > 2 and command[1] == "-m" else ""
