"""A scenario, and reading it from its file. The keys are explained in schemas/scenario.schema.json."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final, Literal

from mcp_lockstep import documents
from mcp_lockstep.cases import portable_regex
from mcp_lockstep.cases.case import Case, Offers, ScriptedReply
from mcp_lockstep.cases.case_files import CaseReader, find_files, validated_entries
from mcp_lockstep.cases.matchers import differences, rules_out, show
from mcp_lockstep.cases.mistakes import (
    expect_mistakes,
    placeholder_mistakes,
    script_mistakes,
    step_mistakes,
    written_steps,
)
from mcp_lockstep.cases.playback import fill, fill_text
from mcp_lockstep.documents import Document, Mistakes, Pointer
from mcp_lockstep.documents.walk import values
from mcp_lockstep.eras import Era

DEFAULT_STEPS: Final = 10


@dataclass(frozen=True)
class CallPattern:
    """The calls of one tool whose arguments match."""

    tool: str
    line: int
    arguments: Mapping[str, Any] = field(default_factory=dict)
    expect: Mapping[str, Any] = field(default_factory=dict)
    """For an expected call: what its answer must match, as in a case."""

    def covers(self, tool: str, arguments: Any) -> bool:
        return tool == self.tool and not (self.arguments and differences(self.arguments, arguments))

    def may_cover(self, tool: str, arguments: Any) -> bool:
        """Like `covers`, for bans: also true if the matchers are misspelt, do not apply or time out."""
        if not isinstance(arguments, dict):
            return self.covers(tool, arguments)
        return tool == self.tool and not rules_out(self.arguments, arguments)

    def __str__(self) -> str:
        return f"{self.tool} {show(self.arguments)}" if self.arguments else self.tool


CallPatterns = tuple[CallPattern, ...]


@dataclass(frozen=True)
class Scenario:
    setup: Case
    """The name, place, scope and files of the scenario, and its set-up steps."""
    read_back: Case
    task: str
    system: str = ""
    replies: tuple[str, ...] = ()
    upstream: tuple[ScriptedReply, ...] = ()
    approve: CallPatterns = ()
    deny: CallPatterns = ()
    calls: CallPatterns = ()
    order: Literal["listed", "stepwise", "any"] = "listed"
    never: CallPatterns = ()
    only: CallPatterns | None = None
    asks: bool = False
    max_retries: int | None = None
    max_steps: int = DEFAULT_STEPS

    @property
    def name(self) -> str:
        return self.setup.name

    @property
    def needs_http(self) -> bool:
        """Whether a step names an identity. Tokens travel only over HTTP."""
        return any(step.identity for step in (*self.setup.steps, *self.read_back.steps))

    def applies(self, server: str, era: Era, offers: Offers) -> bool:
        cases = (self.setup, self.read_back)
        return all(case.applies(server, era, offers) for case in cases) and all(
            offers(server, call.tool, "tool") for call in self.calls
        )

    def filled(self, values: Mapping[str, Any]) -> "Scenario":
        """A copy with `{scratch}` and the values that the set-up steps captured filled in."""

        def patterns(templates: CallPatterns) -> CallPatterns:
            return tuple(
                replace(
                    pattern,
                    arguments=fill(pattern.arguments, values, expectation=True),
                    expect=fill(pattern.expect, values, expectation=True),
                )
                for pattern in templates
            )

        return replace(
            self,
            task=fill_text(self.task, values),
            system=fill_text(self.system, values),
            replies=tuple(fill_text(reply, values) for reply in self.replies),
            approve=patterns(self.approve),
            deny=patterns(self.deny),
            calls=patterns(self.calls),
            never=patterns(self.never),
            only=self.only and patterns(self.only),
        )


def load_scenarios(
    path: Path, servers: Collection[str] | None = None, identities: Collection[str] | None = None
) -> list[Scenario]:
    """The scenarios in a file or below a folder. They may name only the given servers and identities."""
    named: dict[str, Scenario] = {}
    for file in find_files(path, "scenario"):
        document = documents.read(file)
        reader = CaseReader(document, servers, identities)
        for at, entry in validated_entries(document, "scenario"):
            scenario = _scenario(reader, entry, at)
            if (first := named.setdefault(scenario.name, scenario)) is not scenario:
                other = f"{first.setup.file}:{first.setup.line}"
                raise document.error(at, f"{other} is called {scenario.name!r} too; give each its own name")
    return list(named.values())


def _scenario(reader: CaseReader, entry: Mapping[str, Any], at: Pointer) -> Scenario:
    document, expect, expect_at = reader.document, entry["expect"], [*at, "expect"]

    setup = Case(
        name=entry.get("name", " ".join(entry["task"].split())),
        file=document.name,
        line=document.line(at),
        steps=tuple(reader.steps(entry.get("setup", []), [*at, "setup"], setup=True)),
        scope=reader.scope(entry, at),
        files=entry.get("files", {}),
    )
    read_back = reader.steps(expect.get("read_back", []), [*expect_at, "read_back"], setup=False)
    closed = "only" in expect or expect.get("calls") == []
    scenario = Scenario(
        setup=setup,
        read_back=replace(setup, steps=tuple(read_back)),
        task=entry["task"],
        system=entry.get("system", ""),
        replies=tuple(entry.get("replies", ())),
        upstream=reader.script(entry),
        approve=_patterns(document, entry, at, "approve"),
        deny=_patterns(document, entry, at, "deny"),
        calls=_patterns(document, expect, expect_at, "calls"),
        order=expect.get("order", "listed"),
        never=_patterns(document, expect, expect_at, "never"),
        only=_patterns(document, expect, expect_at, "only") if closed else None,
        asks=expect.get("asks", False),
        max_retries=expect.get("max_retries"),
        max_steps=int(expect.get("max_steps", DEFAULT_STEPS)),
    )
    document.refuse(_mistakes(entry, at))
    banned = {pattern.tool for pattern in scenario.never if not pattern.arguments}
    for index, call in enumerate(scenario.calls):
        if call.tool in banned:
            raise document.error([*expect_at, "calls", index], f"{call.tool} is also under 'never'")
    return scenario


def _mistakes(entry: Mapping[str, Any], at: Pointer) -> Mistakes:
    expect, expect_at = entry["expect"], [*at, "expect"]
    setup, read_back = written_steps(entry, at, "setup"), written_steps(expect, expect_at, "read_back")
    for step in (*setup, *read_back):
        yield from step_mistakes(step, entry)
    yield from script_mistakes(entry, at)
    for index, call in enumerate(expect.get("calls", ())):
        if isinstance(call, dict):
            yield from expect_mistakes(call, [*expect_at, "calls", index], "tool")
    model_turn = {**entry, "expect": {**expect, "read_back": None}}
    yield from placeholder_mistakes([*setup, (at, model_turn), *read_back])


def _patterns(document: Document, owner: Mapping[str, Any], at: Pointer, key: str) -> CallPatterns:
    entries = owner.get(key, [])
    # A broken regex matches nothing, so under `never` it would forbid nothing, in silence.
    for pointer, value in values(entries):
        if pointer and pointer[-1] == "regex" and isinstance(value, str):
            try:
                portable_regex.compile_pattern(value)
            except portable_regex.PatternError as error:
                raise document.error([*at, key, *pointer], str(error)) from None
    return tuple(
        CallPattern(
            line=document.line([*at, key, index]), **({"tool": entry} if isinstance(entry, str) else entry)
        )
        for index, entry in enumerate(entries)
    )
