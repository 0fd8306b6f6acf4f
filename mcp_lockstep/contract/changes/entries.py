"""Changes to whole tools, prompts, resources and templates, as findings that know their file and line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Final

from mcp_lockstep.contract.changes.outline import Traits, likely_renames
from mcp_lockstep.contract.changes.schema_pair import (
    APPROVE,
    APPROVE_BREAK,
    COMPARISON_UNDECIDED,
    SECONDS,
    BudgetShare,
    SchemaChange,
    SchemaSide,
)
from mcp_lockstep.contract.changes.schemas import (
    ANNOTATION_CHANGED,
    DESCRIPTION_CHANGED,
    FORMAT_CHANGED,
    schema_changes,
)
from mcp_lockstep.contract.changes.sentences import describe_edit, new_words
from mcp_lockstep.contract.model import NO_LONGER_PINNED, NOUNS, SUBJECTS, Contract, Entry, without_state
from mcp_lockstep.documents import Pointer
from mcp_lockstep.findings import NO_WITNESS, Finding
from mcp_lockstep.json_schema.limits import STEPS, STEPS_PER_CHARACTER, Undecided, budget, deadline
from mcp_lockstep.json_schema.solver.branches import BRANCH_TYPES, Branch, branches
from mcp_lockstep.json_schema.solver.terms import Type
from mcp_lockstep.json_schema.solver.translate import as_record, translate
from mcp_lockstep.json_schema.solver.wording import join_words
from mcp_lockstep.json_schema.structure import TrailFinder, canonical, dedented, spell_path
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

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


TOOL_REMOVED: Final = Rule(
    "tool-removed",
    "breaking",
    "A tool is gone",
    group="contract",
    why="Scripts, saved prompts and allow-lists name tools. Each of them fails when the name goes.",
    fix=f"Keep the old name as an alias for a release. {APPROVE_BREAK}",
    source=f"{SPEC}/server/tools",
)
TOOL_ADDED: Final = Rule(
    "tool-added",
    "compatible",
    "A tool is new",
    group="contract",
    why="No call breaks, but every connected model can now use it, so it belongs in the contract.",
    fix=APPROVE,
    source=f"{SPEC}/server/tools",
)
PROMPT_REMOVED: Final = Rule(
    "prompt-removed",
    "breaking",
    "A prompt is gone",
    group="contract",
    why="Hosts offer prompts as commands, which people type and script by name.",
    fix=f"Keep the old name for a release. {APPROVE_BREAK}",
    source=f"{SPEC}/server/prompts",
)
PROMPT_ADDED: Final = Rule(
    "prompt-added",
    "compatible",
    "A prompt is new",
    group="contract",
    why="Nothing breaks. People will come to rely on it, so it belongs in the contract.",
    fix=APPROVE,
    source=f"{SPEC}/server/prompts",
)
RESOURCE_REMOVED: Final = Rule(
    "resource-removed",
    "breaking",
    "A resource or resource template is gone",
    group="contract",
    why="Clients keep URIs in links and subscriptions, and reading them now fails.",
    fix=f"Keep serving the old URI. {APPROVE_BREAK}",
    source=f"{SPEC}/server/resources",
)
RESOURCE_ADDED: Final = Rule(
    "resource-added",
    "compatible",
    "A resource or resource template is new",
    group="contract",
    why="Nothing breaks. Every client can now read it, so it belongs in the contract.",
    fix=APPROVE,
    source=f"{SPEC}/server/resources",
)


_REMOVED_AND_ADDED: Final = {
    "tool": (TOOL_REMOVED, TOOL_ADDED),
    "prompt": (PROMPT_REMOVED, PROMPT_ADDED),
    "resource": (RESOURCE_REMOVED, RESOURCE_ADDED),
}
_VARIABLE: Final = re.compile(r"\{([+#./]?)[\w.]+(\*?)\}")


def contract_changes(changed: dict[str, list[str]], old: Contract, new: Contract) -> list[Finding]:
    """The findings for the given entries of each list."""
    budget_share = BudgetShare()
    with deadline(SECONDS):
        return [
            finding
            for kind, keys in changed.items()
            for finding in _list_changes(kind, keys, old, new, budget_share)
        ]


def _list_changes(
    kind: str, keys: list[str], old: Contract, new: Contract, budget_share: BudgetShare
) -> Iterator[Finding]:
    if kind != "tools" and new.short and not new.lists()[kind]:
        for key in keys:
            message = unpinned_entry(NOUNS[kind], key)
            yield _finding(NO_LONGER_PINNED, message, kind, key, **old.place(kind, key))
        return
    noun, (removed, added) = NOUNS[kind], _REMOVED_AND_ADDED[SUBJECTS[kind]]
    before, after = old.by_key(kind), new.by_key(kind)
    gone, come = [key for key in keys if key not in after], [key for key in keys if key not in before]
    kept = {key: key for key in keys if key in before and key in after}
    if kind == "resourceTemplates":  # The name of a path's variable is no part of any URI.
        shapes = {_VARIABLE.sub(r"{\1\2}", key): key for key in come}
        kept |= {key: shapes.pop(shape) for key in gone if (shape := _VARIABLE.sub(r"{\1\2}", key)) in shapes}
        gone, come = [key for key in gone if key not in kept], list(shapes.values())
    renames = likely_renames({k: _traits(before[k]) for k in gone}, {k: _traits(after[k]) for k in come})
    for key in gone:
        hint = f"; it was likely renamed to {renames[key]}" if key in renames else ""
        yield _finding(removed, f"the {noun} {key} is gone{hint}", kind, key, **old.place(kind, key))
    for key in come:
        yield _finding(added, f"the {noun} {key} is new", kind, key, **new.place(kind, key))
    for key, new_key in kept.items():
        yield from _EntryPair(kind, old, key, new, new_key, budget_share).findings(
            before[key], after[new_key]
        )


def _finding(rule: Rule, message: str, kind: str, key: str, **where: Any) -> Finding:
    return rule.finding(message, **{SUBJECTS[kind]: key}, **where)


def _traits(entry: Entry) -> Traits:
    schema = entry.get("inputSchema", _prompt_schema(entry))
    properties = schema.get("properties") if isinstance(schema, dict) else None
    description = entry.get("description")
    shape = frozenset(properties if isinstance(properties, dict) else ())
    return Traits(description if isinstance(description, str) else None, shape)


OUTPUT_SCHEMA_REMOVED: Final = Rule(
    "output-schema-removed",
    "breaking",
    "A tool no longer declares an output schema",
    group="contract",
    why="Only a declared schema obliges a server to return structured content, which programs read.",
    fix=f"Restore the output schema. {APPROVE_BREAK}",
    source=f"{SPEC}/server/tools",
)
OUTPUT_SCHEMA_ADDED: Final = Rule(
    "output-schema-added",
    "compatible",
    "A tool now declares an output schema",
    group="contract",
    why="Clients will hold every result to it, so the tool must now always return structured "
    "content that fits.",
    fix=APPROVE,
    source=f"{SPEC}/server/tools",
)


@dataclass(frozen=True)
class _EntryPair:
    """Two versions of one entry."""

    kind: str
    old: Contract
    old_key: str
    new: Contract
    new_key: str
    budget_share: BudgetShare

    def findings(self, before: Entry, after: Entry) -> Iterator[Finding]:
        if self.kind == "tools":
            full = before.get("inputSchema", {})
            was_short = self.old_key in self.old.short
            if self.new_key in self.new.short and (
                message := unpinned_parts(before, after, was_short=was_short)
            ):
                yield self._entry_finding(NO_LONGER_PINNED, message, ())
            try:
                before, after = self._as_pinned(before, after)
            except Undecided as error:
                yield self._entry_finding(
                    COMPARISON_UNDECIDED, f"the input cannot be read: {error}", (), side="input"
                )
                return
            findings = self._schema("input", before.get("inputSchema", {}), after.get("inputSchema", {}))
            if self.new_key in self.new.short and self.old_key not in self.old.short:
                # A witness must fit the old schema as it was written, not only its outline.
                calls = {
                    (f.rule, f.path): f.witness for f in self._schema("input", full, after["inputSchema"])
                }
                findings = (replace(f, witness=calls.get((f.rule, f.path), NO_WITNESS)) for f in findings)
            yield from findings
            yield from self._output(before.get("outputSchema"), after.get("outputSchema"))
        elif self.kind == "prompts":
            for change in schema_changes(
                _prompt_schema(before), _prompt_schema(after), "input", self.budget_share
            ):
                yield self._schema_finding(change, "input", ["arguments"], ["arguments"])
        for rule, message, path in detail_changes(self.kind, before, after):
            added = new_words(before.get(path), after.get(path)) if path == "description" else None
            yield self._entry_finding(rule, message, path.split("."), path=path, new_words=added)

    def _as_pinned(self, before: Entry, after: Entry) -> tuple[Entry, Entry]:
        if self.old_key in self.old.short and self.new_key not in self.new.short:
            return before, as_pinned_by(before, after)
        if self.new_key in self.new.short:
            return as_pinned_by(after, before), after
        return before, after

    def _output(self, before: Any, after: Any) -> Iterator[Finding]:
        if before is not None and after is not None:
            yield from self._schema("output", before, after)
        elif before is not None:
            yield self._entry_finding(OUTPUT_SCHEMA_REMOVED, "the output schema is gone", (), side="output")
        elif after is not None:
            yield self._entry_finding(
                OUTPUT_SCHEMA_ADDED, "the output schema is new", ["outputSchema"], side="output"
            )

    def _schema(self, side: SchemaSide, before: Any, after: Any) -> Iterator[Finding]:
        if json.dumps(before, sort_keys=True) != json.dumps(after, sort_keys=True):
            trails = TrailFinder(before), TrailFinder(after)
            for change in schema_changes(before, after, side, self.budget_share):
                pointers = ([f"{side}Schema", *finder.to(change.path)] for finder in trails)
                yield self._schema_finding(change, side, *pointers)

    def _schema_finding(
        self, change: SchemaChange, side: SchemaSide, old_pointer: Pointer, new_pointer: Pointer
    ) -> Finding:
        place = self.new.place(self.kind, self.new_key, new_pointer)
        place = place or self.old.place(self.kind, self.old_key, old_pointer)
        where = {"side": side, "path": spell_path(change.path) or None, "witness": change.witness, **place}
        level = change.level or change.rule.level
        return _finding(
            change.rule,
            change.message,
            self.kind,
            self.old_key,
            level=level,
            new_words=change.new_words,
            **where,
        )

    def _entry_finding(self, rule: Rule, message: str, pointer: Pointer, **where: Any) -> Finding:
        place = self.new.place(self.kind, self.new_key, pointer) or self.old.place(
            self.kind, self.old_key, pointer
        )
        return _finding(rule, message, self.kind, self.old_key, **where, **place)


def _prompt_schema(prompt: Entry) -> dict[str, Any]:
    """A prompt's arguments as the input schema that they amount to."""
    listed = prompt.get("arguments")
    named = (
        {str(argument.get("name")): argument for argument in listed if isinstance(argument, dict)}
        if isinstance(listed, list)
        else {}
    )
    return {
        "properties": {
            name: {"type": "string", "description": argument.get("description")}
            for name, argument in named.items()
        },
        "required": [name for name, argument in named.items() if argument.get("required")],
    }


