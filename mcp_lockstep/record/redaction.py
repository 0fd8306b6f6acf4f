"""Finding what must not be written to a case, which is committed."""

import os
import re
from typing import Any, Final

from mcp_lockstep import secrets
from mcp_lockstep.cases.outcomes import Result, text_of
from mcp_lockstep.documents.walk import member
from mcp_lockstep.record.traffic import RecordedCall
from mcp_lockstep.secrets import STAND_IN, JudgedSecrets
from mcp_lockstep.secrets.judge import reads_as_words

REAL_DATA: Final = (
    "The case holds real data: what was sent and answered, but for the secrets that were recognised. "
    "Read it for personal data before you commit it."
)


def register_environment() -> None:
    """Register the secrets in our environment, all of which the host passes on to the server."""
    for name, value in os.environ.items():
        if name not in ("PWD", "OLDPWD"):
            secrets.register_setting(name, value, is_variable=True)


def said_in(exchange: RecordedCall) -> list[Any]:
    upstream = [
        [
            *(own.request.get(part, "") for part in ("query", "body", "form")),
            own.reply.headers,
            own.reply.body,
        ]
        for own in exchange.upstream
    ]
    return [exchange.params, exchange.updated, vars(exchange.outcome), *map(vars, exchange.asks), *upstream]


def secrets_of(exchange: RecordedCall) -> JudgedSecrets:
    """The secrets of a call. A tool name like `get_api_key` also names its `value` and a one-word answer."""
    unnamed = [member(exchange.params, "arguments").get("value")]
    if isinstance(exchange.outcome, Result):
        text = text_of(exchange.outcome.value).strip()
        unnamed.append(None if reads_as_words(text) or re.search(r"\s|^[\[{]|^\w+[.!]$", text) else text)
    return JudgedSecrets([said_in(exchange), {"name": exchange.target, "value": unnamed}])


def holds_secret(text: str) -> bool:
    """Whether the text holds a registered secret, or something with the shape of a credential."""
    return secrets.mask(text) != text


def without_secrets(text: str, judged: JudgedSecrets | None = None) -> str:
    pieces, done = [], 0
    for start, end in secrets.secret_spans(text, judged or JudgedSecrets(text)):
        pieces += [text[done:start], STAND_IN]
        done = end
    return "".join([*pieces, text[done:]])
