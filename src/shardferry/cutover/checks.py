"""Every reason not to switch or reverse, found before anything changes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import combinations

from shardferry.connectors.fence import Fence, Trigger
from shardferry.connectors.marks import Mark
from shardferry.connectors.registry import open_source
from shardferry.cutover.data_loss import damage_on
from shardferry.cutover.downstream import reader_warnings, readers, stale_copies
from shardferry.cutover.sides import Sides
from shardferry.cutover.source_drift import changed_while_fenced
from shardferry.cutover.steps import Steps, listed, refuse
from shardferry.engine.status import table_views
from shardferry.errors import ConfigError, ServerError, ShardferryError, TableError, TransientError
from shardferry.model.schema import Table
from shardferry.model.workflow import Keyspace
from shardferry.planning.catalog import Catalog, reason_of
from shardferry.planning.move import Move
from shardferry.planning.reverse import reversed_catalog
from shardferry.sharding import Sharded
from shardferry.state.cutovers import Cutover, Handover
from shardferry.verify import unverified

_Layouts = Mapping[str, Mapping[str, Table]]


@dataclass(frozen=True)
class Findings:
    """What a switch learns on the way, and needs later."""

    # The user's triggers, for each target shard.
    triggers: Mapping[str, list[Trigger]]
    target_only: tuple[tuple[str, str], ...]


def check_switch(
    move: Move, catalog: Catalog, sides: Sides, scope: Handover, steps: Steps, *, leave_behind: bool, no_reverse: bool
) -> Findings:
    workflow, tables = move.workflow, catalog.planned
    # First, since another workflow's fence may be the reason why a table is blocked.
    present = sides.source.present(scope.sources), sides.target.present(scope.targets)
    refuse("switch", [reason for fences in present for reason in _rivals(fences, tables)])
    refuse("switch", [*_namesakes(sides, catalog.cutover)])
    refuse("switch", [*_unready(move, scope)])
    refuse("switch", [*_replaced(move, catalog, scope)])
    sources, targets = sides.source.fences(scope.sources), sides.target.fences(scope.targets)
    old, new = _layouts(workflow.source, scope.sources, catalog), _layouts(workflow.target, scope.targets, catalog)
    refuse("switch", [*_leaks(old, catalog), *_would_fire(targets, catalog)])
    theirs = {shard: fence.triggers(tables) for shard, fence in sources.items()}
    triggers = {target: _triggers_for(target, theirs, catalog) for target in targets}
    needs = [] if leave_behind else [*_left_behind(catalog)]
    if not no_reverse:
        inexact = [*_inexact(catalog, theirs, old, new), *_unreadable(workflow.target, scope, next(iter(tables)))]
        needs += [f"{reason}. With --no-reverse it goes ahead, and cannot be reversed" for reason in inexact]
    refuse("switch", needs, ConfigError)
    steps.warnings += _shared_ids(sides, scope, catalog)
    steps.warnings += stale_copies(catalog, targets)
    effect = "gets no more changes after the switch" if no_reverse else "gets changes only while they are carried back"
    steps.warnings += reader_warnings(readers(move, workflow.source, scope.sources, tables), workflow.source, effect)
    for child, parent in sorted({pair for fence in sources.values() for pair in fence.dependants(tables)}):
        steps.warnings.append(
            f"{child} stays, and has a foreign key to {parent}. Writes on the target neither check it nor cascade"
            f" through it, so {child} may be left with orphans. Move it too, or drop the key"
        )
    for shard, fence in targets.items():
        if others := sorted({t.definer for t in triggers[shard]} - {account := fence.account()}):
            steps.warnings.append(f"on shard {shard}, the triggers will run as {account}, and not as {listed(others)}")
    target_only = _target_only(catalog, old, new)
    if not no_reverse:
        steps.warnings += not_carried_back(target_only)
        steps.warnings += dict.fromkeys(
            f"{name}.{column.name} is excluded, so what is written to it on the target is not carried back"
            for name, layouts in new.items()
            for layout in layouts.values()
            for column in layout.columns
            if column.name.lower() in tables[name].excluded
        )
    return Findings(triggers, target_only)


def target_only_now(catalog: Catalog, scope: Handover) -> tuple[tuple[str, str], ...]:
    workflow = catalog.workflow
    old, new = _layouts(workflow.source, scope.sources, catalog), _layouts(workflow.target, scope.targets, catalog)
    return _target_only(catalog, old, new)


def not_carried_back(columns: Collection[tuple[str, str]]) -> list[str]:
    return [f"only the target has {table}.{column}, so it is not carried back" for table, column in columns]


def require_no_rival(command: str, shard: str, fence: Fence, tables: Collection[str]) -> None:
    refuse(command, [*_rivals({shard: fence}, tables)])


def check_reverse(move: Move, catalog: Catalog, sides: Sides, scope: Handover, cutover: Cutover, steps: Steps) -> None:
    workflow = move.workflow
    if one_way := [name for name in scope.targets if name in cutover.one_way]:
        why = "it was switched to with --no-reverse, or the source has been restored since"
        refuse("reverse", [f"the writes of target shard {listed(one_way)} are not carried back: {why}"])
    back = reversed_catalog(catalog, cutover)
    refuse("reverse", [f"{name} has no plan under this config" for name in cutover.tables if name not in back.planned])
    sources, targets = sides.source.fences(scope.sources), sides.target.fences(scope.targets)
    old, new = _layouts(workflow.source, scope.sources, catalog), _layouts(workflow.target, scope.targets, catalog)
    reasons = [*_rivals(targets, catalog.planned), *_rivals(sources, catalog.planned)]
    reasons += [*_would_fire(sources, catalog), *_would_fire(targets, catalog)]
    reasons += [
        f"only the target had {table}.{column} at the switch, so its values were not carried back to the column that"
        " the source has now. Drop it on the source"
        for table, column in cutover.target_only
        if any(c.name.lower() == column.lower() for layout in old.get(table, {}).values() for c in layout.columns)
    ]
    reasons += [
        f"the source has gained column {table}.{column}: add it on the target too"
        for table, column in _columns_lacking(old, new)
        if column.lower() not in catalog.planned[table].excluded
    ]
    reasons += [*_leaks(new, catalog), *changed_while_fenced(move, catalog, scope, cutover.fenced_at, steps)]
    refuse("reverse", reasons)
    reading = readers(move, workflow.target, scope.targets, catalog.planned)
    steps.warnings += reader_warnings(reading, workflow.target, "gets changes only while this workflow runs")


def _unready(move: Move, scope: Handover) -> Iterator[str]:
    views = [view for view in table_views(move) if view.entry.chosen]
    if not views:
        yield "it has no tables"
    unready: dict[tuple[str, str], list[str]] = defaultdict(list)
    for table in views:
        if not table.streams:
            yield f"{table.name} is blocked: {table.reason}"
        for view in (view for view in table.streams if view.stream.source in scope.sources):
            if view.state in ("copying", "waiting", "indexing"):
                unready[table.name, f"is {view.state}: let `shardferry run {move.name}` finish"].append(view.stream.key)
            elif view.state in ("blocked", "paused") and view.stream.source not in move.catalog().cutover.idle_sources:
                unready[table.name, f"is {view.state}: {view.reason}"].append(view.stream.key)
            elif view.status.behind:
                unready[table.name, "is lagging: let it work off its backlog"].append(view.stream.key)
    waiting = {table for table, _ in unready}
    for name, stream, reason in unverified(move, [s for s in move.catalog().streams if s.source in scope.sources]):
        if name not in waiting:
            remedy = f"Run `shardferry verify {move.name}`"
            unready[name, f"has no passing verification: {reason.rstrip('.')}. {remedy}"].append(stream.key)
    yield from (f"on {listed(streams)}, {name} {what}" for (name, what), streams in unready.items())


def _replaced(move: Move, catalog: Catalog, scope: Handover) -> Iterator[str]:
    """The status knows of these only once a run has looked at the target."""
    for stream in (stream for stream in catalog.streams if stream.source in scope.sources):
        for name, damage in damage_on(move, stream).items():
            if name in catalog.planned:
                yield (
                    f"on {stream.key}, {name} must be copied again, since {damage.cause}."
                    f" Run `shardferry run {move.name}`, and then verify"
                )


def _layouts(keyspace: Keyspace, shards: tuple[str, ...], catalog: Catalog) -> _Layouts:
    """Each moved table, by name and then shard."""
    found: dict[str, dict[str, Table]] = defaultdict(dict)
    for shard in shards:
        with closing(open_source(replace(keyspace.shard(shard), replica=None))) as source:
            for name in catalog.planned:
                if (table := source.describe(name)) is None:
                    raise ShardferryError(f"it is missing in keyspace {keyspace.name}", shard=shard, table=name)
                found[name][shard] = table
    return found


def _columns_lacking(these: _Layouts, those: _Layouts) -> Iterator[tuple[str, str]]:
    for name, tables in these.items():
        shared = set.intersection(*({c.name.lower() for c in table.columns} for table in those[name].values()))
        columns = (c for table in tables.values() for c in table.columns if not c.generated)
        yield from dict.fromkeys((name, c.name) for c in columns if c.name.lower() not in shared)


def _target_only(catalog: Catalog, old: _Layouts, new: _Layouts) -> tuple[tuple[str, str], ...]:
    return tuple(sorted({*catalog.cutover.target_only, *_columns_lacking(new, old)}))


def _rivals(fences: Mapping[str, Fence], tables: Collection[str]) -> Iterator[str]:
    for shard, fence in fences.items():
        for workflow, table in fence.rivals(tables):
            yield (
                f"workflow {workflow} has fenced {table} on shard {shard}, and sends its writes elsewhere."
                f" Reverse or cancel {workflow} first"
            )


def _namesakes(sides: Sides, cutover: Cutover) -> Iterator[str]:
    """On any shard: two moves that each held a part of the source would each route the other's part wrongly."""
    name, ours, found = sides.workflow.name, Mark.of(sides.workflow), sides.survey()
    for shard, state in found.sources.items():
        if state.is_closed and not found.owns_source(shard, cutover):
            target = f", and sends its writes to {state.target}" if state.target else ""
            yield f"another move that is also named {name} has fenced source shard {shard}{target}. Reverse it first"
    for shard, fence in sides.target.present(sides.target.names).items():
        marks = {
            found.targets[shard].mark,
            *(mark for table in fence.filled_tables().values() for mark in table.marks),
        }
        if any(mark and not ours.is_same_move(mark) for mark in marks):
            yield f"another move that is also named {name} writes target shard {shard}. Complete or cancel it first"


