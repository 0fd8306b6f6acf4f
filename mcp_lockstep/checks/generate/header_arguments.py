"""Whether a server compares a tool's `x-mcp-header` arguments with their headers.

One that does not will run the tool, so this is tried only on those that `--generate` may call.
"""

from mcp_lockstep.checks.generate import generated_calls
from mcp_lockstep.checks.wire.http.mirrored_headers import HTTP_HEADER_UNCHECKED
from mcp_lockstep.client.http.headers import mirrors
from mcp_lockstep.client.http.http_client import HttpClient
from mcp_lockstep.client.reply import HEADER_MISMATCH
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.caller import calling
from mcp_lockstep.findings import Finding


def check_mirrored_arguments(server: Server, contract: Contract, config: Config) -> list[Finding]:
    """Check the first argument that goes into a header, in the modern era. It stands for all."""
    tools = {name: wanted for name, tool in contract.by_key("tools").items() if (wanted := mirrors(tool))}
    trials = generated_calls.plan(contract, config, server).trials if tools else {}
    calls = [(name, trial) for name in tools for trial in trials.get(name, ()) if trial.kind != "invalid"]
    if not calls:
        return []
    with calling(server, "modern", contract, config, "http") as caller:
        caller.freshen()
        client = caller.client()
        assert isinstance(client, HttpClient)
        for name, trial in calls:
            message = client.message("tools/call", {"name": name, "arguments": trial.arguments})
            headers = client.transport.headers(message)
            if header := next((mirrored for mirrored in tools[name] if mirrored in headers), None):
                other = {"true": "false", "false": "true", "1": "2"}.get(headers[header], "1")
                for how, value in (("without", None), ("with a false", other)):
                    response = client.post(message, {header: value})
                    is_refused = response.status == 400 and response.code == HEADER_MISMATCH
                    if not is_refused and not response.head.denied:
                        text = (
                            f"on a call {how} {header} the server {response.describe()}, "
                            f"not with 400 and error {HEADER_MISMATCH}"
                        )
                        where = {**client.observer.where, "tool": name, "evidence": response.evidence}
                        return [HTTP_HEADER_UNCHECKED.finding(text, **where)]
                break
    return []
