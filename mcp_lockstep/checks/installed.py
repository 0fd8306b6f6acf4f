"""Finding what fails once a server is installed from its package, and works in its checkout.

One process of the package gets all the calls. The checkout is started only if something fails there.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import SLOW, Case, expects_failure
from mcp_lockstep.cases.case_files import can_run
from mcp_lockstep.checks.cases import play, profile_for
from mcp_lockstep.checks.generate import generated_calls
from mcp_lockstep.checks.generate.listed import prompt_arguments
from mcp_lockstep.checks.plan import CheckOptions, plan_of
from mcp_lockstep.client.client import KINDS, PLAIN_PROFILE, RESOURCES, TOOLS, read_list
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.contract.model import Contract, narrowed
from mcp_lockstep.driver.caller import Caller, calling
from mcp_lockstep.driver.error_text import failure_in
from mcp_lockstep.driver.late_lists import complete_lists
from mcp_lockstep.driver.permission import server_for
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.driver.survey import survey_over
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls
from mcp_lockstep.rules import Rule

PACKAGE_BROKEN: Final = Rule(
    "package-broken",
    "error",
    "The server works in its checkout, but not once it is installed from its package",
    group="release",
    needs=("chance",),
    why="Users get only the package's files and its run-time dependencies, and start it by its command.",
    fix="Put each file that the server reads into the package, and each module that it imports among the "
    "dependencies. Its command must start the server, also through a link and from any folder.",
    source="https://docs.npmjs.com/cli/v11/configuring-npm/package-json#bin",
)
_MISSING: Final = re.compile(
    r"(?:No module named|Cannot find (?:module|package)) '(?P<module>[^'\n]+)'"
    r"|(?i:no such file or directory)[:,] (?:\w+ )?'(?P<file>[^'\n]+)'"
    r"|TemplateNotFound: (?P<template>\S+)"
)
_MADE_UP: Final = re.compile(r"lockstep scratch|['/\\]lockstep[^/\\]*\Z")
_START: Final = "the start"
_MOST_RESOURCES: Final = 20
_SILENT_EXIT: Final = (
    ". It ended as if it had nothing to do. The entry point must call the function that serves. npm starts "
    "it through a link, so a main guard must compare import.meta.url with the realpath of process.argv[1]"
)


class NotChecked(Exception):
    """The package cannot be judged. The message says why."""


@dataclass(frozen=True)
class _Fault:
    trial: str
    """What was tried: the start, a list, a case or a call."""
    missing: str
    """The module or file that the server did not find, without its folder, if it said so."""
    finding: Finding

    def is_among(self, others: Sequence["_Fault"]) -> bool:
        if self.missing:
            return any(other.missing == self.missing for other in others)
        return any(other.trial == self.trial for other in others)


@dataclass(frozen=True)
class _Trials:
    config: Config
    era: Era
    contract: Contract
    cases: Sequence[Case]
    generate: bool

    def faults(self, server: Server) -> Iterator[_Fault]:
        """Try everything on the first transport, with no restart, and start the server on any other."""
        server = replace(for_made_up_calls(server), restart=False)
        for transport, start in zip(server.transports, (_START, f"{_START} on HTTP"), strict=False):
            with calling(server, self.era, self.contract, self.config, transport) as caller:
                try:
                    caller.freshen()
                    yield from self._list(caller)
                    if start == _START:
                        yield from self._call(caller)
                except ServerError as error:
                    yield _fault(start, re.sub(r"\nIt ran in the sandbox.*", "", str(error)))
                    return

    def _list(self, caller: Caller) -> Iterator[_Fault]:
        """Give the caller the server's own lists, and report what they lack of the contract."""
        client, name = caller.client(), caller.server.name
        kinds = [kind for kind in KINDS if kind is TOOLS or kind.capability in client.capabilities]

        def lacking(listings: Any) -> list[str]:
            served = contract_from_lists({kind.key: listing.items for kind, listing in listings.items()})
            caller.contract, caller.tools = served, served.by_key("tools")
            absent = set(self.contract.subjects()) - set(served.subjects())
            return sorted(f"the {kind} {key}" for kind, key in absent if self.config.offers(name, key, kind))

        first = {kind: read_list(client, kind) for kind in kinds}
        for subject in lacking(complete_lists(client, first, lambda listings: bool(lacking(listings)))):
            yield _fault(f"listing {subject}", "the server does not offer it")

    def _call(self, caller: Caller) -> Iterator[_Fault]:
        """Run the cases. Then call each tool, prompt and resource once, since a handler may import late."""
        with_case: set[str] = set()
        for case in self.cases:
            if server_for(case, caller.server, caller.tools) == caller.server:
                caller.freshen(case.files)
                seen = len(caller.connections.log())
                for error in [found for found in play(caller, case) if found.level == "error"][:1]:
                    failure = f"{error.message}\n{error.evidence or ''}"
                    place: dict[str, Any] = {"case": case.name, "file": case.file, "line": case.line}
                    yield _fault(f"the case {case.name!r}", failure, caller.connections.log()[seen:], **place)
                with_case.update(step.target for step in case.steps if not expects_failure(step.expect))
        for kind, name, method, params in self._made_up_calls(caller) if self.generate else ():
            seen = len(caller.connections.log())
            answer = caller.call(method, params)
            trial, place = f"the {kind} {name}", {kind: name, "witness": params.get("arguments")}
            if answer.silence:
                yield _fault(trial, f"{answer.silence.message}\n{answer.silence.evidence or ''}", **place)
            elif said := failure_in(answer.message):
                fault = _fault(trial, said.text, caller.connections.log()[seen:], **place)
                # A refusal of made-up arguments is usual, and no reason to start the checkout too.
                if fault.missing or said.is_internal or name not in with_case:
                    yield fault

    def _made_up_calls(self, caller: Caller) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
        offer = narrowed(caller.contract, self.contract.pinned) if self.contract.pinned else caller.contract
        for name, trials in generated_calls.plan(offer, self.config, caller.server).trials.items():
            yield "tool", name, "tools/call", {"name": name, "arguments": trials[0].arguments}
        for name, prompt in offer.by_key("prompts").items():
            yield "prompt", name, "prompts/get", {"name": name, "arguments": prompt_arguments(prompt)}
        for uri in list(offer.by_key(RESOURCES.key))[:_MOST_RESOURCES]:
            yield "resource", uri, "resources/read", {"uri": uri}


