"""Narrow a table's plan to what a rebalance moves: its streams, and in each shared database its moving rows. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from shardferry.connectors.registry import fencing
from shardferry.errors import ConfigError, TableError
from shardferry.formatting import shard_text, tenants_text
from shardferry.model.ancestry import ParentLink
from shardferry.model.moving_rows import MovingRows, hexadecimal_bytes
from shardferry.model.schema import INTEGER_KINDS, Column
from shardferry.model.workflow import Keyspace, Rebalance, Workflow
from shardferry.planning.key_router import KeyRouter
from shardferry.planning.parents import link_to_parent
from shardferry.planning.streams import TablePlan, plan_table, shared_streams
from shardferry.planning.table_rules import TableRules
from shardferry.sharding import Reference, Rule, Sharded
from shardferry.sharding.bucket_vindexes import Bucketed
from shardferry.sharding.moving_buckets import arriving, leaving, runs, with_texts
from shardferry.sharding.parents import Child
from shardferry.state import TableFacts

_WHOLE_SHARDS = "Move whole shards, to databases that are in no other keyspace of the workflow."
_TENANT_KINDS = ("char", "varchar", "binary", "varbinary", "enum", "uuid")


def plan_moving(workflow: Workflow, source: TableRules, target: TableRules, table: str) -> TablePlan:
    """The table's plan, for any workflow. A reference table of a rebalance may have no stream. Raises TableError."""
    plan, rebalance = plan_table(source, target, table), workflow.rebalance
    if rebalance is None:
        return plan
    rules = [
        rule or _written(side, table, source) for rule, side in ((plan.source_rule, source), (plan.target_rule, target))
    ]
    if any(isinstance(rule, Reference) for rule in rules):
        if any(isinstance(rule, Sharded) for rule in (plan.source_rule, plan.target_rule)):
            cause = "it is a reference table in only one of the keyspaces, so its rows would move between all shards"
            raise TableError(cause, remedy="Give it the same rule in both.", table=table)
        # By target, the first source that gives it other rows.
        chosen = {t: s for s, t in reversed(rebalance.pairs) if not workflow.is_shared(workflow.target.shard(t))}
        pairs = tuple(pair for pair in rebalance.pairs if chosen.get(pair[1]) == pair[0])
        return _narrowed(workflow, plan, pairs, "a reference table is copied to the new databases only")
    if plan.source_rule is None and len(workflow.source.shards) > 1:
        raise TableError(
            f"a rebalance must know where its rows lie, and {plan.reason}",
            remedy=f"Give it a rule in keyspace {workflow.source.name}.",
            table=table,
        )
    if rebalance.tenants:
        return _of_tenants(workflow, rebalance, plan, _common_rule(workflow, table, rules))
    _require_no_other_pairs(workflow, rebalance, plan)
    plan = _narrowed(workflow, plan, rebalance.pairs, f"{plan.reason}, and rows that stay in their database have none")
    if not workflow.shares_databases:
        return plan
    _common_rule(workflow, table, [plan.source_rule, plan.target_rule])
    gives, takes = ({pair[side] for pair in rebalance.pairs} for side in (0, 1))
    ours, theirs = (rule if isinstance(rule, Sharded) else None for rule in (plan.source_rule, plan.target_rule))
    same = rebalance.same_databases
    return replace(
        plan,
        leaving={s: leaving((ours, s), (_in_sql(theirs, table, s), t)) for s, t in same if s in gives},
        arriving={t: arriving((theirs, t), (_in_sql(ours, table, s), s)) for s, t in same if t in takes},
    )


def _narrowed(workflow: Workflow, plan: TablePlan, pairs: tuple[tuple[str, str], ...], reason: str) -> TablePlan:
    pruned = len(workflow.source.shards) * len(workflow.target.shards) - len(pairs)
    return replace(plan, streams=shared_streams(pairs), pruned=pruned, reason=reason)


