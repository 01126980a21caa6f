"""Sources that share a target table share its definition, so none may alter it until all have had the same DDL."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from shardferry.connectors.registry import conversion_for, source_side
from shardferry.connectors.source import Source, with_computed_columns
from shardferry.engine.session import ShardSession
from shardferry.errors import TableError
from shardferry.model.schema import Table, differences
from shardferry.planning.catalog import TableSpec, disagreement
from shardferry.planning.merges import first_difference, members_disagree, other_expression


def require_agreement(
    session: ShardSession, spec: TableSpec, table: Table, shards: Collection[str], before: Table | None = None
) -> None:
    """Raise TableError unless the table on these source shards, and the tables merged with it, are like this one.

    `before` is the table before the DDL that is being followed.
    """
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
    if session.catalog().members_with(spec.name):
        for error in _member_disagreements(session, table, shards, before):
            raise error


def _member_disagreements(
    session: ShardSession, table: Table, shards: Collection[str], before: Table | None
) -> Iterator[TableError]:
    """A member that is blocked, and has no rows on the target, is left out.

    A merge can have hundreds of members. So while this one is as discovery found it, the others are taken to be so too,
    and only one of them is asked for its key.
    """
    catalog, name = session.catalog(fresh=True), table.name
    entries, merged = catalog.entries, catalog.target_of(name).name
    others = [other for other in catalog.members_with(name) if other != name]
    if held := {other for other in others if entries[other].blocked}:
        statuses = session.runtime.move.store.statuses(catalog.workflow.name)
        held -= {status.table for status in statuses if status.copy_began_at}
        others = [other for other in others if other not in held]
    for other in others:
        if how := other_expression(catalog.planned[name].expressions, catalog.planned[other].expressions):
            yield members_disagree(name, other, merged, how)
    ours, generated = entries[name].replicated(table.columns, table.computed), _generated(session, table)
    # Discovery knows neither keys nor how columns are generated.
    is_as_before = before is None or (before.key, _generated(session, before)) == (table.key, generated)
    is_as_discovered = is_as_before and ours == entries[name].replicated_columns
    if is_as_discovered and all(entries[other].replicated_columns == ours for other in others):
        others, shards = others[:1], [session.name]
    for shard in sorted(shards):
        for other in others:
            with session.peer(shard) as peer:
                theirs = _described(peer, catalog.planned[other])
            if theirs is None:
                continue  # It has been dropped, or is yet to be created on this shard.
            if how := first_difference(ours, entries[other].replicated(theirs.columns, theirs.computed)):
                yield members_disagree(name, other, merged, how)
            if theirs.key != table.key:
                yield members_disagree(name, other, merged, _other_key(table, theirs))
            for column, _ in sorted(generated.items() - _generated(session, theirs).items()):
                if any(each.name == column for each in ours):
                    yield members_disagree(name, other, merged, f"column {column} is generated differently")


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
