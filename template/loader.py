"""Makes this package stand for the wheel of mcp-lockstep at the commit that pin.json names.

The wheel is built from the template on first use. This file runs before anything is installed.
"""

import hashlib
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]
_VENDOR = _ROOT / "vendor"
_PUBLIC_URL = r"(https?|git)://[^/@]+/"
_SHORT_URLS = {"gh:": "https://github.com/", "gl:": "https://gitlab.com/", "git+": ""}
_NO_LOGIN = ("-c", "credential.helper=", "-c", "core.askPass=")
# Git sets these for a hook. They would turn the commands below to the hook's repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class _BuildError(Exception):
    pass


def _cache() -> Path:
    if chosen := os.environ.get("MCP_LOCKSTEP_CACHE"):
        return Path(chosen).absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(base, "mcp-lockstep")


def _source(answers: Path) -> str:
    """Where the template came from, as git takes it."""
    text = answers.read_text("utf-8-sig") if answers.is_file() else ""
    recorded = re.search(r"""(?m)^_src_path: *(?:(".*")|'(.*)'|(.*?))(?: +#.*)? *$""", text)
    source = (json.loads(recorded[1]) if recorded[1] else recorded[2] or recorded[3]) if recorded else ""
    for short, full in _SHORT_URLS.items():
        source = full + source.removeprefix(short).lstrip("/") if source.startswith(short) else source
    return os.path.expanduser(source)  # noqa: PTH111 - a Path would spoil a URL.


def _run(*command: str | Path, cwd: Path) -> None:
    env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    env |= {"GIT_TERMINAL_PROMPT": "0", "PYTHONPATH": str(cwd)}
    try:
        subprocess.run(command, cwd=cwd, env=env, input=b"", capture_output=True, timeout=1200, check=True)
    except subprocess.CalledProcessError as error:
        raise _BuildError(error.stderr.decode(errors="replace").strip()) from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _BuildError(str(error)) from error


def _build(source: str, commit: str | None, tag: str, folder: Path, *git_options: str) -> None:
    """Have the template's own code build the wheel: that of a commit, or else that of its working tree."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as clone:
        if commit:
            _run("git", *git_options, "clone", "--quiet", "--no-checkout", "--", source, clone, cwd=_ROOT)
            _run("git", "checkout", "--quiet", "--detach", commit, cwd=Path(clone))
        checkout = Path(clone) if commit else _ROOT / source
        _run(sys.executable, "-m", "mcp_lockstep.toolchain.wheels", tag, folder, cwd=checkout)


def _wheel(commit: str, answers: str, uncommitted: bool) -> Path:
    """The pinned wheel. It is kept in vendor/, unless anyone can fetch the template and vendor/ has none."""
    tag, source = f"0g{commit[:12]}", _source(_ROOT / answers)
    public = re.match(_PUBLIC_URL, source) and not any(_VENDOR.glob("mcp_lockstep-*"))
    places = [(_cache() / "wheels", _NO_LOGIN), (_VENDOR, ())] if public else [(_VENDOR, ())]
    pattern, cause = f"mcp_lockstep-*-{tag}-*.whl", f"{answers} has no _src_path"
    if found := [wheel for folder, _ in places for wheel in folder.glob(pattern)]:
        return found[0]
    print(f"[setup] Building the wheel of mcp-lockstep {commit[:12]}", file=sys.stderr, flush=True)
    for folder, git_options in places if source else []:
        try:
            _build(source, None if uncommitted else commit, tag, folder, *git_options)
        except _BuildError as error:
            cause = f"{source}: {error}"
            continue
        wheel = next(folder.glob(pattern))
        if folder == _VENDOR:
            print(f"[setup] Commit vendor/{wheel.name}: CI needs it", file=sys.stderr, flush=True)
        return wheel
    raise _BuildError(
        f"vendor/ lacks the wheel of mcp-lockstep {commit[:12]}, and it cannot be built here.\n"
        f"{re.sub(r'://[^/@ ]+@', '://', cause)}\n"
        "Run `bash test.sh vendor` on a machine that can reach the template, and commit vendor/. "
        f"If the template has moved, first correct _src_path in {answers}."
    )


def _unpacked(wheel: Path) -> Path:
    """A folder in the cache with the wheel and its files. A file that has gone missing is written again."""
    content = wheel.read_bytes()
    # Two commits can give the same content, and each folder must hold one wheel.
    folder = _cache() / "engines" / hashlib.sha256(wheel.name.encode() + content).hexdigest()[:16]
    with zipfile.ZipFile(wheel) as archive:
        for name in [*archive.namelist(), wheel.name]:
            if not (file := folder / name).exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                draft = folder / f"{os.urandom(8).hex()}.tmp"
                draft.write_bytes(content if name == wheel.name else archive.read(name))
                draft.replace(file)
    return folder


def _engine() -> Path:
    try:
        pin = json.loads((_ROOT / "mcp_lockstep/pin.json").read_bytes())
        return _unpacked(_wheel(pin["commit"], pin["answers"], pin["uncommitted"])) / "mcp_lockstep"
    except _BuildError as error:
        message = str(error)
    except (KeyError, ValueError) as error:
        message = f"mcp_lockstep/pin.json is damaged: {error}\nRestore it from git."
    except (zipfile.BadZipFile, zlib.error):
        message = "the wheel of mcp-lockstep in vendor/ is damaged. Delete it, and run `bash test.sh vendor`."
    except (OSError, RuntimeError) as error:
        advice = "Set MCP_LOCKSTEP_CACHE to a folder that you can write to, on a disk with free space."
        message = f"mcp-lockstep cannot be unpacked into the cache: {error}\n{advice}"
    print(f"error: {message}", file=sys.stderr)
    raise SystemExit(2)


__path__ = [str(_engine())]
__version__ = runpy.run_path(f"{__path__[0]}/__init__.py")["__version__"]
