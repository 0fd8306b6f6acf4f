"""`check --generate` makes the sequences of `compare` too."""

import pytest


@pytest.fixture
def generate(lockstep, in_tmp_path):
    options = ("--only=generate", "--era=legacy", "--format=json", "--env=TRACKER_FILE={scratch}/tasks.json")
    return lambda server, *more: lockstep("check", *options, *more, "--", *server)


def of_rule(result, rule):
    return [each for each in result.findings if each["rule"] == rule]


def test_a_tool_that_refuses_every_call_warns_until_its_record_can_be_made(generate, tracker):
    server = tracker("server")
    unreached = of_rule(generate(server, "--no-sandbox"), "tool-not-reached")
    assert [each["tool"] for each in unreached] == ["get_task"]
    assert of_rule(generate(server, "--allow=create_task"), "tool-not-reached") == []


def test_a_crash_behind_a_look_up_is_found_with_the_calls_that_lead_to_it(generate, tracker):
    crashing = tracker("server", ("    return find(task_id)\n", "    return find(task_id) and os._exit(1)\n"))
    [finding] = of_rule(generate(crashing, "--allow=create_task"), "call-crashed")
    assert finding["evidence"].index("tool: create_task") < finding["evidence"].index("tool: get_task")
