"""Large rows, large transactions, and reads whose cost must not grow with the table."""

import subprocess
import sys
from contextlib import closing

import pytest

from shardferry.connectors.mysql import catalog
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.source import reads
from shardferry.connectors.source import Selection
from shardferry.model.schema import rows_of

PACKET = 0xFFFFFF


def fill(database, table, values, count):
    database.run(
        "SET cte_max_recursion_depth = 1000",
        f"INSERT INTO {table} WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 999)"
        f" SELECT {values} FROM (SELECT a.n * 1000 + b.n AS i FROM d a, d b WHERE a.n < {count // 1000}) AS numbers",
    )


@pytest.mark.slow
def test_rows_at_and_over_the_packet_size(cluster):
    c = cluster()
    c.source.run("CREATE TABLE t (id int PRIMARY KEY, v longblob)")
    # On the wire, a row is 2 bytes of id, 4 of length, and the value.
    for key, size in enumerate([3, PACKET - 6, 3]):
        c.source.run(f"INSERT INTO t VALUES ({key}, RPAD(X'00', {size}, X'5c0a00ff41'))")
    c.sync()
    c.assert_equal()
    c.source.run(f"INSERT INTO t VALUES (5, RPAD('', {PACKET + 1000}, 'abc'))", "DELETE FROM t WHERE id = 0")
    c.sync()
    c.assert_equal()


def peak_megabytes(c):
    """A child inherits its parent's peak, so a small process stands between this one and the run."""
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    script += " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", script, sys.executable, "-m", "shardferry", "run", "-c", c.path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1]) // (2**20 if sys.platform == "darwin" else 1024)


def checksum(database):
    return database.run("SELECT COUNT(*), SUM(CRC32(CONCAT_WS(',', id, v))) FROM t")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "width"),
    [(30_000, 100), *(pytest.param(*size, marks=pytest.mark.soak) for size in [(1_000_000, 100), (1000, 600_000)])],
)
def test_one_large_transaction_passes_in_bounded_memory(cluster, rows, width):
    c = cluster()
    c.source.run("CREATE TABLE t (id int PRIMARY KEY, v longblob)")
    c.sync()
    fill(c.source, "t", f"i, RPAD(i, {width}, 'x')", rows)
    peak = peak_megabytes(c)
    print(f"{rows:,} rows of {width:,} bytes: peak {peak} MB")
    assert checksum(c.target) == checksum(c.source)
    assert c.target.count("t") == rows
    assert peak < 500


KEYS = {
    "composite": ("a int, b int, c int, PRIMARY KEY (a, b, c)", "i DIV 5000, i DIV 50, i"),
    "directions": ("a int, b int, c int, PRIMARY KEY (a, b DESC, c)", "i DIV 5000, i DIV 50, i"),
    "enum": ("a enum('z','y'), b date, c varchar(9), PRIMARY KEY (a, b, c)", "1 + i % 2, '2020-01-01', i"),
    "unique": ("a bit(9) NOT NULL, b float NOT NULL, c decimal(9,2) NOT NULL, UNIQUE (a, b, c)", "i % 3, i % 7 / 3, i"),
    "text": ("a char(3) CHARSET latin1, b binary(3), c char(9) CHARSET utf16, PRIMARY KEY (a, b, c)", "'é', i % 3, i"),
}


def rows_read(connection):
    return sum(int(count) for _, count in connection.query("SHOW SESSION STATUS LIKE 'Handler_read%'"))


@pytest.mark.parametrize(("definition", "values"), KEYS.values(), ids=KEYS)
def test_paging_and_reading_by_key_do_not_scan(cluster, definition, values):
    c = cluster()
    c.source.run(f"CREATE TABLE t ({definition}, v int)")
    fill(c.source, "t", f"{values}, i", 10_000)
    c.source.run("ANALYZE TABLE t")
    with c.move() as move, closing(Connection(move.workflow.source.shards[0].reader)) as connection:
        table = catalog.describe(connection, c.source.name, "t")
        selection, cursor, seen = Selection(table, table.columns), None, []
        for _ in range(10):
            before = rows_read(connection)
            chunk = reads.read_chunk(connection, selection, cursor, 1000, ())
            assert rows_read(connection) - before < 1100
            cursor, seen = chunk.cursor, seen + [row for batch in chunk.rows for row in batch.to_pylist()]
        assert sorted(int(row["v"]) for row in seen) == [*range(10_000)]
        keys = rows_of(table.key, [[row[name] for name in table.key] for row in seen[::10]])
        before = rows_read(connection)
        assert sum(map(len, reads.read_matching(connection, selection, table.key_columns, keys))) == 1000
        assert rows_read(connection) - before < 2100
