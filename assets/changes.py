"""Announce the lake partitions whose rows a catch-up has changed."""

from collections.abc import Iterable, Iterator

import dagster as dg

from shardferry.assets.layout import partition_of
from shardferry.assets.metadata import change_metadata
from shardferry.assets.names import Names
from shardferry.engine.status import StreamView
from shardferry.planning.move import Move
from shardferry.state.sensor_state import SensorState


def unreported_changes(move: Move, sensor_state: SensorState, views: Iterable[StreamView]) -> list[StreamView]:
    """The partitions that changed after their last materialization. One that awaits a new copy is left to that copy."""
    if not move.workflow.target.capabilities.feeds_assets:
        return []
    reported = sensor_state.reported_changes()
    return [v for v in views if not v.is_pending and v.status.changed_at not in (None, reported.get(partition_of(v)))]


def change_events(
    names: Names, sensor_state: SensorState, changed: Iterable[StreamView]
) -> Iterator[dg.AssetMaterialization]:
    """A change is saved as reported only after its event is yielded, so a crash may repeat an event but loses none."""
    for view in changed:
        yield dg.AssetMaterialization(
            names.table(view.table),
            description="A catch-up changed its rows.",
            partition=view.stream.key,
            metadata=change_metadata(view),
        )
        sensor_state.save_reported_changes({partition_of(view): view.status.changed_at})
