"""A sequence of calls with no expectations, and the operations that it may call. Ids stand as captures."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from collections.abc import Sequence as Items
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final, Literal
from urllib.parse import quote

from mcp_lockstep.cases.case import Case, Step, StepKind
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, Result, fields
from mcp_lockstep.cases.playback import PLACEHOLDER, StepRequest, captured, fill, fill_text, filled_script
from mcp_lockstep.cases.volatile import words_of
from mcp_lockstep.contract.model import Contract, Entry, is_read_only
from mcp_lockstep.documents.walk import strings, values
from mcp_lockstep.driver.error_text import reads_as_refusal
from mcp_lockstep.lines.probe import Line

MOST_RESOURCES: Final = 10
CALL_KINDS: Final = ("tool", "prompt", "resource")

_NOT_ALLOWED: Final = "not marked readOnlyHint, and real state is in reach"
_TASK_ONLY: Final = "can only be called as a task"
_READING: Final = {
    *("get", "list", "read", "search", "find", "show", "query", "describe", "count", "stats", "status"),
    *("open", "view", "fetch", "lookup", "log", "diff"),
}
_REMOVING: Final = frozenset(["delete", "remove", "clear", "reset", "drop", "purge", "cancel", "close"])
_VARIABLE: Final = re.compile(r"\{([+#./;?&]?)([^{}]*)\}")


@dataclass(frozen=True)
class Operation:
    kind: StepKind
    name: str
    """The name of the tool or prompt, or the resource's URI or URI template."""
    schema: Any
    about: str = ""
    read_only: bool = True

    @cached_property
    def told(self) -> tuple[str, ...]:
        """For a name of one word, such as `hgetall`, the words of the sentence that says what it does."""
        sentence = re.split(r"[.\n]", self.about.removeprefix(self.name).strip())[0]
        return () if words_of(self.name)[1:] else words_of(sentence)

    @property
    def reads(self) -> bool:
        """Whether the operation seems only to read. This guess decides no more than when to call it."""
        return self.read_only or not _READING.isdisjoint((*words_of(self.name), *self.told)[:2])

    @property
    def removes(self) -> bool:
        return not self.reads and not _REMOVING.isdisjoint((*words_of(self.name), *self.told[:1]))

    def step(self, arguments: Mapping[str, Any]) -> Step:
        if self.kind != "resource":
            return Step(self.kind, self.name, 0, arguments)

        def expanded(match: re.Match[str]) -> str:
            texts = {name: str(arguments[name]) for name in _variables(match.group())}
            texts = {
                name: text if PLACEHOLDER.fullmatch(text) else quote(text) for name, text in texts.items()
            }
            pairs = "&".join(f"{name}={text}" for name, text in texts.items())
            return match[1].strip("+") + (pairs if match[1] in ("?", "&", ";") else ",".join(texts.values()))

        return Step("resource", _VARIABLE.sub(expanded, self.name) if arguments else self.name, 0)


def why_left_out(tool: Entry, allowed: Collection[str]) -> str | None:
    if not is_read_only(tool) and tool.get("name") not in allowed:
        return _NOT_ALLOWED
    execution = tool.get("execution")
    return _TASK_ONLY if isinstance(execution, dict) and execution.get("taskSupport") == "required" else None


def operation_of(tool: Entry) -> Operation:
    about = f"{tool['name']} {tool.get('description', '')}"
    return Operation("tool", tool["name"], tool.get("inputSchema", {}), about, is_read_only(tool))


def operations_of(contract: Contract, allowed: Collection[str]) -> Iterator[Operation]:
    for name, tool in contract.by_key("tools").items():
        if not why_left_out(tool, allowed):
            yield operation_of({**tool, "name": name})
    for name, prompt in contract.by_key("prompts").items():
        listed = prompt.get("arguments")
        arguments = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
        properties = {str(item.get("name")): str(item.get("description", "")) for item in arguments}
        required = [str(argument.get("name")) for argument in arguments if argument.get("required") is True]
        yield Operation("prompt", name, _texts(properties, required))
    for uri in list(contract.by_key("resources"))[:MOST_RESOURCES]:
        yield Operation("resource", uri, _texts({}, []))
    for template in contract.by_key("resourceTemplates"):
        names = _variables(template)
        yield Operation("resource", template, _texts(dict.fromkeys(names, ""), names))


