"""Commands such as `npx PACKAGE`, rewritten to start the newest release or an edit, or to download."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import Final


@dataclass(frozen=True)
class _Launcher:
    newest: Callable[[str], str | None]
    """Rewrites a package's name to mean its newest release. Gives None for a path or a git URL."""
    switches: str
    """A pattern for the options that take no value."""
    package_options: tuple[str, ...] = ()
    """The options that name the package, where the first plain word is only the program."""
    refresh: tuple[str, ...] = ()
    """The options without which the launcher would use its cached copy."""


def _npm_package(spec: str) -> str | None:
    match = re.fullmatch(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:@[^/:]+)?", spec)
    # These two run a file of the repository.
    return f"{match[1]}@latest" if match and match[1] not in ("tsx", "ts-node") else None


def _python_package(spec: str) -> str | None:
    match = re.fullmatch(r"(\w[\w.-]*(?:\[[\w, -]*\])?) *(?:[=<>~!@][^/:]*)?", spec)
    return match[1] if match and not spec.endswith((".whl", ".tar.gz", ".py")) else None


def _uv_package(spec: str) -> str | None:
    return (name := _python_package(spec)) and f"{name}@latest"


def _image(spec: str) -> str:
    return re.sub(r"(?::[^/:@]+)?(?:@sha256:\w+)?\Z", "", spec) + ":latest"


_NPM: Final = _Launcher(
    _npm_package, r"-[yq]+|--(?:|yes|quiet|silent|bun|no(?:-.*)?|prefer-.*|ignore-.*)", ("-p", "--package")
)
_UV: Final = _Launcher(
    _uv_package,
    r"-[qvnUms]+|--(?:|quiet|verbose|isolated|refresh|reinstall|upgrade|native-tls|managed-python|no-.*"
    r"|frozen|locked|active|exact|offline|module|script|all-.*|compile-bytecode)",
    ("--from",),
)
_PIPX: Final = _Launcher(
    _python_package, r"-[qv]+|--(?:quiet|verbose|no-cache)", ("--spec",), ("--no-cache",)
)
_DOCKER: Final = _Launcher(
    _image,
    r"-[itqP]+|--(?:rm|init|interactive|tty|quiet|privileged|read-only|no-healthcheck)",
    refresh=("--pull=always",),
)
_LAUNCHERS: Final[dict[tuple[str, ...], _Launcher]] = {
    **dict.fromkeys(
        [("npx",), ("bunx",), ("pnpx",), ("npm", "exec"), ("pnpm", "dlx"), ("yarn", "dlx")], _NPM
    ),
    **dict.fromkeys([("uvx",), ("uv", "tool", "run")], _UV),
    **dict.fromkeys([("docker", "run"), ("podman", "run")], _DOCKER),
    ("pipx", "run"): _PIPX,
}
LAUNCHER_NAMES: Final = "npx, uvx, pipx or docker"


def newest_release(command: Sequence[str]) -> tuple[tuple[str, ...], str] | None:
    """The new command and the package that it starts. None if it takes no package from a registry."""
    first = 2 if [word.lower() for word in command[:2]] == ["cmd", "/c"] else 0
    words = [
        *(PureWindowsPath(word).stem.lower() for word in command[first : first + 1]),
        *command[first + 1 :],
    ]
    for start, launcher in _LAUNCHERS.items():
        if tuple(words[: len(start)]) == start:
            rest = words[len(start) :]
            if package := _replace_package(rest, launcher):
                return (*command[: first + len(start)], *launcher.refresh, *rest), package
    return None


def download_command(command: Sequence[str], cwd: Path) -> list[str] | None:
    """A command that only installs what `command` needs. None unless `command` runs through npm or uv."""
    program, *words = command
    name = Path(program).name
    if name == "npx" or (name == "npm" and words[:1] == ["exec"]):
        return _npm_download([program, *words[: name == "npm"]], words[name == "npm" :], cwd)
    if name == "uvx":
        return _uvx_download([program], words)
    verb = _first_argument(words, _UV)
    if name == "uv" and words[verb : verb + 2] == ["tool", "run"]:
        return _uvx_download([program, *words[: verb + 2]], words[verb + 2 :])
    if (options := _uv_run_options(command)) is None:
        return None
    target = verb + 1 + len(options)
    options = [word for word in options if word not in ("-m", "--module", "-s", "--script")]
    script = Path(cwd, *_values_of("--directory", words[:target]), *words[target : target + 1])
    if script.is_file() and re.search(rb"(?m)^# /// script", script.read_bytes()):
        return [program, *words[:verb], "sync", "--script", str(script)]
    return [program, *words[: verb + 1], *options, "python", "-c", ""]


