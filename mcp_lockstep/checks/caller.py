"""Calling a server from fresh state, with every answer held to the rules on results and leaks."""

import itertools
import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, Result
from mcp_lockstep.cases.state import freshen
from mcp_lockstep.checks import leaks, results
from mcp_lockstep.checks.connections import Connections
from mcp_lockstep.config import Config
from mcp_lockstep.contract.load import load_contract
from mcp_lockstep.contract.model import Contract, Entry
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.eras import Era
from mcp_lockstep.fakes.script import Response
from mcp_lockstep.fakes.surroundings import Surroundings, surrounded
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import calls as rules
from mcp_lockstep.rules.auth import TOKEN_PASSED_ON
from mcp_lockstep.servers import Server
from mcp_lockstep.wire.client import Client
from mcp_lockstep.wire.excerpts import stderr_tail
from mcp_lockstep.wire.ledger import Request
from mcp_lockstep.wire.reply import Reply
from mcp_lockstep.wire.scratch import scratch_folder
from mcp_lockstep.wire.transport import TransportName

# Time to read an answer that arrived while another call was awaited.
_LAST_LOOK_SECONDS: Final = 0.05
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


@dataclass(frozen=True)
class Call:
    """A request that is on its way."""

    client: Client
    request: Request
    identity: str | None
    sent: float

    def wait(self, seconds: float) -> Reply:
        """The seconds count from when it was sent."""
        left = max(self.sent + seconds - time.monotonic(), _LAST_LOOK_SECONDS)
        reply = self.client.wait(self.request, left)
        if self.request.reply is None and not reply.closed:
            return replace(reply, silence=f"gave no answer within {round(seconds, 1):g} s")
        if reply.status in (401, 403):  # The protocol's own way to refuse a caller, which a case may expect.
            return replace(
                reply,
                silence=None,
                error={"message": str(reply.head), **(reply.error or {}), "status": reply.status},
                result=None,
            )
        return reply


class Caller:
    """Starts the server when a call needs it, so also again after it has died or hung."""

    def __init__(
        self,
        around: Surroundings,
        era: Era,
        transport: TransportName,
        contract: Contract,
        config: Config,
        scratch: Path,
    ) -> None:
        self.server, self.era, self.contract, self.config = around.server, era, contract, config
        self.transport: TransportName = transport
        self.scratch, self.upstream = scratch, around.upstream
        self.tools = contract.by_key("tools")
        self.findings: list[Finding] = []
        """Those of the connections that have ended, which belong to no one call."""
        self._around = around
        self._env: Mapping[str, str] = {}
        self._connections: Connections | None = None
        self._baselines: dict[Path, Contract] = {}
        self._scanned = 0
        """How many of the upstream's requests have been searched for a caller's token."""
        self._tokens = itertools.count(1)
        self._sent: set[str] = set()
        """The text of every file and request so far, which the server may repeat without leaking."""

    @property
    def connections(self) -> Connections:
        if self._connections is None:
            self._connections = Connections(
                self._around, self.era, self.transport, self.config, self.scratch, self._env
            )
        return self._connections

    def freshen(self, files: Mapping[str, Any] | None = None, env: Mapping[str, str] | None = None) -> None:
        if self.server.restart or (env or {}) != self._env:
            self.disconnect()
        self._env = env or {}
        if self.upstream:
            self.upstream.reset()
            self._scanned = 0
        freshen(self.server, self.scratch, files or {}, self.config.timeout)
        self._sent.update(text for _, text in strings(files))

    def script(self, responses: Sequence[Response]) -> None:
        """For a server with `upstream`. It holds until the next script, or the next fresh state."""
        assert self.upstream
        self.upstream.script(responses)

    def client(self, identity: str | None = None) -> Client:
        """Raises ServerError if the server does not start."""
        return self.connections.client(identity)

    def listed(self, kind: str, identity: str | None) -> Mapping[str, Entry]:
        """What the default caller is offered, and whatever else is in the identity's own contract."""
        common = self.tools if kind == "tools" else self.contract.by_key(kind)
        path = self.config.identities[identity].contract if identity else self.config.contract
        if path == self.config.contract or not path.exists():
            return common
        if path not in self._baselines:
            self._baselines[path] = load_contract(path)
        own = self._baselines[path]
        return {**own.by_key(kind), **common} if own.short else {**common, **own.by_key(kind)}

    def call(self, method: str, params: Mapping[str, Any], timeout: float | None = None) -> Answer:
        call = self.send(method, params)
        return self.judge(call, call.wait(timeout or self.config.timeout))

    def send(self, method: str, params: Mapping[str, Any], identity: str | None = None) -> Call:
        client = self.client(identity)
        self._sent.update(text for _, text in strings(params))
        # With a token, a tool that reports progress does so, and the wire checks see it.
        meta = {"_meta": {"progressToken": next(self._tokens)}} if method == "tools/call" else {}
        return Call(
            client, client.send(client.message(method, {**params, **meta})), identity, time.monotonic()
        )

    def judge(self, call: Call, reply: Reply) -> Answer:
        client, method, params = call.client, call.request.method, call.request.params
        subject = {**client.observer.where, _SUBJECTS[method]: params.get("name", params.get("uri"))}
        if reply.silence is not None:
            client.close(0)  # A server that is stuck would fail every later call too.
            rule = rules.CALL_CRASHED if reply.closed else rules.CALL_UNANSWERED
            evidence = stderr_tail(client.stderr()).strip() or None
            silence = rule.finding(f"the server {reply.silence}", evidence=evidence, **subject)
            self.disconnect()
            return Answer(reply, subject, None if reply.explained else silence)
        faults = [*leaks.scan_message(method, _message(reply), self._sent), *self._scan_notifications(client)]
        faults += self._scan_upstream()
        if reply.result is not None:
            tool = self.listed("tools", call.identity).get(subject.get("tool", ""))
            faults += [
                replace(each, evidence=reply.evidence) for each in self._check(client, tool, reply.result)
            ]
        return Answer(reply, subject, faults=tuple(replace(each, **subject) for each in faults))

    def disconnect(self, *exception: Any) -> None:
        connections, self._connections = self._connections, None
        if connections is None:
            return
        connections.__exit__(*(exception or (None, None, None)))
        logged = leaks.scan_stderr(connections.log(), self._sent)
        for client in connections.clients.values():
            self.findings += client.findings
            logged += self._scan_notifications(client)
        where: dict[str, Any] = {"server": self.server.name, "era": self.era, "transport": self.transport}
        self.findings += (replace(each, **where) for each in logged)

    def _scan_upstream(self) -> Iterator[Finding]:
        exchanges = self.upstream.exchanges[self._scanned :] if self.upstream else []
        self._scanned += len(exchanges)
        for request in (each.request for each in exchanges):
            if any(token in json.dumps(request) for token in self.connections.tokens):
                yield TOKEN_PASSED_ON.finding(f"the upstream's {request['method']} holds the caller's token")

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
    server: Server, era: Era, contract: Contract, config: Config, transport: TransportName | None = None
) -> Iterator[Caller]:
    """A caller with a scratch folder and stand-ins of its own. The default is stdio, if the server has it."""
    transport = transport or ("stdio" if server.command else "http")
    with (
        scratch_folder() as scratch,
        surrounded(server, http=transport == "http") as around,
        ExitStack() as stack,
    ):
        caller = Caller(around, era, transport, contract, config, scratch)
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
