"""Large schemas of the benchmark's shapes are decided, with work that grows about as they do."""

import sys

import pytest
from contract.contracts import INTEGER, NUMBER, accepts, compare, compare_schemas, record, tool

from benchmarks.diff import QUADRATIC_SHAPES, SHAPES, one_shape
from mcp_lockstep.contract.changes import entries, schema_pair, schemas
from mcp_lockstep.findings import NO_WITNESS
from mcp_lockstep.json_schema import limits
from mcp_lockstep.json_schema.limits import Undecided
from mcp_lockstep.json_schema.solver import terms


def findings_for(shape, size, step=1):
    return compare(*({"tools": tools} for tools in one_shape(shape, size)[::step]))


@pytest.fixture
def steps_of(monkeypatch):
    """The steps that some work takes, with nothing remembered from earlier work."""
    budgets, real = [], limits.Budget
    monkeypatch.setattr(limits, "Budget", lambda steps: budgets.append(real(steps)) or budgets[-1])
    monkeypatch.setattr(terms, "MOST_REMEMBERED", 0)

    def count(work):
        budgets.clear()
        return work(), sum(each.spent for each in budgets)

    return count


@pytest.mark.parametrize("name", SHAPES)
def test_four_times_the_size_is_decided_in_about_four_times_the_steps(name, steps_of):
    usual, shape = SHAPES[name]
    size = max(usual // 8, 20) if usual >= 20 else 10
    _, few = steps_of(lambda: findings_for(shape, size))
    findings, many = steps_of(lambda: findings_for(shape, 4 * size))
    assert {finding.rule for finding in findings} == {"input-narrowed", "output-widened"}
    assert many < 6 * few


@pytest.mark.parametrize("name", SHAPES | QUADRATIC_SHAPES)
def test_each_shape_has_true_witnesses_and_is_compatible_in_reverse(name):
    usual, shape = (SHAPES | QUADRATIC_SHAPES)[name]
    size = 20 if usual >= 20 else 5
    findings = findings_for(shape, size)
    assert {finding.rule for finding in findings} == {"input-narrowed", "output-widened"}
    for finding in findings:
        assert accepts(shape(size, False), finding.witness)
        assert not accepts(shape(size, True), finding.witness)
    assert {finding.level for finding in findings_for(shape, size, step=-1)} == {"compatible"}


def test_a_break_whose_witness_is_too_large_is_still_a_break():
    _, shape = SHAPES["each definition in two required fields"]
    finding, *_ = compare_schemas(shape(40, False), shape(40, True))
    assert (finding.level, finding.witness) == ("breaking", NO_WITNESS)
    assert finding.message.endswith("now needs a whole number (the smallest witness is too large to show)")


@pytest.mark.skipif(
    sys.version_info[:2] in ((3, 12), (3, 13)), reason="these cap the depth of calls through C"
)
def test_a_long_chain_of_references_is_followed_to_its_end():
    _, shape = SHAPES["chain of $ref"]
    assert [finding.path for finding in compare_schemas(shape(2000, False), shape(2000, True))] == ["v.end"]


def test_past_the_time_limit_each_edited_schema_is_undecided_and_a_removed_tool_is_still_found(monkeypatch):
    monkeypatch.setattr(entries, "SECONDS", 0)
    old, new = ([tool(name, inputSchema=record(v=v)) for name in "ab"] for v in (NUMBER, INTEGER))
    removal, *others = compare({"tools": [*old, tool("gone")]}, {"tools": new})
    assert removal.rule == "tool-removed"
    assert [(each.rule, each.tool) for each in others] == [("comparison-undecided", name) for name in "ab"]
    assert all("the limit of 0 seconds" in each.message for each in others)


def test_past_the_step_limit_the_finding_names_it(monkeypatch):
    monkeypatch.setattr(schema_pair.BudgetShare, "steps", lambda *_: 2000)
    _, shape = QUADRATIC_SHAPES["oneOf of open objects with an optional tag"]
    [finding] = compare_schemas(shape(61, False), shape(61, True))
    assert finding.rule == "comparison-undecided"
    assert "the limit of 2,000 steps" in finding.message


def undecidable(*_):
    raise Undecided("it cannot be told")


@pytest.mark.parametrize(
    ("stage", "new", "rules"),
    [
        ("breaks", NUMBER, ["comparison-undecided"]),
        ("field_changes", NUMBER, ["comparison-undecided"]),
        ("harmless_changes", NUMBER, ["input-widened"]),
        ("harmless_changes", INTEGER | {"minimum": 0}, ["input-narrowed"]),
    ],
)
def test_only_doubt_about_a_break_leaves_a_comparison_undecided(monkeypatch, stage, new, rules):
    monkeypatch.setattr(schemas, stage, undecidable)
    assert [each.rule for each in compare_schemas(record(v=INTEGER), record(v=new))] == rules
