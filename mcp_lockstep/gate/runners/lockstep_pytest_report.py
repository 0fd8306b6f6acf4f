"""A pytest plugin that tells the gate what JUnit XML does not: an early end, and the deselected tests.

The gate copies it into a folder of its own, where it writes its report. It imports nothing of the engine.
"""

import json
from pathlib import Path
from typing import Any

import pytest

_report: dict[str, Any] = {"stopped": None, "deselected": []}


def pytest_deselected(items: list[pytest.Item]) -> None:
    _report["deselected"] += [item.name for item in items]


def pytest_keyboard_interrupt(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    """pytest calls this for `pytest.exit` too."""
    place = excinfo.traceback.filter(excinfo)[-1]
    _report["stopped"] = f"{Path(place.path).name}:{place.lineno + 1}: {excinfo.value}"


def pytest_unconfigure() -> None:
    Path(__file__).with_suffix(".json").write_text(json.dumps(_report), "utf-8")
