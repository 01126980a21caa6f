"""The Constraints protocol over one MySQL or MariaDB database."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import pyarrow as pa

from shardferry.connectors.constraints import Link, OrphanChunk
from shardferry.connectors.mysql import catalog, orphans, sampling
from shardferry.connectors.mysql.connection import (
    LOCK_WAIT_SECONDS,
    STATEMENT_TIMEOUTS,
    TABLE_DENIED,
    Connection,
    ignoring,
)
from shardferry.connectors.mysql.definition import Part, foreign_key, parse_definition, referring_to
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.table_names import Respell, spelling_as_copied
from shardferry.connectors.mysql.target.all_streams import tables_as_copied
from shardferry.connectors.mysql.target.records import Record, read_record, structure_lock, write_record
from shardferry.connectors.mysql.target.schema_changes import allow_keys_to_non_unique_indexes, alter
from shardferry.connectors.source import Selection
from shardferry.model.schema import ForeignKey, ServerLoad, Table, UniqueIndex
from shardferry.model.workflow import Shard, Workflow

# A target's readers and streams queue behind a waiting ALTER, so it must not wait long.
_ALTER_WAIT_SECONDS = 2
_CHANGING_ACTIONS = ("CASCADE", "SET NULL")


class MySQLConstraints:
    """One shard's constraints, over one connection."""

    def __init__(self, workflow: Workflow, shard: Shard) -> None:
        self._workflow, self._is_target = workflow.name, shard.primary in [s.primary for s in workflow.target.shards]
        self._connection, self._is_replica = Connection(shard.reader), shard.replica is not None
        self._database = self._connection.database
        # At any level, one statement sees parent and child at one instant. This one is sure to lock no row.
        self._connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    @cached_property
    def _spell(self) -> Respell:
        """A target's tables go by the names that they have on the source, though it may lower them."""
        return spelling_as_copied(self._connection, self._workflow) if self._is_target else str

    def foreign_keys(self) -> dict[str, tuple[ForeignKey, ...]]:
        found: dict[str, list[ForeignKey]] = defaultdict(list)
        for link in self._links("= DATABASE()"):
            found[link.table].append(link.key)
        return {table: tuple(keys) for table, keys in found.items()}

    def links_from_other_schemas(self) -> list[Link]:
        return [link for link in self._links("<> DATABASE()") if link.key.parent_schema is None]

    def unique_indexes(self) -> dict[str, tuple[UniqueIndex, ...]]:
        rows = self._connection.query(
            "SELECT TABLE_NAME, INDEX_NAME, SEQ_IN_INDEX, COLUMN_NAME, SUB_PART FROM information_schema.STATISTICS"
            " WHERE TABLE_SCHEMA = DATABASE() AND NON_UNIQUE = 0"
        )
        found = defaultdict(list)
        for (table, name), group in groupby(sorted(rows, key=lambda r: (*r[:2], int(r[2]))), lambda row: row[:2]):
            parts = (f"{column}({prefix})" if prefix else column or "an expression" for *_, column, prefix in group)
            found[self._spell(table)].append(UniqueIndex(None if name == "PRIMARY" else name, tuple(parts)))
        return {table: tuple(indexes) for table, indexes in found.items()}

    def find_orphans(self, link: Link, cursor: str | None, limit: int, deadline: float) -> OrphanChunk | None:
        with ignoring(*STATEMENT_TIMEOUTS):
            return orphans.find(self._connection, link, cursor, limit, deadline)
        return None

    def sample(self, selection: Selection, ends_of: Collection[str], limit: int, deadline: float) -> Iterator[pa.Table]:
        return sampling.sample(self._connection, selection, ends_of, limit, deadline)

    def is_indexed(self, table: Table, columns: Collection[str]) -> bool:
        return sampling.is_indexed(table, columns)

    def definition_of(self, link: Link) -> str | None:
        return next((part.text for part in self._definitions(link.table) if foreign_key(part) == link.key), None)

    def add_foreign_key(self, workflow: str, link: Link, definition: str) -> None:
        name, parent = link.key.name, read_record(self._connection, link.key.parent)
        definition = referring_to(link.key.parent, definition)
        with self._altering(workflow, link.table) as record:
            if record is None or parent is None or record.deferred or parent.deferred:
                return
            # A key that the source has gained is DDL, which the stream follows or stops at, in its turn.
            if not all(
                name in {key.name for key in table.foreign_keys}
                for table in tables_as_copied(self._connection, workflow, link.table)
            ):
                return
            # Record it first, so that a later change of either table knows to drop it and add it again.
            keys = record.foreign_keys | {name: [link.key.parent, definition]}
            write_record(self._connection, link.table, replace(record, foreign_keys=keys))
            try:
                if all(part.name != name for part in self._definitions(link.table)):
                    alter(self._connection, link.table, f"ADD {definition}")
            except BaseException:
                # Or the next copy would try it again, and block the table for a key that it can do without.
                if self._connection.is_open:
                    write_record(self._connection, link.table, record)
                raise

    def drop_foreign_keys(self, workflow: str, table: str, names: Collection[str]) -> None:
        with self._altering(workflow, table) as record:
            if record is None or not (ours := record.foreign_keys.keys() & {*names}):
                return
            if present := [part.name for part in self._definitions(table) if part.name in ours]:
                alter(self._connection, table, ", ".join(f"DROP FOREIGN KEY {quote(name)}" for name in present))
            keys = {name: key for name, key in record.foreign_keys.items() if name not in ours}
            write_record(self._connection, table, replace(record, foreign_keys=keys))

    def server_load(self) -> ServerLoad:
        return self._connection.server_load(is_replica=self._is_replica)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _altering(self, workflow: str, table: str) -> Iterator[Record | None]:
        """Keep streams from altering the table. Yields its record, if the workflow has created it."""
        connection = self._connection
        # With checks off, adding a key changes only metadata, and reads no row.
        connection.execute("SET foreign_key_checks = 0")
        allow_keys_to_non_unique_indexes(connection)
        with (
            structure_lock(connection, table, _ALTER_WAIT_SECONDS),
            connection.setting("lock_wait_timeout", _ALTER_WAIT_SECONDS, afterwards=LOCK_WAIT_SECONDS),
        ):
            record = read_record(connection, table)
            yield record if record and record.workflow == workflow and not record.user_made else None

    def _definitions(self, table: str, schema: str | None = None) -> list[Part]:
        shown = catalog.show_create(self._connection, schema or self._database, table)
        return parse_definition(shown[0]).of_kind("foreign") if shown and "FOREIGN KEY" in shown[0] else []

    def _links(self, schemas: str) -> Iterator[Link]:
        """The foreign keys of the schemas whose names meet this comparison."""
        names = "CONSTRAINT_SCHEMA, TABLE_NAME, CONSTRAINT_NAME"
        rules = self._connection.query(
            f"SELECT {names}, DELETE_RULE, UPDATE_RULE FROM information_schema.REFERENTIAL_CONSTRAINTS"
            f" WHERE CONSTRAINT_SCHEMA {schemas}"
        )
        if not rules and not self._connection.is_mariadb:
            return
        actions = {row[:3]: [rule if rule in _CHANGING_ACTIONS else None for rule in row[3:]] for row in rules}
        rows = self._connection.query(
            f"SELECT {names}, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, ORDINAL_POSITION, COLUMN_NAME,"
            " REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE"
            f" WHERE TABLE_SCHEMA {schemas} AND REFERENCED_TABLE_NAME IS NOT NULL"
        )
        for schema, table in {row[:2] for row in rows if row[:3] not in actions}:
            # MariaDB shows an account that may only read a table its foreign keys' columns, but not their rules.
            with ignoring(TABLE_DENIED):
                keys = map(foreign_key, self._definitions(table, schema))
                actions |= {(schema, table, key.name): [key.on_delete, key.on_update] for key in keys}
        here = self._connection.value("SELECT DATABASE()")
        rows.sort(key=lambda row: (*row[:3], int(row[5])))
        for (schema, table, name, parent_schema, parent), group in groupby(rows, lambda row: row[:5]):
            columns, parent_columns = zip(*(row[6:] for row in group))
            on_delete, on_update = actions.get((schema, table, name), (None, None))
            other_schema = None if parent_schema == here else parent_schema
            spelled = parent if other_schema else self._spell(parent)
            key = ForeignKey(name, columns, spelled, parent_columns, other_schema, on_delete, on_update)
            yield Link(self._spell(table), key) if schema == here else Link(table, key, schema=schema)
