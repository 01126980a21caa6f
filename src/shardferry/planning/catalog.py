"""Which tables a workflow takes, and under what plan and filters. Pure: from the config and the control store."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, get_args

from shardferry.errors import ConfigError, ShardferryError, TableError
from shardferry.model.flow import Flow, Scope, Stream
from shardferry.model.moving_rows import MovingRows
from shardferry.model.renames import TargetTable
from shardferry.model.schema import Column, Computed, among_columns
from shardferry.model.workflow import Expression, Filter, Workflow
from shardferry.patterns import PatternMap
from shardferry.planning.columns import (
    bad_expressions,
    excluded_columns,
    expressions_for,
    known_columns,
    refusal_key,
    require_sharding_columns,
)
from shardferry.planning.fingerprints import digest, moving_digest, rebalance_fingerprint, shaping_settings
from shardferry.planning.merges import Member, name_clashes, odd_members
from shardferry.planning.rebalance import plan_moving, why_held
from shardferry.planning.streams import TablePlan, union_streams
from shardferry.planning.table_rules import TableRules
from shardferry.planning.unknown_tables import unknown_tables
from shardferry.state import Choice, FilterKind, FilterOverride, TableFacts
from shardferry.state.blocks import EVERY_TABLE, FENCE_KINDS, Block
from shardferry.state.cutovers import Cutover
from shardferry.state.foreign_key_scans import ForeignKeyScan

FILTER_KINDS: tuple[FilterKind, ...] = get_args(FilterKind)
OTHER_ROWS = (
    "the config now moves other rows than were switched. Restore its `tenants`, its `rename` and its keyspaces, and"
    " give further rows a workflow of their own."
)
# By table name and kind of filter.
_Overrides = Mapping[tuple[str, FilterKind], FilterOverride]


@dataclass(frozen=True)
class FilterInForce:
    """A table's row filter or initial filter, after any override."""

    # A row must meet all of them.
    conditions: tuple[str, ...] = ()
    # `config`, or `run config` for an override that a Dagster run has stored.
    origin: str = "config"

    @property
    def is_override(self) -> bool:
        return self.origin != "config"

    def __str__(self) -> str:
        return self.conditions[0] if len(self.conditions) == 1 else " AND ".join(f"({c})" for c in self.conditions)


@dataclass(frozen=True)
class TableSpec:
    """Everything that decides which of a table's rows go where."""

    name: str
    plan: TablePlan
    row_filter: FilterInForce
    initial_filter: FilterInForce
    # The columns that are never read, in lower case: those of `exclude_columns`, and the names of the computed ones.
    excluded: frozenset[str]
    generation: int
    # Changes whenever the rows on a target would no longer be the right ones.
    fingerprint: str
    # The source shards whose streams carry nothing for now, because of a cutover.
    idle: frozenset[str] = frozenset()
    # In reverse replication: whether a filter kept some rows on the old source, which must not be deleted as stale.
    left_rows: bool = False
    expressions: tuple[Expression, ...] = ()

    @property
    def version(self) -> tuple[str, int]:
        """A copy made under another version must be made again."""
        return self.fingerprint, self.generation

    @property
    def filters(self) -> dict[FilterKind, FilterInForce]:
        return dict(zip(FILTER_KINDS, (self.row_filter, self.initial_filter)))

    @property
    def conditions(self) -> list[tuple[FilterKind, str]]:
        return [(kind, condition) for kind, in_force in self.filters.items() for condition in in_force.conditions]

    @cached_property
    def sql_by_column(self) -> dict[str, str]:
        """As `Selection.expressions`."""
        return {each.column.lower(): each.sql for each in self.expressions}

    def fate_of(self, column: str) -> str:
        """A word for one of the `excluded` columns."""
        return "replaced" if column.lower() in self.sql_by_column else "excluded"

    def key_of(self, column: str) -> str:
        """The config key that has put the column among the `excluded` ones."""
        return "computed_columns" if column.lower() in self.sql_by_column else "exclude_columns"

    def flow(self, stream: Stream, **circumstances: Any) -> Flow:
        """The table on one stream. The keywords are Flow's other fields."""
        return Flow(self.name, stream, self.version, **circumstances)

    def targets_in(self, scope: Scope, source: str) -> list[str]:
        """The target shards that the table's rows now go to from this source shard, within a scope."""
        if source in self.idle or not scope.has_table(self.name):
            return []
        return [target for target in self.plan.targets_of(source) if scope.has_stream(Stream(source, target))]


