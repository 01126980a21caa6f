"""The user's triggers in a cutover. Only the side that takes the writes has them, so each fires once.

A handover creates them on the new side before its commit point, and drops them on the old side after it. The
old side saves their definitions first, and no stream writes it until they are gone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from shardferry.connectors.fence import Fence
from shardferry.connectors.objects import SchemaObjects
from shardferry.errors import ShardferryError
from shardferry.model.findings import Finding
from shardferry.model.objects import Inventory, SchemaObject
from shardferry.planning.catalog import Catalog
from shardferry.planning.object_plan import ObjectPlan, unseen


def suspend_triggers(fence: Fence, tables: Collection[str], deadline: float) -> None:
    """Save the user's triggers on a fenced shard, and drop them. It can be repeated after a kill."""
    if not fence.is_shared and (present := fence.triggers(tables)):
        names = [trigger.name for trigger in present]
        rest = [trigger for trigger in fence.objects.saved_triggers() if trigger.name not in names]
        fence.objects.save_triggers([*present, *rest])
        fence.drop_triggers(names, deadline)


def restore_triggers(fence: Fence, deadline: float) -> None:
    """Create the saved triggers that the shard lacks. It can be repeated after a kill."""
    if saved := fence.objects.saved_triggers():
        tables = fence.existing({trigger.table for trigger in saved})
        present = {trigger.name for trigger in fence.triggers(tables)}
        fence.create_triggers([each for each in saved if each.name not in present and each.table in tables], deadline)
        fence.objects.save_triggers(())


def triggers_for(
    catalog: Catalog, shard: str, old_side: Mapping[str, Inventory]
) -> tuple[list[SchemaObject], list[Finding]]:
    """The triggers that one shard of the new side needs, and a finding for each table whose old shards disagree.

    `catalog` has the streams from the old side to the new one.
    """
    wanted, findings = [], []
    by_table = {source: defaultdict[str, list[SchemaObject]](list) for source in old_side}
    for source, inventory in old_side.items():
        for trigger in inventory.of_kind("trigger"):
            by_table[source][trigger.table].append(trigger)
    for name, spec in catalog.planned.items():
        # A reference table can come from a shard that is not part of this handover.
        sources = [source for source in spec.plan.sources_of(shard) if source in old_side] or [*old_side]
        first, *others = (by_table[source][catalog.workflow.source.renames.on_target(name)] for source in sources)
        if any(not _are_alike(first, other) for other in others):
            cause = f"the shards of keyspace {catalog.workflow.source.name} disagree on the triggers of {name}"
            findings.append(Finding("error", cause, "Make them equal.", table=name))
        wanted += first
    return wanted, findings


def in_the_way(catalog: Catalog, new_side: Inventory) -> Iterator[Finding]:
    """The triggers of a shard that a stream is writing."""
    # An interrupted handover may have created these, and drops them again.
    ours = catalog.cutover.handover.triggers if catalog.cutover.handover else ()
    moved = {new_side.table(name) for name in catalog.by_target}
    for trigger in new_side.of_kind("trigger"):
        if trigger.table in moved and trigger.name not in ours:
            cause = f"{trigger} in keyspace {catalog.workflow.target.name} would fire for every replicated row"
            yield Finding("error", cause, "Drop it.", table=trigger.table)


def _are_alike(these: Sequence[SchemaObject], those: Sequence[SchemaObject]) -> bool:
    pairs = zip(*(sorted(each, key=lambda t: t.source.options if t.source else ("", "")) for each in (these, those)))
    return len(these) == len(those) and all(one.name == other.name and one.has_text_of(other) for one, other in pairs)


def definer_problem(item: SchemaObject, database: SchemaObjects, *, may_write: bool) -> ShardferryError | None:
    """Why the object would fail in this database. With `may_write`, its definer's rights may be tried there."""
    if problem := database.definer_problem(item):
        return problem
    is_known = item.definer == database.account() or (
        item.kind != "trigger" and database.sees_privileges_of(item.definer)
    )
    if may_write and not is_known and not database.try_definer(item):
        cause = f"its definer {item.definer} lacks privileges on that database"
        return ShardferryError(cause, remedy="Grant it what it has on the other side, for the whole database.")
    return None


def as_runnable(
    trigger: SchemaObject, database: SchemaObjects, *, may_write: bool
) -> tuple[SchemaObject, Finding | None]:
    """The trigger with its own definer where that works. Otherwise with our account, and a warning."""
    account = database.account()
    if trigger.definer == account:
        return trigger, None
    if not (problem := database.obstacle(trigger) or definer_problem(trigger, database, may_write=may_write)):
        return trigger, None
    cause = f"{trigger} will run as {account}, and not as {trigger.definer}: {problem.cause}"
    return replace(trigger, definer=account), Finding("warning", cause, problem.remedy, table=trigger.table)


