"""Keeping up with a source: a backlog of small transactions, the keys in a binlog, and a follower's lag."""

import json
import multiprocessing
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import dagster as dg
import numpy as np
import pymysql

from benchmarks import peers
from benchmarks.dagster_dev import await_dagster, started_in_dagster
from benchmarks.rig import PROGRAMS, Rig, checksum, cpu_seconds, keyspace, shardferry, sql
from benchmarks.sheet import Sheet, WrongResult, require_equal
from benchmarks.tables import NARROW, Shape
from shardferry.config import load_config
from shardferry.connectors.registry import open_source
from shardferry.model.stored import to_stored

# A prime, so that steps of this size visit each row of the table once, in no useful order.
_STRIDE = 1_000_003
_WRITES_PER_SECOND = 1000
_POLL_SECONDS = 0.01


def drain(rig: Rig, sheet: Sheet, shape: Shape, transactions: int) -> None:
    """No two transactions touch the same row, so that reading a row once for all its changes gains nothing."""
    count = rig.sized(transactions)
    sheet.work = f"Drain {count:,} one-row transactions on {count:,} {shape.name} rows: 5 updates, 4 inserts, 1 delete"
    rig.fill("busy", shape, count)
    configs = {
        name: rig.config(name, keyspace(rig.source, ["busy"]), keyspace(rig.target, [name]))
        for run in range(rig.runs)
        for name in (f"ours{run}", f"replica{run}")[: 1 + rig.with_peers]
    }
    for config in configs.values():
        rig.measure(shardferry("run", config))
    [(before,)] = sql(rig.source, "SELECT @@global.gtid_executed")
    old = f"id = 1 + i * {_STRIDE} % {count}"
    sql(
        rig.source,
        "SET sql_log_bin = 0",
        f"""CREATE PROCEDURE busy.work() BEGIN DECLARE i BIGINT DEFAULT {count + 1};
        WHILE i <= {2 * count} DO
          IF i % 10 < 5 THEN UPDATE orders SET items = items + 1, status = 'paid' WHERE {old};
          ELSEIF i % 10 < 9 THEN INSERT INTO orders VALUES ({shape.values});
          ELSE DELETE FROM orders WHERE {old};
          END IF;
          SET i = i + 1;
        END WHILE; END""",
        "SET sql_log_bin = 1",
        "CALL busy.work()",
    )
    [(after, new)] = sql(
        rig.source, f"SELECT @@global.gtid_executed, GTID_SUBTRACT(@@global.gtid_executed, '{before}')"
    )
    first, last = map(int, new.rpartition(":")[2].split("-"))
    require_equal("transactions in the backlog", last - first + 1, count)
    expected = checksum(rig.source, shape, "busy")
    for run in range(rig.runs):
        spent = cpu_seconds(rig.target)
        usage = rig.measure(shardferry("run", configs[f"ours{run}"]))
        sheet.record("shardferry, target's CPU s", cpu_seconds(rig.target) - spent)
        sheet.record("shardferry, s", usage.seconds)
        sheet.record("shardferry, own CPU s", usage.cpu_seconds)
        if rig.with_peers:
            sheet.record(f"{peers.REPLICA}, s", _replicate(rig, f"replica{run}", before, after))
    for name in configs:
        require_equal(name, checksum(rig.target, shape, name), expected)
    sheet.outruns(peers.REPLICA, 2)


def _replicate(rig: Rig, database: str, before: str, after: str) -> float:
    """On the server that shardferry writes to, so at the same durability, with the default 4 workers."""
    sql(
        rig.target,
        "RESET REPLICA ALL",
        "RESET BINARY LOGS AND GTIDS",
        f"SET GLOBAL gtid_purged = '{before}'",
        f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {rig.source.port},"
        " SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1",
        f"CHANGE REPLICATION FILTER REPLICATE_REWRITE_DB = ((busy, {database}))",
    )
    began = time.monotonic()
    timed_out = sql(rig.target, "START REPLICA", f"SELECT WAIT_FOR_EXECUTED_GTID_SET('{after}', 600)")
    seconds = time.monotonic() - began
    sql(rig.target, "STOP REPLICA")
    require_equal("the replica's time-out", timed_out, [(0,)])
    return seconds


