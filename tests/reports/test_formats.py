import io
import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from checks.contract.builders import tool, write

from mcp_lockstep.errors import ServerError
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.reports import FORMATS, emit, print_error

pytestmark = pytest.mark.usefixtures("in_tmp_path")

BREAK = Finding(
    "input-narrowed",
    "breaking",
    "files now needs at least 1 item",
    tool="git_add",
    side="input",
    path="files",
    witness={"files": []},
    file="contract/tools.json",
    line=12,
)
WARNING = Finding("description-missing", "warning", "the tool has no description", tool="find")
TOKEN = "ghp" + "_" + "a1B2c3" * 6


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(format, *findings, stream=None, **fields):
    stream = stream or io.StringIO()
    emit(Report("check", findings, **fields), format, stream=stream)
    return stream.getvalue()


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_has_the_same_verdict_and_shows_the_witness(format, capsys):
    assert emit(Report("check"), format) == emit(Report("check", (WARNING,)), format) == 0
    assert emit(Report("check", (BREAK,)), format) == 1
    assert '"files": []' in capsys.readouterr().out


def test_text_puts_the_gravest_first_and_ends_with_the_verdict():
    assert shown("text", WARNING, BREAK, notes=("Tested both eras.",)).splitlines() == [
        "breaking input-narrowed  tool git_add, input files",
        "  files now needs at least 1 item",
        '  witness: {"files": []}',
        "  at contract/tools.json:12",
        "",
        "warning description-missing  tool find",
        "  the tool has no description",
        "",
        "Tested both eras.",
        "`mcp-lockstep explain RULE` says why a rule exists and how to satisfy it.",
        "check: failed (1 breaking, 1 warning)",
    ]


@pytest.mark.parametrize("witness", [{}, None, 0, ""])
def test_an_empty_witness_is_still_shown(witness):
    assert f"witness: {json.dumps(witness)}\n" in shown("text", replace(BREAK, witness=witness))


def test_one_cause_is_shown_once_with_exactly_the_servers_and_eras_it_has():
    runs = [("py", "legacy"), ("py", "modern"), ("ts", "legacy"), ("ts", "modern"), ("go", "modern")]
    findings = [replace(BREAK, server=server, era=era) for server, era in runs]
    text = shown("text", *findings)
    assert text.count("input-narrowed") == 1
    assert "[py, ts: legacy, modern; go: modern]" in text
    assert len(json.loads(shown("json", *findings))["findings"]) == 5


def test_repeated_warnings_are_grouped_and_errors_are_not():
    warnings = [replace(WARNING, tool=f"t{n}") for n in range(30)]
    text = shown("text", *warnings)
    assert text.count("description-missing") == 1
    assert "and 29 more like it, in t1, t2" in text
    assert "(30 warnings)" in text
    assert (
        shown("text", *(replace(each, level="error") for each in warnings)).count("description-missing") == 30
    )


def test_evidence_keeps_its_lines_for_pasting():
    case = "- tool: find\n  arguments: {q: 1}\n"
    assert "  evidence:\n    - tool: find\n      arguments: {q: 1}\n" in shown(
        "text", replace(WARNING, evidence=case)
    )


def test_colour_is_only_for_a_terminal_that_wants_it(monkeypatch):
    assert "\x1b[" in shown("text", BREAK, stream=Terminal())
    assert "\x1b[" not in shown("text", BREAK)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in shown("text", BREAK, stream=Terminal())


@pytest.mark.parametrize("format", FORMATS)
def test_a_servers_text_cannot_steer_a_terminal_or_a_runner(format):
    odd = "a\x1b[2J\x00\r\x9b\u202e\ud83d\n  ::notice::hello"
    output = shown(format, replace(WARNING, tool=odd, message=odd, evidence=odd, witness=odd), notes=(odd,))
    assert output.replace("\n", "").isprintable()
    assert not any(line.lstrip().startswith("::notice") for line in output.splitlines())


