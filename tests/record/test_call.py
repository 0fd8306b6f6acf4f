import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from record.hosting import NOTES, PLAIN
from repos import ROOT

from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.record import saving

pytestmark = pytest.mark.usefixtures("in_tmp_path", "with_node")


@pytest.fixture
def call(lockstep):
    def run(tool, arguments, *options):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return lockstep("call", tool, text, *options, "--", *PLAIN)

    return run


def test_the_answer_is_laid_out_and_cannot_steer_the_terminal(call):
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    content = [{"type": "text", "text": '{"a":1}'}, image, {"type": "text", "text": "\x1b]0;title\x07"}]
    result = {"content": content, "structuredContent": {"a": 1}}
    shown = call("reply", {"result": result})
    assert (shown.code, shown.out) == (
        0,
        '{\n  "a": 1\n}\n[image: image/png, 3 bytes]\n\\u001b]0;title\\u0007\n',
    )
    assert call("reply", {"result": result}, "--format=json").report == result


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "words"),
    [
        ("read_fiel", {}, 2, "there is no tool 'read_fiel'; did you mean 'read_file'?"),
        ("echo", {"mesage": "a"}, 2, "echo has no argument 'mesage'; did you mean 'message'?"),
        ("echo", {"items": [{"titel": "a"}]}, 2, "'items[0].titel'; did you mean 'title'?"),
        ("read_file", {"file": "a"}, 2, "expected one of: path"),
        ("echo", "{message: 1}", 2, "the arguments:1:"),
        ("echo", "[]", 2, "must be a JSON object"),
        ("read_file", {}, 1, "'path' is a required property"),
        ("reply", {"error": {"code": -32000, "message": "No."}}, 1, "protocol error -32000: No."),
        ("crash", {}, 3, "out of cheese"),
    ],
)
def test_a_failure_names_its_cause(call, tool, arguments, code, words):
    failed = call(tool, arguments)
    assert failed.code == code
    assert words in failed.err + failed.out


def test_unchecked_sends_what_looks_misspelt(call):
    assert call("echo", {"mesage": "a"}, "--unchecked").out == "ok\n"
    assert "Unknown tool" in call("ecoh", {}, "--unchecked").out


@pytest.mark.parametrize(
    ("name", "before"),
    [
        ("a.yml", None),
        ("a.yml", "# Mine.\n"),
        ("a.yml", "# Mine.\n- tool: echo  # Why.\n\n# - tool: draft"),
        ("a.yml", "\ufeff---\r\n# Mine.\r\n  - tool: echo\r\n...\r\n"),
        ("a.yml", "# Mine.\ntool: echo\nexpect:\n  text: |-\n    ok\n"),
        ("a.yaml", "[{tool: echo},  # Mine.\n]\n"),
        ("a.json", '{"tool": "echo"}'),
    ],
)
def test_save_appends_a_case_that_passes_and_keeps_the_comments(call, lockstep, tmp_path, name, before):
    path = tmp_path / name
    if before:
        path.write_bytes(before.encode())
    assert call("echo", {"message": "two\nlines"}, "--save", path).code == 0
    assert call("read_file", {}, "--save", path, "--name", "needs a path").code == 1
    after = path.read_bytes().decode()
    assert [case.name for case in load_cases(path)][-2:] == ["echo", "needs a path"]
    assert len(load_cases(path)) == 2 + ("echo" in (before or ""))
    assert all(line[line.index("#") :] in after for line in (before or "").splitlines() if "#" in line)
    assert after.count("\r") == (after.count("\n") if "\r" in (before or "") else 0)
    assert lockstep("check", "--only=cases", "--era=legacy", "--cases", path, "--", *PLAIN).code == 0


def test_saves_at_the_same_time_keep_every_case(tmp_path, monkeypatch):
    write = saving.write_atomically
    monkeypatch.setattr(saving, "write_atomically", lambda *what: (time.sleep(0.05), write(*what)))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: saving.append_case(tmp_path / "a.yml", f"- tool: t{n}\n"), range(6)))
    assert len(load_cases(tmp_path / "a.yml")) == 6
    assert [path.name for path in tmp_path.iterdir()] == ["a.yml"]


def test_a_save_that_was_killed_does_not_hold_up_the_next(call, tmp_path):
    script = "import os, pathlib, mcp_lockstep.files as f\nwith f.only_writer(pathlib.Path()): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script], env={"PYTHONPATH": str(ROOT)}).returncode == 9
    assert call("echo", {}, "--save=a.yml").code == 0
    assert load_cases(tmp_path / "a.yml")[0].tags == ("recorded",)


def test_a_broken_case_file_is_named_before_the_call(call, tmp_path):
    (tmp_path / "a.yml").write_text("- tol: echo\n")
    failed = call("write_file", {"path": str(tmp_path / "made")}, "--save", "a.yml")
    assert failed.code == 2
    assert "a.yml:1" in failed.err
    assert not (tmp_path / "made").exists()


def test_a_scratch_folder_keeps_state_and_a_saved_case_gets_its_files(call, tmp_path):
    call("write_file", {"path": "{scratch}/a"}, "--scratch=play")
    assert call("read_file", {"path": "{scratch}/a"}, "--scratch=play", "--save=a.yml").out == "written\n"
    [case] = load_cases(tmp_path / "a.yml")
    assert (case.files, case.steps[0].arguments) == ({"a": "written"}, {"path": "{scratch}/a"})


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_question_gets_the_given_answer(lockstep, tmp_path, era):
    options = ["--answer", '{"action": "decline"}', "--save=a.yml", f"--era={era}", "--env=NOTES={scratch}"]
    assert lockstep("call", "delete_note", '{"id": "a"}', *options, "--", *NOTES).out == "Kept.\n"
    [ask] = load_cases(tmp_path / "a.yml")[0].steps[0].asks
    assert (ask.expect["message"], ask.answer) == ("Delete a?", {"action": "decline"})
