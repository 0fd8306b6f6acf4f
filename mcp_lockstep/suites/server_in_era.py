"""One server in one era, as a suite sees it: the cases that the suite runs there, and running one.

Only `contract.diff` compares in depth, and it needs libraries that a server's own tests do not have.

run = CaseRun(case, cell, backends)
while request := run.next_request():
    run.require_listed(names)
    outcome = send(request.method, request.params)
    while not run.judge(outcome, notifications):
        sleep(GLANCE_SECONDS)
"""

import json
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Final, Literal
from urllib.parse import unquote

from mcp_lockstep import secrets
from mcp_lockstep.cases.case import RECORDED, ROOTS_SECONDS, SETTLE_SECONDS, Case, observed
from mcp_lockstep.cases.matchers import differences
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome
from mcp_lockstep.cases.playback import Playback, StepRequest, unlisted
from mcp_lockstep.config import Config, find_config, load_config, nearest_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract, refuse_unknown_tools
from mcp_lockstep.contract.model import NOUNS, SUBJECTS, Contract, Entry, is_read_only, key_of
from mcp_lockstep.documents import display
from mcp_lockstep.driver.permission import server_for
from mcp_lockstep.eras import REVISIONS, Era, selected_eras
from mcp_lockstep.errors import InputError, LockstepError, ServerError
from mcp_lockstep.findings import OUTLINE_DIFFERS, OUTPUT, SUITE_CASE_FAILED, SUITE_FINDINGS_VARIABLE, Finding
from mcp_lockstep.launch.fakes import names_fake
from mcp_lockstep.launch.sandbox.policy import containment_of
from mcp_lockstep.reports.sanitizing import sanitize
from mcp_lockstep.suites.backends import Backends

ADVICE: Final = "Mend the server, or if it is right, run `mcp-lockstep approve`."

_TYPES: Final = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ANY: Final = frozenset(_TYPES.values())


@dataclass(frozen=True)
class _Outline:
    facts: Mapping[str, Any] = field(default_factory=dict)
    parts: Mapping[str, "_Outline"] = field(default_factory=dict)


def pinned_lists(contract: Contract) -> list[str]:
    """The lists to ask a server for. Some forms of the contract cannot hold any but tools."""
    return [kind for kind, entries in contract.lists().items() if entries or kind == "tools"]


def outline_differences(
    contract: Contract, listed: Mapping[str, Sequence[Entry]], offered: Callable[[str, str], bool]
) -> list[str]:
    """How lists differ from the contract in names, required fields, types and descriptions.

    The contract demands only what is `offered`, by key and subject.
    """
    differences: list[str] = []
    for kind, entries in listed.items():
        short = contract.short if kind == "tools" else frozenset()
        pinned = {
            f"{NOUNS[kind]} {key}": _outline(entry, short=key in short)
            for key, entry in contract.by_key(kind).items()
            if offered(key, SUBJECTS[kind])
        }
        served = {}
        for entry in entries:
            key = key_of(kind, entry)
            label = f"{NOUNS[kind]} {key}"
            if label in served:
                differences.append(f"{label}: listed twice by the server")
            served[label] = _outline(entry, short=key in short)
        differences += _compare(_Outline(parts=pinned), _Outline(parts=served), "")
    return differences


def _compare(pinned: _Outline, served: _Outline, place: str) -> Iterator[str]:
    for fact, value in pinned.facts.items():
        if value != served.facts[fact]:
            old, new = (json.dumps(side, ensure_ascii=False) for side in (value, served.facts[fact]))
            yield f"{place}{fact} is {old} in the contract, {new} on the server"
    for label in sorted({*pinned.parts, *served.parts}):
        if label not in served.parts:
            yield f"{place}{label}: in the contract, not on the server"
        elif label not in pinned.parts:
            yield f"{place}{label}: on the server, not in the contract"
        else:
            yield from _compare(pinned.parts[label], served.parts[label], f"{place}{label}: ")


