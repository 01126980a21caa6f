"""In a re-copy under an initial filter, keep the rows that have moved from one target shard to another.

The new shard's own copy may not pass them through the filter, and the log need not tell of their move, as when DDL has
changed a parent. So the stream that is about to delete them has them written there first.
"""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from shardferry.engine.apply import Committer
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import TableError
from shardferry.formatting import shard_text
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import rows_of, show_row, values_of
from shardferry.planning.routing import Route

_Key = tuple[bytes | None, ...]


def keys_to_refresh(
    session: ShardSession, throttler: Throttler, route: Route, ours: StreamWriter, keys: pa.Table, rows: RowBuffer
) -> pa.Table:
    """Those of a page of our target's keys that it is safe to read again, and so to delete if their rows have moved.

    `rows` are the source's rows with these keys. Raises TableError if one cannot be written where it now belongs.
    """
    plan, key = route.spec.plan, route.table.key
    for target, moved in route.split(rows, [t for t in plan.targets_of(session.name) if t != ours.name]).items():
        if moved.rows:
            with session.writer_for(target) as writer:
                _write_missing(session, throttler, route, writer, keys_in(moved, key))
    if not route.asks_for_owners:
        return keys
    # A row that another source shard now has for another target is that shard's to move.
    absent = [*{*values_of(keys, key)} - keys_in(rows, key)]
    others = [name for name in plan.sources_of(ours.name) if name != session.name]
    theirs = {each for each, holder in zip(absent, route.holders(None, others, rows_of(key, absent))) if holder}
    return rows_of(key, [each for each in values_of(keys, key) if each not in theirs])


def _write_missing(
    session: ShardSession, throttler: Throttler, route: Route, writer: StreamWriter, keys: set[_Key]
) -> None:
    key, destination = route.table.key, route.destination(writer.name)
    missing = keys - keys_in(writer.target.keys_matching(destination, route.table.key_columns, rows_of(key, keys)), key)
    if missing and not _write(session, throttler, route, writer, rows_of(key, missing)):
        raise TableError(
            f"the row with {show_row(rows_of(key, missing), key)} now belongs on {shard_text(writer.name, 'target')},"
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
        session.check_history(checkpoint)
        writer.checkpoints[name] = Committer(session).refresh(route, writer, [keys], checkpoint)
        return True
    finally:
        if is_borrowed:
            writer.release([name])


def keys_in(batches: Iterable[pa.Table], key: Sequence[str]) -> set[_Key]:
    return {each for batch in batches for each in values_of(batch, key)}
