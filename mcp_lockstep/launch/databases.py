"""The databases that `services.NAME.use` can name: how each is made, started, and put back as it was.

Commands and texts may name {scratch}, the service's own folder, and its {port}, {user} and {password}.
"""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from mcp_lockstep.config.servers import Server, Service

END_OF_REPLY: Final = "lockstep-end-of-reply"
DATABASE_URL: Final = r"(?i)(?:jdbc:)?(postgres|mysql|mariadb|redis|mongodb)[\w+]*://"
_MANIFESTS: Final = ("package.json", "pyproject.toml", "requirements.txt", "go.mod", "Cargo.toml")


@dataclass(frozen=True)
class Database:
    package: str
    """The name on conda-forge."""
    version: str
    signs: str
    """A pattern for the scheme of its URLs, and for its drivers in a project's manifest."""
    url: str
    start: tuple[str, ...]
    """Serves the data in {scratch}/data on the loopback address."""
    console: tuple[str, ...]
    """A client that answers each line of its stdin. The texts below are for it."""
    load: tuple[str, ...]
    """Runs the `setup` {file}."""
    end: str
    """Prints END_OF_REPLY."""
    schema: str
    """Prints what `restore` cannot undo, or cannot undo without harm to a server that keeps running."""
    save: str
    restore: str = ""
    """Goes back to what `save` saw, with the connections of others left open."""
    dump: tuple[str, ...] = ()
    """Prints the text that restores, given the lines that `save` printed as further arguments."""
    init: tuple[str, ...] = ()
    """Makes {scratch}/data."""
    settings: str = ""
    """The text of {scratch}/settings, which keeps the password out of the list of processes."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables by which its clients find it."""
    user: str = "lockstep"
    name: str = "lockstep"
    library: str = ""
    """The lock of a Python library that its clients need. They then run on that {python}."""
    stops_on: str = "SIGINT"
    shuffles: bool = False
    """Whether each start draws another order for its answers. It then starts again whenever the server does.

    Otherwise the order of one side's process would pass for the behaviour of that side's server.
    """


