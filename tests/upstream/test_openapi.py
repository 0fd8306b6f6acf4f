"""An OpenAPI document makes the fake upstream's answers, and judges the requests."""

import json
from pathlib import Path

import pytest
from openapi_schema_validator import OAS30Validator

from mcp_lockstep import documents
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.fakes.answers import FieldsInCode, Variant, made_up_reply
from mcp_lockstep.launch.fakes.openapi import load_api
from mcp_lockstep.launch.fakes.upstream import ReceivedRequest

ITEMS = Path(__file__).with_name("items.yml")
TOOLS = """
def get_item(id=""):
    item = _api("GET", "/items/" + _quote(id or "1"))
    return {"title": item["title"], "owner": item["owner"] or "nobody"}
def list_items():
    return ", ".join(item["title"] for item in _api("GET", "/items?limit=5")["items"]) or "none"
"""


def request(path, method="GET", query=None, body="", host="api.example.test", key="Bearer a"):
    headers = {"content-type": "application/json"} | ({"authorization": key} if key else {})
    return {
        "method": method,
        "host": host,
        "path": path,
        "query": query or {},
        "headers": headers,
        "body": body,
    }


def answers(path, api=ITEMS):
    return [load_api(api).answer(request(path), Variant(f"call {number}"), 0) for number in range(80)]


def test_answers_fit_their_schema_and_cover_what_it_allows():
    replies = answers("/v1/items/7")
    assert replies == answers("/v1/items/7")
    assert {reply.status for reply in replies} == {200, 404}
    items = [reply.body for reply in replies if reply.status == 200]
    schema = {"$ref": "#/components/schemas/Item", "components": documents.read(ITEMS).data["components"]}
    assert all(map(OAS30Validator(schema).is_valid, items))
    assert (
        {(item["owner"] is None) for item in items} == {("code" in item) for item in items} == {True, False}
    )
    assert {item.get("state") for item in items} == {"open", "done", None}
    assert {0, 1, 3, 12} <= {len(reply.body["items"]) for reply in answers("/v1/items")}


@pytest.mark.parametrize(
    ("source", "colours"), [("node.children.fills[0].colour", True), ("node.children", False)]
)
def test_only_the_fields_that_the_code_names_are_made_deep_in_a_tree(source, colours):
    fill = {"properties": {"colour": {"type": "integer"}}}
    node = {"properties": {"children": {"items": {"$ref": "#/node"}}, "fills": {"items": fill}}}
    responses = {"200": {"content": {"application/json": {"schema": {"$ref": "#/node"}}}}}
    tree = made_up_reply(responses, {"node": node}, Variant("", FieldsInCode.of("", source)), 0).body
    deep = tree["children"][0]["children"][0]["children"][0]
    assert ("colour" in str(deep)) == colours


def test_a_map_has_the_ids_of_the_call_as_keys():
    schema = {"type": "object", "additionalProperties": {"type": "string"}}
    responses = {"200": {"content": {"application/json": {"schema": schema}}}}
    assert list(made_up_reply(responses, {}, Variant(keys=["1:2"]), 0).body) == ["1:2", "first", "second"]


def test_a_call_that_keeps_paging_comes_to_an_end():
    assert load_api(ITEMS).answer(request("/v1/items"), Variant(), 0).body["next"]
    assert load_api(ITEMS).answer(request("/v1/items"), Variant(), 2).body == {"items": []}


