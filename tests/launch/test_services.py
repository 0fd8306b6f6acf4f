"""Real databases: each scratch folder's own data, going back to the state after `setup`, and bad input."""

import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import psutil
import psycopg
import pytest
from repos import ROOT

from mcp_lockstep.config import load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch import services
from mcp_lockstep.launch.cleanup import scratch_folder
from mcp_lockstep.launch.databases import service_advice
from mcp_lockstep.launch.process import dotenv_settings
from mcp_lockstep.launch.services import ServiceError
from mcp_lockstep.launch.state import placeholders
from mcp_lockstep.toolchain.runtimes import fetch
from mcp_lockstep.waiting import wait_until

SCHEMA = """
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TABLE "Odd $$ people" (
  id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text, mood mood DEFAULT 'calm',
  loud text GENERATED ALWAYS AS (upper(name)) STORED);
CREATE TABLE notes (id serial, person int REFERENCES "Odd $$ people", body text) PARTITION BY HASH (id);
CREATE TABLE all_notes PARTITION OF notes FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE audit (what text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
  BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END $$;
CREATE TRIGGER noted AFTER INSERT ON "Odd $$ people" FOR EACH ROW EXECUTE FUNCTION note();
CREATE SEQUENCE cached CACHE 20;
INSERT INTO "Odd $$ people" (name) VALUES ('änn'), ('bob');
INSERT INTO notes (person, body) VALUES (1, 'first');
CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM notes;
"""
PEOPLE = '"Odd $$ people"'
URL = {"DATABASE_URL": "{services.db.url}"}


def declare(folder, service, env=URL, **files):
    """Writes a lockstep.yml with this as the service `db`, and returns its server."""
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    document = {"services": {"db": service}, "servers": {"main": {"command": ["true"], "env": env}}}
    (folder / "lockstep.yml").write_text(json.dumps(document, indent=1), "utf-8")
    return load_config(folder / "lockstep.yml").servers["main"]


@pytest.fixture(scope="module", autouse=True)
def _no_service_outlives_these_tests():
    yield
    services.stop_all()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return declare(tmp_path_factory.mktemp("repo"), {"use": "postgresql", "setup": "schema"}, schema=SCHEMA)


@pytest.fixture
def scratch():
    with scratch_folder() as folder:
        yield folder


def connect(server, scratch):
    """A client that prepares every statement."""
    url = placeholders(server, scratch)["services.db.url"]
    return psycopg.connect(url, autocommit=True, prepare_threshold=0)


