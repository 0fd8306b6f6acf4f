"""Calling a server from fresh state, with every answer held to the rules on results and leaks."""

import itertools
import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import Answerer, ScriptedReply
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, Result, Rounds, as_task
from mcp_lockstep.client.client import KINDS, PLAIN_PROFILE, TOOLS, Client, ClientProfile, read_list
from mcp_lockstep.client.opening import ask_for_logs
from mcp_lockstep.client.reply import Reply, Request
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.contract_files import contract_from_lists, load_contract
from mcp_lockstep.contract.model import Contract, Entry
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.driver import leaks, result_content
from mcp_lockstep.driver.connections import Connections
from mcp_lockstep.driver.permission import WriteWatch
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.files import Entry as FileEntry
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch import services
from mcp_lockstep.launch.cleanup import scratch_folder
from mcp_lockstep.launch.fakes import Fakes, with_fakes
from mcp_lockstep.launch.fakes.upstream import NO_ANSWER_KNOWN, ReceivedRequest
from mcp_lockstep.launch.forks import Forks, Libraries
from mcp_lockstep.launch.sandbox.policy import traces_of
from mcp_lockstep.launch.state import freshen, turn
from mcp_lockstep.rules import SPEC, Rule, rule_named
from mcp_lockstep.waiting import wait_until

# Time to read an answer that arrived while another call was awaited.
_LAST_LOOK_SECONDS: Final = 0.05
_GRACE_SECONDS: Final = 1


@dataclass(frozen=True)
class Call:
    client: Client
    request: Request
    identity: str | None
    sent: float
    earlier_requests: int = 0
    """How many requests the fake upstream had got before."""

    def wait(
        self, seconds: float, *, follow: bool = True, give_up: Callable[[], object] = lambda: False
    ) -> Reply:
        """The final reply, within `seconds` of the sending. Without `follow`, the first reply is final."""
        client, persona = self.client, self.client.persona
        reply = self._reply_to(self.request, seconds, give_up)
        if not follow:
            return reply
        rounds = Rounds(self.request.method, self.request.params, persona.capabilities, persona.answer)
        while further := rounds.after(outcome_of(reply)):
            client.until(lambda: False, further.delay)
            if self._left(seconds) < 0:
                return _timed_out(seconds)
            reply = self._reply_to(
                client.send(client.message(further.method, further.params)), seconds, give_up
            )
        match rounds.outcome:
            case Result(value):
                return replace(reply, result=dict(value))
            case ProtocolError(error):
                return replace(reply, result=None, error=dict(error))
            case NoAnswer(reason):
                return reply if reply.silence else Reply(silence=reason)

    def poll(self, done: Callable[[], object], seconds: float) -> None:
        """Take in messages until `done()`, which none of them announces, or `seconds` after the sending."""
        client, left = self.client, self.sent + seconds - time.monotonic()
        wait_until(lambda: done() or client.closed, left, pause=partial(client.until, lambda: bool(done())))

    def _left(self, seconds: float) -> float:
        return self.sent + seconds + self.client.paused_since(self.request) - time.monotonic()

    def _reply_to(self, request: Request, seconds: float, give_up: Callable[[], object]) -> Reply:
        left = max(self._left(seconds), _LAST_LOOK_SECONDS)
        self.client.until(lambda: request.reply is not None or bool(give_up()), left)
        reply = self.client.wait(request, 0)
        if request.reply is None and not reply.closed:
            return _timed_out(seconds)
        self.client.stop_if_rate_limited(request.method, reply)
        if reply.status in (401, 403):  # The protocol's own way to refuse a caller, which a case may expect.
            error = {"message": str(reply.head), **(reply.error or {}), "status": reply.status}
            return replace(reply, silence=None, error=error, result=None)
        return reply


def outcome_of(reply: Reply) -> Outcome:
    if reply.result is not None:
        return Result(reply.result)
    if reply.error is not None:
        return ProtocolError(reply.error)
    return NoAnswer(f"the server {reply.silence}")


def _timed_out(seconds: float) -> Reply:
    return Reply(silence=f"gave no answer within {round(seconds, 1):g} s")


_KEPT_NOTIFICATIONS: Final = 10_000


@dataclass(frozen=True)
class Answer:
    reply: Reply
    subject: Mapping[str, Any]
    """The fields of a finding that say where this was: server, era, and tool, prompt or resource."""
    silence: Finding | None = None
    faults: tuple[Finding, ...] = ()
    """What is wrong with the answer, whatever was expected of it."""
    upstream: tuple[ReceivedRequest, ...] = ()
    """The requests that the fake upstream got during the call."""

    @property
    def rests_on_nothing(self) -> bool:
        """Whether the fake upstream said `{}` for want of an answer. A handler may well fail on that."""
        return any(exchange.response is NO_ANSWER_KNOWN for exchange in self.upstream)

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.reply)

    @property
    def message(self) -> dict[str, Any]:
        return _message(self.reply)


