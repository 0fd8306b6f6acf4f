"""`compare` holds two servers to the same requests, by their meaning."""

import pytest

from mcp_lockstep.compare.requests import meanings, side_by_side

TOOLS = """
def get_item(id=""):
    return _api("GET", "/items/" + _quote(id) + "?a=1&b=2")["title"]
def add_item(title=""):
    _api("POST", "/items", {"title": title, "done": False})
    return "added"
"""


def request(path="/a", method="GET", query=None, body="", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    where = {"scheme": "https", "host": "api.test", "path": path, "query": query or {}}
    return {"method": method, **where, "headers": headers, "body": body}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([request("/a%40b/%7e%2f")], [request("/a@b/~%2F")]),
        ([request(user_agent="a", x_request_id="1", accept="*/*")], [request(accept="application/json")]),
        ([request(content_type="application/json")], [request(query={"request_id": "1"})]),
        ([request("/a"), request("/b")], [request("/b"), request("/a")]),
        ([request(body="a=1&b=2") | {"form": {"a": "1"}}], [request(body="b=2&a=1") | {"form": {"a": "1"}}]),
    ],
)
def test_another_spelling_means_the_same(old, new):
    assert meanings(old) == meanings(new)
    assert side_by_side(old, new) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([request("/a%2Fb")], [request("/a/b")]),
        ([request()], [request() | {"scheme": "http"}]),
        ([request()], [request() | {"host": "other.test"}]),
        ([request(accept="application/vnd.raw")], [request()]),
        ([request(x_api_version="1")], [request(x_api_version="2")]),
        ([request(query={"tag": ["a", "b"]})], [request(query={"tag": "b"})]),
        ([request("/a", "PUT"), request("/b")], [request("/b"), request("/a", "PUT")]),
    ],
)
def test_another_meaning_is_shown(old, new):
    first, second, *_ = side_by_side(old, new)
    assert first.removeprefix("old") != second.removeprefix("new")


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("edit", "shown"),
    [
        (
            ('"Authorization"', '"X-Request-Id"'),
            " [authorization: ***]",
        ),
        (
            ('    return "added"', '    _api("POST", "/items", {"title": title})\n    return "added"'),
            "# old: (no request)",
        ),
        (
            ('urllib.parse.quote(text, safe="")', "urllib.parse.quote(text)"),
            "# new: GET https://api.example.test/v1/items/",
        ),
    ],
    ids=["a missing credential", "a second write", "an unescaped id"],
)
def test_a_changed_request_is_found_with_a_case_that_proves_it(wrapper, edit, shown):
    old, new = wrapper.command(TOOLS, name="old"), wrapper.command(TOOLS, edit, name="new")
    compared = wrapper.compare(old, new, "--calls=60")
    assert set(compared.rules) == {"effect-changed"}
    assert any(shown in finding["evidence"] for finding in compared.findings), compared.findings
    assert wrapper.key not in compared.out
    evidence = compared.findings[0]["evidence"]
    assert (wrapper.check(old, evidence).code, wrapper.check(new, evidence).code) == (0, 1)


def test_order_user_agent_and_request_ids_are_no_finding(wrapper):
    edits = [
        ("a=1&b=2", "b=2&a=1"),
        ('{"title": title, "done": False}', '{"done": False, "title": title}'),
        ("headers = {", 'headers = {"User-Agent": "new", "X-Request-Id": str(uuid.uuid4()), '),
    ]
    old, new = wrapper.command(TOOLS, name="old"), wrapper.command(TOOLS, *edits, name="new")
    compared = wrapper.compare(old, new, "--calls=40")
    assert (compared.code, compared.findings) == (0, [])
    assert "in place of api.example.test" in " ".join(compared.report["notes"])


def test_another_body_is_shown_side_by_side(wrapper):
    old, new = wrapper.command(TOOLS, name="old"), wrapper.command(TOOLS, ("False", "True"), name="new")
    [finding] = wrapper.compare(old, new, "--calls=8", "--tool=add_item").findings
    first, second, *_ = finding["evidence"].splitlines()
    assert first.startswith("# old: POST https://api.example.test/v1/items {")
    assert second == first.replace("old", "new", 1).replace("false", "true")
