"""In a gate, as in one run of `check`, a server gets sequences of calls in its first era alone."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("eras", "era", "every_era", "has_sequences"),
    [
        (["legacy", "modern"], "legacy", "1", True),
        (["legacy", "modern"], "modern", "1", False),
        (["legacy", "modern"], "modern", "", True),
        (["modern"], "modern", "1", True),
    ],
)
def test_a_cell_leaves_the_sequences_only_to_one_that_runs(
    lockstep, planted, monkeypatch, eras, era, every_era, has_sequences
):
    Path("lockstep.yml").write_text(
        json.dumps({"eras": eras, "servers": {"one": {"command": planted("Quick")}}})
    )
    monkeypatch.setenv("MCP_PROTOCOL_ERA", era)
    monkeypatch.setenv("MCP_LOCKSTEP_EVERY_ERA", every_era)

    run = lockstep("check", "--only=generate", "--format=json")

    generated = run.report["generated"]["one"]
    assert (run.code, bool(generated["calls"]), "tools" in generated) == (0, True, has_sequences)
