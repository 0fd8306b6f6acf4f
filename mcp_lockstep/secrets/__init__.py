"""Masking secrets in text, and recognising credentials for the leak findings.

`mask` hides the value of every registered `${NAME}`, and every credential. `find` gives only the credentials,
by their shape, and by the values that were passed to a server and that judge.py takes for secrets.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Final
from urllib.parse import quote, quote_plus, unquote

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.secrets.judge import (
    SCHEME,
    describes_something,
    looks_like_a_key,
    named_arguments,
    secrets_in,
)
from mcp_lockstep.secrets.variables import MASK as MASK
from mcp_lockstep.secrets.variables import Hidden, base64_spellings, hidden_in_secret, hidden_in_variable

# A shorter value turns up in ordinary text by chance, so it is never reported as a leak.
MIN_LENGTH: Final = 8
STAND_IN: Final = "redacted-secret"
"""What a case sends in place of a secret that no variable holds."""

# Each shape has one group: the part that is secret.
_SHAPES: Final = {
    "an Anthropic key": r"(sk-ant-[\w-]{20,})",
    "an API key": r"(sk-(?:proj|svcacct|admin|live|or-v1)-[\w-]{20,}|sk-[A-Za-z0-9]{20,}[\w-]*)",
    "a GitHub token": r"(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,})",
    "a GitLab token": r"(gl(?:pat|dt|rt|ptt)-[\w-]{20,})",
    "an AWS access key": r"((?:AKIA|ASIA)[A-Z0-9]{16})\b",
    "an AWS secret key": r"(?i:(?:aws_?)?secret_?access_?key)[\\\"' ]{0,4}[:=][\\\"' ]{0,4}([\w/+]{40})",
    "an Azure storage key": r"(?:AccountKey|SharedAccessKey)=([A-Za-z0-9+/]{40,}=*)",
    "a Google credential": r"(AIza[\w-]{35}(?![\w-])|ya29\.[\w-]{30,}|GOCSPX-[\w-]{24,})",
    "a Slack token": r"(xox[abeprs]-[0-9][A-Za-z0-9-]{16,}|xapp-[0-9]-[A-Za-z0-9-]{20,})",
    "a Slack webhook": r"hooks\.slack\.com/services/T\w{6,14}/B\w{6,14}/([A-Za-z0-9]{20,})",
    "a Stripe key": r"([sr]k_(?:live|test)_[A-Za-z0-9]{20,}|whsec_[A-Za-z0-9]{28,})",
    "a SendGrid key": r"(SG\.[\w-]{22}\.[\w-]{43})",
    "a package registry's token": r"(npm_[A-Za-z0-9]{36,}|pypi-AgE[\w-]{50,}|dckr_pat_[\w-]{24,})",
    "a Hugging Face token": r"(hf_[A-Za-z0-9]{32,})",
    "an API token": r"((?:gsk_|xai-|pplx-|ntn_|lin_api_|do[opr]_v1_|shp(?:at|ss)_|sbp_)[A-Za-z0-9]{32,})",
    "a JSON Web Token": r"(eyJ[\w-]{10,}\.eyJ[\w-]{8,}\.[\w-]{16,})",
    "a private key": (
        r"BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----((?:(?:\s|\\{1,4}[nr]){1,16}[A-Za-z0-9+/=]{16,})+"
        r"(?:(?:\s|\\{1,4}[nr]){1,16}[A-Za-z0-9+/=]{1,15}(?=(?:\s|\\{1,4}[nr]){1,16}-----END))?)"
    ),
    "a password in a URL": (
        r"[A-Za-z][A-Za-z0-9+]{1,30}://[^\s:/?#@\"'<>\\]{0,128}:([^\s/?#@\"'<>\\]{3,256})@(?=[\w\[])"
    ),
    "a key in a URL": (
        r"(?<=[?&])(?i:api[_-]?key|access_token|client_secret|password)="
        r"((?=[\w.~%+-]{0,64}[0-9])[\w.~%+-]{16,})"
    ),
    "a bearer token": r"(?i:bearer) ((?=[\w.~+/-]{0,64}[0-9])[\w.~+/-]{16,}=*)",
    "a Basic credential": r"(?i:authorization)[\\\"' ]{0,4}[:=][\\\"' ]{0,4}Basic ([A-Za-z0-9+/]{12,}=*)",
}
_KINDS: Final = tuple(_SHAPES)
# The kinds that a server may issue to its caller on purpose.
ISSUED: Final = frozenset({"a JSON Web Token", "a bearer token", "a key in a URL"})
# A credential starts a word, or follows an escape in JSON, in a URL or for a terminal's colour.
_START: Final = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%(?:20|3D))|(?<=\[[0-9]{2}m)|(?<=-----)(?=BEGIN))"
_MADE_UP: Final = (
    r"(?i)^(?:my|db)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token|postgres|root|guest|admin|test|bar|x+)$"
)
_PLACEHOLDER: Final = (
    _MADE_UP + r"|example|placeholder|redacted|change_?me|your|x{6}|\*{3}|0{12}|\.\.\.|^[$%{\[(]"
    r"|^dXNlc(?:jpwYXNz|m5hbWU6cGFzc3dvcmQ)"  # user:pass and username:password
    r"|\.eyJzdWIiOiIxMjM0NTY3ODkw"  # The token in every introduction to JWTs.
)
# Such a value turns up in ordinary text by chance too.
_PLAIN_VALUE: Final = r"(?:\w+://.*|[0-9]{1,10}|[A-Za-z]{1,11})\Z"
_APART: Final = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<= -p)")

_passed: dict[str, str] = {}
"""Each spelling of each registered value, with the name under which it was passed."""
_hidden: dict[Hidden, None] = {}
"""What is masked besides the credentials, as an ordered set."""
_variables: dict[str, str] = {}
"""The name of each registered variable, by its value."""


@dataclass(frozen=True)
class Secret:
    start: int
    end: int
    kind: str
    """A description that can follow a verb: `a GitHub token`, `the value of API_KEY`."""
    passed: bool = False


class JudgedSecrets:
    """The secrets that the judge sees in a value, to be found in any of its texts. There may be thousands."""

    def __init__(
        self, value: Any, *, but: Callable[[str], bool] = lambda _: False, setting: bool = False
    ) -> None:
        self.values = {secret for secret in secrets_in(value, setting=setting) if not but(secret)}
        self._spellings = {
            spelling
            for secret in self.values
            for spelling in (secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
        }
        self._lengths: dict[str, set[int]] = {}
        for spelling in self._spellings:
            self._lengths.setdefault(spelling[:3], set()).add(len(spelling))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where the secrets stand in a text. A short one is not found inside a word."""
        for start in range(len(text)) if self._lengths else ():
            for end in (start + length for length in self._lengths.get(text[start : start + 3], ())):
                is_apart = _APART.match(text, start) and not text[end : end + 1].isalnum()
                is_there = end <= len(text) and text[start:end] in self._spellings
                if is_there and (is_apart or end - start >= MIN_LENGTH):
                    yield start, end


