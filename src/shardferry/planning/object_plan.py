"""Compare a target shard's views, routines and events with its source shards', and decide what to do. It only reads."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Literal

from shardferry.connectors.objects import ObjectRecord, SchemaObjects
from shardferry.connectors.registry import open_objects
from shardferry.errors import ServerError, ShardferryError
from shardferry.model.objects import ROUTINES, Inventory, ObjectName, SchemaObject
from shardferry.model.workflow import Shard
from shardferry.planning.catalog import Catalog
from shardferry.planning.connection_budget import ConnectionBudget
from shardferry.planning.object_selection import merged, select_objects
from shardferry.state.objects import ObjectState, ObjectStatus

CREATE_IT_YOURSELF = "Create it on the target yourself, and add it to tables.ignore."
_TAKE_THE_SOURCES = "To have the source's, drop it on the target."


@dataclass(frozen=True)
class ObjectStep:
    """What to do about one of the source's objects on one target shard."""

    item: SchemaObject
    # `adopt`: the target already has the same, and it is followed from now on. `skip`: it is not moved.
    # `leave`: a shared database has the same, and it stays the user's.
    action: Literal["create", "adopt", "keep", "skip", "leave"]
    # Why it is skipped, or else why it may not work as before.
    reason: str | None = None
    remedy: str | None = None
    # Whose server the remedy is for, if it is for one.
    side: Literal["source", "target"] | None = None

    @property
    def status(self) -> ObjectStatus:
        """The object's status if the step succeeds."""
        states: dict[str, ObjectState] = {"skip": "not moved", "leave": "already there"}
        state = states.get(self.action, "moved")
        return ObjectStatus(self.item.kind, self.item.name, state, self.reason, self.remedy, self.item.digest)


@dataclass(frozen=True)
class ObjectPlan:
    """All that one target shard needs."""

    source: Inventory
    target: Inventory
    records: Mapping[ObjectName, ObjectRecord] = field(default_factory=dict)
    # Each after those that it needs.
    steps: tuple[ObjectStep, ...] = ()
    # The recorded objects that the source no longer has.
    gone: tuple[ObjectName, ...] = ()
    # The default collation that the target's database must be given. It is left alone if it has `other_tables`.
    collation: str | None = None
    other_tables: tuple[str, ...] = ()
    # The definers whose privileges on the target the account may not read.
    unknown_definers: tuple[str, ...] = ()
    # What the target lacks for the objects that the account may not read, so that all grants can be given at once.
    later_obstacles: tuple[ShardferryError, ...] = ()

    @property
    def has_work(self) -> bool:
        """Whether there is an object to create, drop or take on, an event to disable, or a collation to set."""
        if self.gone or (self.collation and not self.other_tables):
            return True
        return any(step.action in ("create", "adopt") or self._is_enabled(step) for step in self.steps)

    def _is_enabled(self, step: ObjectStep) -> bool:
        """Whether the step is about an event that is followed, and is enabled on the target."""
        there = self.target.find(step.item.id)
        return step.action not in ("skip", "leave") and there is not None and there.is_enabled

    def after(self, statuses: Sequence[ObjectStatus], target: Inventory) -> "ObjectPlan":
        """What is left of the plan once it has been carried out, with these statuses for its steps."""
        steps = (
            step
            if step.action == "leave"
            else ObjectStep(step.item, "keep" if status.state == "moved" else "skip", status.reason, status.remedy)
            for step, status in zip(self.steps, statuses, strict=True)
        )
        return replace(self, target=target, steps=tuple(steps), gone=())

    def will_have(self, name: ObjectName) -> bool:
        """Whether the target has this object once the plan is carried out."""
        is_created = any(step.item.id == name and step.action == "create" for step in self.steps)
        return is_created or (self.target.has(name) and name not in self.gone)


def feeders(catalog: Catalog, target: str) -> list[str]:
    """The source shards that have a stream to this target shard."""
    return [stream.source for stream in catalog.streams if stream.target == target]


def read_sources(
    catalog: Catalog, targets: Collection[str], connections: ConnectionBudget
) -> tuple[dict[str, Inventory], list[ServerError]]:
    """For each target shard whose source shards all answer, their objects. And the errors of those that do not."""
    workflow = catalog.workflow
    fed = {target: sources for target in targets if (sources := feeders(catalog, target))}
    needed = {source for sources in fed.values() for source in sources}

    def read(shard: Shard) -> Inventory:
        with closing(open_objects(workflow, shard.reader)) as objects:
            return objects.read()

    keyspace = replace(workflow.source, shards=tuple(s for s in workflow.source.shards if s.name in needed))
    found, errors = connections.ask_shards(keyspace, read, "reading views, routines and events")
    # A database that is gone has no collation. Its objects must not pass for dropped.
    whole = {
        target: sources for target, sources in fed.items() if all(s in found and found[s].collation for s in sources)
    }
    return {target: merged({name: found[name] for name in sources}) for target, sources in whole.items()}, errors


