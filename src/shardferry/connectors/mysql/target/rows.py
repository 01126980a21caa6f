"""Read and write one stream's rows in a target table, where others may already hold their keys or unique values."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mysql import json_values, values
from shardferry.connectors.mysql.connection import DUPLICATE_KEY, Connection, encode
from shardferry.connectors.mysql.definition import Part
from shardferry.connectors.mysql.json_values import DocumentBuilder, parsed_json, types_field
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.shared.fitness import require_no_trigger
from shardferry.connectors.mysql.shared.ownership import OwnRows
from shardferry.connectors.mysql.target.all_streams import sources_begun, watermark_of
from shardferry.connectors.mysql.target.doc_ids import INVALID_DOC_ID, DocIdRefused, declared_doc_id, fulltext_indexes
from shardferry.connectors.mysql.target.loading import Duplicates, Loader
from shardferry.connectors.mysql.target.naming import on_target, place_of, split_origin, working_on
from shardferry.connectors.mysql.target.schema_changes import current_definition
from shardferry.connectors.mysql.target.shape import MARKER, MARKER_COLUMN, collation_on
from shardferry.connectors.target import Arbiter, Collision, Destination, Write
from shardferry.errors import ServerError, TableError
from shardferry.model.renames import Renames
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Column, rows_of, show_row, values_of

# Another stream can take a key between our looking and our loading.
_ATTEMPTS = 4
_DERIVED_ROWS = 200


class StreamRows:
    """The rows of a target table that have one origin."""

    def __init__(self, connection: Connection, source: str, destination: Destination) -> None:
        """`source` is the origin, and `destination` as `naming.on_target` gives it."""
        self.connection, self.source, self.destination = connection, source, destination
        self.key = destination.table.key_columns
        self.name = quote(destination.table.name)
        self.marker = source if destination.has_source_column else None
        self._ours = "TRUE" if self.marker is None else f"{quote(MARKER)} = X'{source.encode().hex()}'"
        owners = destination.owners
        # The columns that tell which source shard a row came from.
        self._owner_columns = owners.columns if owners else (MARKER_COLUMN,) if self.marker is not None else ()
        # In a table that is in use, what tells the workflow's rows from the resident ones.
        self.moving = OwnRows(connection, destination.table, destination.moving) if destination.moving else None

    def select(self, columns: Sequence[Column], rest: str) -> pa.Table | None:
        """These columns, and whatever tells each row's owner."""
        columns = list(dict.fromkeys([*columns, *self._owner_columns]))
        if self.moving:
            return self.moving.select(columns, rest) or None
        sql = f"SELECT {values.select_list(columns)} FROM {self.name} {rest}"
        batches = list(self.connection.select(sql, values.fields(columns)))
        return pa.concat_tables(batches) if batches else None

    def owners(self, rows: pa.Table) -> list[str | None]:
        if (owners := self.destination.owners) and owners.among:
            return owners.among(rows, sources_begun(self.connection, self.destination.table.name))
        if owners:
            return owners.of(rows)
        if self.marker is None:
            return [self.source] * rows.num_rows
        return [owner.decode(errors="replace") for owner in rows[MARKER].to_pylist()]

    def lock(self, keys: pa.Table, columns: Sequence[Column] = ()) -> pa.Table:
        """In a table that is in use: as `select` with FOR UPDATE, for rows that are known not to be resident."""
        assert self.moving is not None
        return self.moving.lock(keys, [*self.key, *columns, *self._owner_columns])

    def without_residents(self, rows: pa.Table) -> pa.Table:
        return rows.filter(self.moving.mask(rows)) if self.moving else rows

    def own(self, rows: pa.Table) -> pa.Table:
        rows = self.without_residents(rows)
        if not self._owner_columns:
            return rows
        return rows.filter(pc.equal(pa.array(self.owners(rows), pa.string()), self.source))

    def keys_matching(self, columns: Sequence[Column], wanted: pa.Table) -> Iterator[pa.Table]:
        for condition in values.matching(columns, wanted):
            if found := self.select(self.key, f"WHERE {condition}"):
                yield self.own(found).select(values.fields(self.key))

    def remove(self, keys: pa.Table) -> None:
        if self.moving:
            if ours := self.moving.among(keys):
                self._remove_own(self.lock(ours))
            return
        for condition in values.matching(self.key, keys):
            if self.destination.owners is None:
                self.connection.execute(f"DELETE FROM {self.name} WHERE {condition} AND {self._ours}")
            elif found := self.select(self.key, f"WHERE {condition} FOR UPDATE"):
                self._remove_own(found)

    def _remove_own(self, found: pa.Table) -> None:
        own = self.own(found)
        if own.num_rows < found.num_rows and self._shares_keys(found):
            # The key is not unique while a re-copy replaces it, so name the rows by their owner's columns too.
            self.evict(own, [column for column in self._owner_columns if not column.as_text])
        else:
            self.evict(own)

    def _shares_keys(self, rows: pa.Table) -> bool:
        return bool(rows.group_by(values.fields(self.key)).aggregate([]).num_rows < rows.num_rows)

    def evict(self, rows: pa.Table, also_by: Sequence[Column] = ()) -> None:
        """Delete rows that this transaction has locked, whoever owns them."""
        if self.moving:
            self.moving.before_deleting(rows)
            self.moving.delete(rows)
            return
        for condition in values.matching([*self.key, *also_by], rows):
            self.connection.execute(f"DELETE FROM {self.name} WHERE {condition}")

    def remove_all(self) -> None:
        # Only a table without a key comes here, and in a merge those are always marked.
        assert self.destination.owners is None and not self.moving
        self.connection.execute(f"DELETE FROM {self.name} WHERE {self._ours}")


