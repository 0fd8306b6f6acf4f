"""One comparison of two servers, from starting them to the findings and the notes on how far it got."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Final

from mcp_lockstep.cases.case import Case, Step
from mcp_lockstep.cases.case_files import can_run
from mcp_lockstep.cases.playback import fill
from mcp_lockstep.client.client import TOOLS
from mcp_lockstep.compare.causes import CALL_NOW_FAILS, DiffCauses
from mcp_lockstep.compare.confirmer import DifferenceConfirmer
from mcp_lockstep.compare.exploration import Exploration, explore_alone, patience_for
from mcp_lockstep.compare.requests import answered_alike
from mcp_lockstep.compare.sampling import Pair
from mcp_lockstep.compare.server_files import differs_between, foreign_folders
from mcp_lockstep.compare.side import Side, prepare_together
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.changes.entries import PROMPT_REMOVED, TOOL_REMOVED
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.model import Contract, Entry, is_read_only
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.caller import calling
from mcp_lockstep.driver.permission import allowed_tools, may_repeat
from mcp_lockstep.driver.survey import Listings, Snapshot, Survey, survey_over
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.findings import Finding
from mcp_lockstep.json_schema.validation import Undecided, is_valid
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.launch.fakes.answers import FieldsInCode
from mcp_lockstep.launch.forks import Libraries
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls, is_thrown_away, summary
from mcp_lockstep.lines.edits import Edits
from mcp_lockstep.lines.own_code import OwnCode, own_code
from mcp_lockstep.lines.probe import Line, Probe
from mcp_lockstep.reports import now_doing, tell_first
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.search.aim import Aim
from mcp_lockstep.search.explorer import Explorer, can_start_from, known_values, must_succeed
from mcp_lockstep.search.operations import ToolReach
from mcp_lockstep.search.sequence import Start, operations_of

CALLS_FOR_EACH_OPERATION: Final = 120
FEWEST_CALLS: Final = 1000
MOST_CALLS: Final = 2400
# The eras share their handlers, so a later era only has to show that each of them is still served.
_LATER_ERA_SHARE: Final = 0.15
_FEWEST_FOR_EACH_OPERATION: Final = 5
_CALLS_FOR_A_NEW_TOOL: Final = 100
_HOW_TO_ALLOW: Final = "Declare its state with {scratch} or `reset`, and name the tool with --allow."


@dataclass(frozen=True)
class CompareOptions:
    config: Config
    cases: Sequence[Case] = ()
    allow: Collection[str] = ()
    allow_all: bool = False
    tools: Collection[str] = ()
    """If any tools are named, only those are judged."""
    calls: int | None = None
    seed: int = 0
    era: Era | None = None
    transport: TransportName | None = None
    hand_over: bool = False
    approved: Collection[str] = ()
    """Tools and prompts with an approved break. What the new contract refuses of them may fail."""


@dataclass(frozen=True)
class CompareResult:
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    left_out: tuple[str, ...]
    """One short sentence for each thing that was not covered."""
    reaches: Mapping[Era, ToolReach]
    """The calls that were made up for both servers, in each era that was compared."""
    tools: tuple[str, ...]
    """The tools of the new server, or those that the settings name."""
    tools_reached: tuple[str, ...]
    """The tools that answered a call properly, or sent a request upstream."""
    calls: int
    """How many calls were sent in all, to every side and with replays."""
    sandbox: Mapping[str, Any]
    """How each server was contained, for the JSON report."""
    edits: Edits
    lines_run: frozenset[Line]
    """All lines of the new side's own code that ran, if any code differs."""
    startup_lines: frozenset[Line]
    interrupt: KeyboardInterrupt | None = None
    """What ended the comparison early. Report the rest, and then raise it."""

    def reached(self, tools: Collection[str]) -> bool:
        """Whether any call succeeded, of the named tools if there are any."""
        if self.tools:
            return any(name in tools or not tools for name in self.tools_reached)
        return any(tally.succeeded for reach in self.reaches.values() for tally in reach.others.values())


