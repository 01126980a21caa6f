"""Definitions for every workflow of a config."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import dagster as dg
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType

from shardferry.assets.checks import verify_checks
from shardferry.assets.lag import lag_check
from shardferry.assets.names import Names
from shardferry.assets.outline import Outline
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
from shardferry.resources import ConfigResource, ConnectionsResource, ControlStoreResource, LakeIOManager
from shardferry.state import ControlStore
from shardferry.state.stamps import new_stamp, store_of
from shardferry.workflow.catalog import Catalog
from shardferry.workflow.move import Move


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
                catalog.workflow.name, prefix, catalog.workflow.source.traits.has_schemas, stamps[catalog.workflow.name]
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
    workflow, outline = catalog.workflow, _outline(names, catalog)
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [snapshot_assets(names, catalog, g) for g in outline.groups]
    jobs = [
        asset_job(names, f"snapshot{group.suffix}", [*map(names.table, group.tables)], "Finish the tables' copies.")
        for group in outline.groups
    ]
    verify = verify_job(names)
    plain_jobs, schedules = [copy_job(names), verify, *control_jobs(names), *cutover_jobs(names, workflow)], []
    checks = [verify_checks(names, group) for group in outline.groups]
    sensors = [table_sensor(names, connections, outline, digest_of(config, catalog, store_of(names.store_stamp or "")))]
    resources: dict[str, object] = {names.resource: connections}
    if workflow.verify_schedule:
        schedules.append(verify_schedule(names, connections, workflow.verify_schedule, outline, verify))
    if workflow.target.kind == "lake":
        resources[names.io_manager] = LakeIOManager(workflow=workflow.name, config=connections.config)
        plain_jobs.append(compact := compact_job(names))
        schedules.append(compact_schedule(names, connections, outline, compact))
    if workflow.mode == "snapshot":
        plain_jobs.append(refresh := refresh_job(names))
        if workflow.schedule:
            schedules.append(refresh_schedule(names, connections, workflow.schedule, outline, refresh))
    elif outline.streams:
        assets += stream_assets(names, catalog, outline)
        jobs.append(stream := asset_job(names, "stream", [names.stream], "Catch the copied tables up."))
        if workflow.schedule:
            schedules.append(stream_schedule(names, connections, workflow.schedule, outline, stream))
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


def _outline(names: Names, catalog: Catalog) -> Outline:
    """A run loads the definitions anew, and must get the assets that it was planned with, whatever came since."""
    context, key = DefinitionsLoadContext.get(), f"shardferry/{names.base}"
    if context.load_type == DefinitionsLoadType.RECONSTRUCTION and key in context.reconstruction_metadata:
        outline = Outline.from_json(context.reconstruction_metadata[key])
    else:
        outline = Outline.of(catalog)
    context.add_to_pending_reconstruction_metadata(key, outline.to_json())
    return outline


def _stamp(names: Names, store: ControlStore) -> str:
    """A run gets the stamp of the code server that planned it, and makes none in the store that it is to doubt."""
    context, key = DefinitionsLoadContext.get(), f"shardferry_store/{names.base}"
    if context.load_type == DefinitionsLoadType.RECONSTRUCTION and key in context.reconstruction_metadata:
        stamp = str(context.reconstruction_metadata[key])
    else:
        stamp = new_stamp(store)
    context.add_to_pending_reconstruction_metadata(key, stamp)
    return stamp
