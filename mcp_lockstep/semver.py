"""Versions as tags, npm and Python packages spell them, in the order of Semantic Versioning."""

import re
from dataclasses import dataclass, field
from typing import Final, Literal

Bump = Literal["none", "patch", "minor", "major"]
BUMPS: Final[tuple[Bump, ...]] = ("none", "patch", "minor", "major")

_VERSION: Final = re.compile(
    r"v?([0-9]{1,20}(?:\.[0-9]{1,20})*)([a-z._-][\w.-]*)?(?:\+[\w.-]+)?", re.I | re.A
)
# The shortest prefix that leaves `v2` or at least two numbers: `server-v` of `server-v1.2.0`.
_TAG: Final = re.compile(r"(.*?)((?:[0-9]+\.[0-9]|(?<=v)[0-9]+$).*)", re.I)
# Python's spellings (PEP 440) of the words that npm packages write out.
_SYNONYMS: Final = {"a": "alpha", "b": "beta", "c": "rc", "pre": "rc", "preview": "rc"}


@dataclass(frozen=True, order=True)
class Version:
    """`1.2.0rc1` equals `1.2.0-rc.1`, and `1.2` equals `1.2.0+build.7`."""

    numbers: tuple[int, ...]
    """Major, minor and patch, and any further numbers."""
    stage: int = 0
    """-1 for a pre-release, and 1 for Python's post-release."""
    label: tuple[tuple[str, int], ...] = ()
    """The words and numbers after the version's own, spelt so that a number sorts before a word."""
    text: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.text or ".".join(map(str, self.numbers))

    @property
    def is_prerelease(self) -> bool:
        return self.stage < 0

    def raised(self, bump: Bump) -> "Version":
        """The lowest release after this one that may hold such a change.

        Below 1.0.0 each number stands for the one before it, as in npm's and Cargo's `^0.3.1`.
        """
        major, minor, patch = self.numbers[:3]
        if self.is_prerelease:  # It promised nothing, so the release that it leads to may differ in any way.
            return Version(self.numbers)
        if bump == "major" and major:
            return Version((major + 1, 0, 0))
        if (bump == "minor" and major) or (bump == "major" and minor):
            return Version((major, minor + 1, 0))
        return Version((major, minor, patch + 1))


def parse_version(text: str) -> Version | None:
    match = _VERSION.fullmatch(text.strip())
    if match is None:
        return None
    numbers = [*map(int, match[1].split(".")), 0, 0]
    while len(numbers) > 3 and not numbers[-1]:
        numbers.pop()
    parts = re.findall(r"[0-9]{1,20}|[a-z]+", (match[2] or "").lower())
    label = tuple(("", int(part)) if part.isdecimal() else (_SYNONYMS.get(part, part), 0) for part in parts)
    stage = 0 if not parts else 1 if parts[0] == "post" else -1
    return Version(tuple(numbers), stage, label, text.strip().lstrip("vV"))


@dataclass(frozen=True, order=True)
class VersionTag:
    version: Version
    name: str
    series: str
    """What comes before the version and its `v`: `server-` of `server-v1.2.0`."""

    @property
    def is_short(self) -> bool:
        """Whether the tag is like `v1` or `v1.2`, which projects move from one release to the next."""
        return not re.match(r"[0-9]+\.[0-9]+\.[0-9]", self.version.text)


def parse_tag(name: str) -> VersionTag | None:
    match = _TAG.fullmatch(name)
    version = parse_version(match[2]) if match else None
    return VersionTag(version, name, re.sub(r"[vV]$", "", match[1])) if match and version else None
