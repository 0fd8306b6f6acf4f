"""Measures `mcp-lockstep compare`. docs/explanations/benchmarks.md has the method and the figures.

python -m benchmarks.compare releases | mutants [PREFIX...] | noise [SERVER...] | speed
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import psutil

from benchmarks.compare import public_servers
from mcp_lockstep import documents
from mcp_lockstep.config import load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.connections import connect
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.toolchain.installs import prepared

ROOT: Final = Path(__file__).parents[2]
TRACKER: Final = ROOT / "tests/compare/tracker_server.py"
SECONDS: Final = 3600
# The old release, the new one, and the tool and rule of each change between them.
RELEASES: Final = (
    (
        "filesystem-2026.7.10",
        "filesystem-2026.8.31",
        (
            ("move_file", "call-now-fails"),
            ("create_directory", "refusal-changed"),
            ("write_file", "effect-changed"),
        ),
    ),
    ("git-2025.11.25", "git-2025.12.18", (("git_diff", "call-now-fails"),)),
)
STEADY: Final = (
    "filesystem-2026.8.31",
    "memory",
    "sequential-thinking",
    "time",
    "git-2025.12.18",
)


@dataclass(frozen=True)
class Run:
    report: dict[str, Any]
    wall: float
    cpu: float
    """Of the command and the servers."""
    megabytes: float
    """The most that the command itself held."""

    @property
    def calls(self) -> int:
        return sum(each["calls"] for each in self.report["compared"][0]["tools"].values())


def lockstep(command: str, old: Server, new: Server, folder: Path, *options: str) -> Run:
    def entry(server: Server) -> dict[str, Any]:
        upstream = server.upstream and {"env": dict(server.upstream.env)}
        keys = {
            "command": server.command,
            "env": dict(server.env),
            "reset": server.reset,
            "upstream": upstream,
        }
        return {"cwd": str(server.cwd), **{key: value for key, value in keys.items() if value}}

    config, output = folder / "lockstep.yml", folder / "report.json"
    config.write_text(json.dumps({"version": 1, "servers": {"old": entry(old), "new": entry(new)}}))
    words = [sys.executable, "-m", "mcp_lockstep", command, f"--config={config}", "--format=json", *options]
    began, used, most = time.monotonic(), _cpu_seconds(), 0
    with (
        output.open("w") as file,
        psutil.Popen(words, cwd=ROOT, stdout=file, stderr=subprocess.DEVNULL) as child,
    ):
        while child.poll() is None and time.monotonic() < began + SECONDS:
            most = max(most, child.memory_info().rss)
            time.sleep(0.05)
        if child.poll() is None:
            child.terminate()
    return Run(json.loads(output.read_text()), time.monotonic() - began, _cpu_seconds() - used, most / 1e6)


def is_proven(finding: dict[str, Any], old: Server, new: Server, folder: Path) -> bool:
    """By `check`, which knows nothing of the comparison."""
    case = folder / "evidence.yml"
    case.write_text(finding.get("evidence", ""), "utf-8")
    run = lockstep("check", old, new, folder, "--only=cases", f"--cases={case}", f"--era={finding['era']}")
    failed = {
        each["server"] for each in run.report["findings"] if each.get("case") and each["level"] == "error"
    }
    return failed == {"new"}


def releases(folder: Path, args: argparse.Namespace) -> None:
    for before, after, changes in RELEASES:
        old, new = (public_servers.installed(name, args.servers) for name in (before, after))
        for seed in range(args.first_seed, args.first_seed + (args.seeds or 1)):
            run = lockstep("compare", old, new, folder, "--allow-all", f"--seed={seed}")
            found = {(each.get("tool"), each["rule"]): each for each in run.report["findings"]}
            print(f"{before} to {after}, seed {seed}: {run.calls} calls, {run.cpu:.0f} s of CPU")
            for change in dict.fromkeys([*changes, *found]):
                state = (
                    "MISSED"
                    if change not in found
                    else "proven"
                    if is_proven(found[change], old, new, folder)
                    else "UNPROVEN"
                )
                print(f"  {state:9}{' '.join(map(str, change))}{'' if change in changes else ' (further)'}")


def mutants(folder: Path, args: argparse.Namespace) -> None:
    proven = total = single = 0
    for name, old, new in _mutants(folder, args.names):
        run = lockstep("compare", old, new, folder, "--allow-all", f"--seed={args.first_seed}")
        findings = run.report["findings"]
        good = bool(findings) and all(is_proven(each, old, new, folder) for each in findings)
        proven, total, single = proven + good, total + 1, single + (len(findings) == 1)
        shown = ", ".join(f"{each['rule']} {each.get('tool', '')}" for each in findings)
        state = "proven" if good else "UNPROVEN" if findings else "MISSED"
        print(f"{state:9}{name:36}{run.cpu:5.1f} s  {shown}", flush=True)
    print(f"{proven} of {total} mutants were found and proven; {single} gave exactly one finding.")


def noise(folder: Path, args: argparse.Namespace) -> None:
    for name in args.names or STEADY:
        server = public_servers.installed(name, args.servers)
        seeds = range(args.first_seed, args.first_seed + (args.seeds or 20))
        options = ["--allow-all", *([f"--calls={args.calls}"] if args.calls else [])]
        options = options[1:] if name in public_servers.REACHES_OUT else options
        runs = [lockstep("compare", server, server, folder, *options, f"--seed={seed}") for seed in seeds]
        found = [
            (seed, each) for seed, run in zip(seeds, runs, strict=True) for each in run.report["findings"]
        ]
        print(
            f"{name}: {len(found)} findings over {len(runs)} seeds and {sum(run.calls for run in runs)} calls"
        )
        for seed, finding in found:
            print(f"  seed {seed}: {finding['rule']} {finding.get('tool')}: {finding['message']}", flush=True)


def speed(folder: Path, args: argparse.Namespace) -> None:
    old, new = (public_servers.installed(name, args.servers) for name in RELEASES[0][:2])
    starts = []
    for _ in range(9):
        began, used = time.monotonic(), _cpu_seconds() + time.process_time()
        with connect(new, "legacy", timeout=60):
            wall = time.monotonic() - began
        starts.append((wall, _cpu_seconds() + time.process_time() - used))
    wall, cpu = (statistics.median(each) for each in zip(*starts, strict=True))
    print(f"start-up: {wall:.2f} s, {cpu:.2f} s of CPU")
    usual = lockstep("compare", new, new, folder, "--allow-all")
    runs = {
        "against itself": usual,
        "read-only tools": lockstep("compare", new, new, folder),
        "two releases": lockstep("compare", old, new, folder, "--allow-all"),
    }
    for name, run in runs.items():
        print(f"{name}: {run.wall / wall:.0f} start-ups ({run.cpu / cpu:.0f} by CPU), {run.megabytes:.0f} MB")
    long = lockstep("compare", new, new, folder, "--allow-all", f"--calls={10 * usual.calls}")
    ratios = f"{long.wall / usual.wall:.1f} times the time ({long.cpu / usual.cpu:.1f} by CPU)"
    print(f"ten times the calls: {ratios}, {long.megabytes:.0f} MB")


def _mutants(folder: Path, prefixes: Sequence[str]) -> Iterator[tuple[str, Server, Server]]:
    config = load_config(ROOT / "lockstep.yml")
    for family, table in documents.read(Path(__file__).with_name("mutants.yml")).data.items():
        for name, (before, after) in table.items():
            if prefixes and not f"{family}:{name}".startswith(tuple(prefixes)):
                continue
            copy = folder / "mutant"
            shutil.rmtree(copy, ignore_errors=True)
            if family == "tracker":
                copy.mkdir()
                files = [Path(shutil.copy(TRACKER, copy))]
                old = Server("old", (sys.executable, "-S", TRACKER.name), TRACKER.parent)
            else:
                old = prepared(config.servers[family], config)
                shutil.copytree(old.cwd, copy, ignore=shutil.ignore_patterns("node_modules", ".*"))
                (copy / "node_modules").symlink_to(old.cwd / "node_modules")
                files = [each for each in (copy / "src").rglob("tools/*") if each.is_file()]
            [file] = (each for each in files if each.read_text("utf-8").count(before) == 1)
            file.write_text(file.read_text("utf-8").replace(before, after), "utf-8")
            yield (
                f"{family}:{name}",
                old,
                replace(old, cwd=copy, env={**old.env, "PYTHONPATH": str(copy / "src")}),
            )


def _cpu_seconds() -> float:
    """Of the children that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parts = {each.__name__: each for each in (releases, mutants, noise, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*")
    parser.add_argument(
        "--servers", type=Path, default=ROOT / ".lockstep/public", help="where to install them"
    )
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, help="how many")
    parser.add_argument("--calls", type=int, help="for each run of `noise`")
    args = parser.parse_args()
    with temporary_folder() as folder:
        parts[args.part](folder, args)


main()