TOKEN_PASSED_ON: Final = Rule(
    "token-passed-on",
    "error",
    "The caller's token was sent to the upstream service",
    group="cases",
    needs=("http",),
    why="The upstream, and whoever reads its logs, can then call this server as that user.",
    fix="Call the upstream with a credential that was issued for it.",
    source=f"{SPEC}/basic/authorization/security-considerations#access-token-privilege-restriction",
)
CALL_UNANSWERED: Final = Rule(
    "call-unanswered",
    "error",
    "A call got no answer within the timeout",
    group="calls",
    why="The host waits, and the user with it, until one of them gives up.",
    fix="Answer every call, with `isError: true` where the work cannot be done, and give whatever the "
    "handler waits for a deadline. Raise `timeout` for a tool that is honestly slow.",
    source=f"{SPEC}/basic#responses",
)
CALL_CRASHED: Final = Rule(
    "call-crashed",
    "error",
    "The server went away in the middle of a call",
    group="calls",
    why="One bad call takes every tool from the user, and most hosts do not start the server again.",
    fix="Catch the failure in the handler and return it with `isError: true`.",
    source=f"{SPEC}/server/tools#error-handling",
)


class Caller:
    """Makes calls, and starts the server whenever one needs it, also after it has died or hung."""

    def __init__(
        self,
        fakes: Fakes,
        era: Era,
        transport: TransportName,
        contract: Contract,
        config: Config,
        scratch: Path,
        forks: Forks,
    ) -> None:
        self.server, self.era, self.contract, self.config = fakes.server, era, contract, config
        self.transport: TransportName = transport
        self.scratch, self.upstream = scratch, fakes.upstream
        self.tools = contract.by_key("tools")
        self.findings: list[Finding] = []
        """The findings of the connections that have ended, which belong to no one call."""
        self.heard: deque[dict[str, Any]] = deque(maxlen=_KEPT_NOTIFICATIONS)
        """The notifications since the state was fresh, as far as `listen` or `judge` has taken them in."""
        self.calls = 0
        self._fakes, self._forks = fakes, forks
        self._may_fork = True
        self._started_offer: object = None
        """The `offer` of the first process that was started. The first fork must make the same."""
        self._fork_is_proven = False
        self.awaits_exit = True
        """Whether `discard` lets a server end by itself. Off once one has kept running without its stdin."""
        self._files: Mapping[str, Any] = {}
        self._is_fresh = True
        """Whether no server has run since the state was made fresh."""
        self._writes = WriteWatch(scratch, self.written)
        self._persona = PLAIN_PROFILE
        self._env: Mapping[str, str] = {}
        self._connections: Connections | None = None
        self._relisted: dict[str, Mapping[str, Entry]] = {}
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
                self._fakes, self.era, self.transport, self.config, self.scratch, self._env, self._persona
            )
        return self._connections

    def freshen(
        self,
        files: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        persona: ClientProfile = PLAIN_PROFILE,
        *,
        may_fork: bool = True,
    ) -> None:
        """Make the state fresh. Unless `may_fork`, the next process is started by the real command."""
        # A connection keeps the capabilities that opened it, and whatever it has subscribed to.
        is_other = (env or {}) != self._env or persona != self._persona or persona.listens
        # Only a new sandbox undoes a write outside {scratch}.
        if self.server.restart or is_other or self.connections.has_written:
            self.discard()
        self._env, self._persona, self._files = env or {}, persona, files or {}
        self._may_fork = may_fork
        self._writes = WriteWatch(self.scratch, self.written)
        self.heard.clear()
        self._relisted.clear()
        if self.upstream:
            self.upstream.reset()
            self._scanned = 0
        stop = self.discard if self._connections and self._connections.process else None
        freshen(self.server, self.scratch, files or {}, self.config.timeout, stop)
        self._is_fresh = not (self._connections and self._connections.process)
        self._sent.update(text for _, text in strings(files))

    def change_era(self, era: Era, contract: Contract) -> None:
        """Have the next process speak another era. The parent of the forks serves that too."""
        self.discard()
        self.era, self.contract, self.tools = era, contract, contract.by_key("tools")
        self._started_offer, self._fork_is_proven = None, False

    def written(self) -> Mapping[str, FileEntry | None]:
        return self._connections.written() if self._connections else {}

    def answer_with(self, answer: Answerer) -> None:
        """Set who answers the server's questions, until the next fresh state."""
        self._persona = replace(self._persona, answer=answer)

    def script(self, responses: Sequence[ScriptedReply]) -> None:
        """Set the fake upstream's replies, until the next script or the next fresh state."""
        assert self.upstream
        self.upstream.script(responses)

    def client(self, identity: str | None = None) -> Client:
        """The identity's client. Raises ServerError if the server does not start."""
        if self._forks.works and self.transport == "stdio" and not (self._env or self.connections.clients):
            self._start_or_fork(identity)
        client = self.connections.client(identity)
        if self._is_fresh and not self.server.restart:
            services.keep_start(self.server, self.scratch)
        self._is_fresh = False
        client.persona = self._persona  # The same as it was opened with, but for who answers.
        return client

    def listen(self, identity: str | None, seconds: float) -> None:
        """Take in what the server sends between calls."""
        client = self.client(identity)
        client.until(lambda: False, seconds)
        self.findings += (replace(leak, **client.observer.where) for leak in self._scan_notifications(client))

    def relist(self, kind: str, identity: str | None) -> None:
        """Read a list again, since a call or this client's capabilities may have added to it."""
        list_kind = next(known for known in KINDS if known.key == kind)
        items = read_list(self.client(identity), list_kind).items
        self._relisted[kind] = contract_from_lists({kind: items}).by_key(kind)

    def listed(self, kind: str, identity: str | None) -> Mapping[str, Entry]:
        """What the default caller is offered, and whatever else is in the identity's own contract."""
        common = self.tools if kind == "tools" else self.contract.by_key(kind)
        common = {**common, **self._relisted[kind]} if kind in self._relisted else common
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
        self.calls += 1
        self._sent.update(text for _, text in strings(params))
        # With a token, a tool that reports progress does so, and the wire checks see it.
        own = {**params.get("_meta", {}), "progressToken": next(self._tokens)}
        meta = {"_meta": own} if method == "tools/call" else {}
        self._writes.before(client, self.listed("tools", identity).get(params["name"], {}) if meta else None)
        if method == "tools/call" and self.era == "legacy" and "tasks" in client.capabilities:
            params = as_task(self.listed("tools", identity).get(params["name"]), params)
        earlier = self.upstream.begin_call() if self.upstream else 0
        request = client.send(client.message(method, {**params, **meta}))
        return Call(client, request, identity, time.monotonic(), earlier)

    def judge(self, call: Call, reply: Reply) -> Answer:
        client, method, params = call.client, call.request.method, call.request.params
        named = params.get("ref", params)  # A completion names its prompt or resource there.
        kind = "tool" if method == "tools/call" else "prompt" if "name" in named else "resource"
        subject = {**client.observer.where, kind: named.get("name", named.get("uri"))}
        exchanges = tuple(self.upstream.exchanges[call.earlier_requests :]) if self.upstream else ()
        answer = Answer(reply, subject, upstream=exchanges)
        if reply.silence is not None:
            client.close(0)  # A server that is stuck would fail every later call too.
            rule = CALL_CRASHED if reply.closed else CALL_UNANSWERED
            evidence = stderr_tail(client.stderr()).strip() or None
            silence = rule.finding(f"the server {reply.silence}", evidence=evidence, **subject)
            self.disconnect()
            return replace(answer, silence=None if reply.explained else silence)
        faults = [*leaks.scan_message(method, _message(reply), self._sent), *self._scan_notifications(client)]
        faults += (*self._scan_upstream(), *call.request.faults, *self._writes.after())
        tool = self.listed("tools", call.identity).get(subject.get("tool", ""))
        if self.upstream and self.upstream.api:
            faults += self.upstream.api.judge(exchanges, tool, params.get("arguments", {}))
        if reply.result is not None:
            is_fair = self.server.calls != "made-up" or not answer.rests_on_nothing
            faults += [
                replace(finding, evidence=reply.evidence)
                for finding in self._check(client, tool if is_fair else None, reply.result)
            ]
        return replace(answer, faults=tuple(replace(fault, **subject) for fault in faults))

    def discard(self) -> None:
        """End a server whose state is to be thrown away."""
        began = time.monotonic()
        for client in self.connections.clients.values() if self.transport == "stdio" else ():
            client.close(_GRACE_SECONDS if self.awaits_exit else _LAST_LOOK_SECONDS)
        self.awaits_exit &= time.monotonic() - began < _GRACE_SECONDS
        self.disconnect()

    def disconnect(self, *exception: Any) -> None:
        connections, self._connections = self._connections, None
        if connections is None:
            return
        connections.__exit__(*(exception or (None, None, None)))
        made = traces_of(self.server).in_working_folder
        made -= {name for name in made.copy() if self._was_asked_for(name)}
        logged = leaks.scan_stderr(connections.log(), self._sent)
        for client in connections.clients.values():
            self.findings += client.findings
            logged += self._scan_notifications(client)
        where: dict[str, Any] = {"server": self.server.name, "era": self.era, "transport": self.transport}
        self.findings += (replace(finding, **where) for finding in logged)

    def offer(self, identity: str | None = None) -> object:
        """The server's greeting and tools."""
        client = self.connections.client(identity)
        return client.greeting, read_list(client, TOOLS).items if "tools" in client.capabilities else []

    def _start_or_fork(self, identity: str | None) -> None:
        """Fork the server if that is as good as starting it, as far as its first answers tell."""
        forks = self._forks
        expected = self._started_offer or forks.libraries.offers.get(self.era)
        if expected and self._may_fork and (fork := forks.fork()):
            self.connections.fork = fork
            with suppress(ServerError):
                self.connections.client(identity)
                if self._fork_is_proven or self.offer(identity) == expected:
                    self._fork_is_proven = True
                    return
            self.disconnect()
            if self._started_offer:  # Another caller's offer may differ for its files or its client.
                forks.give_up()
            if self._is_fresh:
                freshen(self.server, self.scratch, self._files, self.config.timeout)
        if not (self._started_offer or self._fork_is_proven):
            self._started_offer = self.offer(identity)
            forks.libraries.offers.setdefault(self.era, self._started_offer)

    def _was_asked_for(self, file: str) -> bool:
        """Whether a call named the file. The server may have changed its ending, case or punctuation."""

        def letters(path: str) -> str:
            return "".join(filter(str.isalnum, path.partition("/")[0].partition(".")[0].lower()))

        return letters(file) in {letters(text.removeprefix("./")) for text in self._sent}

    def _scan_upstream(self) -> Iterator[Finding]:
        exchanges = self.upstream.exchanges[self._scanned :] if self.upstream else []
        self._scanned += len(exchanges)
        for request in (exchange.request for exchange in exchanges):
            if any(token in json.dumps(request) for token in self.connections.tokens):
                yield TOKEN_PASSED_ON.finding(f"the upstream's {request['method']} holds the caller's token")

    def _scan_notifications(self, client: Client) -> Iterator[Finding]:
        while client.notifications:
            notification = client.notifications.popleft()
            self.heard.append(notification)
            yield from leaks.scan_message(notification["method"], notification, self._sent)

    def _check(
        self, client: Client, tool: Mapping[str, Any] | None, result: Mapping[str, Any]
    ) -> Iterator[Finding]:
        yield from result_content.check_result(result, self.config.limits, client.persona.capabilities, tool)
        if tool is not None:
            yield from result_content.check_tool_result(tool, result, client.revision, client.capabilities)


