import json
import re

import pytest
from record.hosting import PLAIN, Host, record

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SECRET = "k3Yq8Zr2Vw7Lm4Xp"


def messages(stderr):
    return [(way, json.loads(text)) for way, text in re.findall(r"(?m)^\[server[^]]*\] ([<>]) (.*)", stderr)]


def test_both_directions_are_shown_without_the_secret_and_only_on_request(lockstep):
    words = [
        "call",
        "echo",
        json.dumps({"message": f"a {SECRET}"}),
        "--era=legacy",
        f"--env=API_KEY={SECRET}",
    ]
    traced = lockstep(*words, "--trace", "--", *PLAIN)
    (sent, request), (received, response) = messages(traced.err)[-2:]
    assert (sent, request["params"]["name"], received, response["id"]) == (">", "echo", "<", request["id"])
    assert SECRET not in traced.err
    plain = lockstep(*words, "--", *PLAIN)
    assert (plain.out, messages(plain.err)) == (traced.out, [])


def test_the_recorder_masks_a_secret_that_arrives_in_two_pieces(tmp_path):
    script = f"""printf '"{SECRET[:8]}'; sleep 0.2; printf '{SECRET[8:]}"\\n'"""
    with Host(
        record(tmp_path / "a.yml", "--trace", f"--env=API_KEY={SECRET}", "--", "sh", "-c", script)
    ) as host:
        assert SECRET.encode() in host.stdout.readline()
        [(way, text)] = messages(host.leave())
    assert way == "<"
    assert SECRET[:8] not in text
