"""The short form: what a contract stops pinning when it takes that form, and what is still compared."""

import json
from typing import Any, Final

from mcp_lockstep.contract.model import Entry
from mcp_lockstep.json_schema.limits import STEPS, STEPS_PER_CHARACTER, budget
from mcp_lockstep.json_schema.solver.branches import BRANCH_TYPES, Branch, branches
from mcp_lockstep.json_schema.solver.terms import Type
from mcp_lockstep.json_schema.solver.translate import as_record, translate
from mcp_lockstep.json_schema.solver.wording import join_words

_PARTS: Final = {"outputSchema": "output schema"}


def unpinned_entry(noun: str, key: str) -> str:
    return (
        f"the {noun} {key} is no longer pinned: a contract in the short form that lists no {noun}s allows any"
    )


def unpinned_parts(before: Entry, short: Entry, *, was_short: bool) -> str | None:
    """The message for what a tool in the short form leaves out of its earlier version, if anything."""
    lost = [f"the {_PARTS.get(name, name)}" for name, value in before.items() if name not in short and value]
    if was_short:
        old, new = (tool["inputSchema"]["properties"] for tool in (before, short))
        lost += [f"the type of {name}" for name in old if old[name] and new.get(name) == {}]
    else:
        lost.append("the arguments' limits, descriptions and inner fields")
    return f"the short form no longer pins {join_words(lost, 'and')}" if lost else None


def as_pinned_by(short: Entry, tool: Entry) -> Entry:
    """A tool cut down to what one in the short form pins. Raises Undecided if its schema cannot be read."""
    untyped = {name for name, argument in short["inputSchema"]["properties"].items() if not argument}
    with budget(STEPS + STEPS_PER_CHARACTER * len(json.dumps(tool))):
        full = tool.get("inputSchema", {})
        objects = branches(as_record(full, translate(full)))
        values: dict[str, list[Branch]] = {}
        for branch in objects:
            for name, term in branch.fields.items():
                values.setdefault(name, []).extend(branches(term))
    schema = {
        "type": "object",
        "properties": {name: {} if name in untyped else _types(found) for name, found in values.items()},
        "required": sorted(frozenset.intersection(*(branch.required for branch in objects)))
        if objects
        else [],
    }
    return {name: value for name, value in tool.items() if name in short} | {"inputSchema": schema}


def _types(found: list[Branch]) -> Any:
    if {branch.json_type for branch in found} == set(BRANCH_TYPES):
        return {}
    types = {"integer" if _is_whole(branch) else branch.json_type for branch in found}
    return {"type": sorted(types)} if types else False


def _is_whole(branch: Branch) -> bool:
    if branch.json_type != "number":
        return False
    if branch.having(Type):
        return branch.is_integer
    return branch.values is not None and all(text.lstrip("-").isdigit() for text in branch.values)
