"""Decide whether a new copy can make up for rows that a target has lost."""

from shardferry.connectors.damage import Damage
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.errors import TableError
from shardferry.planning.catalog import TableSpec


def require_whole_copy(shift: ShardSession, spec: TableSpec, lane: StreamWriter, damage: Damage | None) -> None:
    """Under an initial filter it cannot, so the user must have asked for the copy since the loss."""
    if not spec.initial_filter.conditions:
        return
    old, status = lane.progress.get(spec.name), shift.report.status(spec.name, lane.name)
    if damage:
        cause, generation = damage.cause, damage.checkpoint.generation if damage.checkpoint else 0
    elif old and old.position is None and (status.copy_began_at or 0) > old.clock:
        cause, generation = "the target was put back to an earlier copy", status.generation
    else:
        return
    if spec.generation <= generation:
        raise TableError(
            f"{cause}, and a new copy would not bring the rows that its initial filter does not pass",
            remedy="Remove the initial filter to copy all rows. To go on without any that the target has lost, run"
            " `shardferry tables resnapshot` for the table.",
        )
