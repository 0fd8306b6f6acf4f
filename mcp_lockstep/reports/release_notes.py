"""Release notes for a server's users, as Markdown, plain text or JSON."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Final

from mcp_lockstep.findings import Finding
from mcp_lockstep.git import Base
from mcp_lockstep.reports import wording
from mcp_lockstep.reports.formats import code, escaped
from mcp_lockstep.reports.sanitizing import printable
from mcp_lockstep.secrets import mask, mask_json, mask_name
from mcp_lockstep.semver import BUMPS, Bump, Version

FORMATS: Final = ("markdown", "text", "json")
_HEADINGS: Final = {"breaking": "Breaking changes", "added": "Added", "changed": "Changed", "fixed": "Fixed"}
_LONGEST_WITNESS: Final = 200

_Escape = Callable[[str], str]


@dataclass(frozen=True)
class ReleaseChange:
    finding: Finding
    bump: Bump
    reason: str | None = None
    """The reason that the change's approval or waiver gives."""

    @property
    def section(self) -> str:
        if self.bump == "major":
            return "breaking"
        if self.finding.approved:
            return "added" if self.finding.approved == "feature" else "fixed"
        return "added" if self.finding.rule.endswith(("-added", "-revealed")) else "changed"

    def __str__(self) -> str:
        return _sentence(self.headline, str, str)

    @property
    def headline(self) -> Finding:
        """A finding of `compare` quotes made-up calls, so its approval's reason tells users more."""
        if self.finding.approved and self.reason:
            return replace(self.finding, message=self.reason)
        return self.finding


@dataclass(frozen=True)
class ReleaseNotes:
    changes: tuple[ReleaseChange, ...]
    base: Base | None = None
    """The previous release. None for a first release."""
    base_version: Version | None = None
    not_compared: str = ""
    """Why the base's contract is unknown. `changes` then lists all that is offered now."""

    @property
    def since(self) -> str:
        if self.base is None:
            return ""
        return self.base.commit[:8] if self.base.ref == self.base.commit else self.base.ref

    @property
    def bump(self) -> Bump:
        return max((change.bump for change in self.changes), key=BUMPS.index, default="none")

    @property
    def least_version(self) -> Version | None:
        return self.base_version.raised(self.bump) if self.base_version and not self.not_compared else None


def print_release_notes(notes: ReleaseNotes, format: str) -> None:
    if format == "json":
        print(_as_json(notes))
    elif format == "markdown":
        print("\n\n".join(_blocks(notes, lambda text: escaped(mask(text)), code, "#")))
    else:
        print(
            "\n\n".join(_blocks(notes, lambda text: printable(" ".join(mask(text).split())), printable, ""))
        )


def _as_json(notes: ReleaseNotes) -> str:
    changes = [
        {"section": change.section, "bump": change.bump, "reason": change.reason and mask(change.reason)}
        | mask_json(change.finding.as_json(), mask_name)
        for change in notes.changes
    ]
    facts = {
        "base": notes.base.commit if notes.base else None,
        "compared": bool(notes.base and not notes.not_compared),
        "bump": notes.bump,
        "least_version": str(notes.least_version) if notes.least_version else None,
    }
    return json.dumps({**facts, "changes": changes}, indent=2)


def _blocks(notes: ReleaseNotes, text: _Escape, name: _Escape, mark: str) -> Iterator[str]:
    title = f"Changes since {notes.since}" if notes.base else "First release"
    yield f"{mark * 2} {text(title)}".lstrip()
    if notes.base:
        yield text(verdict(notes))
    for section, heading in _HEADINGS.items():
        if items := [_item(change, text, name) for change in notes.changes if change.section == section]:
            yield f"{mark * 3} {heading}".lstrip()
            yield "\n".join(dict.fromkeys(items))


def verdict(notes: ReleaseNotes) -> str:
    """Which bump the changes need, in a sentence or two."""
    if notes.not_compared:
        return f"No contract is known for {notes.since}, so this lists all that the server offers now."
    if notes.bump == "none":
        return "The contract has not changed."
    needed, least = f"These changes need a {notes.bump} version bump", notes.least_version
    if least is None:
        return f"{needed}."
    if least.numbers[0] == 0 and notes.bump != "patch":
        return f"{needed}. Below 1.0.0, that means {least} or higher."
    return f"{needed}: {least} or higher."


def _item(change: ReleaseChange, text: _Escape, name: _Escape) -> str:
    lines = [f"- {_sentence(change.headline, text, name)}"]
    if change.reason and not change.finding.approved:
        lines.append(f"  - Why: {text(change.reason)}")
    witness = mask(wording.witness(change.finding))
    if change.section == "breaking" and 0 < len(witness) <= _LONGEST_WITNESS:
        label = "A result can now be" if change.finding.side == "output" else "Worked before"
        lines.append(f"  - {label}: {name(witness)}")
    return "\n".join(lines)


def _sentence(finding: Finding, text: _Escape, name: _Escape) -> str:
    """`Tool find: query now needs at least 3 characters`"""
    message = finding.message
    kind = next((kind for kind in ("tool", "prompt", "resource") if getattr(finding, kind)), None)
    caller = f" (for callers like {name(mask_name(finding.identity))})" if finding.identity else ""
    if kind is None:
        return text(message[:1].upper() + message[1:]) + caller
    key = getattr(finding, kind)
    for noun in (kind, f"{kind} template"):
        if message.startswith(opening := f"the {noun} {key} "):
            return f"The {noun} {name(mask_name(key))} {text(message.removeprefix(opening))}{caller}"
    side = ", result" if finding.side == "output" else ""
    return f"{kind.capitalize()} {name(mask_name(key))}{side}: {text(message)}{caller}"
