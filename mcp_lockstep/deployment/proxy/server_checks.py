"""Checks of the owner's server on two replicas behind nginx: HTTP, the cases, a call that stays in flight.

The call in flight comes from a case that waits for the fake upstream, or that was seen to take a while.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Final

from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.playback import Playback
from mcp_lockstep.checks.cases import NOT_DRAINED, check_cases, play, profile_for
from mcp_lockstep.checks.wire.http.exposure import HTTP_CORS_INCOMPLETE, HTTP_HOST, HTTP_OWN_HOST_REFUSED
from mcp_lockstep.checks.wire.http.http_probing import check_http
from mcp_lockstep.checks.wire.tokens import check_auth
from mcp_lockstep.client.http.http_client import HTTP_STREAM_BUFFERED, HttpClient, attach
from mcp_lockstep.client.reply import Reply
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.deployment import NotTried
from mcp_lockstep.deployment.proxy.file_checks import PATIENCE_SECONDS, PROXY_BUFFERS, PROXY_REPEATS_WRITE
from mcp_lockstep.deployment.proxy.proxy_file import Directive, place_in
from mcp_lockstep.deployment.proxy.route import Cluster, Proxied, address_of_replica
from mcp_lockstep.driver.caller import Call, Caller, calling
from mcp_lockstep.driver.late_lists import always
from mcp_lockstep.findings import Finding
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.waiting import wait_until

# A deployment is not on loopback, and nginx takes X-Accel-Buffering for itself. What nginx does to the
# public name and to CORS has rules of its own.
_NOT_BEHIND_A_PROXY: Final = (
    HTTP_HOST.id,
    HTTP_STREAM_BUFFERED.id,
    HTTP_OWN_HOST_REFUSED.id,
    HTTP_CORS_INCOMPLETE.id,
)
_BALANCING: Final = ("hash", "ip_hash", "least_conn", "least_time", "random", "sticky", "worker_processes")
_UNSHARED: Final = "it passes on one replica, so the replicas do not share some state"


def through_http(cluster: Cluster) -> tuple[list[Finding], Server, Contract | None]:
    """The HTTP checks' findings, the server as they came to know it, and its lists if they were read."""
    surveys = []

    def check(server: Server) -> list[Finding]:
        visit = check_http(server, [cluster.era], cluster.config, always, heavy_probes=True)
        surveys.append(visit.survey)
        snapshot = visit.survey.snapshots.get(cluster.era)
        tokens = check_auth(server, cluster.era, cluster.config) if server.auth and snapshot else []
        return [finding for finding in (*visit.findings, *tokens) if finding.rule not in _NOT_BEHIND_A_PROXY]

    findings = _with_causes(cluster, check(cluster.behind_proxy()), check)
    snapshot = surveys[0].snapshots.get(cluster.era)
    server = replace(surveys[0].server, http=cluster.server.http)
    return findings, server, snapshot.contract if snapshot and snapshot.usable else None


def without_process(case: Case) -> Case:
    """The case without its checks of the log: replicas have no single log, and a proxy changes none."""
    steps = (replace(s, observe={k: v for k, v in s.observe.items() if k != "log"}) for s in case.steps)
    return replace(case, steps=tuple(steps))


def through_cases(cluster: Cluster, contract: Contract, cases: Sequence[Case]) -> list[Finding]:
    if not cases:
        raise NotTried("no case applies")
    findings = _run_cases(cluster, cluster.behind_proxy(), contract, cases)
    failed = [case for case in cases if any(_is_of(finding, case) for finding in findings)]
    return _with_causes(cluster, findings, lambda server: _run_cases(cluster, server, contract, failed))


PROXY_ROUND_REFUSED: Final = Rule(
    "proxy-round-refused",
    "error",
    "The answer to a question is refused by a replica other than the one that asked",
    group="proxy",
    why="A modern call that asks is two requests, and the second may reach any replica, or a new release. "
    "The Python SDK by default seals `requestState` with a key of its own in each process.",
    fix="Give every replica the same key for `requestState`, and keep nothing in memory between the rounds.",
    source=f"{SPEC}/basic/patterns/mrtr",
)


