"""Guessing, from one look at an answer, which of its values will be different next time."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import lru_cache
from itertools import pairwise
from typing import Any, Final

from mcp_lockstep.cases.matchers import parsed

_DAY: Final = 86_400
_MONTH: Final = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_WEEKDAY: Final = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}"
_DATE: Final = (
    r"(?P<iso>\d{4}[-/]\d\d[-/]\d\d)|(?P<local>\d\d?[./]\d\d?[./]\d{4})"
    rf"|(?P<written>(?:{_WEEKDAY},? )?(?:\d\d? {_MONTH}|{_MONTH} +\d\d?)(?:,? \d{{4}})?)"
)
_ZONE: Final = (
    r"(?:Z| ?(?:GMT|UTC)?[+-]\d\d:?\d\d(?!\d)| (?:UTC|GMT|[A-Z]{1,3}[SD]?T)\b)?(?: \([\w ]+ Time\))?"
)
_CLOCK: Final = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    rf"(?:\s[AP]M)?(?: \d{{4}}\b)?{_ZONE}"
)
_TIME: Final = re.compile(
    rf"(?<![\dA-Za-z:])(?=[\dA-Z])(?P<date>{_DATE})?(?:(?(date)(?:T|,? | at ))(?P<clock>{_CLOCK}))?(?!\d)"
)
_MEASURE: Final = re.compile(
    r"(?<![\w.])(?P<epoch>\d{10}(?:\d{3}){0,3})(?:\.\d+)?(?!\w)"
    # Without such a word before it, a duration is more likely a setting.
    r"|(?:(?<=\bin )|(?<=took )|(?<=elapsed )|(?<=[(\[=])|(?<=: )|^)"
    r"(?:\d+(?:\.\d+)?(?= ?(?:ms|[µμun]s|milliseconds)\b)|\d+\.\d+(?= ?(?:s|secs?|seconds)\b))"
    r"|(?<![\w.])\d+(?= ?(?:s|secs?|seconds?) ago\b)"
    r"|(?:(?<=\bpid[ =:])|(?<=\bpid: ))\d+",
    re.IGNORECASE,
)
_MEASURED_NAME: Final = re.compile(
    r"\b(?:elapsed|took|latency|uptime|pid|nonce|duration (?:ms|us|ns)|time (?:ms|taken)"
    r"|(?:execution|processing|query|response|run) time)\b"
)
_ID_WORDS: Final = re.compile(r"(?:id|uid|uuid|guid|cursor|sha|hash|etag|nonce|handle|ticket)s?|token")
_MAYBE_ID_WORDS: Final = re.compile(r"(?:key|next|after|slug|ref|reference|code|number|revision|uri)s?")
_UUID: Final = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_COUNTED: Final = re.compile(r"[A-Za-z]*(?:[-_][A-Za-z]+)*[-_]?0*\d{1,3}")
_BASE64: Final = re.compile(r"(?<![\w+/.-])[A-Za-z0-9+/]{14,}={0,2}(?![\w+/=-])")


@dataclass(frozen=True)
class Clock:
    """When a call was made, in seconds since 1970."""

    began: float
    ended: float
    earliest: float
    """The start of the session, or the time of its oldest starting file."""

    def is_recent(self, seconds: float, *, is_precise: bool) -> bool:
        """Whether a time is near the call, in any time zone. A precise one may also be a file's time."""
        return (self.earliest if is_precise else self.began) - 1.6 * _DAY < seconds < self.ended + _DAY

    def showed(self, seconds_past_the_hour: float, slack: float) -> bool:
        """Whether a clock in some time zone showed these minutes and seconds during the call."""
        return self._passed(seconds_past_the_hour, slack, 1800)

    def pinpoints(self, seconds_past_the_hour: float) -> bool:
        """Whether `showed` holds for a call so short that the match is hardly chance."""
        return self.ended - self.began < 10 and self.showed(seconds_past_the_hour, 2)

    def showed_here(self, seconds_past_midnight: float, slack: float) -> bool:
        """Whether the local or the UTC clock showed this time during the call, a.m. or p.m."""
        offsets = (0, time.localtime(self.ended).tm_gmtoff)
        return any(self._passed(seconds_past_midnight - offset, slack, _DAY // 2) for offset in offsets)

    def _passed(self, seconds: float, slack: float, period: int) -> bool:
        return (seconds - self.began + slack) % period <= self.ended - self.began + 2 * slack


def readings(text: str, clock: Clock) -> Iterator[tuple[int, int, str, bool]]:
    """The times and measurements in a text: start, end, a regex for any other, and whether it looks new."""
    if not re.search(r"\d", text):
        return
    for match in _TIME.finditer(text) if re.search(r"\d[-/.:]\d|\d{4}", text) else ():
        if match["date"] or match["clock"]:
            yield _time(match, clock)
    for match in _MEASURE.finditer(text):
        yield *match.span(), r"[\d.]+", not match["epoch"] or _is_epoch(int(match["epoch"]), clock)


def _time(match: re.Match[str], clock: Clock) -> tuple[int, int, str, bool]:
    second = float((match["second"] or "0").replace(",", "."))
    days = list(_days(match, clock)) if match["date"] else []
    recent = any(clock.is_recent(day, is_precise=bool(second)) for day in days)
    if not match["clock"]:
        return *match.span(), _shape(match[0]), recent
    past_the_hour, slack = int(match["minute"]) * 60 + second, 2 if match["second"] else 60
    if recent and not second and not clock.showed(past_the_hour, slack):
        return *match.span("date"), _shape(match["date"]), True  # The time was worked out from an argument.
    is_pinpointed = bool(second) and clock.pinpoints(past_the_hour)
    if match["date"]:  # A time in the future with the minutes and seconds of now is an expiry.
        is_new = recent or (is_pinpointed and any(day > clock.ended for day in days))
    else:
        is_new = is_pinpointed or clock.showed_here(int(match["hour"]) * 3600 + past_the_hour, slack)
    return *match.span(), _shape(match[0]), is_new


def _days(match: re.Match[str], clock: Clock) -> Iterator[float]:
    """The start of each day that the date may mean."""
    numbers = list(map(int, re.findall(r"\d+", match["date"])))
    if match["iso"]:
        meanings = [numbers]
    elif match["local"]:
        meanings = [numbers[::-1], [numbers[2], *numbers[:2]]]
    else:
        years = re.findall(r"(?<![\d+.-])\d{4}\b", match[0]) or [datetime.fromtimestamp(clock.ended).year]
        month = _MONTH.find(re.findall(_MONTH, match["date"])[-1][:3]) // 4 + 1
        meanings = [[int(years[0]), month, numbers[0]]]
    for year, month, day in meanings:
        try:
            yield datetime(year, month, day, tzinfo=timezone.utc).timestamp()
        except ValueError:
            continue


def _shape(text: str) -> str:
    """A regex for the same layout, at another time and in another zone."""
    if iso := re.fullmatch(r"\d{4}-\d\d-\d\d(?:([T ])[\d:.]+(Z|[+-][\d:]+)?)?", text):
        zone = "" if not iso[2] else "Z" if iso[2] == "Z" else r"[Z\d:+-]+"
        return r"\d{4}-\d\d-\d\d" + (rf"{iso[1]}[\d:.]+{zone}" if iso[1] else "")
    kinds = {r"\(.*\)": r"\(.+\)", r"\d[\d:.]*\d|\d": r"[\d:.]+", "[A-Za-z]+": "[A-Za-z]+", r"\s+": r"\s+"}
    kinds |= {"[+-]": "[+-]"}
    parts = re.compile("|".join(f"({pattern})" for pattern in kinds))
    return parts.sub(lambda match: list(kinds.values())[(match.lastindex or 0) - 1], text)


def is_reading(number: float, name: str, clock: Clock) -> bool:
    """Whether a number is the time, or was measured."""
    return _is_epoch(number, clock) or names_a_measurement(name)


def _is_epoch(number: float, clock: Clock) -> bool:
    for seconds in (number / 1000**power for power in range(4)) if 1e9 < number < 1e19 else ():
        is_expiry = 0 < seconds - clock.ended < 400 * _DAY and clock.pinpoints(seconds)
        if is_expiry or clock.is_recent(seconds, is_precise=True):
            return True
    return False


def is_weekday_now(text: str, name: str, clock: Clock) -> bool:
    days = (datetime.fromtimestamp(clock.ended + hours * 3600, timezone.utc) for hours in (-12, 0, 14))
    return "day" in name.lower() and any(text == day.strftime("%A") for day in days)


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])\d*|[A-Z]?[a-z\d]+", name)) or ("",)


