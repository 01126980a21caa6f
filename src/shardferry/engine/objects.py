"""Keep the target's views, routines and events, and its default collation, equal to the source's.

They hold no rows, so they have no checkpoints: each time, both sides are read and compared. A failure here is a
warning, and never stops a table.
"""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from shardferry.connectors.objects import ObjectRecord, SchemaObjects
from shardferry.connectors.registry import fencing, open_objects
from shardferry.errors import ServerError, TransientError
from shardferry.formatting import plural
from shardferry.model.flow import EVERYTHING, Scope
from shardferry.model.objects import ObjectName
from shardferry.model.workflow import Shard
from shardferry.planning.move import Move
from shardferry.planning.object_plan import (
    CREATE_IT_YOURSELF,
    ObjectPlan,
    ObjectStep,
    is_unchanged,
    plan_objects,
    read_sources,
)
from shardferry.state.objects import ObjectState, ObjectStatus, load_object_statuses, save_object_statuses

_log = logging.getLogger(__name__)


def move_objects(move: Move, scope: Scope = EVERYTHING) -> None:
    """On the target shards of the scope. Each new reason why an object is not moved is logged."""
    catalog = move.catalog()
    if not move.workflow.moves_objects or catalog.cutover.ending:
        return
    targets = {stream.target for stream in catalog.streams if scope.has_stream(stream)}
    sources, errors = read_sources(catalog, targets, move.connections)
    workflow = move.identified() if sources else move.workflow

    def move_to(shard: Shard) -> list[ObjectStatus] | None:
        with closing(open_objects(workflow, shard.writer)) as target, target.locked():
            # Asked under the lock: a switch records that it has begun, and then takes the lock once more.
            now = move.catalog()
            cutover = now.cutover
            if cutover.ending or now.disagreement or (cutover.handover and shard.name in cutover.handover.targets):
                return None
            takes_writes = shard.name in cutover.targets
            plan = plan_objects(
                now, sources[shard.name], target, takes_writes=takes_writes, is_shared=workflow.is_shared(shard)
            )
            if plan.target.collation is None:
                return None  # No copy has created the database yet.
            # The fence is asked too, since the control store may have been restored from a backup.
            if plan.has_work and (fencing(shard.kind).peek(workflow, shard).is_closed is False) != takes_writes:
                return None
            return carry_out(plan, target, takes_writes=takes_writes)

    keyspace = replace(workflow.target, shards=tuple(s for s in workflow.target.shards if s.name in sources))
    found, target_errors = move.connections.ask_shards(keyspace, move_to, "moving views, routines and events")
    for error in errors + target_errors:
        # The tables' workers report a server that is down, and a switched source may be gone for good.
        level = logging.DEBUG if isinstance(error, TransientError) or catalog.cutover.sources else logging.WARNING
        _log.log(level, "Views, routines and events are not brought up to date: %s", error)
    before = load_object_statuses(move.store, move.name)
    changed = {shard: now for shard, now in found.items() if now is not None and now != before.get(shard, [])}
    if changed:
        save_object_statuses(move.store, move.name, changed)
    had = {(s.kind, s.name, s.digest) for statuses in before.values() for s in statuses if s.state == "moved"}
    if moved := {(s.kind, s.name, s.digest) for now in changed.values() for s in now if s.state == "moved"} - had:
        _log.info("%s: %s brought to the target", move.name, plural(len(moved), "schema object"))
    known = {None, *(status.warning for statuses in before.values() for status in statuses)}
    news = {each.warning: each.remedy for now in changed.values() for each in now if each.warning not in known}
    for warning, remedy in news.items():
        _log.warning("%s: %s. %s", move.name, warning, remedy or "")


def carry_out(plan: ObjectPlan, target: SchemaObjects, *, takes_writes: bool) -> list[ObjectStatus]:
    """Call it under the target's lock. Each change is followed by its record, which a later run can make up for."""
    if plan.collation and not plan.other_tables:
        with _warning_only("The target's default collation is not the source's yet"):
            target.set_collation(plan.collation)
    for name in plan.gone:
        there, record = plan.target.find(name), plan.records[name]
        with _warning_only(f"The target still has {name}, which the source has dropped"):
            if there and record.is_ours and is_unchanged(there, record):
                target.drop(name)
                _log.warning("The source no longer has %s, so it has been dropped on the target", name)
            target.save_record(name, None)
    statuses: dict[ObjectName, ObjectStatus] = {}
    for step in plan.steps:
        status = step.status
        if step.action == "create" and (lacking := next(_lacking(step, plan, statuses), None)):
            status = replace(status, state=lacking[1], reason=f"it needs {lacking[0]}, which is not on the target")
        elif step.action not in ("skip", "leave"):
            try:
                _take_step(step, plan, target, takes_writes=takes_writes)
            except TransientError as error:
                status = replace(status, state="waiting", reason=error.cause, remedy=None)
            except ServerError as error:
                status = replace(status, state="failed", reason=error.cause, remedy=status.remedy or CREATE_IT_YOURSELF)
        statuses[step.item.id] = status
    return [*statuses.values()]


@contextmanager
def _warning_only(effect: str) -> Iterator[None]:
    """The next run tries again."""
    try:
        yield
    except ServerError as error:
        _log.warning("%s: %s", effect, error)


def _lacking(
    step: ObjectStep, plan: ObjectPlan, earlier: dict[ObjectName, ObjectStatus]
) -> Iterator[tuple[ObjectName, ObjectState]]:
    """What the object needs and the target does not have, each with the state that this gives the object."""
    for name in (name for name in step.item.needs if not name.database and not plan.target.has(name)):
        if name.kind == "table":
            yield name, "waiting"
        elif name in earlier and earlier[name].state != "moved":
            yield name, earlier[name].state


def _take_step(step: ObjectStep, plan: ObjectPlan, target: SchemaObjects, *, takes_writes: bool) -> None:
    item, there, record = step.item, plan.target.find(step.item.id), plan.records.get(step.item.id)
    if step.action != "keep":
        is_ours = record.is_ours if record else there is None
        if step.action == "create":
            there = target.create(item, owns_database=not (takes_writes or plan.other_tables))
        target.save_record(item.id, ObjectRecord(item.digest, there.digest if there else "", is_ours))
    if there and there.is_enabled and not takes_writes:
        target.set_enabled(there, enabled=False)
