"""One slip in a good repo's files never makes the gate pass while it checks less, unless it says so.

What a repo checks is measured on a server with many faults: it is the set of findings.
MCP_LOCKSTEP_SLIPS=1000 tries more slips.
"""

import json
import os
import random
import re
import sys
from pathlib import Path

from repos import commit

SLIPS = int(os.environ.get("MCP_LOCKSTEP_SLIPS", 70))
SETTINGS = f"""\
version: 1
eras:
  - legacy
  - modern
contract: contract/tools.contract.json
cases: contract/cases
servers:
  notes:
    command: {json.dumps([sys.executable, "-S", str(Path(__file__).with_name("server.py"))])}
    restart: false
tools:
  say:
    servers: [notes]
"""
TOOL_CASES = """\
- name: text comes back
  tool: echo
  arguments: {text: one}
  expect:
    text: one
- name: nothing is added
  steps:
    - tool: say
      arguments: {text: two}
      capture: {word: {regex: "^[a-z]+"}}
    - tool: say
      arguments: {text: "{word}"}
      expect:
        text:
          not: {contains: secret}
- name: a number is refused
  tool: repeat
  arguments: {text: 3}
  expect: {isError: true}
"""
OTHER_CASES = """\
- name: the note greets
  eras: [legacy, modern]
  resource: note://1
  expect:
    contents:
      - text: {regex: ^Hello}
- name: a topic is suggested
  complete: {prompt: greet, argument: topic}
  expect:
    completion:
      values: {length: 1}
"""


def at_random(pattern, change):
    def slip(file, chance):
        text = file.read_text()
        if places := list(re.finditer(pattern, text, re.MULTILINE)):
            place = chance.choice(places)
            file.write_text(text[: place.start()] + change(place[0], chance) + text[place.end() :])

    return slip


def renamed(file, chance):
    names = [
        file.stem,
        f"{file.name}.txt",
        f"{file.stem}.ymal",
        f"{file.stem}s{file.suffix}",
        file.name.upper(),
    ]
    file.rename(file.with_name(chance.choice(names)))


def appended(file, chance):
    file.write_bytes(
        file.read_bytes() + chance.choice([b"\0", b"\xff", b"---\n{}\n", b">>>>>>> main\n", b"```\n"])
    )


ANY_FILE = [
    at_random(r"[a-z]{2}", lambda letters, _: letters[::-1]),
    at_random(r"[a-z]{2}(?=\"?:)", lambda letters, _: letters[0]),
    at_random(r"\b[a-z]", lambda letter, _: letter.upper()),
    # Without one of its braces, a placeholder is other text, and the case another case.
    at_random(r'(?!\{word|(?<=word)\})[-:,"{}\[\]]', lambda *_: ""),
    at_random(r"(?<=: ).+$", lambda _, chance: chance.choice(["", '""', "[]", "null"])),
    at_random(r"^ *", lambda spaces, chance: chance.choice([spaces[2:], spaces + "  ", "\t" + spaces])),
    at_random(r"^.+\n", lambda line, _: line * 2),
    renamed,
    appended,
    lambda file, _: file.write_text(""),
    lambda file, _: file.unlink(),
]
# Without a line, a case is simply another case. The settings and the contract are held to the base.
PROMISES = [at_random(r"^.+\n", lambda *_: ""), at_random(r"^(?=.)", lambda *_: "# ")]


def code(runs):
    return max(run.code for run in runs)


def caught(runs):
    keys = ("rule", "era", "tool", "prompt", "resource")
    return {tuple(map(finding.get, keys)) for finding in runs[0].findings}


def told(runs):
    return {each for run in runs for each in (*run.report["notes"], *run.rules)}


def test_no_slip_makes_the_gate_check_less_in_silence(lockstep, tmp_path, monkeypatch):
    repo, switch = tmp_path / "repo", tmp_path / "broken"
    (repo / "contract/cases").mkdir(parents=True)
    monkeypatch.chdir(repo)
    (repo / "lockstep.yml").write_text(SETTINGS)
    (repo / "contract/cases/tools.yml").write_text(TOOL_CASES)
    (repo / "contract/cases/others.yml").write_text(OTHER_CASES)
    assert lockstep("approve").code == 0
    good = {file: file.read_bytes() for file in sorted(repo.rglob("*.*"))}
    commit(repo)

    def gate(*, broken):
        switch.touch() if broken else switch.unlink(missing_ok=True)
        commands = (["check", "--only=contract,cases"], ["diff", "--base=HEAD"])
        runs = [lockstep(*words, "--format=json") for words in commands]
        assert not any("Traceback" in run.out + run.err for run in runs)
        return runs

    passing, all_faults = gate(broken=False), caught(gate(broken=True))
    assert code(passing) == 0
    assert len(all_faults) >= 10
    chance, silent, refused = random.Random(12), [], 0
    for number in range(SLIPS):
        file = chance.choice(list(good))
        chance.choice(ANY_FILE + ([] if "cases" in file.parts[-2:] else PROMISES * 2))(file, chance)
        runs = gate(broken=True)
        if code(runs) > 1:
            refused += 1
            assert all(run.err or run.out for run in runs)
        elif missed := all_faults - caught(runs):
            runs = gate(broken=False)
            if code(runs) == 0 and told(runs) <= told(passing):
                silent.append((number, file.name, missed, file.exists() and file.read_text()))
        for each in (each for each in repo.rglob("*") if each.is_file() and ".git" not in each.parts):
            each.unlink()
        for each, content in good.items():
            each.write_bytes(content)
    assert not silent, "\n".join(map(str, silent))
    assert 0 < refused < SLIPS
