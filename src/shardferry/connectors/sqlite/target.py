"""The Target protocol over one SQLite file."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from shardferry.connectors.damage import Damage
from shardferry.connectors.marks import Mark, taken_by_namesake
from shardferry.connectors.sqlalchemy.connection import identity_of
from shardferry.connectors.sqlite import records, structure, watch
from shardferry.connectors.sqlite.claims import Claims
from shardferry.connectors.sqlite.rows import REMEDY, StreamRows, apply
from shardferry.connectors.target import Arbiter, Destination, Write
from shardferry.errors import LeaseError, blaming
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.schema import Alteration, Column, ServerLoad
from shardferry.model.workflow import Shard, Workflow
from shardferry.state import ControlStore


class SqliteTarget:
    """A SQLite file's end of one source shard's stream."""

    pace = 0.0

    def __init__(self, workflow: Workflow, source: str, shard: Shard, store: ControlStore) -> None:
        self._workflow, self._source = workflow.name, source
        self._mark = Mark.of(workflow)
        self._file = records.open_file(shard.writer, create=True)
        self._identity = identity_of(shard.writer)
        try:
            structure.watch_earlier_copies(self._file, workflow.name)
            marks = records.marks_in(self._file, workflow.name)
        except BaseException:
            self._file.close()
            raise
        # The tables of another move of this name.
        self._taken = {name for name in marks for mark in marks[name] if mark and not self._mark.is_same_move(mark)}
        self._claims = Claims(self._file.path, workflow.name, source)
        # The checkpoint of each claimed table, as we last read or wrote it.
        self._saved: dict[str, Checkpoint | None] = {}
        self._damaged: dict[str, Damage] = {}

    def checkpoints(self) -> dict[str, Checkpoint]:
        found, self._damaged = self._read()
        return found

    def damaged(self) -> dict[str, Damage]:
        return self._damaged

    def claim(self, tables: Collection[str]) -> dict[str, Checkpoint | None]:
        won = {table: self._stored(table) for table in tables if self._claims.take(table)}
        self._saved |= won
        return won

    def release(self, tables: Collection[str]) -> None:
        self._claims.release(tables)
        self._saved = {table: saved for table, saved in self._saved.items() if table not in tables}

    def prepare(self, destination: Destination, alteration: Alteration) -> bool:
        name = destination.table.name
        self._require_same_file()
        with blaming(name, REMEDY), self._file.writing():
            if name in self._taken and self._file.has_table(name):
                raise taken_by_namesake(self._workflow, name)
            self._taken.discard(name)
            saved = self._require_ours(name)
            structure.prepare(self._file, self._workflow, destination, saved.table if saved else None)
        # `prepare` raises for a damaged table unless it is empty, so the damage is gone.
        self._damaged.pop(name, None)
        return False

    def commit(self, writes: Iterable[Write], checkpoints: Mapping[str, Checkpoint], arbiter: Arbiter) -> None:
        self._require_same_file()
        with self._file.writing():
            for name, new in checkpoints.items():
                self._require_ours(name)
                records.write_checkpoint(self._file, self._workflow, self._source, new, self._mark)
            for write in writes:
                apply(self._file, self._source, write, arbiter)
        self._require_same_file()
        self._saved |= checkpoints

    def keys_after(self, destination: Destination, cursor: str | None, limit: int) -> tuple[pa.Table, str | None]:
        stream = StreamRows(self._file, self._source, destination)
        with blaming(destination.table.name, REMEDY):
            page = stream.reader().page(cursor, None, limit)
        return stream.own(page.rows).select(destination.table.key), page.cursor

    def keys_matching(
        self, destination: Destination, columns: Sequence[Column], values: pa.Table
    ) -> Iterator[pa.Table]:
        assert columns == destination.table.key_columns, "only a catch-up asks by other columns, and SQLite has none"
        stream = StreamRows(self._file, self._source, destination)
        with blaming(destination.table.name, REMEDY):
            yield stream.own(stream.reader().lookup(values)).select(destination.table.key)

    def distinct(self, destination: Destination, columns: Sequence[Column]) -> Iterator[pa.Table]:
        raise NotImplementedError("only a catch-up asks, and SQLite has none")

    def unfinished(self) -> set[str]:
        return set()

    def finish(self, table: str) -> None:
        """A table has its indexes from the start."""

    def raise_counter(self, table: str, next_id: int) -> None:
        file = self._file
        self._require_same_file()
        with blaming(table, REMEDY), file.writing():
            if file.has_table("sqlite_sequence"):
                sql = "UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1 RETURNING seq"
                if not file.query(sql, table, next_id - 1):
                    file.query("INSERT INTO sqlite_sequence VALUES (?, ?)", table, next_id - 1)

    def tally(self, table: str) -> None:
        """Every value arrives as it is, or not at all."""

    def server_load(self) -> ServerLoad:
        return ServerLoad()

    def close(self) -> None:
        self._claims.release()
        self._file.close()

    def _stored(self, table: str) -> Checkpoint | None:
        return self._read(table)[0].get(table)

    def _read(self, table: str | None = None) -> tuple[dict[str, Checkpoint], dict[str, Damage]]:
        """The checkpoints that hold, and the tables whose checkpoints do not."""
        with self._file.transaction():
            found = records.read_checkpoints(self._file, self._workflow, self._source, table)
            states = watch.states(self._file, table)
        found = {name: checkpoint for name, checkpoint in found.items() if name not in self._taken}
        damaged = {}
        for name, checkpoint in found.items():
            if states.get(name) == "written":
                damaged[name] = Damage("something else has written its rows on the target", checkpoint)
            elif states.get(name) == "remade":
                damaged[name] = Damage("it was dropped and made again on the target")
        return {name: checkpoint for name, checkpoint in found.items() if name not in damaged}, damaged

    def _require_same_file(self) -> None:
        """An open connection stays with a file that has been moved away or deleted."""
        if identity_of(self._file.endpoint) != self._identity:
            raise LeaseError(f"{self._file.path} was replaced or deleted under this run")

    def _require_ours(self, table: str) -> Checkpoint | None:
        """Raise LeaseError if the stored checkpoint has changed, as after a failed file lock or a dropped table."""
        if table not in self._saved or self._stored(table) != self._saved[table]:
            raise LeaseError("its progress on the target has changed under this run, which wrote nothing", table=table)
        return self._saved[table]
