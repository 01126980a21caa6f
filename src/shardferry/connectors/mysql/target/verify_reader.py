"""A MySQL target as a verification reads and repairs it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.mysql import catalog, values
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.fence.stream_guard import require_stream_may_write
from shardferry.connectors.mysql.generated_keys import as_copied
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.own_tables import CHECKPOINTS
from shardferry.connectors.mysql.target.checkpoints import parse_state, parse_table, sign_transaction
from shardferry.connectors.mysql.target.naming import SEPARATOR, on_target, place_of
from shardferry.connectors.mysql.target.records import read_record
from shardferry.connectors.mysql.target.rows import RowWriter, StreamRows
from shardferry.connectors.mysql.target.shape import MARKER, shape_of
from shardferry.connectors.mysql.target.target import prepare_to_write
from shardferry.connectors.mysql.verify_reads import TableReader, expressions
from shardferry.connectors.target import Arbiter, Destination, Write
from shardferry.connectors.verify import OWNER, Page, View
from shardferry.errors import ServerError, TableError
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.schema import Column, Table
from shardferry.model.workflow import Shard, Workflow

_THE_ROW = "workflow = %s AND source_shard = %s AND table_name = %s"
_SEPARATOR_AT = f"LOCATE('{SEPARATOR}', {quote(MARKER)})"


class MySQLTargetVerifyReader:
    """One target shard as a verification reads it. Each repair writes over a connection of its own."""

    # The stream's own writer waits for each batch.
    repair_keys = 2000

    def __init__(self, workflow: Workflow, shard: Shard) -> None:
        self._workflow, self._lease_seconds = workflow.name, workflow.lease_seconds
        self._connection = Connection(shard.writer)
        self._connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self._renames = shard.renames
        # By the source's name: the table here, and for a member of a merged one, the condition for its rows.
        self._tables: dict[str, tuple[Table, list[str]]] = {}

    def comparable(self, destination: Destination) -> tuple[Column, ...]:
        theirs, members_rows = destination.table.name, _members_rows(destination)
        destination = on_target(destination, self._renames)
        connection, name = self._connection, destination.table.name
        ours = catalog.describe(connection, connection.database, name, as_copied)
        if ours is None:
            raise TableError("the target no longer has the table", remedy="Run the workflow to copy it anew.")
        self._tables = {theirs: (ours, members_rows)}
        record = None if destination.moving else read_record(connection, name)
        generated = {(c.name.lower(), c.type) for c in ours.columns if c.generated}
        # The shape lacks the excluded columns, and the generated ones that would give them away.
        columns = destination.table.select(p.name for p in shape_of(destination, mariadb=connection.is_mariadb).columns)
        # A table that the user made need not have the source's generated columns.
        may_lack = record is not None and record.user_made
        kept = (c for c in columns if not (may_lack and c.generated) or (c.name.lower(), c.type) in generated)
        # MariaDB's JSON is text, with no types inside.
        return tuple(replace(c, as_text=True) if c.kind == "json" and connection.is_mariadb else c for c in kept)

    def instant(self) -> AbstractContextManager[None]:
        return self._connection.transaction()

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        return self._reader(view, packed=True).page(view.table, after, up_to, limit)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        return self._reader(view).lookup(view.table.key_columns, keys)

    @contextmanager
    def repairing(self, source: str, checkpoint: Checkpoint) -> Iterator["_RepairWriter"]:
        # Every commit of the stream begins by updating its checkpoint row, so that row's lock orders us with it.
        # What it wrote before the lock is no newer than what we read under it. What it writes afterwards may be
        # older, but then its position is too, and it comes back to those keys.
        row = self._workflow, *place_of(self._renames, source, checkpoint.table.name)
        with self._writing() as connection:
            sql = f"SELECT phase, state, layout FROM {CHECKPOINTS} WHERE {_THE_ROW} FOR UPDATE"
            if not any(
                phase == Phase.LIVE
                and parse_state(state)["clock"] == checkpoint.clock
                and parse_table(schema) == checkpoint.table
                for phase, state, schema in connection.query(sql, *row)
            ):
                raise TableError("it was altered or copied again during the repair", remedy="Verify it again.")
            require_stream_may_write(connection, checkpoint.table.name)
            yield _RepairWriter(RowWriter(connection, source, self._renames), row)

    def remove_unowned(self, destination: Destination, keys: pa.Table | None) -> None:
        if not destination.is_merge:
            return
        places = [place_of(self._renames, source, destination.table.name) for source in destination.sources]
        with self._writing() as connection:
            sign_transaction(connection, self._workflow, *places[0])
            require_stream_may_write(connection, destination.table.name)
            stream = StreamRows(connection, places[0].origin, on_target(destination, self._renames))
            for match in ["TRUE"] if keys is None else values.matching(stream.key, keys):
                if destination.has_source_column:
                    names = ", ".join(f"X'{place.origin.encode().hex()}'" for place in places)
                    where = " AND ".join([match, *_members_rows(destination), f"{quote(MARKER)} NOT IN ({names})"])
                    connection.execute(f"DELETE FROM {stream.name} WHERE {where}")
                elif found := stream.select(stream.key, f"WHERE {match} {'' if stream.moving else 'FOR UPDATE'}"):
                    found = stream.lock(stream.without_residents(found)) if stream.moving else found
                    stream.evict(found.filter(pa.array([o not in destination.sources for o in stream.owners(found)])))

    def close(self) -> None:
        self._connection.close()

    def _reader(self, view: View, *, packed: bool = False) -> TableReader:
        table, members_rows = self._tables[view.table.name]
        owner = f"LEFT({quote(MARKER)}, {_SEPARATOR_AT} - 1)" if members_rows else quote(MARKER)
        fields = expressions(view, packed=packed) | ({OWNER: owner} if view.has_source_column else {})
        return TableReader(self._connection, table, fields, members_rows, moving=view.moving)

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with closing(Connection(self._connection.endpoint)) as connection:
            prepare_to_write(connection, self._workflow)
            # A frozen repair must not hold up the stream for longer than a frozen writer would.
            connection.execute("SET wait_timeout = %s", self._lease_seconds)
            with connection.transaction():
                yield connection


def _members_rows(destination: Destination) -> list[str]:
    """In a merged table, the condition for one member's rows.

    A row that someone else has inserted names no member. It is reported with the first member, and so only once.
    """
    name = destination.table.name
    if not destination.members:
        return []
    its = f"SUBSTRING({quote(MARKER)}, {_SEPARATOR_AT}) = X'{(SEPARATOR + name).encode().hex()}'"
    return [f"({its} OR {_SEPARATOR_AT} = 0)" if name == destination.members[0] else its]


class _RepairWriter:
    """The writer of repaired rows, in a transaction that holds the lock on the table's checkpoint row."""

    def __init__(self, rows: RowWriter, row: tuple[str, str, str]) -> None:
        self._connection, self._row, self._rows = rows.connection, row, rows

    def commit(self, writes: Iterable[Write], checkpoints: Mapping[str, Checkpoint], arbiter: Arbiter) -> None:
        self._connection.execute("SAVEPOINT before_repair")
        try:
            for write in writes:
                self._rows.write(write, arbiter)
        except ServerError:
            raise  # This ends the whole transaction. After a deadlock, the savepoint is gone anyway.
        except Exception:
            self._connection.execute("ROLLBACK TO SAVEPOINT before_repair")
            raise
        [checkpoint] = checkpoints.values()
        sql = f"UPDATE {CHECKPOINTS} SET horizon = %s WHERE {_THE_ROW}"
        self._connection.execute(sql, checkpoint.high_watermark, *self._row)
        sign_transaction(self._connection, *self._row)
