"""A pytest plugin that masks the reports of all tests, and strips control codes, before they are printed.

What bypasses pytest's reports (`-s`, live logging) is filtered only when test.sh runs pytest.
"""

import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any, TypeVar

import pytest

from mcp_lockstep.reports.sanitizing import sanitize
from mcp_lockstep.suites.server_in_era import register_secrets_near

_Report = TypeVar("_Report", pytest.TestReport, pytest.CollectReport)


def pytest_configure(config: pytest.Config) -> None:
    for folder in {config.rootpath, Path.cwd()}:
        register_secrets_near(folder)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return _inert_report((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    return _inert_report((yield))


@pytest.hookimpl(tryfirst=True)
def pytest_warning_recorded(warning_message: warnings.WarningMessage) -> None:
    warning_message.message = sanitize(str(warning_message.message))


def _inert_report(report: _Report) -> _Report:
    for field in ("longrepr", "sections", "user_properties", "wasxfail"):
        if hasattr(report, field):
            setattr(report, field, _inert_tree(getattr(report, field), set()))
    return report


def _inert_tree(node: Any, seen: set[int]) -> Any:
    """pytest keeps a traceback as a tree of its own objects, which are changed in place."""
    if isinstance(node, str):
        return sanitize(node)
    if type(node) in (list, tuple):
        return type(node)(_inert_tree(child, seen) for child in node)
    if hasattr(node, "toterminal") and id(node) not in seen:
        seen.add(id(node))
        for field, value in vars(node).items():
            if field not in ("path", "style", "sep"):
                vars(node)[field] = _inert_tree(value, seen)
    return node
