"""Give targets a table's structure: when a copy begins, and when the source's definition changes."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from shardferry.connectors.damage import damaged_tables
from shardferry.connectors.source import Followed, Request, SchemaChanged, Start
from shardferry.engine.apply import Commit, Committer, refresh
from shardferry.engine.damage import require_whole_copy
from shardferry.engine.log_retention import retaining
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.errors import TableError, blaming
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.schema import Alteration, Table, differences
from shardferry.planning.catalog import TableSpec, disagreement
from shardferry.planning.routing import Route

_log = logging.getLogger(__name__)
_PENDING_KEYS = 20_000


class Dropped(TableError):
    def __init__(self) -> None:
        super().__init__("it was dropped on the source; the target keeps its data")


def begin_copy(shift: ShardSession, spec: TableSpec, lanes: Sequence[StreamWriter], note: str | None = None) -> None:
    """Start the table from its first row. Rows already on a target stay until they are replaced or swept."""
    with blaming(spec.name):
        for kind, condition in spec.conditions:
            shift.source.try_filter(spec.name, condition, lasting=kind == "row_filters")
    with retaining(shift.source):
        start = shift.source.start(spec.name, streaming=shift.workflow.mode == "stream")
        if start is None:
            raise Dropped
        _require_agreement(
            shift, spec, start.table, {source for lane in lanes for source in spec.plan.sources_of(lane.name)}
        )
        for lane in lanes:
            followed = _since_last_copy(shift, spec, lane, start)
            _guard_excluded(spec, followed.alteration)
            _restart(shift, spec, lane, replace(followed, start=start), note)


def _since_last_copy(shift: ShardSession, spec: TableSpec, lane: StreamWriter, start: Start) -> Followed:
    """A new copy needs the old one's history only to rename columns, or to keep what an initial filter would miss."""
    old, unknown = lane.progress.get(spec.name), Followed(start, Alteration())
    if old is None or old.position is None or start.position is None:
        return unknown
    if old.table.columns == start.table.columns and not spec.initial_filter.conditions:
        return unknown
    try:
        shift.check_history(old)
        followed = shift.source.follow(old.table, old.position)
    except TableError as error:
        # A new copy is the remedy for a lost history, so that must not stop it.
        _log.warning("%s is copied again without its history: %s", spec.name, error.cause)
        return unknown
    return followed if followed.start and followed.start.table.definition == start.table.definition else unknown


def _guard_excluded(spec: TableSpec, alteration: Alteration) -> None:
    for old, new in alteration.moved.items():
        if old.lower() in spec.excluded and new.lower() not in spec.excluded:
            raise TableError(f"excluded column {old} is now named {new}", remedy="Put the new name in exclude_columns.")


def follow_ddl(shift: ShardSession, spec: TableSpec, lanes: Sequence[StreamWriter]) -> None:
    """Follow what has been done to the table's definition. The lanes must share a layout and a position."""
    with retaining(shift.source):
        _follow_ddl(shift, spec, lanes)


def _follow_ddl(shift: ShardSession, spec: TableSpec, lanes: Sequence[StreamWriter]) -> None:
    old = lanes[0].progress[spec.name]
    assert old.position is not None
    followed = shift.source.follow(old.table, old.position)
    start, alteration = followed.start, followed.alteration
    if start is None:
        raise Dropped
    said = "; ".join(alteration.statements)
    if shift.workflow.on_ddl == "stop" and (said or start.table.columns != old.table.columns):
        raise TableError(
            f"`on_ddl: stop` holds it at: {said or 'a change of columns that was not logged'}",
            remedy="To go on, set `on_ddl: follow`, or run `shardferry tables resnapshot` for the table.",
        )
    _require_agreement(shift, spec, start.table, {stream.source for stream in spec.plan.streams})
    _guard_excluded(spec, alteration)
    route = shift.route(spec, start.table)
    for lane in lanes:
        if not alteration.keeps_values:
            why = f", since {alteration.reason}" if alteration.reason else f" after {said or 'a change of its columns'}"
            _restart(shift, spec, lane, followed, f"copying again{why}")
        elif lane.target.prepare(route.destination(lane.name), alteration):
            # An idle table's position may have moved on in memory, past its last stamp.
            high_watermark = shift.source.stamped_watermark()
            _save(shift, lane, replace(lane.progress[spec.name], table=start.table, high_watermark=high_watermark))
            carry_counter(shift, spec.name, [lane])
        else:
            begin_copy(
                shift, spec, [lane], f"copying again, since the shards came to one definition in different ways: {said}"
            )


