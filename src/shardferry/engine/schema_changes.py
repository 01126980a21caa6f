"""Give the targets a table's structure: when a copy begins, and when DDL changes the source's definition."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from shardferry.connectors.damage import Damage, damaged_tables
from shardferry.connectors.source import (
    Followed,
    Request,
    SchemaChanged,
    Source,
    Start,
    start_table,
    with_computed_columns,
)
from shardferry.connectors.target import Partitioning
from shardferry.engine.agreement import require_agreement
from shardferry.engine.apply import Commit, Committer
from shardferry.engine.lifecycle import CopyChunk, DeleteStale
from shardferry.engine.log_retention import retaining
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.errors import TableError, blaming
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.schema import Alteration, Table, differences
from shardferry.planning.catalog import TableSpec
from shardferry.planning.routing import Route
from shardferry.state import StreamStatus

_log = logging.getLogger(__name__)
_PENDING_KEYS = 20_000
_DROPPED = "it was dropped on the source; the target keeps its data"


def begin_copy(session: ShardSession, spec: TableSpec, writers: Sequence[StreamWriter], note: str | None) -> None:
    """Start the table from its first row. Rows already on a target stay until they are replaced or found stale."""
    with blaming(spec.name):
        for kind, condition in spec.conditions:
            session.source.try_filter(spec.name, condition, lasting=kind == "row_filters")
    with retaining(session.source):
        streaming = session.workflow.mode == "stream"
        start = start_table(session.source, spec.name, spec.plan.ancestry, streaming=streaming)
        if start is None:
            raise TableError(_DROPPED)
        start = _with_computed(session, spec, start)
        before = next((w.checkpoints[spec.name].table for w in writers if spec.name in w.checkpoints), None)
        shards = {shard for writer in writers for shard in spec.plan.sources_of(writer.name)}
        _require_still_replaced(spec, before or start.table, start.table)
        require_agreement(session, spec, start.table, shards, writers)
        for writer in writers:
            followed = _ddl_since(writer.checkpoints.get(spec.name), session, spec, start)
            _require_still_excluded(spec, followed.alteration)
            _restart(session, spec, writer, replace(followed, start=start), note)


def follow_ddl(session: ShardSession, spec: TableSpec, writers: Sequence[StreamWriter]) -> None:
    """Apply the source's DDL to the targets. The streams must have the same table schema and log position."""
    old, source = writers[0].checkpoints[spec.name], session.source
    assert old.position is not None
    with retaining(source):
        followed = source.follow(old.table, old.position)
        start, alteration = followed.start, followed.alteration
        if start is None:
            raise TableError(_DROPPED)
        ddl = "; ".join(alteration.statements)
        if session.workflow.on_ddl == "stop" and (ddl or start.table.columns != old.table.columns):
            raise TableError(
                f"`on_ddl: stop` holds it at: {ddl or 'a change of columns that was not logged'}",
                remedy="To go on, set `on_ddl: follow`, or run `shardferry tables resnapshot` for the table.",
            )
        _require_still_excluded(spec, alteration)
        _require_still_replaced(spec, old.table, start.table)
        start = _with_computed(session, spec, start)
        require_agreement(session, spec, start.table, {stream.source for stream in spec.plan.streams}, writers)
        if alteration.keeps_values and (changed := _changed_by(alteration, old.table, start.table)):
            begin_copy(session, spec, writers, f"copying again, since {ddl} can change computed column {changed}")
            return
        followed = replace(followed, start=start)
        for writer in writers:
            if not alteration.keeps_values:
                after = f" after {ddl or 'a change of its columns'}"
                why = f", since {alteration.reason}" if alteration.reason else after
                _restart(session, spec, writer, followed, f"copying again{why}")
            else:
                _alter_target(session, spec, writer, start.table, alteration)


def _with_computed(session: ShardSession, spec: TableSpec, start: Start) -> Start:
    """If DDL comes between the start and this, the first read finds the table changed, and it is asked again."""
    with blaming(spec.name):
        return replace(start, table=with_computed_columns(session.source, start.table, spec.expressions))


def _changed_by(alteration: Alteration, old: Table, new: Table) -> str | None:
    """A computed column whose type the DDL has changed, or any of its inputs, or the column that it replaces."""
    touched = {name.lower() for name in (*alteration.added, *alteration.moved, *alteration.moved.values())}
    touched |= {name.lower() for name in differences(old.columns, new.columns)}
    for each in new.computed:
        if each not in old.computed or touched & {*map(str.lower, (each.column.name, *each.inputs))}:
            return each.column.name
    return None


def _alter_target(
    session: ShardSession, spec: TableSpec, writer: StreamWriter, table: Table, alteration: Alteration
) -> None:
    """Follow DDL that has changed no values. The position stays before it, so later rows come by the log."""
    old, target, ddl = writer.checkpoints[spec.name], writer.target, "; ".join(alteration.statements)
    has_stale_rows = False
    if removed := alteration.removed_rows:
        before = session.route(spec, old.table).destination(writer.name)
        has_stale_rows = not (isinstance(target, Partitioning) and target.empty_partitions(before, removed.partitions))
    if not target.prepare(session.route(spec, table).destination(writer.name), alteration):
        note = f"copying again, since the shards came to one definition in different ways: {ddl}"
        begin_copy(session, spec, [writer], note)
        return
    if has_stale_rows and not (table.key and old.phase == Phase.LIVE):
        begin_copy(session, spec, [writer], f"copying again after {ddl}")
        return
    # A new watermark, since an idle table's position may have advanced in memory, past the saved one.
    new = replace(old, table=table, high_watermark=session.source.stamped_watermark())
    if has_stale_rows or old.phase == Phase.DELETING_STALE:
        # A pass over the target's rows starts again, since its cursor is of the table as it was.
        new = replace(new, phase=Phase.DELETING_STALE, cursor=None)
    _save(session, writer, new)
    carry_counter(session.source, spec.name, [writer])
    if has_stale_rows:
        note = f"deleting the rows that went with {ddl}"
        session.report.update(spec.name, writer.name, note=note, behind=False)
        session.report.conclude(spec.name, writer.name, DeleteStale(note))


