"""Every reason not to switch or reverse, found before anything changes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from shardferry.connectors.fence import Fence
from shardferry.connectors.marks import Mark
from shardferry.connectors.objects import SchemaObjects
from shardferry.connectors.registry import open_source
from shardferry.cutover.command import Command
from shardferry.cutover.downstream import warn_of_readers
from shardferry.cutover.drift import changed_while_fenced
from shardferry.cutover.object_handover import Databases, ObjectHandover, SwitchObjects, reverse_objects
from shardferry.cutover.obstacles import (
    NO_REVERSE,
    fenced_by_namesake,
    fenced_by_others,
    id_collision,
    irreversible,
    merged_tables,
    moved_on,
    online_schema_changes,
    staying_data,
    unfenced_cascades,
)
from shardferry.cutover.rebalance_checks import switch_findings
from shardferry.cutover.route_hook import missing_hook
from shardferry.cutover.shard_reads import open_primary, read_damage
from shardferry.cutover.sides import ShardSet, Sides, states_of
from shardferry.cutover.steps import listed, refuse, warn_of
from shardferry.engine.objects import carry_out
from shardferry.engine.status import TableView
from shardferry.errors import ConfigError, ServerError, ShardferryError, TableError, TransientError
from shardferry.formatting import shard_text
from shardferry.model.findings import Finding
from shardferry.model.flow import Stream, on_streams
from shardferry.model.objects import ObjectName
from shardferry.model.schema import Table
from shardferry.model.workflow import Keyspace, Workflow
from shardferry.planning.catalog import Catalog, reason_of
from shardferry.planning.object_findings import describe_plans
from shardferry.planning.object_plan import ObjectPlan
from shardferry.planning.reverse import reversed_catalog
from shardferry.planning.routing import Route
from shardferry.state import ControlStore
from shardferry.state.cutovers import Cutover, Handover
from shardferry.state.objects import load_object_statuses, save_object_statuses, worst_statuses
from shardferry.verify.verdicts import ROWS_DIFFER

# The definition of each moved table, by name and then shard.
_Schemas = Mapping[str, Mapping[str, Table]]


@dataclass(frozen=True)
class HandoverPlan:
    """What a handover's checks found out, and its later steps need."""

    objects: ObjectHandover
    # Reads what tells whether a shard's definitions have changed; and what that was on each shard of the old side.
    read_stamp: Callable[[Fence], object]
    stamps: Mapping[str, object]
    # Table and column, for each column that only the target has.
    target_only: tuple[tuple[str, str], ...]
    # Whether it is a switch with --no-reverse.
    one_way: bool = False
    # Brings the target's objects up to date once more. Until the handover is recorded, a worker that has read the
    # source earlier, or on a replica, can put an older definition back.
    move_objects: Callable[[], None] = lambda: None
    # Describes the rows that would stay behind on the old side. It is asked once more when the writes have paused.
    stranded_rows: Callable[[], list[str]] = list


