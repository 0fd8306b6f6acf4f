"""Where this copy of mcp-lockstep came from, so that CI installs the same one.

CI never installs mcp-lockstep by name: it is not on PyPI, and anyone could put something else there.
"""

import json
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit
from urllib.request import url2pathname


def installed_from() -> dict[str, Any]:
    """The record that installers keep (direct_url.json), or nothing."""
    try:
        record = json.loads(metadata.distribution("mcp-lockstep").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def source_for_ci(record: dict[str, Any], repository: Path) -> str | None:
    """The source from which CI can install mcp-lockstep, or None if only this machine can reach it."""
    url = urlsplit(record.get("url", ""))
    if url.scheme == "file" and "archive_info" in record:
        archive = Path(url2pathname(url.path))
        return (
            f"./{archive.relative_to(repository).as_posix()}" if archive.is_relative_to(repository) else None
        )
    if url.scheme in ("file", "ssh") or not url.hostname:  # A runner has no SSH key.
        return None
    # A user name or a query string may be a credential.
    source = urlunsplit((url.scheme, url.netloc.rpartition("@")[2], url.path, "", ""))
    if vcs := record.get("vcs_info"):
        source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
    fragment = {
        "sha256": record.get("archive_info", {}).get("hashes", {}).get("sha256"),
        "subdirectory": record.get("subdirectory"),
    }
    return f"{source}#{'&'.join(f'{key}={value}' for key, value in fragment.items() if value)}".rstrip("#")
