"""The client capabilities for which a server may show further tools."""

from typing import Any, Final

_CORE: Final[dict[str, Any]] = {"roots": {}, "sampling": {}, "elicitation": {"form": {}, "url": {}}}
_EXTENSIONS: Final[dict[str, Any]] = {
    "io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]},
    "io.modelcontextprotocol/tasks": {},
}


def capable_of(server_capabilities: Any) -> dict[str, Any]:
    """Every client capability for which a server may show further tools."""
    return {**_CORE, "extensions": _extensions(server_capabilities)}


def one_at_a_time(server_capabilities: Any) -> dict[str, dict[str, Any]]:
    """Each of those capabilities as a declaration of its own, by name."""
    extensions = _extensions(server_capabilities).items()
    return {name: {name: settings} for name, settings in _CORE.items()} | {
        name: {"extensions": {name: settings}} for name, settings in extensions
    }


def _extensions(server_capabilities: Any) -> dict[str, Any]:
    """The official extensions, and those that the server declares."""
    match server_capabilities:
        case {"extensions": dict(own)}:
            return _EXTENSIONS | {name: {} for name in own if name not in _EXTENSIONS}
    return _EXTENSIONS