# Any change to a catalog moves a row. The two catalogs that a restore itself writes are read by value.
# A transaction that has written and is still open cannot be undone from outside.
_POSTGRESQL_SCHEMA: Final = """
SELECT string_agg(format('SELECT count(*), sum(hashtid(ctid)) FROM %s', oid::regclass), ' UNION ALL ')
  FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r'
  AND relname NOT IN ('pg_class', 'pg_sequence') \\gexec
SELECT sum(hashtext((oid, relname, relnamespace, relacl, relrowsecurity, relforcerowsecurity, reloptions,
  CASE relkind WHEN 'm' THEN relfilenode END)::text)) FROM pg_class WHERE oid >= 16384;
SELECT sum(hashtext(entry::text)) FROM pg_sequence entry;
SELECT pg_read_file('postgresql.auto.conf');
SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL;
"""
_POSTGRESQL_SAVE: Final = """
SET session_replication_role = replica; SET lock_timeout = 100; SET lockstep.loaded = '';
DO $$ DECLARE own record; held bigint; called bool; saved jsonb := '[]'; BEGIN
  FOR own IN SELECT oid::regclass AS name, oid, relkind FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'S') AND relpersistence <> 't'
  LOOP
    IF own.relkind = 'S' THEN
      EXECUTE format('SELECT last_value, is_called FROM %s', own.name) INTO held, called;
    ELSE
      EXECUTE format('COPY %s TO %L', own.name, current_setting('data_directory') || '/saved-' || own.oid);
      GET DIAGNOSTICS held = ROW_COUNT;
      called := NULL;
    END IF;
    saved := saved || jsonb_build_object('id', own.oid, 'held', held, 'called', called);
  END LOOP;
  PERFORM set_config('lockstep.saved', saved::text, false);
END $$;
"""
# TRUNCATE, unlike DELETE, also gives rows the same order on disk, which decides ties in a query.
# It empties the tables that refer to a changed one too, so each table that is then empty is loaded.
_POSTGRESQL_RESTORE: Final = """
DO $$ DECLARE own record; touched bool; names text[];
  loaded xid := nullif(current_setting('lockstep.loaded'), '');
  saved CURSOR FOR SELECT id::regclass AS name, * FROM
    jsonb_to_recordset(current_setting('lockstep.saved')::jsonb) AS (id oid, held bigint, called bool);
BEGIN
  FOR own IN saved LOOP
    CONTINUE WHEN own.called IS NOT NULL OR pg_relation_size(own.id) = 0;
    EXECUTE format('SELECT count(*) <> $1 OR min(age(xmin)) < age($2) FROM ONLY %s', own.name)
      INTO touched USING own.held, loaded;
    IF touched IS NOT FALSE THEN names := names || format('ONLY %s', own.name); END IF;
  END LOOP;
  IF names IS NOT NULL THEN EXECUTE format('TRUNCATE %s CASCADE', array_to_string(names, ', ')); END IF;
  FOR own IN saved LOOP
    IF own.called IS NOT NULL THEN
      IF (SELECT seqcache > 1 FROM pg_sequence WHERE seqrelid = own.id) THEN
        EXECUTE format('ALTER SEQUENCE %s RESTART', own.name);  -- Other sessions drop the values they hold.
      END IF;
      PERFORM setval(own.name, own.held, own.called);
    ELSIF own.held > 0 AND pg_relation_size(own.id) = 0 THEN
      EXECUTE format('COPY %s FROM %L', own.name, current_setting('data_directory') || '/saved-' || own.id);
    END IF;
  END LOOP;
  PERFORM set_config('lockstep.loaded', (txid_current() % 4294967296)::text, false);
END $$;
"""
_PSQL: Final = ("psql", "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1")
_POSTGRESQL: Final = Database(
    package="postgresql",
    version="17",
    signs=r'postgres(?:ql)?|psycopg2?|asyncpg|pg8000|(?<=")pg(?=")|pg-promise|pgx|lib/pq',
    user="postgres",
    name="postgres",
    url="postgresql://{user}:{password}@{host}:{port}/{database}",
    settings="{password}",
    init=(
        *("initdb", "--pgdata={scratch}/data", "--username={user}", "--pwfile={scratch}/settings"),
        *("--auth=scram-sha-256", "--no-sync", "--wal-segsize=1", "--encoding=UTF8"),
        f"--locale={'C' if sys.platform == 'linux' else 'en_US'}.UTF-8",
    ),
    start=(
        *("postgres", "-D", "{scratch}/data", "--port={port}", "--listen_addresses={host}"),
        *("--unix_socket_directories=", "--dynamic_shared_memory_type=mmap", "--shared_buffers=16MB"),
        *("--fsync=off", "--full_page_writes=off", "--autovacuum=off", "--timezone=UTC"),
    ),
    env={
        **{"PGHOST": "{host}", "PGPORT": "{port}", "PGDATABASE": "{database}"},
        **{"PGUSER": "{user}", "PGPASSWORD": "{password}", "PGCLIENTENCODING": "UTF8"},
    },
    console=_PSQL,
    load=(*_PSQL, "--file={file}"),
    end=f"\\echo {END_OF_REPLY}",
    schema=_POSTGRESQL_SCHEMA,
    save=_POSTGRESQL_SAVE,
    restore=_POSTGRESQL_RESTORE,
)

_MYSQL_CLIENT: Final = ("--no-defaults", "--host={host}", "--port={port}", "--user={user}")
_MYSQL_CONSOLE: Final = ("mysql", *_MYSQL_CLIENT, "--default-character-set=utf8mb4", "--database={database}")
_MYSQL_OWN: Final = "NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')"
_MYSQLD: Final = (
    *("mysqld", "--no-defaults", "--datadir={scratch}/data", "--skip-log-bin", "--innodb-doublewrite=OFF"),
    *("--loose-innodb-redo-log-capacity=8M", "--innodb-flush-method=nosync", "--default-time-zone=+00:00"),
)
_MYSQL: Final = Database(
    package="mysql",
    version="9",
    signs=r"(?:py|aio)?mysql(?:2|client)?|mariadb",
    url="mysql://{user}:{password}@{host}:{port}/{database}",
    settings="CREATE DATABASE {database};\nCREATE USER {user} IDENTIFIED BY '{password}';\n"
    "GRANT ALL ON *.* TO {user} WITH GRANT OPTION;\nALTER USER root@localhost ACCOUNT LOCK;\n",
    init=(*_MYSQLD, "--initialize-insecure", "--init-file={scratch}/settings"),
    start=(*_MYSQLD, "--port={port}", "--bind-address={host}", "--socket=socket", "--loose-mysqlx=OFF"),
    stops_on="SIGTERM",
    env={"MYSQL_HOST": "{host}", "MYSQL_TCP_PORT": "{port}", "MYSQL_PWD": "{password}"},
    console=(*_MYSQL_CONSOLE, "--unbuffered", "--skip-column-names"),
    load=("sh", "-c", 'exec "$@" < "$0"', "{file}", *_MYSQL_CONSOLE),
    end=f"SELECT '{END_OF_REPLY}';",
    schema=f"""
SELECT schema_name FROM information_schema.schemata ORDER BY 1;
SELECT sum(crc32(concat(table_name, column_name, column_type))) FROM information_schema.columns
  WHERE table_schema {_MYSQL_OWN};
SELECT count(*) FROM information_schema.routines;
SELECT count(*) FROM information_schema.events;
SELECT count(*) FROM mysql.user;
""",
    save="SET lock_wait_timeout = 1; "
    f"SELECT schema_name FROM information_schema.schemata WHERE schema_name {_MYSQL_OWN};",
    dump=("mysqldump", *_MYSQL_CLIENT, "--single-transaction", "--set-gtid-purged=OFF", "--hex-blob", "-B"),
)

