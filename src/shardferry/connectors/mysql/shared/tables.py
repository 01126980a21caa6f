"""The end of a forward stream in a database that is in use. Compare CopiedTables and ReverseTables."""

import time
from contextlib import closing
from dataclasses import dataclass, field

from shardferry.connectors.fence import refusal_text
from shardferry.connectors.mysql import catalog
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.definition import parse_definition
from shardferry.connectors.mysql.fence import flag
from shardferry.connectors.mysql.fence.fence import MySQLFence
from shardferry.connectors.mysql.fence.stream_guard import require_stream_may_write
from shardferry.connectors.mysql.shared import fitness
from shardferry.connectors.mysql.target.checkpoints import CheckpointTable
from shardferry.connectors.mysql.target.lease import Lease
from shardferry.connectors.mysql.target.rows import RowWriter
from shardferry.connectors.target import Arbiter, Destination, Write
from shardferry.errors import TableError, blaming
from shardferry.model.schema import Alteration, Table
from shardferry.model.workflow import Shard, Workflow

_FENCE_SECONDS = 60.0


@dataclass(frozen=True)
class TablesInUse:
    """Tables that hold resident rows, and so are never created or altered.

    Their moving rows are fenced before the first is copied. A switch could not tell from the binlog whether someone
    else had written them, since others write these tables all the time.
    """

    connection: Connection
    rows: RowWriter
    workflow: Workflow
    shard: Shard
    lease: Lease
    checkpoints: CheckpointTable
    # The pairs of a source's and a target's definition that have been found alike.
    _alike: set[tuple[str, str | None]] = field(default_factory=set)
    # For a table that the server refuses to write.
    remedy = "Fix that on the target. The next run tries again."

    def prepare(self, destination: Destination, alteration: Alteration) -> bool:
        self.lease.check()
        connection, table, name = self.connection, destination.table, destination.table.name
        self.checkpoints.require_own(name)
        with blaming(name, self.remedy):
            require_stream_may_write(connection, name)
            target = fitness.require_fit(connection, table)
            fitness.require_no_trigger(connection, name)
            self._fence(destination)
        # The user has altered the target, and only an equal new column is sure to have got the same values.
        ours, theirs = (parse_definition(each.definition) for each in (table, target))
        return not alteration.renamed and all(ours.column(c).text == theirs.column(c).text for c in alteration.added)

    def write(self, write: Write, arbiter: Arbiter) -> None:
        table = write.destination.table
        with blaming(table.name, self.remedy):
            self._require_alike(table)
            self.rows.write(write, arbiter)

    def _require_alike(self, table: Table) -> None:
        shown = catalog.show_create(self.connection, self.connection.database, table.name)
        if (pair := (table.definition, shown and shown[0])) not in self._alike:
            fitness.require_fit(self.connection, table)
            self._alike.add(pair)

    def defer_fulltext_indexes(self, table: str) -> bool:
        return False

    def _fence(self, destination: Destination) -> None:
        connection, workflow, table, moving = self.connection, self.workflow.name, destination.table, destination.moving
        assert moving is not None
        fitness.require_no_other_move(connection, workflow, table.name, moving)
        is_guarded = not flag.unguarded(connection, workflow, [table.name])
        if is_guarded and fitness.has_begun(connection, workflow, table.name):
            return
        if not is_guarded and (error := fitness.rows_already_there(connection, workflow, table, moving)):
            raise error
        try:
            with closing(MySQLFence(self.workflow, self.shard)) as fence:
                deadline = time.monotonic() + _FENCE_SECONDS
                fence.install([table.name], refusal_text(self.workflow, self.shard), deadline, {table.name: moving})
                # Such a row may have been written just before the triggers came. Its writer must not be locked out.
                if error := fitness.rows_already_there(connection, workflow, table, moving):
                    fence.release(table.name, deadline)
                    raise error
        except TimeoutError as error:
            cause = f"its moving rows cannot be fenced on the target: {error}"
            raise TableError(cause, remedy="End that transaction. The next run tries again.") from error
