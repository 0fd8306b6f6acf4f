"""Getting past a tool's demand for an absolute path, with one below {scratch}."""

import re
from collections.abc import Iterator
from typing import Final

from mcp_lockstep.checks.calling.caller import Answer, Caller
from mcp_lockstep.checks.calling.error_text import failure_in
from mcp_lockstep.checks.generate.listed import Reading
from mcp_lockstep.checks.generate.trials import Trial
from mcp_lockstep.checks.generate.verdicts import judge_raised, judge_tool_honesty

_NAMES_A_PATH: Final = r"(?i)path|file|dir|folder"
_MADE_UP: Final = r"lockstep[a-z]*"


def retry_below_scratch(caller: Caller, minimal: Trial, refusal: Answer) -> Iterator[Reading]:
    """Retry the minimal call with paths below {scratch}, if a local server asks for absolute ones."""
    failure = failure_in(refusal.message)
    if caller.server.url or not failure or not re.search(r"(?i)absolute", failure.text):
        return
    paths = {
        name: value
        for name, value in minimal.arguments.items()
        if re.search(_NAMES_A_PATH, name) and isinstance(value, str) and re.fullmatch(_MADE_UP, value)
    }
    if not paths:
        return
    tool = refusal.subject["tool"]
    sent = {**minimal.arguments, **{name: str(caller.scratch / value) for name, value in paths.items()}}
    written = {**minimal.arguments, **{name: f"{{scratch}}/{value}" for name, value in paths.items()}}
    trial = Trial("allowed", written, "with an absolute path")
    answer = caller.call("tools/call", {"name": tool, "arguments": sent})
    verdicts = [*judge_raised(f"a call {trial.about}", answer), *judge_tool_honesty(trial, answer)]
    yield Reading(answer, {"tool": tool, "arguments": written}, verdicts)
