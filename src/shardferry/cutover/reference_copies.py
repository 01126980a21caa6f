"""The rows that a rollback would lose because the target's copies of a reference table differ.

Reverse replication reads only one copy for each source shard. A row that only another copy has never reaches the
source, and after the rollback forward replication, `verify --repair` or `cancel` would remove it from the target too.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack

import pyarrow as pa

from shardferry.connectors.source import SchemaChanged, Selection, Source
from shardferry.cutover.shard_reads import open_primary
from shardferry.errors import TableError
from shardferry.formatting import plural, shard_text
from shardferry.model.schema import show_row, values_of
from shardferry.model.workflow import Shard
from shardferry.planning.catalog import Catalog
from shardferry.planning.reverse import reversed_catalog
from shardferry.sharding import Reference
from shardferry.state.cutovers import Cutover, Handover

MAKE_ALIKE = (
    "Reverse replication reads only one copy of a reference table for each source shard. Make the target's copies"
    " alike: the right values may be in either. Or save those rows, and give --allow-data-loss."
)


def rows_not_carried_back(catalog: Catalog, cutover: Cutover, handover: Handover) -> list[str]:
    """One line for each copy, on the handover's target shards, that has such rows."""
    workflow = catalog.workflow
    lines: list[str] = []
    # The copy in a database that stays in use is never overwritten or dropped.
    at_risk = [shard for shard in map(workflow.target.shard, handover.targets) if not workflow.is_shared(shard)]
    connections: dict[object, Source] = {}
    with ExitStack() as stack:

        def connect(shard: Shard) -> Source:
            if (address := shard.writer.address) not in connections:
                connections[address] = stack.enter_context(open_primary(shard))
            return connections[address]

        for name, spec in reversed_catalog(catalog, cutover).planned.items():
            if not (at_risk and isinstance(catalog.planned[name].plan.target_rule, Reference)):
                continue
            read = [workflow.target.shard(each) for each in cutover.returning_targets if spec.plan.targets_of(each)]
            # If no copy is read, the application itself must have written each row to the source too.
            kept = [connect(shard) for shard in read or workflow.giving.shards[:1]]
            where = shard_text(", ".join(sorted(shard.name for shard in read)), "target") if read else "the source"
            try:
                lines += _compare(name, {shard.name: connect(shard) for shard in at_risk}, kept, where)
            except SchemaChanged:
                cause = "it was altered while its copies were compared"
                raise TableError(cause, remedy="Run the command again.", table=name) from None
    return lines


def _compare(name: str, copies: Mapping[str, Source], kept: Sequence[Source], where: str) -> Iterator[str]:
    """A row is safe only if each of the `kept` copies, which are on `where`, has it with the same values."""
    selections = _same_columns(name, {*copies.values(), *kept})

    def digests(source: Source) -> set[bytes]:
        return {digest for digest, _, _ in _rows(source, selections[source])}

    safe = set.intersection(*map(digests, kept))
    for shard, source in copies.items():
        if [source] == kept or not (suspects := digests(source) - safe):
            continue
        # Look again, since the application may be in the middle of writing every copy.
        suspects -= set.intersection(*map(digests, kept))
        example = None
        # To the end, since a read that is broken off closes its connection.
        for digest, batch, index in _rows(source, selections[source]):
            if example is None and digest in suspects:
                example = show_row(batch, selections[source].table.key or batch.column_names, index)
        if example:
            yield (
                f"reference table {name} has {plural(len(suspects), 'row')} on {shard_text(shard, 'target')} that"
                f" would not reach the source, such as the one with {example}: the rollback keeps what is on {where},"
                " where such a row is missing or has other values"
            )


def _same_columns(name: str, sources: Collection[Source]) -> dict[Source, Selection]:
    """For each, the columns that all have, in one order."""
    tables = {source: table for source in sources if (table := source.describe(name))}
    if len(tables) < len(sources):
        raise TableError("a shard lacks its copy of this reference table", table=name)
    shared = set.intersection(*({column.name.lower() for column in table.columns} for table in tables.values()))
    return {
        source: Selection(table, tuple(c for each in sorted(shared) for c in table.columns if c.name.lower() == each))
        for source, table in tables.items()
    }


def _rows(source: Source, selection: Selection) -> Iterator[tuple[bytes, pa.Table, int]]:
    """Each row's digest, its batch, and its place in that."""
    for batch in source.read_all(selection):
        for index, row in enumerate(values_of(batch, [column.field for column in selection.columns])):
            yield hashlib.blake2b(repr(row).encode(), digest_size=16).digest(), batch, index
