"""The handler on an injected store, audit log and clock."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from mcp.server.mcpserver.exceptions import ToolError

from bookmarks.store import Bookmark
from bookmarks.tools.delete_bookmark import delete_bookmark

PAGE = Bookmark(url="https://example.com", title="Example")
OTHER = Bookmark(url="https://example.org", title="Other")
NOON = "2030-01-01T12:00:00.000Z"


def delete(saved, audit, url):
    delete_bookmark(Mock(edit=lambda: nullcontext(saved)), audit, lambda: NOON, url)


def test_a_delete_removes_one_bookmark_and_is_audited():
    saved, audit = [PAGE, OTHER], Mock()
    delete(saved, audit, PAGE.url)
    assert saved == [OTHER]
    audit.record.assert_called_once_with({"time": NOON, "subject": None, "action": "delete", "url": PAGE.url})


def test_a_failed_audit_write_blocks_the_delete():
    saved, audit = [PAGE], Mock()
    audit.record.side_effect = OSError("disk /dev/sda1 is full")
    with pytest.raises(ToolError, match=r"^The audit log could not be written, so nothing was deleted\.$"):
        delete(saved, audit, PAGE.url)
    assert saved == [PAGE]


def test_an_unknown_url_leaves_no_trace():
    saved, audit = [PAGE], Mock()
    with pytest.raises(ToolError, match="No bookmark for"):
        delete(saved, audit, OTHER.url)
    assert saved == [PAGE]
    audit.record.assert_not_called()
