"""Which cases `check` runs, and where. Each one that is left out is reported."""

import os
from collections.abc import Collection, Iterable, Sequence

from mcp_lockstep.cases.case import Case
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.errors import InputError


def select(
    cases: Sequence[Case],
    config: Config,
    servers: Collection[Server],
    *,
    tags: Collection[str] = (),
    skip_tags: Collection[str] = (),
) -> list[Case]:
    """The cases that the tags choose. Every case must be able to run on one of the servers, if any."""
    for case in cases if servers else ():
        _refuse_if_unrunnable(case, servers, config)
    known = {tag for case in cases for tag in case.tags}
    for tag in tags:
        if tag not in known:
            raise InputError(f"no case has the tag {tag!r}; {suggestion(tag, known)}")
    chosen = [case for case in cases if not tags or set(case.tags).intersection(tags)]
    return [case for case in chosen if set(case.tags).isdisjoint(skip_tags)]


def named(cases: Sequence[Case], text: str) -> list[Case]:
    """The cases whose name holds the text, in any letter case, or the one that starts at `FILE:LINE`."""
    found = [case for case in cases if f"{case.file}:{case.line}" == text]
    found = found or [case for case in cases if text.casefold() in case.name.casefold()]
    if not found:
        hint = suggestion(text, (case.name for case in cases))
        raise InputError(f"none of the {len(cases)} cases has {text!r} in its name; {hint}")
    return found


def can_run(case: Case, server: Server, era: Era, transport: TransportName, config: Config) -> bool:
    return case.applies(server.name, era, config.offers) and not _unmet_here(case, server, transport)


def left_by_tags(loaded: Sequence[Case], chosen: Sequence[Case]) -> list[str]:
    count = len(loaded) - len(chosen)
    return [f"Left {count} of {len(loaded)} cases to another run, by their tags."] if count else []


def left_by_server(cases: Iterable[Case], server: Server, transports: Collection[TransportName]) -> list[str]:
    """A note for each thing that cases need and this run of the server cannot give."""
    counts: dict[str, int] = {}
    for case in cases:
        needs = [_unmet_here(case, server, transport) for transport in sorted(transports)]
        if needs and needs[0] and all(needs):
            counts[needs[0]] = counts.get(needs[0], 0) + 1
    return [
        f"{server.name}: left out {count} case{'s' * (count > 1)} for want of {need}."
        for need, count in counts.items()
    ]


def _unmet_here(case: Case, server: Server, transport: TransportName) -> str | None:
    if os.name == "nt" and any(step.interrupt == "sigterm" for step in case.steps):
        return "SIGTERM, which Windows lacks"
    return _unmet_need(case, server, transport)


def _unmet_need(case: Case, server: Server, transport: TransportName) -> str | None:
    """What the case needs and this server cannot give on this transport, if anything."""
    steps = case.steps
    if any(step.identity for step in steps) and not (server.auth and transport == "http" and not server.url):
        return "a server with `auth`, started on HTTP"
    if server.url and (
        case.env or case.uses_upstream or any(step.observe.keys() - {"notifications"} for step in steps)
    ):
        return "a server that the gate starts"
    return None


def _refuse_if_unrunnable(case: Case, servers: Iterable[Server], config: Config) -> None:
    place = f"{case.file}:{case.line}: {case.name}"
    meant = [
        server
        for server in servers
        if any(case.applies(server.name, era, config.offers) for era in server.eras or ERAS)
    ]
    if not meant:
        raise InputError(f"{place}: its servers, eras and tools fit no server of {config.file}")
    # Whatever a server can give on stdio it can give on HTTP, and it has `auth` only beside `http`.
    needs = [_unmet_need(case, server, "http") for server in meant]
    if all(needs):
        raise InputError(f"{place}: needs {needs[0]}, and {config.file} has none that it applies to")
    for upstream in (server.upstream for server in meant if server.upstream):
        for name in case.env:
            if "{upstream}" in upstream.env.get(name, ""):
                raise InputError(f"{place}: may not set {name}, which points the server at the fake upstream")
