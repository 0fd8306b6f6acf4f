"""Servers that tell a model today's date, in a description, a default or their instructions."""

import re
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from typing import Any, Final

from mcp_lockstep.contract.model import Contract, key_of

_MONTHS: Final = "January February March April May June July August September October November December"
_WEEKDAYS: Final = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


def _any_of(names: str) -> str:
    return "(?:{})\\b\\.?".format("|".join(f"{name[:3]}(?:{name[3:]})?" for name in names.split()))


_MONTH, _WEEKDAY, _DAY = _any_of(_MONTHS), _any_of(_WEEKDAYS), r"\d\d?(?:st|nd|rd|th)?"
_DATE: Final = re.compile(
    rf"(?<![^\W\u2e80-\u9fff])(?:{_WEEKDAY},? )?"
    rf"(\d{{4}}[-/.年]\d\d?[-/.月]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}"
    rf"|(?:{_MONTH} {_DAY}|{_DAY} {_MONTH}),? \d{{4}})"
    rf"(?:(?:T|,? | at )\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?)?(?:,? \(?{_WEEKDAY}\)?)?"
)


def without_dates(text: str) -> str:
    return _DATE.sub("0", text)


def with_pinned_dates(served: Contract, pinned: Contract) -> Contract:
    """The served contract, with the pinned text wherever the only change is that a date is now today's."""

    def entries(kind: str) -> tuple[Any, ...]:
        before = pinned.with_hidden_tools().by_key(kind)
        return tuple(
            _keep_pinned_dates(entry, before.get(key_of(kind, entry))) for entry in served.lists()[kind]
        )

    tools, prompts, resources, templates = map(entries, served.lists())
    offer = served.offer
    if offer and pinned.offer:
        before = pinned.with_hidden_tools().by_key()
        offer = replace(
            offer,
            instructions=_keep_pinned_dates(offer.instructions, pinned.offer.instructions),
            tools=tuple(_keep_pinned_dates(tool, before.get(key_of("tools", tool))) for tool in offer.tools),
        )
    return replace(
        served, tools=tools, prompts=prompts, resources=resources, resource_templates=templates, offer=offer
    )


def _keep_pinned_dates(served: Any, pinned: Any) -> Any:
    if served == pinned:
        return served
    if isinstance(served, dict) and isinstance(pinned, dict):
        # A date among the allowed values decides which calls are taken, so it is compared as it is.
        return {
            key: value if key in ("enum", "const", "pattern") else _keep_pinned_dates(value, pinned.get(key))
            for key, value in served.items()
        }
    if isinstance(served, list) and isinstance(pinned, list) and len(served) == len(pinned):
        return list(map(_keep_pinned_dates, served, pinned))
    if isinstance(served, str) and isinstance(pinned, str) and without_dates(served) == without_dates(pinned):
        now, then = list(_DATE.finditer(served)), list(_DATE.finditer(pinned))
        if len(now) == len(then) and all(
            new[0] == old[0] or _is_today(new[1]) for new, old in zip(now, then, strict=True)
        ):
            return pinned
    return served


def _is_today(date: str) -> bool:
    """Whether a date is today's in some time zone, with day and month in either order."""
    months = [number for number, name in enumerate(_MONTHS.split(), 1) if name[:3] in date]
    numbers = sorted([*months, *map(int, re.findall(r"\d+", date))])
    days = (datetime.now(timezone.utc) + timedelta(hours=hours) for hours in (-12, 0, 14))
    return any(numbers == sorted([day.year, day.month, day.day]) for day in days)