def _fault(trial: str, failure: str, log: str = "", **place: Any) -> _Fault:
    evidence = f"{failure.strip()}{stderr_tail(log)}"
    # A file that a made-up call names, or one in {scratch}, is no part of the package.
    matches = [match for match in _MISSING.finditer(f"{log}\n{failure}") if not _MADE_UP.search(match[0])]
    if not matches:
        advice = _SILENT_EXIT if trial == _START and "exited with code 0" in failure else ""
        message = f"{trial} fails only once the package is installed{advice}"
        return _Fault(trial, "", PACKAGE_BROKEN.finding(message, evidence=evidence, **place))
    last = matches[-1]
    wanted = re.sub(r".*(?:site-packages|node_modules)[/\\]", "", last[last.lastgroup or 0])
    fix = "add it to the package's files, and find it from the module's own folder"
    if last["module"] and not re.search(r"\A\.|\.[cm]?js(?:on)?\Z", wanted):
        fix = "list it among the run-time dependencies; if it is your own, correct its name or package it"
    message = f"once installed, {trial} does not find {wanted}: {fix}"
    return _Fault(trial, Path(wanted).name, PACKAGE_BROKEN.finding(message, evidence=evidence, **place))


def faults_when_installed(
    selection: Selection, installed: Server, checkout: Server, *, generate: bool
) -> list[Finding]:
    """What fails twice on the installed server, and not in the checkout, where other checks report it."""
    [server], config = selection.servers, selection.config
    plan = plan_of(options_for(config), selection, frozenset())
    transport = server.transports[0]
    era = (selection.eras(server) or [*survey_over(transport, checkout, (), config).snapshots])[0]
    cases = [case for case in plan.cases if can_run(case, server, era, transport, config) and _is_plain(case)]
    trials = _Trials(config, era, plan.contract or Contract(), cases, generate)
    if not (suspects := list(trials.faults(installed))):
        return []
    usual = list(trials.faults(checkout))
    if not (new := {fault.trial for fault in suspects if not fault.is_among(usual)}):
        if any(fault.trial == _START for fault in suspects):
            raise NotChecked("the server does not start in its checkout either")
        return []
    first: dict[str, Finding] = {}
    for fault in trials.faults(installed):
        if fault.trial in new and not fault.is_among(usual):
            first.setdefault(fault.missing or fault.trial, fault.finding)
    return list(first.values())


def options_for(config: Config) -> CheckOptions:
    """What of `check` applies to a package."""
    return CheckOptions(["contract", "cases"] if config.cases.exists() else ["contract"], skip_tag=[SLOW])


def _is_plain(case: Case) -> bool:
    """Whether the case can share a process with others, and waits for nothing."""
    waits = any(step.interrupt or step.within for step in case.steps)
    return not (waits or case.env) and profile_for(case) == PLAIN_PROFILE
