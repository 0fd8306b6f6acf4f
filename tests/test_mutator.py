"""The mutants that the benchmark of `compare` makes, and how it scores them."""

import ast
import json
import textwrap

import pytest

from benchmarks.reach.mutator import drawn, mutants_of, read_source
from benchmarks.reach.trials import Cost, Result, proper_answers

PYTHON = '''
    LIMIT = 1 + 2

    def register(server):
        server.ready = True

        @server.tool(name="größe")
        def size(text: str, most: int = 5) -> str:
            """A description."""
            logger.info("got %s", text == "")
            if len("é🙂") < most and text.strip():
                raise ValueError("wording")
            return most + 1
'''
JAVASCRIPT = """
    const limit = 1 + 2;
    function size(text, most) {
        console.error("got", text === "");
        const tool = { inputSchema: { type: "object" }, shape: z.string().max(5) };
        if ("é🙂".length < most && text?.trim())
            throw new Error("wording");
        return most + 1;
    }
"""


def mutated_lines(file, source):
    """Each mutant's operator and changed line."""
    file.write_bytes(source.encode())
    return {
        (mutant.edit.operator, mutant.applied_to(read_source(file)).splitlines()[mutant.line - 1].strip())
        for mutant in mutants_of(file.parent, [file.name])
    }


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_python_is_mutated_in_handlers_and_not_in_logging_schemas_or_start_up(tmp_path, line_end):
    assert mutated_lines(tmp_path / "server.py", textwrap.dedent(PYTHON).replace("\n", line_end)) == {
        ("negated-condition", 'if not (len("é🙂") < most and text.strip()):'),
        ("boolean", 'if len("é🙂") < most or text.strip():'),
        ("boundary", 'if len("é🙂") <= most and text.strip():'),
        ("string", 'if len("é🙂X") < most and text.strip():'),
        ("removed-call", 'if len("é🙂") < most and text:'),
        ("dropped-statement", "pass"),
        ("arithmetic", "return most - 1"),
        ("constant", "return most + 2"),
    }


@pytest.mark.slow
def test_javascript_is_mutated_in_handlers_and_not_in_logging_schemas_or_start_up(tmp_path):
    assert mutated_lines(tmp_path / "server.js", JAVASCRIPT) == {
        ("negated-condition", 'if (!("é🙂".length < most && text?.trim()))'),
        ("boolean", 'if ("é🙂".length < most || text?.trim())'),
        ("boundary", 'if ("é🙂".length <= most && text?.trim())'),
        ("string", 'if ("é🙂X".length < most && text?.trim())'),
        ("removed-call", 'if ("é🙂".length < most && text)'),
        ("dropped-statement", ";"),
        ("arithmetic", "return most - 1;"),
        ("constant", "return most + 2;"),
    }


def test_a_draw_repeats_takes_each_line_once_and_keeps_to_the_named_lines(tmp_path):
    source = "def handler(x):\n" + "".join(f"    x.add(x == {number})\n" for number in range(40))
    (tmp_path / "server.py").write_text(source)
    mutants = mutants_of(tmp_path, ["*.py:11-30"])
    order = drawn(mutants, "one")
    assert order == drawn(reversed(mutants), "one") != drawn(mutants, "two")
    assert sorted(mutant.line for mutant in order) == list(range(11, 31))
    assert {mutant.edit.operator for mutant in order[:3]} == {"comparison", "constant", "dropped-statement"}
    assert all(
        ast.dump(ast.parse(mutant.applied_to(source))) != ast.dump(ast.parse(source)) for mutant in order
    )


def result(exit_code, *findings, **reach):
    return Result("trial", exit_code, Cost(), {"findings": list(findings), "reach": reach})


CHANGED = {"rule": "result-changed", "level": "review", "tool": "add", "evidence": "a case"}
NOT_ENTERED = {"rule": "change-not-reached", "level": "error", "evidence": "a case to fill in"}


@pytest.mark.parametrize(
    ("mutant", "exact_copy", "outcome"),
    [
        (result(1, CHANGED), result(0), "found"),
        (result(1, CHANGED), result(1, CHANGED), "red for another cause"),
        (result(1, {**CHANGED, "evidence": ""}), None, "red for another cause"),
        (result(1, NOT_ENTERED), None, "function not reached"),
        (result(0, changed_lines=1, changed_lines_reached=0), None, "line not reached"),
        (result(0, changed_lines=1, changed_lines_reached=1), None, "green"),
        (Result("trial", 2, Cost()), None, "no report"),
    ],
)
def test_a_mutant_is_found_only_by_a_finding_of_its_own_with_a_call(mutant, exact_copy, outcome):
    assert mutant.outcome(exact_copy) == outcome


def test_a_tool_counts_only_with_an_answer_that_is_no_refusal():
    results = {
        "answers": {"content": [{"type": "text", "text": "4"}], "tools": []},
        "fails": {"content": [{"type": "text", "text": "4"}], "isError": True},
        "refuses": {"content": [{"type": "text", "text": "No such page"}]},
    }
    messages = [("<", {"id": 0, "result": {"tools": [{"name": name} for name in (*results, "uncalled")]}})]
    for name, answer in results.items():
        messages.append((">", {"id": name, "method": "tools/call", "params": {"name": name}}))
        messages.append(("<", {"id": name, "result": answer}))
    trace = [f"[old legacy stdio #1] {direction} {json.dumps(message)}" for direction, message in messages]
    answers = proper_answers(["compare: 3 calls", *trace], refusal="^No such")
    assert answers == {"answers": "4", "fails": None, "refuses": None, "uncalled": None}
