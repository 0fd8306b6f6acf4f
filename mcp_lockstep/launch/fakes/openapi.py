"""An OpenAPI document as the fake upstream: reading it, and finding and judging each request in it."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Final
from urllib.parse import unquote, urlsplit

from mcp_lockstep import documents
from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.documents import Document, Mistakes, Pointer, spell
from mcp_lockstep.documents.walk import member, values
from mcp_lockstep.findings import Finding
from mcp_lockstep.json_schema.structure import TYPE_NAMES
from mcp_lockstep.json_schema.validation import Undecided, is_valid
from mcp_lockstep.launch.fakes.answers import Variant, followed, made_up_reply
from mcp_lockstep.launch.fakes.upstream import ReceivedRequest
from mcp_lockstep.rules import Rule
from mcp_lockstep.toolchain.toolbox import ensure_library

_METHODS: Final = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
# What stands below these keys is data, in which `$ref` and `type` mean nothing.
_DATA: Final = re.compile(r"examples?|enum|const|x-.*")
_TAKES_SLASHES: Final = re.compile(r"(?i)\{(?:\+.*|.*(?:path|ref|branch)|.*[*+])\}")
_LOOPBACK: Final = re.compile(r"127\.0\.0\.1:\d+")
_SOURCE: Final = "https://spec.openapis.org/oas/v3.1.1.html#operation-object"

REQUEST_NOT_ALLOWED: Final = Rule(
    "request-not-allowed",
    "error",
    "The server sent a request that the API's OpenAPI document does not allow",
    group="calls",
    why="The real API refuses it, or does something else than the tool promises.",
    fix="Send the method, path, credential, parameters and body that the document asks for, and escape each "
    "value in a path. If the API has changed, update the document.",
    source=_SOURCE,
)
ARGUMENT_NOT_ALLOWED: Final = Rule(
    "argument-not-allowed",
    "warning",
    "A tool passes on an argument that its schema allows and the API does not",
    group="calls",
    why="The schema is all that a model knows of a tool, so it makes this call and the API refuses it.",
    fix="State the API's limits in the tool's input schema.",
    source=_SOURCE,
)


@dataclass(frozen=True)
class _Operation:
    template: str
    method: str
    path_item: Mapping[str, Any]
    servers: tuple[tuple[str, str], ...]
    """A regex for the host of each server, which is empty for a relative URL, and one for its base path."""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Its groups are the base path, and then the path's parameters."""
        parts = re.split(r"(\{[^}]*\})", self.template.partition("#")[0].partition("?")[0].rstrip("/"))
        parts[0::2] = map(re.escape, parts[0::2])
        parts[1::2] = ("(.*)" if _TAKES_SLASHES.fullmatch(name) else "([^/]+)" for name in parts[1::2])
        return re.compile(f"(.*?){''.join(parts)}/?")

    def parameters_in(self, host: str, path: str) -> dict[str, str] | None:
        """The values in the path, if it fits. At a host that the document lacks, any base path will do."""
        bases = [base for own, base in self.servers if re.fullmatch(own, host)]
        match = self.pattern.fullmatch(path)
        if match and bases:
            match = re.fullmatch(self.pattern.pattern.replace(".*?", "|".join(bases), 1), path)
        elif match and match[1] and not self.template.strip("/"):
            match = None
        names = re.findall(r"\{([^}]*)\}", self.template)
        return dict(zip(names, map(unquote, match.groups()[1:]), strict=False)) if match else None


