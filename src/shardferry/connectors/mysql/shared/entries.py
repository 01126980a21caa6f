"""What a shared database remembers of the rows that move into it and out of it.

`complete` and `cancel` go by these entries, so that no edit of the config can make them take other rows.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from shardferry.connectors.fence import OtherFence
from shardferry.connectors.marks import address_of
from shardferry.connectors.mysql.connection import NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.own_tables import ensure_table
from shardferry.connectors.mysql.target.checkpoints import FORMAT, check_format
from shardferry.errors import LeaseError
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import OWN_PREFIX
from shardferry.model.stored import from_stored, to_stored
from shardferry.model.workflow import REVERSE_SUFFIX, Workflow
from shardferry.sharding.moving_buckets import without

ENTRIES = f"{OWN_PREFIX}moving"
_CREATE = f"""CREATE TABLE IF NOT EXISTS {ENTRIES} (
  id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  format INT NOT NULL,
  kind VARCHAR(16) NOT NULL,
  stream VARBINARY(255) NOT NULL,
  table_name VARBINARY(255) NOT NULL,
  move_id VARCHAR(64) NOT NULL,
  route VARCHAR(64) NOT NULL,
  refusal VARCHAR(128),
  moving_rows LONGTEXT
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"""
_LOCK_SECONDS = 60

# fenced: the rows that a move's fence guards.     left: rows that a completed move took away, which take no writes.
# returned: rows that a later move brings back.    kept: rows that `complete` put into the table's `_old` table.
# unfenced: as `left`, after --unfence. It only tells `recover` that the move was completed.
Kind = Literal["fenced", "left", "unfenced", "returned", "kept"]


@dataclass(frozen=True)
class Entry:
    """Some rows of one table, and what one move has done with them."""

    id: int
    kind: Kind
    # The name of the workflow that writes these rows while they are fenced. Empty once `returned` holds for good.
    stream: str
    table: str
    move_id: str
    route: str
    refusal: str | None
    # None for a reference table, of which no row is fenced. In a `returned` entry, None is all rows.
    moving: MovingRows | None

    @property
    def workflow(self) -> str:
        """The forward workflow's name, also for an entry of its reverse stream."""
        return self.stream.removesuffix(REVERSE_SUFFIX)

    def is_of(self, writer: Workflow) -> bool:
        """The id survives a change of the config, and the route survives the loss of the control store."""
        return self.stream == writer.name and (self.move_id == writer.move_id or self.route == route_of(writer))


def route_of(writer: Workflow) -> str:
    """A digest of the workflow's other side, and of its tenants."""
    return hashlib.sha256(json.dumps([address_of(writer.source), sorted(writer.tenants)]).encode()).hexdigest()[:16]


def read_entries(connection: Connection, *kinds: Kind) -> list[Entry]:
    """The oldest first."""
    columns = "format, id, kind, stream, table_name, move_id, route, refusal, moving_rows"
    rows, found = [], []
    with ignoring(NO_SUCH_TABLE):
        rows = connection.query(f"SELECT {columns} FROM {ENTRIES} WHERE kind IN %s ORDER BY id", [*kinds])
    for version, id, kind, stream, table, move_id, route, refusal, text in rows:
        check_format(int(version))
        moving = from_stored(MovingRows, json.loads(text)) if text else None
        found.append(Entry(int(id), kind, stream, table, move_id, route, refusal, moving))
    return found


def fenced_rows(connection: Connection, stream: str) -> dict[str, MovingRows | None]:
    return {entry.table: entry.moving for entry in read_entries(connection, "fenced") if entry.stream == stream}


def tables_left_by(entries: list[Entry], writer: Workflow) -> frozenset[str]:
    """The tables whose rows this move has taken away for good, and of which no later one has brought any back."""
    own = (entry for entry in entries if entry.kind in ("left", "unfenced") and entry.is_of(writer))
    return frozenset(entry.table for entry in own if still_gone(entry, entries) == entry.moving)


def rows_left_by_others(entries: list[Entry], writer: Workflow) -> frozenset[OtherFence]:
    """The lasting fences of other moves. For a move's target, only those that have come since it began."""
    began = {entry.table: entry.id for entry in entries if entry.kind == "returned" and entry.stream == writer.name}
    return frozenset(
        OtherFence(entry.workflow, entry.table, rows)
        for entry in entries
        if entry.kind == "left" and not entry.is_of(writer) and entry.id > began.get(entry.table, 0)
        if (rows := still_gone(entry, entries))
    )


def still_gone(left: Entry, entries: list[Entry]) -> MovingRows | None:
    """The rows of an entry that no later move has brought back. Where that cannot be worked out, it may be too few."""
    rows = left.moving
    for later in (each for each in entries if each.kind == "returned" and each.table == left.table):
        if rows and later.id > left.id:
            rows = later.moving and without(rows, later.moving)
    return rows


def ancestor_links(connection: Connection) -> list[tuple[str, str]]:
    """Child and ancestor, for each table that a trigger of any move reads when another is written."""
    entries = read_entries(connection, "fenced", "left", "returned")
    return [(each.table, link.parent) for each in entries if each.moving for link in reversed(each.moving.links)]


def add_entry(
    connection: Connection,
    kind: Kind,
    writer: Workflow,
    table: str,
    moving: MovingRows | None,
    refusal: str | None = None,
) -> None:
    """Nothing happens if the move has such an entry for the table. Call it under `changing_entries`."""
    if any(entry.table == table and entry.is_of(writer) for entry in read_entries(connection, kind)):
        return
    ensure_table(connection, ENTRIES, _CREATE)
    row = FORMAT, kind, writer.name, table, writer.move_id, route_of(writer), refusal
    columns = "format, kind, stream, table_name, move_id, route, refusal, moving_rows"
    connection.execute(f"INSERT INTO {ENTRIES} ({columns}) VALUES %s", (*row, moving and json.dumps(to_stored(moving))))


def delete_entries(connection: Connection, entries: list[Entry]) -> None:
    if entries:
        connection.execute(f"DELETE FROM {ENTRIES} WHERE id IN %s", [entry.id for entry in entries])


@contextmanager
def changing_entries(connection: Connection) -> Iterator[None]:
    """Hold the lock under which one move at a time changes what all the moves in a database share."""
    name = "shardferry:shared:" + hashlib.sha256(connection.database.encode()).hexdigest()[:32]
    with connection.waiting_up_to(_LOCK_SECONDS + connection.timeout):
        if connection.value("SELECT GET_LOCK(%s, %s)", name, _LOCK_SECONDS) != "1":
            raise LeaseError("another move is changing its fence in this database", remedy="Try again.")
    try:
        yield
    finally:
        if connection.is_open:
            connection.query("SELECT RELEASE_LOCK(%s)", name)
