"""The values of `format` that the TypeScript client asserts, as leniently as its validator, Ajv, reads them.

Ajv does not always read formats as the RFCs do, so a library's validators would raise false alarms. A test
holds ours to the client. Each pattern matches in linear time.
"""

import calendar
import ipaddress
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Final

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
