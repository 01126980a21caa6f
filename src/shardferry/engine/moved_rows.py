"""In a re-copy under an initial filter, keep the rows that have moved from one target shard to another.

The new shard's own copy may not pass them through the filter, and the log need not tell of their move, as when DDL has
changed a parent. So the stream that is about to delete them has them written there first.
"""

import pyarrow as pa

from shardferry.engine.apply import Committer
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import TableError
from shardferry.formatting import shard_text
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import rows_of, show_row, values_of
from shardferry.planning.routing import Route


def write_moved_rows(
    session: ShardSession, throttler: Throttler, route: Route, ours: StreamWriter, rows: RowBuffer
) -> None:
    """`rows` are the source's, for keys that our target has. Raises TableError if one cannot be written elsewhere."""
    key = route.table.key
    others = [target for target in route.spec.plan.targets_of(session.name) if target != ours.name]
    for target, moved in route.split(rows, others).items():
        writer = session.writers.get(target)
        missing = {each for batch in moved for each in values_of(batch, key)}
        if writer and missing:
            found = writer.target.keys_matching(
                route.destination(target), route.table.key_columns, rows_of(key, missing)
            )
            missing -= {each for batch in found for each in values_of(batch, key)}
        if missing and not (writer and _write(session, throttler, route, writer, rows_of(key, missing))):
            raise TableError(
                f"the row with {show_row(rows_of(key, missing), key)} now belongs on {shard_text(target, 'target')},"
                " whose copy may skip it under the initial filter, and this run cannot write that shard",
                remedy="Resume that stream if it is paused, stop any other run, and run the whole workflow once.",
                table=route.name,
            )


def _write(session: ShardSession, throttler: Throttler, route: Route, writer: StreamWriter, keys: pa.Table) -> bool:
    """Returns False if the stream is paused or claimed elsewhere, or its table is not yet like ours."""
    name = route.name
    if throttler.settings(route.spec, [writer]).paused:
        return False
    is_borrowed = name not in writer.claimed and bool(writer.claim([name]))
    try:
        checkpoint = writer.checkpoints.get(name)
        if checkpoint is None or checkpoint.table.columns != route.table.columns:
            return False
        session.record(writer, Committer(session).refresh(route, writer, [keys], checkpoint))
        return True
    finally:
        if is_borrowed:
            writer.release([name])
