"""Changes to the keywords that assert nothing: descriptions, defaults, formats and the like."""

import json
from typing import Final

from mcp_lockstep.contract.changes import sentences
from mcp_lockstep.contract.changes.changed_words import new_words
from mcp_lockstep.contract.changes.outline import NoteEdit
from mcp_lockstep.contract.changes.schema_pair import APPROVE, SchemaChange, SchemaPair
from mcp_lockstep.rules import SPEC, Rule

DESCRIPTION_CHANGED: Final = Rule(
    "description-changed",
    "review",
    "A description changed",
    group="contract",
    why="Models choose tools and fill in arguments by their descriptions, so an edit changes what they do.",
    fix=f"Read the new text as a model would. {APPROVE} A waiver covers "
    " dates, numbers and paths, but no new word.",
    source=f"{SPEC}/server/tools",
    needs=("chance",),
)
DEFAULT_CHANGED: Final = Rule(
    "default-changed",
    "review",
    "A default changed",
    group="contract",
    why="A call that leaves the argument out is still accepted, but may now do something else.",
    fix=f"Check the callers that rely on the old default. {APPROVE}",
    source=f"{SPEC}/server/tools",
)
FORMAT_CHANGED: Final = Rule(
    "format-changed",
    "review",
    "A value's format or a resource's media type changed",
    group="contract",
    why="Some validators enforce a format and others ignore it, so the schema alone cannot say who breaks.",
    fix=f"Check that earlier values still work. {APPROVE}",
    source=f"{SPEC}/server/tools",
)
ANNOTATION_CHANGED: Final = Rule(
    "annotation-changed",
    "review",
    "A hint or other metadata changed",
    group="contract",
    why="Hosts act on metadata: a tool that is marked read-only may be run without asking anyone.",
    fix=f"Check that it is true of the tool. {APPROVE}",
    source=f"{SPEC}/server/tools",
)


_NOTE_RULES: Final = {
    "description": DESCRIPTION_CHANGED,
    "default": DEFAULT_CHANGED,
    "format": FORMAT_CHANGED,
}


def note_change(pair: SchemaPair, note: NoteEdit) -> SchemaChange:
    before, after = (text and json.loads(text) for text in (note.before, note.after))
    message = sentences.edit(f"the {note.keyword} of {pair.subject(note.location.path)}", before, after)
    added = new_words(before, after) if note.keyword == "description" else None
    return SchemaChange(
        _NOTE_RULES.get(note.keyword, ANNOTATION_CHANGED), message, note.location.path, new_words=added
    )
