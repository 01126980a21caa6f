"""The end of a reverse stream: the user's own table, which may hold rows and columns that never moved.

It is never created, altered or copied anew, and nothing that stayed behind is given up to make room.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import pyarrow as pa

from shardferry.connectors.mysql import catalog, json_values, values
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.definition import parse_definition
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.objects.reading import user_triggers
from shardferry.connectors.mysql.target.doc_ids import DocIdRefused
from shardferry.connectors.mysql.target.rows import RowWriter
from shardferry.connectors.target import Arbiter, Collision, Destination, Write
from shardferry.errors import TableError, blaming
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import INTEGER_KINDS, Alteration, Column, Table, rows_of, show_row, values_of

_Key = tuple[bytes | None, ...]
# What MySQL itself puts in a NOT NULL column that has no default, when it is not strict.
_ZEROS = {
    **dict.fromkeys((*INTEGER_KINDS, "decimal", "float", "double"), b"0"),
    **dict.fromkeys(("datetime", "timestamp"), b"0000-00-00 00:00:00"),
    **{"bit": b"0", "set": b"0", "enum": b"1", "year": b"0000", "date": b"0000-00-00", "time": b"0", "json": b"null"},
    "vector": bytes(4),
}
_VALUES_AT_ONCE = 2000
_SWAPPED = "This is reverse replication, so here `target` means the move's source, and `source` its target."
_CHANGE_ONE = "If this does not pass by itself, change one of the two rows."


@dataclass(frozen=True)
class ReverseTables:
    """The user's own tables on the move's source, as reverse replication writes them."""

    connection: Connection
    rows: RowWriter
    # The shard that this stream reads, which is one of the move's targets.
    source: str
    # For a table that the server refuses to write.
    remedy = "Fix the table on the source. Do not drop it on either side: reverse replication copies nothing anew."

    def prepare(self, destination: Destination, alteration: Alteration) -> bool:
        name = destination.table.name
        if not alteration.keeps_rows:
            said = "; ".join(alteration.statements) or "a change that the binlog does not show row by row"
            raise TableError(
                f"only a new copy could follow {said}, and the source is never copied over",
                remedy="The move cannot be reversed any more. End it with `shardferry complete`.",
                table=name,
            )
        have = {column.name.lower() for column in self._own_table(name).columns} | destination.excluded
        for column in destination.table.columns:
            if column.name.lower() not in have and not column.generated:
                raise TableError(
                    f"the target has gained column {column.name}, and the source is never altered",
                    remedy="Make the same change on each source shard. It then goes on by itself.",
                    table=name,
                )
        return True

    def write(self, write: Write, arbiter: Arbiter) -> None:
        destination, table = write.destination, write.destination.table
        with blaming(table.name, self.remedy):
            own = self._own_table(table.name)
            moved = {column.name.lower() for column in table.columns} - destination.excluded
            stayed = tuple(c for c in own.columns if c.name.lower() not in moved and not c.generated)
            write = replace(write, destination=replace(destination, table=_with_json_of(own, table)))
            if write.remove_all and destination.owners:
                self._remove_own_rows(destination)
                write = replace(write, remove_all=False)
            if stayed:
                write = self._keeping(write, own, stayed)
        try:
            with blaming(table.name, self.remedy):
                self.rows.write(write, partial(_arbitrate, arbiter, stayed))
        except TableError as error:
            # Remedies that forward streams share say "source" and "target" of the stream, not of the move.
            if error.remedy not in (None, self.remedy, _CHANGE_ONE) and not isinstance(error, DocIdRefused):
                error.remedy = f"{error.remedy} {_SWAPPED}"
            raise
        # Asked after the write, whose metadata lock keeps a trigger from being created before the commit.
        for trigger in user_triggers(self.connection, table.name):
            raise TableError(
                f"the source has {trigger}, which would fire again for every row that is carried back",
                remedy="Drop it on the source. `reverse` gives the source the triggers that the target has.",
                table=table.name,
            )

    def defer_fulltext_indexes(self, table: str) -> bool:
        return False

    def _own_table(self, name: str) -> Table:
        table = catalog.describe(self.connection, self.connection.database, name)
        if table is None:
            raise TableError("it is gone from the source", remedy="End the move with `shardferry complete`.")
        return table

    def _keeping(self, write: Write, own: Table, stayed: Sequence[Column]) -> Write:
        """The write with each row's present values in the columns that stayed behind.

        The rows are then replaced whole, in the same transaction. An UPDATE could not let two swap a unique value.
        """
        table = write.destination.table
        definition = parse_definition(own.definition)
        required = [
            column
            for column in stayed
            if not column.nullable and not {"DEFAULT", "AUTO_INCREMENT"} & {*definition.column(column.name).words}
        ]
        zeros = tuple(_ZEROS.get(column.kind, b"") for column in required)
        fields = [*values.fields(stayed), *json_values.type_expressions(stayed)]
        known, new = RowBuffer(), RowBuffer()
        for rows in write.add:
            keys = values_of(rows, table.key) if table.key else [()] * rows.num_rows
            held = self._held(table, stayed, rows) if table.key else {}
            is_known = [key in held for key in keys]
            known.append(_beside(rows.filter(pa.array(is_known)), fields, [held[key] for key in keys if key in held]))
            others = rows.filter(pa.array([not found for found in is_known]))
            new.append(_beside(others, values.fields(required), [zeros] * others.num_rows))
        widened = replace(write.destination, table=replace(table, columns=(*table.columns, *stayed)))
        return replace(write, destination=widened, add=chain(known, new))

    def _held(self, table: Table, stayed: Sequence[Column], rows: pa.Table) -> dict[_Key, _Key]:
        """The values in `stayed` of the rows that have these keys, by the key as `rows` spells it."""
        key, width = table.key_columns, len(table.key)
        selected = {c.field: values.expression(c) for c in (*key, *stayed)} | json_values.type_expressions(stayed)
        sql, fields = f"SELECT {', '.join(selected.values())} FROM {quote(table.name)} WHERE ", [*selected]

        def read(keys: pa.Table) -> dict[_Key, _Key]:
            conditions = values.matching(key, keys)
            batches = [b for where in conditions for b in self.connection.select(f"{sql}{where} FOR UPDATE", fields)]
            return {row[:width]: row[width:] for batch in batches for row in values_of(batch, fields)}

        held, wanted = read(rows), set(values_of(rows, table.key))
        if held.keys() - wanted:
            # A key has changed in a way that its collation ignores, and only the server can pair the spellings.
            for missing in wanted - held.keys():
                for found in read(rows_of(table.key, [missing])).values():
                    held[missing] = found
        return held

    def _remove_own_rows(self, destination: Destination) -> None:
        """Delete this stream's rows from a table with no key. The sharding columns, compared as bytes, tell which."""
        assert destination.owners is not None
        columns, name = destination.owners.columns, quote(destination.table.name)
        fields = values.fields(columns)
        as_bytes = [f"CAST({values.expression(column)} AS BINARY)" for column in columns]
        # IN finds no NULL, so each value gets a byte before it, and a NULL becomes the empty string.
        terms = ", ".join(f"IFNULL(CONCAT(X'01', {each}), '')" for each in as_bytes)
        distinct = f"SELECT DISTINCT {', '.join(as_bytes)} FROM {name}"
        for batch in RowBuffer().extend(self.connection.select(distinct, fields)):
            ours = [
                "(" + ", ".join("X''" if value is None else f"X'01{value.hex()}'" for value in row) + ")"
                for row, owner in zip(values_of(batch, fields), destination.owners.of(batch))
                if owner == self.source
            ]
            for start in range(0, len(ours), _VALUES_AT_ONCE):
                listed = ", ".join(ours[start : start + _VALUES_AT_ONCE])
                self.connection.execute(f"DELETE FROM {name} WHERE ({terms}) IN ({listed})")


