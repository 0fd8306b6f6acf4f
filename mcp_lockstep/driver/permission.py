"""Which calls a server may get. Where real state is in reach, a write needs that state to be declared."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from mcp_lockstep.cases.case import RECORDED, Case
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Entry, is_read_only
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.fakes import reaches_fake
from mcp_lockstep.launch.sandbox.policy import containment_of


def harms_nothing(server: Server) -> bool:
    """Whether all that the server's tools can reach is thrown away or reset."""
    row = containment_of(server).row
    return row == 1 or (row == 2 and bool(server.reset))


def allowed_tools(server: Server, tools: Collection[str], named: Collection[str]) -> set[str]:
    """The tools that get made-up calls although they may write. `named` are those that the user allows.

    Raises InputError if that would change state which the user has not declared.
    """
    if harms_nothing(server):
        return set(tools)
    if named and not _takes_writes(server):
        containment = containment_of(server)
        cause = f"has no sandbox, since {containment.cause}" if containment.cause else "has `sandbox.connect`"
        raise InputError(
            f"{server.name} {cause}, so made-up calls to {', '.join(sorted(named)[:3])} could change real "
            "data. Keep its state below {scratch}, or give it `services` or a `reset` command in "
            "lockstep.yml. If its data does not matter, pass --no-sandbox"
        )
    return set(named)


def may_repeat(case: Case, server: Server, tools: Mapping[str, Entry]) -> bool:
    """Whether a search may make the case's calls many times over."""
    if case.uses_upstream and not reaches_fake(server):
        return False
    return _takes_writes(server) or not case.may_write(lambda name: is_read_only(tools.get(name, {})))


def server_for(case: Case, server: Server, tools: Mapping[str, Entry]) -> Server | None:
    """The server as it runs this case, or None.

    A recorded write must not reach anything real again, nor may a case that is meant for the fake upstream.
    """
    if case.uses_upstream and not reaches_fake(server):
        server = replace(server, calls="recorded")
        if not reaches_fake(server):
            return None
    if RECORDED not in case.tags or may_repeat(case, server, tools):
        return server
    closed = replace(server, calls="recorded")
    return closed if harms_nothing(closed) else None


def _takes_writes(server: Server) -> bool:
    return server.sandbox is None or server.declares_state or harms_nothing(server)
