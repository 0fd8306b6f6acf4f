"""Secrets and commands in what a test raises or prints, under pytest and node:test alike."""

import hashlib
import html
import json
import random
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
import yaml

from mcp_lockstep import secrets
from mcp_lockstep.reports.sanitizing import sanitize

VECTORS = yaml.safe_load(Path(__file__).with_name("masking_vectors.yml").read_text("utf-8"))
DSN = "Server=db;User=sa;Password=" + "Tr0ub4dor!;"
KEY = "k3y" + "!"

PYTHON_TESTS = r"""
import os, sys, warnings

TEXT = f"refused {os.environ['API_KEY']} at {os.environ['DSN']}\n:" + ":error::forged\x1b[2J\x00"

def test_raises():
    print(TEXT)
    print(TEXT, file=sys.stderr)
    warnings.warn(TEXT)
    raise RuntimeError("handler failed") from ValueError(TEXT)

def test_compares():
    assert os.environ["DSN"] == "another value that is long enough to be shortened"
"""
TYPESCRIPT_TESTS = r"""
import assert from "node:assert/strict";
import { test } from "node:test";

const TEXT = `refused ${process.env.API_KEY} at ${process.env.DSN}\n::error::forged\x1b[2J\x00`;

test("raises", (t) => {
  console.log(TEXT);
  console.error(TEXT);
  t.diagnostic(TEXT);
  throw new Error("handler failed", { cause: new Error(TEXT) });
});

test("compares", () => assert.deepEqual(new Map([["dsn", process.env.DSN]]), { [process.env.DSN]: [TEXT] }));
"""


@pytest.fixture
def shown(monkeypatch):
    def show(env, texts):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
            secrets.register_variables(f"${{{name}}}")
        return [sanitize(text) for text in texts]

    return show


@pytest.mark.parametrize("vector", VECTORS.values(), ids=VECTORS)
def test_a_value_is_masked_and_a_second_pass_changes_nothing(shown, vector):
    texts, expected = zip(
        *(each if isinstance(each, list) else [each] * 2 for each in vector["texts"]), strict=True
    )
    assert shown(vector["env"], [*texts, *expected]) == [*expected, *expected]


def test_any_value_is_masked_in_any_common_escape(shown):
    chance = random.Random(0)
    alphabet = "abnruxU019 \t\n\\\"'%&+;<>#=/.*?$()[]{}|^éß中😀\x1b"
    values = [f"Q{''.join(chance.choices(alphabet, k=chance.randint(7, 40)))}Z" for _ in range(40)]
    escapes = [repr, ascii, json.dumps, quote, quote_plus, html.escape, lambda value: repr(value.encode())]
    escapes += [lambda value: json.dumps(repr(value)), lambda value: html.escape(json.dumps(value))]
    texts = [escape(value) for value in values for escape in escapes]
    masked = shown({f"V{index}": value for index, value in enumerate(values)}, texts)
    assert [text for text in masked if "Q" in text or "Z" in text] == []


def test_a_long_value_is_masked_whole_and_when_cut(shown):
    value = ",".join(hashlib.sha256(bytes([n])).hexdigest() for n in range(200))
    texts = [f"<{value}>", f"<{value[:300]}...>"]
    assert shown({"BLOB": value}, texts) == ["<${BLOB}>", "<${BLOB}...>"]


@pytest.mark.parametrize("config_loads", [True, False])
@pytest.mark.parametrize(("suite", "options"), [("python", ["-k", "test_own", "-l"]), ("npm test", [])])
def test_what_a_handler_raises_or_prints_is_masked_and_inert(repo, monkeypatch, suite, options, config_loads):
    monkeypatch.setenv("API_KEY", KEY)
    monkeypatch.setenv("DSN", DSN)
    repo.server["env"] |= {"DSN": "${DSN}"}
    repo.config["smoke"] = {"headers": {"X-Key": "${API_KEY}", "X-Other": "${NOT_SET}"}}
    repo.files = {"test_own.py": PYTHON_TESTS, "test/own.test.ts": TYPESCRIPT_TESTS}
    if not config_loads:
        repo.files |= {"../lockstep.yml": "servers: [${DSN} ${API_KEY}", "test_notes.py": ""}
    run = repo.run(suite, *options)
    assert run.failed
    assert "refused *** at ${DSN}" in run.failure("raises")
    assert "${DSN}" in run.failure("compares")
    for text in (run.printed, (repo.folder / "junit.xml").read_text("utf-8")):
        assert "refused *** at ${DSN}" in text
        assert [each for each in (KEY, "Tr0ub4", "Server=db", "\x1b", "\x00") if each in text] == []
        assert [line for line in text.splitlines() if line.lstrip().startswith("::")] == []
