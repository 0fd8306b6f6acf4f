"""Guessing that something which went and something which came are one thing under two names."""

import json
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Final

from mcp_lockstep.contract.changes.outline import LoneField
from mcp_lockstep.json_schema.solver.branches import branches
from mcp_lockstep.json_schema.solver.terms import Note
from mcp_lockstep.json_schema.structure import ValuePath

# Past this many pairs, only entries with equal traits are matched, which keeps the cost linear.
MOST_PAIRS: Final = 2_500


@dataclass(frozen=True)
class Traits:
    """What a rename usually leaves as it was."""

    description: str | None
    shape: Hashable
    """Equal for two things that can be used in the same way."""


def likely_renames(gone: Mapping[str, Traits], come: Mapping[str, Traits]) -> dict[str, str]:
    """The new name for each old one that seems to have one."""
    renames = _exact_matches(gone, come)
    old = [name for name in gone if name not in renames]
    new = sorted(come.keys() - renames.values())
    if len(old) * len(new) <= MOST_PAIRS:
        alone = len(gone) == len(come) == 1
        scored = [(-_score(a, gone[a], b, come[b], alone=alone), a, b) for a in old for b in new]
        for score, before, after in sorted(scored):
            if score <= -1 and before not in renames and after not in renames.values():
                renames[before] = after
    return renames


def _exact_matches(gone: Mapping[str, Traits], come: Mapping[str, Traits]) -> dict[str, str]:
    """The pairs whose traits are equal, and shared by nothing else."""
    went, came = Counter(gone.values()), Counter(come.values())
    names = {traits: name for name, traits in come.items()}
    return {
        name: names[traits]
        for name, traits in gone.items()
        if traits.description and went[traits] == came[traits] == 1
    }


def _score(old_name: str, old: Traits, new_name: str, new: Traits, *, alone: bool) -> float:
    """How alike two named things are. A score of 1 or more is a likely rename."""
    first, second = (name.lower().replace("_", "").replace("-", "")[:100] for name in (old_name, new_name))
    names = SequenceMatcher(None, first, second).ratio()
    words = 0.35  # Without descriptions there is no sign either way.
    if old.description and new.description:
        ours, theirs = set(old.description.lower().split()), set(new.description.lower().split())
        # Measured on the shorter text, because a description often grows along with a new name.
        words = len(ours & theirs) / max(min(len(ours), len(theirs)), 4)
    same_shape = old.shape == new.shape
    return (first == second) + 0.7 * names + 0.7 * words + 0.3 * same_shape + 0.5 * (alone and same_shape)


def renamed_fields(
    gone: Mapping[ValuePath, LoneField], come: Mapping[ValuePath, LoneField]
) -> dict[ValuePath, LoneField]:
    """For each field that went, the new one beside it that it seems to have become."""
    siblings: dict[ValuePath, tuple[dict[str, Traits], dict[str, Traits]]] = {}
    for field in (*gone.values(), *come.values()):
        found = branches(field.holder.fields[field.name])
        notes = (note for branch in found for note in branch.having(Note))
        description = next((json.loads(note.text) for note in notes if note.keyword == "description"), "")
        traits = Traits(str(description), (frozenset(branch.json_type for branch in found), field.required))
        siblings.setdefault(field.location.path, ({}, {}))[field.is_new][field.name] = traits
    return {
        (*path, before): come[(*path, after)]
        for path, (old, new) in siblings.items()
        for before, after in likely_renames(old, new).items()
        if before != after  # It only moved to another alternative.
    }