@dataclass(frozen=True)
class Entry:
    """One source table: what is known of it, and whether it is replicated."""

    facts: TableFacts
    chosen: bool
    # Why it is chosen, or why not.
    reason: str
    # Set for a chosen table that can be planned, even while it is blocked.
    spec: TableSpec | None = None
    blocked: str | None = None
    # Whether it is a reference table of a rebalance, of which every target has a copy of its own.
    is_compared: bool = False

    @property
    def replicated_columns(self) -> tuple[Column, ...]:
        """As of the last discovery, with the computed ones."""
        return self.replicated(
            self.facts.columns, known_columns(self.facts, self.spec.expressions if self.spec else ())
        )

    @property
    def withheld_columns(self) -> list[str]:
        """The source's columns whose values the target does not get: the excluded and the replaced ones."""
        return [c.name for c in self.facts.columns if self.spec and c.name.lower() in self.spec.excluded]

    @property
    def excluded_columns(self) -> list[str]:
        """The source's columns that the target does not have."""
        replaced = self.replaced_columns
        return [column for column in self.withheld_columns if column not in replaced]

    @property
    def replaced_columns(self) -> list[str]:
        """The source's columns for which the target has a computed one."""
        return [c.name for c in self.facts.columns if self.spec and c.name.lower() in self.spec.sql_by_column]

    def replicated(self, columns: tuple[Column, ...], computed: Collection[Computed] = ()) -> tuple[Column, ...]:
        """What the target gets of the table, if it has these columns."""
        kept = (column for column in columns if not (self.spec and column.name.lower() in self.spec.excluded))
        return among_columns(columns, kept, (each.column for each in computed))


@dataclass(frozen=True)
class Catalog:
    """A workflow's source tables, each with its plan and filters."""

    workflow: Workflow
    # Every source table, by name.
    entries: Mapping[str, Entry]
    # Exact names that match no table, and expressions that fit none. Nothing is copied until they are corrected.
    mistakes: tuple[ConfigError, ...] = ()
    cutover: Cutover = field(default_factory=Cutover)
    # How the fences on the servers disagree with `cutover`, if they do. Every table is then blocked.
    disagreement: Block | None = None
    # What the source's rows have shown of the foreign keys that depend on them. See `planning/foreign_keys.py`.
    foreign_key_scans: Mapping[str, ForeignKeyScan] = field(default_factory=dict)
    # Whether the routes may have changed since `route_hook` last succeeded.
    is_hook_due: bool = False

    @property
    def chosen(self) -> list[str]:
        return [name for name, entry in self.entries.items() if entry.chosen]

    @property
    def compared(self) -> list[str]:
        return [name for name, entry in self.entries.items() if entry.is_compared]

    @cached_property
    def planned(self) -> dict[str, TableSpec]:
        return {name: entry.spec for name, entry in self.entries.items() if entry.spec}

    @cached_property
    def runnable(self) -> dict[str, TableSpec]:
        return {name: spec for name, spec in self.planned.items() if not self.entries[name].blocked}

    @cached_property
    def streams(self) -> tuple[Stream, ...]:
        groups = (spec.plan.streams for spec in self.planned.values())
        return union_streams(self.workflow.source, self.workflow.target, groups)

    @cached_property
    def by_target(self) -> dict[str, list[str]]:
        """The planned tables, by their names on the target. Only a merged table has several."""
        tables = defaultdict(list)
        for name in self.planned:
            tables[self.target_of(name).name].append(name)
        return dict(tables)

    def target_of(self, table: str) -> TargetTable:
        return self.workflow.rename.target_of(table)

    def members_with(self, table: str) -> tuple[str, ...]:
        """The planned tables that are merged with this one, itself included. Empty unless it goes to a merged table."""
        target = self.target_of(table)
        return tuple(self.by_target.get(target.name, [table])) if target.member else ()

    def sources_in(self, scope: Scope) -> list[str]:
        """The source shards that have a flow in the scope."""
        # Most tables share one tuple of streams, which need be looked at only once.
        groups = {id(s.plan.streams): s.plan.streams for name, s in self.planned.items() if scope.has_table(name)}
        return [*dict.fromkeys(s.source for group in groups.values() for s in group if scope.has_stream(s))]

    def moving_digests(self, tables: Collection[str]) -> dict[str, str]:
        """What `Cutover.moving` records for those of the tables that are planned."""
        plans = {name: spec.plan for name, spec in self.planned.items() if name in tables}
        return {name: found for name, plan in plans.items() if (found := moving_digest(self.workflow, plan))}

    def moving_on(self, shard: str, *, is_source: bool) -> dict[str, MovingRows | None]:
        """By table, the rows that leave a source shard or come to a target shard, if its database is shared."""
        plans = {name: spec.plan for name, spec in self.planned.items()}
        return {name: (plan.leaving if is_source else plan.arriving).get(shard) for name, plan in plans.items()}

    def check(self) -> None:
        """Raise the first of the config's `mistakes`."""
        if self.mistakes:
            raise self.mistakes[0]


