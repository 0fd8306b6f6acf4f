"""Seeded schemas, edits, respellings and values for the property tests.

Every object with `properties` declares both of NAMES, so that a value made of them has no undeclared
field, and plain `jsonschema` can judge it with no knowledge of our policy.
"""

import copy
import json

from mcp_lockstep.json_schema.structure import map_subschemas, subschemas

NAMES = ("a", "b")
PLAIN = [
    None,
    True,
    False,
    0,
    1,
    2,
    3,
    4,
    6,
    -1,
    0.5,
    1.5,
    2.5,
    "",
    "a",
    "b",
    "x",
    "ab",
    "ba",
    "0",
    "a0",
    "aaa",
    "xxxx",
]
PATTERNS = ["^a", "a$", "^[a-z]+$", "^[a-z0-9]*$", "[0-9]", "^(a|b){2}$", "^(?!a)", "^a*$", "b"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


def root_schema(random):
    # A reference is made only below a field or an item, so that recursion always moves down the value.
    return {
        "type": "object",
        "properties": {name: schema(random, 2, below=True) for name in NAMES},
        "required": random.sample(NAMES, random.randint(0, 1)),
        "$defs": {name: schema(random, 2) for name in ("one", "two")},
    }


def tagged_root(random):
    """A union whose alternatives are mostly told apart by `a`, beside a union of constants."""

    def constants():
        return {"enum": random.sample(PLAIN[:9], random.randint(1, 2))}

    def alternative():
        made = {"properties": {"a": constants(), "b": schema(random, 0)}}
        maybe = {"type": "object", "required": ["a"], "additionalProperties": False}
        return made | {key: value for key, value in maybe.items() if random.random() < 0.7}

    unions = {
        name: {random.choice(["anyOf", "oneOf"]): [make() for _ in range(random.randint(2, 5))]}
        for name, make in zip(NAMES, (alternative, constants), strict=True)
    }
    return {"type": "object", "properties": unions, "$defs": {"one": {}, "two": {}}}


def schema(random, depth, below=False):
    if below and random.random() < 0.12:
        return {"$ref": random.choice(["#/$defs/one", "#/$defs/two", "#"])}
    if random.random() < 0.04:
        return random.random() < 0.7
    json_type = random.choice([*TYPES, None] if depth else TYPES[:5])
    made = {"type": json_type} if json_type else {}
    if json_type == "object" and random.random() < 0.8:
        made["properties"] = {name: schema(random, depth - 1, below=True) for name in NAMES}
    for _ in range(random.randint(0, 3)):
        made |= keyword(random, depth, json_type, below)
    return made


def keyword(random, depth, json_type, below=False):
    def same():
        return schema(random, depth - 1, below)

    def inner():
        return schema(random, depth - 1, below=True)

    def small():
        return random.randint(0, 3)

    def fields():
        return {
            "properties": {name: inner() for name in NAMES},
            "required": random.sample(NAMES, small() % 2),
        }

    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    numbers = [
        lambda: {random.choice(bounds): random.choice([0, 1, 2, 3, 1.5])},
        lambda: {"multipleOf": random.choice([0.5, 2, 3])},
    ]
    by_type = {
        "integer": numbers,
        "number": numbers,
        "string": [
            lambda: {random.choice(["minLength", "maxLength"]): small()},
            lambda: {"pattern": random.choice(PATTERNS)},
        ],
        "array": [
            lambda: {random.choice(["items", "items", "contains", "unevaluatedItems"]): inner()},
            lambda: {"prefixItems": [inner() for _ in range(random.randint(1, 2))]},
            lambda: {random.choice(["minItems", "maxItems"]): small()},
            lambda: {"uniqueItems": True},
            lambda: {"contains": inner(), random.choice(["minContains", "maxContains"]): small()},
        ],
        "object": [
            lambda: {"required": random.sample(NAMES, random.randint(1, 2))},
            lambda: {
                random.choice(["additionalProperties", "unevaluatedProperties"]): random.choice(
                    [False, inner()]
                )
            },
            lambda: {"patternProperties": {random.choice(PATTERNS): inner()}},
            lambda: {"propertyNames": {"pattern": random.choice(PATTERNS)}},
            lambda: {random.choice(["minProperties", "maxProperties"]): small()},
            lambda: {"dependentRequired": {"a": ["b"]}},
            lambda: {"dependentSchemas": {"b": fields()}},
            lambda: {"if": fields(), random.choice(["then", "else"]): fields()},
            lambda: {random.choice(["allOf", "anyOf", "oneOf"]): [fields(), fields()]},
        ],
    }
    general = [
        lambda: {"enum": random.sample([*PLAIN, [], [1], {"a": 1}], 5)},
        lambda: {"type": random.sample(TYPES, 2)},
    ]
    if depth > 0:
        general += [
            lambda: {
                random.choice(["allOf", "anyOf", "anyOf", "oneOf"]): [
                    same() for _ in range(random.randint(2, 3))
                ]
            },
            lambda: {random.choice(["anyOf", "oneOf"]): [same(), same()]},
            lambda: {"not": same()},
            lambda: {"if": same(), "then": same(), "else": same()},
        ]
    elif json_type in ("array", "object"):
        json_type = None
    own = by_type.get(json_type)
    return random.choice(own if own and random.random() < 0.85 else general)()


def edited(random, root):
    root = copy.deepcopy(root)
    for _ in range(random.choice([1, 1, 2])):
        inner = [(pointer, each) for pointer, each in subschemas(root) if pointer]
        # Deep in a random schema, or in a definition, an edit seldom matters.
        weights = [(0.1 if pointer[0] == "$defs" else 1) / len(pointer) for pointer, _ in inner]
        _, target = random.choices(inner, weights)[0]
        removable = sorted(target.keys() - {"properties"})
        if removable and random.random() < 0.4:
            del target[random.choice(removable)]
        else:
            json_type = target.get("type")
            target |= keyword(random, 1, json_type if isinstance(json_type, str) else None)
    return root


def respelled(random, root):
    definitions = {}

    def respell(each):
        if not isinstance(each, dict):
            return each if random.random() < 0.5 else {} if each else {"not": {}}
        each = map_subschemas(each, respell)
        each = dict(random.sample(sorted(each.items()), len(each)))
        for name in filter(each.__contains__, ("anyOf", "oneOf", "allOf", "enum", "required")):
            each[name] = random.sample(each[name], len(each[name]))
        roll = random.random()
        if roll < 0.15:
            definitions[name := f"moved{len(definitions)}"] = each
            return {"$ref": f"#/$defs/{name}"}
        if roll < 0.25:
            return {random.choice(["allOf", "anyOf", "oneOf"]): [each]}
        if roll < 0.5 and isinstance(each.get("type"), list) and "anyOf" not in each:
            each["anyOf"] = [{"type": name} for name in each.pop("type")]
        elif roll < 0.5 and "enum" in each and "oneOf" not in each:
            each["oneOf"] = [{"const": value} for value in each.pop("enum")]
        elif roll < 0.5 and each.get("type") == "integer" and "minimum" not in each:
            each["minimum"] = -(2**53 - 1)
        elif roll < 0.6:
            each |= {"title": "Generated", "default": None}
        return each

    root = map_subschemas(root, respell)
    root["$defs"] |= definitions
    return root


def value(random, names=NAMES, depth=2):
    roll = random.random() if depth else 1
    if roll < 0.25:
        return [value(random, names, depth - 1) for _ in range(random.randint(0, 3))]
    if roll < 0.5:
        return {name: value(random, names, depth - 1) for name in names if random.random() < 0.5}
    return random.choice(PLAIN)


def objects(random, count, names=NAMES):
    made = ({name: value(random, names) for name in NAMES if random.random() < 0.6} for _ in range(count))
    return list({json.dumps(each): each for each in made}.values())


def pattern(random, depth=2):
    def piece():
        if random.random() < 0.2:
            return random.choice(["^", "$", r"\b", "(?<!a)", "(?<=[ab])"])
        if depth and random.random() < 0.15:
            return f"(?{random.choice('=!')}{pattern(random, depth - 1)})"
        group = f"({pattern(random, depth - 1)}|{pattern(random, depth - 1)})" if depth else "a"
        return random.choice(["a", "b", "[ab]", "[^a]", r"\w", group]) + random.choice(
            ["", "", "*", "+", "?", "{2}", "{1,3}?"]
        )

    return "".join(piece() for _ in range(random.randint(1, 3)))
