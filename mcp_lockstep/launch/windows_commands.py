"""Commands on Windows, where `npm` is the script npm.cmd, and only cmd.exe can run that."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

_SCRIPTS: Final = (".bat", ".cmd")
_PROGRAMS: Final = (".com", ".exe", *_SCRIPTS)


def command_line(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> str:
    """The line that starts the program from the child's own folder or PATH, with these very arguments."""
    program, *arguments = command
    file = str(_find(program, cwd, env))
    if not file.lower().endswith(_SCRIPTS):
        return subprocess.list2cmdline([file, *arguments])
    shell = subprocess.list2cmdline([os.environ.get("COMSPEC", "cmd.exe")])
    return f'{shell} /d /e:on /v:off /s /c "{" ".join(map(_for_cmd, (file, *arguments)))}"'


def _find(program: str, cwd: Path, env: Mapping[str, str]) -> Path:
    """Find a program by its extension. npm also installs a bash script, which Windows cannot start."""
    bare = Path(program).name == program
    folders = [cwd / folder.strip('"') for folder in os.get_exec_path(env) if folder] if bare else [cwd]
    endings = ("",) if program.lower().endswith(_PROGRAMS) else _PROGRAMS
    for file in (folder / f"{program}{ending}" for folder in folders for ending in endings):
        if os.path.isfile(file):  # noqa: PTH113 - pathlib raises on a folder that we may not read.
            return file.absolute()
    raise FileNotFoundError(2, "no such program on PATH" if bare else "no such .exe, .cmd or .bat file")


def _for_cmd(word: str) -> str:
    """Quotes keep `&`, `|` and `^` from cmd.exe, also when the script passes its arguments on with `%*`."""
    if re.search(r"[\r\n]", word):
        raise OSError(22, "a .cmd or .bat script cannot be given an argument with a line break")
    if re.fullmatch(r"[\w./:@+-]+", word):
        return word
    word = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word)
    # Nothing escapes `%`. An empty piece of %cd% after it keeps it from naming a variable.
    return '"' + word.replace("%", "%%cd:~,%") + '"'
