"""Announce the lake partitions whose rows a catch-up has changed."""

from collections.abc import Iterable, Iterator

import dagster as dg

from shardferry.assets.metadata import change_metadata
from shardferry.assets.names import Names
from shardferry.engine.status import StreamView
from shardferry.planning.move import Move
from shardferry.state.sensor_state import SensorState


def unreported_changes(move: Move, journal: SensorState, views: Iterable[StreamView]) -> list[StreamView]:
    """Whoever made them. One that awaits a new copy is left for that copy to announce."""
    if not move.workflow.target.capabilities.feeds_assets:
        return []
    reported = journal.reported_changes()
    return [
        view
        for view in views
        if not view.is_pending and view.status.changed_at not in (None, reported.get((view.table, view.stream.key)))
    ]


def change_events(
    names: Names, journal: SensorState, changed: Iterable[StreamView]
) -> Iterator[dg.AssetMaterialization]:
    """Each is noted once its event has been taken, so that a crash repeats an event and never loses one."""
    for view in changed:
        yield dg.AssetMaterialization(
            names.table(view.table),
            description="A catch-up changed its rows.",
            partition=view.stream.key,
            metadata=change_metadata(view),
        )
        journal.save_reported_changes({(view.table, view.stream.key): view.status.changed_at})
