"""What a client that shares no code with our suites makes of each server."""

from mcp_lockstep.cases.case import Case
from mcp_lockstep.inspector.checks import InspectedServer, stand_in_case
from mcp_lockstep.suites.pytest_cells import without_traceback


def test_the_handshake_negotiates_the_era(server: InspectedServer) -> None:
    with without_traceback():
        server.check_handshake()


def test_the_strict_list_matches_the_contract(server: InspectedServer) -> None:
    with without_traceback():
        server.check_strict_list()


def test_one_call(server: InspectedServer) -> None:
    case = stand_in_case(server.cell)
    assert case
    with without_traceback():
        server.play_smoke_case(case)


def test_smoke(server: InspectedServer, smoke_case: Case) -> None:
    with without_traceback():
        server.play_smoke_case(smoke_case)
