"""The reasons not to switch that lie in the tables and the config. `check` reports them from the first day."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import combinations

from shardferry.connectors.fence import FenceState, RowsByTable, ids_can_meet
from shardferry.cutover.steps import listed
from shardferry.formatting import shard_text
from shardferry.model.ancestry import Ancestry
from shardferry.model.findings import Finding
from shardferry.model.schema import Table
from shardferry.planning.catalog import Catalog
from shardferry.planning.fence_survey import Survey
from shardferry.planning.reverse import reversed_catalog
from shardferry.sharding import Sharded
from shardferry.sharding.moving_buckets import overlap
from shardferry.state.cutovers import Cutover

NO_REVERSE = "With --no-reverse it goes ahead, and cannot be reversed"


def fenced_by_others(states: Mapping[str, FenceState], moving_on: Callable[[str], RowsByTable]) -> Iterator[str]:
    """`moving_on` gives a shard's moved tables. Two fences on other rows of one table are not in each other's way."""
    for shard, state in states.items():
        ours = moving_on(shard) if state.other_fences else {}
        fences = ((each, ours[each.table]) for each in state.other_fences if each.table in ours)
        in_the_way = {each[:2] for each, rows in fences if not (rows and each.rows) or overlap(rows, each.rows)}
        for workflow, table in sorted(in_the_way):
            yield (
                f"workflow {workflow} has fenced {table} on {shard_text(shard)}, and sends its writes elsewhere."
                f" Reverse or cancel {workflow} first"
            )


def moved_on(
    states: Mapping[str, FenceState], moving_on: Callable[[str], RowsByTable], *, is_source: bool
) -> Iterator[str]:
    """For the shards that are to give up the writes: rows that another workflow has since taken elsewhere.

    Each move of buckets leaves a fence on all that the source does not own, so there only the very same rows count.
    """
    for shard, state in states.items():
        ours, workflows = moving_on(shard) if state.left_by_others else {}, set()
        for workflow, table, gone in (each for each in state.left_by_others if each.table in ours):
            rows = ours[table]
            assert gone is not None
            if is_source and not (rows and (rows == gone or rows.is_comparable(gone))):
                continue
            if rows is None or overlap(rows, gone):
                workflows.add(workflow)
        for workflow in sorted(workflows):
            ending = "Cancel this move" if is_source else "End this move with `shardferry complete`"
            yield f"workflow {workflow} has already moved some of the same rows out of {shard_text(shard)}. {ending}"


def fenced_by_namesake(found: Survey, cutover: Cutover) -> Iterator[str]:
    for shard, state in found.sources.items():
        if state.is_closed and not found.owns_source(shard, cutover):
            target = f", and sends its writes to {state.target}" if state.target else ""
            name = found.workflow.name
            yield (
                f"another move that is also named {name} has fenced"
                f" {shard_text(shard, 'source')}{target}. Reverse it first"
            )


def merged_tables(catalog: Catalog) -> Iterator[str]:
    for name in sorted(catalog.workflow.rename.merged & catalog.by_target.keys()):
        yield (
            f"{name} is a merged table, which cannot take the application's writes: a new row would have no source"
            " table to go back to. To move the other tables' writes, give the merged ones a workflow of their own"
        )


def online_schema_changes(targets: Mapping[str, FenceState], tables: Collection[str]) -> Iterator[str]:
    """For a reverse. gh-ost looks for triggers only as it starts, and the table that it swaps in would have none.

    `tables` has the target's names.
    """
    for shard, state in targets.items():
        for table in tables:
            for copy in sorted({f"_{table}_gho", f"_{table}_new"} & state.tables - {*tables}):
                yield (
                    f"{shard_text(shard, 'target')} has table {copy}, as during an online schema change, whose swap"
                    f" would leave {table} there without a fence. Stop that change, and drop {copy}"
                )


def unfenced_cascades(tables: Iterable[Table], catalog: Catalog) -> Iterator[str]:
    """A cascade fires no trigger, so only a fence on its parent table stops it."""
    for table in tables:
        for key in (key for key in table.foreign_keys if key.actions):
            if key.parent_schema or key.parent not in catalog.planned:
                yield (
                    f"{key.parent} does not move, and would go on changing {table.name} through foreign key"
                    f" {key.name}, which no fence can stop. Move it too, or drop the key"
                )


def staying_data(catalog: Catalog) -> Iterator[str]:
    filtered = [name for name, spec in catalog.planned.items() if spec.conditions]
    columns = defaultdict(list)
    for name, spec in catalog.planned.items():
        for column in catalog.entries[name].withheld_columns:
            columns[spec.fate_of(column)].append(f"{name}.{column}")
    if filtered:
        yield (
            f"filtered rows of {listed(filtered)} would stay behind. The fence covers whole tables, so they could no"
            " longer be written anywhere: to move one tenant, use `tenants`. With --leave-behind it goes ahead"
        )
    for fate, names in columns.items():
        yield f"the {fate} {listed(names)} would stay behind. With --leave-behind it goes ahead"


def irreversible(catalog: Catalog, on_source: Mapping[str, Table], cascading: Collection[str]) -> Iterator[str]:
    """Why reverse replication could not be exact. `cascading` are the tables with such a foreign key on the target."""
    back = reversed_catalog(catalog, Cutover(tables=tuple(catalog.planned)))
    source, blocked = catalog.workflow.source.name, {name: e.blocked for name, e in back.entries.items() if e.blocked}
    if unplaced := [name for name in blocked if catalog.planned[name].plan.source_rule is None]:
        yield f"keyspace {source} is sharded by hand, so new rows of {listed(unplaced)} have no shard to go back to"
    for name in (name for name in blocked if name not in unplaced):
        yield (
            f"keyspace {source} places {name} with its parent, which may lie on another shard of keyspace"
            f" {catalog.workflow.target.name}, so its new rows have no shard to go back to"
        )
    for name, table in on_source.items():
        spec = catalog.planned[name]
        excluded = spec.excluded & {column.name.lower() for column in table.columns}
        is_partial = spec.conditions or excluded
        is_merged = spec.plan.merges
        returning = back.planned.get(name)
        if not table.key and (is_partial or is_merged):
            why = "from what stayed behind" if is_partial else "by source shard"
            yield f"{name} has no key, so its new rows could not be told apart {why}"
        elif not table.key and spec.plan.ancestry and returning and returning.plan.merges:
            yield f"{name} has no key and follows its parent, so its rows could not be told apart by target shard"
        ours, theirs = spec.plan.source_rule, spec.plan.target_rule
        if (
            isinstance(theirs, Sharded)
            and theirs.own_null_shard
            and isinstance(ours, Sharded)
            and ours.leaves_nulls_unplaced
        ):
            yield (
                f"the rule of {name} has no null_shard in keyspace {source}, so the rows that the target keeps on its"
                f" null_shard {theirs.own_null_shard.name} have no shard to go back to"
            )
        if returning and (ancestry := returning.plan.ancestry):
            yield from _incomplete_ancestors(catalog, name, ancestry)
        rules = [rule for rule in (spec.plan.source_rule, spec.plan.target_rule) if isinstance(rule, Sharded)]
        movable = {column.lower() for rule in rules for column in rule.own_columns} - {key.lower() for key in table.key}
        movable |= {f"its parent {rule.links[0].parent}" for rule in rules if rule.links}
        if table.key and excluded and movable:
            yield (
                f"{name} is sharded by {listed(sorted(movable))}, which is not in its key, so a row that changes shard"
                " would lose its excluded columns"
            )
        if spec.conditions and name in cascading:
            yield f"{name} is filtered and has a cascading foreign key, so rows left behind would pass for deleted"


def _incomplete_ancestors(catalog: Catalog, table: str, ancestry: Ancestry) -> Iterator[str]:
    """Reverse replication looks a row's ancestors up on the target."""
    for link in ancestry.links:
        spec = catalog.planned.get(link.parent)
        if spec is None or spec.conditions or spec.excluded & {name.lower() for name in link.parent_columns}:
            yield f"{link.parent} does not move whole, so the target could not tell where rows of {table} go back to"


def id_collision(series: Mapping[str, tuple[int, int]], tables: Collection[str]) -> Finding | None:
    """`series` has each target shard's auto_increment_increment and offset, and `tables` have AUTO_INCREMENT ids."""
    pairs = (pair for pair in combinations(series, 2) if ids_can_meet(series[pair[0]], series[pair[1]]))
    shards = [*dict.fromkeys(shard for pair in pairs for shard in pair)]
    if not (shards and tables):
        return None
    names = " and ".join(shards) if len(shards) == 2 else listed(shards)
    return Finding(
        "warning",
        f"target shards {names} would hand out the same AUTO_INCREMENT ids for"
        f" {listed(sorted(tables))}, and two rows with one id cannot both be carried back to one shard",
        f"Set auto_increment_increment to {len(series)} or more on each target server, with an auto_increment_offset"
        " of its own. Or have the application choose the ids, as it must for shards that share a server.",
    )