def carry_counter(shift: ShardSession, table: str, lanes: Sequence[StreamWriter]) -> None:
    """An id that the source has used, even for a row since deleted, must not be handed out again."""
    if next_id := shift.source.next_id(table):
        for lane in lanes:
            lane.target.raise_counter(table, next_id)


def _restart(shift: ShardSession, spec: TableSpec, lane: StreamWriter, followed: Followed, note: str | None) -> None:
    start = followed.start
    assert start is not None
    route = shift.route(spec, start.table)
    listing = shift.listings.get(spec.name)
    shift.check_keyless_size(route.selection.table, listing.bytes if listing else 0)
    try:
        lane.target.prepare(route.destination(lane.name), replace(followed.alteration, keeps_values=False))
    except TableError as error:
        if spec.name not in lane.progress or spec.plan.source_rule or shift.workflow.source.sharding is None:
            raise
        # A source rule that no longer fits the table changes its placement, with no change to the config.
        raise TableError(f"{error.cause}; {spec.plan.reason}", remedy=error.remedy) from error
    damage = damaged_tables(lane.target).get(spec.name)
    require_whole_copy(shift, spec, lane, damage)
    if damage:
        note = f"copying again, since {damage.cause}"
        _log.warning("%s: %s", spec.name, note)
    if spec.initial_filter.conditions and followed.traced and spec.name in lane.progress:
        _apply_pending(shift, route, lane, followed.traced)
    progress = Checkpoint(
        phase=Phase.COPYING,
        table=start.table,
        fingerprint=spec.fingerprint,
        generation=spec.generation,
        clock=start.clock,
        position=start.position,
        high_watermark=start.position and shift.source.stamped_watermark(),
        is_recopy=spec.name in lane.progress or damage is not None,
    )
    _save(shift, lane, progress)
    shift.report.update(spec.name, lane.name, note=note, expected_rows=listing.rows if listing else 0, behind=False)
    shift.report.conclude(spec.name, lane.name, "pending", note)


def _apply_pending(shift: ShardSession, route: Route, lane: StreamWriter, traced: Table) -> None:
    """A new copy skips the changes not yet applied. Under an initial filter, it would not read their rows either."""
    old, goal = lane.progress[route.name], shift.source.high_watermark()
    position = old.position or ""
    while not shift.source.has_reached(position, goal):
        with shift.source.changes([Request(traced, position, _PENDING_KEYS)]) as changes:
            [change] = changes.tables
        if not change.is_usable:
            _log.warning("%s: its latest changes cannot be read, and arrive only if they match its filters", route.name)
            return
        try:
            refresh(shift, route, lane, list(change.keys), replace(old, is_recopy=True))
        except SchemaChanged:
            raise TableError("its definition keeps changing", remedy="The next run tries again.") from None
        if changes.reached_present:
            return
        position = change.position


def _save(shift: ShardSession, lane: StreamWriter, progress: Checkpoint) -> None:
    Committer(shift).commit({lane: Commit(progress={progress.table.name: progress})})
    shift.record(lane, progress)


def _require_agreement(shift: ShardSession, spec: TableSpec, table: Table, shards: Collection[str]) -> None:
    """Shards that share a target share its structure, so none may change it until all have changed."""
    for shard in sorted({*shards} - {shift.name}):
        with shift.peer(shard) as peer:
            theirs = peer.describe(table.name)
        if theirs is None:
            raise disagreement(shift.name, shard, "the second does not have the table")
        for column, how in differences(table.columns, theirs.columns).items():
            if column.lower() not in spec.excluded:
                raise disagreement(shift.name, shard, how)
        if theirs.key != table.key:
            raise disagreement(
                shift.name,
                shard,
                f"the key is ({', '.join(table.key)}) on the first and ({', '.join(theirs.key)}) on the second",
            )