def compare(old: Server, new: Server, settings: CompareOptions) -> CompareResult:
    """Compare two servers in each era that both are to speak. Raises ServerError if a side does not start."""
    # The base runs under the branch's settings for the sandbox.
    old, new = (
        for_made_up_calls(replace(answered_alike(old, new), sandbox=new.sandbox)),
        for_made_up_calls(new),
    )
    comparer = _Comparer(old, new, settings)
    try:
        with comparer.stack:
            comparer.run()
    except KeyboardInterrupt as interrupt:
        return comparer.result(interrupt)
    return comparer.result(None)


class _Comparer:
    """Keeps what has been found so far, so that a result can be given at any moment."""

    def __init__(self, old: Server, new: Server, settings: CompareOptions) -> None:
        self._old, self._new, self._settings = old, new, settings
        self._causes = DiffCauses(ERAS[0])
        self._findings: dict[object, Finding] = {}
        """The findings that come from no sequence, each under a key that is the same in every era."""
        self._explorations: dict[Era, Exploration] = {}
        self._reaches: dict[Era, Callable[[], ToolReach]] = {}
        self._pair: Pair | None = None
        self._sides: list[Side] = []
        self._listed: set[str] = set()
        """The tools that either server lists in any era."""
        self._tools: dict[str, None] = {}
        self._added: set[str] = set()
        self._reached: set[str] = set()
        self._cases: list[Case] = []
        self._edits = Edits(OwnCode(old), OwnCode(new))
        self._known = known_values(old)
        self._fields = FieldsInCode()
        self._old_libraries = Libraries()
        self._probe: Probe | None = None
        self._aim: Aim | None = None
        self._edits_run: dict[frozenset[Line], frozenset[Line]] = {}
        self.stack = ExitStack()
        self._left_out: list[str] = []
        self._told = 0

    def run(self) -> None:
        old, new, settings, config = self._old, self._new, self._settings, self._settings.config
        is_pinned = new.name in config.servers and config.contract.exists()
        declared = [era for era in old.eras if era in (new.eras or ERAS)]
        eras = [settings.era] if settings.era else declared
        now_doing(f"starting {old.name} and {new.name}")
        pinned = load_contract(config.contract).by_key().keys() if is_pinned else None
        before = _surveyed(old, eras, pinned, settings)
        spoken = _usable(before)
        eras = [era for era in spoken if era in (new.eras or ERAS)] or list(spoken)
        after = _surveyed(new, eras, {*spoken[eras[0]].contract.by_key(), *(pinned or ())}, settings)
        self._old, self._new = before.server, after.server
        snapshots = (*spoken.values(), *after.snapshots.values())
        self._listed = {name for snapshot in snapshots for name in snapshot.contract.by_key()}
        self._left_out += (
            f"The {era} era was not compared: {old.name} does not serve it."
            for era in declared
            if era not in spoken and not settings.era
        )
        self._read_code(eras[0])
        for survey, libraries in ((before, self._old_libraries), (after, self._edits.code.preloads)):
            for era, shown in _usable(survey).items():
                libraries.offers.setdefault(era, (shown.greeting, shown.listings[TOOLS].items))
        for era in eras:
            if era in _usable(after):
                self._compare_in(era, spoken[era].contract, after.snapshots[era].contract)
            else:
                gap = next(gap for gap in after.gaps if gap.era in (era, None))
                message = f"every call of the {era} era now fails: {gap.message}"
                self._findings[era] = CALL_NOW_FAILS.finding(
                    message, server=new.name, era=era, evidence=gap.evidence
                )

    def result(self, interrupt: KeyboardInterrupt | None) -> CompareResult:
        old, new, settings = self._old, self._new, self._settings
        explorations = list(self._explorations.values())
        reaches = {era: reach() for era, reach in self._reaches.items()}
        tools = tuple(name for name in self._tools if name in settings.tools or not settings.tools)
        reached = self._reached.union(*(exploration.reached for exploration in explorations))
        left_out = [
            *self._left_out,
            *(text for exploration in explorations for text in exploration.left_out()),
        ]
        if missed := [name for name in tools if name not in reached]:
            left_out.append(f"No call reached {some_of(missed)}.")
        if interrupt:
            left_out.append("The comparison was interrupted: this is what it had found so far.")
        calls = self._calls_sent()
        eras = f" in the {' and the '.join(reaches)} era" if reaches else ""
        notes = [
            f"Compared {old.name} with {new.name}{eras}, over {calls} calls in all (seed {settings.seed})."
        ]
        if settings.cases:
            notes.append(f"Started from {len(self._cases)} of {len(settings.cases)} cases.")
        if self._added:
            notes.append(f"Called on {new.name} alone, which added it: {some_of(sorted(self._added))}.")
        if reaches:
            notes += next(iter(reaches.values())).notes(_HOW_TO_ALLOW)
            notes += explorations[0].handed_over.notes
        contained, sandbox = summary([old, new])
        findings = (
            *self._findings.values(),
            *(cause.finding(new.name) for cause in self._causes),
            *(finding for exploration in explorations for finding in exploration.handed_over.findings),
            *(finding for exploration in explorations for finding in exploration.out_of_time()),
        )
        return CompareResult(
            findings,
            (*notes, *contained, *dict.fromkeys(left_out)),
            tuple(dict.fromkeys(left_out)),
            reaches,
            tools,
            tuple(name for name in tools if name in reached),
            calls,
            sandbox,
            self._edits,
            frozenset(self._probe.seen if self._probe else ()),
            frozenset(self._probe.startup if self._probe else ()),
            interrupt,
        )

    def _read_code(self, era: Era) -> None:
        """Find each side's own code and what differs in it, and prepare to follow the new side's lines."""
        settings = self._settings
        read = partial(own_code, era=era, config=settings.config, transport=settings.transport)
        sides = (self._old, self._new)
        old, new = concurrently(read, sides) if all(map(is_thrown_away, sides)) else map(read, sides)
        self._edits = Edits(old, new, foreign_folders(self._new, settings.config))
        self._known = known_values(self._old, old)
        self._known.is_own_file = cache(partial(differs_between, self._old, self._new))
        self._old_libraries = old.preloads
        self._fields = FieldsInCode.of(self._known.literals.text, known_values(self._new, new).literals.text)
        if self._edits.edits:
            self._probe = self.stack.enter_context(new.probe())
            self._aim = Aim(self._edits, self._probe.startup)

    def _compare_in(self, era: Era, before: Contract, after: Contract) -> None:
        old, new, settings = self._old, self._new, self._settings
        self._causes.era = era
        open_pair = partial(self._opened, era, before, after)
        if pair := self._pair:
            for side in pair:
                side.change_era(era, after if side is pair.new else before)
        else:
            pair = self._pair = self.stack.enter_context(open_pair())
        # The processes that list the tools then run the first sequence.
        start = Explorer(old, before, before.by_key(), (), 0).start_of(None, "accept")
        prepare_together((pair.old, pair.new), start, "fork")
        old_tools, new_tools = _tools_at(pair.old, start), _tools_at(pair.new, start)
        former = _shared(_with_tools(before, old_tools), old, new, settings.config)
        offered = _shared(_with_tools(after, new_tools), old, new, settings.config)
        if not self._explorations:
            _check_names({*former.by_key(), *offered.by_key(), *self._listed}, settings)
        self._tools |= dict.fromkeys(offered.by_key())
        contract = _read_only_on_both(self._without_removed(former, offered, era), offered)
        allowed = _allowed((old, new), {*former.by_key(), *offered.by_key()}, settings)
        explorer = Explorer(
            old,
            contract,
            allowed,
            self._next_cases(pair.new, contract),
            settings.seed,
            known=self._known,
            patience=patience_for(settings.config),
        )
        explorer.focus, explorer.converses = settings.tools, old_tools is not None
        edits = self._edits
        explorer.aim = None if self._explorations else self._aim
        # A change outside any handler, such as a middleware's, may show in any call.
        explorer.ends_early = not (edits.is_opaque or settings.calls or (edits.edits and not edits.lines))
        excuse = partial(_is_approved, offered, settings.approved)
        confirmer = DifferenceConfirmer(pair, explorer, self._causes, self._tick, excuse)
        confirmer.edits_in = self._edits_in if explorer.ends_early else None
        first = next(iter(self._explorations.values()), None)
        exploration = Exploration(confirmer, explorer, contract, self._budget(explorer), first)
        self._explorations[era] = exploration
        self._reaches[era] = explorer.reach
        exploration.run(open_pair, hand_over=settings.hand_over and not first)
        added = offered.by_key().keys() - former.by_key().keys() - self._added
        self._call_added(pair.new, offered, allowed, added, converses=new_tools is not None)

    @contextmanager
    def _opened(self, era: Era, before: Contract, after: Contract) -> Iterator[Pair]:
        config, transport = self._settings.config, self._settings.transport
        with ExitStack() as stack:

            def side(
                server: Server, offered: Contract, libraries: Libraries, probe: Probe | None = None
            ) -> Side:
                server = probe.attached(server) if probe else server
                caller = stack.enter_context(
                    calling(replace(server, restart=False), era, offered, config, transport, libraries)
                )
                stack.callback(caller.discard)
                self._sides.append(Side(caller, probe, self._fields, restarts=server.restart))
                return self._sides[-1]

            old = partial(side, self._old, before, self._old_libraries)
            yield Pair(old(), old(), side(self._new, after, self._edits.code.preloads, self._probe))

    def _without_removed(self, former: Contract, offered: Contract, era: Era) -> Contract:
        """A tool or prompt that the new server lacks is a finding, and gets no call."""
        settings, kept = self._settings, {}
        for kind, subject, rule in (("tools", "tool", TOOL_REMOVED), ("prompts", "prompt", PROMPT_REMOVED)):
            entries, now = former.by_key(kind), offered.by_key(kind)
            kept[kind] = tuple(entry for name, entry in entries.items() if name in now)
            for name in (name for name in entries if name not in now and name not in settings.approved):
                where: dict[str, Any] = {subject: name, "server": self._new.name, "era": era}
                if name in settings.tools or not settings.tools:
                    finding = rule.finding(
                        f"{self._old.name} lists it, and {self._new.name} does not", **where
                    )
                    self._findings.setdefault((subject, name), finding)
        return replace(former, tools=kept["tools"], prompts=kept["prompts"])

    def _starting_cases(self, side: Side, contract: Contract) -> Iterator[Case]:
        tools, new, settings = contract.by_key("tools"), side.caller, self._settings
        for case in filter(can_start_from, settings.cases):
            is_served = all(step.target in tools for step in case.steps if step.kind == "tool")
            if not (is_served and can_run(case, new.server, new.era, new.transport, settings.config)):
                continue
            if all(may_repeat(case, server, tools) for server in (self._old, self._new)):
                yield case
            else:
                self._left_out.append("Cases that write were left out, since they could change real data.")

    def _next_cases(self, side: Side, contract: Contract) -> list[Case]:
        """The cases that no earlier era ran, and as few of the others as call the same tools."""
        cases, called = [], set[str]()
        for case in self._starting_cases(side, contract):
            targets = {step.target for step in case.steps if must_succeed(step)}
            if case not in self._cases or not targets <= called:
                cases.append(case)
                called |= targets
        self._cases += [case for case in cases if case not in self._cases]
        return cases

    def _edits_in(self, lines: frozenset[Line]) -> frozenset[Line]:
        if lines not in self._edits_run:
            targets = (target for target in self._edits.lines if self._edits.distance(target, lines) == 0)
            self._edits_run[lines] = frozenset(targets)
        return self._edits_run[lines]

    def _budget(self, explorer: Explorer) -> int:
        operations = len(explorer.makers)
        usual = min(max(CALLS_FOR_EACH_OPERATION * operations, FEWEST_CALLS), MOST_CALLS)
        calls = self._settings.calls or usual
        later = max(round(calls * _LATER_ERA_SHARE), _FEWEST_FOR_EACH_OPERATION * operations)
        if explorer.ends_early and not (self._aim and self._aim.has_unreached):
            later = _FEWEST_FOR_EACH_OPERATION * operations
        return min(later, calls) if self._explorations else calls

    def _call_added(
        self, side: Side, offered: Contract, allowed: Collection[str], added: set[str], *, converses: bool
    ) -> None:
        settings = self._settings
        added = added & set(settings.tools) if settings.tools else added
        cases = [
            case
            for case in self._starting_cases(side, offered)
            if any(step.target in added for step in case.steps)
        ]
        known = known_values(self._new, self._edits.code)
        explorer = Explorer(self._new, offered, allowed, cases, settings.seed, known=known)
        explorer.focus, explorer.converses = added, converses
        added = {name for name in added if ("tool", name) in explorer.makers} | (
            added & {step.target for case in cases for step in case.steps}
        )
        if not added:
            return
        self._added |= added
        self._cases += [case for case in cases if case not in self._cases]
        calls = min(_CALLS_FOR_A_NEW_TOOL * len(added), settings.calls or MOST_CALLS)
        for finding in explore_alone(side, explorer, calls, self._reached):
            self._findings.setdefault((finding.rule, finding.tool), finding)

    def _calls_sent(self) -> int:
        return sum(side.calls for side in self._sides)

    def _tick(self, doing: str) -> None:
        era = self._causes.era
        found = len(list(self._causes)) + len(self._findings)
        doing = f"; {doing}, with {self._calls_sent()} calls sent in all" if doing else ""
        now_doing(f"{self._explorations[era].progress} in the {era} era, {found} found{doing}")
        if found > self._told:
            self._told = found
            findings = (*self._findings.values(), *(cause.finding(self._new.name) for cause in self._causes))
            tell_first(apply_policy(findings, self._settings.config)[0])


