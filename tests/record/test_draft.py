"""A recorded case passes on another run of the same server, and fails once an answer really changes."""

import base64
import json
import random
import string
import uuid
from contextlib import closing
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from mcp_lockstep import documents
from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.cases.case_files import cases_from_document
from mcp_lockstep.cases.outcomes import Result
from mcp_lockstep.cases.playback import Playback
from mcp_lockstep.launch.fakes.upstream import ReceivedRequest
from mcp_lockstep.record.draft import CaseFileFull, Draft, StartingFiles
from mcp_lockstep.record.origins import Scratch
from mcp_lockstep.record.traffic import RecordedCall
from mcp_lockstep.record.upstream import recorded_exchanges

NOW = datetime(2031, 3, 9, 14, 7, 21, 123456, tzinfo=timezone.utc)
LATER = datetime(2032, 11, 23, 9, 59, 3, 987000, tzinfo=timezone(timedelta(hours=-8)))


def result(answer):
    if isinstance(answer, str):
        return Result({"content": [{"type": "text", "text": answer}]})
    return Result(answer if "content" in answer else {"structuredContent": answer})


def recorded(*calls):
    """Each call is a tool, its arguments and its answer."""
    with closing(
        Draft(Scratch(Path("/srv/play")), StartingFiles(Path("/nothing"), NOW.timestamp()))
    ) as draft:
        for tool, arguments, answer in calls:
            params, now = {"name": tool, "arguments": arguments}, NOW.timestamp()
            draft.add(RecordedCall("tools/call", params, "legacy", now, now, [], result(answer)))
        return "".join(draft.lines(Path("case.yml"), None, None))


def differences(text, *calls):
    [case] = cases_from_document(documents.parse(text.encode(), "case.yml"))
    playback = Playback(case, "server", "legacy", "/fresh state")
    for _, arguments, answer in calls:
        sent = playback.next_request().arguments
        if found := playback.take(result(answer)) if sent == arguments else [f"sent {sent}"]:
            return found
    return []


def drawn(alphabet, length):
    return lambda rng: "".join(rng.choices(alphabet, k=length))


