"""Everything that shardferry needs of Dagster and that has no public API. Check it before raising Dagster's pin.

No other module imports a private Dagster name, and a test keeps it so.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType
from dagster._core.definitions.partitions.subset import DefaultPartitionsSubset
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus, PartitionBackfill
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecord, AssetCheckPartitionInfo
from dagster._core.storage.runs.sql_run_storage import SqlRunStorage
from dagster._core.utils import make_new_backfill_id
from dagster.components.utils.translation import TranslationFn, TranslationFnResolver

__all__ = ["TranslationFn", "TranslationFnResolver", "make_new_backfill_id"]

AssetJob = UnresolvedAssetJobDefinition
Backfill = PartitionBackfill
BackfillStatus = BulkActionStatus
CheckRecord = AssetCheckExecutionRecord
Materialization = AssetCheckEvaluationTargetMaterializationData
# `python -m` on this is `dagster-daemon`, which need not be on the PATH.
DAEMON_MODULE = "dagster._daemon"


def instance_id(instance: dg.DagsterInstance) -> str:
    """The id of Dagster's run database, or "" for a storage that has none."""
    storage = instance.run_storage
    return storage.get_run_storage_id() if isinstance(storage, SqlRunStorage) else ""


def unfinished_backfills(instance: dg.DagsterInstance) -> list[Backfill]:
    return list(instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])))


def event_log_end(instance: dg.DagsterInstance) -> int:
    return instance.event_log_storage.get_maximum_record_id() or 0


def add_launched_backfill(
    instance: dg.DagsterInstance,
    id: str,
    partitions: Mapping[dg.AssetKey, Sequence[str]],
    *,
    tags: Mapping[str, str],
    title: str,
    at: float,
    storage_id: int,
) -> None:
    """Store a backfill whose runs all exist, so that the daemon only follows them, from `storage_id` in the log on."""
    by_asset: dict[dg.AssetKey, Any] = {key: DefaultPartitionsSubset(set(keys)) for key, keys in partitions.items()}
    subset = AssetGraphSubset.create_empty_subset()._replace(partitions_subsets_by_asset_key=by_asset)
    backfill = PartitionBackfill.from_asset_graph_subset(id, at, tags, instance, subset, title, None, None)
    data = backfill.asset_backfill_data.replace_requested_subset(subset)
    data = data.with_requested_runs_for_target_roots(True).with_latest_storage_id(storage_id)
    instance.add_backfill(backfill._replace(asset_backfill_data=data))


def cancel_backfill(instance: dg.DagsterInstance, backfill: Backfill, description: str) -> None:
    """For one whose runs have all succeeded. The partitions that they skipped no longer count as failed."""
    data = backfill.asset_backfill_data
    # The daemon ends one that is CANCELING, once it has counted its materializations.
    instance.update_backfill(
        backfill._replace(
            status=BulkActionStatus.CANCELING,
            description=description,
            asset_backfill_data=data and data.with_failed_and_downstream_subset(AssetGraphSubset.create_empty_subset()),
        )
    )


def run_limits(instance: dg.DagsterInstance) -> tuple[int | None, Sequence[Mapping[str, Any]]]:
    """The queue's `max_concurrent_runs`, if it has one, and its `tag_concurrency_limits`."""
    queue = instance.get_concurrency_config().run_queue_config
    if queue is None:
        return None, ()
    return queue.max_concurrent_runs if queue.max_concurrent_runs >= 0 else None, queue.tag_concurrency_limits or ()


def pool_limit(instance: dg.DagsterInstance, pool: str) -> int | None:
    storage = instance.event_log_storage
    limits = storage.get_pool_limits() if storage.supports_global_concurrency_limits else ()
    own = next((each.limit for each in limits if each.name == pool and not each.from_default), None)
    return instance.get_concurrency_config().pool_config.default_pool_limit if own is None else own


def latest_materialization(
    instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None = None
) -> Materialization | None:
    """Dagster shows a check's result as current only if it names the last materialization of its asset or partition."""
    wanted = dg.AssetRecordsFilter(key, [partition] if partition else None)
    return next(map(_target, instance.fetch_materializations(wanted, 1).records), None)


def latest_materializations(
    instance: dg.DagsterInstance, keys: Collection[dg.AssetKey]
) -> dict[dg.AssetKey, Materialization]:
    entries = (record.asset_entry for record in (instance.get_asset_records([*keys]) if keys else ()))
    return {entry.asset_key: _target(last) for entry in entries if (last := entry.last_materialization_record)}


def _target(record: dg.EventLogRecord) -> Materialization:
    return Materialization(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)


def latest_checks(
    instance: dg.DagsterInstance, keys: Sequence[dg.AssetCheckKey]
) -> Mapping[dg.AssetCheckKey, CheckRecord]:
    """The record that an asset's Overview shows for each check: the newest, of whichever partition, planned or done."""
    return instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)


def check_partitions(instance: dg.DagsterInstance, key: dg.AssetCheckKey) -> dict[str, AssetCheckPartitionInfo]:
    infos = instance.event_log_storage.get_asset_check_partition_info([key])
    return {info.partition_key: info for info in infos if info.partition_key is not None}


def report_check_in_run(instance: dg.DagsterInstance, evaluation: dg.AssetCheckEvaluation, run_id: str) -> None:
    """Store a partition's result under a run's id, replacing that run's. Dagster takes only one runless result."""
    kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
    instance.report_dagster_event(dg.DagsterEvent(kind, job_name="", event_specific_data=evaluation), run_id)


def as_planned(key: str, compute: Callable[[], str]) -> str:
    """In a code server, `compute()`. In a run, which loads the definitions anew, what its code server computed."""
    context = DefinitionsLoadContext.get()
    is_planned = context.load_type == DefinitionsLoadType.RECONSTRUCTION and key in context.reconstruction_metadata
    value = str(context.reconstruction_metadata[key]) if is_planned else compute()
    context.add_to_pending_reconstruction_metadata(key, value)
    return value
