"""The contract and the cases in contract/, through the SDK's in-process client, in each era."""

from bookmarks.server import server_from_environment


def test_contract(lockstep):
    lockstep.check_contract(server_from_environment)


def test_case(lockstep, lockstep_case):
    lockstep.play(lockstep_case, server_from_environment)
