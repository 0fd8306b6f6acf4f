"""Making imports cheaper, since they take most of the time of a run's fifty or so short processes."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@cache
def collect_rarely() -> None:
    """For our own processes, which make few cycles: scan for them seldom, and not at all at exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Spare the garbage collector from scanning what the block makes: now, later and at exit."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if collecting:
            gc.enable()
