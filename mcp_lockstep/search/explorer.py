"""Planning the sequences of one search: first to reach each operation, then to try the changed lines well."""

import itertools
import random
from collections.abc import Collection, Iterable, Iterator
from typing import Final

from mcp_lockstep.cases.case import SLOW, Case, Step, expects_failure
from mcp_lockstep.cases.playback import with_variables
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.permission import harms_nothing
from mcp_lockstep.lines.own_code import OwnCode
from mcp_lockstep.search.aim import Aim
from mcp_lockstep.search.hints import SourceLiterals, source_files
from mcp_lockstep.search.operations import Operations, Patience
from mcp_lockstep.search.sequence import CALL_KINDS, Consent, Start
from mcp_lockstep.search.sources import KnownValues, note_values
from mcp_lockstep.search.trials import Limits
from mcp_lockstep.search.vocabulary import sample_files, tables_in
from mcp_lockstep.search.walk import MANY_RECORDS, Plan, Walk

# A new process costs as much as hundreds of calls, so sequences are long.
_LENGTH_FOR_EACH_OPERATION: Final = 8
_SHORTEST_LONG: Final = 150
_LONGEST: Final = 320
_SHORTEST: Final = 12
_LONGEST_FROM_A_CASE: Final = 90
# How many calls follow a case's own steps, however many cases there are.
_FEWEST_AFTER_A_CASE: Final = 5
# The share of the calls that is left for a client which cannot be asked, and a user who declines.
_UNWILLING_SHARE: Final = 0.15


def must_succeed(step: Step) -> bool:
    return not expects_failure(step.expect)


def can_start_from(case: Case) -> bool:
    """Whether a sequence can start from a case. Steps that overlap, wait or break off are not repeatable."""
    return SLOW not in case.tags and not any(
        step.identity
        or step.together
        or step.interrupt
        or step.within
        or (step.kind not in CALL_KINDS and step.captures)
        or any(reply.fault or reply.delay for reply in step.script)
        for step in case.steps
    )


def known_values(server: Server, code: OwnCode | None = None) -> KnownValues:
    """What the searches of one server share."""
    is_contained = harms_nothing(server)
    source = [*code.files, *code.tests] if code and code.files else source_files(server.cwd)
    setups = (server.cwd / own.setup for own in server.services if isinstance(own.setup, str))
    schemas = [file.read_text("utf-8", "replace") for file in setups if is_contained and file.is_file()]
    limits = Limits(is_contained, is_contained or server.uses_scratch)
    return KnownValues(limits, SourceLiterals(source), tables_in("\n".join(schemas)))


class Explorer(Operations):
    def __init__(
        self,
        server: Server,
        contract: Contract,
        allowed: Collection[str],
        cases: Iterable[Case],
        seed: int,
        *,
        known: KnownValues | None = None,
        patience: Patience | None = None,
    ) -> None:
        super().__init__(contract, allowed, known or known_values(server), seed, patience or Patience())
        self.converses = False
        """Whether most sequences come from a client that takes questions."""
        self.aim: Aim | None = None
        self.ends_early = False
        """Whether the search ends once each operation has had its turn, and the aim is met."""
        self.questioned: list[Case | None] = []
        """Where the sequences began in which a server asked a question. Whoever runs them notes that."""
        variables = {**server.env, **(server.upstream.env if server.upstream else {})}
        self.cases = [with_variables(case, variables) for case in cases]
        self._chance = random.Random(seed)
        takes_paths = any(maker.takes_paths for maker in self.makers.values())
        about = " ".join(maker.operation.about for maker in self.makers.values())
        self._sample_files = sample_files(about) if takes_paths else {}
        for step in (step for case in self.cases for step in case.steps if must_succeed(step)):
            note_values(self.known.given, step.arguments)

    def walks(self, calls: int) -> Iterator[Walk]:
        """Walks of about `calls` calls at most. Each case starts one, and long ones get half of the calls."""
        consent: Consent | None = "accept" if self.converses else None
        share = 0 if self.ends_early else min(calls // 2 // max(len(self.cases), 1), _LONGEST_FROM_A_CASE)
        for case in self.cases:
            yield self._from(case, max(share, len(case.steps) + _FEWEST_AFTER_A_CASE), consent)
        calls = max(calls, self.calls + calls // 2)
        reserved = round(calls * _UNWILLING_SHARE) if self.converses else 0
        yield from self._long_walks(calls, consent, reserved)
        length = min(max(reserved // 2, 3 * _SHORTEST), _LONGEST_FROM_A_CASE)
        # Another kind of client costs a new process, so it comes only to a server that has asked something.
        for unwilling, origin in itertools.product(("decline", None), self.questioned[:2]):
            yield self._from(origin, length, "decline" if unwilling else None)
        yield from self._long_walks(calls, None if self.questioned else consent)

    def start_of(self, case: Case | None, consent: Consent | None) -> Start:
        asks = (ask for step in (case.steps if case else ()) for ask in step.asks)
        roots = next((ask.answer for ask in asks if ask.kind == "roots"), None)
        files = case.files if case else {}
        taken = {path.split("/")[0] for path in files}
        sample = {path: text for path, text in self._sample_files.items() if path.split("/")[0] not in taken}
        return Start({**files, **sample}, case.env if case else {}, consent, roots)

    def _long_walks(self, until: int, consent: Consent | None, reserved: int = 0) -> Iterator[Walk]:
        """Broad walks until each operation has had its turn, but aimed ones get half of the calls."""
        for number in itertools.count():
            before, left = self.calls, until - self.calls - (reserved if self.questioned else 0)
            is_broad = self.lacks_breadth()
            is_done = self.ends_early and not is_broad and not (self.aim and self.aim.is_open)
            if left < min(_SHORTEST, until) or is_done or not self.callable():
                return
            aims = self.aim and number and not (is_broad and left > until // 2)
            aimed = self.aim.walk(self, left, self._chance) if self.aim and aims else None
            yield aimed or self._walk(self._broad_plan(number, left, consent))
            if self.calls == before:
                return

    def _broad_plan(self, number: int, left: int, consent: Consent | None) -> Plan:
        """One broad walk in three starts from nothing, and the others favour the cases that set up much."""
        weights = [len(case.steps) ** 2 + 4 * bool(case.files) for case in self.cases]
        origin = self._chance.choices(self.cases, weights)[0] if self.cases and number % 3 != 1 else None
        usual = min(max(_LENGTH_FOR_EACH_OPERATION * len(self.makers), _SHORTEST_LONG), _LONGEST)
        # Rather one sequence that is a little longer than a stub after it.
        length = left if left < 1.3 * usual else usual
        piles_up = not self.ends_early and number % 4 == 1 and length > 2 * MANY_RECORDS
        catches_up = self.ends_early and number > 0 and self.lacks_breadth()
        return Plan(self.start_of(origin, consent), length, origin, piles_up, catches_up)

    def _from(self, origin: Case | None, length: int, consent: Consent | None) -> Walk:
        return self._walk(Plan(self.start_of(origin, consent), length, origin))

    def _walk(self, plan: Plan) -> Walk:
        return Walk(self, plan, random.Random(self._chance.random()))