def check_switch(
    command: Command, catalog: Catalog, handover: Handover, unready: Iterable[str], leave_behind: bool, no_reverse: bool
) -> HandoverPlan:
    """Raise the first group of reasons not to switch, or else add the warnings to the command's steps."""
    sides, steps, workflow, tables = command.sides, command.steps, catalog.workflow, catalog.planned
    refuse("switch", merged_tables(catalog), ConfigError)
    # Before the tables' states, since another workflow's fence may be the reason why a table is blocked.
    refuse("switch", _fenced_by_others(sides, catalog, handover))
    refuse("switch", _moves_of_same_name(sides, catalog.cutover))
    refuse("switch", unready)
    refuse("switch", missing_hook(workflow))
    refuse("switch", _damaged(sides.workflow, command.store, catalog, handover))
    sources, targets = sides.source.fences(handover.sources), sides.target.fences(handover.targets)
    on_source, on_target = _schemas(catalog, handover)
    refuse("switch", unfenced_cascades(_each_table(on_source), catalog))
    in_use = switch_findings(catalog, _routes(catalog, handover, on_source))
    refuse("switch", (f"{each.table}: {reason}" for each in in_use for reason in _errors([each])))
    warn_of(steps, in_use)
    # Only the objects that are moved count, since an application may be creating and dropping others all the time.
    moved = {ObjectName(s.kind, s.name) for s in worst_statuses(command.store, workflow.name) if s.state == "moved"}
    read_stamp = partial(_stamp, tables, moved)
    stamps = {shard: read_stamp(fence) for shard, fence in sources.items()}
    objects, move_objects = _switch_objects(command, catalog, sources, targets)
    refuse("switch", _errors(objects.findings))
    needs = [] if leave_behind else [*staying_data(catalog)]
    if not no_reverse:
        cascading = {t.name for t in _each_table(on_target) if any(k.actions for k in t.foreign_keys)}
        reasons = [
            *irreversible(catalog, {name: each[handover.sources[0]] for name, each in on_source.items()}, cascading)
        ]
        reasons += [*_errors(objects.irreversible), *_unreadable(workflow.target, handover, next(iter(tables)))]
        needs += [f"{reason.rstrip('.')}. {NO_REVERSE}" for reason in reasons]
    refuse("switch", needs, ConfigError)
    steps.warnings += _shared_ids(sides, handover, catalog)
    steps.warnings += _stale_copies(catalog, targets)
    effect = "gets no more changes after the switch" if no_reverse else "gets changes only while they are carried back"
    effect = f"for the moving rows {effect}" if workflow.shares_databases else effect
    warn_of_readers(command, catalog, ShardSet(sides.source, handover.sources), tables, effect)
    for child, parent in sorted({pair for fence in sources.values() for pair in fence.dependants(tables)}):
        steps.warnings.append(
            f"{child} stays, and has a foreign key to {parent}. Writes on the target neither check it nor cascade"
            f" through it, so {child} may be left with orphans. Move it too, or drop the key"
        )
    warn_of(steps, objects.findings)
    target_only = _target_only(catalog, on_source, on_target)
    if not no_reverse:
        steps.warnings += not_carried_back(target_only)
        steps.warnings += dict.fromkeys(
            f"{name}.{column.name} is {tables[name].fate_of(column.name)}, so what is written to it on the target is"
            " not carried back"
            for name, schemas in on_target.items()
            for schema in schemas.values()
            for column in schema.columns
            if column.name.lower() in tables[name].excluded and (name, column.name) not in target_only
        )
    return HandoverPlan(objects, read_stamp, stamps, target_only, no_reverse, move_objects)


def target_only_now(catalog: Catalog, handover: Handover) -> tuple[tuple[str, str], ...]:
    return _target_only(catalog, *_schemas(catalog, handover))


def not_carried_back(columns: Collection[tuple[str, str]]) -> list[str]:
    return [f"only the target has {table}.{column}, so it is not carried back" for table, column in columns]


def check_reverse(command: Command, catalog: Catalog, handover: Handover) -> HandoverPlan:
    """Raise the reasons not to reverse, or else add the warnings to the command's steps."""
    sides, cutover = command.sides, command.record.now
    if one_way := [name for name in handover.targets if name in cutover.one_way]:
        why = "it was switched to with --no-reverse, or the source has been restored since"
        refuse("reverse", [f"the writes of {shard_text(listed(one_way), 'target')} are not carried back: {why}"])
    back = reversed_catalog(catalog, cutover)
    refuse("reverse", [f"{name} has no plan under this config" for name in cutover.tables if name not in back.planned])
    sources, targets = sides.source.fences(handover.sources), sides.target.fences(handover.targets)
    on_source, on_target = _schemas(catalog, handover)
    reasons = [*_fenced_by_others(sides, catalog, handover)]
    for fence in (*targets.values(), *sources.values()) if catalog.workflow.shares_databases else ():
        reasons += [
            f"{trigger} on {shard_text(fence.shard)} has been created since the switch, and none is handed over in a"
            " database that stays in use. Drop it"
            for trigger in fence.triggers(catalog.planned)
        ]
    read_stamp = partial(_stamp, catalog.planned, ())
    stamps = {shard: read_stamp(fence) for shard, fence in targets.items()}
    reversing = replace(back, cutover=cutover)
    objects = reverse_objects(reversing, _databases(targets), _databases(sources), may_write=not command.steps.dry_run)
    reasons += _errors(objects.findings)
    reasons += [
        f"only the target had {table}.{column} at the switch, so its values were not carried back to the column that"
        " the source has now. Drop it on the source"
        for table, column in cutover.target_only
        if any(c.name.lower() == column.lower() for each in on_source.get(table, {}).values() for c in each.columns)
    ]
    reasons += [
        f"the source has gained column {table}.{column}: add it on the target too"
        for table, column in _columns_lacking(on_source, on_target)
        if column.lower() not in catalog.planned[table].excluded
    ]
    reasons += unfenced_cascades(_each_table(on_target), catalog)
    reasons += online_schema_changes(states_of(targets), catalog.by_target)
    reasons += changed_while_fenced(command, catalog, handover)
    refuse("reverse", reasons)
    effect = "gets changes only while this workflow runs"
    warn_of_readers(command, catalog, ShardSet(sides.target, handover.targets), catalog.planned, effect)
    warn_of(command.steps, objects.findings)
    return HandoverPlan(objects, read_stamp, stamps, cutover.target_only)


