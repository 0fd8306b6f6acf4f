"""Carrying values from one step's answer into later steps, and from variables into a case."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.cases import portable_regex
from mcp_lockstep.cases.case import Capture, Case
from mcp_lockstep.cases.matchers import parsed, show
from mcp_lockstep.errors import InputError
from mcp_lockstep.secrets import register_variable

PLACEHOLDER: Final = re.compile(r"\{([A-Za-z_][A-Za-z0-9_]*)\}")
_WITH_DOLLAR: Final = re.compile(rf"(\$?){PLACEHOLDER.pattern}")


def variable_values(case: Case, server_env: Mapping[str, str]) -> dict[str, str]:
    """The case's variables, each under `$NAME`: from the server's `env`, or else from our environment."""
    values = {}
    for name in case.variables:
        written = case.env.get(name, server_env.get(name))
        value = os.environ.get(name, "") if written is None or "${" in written else written
        if not value.strip():
            raise InputError(f"{case.file}:{case.line}: the case needs the variable {name}, which is not set")
        register_variable(name, value)
        values[f"${name}"] = value.strip()
    return values


def with_variables(case: Case, server_env: Mapping[str, str]) -> Case:
    """The case with its variables filled into its calls, for a sequence that starts from it."""
    values = variable_values(case, server_env)
    steps = (
        replace(step, target=fill_text(step.target, values), arguments=fill(step.arguments, values))
        for step in case.steps
    )
    return replace(case, steps=tuple(steps)) if values else case


def captured(capture: Capture, answer: Mapping[str, Any]) -> Any:
    """The value that a capture takes from an answer. Raises a ValueError that says why there is none."""
    value: Any = answer
    for part in re.findall(r"[^.\[\]]+", capture.path):
        if isinstance(value, dict) and part in value:
            value = value[part]
        elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, str) and part == "json":
            try:
                value = parsed(value)
            except ValueError:
                raise ValueError(f"{show(value)} is not text that holds JSON") from None
        else:
            raise ValueError(f"{capture.path} is missing: there is no {show(part)} in {show(value)}")
    if capture.regex is None:
        return value
    match = portable_regex.search(capture.regex, value) if isinstance(value, str) else None
    found = match.group(min(1, match.re.groups)) if match else None
    if found is None:
        raise ValueError(f"{show(capture.regex)} finds nothing in {show(value)}")
    if capture.type == "number" and not re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", found):
        raise ValueError(f"{show(found)} is no number")
    return json.loads(found) if capture.type == "number" else found


def fill(template: Any, values: Mapping[str, Any], *, expectation: bool = False) -> Any:
    """Replace each known `{name}`. One that is a whole string keeps its value's type."""
    if isinstance(template, list):
        return [fill(item, values, expectation=expectation) for item in template]
    if isinstance(template, Mapping):
        return {
            fill_text(key, values): fill_text(item, values, literal=True)
            if expectation and key == "regex" and isinstance(item, str)
            else fill(item, values, expectation=expectation)
            for key, item in template.items()
        }
    if not isinstance(template, str):
        return template
    whole = PLACEHOLDER.fullmatch(template)
    return values[whole[1]] if whole and whole[1] in values else fill_text(template, values)


def fill_text(template: str, values: Mapping[str, Any], *, literal: bool = False) -> str:
    """Fill in a text. With `literal`, the template is a regex in which each value matches only itself."""

    def spelt(match: re.Match[str]) -> str:
        dollar, name = ("", f"${match[2]}") if match[1] and f"${match[2]}" in values else match.groups()
        if name not in values:
            return match[0]
        value = values[name]
        text = (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        )
        return dollar + (portable_regex.escape(text) if literal else text)

    return _WITH_DOLLAR.sub(spelt, template)
