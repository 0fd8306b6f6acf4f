"""A tool's structured content, as the official clients validate and read it.

Ajv does not always read formats as the RFCs do, so a library's validators would raise false alarms. A test
holds ours to the client. Each pattern matches in linear time.
"""

import calendar
import ipaddress
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from typing import Any, Final

from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.walk import values
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.json_schema.structure import map_subschemas
from mcp_lockstep.json_schema.validation import Undecided, Violation, violations
from mcp_lockstep.rules import SPEC, Rule

_CLOCK: Final = r"(\d\d):(\d\d):(\d\d)(?:\.\d+)?(?P<zone>z|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)?"
_MINUTES_A_DAY: Final = 24 * 60

_ESCAPE: Final = r"%[0-9a-f]{2}"
_PLAIN: Final = r"\w.~!$&'()*+,;="
_SCHEME: Final = r"[a-z][a-z0-9+.-]*:"
_LABEL: Final = r"(?!-)[a-z0-9-]{1,%s}(?<!-)"
_WORD: Final = r"[\w!#$%&'*+/=?^`{|}~-]+"
_VARIABLE: Final = rf"(?:\w|{_ESCAPE})+(?::[1-9]\d{{0,3}}|\*)?"
_POINTER: Final = r"(?:/(?:[^~]|~[01])*)?"


def _whole(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE)


def _is_date(text: str) -> bool:
    if not (match := _whole(r"(\d{4})-(0[1-9]|1[0-2])-(\d\d)", text)):
        return False
    year, month, day = map(int, match.groups())
    return 1 <= day <= calendar.monthrange(year + 400, month)[1]  # The calendar has no year 0, and repeats.


def _is_time(text: str, *, zoned: bool) -> bool:
    match = _whole(_CLOCK, text)
    if not match or (zoned and not match["zone"]):
        return False
    hour, minute, second = map(int, match.group(1, 2, 3))
    offset = (int(match[6] or 0) * 60 + int(match[7] or 0)) * (-1 if match[5] == "-" else 1)
    leaps = second == 60 and (hour * 60 + minute - offset) % _MINUTES_A_DAY == _MINUTES_A_DAY - 1
    return hour < 24 and minute < 60 and (second < 60 or leaps)


def _is_date_time(text: str, *, zoned: bool) -> bool:
    return _is_date(text[:10]) and bool(re.match(r"[Tt\s]", text[10:11])) and _is_time(text[11:], zoned=zoned)


def _is_address(kind: Callable[[str], object], text: str) -> bool:
    try:
        kind(text)
    except ValueError:
        return False
    return "%" not in text


def _is_uri(text: str, *, relative: bool) -> bool:
    """Whether Ajv takes the text as a URI. It checks only the characters, and an address in brackets."""
    character = "(?:[" + _PLAIN + ('"' if relative else "") + f":@/?-]|{_ESCAPE})"
    if host := re.match(rf"(?i)(?:{_SCHEME})?//?(?:[^/?#@\[]*@)?(\[([^\]]*)\])(?::\d*)?(?![^/?#])", text):
        if not (_is_address(ipaddress.IPv6Address, host[2]) or _whole(r"v[0-9a-f]+\..+", host[2])):
            return False
        text = text.replace(host[1], "host", 1)
    start = "" if relative else rf"{_SCHEME}(?![?#]|\Z)"
    return bool(_whole(rf"{start}{character}*(?:#{character}*)?", text))


def _is_public_url(text: str) -> bool:
    match = re.match(r"(?i)(?:https?|ftp)://(?:[^/]*@)?([^/:]+)(?::\d{2,5})?(?:/|\Z)", text)
    if not match or re.search(r"\s", text):
        return False
    if _whole(r"[\d.]+", match[1]):
        private = re.match(r"(?:0|10|127|169\.254|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.", match[1])
        return not private and bool(_whole(r"\d{1,3}(?:\.\d{1,3}){3}", match[1]))
    return bool(_whole(r"(?:[a-z0-9\xa1-\uffff-]+\.)+[a-z\xa1-\uffff]{2,}", match[1]))


def _is_regex(text: str) -> bool:
    """Whether a regex lacks the mistakes that need no engine to see: an open bracket, Python's `\\Z`."""
    outside = re.sub(
        r"(?s)\\[^Z]|\[(?:\\(?:.|\Z)|[^\]\\])*(?:\]|(\Z))",
        lambda match: "" if match[1] is None else "(",
        text,
    )
    return outside.count("(") == outside.count(")") and not re.search(r"[^\\]\\Z", text)


