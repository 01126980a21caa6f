"""One table's part in a batch of changes: its changed keys, and the rows that the source now has for them."""

from dataclasses import dataclass, field

from shardferry.connectors.source import TableChanges
from shardferry.engine.moved_rows import keys_in
from shardferry.engine.session import StreamWriter
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import rows_of
from shardferry.planning.routing import Route

# Guesses at the row size of a table that was copied empty. The first sizes a batch. The second decides whether a
# batch is large: too high costs a wait, and too low costs memory.
_ASSUMED_ROW_BYTES = 100
_UNSEEN_ROW_BYTES = 16 << 10


@dataclass(eq=False)
class Part:
    """One table's part in a batch, for the streams that stand at the same log position and so share one read."""

    route: Route
    position: str
    writers: list[StreamWriter]
    keys: RowBuffer = field(default_factory=RowBuffer)
    # The source's rows with those keys, or all rows of a table without a key. None if the table has not changed.
    read: RowBuffer | None = None
    # The same by stream. None while there is nothing to write.
    rows: dict[StreamWriter, RowBuffer] | None = None
    # The keys whose rows are gone. A table without a key has one delete, if that leaves it empty.
    deletes: int = 0
    # How many of the keys are of replicated rows, as far as is known.
    changed_keys: int = 0

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [writer.checkpoints[self.route.name] for writer in self.writers]

    @property
    def row_bytes(self) -> float:
        checkpoint = self.checkpoints[0]
        return checkpoint.bytes / checkpoint.rows if checkpoint.rows else _ASSUMED_ROW_BYTES

    def bytes_to_read(self, change: TableChanges, last_read: float | None, large: int) -> float:
        """An estimate from the copy and the last batch. A table without a key is read whole, and may be `large`."""
        checkpoint = self.checkpoints[0]
        is_known = checkpoint.rows or last_read is not None
        if self.route.table.key:
            return change.keys.rows * (max(self.row_bytes, last_read or 0) if is_known else _UNSEEN_ROW_BYTES)
        if not change.changed:
            return 0
        return (last_read or checkpoint.bytes) if is_known else large

    def split(self, spool: Spool) -> None:
        """Divide what was read among the streams, and count the changes."""
        route, rows = self.route, self.read
        if rows is None or (route.table.key and not self.keys.rows):
            return
        buffers = route.split(rows, [writer.name for writer in self.writers], spool)
        self.rows = {writer: buffers[writer.name] for writer in self.writers}
        self.deletes = max(0, (self.keys.rows if route.table.key else 1) - rows.rows)
        self.changed_keys = self.keys.rows
        if route.selection.moving:
            self.deletes = self._deleted_moving_rows(rows)
            self.changed_keys = rows.rows + self.deletes

    def _deleted_moving_rows(self, rows: RowBuffer) -> int:
        """A shared database logs the keys of resident rows too, and only the targets can tell which are not."""
        route, table = self.route, self.route.table
        absent = rows_of(table.key, keys_in(self.keys, table.key) - keys_in(rows, table.key))
        found = (w.target.keys_matching(route.destination(w.name), table.key_columns, absent) for w in self.writers)
        return sum(keys.num_rows for batches in found for keys in batches)
