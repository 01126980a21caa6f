"""A backlog of bulk inserts is read while earlier batches commit, and the target still shows only whole batches."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from support.cluster import wait_for
from support.counters import reset_statements, statements

BATCH, ROWS = 500, 4000


@pytest.fixture(autouse=True)
def small_batches_are_large(tune):
    tune(large_batch_bytes=1000)


def emptily_copied(c):
    c.workflow["spans"] = [{"chunk_bytes": 100 * BATCH}]
    c.each_source(
        "CREATE TABLE t (id int PRIMARY KEY, u int, v text, UNIQUE (u))", "CREATE TABLE other (id int KEY, u int)"
    )
    c.sync()
    return c


def insert(c, keys):
    for start in range(0, len(keys), BATCH):
        c.insert("t", [(key, key, None if key % 3 else "x" * (key % 50)) for key in keys[start : start + BATCH]])


def highest_uncommitted(c):
    with c.target.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
        cursor.execute("SELECT IFNULL(MAX(id), 0) FROM t")
        return cursor.fetchone()[0]


@pytest.mark.slow
def test_later_batches_load_but_do_not_commit_while_one_is_held_up(cluster):
    c = emptily_copied(cluster())
    insert(c, range(ROWS))
    with ThreadPoolExecutor(1) as pool, c.target.connect() as blocker:
        blocker.begin()
        blocker.cursor().execute("INSERT INTO t VALUES (-1, 700, '')")
        run = pool.submit(c.sync)
        wait_for(lambda: highest_uncommitted(c) >= 2 * BATCH and c.target.count("t"))
        assert c.target.run("SELECT COUNT(*), MAX(id) + 1 FROM t") == [(BATCH, BATCH)]
        # The loads give up, and the batch waits the ordinary way.
        wait_for(lambda: highest_uncommitted(c) < 2 * BATCH)
    run.result()
    c.assert_equal()
    assert sum(outcome.rows for outcome in c.outcomes) == ROWS


@pytest.mark.slow
@pytest.mark.parametrize("shards", [(1, 2), (2, 1), "lake"])
def test_other_changes_and_ddl_among_the_inserts(cluster, lake, shards):
    c = emptily_copied(lake() if shards == "lake" else cluster(*shards, target_rule=("hash", "u")))
    insert(c, range(2000))
    c.each_source("DELETE FROM t WHERE id % 7 = 0", "UPDATE t SET u = -u WHERE id % 5 = 1")
    insert(c, [*range(0, 2000, 7), *range(2000, ROWS)])
    c.each_source("ALTER TABLE t MODIFY v mediumtext", "INSERT INTO other SELECT id, u FROM t")
    insert(c, range(ROWS, 2 * ROWS))
    c.each_source("DELETE FROM t WHERE id % 11 = 0")
    c.sync()
    c.assert_equal()


def test_consecutive_keys_are_read_as_a_range(cluster):
    c = emptily_copied(cluster())
    insert(c, range(ROWS))
    reset_statements(c.source)
    c.sync()
    c.assert_equal()
    assert statements(c.source, "SELECT % FROM `t` WHERE `id` BETWEEN %") == ROWS // BATCH


@pytest.mark.parametrize(
    ("kind", "first", "last"),
    [
        ("smallint", -(2**15), 2**15 - 1),
        ("int unsigned", 0, 2**32 - 1),
        ("bigint", -(2**63), 2**63 - 1),
        ("bigint unsigned", 0, 2**64 - 1),
    ],
)
def test_every_key_of_a_bulk_insert_is_found_among_nulls_and_texts(cluster, kind, first, last):
    c, random = cluster(), Random(kind)
    others = ["text", "varchar(300)", "decimal(9,2)", "char(3)", "datetime(3)", "json", "tinyint", "bit(9)", "blob"]
    samples = ["é" * 9, "y" * 20, "1.25", "abc", "2024-01-02", "[1]", 7, 300, b"\0\xff"]
    columns = [f"c{n} {each}" for n, each in enumerate(others)]
    c.source.run(f"CREATE TABLE t ({', '.join([*columns[:4], f'id {kind} PRIMARY KEY', *columns[4:]])})")
    c.sync()
    keys = {
        *range(first, first + 700),
        *range(last - 699, last + 1),
        *(random.randint(first, last) for _ in range(1500)),
    }
    rows = [[random.choice([None, each]) for each in samples] for _ in keys]
    c.source.insert("t", [(*row[:4], key, *row[4:]) for key, row in zip(keys, rows)])
    c.source.run("UPDATE t SET c6 = 1 ORDER BY id LIMIT 10")
    c.sync()
    c.assert_equal()
    assert [outcome.keys for outcome in c.outcomes] == [len(keys)]


@pytest.mark.parametrize("rows_after", [0, 3000])
def test_a_bulk_insert_and_ddl_in_one_batch(cluster, rows_after):
    c = cluster()
    c.source.run("CREATE TABLE t (id int PRIMARY KEY, v text)")
    c.sync()
    c.source.insert("t", [(key, "x" * 20) for key in range(3000)])
    c.source.run("ALTER TABLE t ADD n int FIRST")
    c.source.insert("t", [(0, -key, "y" * 20) for key in range(1, rows_after + 1)])
    c.sync()
    c.assert_equal()
