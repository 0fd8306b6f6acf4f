"""A rule is declared once, beside its detector, and is found there."""

import ast
import importlib
import inspect
import subprocess
import sys

import pytest
from repos import ROOT

from mcp_lockstep.rules import DEFINED, Rule, all_rules, rule_modules


def test_every_rule_is_named_after_its_id_and_used_in_the_file_that_defines_it():
    for module in set(rule_modules().values()):
        nodes = ast.walk(ast.parse(inspect.getsource(importlib.import_module(module))))
        used = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        own = {id.upper().replace("-", "_") for id, home in rule_modules().items() if home == module}
        assert own <= used, module


def test_the_search_of_the_source_misses_no_rule():
    assert all_rules().keys() == DEFINED.keys()
    sources = (file.read_text("utf-8") for file in (ROOT / "mcp_lockstep").rglob("*.py"))
    calls = (node for text in sources for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call))
    assert sum(getattr(call.func, "id", None) == "Rule" for call in calls) == len(DEFINED)


def test_a_second_rule_cannot_take_an_id():
    with pytest.raises(ValueError, match="two rules have the id framing"):
        Rule(all_rules()["framing"].id, "warning", "Another", group="wire", why="", fix="")


def test_looking_one_rule_up_imports_no_other_group():
    script = (
        "import sys; from mcp_lockstep.rules import rule_named\n"
        "assert rule_named('stdout-noise').level == 'error'\n"
        "assert not [name for name in sys.modules if name.startswith('mcp_lockstep.checks')]"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=120).returncode == 0
