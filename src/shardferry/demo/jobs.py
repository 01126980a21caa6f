"""Run a demo's Dagster jobs in this process, and say what they did."""

import textwrap
import time
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import dagster as dg

from shardferry.assets.names import RANGE_END_TAG, RANGE_START_TAG
from shardferry.errors import ShardferryError

_QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
say = partial(print, flush=True)


@dataclass(frozen=True)
class Jobs:
    """The demo's Dagster jobs, and the instance that records their runs."""

    definitions: dg.Definitions
    instance: dg.DagsterInstance

    def run(self, name: str, config: Mapping[str, object] | None = None) -> dg.ExecuteInProcessResult:
        """Run a job for all of its partitions, in one run."""
        # Dagster warns of a beta parameter that it passes itself, when it copies a sensor.
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            job = self.definitions.resolve_job_def(name)
        keys = job.partitions_def.get_partition_keys() if job.partitions_def else None
        tags = {RANGE_START_TAG: keys[0], RANGE_END_TAG: keys[-1]} if keys else None
        run_config = {**_QUIET, "ops": {job.nodes[0].name: {"config": config}}} if config else _QUIET
        # In the main thread, Dagster would take Ctrl-C for a failure of the run. These runs are short, so let them end.
        with ThreadPoolExecutor(1, "run") as pool:
            # Start the thread with no work: the pool does not wait for one whose start is interrupted.
            pool.submit(lambda: None).result()
            future = pool.submit(job.execute_in_process, run_config, self.instance, tags=tags, raise_on_error=False)
            result = future.result()
        if not result.success:
            errors = [event.step_failure_data.error_display_string for event in result.get_step_failure_events()]
            raise ShardferryError(f"the job {name} failed: {' '.join(errors)}")
        return result

    def run_and_show_log(self, name: str, config: Mapping[str, object] | None = None) -> None:
        for entry in self.instance.all_logs(self.run(name, config).run_id):
            if not entry.is_dagster_event:
                say(textwrap.indent(entry.user_message, "  "))

    def move_rows(self, name: str) -> None:
        began = time.monotonic()
        made = [event.materialization for event in self.run(name).get_asset_materialization_events()]
        # A lake's catch-up also announces the tables that it changed, and those events count no rows.
        counts = [each.metadata["rows"].value for each in made if "rows" in each.metadata]
        rows = sum(count for count in counts if isinstance(count, int))
        say(f"  {name:<17} {len(counts):>2} partitions, {rows:>6,} rows, {time.monotonic() - began:.1f} s")