class RowWriter:
    """The writer of one stream's rows, inside a transaction that the caller has opened on this connection."""

    def __init__(self, connection: Connection, source: str, renames: Renames) -> None:
        self.connection, self._source, self._renames, self._loader = connection, source, renames, Loader(connection)

    def write(self, write: Write, arbiter: Arbiter) -> None:
        destination, name = write.destination, write.destination.table.name
        origin = place_of(self._renames, write.source or self._source, write.member or name).origin
        stream = StreamRows(self.connection, origin, on_target(destination, self._renames))
        with working_on(name):
            self._write(stream, write, lambda collision: arbiter(replace(collision, destination=destination)))

    def _write(self, stream: StreamRows, write: Write, arbiter: Arbiter) -> None:
        table = stream.destination.table
        doc_id = declared_doc_id(table)
        if stream.moving:
            self._replace(stream, write, arbiter)
            stream.moving.after_writing()
            require_no_trigger(self.connection, table.name)
        elif doc_id and fulltext_indexes(current_definition(self.connection, table.name).parts):
            self._write_in_place(stream, write, doc_id, arbiter)
        else:
            self._replace(stream, write, arbiter)

    def _replace(self, stream: StreamRows, write: Write, arbiter: Arbiter) -> None:
        if write.remove_all:
            stream.remove_all()
        for keys in write.remove:
            stream.remove(keys)
        for rows in write.add:
            _add(self._loader, stream, rows, arbiter)
            if stream.moving:
                stream.moving.after_adding(rows)

    def _write_in_place(self, stream: StreamRows, write: Write, doc_id: Column, arbiter: Arbiter) -> None:
        """As `_replace`, but a row that would be deleted and come back with the same document id is updated."""
        added = RowBuffer().extend(write.add)
        by_key = (condition for keys in chain(write.remove, added) for condition in values.matching(stream.key, keys))
        conditions = ["TRUE"] if write.remove_all else by_key if stream.key else []
        found = (stream.select([doc_id], f"WHERE {condition} FOR UPDATE") for condition in conditions)
        replaced = {value for rows in found if rows for value in values_of(stream.own(rows), [doc_id.field])}
        returning = {v for rows in added if doc_id.field in rows.column_names for v in values_of(rows, [doc_id.field])}
        for condition in values.matching([doc_id], rows_of([doc_id.field], replaced - returning)):
            self.connection.execute(f"DELETE FROM {stream.name} WHERE {condition}")
        kept, new = pa.array([value for (value,) in replaced & returning], pa.large_binary()), RowBuffer()
        try:
            for rows in added:
                if doc_id.field not in rows.column_names:
                    new.append(rows)
                    continue
                is_kept = pc.is_in(rows[doc_id.field], kept)
                _update(stream, doc_id, rows.filter(is_kept))
                new.append(rows.filter(pc.invert(is_kept)))
            for rows in new:
                _add(self._loader, stream, rows, arbiter)
        except ServerError as error:
            # Rows that swap a unique value cannot be updated one by one.
            if error.code not in (INVALID_DOC_ID, DUPLICATE_KEY):
                raise
            raise DocIdRefused(stream.destination.table.name, error.cause) from error