def build_catalog(
    workflow: Workflow,
    facts: Mapping[str, TableFacts],
    choices: Mapping[str, Choice],
    overrides: _Overrides,
    *,
    discovered: bool = True,
    cutover: Cutover | None = None,
    blocks: Collection[Block] = (),
) -> Catalog:
    cutover = cutover or Cutover()
    plan = partial(plan_moving, workflow, *TableRules.of_sides(workflow.source, workflow.target, facts))
    entries = {
        name: _entry(workflow, facts[name], plan, choices.get(name, Choice()), overrides, cutover)
        for name in sorted(facts)
    }
    if workflow.shares_databases:
        plans = {name: entry.spec.plan for name, entry in entries.items() if entry.spec}
        for name in plans:
            if error := why_held(facts[name], plans):
                entries[name] = replace(entries[name], blocked=reason_of(error))
    if workflow.rename:
        for name, error in _unfit_for_their_names(workflow, entries):
            entries[name] = replace(entries[name], blocked=entries[name].blocked or reason_of(error))
    # A block on every table comes last, so that its reason is the one shown.
    for block in sorted(blocks, key=lambda block: block.table == EVERY_TABLE):
        names = entries.keys() if block.table == EVERY_TABLE else entries.keys() & {block.table}
        for name in names:
            entries[name] = _with_block(entries[name], block, choices.get(name, Choice()), cutover)
    taken = {name: entry.facts for name, entry in entries.items() if entry.chosen}
    reasons = {name: entry.blocked for name, entry in entries.items()}
    mistakes = (*unknown_tables(workflow, facts), *bad_expressions(workflow, taken, reasons)) if discovered else ()
    conflict = next((block for block in blocks if block.kind in FENCE_KINDS), None)
    is_hook_due = bool(workflow.route_hook) and any(block.kind == "route_hook" for block in blocks)
    return Catalog(workflow, entries, mistakes, cutover, conflict, is_hook_due=is_hook_due)


def _unfit_for_their_names(workflow: Workflow, entries: Mapping[str, Entry]) -> list[tuple[str, TableError]]:
    targets = {name: workflow.rename.target_of(name) for name, entry in entries.items() if entry.spec}
    merged: dict[str, dict[str, Member]] = defaultdict(dict)
    for name, target in targets.items():
        if target.member and (spec := entries[name].spec) and not entries[name].blocked:
            merged[target.name][name] = Member(
                entries[name].replicated_columns, spec.plan.streams, frozenset(spec.expressions)
            )
    return [*name_clashes(workflow.rename, targets), *(odd for each in merged.items() for odd in odd_members(*each))]


def _with_block(entry: Entry, block: Block, choice: Choice, cutover: Cutover) -> Entry:
    if block.kind == "route_hook":
        return entry
    if block.kind == "moved_away":
        is_missed = entry.facts.dropped and choice.wanted is not False and not cutover.ending
        return replace(entry, chosen=True, spec=None, blocked=block.reason) if is_missed else entry
    is_lifted = block.kind == "lost_history" and choice.generation != block.generation
    return replace(entry, blocked=block.reason) if entry.chosen and not is_lifted else entry


def conditions_for(filters: PatternMap[Filter | None], table: str, workflow: Workflow) -> tuple[str, ...]:
    conditions = [found.condition(workflow.source) for found in filters.all(table, workflow.source.schemas)]
    if None in conditions:
        cause = f"a filter for it has no `{workflow.source.capabilities.filter_key}`, which this source needs"
        raise TableError(cause, remedy="Add one.", table=table)
    return tuple(filter(None, conditions))


