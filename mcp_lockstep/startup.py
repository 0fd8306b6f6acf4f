"""Making imports cheaper, since they take most of the time of a run's fifty or so short processes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
