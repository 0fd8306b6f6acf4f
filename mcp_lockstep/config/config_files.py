"""Finding and reading lockstep.yml."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.config.model import (
    FILE_NAME,
    SCOPE_KEYS,
    Agent,
    Compare,
    Config,
    ExpectedFailure,
    Generate,
    Identity,
    Limits,
    Mention,
    Relevel,
    Smoke,
    Waiver,
)
from mcp_lockstep.config.servers import (
    Auth,
    Http,
    SandboxSettings,
    Server,
    Service,
    Upstream,
    connect_mistake,
    misspelt_placeholders,
)
from mcp_lockstep.documents import Document, Mistakes, Pointer
from mcp_lockstep.documents.validate import likely_meant, suggestion, validate
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.errors import InputError

_SERVICE_VALUES: Final = ("url", "host", "port", "user", "password", "database")
_PATHS: Final = ("ca_file", "proxy", "openapi")
# The keys of a server in which placeholders are filled in, each with those that only it has.
_PLACEHOLDERS: Final[dict[str, tuple[str, ...]]] = {
    "command": (),
    "env": (),
    "reset": (),
    "http": (),
    "auth": ("issuer", "jwks_url", "audience"),
    "upstream": ("upstream",),
}


def find_config(start: Path) -> Path | None:
    """The nearest lockstep.yml at or above a folder, within its git repository."""
    for folder in (start.absolute(), *start.absolute().parents):
        if os.path.lexists(folder / FILE_NAME):
            return folder / FILE_NAME
        for file in sorted(folder.glob("*.*[yY]*")):
            if _is_misnamed(file.name) and file.is_file():
                raise InputError(f"{documents.display(file)}: is not read; rename it to {FILE_NAME}")
        if (folder / ".git").exists():
            break
    return None


def _is_misnamed(name: str) -> bool:
    stem, _, suffix = name.lower().removeprefix(".").removesuffix(".txt").partition(".")
    return bool(stem == "lockstep" or likely_meant(stem, ["lockstep"], cautious=True)) and bool(
        suffix in ("yml", "yaml") or likely_meant(suffix, ("yml", "yaml"))
    )


def nearest_config(start: Path) -> Config:
    path = find_config(start)
    if path is None:
        raise InputError(
            f"no {FILE_NAME} in {start} or above it; name a server with `-- COMMAND` or `--url URL`, "
            "or write the file with `mcp-lockstep init -- COMMAND`"
        )
    return load_config(path)


def load_config(path: Path) -> Config:
    document = documents.read(path)
    config = config_from_document(document, path.absolute().parent)
    for name, server in config.servers.items():
        if not server.cwd.is_dir():
            cause = f"there is no folder {documents.display(server.cwd)}"
            raise document.error(["servers", name, "cwd"], cause)
    for name, entry in document.data.get("services", {}).items():
        if isinstance(setup := entry.get("setup"), str) and (mistake := _file_mistake(config.root / setup)):
            raise document.error(["services", name, "setup"], mistake)
    own_folders = [server.cases for server in config.servers.values() if server.cases]
    if config.cases.exists() and not any(folder.is_relative_to(config.cases) for folder in own_folders):
        cause = f"no server plays {documents.display(config.cases)}, since each has `cases` of its own"
        raise document.error(["servers"], f"{cause}; move those cases, or delete them")
    return config


def _file_mistake(file: Path) -> str | None:
    if not file.is_file():
        return f"there is no file {documents.display(file)}; write a command as a list, like [make, migrate]"
    with file.open("rb") as opened:
        return f"{documents.display(file)} is not text in UTF-8" if b"\0" in opened.read(16) else None


def config_from_document(document: Document, root: Path) -> Config:
    """Build the config. Its paths start at `root` and need not exist, as it may be from another commit."""
    validate(document, "lockstep")
    _check_names(document)
    document.refuse(_placeholder_mistakes(document.data["servers"]))
    document.refuse(_service_mistakes(document.data))
    data, default = document.data, Config()
    contract = root / data.get("contract", default.contract)
    return Config(
        root=root,
        file=document.name,
        servers={name: _server(document, name, root) for name in data["servers"]},
        **_frozen({key: data[key] for key in ("eras", "python", "node", "os", "timeout") if key in data}),
        contract=contract,
        cases=root / data.get("cases", default.cases),
        limits=Limits(**data.get("limits", {})),
        tools=_scopes(data, "tools"),
        prompts=_scopes(data, "prompts"),
        resources=_scopes(data, "resources"),
        mentions=tuple(_mentions(document)),
        generate=Generate(**_frozen(data.get("generate", {}))),
        compare=Compare(**_frozen(data["compare"])) if "compare" in data else None,
        rules={
            rule: Relevel(**entry, line=document.line(["rules", rule]))
            for rule, entry in data.get("rules", {}).items()
        },
        waivers=tuple(
            Waiver(**entry, line=document.line(["waivers", index]))
            for index, entry in enumerate(data.get("waivers", []))
        ),
        identities={
            name: _identity(name, entry, root / entry.get("contract", contract))
            for name, entry in data.get("identities", {}).items()
        },
        expected_failures=tuple(
            ExpectedFailure(**entry, line=document.line(["conformance", "expected_failures", index]))
            for index, entry in enumerate(data.get("conformance", {}).get("expected_failures", []))
        ),
        smoke=Smoke(**_with_paths(data.get("smoke", {}), root)),
        agent=Agent(**data["agent"]) if "agent" in data else None,
    )


def _frozen(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}


def _with_paths(entry: Mapping[str, Any], root: Path) -> dict[str, Any]:
    return {key: root / value if key in _PATHS else value for key, value in entry.items()}


def _identity(name: str, entry: Mapping[str, Any], contract: Path) -> Identity:
    return Identity(name, **_frozen({"subject": name, **entry, "contract": contract}))


def _refuse_clashing_keys(document: Document, pointer: list[str], entry: Mapping[str, Any]) -> None:
    started = "command" in entry or "command" in entry.get("http", {})
    if started == ("url" in entry):
        raise document.error(pointer, "needs either a 'command' or a 'url'")
    if "auth" in entry and "http" not in entry:
        raise document.error([*pointer, "auth"], "needs 'http' beside it: tokens travel only over HTTP")
    for key in (key for key in ("sse", "ca_file") if entry.get(key) and "url" not in entry):
        raise document.error([*pointer, key], "needs 'url' beside it")
    if "runtime" in entry and ("install" in entry or "url" in entry):
        raise document.error([*pointer, "runtime"], "is for a 'command' without 'install'")
    if entry.get("publish") and "install" not in entry:
        raise document.error([*pointer, "publish"], "needs 'install' beside it, which says how to build it")


def _server(document: Document, name: str, root: Path) -> Server:
    pointer = ["servers", name]
    entry = {"eras": document.data.get("eras", []), **_with_paths(document.data["servers"][name], root)}
    _refuse_clashing_keys(document, pointer, entry)
    entry["cwd"] = root / entry.get("cwd", "")
    for key in ("contract", "cases"):
        entry[key] = root / entry.get(key, document.data.get(key, getattr(Config, key)))
    if "http" in entry:
        entry["http"] = Http(
            **_frozen({"command": entry.get("command", []), **_with_paths(entry["http"], root)})
        )
    if "auth" in entry:
        entry["auth"] = Auth(**_frozen(entry["auth"]))
    if "upstream" in entry:
        entry["upstream"] = Upstream(**_with_paths(entry["upstream"], root))
    entry["sandbox"] = _sandbox(document, name, root)
    entry["services"] = [
        _service(service, settings, root, entry["cwd"])
        for service, settings in document.data.get("services", {}).items()
        if _names_service(document.data["servers"][name], service)
    ]
    if entry["services"] and "url" in entry:
        raise document.error([*pointer, "url"], "a server that runs already cannot be given a service")
    return Server(name=name, **_frozen(entry)).on_sse(entry.get("sse", False))


def _service(name: str, entry: Mapping[str, Any], root: Path, cwd: Path) -> Service:
    settings = {**entry, "version": str(entry.get("version", ""))}
    if isinstance(entry.get("setup"), str):
        settings["setup"] = os.path.relpath(root / entry["setup"], cwd)
    return Service(name, **_frozen(settings))


def _names_service(settings: Any, service: str) -> bool:
    return any(
        f"{{services.{service}.{key}}}" in text for _, text in strings(settings) for key in _SERVICE_VALUES
    )


def _service_mistakes(data: Mapping[str, Any]) -> Mistakes:
    services = data.get("services", {})
    known = [f"services.{name}.{key}" for name in services for key in _SERVICE_VALUES]
    for pointer, text in strings({"servers": data["servers"], "services": services}):
        for dollar, name in re.findall(r"(?i)(\$?)\{(services?\.[\w.-]+)\}", text):
            if name not in known:
                advice = suggestion(name, known) if known else "the file declares no `services`"
                yield pointer, f"{{{name}}} is not filled in; {advice}"
            elif dollar:
                yield pointer, f"write {{{name}}} without the $, which is for variables of the environment"
            elif pointer[0] == "services" and "setup" not in pointer:
                yield (
                    pointer,
                    f"{{{name}}} is not filled in here; a service has {{port}} and {{scratch}}",
                )
    yield from _service_entry_mistakes(data)


def _service_entry_mistakes(data: Mapping[str, Any]) -> Mistakes:
    for name, entry in data.get("services", {}).items():
        if ("use" in entry) == ("command" in entry):
            yield ["services", name], "needs either 'use' or a 'command'"
        for key, needed in (("version", "use"), ("env", "command")):
            if key in entry and needed not in entry:
                yield ["services", name, key], f"needs '{needed}' beside it"
        if "command" in entry and isinstance(entry.get("setup"), str):
            yield ["services", name, "setup"], "must be a list of words: only a database reads a file"
        if "command" in entry and not any("{port}" in text for _, text in strings(entry)):
            yield ["services", name, "command"], "must pass on {port}, the loopback port to listen on"
        if not _names_service(data["servers"], name):
            yield ["services", name], f"no server uses it; put {{services.{name}.url}} in a server's `env`"


def _sandbox(document: Document, name: str, root: Path) -> SandboxSettings | None:
    """The server's sandbox settings, or else those at the top of the file."""
    own = document.data["servers"][name]
    pointer = ["servers", name, "sandbox"] if "sandbox" in own else ["sandbox"]
    entry = own.get("sandbox", document.data.get("sandbox", True))
    if isinstance(entry, bool):
        return SandboxSettings() if entry else None
    for index, text in enumerate(entry.get("connect", [])):
        if mistake := connect_mistake(text):
            raise document.error([*pointer, "connect", index], mistake)
    read = (root / os.path.expanduser(text) for text in entry.get("read", []))  # noqa: PTH111 - may have no home.
    return SandboxSettings(tuple(entry.get("connect", [])), tuple(read))


