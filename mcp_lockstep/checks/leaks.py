"""Credentials and stack traces in what a server says, and credentials in case files."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import secrets
from mcp_lockstep.cases.model import Case
from mcp_lockstep.checks.failures import reports_failure, stack_trace
from mcp_lockstep.documents import spell
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import calls as rules

_CONTEXT: Final = 80
# The protocol's own handles are often signed tokens, and base64 data spells anything by chance.
_OPAQUE_FIELDS: Final = re.compile(
    r"result\.(nextCursor|requestState|(content|contents|messages)\[\d+\](\.content|\.resource)*\.(data|blob))"
)


def scan_message(method: str, message: Mapping[str, Any], sent: str = "") -> list[Finding]:
    """Leaks in the response to a method, or in a notification. What we `sent` may come back as it went."""
    failed = reports_failure(message)
    logged = message.get("method") == "notifications/message"
    what = f"the {'error from' if failed else 'result of'} {method}" if "id" in message else method
    found: dict[str, Finding] = {}
    for pointer, text in strings(message):
        place = spell(pointer)
        for secret in _unexpected(text, sent):
            if not secret.passed and _OPAQUE_FIELDS.fullmatch(place):
                continue
            issued = secret.kind in secrets.ISSUED and "result" in message and not failed
            rule = rules.SECRET_LOGGED if logged else rules.TOKEN_RETURNED if issued else rules.SECRET_LEAKED
            evidence = f"{place}: {_excerpt(text, secret.start, secret.end)}"
            found.setdefault(secret.kind, rule.finding(f"{what} holds {secret.kind}", evidence=evidence))
        if failed and (trace := stack_trace(text)) and trace.text not in sent:
            evidence = f"{place}: {_excerpt(text, trace.start, trace.start + len(trace.text))}"
            sentence = f"{what} holds a {trace.language} stack trace"
            found.setdefault("trace", rules.STACK_TRACE_LEAKED.finding(sentence, evidence=evidence))
    return list(found.values())


def scan_stderr(text: str, sent: str = "") -> list[Finding]:
    """Only credentials: stderr is where a stack trace belongs."""
    first = {secret.kind: secret for secret in reversed(_unexpected(text, sent))}
    return [
        rules.SECRET_LOGGED.finding(f"stderr holds {kind}", evidence=_excerpt(text, secret.start, secret.end))
        for kind, secret in first.items()
    ]


def check_case_files(cases: Iterable[Case]) -> list[Finding]:
    findings = []
    for file in dict.fromkeys(case.file for case in cases):
        # The raw text, for its comments. Without its zero bytes, UTF-16 spells a credential as ASCII does.
        text = b"\n".join(Path(file).read_bytes().replace(b"\0", b"").splitlines()).decode(errors="replace")
        line, counted = 1, 0
        for secret in secrets.find(text):
            line, counted = line + text.count("\n", counted, secret.start), secret.start
            findings.append(
                rules.SECRET_IN_CASE.finding(f"the case file holds {secret.kind}", file=file, line=line)
            )
    return findings


def _unexpected(text: str, sent: str) -> list[secrets.Secret]:
    if len(text) < secrets.MIN_LENGTH:
        return []
    # An escape in the echo must not hide that it is one, so the start of a long credential decides.
    return [
        each for each in secrets.find(text) if text[each.start : each.end].strip("\\n\r\n ")[:48] not in sent
    ]


def _excerpt(text: str, start: int, end: int) -> str:
    # Mask before cutting: half a credential is no longer recognised.
    marked = secrets.mask(text[:start]), secrets.mask(text[: end + 4096])
    begin = max(0, len(marked[0]) - _CONTEXT)
    return " ".join(marked[1][begin : len(marked[0]) + 2 * _CONTEXT].split())
