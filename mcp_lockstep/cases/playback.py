"""Running a case without any I/O, with values carried from one step's answer into later steps.

playback = Playback(case, server.name, era, scratch, env=server.env)
while request := playback.next_request():
    if differences := playback.take(send(request.method, request.params)):
        fail(request.report(differences))
"""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases import portable_regex
from mcp_lockstep.cases.case import Ask, Capture, Case, Questions, ScriptedReply, Step, capabilities_for
from mcp_lockstep.cases.matchers import parsed, show
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, fields, judge
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.secrets import register_variable

PLACEHOLDER: Final = re.compile(r"\{([A-Za-z_][A-Za-z0-9_]*)\}")
_WITH_DOLLAR: Final = re.compile(rf"(\$?){PLACEHOLDER.pattern}")


def variable_values(case: Case, server_env: Mapping[str, str]) -> dict[str, str]:
    """The case's variables, each under `$NAME`: from the server's `env`, or else from our environment."""
    values = {}
    for name in case.variables:
        written = case.env.get(name, server_env.get(name))
        value = os.environ.get(name, "") if written is None or "${" in written else written
        if not value.strip():
            raise InputError(f"{case.file}:{case.line}: the case needs the variable {name}, which is not set")
        register_variable(name, value)
        values[f"${name}"] = value.strip()
    return values


def with_variables(case: Case, server_env: Mapping[str, str]) -> Case:
    """The case with its variables filled into its calls, for a sequence that starts from it."""
    values = variable_values(case, server_env)
    steps = (
        replace(step, target=fill_text(step.target, values), arguments=fill(step.arguments, values))
        for step in case.steps
    )
    return replace(case, steps=tuple(steps)) if values else case


def captured(capture: Capture, answer: Mapping[str, Any]) -> Any:
    """The value that a capture takes from an answer. Raises a ValueError that says why there is none."""
    value: Any = answer
    for part in re.findall(r"[^.\[\]]+", capture.path):
        if isinstance(value, dict) and part in value:
            value = value[part]
        elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, str) and part == "json":
            try:
                value = parsed(value)
            except ValueError:
                raise ValueError(f"{show(value)} is not text that holds JSON") from None
        else:
            raise ValueError(f"{capture.path} is missing: there is no {show(part)} in {show(value)}")
    if capture.regex is None:
        return value
    match = portable_regex.search(capture.regex, value) if isinstance(value, str) else None
    found = match.group(min(1, match.re.groups)) if match else None
    if found is None:
        raise ValueError(f"{show(capture.regex)} finds nothing in {show(value)}")
    if capture.type == "number" and not re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", found):
        raise ValueError(f"{show(found)} is no number")
    return json.loads(found) if capture.type == "number" else found


def fill(template: Any, values: Mapping[str, Any], *, expectation: bool = False) -> Any:
    """Replace each known `{name}`. One that is a whole string keeps its value's type."""
    if isinstance(template, list):
        return [fill(item, values, expectation=expectation) for item in template]
    if isinstance(template, Mapping):
        return {
            fill_text(key, values): fill_text(item, values, literal=True)
            if expectation and key == "regex" and isinstance(item, str)
            else fill(item, values, expectation=expectation)
            for key, item in template.items()
        }
    if not isinstance(template, str):
        return template
    whole = PLACEHOLDER.fullmatch(template)
    return values[whole[1]] if whole and whole[1] in values else fill_text(template, values)


def fill_text(template: str, values: Mapping[str, Any], *, literal: bool = False) -> str:
    """Fill in a text. With `literal`, the template is a regex in which each value matches only itself."""

    def spelt(match: re.Match[str]) -> str:
        dollar, name = ("", f"${match[2]}") if match[1] and f"${match[2]}" in values else match.groups()
        if name not in values:
            return match[0]
        value = values[name]
        text = (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        )
        return dollar + (portable_regex.escape(text) if literal else text)

    return _WITH_DOLLAR.sub(spelt, template)


SUBSCRIBE: Final = "resources/subscribe"
"""A runner turns this into subscriptions/listen in the modern era."""
_METHODS: Final = {
    "tool": "tools/call",
    "prompt": "prompts/get",
    "resource": "resources/read",
    "complete": "completion/complete",
    "subscribe": SUBSCRIBE,
}


