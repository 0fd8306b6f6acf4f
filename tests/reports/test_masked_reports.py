import io
import json
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from mcp_lockstep import reports, secrets
from mcp_lockstep.config import load_config
from mcp_lockstep.excerpts import excerpt, stderr_tail
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.reports import FORMATS, emit
from mcp_lockstep.reports.sanitizing import sanitize_junit
from mcp_lockstep.waiting import wait_until

pytestmark = pytest.mark.usefixtures("in_tmp_path")

DSN = "Server=db;User=sa;Password=" + "Tr0ub4dor!;"
DYING = "import os, sys; sys.exit(f'cannot open {os.environ[\"DSN\"]!r}')"


@pytest.mark.parametrize("format", FORMATS)
def test_a_variable_that_a_dying_server_prints_is_masked(lockstep, monkeypatch, tmp_path, format):
    monkeypatch.setenv("DSN", DSN)
    options = ["--env=DSN=${DSN}", f"--format={format}", "--junit=report.xml"]
    run = lockstep("check", *options, "--", sys.executable, "-c", DYING)
    for text in (run.out + run.err, (tmp_path / "report.xml").read_text("utf-8")):
        assert "cannot open '${DSN}'" in text
        assert "Tr0ub4dor" not in text


def test_a_value_is_masked_before_an_excerpt_cuts_it(monkeypatch):
    monkeypatch.setenv("DSN", DSN)
    secrets.register_variables("${DSN}")
    assert excerpt(f"{'x' * 270} {DSN}").endswith('x ${DSN}"')
    assert stderr_tail(f"{DSN} {'x' * 290}").endswith(f"  ${{DSN}} {'x' * 290}")


def test_every_place_in_lockstep_yml_is_masked_and_none_is_a_leak_finding(monkeypatch, tmp_path):
    server = {
        **{"command": ["serve", "${A}"], "reset": ["reset", "${B}"], "env": {"X": "${C}", "Y": "${UNSET}"}},
        "http": {"command": ["serve", "${D}"], "env": {"X": "${E}"}},
        "auth": {"env": {"X": "${F}", "ISSUER": "{issuer}"}},
        "upstream": {"env": {"X": "${G}", "URL": "{upstream}"}},
    }
    config = {
        "servers": {"started": server, "running": {"url": "${H}", "headers": {"X": "${I}"}}},
        "smoke": {"url": "${J}", "headers": {"X": "${K}"}},
        "agent": {"base_url": "http://127.0.0.1/v1", "model": "m", "api_key_env": "L"},
    }
    (tmp_path / "lockstep.yml").write_text(json.dumps(config))
    for name in "ABCDEFGHIJKL":
        monkeypatch.setenv(name, f"value of {name}")
    secrets.register_config(load_config(tmp_path / "lockstep.yml"))
    text = ", ".join(f"value of {name}" for name in "ABCDEFGHIJKL")
    assert secrets.mask(text) == ", ".join([*(f"${{{name}}}" for name in "ABCDEFGHIJK"), "***"])
    assert secrets.find(text) == []


def test_a_value_that_is_a_plain_word_or_a_folder_changes_no_name_key_or_path(monkeypatch):
    for name, value in {"MODE": "search", "DATA": "/srv/app", "PART": "contract/tools.json"}.items():
        monkeypatch.setenv(name, value)
        secrets.register_variables(f"${{{name}}}")
    names = {"server": "search", "tool": "search", "file": "/srv/app/contract/tools.json"}
    finding = Finding("search", "error", "no search in /srv/app/db", witness={"search": 1}, **names)
    stream = io.StringIO()
    emit(Report("check", (finding,), data={"written": ["/srv/app/x"]}), "json", stream=stream)
    assert json.loads(stream.getvalue()) == {
        "findings": [finding.as_json() | {"message": "no ${MODE} in ${DATA}/db"}],
        "written": ["/srv/app/x"],
    }


def test_another_programs_junit_becomes_well_formed_masked_and_inert(monkeypatch):
    monkeypatch.setenv("VALUE", 'a<"b">\n1234')
    monkeypatch.setenv("COUNT", "1000")
    secrets.register_variables("${VALUE} ${COUNT}")
    failure = (
        '<failure message="a&lt;&amp;quot;b&amp;quot;>1234\x1b[2J">a&lt;"b">\n1234\n::error::x\x00</failure>'
    )
    root = ElementTree.fromstring(
        sanitize_junit(f'<testsuite tests="1000"><testcase>{failure}</testcase></testsuite>')
    )
    assert root.get("tests") == "1000"
    assert root[0][0].get("message") == "${VALUE}\\u001b[2J"
    assert root[0][0].text == "${VALUE}\n:\\u003aerror::x\\u0000"
    assert sanitize_junit("<cut>1000 \x00") == "<cut>${COUNT} \\u0000"


def test_a_contract_loses_a_password_and_keeps_every_harmless_value(monkeypatch):
    harmless = {
        "REGION": "eu-central-1",
        "HOME": "/home/ann",
        "DB_PASSWORD": "postgres",
        "SORT_KEY": "field_2024",
    }
    for name, value in {**harmless, "DSN": DSN}.items():
        monkeypatch.setenv(name, value)
        secrets.register_variables(f"${{{name}}}")
    kept = " ".join(harmless.values())
    assert secrets.mask_passed(f"{kept} {DSN}") == f"{kept} Server=db;User=sa;Password=***;"


def test_progress_is_masked_and_a_quick_command_prints_none(capsys, monkeypatch):
    secret = "ghp_" + "a1B2" * 9
    finding = Finding("call-crashed", "error", f"it said {secret}\x1b[2J")
    with reports.showing_progress():
        reports.tell_first([finding])
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(reports, "PROGRESS_SECONDS", 0.01)
    printed = []
    monkeypatch.setattr(reports, "print_progress", printed.append)
    with reports.showing_progress():
        reports.tell_first([replace(finding, level="warning", message="no failure"), finding])
        assert wait_until(lambda: printed, 10)
    assert printed[0].startswith("[found] error call-crashed: it said ")
    assert secret not in printed[0]
    assert "\x1b" not in printed[0]