def _switch_objects(
    command: Command, catalog: Catalog, sources: Mapping[str, Fence], targets: Mapping[str, Fence]
) -> tuple[ObjectHandover, Callable[[], None]]:
    """Bring the target's objects up to date first, since its triggers may need them. The function does so again."""
    store, steps, name = command.store, command.steps, catalog.workflow.name
    objects = SwitchObjects(catalog, _databases(sources), _databases(targets))

    def move(shard: str, plan: ObjectPlan, target: SchemaObjects) -> ObjectPlan:
        statuses = carry_out(plan, target, takes_writes=False)
        save_object_statuses(store, name, {shard: statuses})
        return plan.after(statuses, target.read())

    if behind := [shard for shard, plan in objects.plans.items() if plan.has_work]:
        what = f"bring the views, routines and events of {ShardSet(command.sides.target, behind)} up to date"
        steps.take(what, objects.move, move)
    result = objects.handover(may_write=not steps.dry_run)
    result.findings += describe_plans(catalog, objects.plans, load_object_statuses(store, name))
    has_objects = any(plan.steps for plan in objects.plans.values())
    return result, partial(objects.move, move) if has_objects else lambda: None


def _fenced_by_others(sides: Sides, catalog: Catalog, handover: Handover) -> Iterator[str]:
    for side, names in ((sides.source, handover.sources), (sides.target, handover.targets)):
        yield from fenced_by_others(states_of(side.present(names)), partial(side.moving_on, catalog))
    old, _ = sides.old_and_new(handover)
    states = states_of(old.side.present(old.names))
    yield from moved_on(states, partial(old.side.moving_on, catalog), is_source=old.side is sides.source)


def _routes(catalog: Catalog, handover: Handover, on_source: _Schemas) -> dict[str, Route]:
    shard = handover.sources[0]
    return {name: Route(catalog, spec, on_source[name][shard], shard) for name, spec in catalog.planned.items()}


def _stamp(tables: Collection[str], objects: Collection[ObjectName], fence: Fence) -> object:
    return fence.trigger_stamps(tables), fence.objects.stamps(objects)


def _databases(fences: Mapping[str, Fence]) -> Databases:
    return Databases([*fences], lambda name: nullcontext(fences[name].objects))


def _errors(findings: Iterable[Finding]) -> list[str]:
    return [f"{each.cause}. {each.remedy or ''}".rstrip() for each in findings if each.level == "error"]


def _each_table(schemas: _Schemas) -> Iterator[Table]:
    return (table for tables in schemas.values() for table in tables.values())


def unready_tables(
    catalog: Catalog, handover: Handover, views: Sequence[TableView], unverified: Iterable[tuple[str, Stream, str]]
) -> Iterator[str]:
    """Why tables are not yet copied, caught up and verified on the handover's streams."""
    if not catalog.chosen:
        yield "it has no tables"
    for (name, what), streams in unready_flows(catalog, handover, views, unverified).items():
        yield f"{place.lstrip()}, {name} {what}" if (place := on_streams(streams)) else f"{name} {what}"


def unready_flows(
    catalog: Catalog, handover: Handover, views: Sequence[TableView], unverified: Iterable[tuple[str, Stream, str]]
) -> dict[tuple[str, str], list[Stream]]:
    """By table and what it lacks, the streams. A table that has no plan has none."""
    workflow, views = catalog.workflow.name, [view for view in views if view.entry.chosen]
    unready: dict[tuple[str, str], list[Stream]] = defaultdict(list)
    for table in views:
        if not table.streams:
            unready[table.name, f"is blocked: {table.reason}"] = []
        for view in (view for view in table.streams if view.stream.source in handover.sources):
            if view.state in ("copying", "waiting", "indexing"):
                unready[table.name, f"is {view.state}: let `shardferry run {workflow}` finish"].append(view.stream)
            elif view.state in ("blocked", "paused") and view.stream.source not in catalog.cutover.idle_sources:
                unready[table.name, f"is {view.state}: {view.reason}"].append(view.stream)
            elif view.status.behind:
                unready[table.name, "is lagging: let it work off its backlog"].append(view.stream)
    waiting = {table for table, _ in unready}
    for name, stream, reason in unverified:
        if name not in waiting:
            remedy = f"Run `shardferry verify {workflow}{' --repair' if ROWS_DIFFER in reason else ''}`"
            unready[name, f"has no passing verification: {reason.rstrip('.')}. {remedy}"].append(stream)
    return unready


