"""Keep the check results that Dagster shows equal to those in the control store.

Dagster shows a check's newest record, whichever partition it is of. It hides a result at the asset's next
materialization, and any run that merely plans the check replaces it. So after each of those the results are recorded
again. The newest record of `verify` is kept one without a partition, which sums up the whole table.
"""

import uuid
from collections.abc import Collection
from functools import cache

import dagster as dg

from shardferry.assets import check_results as results
from shardferry.assets import dagster_private as private
from shardferry.assets.check_results import LAG, REVISION, STATE, VERIFY, Result
from shardferry.assets.events import in_time
from shardferry.assets.names import Names
from shardferry.assets.targets import Tables, TargetView, source_views
from shardferry.assets.verify_results import (
    NOT_VERIFIED,
    PartitionVerdicts,
    by_partition,
    has_passed,
    partition_verdict,
    table_verdict,
)
from shardferry.planning.move import Move
from shardferry.verify import stored_verdicts


class CheckSync:
    """One round of recording, for some of a workflow's tables."""

    def __init__(self, instance: dg.DagsterInstance, names: Names, move: Move, tables: Tables) -> None:
        self._instance, self._names, self._move, self._tables = instance, names, move, tables
        self._run = cache(instance.get_run_by_id)
        # A partition's new verdict needs a run to be stored under, though `shardferry verify` had none.
        self._spare_run_id = str(uuid.uuid4())

    def sync_tables(self, chosen: Collection[str]) -> None:
        """`chosen` are names on the target. Failures go first, and what there is no time for waits."""
        tables = [table for name in chosen if (table := self._tables.get(name))]
        if not tables:
            return
        stored = stored_verdicts(self._move, (member for table in tables for member in table.members))
        verdicts = {table.name: by_partition(table, stored) for table in tables}
        wanted: dict[dg.AssetCheckKey, tuple[TargetView, Result]] = {}
        for table in tables:
            asset = self._names.table(table.name)
            wanted[dg.AssetCheckKey(asset, STATE)] = table, results.table_state(table, self._names)
            if table.partitions:
                wanted[dg.AssetCheckKey(asset, VERIFY)] = table, table_verdict(table, verdicts[table.name])
        shown = private.latest_checks(self._instance, [*wanted])
        targets = private.latest_materializations(self._instance, {key.asset_key for key in wanted})
        due = [
            key
            for key, (table, result) in wanted.items()
            if not self._is_current(shown.get(key), result, targets.get(key.asset_key))
            if key.name == STATE or verdicts[table.name] or self._has_stale_verdict(shown.get(key))
        ]
        for key in in_time(sorted(due, key=lambda key: wanted[key][1].severity is None)):
            table, result = wanted[key]
            if key.name == VERIFY:
                self._sync_partitions(key, table, verdicts[table.name])
            self.record(key, result, targets.get(key.asset_key))

    def sync_stream(self, *, with_lag: bool = False) -> None:
        """The lag check has a sensor of its own. A run asks for it too, since its materializations hide the result."""
        stream, tables = self._names.stream, source_views(self._tables)
        key, target = dg.AssetCheckKey(stream, STATE), private.latest_materialization(self._instance, stream)
        result = results.workflow_state(self._move, tables, self._names)
        if not self._is_current(private.latest_checks(self._instance, [key]).get(key), result, target):
            self.record(key, result, target)
        if with_lag and self._move.workflow.max_lag_seconds is not None:
            self.record(dg.AssetCheckKey(stream, LAG), results.lag_result(self._move, tables), target)

    def record(self, key: dg.AssetCheckKey, result: Result, target: private.Materialization | None) -> None:
        self._instance.report_runless_asset_event(result.evaluation(self._names, key, target))

    def _is_current(
        self, shown: private.CheckRecord | None, result: Result, target: private.Materialization | None
    ) -> bool:
        if shown is None:
            return False
        if shown.status.name == "PLANNED":
            # A copy can take hours before its checks run, and must not hide meanwhile that it is paused or blocked.
            return self._is_running(shown.run_id) and (shown.key.name == VERIFY or result.severity is None)
        evaluation = shown.evaluation
        if evaluation is None or (revision := evaluation.metadata.get(REVISION)) is None:
            return self._is_running(shown.run_id)
        named = evaluation.target_materialization_data
        return revision.value == result.revision and (named and named.storage_id) == (target and target.storage_id)

    def _has_stale_verdict(self, shown: private.CheckRecord | None) -> bool:
        """For a table that is not verified: whether Dagster shows a failed run's plan, or an earlier copy's verdict."""
        if shown is None:
            return False
        return self._has_failed(shown.run_id) if shown.status.name == "PLANNED" else True

    def _sync_partitions(self, key: dg.AssetCheckKey, table: TargetView, verdicts: PartitionVerdicts) -> None:
        shown = private.check_partitions(self._instance, key)
        for view in table.partitions:
            verdict, info = verdicts.get(view.stream), shown.get(view.stream.key)
            status, run_id = (info.latest_execution_status.name, info.latest_planned_run_id) if info else (None, None)
            if status == "PLANNED" and run_id:
                if self._is_running(run_id) or not (verdict or self._has_failed(run_id)):
                    continue
            elif verdict is None:
                if not (info and info.is_current and status == "SUCCEEDED"):
                    continue
                run_id = None
            elif status != ("SUCCEEDED" if has_passed(verdict) else "FAILED"):
                run_id = None
            elif has_passed(verdict):
                # A lake's next change hides a pass. The table's result still has it, and that costs far fewer events.
                continue
            result = partition_verdict(table, verdict) if verdict else NOT_VERIFIED
            target = private.latest_materialization(self._instance, key.asset_key, view.stream.key)
            evaluation = result.evaluation(self._names, key, target, view.stream.key)
            private.report_check_in_run(self._instance, evaluation, run_id or self._spare_run_id)

    def _is_running(self, run_id: str) -> bool:
        run = self._run(run_id) if run_id else None
        return run is not None and not run.is_finished

    def _has_failed(self, run_id: str) -> bool:
        run = self._run(run_id)
        return run is not None and run.is_failure
