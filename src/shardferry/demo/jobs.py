"""Run the demo's Dagster jobs in this process."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import dagster as dg

from shardferry.assets.names import RANGE_END_TAG, RANGE_START_TAG
from shardferry.errors import ShardferryError

_QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}


@dataclass(frozen=True)
class Jobs:
    """The demo's Dagster jobs, and the instance that records their runs."""

    definitions: dg.Definitions
    instance: dg.DagsterInstance

    def run(self, name: str, config: Mapping[str, object] | None = None) -> dg.ExecuteInProcessResult:
        """Run a job for all of its partitions, in one run."""
        job = self.definitions.resolve_job_def(name)
        keys = job.partitions_def.get_partition_keys() if job.partitions_def else None
        tags = {RANGE_START_TAG: keys[0], RANGE_END_TAG: keys[-1]} if keys else None
        run_config = {**_QUIET, "ops": {job.nodes[0].name: {"config": config}}} if config else _QUIET
        # In the main thread, Dagster would take Ctrl-C for a failure of the run. These runs are short, so let them end.
        with ThreadPoolExecutor(1, "run") as pool:
            future = pool.submit(job.execute_in_process, run_config, self.instance, tags=tags, raise_on_error=False)
            result = future.result()
        if not result.success:
            errors = [event.step_failure_data.error_display_string for event in result.get_step_failure_events()]
            raise ShardferryError(f"the job {name} failed: {' '.join(errors)}")
        return result

    def log_of_run(self, name: str, config: Mapping[str, object] | None = None) -> list[str]:
        """Run a job, and return the lines that the job itself wrote to its log."""
        entries = self.instance.all_logs(self.run(name, config).run_id)
        return [line for entry in entries if not entry.is_dagster_event for line in entry.user_message.splitlines()]
