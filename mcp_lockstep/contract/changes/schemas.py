"""The policy for one schema: which differences are findings, under which rule, with which witness."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final, Literal

from mcp_lockstep.contract.changes import wording
from mcp_lockstep.contract.changes.algebra import Algebra
from mcp_lockstep.contract.changes.escapes import Escape, escapes
from mcp_lockstep.contract.changes.outline import Field, Note, Records, outline_changes
from mcp_lockstep.contract.changes.renames import Looks, likely_renames
from mcp_lockstep.contract.logic.branches import Branch, branches, declared, other_names
from mcp_lockstep.contract.logic.goal import NONE
from mcp_lockstep.contract.logic.solver import Solver
from mcp_lockstep.contract.logic.terms import FALSE, TRUE, Term, all_of, make, not_, one_of_values
from mcp_lockstep.contract.logic.translate import translate, translate_arguments
from mcp_lockstep.contract.logic.truth import budget
from mcp_lockstep.contract.paths import Path, spell_path
from mcp_lockstep.contract.validation import Undecided, is_valid
from mcp_lockstep.findings import NO_WITNESS, Rule
from mcp_lockstep.rules import changes as rules

Side = Literal["input", "output"]

_NOTE_RULES: Final = {
    "description": rules.DESCRIPTION_CHANGED,
    "default": rules.DEFAULT_CHANGED,
    "format": rules.FORMAT_CHANGED,
}


@dataclass(frozen=True)
class Change:
    rule: Rule
    message: str
    path: Path = ()
    witness: Any = NO_WITNESS


def schema_changes(old: Any, new: Any, side: Side) -> list[Change]:
    found: dict[tuple[str, Path, str], Change] = {}
    comparison = _Comparison(old, new, side)
    try:
        with budget():
            for change in comparison.changes():
                found.setdefault((change.rule.id, change.path, change.message), change)
    except Undecided as error:
        return [*found.values(), comparison.undecided((), str(error))]
    return list(found.values())


class _Comparison:
    """A caller relies on the old input schema being kept, and on the new output schema keeping to the old."""

    def __init__(self, old: Any, new: Any, side: Side) -> None:
        self.old, self.new, self.is_input = old, new, side == "input"
        self.source, self.target = (old, new) if self.is_input else (new, old)
        self.translate = translate_arguments if self.is_input else translate
        self.solver = Solver()

    def changes(self) -> Iterator[Change]:
        self.before, self.after = self.translate(self.old), self.translate(self.new)
        if self.before is self.after:
            return
        outline = list(outline_changes(self.before, self.after))
        yield from (self._note(note) for note in outline if isinstance(note, Note))
        fields = {(f.is_new, f.path): f for f in outline if isinstance(f, Field) and not self._is_freed(f)}
        gone = {path: field for (is_new, path), field in fields.items() if not is_new}
        come = {path: field for (is_new, path), field in fields.items() if is_new}
        renamed = _renames(gone, come)
        names = {
            is_new: frozenset(f.name for f in fields.values() if f.is_new == is_new)
            for is_new in (True, False)
        }
        algebras = Algebra(self.source), Algebra(self.target)

        # Each field that only the source declares has a finding of its own, so the target lets it pass.
        explained = {*gone, *(field.path for field in renamed.values())}
        proofs: dict[Path, Any] = {}
        if not algebras[1].surely_covers(algebras[0]):
            source = self.before if self.is_input else self.after
            for escape in escapes(source, self.translate(self.target, names[not self.is_input]), self.solver):
                if escape.path in gone or any(escape.path == field.path for field in renamed.values()):
                    proofs[escape.path] = escape.example
                else:
                    explained.add(escape.path)
                    yield self._break(escape)
        yield from (self._removal(field, renamed.get(path), proofs) for path, field in gone.items())
        yield from (self._addition(field) for path, field in come.items() if path not in explained)
        for records in outline if self.is_input else ():
            if isinstance(records, Records):
                yield from self._undeclared(records)
        if not algebras[0].surely_covers(algebras[1]):
            target = self.after if self.is_input else self.before
            for escape in escapes(target, self.translate(self.source, names[self.is_input]), self.solver):
                if escape.path not in explained and escape.path not in come:
                    yield self._relief(escape)

    def undecided(self, path: Path, why: str) -> Change:
        message = f"{self._subject(path)} changed, and whether that breaks callers cannot be decided: {why}"
        return Change(rules.COMPARISON_UNDECIDED, message, path)

    def _subject(self, path: Path) -> str:
        return spell_path(path) or ("the input" if self.is_input else "the result")

    def _is_freed(self, field: Field) -> bool:
        """Whether an argument's own fields gave way to `anything`, which takes nothing from a caller."""
        holder = field.counterpart
        says_so = holder.having("each") or not holder.having("type")
        is_free = not holder.is_record and says_so and holder.undeclared(field.name) is not FALSE
        return bool(self.is_input and not field.is_new and field.place.path and is_free)

    def _break(self, escape: Escape) -> Change:
        if doubt := escape.doubt or self._doubt(escape.example):
            return self.undecided(escape.path, doubt)
        rule = rules.INPUT_NARROWED if self.is_input else rules.OUTPUT_WIDENED
        voice = wording.NOW_REFUSED if self.is_input else wording.NOW_POSSIBLE
        return Change(
            rule, wording.sentence(self._subject(escape.path), escape, voice), escape.path, escape.example
        )

    def _relief(self, escape: Escape) -> Change:
        rule = rules.INPUT_WIDENED if self.is_input else rules.OUTPUT_NARROWED
        voice = wording.NOW_ACCEPTED if self.is_input else wording.NOW_IMPOSSIBLE
        subject = self._subject(escape.path)
        if escape.doubt:
            return Change(rule, f"{subject} changed in a way that keeps every caller working", escape.path)
        return Change(rule, wording.sentence(subject, escape, voice), escape.path)

    def _removal(self, field: Field, successor: Field | None, proofs: dict[Path, Any]) -> Change:
        example = proofs.get(field.path, NONE)
        if self.is_input:
            refused = field.counterpart.undeclared(field.name) is not TRUE or (
                successor and successor.required
            )
            present = field.place.field(field.name).whole(TRUE)
            example = self._find(declared(self.before), present, not_(self.after)) if refused else NONE
        message = f"{spell_path(field.path)} is gone"
        if successor:
            message += f"; it was likely renamed to {successor.name}"
            message += ", which is required" if self.is_input and successor.required > field.required else ""
        rule = rules.ARGUMENT_REMOVED if self.is_input else rules.OUTPUT_FIELD_REMOVED
        return Change(rule, message, field.path, self._confirmed(example))

    def _addition(self, field: Field) -> Change:
        if self.is_input:
            what = "argument" if field.required else "optional argument"
            return Change(rules.ARGUMENT_ADDED, f"{spell_path(field.path)} is a new {what}", field.path)
        return Change(rules.OUTPUT_FIELD_ADDED, f"{spell_path(field.path)} is a new field", field.path)

    def _note(self, note: Note) -> Change:
        before, after = (text and json.loads(text) for text in (note.before, note.after))
        message = wording.edit(f"the {note.keyword} of {self._subject(note.place.path)}", before, after)
        return Change(_NOTE_RULES.get(note.keyword, rules.ANNOTATION_CHANGED), message, note.place.path)

    def _undeclared(self, records: Records) -> Iterator[Change]:
        path, subject = records.place.path, self._subject(records.place.path)
        stranger = _stranger(records.before, records.after)
        if records.before.is_record and self._find(records.before.term, stranger) is not NONE:
            example = self._find(self.before, records.place.whole(stranger), not_(self.after))
            if example is not NONE:
                message = f"{subject} now refuses undeclared {'fields' if path else 'arguments'}"
                yield Change(rules.UNDECLARED_ARGUMENTS_REFUSED, message, path, self._confirmed(example))
        elif records.after.is_record:
            if self._find(records.after.term, _stranger(records.after, records.before)) is not NONE:
                message = f"{subject} now accepts undeclared {'fields' if path else 'arguments'}"
                yield Change(rules.INPUT_WIDENED, message, path)

    def _find(self, *terms: Term) -> Any:
        try:
            return self.solver.find(*terms)
        except Undecided:
            return NONE

    def _confirmed(self, example: Any) -> Any:
        return NO_WITNESS if example is NONE or self._doubt(example) else example

    def _doubt(self, example: Any) -> str | None:
        """Why `jsonschema` does not confirm an example on the two schemas as they were written."""
        try:
            if is_valid(self.source, example) and not is_valid(self.target, example):
                return None
        except Undecided as error:
            return str(error)
        return "no example could be confirmed"


def _stranger(ours: Branch, theirs: Branch) -> Term:
    """An object with a field that neither declares and that theirs refuses."""
    names = all_of(other_names(ours), not_(one_of_values(theirs.mentioned)))
    rules = (make("each", all_of(names, atom.args[0]), *atom.args[1:]) for atom in theirs.having("each"))
    return not_(all_of(*rules))


def _renames(gone: dict[Path, Field], come: dict[Path, Field]) -> dict[Path, Field]:
    siblings: dict[Path, tuple[dict[str, Looks], dict[str, Looks]]] = {}
    for field in (*gone.values(), *come.values()):
        found = branches(field.holder.fields[field.name])
        notes = (atom.args for branch in found for atom in branch.having("note"))
        description = next((text for keyword, text in notes if keyword == "description"), None)
        looks = Looks(description, (frozenset(branch.json_type for branch in found), field.required))
        siblings.setdefault(field.place.path, ({}, {}))[field.is_new][field.name] = looks
    return {
        (*path, before): come[(*path, after)]
        for path, (old, new) in siblings.items()
        for before, after in likely_renames(old, new).items()
    }