def mask(text: str) -> str:
    """The text with `${NAME}` in place of each variable's value, and `***` for each credential."""
    hidden = list(_hidden)
    fragments = [(*span, entry.label) for entry in hidden for span in entry.fragment_spans(text)]
    return _replaced(text, find(text), hidden, fragments)


def mask_name(text: str) -> str:
    """Mask a name, key or path: like `mask`, but a value that is a plain word, number or folder stays."""
    return _replaced(text, find(text), [entry for entry in list(_hidden) if entry.distinctive])


def mask_credentials(text: str) -> str:
    """Mask only credentials, in text that a program or a model goes on to use."""
    return _replaced(text, find(text))


def mask_passed(text: str) -> str:
    """Mask only the credentials that a server was given, and no words, so that a contract stays true."""
    passwords = (entry for entry in list(_hidden) if entry.distinctive and entry.label == MASK)
    return _replaced(
        text,
        [secret for secret in find(text) if secret.passed],
        [password for password in passwords if not re.fullmatch(r"[A-Za-z_ .-]+", password.text)],
    )


def mask_json(value: Any, mask_text: Callable[[str], str] = mask) -> Any:
    if isinstance(value, str):
        return mask_text(value)
    if isinstance(value, dict):
        return {mask_json(key, mask_name): mask_json(child, mask_text) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [mask_json(child, mask_text) for child in value]
    return value


def secret_spans(text: str, judged: JudgedSecrets) -> list[tuple[int, int]]:
    """The spans of a text that `mask` hides or that hold a `judged` secret, in order and merged."""
    found = [*((secret.start, secret.end) for secret in find(text)), *judged.spans(text)]
    for hidden in list(_hidden):
        if hidden.text != hidden.label:
            found += [*hidden.spans(text), *hidden.fragment_spans(text)]
    spans: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if spans and start < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, end))
    return spans


def unmasked_parts(text: str) -> list[str]:
    """The parts of the text that `mask` leaves as they are."""
    return re.split(r"\*\*\*|\$\{\w+\}", mask(text))


def _replaced(
    text: str,
    credentials: Iterable[Secret],
    hidden: Iterable[Hidden] = (),
    fragments: Iterable[tuple[int, int, str]] = (),
) -> str:
    found = [*((secret.start, secret.end, MASK) for secret in credentials), *fragments]
    found += [(*span, entry.label) for entry in hidden for span in entry.spans(text)]
    pieces, done = [""], 0
    # Of matches that overlap, the first and longest gives the label.
    for start, end, label in sorted(found, key=lambda match: (match[0], -match[1], match[2] != MASK)):
        if start > done or (start == done and label != pieces[-1]):
            pieces += [text[done:start], label]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def find(text: str) -> list[Secret]:
    """The credentials in a text, in order and without overlaps."""
    found: list[Secret] = []
    for secret in sorted([*_by_value(text), *_by_shape(text)], key=lambda hit: (hit.start, -hit.end)):
        if not found or secret.start >= found[-1].end:
            found.append(secret)
        else:
            first = found[-1]
            named = first if first.passed or not secret.passed else secret
            found[-1] = Secret(first.start, max(first.end, secret.end), named.kind, named.passed)
    return found


