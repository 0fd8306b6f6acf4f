"""Where bookmarks are kept."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, ConfigDict, TypeAdapter

from .files import locked, write_atomically


class Bookmark(BaseModel):
    # Fields that another program added to the file survive a save.
    model_config = ConfigDict(extra="allow", frozen=True)

    url: str
    title: str
    tags: list[str] = []


class Store(Protocol):
    def read(self) -> list[Bookmark]: ...

    def edit(self) -> AbstractContextManager[list[Bookmark]]:
        """The list, for one caller at a time. Changes are kept unless the block raises."""


_LIST = TypeAdapter(list[Bookmark])


class FileStore:
    """A JSON list in one file, which several servers may share."""

    def __init__(self, file: Path) -> None:
        self._file = file.resolve()

    def read(self) -> list[Bookmark]:
        try:
            return _LIST.validate_json(self._file.read_text(encoding="utf-8-sig").strip() or "[]")
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise ToolError(
                "The bookmarks file is corrupt. It was left as it is: repair or remove it."
            ) from error

    @contextmanager
    def edit(self) -> Iterator[list[Bookmark]]:
        with locked(self._file):
            before = self.read()
            after = list(before)
            yield after
            if after != before:
                write_atomically(self._file, _LIST.dump_json(after, indent=2).decode() + "\n")
