"""The fresh state that each case starts from."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.servers import Server, expand


def freshen(server: Server, scratch: Path, files: Mapping[str, Any], timeout: float) -> None:
    """Empty the scratch folder, write a case's files there and run the server's reset command.

    Stopping a server that needs a restart comes before this, and starting it comes after.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    # The folder itself stays: a server that is not restarted may hold it open.
    for entry in scratch.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    for name, content in files.items():
        _seed(scratch, name, content)
    if server.reset:
        _reset(server, scratch, timeout)


def environment(server: Server, scratch: Path) -> dict[str, str]:
    return {name: expand(value, {"scratch": str(scratch)}) for name, value in server.env.items()}


def _seed(scratch: Path, name: str, content: Any) -> None:
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, indent=2) + "\n"
    try:
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_bytes(text.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"the case's file {name} cannot be written: {error.strerror}") from error


def _reset(server: Server, scratch: Path, timeout: float) -> None:
    env = {**os.environ, **environment(server, scratch)}
    program, *words = (expand(word, {"scratch": str(scratch)}) for word in server.reset)
    failed = f"{server.name}: the reset command ({' '.join(server.reset)})"
    try:
        done = subprocess.run(
            [program, *words],
            cwd=server.cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout,
        )
    except OSError as error:
        raise ServerError(f"{failed} did not start: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise ServerError(f"{failed} did not end within {timeout:g} s") from error
    if done.returncode:
        output = done.stdout[-2000:].decode(errors="replace")
        raise ServerError(f"{failed} exited with {done.returncode}\n{output}".rstrip())
