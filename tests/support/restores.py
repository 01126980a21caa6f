"""What operators do with backups: dumps, cold copies of a server, copies of the control store, and second configs."""

import copy
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from shardferry.config import load_config
from support.cluster import Database, quote


class Dump:
    """A database as `mysqldump --single-transaction` saves it: table after table by name, each with its triggers."""

    def __init__(self, database):
        self._database, self._statements = database, {}
        with closing(database.connect()) as connection, connection.cursor() as cursor:

            def rows(sql):
                cursor.execute(sql)
                return cursor.fetchall()

            rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            triggers = rows("SHOW TRIGGERS")
            for (table,) in sorted(rows("SHOW TABLES")):
                name = quote(table)
                statements = [f"DROP TABLE IF EXISTS {name}", rows(f"SHOW CREATE TABLE {name}")[0][1]]
                if values := ", ".join(cursor.mogrify("%s", [row]) for row in rows(f"SELECT * FROM {name}")):
                    statements += [f"LOCK TABLES {name} WRITE", f"INSERT INTO {name} VALUES {values}", "UNLOCK TABLES"]
                statements += [rows(f"SHOW CREATE TRIGGER {quote(t[0])}")[0][2] for t in triggers if t[2] == table]
                self._statements[table] = statements

    @property
    def tables(self):
        return [*self._statements]

    def load(self, *tables, logged=True):
        """All of it, or some tables. A dump of a server with GTIDs turns the binlog off."""
        with closing(self._database.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(f"SET foreign_key_checks = 0, sql_log_bin = {logged:d}")
            for table in tables or self.tables:
                for statement in self._statements[table]:
                    cursor.execute(statement)


class Tablespace:
    """One table's data file, as XtraBackup or `FLUSH TABLES ... FOR EXPORT` saves it."""

    def __init__(self, database, table):
        self._database, self._table = database, table
        database.run(f"FLUSH TABLES {table} FOR EXPORT")
        folder = database.server.folder / "data" / database.name
        self._files = {path: path.read_bytes() for path in (folder / f"{table}.ibd", folder / f"{table}.cfg")}
        database.run("UNLOCK TABLES")

    def load_unlogged(self):
        self._database.run("SET sql_log_bin = 0", f"ALTER TABLE {self._table} DISCARD TABLESPACE")
        for path, content in self._files.items():
            path.write_bytes(content)
            shutil.chown(path, path.parent.owner())
        self._database.run(f"ALTER TABLE {self._table} IMPORT TABLESPACE", "SET sql_log_bin = 1")


def next_second():
    """A server gives a table's creation time, and MariaDB a commit's, in whole seconds."""
    time.sleep(1.01 - time.time() % 1)


class ColdBackup:
    """A copy of a stopped server's data folder."""

    def __init__(self, server, *databases):
        self._server, self._databases, self._copy = server, databases, server.folder / "backup"
        shutil.rmtree(self._copy, ignore_errors=True)
        self._while_stopped(lambda data: shutil.copytree(data, self._copy))

    def restore(self):
        self._while_stopped(lambda data: (shutil.rmtree(data), shutil.copytree(self._copy, data)))

    def _while_stopped(self, action):
        for database in self._databases:
            database.disconnect()
        self._server.stop()
        action(self._server.folder / "data")
        self._server.start()


def store_file(cluster):
    return Path(load_config(cluster.path).state_url.removeprefix("sqlite:///"))


def delete_store(cluster):
    for path in store_file(cluster).parent.glob(f"{store_file(cluster).name}*"):
        path.unlink()


def back_up_store(cluster):
    """Returns the function that puts it back."""
    with closing(sqlite3.connect(store_file(cluster))) as store:
        statements = "\n".join(store.iterdump())

    def restore():
        delete_store(cluster)
        with closing(sqlite3.connect(store_file(cluster))) as store:
            store.executescript(statements)

    return restore


def second_config(cluster, name, *, side=None):
    """The same config in a folder of its own, and so with a new control store. One `side` gets other databases."""
    other = copy.copy(cluster)
    other.folder = cluster.folder.with_name(f"{cluster.folder.name}_{name}")
    other.folder.mkdir()
    other.config = copy.deepcopy(cluster.config)
    other.workflow = other.config["workflows"]["move"]
    if side:
        old = cluster.sources if side == "old" else cluster.targets
        new = {shard: Database(each.server, f"{each.name}_{name}") for shard, each in old.items()}
        other.config["keyspaces"][side]["shards"] = {shard: each.url for shard, each in new.items()}
        if side == "old":
            other.sources, other.source = new, next(iter(new.values()))
            with other.source.server.connect() as connection:
                for each in new.values():
                    connection.cursor().execute(f"CREATE DATABASE {each.name}")
        else:
            other.targets, other.target = new, next(iter(new.values()))
    return other


def as_first_format(cluster):
    """Take away what the first stored format did not have: the move's id, wherever it is written."""
    for database in (*cluster.sources.values(), *cluster.targets.values()):
        database.run("DROP TABLE IF EXISTS _shardferry_cutover, _shardferry_alters")
        if database.count("_shardferry_progress"):
            database.run(
                "UPDATE _shardferry_progress SET format = 1, horizon = SUBSTRING_INDEX(horizon, ' ', 1),"
                " state = JSON_REMOVE(state, '$.mark', '$.created')"
            )
    store_as_first_format(cluster)


def store_as_first_format(cluster):
    with closing(sqlite3.connect(store_file(cluster))) as store:
        store.executescript(
            """
            DROP TABLE moves; DROP TABLE blocks; DROP TABLE foreign_key_scans; DROP TABLE object_status;
            DROP TABLE lake_columns;
            UPDATE shardferry_version SET version_num = '1';
            UPDATE cutovers SET cutover =
                json_remove(cutover, '$.began_at', '$.left_behind', '$.switched_at', '$.fenced_at',
                '$.only_on_source');
            UPDATE verifications SET result = json_remove(result, '$.bookmark', '$.rows');
            """
        )
