"""Look at a source before there is a config or a control store, so that `init` can propose rules. It only reads."""

import hashlib
import socket
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from shardferry.config.starter_rules import Proposal
from shardferry.connectors.registry import open_objects, open_source
from shardferry.connectors.source import SchemaChanged, Selection, Source
from shardferry.errors import ServerError, TableError, blaming
from shardferry.model.objects import SchemaObject
from shardferry.model.schema import UniqueIndex, values_of
from shardferry.model.workflow import Endpoint, Shard, Workflow
from shardferry.planning.object_selection import tables_reached
from shardferry.planning.orphan_search import open_constraints
from shardferry.planning.rule_proposals import SMALL_ROWS, MoveShape, propose_rules
from shardferry.state import TableFacts

# Someone is waiting for a config that can be written without the source. A URL's own timeouts win over these.
_CONNECT_SECONDS, _READ_SECONDS = 3, 30


@dataclass(frozen=True)
class _Contents:
    """What one shard holds of a table that seemed small. A larger one is counted only to just past SMALL_ROWS."""

    rows: int
    digest: bytes


def propose_from_source(workflow: Workflow, column: str | None) -> Proposal | None:
    """None if the source has no tables. Raises ServerError at the first shard that cannot be read."""
    shards = [_with_short_timeouts(shard) for shard in workflow.source.shards]
    tables: dict[str, TableFacts] = {}
    for shard in shards:
        _await_name_lookup(shard.reader)
        for table in _list_tables(workflow, shard):
            # A reference table is whole on every shard, so its size is the largest shard's and not the sum.
            known = tables.get(table.name, table)
            tables[table.name] = replace(known, rows=max(known.rows, table.rows), bytes=max(known.bytes, table.bytes))
    if not tables:
        return None
    is_sharded = len(shards) > 1
    shape = MoveShape(workflow.target.capabilities.cuts_over, is_sharded, workflow.source.sharding is not None)
    proposal = propose_rules(tables, column, shape)
    # Only their rows tell whether shards hold copies of a table, and whether an estimate of 0 rows is true.
    unsure = [
        name for name, rule in proposal.rules.items() if rule.is_reference and (is_sharded or not tables[name].rows)
    ]
    contents = defaultdict(list)
    for shard in shards if unsure else ():
        for name, found in _read_tables(workflow, shard, unsure):
            contents[name].append(found)
    tables |= {name: replace(tables[name], rows=max(each.rows for each in found)) for name, found in contents.items()}
    copies = {name for name, found in contents.items() if found[0].rows and found.count(found[0]) == len(shards)}
    proposal = propose_rules(tables, column, shape)
    rules = dict(proposal.rules)
    for name in unsure if is_sharded else ():
        if name not in copies and rules[name].is_reference and tables[name].rows:
            rules[name] = rules[name].with_doubt("the source shards differ, and each target gets the rows of all")
    for name, trigger in _used_by_triggers(workflow, shards[0]).items():
        if name in rules and rules[name].is_reference:
            rules[name] = rules[name].with_doubt(f"{trigger} uses it, so shard it if that writes it")
    return replace(proposal, rules=rules, copies=frozenset(copies))


def _used_by_triggers(workflow: Workflow, shard: Shard) -> dict[str, SchemaObject]:
    """By table, another table's trigger that uses it. A trigger would write only its own shard's copy."""
    if not workflow.moves_objects:
        return {}
    with closing(open_objects(workflow, shard.reader)) as objects:
        found = objects.read()
    return {name: each for each in found.of_kind("trigger") for name in tables_reached(found, each) - {each.table}}


def _with_short_timeouts(shard: Shard) -> Shard:
    options = {"connect_timeout": str(_CONNECT_SECONDS), "read_timeout": str(_READ_SECONDS), **shard.reader.options}
    return shard if shard.reader.path else replace(shard, primary=replace(shard.reader, options=options), replica=None)


def _await_name_lookup(endpoint: Endpoint) -> None:
    """`connect_timeout` does not cover the look-up of a host's name, which can take half a minute with no network."""
    if endpoint.path or endpoint.socket:
        return

    def look_up() -> None:
        with suppress(OSError, UnicodeError):  # Connecting meets the same error, and explains it.
            socket.getaddrinfo(endpoint.host, endpoint.port)

    thread = threading.Thread(target=look_up, daemon=True)
    thread.start()
    thread.join(float(endpoint.options["connect_timeout"]))
    if thread.is_alive():
        raise ServerError(f"{endpoint}: the look-up of the host's name timed out")


def _list_tables(workflow: Workflow, shard: Shard) -> list[TableFacts]:
    with closing(open_source(shard, workflow)) as source:
        listed = (each for each in source.list_tables() if each.columns and not each.left_out)
        tables = [TableFacts(each.name, each.columns, each.rows, each.bytes) for each in listed]
        if not shard.capabilities.cuts_over:
            # This kind lists no constraints, so its links are found by their names.
            return [replace(table, unique_indexes=_own_key(source, table.name)) for table in tables]
    with open_constraints(workflow, shard, on_primary=False) as constraints:
        keys, indexes = constraints.foreign_keys(), constraints.unique_indexes()
    return [
        replace(table, foreign_keys=keys.get(table.name, ()), unique_indexes=indexes.get(table.name, ()))
        for table in tables
    ]


def _own_key(source: Source, name: str) -> tuple[UniqueIndex, ...]:
    table = source.describe(name)
    return (UniqueIndex(None, table.key),) if table and table.key else ()


def _read_tables(workflow: Workflow, shard: Shard, names: Collection[str]) -> Iterator[tuple[str, _Contents]]:
    """A table that cannot be read is left out. It is then not taken for a copy, and `check` reports its fault."""
    with closing(open_source(shard, workflow)) as source:
        for name in names:
            with suppress(TableError, SchemaChanged), blaming(name):
                if table := source.describe(name):
                    chunk = source.read_chunk(Selection(table, table.columns), None, SMALL_ROWS + 1, (), 0)
                    fields = sorted(column.field for column in table.columns)
                    rows = sorted(repr(row) for batch in chunk.rows for row in values_of(batch, fields))
                    count = len(rows) if chunk.is_last else SMALL_ROWS + 1
                    yield name, _Contents(count, hashlib.sha256("".join(rows).encode()).digest())
