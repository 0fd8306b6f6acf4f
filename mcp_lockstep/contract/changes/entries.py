"""Changes to whole tools, prompts, resources and templates, as findings that know their file and line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Final

from mcp_lockstep.contract.changes.renames import Looks, likely_renames
from mcp_lockstep.contract.changes.schemas import Change, Patience, Side, schema_changes
from mcp_lockstep.contract.changes.short_form import as_pinned_by
from mcp_lockstep.contract.changes.wording import edit
from mcp_lockstep.contract.model import Contract, Entry, without_state
from mcp_lockstep.contract.paths import pointer_to, spell_path
from mcp_lockstep.contract.patterns import Undecided
from mcp_lockstep.contract.values import canonical, prose
from mcp_lockstep.documents import Pointer
from mcp_lockstep.findings import NO_WITNESS, Finding, Rule
from mcp_lockstep.rules import changes as rules

# For each list: its noun, the field of a finding that names an entry, and its two rules.
_KINDS: Final = {
    "tools": ("tool", "tool", rules.TOOL_REMOVED, rules.TOOL_ADDED),
    "prompts": ("prompt", "prompt", rules.PROMPT_REMOVED, rules.PROMPT_ADDED),
    "resources": ("resource", "resource", rules.RESOURCE_REMOVED, rules.RESOURCE_ADDED),
    "resourceTemplates": ("resource template", "resource", rules.RESOURCE_REMOVED, rules.RESOURCE_ADDED),
}
_PROTOCOL_DEFAULTS: Final = {
    "annotations.readOnlyHint": False,
    "annotations.destructiveHint": True,
    "annotations.idempotentHint": False,
    "annotations.openWorldHint": True,
    "execution.taskSupport": "forbidden",
}
_DETAIL_RULES: Final = {
    "description": rules.DESCRIPTION_CHANGED,
    "title": rules.TITLE_CHANGED,
    "annotations.title": rules.TITLE_CHANGED,
    "mimeType": rules.FORMAT_CHANGED,
}
_VARIABLE: Final = re.compile(r"\{([+#./]?)[\w.]+(\*?)\}")


def list_changes(kind: str, keys: list[str], old: Contract, new: Contract) -> Iterator[Finding]:
    """The findings for those entries of one list that are not spelled alike."""
    noun, _, removed, added = _KINDS[kind]
    before, after = old.by_key(kind), new.by_key(kind)
    gone, come = [key for key in keys if key not in after], [key for key in keys if key not in before]
    kept = {key: key for key in keys if key in before and key in after}
    if kind == "resourceTemplates":  # The name of a path's variable is no part of any URI.
        shapes = {_VARIABLE.sub(r"{\1\2}", key): key for key in come}
        kept |= {key: shapes.pop(shape) for key in gone if (shape := _VARIABLE.sub(r"{\1\2}", key)) in shapes}
        gone, come = [key for key in gone if key not in kept], list(shapes.values())
    renames = likely_renames({k: _looks(before[k]) for k in gone}, {k: _looks(after[k]) for k in come})
    for key in gone:
        hint = f"; it was likely renamed to {renames[key]}" if key in renames else ""
        yield _finding(removed, f"the {noun} {key} is gone{hint}", kind, key, **old.place(kind, key))
    for key in come:
        yield _finding(added, f"the {noun} {key} is new", kind, key, **new.place(kind, key))
    patience = Patience()
    for key, new_key in kept.items():
        yield from _Pair(kind, old, key, new, new_key, patience).findings(before[key], after[new_key])


def _finding(rule: Rule, message: str, kind: str, key: str, **where: Any) -> Finding:
    return rule.finding(message, **{_KINDS[kind][1]: key}, **where)


def _looks(entry: Entry) -> Looks:
    schema = entry.get("inputSchema", _prompt_schema(entry))
    properties = schema.get("properties") if isinstance(schema, dict) else None
    description = entry.get("description")
    shape = frozenset(properties if isinstance(properties, dict) else ())
    return Looks(description if isinstance(description, str) else None, shape)


@dataclass(frozen=True)
class _Pair:
    kind: str
    old: Contract
    old_key: str
    new: Contract
    new_key: str
    patience: Patience

    def findings(self, before: Entry, after: Entry) -> Iterator[Finding]:
        if self.kind == "tools":
            full = before.get("inputSchema", {})
            try:
                before, after = self._as_pinned(before, after)
            except Undecided as error:
                yield self._at(
                    rules.COMPARISON_UNDECIDED, f"the input cannot be read: {error}", (), side="input"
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
                _prompt_schema(before), _prompt_schema(after), "input", self.patience
            ):
                yield self._of(change, "input", ["arguments"], ["arguments"])
        yield from self._details(before, after)

    def _as_pinned(self, before: Entry, after: Entry) -> tuple[Entry, Entry]:
        if self.old_key in self.old.short and self.new_key not in self.new.short:
            return before, as_pinned_by(before, after)
        if self.new_key in self.new.short and self.old_key not in self.old.short:
            return as_pinned_by(after, before), after
        return before, after

    def _output(self, before: Any, after: Any) -> Iterator[Finding]:
        if before is not None and after is not None:
            yield from self._schema("output", before, after)
        elif before is not None:
            yield self._at(rules.OUTPUT_SCHEMA_REMOVED, "the output schema is gone", (), side="output")
        elif after is not None:
            yield self._at(
                rules.OUTPUT_SCHEMA_ADDED, "the output schema is new", ["outputSchema"], side="output"
            )

    def _schema(self, side: Side, before: Any, after: Any) -> Iterator[Finding]:
        if json.dumps(before, sort_keys=True) != json.dumps(after, sort_keys=True):
            for change in schema_changes(before, after, side, self.patience):
                pointers = ([f"{side}Schema", *pointer_to(schema, change.path)] for schema in (before, after))
                yield self._of(change, side, *pointers)

    def _details(self, before: Entry, after: Entry) -> Iterator[Finding]:
        olds, news = _details(self.kind, before), _details(self.kind, after)
        for path in sorted(olds.keys() | news.keys()):
            old, new = olds.get(path), news.get(path)
            if canonical(old) == canonical(new):
                continue
            if path == "annotations.title" and (old, new) == (olds.get("title"), news.get("title")):
                continue
            rule = _DETAIL_RULES.get(path, rules.ANNOTATION_CHANGED)
            what = (
                f"the {path}"
                if path in ("description", "title", "name")
                else path.removeprefix("annotations.")
            )
            yield self._at(rule, edit(what, old, new), path.split("."), path=path)

    def _of(self, change: Change, side: Side, old_pointer: Pointer, new_pointer: Pointer) -> Finding:
        place = self.new.place(self.kind, self.new_key, new_pointer)
        place = place or self.old.place(self.kind, self.old_key, old_pointer)
        where = {"side": side, "path": spell_path(change.path) or None, "witness": change.witness, **place}
        return _finding(change.rule, change.message, self.kind, self.old_key, **where)

    def _at(self, rule: Rule, message: str, pointer: Pointer, **where: Any) -> Finding:
        place = self.new.place(self.kind, self.new_key, pointer) or self.old.place(
            self.kind, self.old_key, pointer
        )
        return _finding(rule, message, self.kind, self.old_key, **where, **place)


def _prompt_schema(prompt: Entry) -> dict[str, Any]:
    """A prompt's arguments as the input schema that they amount to."""
    listed = prompt.get("arguments")
    named = (
        {str(each.get("name")): each for each in listed if isinstance(each, dict)}
        if isinstance(listed, list)
        else {}
    )
    return {
        "properties": {
            name: {"type": "string", "description": each.get("description")} for name, each in named.items()
        },
        "required": [name for name, each in named.items() if each.get("required")],
    }


def _details(kind: str, entry: Entry) -> dict[str, Any]:
    """All that an entry says beside its schemas, by dotted path, with the protocol's defaults filled in."""
    compared_elsewhere = ("inputSchema", "outputSchema", "arguments")
    said = {name: value for name, value in without_state(entry).items() if name not in compared_elsewhere}
    details = (_PROTOCOL_DEFAULTS if kind == "tools" else {}) | dict(_leaves(said, ""))
    details["description"] = prose(said.get("description"))
    if isinstance(audience := details.get("annotations.audience"), list):
        details["annotations.audience"] = sorted(audience, key=canonical)
    # A client shows whichever title it finds.
    details.setdefault("title", details.get("annotations.title"))
    details.setdefault("annotations.title", details["title"])
    return details


def _leaves(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, each in value.items():
        if isinstance(each, dict):
            yield from _leaves(each, f"{prefix}{name}.")
        elif each not in (None, "", []):
            yield prefix + name, each
