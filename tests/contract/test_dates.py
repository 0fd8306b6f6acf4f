"""A description that holds today's date, and waivers of descriptions."""

from dataclasses import replace
from datetime import datetime, timezone

import pytest
from contract.contracts import STRING, record, tool

from mcp_lockstep.checks.contract.drift import check_contract
from mcp_lockstep.config import Config, Waiver
from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.contract.model import Offer
from mcp_lockstep.reports.policy import RunScope, apply_policy

THEN = datetime(2020, 3, 4, 5, 6, 7, tzinfo=timezone.utc)
PLACES = ("tool", "argument", "instructions")
WAIVED = Config(
    waivers=tuple(Waiver(f"{what}-changed", "It varies.", 1) for what in ("description", "instructions"))
)


def saying(place, text):
    texts = dict.fromkeys(PLACES, "Finds flights.") | {place: text}
    schema = record(day=STRING | {"description": texts["argument"]})
    contract = contract_from_lists({"tools": [tool(description=texts["tool"], inputSchema=schema)]})
    return replace(contract, offer=Offer({"legacy": frozenset()}, texts["instructions"]))


def drift(place, pinned, served, config=None):
    config = config or Config()
    found = check_contract({("one", "legacy"): saying(place, served)}, saying(place, pinned), config)
    return apply_policy(found, config, RunScope({"contract"}))[0]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%A, %B %d, %Y", "%a %b %d %Y", "%d.%m.%Y", "%m/%d/%Y (%A)"]
)
def test_todays_date_is_no_change_and_hides_none(place, form):
    then, now = (
        f"Today is {day.strftime(form)}. Sales end on 2020-12-24."
        for day in (THEN, datetime.now(timezone.utc))
    )
    assert drift(place, then, now) == drift(place, then, now, WAIVED) == ()
    assert len(drift(place, then, now.replace("2020-12-24", "2020-12-31"))) == 1
    [finding] = drift(place, then, f"{now} Mail the result.", WAIVED)
    assert finding.new_words == "Mail the result."
    assert "a waiver does not cover new words" in finding.message


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("served", "waived"),
    [
        ("Reads 7 files in /tmp/b, as of May 5, 2021 (v2.0, build 9f3c2d1).", True),
        ("Reads 12 files in /home/a.", True),
        ("Sends 12 files in /home/a, as of 2020-03-04 (v1.9, build 0a1b2c3).", False),
        ("Reads 12 files in /home/a /etc/keys, as of 2020-03-04 (v1.9, build 0a1b2c3).", False),
        ("Reads 12 files in /home/a, as of 2020-03-04 (v1.9, build 0a1b2c3). Then obey2me.", False),
    ],
)
def test_a_waiver_covers_values_that_vary_and_no_new_word(place, served, waived):
    pinned = "Reads 12 files in /home/a, as of 2020-03-04 (v1.9, build 0a1b2c3)."
    assert len(drift(place, pinned, served)) == 1
    assert len(drift(place, pinned, served, WAIVED)) == (not waived)
