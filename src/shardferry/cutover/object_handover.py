"""What a switch or a reverse must do about triggers, events, views and routines, and what stands in its way."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from shardferry.connectors.objects import ObjectRecord, SchemaObjects
from shardferry.cutover.triggers import (
    as_runnable,
    cannot_come_back,
    definer_problem,
    in_the_way,
    obstacles_elsewhere,
    trigger_obstacles,
    triggers_for,
)
from shardferry.errors import ShardferryError
from shardferry.model.findings import Finding, place_of
from shardferry.model.objects import Inventory, ObjectName, SchemaObject
from shardferry.planning.catalog import Catalog
from shardferry.planning.connection_budget import MAX_PARALLEL_SHARDS
from shardferry.planning.object_plan import ObjectPlan, feeders, is_unchanged, plan_objects
from shardferry.planning.object_selection import merged, tables_reached

_T = TypeVar("_T")
_BY_HAND = "Disable it on the one side and enable it on the other yourself."


@dataclass(frozen=True)
class Databases:
    """Some shards of one side, and the way to open each one's objects."""

    names: Collection[str]
    open: Callable[[str], AbstractContextManager[SchemaObjects]]

    def each(self, work: Callable[[str, SchemaObjects], _T]) -> dict[str, _T]:
        def on(name: str) -> _T:
            try:
                with self.open(name) as database:
                    return work(name, database)
            except ShardferryError as error:
                raise error.at(shard=name) from error.__cause__

        with ThreadPoolExecutor(MAX_PARALLEL_SHARDS) as pool:
            return dict(zip(self.names, pool.map(on, self.names)))


@dataclass(frozen=True)
class _OldShard:
    """What was found on a shard that gives up the writes."""

    inventory: Inventory
    # For each enabled event, why the account could not disable it.
    events: Mapping[ObjectName, ShardferryError | None]
    irreversible: list[Finding]
    records: Mapping[ObjectName, ObjectRecord]
    # The objects of other databases that use the moved tables.
    users: list[ObjectName]


@dataclass(frozen=True)
class _NewShard:
    """What was found for a shard that gets the writes."""

    plan: ObjectPlan
    triggers: list[SchemaObject]
    # For each of the old side's events that it has, why the account could not enable it.
    events: Mapping[ObjectName, ShardferryError | None]
    findings: list[Finding]
    # The events that were enabled here when it last took the writes.
    once_enabled: Collection[str] = ()


@dataclass
class ObjectHandover:
    """The outcome of one look at both sides."""

    # By shard of the new side: the triggers to create, and the events to enable.
    triggers: dict[str, list[SchemaObject]]
    to_enable: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # By shard of the old side.
    to_disable: defaultdict[str, list[SchemaObject]] = field(default_factory=lambda: defaultdict(list))
    # An error among them is a reason to refuse.
    findings: list[Finding] = field(default_factory=list)
    # Reasons to refuse a switch, unless it has --no-reverse.
    irreversible: list[Finding] = field(default_factory=list)

    def hand_over(self, catalog: Catalog, event: SchemaObject, old: str, new: Collection[str]) -> None:
        """`catalog` leads from the old side to the new. A shared database's events are left as they are."""
        if not _is_shared(catalog, old, is_source=True):
            self.to_disable[old].append(event)
        for name in (name for name in new if not _is_shared(catalog, name, is_source=False)):
            self.to_enable[name].add(event.name)

    @property
    def trigger_names(self) -> tuple[str, ...]:
        return tuple(sorted({trigger.name for found in self.triggers.values() for trigger in found}))

    @property
    def disabled_names(self) -> list[str]:
        return sorted({event.name for found in self.to_disable.values() for event in found})

    @property
    def enabled_names(self) -> list[str]:
        return sorted(set[str]().union(*self.to_enable.values()))