def names_a_measurement(name: str) -> bool:
    return bool(_MEASURED_NAME.search(" ".join(words_of(name))))


def names_an_id(name: str) -> bool:
    return bool(_ID_WORDS.fullmatch(words_of(name)[-1]))


@lru_cache(maxsize=4096)
def may_name_an_id(name: str) -> bool:
    return names_an_id(name) or bool(_MAYBE_ID_WORDS.fullmatch(words_of(name)[-1]))


def looks_random(word: str, *, called_an_id: bool = False) -> bool:
    """Whether a word looks random. Less proof is needed if the server calls it an id."""
    if _UUID.search(word):
        return True
    parts = re.findall(r"[A-Za-z0-9]+", word)
    if called_an_id and len(word) >= 4:
        if re.search(r"\d", word) and (not _COUNTED.fullmatch(word) or _is_jumbled(parts[-1], 4)):
            return True
        return any(
            _is_hex(part) or _is_jumbled(part, 5) or re.search(r"^[a-f]{6,}$|(?i:[^aeiouy\d]{4})", part)
            for part in parts
        )
    if re.search(r"(?<!\d)(?:20\d\d[01]\d[0-3]\d[-_T]?\d{6}|1\d{12})", word):  # A time, as in a file's name.
        return True
    if len(word) >= 16 and all(re.search(kind, word) for kind in ("[a-z]", "[A-Z]")):
        parts.append("".join(parts))  # An alphabet of 64 has separators in it.
    return any(len(part) >= 7 and (_is_hex(part) or _is_jumbled(part, 8)) for part in parts)


