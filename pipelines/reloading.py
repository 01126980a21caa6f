"""Bring Dagster's graph up to date with the tables. Nothing reloads a code location by itself."""

import hashlib
import time
from dataclasses import dataclass

from shardferry.assets.filters import prefilled_filters
from shardferry.assets.layout import AssetLayout
from shardferry.assets.stream import describe_direction
from shardferry.assets.table_definition import TableDefinition
from shardferry.config import Config
from shardferry.errors import ServerError
from shardferry.pipelines.webserver import UnansweredError, Webserver
from shardferry.planning.catalog import Catalog
from shardferry.planning.presumed import with_named_tables
from shardferry.state.sensor_state import Reload, SensorState

# A daemon that runs apart from the webserver looks at its code locations once a minute.
_DAEMON_REFRESH_SECONDS = 90.0
_RETRY_SECONDS = 300.0
_CHANGED_NOTHING = (
    "Reloading the code location changed nothing, so the graph is out of date. Restart it, and serve it with "
    "`dagster dev` or `dagster code-server start`: `dagster api grpc` cannot reload."
)


@dataclass(frozen=True)
class GraphState:
    """The state of the asset graph that the webserver shows, as one tick found it."""

    # Whether the webserver has the assets that the sensor was loaded with, and so can show a backfill of them.
    is_served: bool = False
    # Whether the missing assets are about to appear.
    is_reloading: bool = False
    problem: str | None = None


def digest_of(config: Config, catalog: Catalog, store_id: str) -> str:
    """Changes whenever a reload would change the workflow's definitions, or add a workflow."""
    workflow, prefilled, catalog = catalog.workflow, prefilled_filters(catalog), with_named_tables(catalog)
    tables = [TableDefinition.of(catalog, name) for name in sorted(catalog.by_target)]
    settings = [workflow.target.kind, workflow.mode, workflow.schedule, workflow.verify_schedule]
    settings += [f"{workflow.is_continuous} {workflow.max_lag_seconds}", describe_direction(catalog)]
    shown = [[*config.workflows], settings, prefilled, tables, store_id]
    return hashlib.sha256(repr([AssetLayout.of(catalog).to_json(), shown]).encode()).hexdigest()[:16]


def update_graph(
    webserver: Webserver | None, sensor_state: SensorState, sensor: str, *, loaded: str, wanted: str
) -> GraphState:
    """Reload if need be. `loaded` is the digest of this sensor's definitions, and `wanted` what a reload would give."""
    if webserver is None:
        stale = "The graph is out of date, and there is no webserver to reload it. Reload the code location."
        return GraphState(problem=None if loaded == wanted else stale)
    try:
        served = webserver.digest(sensor)
    except ServerError as error:
        return GraphState(problem=str(error))
    last, now = sensor_state.reload(), time.time()
    if served == loaded == wanted:
        if last:
            sensor_state.save_reload(None)
        return GraphState(is_served=True)
    if last is None or last.digest != wanted or (served != wanted and now - last.at > _RETRY_SECONDS):
        # Save the request first, since the reload may end the very process that asks for it.
        sensor_state.save_reload(Reload(wanted, now))
        last = Reload(wanted, now, None if served == wanted else _reload(webserver, sensor, served))
        sensor_state.save_reload(last)
    problem = last.problem if served != wanted else None
    if not problem and now - last.at > _DAEMON_REFRESH_SECONDS:
        problem = _CHANGED_NOTHING
    return GraphState(served in (loaded, wanted), not problem, problem)


def _reload(webserver: Webserver, sensor: str, before: str | None) -> str | None:
    """Returns what went wrong."""
    try:
        webserver.reload()
        return _CHANGED_NOTHING if webserver.digest(sensor) == before else None
    except UnansweredError:
        return None  # A large project is still loading. Later ticks see how it ends.
    except ServerError as error:
        return str(error)
