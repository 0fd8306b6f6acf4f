"""`conda.py CHANNEL SPEC FOLDER CACHE [PLATFORM]` installs one conda package, with no conda on the machine.

It is a script of its own because py-rattler is large, and is installed only where a runtime is missing.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(channel: str, spec: str, folder: str, cache: str, foreign: str | None = None) -> None:
    platform = rattler.Platform(foreign) if foreign else rattler.Platform.current()
    # Virtual packages say what a machine has. The only foreign platform that is asked for is Windows.
    build = rattler.BuildString("0")
    windows = rattler.GenericVirtualPackage(rattler.PackageName("__win"), rattler.Version("10"), build)
    virtual = (
        [windows] if foreign else [package.into_generic() for package in rattler.VirtualPackage.detect()]
    )
    gateway = rattler.Gateway(cache_dir=Path(cache, "repodata"))
    records = await rattler.solve(
        [channel], [spec], gateway=gateway, platforms=[platform, "noarch"], virtual_packages=virtual
    )
    await rattler.install(
        records, folder, cache_dir=Path(cache, "pkgs"), platform=platform, show_progress=False
    )


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    # Rattler's threads can crash the interpreter as it shuts down, after the work is done.
    os._exit(0)
