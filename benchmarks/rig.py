"""A source server, a target server, and a way to time whole processes against them."""

import compileall
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

import shardferry as package
from benchmarks.peers import NO_TELEMETRY
from benchmarks.sheet import WrongResult
from benchmarks.tables import Checksum, Shape, total
from shardferry.local.mysqld import LocalMySQL, find_mysqld

PROGRAMS = Path(__file__).with_name("programs")
# Not every peer would use TLS, so none may.
_OPTIONS = ("--innodb-buffer-pool-size=3G", "--innodb-redo-log-capacity=2G", "--max-binlog-size=1G", "--tls-version=")
_OPTIONS += ("--skip-replica-start", "--innodb-buffer-pool-load-at-startup=0")
_SEED_ROWS = 50_000


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    output: str


def sql(server: LocalMySQL, *statements: str) -> list[tuple[Any, ...]]:
    """Runs them on one connection, and returns the last one's rows."""
    with server.connect() as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return [*cursor.fetchall()]


def checksum(server: LocalMySQL, shape: Shape, *databases: str) -> Checksum:
    return total(sql(server, f"USE {database}", shape.checksum_sql)[0] for database in databases)


def cpu_seconds(server: LocalMySQL) -> float:
    assert server.process is not None
    user, system = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def keyspace(server: LocalMySQL, databases: Sequence[str]) -> dict[str, Any]:
    """Even shards by the hash of `customer_id`. Their number must divide 256."""
    if len(databases) == 1:
        return {"url": server.url(databases[0])}
    edges = ["", *(f"{256 * n // len(databases):02x}" for n in range(1, len(databases))), ""]
    shards = {f"{start}-{end}": server.url(name) for start, end, name in zip(edges, edges[1:], databases)}
    return {"shards": shards, "sharding": {"*": {"vindex": "hash", "column": "customer_id"}}}


def shardferry(command: str, config: Path, *flags: str) -> list[str]:
    return [sys.executable, "-m", "shardferry", command, "move", *flags, "-c", str(config)]


class Rig:
    """Seeded tables stay in `work` from one use to the next. Everything else is removed."""

    def __init__(self, work: Path, runs: int = 3, scale: float = 1.0, *, with_peers: bool = True) -> None:
        self.work, self.runs, self._scale, self.with_peers = work.absolute(), runs, scale, with_peers
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        # As an installation does, and as the peers' has.
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    @cached_property
    def source(self) -> LocalMySQL:
        return self._start("source")

    @cached_property
    def target(self) -> LocalMySQL:
        return self._start("target")

    def sized(self, rows: int) -> int:
        return max(100, int(rows * self._scale))

    def seed(self, shape: Shape, rows: int) -> str:
        """The name of a source database with so many rows, which nothing may change."""
        name = f"seed_{shape.name}_{rows}"
        if not sql(self.source, f"SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = '{name}'"):
            self.fill("filling", shape, rows)
            # Renamed when whole, so that a seeding that was cut short is never measured.
            moving = [f"CREATE DATABASE IF NOT EXISTS {name}", f"RENAME TABLE filling.orders TO {name}.orders"]
            sql(self.source, *moving, f"ANALYZE TABLE {name}.orders", "DROP DATABASE filling")
        return name

    def fill(self, database: str, shape: Shape, rows: int) -> None:
        sql(self.source, f"DROP DATABASE IF EXISTS {database}", f"CREATE DATABASE {database}")
        sql(self.source, f"CREATE TABLE {database}.orders ({shape.definition})")
        self.insert(database, shape, rows, logged=False)
        sql(self.source, f"USE {database}", "ALTER TABLE orders ADD KEY (customer_id)", "ANALYZE TABLE orders")

    def insert(self, database: str, shape: Shape, rows: int, *, logged: bool) -> None:
        inserts = (
            f"INSERT INTO {database}.orders WITH RECURSIVE n (i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n"
            f" WHERE i < {min(rows, first + _SEED_ROWS - 1)}) SELECT {shape.values} FROM n"
            for first in range(1, rows + 1, _SEED_ROWS)
        )
        sql(self.source, f"SET sql_log_bin = {logged:d}, cte_max_recursion_depth = {_SEED_ROWS}", *inserts)

    def folder(self, name: str) -> Path:
        """An empty one."""
        folder = self.work / "runs" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def config(self, name: str, source: Mapping[str, Any], target: Mapping[str, Any], **workflow: Any) -> Path:
        """The workflow `move`, with a new control store and otherwise the default settings."""
        path = self.folder(name) / "shardferry.yaml"
        workflows = {"move": {"source": "old", "target": "new", **workflow}}
        keyspaces = {"old": source, "new": target}
        path.write_text(yaml.safe_dump({"dagster": {"url": None}, "keyspaces": keyspaces, "workflows": workflows}))
        return path

    def measure(self, command: Iterable[object], environment: Mapping[str, str] | None = None) -> Usage:
        words, report = [*map(str, command)], self.folder("measure") / "usage"
        done = subprocess.run(
            [sys.executable, "-S", PROGRAMS / "measure.py", report, *words],
            env={**os.environ, **NO_TELEMETRY, **(environment or {})},
            cwd=report.parent,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise WrongResult(f"`{' '.join(words)}` ended with {done.returncode}:\n{done.stdout}{done.stderr[-4000:]}")
        seconds, cpu, peak = map(float, report.read_text().split())
        return Usage(seconds, cpu, peak, done.stdout)

    def clear_target(self) -> None:
        _clear(self.target)

    def clear(self) -> None:
        for server in (vars(self)[name] for name in ("source", "target") if name in vars(self)):
            _clear(server)
        shutil.rmtree(self.work / "runs", ignore_errors=True)

    def _start(self, name: str) -> LocalMySQL:
        server = LocalMySQL(find_mysqld(), self.work / name, _OPTIONS)
        self._closing.callback(server.stop)
        server.start()
        _clear(server)
        return server


def _clear(server: LocalMySQL) -> None:
    kept = ("seed_", "mysql", "sys", "information_schema", "performance_schema")
    drops = [f"DROP DATABASE {name}" for (name,) in sql(server, "SHOW DATABASES") if not name.startswith(kept)]
    sql(server, "STOP REPLICA", "RESET REPLICA ALL", *drops, "RESET BINARY LOGS AND GTIDS")
