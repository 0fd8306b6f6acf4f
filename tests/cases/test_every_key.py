"""Every key of our formats, with a typo and with each empty value, is refused or can fail.

The schemas drive the walk: a new key fails here until the full examples use it.
"""

import copy
import json

import pytest
import yaml
from repos import ROOT

from mcp_lockstep.agent.scenario import load_scenarios
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.cases.matchers import MATCHERS, differences
from mcp_lockstep.config import load_config
from mcp_lockstep.documents import parse, spell
from mcp_lockstep.documents.validate import load_schema
from mcp_lockstep.errors import InputError

EMPTY = ["", [], {}, None]
FULL = yaml.safe_load((ROOT / "tests/cases/every_key.yml").read_text())
SHAPES = load_schema("answers")["$defs"]
LOAD = {"case": load_cases, "scenario": load_scenarios, "lockstep": load_config}

# The empty values that a format takes, by the key that holds them.
NO_CHANGE = {  # As if the key were left out.
    "[]": "setup overrides replies approve deny never waivers allow scopes expected_failures connect read",
    "{}": "files arguments capture when headers env "
    "limits tools prompts resources generate rules identities claims conformance smoke sandbox _meta",
}
MEANINGFUL = {
    '""': "text log body method host path query form headers value",  # Empty text, to send or to expect.
    "[]": "calls only requests notifications roots body query form",
    "{}": "expect error code text log requests effects open upstream http body query form "
    "notifications elicitation sampling roots content compare",
    "null": "body query form",
}


def typo(key):
    """The key with two unlike letters swapped."""
    at = next(index for index in (1, 0) if key[index + 1 : index + 2] not in ("", key[index]))
    return key[:at] + key[at + 1] + key[at] + key[at + 2 :]


def branches(schema, name):
    """The schema and each that applies in its place, with the name of its file."""
    if isinstance(schema, dict):
        yield schema, name
        for inner in [*schema.get("allOf", ()), schema.get("then"), schema.get("else")]:
            yield from branches(inner, name)
        if "$ref" in schema:
            file, _, path = schema["$ref"].partition("#/")
            name = file.removesuffix(".schema.json") or name
            target = load_schema(name)
            for part in path.split("/"):
                target = target[part]
            yield from branches(target, name)


def declared_keys(schema, name):
    """Each key that the schema declares at any depth, as the id of its own schema."""
    for each, file in branches(schema, name):
        for key, inner in each.get("properties", {}).items():
            yield id(inner), key
        for inner in [
            *each.get("properties", {}).values(),
            each.get("items"),
            each.get("additionalProperties"),
        ]:
            yield from declared_keys(inner, file)


def used_keys(value, schema, name, at=()):
    for each, file in branches(schema, name):
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from used_keys(item, each.get("items"), file, (*at, index))
        for key, item in value.items() if isinstance(value, dict) else ():
            inner = each.get("properties", {}).get(key)
            if inner is not None:
                yield (id(inner), key), (*at, key), each.get("additionalProperties") is False
            yield from used_keys(
                item, each.get("additionalProperties") if inner is None else inner, file, (*at, key)
            )


def places(name):
    """One place in the full example for each key, and whether its object is closed."""
    return {key: (at, closed) for key, at, closed in used_keys(FULL[name], load_schema(name), name)}


def edited(data, at, key, value):
    data = json.loads(json.dumps(data))
    owner = data
    for part in at[:-1]:
        owner = owner[part]
    old = owner.pop(at[-1])
    owner[key] = old if value is ... else copy.copy(value)
    return data


def shape_paths(shape, wrap=lambda inner: inner):
    """Each value whose shape is known, with a function that expects something of it."""
    shape = SHAPES[shape["$ref"].rpartition("/")[2]] if "$ref" in shape else shape
    if "type" in shape:
        yield shape, wrap
    if "items" in shape:
        yield from shape_paths(shape["items"], lambda inner: wrap({"contains": [inner]}))
    for key, field in shape.get("properties", {}).items():
        yield from shape_paths(field, lambda inner, key=key: wrap({key: inner}))


