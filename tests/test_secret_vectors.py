"""The judge of secrets, and each of its users, on tests/secret_vectors.yml."""

import json
from pathlib import Path

import pytest
import yaml
from record.test_draft import differences, recorded

from mcp_lockstep import secrets
from mcp_lockstep.adopt.settings import settings_for
from mcp_lockstep.config.servers import Server
from mcp_lockstep.secrets.judge import names_a_secret, secrets_in

HERE = Path(__file__).parent
VECTORS = yaml.safe_load((HERE / "secret_vectors.yml").read_text("utf-8"))
NAMES, SETTINGS, DATA = (VECTORS[section] for section in ("names", "settings", "data"))


def marks_in(example):
    return {mark for mark in VECTORS["marks"] if mark in str(example)}


def assert_found(found, example):
    """A passphrase may be found by its first word as well."""
    marks = marks_in(example)
    assert marks
    assert marks <= set(found), example
    assert all(any(mark.startswith(secret) for mark in marks) for secret in found), example


def server_with(setting):
    return Server("s", ("serve",), env=setting) if isinstance(setting, dict) else Server("s", tuple(setting))


def test_names():
    assert list(filter(names_a_secret, NAMES["secret"] + NAMES["harmless"])) == NAMES["secret"]


@pytest.mark.parametrize("setting", SETTINGS["secret"], ids=str)
def test_a_secret_setting_is_found_and_init_does_not_write_it(setting):
    assert_found(secrets_in(setting, setting=True), setting)
    assert not marks_in(settings_for([server_with(setting)], Path(), Path()).text)


@pytest.mark.parametrize("setting", SETTINGS["secret"], ids=str)
def test_reports_mask_the_secret_of_a_setting(setting):
    secrets.register_server(server_with(setting))
    assert {secrets.mask(f"saw {mark} there") for mark in marks_in(setting)} == {"saw *** there"}


@pytest.mark.parametrize("setting", SETTINGS["harmless"], ids=str)
def test_a_harmless_setting_is_written_as_it_is(setting):
    assert not secrets_in(setting, setting=True)
    server = server_with(setting)
    written = yaml.safe_load(settings_for([server], Path(), Path()).text)["servers"]["s"]
    assert (tuple(written["command"]), written.get("env", {})) == (server.command, server.env)


@pytest.mark.parametrize("example", DATA["secret"], ids=str)
def test_a_recording_holds_no_secret_that_was_sent(example):
    assert_found(secrets_in(example), example)
    text = recorded(("save", {"input": example}, {"saved": example}))
    assert not marks_in(text)
    assert "left out" not in text


@pytest.mark.parametrize("example", DATA["secret"], ids=str)
def test_a_recording_holds_no_secret_that_was_answered_and_still_passes(example):
    answer = example if isinstance(example, str) else json.dumps(example)
    text = recorded(("read", {}, answer))
    assert not marks_in(text)
    assert not differences(text, ("read", {}, answer))
    assert differences(text, ("read", {}, ""))


@pytest.mark.parametrize("example", DATA["harmless"], ids=str)
def test_a_recording_keeps_what_only_resembles_a_secret(example):
    assert not secrets_in(example)
    call = ("save", {"input": example}, "ok")
    assert not differences(recorded(call), call)


def test_init_writes_no_value_of_a_hosts_env_and_no_key_of_its_arguments():
    key = "q7Lm2Zr9Tb4Wc8Vn1Kd5"
    env = {
        "MODE": "fast",
        "DEBUG": "true",
        "VERBOSE": "true",
        "USER": "bob",
        "DATA": "/repo/data",
        "EMPTY": "",
    }
    env |= {"DSN": "Server=${HOST};Password=swordfish;", "NOTES": "{scratch}/notes"}
    words = ("serve", key, f"https://mcp.test/{key}x/sse", "--header", "Authorization:{$}{TOKEN}", "--mode=a")
    servers = [
        Server("one", words, Path("/repo"), env, contract=Path("/repo/one.json")),
        Server("two", ("serve",), Path("/repo"), {"MODE": "slow"}, contract=Path("/repo/two.json")),
    ]
    one, two = yaml.safe_load(settings_for(servers, Path("/repo"), Path("/repo")).text)["servers"].values()
    assert one["command"] == ["serve", "${ONE_SECRET}", "${ONE_SECRET_2}", *words[3:]]
    assert two["env"] == {"MODE": "${MODE_2}"}
    assert one["env"] == {
        **{name: f"${{{name}}}" for name in ("MODE", "DEBUG", "VERBOSE")},
        **{"USER": "${ONE_USER}", "DATA": "./data", "EMPTY": "", "NOTES": "{scratch}/notes"},
        "DSN": "Server=${HOST};Password=${ONE_DSN_SECRET};",
    }
