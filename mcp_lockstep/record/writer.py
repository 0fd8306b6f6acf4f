"""The process that follows a proxy's spool, and keeps the case file up to date with it."""

import contextlib
import os
import pickle
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Final

from mcp_lockstep.errors import LockstepError
from mcp_lockstep.launch.endpoint import endpoint_of
from mcp_lockstep.record.draft import CaseFileFull, Draft, StartingFiles, comment, ignored_note
from mcp_lockstep.record.saving import REAL_DATA, NewFile, register_environment
from mcp_lockstep.record.tap import SPOOL, STARTING_FILES, RecordingJob, cause_of, follow, log_line
from mcp_lockstep.record.traffic import Traffic
from mcp_lockstep.secrets import register_server

_HEADING: Final = (
    "# Recorded by `mcp-lockstep record`. Times, ids and secrets were guessed at: review the matchers.\n"
    "# It holds real data. Read it for personal data before you commit it.\n"
)
_FULL: Final = "A case file can hold no more, so the later calls were not recorded."
_POLL_SECONDS: Final = 0.02
# Each write is of the whole file, so the next one waits this many times as long as it took.
_REST: Final = 20


def main() -> None:
    """Record what stdin asks for. Stdin closes when the proxy ends, however it does."""
    order, folder, ignored = pickle.load(sys.stdin.buffer)
    try:
        with (folder / SPOOL).open("rb") as spool:
            with contextlib.suppress(OSError):  # Windows cannot remove an open file.
                (folder / SPOOL).unlink()
            _Writer(order, folder, ignored).record(spool)
    except (OSError, sqlite3.Error, LockstepError) as error:
        log_line(f"records no more: {order.out}: {cause_of(error)}")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _Writer:
    def __init__(self, order: RecordingJob, folder: Path, ignored: list[str]) -> None:
        register_server(order.server)
        register_environment()
        if order.server.url:
            endpoint_of(order.server)
        if ignored:
            log_line(ignored_note(ignored))
        self._order = order
        self._draft = Draft(order.scratch, StartingFiles(folder / STARTING_FILES, time.time(), ignored))
        self._file = NewFile(order.out)
        self._ending = ""
        self._unwritten, self._next_write = False, 0.0
        self._proxy_ended, self._read_since = threading.Event(), False
        threading.Thread(target=self._await_proxy, daemon=True).start()

    def record(self, spool: BinaryIO) -> None:
        traffic = Traffic()
        try:
            for chunk in follow(spool, self._wait_for_more):
                for exchange in traffic.take(chunk):
                    self._draft.add(exchange)
                    self._unwritten = True
                    self._write_if_due()
            for exchange in traffic.unanswered():
                self._draft.add(exchange)
        except CaseFileFull:
            self._ending = comment(_FULL, 4)
            log_line(_FULL)
        if self._draft.count:
            self._file.write(self._lines)
            log_line(f"wrote {self._draft.count} step{'s' * (self._draft.count > 1)} to {self._file.path}")
            log_line(REAL_DATA)

    def _await_proxy(self) -> None:
        os.read(0, 1)
        self._proxy_ended.set()

    def _wait_for_more(self) -> bool:
        self._draft.respell()  # While there is time, so that little is left for the end.
        self._write_if_due()
        is_over, self._read_since = self._read_since, self._proxy_ended.wait(_POLL_SECONDS)
        return not is_over

    def _write_if_due(self) -> None:
        if self._unwritten and self._draft.count and time.monotonic() > self._next_write:
            began = time.process_time()
            self._file.write(self._lines)
            self._unwritten = False
            self._next_write = time.monotonic() + max(_POLL_SECONDS, _REST * (time.process_time() - began))

    def _lines(self, path: Path) -> Iterator[str]:
        yield _HEADING
        yield from self._draft.lines(path, self._order.name, self._order.era)
        yield self._ending