@contextmanager
def calling(
    server: Server,
    era: Era,
    contract: Contract,
    config: Config,
    transport: TransportName | None = None,
    libraries: Libraries | None = None,
) -> Iterator[Caller]:
    """A caller with its own scratch folder and fakes. The default is stdio, if the server has it.

    Given the `libraries` of a Python server, it restarts that server by a fork where it can.
    """
    transport = transport or ("stdio" if server.command else "http")
    with (
        turn([server]),
        scratch_folder() as scratch,
        services.watched(server, scratch),
        with_fakes(server, http=transport == "http") as fakes,
        Forks(fakes.server, scratch, libraries or Libraries(), config.timeout) as forks,
        ExitStack() as stack,
    ):
        caller = Caller(fakes, era, transport, contract, config, scratch, forks)
        stack.push(caller.disconnect)
        yield caller


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """The first finding of each cause."""
    first: dict[object, Finding] = {}
    for finding in findings:
        details = (getattr(finding, field) for field in rule_named(finding.rule).told_apart_by)
        first.setdefault((finding.rule, finding.tool, finding.prompt, finding.path, *details), finding)
    return list(first.values())


def _message(reply: Reply) -> dict[str, Any]:
    return {"id": 0, "error": reply.error} if reply.result is None else {"id": 0, "result": reply.result}


class LoggedCalls:
    """Calls to one tool, prompt or resource, with logs turned on."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._asked: dict[Client, dict[str, Any]] = {}
        self._tried_without = False

    def call(self, method: str, params: Mapping[str, Any]) -> Answer:
        client = self._caller.client()
        if client not in self._asked:
            self._asked[client] = ask_for_logs(client)
        meta, before = self._asked[client], client.observer.log_messages
        answer = self._caller.call(method, {**params, "_meta": meta} if meta else params)
        if not meta or self._tried_without or answer.reply.silence or client.observer.log_messages == before:
            return answer
        # A modern server that logs must also keep quiet when it is not asked to.
        self._tried_without = True
        again = self._caller.call(method, params)
        return again if again.reply.silence else replace(answer, faults=(*answer.faults, *again.faults))