def keys(rig: Rig, sheet: Sheet, shape: Shape, rows: int) -> None:
    rows, python = rig.sized(rows), peers.python(rig.work)
    sheet.work = f"The keys of {rows:,} inserted {shape.name} rows, from the binlog"
    rig.fill("logged", shape, 0)
    config = rig.config("keys", keyspace(rig.source, ["logged"]), {"lake": "./lake"})
    with closing(open_source(load_config(config).workflow("move").source.shards[0])) as source:
        start = source.start("orders", streaming=True)
    assert start is not None
    [(file, offset, *_)] = sql(rig.source, "SHOW BINARY LOG STATUS")
    rig.insert("logged", shape, rows, logged=True)
    place = json.dumps([to_stored(start.table), start.position])
    commands = {
        "shardferry": [sys.executable, PROGRAMS / "shardferry_keys.py", config, place],
        peers.LIBRARY: [python, PROGRAMS / "replication_keys.py", rig.source.port, file, offset],
    }
    for _ in range(rig.runs):
        for name, command in list(commands.items())[: 1 + rig.with_peers]:
            usage = rig.measure(command)
            require_equal(f"the keys by {name}", usage.output.strip(), f"{rows} {rows * (rows + 1) // 2}")
            sheet.record(f"{name}, s", usage.seconds)
            sheet.record(f"{name}, own CPU s", usage.cpu_seconds)
    sheet.outruns(peers.LIBRARY, 20)


def lag(rig: Rig, sheet: Sheet) -> None:
    """From the start of an INSERT on the source to the end of the first read that sees it on the target."""
    rows, writes = rig.sized(100_000), max(2000, rig.sized(20_000))
    sheet.work = f"`run --follow` under {writes:,} one-row inserts and updates, at {_WRITES_PER_SECOND:,} a second"
    rig.fill("busy", NARROW, rows)
    config = rig.config("follow", keyspace(rig.source, ["busy"]), keyspace(rig.target, ["copy"]))
    rig.measure(shardferry("run", config))
    for run in range(rig.runs):
        first = rows + 1 + run * (writes + 1)
        with subprocess.Popen(shardferry("run", config, "--follow"), stdout=subprocess.DEVNULL) as follower:
            try:
                _lags(rig, first, 1, rows)  # Until it has started.
                before = cpu_seconds(rig.source)
                lags, seconds = _lags(rig, first + 1, writes, rows)
            finally:
                follower.terminate()
        require_equal("the copy", checksum(rig.target, NARROW, "copy"), checksum(rig.source, NARROW, "busy"))
        sheet.record("source's CPU, % of a core", 100 * (cpu_seconds(rig.source) - before) / seconds)
        _record_lags(sheet, lags, writes / seconds)
    sheet.at_least("writes a second", sheet.median("writes a second"), 0.99 * _WRITES_PER_SECOND)
    sheet.at_most("p99 lag, s", sheet.median("p99 lag, s"), 1)


def lag_beside_keyless(rig: Rig, sheet: Sheet) -> None:
    """As `lag`, while a table without a key gets a row ten times a second."""
    rows, writes = rig.sized(100_000), max(2000, rig.sized(30_000))
    sheet.work = f"`run --follow` under {_WRITES_PER_SECOND:,} writes a second, and inserts into a keyless table"
    totals = "SELECT COUNT(*), SUM(CRC32(CONCAT_WS('|', id, email, created_at))) FROM {}.events"
    for size in (rig.sized(200_000), 10 * rig.sized(200_000)):
        rig.fill("busy", NARROW, rows)
        seed = rig.seed(NARROW, size)
        sql(
            rig.source,
            "SET sql_log_bin = 0",
            f"CREATE TABLE busy.events AS SELECT id, email, created_at FROM {seed}.orders",
        )
        sides = keyspace(rig.source, ["busy"]), keyspace(rig.target, ["copy"])
        config = rig.config("follow", *sides, max_keyless_bytes="256MiB")
        rig.measure(shardferry("run", config))
        with subprocess.Popen(shardferry("run", config, "--follow"), stdout=subprocess.DEVNULL) as follower:
            try:
                _lags(rig, rows + 1, 1, rows)  # Until it has started.
                with _inserting_events(rig):
                    lags, _ = _lags(rig, rows + 2, writes, rows)
                stopped = time.monotonic()
                expected = sql(rig.source, totals.format("busy"))
                while sql(rig.target, totals.format("copy")) != expected:
                    if time.monotonic() > stopped + 600:
                        raise WrongResult("the keyless table has not caught up")
                    time.sleep(2)
                sheet.record(f"{size:,} keyless rows, their own lag, s", time.monotonic() - stopped)
                status = Path(f"/proc/{follower.pid}/status").read_text()
            finally:
                follower.terminate()
        require_equal("the copy", checksum(rig.target, NARROW, "copy"), checksum(rig.source, NARROW, "busy"))
        sheet.record(f"{size:,} keyless rows, p99 lag of the other table, s", float(np.quantile(lags, 0.99)))
        sheet.at_most(f"{size:,} keyless rows, longest lag of the other table, s", float(lags.max()), 1)
        sheet.at_most(f"{size:,} keyless rows, peak MB", int(status.partition("VmHWM:")[2].split()[0]) / 1024, 600)
        rig.clear()


