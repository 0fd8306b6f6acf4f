"""Time and peak memory of `mcp-lockstep diff` on 100 and on 1,000 tools.

    bash test.sh nox -s benchmark -- diff

Each figure is the best of three runs of the whole command, start-up included. Needs a POSIX system.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random
from typing import Any

Schema = dict[str, Any]

SIZES = (100, 1000)
# The share of tools that are edited, and whether all are also written as another generator would.
SCENARIOS = {
    "unchanged": (0.0, False),
    "a release: 1 tool in 10 edited": (0.1, False),
    "a new SDK: every tool respelled": (0.0, True),
    "the worst: every tool edited": (1.0, False),
}


def tool(number: int, *, zod: bool) -> Schema:
    """Three to nine arguments and an output schema, as pydantic or zod would write them. No two are alike."""
    random = Random(number)

    def described(schema: Schema, name: str) -> Schema:
        return (
            schema
            | {"description": f"The {name} of record {number}."}
            | ({} if zod else {"title": name.title()})
        )

    def record(fields: Schema, *required: str) -> Schema:
        properties = {name: described(schema, name) for name, schema in fields.items()}
        return {"type": "object", "properties": properties, "required": list(required)}

    text: Schema = {"type": "string"}
    condition = record(
        {
            f"field_{number}": text,
            "op": {"enum": ["eq", "lt", "gt"]},
            "value": {"type": ["string", "number"]},
        },
        "op",
    )
    optional = {
        "filters": {"type": "array", "items": condition if zod else {"$ref": "#/$defs/Condition"}},
        "cursor": {"type": ["string", "null"]}
        if zod
        else {"anyOf": [text, {"type": "null"}], "default": None},
        "offset": {"type": "integer", "minimum": 0} | ({"maximum": 2**53 - 1} if zod else {}),
        "labels": {"type": "object", "additionalProperties": text} | ({"propertyNames": text} if zod else {}),
        "since": text | {"format": "date-time"},
        "slug": text | {"pattern": "^[a-z0-9-]+$"},
    }
    arguments = {
        f"query_{number}": text | {"maxLength": 200},
        "limit": {"type": "integer", "minimum": 1, "maximum": 100 + number, "default": 10},
        "order": text | {"enum": ["newest", "oldest", f"rank_{number}"]},
    } | dict(random.sample(sorted(optional.items()), random.randint(0, 6)))
    stamp = (
        {"$schema": "http://json-schema.org/draft-07/schema#"} if zod else {"$defs": {"Condition": condition}}
    )
    hit = record(
        {f"id_{number}": text, "state": {"enum": ["open", "done"]}, "score": {"type": "number"}}, "state"
    )
    return {
        "name": f"search_records_{number}",
        "description": f"Search the records of kind {number}. Returns one page of matches, the best first.",
        "inputSchema": record(arguments, f"query_{number}") | stamp,
        "outputSchema": record(
            {"hits": {"type": "array", "items": hit}, "total": {"type": "integer"}}, "hits"
        ),
        "annotations": {"readOnlyHint": True},
    }


def edit(tool: Schema, turn: int) -> None:
    arguments = tool["inputSchema"]["properties"]
    match turn % 6:
        case 0:
            arguments["limit"]["maximum"] = 50
        case 1:
            arguments["order"]["enum"].pop()
        case 2:
            arguments["verbose"] = {"type": "boolean"}
        case 3:
            arguments["page_size"] = arguments.pop("limit")
        case 4:
            arguments["order"]["description"] = "How to sort."
        case 5:
            tool["outputSchema"]["properties"]["hits"]["items"]["properties"]["state"]["enum"].append("held")


def write(path: Path, size: int, share: float, zod: bool) -> str:
    tools = [tool(number, zod=zod) for number in range(size)]
    for turn, each in enumerate(tools[: round(size * share)]):
        edit(each, turn)
    path.write_text(json.dumps({"tools": tools}, indent=2))
    return str(path)


def run(old: str, new: str) -> tuple[float, float, float, int]:
    """Seconds on the clock and on the processor, peak megabytes, and the number of findings."""
    command = [sys.executable, "-m", "mcp_lockstep", "diff", old, new, "--format", "json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        report = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes, len(report["findings"])


def main() -> None:
    print(f"{'scenario':34}{'tools':>6}{'seconds':>9}{'CPU':>7}{'MB':>6}{'findings':>10}{'CPU ratio':>11}")
    with tempfile.TemporaryDirectory() as folder:
        for name, (share, zod) in SCENARIOS.items():
            baseline = None
            for size in SIZES:
                old = write(Path(folder, "old.json"), size, 0, False)
                new = write(Path(folder, "new.json"), size, share, zod)
                seconds, processor, megabytes, findings = min(run(old, new) for _ in range(3))
                baseline = baseline or processor
                figures = (
                    f"{seconds:9.2f}{processor:7.2f}{megabytes:6.0f}{findings:10}{processor / baseline:11.1f}"
                )
                print(f"{name:34}{size:6}{figures}")


if __name__ == "__main__":
    main()
