"""MCP Apps: reading the page that a tool names as its user interface. No tool is called for it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Final

from mcp_lockstep.checks.calling.caller import Answer, Caller
from mcp_lockstep.checks.calling.result_content import RESULT_TOO_LARGE
from mcp_lockstep.checks.generate.listed import Reading, denial_of, step_for
from mcp_lockstep.checks.generate.verdicts import Verdict
from mcp_lockstep.client.client import Persona
from mcp_lockstep.client.reply import MISSING_CAPABILITY
from mcp_lockstep.contract.model import Entry
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.rules import Rule

_APP_TYPE: Final = "text/html;profile=mcp-app"
_SHOWS_APPS: Final = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": [_APP_TYPE]}}}


APP_UNREADABLE: Final = Rule(
    "app-unreadable",
    "error",
    "The resource that a tool names as its user interface cannot be read",
    group="generate",
    why="A host with MCP Apps reads it for each call of the tool, and shows an error in place of the result.",
    fix="Register the resource on every transport, or take `_meta.ui.resourceUri` off the tool.",
    source="https://github.com/github/github-mcp-server/pull/2570",
)
APP_TYPE_WRONG: Final = Rule(
    "app-type-wrong",
    "warning",
    "The resource that a tool names as its user interface does not have the MIME type of an app",
    group="generate",
    why="Hosts with MCP Apps show only a resource of that type, and fall back to the tool's text.",
    fix=f"Give the resource's contents the mimeType `{_APP_TYPE}`.",
    source="https://github.com/QwenLM/qwen-code/pull/11960",
)


def apps_of(tools: Mapping[str, Entry]) -> dict[str, Entry]:
    """By each app's URI, the first tool that names it."""
    apps: dict[str, Entry] = {}
    for tool in tools.values():
        if isinstance(meta := tool.get("_meta"), dict):
            nested = meta["ui"].get("resourceUri") if isinstance(meta.get("ui"), dict) else None
            for uri in (nested or meta.get("ui/resourceUri"), meta.get("openai/outputTemplate")):
                if isinstance(uri, str):
                    apps.setdefault(uri, tool)
    return apps


def read_apps(caller: Caller) -> Iterator[Reading]:
    capable = False
    for uri, tool in apps_of(caller.tools).items():
        answer = caller.call("resources/read", {"uri": uri})
        if not capable and not answer.reply.silence and _app_fault(answer, uri):
            capable = True  # A server may keep its apps for the clients that can show them.
            caller.freshen(persona=Persona(_SHOWS_APPS))
            answer = caller.call("resources/read", {"uri": uri})
        # An app goes to the host's frame and not to the model, so the limit on results is not for it.
        faults = tuple(fault for fault in answer.faults if fault.rule != RESULT_TOO_LARGE.id)
        answer = replace(answer, subject={**answer.subject, "tool": tool["name"]}, faults=faults)
        yield Reading(answer, step_for(caller, uri), list(_judge_app(answer, uri, tool)))
        if answer.reply.silence:
            return


def _app_fault(answer: Answer, uri: str) -> str | None:
    """Why an app could not be read. It is a fixed page, so only the caller's rights excuse a refusal."""
    reply = answer.reply
    if reply.silence or reply.denied or reply.code == MISSING_CAPABILITY:
        return None
    if reply.result is not None and not reply.result.get("contents"):
        return "gives no contents"
    return reply.describe() if reply.error is not None or denial_of(answer, uri) else None


def _judge_app(answer: Answer, uri: str, tool: Entry) -> Iterator[Verdict]:
    if fault := _app_fault(answer, uri):
        message = f"names the app {excerpt(uri, 100)}, but on reading it the server {fault}"
        yield Verdict(APP_UNREADABLE, message, {"contents": {"not": []}})
        return
    contents = (answer.reply.result or {}).get("contents")
    types = (
        [content.get("mimeType") for content in contents if isinstance(content, dict)]
        if isinstance(contents, list)
        else []
    )
    # ChatGPT's own key goes with a type of its own.
    if (
        types
        and "openai/outputTemplate" not in tool["_meta"]
        and _APP_TYPE not in str(types).replace(" ", "")
    ):
        message = f"its app {excerpt(uri, 100)} has the type {excerpt(types[0], 60)}, not {_APP_TYPE}"
        yield Verdict(APP_TYPE_WRONG, message, {"contents": {"contains": {"mimeType": _APP_TYPE}}})
