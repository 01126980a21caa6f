"""Add what was left out while a table's rows were loading: secondary indexes, constraints, and its counter."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from shardferry.connectors.mysql import catalog
from shardferry.connectors.mysql.connection import (
    DUPLICATE_KEY,
    LOCK_WAIT_SECONDS,
    LOCK_WAIT_TIMEOUT,
    Connection,
    ignoring,
)
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.table_names import fold_of
from shardferry.connectors.mysql.target import all_streams
from shardferry.connectors.mysql.target.naming import split_origin
from shardferry.connectors.mysql.target.records import Record, read_record, read_records, structure_lock, write_record
from shardferry.connectors.mysql.target.schema_changes import (
    DDL_SECONDS,
    PARTITIONING,
    STAND_IN_KEY,
    alter,
    current_definition,
)
from shardferry.errors import ServerError, TableError
from shardferry.formatting import shard_text
from shardferry.model.checkpoint import Phase

_log = logging.getLogger(__name__)
_COLUMN_TOO_LONG_TO_INDEX = 1709
_EXISTING_KEYS = (
    "SELECT TABLE_NAME, CONSTRAINT_NAME FROM information_schema.TABLE_CONSTRAINTS"
    " WHERE CONSTRAINT_SCHEMA = DATABASE() AND CONSTRAINT_TYPE = 'FOREIGN KEY'"
)


def due(connection: Connection, workflow: str) -> dict[str, list[str]]:
    """The tables with deferred indexes or foreign keys that can be added now, each with the text of those keys."""
    records = read_records(connection, "may_owe AND workflow = %s", workflow)
    parents = {parent for record in records.values() for parent, _ in record.foreign_keys.values()}
    known = read_records(connection, "table_name IN %s", [*parents]) | records if parents else records
    phases = all_streams.phases(connection, workflow, known)
    filled = {name for name, record in known.items() if _is_filled(record, phases[name])}
    fold = fold_of(connection) if parents else str
    existing = {(fold(table), key.lower()) for table, key in connection.query(_EXISTING_KEYS)} if parents else set()

    def keys_due(name: str, record: Record) -> list[str]:
        return [
            text
            for key, (parent, text) in record.foreign_keys.items()
            if (fold(name), key.lower()) not in existing and parent in filled and not known[parent].deferred
        ]

    missing = {name: keys_due(name, record) for name, record in records.items() if name in filled}
    return {name: keys for name, keys in missing.items() if keys or records[name].deferred}


def add_missing(connection: Connection, workflow: str, table: str) -> None:
    with structure_lock(connection, table, DDL_SECONDS):
        record = read_record(connection, table)
        if record is None:
            return
        phases = all_streams.phases(connection, workflow, [table])[table]
        if record.deferred and _is_filled(record, phases):
            _add_indexes(connection, table, record)
            write_record(connection, table, replace(record, deferred={}))
        if record.foreign_keys and (keys := due(connection, workflow).get(table)):
            alter(connection, table, ", ".join(f"ADD {text}" for text in keys))


def _is_filled(record: Record, phases: Mapping[str, str]) -> bool:
    """`phases` is by origin. A merged table waits for only one member on each shard, since others may never finish."""
    return {split_origin(origin)[0] for origin, phase in phases.items() if phase == Phase.LIVE} >= {*record.sources}


def _add_indexes(connection: Connection, table: str, record: Record) -> None:
    have = {part.label for part in current_definition(connection, table).parts}
    missing = [clause for label, clause in record.deferred.items() if label not in have and label != PARTITIONING]
    # One pass over the table builds all the ordinary indexes. InnoDB takes the other kinds one at a time.
    alone = [clause for clause in missing if clause.startswith(("ADD FULLTEXT", "ADD SPATIAL"))]
    together = [clause for clause in missing if clause not in alone]
    together += [f"DROP INDEX {STAND_IN_KEY}"] if f"index:{STAND_IN_KEY}" in have else []
    for clauses in filter(None, [", ".join(together), *alone, record.deferred.get(PARTITIONING)]):
        try:
            alter(connection, table, clauses)
        except ServerError as error:
            if error.code == _COLUMN_TOO_LONG_TO_INDEX:
                error.remedy = f"Run on the target: ALTER TABLE {quote(table)} ROW_FORMAT=DYNAMIC;"
            if error.code != DUPLICATE_KEY:
                raise
            sources = " and ".join(shard_text(name, "source") for name in record.sources)
            raise TableError(
                f"a unique index cannot be added to the rows from {sources}: {error.cause}",
                remedy="Change or delete one of the rows on its source shard.",
            ) from error


def raise_counter(connection: Connection, table: str, next_id: int) -> None:
    shown = catalog.show_create(connection, connection.database, table)
    if shown is None or (shown[1] or 1) >= next_id:
        return
    # The target's readers queue behind a waiting ALTER, so it must not wait long. The next run tries again.
    with connection.setting("lock_wait_timeout", 2, afterwards=LOCK_WAIT_SECONDS), ignoring(LOCK_WAIT_TIMEOUT):
        alter(connection, table, f"AUTO_INCREMENT = {next_id:d}")
        return
    _log.warning("The AUTO_INCREMENT counter of %s stays below %d for now: the table is in use", table, next_id)
