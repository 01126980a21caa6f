"""Client CPU to read a table: the snapshot's path into Arrow, against PyMySQL's `fetchall`."""

import time
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.rig import Rig, sql
from benchmarks.sheet import Sheet, require_equal
from benchmarks.tables import NARROW
from shardferry.connectors import mysql
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import Selection
from shardferry.local.mysqld import LocalMySQL
from shardferry.model.workflow import Endpoint, Shard

_CHUNK_ROWS = 40_000


def client_cpu(rig: Rig, sheet: Sheet) -> None:
    rows = rig.sized(1_000_000)
    sheet.work = f"Client CPU to read {rows:,} narrow rows, inside one process"
    seed = rig.seed(NARROW, rows)
    [expected] = sql(rig.source, f"SELECT COUNT(*), SUM(customer_id) FROM {seed}.orders")
    for _ in range(rig.runs):
        for name, read in (("shardferry", _into_arrow), ("fetchall", _fetchall)):
            began = time.process_time()
            found = read(rig.source, seed)
            sheet.record(f"{name}, s", time.process_time() - began)
            require_equal(f"the rows by {name}", found, expected)
    sheet.outruns("fetchall", 8)


def _into_arrow(server: LocalMySQL, database: str) -> tuple[int, int]:
    endpoint = Endpoint("mysql", "127.0.0.1", server.port, "root", "", database, None, {"ssl_mode": "disabled"})
    with closing(open_source(Shard("-", None, endpoint, capabilities=mysql.CONNECTOR.capabilities))) as source:
        table = source.describe("orders")
        assert table is not None
        cursor, count, total = None, 0, 0
        while True:
            chunk = source.read_chunk(Selection(table, table.columns), cursor, _CHUNK_ROWS, (), 0)
            cursor, count = chunk.cursor, count + chunk.rows.rows
            total += sum(pc.sum(rows["customer_id"].cast(pa.int64())).as_py() for rows in chunk.rows)
            if chunk.is_last:
                return count, total


def _fetchall(server: LocalMySQL, database: str) -> tuple[int, int]:
    with server.connect(database) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT * FROM orders")
        rows = cursor.fetchall()
    return len(rows), sum(row[1] for row in rows)
