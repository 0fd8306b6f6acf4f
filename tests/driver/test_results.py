import pytest
from driver.library import rules

from mcp_lockstep.config import Limits
from mcp_lockstep.driver.result_content import check_result, check_tool_result

TEXT = [{"type": "text", "text": "ok"}]


@pytest.mark.parametrize(
    ("result", "path"),
    [
        ({"content": [{"type": "audio", "data": "not base64!", "mimeType": "audio/wav"}]}, "content[].data"),
        ({"content": [{"type": "image", "data": "AAAA", "mimeType": "png"}]}, "content[].mimeType"),
        ({"content": [{"type": "resource_link", "uri": "/etc/hosts", "name": "x"}]}, "content[].uri"),
        ({"contents": [{"uri": "a:b", "blob": "é"}]}, "contents[].blob"),
        (
            {"messages": [{"content": {"type": "resource", "resource": {"uri": "a:b", "blob": "A"}}}]},
            "messages[].content.resource.blob",
        ),
    ],
)
def test_unreadable_content_is_found_in_tools_prompts_and_resources(result, path):
    assert [(each.rule, each.path) for each in check_result(result, Limits())] == [
        ("content-unreadable", path)
    ]


def test_what_clients_can_decode_is_readable():
    block = {"uri": "file:///a b", "blob": "AAAA\nAA", "mimeType": "text/html;profile=mcp-app"}
    assert list(check_result({"contents": [block]}, Limits())) == []


@pytest.mark.parametrize(
    "content", [None, 3, "text", [None, [], {"type": "image", "data": 3, "resource": 1}]]
)
def test_a_misshapen_result_is_left_to_the_wire_checks(content):
    assert list(check_result({"content": content, "messages": content}, Limits())) == []


def test_the_size_of_a_result_is_counted_in_bytes():
    assert list(check_result({"text": "e" * 40}, Limits(result_bytes=60))) == []
    assert rules(check_result({"text": "é" * 40}, Limits(result_bytes=60))) == ["result-too-large"]


def test_a_result_may_ask_to_be_retried_but_not_for_nothing():
    assert list(check_result({"resultType": "input_required", "requestState": "1"}, Limits())) == []
    assert rules(check_result({"resultType": "input_required"}, Limits())) == ["input-request-unanswerable"]


@pytest.mark.parametrize(
    ("schema", "result", "revision", "expected"),
    [
        ({"type": "object"}, {"isError": True}, "2025-11-25", []),
        ({"type": "object"}, {}, "2025-03-26", []),
        ({"type": "object"}, {}, "2025-06-18", ["structured-content-missing"]),
        ({"type": "object"}, {"resultType": "input_required"}, "2026-07-28", []),
        ({"type": "null"}, {"structuredContent": None}, "2026-07-28", []),
        ({"type": "array"}, {"structuredContent": []}, "2026-07-28", []),
        ({"type": "array"}, {"structuredContent": None}, "2026-07-28", ["output-schema-violated"]),
    ],
)
def test_structured_content_is_owed_by_a_finished_success(schema, result, revision, expected):
    assert (
        rules(check_tool_result({"outputSchema": schema}, {"content": TEXT, **result}, revision, {}))
        == expected
    )


def words(count):
    return {"content": [{"type": "text", "text": "word " * count}]}


def allowing(characters):
    return {"name": "read", "_meta": {"anthropic/maxResultSizeChars": characters}}


READ = {"name": "read"}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "aB3d" * 50_000}


@pytest.mark.parametrize(
    ("result", "tool", "found"),
    [
        (words(26_000), READ, ["host-result-tokens"]),
        (words(24_000), READ, []),
        ({"content": words(13_000)["content"] * 2}, READ, ["host-result-tokens"]),
        ({"content": [], "structuredContent": words(26_000)}, READ, ["host-result-tokens"]),
        ({**words(24_000), "structuredContent": words(24_000)}, READ, []),
        ({"content": [AUDIO]}, READ, []),
        (words(26_000), allowing(130_000), []),
        (words(26_000), allowing(100_000), ["host-result-tokens"]),
        (words(26_000), allowing("plenty"), ["host-result-tokens"]),
        (words(110_000), allowing(10**9), ["host-result-tokens"]),
        (words(26_000), {"name": "draw", "_meta": {"ui": {"visibility": ["app"]}}}, []),
        (words(300_000), READ, ["result-too-large"]),
    ],
)
def test_what_a_model_would_read_is_held_to_a_limit_in_tokens(result, tool, found):
    assert rules(check_result(result, Limits(), tool=tool)) == found