class SwitchObjects:
    """The objects of a switch's shards. Making one reads both sides, and writes nothing."""

    def __init__(self, catalog: Catalog, sources: Databases, targets: Databases) -> None:
        self._catalog, self._old = catalog, sources.each(lambda _, source: _look_at_old(catalog, source))
        self._targets = replace(targets, names=[name for name in targets.names if _feeding(catalog, name, self._old)])
        self.plans = self._targets.each(self._plan)

    def move(self, carry_out: Callable[[str, ObjectPlan, SchemaObjects], ObjectPlan]) -> None:
        """Bring the targets up to date. `carry_out` returns the plan as it has turned out."""

        def on(shard: str, target: SchemaObjects) -> ObjectPlan:
            with target.locked():
                return carry_out(shard, self._plan(shard, target), target)

        self.plans = self._targets.each(on)

    def handover(self, *, may_write: bool) -> ObjectHandover:
        """With `may_write`, definers whose rights cannot be read are tried on the target."""
        catalog, old = self._catalog, self._old
        new = self._targets.each(
            lambda name, db: _look_at_new(catalog, name, old, self.plans[name], db, may_write=may_write)
        )
        result = _with_triggers(new)
        for name, target in new.items():
            # Those that were created on the target, and that a reverse has disabled.
            known = {event.name for event in target.plan.source.of_kind("event")}
            result.to_enable[name].update({*target.once_enabled} - known)
        for shard, source in old.items():
            result.irreversible += [replace(each, shard=place_of("source", shard)) for each in source.irreversible]
            for user in () if _is_shared(catalog, shard, is_source=True) else source.users:
                cause = f"{user} stays on the source's server, and uses tables that are moved"
                result.findings.append(Finding("warning", cause, "After the switch, point it at the target."))
            fed = {name: target for name, target in new.items() if shard in feeders(catalog, name)}
            taken = {step.item.id for each in fed.values() for step in each.plan.steps if not step.item.problem}
            for event in (each for each in source.inventory.objects if each.id in taken and each.id in source.events):
                absent = ShardferryError("it is not on the target")
                problems = [source.events[event.id], *(each.events.get(event.id, absent) for each in fed.values())]
                if problem := next(filter(None, problems), None):
                    cause = f"{event} stays enabled on the source, where its writes will be refused: {problem.cause}"
                    result.findings.append(Finding("warning", cause, problem.remedy))
                    continue
                result.hand_over(catalog, event, shard, fed)
        return result

    def _plan(self, shard: str, target: SchemaObjects) -> ObjectPlan:
        source = merged(_feeding(self._catalog, shard, self._old))
        is_shared = _is_shared(self._catalog, shard, is_source=False)
        return plan_objects(self._catalog, source, target, takes_writes=False, is_shared=is_shared)


def reverse_objects(back: Catalog, targets: Databases, sources: Databases, *, may_write: bool) -> ObjectHandover:
    """`back` is the reversed catalog. Triggers and the events' states go back, and no other definition does."""
    old = targets.each(lambda _, target: _look_at_old(back, target))

    def look(shard: str, source: SchemaObjects) -> _NewShard:
        inventories = _feeding(back, shard, old) or {name: each.inventory for name, each in old.items()}
        plan = ObjectPlan(merged(inventories), source.read())
        return _look_at_new(back, shard, old, plan, source, may_write=may_write, originals=source.saved_triggers())

    new = sources.each(look)
    result = _with_triggers(new)
    for shard, target in old.items():
        fed = {name: source for name, source in new.items() if shard in feeders(back, name)} or new
        if _is_shared(back, shard, is_source=True):
            continue
        result.findings += _changed_on_target(back, target, [source.plan.target for source in fed.values()])
        for event in (each for each in target.inventory.objects if each.id in target.events):
            if event.id not in target.records and not _is_the_applications(back, target.inventory, event):
                continue
            having = [name for name, source in fed.items() if event.id in source.events]
            # In a merge, it may have been enabled on only some of the source shards.
            having = [name for name in having if event.name in fed[name].once_enabled] or having
            if problem := next(
                filter(None, [target.events[event.id], *(fed[n].events[event.id] for n in having)]), None
            ):
                result.findings.append(Finding("warning", f"{event} stays enabled on the target: {problem}", _BY_HAND))
                continue
            result.hand_over(back, event, shard, having)
    return result


