"""The same snapshot as a Dagster run and as `shardferry run`."""

import sys
from pathlib import Path

from benchmarks.rig import Rig, checksum, keyspace, shardferry
from benchmarks.sheet import Sheet, require_equal
from benchmarks.tables import NARROW


def overhead(rig: Rig, sheet: Sheet) -> None:
    """Dagster's time is that of two processes: `shardferry start`, which finds the tables, and the run."""
    rows = rig.sized(5_000_000)
    sheet.work = f"Snapshot of {rows:,} narrow rows into MySQL, through Dagster and through `run`"
    seed = rig.seed(NARROW, rows)
    expected = checksum(rig.source, NARROW, seed)
    home = rig.folder("dagster")
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    materialize = [Path(sys.executable).with_name("dagster"), "asset", "materialize"]
    materialize += ["-m", "shardferry.pipelines.definitions", "--select", "move/orders", "--partition=-_to_-"]
    for _ in range(rig.runs):
        for name in ("run", "Dagster"):
            config = rig.config("copy", keyspace(rig.source, [seed]), keyspace(rig.target, ["copy"]))
            commands = [shardferry("run", config)] if name == "run" else [shardferry("start", config), materialize]
            environment = {"DAGSTER_HOME": str(home), "SHARDFERRY_CONFIG": str(config)}
            usages = [rig.measure(command, environment) for command in commands]
            sheet.record(f"{name}, s", sum(usage.seconds for usage in usages))
            sheet.record(f"{name}, peak MB", max(usage.peak_megabytes for usage in usages))
            require_equal(f"the copy by {name}", checksum(rig.target, NARROW, "copy"), expected)
            rig.clear_target()
    sheet.at_most("through Dagster, times as long", sheet.median("Dagster, s") / sheet.median("run, s"), 1.2)
