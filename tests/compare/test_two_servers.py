"""`compare --old --new` on a tracker whose ids are random and whose times are real."""

import json
import sys

import pytest
from repos import ROOT, gate

ON_FILE = "--env=TRACKER_FILE={scratch}/tasks.json"
QUICK = ("--allow-all", "--calls=200", ON_FILE)
CHANGES = {
    "call-now-fails": ("create_task", ("<= 200", "<= 2")),
    "call-now-unanswered": ("stats", ("    hours = sum(", "    os._exit(1)\n    hours = sum(")),
    "result-field-gone": ("list_tasks", ('("id", "title", "done")', '("id", "title")')),
    "result-type-changed": ("stats", ('"count": len(tasks)', '"count": str(len(tasks))')),
    "result-field-new": ("stats", ('"count": len(tasks)', '"count": len(tasks), "closed": 0')),
    "result-changed": ("search_tasks", ("[:60]", "[:1]")),
    "refusal-changed": ("delete_task", ('del tasks[find(task_id)["id"]]', "tasks.pop(task_id, None)")),
    "effect-changed": (
        "create_task",
        ("def save():\n", "def save():\n    Path(FILE + '.bak').write_text('a')\n"),
    ),
}


@pytest.mark.parametrize("rule", CHANGES)
def test_a_change_is_one_finding_whose_case_passes_only_on_the_old_server(rule, compare, tracker, lockstep):
    tool, edit = CHANGES[rule]
    old, new = tracker("old"), tracker("new", edit)
    # A query must match two tasks before a shorter list of hits shows.
    more = ["--calls=450"] if tool == "search_tasks" else []
    result = compare(old, new, *QUICK, *more, "--save=kept")
    assert [(each["rule"], each["tool"]) for each in result.findings] == [(rule, tool)]
    assert result.code == (0 if rule == "result-field-new" else 1)
    played = ("check", "--only=cases", "--cases=kept", "--era=legacy", ON_FILE, "--")
    assert [lockstep(*played, *server).code for server in (old, new)] == [0, 1]


@pytest.mark.parametrize(
    "options", [QUICK, (*QUICK, "--seed=1", "--hand-over"), ("--allow-all", "--calls=60")]
)
def test_random_ids_times_key_order_and_the_wording_of_errors_are_no_change(options, compare, tracker):
    reworded = ("No such comment.", "That comment is unknown.")
    laid_out = ("else json.dumps(answer)", "else json.dumps(answer, indent=2, sort_keys=True)")
    result = compare(tracker("old"), tracker("new", reworded, laid_out), *options)
    assert (result.code, result.findings) == (0, [])


@pytest.mark.lengthy
def test_ids_from_json_and_from_prose_reach_every_tool(compare, tracker):
    [compared] = compare(tracker("old"), tracker("new"), "--allow-all", ON_FILE).report["compared"]
    assert {name for name, tally in compared["tools"].items() if not tally["succeeded"]} == set()


def test_a_seed_repeats_its_calls(compare, tracker):
    runs = (
        compare(tracker("old"), tracker("new"), *QUICK, "--calls=40", f"--seed={seed}") for seed in (1, 1, 2)
    )
    first, again, other = (each.report["compared"] for each in runs)
    assert first == again != other


def test_the_evidence_is_the_shortest_sequence(compare, tracker):
    result = compare(
        tracker("old"), tracker("new", ('if task["done"]:', "if False:")), *QUICK, "--tool=complete_task"
    )
    [finding] = result.findings
    assert [finding["evidence"].count(f"tool: {name}") for name in ("create_task", "complete_task")] == [1, 2]
    assert finding["evidence"].count("tool: ") == 3


