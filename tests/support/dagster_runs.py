"""A Cluster's workflow on a real Dagster instance, with runs, ticks and partition statuses read back from it."""

import asyncio

import dagster as dg
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.loader import LoadingContextForTest
from dagster._core.storage.partition_status_cache import get_and_update_asset_status_cache_value

from shardferry.pipelines import build_definitions
from shardferry.planning.discovery import discover

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# From 2 shards to 4 on one vindex.
SPLIT = ["-80_to_-40", "-80_to_40-80", "80-_to_80-c0", "80-_to_c0-"]


def range_tags(first, last):
    return {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}


def fill(cluster, table, count=40):
    cluster.each_source(f"CREATE TABLE `{table}` (id BIGINT PRIMARY KEY, n INT NOT NULL)")
    cluster.insert(table, [(i, i) for i in range(1, count + 1)])


class Project:
    """A Cluster's Dagster definitions, whose jobs and ticks run in this process."""

    def __init__(self, cluster, instance, *, discovers=True):
        self.cluster, self.instance, self._cursors = cluster, instance, {}
        self.load(discovers=discovers)

    def discover(self):
        with self.cluster.move() as move:
            discover(move)

    def load(self, *, discovers=True):
        if discovers:
            self.discover()
        self.defs = build_definitions(self.cluster.path)
        self.repository = self.defs.get_repository_def()

    def run(self, name, config=None, *, op=None, tables=None, partition=None, tags=None, succeeds=True):
        """Runs the job `move_<name>`, for all partitions unless told otherwise."""
        job = self.repository.get_job(f"move_{name}")
        if job.partitions_def and not partition and not tags:
            keys = job.partitions_def.get_partition_keys()
            tags = range_tags(keys[0], keys[-1])
        ops = {"ops": {op or job.nodes[0].name: {"config": config}}} if config else {}
        result = job.execute_in_process(
            QUIET | ops,
            self.instance,
            partition_key=partition,
            tags=tags,
            asset_selection=tables and [dg.AssetKey(["move", table]) for table in tables],
            raise_on_error=False,
        )
        assert result.success == succeeds, failure(result)
        return result

    def execute(self, request, *, succeeds=True):
        """Runs what the sensor asked for."""
        [(op, entry)] = request.run_config["ops"].items()
        return self.run("copy", entry["config"], op=op, succeeds=succeeds)

    def sense(self):
        """One tick, which sees the source as it is now."""
        self.discover()
        with dg.build_sensor_context(self.instance, repository_def=self.repository) as context:
            return self.repository.get_sensor_def("move_sensor").evaluate_tick(context)

    def tick(self, name, *, is_first=False):
        """One tick of the sensor `move_<name>`, whose events and cursor are kept as the daemon keeps them."""
        cursor = None if is_first else self._cursors.get(name)
        with dg.build_sensor_context(self.instance, cursor, repository_def=self.repository) as context:
            result = self.repository.get_sensor_def(f"move_{name}").evaluate_tick(context)
        self._cursors[name] = result.cursor
        for event in result.asset_events:
            self.instance.report_runless_asset_event(event)
        return result

    def schedule(self, name="schedule"):
        with dg.build_schedule_context(self.instance, repository_def=self.repository) as context:
            return self.repository.get_schedule_def(f"move_{name}").evaluate_tick(context)

    def leave_run(self, name, status, tags=None):
        """A run that nothing executes."""
        job = self.repository.get_job(f"move_{name}")
        return self.instance.create_run_for_job(job, status=status, tags={**job.run_tags, **(tags or {})})

    def statuses(self, asset):
        """What the UI shows for each partition that is not missing."""
        key = dg.AssetKey(["move", asset])
        partitions = self.repository.asset_graph.get(key).partitions_def
        with partition_loading_context(dynamic_partitions_store=self.instance):
            cached = get_and_update_asset_status_cache_value(self.instance, key, partitions)
        if cached is None:
            return {}
        subsets = {
            "materialized": cached.deserialize_materialized_partition_subsets(partitions),
            "failed": cached.deserialize_failed_partition_subsets(partitions),
        }
        return {key: status for status, subset in subsets.items() for key in subset.get_partition_keys()}

    def materializations(self, asset):
        """(partition, metadata) for each, oldest first."""
        records = self.instance.fetch_materializations(dg.AssetKey(["move", asset]), 1000, ascending=True).records
        made = [record.asset_materialization for record in records]
        return [(each.partition, {name: value.value for name, value in each.metadata.items()}) for each in made]

    def checks(self, asset):
        """The latest evaluation of each partition's check."""
        key = dg.AssetCheckKey(dg.AssetKey(["move", asset]), "verify")
        history = self.instance.event_log_storage.get_asset_check_execution_history(key, 1000)
        return {
            each.partition: each.evaluation
            for each in reversed(history)
            if each.partition and each.status.name != "PLANNED"
        }

    def shown_check(self, asset, name):
        """The evaluation that the asset's Overview shows, if any."""
        key, context = dg.AssetCheckKey(dg.AssetKey(["move", asset]), name), LoadingContextForTest(self.instance)
        record = self.instance.event_log_storage.get_latest_asset_check_execution_by_key([key]).get(key)
        is_shown = (
            record and record.status.name != "PLANNED" and asyncio.run(record.targets_latest_materialization(context))
        )
        return record.evaluation if is_shown else None

    def said(self, result):
        return "\n".join(entry.user_message for entry in self.instance.all_logs(result.run_id))

    def metadata(self, asset):
        return dict(self.materializations(asset))


def failure(result):
    return " ".join(event.step_failure_data.error.to_string() for event in result.get_step_failure_events())


def asked(tick):
    """The partitions by table that a sensor's tick wants copied."""
    [request] = tick.run_requests
    return request.run_config["ops"]["move_copy_op"]["config"]["partitions"]
