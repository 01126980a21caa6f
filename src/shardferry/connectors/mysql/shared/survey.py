"""The SharedDatabase protocol: what `check` and `switch` look at in a database that stays in use. It writes nothing."""

from collections.abc import Collection

import pyarrow as pa

from shardferry.connectors.mysql import catalog, values
from shardferry.connectors.mysql.ancestors import descending_from
from shardferry.connectors.mysql.connection import STATEMENT_TIMEOUTS, Connection, ignoring
from shardferry.connectors.mysql.definition import parse_definition
from shardferry.connectors.mysql.fence import flag
from shardferry.connectors.mysql.fence.stream_guard import announce_stream
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.shared import conditions, fitness
from shardferry.connectors.mysql.shared.paging import leading_index
from shardferry.connectors.mysql.target.rows import StreamRows, require_no_resident_collision
from shardferry.connectors.target import Destination
from shardferry.errors import TableError
from shardferry.model.ancestry import ParentLink
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import OWN_PREFIX, ForeignKey, Table, show_row
from shardferry.model.workflow import Shard, Workflow

_CHILD = f"{OWN_PREFIX}child"


class MySQLSharedDatabase:
    """One shard's primary, over one connection that locks no row."""

    def __init__(self, workflow: Workflow, shard: Shard) -> None:
        # A target that the copy is yet to create has only its server's settings to tell.
        exists = shard in workflow.source.shards or workflow.is_shared(shard)
        self._workflow, self._connection = workflow.name, Connection(shard.writer, use_database=exists)
        self._connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY")
        announce_stream(self._connection, workflow.name)

    def require_movable(self, table: Table) -> None:
        fitness.require_movable(table)

    def require_no_trigger(self, table: str) -> None:
        fitness.require_no_trigger(self._connection, table)

    def require_fit(self, destination: Destination) -> None:
        connection, table, moving = self._connection, destination.table, destination.moving
        assert moving is not None
        fitness.require_fit(connection, table)
        fitness.require_no_trigger(connection, table.name)
        fitness.require_no_other_move(connection, self._workflow, table.name, moving)
        if not fitness.has_begun(connection, self._workflow, table.name):
            if error := fitness.rows_already_there(connection, self._workflow, table, moving):
                raise error
        elif flag.is_closed(connection, self._workflow) is not False and flag.unguarded(
            connection, self._workflow, [table.name]
        ):
            raise TableError(
                "it has lost the fence's triggers on the target, so others may have written its moving rows there",
                remedy="Run `shardferry tables resnapshot` for the table.",
            )

    def require_no_collision(self, destination: Destination, rows: pa.Table) -> None:
        require_no_resident_collision(StreamRows(self._connection, "", destination), rows)

    def unique_columns(self, table: str) -> tuple[str, ...]:
        found = catalog.describe(self._connection, self._connection.database, table)
        return found.unique_columns if found else ()

    def is_indexed(self, table: str, moving: MovingRows) -> bool:
        is_needed = moving.is_listed or bool(moving.links)
        return not is_needed or leading_index(self._connection, table, moving.own_columns) is not None

    def row_across(
        self,
        table: Table,
        moving: MovingRows,
        key: ForeignKey,
        parent: MovingRows,
        *,
        is_child_moving: bool,
        seconds: float,
    ) -> str | None:
        link = ParentLink(key.columns, key.parent, key.parent_columns)
        # The side that moves is found by its index, and the other is then looked up row by row.
        ours = (
            conditions.by_index(moving)
            if is_child_moving
            else f"{conditions.is_moving(moving, table.name)} IS NOT TRUE"
        )
        if is_child_moving:
            match = " AND ".join(
                f"{quote(its)} = {_CHILD}.{quote(mine)}" for mine, its in zip(key.columns, key.parent_columns)
            )
            stays = f"{conditions.is_moving(parent, key.parent)} IS NOT TRUE"
            theirs = f"(SELECT {stays} FROM {quote(key.parent)} WHERE {match} LIMIT 1)"
        else:
            theirs = descending_from([link], conditions.by_index(parent))
        columns = [*dict.fromkeys([*table.key_columns, *table.select(key.columns)])]
        name = f"{quote(table.name)} AS {_CHILD}" if is_child_moving else quote(table.name)
        sql = f"{self._connection.select_within(seconds)} {values.select_list(columns)} FROM {name}"
        with ignoring(*STATEMENT_TIMEOUTS):
            found = [*self._connection.select(f"{sql} WHERE {ours} AND {theirs} LIMIT 1", values.fields(columns))]
            return show_row(found[0], values.fields(columns)) if found else None
        raise TimeoutError

    def has_rows(self, table: str, moving: MovingRows, seconds: float) -> bool:
        with ignoring(*STATEMENT_TIMEOUTS):
            select = self._connection.select_within(seconds)
            return bool(
                self._connection.query(f"{select} 1 FROM {quote(table)} WHERE {conditions.by_index(moving)} LIMIT 1")
            )
        raise TimeoutError

    def id_series(self) -> tuple[int, int]:
        [row] = self._connection.query("SELECT @@global.auto_increment_increment, @@global.auto_increment_offset")
        return int(row[0]), int(row[1])

    def numbered_tables(self, tables: Collection[Table]) -> list[str]:
        return [table.name for table in tables if _has_colliding_ids(table)]

    def close(self) -> None:
        self._connection.close()


def _has_colliding_ids(table: Table) -> bool:
    """Whether an AUTO_INCREMENT column is unique by itself."""
    definition = parse_definition(table.definition)
    numbered = {(part.name,) for part in definition.of_kind("column") if "AUTO_INCREMENT" in part.words}
    return any(index.mentions in numbered for index in definition.of_kind("primary", "unique"))
