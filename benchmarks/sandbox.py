"""What the sandbox adds to a server's start and end, as a difference and a ratio within one run."""

import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.cleanup import scratch_folder
from mcp_lockstep.launch.launcher import Launcher
from mcp_lockstep.launch.process import Process, inherited
from mcp_lockstep.launch.sandbox.policy import containment_of, for_made_up_calls

ROOT: Final = Path(__file__).parents[1]
RUNS: Final = 30
COMMAND: Final = (sys.executable, "-c", "")


def seconds_of(server: Server, scratch: Path, *, as_suite: bool) -> float:
    began = time.perf_counter()
    with (
        Launcher(server, scratch) as launcher,
        Child([*launcher.words, *COMMAND], cwd=server.cwd, env=inherited())
        if as_suite
        else Process(server, COMMAND, {"scratch": str(scratch)}) as process,
    ):
        if not process.wait(30) or process.exit_code:
            sys.exit(process.log())
    return time.perf_counter() - began


def main() -> None:
    server = Server("empty", COMMAND, ROOT / "python")
    began = time.perf_counter()
    if containment_of(server).walls is None:
        sys.exit(f"there is no sandbox, since {containment_of(server).cause}")
    print(f"proving it, once for each run: {time.perf_counter() - began:.3f} s")
    ways = {
        "no sandbox": (replace(server, sandbox=None), False),
        "open network": (server, False),
        "closed network, empty HOME": (for_made_up_calls(server), False),
        "started by a suite": (server, True),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    with scratch_folder() as scratch:
        for _ in range(RUNS):
            for name, (way, as_suite) in ways.items():
                times[name].append(seconds_of(way, scratch, as_suite=as_suite))
    bare = statistics.median(times["no sandbox"])
    for name, seconds in times.items():
        median = statistics.median(seconds)
        print(f"{name}: {median:.3f} s, {median - bare:+.3f} s, {median / bare:.1f}x")


if __name__ == "__main__":
    main()