def _outline(entry: Entry, *, short: bool) -> _Outline:
    parts = _fields("argument", entry.get("inputSchema"), described=not short)
    if short:
        return _Outline(parts=parts)
    parts |= _fields("output field", entry.get("outputSchema"), described=True)
    for argument in _list(entry.get("arguments")):
        if isinstance(argument, dict):
            facts = {"required": bool(argument.get("required")), "description": _description([argument])}
            parts[f"argument {argument.get('name')}"] = _Outline(facts)
    return _Outline({"description": _description([entry])}, parts)


def _fields(noun: str, root: Any, *, described: bool) -> dict[str, _Outline]:
    layers = list(_layers(root, root, ("allOf",)))
    required = [name for layer in layers for name in _list(layer.get("required"))]
    declared: dict[str, list[Any]] = {str(name): [] for name in required}
    for layer in layers:
        if isinstance(layer.get("properties"), dict):
            for name, schema in layer["properties"].items():
                declared.setdefault(name, []).append(schema)
    fields = {}
    for name, schemas in declared.items():
        schema = {"allOf": schemas}
        facts: dict[str, Any] = {"required": name in required, "type": _spell(_types(schema, root, {}))}
        if described:
            facts["description"] = _description(list(_layers(schema, root, ("allOf", "anyOf", "oneOf"))))
        fields[f"{noun} {name}"] = _Outline(facts)
    return fields


def _layers(schema: Any, root: Any, keywords: Sequence[str]) -> Iterator[Entry]:
    """A schema, then once each those that it reaches through references and these keywords."""
    queue, seen = [schema], set()
    for layer in queue:
        if isinstance(layer, dict) and id(layer) not in seen:
            seen.add(id(layer))
            yield layer
            queue += [_target(layer, root), *(part for word in keywords for part in _list(layer.get(word)))]


def _types(schema: Any, root: Any, known: dict[int, frozenset[str]]) -> frozenset[str]:
    if not isinstance(schema, dict):
        return frozenset() if schema is False else _ANY
    if id(schema) not in known:
        known[id(schema)] = _ANY  # What a reference back to this schema sees.
        types = _own_types(schema)
        for part in (_target(schema, root), *_list(schema.get("allOf"))):
            types &= _types(part, root, known)
        for branches in filter(None, (_list(schema.get("anyOf")), _list(schema.get("oneOf")))):
            types &= {name for branch in branches for name in _types(branch, root, known)}
        known[id(schema)] = types
    return known[id(schema)]


def _own_types(schema: Entry) -> frozenset[str]:
    if "type" in schema:
        names = set(map(str, _list(schema["type"]) or [schema["type"]]))
    elif values := [schema["const"]] if "const" in schema else _list(schema.get("enum")):
        whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
        names = {_TYPES[type(value)] for value in whole}
    else:
        return _ANY
    return frozenset(names | {"integer"} if "number" in names else names)


def _spell(types: frozenset[str]) -> str:
    names = types - {"integer"} if "number" in types else types
    return "any" if types == _ANY else " or ".join(sorted(names))


def _target(schema: Entry, root: Any) -> Any:
    reference = schema.get("$ref")
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    for part in unquote(reference).split("/")[1:]:
        members = {str(index): item for index, item in enumerate(root)} if isinstance(root, list) else root
        root = members.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
    return root


def _description(layers: Sequence[Entry]) -> str:
    """The first description, without its spacing: Python versions indent a docstring differently."""
    return " ".join(str(next(filter(None, (layer.get("description") for layer in layers)), "")).split())


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


Sandboxing = Literal["closed", "open", "none", "bare"]
"""The tightest sandbox that a suite can give a case, by its network. A `bare` suite runs without the gate."""


