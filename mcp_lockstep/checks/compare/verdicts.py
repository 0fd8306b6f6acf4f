"""What each kind of change means for a client, in words."""

from collections.abc import Sequence
from typing import Any, Final

from mcp_lockstep.cases.matchers import show
from mcp_lockstep.checks.compare.changes import Change
from mcp_lockstep.checks.compare.noise import is_reordered, line_matches, pattern_of, readable
from mcp_lockstep.checks.compare.normal_form import JsonText, MadeUpNumber, plain
from mcp_lockstep.checks.compare.values import type_of
from mcp_lockstep.documents import spell
from mcp_lockstep.findings import LEVELS
from mcp_lockstep.rules import Rule

APPROVE_BREAK: Final = "If it is meant, accept it with `mcp-lockstep approve --as break --reason`."
_KEEP: Final = (
    "If it is meant, accept it with `mcp-lockstep approve --as fix --reason`. If not, fix the server and "
    "keep the evidence as a case."
)
_LONGEST_SHOWN: Final = 120
_VARIES_OTHERWISE: Final = {
    "format": "has another format",
    "time format": "has another format or unit",
    "range": "has another range or unit",
    "time": "lies at another distance from now",
    "value": "keeps to a value that was rare or unknown",
}

CALL_NOW_FAILS: Final = Rule(
    "call-now-fails",
    "breaking",
    "A call that succeeded now fails",
    group="compare",
    why="Whoever makes this call today gets an error after the upgrade, and no schema warned them.",
    fix=f"Accept the call again, and keep the evidence as a case. {APPROVE_BREAK}",
)
CALL_NOW_UNANSWERED: Final = Rule(
    "call-now-unanswered",
    "breaking",
    "The new server crashes or hangs on a call that the old one answered",
    group="compare",
    why="The user loses the call, and after a crash every tool of the server.",
    fix="Play the evidence on the new server with `mcp-lockstep check --cases`, which shows its stderr.",
)
RESULT_FIELD_GONE: Final = Rule(
    "result-field-gone",
    "breaking",
    "A field of a result is gone",
    group="compare",
    why="Code that reads the field finds nothing there, whether or not a schema ever promised it.",
    fix=f"Keep returning it, beside its new name if it has one. {APPROVE_BREAK}",
)
RESULT_TYPE_CHANGED: Final = Rule(
    "result-type-changed",
    "breaking",
    "A field of a result has another type",
    group="compare",
    why="Code that was written for the old type fails on the new one.",
    fix=f"Keep the type, and put the new form in a new field. {APPROVE_BREAK}",
)
RESULT_CHANGED: Final = Rule(
    "result-changed",
    "review",
    "The same call gives another value, text or order",
    group="compare",
    why="It may be a mended bug or a new one. Only a person who knows what is meant can tell.",
    fix=_KEEP,
)
REFUSAL_CHANGED: Final = Rule(
    "refusal-changed",
    "review",
    "A refused call now succeeds, or is refused by another kind of error",
    group="compare",
    why="A refusal may have been a guard that callers rely on, and hosts tell the kinds of error apart.",
    fix=_KEEP,
)
EFFECT_CHANGED: Final = Rule(
    "effect-changed",
    "review",
    "The same call leaves other files, asks other questions or sends other requests upstream",
    group="compare",
    why="The answer is the same, so no client notices that something else was done.",
    fix=_KEEP,
)
RESULT_FIELD_NEW: Final = Rule(
    "result-field-new",
    "compatible",
    "A result, or a stored record, has a new field",
    group="compare",
    why="Code that reads the other fields still works. Taking this one back later is a break.",
    fix="Nothing, if it is meant.",
)


