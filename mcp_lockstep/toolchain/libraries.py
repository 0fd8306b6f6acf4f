"""Libraries that the gate's environment leaves out, and installs only for a repo that needs them."""

import importlib.util
import sys
import sysconfig
from pathlib import Path

from mcp_lockstep.toolchain.locking import exclusive
from mcp_lockstep.toolchain.toolbox import cache_folder, tool_python


def ensure_library(module: str, *, lock: str) -> None:
    """Make a module that the gate's environment leaves out importable, from locks/<lock>.txt."""
    if importlib.util.find_spec(module):
        return
    # Compiled libraries fit only the Python that they were installed for.
    name = f"{lock}-{sysconfig.get_config_var('SOABI') or sys.implementation.cache_tag}"
    with exclusive(cache_folder() / "tools" / name):
        environment = tool_python(name, Path(__file__).parent / "locks" / f"{lock}.txt").parents[1]
    sys.path.extend(map(str, environment.glob("[Ll]ib/**/site-packages")))