@dataclass(frozen=True)
class ServerInEra:
    config: Config
    server: Server
    era: Era
    sandbox: Sandboxing

    def why_skipped(self, case: Case) -> str | None:
        """Why a suite must not make the case's calls, if they could reach a real service or real data."""
        server, is_closed = self.server, self.sandbox == "closed"
        if (server.upstream or case.uses_upstream) and not (
            is_closed or names_fake(replace(server, http=None))
        ):
            return "its requests would reach the real service: use `bash test.sh` on Linux, or `upstream.env`"
        if server.declares_state or server.sandbox is None or not self._may_write(case):
            return None
        if self.sandbox == "bare":
            return "it may write, and only the gate runs this suite in a sandbox: use `bash test.sh`"
        if RECORDED in case.tags and (not is_closed or server.sandbox.connect):
            return "its recorded writes are left to `mcp-lockstep check`, which closes the network for them"
        return None

    def server_for(self, case: Case | None) -> Server:
        """The server as it is started for a case that is not skipped."""
        return (case and server_for(case, self.server, self._tools)) or self.server

    @cached_property
    def _tools(self) -> Mapping[str, Entry]:
        return load_contract(self.config.contract).by_key("tools") if self.config.contract.exists() else {}

    def _may_write(self, case: Case) -> bool:
        return case.may_write(lambda name: is_read_only(self._tools.get(name, {})))

    def require_era(self, revisions: Sequence[str]) -> None:
        if not set(revisions) & set(REVISIONS[self.era]):
            spoken = ", ".join(revisions) or "no revision"
            raise ServerError(f"{self.server.name} was asked for the {self.era} era, but speaks {spoken}")

    def require_contract(self, contract: Contract, listed: Mapping[str, Sequence[Entry]]) -> None:
        refuse_unknown_tools(self.config, [contract])
        if contract.pinned:
            listed = {"tools": [tool for tool in listed["tools"] if key_of("tools", tool) in contract.pinned]}
        offered = partial(self.config.offers, self.server.name)
        if differences := outline_differences(contract, listed, offered):
            heading = f"{self.server.name} ({self.era}) differs from {display(self.config.contract)}"
            changed = _changed_tools(contract, listed.get("tools", ()))
            broken = tuple(name for name in changed if offered(name, "tool"))
            tell_gate(Finding(OUTLINE_DIFFERS, "error", heading, shows_in=broken))
            raise LockstepError("\n  ".join([heading, *differences]) + f"\n{ADVICE}")


def tell_gate(finding: Finding) -> None:
    """Give test.sh a warning, or the facts of a failure, whose text starts with the finding's message."""
    if name := os.environ.get(SUITE_FINDINGS_VARIABLE):
        with suppress(OSError), Path(name).open("a", encoding="utf-8") as file:
            print(json.dumps(replace(finding, message=sanitize(finding.message)).as_json()), file=file)


def _changed_tools(contract: Contract, listed: Sequence[Entry]) -> Iterator[str]:
    """The tools that are gone, or whose fields differ in more than their descriptions."""
    served = {key_of("tools", tool): tool for tool in listed}
    for name, tool in contract.by_key("tools").items():
        sides = ("inputSchema",) if name in contract.short else ("inputSchema", "outputSchema")
        if name not in served or any(
            _fields(side, tool.get(side), described=False)
            != _fields(side, served[name].get(side), described=False)
            for side in sides
        ):
            yield name


def sandboxing_of(server: Server) -> Sandboxing:
    """What a server gets where the engine starts it, and so can close its network for a case."""
    return "closed" if containment_of(server).walls else "none"


def servers_in(folder: Path) -> tuple[Config, list[Server]]:
    """The nearest lockstep.yml, and those of its servers that have the folder as their `cwd`."""
    config = nearest_config(folder.resolve())
    return config, [server for server in config.servers.values() if server.cwd.resolve() == folder.resolve()]


def cells_of(
    config: Config, servers: Sequence[Server], sandbox: Sandboxing | None = None
) -> list[ServerInEra]:
    """Each server in each of its eras. `sandbox` is given for servers that the engine does not start."""
    for server in servers:
        secrets.register_server(server)
        if not server.eras:
            raise InputError(
                f"{config.file}: declare the eras of {server.name}, as in `eras: [legacy, modern]`"
            )
    eras = selected_eras(list(dict.fromkeys(era for server in servers for era in server.eras)))
    return [
        ServerInEra(config.for_server(server), server, era, sandbox or sandboxing_of(server))
        for server in servers
        for era in eras
        if era in server.eras
    ]


