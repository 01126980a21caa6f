"""Record what this version stores, as a fixture that every later version must open.

Run it once for each release and each new format, and never change a recorded folder:

    PYTHONPATH=tests python tests/stored/record.py tests/stored/v0.2.0
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from shardferry.config import load_config
from shardferry.engine.run import Engine, Synced
from shardferry.local.mysqld import LocalMySQL, find_mysqld
from shardferry.planning.move import Move
from shardferry.state import ControlStore
from support.mongo import LocalMongo
from support.postgres import LOGICAL, PostgresDatabase, postgres_server

CONFIG = """\
state: sqlite:///control_store.db
dagster: {url: null}
keyspaces:
  old:
    url: mysql://root@127.0.0.1:${PORT}/stored_old
  new:
    shards:
      "-80": mysql://root@127.0.0.1:${PORT}/stored_low
      "80-": mysql://root@127.0.0.1:${PORT}/stored_high
    sharding:
      "*": {vindex: hash, column: id}
  files:
    lake: lake
  file: {url: "sqlite:///file.db"}
  copy: {url: "sqlite:///copy.db"}
  before: {url: "mysql://root@127.0.0.1:${PORT}/stored_before"}
  after: {url: "mysql://root@127.0.0.1:${PORT}/stored_after"}
  pod1:
    url: mysql://root@127.0.0.1:${PORT}/stored_pod1
    sharding:
      "*": {vindex: identity, column: tenant}
  pod2: {url: "mysql://root@127.0.0.1:${PORT}/stored_pod2"}
workflows:
  local: {source: file, target: copy, mode: snapshot}
  move:
    source: old
    target: new
    tables: [orders, events]
    row_filters:
      orders: total > 0
  export:
    source: old
    target: files
    tables: [orders]
  shaped:
    source: old
    target: files
    tables: ["users_*"]
    rename: {"users_*": users}
    computed_columns:
      "users_*": {email: "SHA2(email, 256)"}
    lake_deletion_vectors: true
    lake_keep_deleted: true
    lake_synced_at: true
  switched: {source: before, target: after}
  tenant: {source: pod1, target: pod2, tenants: [7]}
"""
OTHER_SOURCES = """\
state: sqlite:///control_store.db
dagster: {url: null}
keyspaces:
  relational: {url: "postgresql://postgres@127.0.0.1:${POSTGRES_PORT}/stored"}
  documents: {url: "mongodb://127.0.0.1:${MONGO_PORT}/stored"}
  files: {lake: lake}
workflows:
  postgres: {source: relational, target: files}
  mongodb: {source: documents, target: files}
