import os
import select
import sys

import pytest

from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import ServerError
from mcp_lockstep.launch.cleanup import scratch_folder
from mcp_lockstep.launch.state import freshen


def test_emptying_follows_no_link_out_of_the_scratch_folder(tmp_path):
    scratch, outside = tmp_path / "scratch", tmp_path / "outside"
    freshen(Server("notes"), outside, {"precious": "kept"}, 30)
    freshen(Server("notes"), scratch, {"locked/file": ""}, 30)
    (scratch / "locked").chmod(0o500)
    (scratch / "link").symlink_to(outside)
    freshen(Server("notes"), scratch, {}, 30)
    assert list(scratch.iterdir()) == []
    assert (outside / "precious").read_text() == "kept"


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
def test_a_reset_command_that_hangs_is_ended_with_its_children(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    server = Server("notes", cwd=tmp_path, reset=("sh", "-c", "sleep 60 > pipe & wait"))
    with pytest.raises(ServerError, match="did not end within 2 s"):
        freshen(server, tmp_path / "scratch", {}, 2)
    # The pipe ends only once the child that holds it open is gone.
    assert select.select([pipe], [], [], 20)[0]
    os.close(pipe)


def test_no_search_for_a_letter_or_digit_tells_two_scratch_folders_apart():
    with scratch_folder() as one, scratch_folder() as other:
        (one / "locked").mkdir(0o500)
        assert one != other
        assert sorted(str(one)) == sorted(str(other))

    assert not one.exists()
