"""Changes to what an entry says beside its schemas: its description, title, hints and other metadata."""

from collections.abc import Iterator
from typing import Any, Final

from mcp_lockstep.contract.changes.notes import ANNOTATION_CHANGED, DESCRIPTION_CHANGED, FORMAT_CHANGED
from mcp_lockstep.contract.changes.schema_pair import APPROVE, APPROVE_BREAK
from mcp_lockstep.contract.changes.sentences import edit
from mcp_lockstep.contract.model import Entry, without_state
from mcp_lockstep.json_schema.values import canonical, dedented
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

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
            yield TASK_SUPPORT_NARROWED, f"{edit(what, old, new)}, so {calls} now fail", path
        else:
            yield _DETAIL_RULES.get(path, ANNOTATION_CHANGED), edit(what, old, new), path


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