def plan_objects(
    catalog: Catalog, source: Inventory, target: SchemaObjects, *, takes_writes: bool, is_shared: bool
) -> ObjectPlan:
    """A target that `takes_writes` is the application's own, and only gains the objects that it has never had.

    One that `is_shared` is only compared.
    """
    if is_shared:
        found = target.read()
        return ObjectPlan(
            source, found, steps=tuple(_compare_only(item, found) for item in _comparable(catalog, source))
        )
    found, records = target.read(), target.records()
    steps: dict[ObjectName, ObjectStep] = {}
    for item in select_objects(catalog, source):
        there = found.find(item.id)
        step = _compare(item, there, records.get(item.id), takes_writes=takes_writes)
        if step.action == "create":
            step = _unless_prevented(step, steps, found, target)
        if step.action != "skip":
            step = _with_caveat(step, source, found, target)
        if takes_writes and step.action != "skip" and item.is_enabled and not (there and there.is_enabled):
            reason = "the switch did not hand it over, so it is enabled on the source and not on the target"
            step = replace(step, reason=reason, remedy="Disable it there, and enable it on the target.")
        steps[item.id] = step
    gone = [name for name in records if name not in steps and name.kind not in source.hidden and not takes_writes]
    is_equal = takes_writes or source.collation is None or target.has_collation(source.collation)
    own = {name.lower() for name in (*catalog.entries, *source.tables, *catalog.by_target)}
    others = sorted(name for name in found.tables if name.lower() not in own)
    collation = None if is_equal else source.collation
    definers = {step.item.definer for step in steps.values() if step.action != "skip" and step.reason is None}
    unknown = tuple(definer for definer in sorted(definers) if not target.sees_privileges_of(definer))
    unread = (step.item for step in steps.values() if step.side == "source" and step.item.definer)
    later = tuple(filter(None, (target.obstacle(item) for item in unread if item.kind in ("view", *ROUTINES))))
    return ObjectPlan(source, found, records, (*steps.values(),), (*gone,), collation, (*others,), unknown, later)


def is_unchanged(there: SchemaObject, record: ObjectRecord) -> bool:
    """Whether nobody has changed the object on the target since it was moved, as far as the account can read."""
    return not (there.digest and record.target_digest) or there.digest == record.target_digest


def _comparable(catalog: Catalog, source: Inventory) -> Iterator[SchemaObject]:
    return (item for item in select_objects(catalog, source) if item.source and not item.problem)


def _compare_only(item: SchemaObject, target: Inventory) -> ObjectStep:
    there = target.find(item.id)
    if there and there.has_text_of(item):
        return ObjectStep(item, "leave")
    difference = "has another definition" if there else "lacks it"
    reason = f"the target {difference}, and is never changed, since it is in use"
    return ObjectStep(item, "skip", reason, "If the moving rows' clients need the source's, create it on the target.")


def _compare(
    item: SchemaObject, there: SchemaObject | None, record: ObjectRecord | None, *, takes_writes: bool
) -> ObjectStep:
    """A definition that only the target has is never replaced."""
    if item.problem:
        why = f"{item.problem}, so the target's may be out of date" if there else item.problem
        return ObjectStep(item, "skip", why, item.remedy, "source" if item.source is None else None)
    if there is None:
        return ObjectStep(item, "keep" if takes_writes and record else "create")
    if record and takes_writes:
        return ObjectStep(item, "keep")
    if record and is_unchanged(there, record):
        return ObjectStep(item, "keep" if record.source_digest == item.digest else "create")
    if there.has_text_of(item):
        return ObjectStep(item, "adopt")
    if there.source is None:
        return ObjectStep(item, "skip", f"the target has one of its name, and {there.problem}", there.remedy)
    why = "it has been changed on the target" if record else "the target has another of its name"
    return ObjectStep(item, "skip", why, _TAKE_THE_SOURCES)


def _unless_prevented(
    step: ObjectStep, earlier: Mapping[ObjectName, ObjectStep], found: Inventory, target: SchemaObjects
) -> ObjectStep:
    item = step.item
    for name in item.needs:
        if name in earlier and earlier[name].action == "skip" and not found.has(name):
            return ObjectStep(item, "skip", f"it needs {name}, which is not moved")
    if obstacle := target.obstacle(item):
        return ObjectStep(item, "skip", obstacle.cause, obstacle.remedy, "target")
    if problem := target.dialect_problem(item):
        return ObjectStep(item, "skip", problem, CREATE_IT_YOURSELF)
    return step


def _with_caveat(step: ObjectStep, source: Inventory, found: Inventory, target: SchemaObjects) -> ObjectStep:
    item, there = step.item, found.find(step.item.id)
    if problem := target.definer_problem(
        replace(item, definer=there.definer) if there and step.action != "create" else item
    ):
        return replace(step, reason=problem.cause, remedy=problem.remedy)
    for name in unseen(item, target) if source.server != found.server else ():
        reason = f"it needs {name}, which the target's server does not have, or does not show to this account"
        return replace(step, reason=reason, remedy="Create that there.")
    return replace(step, reason=item.caveat, remedy=item.caveat and "Strings are never changed, so take the name out.")


def unseen(item: SchemaObject, database: SchemaObjects) -> Iterator[ObjectName]:
    """What the object needs of other databases, and this database's server does not show."""
    return (name for name in item.needs if name.database and not database.sees(name))
