"""Take each table of a source shard from wherever it stands to live: copied, caught up and indexed."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from shardferry.connectors.source import SchemaChanged
from shardferry.engine.catch_up import CatchUp
from shardferry.engine.copy import copy_rows, sweep_rows
from shardferry.engine.schema_changes import begin_copy, carry_counter
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import TableError
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.planning.catalog import TableSpec

# A long copy catches its own table up this often, so that it outlives the source's binlog retention.
CATCH_UP_SECONDS = 120.0
_MAX_RESTARTS = 10


def snapshot_shard(shift: ShardSession, tables: Collection[str] | None) -> None:
    throttler, move = Throttler(shift), shift.move
    specs = [spec for name, spec in move.catalog().runnable.items() if tables is None or name in tables]
    lanes = {spec.name: shift.lanes(spec) for spec in specs}
    found = {lane: lane.target.checkpoints() for lane in shift.open_lanes}
    # Finished work costs no claim and no write.
    todo = [spec for spec in specs if not all(is_live(found[lane].get(spec.name), spec) for lane in lanes[spec.name])]
    for spec in specs:
        for lane in lanes[spec.name]:
            if is_live(progress := found[lane].get(spec.name), spec):
                assert progress is not None
                _note_live(shift, lane, progress)
    sort_at = 0.0
    while todo and not move.stop.is_set():
        if time.monotonic() >= sort_at:
            todo.sort(key=lambda spec: -throttler.settings(spec, lanes[spec.name]).priority)
            # Priorities may change meanwhile, but sorting thousands of tables before each one would take longest.
            sort_at = time.monotonic() + len(todo) / 200
        spec = todo.pop(0)
        name, began = spec.name, time.monotonic()
        # Lanes that are live stay with the catch-up, however long the others take.
        copying = [lane for lane in lanes[name] if not is_live(found[lane].get(name), spec)]
        _copy_table(shift, throttler, name, copying)
        for lane in copying:
            shift.report.count(name, lane.name, seconds=time.monotonic() - began)
            if shift.report.result(name, lane.name) == "done" and not move.stop.is_set():
                _finish(shift, lane, name)
        shift.report.save(now=not todo)
    # Indexes owed from before a crash; and foreign keys, which wait for their parents.
    for lane in shift.open_lanes:
        for _ in ("indexes", "foreign keys"):
            for name in sorted(lane.target.unfinished() & lanes.keys()):
                if shift.report.result(name, lane.name) == "done" and not move.stop.is_set():
                    _finish(shift, lane, name)


def is_live(progress: Checkpoint | None, spec: TableSpec) -> bool:
    return (
        progress is not None
        and progress.phase == "live"
        and (progress.fingerprint, progress.generation) == spec.version
    )


def _note_live(shift: ShardSession, lane: StreamWriter, progress: Checkpoint) -> None:
    name = progress.table.name
    status = shift.report.status(name, lane.name)
    if status.state != "live" or status.copy_began_at != progress.clock:
        shift.record(lane, progress, state="live", note=None)
        if name not in lane.claimed:
            del lane.progress[name]
    shift.report.conclude(name, lane.name, "done")


def _finish(shift: ShardSession, lane: StreamWriter, name: str) -> None:
    """Needs no claim, so the catch-up can have the table while its indexes are built."""
    shift.report.update(name, lane.name, state="indexing")
    shift.report.save()
    try:
        lane.target.finish(name)
    except TableError as error:
        shift.block(name, [lane], error)
    else:
        shift.report.update(name, lane.name, state="live")


def _copy_table(shift: ShardSession, throttler: Throttler, name: str, lanes: Sequence[StreamWriter]) -> None:
    move, report = shift.move, shift.report
    if (spec := move.catalog(fresh=False).runnable.get(name)) is None:
        return
    for lane in throttler.unpaused(spec, lanes):
        report.conclude(
            name, lane.name, *(("pending", None) if lane.claim([name]) else ("busy", "another run is writing it"))
        )
    clocks, deadline = set(), time.monotonic() + CATCH_UP_SECONDS
    while not move.stop.is_set() and (spec := move.catalog(fresh=False).runnable.get(name)):
        held = [lane for lane in lanes if name in lane.claimed]
        going = throttler.unpaused(spec, [lane for lane in held if not is_live(lane.progress.get(name), spec)])
        if not going:
            break
        clocks |= {lane.progress[name].clock for lane in going if name in lane.progress}
        group = _next_group(spec, going)
        try:
            if len(clocks) > _MAX_RESTARTS + len(lanes):
                raise TableError(
                    f"its copy has had to start over {_MAX_RESTARTS} times: {report.status(name, group[0].name).note}"
                )
            if _step(shift, throttler, spec, group, going, deadline):
                deadline = time.monotonic() + CATCH_UP_SECONDS
        except TableError as error:
            shift.block(name, group, error)
    finished = [lane for lane in lanes if spec and name in lane.claimed and is_live(lane.progress.get(name), spec)]
    if finished:
        carry_counter(shift, name, finished)
    for lane in finished:
        report.conclude(name, lane.name, "done")
    for lane in lanes:
        lane.release([name])


def _next_group(spec: TableSpec, lanes: Sequence[StreamWriter]) -> list[StreamWriter]:
    """The lanes that can take their next step together: first those that have to begin, last those that join."""

    def place(lane: StreamWriter) -> Checkpoint | None:
        progress = lane.progress.get(spec.name)
        if progress is None or (progress.fingerprint, progress.generation) != spec.version:
            return None
        return replace(progress, rows=0, bytes=0, scanned=0, high_watermark=None)

    places = {lane: place(lane) for lane in lanes}
    first = min(places.values(), key=lambda p: -1 if p is None else p.phase == Phase.CATCHING_UP)
    return [lane for lane in lanes if places[lane] == first]


def _step(
    shift: ShardSession,
    throttler: Throttler,
    spec: TableSpec,
    group: list[StreamWriter],
    going: list[StreamWriter],
    deadline: float,
) -> bool:
    """Returns whether it was a catch-up."""
    name = spec.name
    for old in (lane.progress[name] for lane in group if name in lane.progress):
        # Only the user can say that another server's rows are to replace those on the target.
        if old.generation >= spec.generation and shift.workflow.mode == "stream":
            shift.check_history(old)
    progress = group[0].progress.get(name)
    if progress is None or (progress.fingerprint, progress.generation) != spec.version:
        asked = progress is not None and progress.generation != spec.generation
        why = "copying again, as asked" if asked else "copying again, since its filters or other settings have changed"
        begin_copy(shift, spec, group, why if progress else None)
        return False
    if progress.phase == Phase.CATCHING_UP or (progress.position and time.monotonic() > deadline):
        CatchUp(shift, throttler, {name: (spec, going)}).run(shift.source.high_watermark())
        return True
    route, deadline = shift.route(spec, progress.table), deadline if progress.position else float("inf")
    try:
        if progress.phase == Phase.COPYING:
            copy_rows(shift, throttler, route, group, deadline)
        else:
            sweep_rows(shift, throttler, route, group[0], deadline)
    except SchemaChanged:
        if progress.position is None:
            begin_copy(shift, spec, group, "copying again, since its definition changed")
        else:
            CatchUp(shift, throttler, {name: (spec, going)}).follow_ddl()
    return False
