"""How long applications cannot write during a switch and a reverse, at 2 -> 4 shards on one local server.

One client per target shard updates rows in a loop and follows the routes. A pause is the longest that any of them
went without an acknowledged write.
"""

import multiprocessing
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import pymysql
import yaml

from benchmarks.rig import Rig, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from shardferry.local.mysqld import LocalMySQL
from shardferry.routes import Routes

_FENCED = 1644
_SHARDS = {"old": ["-80", "80-"], "new": ["-40", "40-80", "80-c0", "c0-"]}
# With the `numeric` vindex, an id's top two bits name its target shard.
_QUARTER = 2**62
_TABLES, _ROUNDS = 3, 10
# The most writes a second of each client.
_RATE = 100


def prepare(server: LocalMySQL, config: Path, tables: int, rows: int) -> None:
    keyspaces = {
        keyspace: {
            "shards": {name: server.url(f"{keyspace}{index}") for index, name in enumerate(names)},
            "sharding": {"*": {"vindex": "numeric", "column": "owner"}},
        }
        for keyspace, names in _SHARDS.items()
    }
    config.write_text(
        yaml.safe_dump({"keyspaces": keyspaces, "workflows": {"move": {"source": "old", "target": "new"}}})
    )
    with server.connect() as connection, connection.cursor() as cursor:
        for half in range(2):
            cursor.execute(f"CREATE DATABASE old{half}")
            for table in (f"old{half}.t{number}" for number in range(tables)):
                cursor.execute(
                    f"CREATE TABLE {table} (id BIGINT AUTO_INCREMENT PRIMARY KEY, owner BIGINT UNSIGNED, n INT)"
                )
                values = [(i, i % 4 * _QUARTER) for i in range(4, rows + 4) if i % 4 // 2 == half]
                cursor.executemany(f"INSERT INTO {table} VALUES (%s, %s, 0)", values)


def write(config: Path, quarter: int, tables: int, rows: int, rate: float, stop, results) -> None:
    """Inserts and updates by turns, so that every switch has counters to raise. Sends the time of each write."""
    times, owner, connections = [], quarter * _QUARTER, {}
    with Routes.open("move", config) as routes:
        endpoint = routes.shard_for("t0", owner).endpoint
        while not stop.is_set():
            if endpoint not in connections:
                connections[endpoint] = pymysql.connect(
                    host=endpoint.host, port=endpoint.port, user="root", database=endpoint.database, autocommit=True
                )
            table = f"t{len(times) // 2 % tables}"
            insert = f"INSERT INTO {table} VALUES ({(rows + 4 + len(times)) * 4 + quarter}, {owner}, 0)"
            try:
                update = f"UPDATE {table} SET n = n + 1 WHERE id = {4 + quarter}"
                assert connections[endpoint].cursor().execute(update if len(times) % 2 else insert) == 1
                times.append(time.time())
                time.sleep(1 / rate)
            except pymysql.OperationalError as error:
                if error.args[0] != _FENCED:
                    raise
                time.sleep(0.01)
                endpoint = routes.shard_for("t0", owner).endpoint
    results.put(times)


def pauses(rig: Rig, sheet: Sheet) -> None:
    rows, config = rig.sized(100_000), rig.folder("pause") / "shardferry.yaml"
    sheet.work = f"The pause in writes at {_ROUNDS} switches and reverses, of {_TABLES} tables of {rows:,} rows"
    prepare(rig.target, config, _TABLES, rows)
    for name in ("run", "verify"):
        rig.measure(shardferry(name, config))
    stop, results = multiprocessing.Event(), multiprocessing.Queue()
    settings = _TABLES, rows, _RATE, stop, results
    clients = [multiprocessing.Process(target=write, args=(config, q, *settings), daemon=True) for q in range(4)]
    windows: dict[str, list[tuple[float, float]]] = {"switch": [], "reverse": []}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(shardferry("run", config, "--follow"), **quiet) as follower:
        try:
            for client in clients:
                client.start()
            for name in [*windows] * _ROUNDS:
                time.sleep(1)
                began = time.time()
                rig.measure(shardferry(name, config, "--yes"))
                windows[name].append((began, time.time()))
            time.sleep(1)
            stop.set()
            written = [results.get(timeout=60) for _ in clients]
        finally:
            stop.set()
            follower.kill()
    tables = [f"old{half}.t{number}" for half in range(2) for number in range(_TABLES)]
    kept = sum(sql(rig.target, f"SELECT COUNT(*) + SUM(n) FROM {table}")[0][0] for table in tables) - _TABLES * rows
    require_equal("acknowledged writes that the source has", kept, sum(map(len, written)))
    gaps = [(earlier, later) for times in written for earlier, later in pairwise(times)]
    seconds = max(times[-1] for times in written) - min(times[0] for times in written)
    sheet.record("writes a second", sum(map(len, written)) / seconds)
    for name, spans in windows.items():
        for began, ended in spans:
            sheet.record(f"{name}, s", max(b - a for a, b in gaps if a < ended and b > began))
        sheet.at_most(f"longest pause of a {name}, s", max(sheet.samples[f"{name}, s"]), 1)
