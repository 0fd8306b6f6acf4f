"""Frozen values of which equal ones are one object, so that two large trees are compared in one step."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Final, TypeVar, cast

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_: bool) -> Callable[[type], type]:  # In `typing` from Python 3.11.
        return lambda cls: cls


Function = TypeVar("Function", bound=Callable[..., Any])

MOST_REMEMBERED: Final = 150_000
_caches: Final[list[Any]] = []


def remembered(function: Function) -> Function:
    """Cache a function's results until `trim_caches` drops them."""
    _caches.append(cache(function))
    return cast(Function, _caches[-1])


def trim_caches() -> None:
    """Empty the caches if they are full. Call this only between schemas, or equal terms would differ."""
    if sum(cached.cache_info().currsize for cached in _caches) > MOST_REMEMBERED:
        for cached in _caches:
            cached.cache_clear()


@dataclass_transform(frozen_default=True, eq_default=False)
class Interned:
    """A frozen value, of which equal ones are one object, so that large trees are compared in one step.

    A subclass declares its fields as a dataclass does. They are given by position.
    """

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls._fields += tuple(cls.__annotations__)
        cls.__match_args__ = cls._fields  # type: ignore[attr-defined, misc, unused-ignore]

    if not TYPE_CHECKING:  # A type checker takes each class's signature from its fields.

        @staticmethod
        @remembered
        def __new__(cls, *values):
            made = object.__new__(cls)
            made.__dict__.update(zip(cls._fields, values, strict=True))
            made._created(values)
            return made

    def _created(self, values: tuple[Any, ...]) -> None:
        """A hook for subclasses, called once for each distinct value."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(repr(getattr(self, name)) for name in self._fields)})"
