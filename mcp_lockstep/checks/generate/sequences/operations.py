"""What a sequence may call: the allowed tools, and every prompt and resource."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import quote

from mcp_lockstep.cases.case import Kind, Step
from mcp_lockstep.cases.one_offs import words_of
from mcp_lockstep.cases.placeholders import PLACEHOLDER
from mcp_lockstep.contract.model import Contract, Entry, is_read_only

MOST_RESOURCES: Final = 10

_NOT_ALLOWED: Final = "not marked readOnlyHint, and real state is in reach"
_TASK_ONLY: Final = "can only be called as a task"
_READING: Final = {
    *("get", "list", "read", "search", "find", "show", "query", "describe", "count", "stats", "status"),
    *("open", "view", "fetch", "lookup", "log", "diff"),
}
_REMOVING: Final = frozenset(["delete", "remove", "clear", "reset", "drop", "purge", "cancel", "close"])
_VARIABLE: Final = re.compile(r"\{([+#./;?&]?)([^{}]*)\}")


@dataclass(frozen=True)
class Operation:
    kind: Kind
    name: str
    """The name of the tool or prompt, or the resource's URI or URI template."""
    schema: Any
    about: str = ""
    read_only: bool = True

    @property
    def reads(self) -> bool:
        """Whether the operation seems only to read. This guess decides no more than when to call it."""
        return self.read_only or not _READING.isdisjoint(words_of(self.name)[:2])

    @property
    def removes(self) -> bool:
        return not self.reads and not _REMOVING.isdisjoint(words_of(self.name))

    def step(self, arguments: Mapping[str, Any]) -> Step:
        if self.kind != "resource":
            return Step(self.kind, self.name, 0, arguments)

        def expanded(match: re.Match[str]) -> str:
            texts = {name: str(arguments[name]) for name in _variables(match.group())}
            texts = {
                name: text if PLACEHOLDER.fullmatch(text) else quote(text) for name, text in texts.items()
            }
            pairs = "&".join(f"{name}={text}" for name, text in texts.items())
            return match[1].strip("+") + (pairs if match[1] in ("?", "&", ";") else ",".join(texts.values()))

        return Step("resource", _VARIABLE.sub(expanded, self.name) if arguments else self.name, 0)


def why_left_out(tool: Entry, allowed: Collection[str]) -> str | None:
    if not is_read_only(tool) and tool.get("name") not in allowed:
        return _NOT_ALLOWED
    execution = tool.get("execution")
    return _TASK_ONLY if isinstance(execution, dict) and execution.get("taskSupport") == "required" else None


def operations_of(contract: Contract, allowed: Collection[str]) -> Iterator[Operation]:
    for name, tool in contract.by_key("tools").items():
        if not why_left_out(tool, allowed):
            about = f"{name} {tool.get('description', '')}"
            yield Operation("tool", name, tool.get("inputSchema", {}), about, is_read_only(tool))
    for name, prompt in contract.by_key("prompts").items():
        listed = prompt.get("arguments")
        arguments = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
        properties = {str(item.get("name")): str(item.get("description", "")) for item in arguments}
        required = [str(argument.get("name")) for argument in arguments if argument.get("required") is True]
        yield Operation("prompt", name, _texts(properties, required))
    for uri in list(contract.by_key("resources"))[:MOST_RESOURCES]:
        yield Operation("resource", uri, _texts({}, []))
    for template in contract.by_key("resourceTemplates"):
        names = _variables(template)
        yield Operation("resource", template, _texts(dict.fromkeys(names, ""), names))


def _texts(descriptions: Mapping[str, str], required: list[str]) -> dict[str, Any]:
    properties = {name: {"type": "string", "description": text} for name, text in descriptions.items()}
    return {"type": "object", "properties": properties, "required": required}


def _variables(template: str) -> list[str]:
    groups = (match[2].split(",") for match in _VARIABLE.finditer(template))
    return list(dict.fromkeys(re.sub(r"\*|:\d+", "", name) for group in groups for name in group))
