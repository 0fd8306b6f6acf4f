"""`conformance.expected_failures` in lockstep.yml, each of which is an error once it no longer fails."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from mcp_lockstep.config import Config, ExpectedFailure
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.reports.suite_results import Status, SuiteResult

Required = Mapping[Era, Collection[str]]


def refuse_unused_entries(config: Config, required: Required) -> None:
    """Refuse an entry for a scenario that never runs, since no run could report it as stale."""
    known = {name for names in required.values() for name in names}
    cells = [
        (server.name, era) for server in config.servers.values() if server.http for era in server.eras or ERAS
    ]
    for entry in config.expected_failures:
        place = f"{config.file}:{entry.line}"
        if entry.scenario not in known:
            hint = suggestion(entry.scenario, known)
            raise InputError(f"{place}: no revision requires a scenario {entry.scenario!r}; {hint}")
        if not any(_covers(entry, server, era, required) for server, era in cells):
            raise InputError(
                f"{place}: {entry.scenario} is never run on this server and era; remove the entry"
            )


def with_expectations(
    results: Iterable[SuiteResult], config: Config, server: str, era: Era, required: Required
) -> Iterator[SuiteResult]:
    """The results with the known failures excused, and then a failure for each stale entry."""
    entries = [entry for entry in config.expected_failures if _covers(entry, server, era, required)]
    used = set()
    for result in results:
        matching = [entry for entry in entries if _matches(entry, result)]
        used.update(matching)
        if matching:
            excuse = f"{config.file}:{matching[0].line}: {matching[0].reason}"
            result = replace(result, status=Status.EXPECTED, detail=f"{excuse}\n{result.detail}")
        yield result
    for entry in entries:
        if entry not in used:
            yield SuiteResult("stale expected failure", Status.FAILED, _stale(entry, config, server, era))


def _covers(entry: ExpectedFailure, server: str, era: Era, required: Required) -> bool:
    return entry.server in (None, server) and entry.era in (None, era) and entry.scenario in required[era]


def _matches(entry: ExpectedFailure, result: SuiteResult) -> bool:
    # Only an entry with `check:` excuses a warning. Otherwise a warning would hide that an entry is stale.
    if entry.check is None:
        return entry.scenario == result.part_of and result.status is Status.FAILED
    named = (entry.scenario, entry.check) == (result.part_of, result.name)
    return named and result.status in (Status.FAILED, Status.WARNING)


def _stale(entry: ExpectedFailure, config: Config, server: str, era: Era) -> str:
    subject = ": ".join(filter(None, (entry.scenario, entry.check)))
    keys = " or ".join(f"`{key}:`" for key in ("server", "era") if getattr(entry, key) is None)
    advice = f"remove the entry{f', or narrow it with {keys}' if keys else ''}"
    return f"{config.file}:{entry.line}: {subject} does not fail on {server} in the {era} era; {advice}"
