"""What test.sh prints: progress, then a grid, then the causes of what failed."""

import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mcp_lockstep.eras import ERAS
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import OUTPUT, Finding, Report
from mcp_lockstep.gate.causes import CellFinding, causes_of, digest_lines
from mcp_lockstep.gate.plan import PlannedCell
from mcp_lockstep.reports import FOUND_PREFIX, LONGEST_SILENCE_SECONDS, PROGRESS_SECONDS, RUNNING_PREFIX
from mcp_lockstep.reports.sanitizing import printable, safe_text
from mcp_lockstep.reports.wording import headline, some_names
from mcp_lockstep.rules import group_of
from mcp_lockstep.toolchain.installs import state_folder
from mcp_lockstep.toolchain.toolbox import SETUP_PREFIX


@dataclass(frozen=True)
class CellOutcome:
    cell: PlannedCell
    passed: bool
    seconds: float
    output: str
    reports: tuple[Report, ...] = ()

    @cached_property
    def findings(self) -> list[CellFinding]:
        """The cell's failures and warnings. If it failed and reported nothing, its output is the failure."""
        found = [
            CellFinding(self.cell, finding, report.fails(finding))
            for report in self.reports
            for finding in report.findings
            if report.fails(finding) or _is_worth_a_warning(finding)
        ]
        if self.passed:  # The session may have expected a command to fail.
            return [own for own in found if not own.fails]
        if not any(own.fails for own in found):
            output = Finding(OUTPUT, "error", "\n".join(_own_lines(self)), case=self.cell.name)
            found.append(CellFinding(self.cell, output, True))
        return found

    @property
    def warned(self) -> bool:
        return any(not own.fails for own in self.findings)

    @property
    def verdict(self) -> str:
        passed = "warn" if self.warned else "ok*" if any(own.left_out for own in self.reports) else "ok"
        return f"{passed if self.passed else 'FAIL':<4} {self.seconds:5.1f}s"


def _is_worth_a_warning(finding: Finding) -> bool:
    # A changed contract shows in the diff of its file. Changed behaviour shows nowhere else.
    to_review = finding.level == "review" and group_of(finding) == "compare"
    return (finding.level == "warning" or to_review) and not finding.approved


class Progress:
    """A line for each finished cell, for the first finding, and for the cells that are running.

    A terminal has that last line redrawn. A log gets it after a silence, at intervals that grow.
    """

    def __init__(self, total: int) -> None:
        self.total = total
        self.done = 0
        self.began = time.monotonic()
        self.status = ""
        self._has_found = False
        self._last_said, self._silence = self.began, PROGRESS_SECONDS

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        self._draw("")

    def show(self, running: Sequence[str]) -> None:
        now, cells = time.monotonic(), printable(" | ".join(running))
        self._draw(f"{now - self.began:.0f}s  running {cells}")
        if not _on_terminal() and now - self._last_said >= self._silence:
            self.say(RUNNING_PREFIX + cells)
            self._silence = min(2 * self._silence, 4 * LONGEST_SILENCE_SECONDS)

    def say(self, line: str) -> None:
        self._draw("")
        self._last_said = time.monotonic()
        say(line)

    def found(self, finding: str) -> None:
        if not self._has_found:
            self.say(FOUND_PREFIX + finding.strip())
        self._has_found = True

    def finished(self, outcome: CellOutcome) -> None:
        self.done += 1
        self.say(
            f"[{self.done:>{len(str(self.total))}}/{self.total}] {outcome.verdict}  {outcome.cell.title}"
        )
        failure = next(
            (own.finding for own in outcome.findings if own.fails and own.finding.rule != OUTPUT), None
        )
        if failure and self.done < self.total:
            self.found(headline(failure))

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

    `whole` names the sessions whose name alone selects the cells that ran.
    """
    if outcomes:
        print(f"\n{_paint(_grid(outcomes))}")
    print(f"\n{safe_text(_base(outcomes))}")
    for line in dict.fromkeys(line for report in _reports(outcomes) for line in report.headlines):
        say(line)
    found = [own for outcome in outcomes if not outcome.cell.traits.shows_output for own in outcome.findings]
    for line in (*_not_judged(outcomes), *digest_lines(causes_of(found), [own.cell for own in outcomes])):
        say(line)
    # The files of a CI job are gone by the time someone reads its log.
    in_ci = bool(os.environ.get("CI") or os.environ.get("GITHUB_ACTIONS"))
    for outcome in outcomes:
        if verbose or outcome.cell.traits.shows_output or (in_ci and (outcome.warned or not outcome.passed)):
            _show_output(outcome, verbose=verbose)
    print()
    if left_out:
        print(f"Left out, since no changed file touches them: {', '.join(left_out)}")
    failed = [outcome for outcome in outcomes if not outcome.passed]
    if hint:
        say(hint)
    if not failed:
        print(_last_line(outcomes, whole=not left_out))
        return 0
    accept = dict.fromkeys(line for report in _reports(failed) for line in report.accept)
    for line in accept:
        say(line)
    more = "" if verbose else " Their output is in .lockstep/logs/, and --verbose shows it."
    print(f"{len(failed)} of {len(outcomes)} cells failed.{more} To run them again:")
    by_name = set(whole) - {outcome.cell.name for outcome in outcomes if outcome.passed}
    words = (own.cell.name if own.cell.name in by_name else _quoted(own.cell) for own in failed)
    print(f"  bash test.sh {' '.join(dict.fromkeys(words))}")
    return 1


def _last_line(outcomes: Sequence[CellOutcome], *, whole: bool) -> str:
    shares = dict.fromkeys(report.reach for report in _reports(outcomes) if report.reach)
    reach = safe_text(f": {'; '.join(shares)}") if shares else ""
    if not whole:
        return (
            f"The checks that ran passed{reach}"
            if outcomes
            else "Nothing ran. For commits too, use --since main"
        )
    if all(outcome.cell.name == "format" for outcome in outcomes):
        return "Formatted. No check ran"
    return f"All checks passed{reach}"


def _reports(outcomes: Sequence[CellOutcome]) -> list[Report]:
    return [report for outcome in outcomes for report in outcome.reports]


def _not_judged(outcomes: Sequence[CellOutcome]) -> Iterator[str]:
    """The lines on differences that an approval covers, and on what the run left out."""
    approved = [finding for report in _reports(outcomes) for finding in report.findings if finding.approved]
    if names := [
        f"{own.tool or own.prompt or own.resource or own.server} ({own.approved})" for own in approved
    ]:
        yield f"Accepted differences: {some_names(list(dict.fromkeys(names)))}"
    sessions: dict[str, dict[str, None]] = {}
    for outcome in outcomes:
        for sentence in (sentence for report in outcome.reports for sentence in report.left_out):
            sessions.setdefault(sentence, {})[outcome.cell.name] = None
    if sessions:
        yield from ("", "* Left out:", *(f"  {', '.join(own)}: {text}" for text, own in sessions.items()))


def _base(outcomes: Sequence[CellOutcome]) -> str:
    if line := next((report.base for report in _reports(outcomes) if report.base), None):
        return line
    if name := next((own.cell.name for own in outcomes if "base" in own.cell.traits.reads), None):
        return f"Base: none. The `{name}` session stopped before it had compared with one."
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
    noise = (SETUP_PREFIX, RUNNING_PREFIX, FOUND_PREFIX, "nox > ")
    return [line for line in lines[:-1] if not line.startswith(noise)] + lines[-1:]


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