_OF_TEXT: Final[dict[str, Callable[[str], object]]] = {
    "date": _is_date,
    "time": partial(_is_time, zoned=True),
    "iso-time": partial(_is_time, zoned=False),
    "date-time": partial(_is_date_time, zoned=True),
    "iso-date-time": partial(_is_date_time, zoned=False),
    "duration": lambda text: re.fullmatch(
        r"P(?=.)(?:\d+W|(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+S)?)?)", text, re.ASCII
    ),
    "uri": partial(_is_uri, relative=False),
    "uri-reference": partial(_is_uri, relative=True),
    "uri-template": partial(
        _whole, rf"(?:[^\0- \"'<>%\\^`{{|}}]|{_ESCAPE}|\{{[+#./;?&=,!@|]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
    ),
    "regex": _is_regex,
    "url": _is_public_url,
    "email": partial(_whole, rf"{_WORD}(?:\.{_WORD})*@{_LABEL % ''}(?:\.{_LABEL % ''})+"),
    "hostname": partial(_whole, rf"(?=.{{1,253}}\.?\Z){_LABEL % 63}(?:\.{_LABEL % 63})*\.?"),
    "ipv4": partial(_is_address, ipaddress.IPv4Address),
    "ipv6": partial(_is_address, ipaddress.IPv6Address),
    "uuid": partial(_whole, r"(?:urn:uuid:)?[0-9a-f]{8}(?:-[0-9a-f]{4}){4}[0-9a-f]{8}"),
    "json-pointer": partial(_whole, _POINTER),
    "json-pointer-uri-fragment": partial(_whole, rf"#(?:/(?:[\w.!$&'()*+,;:=@/-]|{_ESCAPE}|~[01])*)?"),
    "relative-json-pointer": partial(_whole, rf"(?:0|[1-9]\d*)(?:#|{_POINTER})"),
    # One good line is enough for Ajv.
    "byte": lambda text: any(
        len(line) % 4 == 0 and _whole(r"[a-z0-9+/]*={0,2}", line) for line in re.split(r"[\r\n]", text)
    ),
}
_OF_NUMBERS: Final[dict[str, Callable[[float], bool]]] = {
    "int32": lambda number: number % 1 == 0 and -(2**31) <= number < 2**31,
    "int64": lambda number: number % 1 == 0,
}


def has_format(name: str, value: Any) -> bool:
    """Whether a value has a format. One that the client lacks, or that is for another type, allows all."""
    if isinstance(value, str):
        return name not in _OF_TEXT or bool(_OF_TEXT[name](value))
    return name not in _OF_NUMBERS or type(value) not in (int, float) or _OF_NUMBERS[name](value)


# Output schemas came with this revision; a client of an older one knows nothing of them.
_STRUCTURED_SINCE: Final = "2025-06-18"


STRUCTURED_CONTENT_MISSING: Final = Rule(
    "structured-content-missing",
    "error",
    "A tool declares an output schema, but succeeded without structuredContent",
    group="calls",
    why="Servers must provide it, and the official clients fail the call without it.",
    fix="Return structuredContent on every path that succeeds, or remove the output schema.",
    source=f"{SPEC}/server/tools#output-schema",
)
TEXT_FALLBACK_MISSING: Final = Rule(
    "text-fallback-missing",
    "warning",
    "A result has structuredContent and nothing in content",
    group="calls",
    why="A host that reads only content shows the model an empty result.",
    fix="Return the same data in a text block as well.",
    source=f"{SPEC}/server/tools#structured-content",
)


def check_structured(tool: Mapping[str, Any], result: Mapping[str, Any], revision: str) -> Iterator[Finding]:
    structured = result.get("structuredContent")
    if structured not in (None, {}, []) and not result.get("content"):
        yield TEXT_FALLBACK_MISSING.finding("the result has structuredContent, but its content is empty")
    yield from _check_integers(structured)
    schema = tool.get("outputSchema")
    if not isinstance(schema, dict):
        return
    if structured is not None:
        yield from _check_structure(schema, structured, failed=bool(result.get("isError")))
    elif not result.get("isError") and revision >= _STRUCTURED_SINCE:
        if "structuredContent" in result:
            yield from _check_structure(schema, None, failed=False)
        else:
            message = "declares an output schema, but succeeded without structuredContent"
            yield STRUCTURED_CONTENT_MISSING.finding(message, side="output")