def _update(stream: StreamRows, doc_id: Column, rows: pa.Table) -> None:
    """Give these values to the rows that have the same document ids, where they differ."""
    table = stream.destination.table
    columns = [column for column in table.columns if not column.generated and column.field in rows.column_names]
    for row in _literals(stream.connection, columns, _differing(stream, doc_id, columns, rows)):
        terms = [f"{quote(column.name)} = {literal}" for column, literal in zip(columns, row)]
        sql = f"UPDATE {stream.name} SET {', '.join(terms)} WHERE {terms[columns.index(doc_id)]}"
        count, warnings = stream.connection.execute_counting_warnings(encode(sql))
        if (count, warnings) != (1, 0):
            # Only a load can tell a harmless warning from a changed value.
            raise DocIdRefused(table.name, f"{stream.connection.endpoint} cannot update a row in place exactly")


def _differing(stream: StreamRows, doc_id: Column, columns: Sequence[Column], rows: pa.Table) -> pa.Table:
    """The rows that the target does not have as they are. Two documents with one text can differ in their types."""
    documents = parsed_json(stream.connection, columns)
    for column in documents:
        if types_field(column) not in rows.column_names:
            rows = rows.append_column(types_field(column), pa.nulls(rows.num_rows, pa.large_binary()))
    selected = {column.field: values.expression(column) for column in columns} | json_values.type_expressions(documents)
    fields, present = [*selected], set[tuple[bytes | None, ...]]()
    for condition in values.matching([doc_id], rows):
        sql = f"SELECT {', '.join(selected.values())} FROM {stream.name} WHERE {condition}"
        for batch in stream.connection.select(sql, fields):
            typed = json_values.without_needless_types(stream.destination.table, documents, batch)
            present.update(values_of(typed, fields))
    return rows.filter(pa.array([row not in present for row in values_of(rows, fields)], pa.bool_()))


def _literals(connection: Connection, columns: Sequence[Column], rows: pa.Table) -> Iterator[tuple[str, ...]]:
    """Each row's values as SQL. A document that parsing could change is built."""
    builder, by_column = DocumentBuilder(connection), []
    for column in columns:
        spell = values.literal(column)
        literals = ["NULL" if value is None else spell(value) for value in rows[column.field].to_pylist()]
        if parsed_json(connection, [column]):
            built = builder.expressions(column, rows).to_pylist()
            literals = [sql.decode(errors="surrogateescape") if sql else plain for sql, plain in zip(built, literals)]
        by_column.append(literals)
    return zip(*by_column)


def _add(loader: Loader, stream: StreamRows, rows: pa.Table, arbiter: Arbiter) -> None:
    """Load the rows. Never by REPLACE, which would silently delete any row that holds one of their unique values."""
    table, connection = stream.destination.table, stream.connection
    columns = [column for column in table.columns if not column.generated and column.field in rows.column_names]
    for attempt in range(_ATTEMPTS):
        connection.execute("SAVEPOINT before_load")
        try:
            loader.load(table.name, columns, rows, stream.marker)
            return
        except Duplicates as duplicates:
            detail = str(duplicates)
        connection.execute("ROLLBACK TO SAVEPOINT before_load")
        if not stream.key:
            break
        if attempt == 0:
            stream.remove(rows)
        else:
            _clear_way(stream, rows, arbiter)
    raise TableError(
        f"the target refuses some rows: {detail}",
        remedy="Change the rows on the source, or drop the constraint that only the target has.",
    )