@dataclass(frozen=True)
class StepRequest:
    """A step with its placeholders filled in, and the expectation for this server and era."""

    case: Case
    step: Step
    target: str
    arguments: Mapping[str, Any]
    expect: Mapping[str, Any]
    observe: Mapping[str, Any] = field(default_factory=dict)
    script: tuple[ScriptedReply, ...] = ()
    typed: str = ""
    """The start of an argument that is to be completed."""

    @property
    def follows(self) -> bool:
        """Whether to go on past a result that asks for input. A step may expect that very result."""
        return bool(self.expect.get("resultType", "complete") == "complete")

    @property
    def method(self) -> str:
        return _METHODS[self.step.kind]

    @property
    def params(self) -> dict[str, Any]:
        named = {"uri" if self.step.subject == "resource" else "name": self.target}
        if self.step.kind == "complete":
            argument = {"name": self.step.complete["argument"], "value": self.typed}
            context = {"context": {"arguments": dict(self.arguments)}} if self.arguments else {}
            return {"ref": {"type": f"ref/{self.step.subject}", **named}, "argument": argument, **context}
        if self.step.subject == "resource":
            return named
        return {**named, "arguments": dict(self.arguments)}

    def report(self, differences: Sequence[str]) -> str:
        stage = "setup: " if self.step.setup else ""
        arguments = f" {show(self.arguments)}" if self.arguments else ""
        stage += f"as {self.step.identity}: " if self.step.identity else ""
        heading = f"{self.case.file}:{self.step.line}: {stage}{self.step.kind} {self.target}{arguments}"
        return "\n  ".join([heading, *differences])


class Playback:
    """One run of a case. Captures go into `values`, if given, for later cases.

    `env` is the server's, and `upstream` is the URL of its fake upstream.
    """

    def __init__(
        self,
        case: Case,
        server: str,
        era: Era,
        scratch: Path | str,
        values: dict[str, Any] | None = None,
        *,
        env: Mapping[str, str] = {},
        upstream: str | None = None,
    ) -> None:
        self._case, self._server, self._era = case, server, era
        self._values = {} if values is None else values
        self._values["scratch"] = str(scratch)
        if upstream:
            self._values["upstream"] = upstream
        self._values |= variable_values(case, env)
        self._steps = list(case.steps)
        asks = [ask for step in case.steps for ask in step.asks]
        self.capabilities = capabilities_for(asks)
        """The capabilities that the case's client declares. It passes questions to `questions.answer`."""
        self.questions = Questions(
            next((fill(a.answer, self._values) for a in asks if a.kind == "roots"), None)
        )
        self._begin_step()

    def next_request(self) -> StepRequest | None:
        """The request to send, or None once the case has passed or failed."""
        return self._request(self._steps[0]) if self._steps else None

    def next_requests(self) -> list[StepRequest]:
        """The next request and those that go together with it. `take` wants their outcomes in this order."""
        together = self._steps[0].together if self._steps else None
        steps = [step for step in self._steps if step.together == together] if together else self._steps[:1]
        return [self._request(step) for step in steps]

    def take(self, outcome: Outcome | None) -> list[str]:
        """Judge the next step's outcome, which is None for a cancelled call. Any difference ends the case."""
        step = self._steps.pop(0)
        differences = [self.questions.wrong] if self.questions.wrong else []
        if outcome and not differences:
            differences = [*self.questions.unasked(), *judge(self._request(step).expect, outcome)]
            differences = differences or self._capture(step, outcome)
        if differences:
            self.stop()
        self._begin_step()
        return differences

    def stop(self) -> None:
        self._steps.clear()

    def _begin_step(self) -> None:
        self.questions.begin_step(
            [
                Ask(
                    ask.kind, fill(ask.expect, self._values, expectation=True), fill(ask.answer, self._values)
                )
                for step in self._steps[:1]
                for ask in step.asks
            ]
        )

    def _request(self, step: Step) -> StepRequest:
        return StepRequest(
            case=self._case,
            step=step,
            target=fill_text(step.target, self._values)
            if step.kind in ("resource", "subscribe")
            else step.target,
            typed=fill_text(step.complete.get("value", ""), self._values),
            arguments=fill(step.arguments, self._values),
            expect=fill(step.expectation(self._server, self._era), self._values, expectation=True),
            observe=fill(step.observe, self._values, expectation=True),
            script=filled_script(step, self._values),
        )

    def _capture(self, step: Step, outcome: Outcome) -> list[str]:
        assert not isinstance(outcome, NoAnswer)
        differences = []
        for capture in step.captures:
            try:
                self._values[capture.name] = captured(capture, fields(outcome))
            except ValueError as error:
                differences.append(f"cannot capture {capture.name}: {error}")
        return differences


def unlisted(step: Step, server: str, era: Era, listed: Collection[str]) -> str | None:
    """An error message if the step's tool or prompt is not among the `listed` ones.

    Ask before sending: many servers answer an unknown tool with `isError`, so a misspelt name would pass
    every case that expects a refusal.
    """
    if step.subject == "resource" or step.target in listed or "error" in step.expectation(server, era):
        return None
    return f"{server} lists no {step.subject} {step.target!r}; {suggestion(step.target, listed)}"


def filled_script(step: Step, values: Mapping[str, Any]) -> tuple[ScriptedReply, ...]:
    return tuple(
        replace(
            reply,
            body=fill(reply.body, values),
            headers=fill(reply.headers, values),
            when=fill(reply.when, values, expectation=True),
        )
        for reply in step.script
    )
