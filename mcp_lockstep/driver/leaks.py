"""Credentials and stack traces in what a server says, and credentials in case files."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import secrets
from mcp_lockstep.cases.case import Case
from mcp_lockstep.documents import read_text, spell
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.driver.error_text import reports_failure, stack_trace
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule

_CONTEXT: Final = 80
# The protocol's own handles are often signed tokens, and base64 data spells anything by chance.
_OPAQUE_FIELDS: Final = re.compile(
    r"result\.(nextCursor|requestState|(content|contents|messages)\[\d+\](\.content|\.resource)*\.(data|blob))"
)


SECRET_LEAKED: Final = Rule(
    "secret-leaked",
    "error",
    "The server sent a credential to the client",
    group="calls",
    told_apart_by=("message",),
    why="What a server sends goes to the model's provider and into transcripts, and a prompt injection can "
    "pass it on to anyone.",
    fix="Keep credentials out of results and descriptions, above all out of quoted upstream errors, URLs and "
    "headers. Replace the credential if it is real.",
    source=f"{SPEC}/server/tools#security-considerations",
)
TOKEN_RETURNED: Final = Rule(
    "token-returned",
    "warning",
    "A successful result holds a bearer token that the gate did not pass in",
    group="calls",
    why="Handing out a token may be the tool's job, but the token then lives in every transcript.",
    fix="Keep the token on the server and return a handle, or waive this for the tool that issues tokens.",
    source=f"{SPEC}/server/tools#security-considerations",
)
SECRET_LOGGED: Final = Rule(
    "secret-logged",
    "error",
    "The server wrote a credential to stderr or to a log message",
    group="calls",
    told_apart_by=("message",),
    why="Hosts keep a server's logs in plain files, which users attach to bug reports.",
    fix="Log that a credential is set, never its value. Replace the credential if it is real.",
    source=f"{SPEC}/server/utilities/logging#security",
)
STACK_TRACE_LEAKED: Final = Rule(
    "stack-trace-leaked",
    "warning",
    "An error sent to the client holds a stack trace",
    group="calls",
    why="It shows paths, libraries and source lines to anyone who can make a call fail, and tells the model "
    "nothing that it can act on.",
    fix="Write the trace to stderr, and send one sentence that says what went wrong.",
    source="https://github.com/HKUDS/OpenSpace/issues/19",
)


def scan_message(method: str, message: Mapping[str, Any], sent: Collection[str] = ()) -> list[Finding]:
    """Leaks in the response to a method, or in a notification. What we `sent` may come back as it went."""
    failed = reports_failure(message)
    logged = message.get("method") == "notifications/message"
    what = f"the {'error from' if failed else 'result of'} {method}" if "id" in message else method
    found: dict[str, Finding] = {}
    for pointer, text in strings(message):
        for secret in _unexpected(text, sent):
            if secret.kind in found or (not secret.passed and _OPAQUE_FIELDS.fullmatch(spell(pointer))):
                continue
            issued = secret.kind in secrets.ISSUED and "result" in message and not failed
            rule = SECRET_LOGGED if logged else TOKEN_RETURNED if issued else SECRET_LEAKED
            evidence = f"{spell(pointer)}: {_excerpt(text, secret.start)}"
            found[secret.kind] = rule.finding(f"{what} holds {secret.kind}", evidence=evidence)
        trace = stack_trace(text) if failed and "trace" not in found else None
        if trace and not any(trace.text in sent_text for sent_text in sent):
            evidence = f"{spell(pointer)}: {_excerpt(text, trace.start)}"
            sentence = f"{what} holds a {trace.language} stack trace"
            found["trace"] = STACK_TRACE_LEAKED.finding(sentence, evidence=evidence)
    return list(found.values())


def scan_stderr(text: str, sent: Collection[str] = ()) -> list[Finding]:
    """The credentials in stderr. A stack trace belongs there, so it is no finding."""
    return [
        SECRET_LOGGED.finding(f"stderr holds {secret.kind}", evidence=_excerpt(text, secret.start))
        for secret in _unexpected(text, sent)
    ]


SECRET_IN_CASE: Final = Rule(
    "secret-in-case",
    "error",
    "A case file holds a credential",
    group="calls",
    why="Cases are committed, so everyone who can read the repository or its history has it.",
    fix="Pass it to the server as ${NAME} in lockstep.yml, and replace it. Put the word `example` in a "
    "made-up one.",
    source=f"{SPEC}/basic#auth",
)


def check_case_files(cases: Iterable[Case]) -> list[Finding]:
    findings = []
    for file in dict.fromkeys(case.file for case in cases):
        text = read_text(Path(file))  # Not the parsed cases, since comments count too.
        line, counted = 1, 0
        for secret in secrets.find(text):
            line, counted = line + text.count("\n", counted, secret.start), secret.start
            findings.append(
                SECRET_IN_CASE.finding(f"the case file holds {secret.kind}", file=file, line=line)
            )
    return findings


def passed_secrets(text: str) -> list[str]:
    """Descriptions of the credentials that a server was given and that the text holds."""
    kinds = list(dict.fromkeys(secret.kind for secret in secrets.find(text) if secret.passed))
    return kinds or (["a password that was passed to it"] if secrets.mask_passed(text) != text else [])


def _unexpected(text: str, sent: Collection[str]) -> list[secrets.Secret]:
    """The first credential of each kind that is not an echo."""
    first: dict[str, secrets.Secret] = {}
    for secret in secrets.find(text) if len(text) >= secrets.MIN_LENGTH else ():
        # One line of a private key, since an echo may have escaped the breaks between them.
        telling = max(re.split(r"\s|\\+[nr]", text[secret.start : secret.end]), key=len)
        if secret.kind not in first and not any(telling in sent_text for sent_text in sent):
            first[secret.kind] = secret
    return list(first.values())


def _excerpt(text: str, start: int) -> str:
    # Mask before cutting: half a credential is no longer recognised.
    at = len(secrets.mask(text[:start]))
    return " ".join(secrets.mask(text)[max(0, at - _CONTEXT) : at + 2 * _CONTEXT].split())