def _with_json_of(own: Table, table: Table) -> Table:
    """The table as MariaDB describes it has LONGTEXT where the user's own, on MySQL, has JSON."""
    names = {column.name.lower() for column in own.columns if column.kind == "json"}
    return replace(
        table, columns=tuple(replace(c, type="json") if c.name.lower() in names else c for c in table.columns)
    )


def _beside(rows: pa.Table, fields: Sequence[str], added: Sequence[_Key]) -> pa.Table:
    more = rows_of(fields, added)
    for name in more.column_names:
        rows = rows.append_column(name, more[name])
    return rows


def _arbitrate(arbiter: Arbiter, stayed: Iterable[Column], collision: Collision) -> None:
    """A row in the way may be removed only if the target can bring all of it back."""
    destination = collision.destination
    if collision.columns == destination.table.key_columns or not (stayed or destination.keeps_other_rows):
        arbiter(collision)
        return
    if not destination.keeps_other_rows and not {*collision.columns} & {*stayed}:
        arbiter(collision)
    shown = show_row(collision.rows, dict.fromkeys([*destination.table.key, *values.fields(collision.columns)]))
    raise TableError(
        f"the source's row with {shown} holds a unique value that a row from the target needs,"
        " and removing it would lose what stayed behind",
        remedy=_CHANGE_ONE,
        table=destination.table.name,
    )
