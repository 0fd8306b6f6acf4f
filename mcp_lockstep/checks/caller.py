"""Calling a server from fresh state, with every answer held to the rules on results and leaks."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, Result
from mcp_lockstep.cases.state import freshen
from mcp_lockstep.checks import leaks, results
from mcp_lockstep.config import Config
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import calls as rules
from mcp_lockstep.servers import Server
from mcp_lockstep.wire.client import Client, connect
from mcp_lockstep.wire.excerpts import stderr_tail
from mcp_lockstep.wire.reply import Reply
from mcp_lockstep.wire.scratch import scratch_folder

Connector = Callable[[Path], AbstractContextManager[Client]]
"""Opens a connection to a server whose state lies in the given scratch folder."""

_SUBJECTS: Final = {"tools/call": "tool", "prompts/get": "prompt", "resources/read": "resource"}


@dataclass(frozen=True)
class Answer:
    reply: Reply
    subject: Mapping[str, Any]
    """The fields of a finding that say where this was: server, era, and tool, prompt or resource."""
    silence: Finding | None = None
    faults: tuple[Finding, ...] = ()
    """What is wrong with the answer, whatever was expected of it."""

    @property
    def outcome(self) -> Outcome:
        if self.reply.result is not None:
            return Result(self.reply.result)
        if self.reply.error is not None:
            return ProtocolError(self.reply.error)
        return NoAnswer(f"the server {self.reply.silence}")

    @property
    def message(self) -> dict[str, Any]:
        return _message(self.reply)


class Caller:
    """Starts the server when a call needs it, so also again after it has died or hung."""

    def __init__(
        self,
        server: Server,
        era: Era,
        contract: Contract,
        config: Config,
        scratch: Path,
        connector: Connector,
    ) -> None:
        self.server, self.era, self.contract, self.config = server, era, contract, config
        self.scratch = scratch
        self.tools = contract.by_key("tools")
        self.findings: list[Finding] = []
        """Those of the connections that have ended, which belong to no one call."""
        self._connector = connector
        self._connection = ExitStack()
        self._client: Client | None = None
        self._tokens = itertools.count(1)
        self._sent: set[str] = set()
        """The text of every file and request so far, which the server may repeat without leaking."""

    def freshen(self, files: Mapping[str, Any] | None = None) -> None:
        if self.server.restart:
            self.disconnect()
        freshen(self.server, self.scratch, files or {}, self.config.timeout)
        self._sent.update(text for _, text in strings(files))

    def client(self) -> Client:
        """Raises ServerError if the server does not start."""
        if self._client is None:
            self._client = self._connection.enter_context(self._connector(self.scratch))
        return self._client

    def call(self, method: str, params: Mapping[str, Any], timeout: float | None = None) -> Answer:
        client = self.client()
        self._sent.update(text for _, text in strings(params))
        # With a token, a tool that reports progress does so, and the wire checks see it.
        meta = {"_meta": {"progressToken": next(self._tokens)}} if method == "tools/call" else {}
        return self.judge(method, params, client.request(method, {**params, **meta}, timeout=timeout))

    def judge(self, method: str, params: Mapping[str, Any], reply: Reply) -> Answer:
        """For a request that was sent on `client()`."""
        client = self.client()
        subject = {**client.observer.where, _SUBJECTS[method]: params.get("name", params.get("uri"))}
        if reply.silence is not None:
            client.close(0)  # A server that is stuck would fail every later call too.
            rule = rules.CALL_CRASHED if reply.closed else rules.CALL_UNANSWERED
            evidence = stderr_tail(client.stderr()).strip() or None
            silence = rule.finding(f"the server {reply.silence}", evidence=evidence, **subject)
            self.disconnect()
            return Answer(reply, subject, None if reply.explained else silence)
        faults = [*leaks.scan_message(method, _message(reply), self._sent), *self._scan_notifications(client)]
        if reply.result is not None:
            faults += [
                replace(each, evidence=reply.evidence)
                for each in self._check(client, self.tools.get(subject.get("tool", "")), reply.result)
            ]
        return Answer(reply, subject, faults=tuple(replace(each, **subject) for each in faults))

    def disconnect(self, *exception: Any) -> None:
        client, self._client = self._client, None
        self._connection.__exit__(*(exception or (None, None, None)))
        if client is not None:
            logged = [*self._scan_notifications(client), *leaks.scan_stderr(client.stderr(), self._sent)]
            self.findings += [*client.findings, *(replace(each, **client.observer.where) for each in logged)]

    def _scan_notifications(self, client: Client) -> Iterator[Finding]:
        while client.notifications:
            notification = client.notifications.popleft()
            yield from leaks.scan_message(notification["method"], notification, self._sent)

    def _check(
        self, client: Client, tool: Mapping[str, Any] | None, result: Mapping[str, Any]
    ) -> Iterator[Finding]:
        yield from results.check_result(result, self.config.limits.result_bytes)
        if tool is not None:
            yield from results.check_tool_result(tool, result, client.revision, client.capabilities)


@contextmanager
def calling(
    server: Server, era: Era, contract: Contract, config: Config, connector: Connector | None = None
) -> Iterator[Caller]:
    """A caller with a scratch folder of its own. Without a connector it starts the server on stdio."""

    def over_stdio(scratch: Path) -> AbstractContextManager[Client]:
        return connect(server, era, timeout=config.timeout, scratch=scratch)

    with scratch_folder() as scratch, ExitStack() as stack:
        caller = Caller(server, era, contract, config, scratch, connector or over_stdio)
        stack.push(caller.disconnect)
        yield caller


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """The first finding of each cause. Only what a case itself got wrong is a cause per case."""
    of_a_case = {rules.CASE_FAILED.id, rules.CASE_UNMATCHED.id, rules.CASE_ARGUMENTS_INVALID.id}
    of_a_secret = {rules.SECRET_LEAKED.id, rules.SECRET_LOGGED.id}
    first: dict[object, Finding] = {}
    for each in findings:
        detail = (each.file, each.line, each.case) if each.rule in of_a_case else None
        secret = each.message if each.rule in of_a_secret else None
        first.setdefault((each.rule, each.tool, each.prompt, each.path, detail, secret), each)
    return list(first.values())


def _message(reply: Reply) -> dict[str, Any]:
    return {"id": 0, "error": reply.error} if reply.result is None else {"id": 0, "result": reply.result}
