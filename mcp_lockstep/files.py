"""Writing a file so that a crash leaves the old content or the new, never a mix."""

import os
import shutil
from pathlib import Path

from mcp_lockstep.errors import InputError


def write_atomically(path: Path, text: str) -> None:
    target = path.resolve()  # Replace what a link points to, not the link.
    draft = target.with_name(f".{target.name}.{os.urandom(6).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("x", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
