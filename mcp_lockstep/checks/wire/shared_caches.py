"""Checking that an answer which a modern server lets all caches share is the same for every caller."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import Any, Final

from mcp_lockstep.client.client import KINDS, RESOURCES, Client, ListKind, read_list
from mcp_lockstep.client.http.http_client import attach
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.walk import values
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.rules import SPEC, Rule

_MOST_RESOURCES: Final = 50
# With this many rounds, a random answer from a small set hardly ever seems to depend on the caller.
_ROUNDS: Final = 7
_METADATA_KEYS: Final = ("_meta", "ttlMs", "cacheScope", "nextCursor")

PRIVATE_ANSWER_PUBLIC: Final = Rule(
    "private-answer-public",
    "error",
    'A list or resource that differs by caller has `cacheScope: "public"`',
    group="auth",
    why="Any client, gateway or proxy may then store one user's answer and serve it to every other user.",
    fix='Send `cacheScope: "private"` wherever the answer depends on the token.',
    source=f"{SPEC}/server/utilities/caching#cache-scope-field",
)


@dataclass(frozen=True)
class _Answer:
    public: bool
    words: frozenset[str]


_Ask = Callable[[Client], _Answer | None]
"""Makes one request as a caller. Gives None if the reply does not show what that caller may see."""


def check_shared_caches(
    server: Server, endpoint: Endpoint, tokens: Mapping[str, str | None], timeout: float
) -> Iterator[Finding]:
    """`tokens` holds each caller's token, by the caller's name."""
    with ExitStack() as stack:
        clients: dict[str, Client] = {}
        for name, token in tokens.items():
            client = stack.enter_context(
                attach(server, "modern", endpoint.with_token(token), timeout=timeout)
            )
            if client.accept(client.wait(client.send(client.opening()))) is None:
                clients[name] = client
        declared = {name for client in clients.values() for name in client.capabilities}
        yield from _compare(clients, "server/discover", _discovery)
        for kind in (kind for kind in KINDS if kind.capability in declared):
            yield from _compare(clients, kind.method, partial(_listing, kind))
        if RESOURCES.capability in declared:
            listed = (read_list(client, RESOURCES).names[:_MOST_RESOURCES] for client in clients.values())
            for uri in dict.fromkeys(uri for uris in listed for uri in uris):
                yield from _compare(clients, "resources/read", partial(_content, uri), uri)


def _discovery(client: Client) -> _Answer | None:
    result = client.request("server/discover").result
    return None if result is None else _answer(result)


def _listing(kind: ListKind, client: Client) -> _Answer | None:
    listing = read_list(client, kind)
    return _answer(*listing.pages) if listing.whole else None


def _content(uri: str, client: Client) -> _Answer | None:
    """A refusal counts as an empty answer: a cache would give this caller what the server keeps from it."""
    reply = client.request("resources/read", {"uri": uri})
    if reply.result is not None:
        return _answer(reply.result) if "contents" in reply.result else None
    return _answer() if reply.status in (401, 403) or (reply.error and not reply.denied) else None


def _answer(*pages: Mapping[str, Any]) -> _Answer:
    said = [{key: value for key, value in page.items() if key not in _METADATA_KEYS} for page in pages]
    leaves = (value for _, value in values(said) if not isinstance(value, dict | list))
    words = frozenset(word for leaf in leaves for word in re.findall(r"[\w.:-]+", str(leaf)))
    return _Answer(any(page.get("cacheScope") == "public" for page in pages), words)


def _compare(
    clients: Mapping[str, Client], method: str, ask: _Ask, uri: str | None = None
) -> Iterator[Finding]:
    """Callers take turns, so that a word that changes with time or by chance is not blamed on a caller."""
    rounds: dict[str, list[_Answer]] = {name: [] for name in clients}
    for _ in range(_ROUNDS):
        for name, client in clients.items():
            if (answer := ask(client)) is not None:
                rounds[name].append(answer)
        if not any(answer.public for answers in rounds.values() for answer in answers):
            return
    answered = {name: answers for name, answers in rounds.items() if len(answers) == _ROUNDS}
    for (name, own), (other, others) in permutations(answered.items(), 2):
        always = frozenset.intersection(*(answer.words for answer in own))
        only_own = always.difference(*(answer.words for answer in others))
        if only_own and (own[0].public or others[0].public):
            yield PRIVATE_ANSWER_PUBLIC.finding(
                f'{method} has `cacheScope: "public"`, but {name} gets another answer than {other}',
                resource=uri,
                path=method,
                evidence=f"only {name} gets: {excerpt(' '.join(sorted(only_own)), 200)}",
            )
            return
