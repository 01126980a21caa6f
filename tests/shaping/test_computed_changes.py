"""Computed columns of a MySQL source follow writes, DDL and edits of the config, and outlast kills."""

import hashlib
import random
import re
import time
from collections import Counter
from contextlib import closing

import pytest

from support.background import repeating
from support.forked import Worker
from support.proxy import Proxy
from support.readers import with_deltalake
from support.verifying import run_verify

MASK = "SHA2(email, 256)"


@pytest.fixture(params=["lake", "cluster"])
def make(request):
    return request.getfixturevalue(request.param)


def on_target(c, table):
    """The names of the columns, and the rows."""
    if c.target:
        names = [*c.target.columns(table)]
        return names, Counter(row for each in c.targets.values() for row in each.run(f"SELECT * FROM {table}"))
    rows = with_deltalake(f"{c.lake}/{table}").drop_columns("_source_shard")
    return rows.column_names, Counter(zip(*(column.to_pylist() for column in rows.columns)))


def assert_equal(c, table, without=()):
    computed = c.workflow["computed_columns"][table]
    columns = {name: computed.get(name, name) for name in c.source.columns(table) if name not in without} | computed
    sql = f"SELECT {', '.join(columns.values())} FROM {table}"
    assert on_target(c, table) == ([*columns], Counter(row for each in c.sources.values() for row in each.run(sql)))


@pytest.mark.slow
def test_no_read_of_rows_brings_a_replaced_value(make, mysql):
    """The binlog has every value that is written, so these are written unlogged, or left out of a row image."""
    heard = []
    tables = {"users": "id INT PRIMARY KEY", "generating": "id INT PRIMARY KEY", "keyless": "id INT"}
    computed = {"email": MASK, "doc": "JSON_OBJECT('n', n / 4)"}
    c = make(computed_columns=dict.fromkeys(tables, computed), spans=[{"chunk_bytes": 500}])
    for table, key in tables.items():
        c.source.run(f"CREATE TABLE {table} ({key}, email VARCHAR(50) UNIQUE, n INT, doc JSON)")
        if table == "generating":
            c.source.run(f"ALTER TABLE {table} ADD lowered CHAR(50) AS (LOWER(email)) UNIQUE, ADD twice INT AS (n * 2)")
        rows = ", ".join(f"({n}, 'unsent{n}@example.com', {n}, '[\"unsent\", 1.10]')" for n in range(20))
        insert = f"INSERT INTO {table} (id, email, n, doc) VALUES {rows}"
        c.source.run("SET sql_log_bin = 0", insert, "SET sql_log_bin = 1")
    with closing(Proxy(mysql)) as proxy:
        proxy.on_data = heard.append
        c.config["keyspaces"]["old"]["shards"]["-"] = proxy.url(c.source)
        c.sync()
        c.source.run("SET binlog_row_image = MINIMAL", "UPDATE users SET n = n + 1 WHERE id < 5")
        c.sync()
        c.source.run("SET sql_log_bin = 0", *(f"UPDATE {table} SET email = 'unsent' WHERE id = 7" for table in tables))
        assert all(verdict.differences for verdict in run_verify(c, repair=True, passes=True))
    for table in tables:
        assert_equal(c, table, without=["lowered"])
    assert hashlib.sha256(b"unsent").hexdigest().encode() in b"".join(heard)
    assert re.findall(b"(?s).{0,90}unsent.{0,60}", b"".join(heard)) == []


