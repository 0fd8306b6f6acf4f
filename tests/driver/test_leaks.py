import json

import pytest

from mcp_lockstep import secrets
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.driver.leaks import check_case_files, scan_message, scan_stderr

TOKEN = "ghp" + "_" + "q7Lm2Z" * 6
JWT = ".".join(["eyJ" + "q7Lm2Z" * 3] * 3)
TRACES = {
    "Python": 'Traceback (most recent call last):\n  File "/app/s.py", line 3, in f\nOSError: gone',
    "Node": "Error: gone\n    at load (file:///app/index.js:12:9)\n    at async run (/app/a.mjs:1:2)",
    "Java": "java.io.IOException: gone\n\tat com.acme.Store.load(Store.java:42)",
    "Go": "goroutine 1 [running]:\nmain.load(0x0)\n\t/app/main.go:12 +0x1d",
    "Rust": "thread 'main' panicked at src/main.rs:4:5:\ngone",
    ".NET": "System.IO.IOException: gone\n   at Acme.Store.Load(String id) in /app/Store.cs:line 42",
    "Ruby": "/app/store.rb:42:in 'Store#load': gone (IOError)",
    "PHP": "Exception: gone in /app/Store.php:42\nStack trace:\n#0 /app/index.php(7): Store->load()",
}


def result(text, **more):
    return {"id": 1, "result": {"content": [{"type": "text", "text": text}], **more}}


def rules(message, sent=()):
    return [finding.rule for finding in scan_message("tools/call", message, sent)]


@pytest.mark.parametrize("spell", [str, json.dumps])
@pytest.mark.parametrize("language", TRACES)
def test_a_stack_trace_in_an_error_is_named_by_language(language, spell):
    [finding] = scan_message("tools/call", result(spell(TRACES[language]), isError=True))
    assert (finding.rule, finding.level) == ("stack-trace-leaked", "warning")
    assert f" {language} stack trace" in finding.message


def test_a_stack_trace_is_found_in_the_data_of_a_protocol_error():
    error = {"code": -32603, "message": "Failed", "data": {"stack": TRACES["Node"]}}
    assert rules({"id": 1, "error": error}) == ["stack-trace-leaked"]


@pytest.mark.parametrize("trace", TRACES.values(), ids=TRACES)
def test_a_stack_trace_is_fine_as_content_as_an_echo_and_on_stderr(trace):
    assert rules(result(f"The log says:\n{trace}")) == []
    assert rules(result(f"Cannot explain {trace}", isError=True), sent=[trace]) == []
    assert scan_stderr(trace) == []


@pytest.mark.parametrize(
    "text", ["Syntax error\n  at line 3:14", "Closed\nat 10:30:00", "Bad token\n at position 4 (near x)"]
)
def test_an_error_that_names_a_place_is_no_stack_trace(text):
    assert rules(result(text, isError=True)) == []


def test_a_credential_is_found_in_a_list_with_its_place_and_never_shown():
    message = {"id": 1, "result": {"tools": [{"description": f"{'a' * 500} {TOKEN} {TOKEN}"}]}}
    [finding] = scan_message("tools/list", message)
    assert (finding.rule, finding.level) == ("secret-leaked", "error")
    assert finding.evidence.startswith("result.tools[0].description: ")
    assert finding.evidence.endswith("a *** ***")


def test_an_echo_of_what_was_sent_is_no_leak():
    assert rules(result(f"Unknown token {TOKEN}", isError=True), sent=[TOKEN]) == []
    assert scan_stderr(f"called with {TOKEN}", sent=[TOKEN]) == []


def test_a_token_is_a_warning_only_where_the_server_may_have_issued_it():
    assert rules(result(JWT)) == ["token-returned"]
    assert rules(result(JWT, isError=True)) == ["secret-leaked"]
    secrets.register("API_TOKEN", JWT)
    assert rules(result(JWT)) == ["secret-leaked"]


def test_a_signed_cursor_is_no_leak():
    assert scan_message("tools/list", {"id": 1, "result": {"tools": [], "nextCursor": JWT}}) == []


def test_a_credential_in_a_log_message_is_a_logged_one():
    message = {"method": "notifications/message", "params": {"level": "info", "data": TOKEN}}
    assert [each.rule for each in scan_message("notifications/message", message)] == ["secret-logged"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_credential_in_a_case_file_is_named_by_line_even_in_a_comment(tmp_path, encoding, newline):
    text = f"- tool: a\n  # {TOKEN}\n- tool: b\n  arguments: {{key: {TOKEN}}}\n"
    (tmp_path / "cases.yml").write_text(text, encoding=encoding, newline=newline)
    findings = check_case_files(load_cases(tmp_path))
    assert [each.line for each in findings] == [2, 4]
    assert TOKEN not in repr(findings)
