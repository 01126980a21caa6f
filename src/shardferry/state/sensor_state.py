"""What the sensor remembers between ticks: what it launched, what was reported to Dagster, and which runs are alive."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardferry.database import upsert, writing
from shardferry.model.stored import from_stored, stored, to_stored
from shardferry.state import tables
from shardferry.state.store import ControlStore, StreamStatus

# A source table's name and a stream's key. A merged table's partition has one for each member.
FlowKey = tuple[str, str]


@stored("version attempts at")
@dataclass(frozen=True)
class Launch:
    """The sensor's latest attempt to have one version of a table copied on one stream."""

    version: str
    attempts: int
    at: float


@stored("digest at problem")
@dataclass(frozen=True)
class Reload:
    """The latest request to load definitions with this digest. `problem` says why it did not work."""

    digest: str
    at: float
    problem: str | None = None


@stored("partitions storage_id at")
@dataclass(frozen=True)
class LaunchedBackfill:
    """A backfill whose runs the last tick asked for, and that Dagster has yet to be told of."""

    # Partition keys by target table.
    partitions: Mapping[str, Sequence[str]]
    # The end of Dagster's event log, and the time, before any of its runs.
    storage_id: int
    at: float


class SensorState:
    """One workflow's sensor state. `scope` names the Dagster instance, so that a new instance inherits nothing."""

    def __init__(self, store: ControlStore, workflow: str, scope: str) -> None:
        self._store, self._workflow, self._scope = store, workflow, scope

    def launches(self) -> dict[FlowKey, Launch]:
        return {_flow_key(name): from_stored(Launch, value) for name, value in self._read("launch").items()}

    def save_launches(self, launches: Mapping[FlowKey, Launch], forget: Collection[FlowKey] = ()) -> None:
        self._write("launch", {json.dumps(k): to_stored(v) for k, v in launches.items()}, [*map(json.dumps, forget)])

    def reported(self) -> dict[FlowKey, float | None]:
        """For each flow, when the copy began that was last recorded as a materialization."""
        return self._read_times("reported")

    def save_reported(self, copies: Mapping[FlowKey, float | None]) -> None:
        self._write_times("reported", copies)

    def forget_reported(self, flows: Collection[FlowKey]) -> None:
        self._write("reported", {}, [*map(json.dumps, flows)])

    def save_reported_copies(self, statuses: Mapping[FlowKey, StreamStatus], *, with_changes: bool) -> None:
        """Keep the sensor from reporting these copies again, or, `with_changes`, the changes that they include."""
        self.save_reported({key: status.copy_began_at for key, status in statuses.items()})
        if with_changes:
            self.save_reported_changes({key: status.changed_at for key, status in statuses.items()})

    def reported_changes(self) -> dict[FlowKey, float | None]:
        """For each flow, the time of the last change to its rows that a materialization covers."""
        return self._read_times("changed")

    def save_reported_changes(self, changes: Mapping[FlowKey, float | None]) -> None:
        self._write_times("changed", {key: at for key, at in changes.items() if at is not None})

    def launched_backfills(self) -> dict[str, LaunchedBackfill]:
        return {id: from_stored(LaunchedBackfill, value) for id, value in self._read("backfill").items()}

    def save_launched_backfill(self, id: str, backfill: LaunchedBackfill) -> None:
        self._write("backfill", {id: to_stored(backfill)})

    def paused_backfills(self) -> dict[str, str]:
        """By id, the backfills in which a run has skipped paused tables, and those tables."""
        return self._read("paused_backfill")

    def save_paused_backfill(self, id: str, tables: str) -> None:
        self._write("paused_backfill", {id: tables})

    def forget_launched_backfill(self, id: str) -> None:
        self._write("backfill", {}, [id])

    def forget_paused_backfill(self, id: str) -> None:
        self._write("paused_backfill", {}, [id])

    def failures_seen_until(self) -> float | None:
        """When the last failed run ended that the sensor has dealt with."""
        return next(map(float, self._read("failures").values()), None)

    def save_failures_seen(self, until: float) -> None:
        self._write("failures", {"": repr(until)})

    def heartbeats(self) -> dict[str, float]:
        return self._read("heartbeat")

    def beat(self, run_id: str, at: float) -> None:
        self._write("heartbeat", {run_id: at})

    def forget_heartbeats(self, run_ids: Collection[str]) -> None:
        self._write("heartbeat", {}, run_ids)

    def reload(self) -> Reload | None:
        return next((from_stored(Reload, value) for value in self._read("reload").values()), None)

    def save_reload(self, reload: Reload | None) -> None:
        if reload:
            self._write("reload", {"": to_stored(reload)})
        else:
            self._write("reload", {}, forget=[""])

    def _read_times(self, kind: str) -> dict[FlowKey, float | None]:
        return {_flow_key(name): None if at is None else float(at) for name, at in self._read(kind).items()}

    def _write_times(self, kind: str, times: Mapping[FlowKey, float | None]) -> None:
        """Times are compared exactly, so they are stored as text: SQLite may round a JSON number's last bit."""
        self._write(kind, {json.dumps(key): None if at is None else repr(at) for key, at in times.items()})

    def _read(self, kind: str) -> dict[str, Any]:
        rows = self._store.read(tables.sensor_state, self._workflow, scope=self._scope, kind=kind)
        return {row.name: row.value for row in rows}

    def _write(self, kind: str, values: Mapping[str, object], forget: Collection[str] = ()) -> None:
        if not values and not forget:
            return
        table, place = tables.sensor_state, {"workflow": self._workflow, "scope": self._scope, "kind": kind}
        with writing(self._store.engine) as connection:
            for name in sorted(forget):
                connection.execute(table.delete().filter_by(**place, name=name))
            upsert(connection, table, [place | {"name": name, "value": values[name]} for name in sorted(values)])


def _flow_key(name: str) -> FlowKey:
    table, stream = json.loads(name)
    return table, stream