def _texts(descriptions: Mapping[str, str], required: list[str]) -> dict[str, Any]:
    properties = {name: {"type": "string", "description": text} for name, text in descriptions.items()}
    return {"type": "object", "properties": properties, "required": required}


def _variables(template: str) -> list[str]:
    groups = (match[2].split(",") for match in _VARIABLE.finditer(template))
    return list(dict.fromkeys(re.sub(r"\*|:\d+", "", name) for group in groups for name in group))


SCRATCH: Final = "{scratch}"
_NO_CASE: Final = Case("", "", 0, ())

Consent = Literal["accept", "decline"]


@dataclass(frozen=True)
class Start:
    files: Mapping[str, Any] = field(default_factory=dict)
    """The starting files, as in `Case.files`."""
    env: Mapping[str, str] = field(default_factory=dict)
    consent: Consent | None = None
    """How the user answers questions. Without it, the client declares that it cannot be asked."""
    roots: Mapping[str, Any] | None = None
    """The client's answer to roots/list, if it has roots."""

    def without(self, names: Iterable[str]) -> "Start":
        gone = set(names)
        return replace(self, files={name: seed for name, seed in self.files.items() if name not in gone})


@dataclass(frozen=True)
class Sequence:
    start: Start
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Effects:
    """What a call did beside answering."""

    files: Mapping[str, str | None] = field(default_factory=dict)
    """The files that it made or changed, with their texts."""
    sent_a_request: bool = False
    lines: frozenset[Line] = frozenset()
    """The lines of the server's own code that it ran, if they were traced."""


NO_EFFECTS: Final = Effects()


class Replay:
    """One run of a sequence: send each of its requests, and `take` the outcome before the next."""

    def __init__(self, sequence: Sequence) -> None:
        self.sequence = sequence
        self.values: dict[str, Any] = {}
        """The captured values, by name."""

    def requests(self, scratch: str) -> Iterator[StepRequest | None]:
        """The request for each step, or None for one that needs a value which this server did not give."""
        self.values["scratch"] = scratch
        promised: set[str] = set()
        for step in self.sequence.steps:
            yield None if names_used(step) & promised - self.values.keys() else self.request(step)
            promised.update(capture.name for capture in step.captures)

    def take(self, step: Step, outcome: Outcome, effects: Effects = NO_EFFECTS) -> None:
        if not isinstance(outcome, NoAnswer):
            for capture in step.captures:
                with suppress(ValueError):
                    self.values[capture.name] = captured(capture, fields(outcome))

    def request(self, step: Step) -> StepRequest:
        target = fill_text(step.target, self.values) if step.kind == "resource" else step.target
        script = filled_script(step, self.values)
        return StepRequest(_NO_CASE, step, target, fill(step.arguments, self.values), {}, script=script)


def names_used(value: Any) -> set[str]:
    """The placeholders in a step, or in any JSON value."""
    value = [value.target, value.arguments] if isinstance(value, Step) else value
    return {name for _, text in strings(value) for name in PLACEHOLDER.findall(text)}


def mentions(step: Step) -> set[str]:
    """The texts and captures by which a step names records."""
    texts = {text for _, text in values(step.arguments) if isinstance(text, str) and text}
    return texts | names_used(step) - {"scratch"} | {capture.name for capture in step.captures}


def with_providers(steps: Items[Step], kept: Collection[int], known: Collection[str] = ()) -> list[int]:
    """The positions of the kept steps, and of those whose captures they need, but for the `known` ones."""
    positions: list[int] = []
    needed: set[str] = set()
    for index in reversed(range(max(kept) + 1)):
        if index in kept or any(capture.name in needed for capture in steps[index].captures):
            positions.append(index)
            needed |= names_used(steps[index]).difference(known)
    return positions[::-1]


def filled(step: Step, captures: Mapping[str, Any]) -> Step:
    """The step with these captures filled in."""
    return replace(step, target=fill_text(step.target, captures), arguments=fill(step.arguments, captures))


def succeeded(outcome: Outcome | None) -> bool:
    """Whether a call succeeded. A result that only says "not found", or that waits for input, did not."""
    return (
        isinstance(outcome, Result)
        and outcome.value.get("resultType", "complete") == "complete"
        and not reads_as_refusal(outcome.value)
    )
