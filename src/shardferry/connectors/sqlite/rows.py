"""One stream's rows in a target table, among those of other sources."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from shardferry.connectors.sqlalchemy.connection import SqliteFile, quote
from shardferry.connectors.sqlalchemy.reading import Field, Reader, Statements, own_fields
from shardferry.connectors.sqlalchemy.sqlite_catalog import statements_for
from shardferry.connectors.sqlalchemy.values import BrokenText, decode, encode
from shardferry.connectors.sqlite.watch import own_writes
from shardferry.connectors.target import Arbiter, Collision, Destination, Write
from shardferry.connectors.verify import OWNER
from shardferry.errors import TableError, blaming
from shardferry.model.schema import Column

MARKER = "_source_shard"
REMEDY = "Fix the table on the target, or drop it there to copy it anew."
_DUPLICATE = (sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY, sqlite3.SQLITE_CONSTRAINT_UNIQUE)


def marker_field(statements: Statements) -> Field:
    return Field(statements.clause.c[MARKER], lambda names: encode(Column(MARKER, "text", is_coded=True), names))


def apply(file: SqliteFile, source: str, write: Write, arbiter: Arbiter) -> None:
    """Call it inside a transaction."""
    stream = StreamRows(file, write.source or source, write.destination)
    with blaming(stream.table.name, REMEDY), file.translating(), own_writes(file, stream.table.name):
        if write.remove_all:
            stream.remove_all()
        for keys in write.remove:
            stream.remove(keys)
        for rows in write.add:
            stream.add(rows, arbiter)


class StreamRows:
    """One source shard's rows in one target table."""

    def __init__(self, file: SqliteFile, source: str, destination: Destination) -> None:
        self._file, self._source, self._destination = file, source, destination
        self.table = destination.table
        self._key, self._name = self.table.key_columns, quote(self.table.name)
        self._statements = statements_for(self.table, [MARKER] if destination.has_source_column else [])

    def reader(self, columns: Sequence[Column] = ()) -> Reader:
        """A reader of all sources' rows, which gives the key, these columns, and whatever tells each row's source."""
        evidence = self._destination.owners.columns if self._destination.owners else ()
        fields = own_fields(self._statements, [*self._key, *columns, *evidence])
        if self._destination.has_source_column:
            fields[OWNER] = marker_field(self._statements)
        return Reader(self._file, self._statements, fields)

    def owners(self, rows: pa.Table) -> list[str | None]:
        if self._destination.owners:
            return self._destination.owners.of(rows) if rows.num_rows else []
        if not self._destination.has_source_column:
            return [self._source] * rows.num_rows
        return [owner and owner.decode(errors="replace") for owner in rows[OWNER].to_pylist()]

    def own(self, rows: pa.Table) -> pa.Table:
        return rows.filter(pa.array([owner == self._source for owner in self.owners(rows)], pa.bool_()))

    def remove(self, keys: pa.Table) -> None:
        self.evict(self.own(self.reader().lookup(keys)) if len(self._destination.sources) > 1 else keys)

    def remove_all(self) -> None:
        # Only a table without a key comes here, and in a merge those are always marked.
        where, arguments = (f" WHERE {MARKER} = ?", [self._source]) if self._destination.has_source_column else ("", [])
        self._file.query(f"DELETE FROM {self._name}{where}", *arguments)

    def remove_unowned(self, keys: pa.Table | None) -> None:
        sources = self._destination.sources
        if keys is None:
            marks = ", ".join("?" * len(sources))
            self._file.query(f"DELETE FROM {self._name} WHERE ifnull({MARKER}, '') NOT IN ({marks})", *sources)
        else:
            found = self.reader().lookup(keys)
            self.evict(found.filter(pa.array([owner not in sources for owner in self.owners(found)], pa.bool_())))

    def evict(self, rows: pa.Table) -> None:
        """Delete the rows with these keys, whoever owns them."""
        names = [quote(c.name) + (f" COLLATE {quote(c.collation)}" if c.collation else "") for c in self._key]
        for marks, batch in _bindable(_decoded(self._key, rows)):
            where = " AND ".join(f"{name} IS {mark}" for name, mark in zip(names, marks))
            self._file.driver.executemany(f"DELETE FROM {self._name} WHERE {where}", batch)

    def add(self, rows: pa.Table, arbiter: Arbiter) -> None:
        """Insert rows. OR ABORT overrides a REPLACE or IGNORE in the table's definition, which hides collisions."""
        columns = [c for c in self.table.columns if not c.generated and c.field in rows.column_names]
        names, values = [quote(column.name) for column in columns], _decoded(columns, rows)
        if self._destination.has_source_column:
            names, values = [*names, MARKER], [*values, [self._source] * rows.num_rows]
        head = f"INSERT OR ABORT INTO {self._name} ({', '.join(names)}) VALUES"
        inserts = [(f"{head} ({', '.join(marks)})", batch) for marks, batch in _bindable(values)]
        refusal = self._try_insert(inserts)
        if refusal and self._key:
            self.remove(rows)
            while (refusal := self._try_insert(inserts)) and self._remove_colliding(inserts, names[0], rows, arbiter):
                pass
        if refusal:
            raise TableError(
                f"the target refuses some rows: {refusal}",
                remedy="Change the rows on the source, or drop the constraint that only the target has.",
            )

    def _try_insert(self, inserts: Sequence[tuple[str, list[Any]]]) -> str | None:
        """Insert all the rows, or insert none and return SQLite's reason."""
        driver, refusal = self._file.driver, None
        driver.execute("SAVEPOINT adding")
        try:
            for sql, batch in inserts:
                driver.executemany(sql, batch)
        except sqlite3.IntegrityError as error:
            refusal = str(error)
            driver.execute("ROLLBACK TO adding")
        driver.execute("RELEASE adding")
        return refusal

    def _remove_colliding(
        self, inserts: Sequence[tuple[str, list[Any]]], name: str, rows: pa.Table, arbiter: Arbiter
    ) -> bool:
        """Delete the rows that collide with these, if the arbiter allows it. Returns whether there were any."""
        is_cleared = False
        for columns, keys in self._colliding_keys(inserts, name, rows).items():
            found = self.reader(columns).lookup(keys)
            owners = self.owners(found)
            for owner in dict.fromkeys(owners):
                theirs = found.filter(pa.array([other == owner for other in owners]))
                arbiter(Collision(self._destination, columns, theirs, owner))
                self.evict(theirs)
                is_cleared = True
        return is_cleared

    def _colliding_keys(
        self, inserts: Sequence[tuple[str, list[Any]]], name: str, rows: pa.Table
    ) -> dict[tuple[Column, ...], pa.Table]:
        """The keys of the colliding rows, by the columns in which they collide. An upsert finds them in any index."""
        driver = self._file.driver
        found: dict[str, list[Any]] = defaultdict(list)
        upsert = f"ON CONFLICT DO UPDATE SET {name} = {name} RETURNING {', '.join(map(quote, self.table.key))}"
        driver.execute("SAVEPOINT probing")
        for sql, row in ((sql, row) for sql, batch in inserts for row in batch):
            try:
                driver.execute(sql, row)
            except sqlite3.IntegrityError as error:
                if error.sqlite_errorcode in _DUPLICATE:
                    with self._file.raw_text():
                        found[str(error)] += driver.execute(f"{sql} {upsert}", row).fetchall()
        driver.execute("ROLLBACK TO probing")
        driver.execute("RELEASE probing")
        held: dict[tuple[Column, ...], list[Any]] = defaultdict(list)
        for message, keys in found.items():
            held[self._columns_in(message, rows)] += keys
        return {
            columns: pa.table({c.field: encode(c, values) for c, values in zip(self._key, zip(*keys))})
            for columns, keys in held.items()
        }

    def _columns_in(self, message: str, rows: pa.Table) -> tuple[Column, ...]:
        """The columns that a constraint error names. If it names none, those of all the table's unique indexes."""
        read = [column for column in self.table.columns if column.field in rows.column_names]
        named = [column for column in read if f" {self.table.name}.{column.name}," in f"{message},"]
        return tuple(named or (column for column in read if column.name in self.table.unique_columns))


def _decoded(columns: Sequence[Column], rows: pa.Table) -> list[list[Any]]:
    return [decode(column, rows[column.field].to_pylist()) for column in columns]


def _bindable(columns: Sequence[Sequence[Any]]) -> Iterator[tuple[Sequence[str], list[Any]]]:
    """The rows of these columns, grouped by the placeholders that they need."""
    if not any(BrokenText in {*map(type, values)} for values in columns):
        yield "?" * len(columns), [*zip(*columns)]
        return
    groups = defaultdict(list)
    for row in zip(*columns):
        groups[tuple("CAST(? AS TEXT)" if type(value) is BrokenText else "?" for value in row)].append(row)
    yield from groups.items()
