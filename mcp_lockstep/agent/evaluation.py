"""The `agent` command's work: every scenario on every server, and the report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep import documents
from mcp_lockstep.agent.fit import check_fit
from mcp_lockstep.agent.model_endpoint import Complete, Model, Tokens
from mcp_lockstep.agent.runs import Series, run_once
from mcp_lockstep.agent.scenario import Scenario
from mcp_lockstep.agent.scenario_findings import outage_finding, series_findings, series_summary
from mcp_lockstep.agent.transcripts import save_transcript
from mcp_lockstep.checks.calling.caller import Caller, calling, distinct
from mcp_lockstep.checks.calling.survey import Survey
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import TransportName
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.findings import Report
from mcp_lockstep.reports.policy import apply_policy

# One outage may come from a scenario that is too long for the model. This many in a row end the run.
_MOST_OUTAGES: Final = 2


@dataclass(frozen=True)
class Evaluation:
    config: Config
    scenarios: Sequence[Scenario]
    model: Model
    complete: Complete
    runs: int
    threshold: float
    transcripts: Path
    progress: Callable[[str], None]
    transport: TransportName | None = None

    def report(self, surveys: Sequence[Survey]) -> Report:
        due = [(survey, scenario, era) for survey in surveys for scenario, era in self._due(survey)]
        if not due:
            raise InputError(f"{self.scenarios[0].setup.file}: no scenario applies to these servers and eras")
        results: list[Series] = []
        for survey, scenario, era in due:
            if sum(bool(series.outage) for series in results[-_MOST_OUTAGES:]) == _MOST_OUTAGES:
                break
            server, contract = survey.server, survey.contracts[era]
            transport = self.transport or ("http" if scenario.needs_http and server.auth else None)
            with calling(server, era, contract, self.config, transport) as caller:
                series = Series(scenario, server.name, era, caller.transport)
                self._run_series(caller, series)
            series.findings += caller.findings
            results.append(series)
        return self._conclude(results, len(due), surveys)

    def _due(self, survey: Survey) -> Iterator[tuple[Scenario, Era]]:
        """The scenarios that apply to a server, each in its newest era only: all eras have the same tools."""
        name = survey.server.name
        if survey.gaps:
            raise ServerError(f"{name}: its tools cannot be offered to a model: {survey.gaps[0].message}")
        for scenario in self.scenarios:
            if eras := [era for era in survey.snapshots if scenario.applies(name, era, self.config.offers)]:
                yield scenario, eras[-1]

    def _run_series(self, caller: Caller, series: Series) -> None:
        series.findings += check_fit(caller, series.scenario)
        if any(finding.level == "error" for finding in series.findings):
            return
        while len(series.runs) < self.runs and not series.outage:
            if (run := run_once(caller, series, self.complete)) is None:
                return
            series.runs.append(run)
            series.transcript = documents.display(save_transcript(self.transcripts, series, self.model.name))
            word = "no verdict" if run.outage else "passed" if run.passed else "failed"
            count = f" (run {len(series.runs)} of {self.runs})" if self.runs > 1 else ""
            self.progress(f"{series.server}: {series.scenario.name}{count}: {word}")

    def _conclude(self, results: Sequence[Series], due: int, surveys: Sequence[Survey]) -> Report:
        findings = [finding for series in results for finding in series_findings(series, self.threshold)]
        # A server's fault is reported once, however many scenarios meet it.
        for server in dict.fromkeys(series.server for series in results):
            findings += distinct(
                finding for series in results if series.server == server for finding in series.findings
            )
        # An unused waiver is not reported as stale, since a model chooses differently from run to run.
        standing, policy_notes = apply_policy(findings, self.config)
        outages = {
            series.outage: outage_finding(series, self.model.base_url) for series in results if series.outage
        }
        tokens = sum((series.tokens for series in results), Tokens())
        notes = [_score_line(series) for series in results]
        if len(results) < due:
            notes.append(f"The endpoint is unavailable, so {due - len(results)} more were not played.")
        if left_out := len(self.scenarios) * len(surveys) - due:
            notes.append(f"Left out {left_out}, meant for other servers or eras.")
        servers = [survey.server for survey in surveys]
        notes += (
            f"{server.name} is at a URL and has no `reset`, so its runs did not start from fresh state."
            for server in servers
            if server.url and not server.reset
        )
        notes.append(f"{self.model.name} used {_describe_tokens(tokens)}.")
        if any(series.transcript for series in results):
            notes.append(f"Transcripts are in {documents.display(self.transcripts)}.")
        return Report(
            "agent",
            (*standing, *outages.values()),
            notes=(*notes, *policy_notes),
            data={
                "model": self.model.name,
                "threshold": self.threshold,
                "tokens": asdict(tokens),
                "scenarios": [series_summary(series) for series in results],
            },
        )


def _score_line(series: Series) -> str:
    judged = sum(not run.outage for run in series.runs)
    score = f"{series.passes}/{judged} passed" if judged else "no verdict" if series.runs else "not played"
    spent = f", {_describe_tokens(series.tokens)}" if judged else ""
    return f"{score}: {series.scenario.name} ({series.server}, {series.era}{spent})"


def _describe_tokens(tokens: Tokens) -> str:
    counted = f"{tokens.prompt:,} prompt + {tokens.completion:,} completion tokens"
    if not tokens.uncounted_answers:
        return counted
    return f"at least {counted}" if tokens.prompt or tokens.completion else "an unreported number of tokens"
