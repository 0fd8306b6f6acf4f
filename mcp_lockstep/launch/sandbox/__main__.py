"""`__main__.py WALLS FOLDER COMMAND...` runs a command in a sandbox, for a runner that starts servers itself.

WALLS is JSON, and what is written in FOLDER is real. The command gets this process's pipes and signals.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path


def main(settings: str, kept: str, program: str, *arguments: str) -> int:
    from mcp_lockstep.launch.sandbox.session import Sandbox, Walls

    walls = json.loads(settings)
    walls |= {"keep": [*walls["keep"], kept], "ends_with_caller": True}
    # As it was before Python set LC_CTYPE.
    lines = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    env = {name: value for name, _, value in (line.partition("=") for line in lines if line)}
    found = shutil.which(program)
    if found is None:
        sys.exit(f"cannot start {program!r}: there is no such program")
    with Sandbox(Walls(**walls), [str(Path(found).absolute()), *arguments], Path.cwd(), env) as sandbox:
        child = subprocess.Popen(
            sandbox.command, env=env, pass_fds=sandbox.descriptors, start_new_session=True
        )

        def pass_on(number: int, frame: object) -> None:
            if not sandbox.signal(number):
                child.kill()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, pass_on)
        sandbox.started()
        code = child.wait()  # The runner has the deadline.
        for address in sandbox.refused():
            print(f"The sandbox refused a connection to {address}: see `sandbox.connect`.", file=sys.stderr)
    return code


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[3]))
    sys.exit(main(*sys.argv[1:]))