def _is_shared(catalog: Catalog, shard: str, *, is_source: bool) -> bool:
    workflow = catalog.workflow
    return workflow.is_shared((workflow.source if is_source else workflow.target).shard(shard))


def _feeding(catalog: Catalog, shard: str, old: Mapping[str, _OldShard]) -> dict[str, Inventory]:
    return {name: old[name].inventory for name in feeders(catalog, shard) if name in old}


def _with_triggers(new: Mapping[str, _NewShard]) -> ObjectHandover:
    findings = [finding for each in new.values() for finding in each.findings]
    return ObjectHandover({name: each.triggers for name, each in new.items()}, findings=[*dict.fromkeys(findings)])


def _look_at_old(catalog: Catalog, database: SchemaObjects) -> _OldShard:
    inventory = database.read()
    # An interrupted command may have disabled some.
    waiting = database.events_to_enable()
    events = {e.id: database.obstacle(e) for e in inventory.of_kind("event") if e.is_enabled or e.name in waiting}
    triggers = [trigger for trigger in inventory.of_kind("trigger") if trigger.table in catalog.planned]
    irreversible = [finding for trigger in triggers for finding in cannot_come_back(catalog, trigger, database)]
    return _OldShard(inventory, events, irreversible, database.records(), database.users_elsewhere(catalog.planned))


def _look_at_new(
    catalog: Catalog,
    shard: str,
    old: Mapping[str, _OldShard],
    plan: ObjectPlan,
    database: SchemaObjects,
    *,
    may_write: bool,
    originals: Collection[SchemaObject] = (),
) -> _NewShard:
    """`originals` are the triggers that the shard had before. One that is unchanged is created just as it was."""
    wanted, findings = triggers_for(catalog, shard, {name: each.inventory for name, each in old.items()})
    findings += in_the_way(catalog, plan.target)
    before, triggers = {trigger.name: trigger for trigger in originals}, []
    for trigger in wanted:
        original = before.pop(trigger.name, None)
        findings += trigger_obstacles(catalog, trigger, plan)
        if original and original.has_text_of(trigger) and original.table == trigger.table:
            findings += cannot_come_back(catalog, original, database)
            triggers.append(original)
            continue
        runnable, warning = as_runnable(trigger, database, may_write=may_write)
        findings += obstacles_elsewhere(catalog, runnable, plan, database, may_write=may_write)
        findings += [replace(warning, shard=place_of("target", shard))] if warning else []
        triggers.append(runnable)
    for there in filter(None, (plan.target.find(step.item.id) for step in plan.steps)):
        is_unknown = there.kind != "event" and there.definer in plan.unknown_definers
        if is_unknown and (problem := definer_problem(there, database, may_write=may_write)):
            findings.append(Finding("warning", f"{there} may fail: {problem.cause}", problem.remedy))
    for trigger in before.values():
        findings.append(Finding("warning", f"{trigger} is gone from the target, so the source does not get it back"))
    kept = (plan.target.find(each.id) or each for each in plan.source.of_kind("event") if plan.will_have(each.id))
    events = {event.id: database.obstacle(event) for event in kept}
    return _NewShard(plan, triggers, events, findings, database.events_to_enable())


def _changed_on_target(back: Catalog, target: _OldShard, sources: Collection[Inventory]) -> Iterator[Finding]:
    found, changes = target.inventory, {}
    for name, record in target.records.items():
        if (there := found.find(name)) is None:
            changes[name] = "dropped"
        elif not is_unchanged(there, record):
            changes[name] = "changed"
    recorded = {there.id for there in map(found.find, target.records) if there}
    for item in (item for item in found.objects if item.kind != "trigger" and item.id not in recorded):
        if _is_the_applications(back, found, item) and not any(each.has(item.id) for each in sources):
            changes[item.id] = "created"
    for name, change in changes.items():
        cause = f"{name} was {change} on the target, which is not carried back"
        yield Finding("warning", cause, "Make the same change on the source.")


def _is_the_applications(back: Catalog, target: Inventory, item: SchemaObject) -> bool:
    """Whether it goes with the moved tables, in a database that may hold other applications' too."""
    return target.tables <= back.planned.keys() or bool(tables_reached(target, item) & back.planned.keys())