def _damaged(workflow: Workflow, store: ControlStore, catalog: Catalog, handover: Handover) -> Iterator[str]:
    """Ask the target itself, since the status shows a replaced table only after a run has noticed it."""
    for stream in (stream for stream in catalog.streams if stream.source in handover.sources):
        for name, damage in read_damage(workflow, store, stream).items():
            if name in catalog.planned:
                yield (
                    f"{name}{on_streams([stream])} must be copied again, since {damage.cause}."
                    f" Run `shardferry run {workflow.name}`, and then verify"
                )


def _schemas(catalog: Catalog, handover: Handover) -> tuple[_Schemas, _Schemas]:
    """The moved tables' definitions on the handover's source shards, and on its target shards."""
    source, target = catalog.workflow.source, catalog.workflow.target
    return _describe(source, handover.sources, catalog), _describe(target, handover.targets, catalog)


def _describe(keyspace: Keyspace, shards: tuple[str, ...], catalog: Catalog) -> _Schemas:
    found: dict[str, dict[str, Table]] = defaultdict(dict)
    for shard in shards:
        with open_primary(keyspace.shard(shard)) as source:
            for name in catalog.planned:
                if (table := source.describe(name)) is None:
                    raise ShardferryError(f"it is missing in keyspace {keyspace.name}", shard=shard, table=name)
                found[name][shard] = table
    return found


def _columns_lacking(these: _Schemas, those: _Schemas) -> Iterator[tuple[str, str]]:
    for name, tables in these.items():
        shared = set.intersection(*({c.name.lower() for c in table.columns} for table in those[name].values()))
        columns = (c for table in tables.values() for c in table.columns if not c.generated)
        yield from dict.fromkeys((name, c.name) for c in columns if c.name.lower() not in shared)


def _target_only(catalog: Catalog, on_source: _Schemas, on_target: _Schemas) -> tuple[tuple[str, str], ...]:
    return tuple(sorted({*catalog.cutover.target_only, *_columns_lacking(on_target, on_source)}))


def _moves_of_same_name(sides: Sides, cutover: Cutover) -> Iterator[str]:
    """Every shard is checked: two moves that each switched a part of the source would misroute each other's part."""
    name, ours, found = sides.workflow.name, Mark.of(sides.workflow), sides.survey()
    yield from fenced_by_namesake(found, cutover)
    for shard, fence in sides.target.present(sides.target.names).items():
        marks = [mark for table in fence.filled_tables().values() for mark in table.marks]
        if any(mark and not ours.is_same_move(mark) for mark in (found.targets[shard].mark, *marks)):
            yield (
                f"another move that is also named {name} writes {shard_text(shard, 'target')}."
                " Complete or cancel it first"
            )


def _unreadable(keyspace: Keyspace, handover: Handover, table: str) -> Iterator[str]:
    for shard in handover.targets:
        with closing(open_source(keyspace.shard(shard))) as source:
            try:
                source.start(table, streaming=True)
            except TransientError:
                raise
            except (ServerError, TableError) as error:
                yield f"the changes on {shard_text(shard, 'target')} cannot be read: {reason_of(error).rstrip('.')}"


def _shared_ids(sides: Sides, handover: Handover, catalog: Catalog) -> Iterator[str]:
    targets = {name: fence for name, fence in sides.target.present(sides.target.names).items() if not fence.is_shared}
    series = {name: fence.id_series() for name, fence in targets.items()}
    tables = next((fence.counters(catalog.planned) for fence in targets.values()), {}) if len(targets) > 1 else {}
    if found := id_collision(series, tables):
        yield f"{found.cause}. {found.remedy}".removesuffix(".")


def _stale_copies(catalog: Catalog, targets: Mapping[str, Fence]) -> Iterator[str]:
    for name in sorted({name for fence in targets.values() for name in fence.filled_tables()} - catalog.planned.keys()):
        entry = catalog.entries.get(name)
        why = entry.reason.removesuffix("; the target keeps its data") if entry else "the source no longer has it"
        if entry is None and catalog.workflow.rename:
            why = "no source table goes to it now"
        there = catalog.workflow.rename.on_target(name)
        yield (
            f"the target's {there} is stale, since it has left the workflow ({why}). It is not switched or fenced:"
            " drop it there, or add it to the workflow again"
        )