def trigger_obstacles(catalog: Catalog, trigger: SchemaObject, plan: ObjectPlan) -> Iterator[Finding]:
    """Why the trigger could not be created on the new side, or would miss something there. `plan` leads there."""
    if (other := plan.target.find(trigger.id)) and other.table.lower() != trigger.table.lower():
        yield _error(trigger, f"cannot be created: table {other.table} has a trigger of that name", "Drop that one.")
    side, steps = catalog.workflow.target.name, {step.item.id: step for step in plan.steps}
    needs = {name for item in plan.source.reached_from(trigger) for name in item.needs if not name.database}
    renames = catalog.workflow.source.renames or catalog.workflow.target.renames
    tables = {trigger.table, *(name.name for name in needs if name.kind == "table")}
    if renamed := sorted(name for name in tables if renames.on_target(name) != name):
        remedy = "Drop the trigger, and create it on the other side afterwards, with that side's names."
        yield _error(trigger, f"names table {renamed[0]}, which has another name in keyspace {side}", remedy)
        return
    for name in sorted(name for name in needs if name.kind != "table" or name.name not in catalog.planned):
        # The source of a reverse has kept its routines, even if the account may not list them.
        if not plan.will_have(name) and not (catalog.workflow.is_reverse and name.kind in plan.target.hidden):
            step = steps.get(name)
            why = f": {step.reason}" if step and step.reason else ""
            remedy = (step and step.remedy) or "Create that there, or drop the trigger."
            yield _error(trigger, f"needs {name}, which is not in keyspace {side}{why}", remedy)
        elif name.kind == "table":
            cause = f"{trigger} uses {name}, which is not replicated: what it writes there stays on that side"
            yield Finding("warning", cause, "Add the table to the workflow.", table=trigger.table)


def obstacles_elsewhere(
    catalog: Catalog, trigger: SchemaObject, plan: ObjectPlan, database: SchemaObjects, *, may_write: bool
) -> Iterator[Finding]:
    """What else can fail a trigger in a database where it has not run before. `trigger` has its definer there."""
    if trigger.problem:
        yield _error(trigger, f"cannot be moved: {trigger.problem}", trigger.remedy)
    elif problem := database.obstacle(trigger):
        yield _error(trigger, f"cannot be created: {problem.cause}", problem.remedy)
    elif why := database.dialect_problem(trigger):
        yield _error(trigger, f"cannot be moved: {why}", "Write it in SQL that both servers understand, or drop it.")
    has_new_definer = trigger.definer != (plan.source.find(trigger.id) or trigger).definer
    for item in plan.source.reached_from(trigger):
        yield from _excluded_columns(catalog, trigger, item)
        # On one server, what the trigger could reach as its definer, it still can.
        if plan.source.server != plan.target.server or (item is trigger and has_new_definer):
            for name in unseen(item, database):
                cause = f"needs {name}, which the server of keyspace {catalog.workflow.target.name} does not show"
                yield _error(trigger, cause, "Create it there, and let shardferry's account see it.")
        there = plan.target.find(item.id) or item
        is_there = item is not trigger and there.definer and plan.will_have(item.id)
        if is_there and (problem := definer_problem(there, database, may_write=may_write)):
            yield _error(trigger, f"needs {item}, and {problem.cause}", problem.remedy)


def _excluded_columns(catalog: Catalog, trigger: SchemaObject, item: SchemaObject) -> Iterator[Finding]:
    """`item` is the trigger, or something that it needs. A name that several of its tables have may be any one's."""
    specs = [catalog.planned[n.name] for n in item.needs if n.kind == "table" and n.name in catalog.planned]
    kept = {
        c.name.lower() for s in specs for c in catalog.entries[s.name].facts.columns if c.name.lower() not in s.excluded
    }
    for spec in specs:
        for column in sorted(spec.excluded):
            is_of_row = spec.name == item.table and {f"new.{column}", f"old.{column}"} & {*item.words}
            if is_of_row or (column in item.words and column not in kept):
                cause = f"uses {spec.name}.{column}, which is {spec.fate_of(column)}"
                yield _error(trigger, cause, f"Take it out of {spec.key_of(column)}.")


def _error(trigger: SchemaObject, cause: str, remedy: str | None) -> Finding:
    return Finding("error", f"{trigger} {cause}", remedy, table=trigger.table)


def cannot_come_back(catalog: Catalog, trigger: SchemaObject, source: SchemaObjects) -> Iterator[Finding]:
    """A reversible switch drops the source's triggers, and so must be able to create each again just as it is."""
    if problem := source.obstacle(trigger):
        yield _error(trigger, f"could not be created again on the source: {problem.cause}", problem.remedy)
    # On the target, that name would pass for its own database's, and be changed on its way back.
    targets = {shard.writer.database for shard in catalog.workflow.taking.shards}
    for name in (name for name in trigger.needs if name.database in targets):
        yield _error(trigger, f"uses {name}, in the target's own database", None)
