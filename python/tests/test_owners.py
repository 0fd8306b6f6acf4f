from contextlib import nullcontext
from unittest.mock import Mock

from bookmarks.owners import OwnedStore
from bookmarks.store import Bookmark

LOCAL = Bookmark(url="https://example.com", title="Example")
ALICES = LOCAL.model_copy(update={"owner": "alice"})
BOBS = LOCAL.model_copy(update={"owner": "bob"})


def seen_by(subject, saved):
    return OwnedStore(Mock(read=lambda: saved, edit=lambda: nullcontext(saved)), lambda: subject)


def test_each_caller_reads_only_their_own():
    saved = [LOCAL, ALICES, BOBS]
    assert seen_by("alice", saved).read() == [ALICES]
    assert seen_by(None, saved).read() == [LOCAL]


def test_an_edit_leaves_the_others_alone():
    saved = [LOCAL, ALICES, BOBS]
    with seen_by("alice", saved).edit() as mine:
        mine.clear()
    assert saved == [LOCAL, BOBS]


def test_the_owner_is_the_caller_whatever_the_bookmark_says():
    saved = []
    with seen_by("alice", saved).edit() as mine:
        mine.append(BOBS)
    assert saved == [ALICES]