def step(shape_name, expected):
    if shape_name == "observed":
        return {"tool": "a", "observe": expected}
    return {"tool" if shape_name == "refusal" else shape_name: "a", "expect": expected}


def well_formed(shape, size):
    """An answer that a server could give, with texts and lists of this size."""
    shape = SHAPES[shape["$ref"].rpartition("/")[2]] if "$ref" in shape else shape
    if shape.get("type") == "object":
        fields = shape["properties"].items()
        return {
            key: well_formed(each, size) for key, each in fields if size or key in shape.get("required", ())
        }
    if shape.get("type") == "array":
        return [well_formed(shape["items"], size)] * size
    return {"boolean": bool(size), "integer": size, "number": size}.get(shape.get("type"), "x" * size)


def negated_typos():
    for name in ("tool", "prompt", "resource", "refusal", "observed"):
        for shape, wrap in list(shape_paths(SHAPES[name]))[name in ("refusal", "observed") :]:
            if shape["type"] == "boolean":
                continue  # `isError` takes no matchers.
            for key in [*shape.get("properties", ()), *MATCHERS]:
                yield step(name, wrap({"not": {typo(key): "x"}})), key


def empty_matchers():
    for name in ("tool", "refusal", "observed"):
        for _, wrap in list(shape_paths(SHAPES[name]))[name != "tool" :]:
            for matcher in MATCHERS:
                for empty in EMPTY:
                    yield name, wrap({matcher: empty})
                    yield name, wrap({"not": {matcher: empty}})


@pytest.fixture
def refusals(tmp_path):
    """For each document, the message that refuses it, or None."""

    def load(name, documents):
        paths = [tmp_path / f"{index}.json" for index in range(len(documents))]
        messages = []
        for path, data in zip(paths, documents, strict=True):
            path.write_text(json.dumps(data, indent=0))
            try:
                LOAD[name](path)
                messages.append(None)
            except InputError as error:
                messages.append(str(error))
        return messages

    return load


@pytest.mark.parametrize("name", LOAD)
def test_the_full_example_is_valid_and_uses_every_key(refusals, name):
    assert refusals(name, [FULL[name]]) == [None]
    unused = set(declared_keys(load_schema(name), name)) - places(name).keys()
    assert {key for _, key in unused} == set()


@pytest.mark.parametrize("name", LOAD)
def test_a_misspelt_key_is_refused_with_its_line_and_spelling(refusals, name):
    closed = [at for at, is_closed in places(name).values() if is_closed]
    documents = [edited(FULL[name], at, typo(at[-1]), ...) for at in closed]
    for at, data, message in zip(closed, documents, refusals(name, documents), strict=True):
        wrong = [*at[:-1], typo(at[-1])]
        line = parse(json.dumps(data, indent=0).encode(), "f.json").line(wrong)
        assert f":{line}: {spell(wrong)}: unknown key; did you mean '{at[-1]}'?" in message


@pytest.mark.parametrize("name", LOAD)
def test_an_empty_value_is_refused_unless_it_has_a_meaning(refusals, name):
    edits = [(at, empty) for at, _ in places(name).values() for empty in EMPTY]
    answers = refusals(name, [edited(FULL[name], at, at[-1], empty) for at, empty in edits])
    taken = {
        (at[-1], json.dumps(empty)) for (at, empty), said in zip(edits, answers, strict=True) if not said
    }
    known = {
        (key, empty)
        for table in (NO_CHANGE, MEANINGFUL)
        for empty, keys in table.items()
        for key in keys.split()
    }
    assert taken - known == set()


def test_a_typo_under_not_is_refused_at_every_depth(refusals):
    cases, keys = zip(*negated_typos(), strict=True)
    for case, key, message in zip(cases, keys, refusals("case", cases), strict=True):
        assert f"did you mean '{key}'?" in (message or ""), case


def test_an_empty_matcher_is_refused_or_can_fail(refusals):
    expectations = list(empty_matchers())
    answers = refusals("case", [step(*each) for each in expectations])
    infallible = [
        expected
        for (name, expected), said in zip(expectations, answers, strict=True)
        if not said and not any(differences(expected, well_formed(SHAPES[name], size)) for size in (0, 1))
    ]
    assert infallible == []