@pytest.mark.parametrize("format", FORMATS)
def test_secrets_are_masked_everywhere(format):
    leaky = replace(
        BREAK, message=TOKEN, tool=TOKEN, witness={TOKEN: [TOKEN]}, evidence=f"{'x' * 3990} {TOKEN}"
    )
    assert "ghp_" not in shown(format, leaky, notes=(TOKEN,), data={"log": [TOKEN]})


def test_json_holds_findings_notes_and_data():
    assert json.loads(shown("json")) == {"findings": []}
    assert json.loads(shown("json", BREAK, notes=("n",), data={"base": None})) == {
        "findings": [BREAK.as_json()],
        "notes": ["n"],
        "base": None,
    }


def test_markdown_keeps_markup_as_text():
    page = shown("markdown", replace(WARNING, message="<img src=x> [a](b) @all\n# h", evidence="```\nout"))
    assert r"\<img src=x\> \[a\](b) \@all \# h" in page
    assert "  ````text\n  ```\n  out\n  ````" in page


def test_junit_fails_only_what_fails_the_run():
    root = ElementTree.fromstring(shown("junit", replace(BREAK, message="<&\x00>"), WARNING))
    assert (root.get("tests"), root.get("failures")) == ("2", "1")
    assert root.find(".//failure").get("message") == "<&\\u0000>"
    assert ElementTree.fromstring(shown("junit")).get("tests") == "1"


def test_a_junit_file_is_written_beside_any_format(lockstep):
    write("c.json", {"tools": [tool(), tool()]})
    outcome = lockstep("lint", "c.json", "--format", "json", "--junit", "out/lint.xml")
    assert outcome.rules == ["name-duplicate"]
    assert ElementTree.parse("out/lint.xml").getroot().get("failures") == "1"


def test_an_error_goes_to_stderr_masked_and_replaces_an_old_junit_file(capsys):
    emit(Report("check"), "json", Path("r.xml"), stream=io.StringIO())
    print_error(ServerError(f"died\n\x1b[0m {TOKEN}"), "json", Path("r.xml"))
    assert capsys.readouterr() == ("", "error: died\n\\u001b[0m ***\n")
    assert ElementTree.parse("r.xml").getroot().get("errors") == "1"


def test_github_annotates_the_line_from_the_checkouts_root(tmp_path, monkeypatch):
    (tmp_path / "a,b").mkdir()
    monkeypatch.chdir(tmp_path / "a,b")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    error, warning, *_ = shown("github", replace(BREAK, message="100%"), WARNING).splitlines()
    assert error == (
        "::error file=a%2Cb/contract/tools.json,line=12,title=breaking%3A input-narrowed::"
        'tool git_add, input files%0A100%25%0Awitness: {"files": []}'
    )
    assert warning.startswith("::warning title=")


def test_github_adds_to_the_job_summary_within_its_limit(monkeypatch):
    summary = Path("summary.md")
    summary.write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    shown("github", BREAK)
    assert summary.read_text(encoding="utf-8") == f"earlier\n{shown('markdown', BREAK)}\n"
    shown("github", *(replace(BREAK, path=str(n), evidence="word " * 700) for n in range(90)))
    assert summary.stat().st_size < 270_000
    assert summary.read_text(encoding="utf-8").endswith("```\n\nThe rest is in the job's log.\n\n")


def test_a_long_case_is_shown_by_its_last_calls_and_kept_whole_in_json():
    case = "".join(f"- tool: step{number}\n" for number in range(40))
    report = Report("compare", (Finding("result-changed", "review", "Other.", evidence=case, digest="ab"),))
    text, whole = io.StringIO(), io.StringIO()
    emit(report, "text", stream=text)
    emit(report, "json", stream=whole)
    assert (len(text.getvalue().splitlines()) < 25, "step39" in text.getvalue()) == (True, True)
    assert json.loads(whole.getvalue())["findings"][0]["evidence"] == case
