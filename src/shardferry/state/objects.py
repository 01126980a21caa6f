"""The last reported status of each view, routine and event on each target shard. It is for display."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from shardferry.database import upsert, writing
from shardferry.model.stored import from_stored, stored, to_stored
from shardferry.state import tables
from shardferry.state.store import ControlStore

# `waiting`: a table that it needs is not there yet. `failed`: the target has refused its definition.
ObjectState = Literal["already there", "moved", "waiting", "not moved", "failed"]


@stored("kind name state reason remedy digest")
@dataclass(frozen=True)
class ObjectStatus:
    """One of the source's objects on one target shard."""

    kind: str
    name: str
    state: ObjectState
    # Why it is not moved, or else why it may not work as before.
    reason: str | None = None
    remedy: str | None = None
    # Of the source's definition that this is about.
    digest: str = ""

    @property
    def warning(self) -> str | None:
        """What to tell the user, if anything."""
        if self.reason is None or self.state == "waiting":
            return None
        return f"{self.kind} {self.name} {'may fail' if self.state == 'moved' else 'is not moved'}: {self.reason}"


def load_object_statuses(store: ControlStore, workflow: str) -> dict[str, list[ObjectStatus]]:
    """By target shard."""
    rows = sorted(store.read(tables.object_status, workflow), key=lambda row: row.target_shard)
    return {row.target_shard: [from_stored(ObjectStatus, each) for each in row.statuses] for row in rows}


def save_object_statuses(store: ControlStore, workflow: str, statuses: Mapping[str, Sequence[ObjectStatus]]) -> None:
    rows = [
        {"workflow": workflow, "target_shard": shard, "statuses": [*map(to_stored, statuses[shard])]}
        for shard in sorted(statuses)
    ]
    with writing(store.engine) as connection:
        upsert(connection, tables.object_status, rows)


def forget_object_statuses(store: ControlStore, workflow: str) -> None:
    with writing(store.engine) as connection:
        connection.execute(tables.object_status.delete().filter_by(workflow=workflow))


def worst_statuses(store: ControlStore, workflow: str) -> list[ObjectStatus]:
    """For each object, its status on the target shard where that is worst."""
    order = get_args(ObjectState)
    statuses = [status for each in load_object_statuses(store, workflow).values() for status in each]
    statuses.sort(key=lambda status: (order.index(status.state), status.reason is not None))
    return [status for _, status in sorted({(status.kind, status.name): status for status in statuses}.items())]


def count_by_state(statuses: Sequence[ObjectStatus]) -> str:
    """As in `12 moved, 1 not moved`."""
    counts = Counter(status.state for status in statuses)
    return ", ".join(f"{counts[state]:,} {state}" for state in get_args(ObjectState) if counts[state])
