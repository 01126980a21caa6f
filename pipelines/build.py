"""Definitions for every workflow of a config."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import dagster as dg
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType

from shardferry.assets.checks import verify_checks
from shardferry.assets.lag import lag_check
from shardferry.assets.layout import AssetLayout
from shardferry.assets.names import Names
from shardferry.assets.snapshot import snapshot_assets
from shardferry.assets.stream import stream_assets
from shardferry.config import Config, load_config
from shardferry.errors import ConfigError
from shardferry.pipelines.controls import control_jobs
from shardferry.pipelines.cutover import cutover_jobs
from shardferry.pipelines.jobs import asset_job, copy_job, refresh_job
from shardferry.pipelines.lag import lag_sensor
from shardferry.pipelines.reloading import digest_of
from shardferry.pipelines.schedules import refresh_schedule, stream_schedule
from shardferry.pipelines.sensor import table_sensor
from shardferry.pipelines.upkeep import compact_job, compact_schedule, verify_job, verify_schedule
from shardferry.planning.catalog import Catalog
from shardferry.planning.move import Move
from shardferry.resources import ConfigResource, ConnectionsResource, ControlStoreResource, LakeIOManager
from shardferry.state import ControlStore
from shardferry.state.stamps import new_stamp, store_of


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
    with store.open() as opened:
        catalogs = [Move(workflow, opened).catalog() for workflow in loaded.workflows.values()]
        stamps = {name: _stamp(Names(name, prefix), opened) for name in loaded.workflows}
    parts = [
        _workflow_definitions(
            Names(
                catalog.workflow.name,
                prefix,
                catalog.workflow.source.capabilities.has_schemas,
                stamps[catalog.workflow.name],
            ),
            loaded,
            catalog,
            ConnectionsResource(workflow=catalog.workflow.name, config=resource, store=store),
        )
        for catalog in catalogs
    ]
    return dg.Definitions.merge(dg.Definitions(), dg.Definitions(), *parts)


def _workflow_definitions(
    names: Names, config: Config, catalog: Catalog, connections: ConnectionsResource
) -> dg.Definitions:
    workflow, layout = catalog.workflow, _outline(names, catalog)
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [snapshot_assets(names, catalog, g) for g in layout.groups]
    jobs = [
        asset_job(names, f"snapshot{group.suffix}", [*map(names.table, group.tables)], "Finish the tables' copies.")
        for group in layout.groups
    ]
    verify = verify_job(names)
    plain_jobs, schedules = [copy_job(names), verify, *control_jobs(names), *cutover_jobs(names, workflow)], []
    checks = [verify_checks(names, group) for group in layout.groups]
    sensors = [table_sensor(names, connections, layout, digest_of(config, catalog, store_of(names.store_stamp or "")))]
    resources: dict[str, object] = {names.resource: connections}
    if workflow.verify_schedule:
        schedules.append(verify_schedule(names, connections, workflow.verify_schedule, layout, verify))
    if workflow.target.capabilities.feeds_assets:
        resources[names.io_manager] = LakeIOManager(workflow=workflow.name, config=connections.config)
    if workflow.target.capabilities.needs_compaction:
        plain_jobs.append(compact := compact_job(names))
        schedules.append(compact_schedule(names, connections, layout, compact))
    if workflow.mode == "snapshot":
        plain_jobs.append(refresh := refresh_job(names))
        if workflow.schedule:
            schedules.append(refresh_schedule(names, connections, workflow.schedule, layout, refresh))
    elif layout.streams:
        assets += stream_assets(names, catalog, layout)
        jobs.append(stream := asset_job(names, "stream", [names.stream], "Catch the copied tables up."))
        if workflow.schedule:
            schedules.append(stream_schedule(names, connections, workflow.schedule, layout, stream))
        if workflow.max_lag_seconds is not None:
            checks.append(lag_check(names, workflow.max_lag_seconds))
            sensors.append(lag_sensor(names, connections))
    return dg.Definitions(
        assets=assets,
        asset_checks=checks,
        jobs=[*jobs, *plain_jobs],
        schedules=schedules,
        sensors=sensors,
        resources=resources,
    )


def _outline(names: Names, catalog: Catalog) -> AssetLayout:
    """A run loads the definitions anew, and must get the assets that it was planned with, whatever came since."""
    context, key = DefinitionsLoadContext.get(), f"shardferry/{names.base}"
    if context.load_type == DefinitionsLoadType.RECONSTRUCTION and key in context.reconstruction_metadata:
        layout = AssetLayout.from_json(context.reconstruction_metadata[key])
    else:
        layout = AssetLayout.of(catalog)
    context.add_to_pending_reconstruction_metadata(key, layout.to_json())
    return layout


def _stamp(names: Names, store: ControlStore) -> str:
    """A run gets the stamp of the code server that planned it, and makes none in the store that it is to doubt."""
    context, key = DefinitionsLoadContext.get(), f"shardferry_store/{names.base}"
    if context.load_type == DefinitionsLoadType.RECONSTRUCTION and key in context.reconstruction_metadata:
        stamp = str(context.reconstruction_metadata[key])
    else:
        stamp = new_stamp(store)
    context.add_to_pending_reconstruction_metadata(key, stamp)
    return stamp
