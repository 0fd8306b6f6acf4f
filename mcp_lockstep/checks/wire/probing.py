"""What the wire probes share: a connection, a way to tell silence from slowness, and a stopwatch."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Final, Literal, TypeVar

import psutil

from mcp_lockstep.client.client import TOOLS, Client
from mcp_lockstep.client.reply import METHOD_NOT_FOUND, Reply, Request
from mcp_lockstep.client.revision import UNSOLICITED_MESSAGE
from mcp_lockstep.client.transport import StdioTransport
from mcp_lockstep.config import Config, Limits
from mcp_lockstep.config.servers import TransportName
from mcp_lockstep.driver.survey import CAPABILITY_NOT_SERVED, REQUEST_UNANSWERED, Listings, unanswered
from mcp_lockstep.eras import Era
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.waiting import wait_until

# These waits run out only with a faulty server. A correct one answers, which ends the wait.
_BEFORE_BARRIER_SECONDS: Final = 1
_BARRIER_SECONDS: Final = 10
_AFTER_BARRIER_SECONDS: Final = 3
_SMALL_REPLY_BYTES: Final = 1 << 16
_POLL_SECONDS: Final = 0.03


class ConnectionLost(Exception):
    """The connection is of no further use. A finding says why."""

    def __init__(self, *, final: str | None = None) -> None:
        self.final = final
        """Why another connection would fare no better, completing "the server …"."""


class RequestRefused(ConnectionLost):
    """An HTTP error ended one probe. A finding says why, unless access was denied."""

    def __init__(self, denial: int | None = None) -> None:
        super().__init__()
        self.denial = denial
        """The status that turned the gate away, such as 403 for a token that may not call tools."""


UNEXPECTED_ERROR_CODE: Final = Rule(
    "unexpected-error-code",
    "warning",
    "A bad request is not refused with the code that the specification recommends",
    group="wire",
    why="Clients decide by the code whether to retry, to fall back or to blame the request.",
    fix="Use -32601 for an unknown method, and -32602 for an unknown prompt, cursor or log level. A legacy "
    "server uses -32002 or -32602 for a missing resource.",
    source=f"{SPEC}/basic#error-codes",
)


@dataclass(frozen=True)
class ProbeContext:
    """A connection under test, with the lists that the server gave at first."""

    client: Client
    listings: Listings
    config: Config
    only_modern: bool = False
    """The server is known to refuse the legacy era."""

    @property
    def limits(self) -> Limits:
        return self.config.limits

    def report(self, rule: Rule, message: str, reply: Reply | None = None, path: str | None = None) -> None:
        self.client.observer.add(rule.finding(message, path=path, evidence=reply.evidence if reply else None))

    def report_code(self, rule: Rule, what: str, reply: Reply, wanted: int, path: str | None = None) -> None:
        self.report(rule, f"on {what} the server {reply.describe()}, not with error {wanted}", reply, path)

    def has(self, rule: Rule) -> bool:
        """Whether this connection has broken the rule so far."""
        return any(finding.rule == rule.id for finding in self.client.findings)

    def declares(self, capability: str, flag: str | None = None) -> bool:
        settings = self.client.capabilities.get(capability)
        return isinstance(settings, dict) and (flag is None or settings.get(flag) not in (None, False))

    @property
    def harmless(self) -> str:
        """A method that changes nothing, and that this server is known to answer."""
        if self.client.era == "modern":
            return "server/discover"
        tools = self.listings[TOOLS].last
        return TOOLS.method if tools.result and len(tools.line) < _SMALL_REPLY_BYTES else "ping"

    def ask(self, what: str, method: str, params: Mapping[str, Any] | None = None) -> Reply:
        """Send a request that may take real work, and return its reply. Raises if none comes."""
        reply = self.client.request(method, params)
        if reply.silence or reply.denied:
            raise self.broken(what, reply)
        return reply

    def expect(self, what: str, request: Request, rule: Rule | None = None) -> Reply:
        """Wait for the reply to a request that takes no work. A silence is reported, as `rule` if given."""
        self.settle(what, lambda: request.reply is not None, rule)
        if request.reply is None:
            request.abandoned = True
            self.report(rule or REQUEST_UNANSWERED, f"{what} got no answer, although a later request did")
        elif request.reply.silence or request.reply.denied:
            raise self.broken(what, request.reply, rule)
        return request.reply or Reply(silence="gave no answer")

    def settle(self, what: str, done: Callable[[], bool], rule: Rule | None = None) -> None:
        """Wait for `done()`, or until the server has dealt with a later request and had time to spare."""
        client = self.client
        if not client.until(done, min(client.timeout, _BEFORE_BARRIER_SECONDS)):
            self.barrier(what, rule)
            if not client.until(done, min(client.timeout, _AFTER_BARRIER_SECONDS)) and client.closed:
                raise self.broken(what, client.closed, rule)

    def barrier(self, what: str, rule: Rule | None = None) -> None:
        """Wait until the server has read all that was sent, and check that it survived `what`."""
        reply = self.client.request(self.harmless, timeout=min(self.client.timeout, _BARRIER_SECONDS))
        if reply.silence:
            raise self.broken(what, reply, rule)

    def broken(self, what: str, reply: Reply, rule: Rule | None = None) -> ConnectionLost:
        """Report a request that got no answer, and return the exception that ends the probe."""
        if reply.denied:
            return RequestRefused(reply.status)
        if not reply.explained:
            finding = unanswered(self.client, what, reply.describe(), rule)
            self.client.observer.add(replace(finding, evidence=reply.evidence or finding.evidence))
        return RequestRefused() if reply.head else ConnectionLost()

    @property
    def budget(self) -> float:
        """The seconds that a server has to exit, or to close a connection."""
        return min(self.limits.shutdown_seconds, self.client.timeout)

    def within_budget(self, done: Callable[[], bool]) -> bool:
        """Wait for `done()` within the budget, and keep reading: a server with a full pipe cannot exit."""

        def read(seconds: float) -> None:
            self.client.until(lambda: False, seconds)
            if self.client.closed:
                time.sleep(seconds)

        return wait_until(done, self.budget, every=_POLL_SECONDS, pause=read)

    def expect_code(self, what: str, reply: Reply, *codes: int) -> None:
        """Report a reply that has none of the codes. The specification recommends the first."""
        if not reply.silence and reply.code not in codes:
            self.report_code(UNEXPECTED_ERROR_CODE, what, reply, codes[0], path=what.partition(" ")[0])

    def served(self, capability: str, method: str, reply: Reply) -> bool:
        """Whether the server knows a method of a capability that it declared. If not, that is reported."""
        missing: bool = reply.code == METHOD_NOT_FOUND
        # A server that asked this client for something may only be passing on our own refusal.
        if missing and not self.has(UNSOLICITED_MESSAGE):
            message = f"{capability} is declared, but on {method} the server {reply.describe()}"
            self.report(CAPABILITY_NOT_SERVED, message, reply, path=capability)
        return not missing


_Context = TypeVar("_Context", bound=ProbeContext)
Connection = Literal["first", "second"]
"""The first connection gave the snapshot. The second was opened wrongly, and on stdio is another process."""


class Turn(IntEnum):
    """When a probe runs. Within a turn, probes run by their module's name, then from the top of the file."""

    USUAL = 0
    LATE = 1
    """The probe looks at what the usual probes found, or may leave the connection unfit for them."""
    HEAVY = 2
    """The probe could harm a server in use, so a server at a URL gets it only with --heavy."""
    LAST = 3
    """The probe ends the server's process."""


