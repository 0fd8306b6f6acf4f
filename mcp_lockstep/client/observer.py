"""The judge of every message that a server sends, whichever check is talking to it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Final, Literal

from mcp_lockstep.client import revision
from mcp_lockstep.client.reply import INVALID_JSONRPC, STDOUT_NOISE, Ledger, Reply, Request, decode, is_id
from mcp_lockstep.client.transport import Closed, Delivery, Head, Oversized, StdioTransport, Transport
from mcp_lockstep.eras import REVISIONS, Era
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

Watcher = Callable[[str, dict[str, Any]], Iterable[Finding]]
"""An extra check on every message from the server. It gets the method and the message."""

# The most that a server may send between one answer and the next.
FLOOD_LINES: Final = 20_000
FLOOD_BYTES: Final = 64 << 20
STDERR_FLOOD_BYTES: Final = 4 << 20
_MOST_FINDINGS: Final = 200
# The TypeScript client closes its stdio connection on a longer line.
_LONGEST_LINE: Final = 10 << 20
# Without such an escape a line holds no surrogate, which spares walking through its messages.
_SURROGATE_ESCAPE: Final = re.compile(rb"\\u[dD][89a-fA-F]")


class Flooded(Closed):
    """The server sent too much without answering, so reading stopped."""


REVISION_NEGOTIATION: Final = Rule(
    "revision-negotiation",
    "error",
    "An unsupported revision is not met with a supported one",
    group="wire",
    why="A newer client depends on the answer to find common ground. A server that echoes any revision "
    "promises what it cannot do, and one that offers none turns the client away.",
    fix="Legacy: answer initialize with the requested revision if you support it, else with your newest. "
    "Modern: refuse with error -32022, and `supported` and `requested` in its data.",
    source=f"{LEGACY_SPEC}/basic/lifecycle#version-negotiation",
)
MESSAGE_TOO_LARGE: Final = Rule(
    "message-too-large",
    "error",
    "A message has no end within 10 MiB on stdio, or within 16 MiB over HTTP",
    group="messages",
    why="A client holds a message in memory until it ends. On stdio the TypeScript client closes the "
    "connection after 10 MiB, and others run out of memory.",
    fix="End each message with a newline. Paginate long lists, and return large content as a resource link.",
    source=f"{SPEC}/basic/transports/stdio",
)
OUTPUT_FLOOD: Final = Rule(
    "output-flood",
    "error",
    "The server sends messages without end instead of an answer",
    group="messages",
    why="A client must parse them all, so its host stalls and the request times out.",
    fix="Limit the rate of progress and log notifications, and look for a loop that never ends.",
    source=f"{SPEC}/basic/patterns/progress",
)
STDERR_FLOOD: Final = Rule(
    "stderr-flood",
    "warning",
    "The server writes more than 4 MiB to stderr in one short session",
    group="messages",
    why="Hosts keep stderr in a log file, which fills the disk. Under a host that does not read it, the "
    "server blocks.",
    fix="Turn debug logging off by default, and look for an error that is logged in a loop.",
    source=f"{SPEC}/basic/transports/stdio",
)


class Observer:
    def __init__(
        self, server: str, era: Era, transport: Literal["stdio", "http"], watcher: Watcher | None = None
    ) -> None:
        self.where: dict[str, Any] = {"server": server, "era": era, "transport": transport}
        self.revision = REVISIONS[era][0]
        self.capabilities: dict[str, Any] | None = None
        self.ledger = Ledger()
        self.findings: dict[tuple[str | None, ...], Finding] = {}
        self.log_messages = 0
        self._watcher = watcher
        self._line = b""
        self._lines = self._bytes = 0

    def add(self, finding: Finding) -> None:
        """Keep the first finding of each cause."""
        if len(self.findings) < _MOST_FINDINGS:
            self.findings.setdefault(cause_key(finding), replace(finding, **self.where))

    def judge(self, line: bytes, delivery: Delivery | None = None) -> list[dict[str, Any]]:
        """Hand responses to their requests, and return the server's own requests and notifications."""
        self._line = line
        self._lines += 1
        self._bytes += len(line)
        if self._lines > FLOOD_LINES or self._bytes > FLOOD_BYTES:
            raise Flooded(f"sent over {FLOOD_LINES:,} lines or {FLOOD_BYTES >> 20} MiB without answering")
        if len(line) >= _LONGEST_LINE and self.where["transport"] == "stdio":
            self._complain(MESSAGE_TOO_LARGE, f"a message is longer than {_LONGEST_LINE >> 20} MiB")
        own = []
        for message in decode(line, self.revision, self._complain):
            if "method" not in message:
                if request := self.ledger.settle(message, self._complain, delivery):
                    self._judge_response(request, message, delivery.head if delivery else None)
            elif isinstance(message["method"], str):
                if not is_id(message.get("id")):
                    message.pop("id", None)
                self._judge_server_message(message)
                own.append(message)
        return own

    def ended(self, end: Closed) -> bool:
        """Note the end of the connection, and say whether a finding explains it."""
        if isinstance(end, Oversized):
            self._line = end.start
            self._complain(MESSAGE_TOO_LARGE, f"the server {end}")
        elif isinstance(end, Flooded) and (STDOUT_NOISE.id, None, None) not in self.findings:
            self._complain(OUTPUT_FLOOD, f"the server {end}")
        return isinstance(end, Oversized | Flooded)

    def finish(self, transport: Transport) -> None:
        """Judge what only the closed transport can tell."""
        if not isinstance(transport, StdioTransport):
            return
        if transport.process.log_bytes > STDERR_FLOOD_BYTES:
            self.add(STDERR_FLOOD.finding(f"over {STDERR_FLOOD_BYTES >> 20} MiB were written to stderr"))
        rest = transport.unfinished()
        # A message may have been cut short by the gate itself, as it stopped the server.
        if rest and b"\n" not in rest and not rest.startswith(b"{"):
            self._line = rest
            self._complain(STDOUT_NOISE, "the server wrote text that is not a message")

    def _judge_response(self, request: Request, message: dict[str, Any], head: Head | None) -> None:
        self._lines = self._bytes = 0
        error, result = message.get("error"), message.get("result")
        if error is not None and not result:
            error = error if isinstance(error, dict) else {"message": error}
            request.reply = Reply(error=error, line=self._line, head=head)
            if self.capabilities is not None:  # Before the opening, a legacy server may be refusing.
                self._report(revision.error_faults(request, error, self.revision), request)
        else:
            request.reply = Reply(
                result=result if isinstance(result, dict) else {}, line=self._line, head=head
            )
            if isinstance(result, dict) and self._follow_opening(request, result):
                faults = revision.result_faults(request, result, self.revision, self.capabilities or {})
                self._report(faults, request)
        self.ledger.follow_task(request, request.reply.result or {}, in_order=head is None)
        if _SURROGATE_ESCAPE.search(self._line):
            self._report(revision.surrogate_faults(message, request), request)
        self._watch(request.method, message)

    def _follow_opening(self, request: Request, result: dict[str, Any]) -> bool:
        """Learn what was negotiated, and say whether the result belongs to this connection's era."""
        if request.method not in ("initialize", "server/discover"):
            return True
        if (request.method == "initialize") != (self.where["era"] == "legacy"):
            return False
        if self.capabilities is None:
            declared = result.get("capabilities")
            self.capabilities = declared if isinstance(declared, dict) else {}
            chosen = result.get("protocolVersion")
            if request.method == "initialize" and isinstance(chosen, str):
                if chosen in REVISIONS["legacy"]:
                    self.revision = chosen
                elif request.params.get("protocolVersion") in REVISIONS["legacy"]:
                    message = f"initialize chose {excerpt(chosen, 40)}, which is no revision with a handshake"
                    self._complain(REVISION_NEGOTIATION, message)
        return True

    def _judge_server_message(self, message: dict[str, Any]) -> None:
        if "id" in message:
            self._report(revision.request_faults(message, self.revision, self.ledger))
        elif not self.ledger.provoked:  # Some SDKs log a malformed line to the client, which does no harm.
            self._report(revision.notification_faults(message, self.revision, self.capabilities, self.ledger))
        if _SURROGATE_ESCAPE.search(self._line):
            self._report(revision.surrogate_faults(message))
        self.log_messages += message["method"] == "notifications/message"
        self._watch(message["method"], message)

    def _watch(self, method: str, message: dict[str, Any]) -> None:
        for finding in self._watcher(method, message) if self._watcher else ():
            self.add(finding)

    def _report(self, faults: Iterable[revision.Breach], request: Request | None = None) -> None:
        for fault in faults:
            if (fault.rule.id, fault.tool, fault.path) in self.findings:
                continue
            prompt = request.name_for("prompts/get") if request and fault.path else None
            where = {"tool": fault.tool, "prompt": prompt, "path": fault.path, **self.where}
            finding = fault.rule.finding(fault.message, evidence=excerpt(self._line), **where)
            self.add(finding)
            if request and fault.path:
                (request.origin or request).faults.append(finding)

    def _complain(self, rule: Rule, message: str) -> None:
        if rule is STDOUT_NOISE and self.where["transport"] == "http":
            rule = INVALID_JSONRPC
        if (rule.id, None, None) not in self.findings:
            self.add(rule.finding(message, evidence=excerpt(self._line)))


def cause_key(finding: Finding) -> tuple[str | None, ...]:
    """A key that is equal for two wire findings with the same cause."""
    return finding.rule, finding.tool, finding.path
