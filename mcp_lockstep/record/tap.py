"""The proxy's end of a recording. It only appends to a spool file, so it is quick, and it never raises.

The cases are written by another process, which takes no time from the proxy and outlives its `kill -9`.
"""

import contextlib
import os
import pickle
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Final, Literal, get_args

from mcp_lockstep.client.transport import trace, tracing
from mcp_lockstep.config.servers import Server
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.launch.cleanup import MARK_VARIABLE, SPARED
from mcp_lockstep.record.origins import Scratch, copy_starting_files
from mcp_lockstep.reports.sanitizing import sanitize

Sender = Literal["host", "server", "upstream"]
"""What the upstream sends is a pickled list of exchanges."""

_SENDERS: Final[tuple[Sender, ...]] = get_args(Sender)
_HEAD: Final = struct.Struct("!BdI")


@dataclass(frozen=True)
class Chunk:
    sender: Sender
    time: float
    data: bytes


def framed(sender: Sender, data: bytes) -> bytes:
    return _HEAD.pack(_SENDERS.index(sender), time.time(), len(data)) + data


def follow(spool: BinaryIO, wait_for_more: Callable[[], bool]) -> Iterator[Chunk]:
    """Each whole chunk. `wait_for_more` is called at the end of the file, and says whether to read on."""

    def read(count: int) -> bytes:
        data = spool.read(count)
        while len(data) < count:
            if not wait_for_more():
                raise EOFError
            spool.seek(0, os.SEEK_CUR)  # Under Wine, a file that was read to its end stays so until a seek.
            data += spool.read(count - len(data))
        return data

    try:
        while True:
            sender, when, length = _HEAD.unpack(read(_HEAD.size))
            yield Chunk(_SENDERS[sender], when, read(length))
    except EOFError:
        return


SPOOL: Final = "spool"
STARTING_FILES: Final = "files"
_START_WRITER: Final = (
    "import sys; sys.path[0] = sys.argv[1]; from mcp_lockstep.record.writer import main; main()"
)
_FINISH_SECONDS: Final = 60
_WRITER_DIED: Final = "records no more: the process that writes the cases has died"


@dataclass(frozen=True)
class RecordingJob:
    """What the writer process is to record."""

    out: Path
    server: Server
    scratch: Scratch
    name: str | None = None
    era: Era | None = None


class Tap:
    """Copies traffic to the writer. Create it before the server starts and can change the scratch folder."""

    def __init__(self, order: RecordingJob) -> None:
        self._lock = threading.Lock()
        self._server = order.server.name
        self._untraced: dict[Sender, bytes] = {}
        self._folder: Path | None = None
        self._spool: BinaryIO | None = None
        self._writer: subprocess.Popen[bytes] | None = None
        try:
            self._start(order)
        except (OSError, LockstepError) as error:
            self._spool = None
            log_line(f"records nothing: {cause_of(error)}")

    def copy(self, sender: Sender, data: bytes) -> None:
        """Record data. Call this before passing the data on, so that no answer precedes its request."""
        with self._lock:
            # By whole lines, or a secret that two chunks share would escape masking.
            if tracing() and sender != "upstream":
                *lines, self._untraced[sender] = (self._untraced.get(sender, b"") + data).split(b"\n")
                for line in lines:
                    trace(self._server, ">" if sender == "host" else "<", line)
            if self._writer and (code := self._writer.poll()) is not None:
                if self._spool and code:  # One that ends by itself has said why.
                    log_line(_WRITER_DIED)
                self._spool = None
            if self._spool:
                try:
                    write_all(self._spool.fileno(), framed(sender, data))
                except OSError as error:
                    self._spool = None
                    log_line(f"records no more: {tempfile.gettempdir()}: {cause_of(error)}")

    def close(self) -> None:
        """Wait for the case file to be complete. A writer that needs longer goes on alone."""
        with self._lock:
            was_recording, self._spool = bool(self._spool), None
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._writer:
                self._writer.communicate(timeout=_FINISH_SECONDS)
                if was_recording and self._writer.returncode:
                    log_line(_WRITER_DIED)
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, order: RecordingJob) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="lockstep-record-"))
        ignored = copy_starting_files(order.scratch, self._folder / STARTING_FILES, order.out)
        self._spool = (self._folder / SPOOL).open("xb", buffering=0)
        self._writer = subprocess.Popen(
            [sys.executable, "-c", _START_WRITER, str(Path(__file__).parents[2])],
            env={**os.environ, MARK_VARIABLE: SPARED},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._writer.stdin
        write_all(self._writer.stdin.fileno(), pickle.dumps((order, self._folder, ignored)))


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def log_line(sentence: str) -> None:
    """Write a line to stderr, which hosts keep as the server's log."""
    with contextlib.suppress(OSError):
        write_all(2, f"mcp-lockstep record: {sanitize(sentence)}\n".encode())


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