def rule_for(change: Change) -> Rule:
    if change.area == "outcome":
        return {"unanswered": CALL_NOW_UNANSWERED, "fails": CALL_NOW_FAILS}.get(change.kind, REFUSAL_CHANGED)
    is_field = not change.path.endswith("*")
    if change.kind == "added" and is_field and change.area in ("answer", "files"):
        return RESULT_FIELD_NEW
    if change.area != "answer":
        return EFFECT_CHANGED
    if change.kind == "gone" and is_field:
        return RESULT_FIELD_GONE
    return RESULT_TYPE_CHANGED if change.kind == "type" else RESULT_CHANGED


def gravity(change: Change) -> tuple[int, bool, bool]:
    """Sorts the gravest first, and of equals the one that a client is likeliest to meet."""
    return LEVELS.index(rule_for(change).level), change.area != "answer", change.path.startswith("text")


def sentence(change: Change) -> str:
    if change.area == "outcome":
        return _outcome(change)
    where = _where(change)
    if change.kind in ("gone", "added"):
        return f"{where} is {'gone' if change.kind == 'gone' else 'new'}"
    old, new = change.olds[0], change.new
    if change.kind == "type":
        if type_of(old) == type_of(new):
            return f"{where} is no longer JSON: {_shown(new)}"
        return f"{where} was of type {type_of(old)}, and is now {_shown(new)}"
    if change.kind == "order":
        is_page = isinstance(old, list) and not is_reordered(old, new)
        return f"{where} comes in another order{', and holds other items' if is_page else ''}"
    if change.trait:
        old, new = (len(value) if isinstance(value, list) else value for value in (old, new))
        what = f"the length of {where}" if isinstance(change.new, list) else where
        how = _VARIES_OTHERWISE[change.trait.kind]
        return f"{what} varies, but now {how}: it was {_shown(old)}, and is now {_shown(new)}"
    if isinstance(old, list) and isinstance(new, list):
        return f"{where} had {len(old)} item{'s' * (len(old) != 1)}, and now has {len(new)}"
    if isinstance(old, str) and isinstance(new, str):
        old, new = first_departing_lines(change.olds, new)
        old, new = _around_difference(readable(old), new)
    return f"{where} was {_shown(old)}, and is now {_shown(new)}"


def first_departing_lines(olds: Sequence[str], new: str) -> tuple[str, str]:
    """A line of the old pattern and the new line in its place. Whole texts, if only their ends differ."""
    pattern = pattern_of(olds)
    pairs = zip(pattern.lines, new.split("\n"), strict=False)
    return next((pair for pair in pairs if not line_matches(*pair)), ("\n".join(pattern.lines), new))


def _outcome(change: Change) -> str:
    old, new = _shown(change.olds[0]), _shown(change.new)
    if change.kind == "unanswered":
        return f"the call was answered, and now {plain(change.new)}"
    if change.kind == "fails":
        return f"the call succeeded, and now fails with {new}"
    if change.kind == "succeeds":
        return f"the call was refused with {old}, and now succeeds"
    return f"the call was refused with {old}, and now by another kind of error: {new}"


def _where(change: Change) -> str:
    place = plain(list(change.place))
    if change.area == "answer":
        return spell(place).replace("content[0].text", "text")
    if change.area in ("files", "modes"):
        inside = spell(place[2:])
        file = f"the {'mode of' if change.area == 'modes' else 'file'} {place[0]}"
        return f"{inside} in {file}" if inside else file
    what = "upstream request" if change.area == "requests" else "question"
    return f"{spell(place[1:])} of the {what}" if place[1:] else f"the list of {what}s"


def _around_difference(old: str, new: str) -> tuple[str, str]:
    same = next((n for n, pair in enumerate(zip(old, new, strict=False)) if len(set(pair)) > 1), None)
    start = (min(len(old), len(new)) if same is None else same) - _LONGEST_SHOWN // 3
    return (f"...{old[start:]}", f"...{new[start:]}") if start > _LONGEST_SHOWN // 3 else (old, new)


def _shown(value: Any) -> str:
    if isinstance(value, MadeUpNumber) and value.value is not None:
        return str(value.value)
    text = show(plain(value.text if isinstance(value, JsonText) else value))
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
