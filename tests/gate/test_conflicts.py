import pytest

from mcp_lockstep.errors import InputError
from mcp_lockstep.gate.conflicts import PIN, refuse_conflicts

WORKFLOW = ".github/workflows/ci.yml"
CONFLICT = "name: CI\n<<<<<<< before updating\na: 1\n=======\na: 2\n>>>>>>> after updating\n"


@pytest.fixture
def repo(tmp_path):
    for name in (PIN, WORKFLOW):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("Title\n=======\n")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        (WORKFLOW, CONFLICT, "ci.yml:2: a conflict marker"),
        (WORKFLOW, CONFLICT.replace("<<<<<<< before updating\n", ""), "ci.yml:5: a conflict marker"),
        (f"{WORKFLOW}.rej", "", "ci.yml.rej: lines that could not be merged"),
    ],
)
def test_a_conflict_in_a_file_of_the_template_is_refused(repo, name, text, told):
    (repo / name).write_text(text, newline="\r\n")
    with pytest.raises(InputError, match=told):
        refuse_conflicts(repo)


def test_markers_in_the_owners_own_data_are_no_conflict(repo):
    (repo / "fixture.txt").write_text(CONFLICT)
    assert refuse_conflicts(repo) is None
