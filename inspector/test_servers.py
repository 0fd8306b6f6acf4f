"""What a client that shares no code with our suites makes of each server."""

from mcp_lockstep.cases.case import Case
from mcp_lockstep.inspector.checks import (
    check_handshake,
    check_strict_list,
    play_smoke_case,
    stand_in_case,
)
from mcp_lockstep.inspector.cli import Inspector
from mcp_lockstep.suites.pytest_cells import without_traceback
from mcp_lockstep.suites.server_in_era import ServerInEra


def test_the_handshake_negotiates_the_era(cell: ServerInEra, inspector: Inspector) -> None:
    with without_traceback():
        check_handshake(cell, inspector)


def test_the_strict_list_matches_the_contract(cell: ServerInEra, inspector: Inspector) -> None:
    with without_traceback():
        check_strict_list(cell, inspector)


def test_one_call(cell: ServerInEra, inspector: Inspector) -> None:
    case = stand_in_case(cell)
    assert case
    with without_traceback():
        play_smoke_case(cell, inspector, case)


def test_smoke(cell: ServerInEra, inspector: Inspector, smoke_case: Case) -> None:
    with without_traceback():
        play_smoke_case(cell, inspector, smoke_case)
