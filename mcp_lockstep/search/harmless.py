"""Keeping made-up arguments from doing harm: no address that exists, nothing that takes long."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final

from mcp_lockstep.cases.volatile import may_name_an_id, words_of
from mcp_lockstep.documents import Pointer
from mcp_lockstep.documents.walk import values

HOST: Final = "example.invalid"
MOST_ITEMS: Final = 200
MOST_CHARACTERS: Final = 20_000

# By the last word of an argument's name. RFC 2606 and RFC 5737 keep these from ever leading anywhere.
_ADDRESSES: Final = {
    r"url|uri|link|href|endpoint|webhook|website|origin|proxy": f"https://{HOST}/{{word}}",
    r"e?mail|recipient": f"{{word}}@{HOST}",
    r"ip|ipv4": "192.0.2.1",
    r"host|hostname|domain|server|addr|address|fqdn": f"{{word}}.{HOST}",
}
_RESERVED: Final = re.compile(
    r"(?i)(?:[\w-]+\.)*(?:invalid|test|example)\.?|(?:192\.0\.2|198\.51\.100|203\.0\.113)\.\d+|\[?2001:db8:.*"
)
_HOST_IN_TEXT: Final = re.compile(
    r"://(?:[^/@\s]*@)?(\[[^\]]*\]|[^/:?#\s]+)|@([\w-]+(?:\.[\w-]+)+)|\A(\d+\.\d+\.\d+\.\d+|localhost|::1?)\b"
)
# The largest number to send, by a word of the argument's name. The first that fits counts.
_LARGEST: Final = {
    r"ms|millis|milliseconds": 2000,
    r"duration|delay|sleep|wait|timeout|interval|seconds?|secs?": 2,
    r"year": 9999,
    r".*": 1000,
}
_RUNS_CODE: Final = re.compile(r"command|cmd|script|program|exec|shell|args?|argv")


def made_up(name: str, word: str) -> str:
    """Text for an argument of this name, whose schema says no more than that it is text."""
    return (_address(name) or "{word}").format(word=word)


def is_harmless(arguments: Any) -> bool:
    parts = [(name_at(pointer), value) for pointer, value in values(arguments)]
    # A process id is one of this machine's, and so is a port that has no host beside it.
    local = {"pid", "pids"} if HOST in str(arguments) else {"pid", "pids", "port", "ports"}
    return all(subject_of(name) not in local and _is_harmless(name, value) for name, value in parts)


@dataclass
class Limits:
    """Which values from answers, texts and other arguments, which may be anything, are safe to send."""

    is_contained: bool
    """Nothing that the server reaches is real, so a value can only do harm by taking long."""
    is_disposable: bool
    """The server's state is thrown away, so a write with an empty filter can do no harm."""
    _trusted: set[float] = field(default_factory=set)

    def trust(self, found: Iterable[Any]) -> None:
        """Let numbers from the server's own texts be sent in a sandbox, however large they are."""
        numbers = (value for value in found if type(value) in (int, float))
        self._trusted.update(number + step for number in numbers for step in (-1, 0, 1))

    def of_source(self, literals: Iterable[Any]) -> list[Any]:
        """The literals that may be sent. One of several words could be a statement, such as SQL."""
        return [value for value in literals if self.is_contained or len(str(value).split()) < 2]

    def allow(self, name: str, written: Any, value: Any, *, writes: bool, in_cwd: bool) -> bool:
        """`value` is `written` with its captures filled in. With `in_cwd`, it may be a relative path."""
        if isinstance(written, str) and re.search(r"(?s)\{scratch\}[^/]|.\{scratch\}", written):
            return False
        is_captured = value != written and not str(written).startswith("{scratch}")
        if is_captured and isinstance(value, int) and may_name_an_id(name):
            return True  # An id that the server gave is no count, however large.
        if self.is_contained:
            if type(value) in (int, float):
                return abs(value) <= _largest(name) or (value in self._trusted and not _is_a_wait(name))
            # A path that is spelt out would lead each of two servers somewhere else.
            return is_captured or not isinstance(value, str) or not re.match(r"[/\\~]\w|file:|\.\./", value)
        if writes and not self.is_disposable and written in ("", " ", "*"):
            return False  # To a tool that writes, an empty name or filter can mean "all of them".
        if writes and in_cwd and isinstance(written, str) and not written.startswith("{scratch}"):
            return False  # The server's working folder is the user's.
        return _is_harmless_reuse(name, value)


def runs_code(name: str) -> bool:
    """Whether an argument may be run, so that it gets no value but our own words and those of the cases."""
    return bool(_RUNS_CODE.fullmatch(subject_of(name))) or name == "code"


def _is_harmless_reuse(name: str, value: Any) -> bool:
    if isinstance(value, str):
        if re.search(r"(?:\A|[/\\])\.\.(?:\Z|[/\\])|\A\s*-|[`$;|&]|\A\s+[/\\~]", value):
            return False  # It could leave its folder, or be read as an option or by a shell.
        if _address(name) and ("." in value or ":" in value) and HOST not in value.lower():
            return False
    return is_harmless({name: value})


def is_address(name: str) -> bool:
    return _address(name) is not None


def name_at(pointer: Pointer) -> str:
    """The name of the argument or field that a value stands under, also within a list."""
    return next((part for part in reversed(pointer) if isinstance(part, str)), "")


def _is_harmless(name: str, value: Any) -> bool:
    if isinstance(value, list):
        return len(value) <= MOST_ITEMS
    if isinstance(value, int | float) and not isinstance(value, bool):
        # To a program that expects a host, a number is an address too.
        return not _is_host(name) and abs(value) <= _largest(name)
    if not isinstance(value, str):
        return True
    if len(value) > MOST_CHARACTERS or re.match(r"[/\\~]|[A-Za-z]:[/\\]|file:|\.\.", value):
        return False
    hosts = [match[match.lastindex or 0] for match in _HOST_IN_TEXT.finditer(value)]
    if not hosts and (_is_host(name) or (_address(name) and not value.strip("x"))):
        hosts = [value]  # An empty or bare name is this machine, or one on its network.
    return all(_RESERVED.fullmatch(host) for host in hosts)


@lru_cache(maxsize=4096)
def _largest(name: str) -> int:
    words = words_of(name)
    return next(most for kind, most in _LARGEST.items() if any(re.fullmatch(kind, word) for word in words))


def _is_a_wait(name: str) -> bool:
    return any(re.fullmatch(kind, word) for kind in list(_LARGEST)[:2] for word in words_of(name))


def _is_host(name: str) -> bool:
    return subject_of(name).removesuffix("s") in ("host", "hostname", "fqdn", "ip", "ipv4", "ipv6")


@lru_cache(maxsize=4096)
def _address(name: str) -> str | None:
    last = subject_of(name)
    return next(
        (form for kind, form in _ADDRESSES.items() if re.fullmatch(f"(?:{kind})(?:e?s)?", last)), None
    )


@lru_cache(maxsize=4096)
def subject_of(name: str) -> str:
    """The word that says what a name stands for: `url` in `baseUrl`, `host` in `host_name`."""
    *before, last = words_of(name)
    qualified = before[-1:] in (["host"], ["domain"], ["ip"], ["email"])
    return before[-1] if qualified and last in ("name", "names", "address", "addresses", "addr") else last
