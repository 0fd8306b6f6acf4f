"""Taking the secrets out of a case that was made from real calls, in such a way that it still passes."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

from mcp_lockstep import secrets
from mcp_lockstep.cases.portable_regex import escape
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.secrets import STAND_IN, JudgedSecrets

_EXPECTED: Final = ("expect", "observe", "when", "elicitation", "sampling")
_SENT: Final = ("arguments", "resource", "answer", "body", "headers")
_ANY: Final = r"[\s\S]+"


def secret_free(case: Mapping[str, Any]) -> dict[str, Any]:
    """The case with `${NAME}` for a variable's value, and a wildcard or stand-in for other secrets.

    What the case itself sends or starts with is made up, or is in the repo already, whatever it is called.
    """
    parts = list(_parts(case["steps"]))
    expected = [part for key, part in parts if key in _EXPECTED]
    own = [case.get("files"), case.get("env"), *(part for key, part in parts if key in _SENT)]
    own_text = "\0".join(text for _, text in strings(own))
    judged = JudgedSecrets(expected, but=lambda secret: secret in own_text or not _is_written_out(secret))
    rewriter = _Rewriter(judged)
    steps = rewriter.steps(case["steps"])
    variables = {"variables": sorted(rewriter.variables)} if rewriter.variables else {}
    return {**{key: value for key, value in case.items() if key != "steps"}, **variables, "steps": steps}


def _is_written_out(text: str) -> bool:
    """Whether a text in a matcher is a value, rather than a type, or holds a capture or a wildcard."""
    return not re.fullmatch(r"number|object|array|boolean", text) and not re.search(
        r"\{\w+\}|\\[SsWwd]|\.[*+]", text
    )


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """What the steps send and expect, each under its key."""
    for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
        if key in (*_EXPECTED, *_SENT):
            yield str(key), child
        elif isinstance(child, Mapping | list):
            yield from _parts(child)


class _Rewriter:
    def __init__(self, judged: JudgedSecrets) -> None:
        self._judged = judged
        self.variables: set[str] = set()

    def steps(self, value: Any, key: str = "") -> Any:
        if key in _EXPECTED:
            return self._matcher(value)
        if key in _SENT:
            return self._sent(value)
        if isinstance(value, Mapping):
            return {name: self.steps(child, name) for name, child in value.items()}
        return [self.steps(child) for child in value] if isinstance(value, list) else value

    def _sent(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._sent(key): self._sent(child) for key, child in value.items()}
        if isinstance(value, list):
            return list(map(self._sent, value))
        if isinstance(value, str):
            return "".join(
                plain + (STAND_IN if secret is None else secret) for plain, secret in self._split(value)
            )
        return value

    def _matcher(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._matcher, value))
        if isinstance(value, str):
            return self._sent(value) if self._can_be_named(value) else {"regex": f"^{self._regex(value)}$"}
        if not isinstance(value, Mapping):
            return {"is": "number"} if str(value) in self._judged.values else value
        matchers = {}
        for key, child in value.items():
            if key == "regex" and isinstance(child, str):
                matchers[key] = self._regex(child, is_regex=True)
            elif key == "contains" and isinstance(child, str) and not self._can_be_named(child):
                matchers["regex"] = self._regex(child)
            elif self._can_be_named(key):
                matchers[self._sent(key)] = self._matcher(child)
        return matchers

    def _can_be_named(self, text: str) -> bool:
        return all(secret is not None for _, secret in self._split(text))

    def _regex(self, text: str, *, is_regex: bool = False) -> str:
        return "".join(
            (plain if is_regex else re.sub(r"\\\{(\w+)\\\}", r"{\1}", escape(plain)))
            + (_ANY if secret is None else secret)
            for plain, secret in self._split(text, is_regex=is_regex)
        )

    def _split(self, text: str, *, is_regex: bool = False) -> Iterator[tuple[str, str | None]]:
        """Each plain piece, with what follows it: `${NAME}`, None for a secret without a name, or nothing."""
        done = 0
        for start, end in secrets.secret_spans(text, self._judged):
            secret = re.sub(r"\\(\W)", r"\1", text[start:end]) if is_regex else text[start:end]
            if name := secrets.variable_holding(secret):
                self.variables.add(name)
            elif secret in self._judged.values:
                secrets.hide(secret)  # The finding that this case proves would show it too.
            yield text[done:start], name and f"${{{name}}}"
            done = end
        yield text[done:], ""
