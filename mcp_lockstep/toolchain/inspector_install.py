"""Installing the pinned Inspector for a copy of mcp-lockstep that came as a package."""

from functools import cache
from pathlib import Path
from typing import Final

from mcp_lockstep.files import write_atomically
from mcp_lockstep.toolchain.installs import node_path
from mcp_lockstep.toolchain.runtimes import NODE, version_on_path
from mcp_lockstep.toolchain.toolbox import SetupError, cache_folder, digest, using_cache

_OLDEST_NODE: Final = (22, 19, 0)
_ENGINE: Final = Path(__file__).absolute().parents[1]


@cache
def installed_inspector() -> tuple[Path, str]:
    """The pinned Inspector's folder, and a PATH that leads with a Node that is new enough for it."""
    version = version_on_path(NODE)
    if not version or tuple(int(number) for number in version.partition("-")[0].split(".")) < _OLDEST_NODE:
        version = ".".join(map(str, _OLDEST_NODE))
    folder = _copy_in_cache(_ENGINE / "inspector") if (_ENGINE / "inspector").is_dir() else None
    folder = folder or _ENGINE.parent / "inspector"  # A checkout has it beside the engine.
    if not (folder / "package-lock.json").is_file():
        raise SetupError(
            "this copy of mcp-lockstep was built without its inspector/ folder; install it again"
        )
    return folder, node_path(folder, version)


def _copy_in_cache(packaged: Path) -> Path:
    """Copy the Inspector's folder to the cache: an installed package may be read-only."""
    files = sorted(file for file in packaged.iterdir() if file.is_file())
    folder = cache_folder() / "tools" / f"inspector-{digest(*files)}"
    with using_cache():
        for file in (file for file in files if not (folder / file.name).exists()):
            write_atomically(folder / file.name, file.read_text("utf-8"))
    return folder
