"""The search on handlers that run in this process, so that each source of values has a quick test."""

import json
import re
import sqlite3
import sys
from contextlib import closing

import pytest

from mcp_lockstep.cases.outcomes import Result
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.error_text import reads_as_refusal
from mcp_lockstep.search.explorer import Explorer
from mcp_lockstep.search.hints import SourceLiterals, read_refusal, suggested
from mcp_lockstep.search.sequence import Effects
from mcp_lockstep.search.slots import ABSENT, Slot
from mcp_lockstep.search.sources import KnownValues
from mcp_lockstep.search.trials import Limits, trials_for
from mcp_lockstep.search.vocabulary import tables_in

TEXT = {"type": "string"}


class Refused(Exception):
    pass


def tool(name, about="", **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": about, "inputSchema": schema}


def search(tools, handle, *, calls=150, source=(), contained=True, seed=0):
    """The calls that a search makes, each as its tool, its arguments and whether it succeeded."""
    known = KnownValues(Limits(contained, is_disposable=True), SourceLiterals(source))
    contract = Contract(tools=tuple(tools))
    explorer = Explorer(Server("main", (sys.executable,)), contract, contract.by_key(), (), seed, known=known)
    made = []
    for walk in explorer.walks(calls):
        state = {}
        for request in walk.requests("/scratch/folder"):
            name, arguments = request.params["name"], request.params["arguments"]
            try:
                answer, is_error = handle(state, name, arguments), False
            except (Refused, KeyError, TypeError, AttributeError) as refusal:
                answer, is_error = str(refusal), True
            text = answer if isinstance(answer, str) else json.dumps(answer)
            result = {"content": [{"type": "text", "text": text}], "isError": is_error}
            walk.take(request.step, Result(result), Effects(state.pop("written", {})))
            made.append((name, arguments, not is_error))
    return made


def accepted(made, name):
    return [arguments for own, arguments, succeeded in made if own == name and succeeded]


def only(value, refusal="Refused."):
    def handle(state, name, arguments):
        if value not in arguments.values():
            raise Refused(refusal)
        return "Done."

    return handle


def test_a_value_that_nothing_suggests_is_not_found():
    assert accepted(search([tool("draw", shape=TEXT)], only("heptagon")), "draw") == []


@pytest.mark.parametrize(
    "listed",
    [
        tool("draw", shape={"type": "string", "description": "A shape, e.g. heptagon"}),
        tool("draw", "Draws.\n\nArgs:\n    shape: one of 'oval' or 'heptagon'", shape=TEXT),
        tool("draw", 'Call it like {"shape": "heptagon"}.', shape=TEXT),
        tool("draw", shape={"type": "string", "examples": ["heptagon"]}),
        tool("draw", 'Draws ``oval`` -> ``0``, or ``"heptagon"`` -> ``7``.', shape=TEXT),
    ],
)
def test_an_example_in_a_description_is_sent(listed):
    assert accepted(search([listed], only("heptagon"), calls=40), "draw")


def test_a_range_of_letters_suggests_its_ends():
    assert {"A", "Z"} <= set(suggested("The priority (A-Z), optional"))


def test_a_text_that_takes_json_gets_the_example_at_its_plainest():
    about = "The tasks, as in [{name: 'one', files: [{kind: 'any of the kinds'}]}, {name: 'two'}]"
    listed = tool("plan", tasks={"type": "string", "description": about}, title=TEXT)
    assert accepted(search([listed], only('[{"name": "one"}]', "tasks is not valid"), calls=40), "plan")


def test_a_path_gets_an_ending_that_only_the_source_names(tmp_path):
    def handle(state, name, arguments):
        if not arguments["path"].endswith(".ledger"):
            raise Refused("Refused.")
        return "Done."

    (tmp_path / "main.go").write_text('const suffix = ".ledger"\n')
    assert accepted(
        search([tool("create", path=TEXT)], handle, calls=30, source=[tmp_path / "main.go"]), "create"
    )
    assert not accepted(search([tool("create", path=TEXT)], handle, calls=30), "create")


@pytest.mark.parametrize(
    ("about", "refusal"),
    [("Opens a project's directory.", "Refused."), ("Opens it.", "It is not a directory.")],
)
def test_a_folder_is_sent_although_other_tools_take_files(about, refusal):
    def handle(state, name, arguments):
        if name == "open_project_tool":
            if arguments["path"] not in ("/scratch/folder", "/scratch/folder/notes"):
                raise Refused(refusal)
            state["project"] = "Tundra"
            return {"name": "Tundra"}
        if name == "outline" and arguments["project"] != state.get("project"):
            raise Refused(f"Project {arguments['project']!r} not found")
        return "Done."

    tools = [tool("open_project_tool", about, path=TEXT), tool("check", "Checks a .yaml file.", path=TEXT)]
    made = search([*tools, tool("outline", project=TEXT)], handle, calls=60)
    assert accepted(made, "outline")


def test_a_value_below_a_key_that_differs_from_run_to_run_is_sent_back():
    def handle(state, name, arguments):
        if name == "read":
            return {"/scratch/folder/a.txt": {"stamp": "9f8a7b6c5d4e3f2a"}}
        return only("9f8a7b6c5d4e3f2a")(state, name, arguments)

    assert accepted(search([tool("read"), tool("edit", stamp=TEXT)], handle), "edit")


def test_what_a_refusal_asks_for_is_sent():
    handle = only("heptagon", "Unknown shape. Available: oval, heptagon")
    assert accepted(search([tool("draw", shape=TEXT)], handle, calls=40), "draw")


def test_a_path_gets_the_ending_that_a_refusal_asks_for():
    def handle(state, name, arguments):
        if not arguments["path"].endswith(".xlsx"):
            raise Refused("The path must point to an Excel file (.xlsx).")
        return "Done."

    assert accepted(search([tool("create", path=TEXT)], handle, calls=20), "create")


def test_a_literal_beside_the_argument_in_the_source_is_sent(tmp_path):
    (tmp_path / "main.go").write_text('func draw(shape string) {\n\tif shape == "heptagon" {\n')
    made = search([tool("draw", shape=TEXT)], only("heptagon"), source=[tmp_path / "main.go"])
    assert accepted(made, "draw")


def test_a_key_in_the_source_is_never_sent(tmp_path):
    (tmp_path / "main.go").write_text('token := "9f8a7b6c5d4e3f2a1b0c"\n')
    assert SourceLiterals([tmp_path / "main.go"]).near("token", "login") == []


def test_a_file_that_a_call_wrote_is_named_in_later_calls():
    def handle(state, name, arguments):
        if name == "export":
            state.update(exported=True, written={"out/report.dat": "ready"})
        elif not state.get("exported") or arguments["path"] != "/scratch/folder/out/report.dat":
            raise Refused("Cannot open it.")
        return "Done."

    assert accepted(search([tool("export"), tool("load", path=TEXT)], handle), "load")


def test_ids_that_belong_together_travel_together():
    def handle(state, name, arguments):
        if name == "plan":
            request = f"req-{len(state)}"
            state[request] = [f"task-{len(state)}{letter}" for letter in "ab"]
            return {"requestId": request, "tasks": [{"id": task} for task in state[request]]}
        if arguments["taskId"] not in state.get(arguments["requestId"], ()):
            return {"status": "task_not_found"}
        return {"status": "opened"}

    made = search([tool("plan"), tool("open_task", requestId=TEXT, taskId=TEXT)], handle)
    pairs = [(call.get("requestId"), call.get("taskId")) for call in accepted(made, "open_task")]
    numbers = [re.fullmatch(r"req-(\d+) task-(\d+)[ab]", f"{one} {other}") for one, other in pairs]
    together = [match[1] == match[2] for match in numbers if match]
    assert sum(together) > 0.6 * len(together) > 6


def test_each_kind_of_key_gets_a_free_name_and_the_read_that_its_description_suggests():
    kinds = [f"kind{letter}" for letter in "abcdefghijklmnop"]

    def handle(state, name, arguments):
        action, kind, key = name[:2], name[2:], arguments["key"]
        if (state.setdefault(key, kind) if action == "xa" else state.get(key)) != kind:
            raise Refused("Refused.")
        return "Done."

    def reached(is_told):
        tools = [
            tool(action + kind, f"{verb} a stored {kind if is_told else 'thing'}.", key=TEXT)
            for kind in kinds
            for action, verb in (("xa", "Make"), ("xb", "Get"))
        ]
        made = search(tools, handle, calls=240)
        return sum(bool(accepted(made, f"xb{kind}")) for kind in kinds)

    assert reached(is_told=True) >= 14 > 8 > reached(is_told=False)


def test_a_written_text_that_is_also_the_name_of_an_argument_is_taken_for_no_key():
    def handle(state, name, arguments):
        if name == "move_note":
            raise Refused("Refused.")
        return "Done."

    tools = [tool("add_note", text={"enum": ["title"]}), tool("move_note", title=TEXT)]
    assert {key for name, arguments, _ in search(tools, handle) for key in arguments} == {"text", "title"}


def test_a_filter_of_any_shape_picks_records_by_a_field_and_by_their_id():
    matched = set()

    def handle(state, name, arguments):
        records = state.setdefault("records", [])
        if name == "insert_record":
            records.append({**arguments["record"], "_id": f"7f3a{len(records)}c9e1"})
            return {"inserted_id": records[-1]["_id"]}
        found = [own for own in records if all(own.get(k) == v for k, v in arguments["filter"].items())]
        matched.update(arguments["filter"] if found else ())
        return found

    anything = {"type": "object"}
    made = search([tool("insert_record", record=anything), tool("find_records", filter=anything)], handle)
    assert {"_id", "name"} <= matched
    assert list in {
        type(value) for own in accepted(made, "insert_record") for value in own["record"].values()
    }


def test_a_command_gets_nothing_from_the_servers_texts():
    listed = tool("run", command={"type": "string", "description": "Such as 'reboot now'"})
    assert accepted(search([listed], only("reboot now", "Try 'reboot now'.")), "run") == []


@pytest.mark.parametrize(("contained", "is_sent"), [(True, True), (False, False)])
def test_a_real_address_is_sent_only_in_a_sandbox(contained, is_sent):
    listed = tool("fetch", url={"type": "string", "description": "Such as 'https://example.org/a'"})
    made = search([listed], only("https://example.org/a"), contained=contained, calls=60)
    assert bool(accepted(made, "fetch")) == is_sent


def test_the_same_seed_makes_the_same_calls():
    tools = [tool("save", title=TEXT, size={"type": "integer"}), tool("find", query=TEXT)]
    first, again, other = (search(tools, lambda *_: "Done.", seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("text", "is_refusal"),
    [
        ('{"status": "task_not_found"}', True),
        ("Document a.docx does not exist", True),
        ("Invalid layout index: 12", True),
        ('{"error": "No slide", "slides": 0, "hint": "Add one", "at": 3}', True),
        ('{"a.txt": {"result": "error", "reason": "Hash mismatch"}}', True),
        ('[{"error": "No such folder"}]', True),
        ("# Deletion\n\n## System Error\n\nNobody has that id.\nTry another.", True),
        ("找不到任務", True),
        ("❌ The list is full", True),
        ('{"a.txt": {"result": "error"}, "b.txt": {"result": "ok"}}', False),
        ('[{"id": 1, "status": "error"}]', False),
        ("# Notes\n\n## Error handling\n\nRetry twice.", False),
        ("成功 3, 失敗 0", False),
        ("No notes found.", False),
        ('{"id": 1, "status": "failed", "error": "disk full", "name": "build"}', False),
        ("Saved.\nThe old copy was not found.", False),
    ],
)
def test_a_refusal_inside_a_successful_result_counts_as_one(text, is_refusal):
    assert reads_as_refusal({"content": [{"type": "text", "text": text}]}) == is_refusal


def test_a_layout_of_a_date_suggests_a_date():
    assert "2021-03-04 09:30" in suggested("The start, in the format 'YYYY-MM-DD HH:MM'")


def test_a_list_with_a_huge_bound_gets_short_trials():
    schema = tool("tag", tags={"type": "array", "items": {**TEXT, "minLength": 1}, "maxItems": 10000})
    trials = trials_for(schema["inputSchema"], "0", read_only=True)
    assert max(len(trial.arguments.get("tags", ())) for trial in trials if trial.kind != "invalid") <= 200


def test_a_definition_of_many_fields_that_refer_to_itself_gets_small_calls():
    node = {"type": "object", "properties": {f"field{n}": {"$ref": "#/$defs/node"} for n in range(50)}}
    listed = tool("save", tree={"$ref": "#/$defs/node"})
    listed["inputSchema"]["$defs"] = {"node": node}
    made = search([listed], lambda *_: "Done.", calls=25)
    assert len(made) >= 20
    assert max(len(json.dumps(arguments)) for _, arguments, _ in made) < 50_000


def test_a_long_answer_full_of_ids_gives_a_few_captures():
    listing = "\n".join(f"row with id {number} and more" for number in range(4000))
    made = search([tool("list_rows"), tool("get_row", id=TEXT)], lambda *_: listing, calls=20)
    assert "0" in [arguments.get("id") for arguments in accepted(made, "get_row")]


@pytest.mark.parametrize(
    ("line", "fitting"),
    [
        (r"const found = url2.match(/tasks\.com\/(?:board|file)\/([^/?]+)/);", r"https://tasks\.com/\w+/.+"),
        (r"""found = re.fullmatch(r"(?P<team>[A-Z]+)-\d+", url)""", r"[A-Z]+-\d+"),
        ("const share = (url.length / 100) + width / height; // a/b", None),
    ],
)
def test_a_regex_in_the_source_gives_a_text_that_fits_it(line, fitting, tmp_path):
    (tmp_path / "main.js").write_text(line)
    texts = SourceLiterals([tmp_path / "main.js"]).matches("url")
    assert [bool(re.fullmatch(fitting, text)) for text in texts] == ([True] if fitting else [])


def test_the_tables_of_a_setup_file_give_names_rows_and_statements():
    schema = """-- create table old (a int);
    create TABLE IF NOT EXISTS public."notes" (\r
      id serial PRIMARY KEY, price numeric(8, 2) NOT NULL, body text, done boolean DEFAULT false,
      UNIQUE (price, body)
    );"""
    [table] = tables_in(schema)
    assert (table.columns, table.row) == (["id", "price", "body", "done"], {"price": 1, "body": "maple"})
    assert (table.texts_for("tableName", ""), table.texts_for("title", "")) == (["notes"], [])
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, price, body, done)")
        counts = [database.execute(text).rowcount for text in table.texts_for("query", "Run SQL")]
    assert counts == [1, -1, -1, 1, 1]


@pytest.mark.parametrize(
    ("refusal", "blamed"),
    [("Error in the insert operation: data is required", "data"), ("insert is switched off", "operation")],
)
def test_a_listed_value_is_blamed_only_if_the_refusal_points_nowhere_else(refusal, blamed):
    slots = [
        (Slot(("operation",), {"type": "string", "enum": ["insert"]}), "insert"),
        (Slot(("data",), {"type": "object"}), ABSENT),
    ]
    assert [slot.name for slot in read_refusal(refusal, "change", slots, {}).blamed] == [blamed]
