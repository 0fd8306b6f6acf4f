"""Faults in a contract's definitions: against the specification, and against what real hosts accept."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Final

from mcp_lockstep.contract.lint.definitions import (
    NAME_DUPLICATE,
    SCHEMA_MODERN_ONLY,
    definition_faults,
    hidden_characters,
    name_faults,
    tool_faults,
)
from mcp_lockstep.contract.lint.hosts import as_clients_compile
from mcp_lockstep.contract.lint.validity import LintFault, as_json
from mcp_lockstep.contract.model import KEYS, SUBJECTS, Contract, Entry, key_of
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule

_SIDES: Final = {"inputSchema": "input", "outputSchema": "output"}


def lint(contract: Contract) -> list[Finding]:
    findings: list[Finding] = []
    for kind, entries in contract.with_hidden_tools().lists().items():
        faults = [
            (key_of(kind, entry), fault) for entry in entries for fault in _faults(contract, kind, entry)
        ]
        findings += (
            _finding(contract, kind, key, fault) for key, fault in (*faults, *_duplicates(kind, entries))
        )
    return list(dict.fromkeys(findings))


def in_era(findings: Iterable[Finding], era: Era) -> Iterator[Finding]:
    """The findings as they apply to a server that listed the contract in one era."""
    for finding in findings:
        if finding.rule != SCHEMA_MODERN_ONLY.id:
            yield replace(finding, era=era)
        elif era == "legacy":
            yield replace(finding, era=era, level="error")


def _faults(contract: Contract, kind: str, entry: Entry) -> Iterator[LintFault]:
    yield from definition_faults(kind, entry)
    yield from hidden_characters(entry)
    if kind == "tools":
        if isinstance(entry.get("name"), str):
            yield from name_faults(entry["name"])
        if key_of(kind, entry) not in contract.short:
            yield from as_clients_compile(entry, tool_faults(entry))


URI_DUPLICATE: Final = Rule(
    "uri-duplicate",
    "warning",
    "Two resources or two templates have the same URI",
    group="lint",
    why="The user is offered two entries, and both read the same thing.",
    fix="Give each its own URI, or list it only once.",
    source=f"{SPEC}/server/resources",
)


def _duplicates(kind: str, entries: Iterable[Entry]) -> Iterator[tuple[str, LintFault]]:
    field = KEYS[kind]
    rule = NAME_DUPLICATE if field == "name" else URI_DUPLICATE
    for key, count in Counter(key_of(kind, entry) for entry in entries if field in entry).items():
        if count > 1:
            yield key, LintFault(rule, (field,), f"{count} {kind} have the {field} {as_json(key)}")


def _finding(contract: Contract, kind: str, key: str, fault: LintFault) -> Finding:
    side = _SIDES.get(str(fault.pointer[0])) if fault.pointer and kind == "tools" else None
    where = {SUBJECTS[kind]: key or None, "side": side, "path": fault.path or None}
    return fault.rule.finding(fault.message, **where, **contract.place(kind, key, fault.pointer))
