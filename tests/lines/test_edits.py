"""What counts as a change of a server's code, and how near a call came to it."""

from dataclasses import replace

import pytest
from repos import git

from mcp_lockstep.config.servers import Server
from mcp_lockstep.lines.edits import Edits
from mcp_lockstep.lines.own_code import OwnCode
from mcp_lockstep.lines.probe import Line

OTHER = "@tool(most=1)\ndef other():\n    return 1\n"
SOURCES = {
    "py": """\
from json import dumps
LIMIT = 10
DOUBLE = LIMIT * 2

def clip(count, unit='px'):
    if unit == "em":
        check(count)
        return min(count, DOUBLE)
    return count, "a b"

def resize(count):
    return dumps(clip(count))
@tool(most=1)
def other():
    return 1
""",
    "ts": """\
import { a } from "a";
const LIMIT = 10;
function clip(count, unit = 'px') {
  if (unit === "em") return Math.min(count, LIMIT);
  return [count].map(x => (x + 1) * 2);
}
server.tool("resize", { most: 5 }, async ({ count }) => {
  return clip(count);
});
""",
}


@pytest.fixture
def edited(tmp_path):
    def edits(language, *replacements, beside=None, **settings):
        old = new = SOURCES[language]
        for before, after in zip(replacements[::2], replacements[1::2], strict=True):
            assert before in new
            new = new.replace(before, after)
        sides = []
        for side, text in (("old", old), ("new", new)):
            file = tmp_path / side / f"main.{language}"
            file.parent.mkdir()
            file.write_bytes(text.encode())
            if beside:
                file.with_name(beside).write_text(side)
            sides.append(OwnCode(Server(side, ("run", str(file)), tmp_path), file.parent, [file]))
        return Edits(sides[0], replace(sides[1], **settings))

    return edits


def numbers(edits):
    return sorted(line.number for line in edits.lines)


@pytest.mark.parametrize(
    "change",
    [
        ("py", "\n", "  # note\r\n\r\n", "from json", "\ufefffrom json"),
        ("py", "'px'", '"px"', "min(count, DOUBLE)", "min(\n  count,\n  DOUBLE,\n)"),
        ("py", 'count, "a b"', '(count, "a " \n "b")'),
        ("py", "other():", 'other():\n    """Says one."""'),
        ("py", "(count, unit='px'):", "(count: int, unit: str = 'px') -> int:", "LIMIT =", "LIMIT: int ="),
        ("py", OTHER, "", "def clip", f"{OTHER}def clip"),
        ("py", OTHER, ""),
        ("ts", ";\n", " /* note */\n", "'px'", '"px"', "x =>", "(x) =>"),
        ("ts", "return Math.min(count, LIMIT);", "{\n return Math.min(count, LIMIT,);\n}"),
        (
            "ts",
            "function clip(count,",
            "export function clip<T>(count: number,",
            "[count]",
            "([count!] as T[])",
        ),
        ("ts", "const LIMIT", 'import type { B } from "b";\nexport interface C { c: 1 }\nconst LIMIT'),
    ],
)
def test_comments_layout_types_and_order_are_no_change(edited, change):
    edits = edited(*change)
    assert (edits.edits, edits.is_opaque) == ([], False)


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        (("py", '== "em"', '!= "em"'), [6, 7, 9]),
        (("py", '"a b"', '"a  b"'), [9]),
        (("py", "'px'", "'pt'"), [5]),
        (("py", "        return min", "    return min"), [8]),
        (("py", "        check(count)\n", ""), [7]),
        (("py", "LIMIT = 10", "LIMIT = 11"), [8]),
        (("py", "check(count)\n        return min(count, DOUBLE)", "pass"), [7]),
        (("py", "most=1", "most=2"), [13]),
        (("py", "from json", "from yaml"), [12]),
        (("py", "(count):", "(count: Annotated[int, Field(le=9)]):"), [11]),
        (("ts", "(x + 1) * 2", "x + 1 * 2"), [5]),
        (("ts", "LIMIT = 10", "LIMIT = 11"), [4]),
        (("ts", "most: 5", "most: 6"), [7]),
    ],
)
def test_a_change_leads_to_the_lines_that_show_it(edited, change, lines):
    assert numbers(edited(*change)) == lines


@pytest.mark.parametrize(("importing", "lines"), [("", []), ("from limits import LIMIT\n", [9])])
def test_a_name_of_a_new_file_changes_another_only_through_an_import(tmp_path, importing, lines):
    sides = []
    for side, added in (("old", {}), ("new", {"limits.py": "LIMIT = 11\n"})):
        texts = {"main.py": importing * bool(added) + SOURCES["py"], **added}
        (tmp_path / side).mkdir()
        for name, text in texts.items():
            (tmp_path / side / name).write_text(text)
        files = [tmp_path / side / name for name in texts]
        sides.append(OwnCode(Server(side, ("run",), tmp_path), tmp_path / side, files))
    assert numbers(Edits(*sides)) == lines


def test_distance_grows_from_the_line_to_its_function_to_a_caller(edited):
    edits = edited("py", "min(", "max(")
    [target] = edits.lines
    runs = ([12, 6, 7, 8], [12, 6, 7], [12, 6, 9], [12], [15])
    assert [edits.distance(target, {Line(target.file, row) for row in run}) for run in runs] == [
        0,
        2,
        3,
        101,
        None,
    ]


def test_a_literal_that_only_one_side_has_comes_first(edited):
    edits = edited("py", 'count, "a b"', 'count, "a b", "new"')
    assert edits.literals_near(edits.lines[0])[:2] == ["new", "a b"]


def test_literals_come_from_both_sides_and_the_guards(edited):
    edits = edited("py", "LIMIT = 10", "LIMIT = 0x20")
    assert {10, 32, "em"} <= set(edits.literals_near(edits.lines[0]))


@pytest.mark.parametrize(
    ("settings", "is_opaque"),
    [
        ({"beside": "schema.sql"}, True),
        ({"beside": "README.md"}, False),
        ({"beside": "test_main.py"}, False),
        ({"libraries": frozenset({"zod@4"})}, True),
        ({"server": Server("new", ("run", "--flag"))}, True),
        ({"files": []}, True),
    ],
)
def test_what_no_line_shows_makes_the_change_opaque(edited, settings, is_opaque):
    assert edited("py", "min(", "max(", **settings).is_opaque == is_opaque


@pytest.mark.parametrize(
    ("beside", "is_opaque"),
    [
        ("schema.sql", True),
        ("README.md", False),
        ("vendor/mcp_lockstep-1.whl", False),
        ("twin/main.ts", False),
        ("helper/main.ts", True),
    ],
)
def test_a_file_of_the_repository_counts_outside_the_project_too(tmp_path, beside, is_opaque):
    sides = []
    for side in ("old", "new"):
        project = tmp_path / side / "server"
        project.mkdir(parents=True)
        git(project.parent, "init")
        (project / "main.py").touch()
        (project.parent / beside).parent.mkdir(exist_ok=True)
        (project.parent / beside).write_text(side)
        sides.append(OwnCode(Server(side, ("run",), project), project, [project / "main.py"]))
    assert Edits(*sides, [tmp_path / "new/twin"]).is_opaque == is_opaque


def test_a_server_in_another_language_is_no_edit_of_the_first(tmp_path):
    sides = []
    for language, text in list(SOURCES.items())[:2]:
        (file := tmp_path / f"main.{language}").write_text(text)
        sides.append(OwnCode(Server(language, ("run", str(file)), tmp_path), tmp_path, [file]))
    edits = Edits(*sides)
    assert (edits.is_opaque, edits.edits) == (True, [])