def _entry(
    workflow: Workflow,
    facts: TableFacts,
    plan: Callable[[str], TablePlan],
    choice: Choice,
    overrides: _Overrides,
    cutover: Cutover,
) -> Entry:
    chosen, reason = _choose(workflow, facts, choice)
    if chosen and facts.name not in cutover.tables and _is_compared(workflow, plan, facts.name):
        return Entry(
            facts,
            False,
            "it is a reference table, which is compared with the target's and not copied",
            is_compared=True,
        )
    if chosen and cutover.is_cancelled:
        chosen, reason = False, "the move was cancelled"
    elif cutover.tables and chosen != (facts.name in cutover.tables):
        chosen, reason = not chosen, "the choice of tables was fixed by the switch"
    if not chosen:
        return Entry(facts, chosen, reason)
    try:
        spec = replace(_spec(workflow, facts, plan(facts.name), choice, overrides), idle=cutover.idle_sources)
    except TableError as error:
        return Entry(facts, chosen, reason, blocked=reason_of(error))
    if facts.name in cutover.tables and cutover.moving.get(facts.name) != moving_digest(workflow, spec.plan):
        return Entry(facts, chosen, reason, blocked=OTHER_ROWS)
    return Entry(facts, chosen, reason, spec, _why_blocked(facts, spec))


def _is_compared(workflow: Workflow, plan: Callable[[str], TablePlan], table: str) -> bool:
    try:
        return workflow.shares_databases and not plan(table).streams
    except TableError:
        return False  # It is planned again, and blocked with that reason.


def _choose(workflow: Workflow, facts: TableFacts, choice: Choice) -> tuple[bool, str]:
    if facts.dropped:
        return False, "it was dropped on the source; the target keeps its data"
    included = workflow.matching(workflow.include, facts.name)
    # A schema-change tool's helper table is known only by its name, which a real table can have too.
    is_asked_for = choice.wanted or any(pattern.exact for pattern in included)
    if facts.left_out and not (is_asked_for and facts.is_doubtful):
        return False, facts.left_out
    if choice.wanted:
        return True, "added by `tables add`"
    if choice.wanted is False:
        return False, "removed by `tables remove`; the target keeps its data"
    if ignored := workflow.matching(workflow.ignore, facts.name):
        return False, f"ignored by {ignored[0]}"
    return (True, f"included by {included[0]}") if included else (False, "no pattern in tables.include matches it")


def _spec(workflow: Workflow, facts: TableFacts, plan: TablePlan, choice: Choice, overrides: _Overrides) -> TableSpec:
    name, source, target = facts.name, workflow.source, workflow.target
    filters = [_filter_in_force(workflow, name, kind, overrides) for kind in FILTER_KINDS]
    expressions = expressions_for(workflow, name)
    excluded = excluded_columns(workflow, facts) | {each.column.lower() for each in expressions}
    require_sharding_columns(plan, excluded, expressions)
    conditions = [sorted(each.conditions) for each in filters]
    rules = [rule and rule.identity for rule in (plan.source_rule, plan.target_rule)]
    shards = [[shard.name, shard.reader.database] for shard in source.shards] + [shard.name for shard in target.shards]
    fingerprint = digest([conditions, sorted(excluded), rules, plan.aligned, workflow.mode, shards])
    if shaping := shaping_settings(workflow, name, expressions):
        fingerprint = digest([fingerprint, shaping])
    if workflow.shares_databases and any(conditions):
        cause = "it has a filter from a Dagster run, and in a database that stays in use rows move with no filter"
        raise TableError(cause, remedy="Run `shardferry tables reset-filters` for it.")
    if workflow.rebalance:
        fingerprint = rebalance_fingerprint(workflow, plan, fingerprint)
    version = choice.generation, fingerprint + plan.unpadded_sides
    return TableSpec(name, plan, filters[0], filters[1], excluded, *version, expressions=expressions)


def _filter_in_force(workflow: Workflow, table: str, kind: FilterKind, overrides: _Overrides) -> FilterInForce:
    """An override holds only while the config still has the filter that it replaced."""
    configured, override = conditions_for(getattr(workflow, kind), table, workflow), overrides.get((table, kind))
    if override and override.replaces == configured:
        return FilterInForce(override.conditions, "run config")
    return FilterInForce(configured)


def _why_blocked(facts: TableFacts, spec: TableSpec) -> str | None:
    if facts.missing_on:
        return f"it is missing on source shard {', '.join(facts.missing_on)}. Create it there, or ignore the table."
    for one, other, column, how in facts.differences:
        if column.lower() not in spec.excluded:
            return reason_of(disagreement(one, other, how))
    keys = [*(f"{kind}: {condition}" for kind, condition in spec.conditions), *map(refusal_key, spec.expressions)]
    return next(filter(None, map(facts.refused_filters.get, keys)), None)


def disagreement(one: str, other: str, how: str) -> TableError:
    return TableError(
        f"source shards {one} and {other} disagree: {how}", remedy="It goes on by itself once they agree."
    )


def reason_of(error: ShardferryError) -> str:
    """The error without its place, for showing beside the table that it is about."""
    return str(ShardferryError(error.cause, remedy=error.remedy))
