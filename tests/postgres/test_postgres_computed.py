"""Computed columns of a PostgreSQL source."""

import hashlib
import logging
import random
import time
from contextlib import closing

import pyarrow as pa
import pytest

from shardferry.connectors.registry import open_source
from shardferry.connectors.source import with_computed_columns
from shardferry.errors import TableError
from shardferry.model.workflow import Expression
from support.background import repeating
from support.forked import Worker
from support.leaks import all_text_of, files_holding
from support.verifying import found, run_verify

SALT, ADDRESS = "Zq7salt", "planted@example.com"
MASK = "encode(sha256(convert_to(email, 'UTF8')), 'hex')"
TYPES = {
    MASK: pa.string(),
    "id::bigint": pa.int64(),
    "id % 2 = 0": pa.bool_(),
    "email LIKE '%s{}%' -- %s; )": pa.bool_(),
    "extract(year FROM at)::int": pa.int32(),
    "(price / 3)::numeric(12,4)": pa.decimal128(12, 4),
    "price": pa.decimal128(10, 2),
    "(price * 2)::cents": pa.decimal128(9, 1),
    "price::float8 / 7": pa.float64(),
    "at::date": pa.date32(),
    "at + interval '1.5 s'": pa.timestamp("us", "UTC"),
    "at AT TIME ZONE 'Asia/Tokyo'": pa.timestamp("us"),
    "email::varchar(2)": pa.string(),
    "'id'": pa.string(),
    "NULL": pa.string(),
    "ARRAY[id, 2]": pa.list_(pa.int32()),
    "ARRAY[price]::numeric(12,3)[]": pa.list_(pa.decimal128(12, 3)),
    "ARRAY[price::cents]": pa.list_(pa.decimal128(9, 1)),
    "sha256(convert_to(email, 'UTF8'))": pa.binary(),
    "price / 3": pa.string(),
    "jsonb_build_object('a', price)": pa.string(),
    "grid": pa.string(),
    "md5(users::text)": pa.string(),
}
REFUSED = {
    "id; DROP TABLE items": "holds a semicolon",
    "note || '${SALT}": "leaves a quote open",
    "id, note": "is a list of several",
    "items.*": "is a list of several",
    "id AS other": "has an alias",
    "note || '${SALT}' '${SALT}'": "syntax error",
    "id + '${SALT}'": "invalid text representation",
    "note || ${SALT}": "undefined column.*needs quotes",
    "nope || '${SALT}'": 'column "nope" does not exist',
    "sha256(note)": r"function sha256\(text\) does not exist",
    "xmin::text": 'column "xmin" does not exist',
    "now()": r"depends on time \(now\)",
    "to_timestamp(n) > 'today'": "depends on time",
    "gen_random_uuid()": "depends on chance",
    "current_setting('TimeZone')": "depends on the server's state",
    "(SELECT 1)": "depends on another table",
    "peeks(n)": "depends on a stored function",
    "max(id)": "one value for each row",
    "row_number() OVER ()": "one value for each row",
    "generate_series(1, id)": "one value for each row",
}


def assert_computed(c, names):
    rows, schema = c.read("public.users"), pa.schema(c.delta("public.users").schema().to_arrow())
    assert rows.drop_columns("_source_shard").column_names == ["id", "email", "price", "at", "next", *names]
    for name, sql in {"email": MASK, **names}.items():
        assert schema.field(name).type == TYPES[sql], sql
        # The driver reads no array of a domain.
        cast = {pa.string(): "::text", pa.list_(pa.decimal128(9, 1)): "::numeric[]"}.get(TYPES[sql], "")
        select = f"SELECT id, ({sql}\n){cast} FROM users"
        expected = {key: bytes(v) if isinstance(v, memoryview) else v for key, v in c.run("SET TimeZone = UTC", select)}
        assert dict(zip(rows["id"].to_pylist(), rows[name].to_pylist())) == expected, sql


@pytest.mark.parametrize("mode", ["stream", "snapshot"])
def test_types_and_values(c, mode):
    names = {f"c{number}": sql for number, sql in enumerate(TYPES)}
    c.workflow.update(mode=mode, computed_columns={"users": {"email": MASK, **names}})
    c.workflow["exclude_columns"] = {"users": ["grid"]}
    c.run(
        "CREATE DOMAIN cents AS numeric(9,1)",
        "CREATE TABLE users (id int PRIMARY KEY, email text, price numeric(10,2), at timestamptz, grid int[][],"
        " lowered text GENERATED ALWAYS AS (lower(email)) STORED, next int GENERATED ALWAYS AS (id + 1) STORED)",
        "INSERT INTO users VALUES (1, 'Ann😀@example.com', -1.5, '2024-02-29 23:00:00.12+00', '{{1},{2}}')",
        "INSERT INTO users VALUES (2)",
    )
    c.publish()
    c.sync()
    assert hashlib.sha256("Ann😀@example.com".encode()).hexdigest() in c.read("public.users")["email"].to_pylist()
    assert_computed(c, names)
    assert found(run_verify(c, passes=True)) == []
    c.run("UPDATE users SET email = 'b', price = 99.99, at = '2001-01-01' WHERE id = 2")
    if mode == "stream":
        c.sync()
    else:
        [(_, key, *columns)] = found(run_verify(c, repair=True, passes=True))
        assert key == "2" and {"email", "c0"} <= {*columns}
    assert_computed(c, names)
    assert found(run_verify(c, passes=True)) == []