def with_edits(command: Sequence[str], cwd: Path) -> list[str]:
    """The command, with the folders that uv installs made editable.

    `uvx --from .` would go on running the copy of its first start, even with --refresh.
    """
    program, verb = PureWindowsPath(command[0]).stem, 1 + _first_argument(command[1:], _UV)
    if _uv_run_options(command) is not None:
        start, is_tool = verb + 1, False
    elif program == "uvx" or (program, *command[verb : verb + 2]) == ("uv", "tool", "run"):
        start, is_tool = 1 if program == "uvx" else verb + 2, True
    else:
        return list(command)
    end = start + _first_argument(command[start:], _UV)
    options = command[1:end]
    packages = [*_values_of("--with", options), *_values_of("-w", options)]
    if is_tool:
        packages += _values_of("--from", options) or command[end : end + 1]
    folder = Path(cwd, *_values_of("--directory", options))
    added = (f"--with-editable={package}" for package in packages if _names_a_folder(package, folder))
    kept = (option for option in command[start:end] if option != "--no-editable")
    return [*command[:start], *added, *kept, *command[end:]]


def _names_a_folder(package: str, cwd: Path) -> bool:
    """A bare word is a name on the registry, even beside a folder of that name."""
    path = re.sub(r"\Afile:(?://)?|\[.*\]\Z", "", package)
    return bool(re.search(r"\A\.|[/\\]", path)) and (cwd / path).is_dir()


def _uv_run_options(command: Sequence[str]) -> list[str] | None:
    """The options between `uv run` and what it runs. None for any other command."""
    verb = 1 + _first_argument(command[1:], _UV)
    if not command[verb:] or (PureWindowsPath(command[0]).stem, command[verb]) != ("uv", "run"):
        return None
    return list(command[verb + 1 :][: _first_argument(command[verb + 1 :], _UV)])


def keeps_its_environment(command: Sequence[str], cwd: Path) -> bool:
    """Whether the command is a `uv run` in a project's own environment, which lasts to the next start."""
    options = _uv_run_options(command)
    if options is None or {"--isolated", "--no-project"} & set(options):
        return False
    folder = Path(cwd, *_values_of("--directory", command), *_values_of("--project", command)).resolve()
    return any((own / "pyproject.toml").is_file() for own in (folder, *folder.parents))


def extras_of(command: Sequence[str]) -> tuple[str, ...]:
    """The options with which uv installs the extras that a `uv run` command asks for."""
    options = _uv_run_options(command) or []
    named = (f"--extra={name}" for name in _values_of("--extra", options))
    return ("--all-extras",) if "--all-extras" in options else tuple(named)


def _npm_download(start: list[str], words: list[str], cwd: Path) -> list[str] | None:
    index = _first_argument(words, _NPM)
    options = [word for word in words[:index] if word != "--"]
    if not any(_values_of(option, options) for option in _NPM.package_options):
        # npx prefers the project's own program, whose name may be a stranger's package on the registry.
        own = (folder / "node_modules/.bin" for folder in (cwd, *cwd.parents))
        manifest = cwd / "package.json"
        if not words[index:] or any((folder / words[index]).exists() for folder in own):
            return None
        if manifest.is_file() and f'"{words[index]}"'.encode() in manifest.read_bytes():
            return None
        options.append(f"--package={words[index]}")
    return [*start, *options, "--", "node", "-e", ""]


def _uvx_download(start: list[str], words: list[str]) -> list[str] | None:
    index = _first_argument(words, _UV)
    source = [] if _values_of("--from", words[:index]) else ["--from", *words[index : index + 1]]
    return [*start, *words[:index], *source, "python", "-c", ""] if words[index:] else None


def _values_of(option: str, words: Sequence[str]) -> list[str]:
    joined = [word.partition("=")[2] for word in words if word.startswith(f"{option}=")]
    return joined + [value for word, value in pairwise(words) if word == option]


def _first_argument(words: Sequence[str], launcher: _Launcher, stops: Sequence[str] = ()) -> int:
    """The index of the first word that is no option nor an option's value, or that is one of `stops`."""
    index = 0
    while index < len(words):
        option, equals, _ = words[index].partition("=")
        if option in stops or not option.startswith("-"):
            break
        index += 1 if equals or re.fullmatch(launcher.switches, option) else 2
    return index


def _replace_package(words: list[str], launcher: _Launcher) -> str | None:
    index = _first_argument(words, launcher, launcher.package_options)
    option, equals, value = words[index].partition("=") if words[index:] else ("", "", "")
    if option in launcher.package_options and equals:
        package = launcher.newest(value)
        words[index] = f"{option}={package}"
        return package
    index += option.startswith("-")
    package = launcher.newest(words[index]) if index < len(words) else None
    words[index : index + 1] = [package or ""]
    return package