@contextmanager
def _inserting_events(rig: Rig) -> Iterator[None]:
    stop = threading.Event()

    def insert() -> None:
        with rig.source.connect("busy") as connection, connection.cursor() as cursor:
            while not stop.wait(0.1):
                cursor.execute("INSERT INTO events VALUES (0, 'new@example.com', NOW(6))")

    with ThreadPoolExecutor(1) as pool:
        inserting = pool.submit(insert)
        try:
            yield
        finally:
            stop.set()
    inserting.result()


def lag_in_dagster(rig: Rig, sheet: Sheet) -> None:
    """As `lag`, with the continuous stream. Its runs are as short as they can be, so that one ends every minute."""
    rows, writes = rig.sized(100_000), 130 * _WRITES_PER_SECOND
    sheet.work = f"`shardferry dev` under {writes:,} one-row inserts and updates, at {_WRITES_PER_SECOND:,} a second"
    rig.fill("busy", NARROW, rows)
    config = rig.config("dev", keyspace(rig.source, ["busy"]), keyspace(rig.target, ["copy"]), stream_run_seconds=120)
    rig.measure(shardferry("run", config))
    with started_in_dagster(rig, config) as instance:

        def runs(status: dg.DagsterRunStatus) -> int:
            return instance.get_runs_count(dg.RunsFilter(job_name="move_stream", statuses=[status]))

        await_dagster(lambda: runs(dg.DagsterRunStatus.STARTED) > 1)
        for run in range(rig.runs):
            before = runs(dg.DagsterRunStatus.SUCCESS)
            lags, seconds = _lags(rig, rows + 1 + run * writes, writes, rows)
            sheet.record("handovers", runs(dg.DagsterRunStatus.SUCCESS) - before)
            _record_lags(sheet, lags, writes / seconds)
        require_equal("failed runs", runs(dg.DagsterRunStatus.FAILURE), 0)
    require_equal("the copy", checksum(rig.target, NARROW, "copy"), checksum(rig.source, NARROW, "busy"))
    sheet.at_least("writes a second", sheet.median("writes a second"), 0.99 * _WRITES_PER_SECOND)
    sheet.at_least("fewest handovers in a measurement", min(sheet.samples["handovers"]), 1)
    sheet.at_most("highest p99 lag, s", max(sheet.samples["p99 lag, s"]), 2)


def _record_lags(sheet: Sheet, lags: np.ndarray, writes_per_second: float) -> None:
    sheet.record("writes a second", writes_per_second)
    for name, share in (("median", 0.5), ("p99", 0.99), ("longest", 1.0)):
        sheet.record(f"{name} lag, s", float(np.quantile(lags, share)))


def _lags(rig: Rig, first: int, writes: int, rows: int) -> tuple[np.ndarray, float]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    writer = context.Process(target=_write, args=(rig.source.port, first, writes, rows, theirs), daemon=True)
    writer.start()
    theirs.close()
    last, deadline = first + writes - 1, time.monotonic() + writes / _WRITES_PER_SECOND + 60
    times, newest = [0.0], [0]
    with rig.target.connect("copy") as connection, connection.cursor() as cursor:
        while newest[-1] < last:
            if time.monotonic() > deadline:
                raise WrongResult(f"row {last} has not reached the target")
            time.sleep(_POLL_SECONDS)
            cursor.execute("SELECT MAX(id) FROM orders")
            newest.append(cursor.fetchall()[0][0])
            times.append(time.monotonic())
    inserted = ours.recv()
    writer.join()
    ids, began = np.array(list(inserted)), np.array(list(inserted.values()))
    return np.array(times)[np.searchsorted(newest, ids)] - began, began[-1] - began[0]


def _write(port: int, first: int, writes: int, rows: int, results: Connection) -> None:
    """Updates and inserts by turns, ending on an insert. A target that shows an insert has every write before it."""
    inserted = {}
    with pymysql.connect(host="127.0.0.1", port=port, user="root", database="busy", autocommit=True) as connection:
        cursor, began = connection.cursor(), time.monotonic()
        for step, i in enumerate(range(first, first + writes)):
            time.sleep(max(0, began + step / _WRITES_PER_SECOND - time.monotonic()))
            if (writes - step) % 2:
                inserted[i] = time.monotonic()
                cursor.execute(f"INSERT INTO orders SELECT {NARROW.values} FROM (SELECT {i} AS i) AS n")
            else:
                cursor.execute(f"UPDATE orders SET items = items + 1 WHERE id = {1 + i * _STRIDE % rows}")
    results.send(inserted)