def _written(side: TableRules, table: str, source: TableRules, children: tuple[str, ...] = ()) -> Rule | None:
    """The rule of a keyspace that has one shard. It places no row, but tells tenants and reference tables."""
    keyspace, facts = side.keyspace, source.tables[table]
    rule = keyspace.sharding and keyspace.sharding.rule_for(table, keyspace.schemas | source.keyspace.schemas)
    if isinstance(rule, Child) and table not in children:
        link = link_to_parent(facts, rule, source.tables)
        theirs = _written(side, rule.parent, source, (*children, table))
        return theirs.for_child(link, rule) if isinstance(theirs, Sharded) else None
    if not isinstance(rule, Sharded):
        return rule if isinstance(rule, Reference) else None
    columns = [*filter(None, map(facts.find_column, rule.columns))]
    if len(columns) < len(rule.columns):
        return None
    return replace(rule, columns=tuple(column.name for column in columns), definitions=tuple(columns))


def _common_rule(workflow: Workflow, table: str, rules: list[Rule | None]) -> Sharded:
    """One of the sides' rules, once it is clear that both read the same column of the same row."""
    sharded = [rule for rule in rules if isinstance(rule, Sharded)]
    if not sharded:
        raise TableError(
            "no sharding rule fits it, so nothing says which of its rows move",
            remedy=f"Give it a rule in keyspace {workflow.source.name}: one with its own column, `{{parent: TABLE}}` or"
            " `reference`. Or ignore it.",
            table=table,
        )
    if len({(rule.columns, rule.links) for rule in sharded}) > 1 or len(sharded[0].columns) != 1:
        cause = f"it is sharded by {' and by '.join(dict.fromkeys(map(str, sharded)))}, and a fence can test one column"
        raise TableError(cause, remedy=f"Shard it by the same column on both sides. Or: {_WHOLE_SHARDS}", table=table)
    if any(shard for rule in sharded for shard in rule.orphan_shards):
        cause = "its `parent` rule has a null_shard, and in a database that stays in use an orphan cannot move"
        raise TableError(cause, remedy="Take null_shard out of the rule. Orphans then stay.", table=table)
    return sharded[0]


def _require_no_other_pairs(workflow: Workflow, rebalance: Rebalance, plan: TablePlan) -> None:
    """The config chose the shards without knowing the columns, and the others are never read."""
    source, target = workflow.source, workflow.target
    allowed = {*rebalance.pairs, *rebalance.same_databases}
    for s, t in plan.pairing.sharing(source.shard_starts, target.shard_starts):
        if (pair := (source.shards[s].name, target.shards[t].name)) not in allowed:
            raise TableError(
                f"its rows could also move from {shard_text(pair[0], 'source')} to {shard_text(pair[1], 'target')},"
                f" which the other tables' do not: {plan.reason}",
                remedy="Give it the same rule and column type on both sides.",
                table=plan.table,
            )


def _in_sql(rule: Sharded | None, table: str, shard: str) -> Sharded:
    """The rule, if the fence's triggers can compute it."""
    assert rule is not None  # A keyspace of one shard leaves no row to another database.
    vindex, column = rule.vindex, rule.definitions[0]
    if not isinstance(vindex, Bucketed):
        what = f"the {vindex.type} vindex"
    elif vindex.java_type == "string":
        what = "java_hash of a text"
    elif vindex.type in ("mod", "java_hash") and column.charset:
        what = f"{vindex.type} of a {column.kind} column"
    else:
        return rule
    raise TableError(
        f"the database of {shard_text(shard, 'source')} would keep some rows while others move, and the fence cannot"
        f" tell them apart, since SQL cannot compute {what}",
        remedy=f"{_WHOLE_SHARDS} Or list the rows' sharding values under `tenants`.",
        table=table,
    )


