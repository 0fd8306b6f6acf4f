"""Keeping made-up arguments from doing harm: no address that exists, nothing that takes long."""

import re
from functools import lru_cache
from typing import Any, Final

from mcp_lockstep.cases.volatile import words_of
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


def made_up(name: str, word: str) -> str:
    """Text for an argument of this name, whose schema says no more than that it is text."""
    return (_address(name) or "{word}").format(word=word)


def is_harmless(arguments: Any) -> bool:
    parts = [(name_at(pointer), value) for pointer, value in values(arguments)]
    # A process id is one of this machine's, and so is a port that has no host beside it.
    local = {"pid", "pids"} if HOST in str(arguments) else {"pid", "pids", "port", "ports"}
    return all(subject_of(name) not in local and _is_harmless(name, value) for name, value in parts)


def is_harmless_reuse(name: str, value: Any) -> bool:
    """Whether a value from an answer or from another argument, which may be anything, is safe to send."""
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
        words = words_of(name)
        # To a program that expects a host, a number is an address too.
        return not _is_host(name) and abs(value) <= next(
            most for kind, most in _LARGEST.items() if any(re.fullmatch(kind, word) for word in words)
        )
    if not isinstance(value, str):
        return True
    if len(value) > MOST_CHARACTERS or re.match(r"[/\\~]|[A-Za-z]:[/\\]|file:|\.\.", value):
        return False
    hosts = [match[match.lastindex or 0] for match in _HOST_IN_TEXT.finditer(value)]
    if not hosts and (_is_host(name) or (_address(name) and not value.strip("x"))):
        hosts = [value]  # An empty or bare name is this machine, or one on its network.
    return all(_RESERVED.fullmatch(host) for host in hosts)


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