_REDIS_CLI: Final = ("redis-cli", "-h", "{host}", "-p", "{port}")
_REDIS: Final = Database(
    package="redis-server",
    version="8",
    signs=r"(?:io|aio)?rediss?",
    shuffles=True,
    user="default",
    name="0",
    url="redis://{user}:{password}@{host}:{port}/{database}",
    # With a rule for saving, however rare, it also saves as it stops.
    settings="requirepass {password}\nbind {host}\nport {port}\nsave 999999 1\n"
    "enable-debug-command yes\nenable-protected-configs yes\n",
    start=("redis-server", "{scratch}/settings", "--dir", "{scratch}/data"),
    env={"REDISCLI_AUTH": "{password}"},
    console=_REDIS_CLI,
    load=("sh", "-c", 'exec "$@" < "$0"', "{file}", *_REDIS_CLI, "--pipe"),
    end=f"ECHO {END_OF_REPLY}",
    schema="ACL USERS",
    save="CONFIG SET dbfilename saved.rdb\nSAVE\nCONFIG SET dbfilename dump.rdb",
    restore="CONFIG SET dbfilename saved.rdb\nDEBUG RELOAD NOSAVE\nCONFIG SET dbfilename dump.rdb",
)

_MONGODB_CONSOLE: Final = ("{python}", "-I", str(Path(__file__).with_name("mongodb_console.py")))
_MONGODB_URL: Final = "mongodb://{user}:{password}@{host}:{port}/{database}?authSource=admin"
_MONGODB: Final = Database(
    package="mongodb",
    version="8",
    signs=r"mongodb|mongoose|pymongo|mongo-driver|motor",
    url=_MONGODB_URL,
    start=(
        *("mongod", "--dbpath={scratch}/data", "--port={port}", "--bind_ip={host}", "--auth", "--quiet"),
        *("--nounixsocket", "--wiredTigerCacheSizeGB=0.25"),
        "--wiredTigerEngineConfigString=log=(file_max=2MB,prealloc=false)",  # Or each copy takes 200 MB.
    ),
    env={"MONGODB_URI": _MONGODB_URL},
    library="mongodb",
    console=_MONGODB_CONSOLE,
    load=(*_MONGODB_CONSOLE, "{file}"),
    end=END_OF_REPLY,
    schema="schema",
    save="save",
    restore="restore",
)

DATABASES: Final = {"postgresql": _POSTGRESQL, "mysql": _MYSQL, "redis": _REDIS, "mongodb": _MONGODB}


def version_of(service: Service) -> str:
    return service.version or (DATABASES[service.use].version if service.use else "")


def service_advice(server: Server) -> str:
    """How to give a database to a server that has a URL or a driver for one. Empty for any other server."""
    if server.services or server.url or server.reset:
        return ""
    settings = [*server.env.items(), *(("", word) for word in server.command)]
    texts = ((name, os.path.expandvars(text)) for name, text in settings)
    seen = [(name, url[1]) for name, text in texts if (url := re.search(DATABASE_URL, text))]
    for manifest in (server.cwd / name for name in _MANIFESTS if (server.cwd / name).is_file()):
        lines = manifest.read_text(errors="replace")
        seen.append(("", re.sub(r'(?m)^\s*(?:#|"?(?:name|description|keywords)\b).*', "", lines)))
    for variable, text in seen:
        for use, database in DATABASES.items():
            if re.search(rf"(?i)\b(?:{database.signs})\b", text):
                return (
                    f"{server.name} seems to use {use}. For a real one with data of its own, put `services: "
                    f"{{db: {{use: {use}}}}}` in lockstep.yml, with a `setup` for its schema, and give the "
                    f'server `env: {{{variable or "DATABASE_URL"}: "{{services.db.url}}"}}`.'
                )
    return ""
