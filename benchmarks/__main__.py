"""Measure shardferry beside its peers. Exits with 1 if a result is wrong or a goal is missed."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.cases import changes, growth, read_path, shards, snapshots, span_store, through_dagster, write_pause
from benchmarks.chart import draw
from benchmarks.rig import Rig
from benchmarks.sheet import Sheet, WrongResult
from benchmarks.tables import NARROW, WIDE
from shardferry.errors import ShardferryError

_ROOT = Path(__file__).parents[1]
_RESULTS, _CHART = _ROOT / "benchmarks/results.json", _ROOT / "docs/images/performance.svg"
_FEWEST_RUNS = 3
# A wide row has about 20 times the bytes of a narrow one.
CASES: dict[str, Callable[[Rig, Sheet], None]] = {
    "mysql": partial(snapshots.into_mysql, shape=NARROW, rows=2_000_000),
    "mysql-wide": partial(snapshots.into_mysql, shape=WIDE, rows=100_000),
    "lake": partial(snapshots.into_lake, shape=NARROW, rows=2_000_000),
    "lake-wide": partial(snapshots.into_lake, shape=WIDE, rows=100_000),
    "drain": partial(changes.drain, shape=NARROW, transactions=200_000),
    "drain-wide": partial(changes.drain, shape=WIDE, transactions=50_000),
    "keys": partial(changes.keys, shape=NARROW, rows=1_000_000),
    "keys-wide": partial(changes.keys, shape=WIDE, rows=100_000),
    "lag": changes.lag,
    "split": shards.split,
    "pruning": shards.pruning,
    "dagster": through_dagster.overhead,
    "growth-mysql": growth.into_mysql,
    "growth-lake": growth.into_lake,
    "growth-backlog": growth.backlog,
    "read-path": read_path.client_cpu,
    "span-store": span_store.growth,
    "write-pause": write_pause.pauses,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--runs", type=int, default=_FEWEST_RUNS, help="behind each median")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; goals are set for 1")
    parser.add_argument("--work", type=Path, default=_ROOT / "build/bench", help="keeps seeded data and the peers")
    parser.add_argument("--save", action="store_true", help=f"update {_RESULTS.name} and the chart in docs")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join(CASES)}")
    if options.runs < 1 or not 0 < options.scale < float("inf"):
        parser.error("--runs and --scale must be above 0")
    if options.save and (options.scale != 1 or options.runs < _FEWEST_RUNS):
        parser.error(f"--save needs the full sizes and at least {_FEWEST_RUNS} runs")
    failed = False
    with Rig(options.work, options.runs, options.scale) as rig:
        for name in options.cases or CASES:
            sheet = Sheet()
            try:
                CASES[name](rig, sheet)
            except (WrongResult, ShardferryError) as error:
                print(f"{name}: FAILED: {error}\n", file=sys.stderr, flush=True)
                failed = True
            else:
                print(f"{name}: {sheet}\n", flush=True)
                failed |= not all(goal["holds"] for goal in sheet.goals)
                if options.save:
                    _save(name, sheet)
            rig.clear()
    return int(failed)


def _save(name: str, sheet: Sheet) -> None:
    results = (json.loads(_RESULTS.read_text()) if _RESULTS.exists() else {}) | {name: asdict(sheet)}
    results = {name: results[name] for name in CASES if name in results}
    _RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    _CHART.write_text(draw({name: Sheet(**fields) for name, fields in results.items()}))


if __name__ == "__main__":
    sys.exit(main())
