"""Whether a server serves what it lists: tools, prompts, resources, templates, links and MCP Apps."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Final
from urllib.parse import quote

from mcp_lockstep.cases.outcomes import text_of
from mcp_lockstep.cases.volatile import may_name_an_id, words_of
from mcp_lockstep.checks.generate.verdicts import Verdict, judge_raised, judge_text, other_than, quote_failure
from mcp_lockstep.client.client import PROMPTS, RESOURCES, TOOLS, ClientProfile, ListKind, read_list
from mcp_lockstep.client.reply import INVALID_PARAMS, METHOD_NOT_FOUND, MISSING_CAPABILITY, RESOURCE_NOT_FOUND
from mcp_lockstep.contract.model import Entry
from mcp_lockstep.driver.caller import Answer, Caller, LoggedCalls
from mcp_lockstep.driver.error_text import ReportedFailure, failure_in
from mcp_lockstep.driver.result_content import RESULT_TOO_LARGE
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.trials import is_harmless, made_up

FIRST_RESOURCES: Final = 10
FURTHER_RESOURCES: Final = 20
MOST_TEMPLATES: Final = 10


@dataclass(frozen=True)
class JudgedAnswer:
    answer: Answer
    step: Mapping[str, Any]
    """The request, as a case writes it."""
    verdicts: Sequence[Verdict]


LISTED_BUT_UNKNOWN: Final = Rule(
    "listed-but-unknown",
    "error",
    "The server lists a tool, prompt or resource, and then says that it does not exist",
    group="generate",
    why="The host offers it, and every attempt to use it fails.",
    fix="Build the list and the dispatch from one table. In version 1 of the Python SDK a handler gets the "
    "URI as an AnyUrl, which equals no string: compare `str(uri)`.",
    source="https://github.com/crowdsecurity/crowdsec-local-mcp/issues/34",
)


def judge_listed_tool(caller: Caller, answer: Answer, arguments: Mapping[str, Any]) -> Iterator[Verdict]:
    name = answer.subject["tool"]
    denial = _denial_in_words(answer, "tool", name)
    # A tool that runs other tools may miss the one that it was asked for, without naming it.
    if denial and (name in denial.text or not arguments) and name in _listed_now(caller, TOOLS):
        again = caller.call("tools/call", {"name": name, "arguments": arguments})
        if _denial_in_words(again, "tool", name):
            yield _unknown("the tool", denial)


def _listed_now(caller: Caller, kind: ListKind) -> list[str]:
    """The names that are listed now. The first list came from another process and scratch folder."""
    items = read_list(caller.client(), kind).items
    return [item[kind.identifier] for item in items if isinstance(item.get(kind.identifier), str)]


def _denial_in_words(answer: Answer, kind: str, name: str) -> ReportedFailure | None:
    """The failure, if the answer says that the name does not exist. A success must say nothing else."""
    if failure := failure_in(answer.message):
        return failure if failure.disowns(kind, name) else None
    said = ReportedFailure(text_of(answer.reply.result or {}).strip())
    return said if "\n" not in said.text and said.disowns(kind, name) else None


def _unknown(what: str, denial: ReportedFailure) -> Verdict:
    message = f"{what} is listed, but the server says: {quote_failure(denial)}"
    return Verdict(LISTED_BUT_UNKNOWN, message, other_than(denial, {"isError": False}))


LISTED_BUT_BROKEN: Final = Rule(
    "listed-but-broken",
    "error",
    "The server lists a prompt or resource, and fails the plainest request for it",
    group="generate",
    why="The host offers it, and the user who picks it gets an error.",
    fix="Request it once in a case. A handler that returns the wrong type is a common cause.",
)


def _judge_broken(what: str, answer: Answer) -> Iterator[Verdict]:
    """A protocol error is excused by the caller's rights, by the upstream, or by a cause that it names."""
    reply, failure = answer.reply, failure_in(answer.message)
    if failure is None or failure.code in (None, MISSING_CAPABILITY) or reply.denied or answer.upstream:
        return
    if failure.names_a_bug or not (failure.blames_the_world or (failure.code == INVALID_PARAMS)):
        message = f"{what} is listed, but the server answers error {failure.code}: {quote_failure(failure)}"
        yield Verdict(LISTED_BUT_BROKEN, message, {"isError": False})