def register_secrets_near(folder: Path) -> None:
    """Have the secrets of the nearest lockstep.yml masked, even if it is broken: its tests report that."""
    file = None
    try:
        if file := find_config(folder):
            config = load_config(file)
            secrets.register_config(config)
            for server in config.servers.values():
                secrets.register_server(server)
    except LockstepError:
        if file and file.is_file():
            secrets.register_variables(file.read_text("utf-8", errors="replace"))


def choose_cases(
    cell: ServerInEra, loaded: Sequence[Case], tag: str | None = None
) -> tuple[list[Case], list[str]]:
    """The cases that a suite runs, and notes on those that it leaves. Only the Inspector goes by a `tag`."""
    tagged = [case for case in loaded if tag is None or tag in case.tags]
    cases = [case for case in tagged if not case.left_to_check]
    notes = [f"Cases left to `mcp-lockstep check`: {len(tagged) - len(cases)}"] if cases != tagged else []
    if tag and (names := "; ".join(case.name for case in cases if case.converses)):
        notes.append(f"The Inspector's CLI cannot ask, listen or complete, so it leaves these cases: {names}")
        cases = [case for case in cases if not case.converses]
    applying = [case for case in cases if case.applies(cell.server.name, cell.era, cell.config.offers)]
    if not applying:
        path, where = display(cell.config.cases), f"{cell.server.name} in the {cell.era} era"
        if tag is None:
            raise InputError(f"{path}: no case applies to {where}")
        notes.append(f"warning {path}: no case with `tags: [{tag}]` applies to {where}")
        tell_gate(Finding(OUTPUT, "warning", notes[-1]))
    return applying, notes


class CaseRun:
    """One run of a case. Its methods raise LockstepError at the first step that does not go as expected."""

    def __init__(self, case: Case, cell: ServerInEra, backends: Backends) -> None:
        self._cell, self._backends = cell, backends
        self._playback = Playback(
            case,
            cell.server.name,
            cell.era,
            backends.scratch,
            env=backends.server.env,
            upstream=backends.upstream_url,
        )
        self.capabilities, self.questions = self._playback.capabilities, self._playback.questions
        self._request: StepRequest | None = None
        self._answered_at: float | None = None
        self._judged = False

    def next_request(self) -> StepRequest | None:
        """The request to send, or None once the case has passed. The upstream is ready for it."""
        self._request, self._answered_at, self._judged = self._playback.next_request(), None, False
        if self._request and self._request.script:
            self._backends.script(self._request.script)
        return self._request

    def require_listed(self, names: Collection[str]) -> None:
        """Fail unless the step's tool or prompt is among those that the server lists."""
        assert self._request
        step = self._request.step
        if why := unlisted(step, self._cell.server.name, self._cell.era, names):
            raise self._failure(f"{self._request.case.file}:{step.line}: {why}")

    def judge(self, outcome: Outcome, heard: Iterable[Mapping[str, Any]] = ()) -> bool:
        """Whether the step has passed. False means that something may still come: ask again in a moment."""
        assert self._request
        self._answered_at = self._answered_at or time.monotonic()
        waited, expected = time.monotonic() - self._answered_at, self._request.observe
        if not self._judged:
            may_ask = self._cell.era == "legacy" and not isinstance(outcome, NoAnswer)
            if may_ask and self.questions.awaits_roots and waited < ROOTS_SECONDS:
                return False
            if found := self._playback.take(outcome):
                raise self._failure(self._request.report(found))
            self._judged = True
            return not expected
        view = observed(expected, self._backends.scratch, heard) | self._backends.observed()
        if (found := differences(expected, view)) and waited > SETTLE_SECONDS:
            raise self._failure(self._request.report([f"observe.{difference}" for difference in found]))
        return not found

    def _failure(self, message: str) -> LockstepError:
        assert self._request
        case, step = self._request.case, self._request.step
        tool = step.target if step.subject == "tool" else None
        tell_gate(Finding(SUITE_CASE_FAILED, "error", f"{case.file}:{step.line}: ", tool=tool))
        return LockstepError(message)
