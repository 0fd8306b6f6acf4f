"""One run of the Inspector's published command, and the same run as a line for a user's shell."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Final

from mcp_lockstep.config.servers import DOLLAR, Server
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.process import inherited
from mcp_lockstep.secrets import mask

INSPECTOR_FOLDER: Final = Path(__file__).absolute().parents[2] / "inspector"
_PACKAGE: Final = "@modelcontextprotocol/inspector"


def published_bin(folder: Path) -> Path:
    """The script that `npx` runs, of the Inspector that is installed in `folder`."""
    manifest = folder / "node_modules" / _PACKAGE / "package.json"
    if not manifest.is_file():
        raise InputError(
            "the Inspector is not installed; run `npm ci` in inspector/, or `bash test.sh inspector`"
        )
    script: str = json.loads(manifest.read_bytes())["bin"]["mcp-inspector"]
    return manifest.parent / script


def run_cli(
    folder: Path, words: Sequence[str], cwd: Path, env: Mapping[str, str], seconds: float
) -> tuple[int | None, bytes, str]:
    """The exit code (None if time ran out), stdout and stderr. A server that it started ends with it."""
    command = ["node", str(published_bin(folder)), "--cli", *words]
    try:
        child = Child(command, cwd=cwd, env={**inherited(), **env}, stdio=True)
    except (OSError, ValueError) as error:  # Such as arguments that are too long for a command line.
        raise InputError(f"Node cannot be started for this call of the Inspector: {error}") from error
    assert child.stdin
    assert child.stdout
    with child.stdout, ThreadPoolExecutor(1) as reader, child:
        child.stdin.close()
        printed = reader.submit(child.stdout.read)
        code = child.exit_code if child.wait(seconds) else None
    return code, printed.result(), child.log()


def shell_line(folder: Path, options: Sequence[str], server: Server | None, scratch: Path | None) -> str:
    """The command to paste. It leaves `$scratch`, and the variables that the server names, to the shell."""
    version = json.loads((folder / "package.json").read_bytes())["dependencies"][_PACKAGE]
    words = ["npx", f"{_PACKAGE}@{version}", "--cli"]
    for option in options:
        pieces = mask(option).split(str(scratch)) if scratch else [mask(option)]
        words.append('"$scratch"'.join(shlex.quote(piece) if piece else "" for piece in pieces))
    if server:
        words.append(shlex.quote(f"--cwd={server.cwd}"))
        words += (f"-e {_shell_word(f'{name}={value}')}" for name, value in server.env.items())
        words += ["--", *map(_shell_word, server.command)]
    return " ".join(words)


def _shell_word(setting: str) -> str:
    word = ""
    for piece in filter(None, re.split(r"(\$\{\w+\}|\{scratch\})", setting)):
        if piece == "{scratch}":
            word += '"$scratch"'
        elif re.fullmatch(r"\$\{\w+\}", piece):
            word += f'"{piece}"'
        else:
            word += shlex.quote(mask(piece.replace(DOLLAR, "$")))
    return word or "''"
