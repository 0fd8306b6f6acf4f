"""Finding and ending a process together with everything that it started, on Linux and macOS."""

import contextlib
import os
import signal
import sys
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    import psutil

MARK_VARIABLE: Final = "MCP_LOCKSTEP_PROCESS"
SPARED: Final = "reaper"
"""The mark of a process that belongs to no process tree, because it has to clean up after them."""
KILL: Final = getattr(signal, "SIGKILL", signal.SIGTERM)
_KILL_SECONDS: Final = 5


@dataclass(frozen=True)
class Family:
    leader: int
    """The id of the first process, and so of the session and the process group that it leads."""
    mark: str
    """The value of MARK_VARIABLE, which finds a descendant that has left both its parent and its session."""
    grace: float = 0
    """Seconds that the leader gets to clean up before it is killed."""

    def members(self) -> list["psutil.Process"]:
        """The processes that still run. The list is empty in a server's own environment without psutil."""
        try:
            import psutil
        except ImportError:
            return []
        since = psutil.Process().create_time() - 1  # The clock may be adjusted.
        younger = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(pid)).create_time() >= since:
                    younger.append(process)
        found: dict[int, psutil.Process] = {}
        for process in sorted(younger, key=psutil.Process.create_time):  # Parents before their children.
            mark = None
            with contextlib.suppress(psutil.Error, OSError):
                mark = process.environ().get(MARK_VARIABLE)
            with contextlib.suppress(psutil.Error, OSError):
                in_session = sys.platform != "win32" and os.getsid(process.pid) == self.leader
                related = in_session or mark == self.mark or process.ppid() in found
                if related and mark != SPARED and process.status() != psutil.STATUS_ZOMBIE:
                    found[process.pid] = process
        return list(found.values())

    def signal(self, number: int) -> None:
        """Signal the leader's process group."""
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.leader, number)

    def end(self) -> None:
        """Interrupt the leader if it has a grace period, then kill every member."""
        # Listed first, since some members cannot be traced once their parent has gone.
        members = self.members()
        try:
            if self.grace and members:
                self._interrupt()
        finally:
            deadline = time.monotonic() + _KILL_SECONDS
            while members and time.monotonic() < deadline:
                self._kill(members)
                time.sleep(0.005)
                members = self.members()

    def _interrupt(self) -> None:
        # A shell's background job ignores SIGINT, and its children inherit that.
        ignored = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
        self.signal(signal.SIGTERM if ignored else signal.SIGINT)
        deadline = time.monotonic() + self.grace
        while time.monotonic() < deadline and any(member.pid == self.leader for member in self.members()):
            time.sleep(0.02)

    def _kill(self, members: list["psutil.Process"]) -> None:
        import psutil

        self.signal(KILL)  # One signal for the whole group outruns a process that keeps forking.
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.kill()