def _placeholder_mistakes(servers: Mapping[str, Any]) -> Mistakes:
    for name, server in servers.items():
        everywhere = ["scratch", "port"] if "http" in server else ["scratch"]
        for key, own in _PLACEHOLDERS.items():
            yield from misspelt_placeholders(server.get(key), ["servers", name, key], [*everywhere, *own])


def _scopes(data: Mapping[str, Any], key: str) -> dict[str, tuple[str, ...]]:
    return {name: tuple(scope["servers"]) for name, scope in data.get(key, {}).items()}


def _mentions(document: Document) -> Iterator[Mention]:
    for subject, key in SCOPE_KEYS.items():
        for name in document.data.get(key, {}):
            yield Mention(subject, name, key, document.line([key, name]))
    for key in ("generate", "compare"):
        for index, name in enumerate(document.data.get(key, {}).get("allow", [])):
            yield Mention("tool", name, f"{key}.allow", document.line([key, "allow", index]))


def _check_names(document: Document) -> None:
    """Refuse a reference to a server or identity that the file does not declare."""
    for pointer, section, name in _references(document.data):
        if name not in (declared := document.data.get(section, {})):
            raise document.error(
                pointer, f"{name!r} is not among the {section}; {suggestion(name, declared)}"
            )


def _references(data: dict[str, Any]) -> Iterator[tuple[Pointer, str, str]]:
    for key in SCOPE_KEYS.values():
        for scoped, servers in _scopes(data, key).items():
            for index, name in enumerate(servers):
                yield [key, scoped, "servers", index], "servers", name
    for place, entries in (
        (["waivers"], data.get("waivers", [])),
        (["conformance", "expected_failures"], data.get("conformance", {}).get("expected_failures", [])),
    ):
        for index, entry in enumerate(entries):
            if "server" in entry:
                yield [*place, index, "server"], "servers", entry["server"]
    for key, section in (("identity", "identities"), ("server", "servers")):
        if key in data.get("smoke", {}):
            yield ["smoke", key], section, data["smoke"][key]
