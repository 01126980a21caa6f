"""Run the demo's Dagster jobs in this process."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import dagster as dg

from shardferry.assets.names import RANGE_END_TAG, RANGE_START_TAG
from shardferry.errors import ShardferryError

_QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}


def run_job(
    job: dg.JobDefinition, instance: dg.DagsterInstance, config: Mapping[str, object] | None = None
) -> dg.ExecuteInProcessResult:
    """For all of its partitions, in one run."""
    keys = job.partitions_def.get_partition_keys() if job.partitions_def else None
    tags = {RANGE_START_TAG: keys[0], RANGE_END_TAG: keys[-1]} if keys else None
    run_config = {**_QUIET, "ops": {job.nodes[0].name: {"config": config}}} if config else _QUIET
    # In the main thread, Dagster would take Ctrl-C for a failure of the run. These runs are short, so let them end.
    with ThreadPoolExecutor(1, "run") as pool:
        result = pool.submit(job.execute_in_process, run_config, instance, tags=tags, raise_on_error=False).result()
    if not result.success:
        errors = [event.step_failure_data.error_display_string for event in result.get_step_failure_events()]
        raise ShardferryError(f"the job {job.name} failed: {' '.join(errors)}")
    return result


def logged(instance: dg.DagsterInstance, result: dg.ExecuteInProcessResult) -> list[str]:
    """The lines that the job itself wrote to its log."""
    entries = (entry for entry in instance.all_logs(result.run_id) if not entry.is_dagster_event)
    return [line for entry in entries for line in entry.user_message.splitlines()]
