"""Definitions for every workflow of a config."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from shardferry.assets.checks import verify_checks
from shardferry.assets.dagster_private import AssetJob, as_planned
from shardferry.assets.layout import AssetLayout
from shardferry.assets.names import Names
from shardferry.assets.snapshot import snapshot_assets
from shardferry.assets.stream import stream_assets
from shardferry.config import Config, load_config
from shardferry.errors import ConfigError
from shardferry.pipelines.controls import control_jobs, cutover_jobs
from shardferry.pipelines.jobs import asset_job, data_jobs
from shardferry.pipelines.lag import lag_check, lag_sensor
from shardferry.pipelines.reloading import digest_of
from shardferry.pipelines.schedules import schedules_for
from shardferry.pipelines.sensor import table_sensor
from shardferry.planning.move import Move
from shardferry.resources import ConfigResource, ConnectionsResource, ControlStoreResource, LakeIOManager
from shardferry.state import ControlStore
from shardferry.state.identity import new_receipt, store_of


def build_definitions(
    config: str | os.PathLike[str] | Config | None = None, *, key_prefix: str | Sequence[str] = ()
) -> dg.Definitions:
    """The assets, jobs, schedules, sensors and resources of every workflow, ready for `Definitions.merge`.

    `config` is a loaded Config or a path; None finds one as the command line does. `key_prefix` goes before each
    asset key and name. It uses the control store, and no source or target.
    """
    prefix = tuple(key_prefix.split("/") if key_prefix and isinstance(key_prefix, str) else key_prefix or ())
    if not all(re.fullmatch(r"[A-Za-z0-9_-]+", part) for part in prefix):
        raise ConfigError(f"{key_prefix!r} cannot be a key prefix", remedy="Use ASCII letters, digits, _ and -.")
    if isinstance(config, Config):
        loaded, resource = config, ConfigResource.holding(config)
    else:
        loaded = load_config(None if config is None else Path(config))
        resource = ConfigResource(path=str(loaded.path))
    store = ControlStoreResource(config=resource)
    connections = [ConnectionsResource(workflow=name, config=resource, store=store) for name in loaded.workflows]
    with store.open() as opened:
        parts = [_workflow_definitions(loaded, prefix, opened, each) for each in connections]
    # `merge` takes at least two.
    return dg.Definitions.merge(dg.Definitions(), dg.Definitions(), *parts)


def _workflow_definitions(
    config: Config, prefix: tuple[str, ...], store: ControlStore, connections: ConnectionsResource
) -> dg.Definitions:
    workflow = config.workflow(connections.workflow)
    catalog, base = Move(workflow, store).catalog(), Names(workflow.name, prefix).base
    # A run must not make a receipt of its own: it tests its control store for the code server's.
    receipt = as_planned(f"shardferry_store/{base}", lambda: new_receipt(store))
    # A run keeps the assets that it was planned with, though tables may have come or gone since.
    layout = AssetLayout.from_json(as_planned(f"shardferry/{base}", lambda: AssetLayout.of(catalog).to_json()))
    names = Names(workflow.name, prefix, workflow.source.capabilities.has_schemas, receipt)
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [snapshot_assets(names, catalog, g) for g in layout.groups]
    jobs: list[AssetJob | dg.JobDefinition] = [
        asset_job(names, f"snapshot{group.suffix}", [*map(names.table, group.tables)], "Finish the tables' copies.")
        for group in layout.groups
    ]
    jobs += [*data_jobs(names, workflow), *control_jobs(names), *cutover_jobs(names, workflow)]
    checks = [verify_checks(names, group) for group in layout.groups]
    sensors = [table_sensor(names, connections, layout, digest_of(config, catalog, store_of(receipt)))]
    resources: dict[str, object] = {names.resource: connections}
    if workflow.target.capabilities.feeds_assets:
        resources[names.io_manager] = LakeIOManager(workflow=workflow.name, config=connections.config)
    if workflow.mode == "stream" and layout.streams:
        assets += stream_assets(names, catalog, layout)
        jobs.append(asset_job(names, "stream", [names.stream], "Catch the copied tables up."))
        if workflow.max_lag_seconds is not None:
            checks.append(lag_check(names, workflow.max_lag_seconds))
            sensors.append(lag_sensor(names, connections))
    schedules = [*schedules_for(jobs, names, connections, layout, workflow)]
    return dg.Definitions(
        assets=assets, asset_checks=checks, jobs=jobs, schedules=schedules, sensors=sensors, resources=resources
    )
