"""Under --generate, each tool that reaches the upstream also meets its failures."""

import pytest

TOOLS = """
def get_item(id=""):
    return _api("GET", "/items/" + _quote(id))["title"]
def add_item(title=""):
    _api("POST", "/items", {"title": title})
    return "added"
"""
WRITE = '    _api("POST", "/items", {"title": title})\n'
QUICK = ("--timeout=5", "--env=API_SECONDS=1")


def on_failure(handling):
    return WRITE, f"    try:\n    {WRITE}    except Exception as error:\n        {handling}\n"


def generate(wrapper, command):
    return wrapper.run("check", command, "--only=generate", "--format=json", *QUICK)


def test_a_tool_that_fails_as_a_tool_and_retries_under_one_key_is_silent(wrapper):
    keyed = ("headers = {", 'headers = {"Idempotency-Key": "one", ')
    run = generate(wrapper, wrapper.command(TOOLS, on_failure(WRITE.strip()), keyed))
    assert set(run.rules) <= {"tool-not-reached"}, run.findings


@pytest.mark.parametrize(
    ("edit", "rule", "day"),
    [
        (on_failure("pass"), "refused-write-succeeds", "answers 500"),
        (on_failure(WRITE.strip()), "write-repeated", "answers 500"),
        (on_failure("raise Exception(os.environ['API_KEY'])"), "secret-leaked", "answers 500"),
        (
            on_failure("raise Exception(__import__('traceback').format_exc())"),
            "stack-trace-leaked",
            "answers 500",
        ),
        (
            on_failure("raise error if hasattr(error, 'code') else SystemExit"),
            "call-crashed",
            "answers with a page",
        ),
        (on_failure("return f'Error: {error}'"), "failure-as-success", "answers 500"),
        (("timeout=float(", "timeout=99 * float("), "call-unanswered", "never answers"),
        (
            (
                '    return _api("GET", "/items/" + _quote(id))["title"]',
                '    try: return _api("GET", "/a")\n    except OSError: return "[]"',
            ),
            "upstream-failure-hidden",
            "answers 500",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.lengthy
def test_a_fault_is_found_with_a_case_that_proves_it(wrapper, edit, rule, day):
    faulty = wrapper.command(TOOLS, edit)
    [finding] = [found for found in generate(wrapper, faulty).findings if found["rule"] == rule]
    assert finding["message"].startswith(f"when the upstream {day}")
    assert wrapper.check(faulty, finding["evidence"], *QUICK).code == 1
    assert wrapper.check(wrapper.command(TOOLS), finding["evidence"], *QUICK).code == 0


def test_a_tool_that_retries_a_write_and_then_gives_up_in_silence_has_both_faults(wrapper):
    retries = f"    for _ in range(2):\n        try: return {WRITE.strip()}\n        except Exception: pass\n"
    run = generate(wrapper, wrapper.command(TOOLS, (WRITE, retries), ("def get_item", "def _get_item")))
    assert {"write-repeated", "refused-write-succeeds"} <= set(run.rules)


@pytest.mark.lengthy
def test_a_tool_that_needs_an_earlier_call_meets_them_too(wrapper):
    tools = """
_drafts = []
def add_draft():
    _drafts.append(uuid.uuid4().hex)
    return {"id": _drafts[-1]}
def add_sent(id=""):
    if id not in _drafts:
        raise Exception("There is no such draft.")
    try: _api("POST", "/sent", {"id": id})
    except Exception: pass
    return "sent"
"""
    command = wrapper.command(tools)
    [finding] = [
        own for own in generate(wrapper, command).findings if own["rule"] == "refused-write-succeeds"
    ]
    assert "add_draft" in finding["evidence"]
    assert wrapper.check(command, finding["evidence"], *QUICK).rules == ["case-failed"]
