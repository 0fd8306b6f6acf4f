"""The `conformance`, `proxy` and `smoke` sessions, for servers that are reached over HTTP."""

import argparse
import io
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from mcp_lockstep.config import Config, nearest_config
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.findings import Finding, Level, Status, Suite, SuiteResult
from mcp_lockstep.launch.cleanup import exit_code_after, interrupt_on_termination
from mcp_lockstep.reports import emit_suites, print_error, wording
from mcp_lockstep.reports.grouping import entries
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.secrets import register_config


def run_session(
    run_suites: Callable[..., Iterable[Suite]], argv: Sequence[str] | None = None, **options: str
) -> int:
    """The command line of a session, with the exit codes of `mcp-lockstep`.

    `run_suites` gets the settings, and by name each of the `options`, which are flags with their help.
    """
    parser = argparse.ArgumentParser(description=run_suites.__doc__)
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML")
    for name, help in options.items():
        parser.add_argument(f"--{name}", help=help)
    given = vars(parser.parse_args(argv))
    junit = given.pop("junit")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    interrupt_on_termination()
    if junit:
        junit.unlink(missing_ok=True)  # An interrupted run must not leave the previous run's report.
    try:
        config = nearest_config(Path.cwd())
        register_config(config)
        return emit_suites(run_suites(config, **given), junit)
    except LockstepError as error:
        print_error(error, "text", junit)
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        return exit_code_after(interrupt)


def result_of_findings(
    name: str, findings: Iterable[Finding], config: Config, failing: Collection[Level] = ("breaking", "error")
) -> SuiteResult:
    """The findings as one result, under the waivers and levels of lockstep.yml."""
    standing, notes = apply_policy(findings, config)
    failed = any(finding.level in failing for finding in standing)
    status = Status.FAILED if failed else Status.WARNING if standing else Status.PASSED
    lines = [_line(entry.finding) for entry in entries(standing)]
    return SuiteResult(name, status, "\n".join([*lines, *notes]))


def _line(finding: Finding) -> str:
    parts = (wording.subject(finding) or wording.location(finding), wording.explanation(finding))
    return ": ".join(filter(None, (f"{finding.level} {finding.rule}", *parts)))
