"""Whether a server is the project in its folder, how that is built, and which versions it supports."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, Literal

from mcp_lockstep import documents
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.walk import member
from mcp_lockstep.git import git_answer
from mcp_lockstep.toolchain.installs import PYTHON_PROGRAM, read_pyproject, read_toml
from mcp_lockstep.toolchain.newest_release import newest_release

_PYTHON_MINORS: Final = range(10, 15)
_NODE_MAJORS: Final = (18, 20, 22, 24)
_NODE_WITHOUT_ENGINES: Final = 22
_NODE_PROGRAMS: Final = ("node", "npx", "npm", "pnpm", "yarn", "tsx", "ts-node")
# By manifest: the locks of a project that stands alone, and the file and text that declare a workspace.
_WORKSPACES: Final = {
    "package.json": (
        ("pnpm-lock.yaml", "yarn.lock", "package-lock.json"),
        (("pnpm-workspace.yaml", b""), ("package.json", b'"workspaces"')),
    ),
    "pyproject.toml": (("uv.lock", "requirements.txt"), (("pyproject.toml", b"tool.uv.workspace"),)),
    "Cargo.toml": (("Cargo.lock",), (("Cargo.toml", b"[workspace]"),)),
}


def runtime_of(server: Server) -> Literal["python", "node"] | None:
    command, folder = (server.http or server).command, server.cwd
    if not command or newest_release(command):
        return None
    program = Path(command[0]).stem
    own = any(_is_source(folder, word) for word in command)
    if (folder / "package.json").is_file() and (program in _NODE_PROGRAMS or command[0].endswith("js")):
        return "node" if own or program in ("npm", "pnpm", "yarn") else None
    settings = _pyproject(folder)
    poetry = settings.get("tool", {}).get("poetry", {})
    if not (settings.get("project") or poetry or (folder / "requirements.txt").is_file()):
        return None
    scripts = {*settings.get("project", {}).get("scripts", ()), *poetry.get("scripts", ())}
    if PYTHON_PROGRAM.fullmatch(Path(command[0]).name) or program in ("uv", "fastmcp", "mcp"):
        return "python" if own or not scripts.isdisjoint(command) else None
    return "python" if program in scripts else None


def with_build(server: Server, repository: Path) -> Server:
    """The server with its project's `build`. A command that compiles gives way to the built program."""
    command, runtime = (server.http or server).command, runtime_of(server)
    if not command or newest_release(command):
        return server
    if runtime == "node":
        return replace(server, build=_npm_build(server.cwd, repository))
    if runtime == "python":
        return replace(server, build=_uv_build(server.cwd, repository, command))
    # In the sandbox a compiler has no cache and no network, so `go run` would compile at each start, or fail.
    program = server.cwd / command[0]
    if command[:2] == ("go", "run"):
        build, command = _from_go_run(command)
    elif command[:2] == ("cargo", "run"):
        build, command = _from_cargo_run(server.cwd, repository, command)
    elif Path(command[0]).name == command[0] or not program.is_relative_to(repository) or _is_script(program):
        return server
    else:
        relative = Path(os.path.relpath(program, server.cwd))
        build = _cargo_build(server.cwd, relative) or _go_build(server.cwd, relative)
    if server.http:
        return replace(server, build=shlex.join(build) or (), http=replace(server.http, command=command))
    return replace(server, build=shlex.join(build) or (), command=command)


def _npm_build(folder: Path, repository: Path) -> str | tuple[()]:
    """A member of a workspace may need its neighbours, which the root's script builds too."""
    for project in (workspace_root(folder, repository, "package.json"), folder):
        manifest = (
            documents.read(project / "package.json").data if (project / "package.json").is_file() else {}
        )
        scripts = member(manifest, "scripts") if isinstance(manifest, dict) else {}
        if name := next((name for name in ("build", "compile") if scripts.get(name)), None):
            place = Path(os.path.relpath(project, folder)).as_posix()
            return f"npm run {name}" if project == folder else f"npm run {name} --prefix {place}"
    return ()


def _uv_build(folder: Path, repository: Path, command: Sequence[str]) -> str | tuple[()]:
    """The build line leaves the lock as it is, and removes no package that was installed by hand."""
    if is_in_checkouts(workspace_root(folder, repository, "pyproject.toml") / "uv.lock"):
        return "uv sync --frozen --inexact"
    return "uv sync --inexact" if Path(command[0]).stem == "uv" and "project" in _pyproject(folder) else ()


def _is_script(program: Path) -> bool:
    if not program.is_file():
        return False
    with program.open("rb") as file:
        return file.read(2) == b"#!"


def _from_go_run(command: tuple[str, ...]) -> tuple[list[str], tuple[str, ...]]:
    words, end = command[2:], 0
    while words[end:] and words[end].startswith("-"):
        end += 2 if re.fullmatch(r"--?(?:tags|mod|modfile|\w+flags)", words[end]) else 1
    if not words[end:] or "@" in words[end]:  # With a version it is someone's published program.
        return [], command
    end += 1
    while words[end:] and words[end].endswith(".go") and words[end - 1].endswith(".go"):
        end += 1
    program = ".lockstep/bin/server.exe" if os.name == "nt" else ".lockstep/bin/server"
    return ["go", "build", "-o", program, *words[:end]], (program, *words[end:])


def _go_build(folder: Path, program: Path) -> list[str]:
    if not (folder / "go.mod").is_file():
        return []
    sources = (*folder.glob("*.go"), *folder.glob("*/*.go"), *folder.glob("cmd/*/*.go"))
    mains = {file.parent for file in sources if re.search(rb"(?m)^func main\(", file.read_bytes())}
    likely = [main for main in mains if main.name == program.stem] or list(mains & {folder} or mains)
    if len(likely) != 1:
        return []
    package = f"./{likely[0].relative_to(folder).as_posix()}".removesuffix("/.")
    return ["go", "build", "-o", program.as_posix(), package]