def rows(client):
    tables = (PEOPLE, "notes", "audit", "counted")
    return [client.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


def must_keep_running():
    raise AssertionError("the server was stopped")


@pytest.mark.parametrize(
    "change",
    [
        f"INSERT INTO {PEOPLE} (name) VALUES ('cy')",
        f"UPDATE {PEOPLE} SET mood = 'cross' WHERE id = 1",
        f"DELETE FROM {PEOPLE} WHERE id = 2",
        f"TRUNCATE {PEOPLE} RESTART IDENTITY CASCADE",
        "INSERT INTO notes (person) VALUES (2)",
        "SELECT nextval('cached'), nextval('notes_id_seq')",
    ],
)
def test_a_reset_undoes_a_write_and_keeps_connections_and_prepared_statements(change, server, scratch):
    with connect(server, scratch) as client:
        first = rows(client)
        assert first[0] == [(1, "änn", "calm", "ÄNN"), (2, "bob", "calm", "BOB")]
        for _ in range(2):
            client.execute(change)
            services.reset(server, scratch, must_keep_running)
            assert rows(client) == first
        assert client.execute("SELECT nextval('cached'), nextval('notes_id_seq')").fetchone() == (1, 2)


@pytest.mark.parametrize(
    ("change", "trace"),
    [
        ("ALTER TABLE audit ADD extra int", "SELECT 1 FROM pg_attribute WHERE attname = 'extra'"),
        ("CREATE ROLE extra", "SELECT 1 FROM pg_roles WHERE rolname = 'extra'"),
        (
            "BEGIN; INSERT INTO audit VALUES ('open')",
            "SELECT 1 FROM pg_locks WHERE transactionid IS NOT NULL",
        ),
        ("DELETE FROM notes; REFRESH MATERIALIZED VIEW counted", "SELECT 1 FROM counted WHERE count = 0"),
    ],
)
def test_what_cannot_be_undone_in_place_stops_the_server_and_is_gone_too(change, trace, server, scratch):
    client = connect(server, scratch)
    first = rows(client)
    client.execute(change, prepare=False)
    services.reset(server, scratch, client.close)
    assert client.closed
    with connect(server, scratch) as client:
        assert (rows(client), client.execute(trace).fetchall()) == (first, [])


def test_tables_that_a_server_makes_as_it_starts_last_as_long_as_that_server(server, scratch):
    with connect(server, scratch) as client:
        client.execute("CREATE TABLE own AS SELECT 1 AS number")
        services.keep_start(server, scratch)
        client.execute("INSERT INTO own VALUES (2)")
        services.reset(server, scratch, must_keep_running)
        assert client.execute("SELECT * FROM own").fetchall() == [(1,)]
    services.reset(server, scratch)
    with connect(server, scratch) as client:
        assert client.execute("SELECT to_regclass('own')").fetchone() == (None,)


def test_each_scratch_folder_has_data_of_its_own_behind_a_password(server, scratch):
    with scratch_folder() as other, connect(server, scratch) as one, connect(server, other) as two:
        one.execute("DELETE FROM audit")
        assert [len(rows(client)[2]) for client in (one, two)] == [0, 2]
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(host="127.0.0.1", port=one.info.port, user="postgres", password="postgres")


def test_the_database_itself_writes_no_real_file(server, scratch, tmp_path):
    with connect(server, scratch) as client:
        client.execute(f"COPY audit TO '{tmp_path}/copied'")
    assert not (tmp_path / "copied").exists()


def test_a_setup_reaches_no_database_but_the_gates(tmp_path, scratch):
    with socket.create_server(("127.0.0.1", 0)) as own:
        port = own.getsockname()[1]
        server = declare(tmp_path, {"use": "postgresql", "setup": ["psql", f"--port={port}", "-c", "SELECT"]})
        with pytest.raises(ServiceError, match=f"kept from localhost:{port}"):
            services.reset(server, scratch)
        own.setblocking(False)
        with pytest.raises(BlockingIOError):
            own.accept()


def test_without_a_sandbox_a_setup_gets_no_other_database_url(tmp_path, scratch, monkeypatch):
    for name in ("LIVE_URL", "UNNAMED_URL"):
        monkeypatch.setenv(name, "postgres://127.0.0.1:1/live")
    setup = ["sh", "-c", 'psql "$DATABASE_URL" -c "CREATE TABLE t AS SELECT \'$LIVE_URL$UNNAMED_URL\' AS a"']
    server = declare(tmp_path, {"use": "postgresql", "setup": setup}, {**URL, "LIVE_URL": "${LIVE_URL}"})
    with connect(replace(server, sandbox=None), scratch) as client:
        assert client.execute("SELECT * FROM t").fetchall() == [("",)]


@pytest.mark.parametrize("line", ["DIRECT_URL={}", "\ufeffexport DIRECT_URL = '{}' # live\r"])
def test_without_a_sandbox_a_url_in_a_dotenv_file_leads_to_the_gates_database(line, tmp_path, scratch):
    (tmp_path / ".env.local").write_text(line.format("postgres://127.0.0.1:1/live") + "\n", "utf-8")
    setup = ["sh", "-c", 'test -n "$DIRECT_URL" && psql "$DIRECT_URL" -c "CREATE TABLE t ()"']
    server = declare(tmp_path, {"use": "postgresql", "setup": setup})
    with connect(replace(server, sandbox=None), scratch) as client:
        assert client.execute("SELECT * FROM t").fetchall() == []


def test_a_dotenv_name_may_hold_dots_and_dashes(tmp_path):
    (tmp_path / ".env").write_text("app.api-key = 'abcd'\n# OLD=efgh\nexport TOKEN=ijkl\n")
    assert list(dotenv_settings(tmp_path)) == [("app.api-key", "abcd"), ("TOKEN", "ijkl")]


def test_a_setup_that_fails_is_one_message_with_its_log(tmp_path, lockstep):
    declare(tmp_path, {"use": "postgresql", "setup": "schema"}, schema="SELECT 1;\nCREATE TABEL a ();")
    result = lockstep("check", f"--config={tmp_path / 'lockstep.yml'}", "--only=wire")
    assert result.code == 2
    assert result.err.count("main: services.db.setup (schema) exited with code 3") == 1
    assert 'schema:2: ERROR:  syntax error at or near "TABEL"' in result.err


@pytest.mark.lengthy
def test_a_version_that_does_not_exist_is_named(tmp_path, scratch):
    with pytest.raises(ServiceError, match=r"services\.db: postgresql 99 could not be fetched"):
        services.reset(declare(tmp_path, {"use": "postgresql", "version": 99}), scratch)


FILE_SERVER = {
    "command": [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", "{scratch}", "{port}"]
}


def test_any_other_service_starts_by_its_command_and_is_named_when_it_dies(tmp_path, scratch):
    server = declare(tmp_path, FILE_SERVER)
    values = placeholders(server, scratch)
    [process] = (
        child
        for child in psutil.Process().children(recursive=True)
        if child.cmdline()[:1] == [sys.executable] and child.cmdline()[1:2] == ["-m"]
    )
    with urllib.request.urlopen(values["services.db.url"], timeout=30) as page:
        assert page.status == 200
    process.kill()
    assert wait_until(lambda: not process.is_running(), 30)
    with pytest.raises(ServiceError, match=r'(?s)services\.db was killed by signal 9.*"GET / HTTP'):
        wait_until(lambda: services.services_of(server, scratch).require_running(), 30)


@pytest.mark.parametrize(("number", "sandbox"), [(signal.SIGINT, "true"), (signal.SIGKILL, "false")])
def test_no_process_or_folder_outlives_a_run_that_is_ended(number, sandbox, tmp_path):
    (tmp_path / "temporary").mkdir()
    (tmp_path / "lockstep.yml").write_text(
        f"sandbox: {sandbox}\nservices: {{db: {{use: postgresql}}}}\n"
        "servers: {main: {command: [sh, -c, 'exec sleep 99', '{services.db.url}'], eras: [legacy]}}"
    )
    env = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path / "temporary")}
    with psutil.Popen([sys.executable, "-m", "mcp_lockstep", "snapshot"], cwd=tmp_path, env=env) as run:

        def family_with_the_server():
            family = run.children(recursive=True)
            return family if any(member.as_dict(["name"])["name"] == "sleep" for member in family) else None

        family = wait_until(lambda: _unless_one_ends(family_with_the_server), 60, every=0.1)
        assert "postgres" in {member.as_dict(["name"])["name"] for member in family}
        run.send_signal(number)
    assert wait_until(lambda: not any(map(_is_alive, family)), 60)
    assert list((tmp_path / "temporary").iterdir()) == []