def _of_tenants(workflow: Workflow, rebalance: Rebalance, plan: TablePlan, rule: Sharded) -> TablePlan:
    column, tenants, kind = rule.definitions[0], rebalance.tenants, workflow.source.kind
    try:
        sources = [*_shards_of(workflow.source, plan.source_rule, tenants)]
        targets = [*_shards_of(workflow.target, plan.target_rule, tenants)]
        by_source = {name: [t for t, its in zip(tenants, sources) if its == name] for name, _ in rebalance.pairs}
        by_target = {name: [t for t, its in zip(tenants, targets) if its == name] for _, name in rebalance.pairs}
        gone, come = (
            {n: tenant_rows(kind, rule.links, column, its) for n, its in by.items()} for by in (by_source, by_target)
        )
    except ConfigError as error:
        raise TableError(f"`tenants` does not fit it: {error.cause}", remedy=error.remedy, table=plan.table) from None
    for tenant, *pair in zip(tenants, sources, targets):
        if (*pair,) not in rebalance.pairs:
            cause = f"{column.name} is {column.type}, and stores tenant {tenant} in a way that gives it another shard"
            raise TableError(cause, remedy="Spell the tenant just as the column stores it.", table=plan.table)
    holder = f"{rule.links[-1].parent}.{column.name}" if rule.links else column.name
    reason = f"only the rows of {tenants_text(tenants)} move, as the column {holder} tells"
    return replace(_narrowed(workflow, plan, rebalance.pairs, reason), leaving=gone, arriving=come)


def _shards_of(keyspace: Keyspace, rule: Rule | None, tenants: tuple[str, ...]) -> Iterator[str | None]:
    for tenant in tenants:
        if isinstance(rule, Sharded):
            yield KeyRouter(keyspace, rule, rule.definitions).shard_of([_as_given(rule.definitions[0], tenant)])
        else:
            yield keyspace.shards[0].name


def tenant_rows(
    kind: str, links: tuple[ParentLink, ...], column: Column, tenants: Sequence[int | str | bytes]
) -> MovingRows:
    """The rows of these tenants, in a database of this kind. Raises ConfigError for one that the column cannot hold."""
    rows = MovingRows(column.name, links, collation=column.collation)
    if column.kind not in (*INTEGER_KINDS, *_TENANT_KINDS) and not column.kind.endswith("text"):
        raise ConfigError(f"{column.name} is {column.type}", remedy="A tenant is an integer, a text or bytes.")
    values = [fencing(kind).stored_text(column, _as_given(column, each)) for each in tenants]
    if column.kind in INTEGER_KINDS:
        return replace(rows, ranges=runs(map(int, values)))
    if column.kind.endswith("binary"):
        return replace(rows, texts=tuple(sorted(value.hex() for value in values)), is_binary=True)
    return with_texts(rows, sorted(value.decode() for value in values), is_binary=False)


def _as_given(column: Column, tenant: int | str | bytes) -> int | str | bytes:
    """For a column of bytes, a tenant may be written as in 0x01ff."""
    if isinstance(tenant, str) and column.kind.endswith("binary"):
        return hexadecimal_bytes(tenant) or tenant
    return tenant


def why_held(facts: TableFacts, plans: Mapping[str, TablePlan]) -> TableError | None:
    """Why a table's rows cannot move out of, or into, a shared database. `plans` has those of all the moved tables."""
    plan = plans[facts.name]
    if (moving := plan.moving_rule) is None:
        return None
    for link in moving.links:
        if link.parent not in plans:
            cause = f"its rows move with their parents in {link.parent}, which does not move"
            return TableError(cause, remedy="Move both, or ignore both.")
    for key in (key for key in facts.foreign_keys if key.actions):
        parent = None if key.parent_schema else plans.get(key.parent)
        if parent is None or parent.moving_rule is None:
            return TableError(
                f"the rows of {key.parent} stay, and can change its moving rows through {key} {key.actions}. A cascade"
                " fires no trigger, so no fence can stop it",
                remedy="Drop the key's action, on both sides, until the move is complete.",
            )
    return None
