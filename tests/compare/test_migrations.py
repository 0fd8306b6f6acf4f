"""`check` and `compare` on a server that keeps one connection to the gate's PostgreSQL."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from mcp_lockstep.compare.hand_over import _require_the_same_services
from mcp_lockstep.config.servers import Server, Service
from mcp_lockstep.launch import services

SMALL = Path(__file__).with_name("small_server.py")
TOOLS = """
import os, psycopg
_db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, prepare_threshold=0)
def add_note(text=""):
    return {"id": _db.execute("INSERT INTO notes (body) VALUES (%s) RETURNING id", [text]).fetchone()[0]}
def list_notes():
    return [{"id": row[0], "text": row[1]} for row in _db.execute("SELECT id, body FROM notes ORDER BY id")]
"""
CREATE = "CREATE TABLE IF NOT EXISTS notes (id serial PRIMARY KEY, body text);"
RUN_FILE = ["psql", "--set=ON_ERROR_STOP=1", "--file=schema.sql"]


def once(change):
    """The schema with a migration that runs only where it has not yet."""
    guard = "IF to_regclass('done') IS NULL THEN CREATE TABLE done ();"
    return f"{CREATE} DO $$ BEGIN {guard} {change}; END IF; END $$;"


@pytest.fixture
def repo(tmp_path, in_tmp_path):
    """Declares a server for each (schema, tools), in a folder of its name."""

    def write(setup=RUN_FILE, restart=False, **sides):
        for name, (schema, tools) in sides.items():
            (tmp_path / name).mkdir()
            (tmp_path / name / "schema.sql").write_text(schema)
            (tmp_path / name / "tools.py").write_text(tools)
            shutil.copy(SMALL, tmp_path / name / "server.py")
        server = {"command": [sys.executable, "server.py", "tools.py"], "restart": restart}
        server["env"] = {"DATABASE_URL": "{services.db.url}"}
        document = {"eras": ["legacy"], "services": {"db": {"use": "postgresql", "setup": setup}}}
        document["servers"] = {name: {**server, "cwd": name} for name in sides}
        (tmp_path / "lockstep.yml").write_text(json.dumps(document))

    yield write
    services.stop_all()


@pytest.fixture
def compared(repo, lockstep):
    def run(schema, tools=TOOLS, old_schema=CREATE):
        repo(old=(old_schema, TOOLS), new=(schema, tools))
        return lockstep("compare", "--hand-over", "--calls=20", "--format=json")

    return run


def test_each_case_starts_from_the_state_after_setup(repo, lockstep, tmp_path):
    repo("main/schema.sql", main=(f"{CREATE} INSERT INTO notes (body) VALUES ('seed');", TOOLS))
    step = {"tool": "add_note", "arguments": {"text": "a"}, "expect": {"text": '{"id": 2}'}}
    (tmp_path / "cases.json").write_text(json.dumps([{"name": name, "steps": [step]} for name in "abc"]))
    result = lockstep("check", "--only=cases", "--cases=cases.json", "--format=json")
    assert (result.code, result.report["cases"]) == (0, {"main": 3})


@pytest.mark.lengthy
def test_a_migration_that_keeps_behaviour_is_green(compared):
    result = compared(once("ALTER TABLE notes ADD pinned bool NOT NULL DEFAULT false"))
    assert (result.code, result.findings) == (0, [])
    assert "Handed the stored data of" in result.out


@pytest.mark.lengthy
def test_a_migration_that_loses_data_is_found(compared):
    result = compared(once("ALTER TABLE notes DROP body; ALTER TABLE notes ADD body text"))
    assert result.rules == ["stored-state-misread"]
    assert "tool: add_note" in result.findings[0]["evidence"]


def test_a_migration_that_runs_only_on_an_empty_database_is_found(compared):
    tools = TOOLS.replace("(body) VALUES (%s)", "(body, size) VALUES (%s, 0)")
    result = compared(once("ALTER TABLE notes ADD size int NOT NULL"), tools)
    assert result.rules == ["stored-state-misread"]
    assert 'column "size" of relation "notes" contains null values' in result.findings[0]["evidence"]


@pytest.mark.lengthy
def test_a_renamed_column_breaks_only_the_way_back(compared):
    result = compared(once("ALTER TABLE notes RENAME body TO words"), TOOLS.replace("body", "words"))
    assert result.rules == ["rollback-unsafe"]


@pytest.mark.lengthy
@pytest.mark.parametrize("start", ["", "DROP TABLE IF EXISTS notes;"])
def test_a_command_that_only_creates_a_schema_is_not_taken_for_a_migration(start, compared):
    schema = start + CREATE.replace("IF NOT EXISTS", "")
    result = compared(schema.replace("body", "words"), TOOLS.replace("body", "words"), old_schema=schema)
    assert (result.code, result.findings) == (0, [])
    assert "`setup` only creates a schema" in result.out


@pytest.mark.lengthy
def test_a_reversed_tie_break_is_a_change_of_order(repo, lockstep):
    tools = TOOLS.replace("ORDER BY id", "ORDER BY body = '', id")
    repo("old/schema.sql", old=(CREATE, tools), new=(CREATE, tools.replace("'', id", "'', id DESC")))
    result = lockstep("compare", "--calls=60", "--format=json")
    assert "in another order" in result.message


@pytest.mark.parametrize(
    ("old", "new", "restart", "note"),
    [
        ("[text])", '[text + ""])', False, "across, in both directions"),
        ("row[1]}", "str(row[1])}", True, "across, to the new side"),
        ("row[1]}", "str(row[1])}", False, "only the code of read-only tools has changed"),
    ],
)
def test_a_hand_over_is_cut_short_only_if_no_write_has_changed(old, new, restart, note, repo, lockstep):
    repo("old/schema.sql", restart, old=(CREATE, TOOLS), new=(CREATE, TOOLS.replace(old, new)))
    result = lockstep("compare", "--hand-over", "--calls=30", "--format=json")
    assert (result.rules, note in result.out) == ([], True)


def test_a_changed_schema_file_is_not_taken_for_a_migration(tmp_path):
    def server(name, schema):
        (tmp_path / name).write_text(schema)
        return Server(name, cwd=tmp_path, services=(Service("db", "postgresql", setup=name),))

    _require_the_same_services(server("old", CREATE), server("same", CREATE))
    with pytest.raises(Exception, match="only creates a schema"):
        _require_the_same_services(server("old", CREATE), server("new", CREATE.replace("body", "words")))


def test_a_database_that_dies_in_a_call_is_the_one_message(repo, lockstep, tmp_path):
    statement = "COPY (SELECT) TO PROGRAM 'kill -QUIT $(head -1 postmaster.pid); sleep 9'"
    halt = f"def add_halt(): _db.execute({statement!r})"
    repo("main/schema.sql", main=(CREATE, TOOLS + halt))
    cases = [{"name": name, "tool": "add_halt", "expect": {"isError": False}} for name in "ab"]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    result = lockstep("check", "--only=cases", "--cases=cases.json")
    assert (result.code, result.out, result.err.count("services.db exited")) == (2, "", 1)
    assert "immediate shutdown" in result.err