def _leaks(layouts: _Layouts, catalog: Catalog) -> Iterator[str]:
    """A cascade fires no trigger, so it is fenced only through its parent."""
    for name, tables in layouts.items():
        for key in (key for table in tables.values() for key in table.foreign_keys if key.on_delete or key.on_update):
            if key.parent_schema or key.parent not in catalog.planned:
                yield (
                    f"{key.parent} does not move, and would go on changing {name} through foreign key {key.name},"
                    " which no fence can stop. Move it too, or drop the key"
                )


def _would_fire(fences: Mapping[str, Fence], catalog: Catalog) -> Iterator[str]:
    for shard, fence in fences.items():
        scheduled = catalog.cutover.handover.triggers if catalog.cutover.handover else ()
        for trigger in (t for t in fence.triggers(catalog.planned) if t.name not in scheduled):
            yield f"trigger {trigger.name} on shard {shard} would fire for every replicated row. Drop it"


def _triggers_for(target: str, theirs: Mapping[str, list[Trigger]], catalog: Catalog) -> list[Trigger]:
    wanted = []
    for name, spec in catalog.planned.items():
        first, *others = ([t for t in theirs[s] if t.table == name] for s in spec.plan.sources_of(target))
        if any([t.statement for t in other] != [t.statement for t in first] for other in others):
            refuse("switch", [f"the source shards that feed {target} disagree on the triggers of {name}"])
        wanted += first
    return wanted