_PROTOCOL_DEFAULTS: Final = {
    "annotations.readOnlyHint": False,
    "annotations.destructiveHint": True,
    "annotations.idempotentHint": False,
    "annotations.openWorldHint": True,
    "execution.taskSupport": "forbidden",
}
TITLE_CHANGED: Final = Rule(
    "title-changed",
    "review",
    "The title of a tool, prompt or resource changed",
    group="contract",
    why="Hosts show the title when they ask a person to allow a call.",
    fix=f"Check that it still says what happens. {APPROVE}",
    source=f"{SPEC}/server/tools",
)


TASK_SUPPORT_NARROWED: Final = Rule(
    "task-support-narrowed",
    "breaking",
    "A tool must now be called as a task, or no longer can be",
    group="contract",
    why="With `execution.taskSupport` set to `required` a server must refuse every plain call, and with "
    "`forbidden` it should refuse every call that asks for a task.",
    fix=f"Set it to `optional`, which serves both kinds of caller. {APPROVE_BREAK}",
    source=f"{LEGACY_SPEC}/basic/utilities/tasks",
)
_REFUSED_CALLS: Final = {"required": "plain calls", "forbidden": "calls that ask for a task"}

_DETAIL_RULES: Final = {
    "description": DESCRIPTION_CHANGED,
    "title": TITLE_CHANGED,
    "annotations.title": TITLE_CHANGED,
    "mimeType": FORMAT_CHANGED,
}