def base64_spans(text: str) -> Iterator[tuple[int, int]]:
    """Tokens of base64 that hold `+`, `/` or `=`, and so are more than one word."""
    for match in _BASE64.finditer(text):
        token = match[0]
        is_padded = token.endswith("=") and len(token) % 4 == 0
        is_mixed = re.search("[+/]", token) and re.search("[A-Z].*[A-Z]", token)
        if is_padded or (is_mixed and _is_jumbled(re.sub(r"\W", "", token), 8)):
            yield match.span()


def _is_hex(part: str) -> bool:
    return bool(re.fullmatch(r"(?=.*\d)(?=.*[a-f])[0-9a-f]{4,}|(?=.*\d)(?=.*[A-F])[0-9A-F]{6,}", part))


def _is_jumbled(part: str, shortest: int) -> bool:
    """Whether letters look random: words have vowels, and seldom switch to digits or capitals."""
    if len(part) < shortest or part.isdecimal():
        return False
    switches = sum(a.isdigit() != b.isdigit() or (a.islower() and b.isupper()) for a, b in pairwise(part))
    letters = re.sub(r"\d", "", part)
    vowels = len(re.findall("[aeiouy]", letters, re.IGNORECASE)) / len(letters)
    unspeakable = len(letters) >= 5 and vowels < 0.25 and re.search("[^aeiouy\\d]{5}", part, re.IGNORECASE)
    return (
        switches >= max(3, len(part) / 4.5)
        or (switches >= 2 and vowels < 0.3)
        or (bool(unspeakable) and (shortest < 8 or not part.isalpha()))
    )


def shape_of(word: str) -> str:
    """A regex for the other values that a random one might have been. A prefix such as `note_` stays."""
    prefix = re.match(r"(?:(?:[a-z]{3,}|[A-Z]{3,})[-_])*(?=.)", word)
    start = prefix[0] if prefix and re.search("[g-zG-Z]", prefix[0]) else ""
    rest = word.removeprefix(start)
    if _UUID.fullmatch(rest):
        return start + ("[0-9a-f-]{36}" if rest == rest.lower() else "[0-9A-F-]{36}")
    if re.fullmatch(r"(?=.*[a-f])[0-9a-f]{12,}", rest):
        return f"{start}[0-9a-f]{{{len(rest)}}}"
    return start + (r"[\w-]+" if re.fullmatch(r"[\w-]+", rest, re.ASCII) else r"\S+")


def parsed_json(text: str) -> Any:
    """The object or list that the text spells, or None."""
    try:
        return parsed(text) if text.lstrip()[:1] in ("{", "[") else None
    except ValueError:
        return None