OUTPUT_SCHEMA_VIOLATED: Final = Rule(
    "output-schema-violated",
    "error",
    "A result's structuredContent does not fit the tool's output schema",
    group="calls",
    why="Servers must conform to the schema, and the official clients throw away a result that does not. "
    "Some do so for error results too, which hides the error's own message.",
    fix="Return what the schema describes, or correct the schema. Leave structuredContent out of an error "
    "result unless the schema covers it.",
    source=f"{SPEC}/server/tools#output-schema",
)
RESULT_UNCHECKED: Final = Rule(
    "result-unchecked",
    "warning",
    "A result could not be held to the tool's output schema",
    group="calls",
    why="The schema is invalid, refers to another document or costs too much to apply. Clients that "
    "validate results meet the same obstacle, and a pass here would prove nothing.",
    fix="Make the output schema valid and self-contained.",
    source=f"{SPEC}/server/tools#output-schema",
)
OUTPUT_VALUE_REFUSED: Final = Rule(
    "output-value-refused",
    "error",
    "A value in structuredContent breaks its `format`, or fits the schema only in theory",
    group="calls",
    why="The TypeScript client asserts formats, which the Python client ignores, and throws the whole result "
    "away. It also applies keywords beside a `$ref` in draft-07. Both divide floats for `multipleOf`, so to "
    "them 19.99 is no multiple of 0.01.",
    fix="Send the value in its format, or take the keyword out of the schema. A date-time needs an offset, "
    "which a naive Python datetime lacks.",
    source="https://github.com/MyrikLD/memlord/issues/35",
)


def _check_structure(schema: Mapping[str, Any], structured: Any, *, failed: bool) -> Iterator[Finding]:
    what = "an error's structuredContent" if failed else "structuredContent"
    try:
        broken = violations(schema, structured, most=1)
        refused = [] if broken or failed else _refused_by_clients(schema, structured)
    except Undecided as reason:
        yield RESULT_UNCHECKED.finding(f"{what} could not be checked: {reason}", side="output")
        return
    for first in (*broken, *refused):
        path = _without_indexes(first.path)
        how = "breaks the output schema" if broken else "is refused by clients"
        message = f"{what} {how}{f' at {path}' if path else ''}: {first.message}"
        rule = OUTPUT_SCHEMA_VIOLATED if broken else OUTPUT_VALUE_REFUSED
        yield rule.finding(message, side="output", path=path or None)


def _refused_by_clients(schema: Mapping[str, Any], structured: Any) -> list[Violation]:
    if not re.search(r'"(?:format|multipleOf|\$ref)":', json.dumps(schema)):
        return []
    keywords = (("format", _format_fault), ("multipleOf", _multiple_fault))
    return violations(_with_references_apart(schema), structured, most=1, keywords=keywords)


def _format_fault(name: Any, value: Any) -> str | None:
    if has_format(str(name), value):
        return None
    return f"to the TypeScript client, {excerpt(value, 80)} does not have the format {name}"


def _multiple_fault(step: Any, value: Any) -> str | None:
    if type(value) not in (int, float) or abs(value) > 2**53 or not math.isfinite(value / step):
        return None
    return f"in floating point, {value} is not a multiple of {step}" if value / step % 1 else None


def _with_references_apart(schema: Any) -> Any:
    """A copy in which no dialect ignores what stands beside a `$ref`."""
    if not isinstance(schema, dict):
        return schema
    copy = map_subschemas(schema, _with_references_apart)
    if "$ref" in copy and len(copy) > 1:
        copy["allOf"] = [*copy.get("allOf", ()), {"$ref": copy.pop("$ref")}]
    return copy


INTEGER_ROUNDED: Final = Rule(
    "integer-rounded",
    "warning",
    "An integer in structuredContent is too large for JavaScript",
    group="calls",
    why="A TypeScript host rounds integers beyond 2^53 without a word, so the model gets a wrong id or "
    "address. A Python host does not.",
    fix="Send it as a string.",
    source="https://www.rfc-editor.org/rfc/rfc8259#section-6",
)


def rounded_integers(structured: Any) -> Iterator[tuple[Pointer, int]]:
    """The place and value of each integer that JavaScript would write back as another."""
    for pointer, value in values(structured):
        if type(value) is int and abs(value) > 2**53 and Decimal(repr(float(Decimal(value)))) != value:
            yield pointer, value


def _check_integers(structured: Any) -> Iterator[Finding]:
    for pointer, value in rounded_integers(structured):
        place = spell(pointer)
        message = f"{place or 'structuredContent'} is {excerpt(value, 40)}, which JavaScript rounds"
        yield INTEGER_ROUNDED.finding(message, side="output", path=_without_indexes(place) or None)
        return


def _without_indexes(path: str) -> str:
    return re.sub(r"\[\d+\]", "[]", path)