def _unless_one_ends(look):
    try:
        return look()
    except psutil.NoSuchProcess:
        return None


def _is_alive(process):
    return _unless_one_ends(lambda: process.status() != psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("service", "env", "message"),
    [
        ({"use": "postgres"}, URL, "postgresql"),
        ({"use": "mysql", "version": 8.10}, URL, "in quotes"),
        ({"setup": ["a"]}, URL, "needs either 'use' or a 'command'"),
        ({"command": ["a"]}, URL, "must pass on {port}"),
        ({"use": "redis"}, {}, "no server uses it"),
        ({"use": "redis"}, {"A": "{services.db.uri}"}, "services.db.url"),
        ({"use": "redis"}, {"A": "{service.db.url}"}, "services.db.url"),
        ({"use": "redis"}, {"A": "${services.db.url}"}, "without the $"),
        ({"use": "mysql", "setup": "alembic upgrade head"}, URL, "write a command as a list"),
    ],
)
def test_a_mistake_in_the_settings_names_its_line(service, env, message, tmp_path):
    with pytest.raises(InputError, match=r"lockstep\.yml:\d+: ") as caught:
        declare(tmp_path, service, env)
    assert message in str(caught.value)


@contextmanager
def console(command, **env):
    """One connection of a database's own client, as a function from a line to a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **env}, **pipes) as client:

        def ask(line):
            print(line, file=client.stdin, flush=True)
            return client.stdout.readline().strip()

        yield ask


def test_redis_goes_back_to_its_setup_with_a_client_connected(tmp_path, scratch):
    server = declare(tmp_path, {"use": "redis", "setup": "keys"}, keys="SET count 5\r\n")
    url = placeholders(server, scratch)["services.db.url"]
    with console([fetch("redis-server", "8") / "bin/redis-cli", "--no-auth-warning", "-u", url]) as ask:
        for _ in range(2):
            assert [ask("INCR count"), ask("INCR other"), ask("SAVE")] == ["6", "1", "OK"]
            services.reset(server, scratch, must_keep_running)
        ask("INCR count")
    group = services.services_of(server, scratch)
    with group.starting_from(group.store()):
        services.reset(server, scratch)
        with console([fetch("redis-server", "8") / "bin/redis-cli", "--no-auth-warning", "-u", url]) as ask:
            assert ask("GET count") == "6"


def test_the_order_of_keys_in_redis_is_drawn_again_for_each_new_server(tmp_path, scratch):
    keys = "".join(f"SET key{number} 1\n" for number in range(30))
    server = declare(tmp_path, {"use": "redis", "setup": "keys"}, keys=keys)
    url = placeholders(server, scratch)["services.db.url"]
    orders = set()
    for _ in range(3):
        services.reset(server, scratch)
        orders.add(
            subprocess.check_output([fetch("redis-server", "8") / "bin/redis-cli", "-u", url, "KEYS", "*"])
        )
    assert len(orders) == 3


@pytest.mark.lengthy
def test_mysql_goes_back_to_its_setup_with_a_client_connected(tmp_path, scratch):
    schema = "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, a text);\nINSERT INTO t (a) VALUES ('ä');"
    server = declare(tmp_path, {"use": "mysql", "setup": "schema"}, schema=schema)
    values = placeholders(server, scratch)
    options = [f"--{key}={values[f'services.db.{key}']}" for key in ("host", "port", "user", "database")]
    mysql = [fetch("mysql", "9") / "bin/mysql", *options, "-nN", "--default-character-set=utf8mb4"]
    with console(mysql, MYSQL_PWD=values["services.db.password"]) as ask:
        ask("PREPARE listed FROM 'SELECT group_concat(id, a) FROM t'; SELECT 1;")
        for _ in range(2):
            assert ask("INSERT INTO t (a) VALUES ('b'); EXECUTE listed;") == "1ä,2b"
            services.reset(server, scratch, must_keep_running)
        ask("CREATE TABLE extra (a int); SELECT 1;")
    services.reset(server, scratch)
    with console(mysql, MYSQL_PWD=values["services.db.password"]) as ask:
        assert ask("SHOW TABLES;") == "t"


@pytest.mark.lengthy
def test_mongodb_goes_back_to_its_setup_with_a_client_connected(tmp_path, scratch):
    import pymongo

    server = declare(tmp_path, {"use": "mongodb", "setup": "seed"}, seed='{"people": [{"_id": 1}]}')
    with pymongo.MongoClient(placeholders(server, scratch)["services.db.url"]) as client:
        database = client.get_default_database()
        for _ in range(2):
            database.people.insert_one({"_id": 2})
            database.notes.insert_one({})
            services.reset(server, scratch, must_keep_running)
            assert (database.list_collection_names(), list(database.people.find())) == (
                ["people"],
                [{"_id": 1}],
            )
        database.people.create_index("name")
    services.reset(server, scratch)
    with pymongo.MongoClient(placeholders(server, scratch)["services.db.url"]) as client:
        assert list(client.get_default_database().people.index_information()) == ["_id_"]


@pytest.mark.parametrize(
    ("manifest", "text", "env", "use"),
    [
        ("package.json", '{"dependencies": {"pg": "^8"}}', {}, "postgresql"),
        ("requirements.txt", "PyMySQL>=1\r\n", {}, "mysql"),
        ("go.mod", "require github.com/redis/go-redis/v9 v9.0.0", {}, "redis"),
        ("README.md", "", {"STORE": "mongodb+srv://db.example.invalid/a"}, "mongodb"),
        ("pyproject.toml", 'description = "No Redis needed"\ndependencies = ["pgpy"]', {}, None),
    ],
)
def test_a_driver_or_a_url_suggests_its_database(manifest, text, env, use, tmp_path):
    (tmp_path / manifest).write_text(text)
    advice = service_advice(Server("main", ("server",), tmp_path, env))
    assert f"{{db: {{use: {use}}}}}" in advice if use else advice == ""


@pytest.mark.parametrize("starts", [True, False])
def test_init_suggests_a_service_whether_or_not_the_server_starts(starts, tmp_path, in_tmp_path, lockstep):
    (tmp_path / ".git").mkdir()
    (tmp_path / "tools.py").write_text("def ping(): return 'pong'" if starts else "raise SystemExit(1)")
    server = [sys.executable, "-S", ROOT / "tests/compare/small_server.py", "tools.py"]
    result = lockstep("init", "--env=NOTES_DB=postgres://localhost/notes", "--", *server)
    assert 'env: {NOTES_DB: "{services.db.url}"}' in result.out + result.err


@pytest.mark.skipif(os.getuid() != 0, reason="only root has to become another user")
def test_root_gets_a_database_where_user_namespaces_are_forbidden(tmp_path, scratch, monkeypatch):
    services.stop_all()
    monkeypatch.setattr(services, "_WAYS_OUT_OF_ROOT", ("false", *services._WAYS_OUT_OF_ROOT[1:]))
    monkeypatch.setattr(services, "_as_plain_user", cache(services._as_plain_user.__wrapped__))
    server = replace(declare(tmp_path, {"use": "postgresql", "setup": "schema"}, schema=SCHEMA), sandbox=None)
    with connect(server, scratch) as client:
        assert len(rows(client)[0]) == 2
    services.stop_all()


def test_a_services_folder_is_still_there_when_it_is_stopped_at_exit():
    """Redis refuses to stop while it cannot save."""
    script = """
import atexit, contextlib
from mcp_lockstep.launch.cleanup import temporary_folder
run = contextlib.ExitStack()
atexit.register(lambda: print(folder.exists(), run.close() or folder.exists()))
folder = run.enter_context(temporary_folder())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "True False\n"
