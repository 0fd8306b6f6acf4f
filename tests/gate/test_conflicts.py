import pytest

from mcp_lockstep.errors import InputError
from mcp_lockstep.gate.conflicts import CHECKSUMS, refuse_conflicts

CONFLICT = "name: CI\n<<<<<<< before updating\na: 1\n=======\na: 2\n>>>>>>> after updating\n"


@pytest.fixture
def repo(tmp_path):
    (tmp_path / CHECKSUMS).parent.mkdir()
    (tmp_path / CHECKSUMS).write_bytes(
        b"# A comment\r\n0123456789abcdef ci.yml\r\n0123456789abcdef gone.py\r\n"
    )
    (tmp_path / "ci.yml").write_text("Title\n=======\n")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("ci.yml", CONFLICT, "ci.yml:2: a conflict marker"),
        ("ci.yml", CONFLICT.replace("<<<<<<< before updating\n", ""), "ci.yml:5: a conflict marker"),
        ("ci.yml.rej", "", "ci.yml.rej: lines that could not be merged"),
    ],
)
def test_a_conflict_in_a_file_of_the_template_is_refused(repo, name, text, told):
    (repo / name).write_text(text, newline="\r\n")
    with pytest.raises(InputError, match=told):
        refuse_conflicts(repo)


def test_markers_in_the_owners_own_data_are_no_conflict(repo):
    (repo / "fixture.txt").write_text(CONFLICT)
    assert refuse_conflicts(repo) is None
