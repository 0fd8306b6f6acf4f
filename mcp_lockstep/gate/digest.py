"""Describing the causes of a run's failures within one screen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

from mcp_lockstep.gate.causes import Cause
from mcp_lockstep.gate.plan import PlannedCell
from mcp_lockstep.gate.symptoms import Kind
from mcp_lockstep.reports import text, wording
from mcp_lockstep.rules.registry import rule_named

MOST_LINES: Final = 34
_MOST_HEADLINES: Final = 4
_LONGEST_LINE: Final = 400
_HEADINGS: Final = {
    Kind.BAD_INPUT: "error  a file or a setting cannot be used",
    Kind.NO_START: "error  a server does not start or answer",
    Kind.OUTLINE: "error  a server differs from the contract",
}


def digest_lines(causes: Sequence[Cause], order: Sequence[PlannedCell]) -> Iterator[str]:
    """Each cause in full while there is room, and then by its first line. Warnings alone are never cut."""
    advised: set[str] = set()
    blocks = [["", *_block(cause, order, advised)] for cause in causes]
    limited = any(cause.kind is not Kind.WARNING for cause in causes)
    room = MOST_LINES
    for index, block in enumerate(blocks):
        later = len(blocks) - index - 1
        reserved = min(later, _MOST_HEADLINES + 1) + bool(later)
        if limited and index and len(block) > room - reserved:
            rest = [lines[1] for lines in blocks[index:]]
            yield from ("", *rest[:_MOST_HEADLINES])
            if len(rest) > _MOST_HEADLINES:
                yield f"and {len(rest) - _MOST_HEADLINES} more"
            return
        shown = _cut(block, room - reserved) if limited else block
        room -= len(shown)
        yield from shown


def _block(cause: Cause, order: Sequence[PlannedCell], advised: set[str]) -> Iterator[str]:
    failure = cause.failure
    body = [line for line in failure.text.splitlines() if line.strip()]
    if cause.entry:
        yield from "\n".join(text.entry_lines(_with_a_log(cause, cause.entry), colour=False)).splitlines()
        if cause.kind is Kind.FINDING and not cause.entry.finding.rerun:  # A failed case speaks for itself.
            body.append(f"fix: {rule_named(cause.entry.finding.rule).fix}")
        body = [line for line in body if line not in advised]
        advised.update(body)
    elif cause.kind is Kind.WARNING:
        yield from body
        return
    else:
        noun = {Kind.SUITE_CASE: "case", Kind.TEST: "test", Kind.OUTPUT: "session"}.get(cause.kind)
        servers = f"  [{', '.join(sorted(cause.servers))}]" if cause.servers else ""
        yield (f"error  {noun} {failure.title}" if noun else _HEADINGS[cause.kind]) + servers
    yield from (f"  {line[:_LONGEST_LINE]}{'...' * (len(line) > _LONGEST_LINE)}" for line in body)
    if along := _effects(cause):
        yield f"  along with it: {along}"
    if cause.kind is not Kind.WARNING:
        yield f"  cells: {_cells([cell for cell in order if cell in cause.cells])}"


def _with_a_log(cause: Cause, entry: wording.MergedFinding) -> wording.MergedFinding:
    """A finding of `compare` has no log, but a case that fails for the same reason may have the traceback."""
    log = next((finding.log for finding in cause.findings if finding.log), None)
    return replace(entry, same=(replace(entry.same[0], log=log), *entry.same[1:]))


def _effects(cause: Cause) -> str:
    """A cause's effects as `2 cases (a, b); 1 test (c)`, without those that its finding has named."""
    own = (*cause.entry.same, *cause.entry.alike) if cause.entry else ()
    told = {cause.failure.title, *(finding.case for finding in own)}
    names: dict[str, dict[str, None]] = {"case": {}, "test": {}, "finding": {}}
    for effect in cause.effects:
        finding = effect.failure.finding
        if finding:
            noun, name = ("case", finding.case) if finding.rerun else ("finding", finding.rule)
        else:
            noun, name = "case" if effect.kind is Kind.SUITE_CASE else "test", effect.failure.title
        if name and name not in told and effect.kind not in (Kind.OUTLINE, Kind.OUTPUT):
            names[noun][name] = None
    return "; ".join(
        f"{len(titles)} {noun}{'s' * (len(titles) > 1)} ({wording.some_names(list(titles))})"
        for noun, titles in names.items()
        if titles
    )


def _cells(cells: Sequence[PlannedCell]) -> str:
    """The cells by session, as in `contract, tests (legacy, modern)`."""
    eras: dict[str, dict[str, None]] = {}
    for cell in cells:
        eras.setdefault(cell.name, {}).update({cell.era: None} if cell.era else {})
    return ", ".join(f"{name} ({', '.join(own)})" if own else name for name, own in eras.items())


def _cut(block: list[str], most: int) -> list[str]:
    """Shorten a block in the middle, since programs put what matters first or last."""
    if len(block) <= most:
        return block
    start = most // 2
    end = most - start - 1
    return [*block[:start], f"  ... {len(block) - start - end} more lines", *block[-end:]]