def test_one_expression_on_its_own_row(c):
    c.items()
    c.publish()
    c.run("CREATE FUNCTION fixed(int) RETURNS bool IMMUTABLE RETURN $1 > 0")
    c.run("CREATE FUNCTION peeks(int) RETURNS bool STABLE RETURN EXISTS (TABLE items)")
    with c.move() as move, closing(open_source(move.workflow.source.shards[0], move.workflow)) as source:
        table = source.describe("public.items")

        def compute(template):
            expression = Expression("x", template.replace("${SALT}", SALT), "file:7", template)
            return with_computed_columns(source, table, [expression]).computed[0]

        for template, words in REFUSED.items():
            with pytest.raises(TableError, match=f"file:7: computed column x .*{words}") as refusal:
                compute(template)
            assert SALT.lower() not in all_text_of(refusal.value).lower()
            assert "filter" not in str(refusal.value)
        assert compute("""fixed(items.N) || "note" || 'id'""").inputs == ("n", "note")
        assert compute("to_jsonb(items.*)").inputs == ("id", "n", "note")


@pytest.mark.slow
def test_a_failed_cast_blocks_its_table_and_shows_no_value(c, cli, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("SALT", SALT)
    c.items("items", "other", rows=1)
    c.publish()
    c.workflow["computed_columns"] = {"items": {"note": "replace(note, '@', '${SALT}')::int"}}
    said = []
    for step in ("copy", "catch-up"):
        c.run(f"UPDATE items SET note = '{ADDRESS}'")
        assert [*(blocked := c.try_sync())] == ["public.items"], step
        assert "computed column note: invalid text representation (SQLSTATE 22P02)" in blocked["public.items"]
        said += [cli(c, command) for command in ("status", "check", "verify")]
        c.run("UPDATE items SET note = '12'")
        c.sync()
        c.assert_equal(select="SELECT id, n, 12 AS note FROM items")
    for secret in (SALT, "planted"):
        assert secret not in f"{said} {caplog.text}"
        assert files_holding(c.folder, secret) == []


@pytest.mark.slow
def test_ddl_touches_only_its_own_table(c):
    # By table: its DDL, and what comes of it.
    changes = {
        "untouched": ("ADD COLUMN added int", "kept"),
        "whole": ("ADD COLUMN added int", "copied"),
        "retyped": ("ALTER COLUMN n TYPE numeric(5,1)", "copied"),
        "dropped": ("DROP COLUMN n", 'column "n" does not exist'),
        "renamed": ("RENAME COLUMN n TO m", 'column "n" does not exist'),
        "uncovered": ("RENAME COLUMN note TO text", "replaced column note is now named text"),
    }
    computed = {table: {"note": "(n + 1)::text"} for table in changes} | {"whole": {"note": "md5(whole::text)"}}
    c.workflow["computed_columns"] = computed
    c.items(*changes, rows=2)
    c.publish()
    c.sync()
    before = {table: c.copies(f"public.{table}") for table in changes}
    for table, (ddl, _) in changes.items():
        c.run(f"ALTER TABLE {table} {ddl}", f"INSERT INTO {table} VALUES (3)")
    blocked = c.try_sync()
    for table, (_, outcome) in changes.items():
        if reason := blocked.get(f"public.{table}"):
            assert outcome in reason
        else:
            assert outcome == ("kept" if c.copies(f"public.{table}") == before[table] else "copied"), table
            added = "" if table == "retyped" else ", added"
            c.assert_equal(table, f"SELECT id, n, {computed[table]['note']} AS note{added} FROM {table}")


@pytest.mark.soak
def test_random_writes_ddl_and_kills(c):
    c.workflow.update(computed_columns={"items": {"note": "md5(note)", "more": "(n * 2)::text"}})
    c.workflow["spans"] = [{"chunk_bytes": 3000}]
    c.items(rows=200)
    c.publish()
    chance, writes, cursor, added = random.Random(1), random.Random(2), c.source.connect(), []

    def write():
        key, n = writes.randrange(300), writes.randrange(999)
        upsert = f"INSERT INTO items VALUES ({key}, {n}, 'é{n}') ON CONFLICT (id) DO UPDATE SET note = '{n}'"
        changes = f"UPDATE items SET n = {n} WHERE id = {key}", f"DELETE FROM items WHERE id = {key}"
        cursor.execute(writes.choice([upsert, *changes]))

    with repeating(write, 0.005):
        for kill in range(20):
            with Worker(c.path, follow=True) as worker:
                worker.await_status(times=chance.randint(1, 4))
                if chance.random() < 0.5:
                    added.append(f"added{kill}")
                    c.run(f"ALTER TABLE items ADD COLUMN {added[-1]} int DEFAULT {kill}")
                else:
                    c.run(f"ALTER TABLE items ALTER n TYPE {chance.choice(['int', 'bigint', 'numeric(9,2)'])}")
                time.sleep(chance.uniform(0, 0.5))
                worker.kill()
    c.sync()
    c.assert_equal(select=f"SELECT id, n, md5(note) AS note, {', '.join(added)}, (n * 2)::text AS more FROM items")
    run_verify(c, passes=True)
