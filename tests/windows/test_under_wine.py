"""A generated repo on Windows, as far as Wine stands in for it. No command may leave a process behind."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from repos import ROOT, edited, generate, user_environment

pytestmark = pytest.mark.wine

GATE = "mcp_lockstep/gate/__main__.py"
LOCKSTEP = (GATE, "mcp-lockstep")
NODE_SERVER = ("--env", "BOOKMARKS_FILE={scratch}/bookmarks.json", "--", "node", "typescript/src/main.ts")
ALL_CHECKS = ("check", "--generate", "--contract=contract/tools.contract.json", "--cases=contract/cases")
SEARCH = "typescript/src/tools/search-bookmarks.ts"


@pytest.fixture(scope="module")
def repo(template, tmp_path_factory):
    repo = generate(template, tmp_path_factory.mktemp("windows") / "my repo")
    # npm cannot connect under Wine. What the server itself needs is the same on every system.
    shutil.copytree(ROOT / "typescript/node_modules", repo / "typescript/node_modules")
    return repo


def test_the_python_suite_passes_and_prints_to_a_code_page(windows, repo):
    output = windows.run(GATE, "tests", "--verbose", cwd=repo, PYTHONIOENCODING="cp1252")
    assert output.splitlines()[-1].startswith("All checks passed")


def test_a_session_may_print_what_the_code_page_lacks(windows, repo):
    (repo / "noxfile_local.py").write_text(
        "import nox\n\n@nox.session(python=False)\ndef tick(session):\n    print('\\u2714 done')\n"
    )
    assert "\u2714 done" in windows.run(GATE, "tick", "--verbose", cwd=repo, PYTHONIOENCODING="cp1252")


@pytest.mark.parametrize("server", [("--server=python",), NODE_SERVER], ids=["python", "node"])
def test_check_passes_with_cases_and_generated_calls(windows, repo, server):
    output = windows.run(*LOCKSTEP, *ALL_CHECKS, "--era=legacy", *server, cwd=repo)
    assert "check: passed" in output


def test_check_fails_on_a_changed_answer(windows, repo):
    with edited(repo / SEARCH, "No bookmarks match", "Nothing matches"):
        words = ("check", "--only=cases", "--cases=contract/cases", "--era=modern", *NODE_SERVER)
        assert "Nothing matches" in windows.run(*LOCKSTEP, *words, cwd=repo, code=1)


def test_compare_proves_a_change(windows, repo):
    shutil.copytree(repo / "typescript/src", repo / "typescript/old")
    sides = ("--old=node typescript/old/main.ts", "--new=node typescript/src/main.ts")
    with edited(repo / SEARCH, "No bookmarks match", "Nothing matches"):
        output = windows.run(*LOCKSTEP, "compare", *sides, "--calls=40", *NODE_SERVER[:2], cwd=repo, code=1)
    assert "review result-changed  tool search_bookmarks" in output


def test_record_writes_a_hosts_call_as_a_case(windows, repo):
    recorder = (*LOCKSTEP, "record", "--out=recorded.yml", *NODE_SERVER)
    output = windows.run(Path(__file__).with_name("host.py"), *recorder, cwd=repo)
    assert "No bookmarks match" in output
    assert (repo / "recorded.yml").exists(), output
    [case] = yaml.safe_load((repo / "recorded.yml").read_text())
    assert "No bookmarks match 'tax'." in str(case)


def test_a_script_is_found_and_gets_its_arguments_unchanged(windows, repo):
    # Without a percent sign, which Wine's cmd.exe drops where a script passes its arguments on.
    words = ["a b", "x&y", "a|b^", 'say "hi"', "ends\\"]
    (repo / "seed.cmd").write_text("@node seed.mjs %*\r\n")
    (repo / "seed.mjs").write_text(
        'import fs from "node:fs"; fs.writeFileSync("seeded.json", JSON.stringify(process.argv.slice(2)));'
    )
    for reset in (["./seed", *words], ["npm", "--version"]):
        server = {"command": ["node", "typescript/src/main.ts"], "reset": reset, "eras": ["legacy"]}
        (repo / "other.yml").write_text(json.dumps({"servers": {"one": server}}))
        windows.run(*LOCKSTEP, "snapshot", "--config=other.yml", cwd=repo)
    assert json.loads((repo / "seeded.json").read_text()) == words


def test_a_killed_run_takes_its_servers_children_along(windows, repo):
    (repo / "deaf.mjs").write_text(
        'import { spawn } from "node:child_process";\n'
        'const options = { detached: true, stdio: "ignore" };\n'
        'if (!process.argv[2]) spawn(process.execPath, ["deaf.mjs", "child"], options);\n'
        "setInterval(() => {}, 1000);\n"
    )
    command = ["wine", windows.python, *LOCKSTEP, "snapshot", "--era=legacy", "--", "node", "deaf.mjs"]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, cwd=repo, env=user_environment(**windows.env), **quiet):
        deadline = time.monotonic() + 60
        while not any("child" in " ".join(each.cmdline()) for each in windows.programs()):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        for each in (each for each in windows.programs() if each.name() == "python.exe"):
            each.kill()
    windows.require_none_left()
