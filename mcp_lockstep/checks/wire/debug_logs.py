"""The probe of what a server logs at its lowest level."""

from mcp_lockstep.checks.wire.probing import ProbeContext, Turn, probe
from mcp_lockstep.client.log_level import ask_for_logs


@probe(turn=Turn.HEAVY)  # On a legacy server in use, the level may hold for other clients too.
def debug_logs(context: ProbeContext) -> None:
    """Turn on the lowest log level, so that the scan for leaked secrets sees what is logged there."""
    if not context.declares("logging"):
        return
    meta = ask_for_logs(context.client)
    for kind, listing in context.listings.items():
        if listing.pages:
            context.ask(f"{kind.method} with logs on", kind.method, {"_meta": meta} if meta else {})
