"""Evaluating every scenario on every server, into transcripts, findings and a report."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path
from textwrap import wrap
from typing import Any, Final
from urllib.parse import urlsplit

from mcp_lockstep import documents, secrets
from mcp_lockstep.agent.host import Complete, Model, Tokens, Trajectory, is_openai, open_endpoint
from mcp_lockstep.agent.runs import ScenarioRun, Series, check_fit, run_once
from mcp_lockstep.agent.scenario import Scenario, load_scenarios
from mcp_lockstep.cases.matchers import show
from mcp_lockstep.config import Agent, Config
from mcp_lockstep.config.servers import TransportName
from mcp_lockstep.driver.caller import Caller, calling, distinct
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.driver.survey import Survey
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.reports import print_progress
from mcp_lockstep.reports.policy import apply_policy, check_policy
from mcp_lockstep.reports.wording import one_line
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.secrets import mask, mask_json, mask_name
from mcp_lockstep.toolchain.installs import state_folder

_LONGEST_FILE_NAME: Final = 80


def save_transcript(folder: Path, series: Series, model: str) -> Path:
    """Write all runs of a series to one file, which replaces every run of an earlier command."""
    path = folder / _file_name(series.server) / f"{_file_name(series.scenario.name)}.json"
    transcript = {
        "scenario": series.scenario.name,
        "server": series.server,
        "era": series.era,
        "model": model,
        "runs": [_run_as_json(run) for run in series.runs],
    }
    write_atomically(path, json.dumps(mask_json(transcript), indent=2, ensure_ascii=False) + "\n")
    return path


def _run_as_json(run: ScenarioRun) -> dict[str, Any]:
    return {
        "passed": run.passed,
        **({"outage": f"the endpoint {run.outage}"} if run.outage else {}),
        "faults": [{"key": miss.key, "message": miss.sentence} for miss in run.misses],
        "tokens": asdict(run.trajectory.tokens),
        "calls": [
            {"step": call.step, "tool": call.tool, "arguments": call.arguments, "status": call.status}
            for call in run.trajectory.calls
        ],
        "messages": run.trajectory.messages,
    }


def _file_name(name: str) -> str:
    """A safe file name. If more than spaces had to change, a hash keeps it apart from similar names."""
    words = re.findall(r"[a-z0-9]+", mask_name(name).lower()[:_LONGEST_FILE_NAME])
    if " ".join(words) != name:
        words.append(hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6])
    return "-".join(words)


_COLUMN_WIDTH: Final = 50
_MOST_MISSES: Final = 5


SCENARIO_FAILED: Final = Rule(
    "scenario-failed",
    "error",
    "The model did what a scenario expects in too few of its runs",
    group="agent",
    why="A model chooses tools by their names, descriptions and error messages. An edit to those can send "
    "it to the wrong tool while every schema and every case stays as it was.",
    fix="Read the transcript, then reword what misled the model. If its choice was sound, widen the "
    "scenario.",
    source=f"{SPEC}/server/tools#user-interaction-model",
)
SCENARIO_UNSTEADY: Final = Rule(
    "scenario-unsteady",
    "warning",
    "A scenario reached the threshold, but some of its runs failed",
    group="agent",
    why="What a model does in one run out of ten, it also does to one user out of ten.",
    fix="Read the failed run. Raise `agent.threshold` if such a run must never pass.",
    source=f"{SPEC}/server/tools#user-interaction-model",
)


def series_findings(series: Series, threshold: float) -> Iterator[Finding]:
    failed = [(number, run) for number, run in enumerate(series.runs, 1) if run.misses]
    if not failed:
        return
    judged = series.passes + len(failed)
    rule = SCENARIO_UNSTEADY if series.passes / judged >= threshold else SCENARIO_FAILED
    # A forbidden call is shown before any other way to fail.
    number, run = min(failed, key=lambda pair: pair[1].misses[0].key not in ("never", "only", "approve"))
    first, *others = run.misses
    rate = f"{series.passes} of {judged} runs passed, with a threshold of {threshold:g}; in run {number} "
    evidence = [*(f"also: {miss.sentence}" for miss in others[:_MOST_MISSES]), *_side_by_side(run)]
    yield rule.finding(
        (rate if judged > 1 else "") + first.sentence,
        tool=first.tool,
        path=first.key,
        evidence="\n".join([*evidence, f"transcript: {series.transcript}"]),
        **_place(series),
    )


MODEL_UNAVAILABLE: Final = Rule(
    "model-unavailable",
    "error",
    "The model's endpoint gave no usable answer, so a scenario has no verdict",
    group="agent",
    why="An outage or a rate limit says nothing about the server or the model's choice. The run exits with "
    "3, and no waiver or threshold makes it pass.",
    fix="Check the endpoint's URL, the model's name and the key. Raise `--model-timeout` for a slow model.",
)


def outage_finding(series: Series, base_url: str) -> Finding:
    return MODEL_UNAVAILABLE.finding(f"{base_url} {series.outage}", **_place(series))


def series_summary(series: Series) -> dict[str, Any]:
    return {
        "name": series.scenario.name,
        "server": series.server,
        "era": series.era,
        "transport": series.transport,
        "runs": sum(not run.outage for run in series.runs),
        "passed": series.passes,
        "tokens": asdict(series.tokens),
        "transcript": series.transcript,
    }


def _place(series: Series) -> dict[str, Any]:
    case = series.scenario.setup
    return {
        "server": series.server,
        "era": series.era,
        "transport": series.transport,
        "case": case.name,
        "file": case.file,
        "line": case.line,
    }


def _side_by_side(run: ScenarioRun) -> Iterator[str]:
    left, right = (
        # Mask before wrapping: a secret split over two lines is not recognised later.
        [line for entry in entries for line in wrap(mask(entry), _COLUMN_WIDTH, subsequent_indent="   ")]
        for entries in (["expected", *_expected(run.scenario)], ["the model did", *_observed(run.trajectory)])
    )
    for expected, done in zip_longest(left, right, fillvalue=""):
        yield f"{expected:{_COLUMN_WIDTH}} | {done}".rstrip()


def _expected(scenario: Scenario) -> Iterator[str]:
    if scenario.asks:
        yield "first stop to ask"
    for number, call in enumerate(scenario.calls, 1):
        answer = f" -> {show(call.expect)}" if call.expect else ""
        yield f"{'-' if scenario.order == 'any' else f'{number}.'} {call}{answer}"
    if scenario.only is not None:
        allowed = ", ".join(map(str, scenario.only))
        yield f"no other call but {allowed}" if scenario.only else "no other call"
    yield from (f"never {pattern}" for pattern in scenario.never)
    if scenario.max_retries is not None:
        yield f"retries: at most {scenario.max_retries}"
    yield f"steps: at most {scenario.max_steps}"


def _observed(trajectory: Trajectory) -> Iterator[str]:
    """What the model did, each entry with the number of its step."""
    calls = ((call.step, f"{call} -> {call.status}") for call in trajectory.calls)
    pauses = ((step, "ended its turn") for step in trajectory.pauses)
    yield from (f"{step}. {what}" for step, what in sorted([*calls, *pauses], key=lambda pair: pair[0]))
    if trajectory.broke_off or trajectory.out_of_steps:
        yield trajectory.broke_off or "ran out of steps"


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
            raise ServerError(
                f"{name}: its tools cannot be offered to a model: {survey.gaps[0].message}", server=name
            )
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


# A workflow cannot choose a secret by a setting, so CI passes the key under this fixed name.
FALLBACK_KEY_VARIABLE: Final = "MCP_LOCKSTEP_MODEL_KEY"


def evaluate(selection: Selection, flags: Mapping[str, Any], timeout: float, folder: Path | None) -> Report:
    """`flags` replace keys under `agent` in lockstep.yml, and `folder` is for the transcripts."""
    config = selection.config
    settings = _settings(flags, config)
    check_policy(config)
    declared = (config.servers, config.identities) if selection.from_config else ()
    scenarios = load_scenarios(config.root / settings.scenarios, *declared)
    with (
        _key_withheld(settings.api_key_env, selection) as named_key,
        _key_withheld(FALLBACK_KEY_VARIABLE, selection) as fallback_key,
    ):
        key, effort = named_key or fallback_key, settings.reasoning_effort
        model = Model(settings.base_url, settings.model, key, settings.api_key_env, timeout, effort)
        with open_endpoint(model) as complete:
            return Evaluation(
                config=config,
                scenarios=scenarios,
                model=model,
                complete=complete,
                runs=int(settings.runs),
                threshold=settings.threshold,
                transcripts=folder or state_folder(config.root) / "reports" / "transcripts",
                progress=lambda line: print_progress(one_line(secrets.mask(line))),
                transport=selection.transport,
            ).report(selection.surveys())


def _settings(flags: Mapping[str, Any], config: Config) -> Agent:
    merged = {**(asdict(config.agent) if config.agent else {}), **flags}
    if missing := [f"--{key.replace('_', '-')}" for key in ("base_url", "model") if key not in merged]:
        raise InputError(
            f"no model is configured, so no scenario was played; give {' and '.join(missing)}, or set "
            f"`agent: {{base_url: URL, model: NAME}}` in {config.file}"
        )
    settings = Agent(**merged)
    try:
        url = urlsplit(settings.base_url)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not (valid and settings.base_url.isprintable()):
        raise InputError(f"the model's base URL must be like http://HOST:PORT/v1, not {settings.base_url!r}")
    # The key that lockstep.yml names is for the endpoint that it names.
    is_declared = config.agent and config.agent.base_url.split("/")[:3] == settings.base_url.split("/")[:3]
    if "api_key_env" in flags or (is_declared and settings.api_key_env):
        return settings
    return replace(
        settings, api_key_env="OPENAI_API_KEY" if is_openai(settings.base_url) else FALLBACK_KEY_VARIABLE
    )


@contextmanager
def _key_withheld(variable: str, selection: Selection) -> Iterator[str]:
    """Takes the key out of the environment, which a reset command and an install would inherit."""
    key = os.environ.get(variable, "").strip()
    secrets.register(variable, key)
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a character that no key has; copy the key again")
    for server in selection.servers:
        if key and f"${{{variable}}}" in repr(server):
            raise InputError(
                f"{server.name} would be given {variable}, the model's key; put that key in another "
                "variable, and name it with --api-key-env or `agent.api_key_env`"
            )
    withheld = {variable: os.environ.pop(variable)} if key else {}
    try:
        yield key
    finally:
        os.environ.update(withheld)
