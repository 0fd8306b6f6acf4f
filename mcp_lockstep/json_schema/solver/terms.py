"""The few kinds of statement that all of JSON Schema comes down to. Equal terms are one object.

An atom is any term that does not combine others about the same value, as AllOf, Not and Ref do.
"""

from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Final, TypeVar, cast

from mcp_lockstep.json_schema.limits import spend
from mcp_lockstep.json_schema.structure import SIZE_UNITS, canonical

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


# JSON's types with numbers parted in two, in the order in which they are tried for an example.
VALUE_KINDS: Final = ("string", "integer", "fraction", "boolean", "object", "array", "null")


class Term(Interned):
    # The JSON type that an atom speaks about, if only one. Values of other types pass it.
    subject = ""
    # Whether the term holds, at any depth, a Ref; and whether it may declare a field.
    recursive = False
    has_fields = False

    def _created(self, values: tuple[Any, ...]) -> None:
        for value in values[0] if values and type(values[0]) is tuple else values:
            if isinstance(value, Term) and value.has_fields:
                self.__dict__["has_fields"] = True
                if value.recursive:
                    self.__dict__["recursive"] = True
                    return

    def map_terms(self, change: Callable[["Term"], "Term"]) -> "Term":
        """The same kind of term, with `change` applied to each field that is a term."""
        values = [getattr(self, name) for name in self._fields]
        return type(self)(*[change(value) if isinstance(value, Term) else value for value in values])


class Definition:
    """A term that is not finished when it is first needed, because it holds itself."""

    def __init__(self, finish: Callable[[], Term]) -> None:
        self._finish = finish

    @cached_property
    def term(self) -> Term:
        return self._finish()


# Terms that combine others.


class AllOf(Term):
    parts: tuple[Term, ...]


class AnyOf(Term):
    options: tuple[Term, ...]


class ExactlyOne(Term):
    options: tuple[Term, ...]


class Not(Term):
    term: Term
    keyword: str
    """The keyword that the negation came from, which decides how a message words it."""


class If(Term):
    test: Term
    then: Term
    otherwise: Term


class Ref(Term):
    definition: Definition
    recursive = has_fields = True


# Atoms about any value.


class Type(Term):
    kinds: frozenset[str]


class Values(Term):
    texts: frozenset[str]
    """The allowed values as canonical JSON. None of them is a list or an object."""

    @cached_property
    def in_order(self) -> list[str]:
        """The values in the order in which they are tried for an example."""
        return sorted(self.texts, key=lambda text: (text == "null", text))


class Fails(Term):
    """The negation of an atom that has no opposite among the other kinds."""

    atom: Term


class Unreadable(Term):
    """An invalid keyword or a missing reference. It equals itself, and nothing else is known of it."""

    why: str
    text: str


# Atoms about one JSON type.


class Bound(Term):
    keyword: str
    """`minimum`, `maximum`, `exclusiveMinimum` or `exclusiveMaximum`."""
    limit: float
    subject = "number"

    @property
    def is_lower(self) -> bool:
        return self.keyword in ("minimum", "exclusiveMinimum")


class MultipleOf(Term):
    step: float
    subject = "number"


class Size(Term):
    """A limit on the length of a string, or on the number of items or fields."""

    json_type: str
    limit: int

    def _created(self, values: tuple[Any, ...]) -> None:
        self.__dict__["subject"] = self.json_type


class MinSize(Size):
    pass


class MaxSize(Size):
    pass


class Pattern(Term):
    text: str
    subject = "string"


class UniqueItems(Term):
    subject = "array"


class Item(Term):
    index: int
    value: Term
    subject = "array"


class EachItem(Term):
    start: int
    value: Term
    subject = "array"


class Contains(Term):
    """At least `least` of the items from `start` on fit `value`."""

    start: int
    value: Term
    least: int
    subject = "array"


class Required(Term):
    name: str
    subject = "object"


class Property(Term):
    name: str
    value: Term
    subject = "object"
    has_fields = True


class EachField(Term):
    """Each field whose name fits `names` has a value that fits `value`."""

    names: Term
    value: Term
    keyword: str
    subject = "object"


class Remark(Term):
    """A term that is true of every value, and only carries information."""


class Note(Remark):
    """A keyword that asserts nothing, such as `description`, with its value as JSON."""

    keyword: str
    text: str


class Maybe(Remark):
    """A term that applies only under some condition."""

    term: Term


class FieldsDeclared(Remark):
    """The mark of an object that declares its fields, even if it has none."""

    has_fields = True


TRUE: Final[Term] = AllOf(())
FALSE: Final[Term] = AnyOf(())


def all_of(*terms: Term) -> Term:
    if FALSE in terms:
        return FALSE
    flat: list[Term] = []
    for term in terms:
        flat += term.parts if isinstance(term, AllOf) else (term,)
    if len(flat) > 32:
        spend(len(flat) // 32)
    parts = tuple(dict.fromkeys(flat))
    return AllOf(parts) if len(parts) > 1 else parts[0] if parts else TRUE


def any_of(*terms: Term) -> Term:
    # An option that is TRUE does not replace the others, which still declare and evaluate fields.
    flat: list[Term] = []
    for term in terms:
        flat += term.options if isinstance(term, AnyOf) else (term,)
    if len(flat) > 32:
        spend(len(flat) // 32)
    options = tuple(dict.fromkeys(flat))
    return AnyOf(options) if len(options) > 1 else options[0] if options else FALSE


def not_(term: Term) -> Term:
    return FALSE if term is TRUE else TRUE if term is FALSE else Not(term, "not")


@remembered
def of_type(*json_types: str) -> Type:
    kinds = (("integer", "fraction") if name == "number" else (name,) for name in json_types)
    return Type(frozenset().union(*kinds))


def one_of_values(values: Iterable[Any]) -> Term:
    """The term for an enum. Lists and objects are spelled out, since Values holds only plain values."""
    plain, compound = set(), []
    for value in values:
        if isinstance(value, dict):
            fields = [with_field(name, one_of_values([value[name]])) for name in sorted(value)]
            compound.append(all_of(of_type("object"), MaxSize("object", len(value)), *fields))
        elif isinstance(value, list):
            items = [Item(index, one_of_values([item])) for index, item in enumerate(value)]
            size = (MinSize("array", len(value)), MaxSize("array", len(value)))
            compound.append(all_of(of_type("array"), *size, *items))
        else:
            plain.add(canonical(value))
    return any_of(Values(frozenset(plain)) if plain else FALSE, *compound)


def with_field(name: str, value: Term) -> Term:
    return all_of(of_type("object"), Required(name), Property(name, value))


def with_item(index: int, value: Term) -> Term:
    return all_of(of_type("array"), MinSize("array", index + 1), Item(index, value))


def with_some_item(start: int, value: Term) -> Term:
    return all_of(of_type("array"), Contains(start, value, 1))


def with_some_field(names: Term, value: Term) -> Term:
    return not_(EachField(names, not_(value), "additionalProperties"))


def keyword_of(atom: Term) -> str:
    """The keyword that an atom stands for. Empty for the kinds that a message does not name by one."""
    match atom:
        case Bound():
            return atom.keyword
        case Size():
            return ("min" if isinstance(atom, MinSize) else "max") + SIZE_UNITS[atom.json_type]
    return _KEYWORDS.get(type(atom), "")


_KEYWORDS: Final[dict[type[Term], str]] = {
    Type: "type",
    Values: "enum",
    MultipleOf: "multipleOf",
    Pattern: "pattern",
    UniqueItems: "uniqueItems",
    Contains: "contains",
}