IDS = {
    "uuid": lambda rng: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
    "short hex": drawn("0123456789abcdef", 8),
    "sha": drawn("0123456789abcdef", 40),
    "nanoid": drawn(string.ascii_letters + string.digits + "_-", 21),
    "ulid": drawn("0123456789ABCDEFGHJKMNPQRSTVWXYZ", 26),
    "prefixed": lambda rng: "note_" + drawn(string.ascii_lowercase + string.digits, 10)(rng),
    "base64": lambda rng: base64.b64encode(rng.randbytes(20)).decode(),
    "number": lambda rng: rng.randrange(1000, 10**6),
    "count": lambda rng: rng.randrange(1, 9),
    "words": lambda rng: f"{rng.choice(['brave', 'calm'])}-{rng.choice(['otter', 'heron', 'lynx'])}",
}
LAYOUTS = {
    "structured": lambda key, title: {"note": {"id": key, "title": title}},
    "json text": lambda key, title: json.dumps([{"id": key, "title": title}]),
    "prose": lambda key, title: f"Saved {title} (id: {key}).",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", IDS)
def test_an_id_that_a_later_call_uses_is_captured(kind, layout):
    def session(key, title="Milk"):
        shown = LAYOUTS[layout]
        return [
            ("create_note", {"title": "Milk"}, shown(key, "Milk")),
            ("list_notes", {}, shown(key, "Milk")),
            ("get_note", {"id": key}, shown(key, title)),
        ]

    rng = random.Random(0)
    for _ in range(4):
        text, other = recorded(*session(IDS[kind](rng))), IDS[kind](rng)
        assert not differences(text, *session(other)), text
        assert differences(text, *session(other, "Silk")), text


@pytest.mark.parametrize(
    "kind", ["uuid", "short hex", "sha", "nanoid", "ulid", "prefixed", "base64", "number"]
)
def test_an_id_that_nothing_uses_is_loosened(kind):
    rng = random.Random(0)
    for _ in range(30):
        text = recorded(("create", {}, {"id": IDS[kind](rng)}))
        assert not differences(text, ("create", {}, {"id": IDS[kind](rng)})), text
    assert differences(text, ("create", {}, {"id": None}))


def test_the_wrong_one_of_two_ids_fails():
    def session(one, two, last):
        return [("list", {}, f"- {one} Milk\n- {two} Eggs"), ("newest", {"after": two}, f"Newest: {last}")]

    a, b, c, d = (IDS["uuid"](random.Random(seed)) for seed in range(4))
    text = recorded(*session(a, b, a))
    assert not differences(text, *session(c, d, c))
    assert differences(text, *session(c, d, d))


@pytest.mark.parametrize(
    "spell",
    [
        datetime.isoformat,
        lambda now: now.strftime("At %Y-%m-%dT%H:%M:%S.%fZ."),
        lambda now: now.strftime("%Y-%m-%d %H:%M:%S %z"),
        lambda now: now.strftime("Due %Y-%m-%d"),
        lambda now: now.strftime("%a, %d %b %Y %H:%M:%S GMT"),
        lambda now: now.strftime("%a %b %d %Y %H:%M:%S GMT%z (Pacific Standard Time)"),
        lambda now: f"Date: {now.ctime()} +0000",
        lambda now: now.strftime("%m/%d/%Y, %I:%M:%S %p"),
        lambda now: now.strftime("%B %d, %Y"),
        lambda now: now.strftime("It is %H:%M:%S now"),
        lambda now: now.strftime("backup_%Y%m%d_%H%M%S.zip"),
        lambda now: f"Took {now.microsecond / 1000} ms",
        lambda now: {"at": now.timestamp(), "ms": int(now.timestamp() * 1000), "elapsedMs": now.second},
        lambda now: {"expires": (now + timedelta(days=30)).isoformat(), "day_of_week": now.strftime("%A")},
    ],
)
def test_a_reading_of_the_clock_is_loosened(spell):
    text = recorded(("now", {}, spell(NOW)))
    assert not differences(text, ("now", {}, spell(LATER))), text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Landed 1969-07-20T20:17:40Z", "Landed 1969-07-21T20:17:40Z"),
        ("Opens at 09:30", "Opens at 10:30"),
        ("2031-03-09T16:30:00+09:00", "2031-03-09T17:30:00+09:00"),
        ("Version 1.2.3 of utf8_general_ci", "Version 1.2.4 of utf8_general_ci"),
        (
            "getElementById, sha256sum, x86_64, i18n, strengths",
            "getElementById, sha256sum, x86_64, i18n, lengths",
        ),
        ("Total: 12345678", "Total: 12345679"),
        ("Sent 3f9a1c77e0b2", "Sent 3f9a1c77e0b3"),
        ("a *** b", "a ** b"),
        ("notes://{id} and {scratch}", "notes://{id} and /fresh state"),
        ({"id": "gpt-4", "price": 0.1}, {"id": "gpt-5", "price": 0.1}),
        ({"key": "colour", "max_tokens": 1000}, {"key": "colour", "max_tokens": 2000}),
        ({"items": {}}, {"items": {"a": 1}}),
        ({"items": [1, 2]}, {"items": [2, 1]}),
        ({"length": 1, "regex": "a", "not": True}, {"length": 1, "regex": "a", "not": 1}),
        ("x" * 60_000, "x" * 60_001),
        ("a line of text\n" * 4000 + "end", "a line of text\n" * 4000 + "and"),
        (
            {"content": [{"type": "image", "data": "AAAA" * 999}]},
            {"content": [{"type": "image", "data": "AAAA" * 998 + "AAAB"}]},
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_only_resembles_a_one_off_is_held(before, after):
    arguments = {"ref": "3f9a1c77e0b2"}
    text = recorded(("tell", arguments, before))
    assert not differences(text, ("tell", arguments, before)), text
    assert differences(text, ("tell", arguments, after)), text


def test_a_number_that_is_equal_by_chance_is_no_capture():
    assert "capture" not in recorded(
        ("create", {}, {"id": 2, "count": 3}), ("list", {"limit": 2, "id": 3}, "None.")
    )


def test_the_scratch_path_becomes_a_placeholder():
    def session(folder, uri):
        return [
            (
                "read",
                {"path": f"{folder}/a"},
                {"path": folder, "uri": f"file://{uri}/a", "other": "/srv/play2"},
            )
        ]

    text = recorded(*session("/srv/play", "/srv/play"))
    assert not differences(text, *session("/fresh state", "/fresh%20state"))


def test_a_capture_is_not_named_like_braces_in_the_session():
    def session(key):
        return [
            ("create", {}, {"id": key}),
            ("get", {"id": key}, "ok"),
            ("render", {"template": "{id}"}, "{ids}"),
        ]

    assert not differences(recorded(*session("3f9a1c77")), *session("77c1a9f3"))


def test_no_secret_is_written_and_the_case_still_plays():
    github, issued = (
        "ghp_" + "a1B2c3" * 6,
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.c2lnbmF0dXJlLXNpZ25hdHVyZQ",
    )

    def session(right, wrong, token, key):
        return [
            ("hint", {}, f"Try {right} today"),
            ("login", {"password": wrong}, "Refused."),
            ("login", {"password": right}, f"Your token: {token}"),
            ("whoami", {"token": token}, {"settings": {"api_key": key, key: 1}, "log": f"used {key}"}),
        ]

    text = recorded(*session("tulip", "daisy", issued, github))
    assert not [part for part in ("tulip", "daisy", "a1B2c3", "eyJ", "c2lnbm") if part in text]
    assert not differences(
        text, *session("redacted-secret-2", "redacted-secret-1", issued[::-1], github[::-1])
    ), text


@pytest.mark.parametrize(
    "answer",
    [
        {"n": float("nan")},
        {"n": 10**400},
        json.loads('{"a":' * 300 + "1" + "}" * 300),
        {"content": 5},
        "\ud800\0",
    ],
    ids=["nan", "huge", "deep", "misshapen", "surrogate"],
)
def test_an_answer_that_no_case_can_hold_leaves_a_file_that_loads(answer):
    text = recorded(("first", {}, "ok"), ("odd", {}, answer), ("", {"a": "{scrach}"}, "ok"))
    assert cases_from_document(documents.parse(text.encode(), "case.yml"))
    assert "was left out" in text


def test_the_draft_stops_short_of_the_limit_of_a_case_file(monkeypatch):
    for module in ("record.draft", "documents.yaml12"):
        monkeypatch.setattr(f"mcp_lockstep.{module}.MAX_VALUES", 200)
    calls = [("echo", {"a": "b", "c": "d"}, "ok")] * 12
    assert documents.parse(recorded(*calls).encode(), "case.yml").data
    with pytest.raises(CaseFileFull):
        recorded(*calls, calls[0])


def test_a_path_outside_the_scratch_folder_gets_a_comment(tmp_path):
    assert "outside {scratch}" in recorded(("read", {"path": str(tmp_path / "a")}, "ok"))
    assert "outside" not in recorded(("get", {"route": "/api/v1/notes", "path": "/srv/play/a"}, "ok"))


@pytest.mark.parametrize(
    ("secret", "sent", "headers"),
    [
        ("q7Lm2Zr9Tb4Wc8Vn", {}, {"x-account-token": "%s"}),
        ("w3Hd8Ks1Yp6Ue2Xa", {}, {"location": "https://files.test/a?X-Amz-Signature=%s"}),
        ("r5Nc9Jf4Gv7Bz1Qe", {"form": {"password": "r5Nc9Jf4Gv7Bz1Qe"}, "body": "--multipart--"}, {}),
        ("t8Mb3Xw6Dk2Pa9Ly", {"headers": {"authorization": "Basic bWU6dDhNYjNYdzZEazJQYTlMeQ=="}}, {}),
    ],
)
def test_a_secret_in_an_upstream_exchange_stays_out_of_the_case(secret, sent, headers):
    request = {"method": "POST", "path": "/a", "query": {}, "headers": {}, "body": "", **sent}
    headers = {name: text % secret for name, text in headers.items()} | {"x-total-count": "7"}
    exchange = ReceivedRequest(
        request, "", b"", ScriptedReply(200, {"by": secret if sent else "me"}, headers)
    )
    call = RecordedCall("tools/call", {"name": "save"}, "legacy", 1, 1, [], result("Saved."))
    call.upstream = recorded_exchanges([exchange], own=[exchange])
    with closing(Draft(Scratch(Path("/srv/play")), StartingFiles(Path("/nothing"), 1))) as draft:
        draft.add(call)
        text = "".join(draft.lines(Path("case.yml"), None, None))
    assert (secret in text, "x-total-count" in text) == (False, True)
