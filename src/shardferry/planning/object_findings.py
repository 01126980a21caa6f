"""What `check`, `plan` and `switch` say about views, routines and events: which stay behind, and which will differ."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.registry import open_objects
from shardferry.model.findings import Finding, place_of
from shardferry.model.objects import ROUTINES, SchemaObject
from shardferry.model.workflow import Shard
from shardferry.planning.catalog import Catalog
from shardferry.planning.move import Move
from shardferry.planning.object_plan import ObjectPlan, plan_objects, read_sources
from shardferry.planning.object_selection import staying_tables, tables_reached
from shardferry.sharding import Reference
from shardferry.state.objects import ObjectStatus, load_object_statuses


def object_findings(move: Move, catalog: Catalog) -> Iterator[Finding]:
    """Ask both sides, and write nothing. If a shard cannot be asked, its ServerError follows the others' findings."""
    if not catalog.workflow.moves_objects or catalog.cutover.is_completed:
        return
    targets = [shard.name for shard in catalog.workflow.taking.shards if shard.name not in catalog.cutover.targets]
    sources, errors = read_sources(catalog, targets, move.connections)
    workflow = move.identified() if sources else catalog.workflow

    def plan(shard: Shard) -> ObjectPlan:
        with closing(open_objects(workflow, shard.writer)) as target:
            return plan_objects(
                catalog, sources[shard.name], target, takes_writes=False, is_shared=workflow.is_shared(shard)
            )

    keyspace = replace(workflow.target, shards=tuple(s for s in workflow.target.shards if s.name in sources))
    plans, target_errors = move.connections.ask_shards(keyspace, plan, "reading views, routines and events")
    yield from describe_plans(catalog, plans, load_object_statuses(move.store, move.name))
    for definer in sorted({definer for each in plans.values() for definer in each.unknown_definers}):
        cause = f"the privileges of definer {definer} on the target cannot be read, and its objects need them"
        yield Finding("warning", cause, "Grant it there what it has on the source's database. `switch` tries it.")
    for error in errors + target_errors:
        raise error


def describe_plans(
    catalog: Catalog, plans: Mapping[str, ObjectPlan], reported: Mapping[str, Iterable[ObjectStatus]]
) -> list[Finding]:
    """Both are by target shard. A definition that the target refuses shows only in what a run has `reported`."""
    findings: list[Finding] = []
    for shard, plan in plans.items():
        failed = {(s.kind, s.name, s.digest): s for s in reported.get(shard, ()) if s.state == "failed"}
        for step in plan.steps:
            status = step.status
            if step.action == "create":
                status = failed.get((status.kind, status.name, status.digest), status)
            if status.warning:
                place = place_of("target", shard) if step.side == "target" else step.side
                findings.append(Finding("warning", status.warning, status.remedy, shard=place))
        for error in plan.later_obstacles:
            cause = f"{error.cause}, which the objects that cannot be read will need"
            findings.append(Finding("warning", cause, error.remedy, shard=place_of("target", shard)))
        moved = [step.item for step in plan.steps if step.action != "skip"]
        findings += [*plan.source.hidden.values(), *_collation(plan), *_events(plan, moved)]
        findings += [*_staying_triggers(catalog, plan), *_on_shards(catalog, plan, moved)]
    return [*dict.fromkeys(findings)]


def _collation(plan: ObjectPlan) -> Iterator[Finding]:
    if plan.collation and plan.other_tables:
        yield Finding(
            "warning",
            f"the target's database keeps its default collation {plan.target.collation}, since it also holds table"
            f" {plan.other_tables[0]}. The source's is {plan.collation}",
            "If new tables are to get the source's, run ALTER DATABASE there.",
        )


def _events(plan: ObjectPlan, moved: Iterable[SchemaObject]) -> Iterator[Finding]:
    source, target = plan.source, plan.target
    for event in (item for item in moved if item.kind == "event" and item.source):
        if source.runs_events and not target.runs_events:
            cause = f"{event} will not run, since the target's event scheduler is off"
            yield Finding("warning", cause, "Set event_scheduler=ON on the target's servers.")
        if event.is_enabled and target.runs_events and not source.runs_events:
            cause = f"{event} does not run now, since the source's event scheduler is off, and will after the switch"
            yield Finding("warning", cause, "Disable it on the source if it must not run.")
        if event.runs_by_server_time and source.time_zone != target.time_zone:
            cause = f"{event} runs by its server's clock: {source.time_zone} now, and {target.time_zone} on the target"
            yield Finding("warning", cause, "Create it again on the source, in a session with a time_zone of its own.")


def _staying_triggers(catalog: Catalog, plan: ObjectPlan) -> Iterator[Finding]:
    staying = staying_tables(catalog, plan.source)
    for trigger in (each for each in plan.source.of_kind("trigger") if each.table in staying):
        if used := sorted(tables_reached(plan.source, trigger) & {*catalog.chosen}):
            yield Finding(
                "warning",
                f"{trigger} stays with table {trigger.table}, and uses {', '.join(used)}. After a switch it reads the"
                " source's copy, and fails if it writes that",
                f"Move {trigger.table} too, or drop the trigger.",
            )


def _on_shards(catalog: Catalog, plan: ObjectPlan, moved: list[SchemaObject]) -> Iterator[Finding]:
    if (shards := len(catalog.workflow.target.shards)) == 1:
        return
    split = {name for name, spec in catalog.planned.items() if not isinstance(spec.plan.target_rule, Reference)}
    for item in moved:
        if item.kind == "event":
            cause = f"each of the {shards} target shards would run {item}, on its own rows"
            yield Finding("warning", cause, "Add it to tables.ignore if it must run only once.")
        elif tables_reached(plan.source, item) & split:
            yield _sees_one_shard(item)
    for trigger in (each for each in plan.source.of_kind("trigger") if each.table in catalog.planned):
        tables = tables_reached(plan.source, trigger)
        used_copies = (tables & catalog.planned.keys()) - split if trigger.table in split else set()
        for table in sorted(used_copies):
            yield Finding(
                "warning",
                f"{trigger} uses {table}, a reference table. If it writes that, each shard's copy gets other rows after"
                " the switch, and `reverse` refuses",
                "Shard each table that a trigger writes by the same value as the trigger's own.",
            )
        if tables & split and (others := sorted(tables - {trigger.table} - used_copies)):
            yield Finding(
                "warning",
                f"{trigger} reads and writes {', '.join(others)} only on the shard where it fires",
                "Shard each table that a trigger writes by the same value as the trigger's own.",
            )


def _sees_one_shard(item: SchemaObject) -> Finding:
    verb = "reads and writes" if item.kind in ROUTINES else "sees"
    return Finding("warning", f"{item} {verb} the rows of one shard only", "Have the application ask the right shard.")
