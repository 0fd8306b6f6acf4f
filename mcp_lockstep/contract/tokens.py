"""Estimating what text costs a model in tokens, and reporting that cost for a list of tools."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Final

from mcp_lockstep.contract.model import Contract, is_visible_to_model
from mcp_lockstep.findings import Report
from mcp_lockstep.rules import Rule

# Each match stands for one token. The lengths were fitted to OpenAI's tokenizer o200k_base.
_PIECE: Final = re.compile(
    r"[_.(/-]?[A-Z]?[a-z]{1,12}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,4}\n?|\s{2,32}|[\x80-\u1fff]{1,4}|[^ ]"
)
_CJK: Final = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]")
_SHOWN_TO_MODEL: Final = ("name", "description", "inputSchema")


def estimate_tokens(text: str) -> int:
    """The estimate is never more than the text's length."""
    # Three characters of Chinese, Japanese or Korean make about two tokens.
    return _PIECE.subn("", text)[1] - _CJK.subn("", text)[1] // 3


def compact_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def tool_list_tokens(contract: Contract) -> int:
    """The cost of what hosts pass on to the model. Neither the order of tools nor that of keys counts."""
    shown = (
        {key: tool[key] for key in _SHOWN_TO_MODEL if key in tool}
        for tool in filter(is_visible_to_model, contract.tools)
    )
    return sum(estimate_tokens(compact_json(tool)) for tool in shown)


TOOL_LIST_TOO_LARGE: Final = Rule(
    "tool-list-too-large",
    "error",
    "The list of tools costs more than `limits.tool_list_tokens`",
    group="lint",
    why="A host that loads every tool sends the list with each request, so it takes room and money from "
    "every conversation.",
    fix="Shorten the descriptions and schemas, merge or drop tools, or raise the budget in lockstep.yml.",
    source="https://code.claude.com/docs/en/mcp",
)


def cost_report(lists: Mapping[str, Contract], budget: int | None, place: str) -> Report:
    """The cost of each list. `place` says what their names are: a finding's `server`, or its `file`."""
    costs = {name: tool_list_tokens(contract) for name, contract in lists.items() if not contract.short}
    findings = (
        TOOL_LIST_TOO_LARGE.finding(
            f"the tool list costs about {cost:,} tokens; the budget is {budget:,}", **{place: name}
        )
        for name, cost in costs.items()
        if budget and cost > budget
    )
    notes = (f"The tool list of {name} costs about {cost:,} tokens." for name, cost in costs.items())
    return Report("", tuple(findings), notes=tuple(notes), data={"tool_list_tokens": costs})


def cost_change_report(versions: Iterable[tuple[str, Contract | None, Contract]]) -> Report:
    """How the cost of each named list has moved from its old version, if it has one, to its new one."""
    report = Report("", data={"tool_list_tokens": {}, "tool_list_tokens_before": {}})
    for name, old, new in versions:
        own = cost_report({name: new}, None, "file")
        if old and not (old.short or new.short) and old.pinned == new.pinned:
            before, now = tool_list_tokens(old), own.data["tool_list_tokens"][name]
            own.data["tool_list_tokens_before"] = {name: before}
            if now != before:
                moved = f"{abs(now - before):,} {'more' if now > before else 'fewer'} than before"
                own = Report("", data=own.data, headlines=(f"{own.notes[0].removesuffix('.')}, {moved}.",))
        report = report.joined(own)
    return report