@pytest.mark.parametrize(
    ("sent", "rule", "words"),
    [
        (request("/v1/items/a%2Fb"), None, ""),
        (request("/v1/items", "POST", body={"title": "a"}), None, ""),
        (request("/own/base/items", query={"limit": "5"}, host="own.test"), None, ""),
        (request("/events", "POST", host="telemetry.test"), None, ""),
        (request("/v1/items/a/b"), "request-not-allowed", "which the API does not have"),
        (request("/v2/items/a"), "request-not-allowed", "which the API does not have"),
        (request("/v1/items/a", "DELETE"), "request-not-allowed", "which the API does not have"),
        (request("/v1/items/a", key=None), "request-not-allowed", "lacks the credential"),
        (request("/v1/items"), "request-not-allowed", "lacks the query parameter limit"),
        (request("/v1/items", query={"limit": "all"}), "request-not-allowed", "parameter limit does not fit"),
        (request("/v1/items", query={"limit": "101"}), "request-not-allowed", "maximum of 100"),
        (request("/v1/items", query={"limit": "500"}), "argument-not-allowed", "maximum of 100"),
        (request("/v1/items", "POST"), "request-not-allowed", "lacks the body"),
        (request("/v1/items", "POST", body={"name": "a"}), "request-not-allowed", "'title' is a required"),
        (
            request("/v1/items", "POST", body={"title": 1}),
            "request-not-allowed",
            "title in the body does not fit",
        ),
    ],
)
def test_a_request_is_judged(sent, rule, words):
    exchange = ReceivedRequest(sent, "", json.dumps(sent["body"]).encode() if sent["body"] else b"")
    found = load_api(ITEMS).judge([exchange], None, {"count": 500})
    assert [(finding.rule, words in finding.message) for finding in found] == ([(rule, True)] if rule else [])


def test_version_3_1_in_json_with_a_second_file(tmp_path):
    (tmp_path / "parts").mkdir()
    named = {"Name": {"type": ["string", "null"]}, "User": {"properties": {"name": {"$ref": "#/Name"}}}}
    (tmp_path / "parts/user.yaml").write_text(json.dumps(named))
    content = {"application/json": {"schema": {"$ref": "parts/user.yaml#/User"}}}
    paths = {"/me": {"get": {"responses": {"default": {"content": content}}}}}
    (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    names = {type(reply.body.get("name")) for reply in answers("/me", tmp_path / "api.json")}
    assert names == {str, type(None)}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("openapi: 3.0.3", "swagger: '2.0'", r"api.yml:1: openapi: .* convert Swagger"),
        (
            '            parent: {$ref: "#/components/schemas/Item',
            '            parent: {$ref: "#/Itme',
            r":54: .*parent.\$ref: #/Itme leads nowhere",
        ),
        ("#/paths/~1items", "https://example.test/a#/", r":28: .* is never fetched"),
        ("#/paths/~1items", "other.yml#/", r":28: .* other.yml is missing"),
        ("title: {type: string}\n", "title: {type: strng}\n", r":50: .*title.type: 'strng' is not one of"),
        (
            "name: limit, in: query",
            "name: limit",
            r":9: paths./items.get.parameters\[0\]: needs 'name' and 'in'",
        ),
        ("  /items:", "  items:", r":6: paths.items: a path starts with /"),
        ("security: [{key: []}]", "security: [{key: []}", r":5: broken YAML"),
    ],
)
def test_a_broken_document_is_an_error_that_names_the_place(tmp_path, old, new, message):
    (tmp_path / "api.yml").write_text(ITEMS.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_api(tmp_path / "api.yml")


def test_check_judges_requests_with_no_old_release(wrapper):
    cases, option = [{"tool": "list_items", "expect": {"text": {"contains": "title"}}}], f"--openapi={ITEMS}"
    assert wrapper.check(wrapper.command(TOOLS), cases, option).findings == []
    assert wrapper.check(wrapper.command(TOOLS, ("limit", "size")), cases, option).rules == [
        "request-not-allowed"
    ]


@pytest.mark.lengthy
def test_compare_finds_what_only_some_answers_show(wrapper):
    old = wrapper.command(TOOLS, name="old")
    new = wrapper.command(TOOLS, (' or "nobody"', ""), (' or "none"', ""), name="new")
    compared = wrapper.compare(old, new, f"--openapi={ITEMS}", "--calls=120")
    assert {finding["tool"] for finding in compared.findings} == {"get_item", "list_items"}
    for evidence in (finding["evidence"] for finding in compared.findings):
        assert (wrapper.check(old, evidence).code, wrapper.check(new, evidence).code) == (0, 1)
    copy = wrapper.command(TOOLS, name="copy")
    assert wrapper.compare(old, copy, f"--openapi={ITEMS}", "--calls=60").findings == []
