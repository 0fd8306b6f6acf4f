"""A time limit for `re`, which has none.

The pytest plugin cannot count on the `regex` package, and a signal reaches only the main thread. So a risky
search is first tried in a child process, which ends itself when the time is up or its parent is gone.
"""

import pickle
import re
import subprocess
import sys
from contextlib import suppress
from typing import Final

SEARCH_SECONDS: Final = 2

_CHILD: Final = f"""
import faulthandler, os, pickle, sys
while True:
    pattern, text = pickle.load(sys.stdin.buffer)
    faulthandler.dump_traceback_later({SEARCH_SECONDS}, exit=True)
    pattern.search(text)
    faulthandler.cancel_dump_traceback_later()
    os.write(1, b".")
"""


class RegexTimer:
    """Tries searches in a child process, which starts on first use and ends with the `with` block."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "RegexTimer":
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            with suppress(OSError), self._child:
                self._child.kill()

    def ends_in_time(self, pattern: re.Pattern[str], text: str) -> bool:
        self._child = self._child or subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CHILD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self._child.stdin
        assert self._child.stdout
        try:
            pickle.dump((pattern, text), self._child.stdin)
            self._child.stdin.flush()
        except OSError:
            return False
        return self._child.stdout.read(1) == b"."
