"""What `call --save`, `record` and `compare --save` keep out of a repo, and that their cases still pass."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from record.hosting import HERE, PLAIN, Host, record
from suites.conftest import repo  # noqa: F401

from mcp_lockstep import secrets
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.cases.matchers import differences
from mcp_lockstep.cases.playback import fill
from mcp_lockstep.compare.proof import secret_free

pytestmark = pytest.mark.usefixtures("in_tmp_path")

KEY = "q7Lm2Zr9+Tb4Wc8Vn"
ASKS_UPSTREAM = """
    if name == "wait":
        import urllib.request
        headers = {"Authorization": "Bearer " + os.environ["API_KEY"]}
        urllib.request.urlopen(urllib.request.Request(os.environ["API_URL"], headers=headers))
"""


def git(*words):
    return subprocess.check_output(
        ["git", "-c", "user.name=a", "-c", "user.email=a@a.test", *words], text=True
    )


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("given", ["API_KEY=${MY_KEY}", f"API_KEY={KEY}"])
def test_a_saved_call_names_the_variable_of_its_key_and_passes(lockstep, monkeypatch, given):
    if "$" in given:
        monkeypatch.setenv("MY_KEY", KEY)
    server = ["--era=legacy", "--env", given, "--", *PLAIN]
    saved = lockstep("call", "echo", json.dumps({"message": f"use {KEY} now"}), "--save=a.yml", *server)
    assert "real data" in saved.err
    [case] = load_cases(Path("a.yml"))
    [name] = case.variables
    assert case.steps[0].arguments == {"message": f"use ${{{name}}} now"}
    assert "q7Lm" not in Path("a.yml").read_text()
    assert lockstep("check", "--only=cases", "--cases=a.yml", *server).code == 0


def test_a_recording_names_the_hosts_variable_and_says_that_it_holds_real_data(lockstep, monkeypatch):
    with Host(record(Path("a.yml").absolute(), "--", *PLAIN), env={**os.environ, "SHOP_TOKEN": KEY}) as host:
        host.call("echo", items=[{"title": KEY}], db_pass="swordfish")
        assert "holds real data" in host.leave()
    assert "holds real data" in Path("a.yml").read_text()
    [case] = load_cases(Path("a.yml"))
    assert case.steps[0].arguments == {"items": [{"title": "${SHOP_TOKEN}"}], "db_pass": "redacted-secret-1"}
    check = ["check", "--only=cases", "--era=legacy", "--cases=a.yml", "--", *PLAIN]
    unset = lockstep(*check)
    assert (unset.code, "needs the variable SHOP_TOKEN" in unset.err) == (2, True)
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    assert lockstep(*check).code == 0


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["python", "typescript", "inspector"])
def test_every_runner_fills_in_the_variables_that_a_case_declares(repo, monkeypatch, suite):  # noqa: F811
    monkeypatch.setenv("OUTER", "a+b")
    repo.server["env"] |= {"WRITTEN": "c.d"}
    sent = {"one": "${OUTER}", "two": "${WRITTEN}", "plain": "${HOME}"}
    expected = {
        "one": {"regex": "^a[+]b$"},
        "two": {"regex": "^${WRITTEN}$", "length": 3},
        "plain": {"length": 7},
    }
    case = {"tags": ["smoke"], "tool": "echo", "arguments": sent, "expect": {"structuredContent": expected}}
    names = {"filled": ["OUTER", "WRITTEN"], "unset": ["NOT_SET"]}
    repo.cases = json.dumps([{"name": name, "variables": names[name], **case} for name in names])
    run = repo.run(suite)
    assert run.failure("filled") is None
    assert "needs the variable NOT_SET" in run.failure("unset")


def test_a_compared_request_with_a_key_is_saved_as_a_case_that_passes_on_the_old_server(
    lockstep, monkeypatch
):
    monkeypatch.setenv("API_KEY", KEY)
    source = (HERE / "plain_server.py").read_text().replace('\n    if name == "wait":\n', ASKS_UPSTREAM)
    source = source.replace(
        '"inputSchema": {"type"', '"annotations": {"readOnlyHint": True}, "inputSchema": {"type"'
    )
    source = source.replace("in TOOLS.items()]", 'in TOOLS.items() if name == "wait"]').replace(
        "str(os.getpid())", '"1"'
    )
    server = {
        "command": [*PLAIN[:2], "server.py"],
        "env": {"API_KEY": "${API_KEY}"},
        "upstream": {"env": {"API_URL": "{upstream}"}},
    }
    write({"server.py": source, "lockstep.yml": json.dumps({"eras": ["legacy"], "servers": {"s": server}})})
    assert lockstep("approve").code == 0
    git("init", "-qb", "main"), git("add", "-A"), git("commit", "-qm", "First")
    write({"server.py": source.replace("Bearer ", "Token ")})
    lockstep("compare", "--base=main", "--calls=10", "--save=kept")
    [saved] = Path("kept").iterdir()
    assert "Bearer ${API_KEY}" in saved.read_text()
    assert lockstep("check", "--only=cases", "--cases=kept").code == 1
    write({"server.py": source})
    assert lockstep("check", "--only=cases", "--cases=kept").code == 0


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (f"Bearer {KEY}", f"Bearer {KEY}"),
        ({"regex": r"^key=q7Lm2Zr9\+Tb4Wc8Vn&n=\d+$"}, f"key={KEY}&n=1"),
        ("/v1?key=q7Lm2Zr9%2BTb4Wc8Vn&id={id}", "/v1?key=q7Lm2Zr9%2BTb4Wc8Vn&id=7"),
        ({"contains": "db_pass=swordfish"}, "a\ndb_pass=swordfish\nb"),
        (
            {"json": {"db_pass": "swordfish", "pin": 4821, "n": 1}},
            '{"db_pass": "swordfish", "pin": 4821, "n": 1}',
        ),
    ],
)
def test_an_expected_secret_becomes_a_variable_or_a_wildcard(expected, actual):
    secrets.register_variable("API_KEY", KEY)
    case = secret_free({"steps": [{"tool": "a", "expect": {"text": expected}}]})
    assert not [part for part in ("q7Lm", "swordfish", "4821") if part in str(case)]
    values = {"id": 7, **{f"${name}": KEY for name in case.get("variables", ())}}
    matcher = fill(case["steps"][0]["expect"]["text"], values, expectation=True)
    assert not differences(matcher, actual)
    assert differences(matcher, "{}")


def test_a_made_up_password_stays_in_a_compared_case():
    step = {"tool": "a", "arguments": {"password": "sample1"}, "expect": {"json": {"password": "sample1"}}}
    case = {
        "steps": [
            step,
            {"tool": "b", "expect": {"json": {"api_key": {"is": "string"}, "secret": {"length": 2}}}},
        ]
    }
    assert secret_free(case) == case


@pytest.mark.parametrize("count", [2, 14])
@pytest.mark.parametrize(
    ("folder", "rules"),
    [("repo/play", "repo/.gitignore"), ("play", "play/.gitignore"), ("play", "repo/.gitignore")],
    ids=["in the repo", "with rules of its own", "ignored where it would go"],
)
def test_a_file_that_git_ignores_is_not_copied(lockstep, folder, rules, count):
    git("init", "-q", "repo")
    private = [".env", ".netrc", "data/customers.csv", "private/a b.txt"]
    write(
        {f"{folder}/{name}": "Ann Private" for name in private} | {rules: ".env\r\n.netrc\n*.csv\nprivate/\n"}
    )
    write({f"{folder}/data/{number}.txt": "public" for number in range(count)})
    saved = lockstep("call", "echo", "--scratch", folder, "--save=repo/cases/a.yml", "--", *PLAIN)
    assert "git ignores: .env, .netrc, data/customers.csv, private/." in saved.err
    kept = "".join(path.read_text() for path in Path("repo/cases").rglob("*") if path.is_file())
    assert (kept.count("public"), kept.count("Ann Private")) == (count, 0)


def test_a_scratch_folder_that_git_ignores_gives_a_recording_no_file():
    git("init", "-q")
    write({".gitignore": "play\n", "play/notes.txt": "Ann Private"})
    with Host(record(Path("a.yml").absolute(), "--scratch=play", "--", *PLAIN)) as host:
        host.call("echo")
        assert "git ignores: notes.txt" in host.leave()
    assert load_cases(Path("a.yml"))[0].files == {}
