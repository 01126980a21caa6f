"""Everything that shardferry needs of Dagster and that has no public API. Check it before raising Dagster's pin.

No other module imports a private Dagster name, and a test keeps it so.
"""

from collections.abc import Callable

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus, PartitionBackfill
from dagster._core.storage.runs.sql_run_storage import SqlRunStorage

AssetJob = UnresolvedAssetJobDefinition
Backfill = PartitionBackfill
# `python -m` on this is `dagster-daemon`, which need not be on the PATH.
DAEMON_MODULE = "dagster._daemon"


def instance_id(instance: dg.DagsterInstance) -> str:
    """The id of Dagster's run database, or "" for a storage that has none."""
    storage = instance.run_storage
    return storage.get_run_storage_id() if isinstance(storage, SqlRunStorage) else ""


def unfinished_backfills(instance: dg.DagsterInstance) -> list[Backfill]:
    return list(instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])))


def latest_materialization(
    instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None = None
) -> AssetCheckEvaluationTargetMaterializationData | None:
    """Dagster shows a check's result as current only if it names the last materialization of its asset or partition."""
    wanted = dg.AssetRecordsFilter(key, [partition] if partition else None)
    for record in instance.fetch_materializations(wanted, 1).records:
        return AssetCheckEvaluationTargetMaterializationData(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
    return None


def as_planned(key: str, compute: Callable[[], str]) -> str:
    """In a code server, `compute()`. In a run, which loads the definitions anew, what its code server computed."""
    context = DefinitionsLoadContext.get()
    is_planned = context.load_type == DefinitionsLoadType.RECONSTRUCTION and key in context.reconstruction_metadata
    value = str(context.reconstruction_metadata[key]) if is_planned else compute()
    context.add_to_pending_reconstruction_metadata(key, value)
    return value
