"""What each released version stored opens whole, and its moves go on. What a newer one stored is refused."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest
from bson import Timestamp
from deltalake import DeltaTable

from shardferry.connectors.mongodb.position import Position as MongoPosition
from shardferry.connectors.postgres.slot import slot_name
from shardferry.connectors.postgres.wal import Position as PostgresPosition
from shardferry.local.mysqld import find_mysqld
from support.oracle import shard_of
from support.replica import admin
from support.servers import MySQLServer
from support.sqlite import Files
from support.writers import fill_orders

TARGETS = {"-80": "stored_low", "80-": "stored_high"}


def holds(found, recorded):
    """A later version may add keys. Lag grows with the clock, and each test server has its own port."""
    if isinstance(recorded, dict):
        return all(key in ("lag_seconds", "port") or holds(found[key], value) for key, value in recorded.items())
    if isinstance(recorded, list):
        return len(found) == len(recorded) and all(map(holds, found, recorded))
    return found == recorded


@pytest.mark.parametrize("recorded", sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)
def test_a_recorded_move_goes_on_where_it_stood(recorded, tmp_path, cli, monkeypatch):
    folder = shutil.copytree(recorded, tmp_path / "move")
    for dump in folder.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as database:
            database.executescript(dump.read_text())
    monkeypatch.setenv("SHARDFERRY_CONFIG", str(folder / "shardferry.yaml"))
    with MySQLServer(find_mysqld(), tmp_path / "mysql") as server:
        monkeypatch.setenv("PORT", str(server.port))
        admin(server, *json.loads((folder / "mysql.json").read_text()))
        for command, shown in json.loads((folder / "shown.json").read_text()).items():
            assert holds(cli(None, *command.split(), "--json").json, shown), command
        copied = sum(admin(server, f"SELECT COUNT(*) FROM {name}.events")[0][0] for name in TARGETS.values())
        assert 0 < copied < 300

        admin(server, "UPDATE stored_old.orders SET total = 9 WHERE id = 2")
        result = cli(None, "run")
        assert result.code == 0, result
        # Nothing is copied again.
        assert f"move: 3 tables up to date; {300 - copied + 1} rows" in result.out
        assert "export: 1 table up to date; 1 row " in result.out
        assert "local: 1 table copied; 0 rows" in result.out
        assert cli(None, "verify", "local").code == 0
        for table in ("orders", "added", "events"):
            rows = admin(server, f"SELECT * FROM stored_old.{table} ORDER BY id")
            for shard, database in TARGETS.items():
                expected = [row for row in rows if shard_of(TARGETS, "hash", row[0]) == shard]
                assert admin(server, f"SELECT * FROM {database}.{table} ORDER BY id") == expected
        assert admin(server, "SHOW INDEX FROM stored_low.events WHERE Column_name = 'kind'")
        lake = pa.table(DeltaTable(folder / "lake" / "orders").scan()).select(["id", "total", "note"]).to_pylist()
        assert sorted(tuple(row.values()) for row in lake) == admin(server, "SELECT * FROM stored_old.orders")


def test_a_postgres_position_and_its_slot_are_found_again():
    """No dump holds a slot or a change stream, so their formats are spelled out here and below."""
    stored = "wal 7587654321098765432 00000002 1A/2B3C4D5E"
    assert PostgresPosition.parse(stored) == PostgresPosition("7587654321098765432", "00000002", 112_394_521_950)
    # By `printf Shop-Move/shop | sha256sum`.
    assert slot_name("Shop-Move", "shop") == "shardferry_shop_move_360484cf"


def test_a_mongo_position_is_found_again():
    token, time = "82694E34C8000000072B0429296E1404", Timestamp(1_766_733_000, 7)
    assert MongoPosition.parse(f'["{token}", "1766733000:7", "orders"]') == MongoPosition(token, time, "orders")
    assert MongoPosition.parse(f'["{token}", "1766733000:7", null]') == MongoPosition(token, time, None)


@pytest.mark.parametrize("table", ["_shardferry_progress", "_shardferry_tables"])
def test_newer_checkpoint_rows_are_refused(cluster, cli, table):
    c = cluster()
    fill_orders(c, 3)
    c.sync()
    c.source.run("ALTER TABLE orders ADD note INT", "DELETE FROM orders")
    c.target.run(f"UPDATE {table} SET format = 999")
    result = cli(c, "run")
    assert (result.code, "format 999" in result.err, "Upgrade shardferry" in result.err) == (1, True, True)
    assert c.target.count("orders") == 3


def test_a_newer_checkpoint_in_a_sqlite_file_is_refused(tmp_path, cli):
    c = Files(tmp_path, 1, 1)
    c.each_source("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    c.sync()
    c.target.run("UPDATE _shardferry_progress SET format = 999")
    result = cli(c, "run")
    assert (result.code, "Upgrade shardferry" in result.err) == (1, True)


def test_a_newer_lake_table_is_refused(lake, cli):
    c = lake()
    fill_orders(c, 3)
    c.sync()
    c.source.run("DELETE FROM orders")
    first = min((c.folder / "lake" / "orders" / "_delta_log").glob("*.json"))
    first.write_text(re.sub(r'(format\\+": )1', r"\g<1>999", first.read_text()))
    result = cli(c, "run")
    assert (result.code, "Upgrade shardferry" in result.err) == (1, True)
    assert c.count("orders") == 3
