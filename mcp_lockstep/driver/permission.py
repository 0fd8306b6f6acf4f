"""Which calls a server may get, and noticing that a tool which is marked read-only changes files.

Where real state is in reach, a write needs that state to be declared.
"""

import re
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Final

from mcp_lockstep.cases.case import RECORDED, Case
from mcp_lockstep.client.client import Client
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Entry, is_read_only
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import MOST_FILES, entries, stamp
from mcp_lockstep.files import Entry as FileEntry
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.fakes import reaches_fake
from mcp_lockstep.launch.sandbox.policy import containment_of
from mcp_lockstep.rules import Rule


def harms_nothing(server: Server) -> bool:
    """Whether all that the server's tools can reach is thrown away or reset."""
    row = containment_of(server).row
    return row == 1 or (row == 2 and bool(server.reset))


def allowed_tools(server: Server, tools: Collection[str], named: Collection[str]) -> set[str]:
    """The tools that get made-up calls although they may write. `named` are those that the user allows.

    Raises InputError if that would change state which the user has not declared.
    """
    if harms_nothing(server):
        return set(tools)
    if named and not _takes_writes(server):
        containment = containment_of(server)
        cause = f"has no sandbox, since {containment.cause}" if containment.cause else "has `sandbox.connect`"
        raise InputError(
            f"{server.name} {cause}, so made-up calls to {', '.join(sorted(named)[:3])} could change real "
            "data. Keep its state below {scratch}, or give it `services` or a `reset` command in "
            "lockstep.yml. If its data does not matter, pass --no-sandbox"
        )
    return set(named)


def may_repeat(case: Case, server: Server, tools: Mapping[str, Entry]) -> bool:
    """Whether a search may make the case's calls many times over."""
    if case.uses_upstream and not reaches_fake(server):
        return False
    return _takes_writes(server) or not case.may_write(lambda name: is_read_only(tools.get(name, {})))


def server_for(case: Case, server: Server, tools: Mapping[str, Entry]) -> Server | None:
    """The server as it runs this case, or None.

    A recorded write must not reach anything real again, nor may a case that is meant for the fake upstream.
    """
    if case.uses_upstream and not reaches_fake(server):
        server = replace(server, calls="recorded")
        if not reaches_fake(server):
            return None
    if RECORDED not in case.tags or may_repeat(case, server, tools):
        return server
    closed = replace(server, calls="recorded")
    return closed if harms_nothing(closed) else None


def _takes_writes(server: Server) -> bool:
    return server.sandbox is None or server.declares_state or harms_nothing(server)


_BARRIER_SECONDS: Final = 1
# What a program keeps for itself while it only reads. `git status` refreshes the index.
_HOUSEKEEPING: Final = re.compile(
    r"(?i)(?<![a-z])(?:logs?|lock|pid|te?mp|(?:py)?caches?)(?![a-z])|[-.](?:wal|shm)\Z|-journal\Z|\.git/index\Z"
)
# What the first read leaves where there was no store yet.
_NEW_STORE: Final = re.compile(rb"SQLite format 3\0.*|.{8}DUCK.*|\s*(?:\{\s*\}|\[\s*\])\s*", re.DOTALL)

WatchedFiles = Mapping[str, FileEntry | None]
"""Files by name. None stands for one that was deleted outside {scratch}."""


READ_ONLY_TOOL_WRITES: Final = Rule(
    "read-only-tool-writes",
    "warning",
    "A tool that is marked readOnlyHint changes a file",
    group="calls",
    why="Hosts run read-only tools without asking the user, and several at once.",
    fix="Take the hint off the tool. If the file is only the server's own bookkeeping, waive this for its "
    "`path`.",
    source="https://github.com/aovestdipaperino/tokensave/issues/94",
)


class WriteWatch:
    """Watches from a fresh state until a tool that may write is called, whose work could come late."""

    def __init__(self, scratch: Path, written: Callable[[], WatchedFiles]) -> None:
        self._scratch, self._written = scratch, written
        self._watching = True
        self._before: WatchedFiles | None = None
        self._changing_anyway: set[str] = set()
        """Files that changed between calls, and so by no call."""
        self._settled: Client | None = None

    def before(self, client: Client, tool: Entry | None) -> None:
        """Note the files before a request. `tool` is the one about to be called, if any."""
        self._watching &= tool is None or is_read_only(tool)
        if tool is None or not self._watching or client.server.url:
            self._before = None
            return
        if client is not self._settled:
            self._settled, self._before = client, None
            if client.era == "legacy":  # It may still be acting on notifications/initialized.
                client.request("tools/list", timeout=_BARRIER_SECONDS)
        last, self._before = self._before, self._look()
        if last is not None and self._before is not None:
            self._changing_anyway.update(_changed(last, self._before))

    def after(self) -> Iterator[Finding]:
        if (before := self._before) is None:
            return
        now = self._before = self._look()
        if now is None:
            return
        for name in _changed(before, now):
            if name in self._changing_anyway or (name not in before and _is_new_store(now.get(name))):
                continue
            verb = "deletes" if not now.get(name) else "changes" if name in before else "writes"
            yield READ_ONLY_TOOL_WRITES.finding(f"is marked read-only, but {verb} the file {name}", path=name)
            return

    def _look(self) -> WatchedFiles | None:
        """The present files, or None if there are too many to look at on every call."""
        found = entries(self._scratch)
        if len(found) >= MOST_FILES:
            self._watching = False
            return None
        files = {entry.name: entry for entry in found if not stat.S_ISDIR(entry.status.st_mode)}
        return {**files, **self._written()}


def _is_new_store(entry: FileEntry | None) -> bool:
    with suppress(OSError):
        if entry and stat.S_ISREG(entry.status.st_mode):
            with Path(entry.path).open("rb") as opened:
                return bool(_NEW_STORE.fullmatch(opened.read(64)))
    return False


def _changed(before: WatchedFiles, after: WatchedFiles) -> list[str]:
    then, now = (
        {(name, entry and stamp(entry.status)) for name, entry in files.items()} for files in (before, after)
    )
    return sorted({name for name, _ in then ^ now if not _HOUSEKEEPING.search(name)})
