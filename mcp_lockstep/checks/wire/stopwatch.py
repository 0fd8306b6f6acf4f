"""A stopwatch that a busy machine does not advance: it leaves out a server's waits for a processor."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Final

import psutil

from mcp_lockstep.client.client import Client
from mcp_lockstep.client.stdio import StdioTransport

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
        used, idle, since = _cpu_seconds(self._processes()), psutil.cpu_times().idle, time.monotonic()
        while not self._stopped.wait(self._step):
            processes = list(self._processes())
            used_before, used = used, _cpu_seconds(processes)
            idle_before, idle = idle, psutil.cpu_times().idle
            # A step that took far longer shows that the gate itself was held up.
            passed, since = min(time.monotonic() - since, 2 * self._step), time.monotonic()
            held_up = _held_up(processes, machine_busy=idle - idle_before < passed / 2)
            self.seconds += min(passed, max(used - used_before, 0)) if held_up else passed


def _cpu_seconds(processes: Iterable[psutil.Process]) -> float:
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