def carry_counter(source: Source, table: str, writers: Sequence[StreamWriter]) -> None:
    """Raise the targets' AUTO_INCREMENT: an id that the source has used, even for a deleted row, must not recur."""
    if next_id := source.next_id(table):
        for writer in writers:
            writer.target.raise_counter(table, next_id)


def _ddl_since(old: Checkpoint | None, session: ShardSession, spec: TableSpec, start: Start) -> Followed:
    """A new copy needs the DDL since the last one only to rename columns, or to read the changes not yet applied."""
    unknown = Followed(start, Alteration())
    if old is None or old.position is None or start.position is None:
        return unknown
    if old.table.columns == start.table.columns and not spec.initial_filter.conditions:
        return unknown
    try:
        session.check_history(old)
        followed = session.source.follow(old.table, old.position)
    except TableError as error:
        # A new copy is the remedy for a lost history, so the loss must not prevent it.
        _log.warning("%s is copied again without its history: %s", spec.name, error.cause)
        return unknown
    return followed if followed.start and followed.start.table.definition == start.table.definition else unknown


def _restart(session: ShardSession, spec: TableSpec, writer: StreamWriter, ddl: Followed, note: str | None) -> None:
    """Create or alter the target table, and save the first checkpoint of a new copy."""
    name, start, report = spec.name, ddl.start, session.report
    assert start is not None
    route, listing, old = session.route(spec, start.table), session.listings.get(name), writer.checkpoints.get(name)
    session.check_keyless_size(route.selection.table, listing.bytes if listing else 0)
    try:
        writer.target.prepare(route.destination(writer.name), replace(ddl.alteration, keeps_values=False))
    except TableError as error:
        if old is None or spec.plan.source_rule or session.workflow.source.sharding is None:
            raise
        # Say why: the source's sharding rule has stopped fitting the table, so its rows would be placed differently.
        raise TableError(f"{error.cause}; {spec.plan.reason}", remedy=error.remedy) from error
    damage = damaged_tables(writer.target).get(name)
    if spec.initial_filter.conditions:
        _require_consent_to_loss(spec, old, report.status(name, writer.name), damage)
    if damage:
        note = f"copying again, since {damage.cause}"
        _log.warning("%s: %s", name, note)
    if spec.initial_filter.conditions and old and start.table.key:
        for traced in filter(None, (ddl.traced, ddl.traced_with_ancestors)):
            _apply_pending(session, route, writer, traced)
    watermark = start.position and session.source.stamped_watermark()
    first = Checkpoint(Phase.COPYING, start.table, *spec.version, start.clock, start.position, watermark)
    _save(session, writer, replace(first, is_recopy=old is not None or damage is not None))
    report.update(name, writer.name, note=note, expected_rows=listing.rows if listing else 0, behind=False)
    report.conclude(name, writer.name, CopyChunk(note))


def _apply_pending(session: ShardSession, route: Route, writer: StreamWriter, traced: Table) -> None:
    """Apply the changes that a new copy would skip. Under an initial filter, it would not read their rows either."""
    old, source = writer.checkpoints[route.name], session.source
    position, goal = old.position or "", source.high_watermark()
    while not source.has_reached(position, goal):
        with source.changes([Request(traced, position, _PENDING_KEYS)]) as changes:
            [change] = changes.tables
        if not change.is_usable:
            _log.warning("%s: its latest changes cannot be read, and arrive only if they match its filters", route.name)
            return
        try:
            session.record(writer, Committer(session).refresh(route, writer, change.keys, replace(old, is_recopy=True)))
        except SchemaChanged:
            raise TableError("its definition keeps changing", remedy="The next run tries again.") from None
        if changes.reached_present:
            return
        position = change.position


def _save(session: ShardSession, writer: StreamWriter, checkpoint: Checkpoint) -> None:
    Committer(session).commit({writer: Commit(checkpoints={checkpoint.table.name: checkpoint})})
    session.record(writer, checkpoint)


def _require_consent_to_loss(
    spec: TableSpec, old: Checkpoint | None, status: StreamStatus, damage: Damage | None
) -> None:
    """Under an initial filter a new copy cannot replace rows that the target has lost, so the user must ask for it."""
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


def _require_still_excluded(spec: TableSpec, alteration: Alteration) -> None:
    for old, new in alteration.moved.items():
        if old.lower() in spec.excluded and new.lower() not in spec.excluded:
            raise TableError(
                f"{spec.fate_of(old)} column {old} is now named {new}",
                remedy=f"Put the new name in {spec.key_of(old)}.",
            )


def _require_still_replaced(spec: TableSpec, old: Table, new: Table) -> None:
    """Where no statement tells of a rename, a replaced column that went as another came may be that one."""
    before, now = ({column.name.lower(): column.name for column in each.columns} for each in (old, new))
    gone, come = (before.keys() - now.keys()) & spec.sql_by_column.keys(), now.keys() - before.keys() - spec.excluded
    if gone and come:
        raise TableError(
            f"replaced column {before[min(gone)]} is gone, and may now be named {now[min(come)]}",
            remedy="Put the new name in computed_columns. If it is another column, take the old name out.",
        )
