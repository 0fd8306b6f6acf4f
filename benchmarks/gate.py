"""The gate of a default generated repo beside the plain script in baseline/, as ratios within one run.

`bash test.sh nox -s benchmark -- gate [growth | first-run] [ROUNDS]`. Each command is warmed once; then the
commands take turns, and the median is reported.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import copier
import psutil

ROOT = Path(__file__).parent.parent
Command = tuple[Path, Sequence[str]]
# Set by the Nox session around this script; the baseline must not profit from them.
OUTER = ("NODE_COMPILE_CACHE", "MCP_LOCKSTEP_NODE", "MCP_LOCKSTEP_PYTHON")
START_UP = """
import json, subprocess
hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}) + "\\n"
assert "result" in subprocess.check_output(["node", "typescript/src/main.ts"], input=line, text=True)
"""


def busy_seconds() -> float:
    """Of the whole machine, since a process that ends with its sandbox is counted for no parent."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def timed(folder: Path, command: Sequence[str]) -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(OUTER)}
    began, used = time.perf_counter(), busy_seconds()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began, busy_seconds() - used


def compare(commands: Mapping[str, Command], rounds: int) -> None:
    """Print each command's time, and its ratio to that of the first."""
    runs = [[timed(*command) for command in commands.values()] for _ in range(rounds + 1)][1:]
    clock, processor = (
        [statistics.median(run[part] for run in each) for each in zip(*runs, strict=True)] for part in (0, 1)
    )
    print(f"\n{'':44}{'clock':>8}{'CPU':>9}{'ratio':>8}")
    for name, seconds, used in zip(commands, clock, processor, strict=True):
        print(f"{name:44}{seconds:7.2f}s{used:8.2f}s{seconds / clock[0]:8.2f}", flush=True)


def with_cases(repo: Path, count: int) -> Command:
    copy = Path(
        shutil.copytree(
            repo, repo.with_name(f"{count} cases"), ignore=shutil.ignore_patterns(".lockstep", "node_modules")
        )
    )
    shutil.rmtree(copy / "contract/cases")
    (copy / "contract/cases").mkdir()
    cases = [
        {
            "name": f"page {number} can be found",
            "steps": [
                {
                    "tool": "save_bookmark",
                    "arguments": {"url": f"https://example.com/{number}", "title": "Page"},
                },
                {
                    "tool": "search_bookmarks",
                    "arguments": {"query": "page"},
                    "expect": {"text": {"contains": f"/{number}"}},
                },
            ],
        }
        for number in range(count)
    ]
    (copy / "contract/cases/many.json").write_text(json.dumps(cases))
    return copy, ["bash", "test.sh", "tests", "typescript", "transport"]


def with_tools(folder: Path, tools: int) -> Command:
    """The minimal start in Python and TypeScript, with so many tools and ten cases for each."""
    repo = folder / f"{tools} tools"
    copier.run_copy(str(ROOT), repo, {"example": "minimal"}, defaults=True, quiet=True, vcs_ref="HEAD")
    loops = {
        "python/src/my_server/tools/greet.py": [
            ("(server: MCPServer)", "(server: MCPServer, number: int)"),
            ("tool(", 'tool(name=f"greet_{number}", '),
        ],
        "python/src/my_server/server.py": [
            ("greet.register(server)", f"for n in range({tools}):\n        greet.register(server, n)")
        ],
        "typescript/src/tools/greet.ts": [
            ("server: McpServer", "server: McpServer, n: number"),
            ('"greet",\n', "`greet_${n}`,\n"),
        ],
        "typescript/src/server.ts": [
            ("registerGreet(server)", f"for (let n = 0; n < {tools}; n++) registerGreet(server, n)")
        ],
    }
    for name, edits in loops.items():
        for old, new in edits:
            (repo / name).write_text((repo / name).read_text().replace(old, new))
    cases = [
        {"tool": f"greet_{n // 10}", "arguments": {"name": f"n{n}"}, "expect": {"text": f"Hello, n{n}!"}}
        | ({"tags": ["smoke"]} if n < 2 else {})
        for n in range(10 * tools)
    ]
    (repo / "contract/cases/greet.yml").write_text(json.dumps(cases, indent=1))
    timed(repo, ["bash", "test.sh", "format"])
    timed(repo, ["bash", "test.sh", "mcp-lockstep", "approve", "--reason=Many tools"])
    return repo, ["bash", "test.sh"]


def growth(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {f"{n} tools, {10 * n} cases": with_tools(Path(scratch), n) for n in (10, 100)}
        compare(sizes, rounds)


def first_run(rounds: int) -> None:
    """With nothing in the caches of the gate, pip, uv or npm. The downloads depend on the network."""
    with tempfile.TemporaryDirectory() as scratch:
        repo, caches = Path(scratch, "repo"), Path(scratch, "caches")
        copier.run_copy(str(ROOT), repo, defaults=True, quiet=True, vcs_ref="HEAD")
        names = ("MCP_LOCKSTEP_CACHE", "PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache")
        os.environ |= {name: str(caches / name) for name in names}
        print("the first run: {:.0f} s, {:.0f} s of CPU".format(*timed(repo, ["bash", "test.sh"])))
        compare({"later runs": (repo, ["bash", "test.sh"])}, rounds)


def beside_baseline(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        repo, plain = Path(scratch, "gate"), Path(scratch, "plain")
        copier.run_copy(str(ROOT), repo, defaults=True, quiet=True, vcs_ref="HEAD")
        shutil.copytree(repo, plain)
        compare(
            {
                "baseline": (plain, ["bash", str(ROOT / "benchmarks/baseline/run.sh")]),
                "bash test.sh tests typescript inspector": (
                    repo,
                    ["bash", "test.sh", "tests", "typescript", "inspector"],
                ),
                "bash test.sh": (repo, ["bash", "test.sh"]),
            },
            rounds,
        )
        # As an installed copy is: compiled.
        timed(repo, [sys.executable, "-m", "compileall", "-q", "mcp_lockstep"])
        check = ["check", "--only=contract", "--contract=contract/tools.contract.json"]
        compare(
            {
                "the Node server starts, answers and exits": (repo, [sys.executable, "-S", "-c", START_UP]),
                "check --only contract, both eras": (
                    repo,
                    [sys.executable, "-m", "mcp_lockstep", *check, "--", "node", "typescript/src/main.ts"],
                ),
            },
            5 * rounds,
        )
        compare({f"{count} cases in three runners": with_cases(repo, count) for count in (20, 200)}, rounds)


if __name__ == "__main__":
    parts = {"growth": growth, "first-run": first_run}
    count = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 3)
    next((parts[word] for word in sys.argv[1:] if not word.isdecimal()), beside_baseline)(count)