class Api:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document = document
        self._operations = [
            _Operation(template, method, item, _servers(item[method], item, document))
            for template, written in document["paths"].items()
            if template.startswith("/")
            for item in [followed(written, document)]
            for method in _METHODS
            if method in item
        ]
        self._operations.sort(key=lambda operation: -len(re.sub(r"\{[^}]*\}", "", operation.template)))
        self._hosts = {host for operation in self._operations for host, _ in operation.servers}

    def answer(self, request: Mapping[str, Any], variant: Variant, repeats: int) -> ScriptedReply | None:
        """None if the API lacks the operation. `repeats` counts the call's earlier requests for its path."""
        for operation, _ in self._fitting(request):
            responses = member(operation.path_item[operation.method], "responses")
            own = variant.of(f"{operation.method} {operation.template}")
            with suppress(AttributeError, LookupError, TypeError, ValueError):  # Its schema is not valid.
                return made_up_reply(responses, self._document, own, repeats)
        return None

    def judge(
        self, exchanges: Iterable[ReceivedRequest], tool: Mapping[str, Any] | None, arguments: Any
    ) -> list[Finding]:
        """What the document has against the requests of a call, unless that broke the tool's own schema."""
        found = [fault for own in exchanges for fault in self._faults(own.request, own.content, arguments)]
        with suppress(Undecided):
            return found if not (found and tool) or is_valid(tool.get("inputSchema", {}), arguments) else []
        return found

    def _faults(self, request: Mapping[str, Any], content: bytes, arguments: Any) -> Iterator[Finding]:
        line = f"{request['method']} {request['path']}"
        operation, in_path = next(self._fitting(request), (None, {}))
        if operation is None:
            if self._is_meant(request):
                yield REQUEST_NOT_ALLOWED.finding(f"the server sent {line}, which the API does not have")
            return
        given = {str(value) for _, value in values(arguments)}
        for error in self._errors(operation, request, in_path, content):
            for cause, value in _causes(error):
                rule = ARGUMENT_NOT_ALLOWED if value in given else REQUEST_NOT_ALLOWED
                yield rule.finding(f"the server sent {line}, but {cause}")

    def _fitting(self, request: Mapping[str, Any]) -> Iterator[tuple[_Operation, dict[str, str]]]:
        for operation in (own for own in self._operations if own.method == request["method"].lower()):
            if (in_path := operation.parameters_in(request["host"], request["path"])) is not None:
                yield operation, in_path

    def _is_meant(self, request: Mapping[str, Any]) -> bool:
        """Whether a request is for this API, and not for a token or for another service."""
        schemes = member(member(self._document, "components"), "securitySchemes")
        urls = (url for at, url in values(schemes) if at and str(at[-1]).endswith("Url"))
        if any(request["path"] == urlsplit(str(url)).path for url in urls):
            return False
        hosts = (*self._hosts, _LOOPBACK.pattern)
        return not any(self._hosts) or any(re.fullmatch(host, request["host"]) for host in hosts)

    def _errors(
        self, operation: _Operation, request: Mapping[str, Any], in_path: dict[str, str], content: bytes
    ) -> list[Exception]:
        ensure_library("openapi_core", lock="openapi")
        from jsonschema_path import SchemaPath
        from openapi_core import V30RequestValidator, V31RequestValidator
        from openapi_core.datatypes import RequestParameters
        from werkzeug.datastructures import Headers, ImmutableMultiDict
        from werkzeug.http import parse_cookie

        # The operation stands alone at one path, since the library's search of a large API is slow.
        item = {**operation.path_item, "servers": []}
        item[operation.method] = {**item[operation.method], "servers": []}
        spec = SchemaPath.from_dict({**self._document, "servers": [], "paths": {"/": item}})
        query, headers = ImmutableMultiDict(request["query"]), Headers(request["headers"])
        asked: Any = SimpleNamespace(
            host_url="http://api",
            path="/",
            method=operation.method,
            parameters=RequestParameters(query, headers, parse_cookie(headers.get("cookie")), in_path),
            body=content or None,
            content_type=headers.get("content-type", ""),
        )
        is_old = str(self._document["openapi"]).startswith("3.0")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return list((V30RequestValidator if is_old else V31RequestValidator)(spec).iter_errors(asked))
        except Exception:  # The library fails in any way on a schema that is not valid.
            return []


def _causes(error: Exception) -> Iterator[tuple[str, str | None]]:
    """Each thing that an error of openapi-core objects to, with the value if that is only out of bounds."""
    from openapi_core.validation.request.exceptions import SecurityValidationError

    inner = error.__cause__
    name, location = getattr(error, "name", None), getattr(error, "location", "")
    where = f"the {location} parameter {name}" if name else "the body"
    if isinstance(error, SecurityValidationError):
        yield "it lacks the credential that the API asks for", None
    elif inner is None:
        yield f"it lacks {where}, which the API requires", None
    elif broken := getattr(inner, "schema_errors", None):
        for fault in broken:
            place = f"{spell(list(fault.absolute_path))} in {where}" if fault.absolute_path else where
            is_shape = fault.validator in ("type", "required", "additionalProperties")
            yield f"{place} does not fit: {fault.message[:200]}", None if is_shape else str(fault.instance)
    elif type(inner).__module__.startswith("openapi_core"):
        yield f"{where} does not fit: {str(inner)[:200]}", str(getattr(inner, "value", None))


