"""The first copy of a table, into MySQL and into a lake; and its verification."""

import json
import shlex
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import peers
from benchmarks.rig import PROGRAMS, Rig, Usage, checksum, cpu_seconds, keyspace, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from benchmarks.tables import Checksum, Shape

_INDEXES = "SELECT COUNT(*) FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = 'copy' AND TABLE_NAME = 'orders'"


def into_mysql(rig: Rig, sheet: Sheet, shape: Shape, rows: int) -> None:
    peers.require_mydumper()
    rows = rig.sized(rows)
    sheet.work = f"Snapshot of {rows:,} {shape.name} rows into MySQL, and its verification"
    seed = rig.seed(shape, rows)
    expected = checksum(rig.source, shape, seed)

    def check(name: str) -> None:
        require_equal(f"the copy by {name}", checksum(rig.target, shape, "copy"), expected)
        require_equal(f"the indexes by {name}", sql(rig.target, _INDEXES), [(2,)])
        rig.clear_target()

    for _ in range(rig.runs):
        config = rig.config("copy", keyspace(rig.source, [seed]), keyspace(rig.target, ["copy"]))
        for command, name in (("run", "shardferry"), ("verify", "verify")):
            usage = _measure(rig, sheet, name, shardferry(command, config, *["--json"] * (command == "verify")))
            sheet.record(f"{name}, peak MB", usage.peak_megabytes)
        require_equal("the rows verified", _rows_verified(json.loads(usage.output)), rows)
        check("shardferry")
        for name, script in _dump_scripts(rig, seed, rows).items() if rig.with_peers else ():
            sql(rig.target, "CREATE DATABASE copy")
            _measure(rig, sheet, name, ["bash", "-o", "pipefail", "-c", script])
            check(name)
    sheet.outruns(peers.MYDUMPER, 1.25)
    sheet.outruns(peers.MYSQLDUMP, 2)
    share = sheet.median("shardferry, own CPU s") / sheet.median("shardferry, target's CPU s")
    sheet.at_most("own CPU, % of the target's", 100 * share, 20)
    sheet.outruns("shardferry", 4, ours="verify")


def _measure(rig: Rig, sheet: Sheet, name: str, command: list[str]) -> Usage:
    before = cpu_seconds(rig.source), cpu_seconds(rig.target)
    usage = rig.measure(command)
    sheet.record(f"{name}, s", usage.seconds)
    sheet.record(f"{name}, own CPU s", usage.cpu_seconds)
    sheet.record(f"{name}, source's CPU s", cpu_seconds(rig.source) - before[0])
    sheet.record(f"{name}, target's CPU s", cpu_seconds(rig.target) - before[1])
    return usage


def _rows_verified(report: dict) -> int:
    return report["tables"]["orders"]["rows"]


def _dump_scripts(rig: Rig, seed: str, rows: int) -> dict[str, str]:
    """Like shardferry, both write the target's binlog. `--rows` cuts the table up, so that both threads have work."""
    source, target = (f"-h 127.0.0.1 -u root -P {server.port}" for server in (rig.source, rig.target))
    clients = shlex.quote(str(peers.mysql_clients()))
    return {
        peers.MYDUMPER: f"mydumper {source} --threads 2 --rows {rows // 20} --trx-consistency-only -B {seed} -o dump"
        f" && myloader {target} --threads 2 --enable-binlog -B copy -d dump",
        peers.MYSQLDUMP: f"{clients}/mysqldump --no-defaults {source} --single-transaction --set-gtid-purged=OFF {seed}"
        f" | {clients}/mysql --no-defaults {target} copy",
    }


def into_lake(rig: Rig, sheet: Sheet, shape: Shape, rows: int) -> None:
    rows, python = rig.sized(rows), peers.python(rig.work)
    sheet.work = f"Snapshot of {rows:,} {shape.name} rows into a Delta table"
    seed = rig.seed(shape, rows)
    expected = checksum(rig.source, shape, seed)
    for _ in range(rig.runs):
        config = rig.config("copy", keyspace(rig.source, [seed]), {"lake": "./lake"})
        commands = {"shardferry": shardferry("run", config)}
        for backend in ("connectorx", "pyarrow") if rig.with_peers else ():
            arguments = rig.source.url(seed), config.parent, backend
            commands[f"{peers.DLT}, {backend}"] = [python, PROGRAMS / "dlt_delta.py", *arguments]
        for name, command in commands.items():
            before = cpu_seconds(rig.source)
            usage = rig.measure(command)
            sheet.record(f"{name}, s", usage.seconds)
            sheet.record(f"{name}, source's CPU s", cpu_seconds(rig.source) - before)
            sheet.record(f"{name}, own CPU s", usage.cpu_seconds)
            sheet.record(f"{name}, peak MB", usage.peak_megabytes)
            require_equal(f"the copy by {name}", shape.lake_checksum(config.parent / "lake/orders"), expected)
            rig.folder("copy")
        if rig.with_peers:
            _yardsticks(rig, sheet, shape, seed, python, expected)
    sheet.outruns(f"{peers.DLT}, connectorx", 2)
    sheet.outruns(f"{peers.DLT}, pyarrow", 6)


def _yardsticks(rig: Rig, sheet: Sheet, shape: Shape, seed: str, python: Path, expected: Checksum) -> None:
    """Neither makes a Delta table or can resume, so they set no goal. The client's time is the floor."""
    file, port = rig.folder("copy") / "orders.parquet", rig.source.port
    usage = rig.measure([python, PROGRAMS / "duckdb_parquet.py", port, seed, file])
    sheet.record(f"{peers.DUCKDB}, s", usage.seconds)
    sheet.record(f"{peers.DUCKDB}, peak MB", usage.peak_megabytes)
    require_equal("the copy by DuckDB", shape.arrow_checksum(pq.ParquetFile(file).iter_batches()), expected)
    client = shlex.quote(str(peers.mysql_clients() / "mysql"))
    options = f"--no-defaults -h 127.0.0.1 -u root -P {port} --quick --raw --batch"
    usage = rig.measure(["sh", "-c", f"{client} {options} -e 'SELECT * FROM orders' {seed} > /dev/null"])
    sheet.record(f"{peers.CLIENT}, s", usage.seconds)
