"""Comparing two contracts by meaning. docs/explanations/changes.md has the policy."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager

from mcp_lockstep.contract.model import KEYS, Contract, Entry, Offer, left_out_of, pin_of
from mcp_lockstep.findings import LEVELS, Finding


def diff(old: Contract, new: Contract) -> list[Finding]:
    """Every change from `old` to `new`, the gravest first. Empty if the two mean the same."""
    if old.pinned and not new.pinned:
        # Against all of the new tools, so that a pinned one is seen to be renamed.
        return [finding for finding in _changes(old, new) if finding.tool in old.pinned]
    if new.pinned and not old.pinned:
        return [*left_out_of(new, old), *_changes(pin_of(old, new.pinned), new)]
    return _changes(old, new)


def _changes(old: Contract, new: Contract) -> list[Finding]:
    if old.offer is None:
        return _list_changes(old, new)
    findings = (
        _list_changes(old.with_hidden_tools(), new.with_hidden_tools())
        if new.offer
        else _list_changes(old, new)
    )
    if _offer_differs(old.offer, new.offer):
        from mcp_lockstep.contract.changes.offer_changes import offer_changes

        findings += offer_changes(old, new)
    return sorted(findings, key=lambda finding: LEVELS.index(finding.level))


def _offer_differs(old: Offer, new: Offer | None) -> bool:
    if new is None or (old.instructions, old.needs) != (new.instructions, new.needs):
        return True
    return any(old.features.get(era, own) != own for era, own in new.features.items())


def _list_changes(old: Contract, new: Contract) -> list[Finding]:
    changed = {kind: keys for kind in KEYS if (keys := _changed_keys(kind, old, new))}
    if not changed:
        return []
    # Most runs find no change, and should not pay for loading the means to explain one.
    from mcp_lockstep.contract.changes.entries import contract_changes
    from mcp_lockstep.json_schema.limits import on_deep_stack

    with _less_garbage_collection():
        findings = on_deep_stack(lambda: contract_changes(changed, old, new))
    return sorted(findings, key=lambda finding: LEVELS.index(finding.level))


def _changed_keys(kind: str, old: Contract, new: Contract) -> list[str]:
    """The entries of one list that are not spelled alike."""
    before, after = old.by_key(kind), new.by_key(kind)
    if kind != "tools" and old.short and not before:
        return []  # The short form says nothing about a list that it leaves out.
    shortened = new.short - old.short if kind == "tools" else frozenset()
    keys = sorted(before.keys() | after.keys())
    return [key for key in keys if key in shortened or _text(before.get(key)) != _text(after.get(key))]


@contextmanager
def _less_garbage_collection() -> Iterator[None]:
    """Slow the garbage collector, which would spend a third of the time on the solver's many terms."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _text(entry: Entry | None) -> str:
    # Not `==`, for which 1 equals true.
    return json.dumps(entry, sort_keys=True)
