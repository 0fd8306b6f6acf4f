"""A scenario, as its file describes it. The keys are explained in schemas/scenario.schema.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal

from mcp_lockstep.cases.case import Case, Offers
from mcp_lockstep.cases.matchers import differences, rules_out, show
from mcp_lockstep.cases.placeholders import fill, fill_text
from mcp_lockstep.cases.upstream_script import ScriptedReply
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