@dataclass(frozen=True)
class Probe:
    run: Callable[[Any], None]
    """The probe's function. It reports through its context, and may raise ConnectionLost."""
    connection: Connection
    transport: TransportName | None
    era: Era | None
    turn: Turn


PROBES: Final[list[Probe]] = []
"""The probes of the modules that have been imported."""


def probe(
    connection: Connection = "first",
    *,
    transport: TransportName | None = None,
    era: Era | None = None,
    turn: Turn = Turn.USUAL,
) -> Callable[[Callable[[_Context], None]], Callable[[_Context], None]]:
    """Register a function as a probe. It runs over both transports and in both eras, unless one is named."""

    def register(run: Callable[[_Context], None]) -> Callable[[_Context], None]:
        PROBES.append(Probe(run, connection, transport, era, turn))
        return run

    return register


Processes = Callable[[], Iterable[psutil.Process]]

_HELD_UP: Final = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP, psutil.STATUS_STOPPED)
# Windows and macOS call every live process "running". There, an idle processor shows that none waits for one.
_THREADS_HAVE_STATUS: Final = sys.platform == "linux"


def processes_of(client: Client) -> Processes:
    """A function that lists a server's processes. A server at a URL has none."""
    transport = client.transport
    if isinstance(transport, StdioTransport):
        return transport.process.family
    from mcp_lockstep.client.http.http_transport import HttpTransport

    assert isinstance(transport, HttpTransport)
    return transport.endpoint.process.family if transport.endpoint.process else list


class Stopwatch(contextlib.AbstractContextManager["Stopwatch"]):
    """Samples the time that processes spend computing or asleep. It errs on the short side."""

    def __init__(self, processes: Processes, step: float) -> None:
        self.seconds = 0.0
        self._processes, self._step = processes, step
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._count, daemon=True)
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _count(self) -> None:
        if self._stopped.wait(self._step / 2):  # Most waits end before the first sample.
            return
        used, idle, since = cpu_seconds(self._processes()), psutil.cpu_times().idle, time.monotonic()
        while not self._stopped.wait(self._step):
            processes = list(self._processes())
            used_before, used = used, cpu_seconds(processes)
            idle_before, idle = idle, psutil.cpu_times().idle
            # A step that took far longer shows that the gate itself was held up.
            passed, since = min(time.monotonic() - since, 2 * self._step), time.monotonic()
            held_up = _held_up(processes, machine_busy=idle - idle_before < passed / 2)
            self.seconds += min(passed, max(used - used_before, 0)) if held_up else passed


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    used = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            used += sum(process.cpu_times()[:4])
    return used


def _held_up(processes: Iterable[psutil.Process], *, machine_busy: bool) -> bool:
    """Whether any thread may be waiting for a processor or the disk."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if _THREADS_HAVE_STATUS:
                if any(psutil.Process(thread.id).status() in _HELD_UP for thread in process.threads()):
                    return True
            elif machine_busy or process.status() == psutil.STATUS_STOPPED:
                return True
    return False
