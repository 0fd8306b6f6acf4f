"""From the runs of a scenario to its findings."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import zip_longest
from textwrap import wrap
from typing import Any, Final

from mcp_lockstep.agent.runs import ScenarioRun, Series
from mcp_lockstep.agent.scenario import Scenario
from mcp_lockstep.agent.trajectory import Trajectory
from mcp_lockstep.cases.matchers import show
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.secrets import mask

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
