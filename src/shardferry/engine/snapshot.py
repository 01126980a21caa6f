"""Carry out each table's actions on one source shard until it is live: copied, caught up and indexed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from shardferry.connectors.source import SchemaChanged
from shardferry.engine import lifecycle
from shardferry.engine.catch_up import ChangeApplier
from shardferry.engine.copy import copy_chunks, delete_stale_rows
from shardferry.engine.lifecycle import CLAIMED_ELSEWHERE, UP_TO_DATE, Action, is_copied, next_action
from shardferry.engine.schema_changes import begin_copy, carry_counter
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import TableError
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.planning.catalog import TableSpec

_MAX_RESTARTS = 10


def snapshot_shard(session: ShardSession) -> None:
    """Finish the copies of the tables in the session's scope, one table at a time, by priority."""
    throttler, report, stop, now = Throttler(session), session.report, session.runtime.stop, session.runtime.clock.now
    specs = [spec for name, spec in session.catalog(fresh=True).runnable.items() if session.scope.has_table(name)]
    writers = {spec.name: session.writers_of(spec) for spec in specs}
    saved = {writer: writer.target.checkpoints() for writer in session.writers.values()}
    # A flow that is already copied costs no claim and no write, and is left to the catch-up.
    copied: dict[tuple[str, StreamWriter], Checkpoint] = {}
    uncopied: dict[str, list[StreamWriter]] = {}
    for spec in specs:
        for writer in writers[spec.name]:
            if is_copied(spec.flow(writer.stream), saved[writer].get(spec.name)):
                copied[spec.name, writer] = saved[writer][spec.name]
                _report_copied(session, writer, copied[spec.name, writer])
            else:
                uncopied.setdefault(spec.name, []).append(writer)
    todo, sort_at = [spec for spec in specs if spec.name in uncopied], -math.inf
    while todo and not stop.is_set():
        if now() >= sort_at:
            todo.sort(key=lambda spec: -throttler.settings(spec, writers[spec.name]).priority)
            # Priorities may change meanwhile, but sorting thousands of tables before each copy would take longest.
            sort_at = now() + len(todo) / 200
        name, began = todo.pop(0).name, now()
        copied |= {(name, w): each for w, each in _copy_table(session, throttler, name, uncopied[name]).items()}
        for writer in uncopied[name]:
            report.count(name, writer.name, seconds=now() - began)
            _build_indexes(session, writer, name, copied.get((name, writer)))
        report.save(now=not todo)
    # The first pass builds indexes that a crash left unbuilt. The second adds the foreign keys that waited for them.
    for writer in session.writers.values():
        for _ in range(2):
            for name in sorted(writer.target.unfinished() & writers.keys()):
                _build_indexes(session, writer, name, copied.get((name, writer)))


def _report_copied(session: ShardSession, writer: StreamWriter, checkpoint: Checkpoint) -> None:
    """The control store may not know of the copy, if the run that made it died just after its last commit."""
    name = checkpoint.table.name
    status = session.report.status(name, writer.name)
    if status.state != "live" or status.copy_began_at != checkpoint.clock:
        session.record(writer, checkpoint, state="live")
        if name not in writer.claimed:
            del writer.checkpoints[name]
    session.report.conclude(name, writer.name, UP_TO_DATE)


def _build_indexes(session: ShardSession, writer: StreamWriter, name: str, checkpoint: Checkpoint | None) -> None:
    """If that is the flow's next action. It needs no claim, so that a catch-up can write the table meanwhile."""
    report, spec = session.report, session.catalog().runnable.get(name)
    if spec is None or session.runtime.stop.is_set():
        return
    outcome = report.outcome(name, writer.name)
    error = outcome.reason if outcome.state == "blocked" else None
    action = next_action(spec.flow(writer.stream, lacks_indexes=True, blocked=error), checkpoint)
    if not isinstance(action, lifecycle.BuildIndexes):
        return
    report.update(name, writer.name, state=action.state)
    report.save()
    try:
        writer.target.finish(name)
    except TableError as error:
        session.block(name, [writer], error)
    else:
        report.update(name, writer.name, state=UP_TO_DATE.state)


