"""What all the schemas of one comparison may cost together."""

from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.json_schema.limits import STEPS, STEPS_PER_CHARACTER
from mcp_lockstep.json_schema.values import count_parts

# Processor time for one whole diff. With reading the files and the report, a command stays under 20 s.
SECONDS: Final = 13
# A witness of more parts than this is large. Large ones share one limit, which keeps a report readable.
SMALL_WITNESS: Final = 1_000
LARGE_WITNESS_PARTS: Final = 200_000


@dataclass
class BudgetShare:
    """The share of a budget that the next schema gets, so that costly ones leave time for the rest."""

    share: float = 2
    witness_parts: float = LARGE_WITNESS_PARTS

    def steps(self, characters: int) -> float:
        return STEPS * self.share + STEPS_PER_CHARACTER * characters

    def reduce(self) -> None:
        self.share = max(self.share / 4, 0.02)

    def take_room_for(self, witness: Any) -> bool:
        parts = count_parts(witness)
        if parts > max(self.witness_parts, SMALL_WITNESS):
            return False
        self.witness_parts -= parts if parts > SMALL_WITNESS else 0
        return True