"""
TABLES = (
    "CREATE TABLE orders (id BIGINT PRIMARY KEY, total DECIMAL(8,2), note VARCHAR(20), KEY (total))",
    "CREATE TABLE added (id INT PRIMARY KEY)",
    "CREATE TABLE events (id INT PRIMARY KEY, kind VARCHAR(9), KEY (kind))",
    "INSERT INTO orders VALUES (1, 1.5, 'één'), (2, 0, NULL), (3, 3, ''), (4, 4, 'four')",
    "INSERT INTO added VALUES (1), (4)",
    "INSERT INTO events VALUES " + ", ".join(f"({number}, 'k{number % 3}')" for number in range(300)),
    *(f"CREATE TABLE users_{member} (id INT PRIMARY KEY, email VARCHAR(40))" for member in "ab"),
    *(f"INSERT INTO users_{member} VALUES ({n}, '{member}{n}@example.com')" for member in "ab" for n in range(20)),
)
# By database, the rows of its table `items`.
ITEMS = {"stored_before": "(1, 7, 0), (2, 8, 0)", "stored_pod1": "(1, 7, 0), (2, 8, 0)", "stored_pod2": "(3, 9, 0)"}


def commit_times(server):
    """Of every transaction in the binlog, in microseconds, from the GTID events (type 33) in its files."""
    for path in sorted((server.folder / "data").glob("binlog.0*")):
        data, at = path.read_bytes(), 4
        while at < len(data):
            if data[at + 4] == 33:
                yield int.from_bytes(data[at + 61 : at + 68], "little")
            at += int.from_bytes(data[at + 9 : at + 13], "little")


def command(folder, *arguments):
    words = [sys.executable, "-m", "shardferry", *arguments]
    return subprocess.run(words, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def save_as_text(folder):
    """Save what the commands show, dump each SQLite file, and remove what is no part of the stored state."""
    shown = {name: json.loads(command(folder, *name.split(), "--json")) for name in ("status", "spans list", "routes")}
    (folder / "shown.json").write_text(json.dumps(shown, indent=1) + "\n")
    for path in [*folder.rglob("*.db")]:
        with closing(sqlite3.connect(path)) as database:
            (folder / f"{path.stem}.sql").write_text("\n".join(database.iterdump()) + "\n")
        path.unlink()
    for path in folder.iterdir():
        if path.suffix not in (".sql", ".json", ".yaml") and path.name != "lake":
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    for commit in folder.glob("lake/*/_delta_log/*.json"):
        commit.write_text(commit.read_text().replace(str(folder), ""))


def record_mysql(server, folder):
    def run(*statements):
        with server.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall()

    cli = partial(command, folder)
    os.environ["PORT"] = str(server.port)
    (folder / "shardferry.yaml").write_text(CONFIG)
    run("CREATE DATABASE stored_old", "USE stored_old", *TABLES)
    for database, rows in ITEMS.items():
        create = "CREATE TABLE items (id INT PRIMARY KEY, tenant INT NOT NULL, n INT, KEY (tenant))"
        run(f"CREATE DATABASE {database}", f"USE {database}", create, f"INSERT INTO items VALUES {rows}")
    with closing(sqlite3.connect(folder / "file.db")) as file:
        file.executescript("CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT); INSERT INTO notes VALUES (1, 'a')")
    cli("tables", "add", "move", "added")
    cli("tables", "remove", "move", "events")
    cli("run")
    run("UPDATE stored_old.orders SET note = 'changed' WHERE id = 3", "DELETE FROM stored_old.users_a WHERE id = 1")
    cli("run")
    cli("verify")
    cli("switch", "switched", "--yes")
    cli("switch", "tenant", "--yes")
    cli("tables", "add", "move", "events")
    cli("spans", "set", "move", "events", "chunk_bytes=500", "max_rows_per_second=50")
    config = load_config(folder / "shardferry.yaml")
    with ControlStore(config.state_url) as store:
        move = Move(config.workflow("move"), store)
        engine = Engine(move, observer=lambda status: status.table == "events" and status.rows and engine.stop.set())
        engine.outcomes(until=Synced())
    cli("spans", "unset", "move", "events", "max_rows_per_second")

    save_as_text(folder)
    # The history comes back as empty transactions, so that the saved positions lie within the new server's log.
    uuid, _, last = run("SELECT @@gtid_executed")[0][0].partition(":1-")
    # They keep their commit times, or the source would look as if it had been restored.
    statements = [
        f"SET original_commit_timestamp = {time}; SET gtid_next = '{uuid}:{number}'; BEGIN; COMMIT"
        for number, time in zip(range(1, int(last) + 1), commit_times(server), strict=True)
    ]
    statements.append("SET gtid_next = AUTOMATIC; SET sql_log_bin = 0")
    statements = [each for several in statements for each in several.split("; ")]
    with server.connect() as connection:
        for database in ("stored_old", "stored_low", "stored_high", "stored_after", *ITEMS):
            statements += [f"CREATE DATABASE {database}", f"USE {database}"]
            for (table,) in run(f"SHOW TABLES FROM {database}"):
                statements.append(run(f"SHOW CREATE TABLE {database}.{table}")[0][1])
                if rows := run(f"SELECT * FROM {database}.{table}"):
                    values = ", ".join(connection.cursor().mogrify("%s", [row]) for row in rows)
                    statements.append(f"INSERT INTO {table} VALUES {values}")
            for trigger, *_ in run(f"SHOW TRIGGERS FROM {database}"):
                statements.append(run(f"SHOW CREATE TRIGGER {database}.`{trigger}`")[0][2])
    (folder / "mysql.json").write_text(json.dumps(statements, indent=1) + "\n")


def record_other_sources(postgres, mongo, folder):
    """No dump holds a WAL or an oplog. So each server's own account of its position is saved beside the state."""
    os.environ.update(POSTGRES_PORT=str(postgres.port), MONGO_PORT=str(mongo.port))
    (folder / "shardferry.yaml").write_text(OTHER_SOURCES)
    with closing(PostgresDatabase(postgres, "stored")) as database:
        collection = mongo.client["stored"]["items"]
        database.run("CREATE TABLE items (id int PRIMARY KEY)", "CREATE PUBLICATION shardferry_postgres FOR ALL TABLES")

        def clocks():
            moment = mongo.client.admin.command("hello")["operationTime"]
            return database.value("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint"), [moment.time, moment.inc]

        for key in (1, 2):
            database.run(f"INSERT INTO items VALUES ({key})")
            collection.insert_one({"_id": key})
            before = clocks()
            command(folder, "run")
        lsns, times = zip(before, clocks())
        servers = {
            "system": database.value("SELECT system_identifier::text FROM pg_control_system()"),
            "slot": database.value("SELECT slot_name FROM pg_replication_slots WHERE NOT temporary"),
            "lsn between": lsns,
            "cluster time between": times,
        }
        save_as_text(folder)
    (folder / "servers.json").write_text(json.dumps(servers, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (work := scratch / "work").mkdir()
        with LocalMySQL(find_mysqld(), scratch / "mysql") as local:
            record_mysql(local, work)
        (work / "other_sources").mkdir()
        with postgres_server(*LOGICAL) as postgres, LocalMongo(scratch / "mongo") as mongo:
            record_other_sources(postgres, mongo, work / "other_sources")
        shutil.copytree(work, sys.argv[1])
