"""The requests that a call sends upstream, by their meaning: what is compared, and how it is shown."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Final
from urllib.parse import quote, unquote, urlencode

from mcp_lockstep.cases.matchers import show
from mcp_lockstep.config.servers import Server, Upstream
from mcp_lockstep.launch.fakes.loopback import READS
from mcp_lockstep.secrets import MASK
from mcp_lockstep.secrets.judge import names_a_secret

Request = Mapping[str, Any]

# Each HTTP client sends its own, or they only help to find the request in a log.
_INCIDENTAL_HEADERS: Final = re.compile(
    r"host|(?:.*-)?user-agent|accept-(?:encoding|charset)|(?:proxy-)?connection|keep-alive|content-length"
    r"|transfer-encoding|te|expect|date|pragma|cache-control|sec-.*|x-stainless-.*|x-b3-.*|x-datadog-.*"
    r"|trace(?:parent|state)|baggage|sentry-trace|amz-sdk-.*|x-goog-api-client"
    r"|(?:.*-)?(?:request|correlation|trace)-?id|x-(?:.*-)?(?:sdk|client)(?:-name|-version)?"
)
_REQUEST_ID: Final = re.compile(r"(?i)(?:request|correlation|trace)[-_]?id")
_USUAL_TYPES: Final = {"*/*", "*", "application/json", "text/plain"}
_MOST_SHOWN: Final = 6


def meanings(requests: Iterable[Request]) -> list[dict[str, Any]]:
    """The requests of one call. Reads with no write between them have no order, since they often overlap."""
    found: list[dict[str, Any]] = []
    for are_reads, run in groupby(map(_meaning, requests), lambda request: request["method"] in READS):
        found += sorted(run, key=_place if are_reads else lambda _: "")
    return found


def _place(request: Request) -> str:
    return json.dumps([request["host"], request["path"], request["query"]], sort_keys=True)


def _meaning(request: Request) -> dict[str, Any]:
    segments = (unquote(segment, errors="surrogateescape") for segment in request["path"].split("/"))
    meaning = {
        **request,
        "host": re.sub(r"\A127\.0\.0\.1:\d+\Z", "127.0.0.1", request["host"]),  # Each side has its own fake.
        "path": "/".join(quote(segment, safe=":@,=", errors="surrogateescape") for segment in segments),
        "query": {name: value for name, value in request["query"].items() if not _REQUEST_ID.fullmatch(name)},
        "headers": _headers(request),
    }
    if "form" in meaning:
        del meaning["body"]
    return meaning


def _headers(request: Request) -> dict[str, str]:
    headers = {
        name: text for name, text in request["headers"].items() if not _INCIDENTAL_HEADERS.fullmatch(name)
    }
    content_type = headers.pop("content-type", "").partition(";")[0].strip().lower()
    if content_type and request["body"] != "":
        headers["content-type"] = content_type
    for name in ("accept", "accept-language"):
        if {part.partition(";")[0].strip() for part in headers.get(name, "*").split(",")} <= _USUAL_TYPES:
            headers.pop(name, None)
    return headers


def answered_alike(old: Server, new: Server) -> Server:
    """The old server with the new one's cases and OpenAPI document, so that both get the same answers."""
    openapi = new.upstream.openapi if new.upstream else None
    upstream = replace(old.upstream or Upstream(), openapi=openapi) if old.upstream or openapi else None
    return replace(old, upstream=upstream, answers=new.answers or new.cases)


def side_by_side(old: Sequence[Request], new: Sequence[Request]) -> list[str]:
    """Each request of the old server above that of the new, with the headers in which the two differ."""
    sides = {"old": meanings(old), "new": meanings(new)}
    lines: list[str] = []
    for index in range(max(len(old), len(new))):
        pair = {side: requests[index] if requests[index:] else None for side, requests in sides.items()}
        one, other = (set(request["headers"].items()) if request else set() for request in pair.values())
        if pair["old"] != pair["new"]:
            lines += (f"{side}: {_line(request, one & other)}" for side, request in pair.items())
    return ["".join(filter(str.isprintable, line)) for line in lines[: 2 * _MOST_SHOWN]]


def _line(request: Request | None, common: set[tuple[str, str]]) -> str:
    if request is None:
        return "(no request)"
    pairs = ((name, MASK if names_a_secret(name) else text) for name, text in request["query"].items())
    query = urlencode(sorted(pairs), doseq=True, safe="*")
    url = f"{request['scheme']}://{request['host']}{request['path']}{'?' * bool(query)}{query}"
    headers = [
        f"[{name}: {MASK if names_a_secret(name) else text}]"
        for name, text in sorted(set(request["headers"].items()) - common)
    ]
    body = request.get("form", request.get("body"))
    words = [request["method"], url, *headers]
    return " ".join(words if body == "" else [*words, show(body)])