def second_rounds(cluster: Cluster, contract: Contract, cases: Sequence[Case]) -> Iterator[Finding]:
    if not cases:
        raise NotTried("needs a case with `asks`")
    start = len(cluster.passages)
    findings = _run_cases(cluster, cluster.behind_proxy(_in_turn), contract, cases)
    passages = [entry for entry in cluster.passages[start:] if entry.message.get("id") is not None]
    crossed = any(
        first.tried != second.tried and "inputResponses" in second.message.get("params", {})
        for first, second in pairwise(passages)
    )
    failed = [case for case in cases if any(_is_of(found, case) for found in findings)]
    explained = _with_causes(cluster, findings, lambda server: _run_cases(cluster, server, contract, failed))
    for finding in explained:
        if crossed and _UNSHARED in finding.message:
            message = f"{finding.message}; have they the same key for `requestState`?"
            finding = replace(
                finding, rule=PROXY_ROUND_REFUSED.id, level=PROXY_ROUND_REFUSED.level, message=message
            )
        yield finding
    if not crossed and not failed:
        raise NotTried("the cases passed, but the file sent no second round to another replica")


def _in_turn(directive: Directive) -> list[Directive]:
    """An edit that leaves one worker, which offers each request to the next replica."""
    if directive.name == "server" and directive.block is None:
        return [directive.saying(*directive.words[:2])]
    return [] if directive.name in _BALANCING else [directive]


def _run_cases(cluster: Cluster, server: Server, contract: Contract, cases: Sequence[Case]) -> list[Finding]:
    findings = check_cases(server, cluster.era, contract, cases, cluster.config, "http")
    return [finding for finding in findings if finding.rule not in _NOT_BEHIND_A_PROXY]


def _is_of(finding: Finding, case: Case) -> bool:
    return finding.level == "error" and (finding.file, finding.case) == (case.file, case.name)


def _with_causes(
    cluster: Cluster, findings: list[Finding], again: Callable[[Server], list[Finding]]
) -> list[Finding]:
    def key(finding: Finding) -> tuple[object, ...]:
        return finding.rule, finding.file, finding.case, finding.path

    complaints, cluster.complaints = cluster.complaints, ""
    unexplained = {
        key(found) for found in apply_policy(findings, cluster.config)[0] if found.level == "error"
    }
    causes = dict.fromkeys(unexplained, "it fails without the proxy too")
    for server, cause in (
        (cluster.behind_proxy(count=1), _UNSHARED),
        (cluster.server, f"it passes without the proxy, so look at {cluster.route.file.name}"),
    ):
        if unexplained:
            gone = unexplained - set(map(key, again(server)))
            causes |= dict.fromkeys(gone, cause)
            unexplained -= gone
    return [
        replace(
            found,
            message=f"{found.message}; {causes[key(found)]}",
            evidence="\n".join(filter(None, (found.evidence, complaints))) or None,
        )
        if key(found) in causes
        else found
        for found in findings
    ]


NEEDED: Final = "needs a case whose call waits for the fake `upstream`, or takes a second or more"
_SLOW_SECONDS: Final = 0.9
# For a slow call to reach its handler, and for a server that does not drain to show it.
_SETTLE_SECONDS: Final = 0.3
_GLANCE_SECONDS: Final = 0.01
_CALLERS: Final = 4


