"""The answers that the fake upstream makes up: from an OpenAPI schema, or by varying a recorded answer."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import cycle, islice
from random import Random
from typing import Any, Final, Literal
from urllib.parse import unquote

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.documents.walk import member
from mcp_lockstep.json_schema.validation import Undecided, is_valid

_Style = Literal["full", "mixed", "required", "nulls", "empty", "long", "last page", "error"]
_VARIANTS: Final[tuple[_Style, ...]] = (
    *("full", "full", "mixed", "mixed", "mixed", "required", "nulls", "empty", "long", "error", "error"),
)
# Past these limits only what is required is made.
_DEEPEST: Final = 6
_MOST_VALUES: Final = 1000
_LIMITS: Final = re.compile(r"pattern|m(?:in|ax)(?:Length|imum)|exclusive\w+|multipleOf")
# Times lie in the past, so that none is taken for a reading of the clock.
_FORMATS: Final = {
    "date-time|_at$|[a-z]At$": "2020-0{digit}-1{digit}T1{digit}:30:00Z",
    "^date$|_date$": "2020-0{digit}-1{digit}",
    "^time$": "1{digit}:30:00Z",
    "email$": "user{number}@example.com",
    "(?i)ur[il](?:-.*)?$": "https://example.com/{name}/{number}",
    "^uuid$": "00000000-0000-4000-8000-000000000{number}",
    "^(?:byte|base64)$": "dGV4dCB{digit}",
    "^ipv4$": "192.0.2.{digit}",
    "^hostname$": "host{number}.example.com",
    "(?i)(?:id|key|slug|sha|login|cursor|token)s?$": "{name}{number}",
}
# As in `a.get("x")`, `"x" in a`, `a.x ?? b`, `a.x?.y`, `if (a.x)` and `x: z.string().optional()`.
_MAY_BE_MISSING: Final = re.compile(
    r"""\.get\(["'](\w+)|["'](\w+)["'] (?:not )?in |\.(\w+) ?(?:\?|\|\||&&)|if \(!?[\w.]+\.(\w+)\)"""
    r"|\b(\w+): z\..{,80}\.(?:optional|nullish)\(\)"
)
_COMPARED: Final = re.compile(r"""\b(\w+)["']?[\])]? ?[!=]==? ?["'](\w[\w -]{,30})["']""")
# Text with a space is no id, date or address, so a server that parses those still gets proper ones.
_PROSE: Final = re.compile(r"(?s)(?!.*\d:\d\d).*[^\W\d] .*")
_ERRORS: Final = {400: "Bad Request", 401: "Unauthorized", 403: "Forbidden", 404: "Not Found"}


@dataclass(frozen=True)
class FieldsInCode:
    """What a server's source says of the fields that it may read in an answer."""

    named: Collection[str] = ()
    """Every word of the source. With none, the source is unknown."""
    optional: Collection[str] = ()
    compared: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each field, the texts that the code tests it for."""

    @classmethod
    def of(cls, old: str, new: str) -> "FieldsInCode":
        """Only the old source says what the API may answer. The new one may read further fields."""
        compared = defaultdict(list)
        for name, text in dict.fromkeys(_COMPARED.findall(old)):
            compared[name].append(text)
        optional = {"".join(groups) for groups in _MAY_BE_MISSING.findall(old)}
        return cls(set(re.findall(r"\w+", f"{old} {new}")), optional, dict(compared))


@dataclass(frozen=True)
class Variant:
    """Decides the made-up answers to one call. With no seed they are plain successes."""

    seed: str = ""
    code: FieldsInCode = FieldsInCode()
    keys: Sequence[str] = ()
    """The ids among the call's arguments. An API that answers with a map has these as its keys."""

    def of(self, part: str) -> "Variant":
        return replace(self, seed=self.seed and f"{self.seed} {part}")


def varied_reply(reply: ScriptedReply, variant: Variant) -> ScriptedReply:
    """A recording shows one answer of many. Each value keeps its type, so the API could give these too."""
    chance = Random(variant.seed)
    style = chance.choice(("full", "full", "mixed", *_VARIANTS)) if variant.seed else "full"
    if style == "error":
        status = chance.choice((404, *_ERRORS))
        return ScriptedReply(status, {"message": _ERRORS[status]})
    return replace(reply, body=_Varier(style, chance, variant.code).value(reply.body, "", is_inner=False))


@dataclass(frozen=True)
class _Varier:
    style: _Style
    chance: Random
    code: FieldsInCode

    def value(self, value: Any, name: str, *, is_inner: bool) -> Any:
        """`is_inner` says that the value stands in a list."""
        if isinstance(value, Mapping):
            kept = (key for key in value if not self._leaves_out(key))
            return {key: self.value(value[key], key, is_inner=is_inner) for key in kept}
        if isinstance(value, list):
            elements = islice(cycle(value), self._length(value, is_inner=is_inner))
            return [self.value(element, name, is_inner=True) for element in elements]
        share = {"mixed": 0.2, "nulls": 0.6, "long": float(is_inner)}.get(self.style, 0)
        return self._other(value, name) if name and self.chance.random() < share else value

    def _leaves_out(self, name: str) -> bool:
        share = {"required": 0.7, "mixed": 0.2}.get(self.style, 0)
        return name in self.code.optional and self.chance.random() < share

    def _length(self, elements: list[Any], *, is_inner: bool) -> int:
        if len({type(element) for element in elements}) > 1 or float in map(type, elements):
            return len(elements)  # Such as a line's number and its text, or a point.
        if self.style == "mixed":
            return self.chance.choice((0, 1, len(elements), len(elements), len(elements) + 1))
        longest = max(len(elements), 2 if is_inner else 12)
        return 0 if self.style == "empty" else longest if self.style == "long" else len(elements)

    def _other(self, value: Any, name: str) -> Any:
        number, is_long = self.chance.randrange(2, 100), self.style == "long"
        if isinstance(value, bool):
            return value if is_long else not value
        if isinstance(value, int | float):
            return value + number if is_long or name.lower().endswith("id") or number % 2 else type(value)()
        if isinstance(value, str) and name in self.code.compared and not is_long:
            return self.chance.choice([*self.code.compared[name], "OTHER" if value.isupper() else "other"])
        if isinstance(value, str) and _PROSE.fullmatch(value):
            endings = (f" {number}", ", and more" * 60, f" <b>{number}</b> & \u00e9\nand a second line")
            return value + self.chance.choice(endings) if is_long or number % 4 else ""
        return value


def followed(node: Any, document: Any, steps: int = 20) -> Any:
    """What a reference leads to, with the keys beside it. Anything else stays as it is."""
    while steps and isinstance(node, dict) and isinstance(node.get("$ref"), str):
        target, steps = document, steps - 1
        for part in unquote(node["$ref"]).split("/")[1:]:
            target = target[
                int(part) if isinstance(target, list) else part.replace("~1", "/").replace("~0", "~")
            ]
        beside = {key: value for key, value in node.items() if key != "$ref"}
        node = {**target, **beside} if beside and isinstance(target, dict) else target
    return node


def made_up_reply(
    responses: Mapping[str, Any], document: Any, variant: Variant, repeats: int
) -> ScriptedReply:
    """With no seed, a success with every field. A call that asks for one path again nears the last page."""
    seed = variant.seed
    chance = Random(seed)
    first = chance.choice(_VARIANTS) if seed else "full"
    style: _Style = "last page" if repeats > 1 else "mixed" if repeats and seed else first
    errors = sorted(key for key in responses if re.fullmatch(r"[45]..|default", key))
    successes = sorted(key for key in responses if key.startswith("2")) or ["default"]
    if style == "error" and (errors := [key for key in errors if key not in successes]):
        key = chance.choice(errors)
        status = int(key.upper().replace("XX", "00").replace("DEFAULT", "400"))
    else:
        key = chance.choice(successes) if style == "mixed" else successes[0]
        status = int(key) if key.isdecimal() else 200
    content = member(followed(responses.get(key), document), "content")
    media = next((name for name in content if "json" in name or name == "*/*"), next(iter(content), ""))
    described = member(content, media)
    if "schema" in described:
        page = replace(variant, seed=f"{seed} {repeats}")
        maker = _ValueMaker(document, page, "full" if style == "error" else style, status)
        body = maker.value(described["schema"], ())
    else:
        examples = (example.get("value", {}) for example in member(described, "examples").values())
        body = described.get("example", next(examples, {}))
    headers = {"retry-after": "0"} if status in (429, 503) else {}
    if media and isinstance(body, str):
        headers["content-type"] = media.replace("*/*", "text/plain")
    return ScriptedReply(
        status, json.dumps(body) if "json" in media and isinstance(body, str) else body, headers
    )


class _ValueMaker:
    """Each value depends on the seed and on its place, so that a server which reads the wrong one shows."""

    def __init__(self, document: Any, variant: Variant, style: _Style, status: int) -> None:
        self._document, self._seed, self._style, self._failed = document, variant.seed, style, status >= 400
        self._code, self._keys, self._count = variant.code, variant.keys, 0

    def value(self, written: Any, at: tuple[str | int, ...]) -> Any:
        self._count += 1
        chance = Random(f"{self._seed} {at}")
        schema = self._flat(written, chance)
        types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
        is_nullable = schema.get("nullable") is True or "null" in types
        wants_null = self._style in ("nulls", "last page") or (
            self._style == "mixed" and chance.random() < 0.3
        )
        is_endless = len(at) > 3 * _DEEPEST or self._count > 50 * _MOST_VALUES
        if types == ["null"] or is_endless or (is_nullable and wants_null and at):
            return None
        if "const" in schema:
            return schema["const"]
        if isinstance(listed := schema.get("enum"), list) and listed:
            return listed[0] if self._style == "full" else chance.choice(listed)
        if "array" in types or "items" in schema:
            return [
                self.value(schema.get("items"), (*at, index)) for index in range(self._length(schema, at))
            ]
        if "object" in types or (types == [None] and (schema["properties"] or not at)):
            return self._object(schema, at, chance)
        name = next((part for part in reversed(at) if isinstance(part, str)), "text")
        return self._scalar(schema, types, name, chance)

    def _flat(self, written: Any, chance: Random, depth: int = 0) -> dict[str, Any]:
        """The schema with its `allOf`, and one of its alternatives, merged into it."""
        schema = followed(written, self._document)
        schema = schema if isinstance(schema, dict) and depth < _DEEPEST else {}
        parts = [self._flat(part, chance, depth + 1) for part in schema.get("allOf", ())]
        choices = [
            self._flat(part, chance, depth + 1) for part in schema.get("oneOf") or schema.get("anyOf") or ()
        ]
        if others := [choice for choice in choices if choice.get("type") != "null"]:
            chosen = others[0] if self._style == "full" else chance.choice(others)
            parts.append(chosen | ({"nullable": True} if others != choices else {}))
        flat: dict[str, Any] = {"properties": {}, "required": []}
        for part in (*parts, schema):
            required = part["required"] if isinstance(part.get("required"), list) else []
            both = {"properties": flat["properties"] | member(part, "properties")}
            flat |= part | both | {"required": [*flat["required"], *required]}
        return flat

    def _is_enough(self, at: tuple[str | int, ...]) -> bool:
        """Fields that the server's code names go deeper, since only they can show a change in that code."""
        names = [part for part in at if isinstance(part, str)]
        is_read = names[2:] and all(name in self._code.named for name in names[2:])
        return len(names if is_read else at) >= _DEEPEST or (self._count > _MOST_VALUES and len(at) > 2)

    def _length(self, schema: Mapping[str, Any], at: tuple[str | int, ...]) -> int:
        is_inner = any(isinstance(part, int) for part in at)
        if self._style in ("empty", "last page") or self._is_enough(at):
            length = 0
        elif self._style == "mixed":
            length = Random(f"{self._seed} {at} length").randrange(4)
        else:
            length = 2 if is_inner else 12 if self._style == "long" else 3
        return int(max(min(length, schema.get("maxItems", length)), schema.get("minItems", 0)))

    def _object(self, schema: Mapping[str, Any], at: tuple[str | int, ...], chance: Random) -> dict[str, Any]:
        others = member(schema, "additionalProperties")
        fields = schema["properties"] or dict.fromkeys(
            (*self._keys, "first", "second") if others else (), others
        )
        made = {}
        fields = dict.fromkeys(schema["required"]) | fields
        # In a tree, a node gets its own fields before its children use up the values.
        for name, part in sorted(fields.items(), key=lambda pair: pair[0] in at):
            left_out = (
                self._style == "required"
                or self._is_enough(at)
                or (len(at) > 3 and self._code.named and name not in self._code.named and not others)
                or (self._style == "mixed" and chance.random() < 0.25)
                or (self._style == "last page" and re.search(r"(?i)next|cursor|token|after|offset", name))
                or (not self._failed and re.fullmatch(r"(?i)err(?:ors?)?(?:_?(?:code|message))?", name))
            )
            is_secret = isinstance(part, dict) and part.get("writeOnly")
            if not is_secret and (name in schema["required"] or not left_out):
                made[name] = self.value(part, (*at, name))
        return made

    def _scalar(self, schema: Mapping[str, Any], types: list[Any], name: str, chance: Random) -> Any:
        number = chance.randrange(100, 1000)
        is_special = self._style == "mixed" and chance.random() < 0.3 and not name.lower().endswith("id")
        value: Any
        if "boolean" in types:
            if name in ("ok", "success"):
                return not self._failed
            return self._style == "full" or (self._style != "last page" and number % 2 == 0)
        if "integer" in types or "number" in types:
            is_zero = self._style in ("empty", "last page") and not name.lower().endswith("id")
            value = 0 if is_zero else number if "integer" in types else number + 0.625
            value = chance.choice((0, 1, 2 if "integer" in types else 0.5)) if is_special else value
        elif is_special and name in self._code.compared:
            value = chance.choice(self._code.compared[name])
        elif isinstance(schema.get("example"), str) and self._style in ("full", "required"):
            return schema["example"]
        else:
            labels = (str(schema.get("format")), name)
            forms = (form for label in labels for key, form in _FORMATS.items() if re.search(key, label))
            words = "The {name} {number}" + (", and more" * 60 if self._style == "long" else "")
            value = next(forms, words).format(name=name, number=number, digit=number % 9 + 1)
        limits = {key: limit for key, limit in schema.items() if _LIMITS.fullmatch(key)}
        return _within(json.dumps(limits | {"type": types[0] or "string"}), value) if limits else value


def _within(limits: str, value: Any) -> Any:
    """The value if it keeps to the schema's limits, or else one that does."""
    try:
        if is_valid(json.loads(limits), value):
            return value
    except Undecided:
        return value
    return Random(str(value)).choice(_samples(limits) or [value])


@lru_cache(maxsize=256)
def _samples(limits: str) -> list[Any]:
    from mcp_lockstep.json_schema.samples import valid_samples

    return [sample.value for sample in valid_samples(json.loads(limits)) if len(str(sample.value)) < 1000]
