"""How long applications cannot write during a switch and a reverse, at 2 -> 4 shards on one local server.

One client per target shard updates rows in a loop and follows the routes. A pause is the longest that any of them
went without an acknowledged write.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import pymysql
import yaml

from shardferry.local.mysqld import LocalMySQL, find_mysqld
from shardferry.routes import Routes

_FENCED = 1644
_SHARDS = {"old": ["-80", "80-"], "new": ["-40", "40-80", "80-c0", "c0-"]}
# With the `numeric` vindex, an id's top two bits name its target shard.
_QUARTER = 2**62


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=3)
    parser.add_argument("--rows", type=int, default=100_000, help="in each table")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--rate", type=float, default=100, help="the most writes a second of each of the 4 clients")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, LocalMySQL(find_mysqld(), Path(folder) / "mysql") as server:
        config = Path(folder) / "shardferry.yaml"
        prepare(server, config, options.tables, options.rows)

        def command(name: str, *flags: str) -> list[str]:
            return [sys.executable, "-m", "shardferry", name, "move", *flags, "-c", str(config)]

        for name in ("run", "verify"):
            subprocess.run(command(name), check=True, stdout=subprocess.DEVNULL)
        stop, results = multiprocessing.Event(), multiprocessing.Queue()
        settings = options.tables, options.rows, options.rate, stop, results
        clients = [multiprocessing.Process(target=write, args=(config, q, *settings), daemon=True) for q in range(4)]
        follower = subprocess.Popen(command("run", "--follow"), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        windows: dict[str, list[tuple[float, float]]] = {"switch": [], "reverse": []}
        try:
            for client in clients:
                client.start()
            for name in [*windows] * options.rounds:
                time.sleep(2)
                began = time.time()
                done = subprocess.run(command(name, "--yes"), capture_output=True, text=True, check=False)
                if done.returncode:
                    sys.exit(done.stderr)
                windows[name].append((began, time.time()))
            time.sleep(1)
            stop.set()
            written = [results.get(timeout=60) for _ in clients]
        finally:
            follower.kill()
            follower.wait()
    gaps = [(earlier, later) for times in written for earlier, later in pairwise(times)]
    seconds = max(times[-1] for times in written) - min(times[0] for times in written)
    print(f"{options.tables} tables of {options.rows:,} rows, {sum(map(len, written)) / seconds:.0f} writes a second")
    for name, spans in windows.items():
        pauses = [max(b - a for a, b in gaps if a < ended and b > began) for began, ended in spans]
        print(f"{name}: median pause {statistics.median(pauses):.2f} s, longest {max(pauses):.2f} s, of {len(pauses)}")


if __name__ == "__main__":
    main()