def _servers(*owners: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    def regex(text: str, variable: str) -> str:
        return variable.join(map(re.escape, re.split(r"\{[^}]*\}", text)))

    declared: Any = next((owner["servers"] for owner in owners if owner.get("servers")), [])
    urls = (re.match(r"(?:[^/]*//([^/]*))?(.*)", server["url"]) for server in declared)
    return tuple(
        (regex((url[1] or "").lower(), ".+"), regex(url[2].rstrip("/"), ".*?")) for url in urls if url
    )


def load_api(path: Path) -> Api:
    """Raises InputError, with the place, for a document that cannot be used."""
    return _loaded(path, path.stat().st_mtime_ns if path.exists() else 0)


@lru_cache(maxsize=4)
def _loaded(path: Path, changed_at: int) -> Api:
    document = documents.read(path)
    root = document.data if isinstance(document.data, dict) else {}
    if not re.match(r"3\.[01](?!\d)", str(root.get("openapi"))):
        advice = "; convert Swagger 2.0 first" if "swagger" in root else ""
        raise document.error(["openapi"], f"must be 3.0.x or 3.1.x{advice}")
    _gather(document, path.resolve())
    document.refuse(_shape_mistakes(root))
    return Api(root)


def _gather(root: Document, path: Path) -> None:
    """Check each reference, and have it lead into `x-files`, which then holds every file by a number."""
    files = {path: (root, "#/x-files/0")}
    pending = [path]
    while pending:
        document, _ = files[file := pending.pop()]
        for at, node in _objects(document):
            if not isinstance(reference := node.get("$ref"), str):
                continue
            name, _, pointer = reference.partition("#")
            target = (file.parent / unquote(name)).resolve() if name else file
            if target not in files:
                if not target.is_file():
                    cause = "is never fetched; save it beside this file" if "://" in name else "is missing"
                    raise document.error([*at, "$ref"], f"{name} {cause}")
                files[target] = documents.read(target), f"#/x-files/{len(files)}"
                pending.append(target)
            try:
                followed({"$ref": f"#{pointer}"}, files[target][0].data, steps=1)
            except (LookupError, TypeError, ValueError):
                raise document.error([*at, "$ref"], f"{reference} leads nowhere") from None
            node["$ref"] = files[target][1] + pointer
    root.data["x-files"] = {"0": dict(root.data)} | {
        str(number): own.data for number, (own, _) in enumerate(files.values()) if number
    }


def _objects(document: Document) -> Iterator[tuple[Pointer, dict[str, Any]]]:
    """The objects of a document that are no data, each once. Raises InputError for an unknown type."""
    pending: list[tuple[tuple[str | int, ...], Any]] = [((), document.data)]
    while pending:
        at, node = pending.pop()
        names_fields = at[-1:] in (("properties",), ("schemas",), ("headers",), ("responses",))
        if isinstance(node, dict) and not names_fields:
            kind = node.get("type")
            if isinstance(kind, str) and kind not in TYPE_NAMES and {"schema", "schemas"} & set(at):
                raise document.error([*at, "type"], f"{kind!r} is not one of {', '.join(TYPE_NAMES)}")
            yield at, node
        parts = node.items() if isinstance(node, dict) else enumerate(node if isinstance(node, list) else ())
        pending += (
            ((*at, key), part)
            for key, part in parts
            if isinstance(part, dict | list)
            and (names_fields or not (key == "default" or _DATA.fullmatch(str(key))))
        )


def _shape_mistakes(root: Mapping[str, Any]) -> Mistakes:
    """Mistakes in the parts that the fake needs. Most real documents have small ones elsewhere."""
    if not (isinstance(root.get("paths"), dict) and root["paths"]):
        yield ["paths"], "must be an object that holds the API's paths"
    yield from _list_mistakes(root, [], root)
    for template, written in root["paths"].items():
        if template.startswith("x-"):
            continue
        at, item = ["paths", template], followed(written, root)
        if not (template.startswith("/") and isinstance(item, dict)):
            yield at, "a path starts with /, and holds an object of methods"
        yield from _list_mistakes(item, at, root)
        for method in (method for method in _METHODS if method in item):
            responses = item[method].get("responses", {}) if isinstance(item[method], dict) else None
            if not isinstance(responses, dict):
                yield [*at, method], "must be an object, whose `responses` are an object by status"
            yield from _list_mistakes(item[method], [*at, method], root)


def _list_mistakes(owner: Mapping[str, Any], at: Pointer, root: Mapping[str, Any]) -> Mistakes:
    for key, required in (("parameters", ("name", "in")), ("servers", ("url",))):
        if not isinstance(listed := owner.get(key, []), list):
            yield [*at, key], "must be a list"
        for index, entry in enumerate(followed(written, root) for written in listed):
            if not (isinstance(entry, dict) and all(isinstance(entry.get(name), str) for name in required)):
                yield [*at, key, index], f"needs {' and '.join(map(repr, required))}"
