"""Our compact shapes give the same verdict as the official models, on every single edit of a full example."""

import copy

import pytest
from mcp_types import methods
from pydantic import ValidationError

from mcp_lockstep.client.reply import Request
from mcp_lockstep.client.revision import result_faults
from mcp_lockstep.client.shapes import META, NOTIFICATION_PARAMS, shape_mismatches

LEGACY, MODERN = "2025-11-25", "2026-07-28"
ICONS = [{"src": "https://example.com/a.png", "mimeType": "image/png", "sizes": ["any"], "theme": "dark"}]
DESCRIBED = {"name": "a", "title": "A", "description": "An a.", "icons": ICONS}
INFO = {**DESCRIBED, "version": "1", "websiteUrl": "https://example.com"}
NOTES = {
    "annotations": {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-01T00:00:00Z"},
    "_meta": {},
}
RESOURCE = {**DESCRIBED, **NOTES, "uri": "note://1", "mimeType": "text/plain", "size": 1}
CONTENTS = [{"uri": "note://1", "mimeType": "text/plain", "text": "a"}, {"uri": "note://1", "blob": "YQ=="}]
CONTENT = [
    {"type": "text", "text": "a", **NOTES},
    {"type": "image", "data": "YQ==", "mimeType": "image/png"},
    {"type": "audio", "data": "YQ==", "mimeType": "audio/wav"},
    {"type": "resource_link", **RESOURCE},
    {"type": "resource", "resource": CONTENTS[0]},
]
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
    "completions": {},
    "experimental": {"a": {}},
}
HINTS = dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), True)
TOOL = {
    **DESCRIBED,
    "inputSchema": {"type": "object", "$schema": "https://json-schema.org/draft/2020-12/schema"},
    "outputSchema": {"type": "object"},
    "annotations": {"title": "A", **HINTS},
    "execution": {"taskSupport": "optional"},
    "_meta": {},
}
ARGUMENT = {"name": "a", "title": "A", "description": "An a.", "required": True}
RESULTS = {
    "initialize": {
        "protocolVersion": LEGACY,
        "capabilities": CAPABILITIES,
        "serverInfo": INFO,
        "instructions": "a",
    },
    "server/discover": {"supportedVersions": [MODERN], "capabilities": CAPABILITIES, "instructions": "a"},
    "tools/list": {"tools": [TOOL], "nextCursor": "a"},
    "prompts/list": {"prompts": [{**DESCRIBED, "arguments": [ARGUMENT]}], "nextCursor": "a"},
    "resources/list": {"resources": [RESOURCE]},
    "resources/templates/list": {"resourceTemplates": [{**DESCRIBED, **NOTES, "uriTemplate": "note://{id}"}]},
    "tools/call": {"content": CONTENT, "isError": False, "structuredContent": {}},
    "prompts/get": {"description": "a", "messages": [{"role": "user", "content": CONTENT[0]}]},
    "resources/read": {"contents": CONTENTS},
    "completion/complete": {"completion": {"values": ["a"], "total": 1, "hasMore": False}},
}
NOTIFICATIONS = {
    "notifications/message": {"level": "info", "logger": "a", "data": "a"},
    "notifications/progress": {"progressToken": 1, "progress": 0.5, "total": 0.5, "message": "a"},
    "notifications/resources/updated": {"uri": "note://1"},
}
# Neither null nor anything that the models would coerce: the specification's schema allows less than they do.
STRANGERS = ("other", -7.5, [[]], {"a": {}})


def edits(value):
    """Copies of a value, each with one member or item removed or replaced."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        without = copy.copy(value)
        del without[key]
        yield without
        for replacement in (*STRANGERS, *edits(value[key])):
            changed = copy.copy(value)
            changed[key] = replacement
            yield changed


def accepted(validate, *arguments):
    try:
        validate(*arguments)
    except ValidationError:
        return False
    return True


@pytest.mark.parametrize(
    ("method", "revision"),
    [(m, r) for m in RESULTS for r in (LEGACY, MODERN) if (m, r) in methods.SERVER_RESULTS],
)
def test_results_are_judged_as_the_official_models_judge_them(method, revision):
    modern = {
        "resultType": "complete",
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": {f"{META}serverInfo": INFO},
    }
    model = methods.SERVER_RESULTS[method, revision]
    # A result that may also be a request for input is a union, whose other member accepts anything.
    model = next((m for m in getattr(model, "__args__", ()) if "InputRequired" not in m.__name__), model)
    verdicts = set()
    for edited in (RESULTS[method], *edits(RESULTS[method])):
        result = {**edited, **modern} if revision == MODERN else edited
        faults = list(result_faults(Request(1, method), result, revision, {}))
        # The form of a time is the TypeScript client's demand, and is held to that client elsewhere.
        faults = [each for each in faults if "'lastModified': 'other'" not in str(result)]
        assert (not faults) == accepted(model.model_validate, result), (faults, result)
        verdicts.add(not faults)
    assert verdicts == {True, False}


@pytest.mark.parametrize("method", NOTIFICATIONS)
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_notifications_are_judged_as_the_official_models_judge_them(method, revision):
    model = methods.SERVER_NOTIFICATIONS[method, revision]
    for params in (NOTIFICATIONS[method], *edits(NOTIFICATIONS[method])):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        assert (not any(shape_mismatches(NOTIFICATION_PARAMS[method], params))) == accepted(
            model.model_validate, message
        )


STARTED = {"task": {"taskId": "1", "status": "working"}}


@pytest.mark.parametrize(
    ("method", "params", "result", "paths"),
    [
        ("tools/call", {"task": {}}, STARTED, []),
        ("tools/call", {"task": {}}, {"content": []}, []),
        ("tools/call", {"task": {}}, {"task": {"status": "working"}}, ["task.taskId"]),
        ("tools/call", {}, STARTED, ["content"]),
        ("tasks/result", {"taskId": "1"}, {"content": []}, []),
        ("tasks/result", {"taskId": "1"}, {"content": "done"}, ["content"]),
    ],
)
def test_a_legacy_call_may_start_a_task_only_if_it_asked_for_one(method, params, result, paths):
    faults = result_faults(Request(1, method, params=params), result, "2025-11-25", {})
    assert [each.path for each in faults] == paths