@pytest.mark.slow
def test_ddl_and_edits_touch_only_their_own_tables(make):
    # By table: its DDL, and what comes of it.
    changes = {
        "untouched": ("ADD COLUMN note INT, DROP COLUMN other", "kept"),
        "edited": ("COMMENT 'its expression is edited'", "copied"),
        "retyped": ("MODIFY n DECIMAL(5,1)", "copied"),
        "recoded": ("MODIFY email VARCHAR(50) CHARACTER SET latin1", "copied"),
        "swapped": ("RENAME COLUMN n TO other, RENAME COLUMN other TO n", "copied"),
        "shadowed": ("ADD COLUMN more INT DEFAULT 7 AFTER id", "copied"),
        "dropped": ("DROP COLUMN n", "Unknown column 'n'"),
        "renamed": ("RENAME COLUMN n TO m", "Unknown column 'n'"),
        "uncovered": ("RENAME COLUMN email TO mail", "replaced column email is now named mail"),
    }
    computed = {table: {"email": MASK, "more": "n + 1"} for table in changes}
    computed["uncovered"]["email"] = "'hidden'"
    c = make(computed_columns=computed)
    for table in changes:
        c.source.run(f"CREATE TABLE {table} (id INT PRIMARY KEY, email VARCHAR(50), n INT, other INT)")
        c.source.insert(table, [(1, "é@example.com", 10, 20), (2, None, None, 21)])
    c.sync()
    before = {table: c.copies(table) for table in changes}
    for table, (ddl, _) in changes.items():
        c.source.run(f"ALTER TABLE {table} {ddl}", f"INSERT INTO {table} (id) VALUES (3)")
    computed["edited"]["more"] = "CONCAT(n, '!')"
    blocked = c.try_sync()
    for table, (_, outcome) in changes.items():
        if table in blocked:
            assert outcome in blocked[table]
        else:
            assert outcome == ("kept" if c.copies(table) == before[table] else "copied"), table
            assert_equal(c, table)
    assert "mail" not in on_target(c, "uncovered")[0]
    computed["dropped"]["more"], computed["renamed"]["more"] = "id + 1", "m + 1"
    computed["uncovered"] = {"mail": "'hidden'"}
    computed["edited"] = {}
    c.sync()
    for table in changes:
        assert_equal(c, table)
    run_verify(c, passes=True)


def test_a_key_that_is_generated_from_a_replaced_column_blocks_its_table(make):
    c = make(computed_columns={"users": {"email": MASK}})
    c.source.run("CREATE TABLE users (email VARCHAR(50), lowered VARCHAR(50) AS (LOWER(email)) STORED PRIMARY KEY)")
    assert "lowered is a key or sharding column, and is generated from" in c.try_sync()["users"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "kills"),
    [("lake", 2), *(pytest.param(kind, 40, marks=pytest.mark.soak) for kind in ("lake", "cluster"))],
    indirect=["make"],
)
def test_random_writes_ddl_and_kills(make, kills):
    computed = {"email": MASK, "third": "n / 3", "tag": "CONCAT(n, '%', LEFT(email, 2))"}
    c = make(2, computed_columns={"users": computed}, spans=[{"chunk_bytes": 4000}])
    c.each_source("CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(50), n INT)")
    c.insert("users", [(n, f"u{n}@example.com", n) for n in range(200)])
    chance, writes = random.Random(kills), random.Random(0)
    cursors = {database: database.connect().cursor() for database in c.sources.values()}

    def write():
        key, n = writes.randrange(300), writes.choice([writes.randrange(999), None])
        sql = writes.choice(
            [
                "REPLACE INTO users (id, n, email) VALUES (%(key)s, %(n)s, CONCAT('é', %(n)s))",
                "UPDATE users SET n = %(n)s WHERE id = %(key)s",
                "UPDATE users SET email = %(n)s WHERE id = %(key)s",
                "DELETE FROM users WHERE id = %(key)s",
            ]
        )
        cursors[c.source_of(key)].execute(sql, {"key": key, "n": n})

    def random_ddl(number):
        return chance.choice(
            [
                f"ADD COLUMN added{number} INT DEFAULT {number} {chance.choice(['', 'FIRST', 'AFTER email'])}",
                f"MODIFY n {chance.choice(['INT', 'BIGINT', 'DECIMAL(9,2)'])}",
                f"MODIFY email VARCHAR({51 + number}) CHARACTER SET {chance.choice(['latin1', 'utf8mb4'])}",
            ]
        )

    with repeating(write, 0.005):
        for kill in range(kills):
            with Worker(c.path, follow=True) as worker:
                worker.await_status(times=chance.randint(1, 4))
                c.each_source(f"ALTER TABLE users {random_ddl(kill)}")
                time.sleep(chance.uniform(0, 0.5))
                worker.kill()
            if kill % 5 == 1:
                c.sync()
    for cursor in cursors.values():
        cursor.connection.close()
    c.sync()
    assert_equal(c, "users")
    run_verify(c, passes=True)
