"""The engine's own wheel: building it, and keeping it in a repo whose CI cannot fetch it.

The loader of a generated repo (template/loader.py) runs this module with TAG and FOLDER in a clone of the
template, before anything is installed. So at its top it imports only the standard library.
"""

import base64
import hashlib
import io
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from mcp_lockstep import __version__
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.toolchain.toolbox import cache_folder, digest, install_step, tool_python, using_cache

_ENGINE: Final = Path(__file__).absolute().parents[1]
_METADATA: Final = f"mcp_lockstep-{__version__}.dist-info"
# The wheels of earlier commits, and the note that an update leaves in their place.
_REPLACED: Final = ("mcp_lockstep-*-0g*.whl", "mcp_lockstep-note.txt")


def _name(tag: str) -> str:
    """A build tag tells the wheels of one version apart: 0g and a commit, or 0s and a hash of the source."""
    return f"mcp_lockstep-{__version__}-{tag}-py3-none-any.whl"


def _built() -> bytes:
    """The wheel of the checkout that this engine runs from."""
    with tempfile.TemporaryDirectory() as folder:
        hatchling = [str(tool_python("gate")), "-I", "-m", "hatchling"]
        install_step([*hatchling, "build", "--target=wheel", f"--directory={folder}"], cwd=_ENGINE.parent)
        return next(Path(folder).glob("*.whl")).read_bytes()


def _packed_again() -> bytes:
    """The wheel that this engine was installed from, whose source may be gone or out of reach."""
    metadata = _ENGINE.parent / _METADATA
    described = [metadata / name for name in ("METADATA", "WHEEL", "entry_points.txt")]
    wheel, record = io.BytesIO(), ""
    with zipfile.ZipFile(wheel, "w") as archive:
        for file in [*_files_below(_ENGINE), *described, *_files_below(metadata / "licenses")]:
            name, content = file.relative_to(_ENGINE.parent).as_posix(), file.read_bytes()
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
            checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            record += f"{name},sha256={checksum},{len(content)}\n"
        archive.writestr(zipfile.ZipInfo(f"{_METADATA}/RECORD"), f"{record}{_METADATA}/RECORD,,\n")
    return wheel.getvalue()


def _files_below(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc")


def own_wheel() -> Path:
    """A wheel of the engine that is running, however that was installed."""
    home = _ENGINE.parent
    installed = (_ENGINE / "docs").is_dir()
    if installed and (loaded := next(home.glob(_name("0g*")), None)):
        return loaded
    beside = [home / "pyproject.toml", home / "inspector/package-lock.json"] if not installed else []
    wheel = cache_folder() / "wheels" / _name(f"0s{digest(*_files_below(_ENGINE), *beside)[:12]}")
    with using_cache():
        if not wheel.exists():
            write_atomically(wheel, _packed_again() if installed else _built())
    return wheel


def _keep(wheel: Path, content: bytes) -> None:
    write_atomically(wheel, content)
    if wheel.parent.name == "vendor":
        for file in {file for pattern in _REPLACED for file in wheel.parent.glob(pattern)} - {wheel}:
            file.unlink(missing_ok=True)


def vendor_command(root: Path) -> int:
    """`bash test.sh vendor`"""
    from mcp_lockstep.git import git_answer

    if _ENGINE.is_relative_to(root / "mcp_lockstep"):
        raise InputError("this repo runs mcp-lockstep from its source, so it needs no wheel")
    wheel = own_wheel()
    kept = root / "vendor" / wheel.name
    _keep(kept, wheel.read_bytes())
    force = "--force " if git_answer(root, "check-ignore", str(kept)) else ""
    print(f"The gate is in vendor/{wheel.name}. Commit it, after `git add {force}vendor/mcp_lockstep-*`.")
    return 0


def manual_command(words: Sequence[str]) -> int:
    """`bash test.sh manual [PAGE]` prints a page of the manual, by default its contents."""
    home = _ENGINE if (_ENGINE / "docs").is_dir() else _ENGINE.parent
    pages = {file.relative_to(home / "docs").as_posix(): file for file in sorted(home.glob("docs/**/*.md"))}
    pages["CHANGELOG.md"] = home / "CHANGELOG.md"
    wanted = "/".join(words).lower().removesuffix(".md") or "readme"
    found = [name for name in pages if f"/{name}".lower().endswith(f"/{wanted}.md")]
    if len(found) != 1:
        names = ", ".join(name.removesuffix(".md") for name in found or pages)
        raise InputError(
            f"the manual has {'several pages' if found else 'no page'} {wanted!r}; name one of {names}"
        )
    print(pages[found[0]].read_text("utf-8"))
    print(
        f"This page is {pages[found[0]]}\n`bash test.sh manual PAGE` prints another, such as guides/updating."
    )
    return 0


if __name__ == "__main__":
    try:
        _keep(Path(sys.argv[2], _name(sys.argv[1])), _built())
    except LockstepError as error:
        sys.exit(str(error))
