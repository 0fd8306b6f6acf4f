"""Each caller sees a store that holds only their own bookmarks, so no tool can forget to check."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .store import Bookmark, Store


class OwnedStore:
    """A bookmark without an `owner` belongs to the local user, whose subject is None."""

    def __init__(self, store: Store, subject: Callable[[], str | None]) -> None:
        self._store = store
        self._subject = subject

    def read(self) -> list[Bookmark]:
        return [each for each in self._store.read() if self._is_mine(each)]

    @contextmanager
    def edit(self) -> Iterator[list[Bookmark]]:
        with self._store.edit() as everyones:
            before = [each for each in everyones if self._is_mine(each)]
            after = list(before)
            yield after
            if after != before:
                owner = {"owner": subject} if (subject := self._subject()) else {}
                others = [each for each in everyones if not self._is_mine(each)]
                everyones[:] = others + [each.model_copy(update=owner) for each in after]

    def _is_mine(self, bookmark: Bookmark) -> bool:
        return getattr(bookmark, "owner", None) == self._subject()