def register(name: str, value: str) -> None:
    """Have a credential masked from now on and, if it is long enough, reported where it leaks."""
    if len(value) < MIN_LENGTH:
        hide(value)
    else:
        for spelling in _spellings(value):
            _passed.setdefault(spelling, name)


def hide(secret: str) -> None:
    """Have a secret masked from now on, without its being reported where it turns up."""
    _hidden.update(dict.fromkeys(hidden_in_secret(secret)))


def variable_holding(value: str) -> str | None:
    """The name of a registered variable that has this very value."""
    return _variables.get(value)


def register_variables(text: str) -> None:
    """Have the value of each `${NAME}` in the text masked from now on. Unset ones are skipped."""
    for name in dict.fromkeys(re.findall(r"\$\{(\w+)\}", text)):
        if name in os.environ:
            register_variable(name, os.environ[name])


def register_variable(name: str, value: str) -> None:
    _variables.setdefault(value.strip(), name)
    _hidden.update(dict.fromkeys(hidden_in_variable(name, value)))


def register_config(config: Config) -> None:
    """Have every `${NAME}` in lockstep.yml masked, and the model's key. It adds nothing to `find`."""
    register_variables(repr(config))
    if config.agent:
        for name in (config.agent.api_key_env or "OPENAI_API_KEY", "MCP_LOCKSTEP_MODEL_KEY"):
            hide(os.environ.get(name, ""))


def register_server(server: Server) -> None:
    """Register the variables and the credentials in a server's settings, which are not yet expanded."""
    register_variables(repr(server))
    parts = (server, server.http, server.auth, server.upstream)
    settings = [*(pair for part in parts if part for pair in part.env.items()), *server.headers.items()]
    words = [*server.command, *server.reset, *(server.http.command if server.http else ()), server.url or ""]
    for name, text in [*settings, *named_arguments(words)]:
        variables = re.findall(r"\$\{(\w+)\}", text)
        for variable in variables:
            value = os.environ.get(variable, "")
            for secret in secret_parts(variable, value, hidden=True) or secret_parts(name, value):
                register(variable, secret)
        if not re.search(r"\{\w+\}", text):
            register_setting(name, text, is_variable=server.env.get(name) == text)
    for secret in secrets_in(words, setting=True):  # Some only the other words give away, as in `curl -u`.
        if not re.search(_MADE_UP, secret):
            hide(secret)


def register_setting(name: str, value: str, *, is_variable: bool, hidden: bool = False) -> None:
    """Have the secrets in a literal setting masked. `hidden` is as for `secret_parts`."""
    reported = secret_parts(name, value, hidden=hidden)
    for secret in reported:
        register(name or "an argument", secret)
    judged = [part for part in secrets_in(value, name, setting=True) if not re.search(_MADE_UP, part)]
    for secret in sorted({*reported, *judged}):
        hide(secret)
        if is_variable and secret == value.strip() and name.isidentifier():
            _variables.setdefault(secret, name)


def secret_parts(name: str, value: str, *, hidden: bool = False) -> list[str]:
    """The secrets in a setting that are too odd to turn up by chance, so that to find one is a leak.

    With `hidden`, someone has kept the value private, so that it is enough for it to look like a key.
    """
    value = SCHEME.sub("", value.strip(), count=1)
    parts = {value[secret.start : secret.end] for secret in _by_shape(value)}
    if not parts:
        parts = {part for part in secrets_in(value, name, setting=True) if len(part) >= MIN_LENGTH}
        if hidden and not parts and looks_like_a_key(value) and not describes_something(name):
            parts = {value}
    return sorted(part for part in {*parts, *map(unquote, parts)} if not re.match(_PLAIN_VALUE, part))


def _spellings(value: str) -> set[str]:
    escaped = json.dumps(value)[1:-1]
    raw = value.encode(errors="replace")
    spellings = {value, escaped, json.dumps(escaped)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}
    spellings |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    spellings |= base64_spellings(value)
    return {spelling for spelling in spellings if len(spelling) >= MIN_LENGTH}


def _by_value(text: str) -> Iterator[Secret]:
    for spelling, name in list(_passed.items()):
        start = text.find(spelling)
        while start >= 0:
            yield Secret(start, start + len(spelling), f"the value of {name}", passed=True)
            start = text.find(spelling, start + len(spelling))


def _by_shape(text: str) -> Iterator[Secret]:
    for match in _shapes().finditer(text):
        group = match.lastindex or 0
        if not re.search(_PLACEHOLDER, match[group]):
            yield Secret(*match.span(group), _KINDS[group - 1])


@cache
def _shapes() -> re.Pattern[str]:
    return re.compile(f"{_START}(?:{'|'.join(_SHAPES.values())})", re.ASCII)
