import json
import re

import pytest

from docs.generate_rules import PAGE, page
from mcp_lockstep.rules import all_rules, rules_by_group

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_a_rule_is_explained_with_its_hosts_fix_and_source(lockstep):
    rule = all_rules()["host-array-without-items"]
    outcome = lockstep("explain", rule.id)
    assert outcome.code == 0
    for text in (rule.summary, rule.why, rule.fix, rule.source, "Refused by: VS Code"):
        assert text in " ".join(outcome.out.split())


def test_a_misspelt_rule_gets_a_suggestion(lockstep):
    outcome = lockstep("explain", "shema-invalid")
    assert outcome.code == 2
    assert "did you mean 'schema-invalid'?" in outcome.err
    assert "lists them all" in lockstep("explain", "zzz").err


def test_without_a_rule_all_are_listed(lockstep):
    assert set(all_rules()) <= set(lockstep("explain").out.split())
    assert [rule["id"] for rule in json.loads(lockstep("explain", "--format", "json").out)["rules"]] == [
        *all_rules()
    ]


def test_ids_are_unique_and_in_kebab_case():
    ids = [rule.id for rules in rules_by_group().values() for rule in rules]
    assert sorted(ids) == sorted(set(ids))
    assert [each for each in ids if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", each)] == []


def test_the_manual_lists_the_current_rules():
    assert PAGE.read_text(encoding="utf-8") == page(), "run `python -m docs.generate_rules`"
