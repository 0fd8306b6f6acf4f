"""Probes of what a server offers, over any transport: its lists, and each capability that it declares."""

from typing import Any, Final

from mcp_lockstep.checks.probing import Probe, Subject
from mcp_lockstep.rules import eras as era_rules
from mcp_lockstep.rules import wire as rules
from mcp_lockstep.wire.lists import PROMPTS, RESOURCES, TEMPLATES, TOOLS, Kind, Listing, read_list
from mcp_lockstep.wire.reply import INTERNAL_ERROR, INVALID_PARAMS, RESOURCE_NOT_FOUND
from mcp_lockstep.wire.shapes import META

_NO_RESOURCE: Final = "mcp-lockstep://no-such-resource/0"
_SUBSCRIBABLE: Final = ("tools", "prompts", "resources")


def declarations(subject: Subject) -> None:
    client = subject.client
    for kind in (TOOLS, PROMPTS, RESOURCES):
        listing = subject.listings.get(kind)
        if kind.capability in client.capabilities:
            if listing and kind is not TOOLS:  # Without its tools the snapshot itself fails.
                subject.served(kind.capability, kind.method, listing.last)
            continue
        reply = (
            listing.last if listing else subject.expect(kind.method, client.send(client.message(kind.method)))
        )
        if reply.closed:
            raise subject.broken(kind.method, reply)
        if reply.result and reply.result.get(kind.key):
            message = f"{kind.method} lists {kind.key}, but the capability is not declared"
            subject.report(rules.NOT_DECLARED, message, path=kind.capability)


def pagination(subject: Subject) -> None:
    """A server with one page has given out no cursor, so it may as well ignore them."""
    for kind, listing in subject.listings.items():
        if len(listing.pages) < 2 or listing.looped:
            continue
        what = f"{kind.method} with an invalid cursor"
        subject.expect_code(what, subject.ask(what, kind.method, {"cursor": "%lockstep%"}), INVALID_PARAMS)
        if (
            subject.client.era == "modern"
            and len({str(each.get("cacheScope")) for each in listing.pages}) > 1
        ):
            subject.report(era_rules.CACHE_HINTS, f"the pages of {kind.method} differ in their cacheScope")


def stable_lists(subject: Subject) -> None:
    """Resources are left out: they are data, which comes and goes."""
    for kind in (TOOLS, PROMPTS):
        first = subject.listings.get(kind)
        if first is None or not _whole(first):
            continue
        again = read_list(subject.client, kind)
        if again.last.silence:
            raise subject.broken(f"a second {kind.method}", again.last)
        if _whole(again):
            _compare(subject, kind, first.names, again.names)


def _whole(listing: Listing) -> bool:
    return listing.last.result is not None and not listing.looped and not listing.overrun


def _compare(subject: Subject, kind: Kind, first: list[str], again: list[str]) -> None:
    if differing := sorted(set(first) ^ set(again)):
        announced = f"notifications/{kind.key}/list_changed"
        if not any(each["method"] == announced for each in subject.client.notifications):
            message = f"{differing[0]} is in one answer to {kind.method} but not in another"
            subject.report(rules.UNSTABLE_LIST, message, path=kind.key)
    elif kind is TOOLS and first != again:
        message = f"{kind.method} gave {', '.join(first[:5])} and then {', '.join(again[:5])}"
        subject.report(rules.UNSTABLE_ORDER, message)


def prompts(subject: Subject) -> None:
    if not (listed := _items(subject, PROMPTS)):
        return
    what = "prompts/get of an unknown prompt"
    unknown = subject.ask(what, "prompts/get", {"name": "mcp_lockstep_no_such_prompt"})
    if plain := next((prompt for prompt in listed if not prompt.get("arguments")), None):
        known = subject.ask("prompts/get", "prompts/get", {"name": plain["name"]})
        if not subject.served("prompts", "prompts/get", known):
            return
    subject.expect_code(what, unknown, INVALID_PARAMS)


