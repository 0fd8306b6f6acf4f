import pickle
import subprocess

import pytest
from repos import ROOT, commit, git

from mcp_lockstep.config import load_config
from mcp_lockstep.errors import InputError
from mcp_lockstep.gate.plan import changed_files, is_touched
from mcp_lockstep.toolchain.toolbox import tool_python

ALL = {"tests", "typescript", "inspector", "contract", "transport", "compare", "installed", "lint"}


@pytest.fixture(scope="module")
def cells():
    """The cells of this repo's noxfile, listed in a process of its own since Nox keeps a global registry."""
    code = "from mcp_lockstep.gate.plan import *; import pickle; print(pickle.dumps(list_cells([])).hex())"
    python = tool_python("gate")
    listed = subprocess.run([python, "-c", code], cwd=ROOT, capture_output=True, check=True, timeout=120)
    return [cell for cell in pickle.loads(bytes.fromhex(listed.stdout.decode())) if cell.name in ALL]


@pytest.mark.parametrize(
    ("files", "touched"),
    [
        ([], set()),
        (["README.md", "docs/cases.md"], set()),
        (["python/tests/test_tools.py"], {"tests", "lint"}),
        (["python/tests/test_tools.py", "typescript/test/a.test.ts"], {"tests", "typescript", "lint"}),
        (["python/src/bookmarks/prompt.md"], ALL - {"typescript"}),
        (["typescript/package-lock.json"], ALL - {"tests"}),
        (["contract/cases/new.yml"], ALL - {"lint", "contract"}),
        (["contract/tools.contract.json"], ALL - {"lint"}),
        (["lockstep.yml"], ALL),
        (["fixtures/unknown.md"], ALL),
    ],
)
def test_an_edit_touches_the_sessions_that_read_it(cells, files, touched):
    config = load_config(ROOT / "lockstep.yml")
    paths = [ROOT / name for name in files]
    assert {cell.name for cell in cells if is_touched(cell.traits, paths, config)} == touched


def test_edited_moved_and_new_files_all_count(tmp_path):
    for name in ("edited", "moved", "same"):
        (tmp_path / name).write_text(name)
    commit(tmp_path)
    (tmp_path / "edited").write_text("!")
    (tmp_path / "né w").write_text("!")
    git(tmp_path, "mv", "moved", "there")
    assert {path.name for path in changed_files(tmp_path, "HEAD")} == {"edited", "moved", "there", "né w"}
    with pytest.raises(InputError, match="a commit to compare with"):
        changed_files(tmp_path, "--output=x")