def _clear_way(stream: StreamRows, rows: pa.Table, arbiter: Arbiter) -> None:
    """Delete the rows that hold a key or unique value which `rows` need. The arbiter raises for one that must stay."""
    name = stream.destination.table.name
    for columns, seen in _in_the_way(stream, rows):
        found = stream.lock(seen, columns) if stream.moving else seen
        owners = stream.owners(found)
        for owner in dict.fromkeys(owners):
            theirs = found.filter(pa.array([other == owner for other in owners]))
            shard, member = split_origin(owner) if owner else (owner, None)
            watermark = watermark_of(stream.connection, name, owner)
            arbiter(Collision(stream.destination, columns, theirs, shard, watermark, member))
            stream.evict(theirs)


def require_no_resident_collision(stream: StreamRows, rows: pa.Table) -> None:
    deque(_in_the_way(stream, rows), 0)


def _in_the_way(stream: StreamRows, rows: pa.Table) -> Iterator[tuple[tuple[Column, ...], pa.Table]]:
    """For each unique index, its columns and the rows that hold values which `rows` need. Raises for a resident row."""
    table, lock = stream.destination.table, "" if stream.moving else "FOR UPDATE"
    held = {column.name.lower() for column in table.columns if column.field in rows.column_names}
    for index in current_definition(stream.connection, table.name).of_kind("primary", "unique"):
        if not held >= {name.lower() for name in index.mentions}:
            continue
        columns = table.select(index.mentions)
        for condition in _same_values(stream.connection, index, columns, rows):
            if not (found := stream.select([*stream.key, *columns], f"WHERE {condition} {lock}")):
                continue
            if stream.moving and (residents := found.filter(pc.invert(stream.moving.mask(found)))):
                raise _resident_collision(stream, index, residents[:1], rows)
            yield columns, found


def _resident_collision(stream: StreamRows, index: Part, resident: pa.Table, rows: pa.Table) -> TableError:
    """Only the server can tell which of the rows it takes for equal, so they are halved until one is left."""
    table, moving = stream.destination.table, stream.destination.moving
    assert moving is not None
    columns, [is_it] = table.select(index.mentions), values.matching(stream.key, resident)
    while rows.num_rows > 1:
        half = rows[: rows.num_rows // 2]
        conditions = _same_values(stream.connection, index, columns, half)
        rows = (
            half
            if any(stream.select((), f"WHERE {is_it} AND {each}") for each in conditions)
            else rows[half.num_rows :]
        )
    fields = values.fields([*stream.key, *columns, *table.select(moving.own_columns)])
    what = "the primary key" if index.kind == "primary" else f"unique index {index.name}"
    return TableError(
        f"the moving row with {show_row(rows, fields)} collides in {what} with the resident row with"
        f" {show_row(resident, fields)} in {stream.connection.endpoint}",
        remedy="Change or delete one of the two. The table then goes on by itself.",
        table=table.name,
    )


def _same_values(connection: Connection, index: Part, columns: Sequence[Column], rows: pa.Table) -> Iterator[str]:
    if all(len(term) == 1 for term in index.terms):
        # NULLs never collide.
        for column in columns:
            rows = rows.filter(pc.is_valid(rows[column.field]))
        yield from values.matching(columns, rows)
        return
    # An index on a prefix or an expression: have the server work it out for our rows too.
    terms = ", ".join(
        f"LEFT({term[0].text}, {term[2].text})"
        if term[0].kind == "name" and len(term) > 1
        else index.text[term[0].start : term[-1].end]
        for term in index.terms
    )
    selects = [
        "SELECT " + ", ".join(_named(column, sql, mariadb=connection.is_mariadb) for column, sql in zip(columns, row))
        for row in _literals(connection, columns, rows)
    ]
    for start in range(0, len(selects), _DERIVED_ROWS):
        ours = " UNION ALL ".join(selects[start : start + _DERIVED_ROWS])
        yield f"({terms}) IN (SELECT {terms} FROM ({ours}) AS ours)"


def _named(column: Column, literal: str, *, mariadb: bool) -> str:
    has_collation = column.kind in values.TEXT_KINDS and column.charset and literal != "NULL"
    collate = f" COLLATE {collation_on(column.collation, mariadb=mariadb)}" if has_collation else ""
    return f"{literal}{collate} AS {quote(column.name)}"
