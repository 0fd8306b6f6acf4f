"""Giving up on a schema: the errors that say why, and the limits on steps, time and depth."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Final, TypeVar

_Result = TypeVar("_Result")

# Work is counted in steps, so that a verdict does not depend on the machine.
STEPS: Final = 600_000
# Work that is linear in a schema's size always fits, because a larger schema is given more steps.
STEPS_PER_CHARACTER: Final = 6
# The search takes some twenty frames for each level of a schema, and a file may hold about sixty levels.
FRAMES: Final = 2_500
# References can nest a schema far deeper than a file can.
DEEP_FRAMES: Final = 60_000
_DEEP_STACK_BYTES: Final = 240 << 20
_STEPS_BETWEEN_CLOCKS: Final = 500


class Undecided(Exception):
    """A schema is invalid, refers to another document or costs too much. The message says which."""


class TooCostly(Undecided):
    """A limit on time or work was reached."""


class Exhausted(Exception):
    """The budget is spent. The search tries another way after Undecided, but must stop after this."""


@dataclass
class Budget:
    steps: float
    spent: int = 0
    next_check: float = 0
    verdicts: dict[Any, Any] = field(default_factory=dict)
    """Cached answers to whether a value fits a schema. They last as long as this budget."""


_budget: Final[ContextVar[Budget]] = ContextVar("budget", default=Budget(math.inf))  # noqa: B039
_deadline: Final[ContextVar[tuple[float, float]]] = ContextVar("deadline", default=(math.inf, math.inf))
_deep_stack_lock: Final = threading.Lock()
current_budget: Final = _budget.get


@contextmanager
def budget(steps: float = STEPS) -> Iterator[Budget]:
    """Bound the work inside. However the work gives up, the caller sees Undecided."""
    if sys.getrecursionlimit() < FRAMES:
        sys.setrecursionlimit(FRAMES)
    token = _budget.set(Budget(steps))
    try:
        spend()
        yield _budget.get()
    except Exhausted as error:
        raise TooCostly(str(error)) from None
    except RecursionError:
        raise Undecided("references run in a circle, or nest beyond the limit of Python's stack") from None
    finally:
        _budget.reset(token)


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """End every budget inside after this much processor time, of which a busy machine takes none away."""
    token = _deadline.set(min(_deadline.get(), (time.thread_time() + seconds, seconds)))
    try:
        yield
    finally:
        _deadline.reset(token)


def spend(steps: int = 1) -> None:
    account = _budget.get()
    account.spent += steps
    if account.spent > account.next_check:
        if account.spent > account.steps:
            raise Exhausted(f"its combinations multiply past the limit of {int(account.steps):,} steps")
        check_deadline()
        account.next_check = min(account.spent + _STEPS_BETWEEN_CLOCKS, account.steps)


def check_deadline() -> None:
    end, seconds = _deadline.get()
    if time.thread_time() > end:
        raise Exhausted(f"the limit of {seconds:g} seconds of processor time was reached")


def on_deep_stack(work: Callable[[], _Result]) -> _Result:
    """Run the work on a thread whose stack has room for DEEP_FRAMES."""
    results: list[_Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    with _deep_stack_lock:
        frames, size = sys.getrecursionlimit(), threading.stack_size(_DEEP_STACK_BYTES)
        sys.setrecursionlimit(DEEP_FRAMES)
        try:
            thread = threading.Thread(target=run, daemon=True)  # A daemon, so that Ctrl-C need not wait.
            thread.start()
            thread.join()
        finally:
            threading.stack_size(size)
            sys.setrecursionlimit(max(frames, FRAMES))
    if errors:
        raise errors[0]
    return results[0]