def _copy_table(
    session: ShardSession, throttler: Throttler, name: str, writers: Sequence[StreamWriter]
) -> dict[StreamWriter, Checkpoint]:
    """Claim the table, and carry out its actions. Returns the checkpoints of the streams that finished the copy."""
    runtime, report = session.runtime, session.report
    if (spec := session.catalog().runnable.get(name)) is None:
        return {}
    for writer in throttler.unpaused(spec, writers):
        report.conclude(name, writer.name, lifecycle.CopyChunk() if writer.claim([name]) else CLAIMED_ELSEWHERE)
    copies: set[float] = set()
    catch_up_due = runtime.clock.now() + runtime.tuning.catch_up_seconds
    while not runtime.stop.is_set() and (spec := session.catalog().runnable.get(name)):
        active = throttler.unpaused(spec, [w for w in writers if name in w.claimed and not w.has_copied(spec)])
        if not active:
            break
        copies |= {writer.checkpoints[name].clock for writer in active if name in writer.checkpoints}
        group = _next_group(spec, active)
        flow = spec.flow(group[0].stream, catch_up_due=catch_up_due)
        action = next_action(flow, group[0].checkpoints.get(name), runtime.clock.now())
        try:
            if len(copies) > _MAX_RESTARTS + len(writers):
                note = report.status(name, group[0].name).note
                raise TableError(f"its copy has had to start over {_MAX_RESTARTS} times: {note}")
            _carry_out(action, session, throttler, spec, group, active, catch_up_due)
            if isinstance(action, lifecycle.CatchUp):
                catch_up_due = runtime.clock.now() + runtime.tuning.catch_up_seconds
        except TableError as error:
            session.block(name, group, error)
    finished = {w: w.checkpoints[name] for w in writers if spec and name in w.claimed and w.has_copied(spec)}
    if finished:
        carry_counter(session.source, name, [*finished])
    for writer in finished:
        report.conclude(name, writer.name, UP_TO_DATE)
    for writer in writers:
        writer.release([name])
    return finished


def _next_group(spec: TableSpec, writers: Sequence[StreamWriter]) -> list[StreamWriter]:
    """The streams that stand at the same place, and so can share one read of the source.

    Those that have yet to begin go first, and those that only need to catch up go last.
    """

    def place(writer: StreamWriter) -> Checkpoint | None:
        checkpoint = writer.checkpoints.get(spec.name)
        if checkpoint is None or isinstance(next_action(spec.flow(writer.stream), checkpoint), lifecycle.BeginCopy):
            return None
        return replace(checkpoint, rows=0, bytes=0, scanned=0, high_watermark=None)

    places = {writer: place(writer) for writer in writers}
    first = min(places.values(), key=lambda at: (at is not None, at is not None and at.phase == Phase.CATCHING_UP))
    return [writer for writer in writers if places[writer] == first]


def _carry_out(
    action: Action,
    session: ShardSession,
    throttler: Throttler,
    spec: TableSpec,
    group: list[StreamWriter],
    active: list[StreamWriter],
    catch_up_due: float,
) -> None:
    """A copy's step is for the `group` alone. Changes are applied on all the `active` streams together."""
    for old in filter(None, (writer.checkpoints.get(spec.name) for writer in group)):
        # If the source was restored, only the user's request for a new copy may replace the target's rows.
        if old.generation >= spec.generation and session.workflow.mode == "stream":
            session.check_history(old)
    if isinstance(action, lifecycle.BeginCopy):
        begin_copy(session, spec, group, action.reason)
        return
    claimed = {spec.name: (spec, active)}
    if isinstance(action, lifecycle.CatchUp):
        ChangeApplier(session, throttler, claimed).catch_up(session.source.high_watermark())
        return
    checkpoint = group[0].checkpoints[spec.name]
    route, deadline = session.route(spec, checkpoint.table), catch_up_due if checkpoint.position else math.inf
    try:
        if isinstance(action, lifecycle.CopyChunk):
            copy_chunks(session, throttler, route, group, deadline)
        else:
            delete_stale_rows(session, throttler, route, group[0], deadline)
    except SchemaChanged:
        if checkpoint.position is None:
            begin_copy(session, spec, group, "copying again, since its definition changed")
        else:
            ChangeApplier(session, throttler, claimed).follow_ddl()
