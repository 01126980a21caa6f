"""Client CPU to read a table: the snapshot's path into Arrow, against PyMySQL's `fetchall`. Target: an eighth."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from narrow_table import fill

from shardferry.config import Endpoint, Shard
from shardferry.local.mysqld import LocalMySQL, find_mysqld
from shardferry.sources import open_source
from shardferry.sources.base import Selection

_CHUNK_ROWS = 40_000
_RUNS = 3


def into_arrow(server: LocalMySQL) -> tuple[int, int]:
    endpoint = Endpoint("mysql", "127.0.0.1", server.port, "root", "", "bench", None, {"ssl_mode": "disabled"})
    with closing(open_source(Shard("-", None, endpoint, None))) as source:
        table = source.describe("orders")
        assert table is not None
        cursor, count, total = None, 0, 0
        while True:
            chunk = source.read_chunk(Selection(table, table.columns), cursor, _CHUNK_ROWS, (), 0)
            cursor, count = chunk.cursor, count + chunk.rows.rows
            total += sum(pc.sum(rows["customer_id"].cast(pa.int64())).as_py() for rows in chunk.rows)
            if chunk.is_last:
                return count, total


def fetchall(server: LocalMySQL) -> tuple[int, int]:
    with server.connect("bench") as connection, connection.cursor() as cursor:
        cursor.execute("SELECT * FROM orders")
        rows = cursor.fetchall()
    return len(rows), sum(row[1] for row in rows)


def cpu_seconds(read: Callable[[LocalMySQL], tuple[int, int]], server: LocalMySQL, expected: tuple[int, int]) -> float:
    began = time.process_time()
    found = read(server)
    spent = time.process_time() - began
    assert found == expected, (found, expected)
    return spent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with LocalMySQL(find_mysqld(), Path(tempfile.mkdtemp(prefix="shardferry-bench-"))) as server:
        fill(server, "bench", rows)
        with server.connect("bench") as connection, connection.cursor() as cursor:
            cursor.execute("SELECT COUNT(*), SUM(customer_id) FROM orders")
            [(count, total)] = cursor.fetchall()
        ours, theirs = (
            statistics.median(cpu_seconds(read, server, (count, int(total))) for _ in range(_RUNS))
            for read in (into_arrow, fetchall)
        )
    print(f"{rows:,} rows, client CPU, median of {_RUNS} runs")
    print(f"into Arrow {ours:.2f} s; PyMySQL fetchall {theirs:.2f} s; ratio 1 : {theirs / ours:.1f} (target 1 : 8)")
    return 0 if ours * 8 <= theirs else 1


if __name__ == "__main__":
    sys.exit(main())
