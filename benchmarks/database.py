"""The ticket server on the gate's PostgreSQL: the time of a reset, and of `compare` against that on SQLite.

Further arguments go to `compare`.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Final

import psycopg

from mcp_lockstep.config import load_config
from mcp_lockstep.launch import services
from mcp_lockstep.launch.cleanup import scratch_folder, temporary_folder
from mcp_lockstep.launch.state import environment

ROOT: Final = Path(__file__).parents[1]
TICKETS: Final = Path(__file__).with_name("tickets")
RESETS: Final = 100
ROUNDS: Final = 3
TIE_BREAK: Final = "ORDER BY priority, id"
STORES: Final = {"SQLite": "{scratch}/tickets.db", "PostgreSQL": "{services.db.url}"}


def write_sides(folder: Path, url: str) -> Path:
    """A lockstep.yml with the server, and a copy whose tie-break is reversed."""
    for side in ("old", "new"):
        shutil.copytree(TICKETS, folder / side)
    source = folder / "new/tickets.py"
    source.write_text(source.read_text().replace(TIE_BREAK, f"{TIE_BREAK} DESC"))
    server = {"command": [sys.executable, "tickets.py"], "env": {"DATABASE_URL": url}, "restart": False}
    settings = {"servers": {side: {**server, "cwd": side} for side in ("old", "new")}}
    database = {"services": {"db": {"use": "postgresql", "setup": "old/schema.sql"}}}
    (folder / "lockstep.yml").write_text(json.dumps(settings | (database if "services" in url else {})))
    return folder / "lockstep.yml"


def reset_seconds() -> list[float]:
    seconds = []
    with temporary_folder() as folder, scratch_folder() as scratch:
        server = load_config(write_sides(folder, STORES["PostgreSQL"])).servers["old"]
        with psycopg.connect(environment(server, scratch)["DATABASE_URL"], autocommit=True) as client:
            for _ in range(RESETS):
                client.execute("INSERT INTO tickets (title, priority) VALUES ('a', 1)")
                client.execute("INSERT INTO comments (ticket, body) VALUES (1, 'a')")
                began = time.perf_counter()
                services.reset(server, scratch)
                seconds.append(time.perf_counter() - began)
    services.stop_all()
    return seconds


def compare_seconds(store: str) -> float:
    with temporary_folder() as folder:
        config = write_sides(folder, STORES[store])
        compare = [sys.executable, "-m", "mcp_lockstep", "compare", f"--config={config}", "--hand-over"]
        began = time.perf_counter()
        done = subprocess.run([*compare, "--format=json", *sys.argv[1:]], cwd=ROOT, stdout=subprocess.PIPE)
        seconds = time.perf_counter() - began
    print(f"compare on {store}: {seconds:.1f} s")
    for finding in json.loads(done.stdout)["findings"]:
        print(f"  {finding['rule']}: {finding.get('tool')}: {finding['message']}")
    return seconds


def main() -> None:
    resets = reset_seconds()
    print(f"reset: {statistics.median(resets):.3f} s in the median of {RESETS}, {max(resets):.3f} s at most")
    rounds = [[*map(compare_seconds, STORES)] for _ in range(ROUNDS)]
    ratio = statistics.median(on_postgresql / on_sqlite for on_sqlite, on_postgresql in rounds)
    print(f"PostgreSQL takes {ratio:.2f} times as long, in the median of {ROUNDS} rounds")


if __name__ == "__main__":
    main()
