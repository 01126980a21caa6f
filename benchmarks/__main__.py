"""Measure shardferry beside its peers. Exits with 1 if a result is wrong or a goal is missed."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.cases import (
    buckets,
    changes,
    following,
    growth,
    lake_changes,
    many_tables,
    open_fence,
    read_path,
    rebalance,
    shards,
    small_changes,
    snapshots,
    span_store,
    through_dagster,
    write_pause,
)
from benchmarks.chart import draw
from benchmarks.rig import Rig
from benchmarks.sheet import Sheet, WrongResult, require_equal
from benchmarks.tables import NARROW, WIDE
from shardferry.errors import ShardferryError

_ROOT = Path(__file__).parents[1]
_RESULTS, _CHART = _ROOT / "benchmarks/results.json", _ROOT / "docs/images/performance.svg"
# A wide row has about 20 times the bytes of a narrow one.
CASES: dict[str, Callable[[Rig, Sheet], None]] = {
    "mysql": partial(snapshots.into_mysql, shape=NARROW, rows=2_000_000),
    "mysql-wide": partial(snapshots.into_mysql, shape=WIDE, rows=500_000),
    "lake": partial(snapshots.into_lake, shape=NARROW, rows=2_000_000),
    "lake-wide": partial(snapshots.into_lake, shape=WIDE, rows=500_000),
    "drain": partial(changes.drain, shape=NARROW, transactions=200_000),
    "drain-wide": partial(changes.drain, shape=WIDE, transactions=50_000),
    "keys": partial(changes.keys, shape=NARROW, rows=1_000_000),
    "keys-wide": partial(changes.keys, shape=WIDE, rows=200_000),
    "lag": changes.lag,
    "dagster-lag": changes.lag_in_dagster,
    "split": shards.split,
    "pruning": shards.pruning,
    "vindexes": buckets.vindexes,
    "text-tenants": buckets.text_tenants,
    "parent": buckets.parent,
    "lake-shards": shards.into_lake,
    "dagster": through_dagster.overhead,
    "growth-mysql": growth.into_mysql,
    "growth-lake": growth.into_lake,
    "growth-backlog": growth.backlog,
    "bulk-inserts": growth.bulk_inserts,
    "cascade": small_changes.cascade,
    "text-cascade": small_changes.text_cascade,
    "drop-partition": small_changes.drop_partition,
    "keyless": changes.lag_beside_keyless,
    "lake-updates": partial(lake_changes.updates, keys=(lake_changes.INTEGER, lake_changes.TEXT_UUID)),
    "lake-updates-binary": partial(lake_changes.updates, keys=(lake_changes.BINARY_UUID,)),
    "lake-log": lake_changes.long_log,
    "follow-shards": following.backlogs,
    "many-tables": many_tables.thousand_tables,
    "first-backfill": many_tables.first_backfill,
    "new-table": many_tables.new_table,
    "wide-plan": many_tables.wide_plan,
    "bucket-plan": buckets.planning,
    "read-path": read_path.client_cpu,
    "span-store": span_store.growth,
    "write-pause": write_pause.pauses,
    "open-fence": open_fence.bulk_writes,
    "tenant": rebalance.tenant,
    "tenant-pause": rebalance.pauses,
    "row-fence": rebalance.fence_cost,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--runs", type=int, default=3, help="behind each median")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; goals are set for 1")
    parser.add_argument("--work", type=Path, default=_ROOT / "build/bench", help="keeps seeded data and the peers")
    parser.add_argument("--save", action="store_true", help=f"update {_RESULTS.name} and the chart in docs")
    parser.add_argument("--add", action="store_true", help="count the saved runs too, to measure in several sittings")
    parser.add_argument("--saved-peers", action="store_true", help="take the peers' saved figures, and do not run them")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join(CASES)}")
    if options.runs < 1 or not 0 < options.scale < float("inf"):
        parser.error("--runs and --scale must be above 0")
    saved = _saved()
    if (options.add or options.saved_peers) and (missing := [n for n in options.cases or CASES if n not in saved]):
        parser.error(f"{_RESULTS.name} has no figures of {missing[0]}")
    failed = False
    with Rig(options.work, options.runs, options.scale, with_peers=not options.saved_peers) as rig:
        for name in options.cases or CASES:
            earlier = saved.get(name, Sheet())
            kept = ("",) if options.add else peers.NAMES if options.saved_peers else ()
            sheet = Sheet(
                samples={figure: [*runs] for figure, runs in earlier.samples.items() if figure.startswith(kept)}
            )
            try:
                CASES[name](rig, sheet)
                if kept:
                    sheet.is_pieced = True
                    require_equal("the work behind the saved figures", earlier.work, sheet.work)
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


def _saved() -> dict[str, Sheet]:
    results = json.loads(_RESULTS.read_text()) if _RESULTS.exists() else {}
    return {name: Sheet(**fields) for name, fields in results.items()}


def _save(name: str, sheet: Sheet) -> None:
    sheets = _saved() | {name: sheet}
    _RESULTS.write_text(json.dumps({case: asdict(sheets[case]) for case in CASES if case in sheets}, indent=1) + "\n")
    _CHART.parent.mkdir(exist_ok=True)
    _CHART.write_text(draw(sheets))


if __name__ == "__main__":
    sys.exit(main())