def _surveyed(
    server: Server, eras: Sequence[Era], expected: Collection[str] | None, settings: CompareOptions
) -> Survey:
    """Survey the given eras, or else all that the server speaks. Raises ServerError if none is usable.

    Waits for late tools, unless all the `expected` ones are listed at once.
    """

    def may_grow(listings: Listings) -> bool:
        return expected is None or not set(expected) <= set(listings[TOOLS].names)

    found = survey_over(settings.transport or server.transports[0], server, eras, settings.config, may_grow)
    if not _usable(found):
        raise ServerError(
            f"{server.name}: {found.gaps[0].message if found.gaps else 'it did not answer'}",
            server=server.name,
        )
    return found


def _usable(survey: Survey) -> dict[Era, Snapshot]:
    return {era: snapshot for era, snapshot in survey.snapshots.items() if snapshot.usable}


def _tools_at(side: Side, start: Start) -> Mapping[str, Entry] | None:
    """A server may have further tools for a client that can be asked. None if it refuses such a client."""
    try:
        return side.tools_at(start)
    except ServerError:
        side.caller.disconnect()
        return None


def _with_tools(contract: Contract, tools: Mapping[str, Entry] | None) -> Contract:
    return contract if tools is None else replace(contract, tools=tuple(tools.values()))