def read_resources(caller: Caller, apps: Collection[str]) -> Iterator[JudgedAnswer]:
    """Read resources and templates until one gets no answer. Refused `apps` have a rule of their own."""
    for reading in chain(_listed(caller, apps), _templates(caller)):
        yield reading
        if reading.answer.reply.silence:
            return


def _listed(caller: Caller, apps: Collection[str]) -> Iterator[JudgedAnswer]:
    if not caller.contract.by_key("resources"):
        return
    calls = LoggedCalls(caller)
    uris = _listed_now(caller, RESOURCES)
    rest = uris[: FIRST_RESOURCES - 1 : -1]
    for uri in (*uris[:FIRST_RESOURCES], *rest[:: len(rest) // FURTHER_RESOURCES + 1]):
        answer = calls.call("resources/read", {"uri": uri})
        if not (denial := denial_of(answer, uri)):
            verdicts = [*_judge_broken("the resource", answer)] or [*judge_raised("a read", answer)]
            yield JudgedAnswer(answer, resource_step(caller, uri), [*verdicts, *judge_text(answer)])
        elif uri not in apps and uri in _listed_now(caller, RESOURCES):  # It may have gone away since.
            yield JudgedAnswer(answer, resource_step(caller, uri), [_unknown("the resource", denial)])


def denial_of(answer: Answer, uri: str) -> ReportedFailure | None:
    """The failure, if the answer says that the resource does not exist."""
    failure = failure_in(answer.message)
    if failure and failure.code == RESOURCE_NOT_FOUND:
        return failure
    if failure and failure.code == INVALID_PARAMS and re.search(r"(?i)not found|unknown", failure.text):
        return failure
    return _denial_in_words(answer, "resource", uri)


def resource_step(caller: Caller, uri: str) -> dict[str, Any]:
    return {
        "resource": uri.replace(quote(str(caller.scratch)), "{scratch}").replace(
            str(caller.scratch), "{scratch}"
        )
    }


def _templates(caller: Caller) -> Iterator[JudgedAnswer]:
    """Read each template with made-up values. SDKs refuse these with a bug's code, so wording decides."""
    calls = LoggedCalls(caller)
    for template in list(caller.contract.by_key("resourceTemplates"))[:MOST_TEMPLATES]:
        given = {name: made_up(name, "lockstep") for name in re.findall(r"\{(\w+)\}", template)}
        uri = template
        for name, value in given.items():
            uri = uri.replace(f"{{{name}}}", quote(value, safe=""))
        # Under these schemes a made-up value could be taken for a real host or file.
        if "{" in uri or re.match(r"(?i)\{|(?:https?|ftp|file):", template) or not is_harmless(given):
            continue
        answer = calls.call("resources/read", {"uri": uri})
        verdicts = [*judge_raised("a read", answer, by_wording=True), *judge_text(answer)]
        yield JudgedAnswer(answer, resource_step(caller, uri), verdicts)


LINK_DANGLING: Final = Rule(
    "link-dangling",
    "warning",
    "A tool returns a link to a resource that the server says does not exist",
    group="generate",
    why="Hosts follow the link with resources/read, so the user never gets what the tool made.",
    fix="Serve the link's URI as a resource, or embed the content in the result.",
    source="https://github.com/mcp-hangar/mcp-hangar/pull/1021",
)


def follow_link(caller: Caller, source: Answer, step: Mapping[str, Any]) -> Iterator[JudgedAnswer]:
    """Read the first link in a tool's result that only this server could serve."""
    content = (source.reply.result or {}).get("content")
    for index, block in enumerate(content if isinstance(content, list) else ()):
        uri = block.get("uri") if isinstance(block, dict) and block.get("type") == "resource_link" else None
        if not isinstance(uri, str) or re.match(r"(?i)(?:https?|file|data):", uri):
            continue
        answer = caller.call("resources/read", {"uri": uri})
        dangles = denial_of(answer, uri) or answer.reply.code == METHOD_NOT_FOUND
        message = f"links to {excerpt(uri, 100)}, but on reading it the server {answer.reply.describe()}"
        call = {
            "tool": step["tool"],
            "arguments": step["arguments"],
            "capture": {"link": f"content[{index}].uri"},
        }
        # What a link leads to is there to be large.
        answer = replace(answer, subject=source.subject, faults=())
        verdicts = [Verdict(LINK_DANGLING, message, {"isError": False})] if dangles else []
        yield JudgedAnswer(answer, {"setup": [call], "resource": "{link}"}, verdicts)
        return


PROMPT_ARGUMENT_IGNORED: Final = Rule(
    "prompt-argument-ignored",
    "warning",
    "A prompt's text holds a placeholder where an argument's value belongs",
    group="generate",
    why="The user fills in the argument, and the model never sees it.",
    fix="Read the value from `params.arguments`, and put it into the text.",
    source="https://github.com/Tr3kkR/Yuzu/issues/3376",
)


def prompt_arguments(prompt: Entry) -> dict[str, str]:
    """A made-up value for each required argument."""
    listed = prompt.get("arguments")
    names = (
        str(argument.get("name"))
        for argument in (listed if isinstance(listed, list) else ())
        if isinstance(argument, dict) and argument.get("required") is True
    )
    return {name: made_up(name, "lockstep") for name in names}


def _is_beyond_arguments(answer: Answer, given: Mapping[str, str]) -> bool:
    """Whether an error cannot be a refusal of the made-up values, which would name or judge one."""
    failure = failure_in(answer.message)
    if failure is None or any(may_name_an_id(name) or "id" in words_of(name) for name in given):
        return False
    is_named = any(word.lower() in failure.text.lower() for pair in given.items() for word in pair)
    is_hidden = re.fullmatch(r"(?i)internal (?:\w+ )?error\.?|error \w+ prompt \S+", failure.text)
    return failure.names_a_bug or not (is_hidden or (is_named and "validation error" not in failure.text))


def judge_prompt(caller: Caller, answer: Answer, given: Mapping[str, str]) -> Iterator[Verdict]:
    """Judge a prompt's answer to a request with every required argument."""
    name, text = answer.subject["prompt"], text_of(answer.reply.result or {})
    if denial := _denial_in_words(answer, "prompt", name):
        params = {"name": name, "arguments": given}
        if name in _listed_now(caller, PROMPTS) and _denial_in_words(
            caller.call("prompts/get", params), "prompt", name
        ):
            yield _unknown("the prompt", denial)
        return
    broken = (
        [] if given and not _is_beyond_arguments(answer, given) else [*_judge_broken("the prompt", answer)]
    )
    yield from broken or judge_raised("a request with the required arguments", answer, by_wording=bool(given))
    yield from judge_text(answer)
    if any(value in text for value in given.values()):
        return
    for argument, value in given.items():
        if left := re.search(rf"\{{ ?{re.escape(argument)} ?\}}|\bUNKNOWN\b|[:=] ?undefined\b", text):
            message = f"the text has {excerpt(left.group(), 60)}, and not the value of {argument}"
            yield Verdict(PROMPT_ARGUMENT_IGNORED, message, {"text": {"contains": value}})
            return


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


def read_apps(caller: Caller) -> Iterator[JudgedAnswer]:
    capable = False
    for uri, tool in apps_of(caller.tools).items():
        answer = caller.call("resources/read", {"uri": uri})
        if not capable and not answer.reply.silence and _app_fault(answer, uri):
            capable = True  # A server may keep its apps for the clients that can show them.
            caller.freshen(persona=ClientProfile(_SHOWS_APPS))
            answer = caller.call("resources/read", {"uri": uri})
        # An app goes to the host's frame and not to the model, so the limit on results is not for it.
        faults = tuple(fault for fault in answer.faults if fault.rule != RESULT_TOO_LARGE.id)
        answer = replace(answer, subject={**answer.subject, "tool": tool["name"]}, faults=faults)
        yield JudgedAnswer(answer, resource_step(caller, uri), list(_judge_app(answer, uri, tool)))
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
