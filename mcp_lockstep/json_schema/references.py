"""Following `$ref` within one schema. Another document is never fetched."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from mcp_lockstep.json_schema.dialects import dialect_of, stamped_dialect
from mcp_lockstep.json_schema.keywords import Trail, subschemas


class References:
    def __init__(self, root: Any) -> None:
        self.root = root
        self._is_draft_4 = stamped_dialect(root) == 4

    def follow(self, holder: dict[str, Any], reference: Any) -> tuple[Trail, Any] | None:
        """The pointer and value that a reference in `holder` names, if the schema holds it."""
        if not isinstance(reference, str):
            return None
        named = self._index[1]
        address, fragment = resolve(self.base_of(holder), reference)
        if not fragment.startswith("/"):
            return named.get((address, fragment))
        if (address, "") not in named:
            return None
        trail, target = named[address, ""]
        for part in fragment.split("/")[1:]:
            step: str | int = part.replace("~1", "/").replace("~0", "~")
            try:
                step = int(part) if isinstance(target, list) and part.isdecimal() else step
                trail, target = (*trail, step), target[step]
            except (LookupError, TypeError, ValueError):
                return None
        return trail, target

    def base_of(self, holder: dict[str, Any]) -> str:
        """The address against which the references in a subschema are resolved."""
        bases = self._index[0]
        return bases.get(id(holder), bases.get(id(self.root), ""))

    def in_place(self, trail: Trail, schema: Any) -> Iterator[tuple[Trail, dict[str, Any]]]:
        """A schema and the others that describe the same value, through references and combinators."""
        pending, seen = [(trail, schema)], set()
        for trail, schema in pending:
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            yield trail, schema
            if target := self.follow(schema, schema.get("$ref")):
                pending.append(target)
            for keyword in ("allOf", "anyOf", "oneOf"):
                if isinstance(schema.get(keyword), list):
                    pending += [((*trail, keyword, i), option) for i, option in enumerate(schema[keyword])]
            pending += [((*trail, keyword), schema.get(keyword)) for keyword in ("then", "else")]

    @cached_property
    def _dialect(self) -> int:
        return dialect_of(self.root)

    @cached_property
    def _index(self) -> tuple[dict[int, str], dict[tuple[str, str], tuple[Trail, Any]]]:
        """The base address of each subschema, and the subschemas that have an address or an anchor."""
        bases: dict[int, str] = {}
        named: dict[tuple[str, str], tuple[Trail, Any]] = {}
        scopes: list[tuple[Trail, str]] = [((), "")]
        for trail, schema in subschemas(self.root):
            while trail[: len(scopes[-1][0])] != scopes[-1][0]:
                scopes.pop()
            base, anchors = scopes[-1][1], [schema.get("$anchor"), schema.get("$dynamicAnchor")]
            identifier = schema.get("$id", schema.get("id") if self._is_draft_4 else None)
            # Before 2019-09 a reference replaces all that stands beside it.
            if isinstance(identifier, str) and not (trail and "$ref" in schema and self._dialect < 2019):
                base, fragment = resolve(base, identifier)
                anchors.append(fragment)
                scopes.append((trail, base))
            bases[id(schema)] = base
            for anchor in ("", *anchors):
                if isinstance(anchor, str):
                    named.setdefault((base, anchor), (trail, schema))
        return bases, named


def resolve(base: str, reference: str) -> tuple[str, str]:
    """The document that a reference names, and the fragment in it."""
    document, _, fragment = reference.partition("#")
    try:
        return urljoin(base, document), unquote(fragment)
    except ValueError:
        return document, unquote(fragment)
