"""Whether a URI is one that a resource template (RFC 6570) stands for. config.ts has the same rule."""

import re


def stands_for(template: str, uri: str) -> bool:
    """Whether a URI fits a template. `{name}` covers part of a path segment, `{+path}` any text."""
    parts = re.split(r"(\{[^{}]*\})", template)
    pattern = "".join(
        ("[^/?#]*" if re.fullmatch(r"\{\w[^*]*\}", part) else ".*") if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )
    return re.fullmatch(pattern, uri, re.DOTALL | re.ASCII) is not None
