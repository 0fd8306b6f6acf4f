"""The HTTP checks and the cases, through the proxy. A failure is tried again with less, to find its cause."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Final

from mcp_lockstep.cases.case import Case
from mcp_lockstep.checks.calling.late_lists import always
from mcp_lockstep.checks.cases.play import check_cases
from mcp_lockstep.checks.wire.auth.tokens import check_auth
from mcp_lockstep.checks.wire.http.exposure import HTTP_HOST
from mcp_lockstep.checks.wire.http.http_stages import check_http
from mcp_lockstep.client.http.http_observer import HTTP_STREAM_BUFFERED
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.findings import Finding
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.suites.remote.proxy.directives import Directive
from mcp_lockstep.suites.remote.proxy.replicas import Cluster
from mcp_lockstep.suites.remote.proxy.verdicts import NotTried

# A deployment is not on loopback, and nginx takes X-Accel-Buffering for itself.
_NOT_BEHIND_A_PROXY: Final = (HTTP_HOST.id, HTTP_STREAM_BUFFERED.id)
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
