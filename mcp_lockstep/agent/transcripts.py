"""Saving all that was said in a scenario's runs."""

import hashlib
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.agent.runs import ScenarioRun, Series
from mcp_lockstep.files import write_atomically
from mcp_lockstep.secrets import mask_json, mask_name

_LONGEST_FILE_NAME: Final = 80


def save_transcript(folder: Path, series: Series, model: str) -> Path:
    """Write all runs of a series to one file, which replaces every run of an earlier command."""
    path = folder / _file_name(series.server) / f"{_file_name(series.scenario.name)}.json"
    transcript = {
        "scenario": series.scenario.name,
        "server": series.server,
        "era": series.era,
        "model": model,
        "runs": [_run_as_json(run) for run in series.runs],
    }
    write_atomically(path, json.dumps(mask_json(transcript), indent=2, ensure_ascii=False) + "\n")
    return path


def _run_as_json(run: ScenarioRun) -> dict[str, Any]:
    return {
        "passed": run.passed,
        **({"outage": f"the endpoint {run.outage}"} if run.outage else {}),
        "faults": [{"key": miss.key, "message": miss.sentence} for miss in run.misses],
        "tokens": asdict(run.trajectory.tokens),
        "calls": [
            {"step": call.step, "tool": call.tool, "arguments": call.arguments, "status": call.status}
            for call in run.trajectory.calls
        ],
        "messages": run.trajectory.messages,
    }


def _file_name(name: str) -> str:
    """A safe file name. If more than spaces had to change, a hash keeps it apart from similar names."""
    words = re.findall(r"[a-z0-9]+", mask_name(name).lower()[:_LONGEST_FILE_NAME])
    if " ".join(words) != name:
        words.append(hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6])
    return "-".join(words)