def detail_changes(kind: str, before: Entry, after: Entry) -> Iterator[tuple[Rule, str, str]]:
    """The rule, the message and the dotted path of each change."""
    olds, news = _details(kind, before), _details(kind, after)
    for path in sorted(olds.keys() | news.keys()):
        old, new = olds.get(path), news.get(path)
        if canonical(old) == canonical(new):
            continue
        if path == "annotations.title" and (old, new) == (olds.get("title"), news.get("title")):
            continue
        is_noun = path in ("description", "title", "name")
        what = f"the {path}" if is_noun else path.removeprefix("annotations.")
        if (kind, path) == ("tools", "execution.taskSupport") and (calls := _REFUSED_CALLS.get(str(new))):
            yield TASK_SUPPORT_NARROWED, f"{describe_edit(what, old, new)}, so {calls} now fail", path
        else:
            yield _DETAIL_RULES.get(path, ANNOTATION_CHANGED), describe_edit(what, old, new), path


def _details(kind: str, entry: Entry) -> dict[str, Any]:
    """All that an entry says beside its schemas, by dotted path, with the protocol's defaults filled in."""
    compared_elsewhere = ("inputSchema", "outputSchema", "arguments")
    said = {name: value for name, value in without_state(entry).items() if name not in compared_elsewhere}
    details = (_PROTOCOL_DEFAULTS if kind == "tools" else {}) | dict(_leaves(said, ""))
    details["description"] = dedented(said.get("description"))
    if isinstance(audience := details.get("annotations.audience"), list):
        details["annotations.audience"] = sorted(audience, key=canonical)
    # A client shows whichever title it finds.
    details.setdefault("title", details.get("annotations.title"))
    details.setdefault("annotations.title", details["title"])
    return details


def _leaves(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, part in value.items():
        if isinstance(part, dict):
            yield from _leaves(part, f"{prefix}{name}.")
        elif part not in (None, "", []):
            yield prefix + name, part