def _left_behind(catalog: Catalog) -> Iterator[str]:
    filtered = [name for name, spec in catalog.planned.items() if spec.conditions]
    columns = [
        f"{name}.{column.name}"
        for name, spec in catalog.planned.items()
        for column in catalog.entries[name].facts.columns
        if column.name.lower() in spec.excluded
    ]
    if filtered:
        yield (
            f"filtered rows of {listed(filtered)} would stay behind. The fence covers whole tables, so they could no"
            " longer be written anywhere: this is no way to move one tenant. With --leave-behind it goes ahead"
        )
    if columns:
        yield f"the excluded {listed(columns)} would stay behind. With --leave-behind it goes ahead"


def _inexact(catalog: Catalog, triggers: Mapping[str, list[Trigger]], old: _Layouts, new: _Layouts) -> Iterator[str]:
    back = reversed_catalog(catalog, Cutover(tables=tuple(catalog.planned)))
    if unplaced := [name for name, entry in back.entries.items() if entry.blocked]:
        source = catalog.workflow.source.name
        yield f"keyspace {source} is sharded by hand, so new rows of {listed(unplaced)} have no shard to go back to"
    if triggered := sorted({trigger.table for found in triggers.values() for trigger in found}):
        yield f"the triggers of {listed(triggered)} would fire again for every row that is carried back"
    for name, spec in catalog.planned.items():
        table = next(iter(old[name].values()))
        excluded = spec.excluded & {column.name.lower() for column in table.columns}
        is_partial = spec.conditions or excluded
        is_merged = any(len(spec.plan.sources_of(target)) > 1 for target in new[name])
        if not table.key and (is_partial or is_merged):
            why = "from what stayed behind" if is_partial else "by source shard"
            yield f"{name} has no key, so its new rows could not be told apart {why}"
        rules = [rule for rule in (spec.plan.source_rule, spec.plan.target_rule) if isinstance(rule, Sharded)]
        movable = {column.lower() for rule in rules for column in rule.columns} - {key.lower() for key in table.key}
        if table.key and excluded and movable:
            yield (
                f"{name} is sharded by {listed(sorted(movable))}, which is not in its key, so a row that changes shard"
                " would lose its excluded columns"
            )
        if spec.conditions and any(k.on_delete or k.on_update for t in new[name].values() for k in t.foreign_keys):
            yield f"{name} is filtered and has a cascading foreign key, so rows left behind would pass for deleted"


def _unreadable(keyspace: Keyspace, scope: Handover, table: str) -> Iterator[str]:
    for shard in scope.targets:
        with closing(open_source(keyspace.shard(shard))) as source:
            try:
                source.start(table, streaming=True)
            except TransientError:
                raise
            except (ServerError, TableError) as error:
                yield f"the changes on target shard {shard} cannot be read: {reason_of(error).rstrip('.')}"


def _shared_ids(sides: Sides, scope: Handover, catalog: Catalog) -> Iterator[str]:
    targets = sides.target.present(sides.target.names)
    series = {name: fence.id_series() for name, fence in targets.items()}
    clashes = (
        (one, other)
        for one, other in combinations(series, 2)
        if (series[one][1] - series[other][1]) % math.gcd(series[one][0], series[other][0]) == 0
    )
    if (pair := next(clashes, None)) and (tables := targets[scope.targets[0]].counters(catalog.planned)):
        yield (
            f"target shards {pair[0]} and {pair[1]} would hand out the same AUTO_INCREMENT ids for"
            f" {listed(sorted(tables))}. Give each server an auto_increment_offset of its own, or have the application"
            " choose the ids: two rows with one id cannot both be carried back to one shard"
        )
