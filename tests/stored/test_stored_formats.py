"""What each released version stored opens whole, and its moves go on. What a newer one stored is refused."""

import json
import re
from hashlib import sha256
from pathlib import Path

import pyarrow as pa
import pymysql
import pytest
from deltalake import DeltaTable

from shardferry.local.mysqld import find_mysqld
from support.cutovers import FENCED
from support.oracle import shard_of
from support.recordings import assert_shows_the_same, restore
from support.replica import admin
from support.servers import MySQLServer
from support.sqlite import Files
from support.writers import fill_orders

TARGETS = {"-80": "stored_low", "80-": "stored_high"}


@pytest.mark.parametrize("recorded", sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)
def test_a_recorded_move_goes_on_where_it_stood(recorded, tmp_path, cli, monkeypatch):
    folder = restore(recorded, tmp_path / "move", monkeypatch)
    with MySQLServer(find_mysqld(), tmp_path / "mysql") as server:
        monkeypatch.setenv("PORT", str(server.port))
        admin(server, *json.loads((folder / "mysql.json").read_text()))
        assert_shows_the_same(folder, cli)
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
        if "shaped:" in (folder / "shardferry.yaml").read_text():
            assert "shaped: 2 tables up to date; 0 rows" in result.out
            assert_a_shaped_lake_goes_on(server, folder, cli)
            assert_switched_moves_can_be_reversed(server, cli)


def assert_a_shaped_lake_goes_on(server, folder, cli):
    admin(
        server,
        "UPDATE stored_old.users_b SET email = 'new' WHERE id = 1",
        "DELETE FROM stored_old.users_b WHERE id = 2",
    )
    assert cli(None, "run", "shaped").code == 0
    live, deleted = set(), set()
    for row in pa.table(DeltaTable(folder / "lake" / "users").scan()).to_pylist():
        (deleted if row["_deleted_at"] else live).add((row["_source_table"], row["id"], row["email"]))
    selects = (f"SELECT 'users_{member}', id, SHA2(email, 256) FROM stored_old.users_{member}" for member in "ab")
    assert live == {*admin(server, " UNION ".join(selects))}
    assert deleted == {
        ("users_a", 1, sha256(b"a1@example.com").hexdigest()),
        ("users_b", 2, sha256(b"b2@example.com").hexdigest()),
    }


def assert_switched_moves_can_be_reversed(server, cli):
    for workflow, old, new in (("switched", "stored_before", "stored_after"), ("tenant", "stored_pod1", "stored_pod2")):
        write = "UPDATE {}.items SET n = n + 1 WHERE id = 1"
        with pytest.raises(pymysql.OperationalError, match=str(FENCED)):
            admin(server, write.format(old))
        admin(server, write.format(new))
        result = cli(None, "reverse", workflow, "--yes")
        assert result.code == 0, result
        admin(server, write.format(old))
        assert admin(server, f"SELECT * FROM {old}.items ORDER BY id") == [(1, 7, 2), (2, 8, 0)]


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
