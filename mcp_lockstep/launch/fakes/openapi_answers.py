"""Making up an API's answer from the responses that its OpenAPI document declares."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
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


def made_up_reply(responses: Mapping[str, Any], document: Any, seed: str, repeats: int) -> ScriptedReply:
    """With no seed, a success with every field. A call that asks for one path again nears the last page."""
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
        maker = _ValueMaker(document, f"{seed} {repeats}", "full" if style == "error" else style, status)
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

    def __init__(self, document: Any, seed: str, style: _Style, status: int) -> None:
        self._document, self._seed, self._style, self._failed = document, seed, style, status >= 400
        self._count = 0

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
        return len(at) >= _DEEPEST or (self._count > _MOST_VALUES and len(at) > 2)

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
        fields = schema["properties"] or ({"first": others, "second": others} if others else {})
        made = {}
        for name, field in (dict.fromkeys(schema["required"]) | fields).items():
            left_out = (
                self._style == "required"
                or self._is_enough(at)
                or (self._style == "mixed" and chance.random() < 0.25)
                or (self._style == "last page" and re.search(r"(?i)next|cursor|token|after|offset", name))
                or (not self._failed and re.fullmatch(r"(?i)err(?:ors?)?(?:_?(?:code|message))?", name))
            )
            is_secret = isinstance(field, dict) and field.get("writeOnly")
            if not is_secret and (name in schema["required"] or not left_out):
                made[name] = self.value(field, (*at, name))
        return made

    def _scalar(self, schema: Mapping[str, Any], types: list[Any], name: str, chance: Random) -> Any:
        number = chance.randrange(100, 1000)
        value: Any
        if "boolean" in types:
            if name in ("ok", "success"):
                return not self._failed
            return self._style == "full" or (self._style != "last page" and number % 2 == 0)
        if "integer" in types or "number" in types:
            is_zero = self._style in ("empty", "last page") and not name.lower().endswith("id")
            value = 0 if is_zero else number if "integer" in types else number + 0.625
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
