import pytest

from mcp_lockstep import secrets
from mcp_lockstep.reports import formats
from mcp_lockstep.reports.sanitizing import OutputRelay


def relayed(capsys, *chunks, annotations=False):
    relay = OutputRelay(annotations=annotations)
    for chunk in chunks:
        relay.feed(chunk)
    relay.close()
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "chunks", [[b"is Tr0ub", b"4d\xc3", b"\xb6r!"], [b"is Tr0ub\x1b[1m4d\xc3\xb6r!\x1b[0m\r\n"]]
)
def test_a_secret_is_masked_across_writes_and_colours(capsys, chunks):
    secrets.register("PASSWORD", "Tr0ub4dör!")
    assert relayed(capsys, *chunks) == "is ***\n"


def test_only_the_engines_own_annotations_pass(capsys):
    ours = formats.command("error", "broken", {"file": "a:b.json", "line": 3, "title": "error: rule"}) + "\n"
    assert relayed(capsys, ours.encode(), annotations=True) == ours
    assert not relayed(capsys, ours.encode()).startswith("::")
    assert not relayed(capsys, b"\x1b[0m:", b":add-mask::x", annotations=True).startswith("::")