def _read_only_on_both(old: Contract, new: Contract) -> Contract:
    """A read-only tool that now writes is called only if it is allowed."""
    writers = {name for name, tool in new.by_key().items() if not is_read_only(tool)}
    tools = ({**tool, "annotations": {}} if name in writers else tool for name, tool in old.by_key().items())
    return replace(old, tools=tuple(tools))


def _is_approved(new: Contract, approved: Collection[str], step: Step, values: Mapping[str, Any]) -> bool:
    if step.kind == "resource" or step.target not in approved:
        return False
    operations = operations_of(new, [step.target])
    own = next(
        (
            operation
            for operation in operations
            if (operation.kind, operation.name) == (step.kind, step.target)
        ),
        None,
    )
    with suppress(Undecided):
        return own is None or not is_valid(own.schema, fill(step.arguments, values))
    return False


def _shared(contract: Contract, old: Server, new: Server, config: Config) -> Contract:
    """The contract without what lockstep.yml gives to only one of two servers."""
    names = [server.name for server in (old, new) if server.name in config.servers]
    return contract.only(lambda subject, key: all(config.offers(name, key, subject) for name in names))


def _check_names(tools: Collection[str], settings: CompareOptions) -> None:
    for option, names in (("--tool", settings.tools), ("--allow", settings.allow)):
        for name in (name for name in names if name not in tools):
            raise InputError(f"{option} {name}: neither server lists such a tool; {suggestion(name, tools)}")


def _allowed(servers: Sequence[Server], tools: Collection[str], settings: CompareOptions) -> set[str]:
    config = settings.config
    declared = (*config.generate.allow, *(config.compare.allow if config.compare else ()))
    named = set(tools) if settings.allow_all else {*settings.allow, *declared}
    return set.intersection(*(allowed_tools(server, tools, named) for server in servers))