def test_without_the_sandbox_a_tool_that_writes_is_called_only_when_allowed(compare, tracker, tmp_path):
    telling = ("def create_task(**fields):\n", "def create_task(**fields):\n    Path('called').touch()\n")
    servers = tracker("old", telling), tracker("new", telling)
    result = compare(*servers, "--calls=60", "--no-sandbox")
    assert not (tmp_path / "called").exists()
    assert "Not reached: get_task" in " ".join(result.report["notes"])
    compare(*servers, "--calls=60", "--no-sandbox", "--allow=create_task")
    assert (tmp_path / "called").exists()


def test_servers_that_refuse_every_call_do_not_pass(compare, tracker):
    result = compare(tracker("old"), tracker("new"), "--tool=get_task", "--calls=30", "--no-sandbox")
    assert (result.code, result.rules) == (1, ["nothing-compared"])


def test_a_hang_of_the_new_side_alone_is_a_break(compare, tracker):
    hanging = ("    hours = sum(", "    sys.stdin.read()\n    hours = sum(")
    result = compare(
        tracker("old"), tracker("new", hanging), "--tool=stats", "--calls=5", "--timeout=2", "--no-sandbox"
    )
    assert (result.code, result.rules) == (1, ["call-now-unanswered"])


@pytest.mark.parametrize("side", ["old", "new"])
def test_a_side_that_does_not_start_is_named(side, compare, tracker):
    sides = {"old": tracker("old"), "new": tracker("new"), side: [sys.executable, "-c", "exit('no disk')"]}
    result = compare(sides["old"], sides["new"])
    assert result.code == 3
    assert side in result.err
    assert "no disk" in result.err


def test_state_that_cannot_be_reset_is_named_and_gives_no_false_alarm(compare, tracker, tmp_path):
    outside = f"--env=TRACKER_FILE={tmp_path}/shared.json"
    result = compare(tracker("old"), tracker("new"), "--allow-all", "--calls=100", "--no-sandbox", outside)
    assert (result.code, result.findings) == (0, [])
    assert "reset" in " ".join(result.report["notes"])


READS = 'stored.get("tasks", [])'
WRITES = 'json.dumps({"tasks": list(tasks.values())})'


@pytest.mark.parametrize(
    ("reads", "rules"),
    [
        ('stored.get("items", [])', {"stored-state-misread", "rollback-unsafe"}),
        ('stored.get("items", stored.get("tasks", []))', {"rollback-unsafe"}),
    ],
)
def test_a_new_format_of_the_stored_file_is_tried_in_both_directions(reads, rules, compare, tracker):
    new = tracker("new", (READS, reads), (WRITES, WRITES.replace('"tasks"', '"items"')))
    result = compare(tracker("old"), new, *QUICK, "--hand-over")
    assert {each["rule"] for each in result.findings if each["level"] == "breaking"} == rules


def test_without_sides_the_twins_of_the_repo_are_compared(lockstep, tracker, tmp_path, in_tmp_path):
    def twins(*edits):
        servers = {"a": {"command": tracker("a")}, "b": {"command": tracker("b", *edits)}}
        (tmp_path / "lockstep.yml").write_text(json.dumps({"eras": ["legacy"], "servers": servers}))
        return lockstep("compare", "--calls=30", "--format=json")

    assert twins().code == 0
    different = twins(("Nothing found.", "No match."))
    assert [(each["rule"], each["server"]) for each in different.findings] == [("result-changed", "b")]


@pytest.mark.parametrize("edit", [("-RANKS[", "RANKS["), ("ids.index(cursor) + 1", "ids.index(cursor)")])
@pytest.mark.lengthy
def test_a_change_in_sorting_or_paging_is_found(edit, compare, tracker):
    only_creating = ("--no-sandbox", "--allow=create_task", "--calls=200", ON_FILE)
    result = compare(tracker("old"), tracker("new", edit), *only_creating)
    assert [each["tool"] for each in result.findings] == ["list_tasks"]


@pytest.mark.slow
def test_the_example_servers_behave_alike():
    assert gate(ROOT, "mcp-lockstep", "compare", "--calls=200").endswith("passed: 4 of 4 tools\n")
