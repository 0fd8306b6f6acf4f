"""Writing a sequence down as a case file that needs no other file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import Capture, WithMode
from mcp_lockstep.cases.outcomes import Outcome, ProtocolError, Result
from mcp_lockstep.cases.upstream_script import ScriptedReply
from mcp_lockstep.checks.generate.sequences.sequence import Sequence, names_used
from mcp_lockstep.checks.generate.sequences.stored import content_of, contents
from mcp_lockstep.documents.yaml_writer import list_item

# A larger fixture, or one that is not text, is named under `copy`, by its path from the working folder.
LARGEST_INLINED: Final = 1 << 20


def case_text(name: str, sequence: Sequence, demands: Iterable[Mapping[str, Any]]) -> str:
    """The sequence as a case in YAML. `demands` holds each step's further keys, such as `expect`."""
    demands = list(demands)
    scripts = [list(map(_reply_entry, step.script)) for step in sequence.steps]
    used = names_used([demands, scripts]).union(*map(names_used, sequence.steps))
    steps = [
        {
            step.kind: step.target,
            "arguments": step.arguments,
            "upstream": script,
            **demand,
            "capture": {
                capture.name: _capture_entry(capture) for capture in step.captures if capture.name in used
            },
        }
        for step, script, demand in zip(sequence.steps, scripts, demands, strict=True)
    ]
    start = sequence.start
    entry = {"name": name, **_seed_keys(start.files), "env": start.env}
    return list_item(_without_empty({**entry, "steps": list(map(_without_empty, steps))})) + "\n"


def outcome_demand(outcome: Outcome) -> dict[str, Any]:
    """The step keys that expect no more than that the call ends as it did."""
    if isinstance(outcome, ProtocolError):
        key = "status" if "status" in outcome.error else "code"
        return {"expect": {"error": {key: outcome.error.get(key)}}}
    return (
        {"expect": {"isError": True}} if isinstance(outcome, Result) and outcome.value.get("isError") else {}
    )


def _seed_keys(files: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    keys: dict[str, dict[str, Any]] = {"copy": {}, "files": {}, "modes": {}}
    flat: dict[str, Any] = {}
    for name, content in files.items():
        if not isinstance(content, Path):
            flat[name] = content
        elif not _can_be_inlined(content):
            keys["copy"][name] = Path(os.path.relpath(content)).as_posix()
        elif content.is_dir():
            flat |= {f"{name}/{below}": seed for below, seed in contents(content).items()} or {f"{name}/": ""}
        else:
            flat[name] = content_of(content)
    for name, seed in flat.items():
        if not is_binary(seed):
            keys["files"][name] = seed.content if isinstance(seed, WithMode) else seed
            keys["modes"] |= {name: f"{seed.mode:03o}"} if isinstance(seed, WithMode) else {}
    return keys


def _can_be_inlined(fixture: Path) -> bool:
    files = [path for path in (fixture, *fixture.rglob("*")) if path.is_file()]
    is_small = sum(path.stat().st_size for path in files) <= LARGEST_INLINED
    return is_small and not any(is_binary(content_of(path)) for path in files)


def is_binary(seed: Any) -> bool:
    return isinstance(seed.content if isinstance(seed, WithMode) else seed, bytes)


def _without_empty(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value}


def _capture_entry(capture: Capture) -> Any:
    if capture.regex is None:
        return capture.path
    entry = {"regex": capture.regex} | ({} if capture.path == "text" else {"path": capture.path})
    return entry | ({} if capture.type == "string" else {"type": capture.type})


def _reply_entry(reply: ScriptedReply) -> dict[str, Any]:
    optional = _without_empty({"headers": reply.headers, "when": reply.when})
    return {"status": reply.status, "body": reply.body} | optional