def _from_cargo_run(
    folder: Path, repository: Path, command: tuple[str, ...]
) -> tuple[list[str], tuple[str, ...]]:
    end = command.index("--") if "--" in command else len(command)
    options, line = command[2:end], " ".join(command[2:end])
    settings = read_toml(folder / "Cargo.toml") if (folder / "Cargo.toml").is_file() else {}
    package, programs = member(settings, "package"), settings.get("bin") or [{}]
    named = re.search(r"--bin[ =](\S+)", line) or re.search(r"(?:--package|-p)[ =](\S+)", line)
    name = named[1] if named else package.get("default-run") or programs[0].get("name") or package.get("name")
    if not name or re.search(r"--(?:profile|target|example|manifest-path)", line):
        return ["cargo", "build", *options], command
    profile = "release" if {"--release", "-r"} & set(options) else "debug"
    program = workspace_root(folder, repository, "Cargo.toml") / "target" / profile / name
    return ["cargo", "build", *options], (
        Path(os.path.relpath(program, folder)).as_posix(),
        *command[end + 1 :],
    )


def _cargo_build(folder: Path, program: Path) -> list[str]:
    place = re.search(r"(?:\A|/)target/([\w-]+)/[^/]+\Z", program.as_posix())
    if not (place and (folder / "Cargo.toml").is_file()):
        return []
    profile = {"debug": [], "release": ["--release"]}.get(place[1], ["--profile", place[1]])
    is_workspace = "workspace" in read_toml(folder / "Cargo.toml")
    return ["cargo", "build", *profile, *(["--workspace"] if is_workspace else []), "--bin", program.stem]


def versions_for(servers: Sequence[Server]) -> dict[str, list[str]]:
    """By runtime, the oldest and the newest version that the project's manifest allows."""
    readers = {"python": _python_versions, "node": _node_versions}
    return {
        server.runtime: readers[server.runtime](server.cwd) for server in reversed(servers) if server.runtime
    }


def workspace_root(root: Path, repository: Path, manifest: str) -> Path:
    """A member of a workspace has no lock of its own, and is installed from the folder that has it."""
    locks, declared = _WORKSPACES[manifest]
    if not (root / manifest).exists() or any((root / lock).exists() for lock in locks):
        return root
    for folder in (parent for parent in root.parents if parent.is_relative_to(repository)):
        if any((folder / file).is_file() and text in (folder / file).read_bytes() for file, text in declared):
            return folder
    return root


def is_in_checkouts(file: Path) -> bool:
    """A lock that git ignores is neither in CI nor at the base."""
    return file.exists() and not git_answer(file.parent, "check-ignore", file.name)


def _is_source(folder: Path, word: str) -> bool:
    """Whether the word names a file of the project, or a module of it as `python -m` takes one."""
    module = word.partition(":")[0].replace(".", "/")
    if re.fullmatch(r"\w[\w/]{0,100}", module) and any(
        (base / f"{module}{ending}").is_file()
        for base in (folder, folder / "src")
        for ending in (".py", "/__main__.py")
    ):
        return True
    path = folder / word
    in_project = path.is_relative_to(folder) and "node_modules" not in path.parts
    is_unbuilt = "/" in word and word.endswith("js")
    return (
        in_project and bool(re.search(r"\.(py|[cm]?[jt]s)\Z|\A\.\Z", word)) and (path.exists() or is_unbuilt)
    )


def _pyproject(folder: Path) -> dict[str, Any]:
    return read_pyproject(folder) if (folder / "pyproject.toml").is_file() else {}


def _python_versions(folder: Path) -> list[str]:
    settings = _pyproject(folder)
    poetry = settings.get("tool", {}).get("poetry", {}).get("dependencies", {})
    demanded = str(settings.get("project", {}).get("requires-python") or poetry.get("python") or "")
    minors = list(_PYTHON_MINORS)
    for operator, number, patch in re.findall(r"([<>=!~^]+) *3\.(\d+)(\.[\d*]+)?", demanded):
        minor = int(number)
        exact = operator in ("==", "~") or (operator == "~=" and patch)
        low = minor if operator[0] in "=>~^" else 0
        high = (
            minor if exact or operator == "<=" else minor - (not patch.strip(".0")) if operator == "<" else 99
        )
        minors = [other for other in minors if low <= other <= high and (operator, other) != ("!=", minor)]
        minors = minors or [max(minor, _PYTHON_MINORS[0])]
    return [f"3.{minor}" for minor in sorted({minors[0], minors[-1]})]


def _node_versions(folder: Path) -> list[str]:
    manifest = documents.read(folder / "package.json").data
    engines = manifest.get("engines") if isinstance(manifest, dict) else None
    demanded = str(engines.get("node", "")) if isinstance(engines, dict) else ""
    majors: set[int] = set()
    for alternative in demanded.split("||"):
        bounds = re.findall(r"([<>=^~]*) *v?(\d+)[\w.*]*", alternative)
        if lower := next((bound for bound in bounds if "<" not in bound[0]), None):
            upper = next((int(major) - (sign == "<") for sign, major in bounds if "<" in sign), 99)
            last = upper if ">" in lower[0] else int(bounds[-1][1])
            first = max(int(lower[1]), _NODE_MAJORS[0])
            majors |= {first, *(major for major in _NODE_MAJORS if first <= major <= last)}
    majors = majors or {_NODE_WITHOUT_ENGINES, _NODE_MAJORS[-1]}
    return [str(major) for major in sorted({min(majors), max(majors)})]