@dataclass(frozen=True)
class LongCall:
    cluster: Cluster
    contract: Contract
    case: Case
    """The case, cut off after the step that makes the call."""
    held: bool
    """Whether the call waits for the fake upstream, and so for as long as the gate likes."""

    @contextmanager
    def ready(self, server: Server) -> Iterator[tuple[Caller, dict[str, Any]]]:
        """A caller that has run the case's earlier steps, and the values that they captured."""
        cluster, case = self.cluster, self.case
        values: dict[str, Any] = {}
        with calling(server, cluster.era, self.contract, cluster.config, "http") as caller:
            caller.freshen(case.files, case.env, profile_for(case))
            if any(
                finding.level == "error"
                for finding in play(caller, replace(case, steps=case.steps[:-1]), values)
            ):
                raise NotTried(f"the case {case.name!r} fails before its long call")
            caller.client(case.steps[-1].identity)
            yield caller, values

    def begin(self, caller: Caller, values: dict[str, Any]) -> Call:
        last = replace(self.case, steps=self.case.steps[-1:])
        request = Playback(
            last, caller.server.name, caller.era, caller.scratch, values, env=caller.server.env
        ).next_request()
        assert request
        upstream = caller.upstream if self.held else None
        if upstream:
            upstream.reset()
            upstream.script(request.script)
            upstream.held = True
        caller.client(request.step.identity).notifications.clear()
        call = caller.send(request.method, request.params, request.step.identity)

        def under_way() -> bool:
            return bool(upstream.exchanges) if upstream else time.monotonic() > call.sent + _SETTLE_SECONDS

        call.poll(lambda: under_way() or call.request.reply, caller.config.timeout)
        if call.request.reply or not under_way():
            raise NotTried(f"the call of the case {self.case.name!r} did not stay in flight")
        return call

    def finish(self, caller: Caller, call: Call) -> Reply:
        if caller.upstream:
            caller.upstream.held = False
        return call.wait(PATIENCE_SECONDS + (self.case.steps[-1].within or caller.config.timeout))


def find_long_call(cluster: Cluster, contract: Contract, cases: Sequence[Case]) -> LongCall | None:
    """The best call to keep in flight. Run the cases first, so that it is known which calls were slow."""
    slow = [
        entry.message.get("params", {})
        for entry in cluster.passages
        if entry.seconds >= _SLOW_SECONDS and entry.message.get("method") == "tools/call"
    ]
    ranked = []
    for case in cases:
        for index, step in enumerate(case.steps):
            if step.kind != "tool" or step.asks or step.together or any(reply.fault for reply in step.script):
                continue
            times = [
                params.get("arguments") == step.arguments
                for params in slow
                if params.get("name") == step.target
            ]
            held = bool(step.script or step.interrupt)
            if (held or times) and not any(earlier.interrupt for earlier in case.steps[:index]):
                rank = (step.interrupt != "sigterm", not held, bool(case.env), not any(times))
                ranked.append(
                    (rank, LongCall(cluster, contract, replace(case, steps=case.steps[: index + 1]), held))
                )
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def progress(long_call: LongCall | None) -> Iterator[Finding]:
    if long_call is None:
        raise NotTried(NEEDED)
    cluster = long_call.cluster
    if _shows_progress(long_call, cluster.behind_proxy()):
        return
    if not _shows_progress(long_call, cluster.server):
        raise NotTried(
            f"the call of the case {long_call.case.name!r} reports no progress, even without a proxy"
        )
    message = "progress arrives early from a replica, and only with the result through nginx"
    yield PROXY_BUFFERS.finding(
        f"{message}; set `proxy_buffering off`", **place_in(cluster.route.file, "proxy_buffering")
    )


def _shows_progress(long_call: LongCall, server: Server) -> bool:
    with long_call.ready(server) as (caller, values):
        call = long_call.begin(caller, values)

        def reported() -> bool:
            return any(
                notification["method"] == "notifications/progress"
                for notification in call.client.notifications
            )

        seconds = min(caller.config.timeout, PATIENCE_SECONDS) if long_call.held else caller.config.timeout
        call.client.until(lambda: reported() or call.request.reply is not None, seconds)
        # What a proxy has held back comes all at once.
        return reported() and not call.client.until(lambda: call.request.reply is not None, 0.05)


