"""The observer on what passes between a call and its end: questions, tasks and their progress."""

import json

import pytest

from mcp_lockstep.client.observer import Observer
from mcp_lockstep.client.reply import Request
from mcp_lockstep.client.shapes import META, question_shape, shape_mismatches

LEGACY, MODERN = "2025-11-25", "2026-07-28"
FLAT = {"city": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string", "enum": ["a"]}}}
UNFIT_FIELDS = [
    ({"type": "object", "properties": FLAT}, "type"),
    ({"$ref": "#/$defs/Address"}, "type"),
    ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "type"),
    ({"type": "array", "items": {"type": "string"}}, "items.enum"),
    ({"type": "string", "format": "uuid"}, "format"),
]
WITH_TASKS = {f"{META}clientCapabilities": {"extensions": {f"{META}tasks": {}}}}


def form(fields):
    schema = {"type": "object", "properties": fields, "required": []}
    return {"method": "elicitation/create", "params": {"message": "Where to?", "requestedSchema": schema}}


class Wire:
    """A call of the tool `ship`, and what follows it."""

    def __init__(self, era, **params):
        self.observer, self.id = Observer("parcels", era, "stdio"), 0
        self.observer.ledger.declared = {"elicitation": {}}
        self.call = self.ask("tools/call", name="ship", **params)

    def ask(self, method, **params):
        self.id += 1
        self.observer.ledger.sent(request := Request(self.id, method, params))
        return request

    def hear(self, **message):
        self.observer.judge(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def answer(self, **result):
        self.hear(id=self.id, result=result)

    def progress(self, value):
        self.hear(method="notifications/progress", params={"progressToken": "p", "progress": value})

    @property
    def found(self):
        return [(each.rule, each.tool, each.path) for each in self.observer.findings.values()]


def asked(how, fields):
    if how == "request":
        wire = Wire("legacy")
        wire.hear(id="q", **form(fields))
    elif how == "round":
        wire = Wire("modern")
        wire.answer(resultType="input_required", inputRequests={"q": form(fields)})
    else:
        wire = polled(status="input_required", inputRequests={"q": form(fields)})
    return wire.found


def polled(**task):
    wire = Wire("modern", _meta=WITH_TASKS)
    wire.answer(resultType="task", taskId="t", status="working")
    wire.ask("tasks/get", taskId="t")
    wire.answer(resultType="complete", taskId="t", **task)
    return wire


@pytest.mark.parametrize("how", ["request", "round", "task"])
def test_a_form_has_flat_fields_only(how):
    assert asked(how, FLAT) == []
    for field, member in UNFIT_FIELDS:
        [(rule, tool, path)] = asked(how, {**FLAT, "address": field})
        assert (rule, tool) == ("invalid-message", "ship")
        assert path.endswith(f"params.requestedSchema.properties.address.{member}")


def test_no_form_is_refused_that_the_specification_allows():
    fields = {
        **FLAT,
        "mail": {"type": "string", "format": "email", "title": "Mail", "minLength": 3, "default": "a@b"},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}]},
        "old": {"type": "string", "enum": ["s"], "enumNames": ["Small"]},
        "many": {"type": "array", "items": {"anyOf": [{"const": "s", "title": "Small"}]}, "default": ["s"]},
        "count": {"type": "integer", "minimum": 1, "default": 1},
        "gift": {"type": "boolean", "default": False},
    }
    assert list(shape_mismatches(question_shape(LEGACY), form(fields))) == []
    assert list(shape_mismatches(question_shape(MODERN), form(fields))) == []


@pytest.mark.parametrize(
    ("task", "path"),
    [
        ({"status": "working"}, None),
        ({"status": "completed", "result": {"content": [{"type": "text", "text": "Sent."}]}}, None),
        ({"status": "failed", "error": {"code": -32603, "message": "Lost."}}, None),
        ({"status": "completed", "result": {"content": [{"type": "text"}]}}, "result.content[].text"),
        ({"status": "completed", "result": {"content": "Sent."}}, "result.content"),
        ({"status": "completed"}, "result"),
        ({"status": "failed", "error": "Lost."}, "error"),
        ({"status": "done"}, "status"),
    ],
)
def test_the_outcome_of_a_modern_task_is_held_to_the_shape_of_its_call(task, path):
    wire = polled(**task)
    assert wire.found == ([("invalid-message", "ship", path)] if path else [])
    assert len(wire.call.faults) == len(wire.found)


@pytest.mark.parametrize(
    ("values", "late", "valid"), [((1, 2), False, True), ((2, 1), False, False), ((1, 2), True, False)]
)
def test_a_legacy_task_reports_progress_until_it_ends(values, late, valid):
    wire = Wire("legacy", task={}, _meta={"progressToken": "p"})
    wire.answer(task={"taskId": "t", "status": "working"})
    wire.progress(values[0])
    wire.ask("tasks/result", taskId="t")
    wire.progress(values[1])
    wire.answer(content=[])
    if late:
        wire.progress(3)
    assert wire.found == ([] if valid else [("invalid-progress", None, None)])
