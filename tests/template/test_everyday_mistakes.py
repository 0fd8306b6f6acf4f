"""Each everyday mistake, through the whole gate of a default repo, is told as one cause in a few lines."""

import re
from dataclasses import dataclass

import pytest
from repos import commit, edited, gate, generate

pytestmark = [pytest.mark.slow, pytest.mark.lengthy]

SEARCH_PY = "python/src/bookmarks/tools/search_bookmarks.py"
SEARCH_TS = "typescript/src/tools/search-bookmarks.ts"
CASES = "contract/cases/search_bookmarks.yml"
NEW_TOOL = '''    @server.tool()
    def count_bookmarks() -> str:
        """Count the saved bookmarks."""
        return str(len(store.read()))

    @server.tool(
'''


@dataclass(frozen=True)
class Mistake:
    file: str
    old: str
    new: str
    told_by: str
    """What the first cause must say."""


MISTAKES = {
    "renamed-argument": Mistake(SEARCH_PY, "query", "needle", "needle"),
    "renamed-argument-ts": Mistake(SEARCH_TS, "query", "needle", "needle"),
    "syntax-error": Mistake(SEARCH_PY, "class Found(Output):", "class Found(Output)", "SyntaxError"),
    "syntax-error-ts": Mistake(SEARCH_TS, "toLowerCase();", "toLowerCase(;", "search-bookmarks.ts"),
    "failing-import": Mistake(SEARCH_PY, "from ..store import", "from ..stores import", "bookmarks.stores"),
    "missing-variable": Mistake("lockstep.yml", "    env:\n", '    env:\n      KEY: "${NO_KEY}"\n', "NO_KEY"),
    "wrong-expectation": Mistake(CASES, "match 'tax'.", "match tax.", "No bookmarks match tax."),
    "misspelt-case-key": Mistake(CASES, "arguments: {query: tax}", "argumnets: {query: tax}", "argumnets"),
    "print-to-stdout": Mistake(SEARCH_TS, "const Match =", 'console.log("ready!");\nconst Match =', "ready!"),
    "tool-in-one-language": Mistake(SEARCH_PY, "    @server.tool(\n", NEW_TOOL, "count_bookmarks"),
    "handler-raises": Mistake(SEARCH_PY, "query.lower() in", "query[99] in", "IndexError"),
    "changed-answer": Mistake(SEARCH_TS, "No bookmarks match", "Nothing matches", "Nothing matches"),
    "changed-description": Mistake(SEARCH_TS, "Find saved", "Look up saved", "Look up"),
}


@pytest.fixture(scope="module")
def repo(template, tmp_path_factory):
    repo = generate(template, tmp_path_factory.mktemp("mistakes"))
    commit(repo)
    gate(repo)
    return repo


@pytest.mark.parametrize("name", MISTAKES)
def test_it_is_told_once_and_in_60_lines(repo, name, record_property):
    mistake = MISTAKES[name]
    with edited(repo / mistake.file, mistake.old, mistake.new):
        output = gate(repo, code=None)
    causes = re.findall(r"(?m)^(?:breaking|error|review|compatible)[ :].*(?:\n  .*)*", output)
    # How often a log is told what still runs depends on the machine.
    record_property("lines", lines := output.count("\n") - output.count("[running] "))
    assert (len(causes), lines <= 60) == (1, True), output
    assert mistake.told_by in causes[0], output
