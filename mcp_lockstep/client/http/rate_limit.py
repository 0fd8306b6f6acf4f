"""Waiting as a 429 asks. The request was turned away before it ran, so it is safe to send again."""

import threading
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Final

from mcp_lockstep.client.http.exchange import Exchange
from mcp_lockstep.client.transport import Head

# The shortest wait before each further attempt, even if the server names none.
_BACKOFF_SECONDS: Final = (0.25, 0.5, 1, 2, 4, 8)
_MOST_SECONDS: Final = 120


class RateLimit:
    """Sends one client's requests again after a 429. That is safe: a request that got a 429 did not run."""

    def __init__(self) -> None:
        self.paused_seconds = 0.0
        """The time in which any request waits, counted when the wait begins."""
        self._resumes = 0.0
        self._lock = threading.Lock()

    @property
    def waiting(self) -> bool:
        """Whether a request waits, or has only just been sent again."""
        return self.paused_seconds > 0 and time.monotonic() < self._resumes + 1

    def open(self, exchange: Exchange, connect_seconds: float) -> Head:
        """Send the request until it is let in, or until waiting for that would take too long."""
        head, waited = exchange.open(connect_seconds), 0.0
        for least in _BACKOFF_SECONDS:
            if head.status != 429:
                break
            seconds = max(_asked_seconds(head), least)
            if (waited := waited + seconds) > _MOST_SECONDS:
                break
            with self._lock:
                now = time.monotonic()
                self.paused_seconds += max(now + seconds - max(self._resumes, now), 0)
                self._resumes = max(self._resumes, now + seconds)
            if exchange.closed.wait(seconds):
                break
            exchange.release()
            head = exchange.open(connect_seconds)
        return head


def _asked_seconds(head: Head) -> float:
    """Retry-After holds a number of seconds or a date."""
    asked = head.headers.get("retry-after", "")
    if asked.replace(".", "", 1).isdecimal():
        return float(asked)
    moment = parsedate_tz(asked)
    return mktime_tz(moment) - time.time() if moment and moment[0] <= 9999 else 0