def stopping(long_call: LongCall | None) -> Iterator[Finding]:
    if long_call is None:
        raise NotTried(NEEDED)
    cluster = long_call.cluster
    with long_call.ready(cluster.behind_proxy(_prefer_first)) as (caller, values):
        usual = long_call.finish(caller, long_call.begin(caller, values))
    with long_call.ready(cluster.behind_proxy(_prefer_first)) as (caller, values), ExitStack() as stack:
        call = long_call.begin(caller, values)
        assert isinstance(call.client, HttpClient)
        proxy = call.client.endpoint
        assert isinstance(proxy, Proxied)
        process = proxy.replicas[0].process
        assert process
        load = stack.enter_context(_Load(cluster, proxy))
        load.await_round()
        if call.client.until(lambda: call.request.reply is not None, _GLANCE_SECONDS):
            raise NotTried(
                f"the call of the case {long_call.case.name!r} ended before the replica was stopped"
            )
        process.terminate()
        process.wait(_SETTLE_SECONDS)
        reply = long_call.finish(caller, call)
        exited = process.wait(cluster.config.limits.shutdown_seconds)
        process.kill()
        load.replica_gone = True
        load.await_round()
        stack.close()
        own = [
            entry.tried
            for entry in proxy.nginx.passages()
            if entry.message.get("params") == call.request.params
        ]
    place: dict[str, Any] = {
        "case": long_call.case.name,
        "file": long_call.case.file,
        "line": long_call.case.line,
    }
    if own and own[-1][:1] != (address_of_replica(proxy.replicas[0]),):
        raise NotTried("the file sent the call to the replica that was not stopped")
    if own and len(own[-1]) > 1:
        message = (
            "the call in flight on a stopped replica was sent to the other one too; remove `non_idempotent`"
        )
        yield PROXY_REPEATS_WRITE.finding(message, **place_in(cluster.route.file, "proxy_next_upstream"))
    elif reply.describe() != usual.describe():
        message = f"after SIGTERM to the replica with a call in flight, the server {reply.describe()}"
        yield NOT_DRAINED.finding(f"{message}; it must finish its calls before it exits", **place)
    elif load.lost:
        message = f"while a replica stopped, {len(load.lost)} of {load.count} other requests failed"
        yield NOT_DRAINED.finding(f"{message}: the server {load.lost[0]}; it must stop listening, not refuse")
    elif not exited:
        message = f"a replica still ran {cluster.config.limits.shutdown_seconds:g} s after its last call"
        yield NOT_DRAINED.finding(f"{message}; it must close its listener and idle connections on SIGTERM")


def _prefer_first(directive: Directive) -> list[Directive]:
    """An edit that weights the first replica, so that it gets the call with any kind of balancing."""
    if directive.name != "upstream" or not (servers := directive.own("server")):
        return [directive]
    heavy = servers[0].saying(*(word for word in servers[0].words if "weight=" not in word), "weight=500")
    return [
        replace(
            directive, block=tuple(heavy if child is servers[0] else child for child in directive.block or ())
        )
    ]


class _Load(ExitStack):
    """Callers who connect again and again, as a client does whose session has ended with its replica."""

    def __init__(self, cluster: Cluster, proxy: Proxied) -> None:
        super().__init__()
        self.lost: list[str] = []
        self.replica_gone = False
        self._cluster, self._proxy = cluster, proxy
        self._counts = [0] * _CALLERS
        self._over = threading.Event()
        for number in range(_CALLERS):
            thread = threading.Thread(target=self._keep_calling, args=(number,), daemon=True)
            thread.start()
            self.callback(thread.join, cluster.config.timeout)
        self.callback(self._over.set)

    @property
    def count(self) -> int:
        return sum(self._counts)

    def await_round(self) -> None:
        """Wait until each caller has begun and ended a request."""
        goal = [count + 2 for count in self._counts]
        wait_until(lambda: all(map(int.__ge__, self._counts, goal)), self._cluster.config.timeout)

    def _keep_calling(self, number: int) -> None:
        cluster = self._cluster
        with attach(cluster.server, cluster.era, self._proxy, timeout=cluster.config.timeout) as client:
            while not self._over.wait(_GLANCE_SECONDS):
                after_the_stop = self.replica_gone
                response = client.post(client.opening())
                # A request that meets a socket in the instant it closes has reached no handler, but nginx
                # cannot know that. Only taking the replica out of the upstream first prevents it.
                if not response.served and (response.status != 502 or after_the_stop):
                    self.lost.append(response.describe())
                self._counts[number] += 1