def resources(subject: Subject) -> None:
    listed = _items(subject, RESOURCES)
    if not listed and not _items(subject, TEMPLATES):
        return
    # One is enough to see the shape of the result. The others are for cases to name.
    small = (each for each in listed if not _larger(each.get("size"), subject.limits.result_bytes))
    if first := next(small, None):
        known = subject.ask("resources/read", "resources/read", {"uri": first["uri"]})
        if not subject.served("resources", "resources/read", known):
            return
    what = "resources/read of an unknown resource"
    reply = subject.ask(what, "resources/read", {"uri": _NO_RESOURCE})
    if subject.client.era == "legacy":
        subject.expect_code(what, reply, RESOURCE_NOT_FOUND, INVALID_PARAMS)
    elif (reply.result or {}).get("contents"):
        subject.expect_code(what, reply, INVALID_PARAMS)  # A template may truly match any URI.
    elif reply.code not in (INVALID_PARAMS, RESOURCE_NOT_FOUND):  # The observer reports the retired code.
        message = f"on {what} the server {reply.describe()}, not with error {INVALID_PARAMS}"
        subject.report(rules.MISSING_RESOURCE, message, reply)


def _larger(size: Any, limit: int) -> bool:
    return isinstance(size, int) and size > limit


def completions(subject: Subject) -> None:
    if not subject.declares("completions"):
        return
    for prompt in _items(subject, PROMPTS):
        arguments = prompt.get("arguments")
        if isinstance(arguments, list) and arguments and isinstance(arguments[0], dict):
            argument = {"name": arguments[0].get("name"), "value": ""}
            params = {"ref": {"type": "ref/prompt", "name": prompt["name"]}, "argument": argument}
            _try(subject, "completions", "completion/complete", params)
            return


def logging(subject: Subject) -> None:
    if not subject.declares("logging"):
        return
    if subject.client.era == "modern":
        method, params = subject.harmless, {"_meta": {f"{META}logLevel": "no-such-level"}}
        what = f"{method} with an invalid log level"
        subject.expect_code(what, subject.ask(what, method, params), INVALID_PARAMS)
    elif _try(subject, "logging", "logging/setLevel", {"level": "info"}):
        what = "logging/setLevel with an invalid level"
        reply = subject.ask(what, "logging/setLevel", {"level": "no-such-level"})
        # The specification lists both codes for this method, and the TypeScript SDK picks the second.
        subject.expect_code(what, reply, INVALID_PARAMS, INTERNAL_ERROR)


def tasks(subject: Subject) -> None:
    if subject.client.revision == "2025-11-25" and subject.declares("tasks", "list"):
        _try(subject, "tasks.list", "tasks/list", {})


def subscriptions(subject: Subject) -> None:
    watchable = _items(subject, RESOURCES) if subject.declares("resources", "subscribe") else []
    uris = [each["uri"] for each in watchable[:1]]
    if subject.client.era == "modern":
        wanted: dict[str, Any] = {"resourceSubscriptions": uris} if uris else {}
        wanted |= {
            f"{name}ListChanged": True for name in _SUBSCRIBABLE if subject.declares(name, "listChanged")
        }
        if wanted:
            _listen(subject, wanted)
    elif uris and _try(subject, "resources.subscribe", "resources/subscribe", {"uri": uris[0]}):
        subject.ask("resources/unsubscribe", "resources/unsubscribe", {"uri": uris[0]})


def _listen(subject: Subject, wanted: dict[str, Any]) -> None:
    client, method = subject.client, "subscriptions/listen"
    request = client.send(client.message(method, {"notifications": wanted}))

    def heard() -> bool:
        return request.acknowledged or request.reply is not None or subject.has(era_rules.SUBSCRIPTION)

    subject.settle(method, heard)
    if request.reply and not request.acknowledged:
        message = f"change notifications are declared, but on {method} the server {request.reply.describe()}"
        subject.report(era_rules.SUBSCRIPTION, message, request.reply)
    elif not heard():
        subject.report(era_rules.SUBSCRIPTION, f"{method} was not acknowledged")
    if request.reply is None:
        client.cancel(request)
        subject.barrier(f"the cancellation of {method}")


def _try(subject: Subject, capability: str, method: str, params: dict[str, Any]) -> bool:
    return subject.served(capability, method, subject.ask(method, method, params))


def _items(subject: Subject, kind: Kind) -> list[dict[str, Any]]:
    listed = subject.listings[kind].items if kind in subject.listings else []
    return [item for item in listed if isinstance(item.get(kind.identifier), str)]


PROBES: Final[tuple[Probe, ...]] = (
    *(declarations, stable_lists, pagination),
    *(prompts, resources, completions, logging, tasks, subscriptions),
)
