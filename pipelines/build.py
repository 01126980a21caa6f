"""Definitions for every workflow of a config."""

import json
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import dagster as dg

from shardferry.assets.checks import lag_check, table_state_checks, verify_checks, workflow_state_check
from shardferry.assets.dagster_private import AssetJob, as_planned
from shardferry.assets.filters import prefilled_filters
from shardferry.assets.layout import AssetLayout
from shardferry.assets.names import AssetKind, Names
from shardferry.assets.snapshot import snapshot_assets
from shardferry.assets.status import status_spec
from shardferry.assets.stream import stream_assets
from shardferry.config import Config, Workflow, load_config
from shardferry.errors import ConfigError, TransientError
from shardferry.pipelines.controls import control_jobs, cutover_jobs
from shardferry.pipelines.jobs import asset_job, data_jobs
from shardferry.pipelines.lag import lag_sensor
from shardferry.pipelines.reloading import digest_of
from shardferry.pipelines.schedules import schedules_for
from shardferry.pipelines.sensor import table_sensor
from shardferry.pipelines.span_jobs import span_jobs
from shardferry.pipelines.status_sensor import status_sensor
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.planning.move import Move
from shardferry.planning.presumed import with_named_tables
from shardferry.resources import ConfigResource, ConnectionsResource, ControlStoreResource, LakeIOManager
from shardferry.state.identity import new_receipt, store_of

_log = logging.getLogger(__name__)
_Config = str | os.PathLike[str] | Config | None


def build_definitions(config: _Config = None, *, key_prefix: str | Sequence[str] = ()) -> dg.Definitions:
    """The assets, jobs, schedules, sensors and resources of every workflow, ready for `Definitions.merge`.

    `config` is a loaded Config or a path; None finds one as the command line does. `key_prefix` goes before each
    asset key and name. It uses the control store, and no source or target.
    """
    return definitions_for(config, key_prefix, None, {})


def definitions_for(
    config: _Config,
    key_prefix: str | Sequence[str],
    translate: Callable[[Workflow, AssetKind, str | None, dg.AssetSpec], dg.AssetSpec] | None,
    pools: Mapping[str, str | None],
) -> dg.Definitions:
    prefix = tuple(key_prefix.split("/") if key_prefix and isinstance(key_prefix, str) else key_prefix or ())
    if not all(re.fullmatch(r"[A-Za-z0-9_-]+", part) for part in prefix):
        raise ConfigError(f"{key_prefix!r} cannot be a key prefix", remedy="Use ASCII letters, digits, _ and -.")
    if isinstance(config, Config):
        loaded, resource = config, ConfigResource.holding(config)
    else:
        loaded = load_config(None if config is None else Path(config))
        resource = ConfigResource(path=str(loaded.path))
    store, parts = ControlStoreResource(config=resource), []
    for catalog, receipt in _read_store(store, loaded, prefix):
        workflow, layout = catalog.workflow, _planned_layout(catalog, prefix)
        names = Names(
            workflow.name,
            prefix,
            workflow.source.capabilities.has_schemas,
            receipt,
            has_status_table=f"{workflow.name}_status" in layout.tables,
            has_status_workflow=f"{workflow.name}_status" in loaded.workflows,
            translator=translate and partial(translate, workflow),
            pools=pools,
        )
        connections = ConnectionsResource(workflow=workflow.name, config=resource, store=store)
        parts.append(_workflow_definitions(loaded, catalog, layout, names, connections))
    # `merge` takes at least two.
    return dg.Definitions.merge(dg.Definitions(), dg.Definitions(), *parts)


def _read_store(
    resource: ControlStoreResource, config: Config, prefix: tuple[str, ...]
) -> list[tuple[Catalog, str | None]]:
    """Each workflow's catalog, with a receipt of the control store if that can be reached."""
    found: list[tuple[Catalog, str | None]] = []
    try:
        with resource.open() as store:
            for name, workflow in config.workflows.items():
                # A run must not make a receipt of its own: it tests its control store for the code server's.
                receipt = as_planned(f"shardferry_store/{Names(name, prefix).base}", lambda: new_receipt(store))
                found.append((Move(workflow, store).catalog(), receipt))
    except TransientError as error:
        _log.warning("Only the tables that the config names have assets until the sensor reloads: %s", error)
        return [(build_catalog(workflow, {}, {}, {}, discovered=False), None) for workflow in config.workflows.values()]
    return found


def _planned_layout(catalog: Catalog, prefix: tuple[str, ...]) -> AssetLayout:
    """A run keeps the assets that it was planned with, though tables may have come or gone since."""
    key = f"shardferry/{Names(catalog.workflow.name, prefix).base}"
    return AssetLayout.from_json(as_planned(key, lambda: AssetLayout.of(with_named_tables(catalog)).to_json()))


def _workflow_definitions(
    config: Config, catalog: Catalog, layout: AssetLayout, names: Names, connections: ConnectionsResource
) -> dg.Definitions:
    workflow, groups, shown = catalog.workflow, layout.groups, with_named_tables(catalog)
    prefilled = json.loads(
        as_planned(f"shardferry_filters/{names.base}", lambda: json.dumps(prefilled_filters(catalog)))
    )
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [status_spec(names, workflow)]
    assets += [snapshot_assets(names, shown, group, prefilled) for group in groups]
    jobs: list[AssetJob | dg.JobDefinition] = [
        asset_job(names, f"snapshot{group.suffix}", [*map(names.table, group.tables)], "Finish the tables' copies.")
        for group in groups
    ]
    jobs += [*data_jobs(names, workflow), *control_jobs(names), *span_jobs(names), *cutover_jobs(names, workflow)]
    checks = [define(names, group) for group in groups for define in (verify_checks, table_state_checks)]
    checks.append(workflow_state_check(names, "status_check", names.status))
    resources: dict[str, object] = {names.resource: connections}
    if workflow.target.capabilities.feeds_assets:
        resources[names.io_manager] = LakeIOManager(workflow=workflow.name, config=connections.config)
    digest = digest_of(config, catalog, store_of(names.store_receipt or ""))
    has_stream = workflow.mode == "stream" and bool(layout.streams)
    sensors = [table_sensor(names, connections, layout, jobs, digest)]
    if has_stream:
        assets += stream_assets(names, catalog, layout)
        jobs.append(asset_job(names, "stream", [names.stream], "Catch the copied tables up."))
        checks.append(workflow_state_check(names, "stream_check", names.stream))
        if workflow.max_lag_seconds is not None:
            checks.append(lag_check(names, workflow.max_lag_seconds))
            sensors.append(lag_sensor(names, connections))
    sensors.append(status_sensor(names, connections, layout, has_stream=has_stream))
    schedules = [*schedules_for(jobs, names, connections, layout, workflow)]
    return dg.Definitions(
        assets=assets, asset_checks=checks, jobs=jobs, schedules=schedules, sensors=sensors, resources=resources
    )
