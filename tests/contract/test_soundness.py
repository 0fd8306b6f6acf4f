"""Properties over generated schemas. LOCKSTEP_EXAMPLES=20000 makes it a long run."""

import os
import re
from itertools import product
from random import Random

import jsonschema_rs
import pytest
from contract.contracts import accepts, compare_schemas

from contract import random_schemas
from mcp_lockstep.findings import NO_WITNESS
from mcp_lockstep.json_schema import structure
from mcp_lockstep.json_schema.limits import budget
from mcp_lockstep.json_schema.samples import invalid_samples, valid_samples
from mcp_lockstep.json_schema.solver import terms
from mcp_lockstep.json_schema.solver.automata import shortest_match
from mcp_lockstep.json_schema.solver.fitting import NONE
from mcp_lockstep.json_schema.solver.search import Solver
from mcp_lockstep.json_schema.solver.terms import not_
from mcp_lockstep.json_schema.solver.translate import translate
from mcp_lockstep.json_schema.validation import Undecided

EXAMPLES = int(os.environ.get("LOCKSTEP_EXAMPLES", "250"))
VALUES = random_schemas.objects(Random(0), 3000)
WITH_STRANGERS = random_schemas.objects(Random(0), 3000, names=("a", "b", "x0"))


@pytest.fixture(params=["plain", "indexed"])
def _either_way(request, monkeypatch):
    """The generated schemas are small, so the code for wide unions is only reached if all count as wide."""
    if request.param == "indexed":
        monkeypatch.setattr(structure, "NARROW", 1)
    monkeypatch.setattr(terms, "MOST_REMEMBERED", 0)
    terms.trim_caches()


def counterexample(source, target, values):
    """Sifted by the fast validator, and judged by `jsonschema`."""
    fits, also_fits = (jsonschema_rs.validator_for(schema).is_valid for schema in (source, target))
    suspects = (value for value in values if fits(value) and not also_fits(value))
    return next((value for value in suspects if accepts(source, value) and not accepts(target, value)), None)


def pairs():
    for seed in range(EXAMPLES):
        random = Random(seed)
        old = (random_schemas.tagged_root if seed % 4 == 1 else random_schemas.root_schema)(random)
        new = random_schemas.edited(random, old)
        yield seed, old, random_schemas.respelled(random, new) if seed % 3 == 0 else new


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_schema_equals_itself_and_its_respellings(side):
    for seed in range(EXAMPLES):
        random = Random(seed)
        schema = random_schemas.root_schema(random)
        assert compare_schemas(schema, schema, side) == [], seed
        assert compare_schemas(schema, random_schemas.respelled(random, schema), side) == [], seed


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("side", ["input", "output"])
def test_every_witness_holds_and_nothing_harmless_has_a_counterexample(side):
    broken = harmless = undecided = 0
    for seed, old, new in pairs():
        source, target = (old, new) if side == "input" else (new, old)
        findings = compare_schemas(old, new, side)
        for finding in findings:
            if finding.rule in ("input-narrowed", "output-widened") or finding.witness is not NO_WITNESS:
                assert accepts(source, finding.witness), seed
                assert not accepts(target, finding.witness), seed
        if any(finding.level == "breaking" for finding in findings):
            broken += 1
        elif any(finding.rule == "comparison-undecided" for finding in findings):
            undecided += 1
        else:
            harmless += 1
            assert counterexample(source, target, VALUES) is None, seed
            assert findings or counterexample(target, source, VALUES) is None, seed
    assert min(broken, harmless) > EXAMPLES / 10
    assert undecided <= EXAMPLES / 100


@pytest.mark.usefixtures("_either_way")
def test_the_solver_is_right_even_about_undeclared_fields():
    proofs = 0
    for seed, old, new in pairs():
        try:
            with budget():
                example = Solver().find(translate(old), not_(translate(new)))
        except Undecided:
            continue
        if example is NONE:
            proofs += 1
            assert counterexample(old, new, WITH_STRANGERS) is None, seed
        else:
            assert accepts(old, example), seed
            assert not accepts(new, example), seed
    assert proofs > EXAMPLES / 10


def test_samples_are_what_they_claim_and_exist_where_any_value_does():
    for seed in range(EXAMPLES // 5):
        schema = random_schemas.root_schema(Random(seed))
        valid = [sample.value for sample in valid_samples(schema)]
        assert all(accepts(schema, value) for value in valid), seed
        assert not any(accepts(schema, sample.value) for sample in invalid_samples(schema)), seed
        assert valid or counterexample(schema, False, VALUES) is None, seed


def test_the_search_over_patterns_agrees_with_trying_every_short_text():
    texts = ["".join(letters) for length in range(5) for letters in product("ab-x", repeat=length)]
    for seed in range(EXAMPLES):
        random = Random(seed)
        wanted, barred = random_schemas.pattern(random), random_schemas.pattern(random)
        with budget():
            found = shortest_match([wanted], [barred], 1, 4)
        suspects = texts[1:] if found is None else [found]
        fitting = [text for text in suspects if re.search(wanted, text) and not re.search(barred, text)]
        assert fitting == ([] if found is None else [found]), seed
