"""Sources that share a target table share its definition, so none may alter it until all have had the same DDL."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

from shardferry.connectors.registry import conversion_for, source_side
from shardferry.connectors.source import Source, with_computed_columns
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.errors import TableError
from shardferry.model.schema import Table, differences
from shardferry.planning.catalog import TableSpec, disagreement
from shardferry.planning.fence_survey import copied_tables
from shardferry.planning.merges import first_difference, members_disagree, other_expression


def require_agreement(
    session: ShardSession, spec: TableSpec, table: Table, shards: Collection[str], writers: Sequence[StreamWriter]
) -> None:
    """Raise TableError unless the table on these source shards, and the tables merged with it, are like this one."""
    for shard in sorted({*shards} - {session.name}):
        with session.peer(shard) as peer:
            theirs = _described(peer, spec)
        if theirs is None:
            raise disagreement(session.name, shard, "the second does not have the table")
        for column, how in differences(table.columns, theirs.columns).items():
            if column.lower() not in spec.excluded:
                raise disagreement(session.name, shard, how)
        for how in differences(*([each.column for each in side.computed] for side in (table, theirs))).values():
            raise disagreement(session.name, shard, f"computed {how}")
        if theirs.key != table.key:
            raise disagreement(session.name, shard, _other_key(table, theirs))
    if not session.catalog().members_with(spec.name):
        return
    before = next((w.checkpoints[spec.name].table for w in writers if spec.name in w.checkpoints), None)
    checkpoints = cache(writers[0].target.checkpoints)
    for other, how in _member_differences(session, table, shards, before):
        # If it was like this one when it was last replicated, then so is the target's table, and nothing is altered.
        if other not in checkpoints() or _difference(session, table, checkpoints()[other].table):
            raise members_disagree(spec.name, other, session.catalog().target_of(other).name, how)


def _member_differences(
    session: ShardSession, table: Table, shards: Collection[str], before: Table | None
) -> Iterator[tuple[str, str]]:
    """Each other member that differs, and how. One that is blocked, and has no rows on the target, is left out.

    A merge can have hundreds of members. So while this one is as discovery found it, the others are taken to be so too,
    and only one of those that are like it is asked for its key. `before` is the table as it was last replicated.
    """
    catalog, name = session.catalog(fresh=True), table.name
    entries, specs = catalog.entries, catalog.planned
    others = [other for other in catalog.members_with(name) if other != name]
    if blocked := {other for other in others if entries[other].blocked}:
        blocked -= copied_tables(session.runtime.move.store, catalog.workflow.name)
        others = [other for other in others if other not in blocked]
    for other in others:
        if how := other_expression(specs[name].expressions, specs[other].expressions):
            yield other, how
    ours = entries[name].replicated(table.columns, table.computed)
    # Discovery knows neither keys nor how columns are generated.
    is_as_before = before is None or (before.key, _generated(session, before)) == (
        table.key,
        _generated(session, table),
    )
    if is_as_before and ours == entries[name].replicated_columns:
        unlike = [other for other in others if entries[other].replicated_columns != ours]
        others, shards = [*unlike, *[other for other in others if other not in unlike][:1]], [session.name]
    for shard, other in product(sorted(shards), others):
        with session.peer(shard) as peer:
            theirs = _described(peer, specs[other])
        # None if it has been dropped, or is yet to be created on this shard.
        if theirs and (how := _difference(session, table, theirs)):
            yield other, how


def _difference(session: ShardSession, one: Table, other: Table) -> str | None:
    entries = session.catalog().entries
    ours, theirs = (entries[each.name].replicated(each.columns, each.computed) for each in (one, other))
    if how := first_difference(ours, theirs):
        return how
    if one.key != other.key:
        return _other_key(one, other)
    formulas = [_generated(session, each) | {c.column.name: c.digest for c in each.computed} for each in (one, other)]
    unlike = (column.name for column in ours if formulas[0].get(column.name) != formulas[1].get(column.name))
    return next((f"column {name} is generated differently" for name in unlike), None)


def _generated(session: ShardSession, table: Table) -> dict[str, str]:
    """The definition of each column that the target would generate itself, in one way for all members."""
    if conversion_for(session.workflow) is not None:
        return {}
    conversion = source_side(session.workflow.source.kind).conversion()
    return {column.name: conversion.generation(table, column) for column in table.columns if column.generated}


def _described(source: Source, spec: TableSpec) -> Table | None:
    """Its errors are raised as those of the table that asks."""
    try:
        table = source.describe(spec.name)
        return table and with_computed_columns(source, table, spec.expressions)
    except TableError as error:
        raise replace(error, table=None) from None


def _other_key(one: Table, other: Table) -> str:
    return f"the key is ({', '.join(one.key)}) on the first and ({', '.join(other.key)}) on the second"
