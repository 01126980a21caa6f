"""The Target protocol over a folder of Delta tables. A commit is atomic for each table, and not across them."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.damage import Damage
from shardferry.connectors.delta import structure
from shardferry.connectors.delta.codec import RowCodec
from shardferry.connectors.delta.columns import signature
from shardferry.connectors.delta.files import DataFile, storage_errors
from shardferry.connectors.delta.log import DeltaLog, table_log
from shardferry.connectors.delta.matching import may_hold
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.partition import Partition
from shardferry.connectors.delta.records import Record, checked_record
from shardferry.connectors.delta.refresh import publish_refresh, ready_refresh
from shardferry.connectors.delta.removals import save_columns
from shardferry.connectors.delta.row_times import read_live
from shardferry.connectors.delta.vacuum import vacuum
from shardferry.connectors.delta.vectors import Vector
from shardferry.connectors.target import Arbiter, Destination, Tally, Write
from shardferry.errors import ServerError, ShardferryError, blaming
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.schema import OWN_PREFIX, Alteration, Column, ServerLoad, rows_of
from shardferry.model.stored import to_stored
from shardferry.model.workflow import Shard, Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import LakeStreamStore

_log = logging.getLogger(__name__)
# The longest that one commit spends on checking tables which it does not write. The next commit checks the rest.
_IDLE_CHECK_SECONDS = 0.5
_READS = 3
# The stream that commits a multiple of this version vacuums the table, in case nobody runs `compact`.
_VACUUM_INTERVAL = 5000


class LakeTarget:
    """The lake's end of one source shard's stream. A thread renews its lease until it is closed."""

    # Each commit adds files, so a follower gathers changes for at least this long.
    pace = 5.0

    def __init__(self, workflow: Workflow, source: str, shard: Shard, store: ControlStore) -> None:
        self._workflow, self._source, self._store = workflow, source, store
        self._stream_store = LakeStreamStore(store, workflow.name, source, uuid.uuid4().hex)
        self._claimed: dict[str, Partition] = {}
        # By name in the lake. A merged table's members share one handle, so that each commit is replayed only once.
        self._merged_logs: dict[str, DeltaLog] = {}
        self._tallies: dict[str, Tally] = {}
        self._damaged: dict[str, Damage] = {}
        self._stream_store.renew(workflow.lease_seconds)
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="lease", daemon=True)
        self._renewer.start()
        self._vacuums = ThreadPoolExecutor(1, "vacuum")

    def checkpoints(self) -> dict[str, Checkpoint]:
        found, self._damaged = {}, {}
        for table in self._stream_store.records():
            record = self._read_record(table)
            if record and record.damage:
                self._damaged[table] = Damage(record.damage, record.checkpoint)
            elif record:
                found[table], self._tallies[table] = record.checkpoint, Tally(record.nulled, record.changed_at)
        return found

    def damaged(self) -> dict[str, Damage]:
        claimed = {table: partition.damage for table, partition in self._claimed.items()}
        return {table: damage for table, damage in {**self._damaged, **claimed}.items() if damage}

    def claim(self, tables: Collection[str]) -> dict[str, Checkpoint | None]:
        won: dict[str, Checkpoint | None] = dict.fromkeys(self._stream_store.claim(tables) if tables else ())
        for table in [name for name in won if not name.startswith(OWN_PREFIX)]:
            with self._log_of(table) as log:
                partition = Partition(log, self._stream_store, table, self._source)
                partition.take_over()
            self._claimed[table] = partition
            won[table] = partition.record.checkpoint if partition.record and not partition.record.damage else None
        return won

    def release(self, tables: Collection[str]) -> None:
        self._stream_store.release(tables)
        for table in tables:
            self._claimed.pop(table, None)

    def prepare(self, destination: Destination, alteration: Alteration) -> bool:
        with self._working_on(destination.table.name) as partition:
            if partition.record is None and destination.members:
                structure.require_fit_to_join(partition.log, destination, self._stream_store)
            keeps_values = structure.prepare(partition.log, destination, alteration)
            save_columns(partition.log, self._store)
            if partition.record is None:
                partition.take_over()
            else:
                partition.check()
            # A re-copy's staged files are not in the table, and so were not converted.
            staging = partition.record and partition.record.staging
            return keeps_values and staging in (None, signature(RowCodec(self._workflow, destination).schema))

    def commit(self, writes: Iterable[Write], checkpoints: Mapping[str, Checkpoint], arbiter: Arbiter) -> None:
        """Each source shard and table has its own partition, so no keys collide and the arbiter is never called."""
        by_table, idle = {write.destination.table.name: write for write in writes}, {}
        self._check_idle(checkpoints.keys() - by_table.keys())
        for table, new in checkpoints.items():
            with self._working_on(table) as partition:
                if table not in by_table and (record := partition.idle_record(new)):
                    idle[table] = partition, record
                else:
                    partition.write(by_table.get(table), new)
        if idle:
            records = {table: (partition.version, to_stored(record)) for table, (partition, record) in idle.items()}
            self._stream_store.save(records)
        for partition, record in idle.values():
            partition.record = record

    def keys_after(self, destination: Destination, cursor: str | None, limit: int) -> tuple[pa.Table, str | None]:
        """A re-copy replaces all the shard's rows, so then the old keys matter only if an initial filter skips some."""
        codec = RowCodec(self._workflow, destination)
        with self._working_on(codec.table.name) as partition:
            earlier = [*map(_cursor_entry, partition.log.files(partition.origin))]
            earlier += partition.record.abandoned if partition.record else []
            is_recopy = bool(partition.record and partition.record.staging)
            # The cursor lists the files, since compaction may change the table's while we page.
            paths, offset = (
                json.loads(cursor) if cursor else (earlier if destination.is_filtered or not is_recopy else [], 0)
            )
            if not paths:
                return rows_of(codec.table.key, []), None
            path, vector = (paths[0], None) if isinstance(paths[0], str) else paths[0]
            file = DataFile(path, self._source, 0, 0, vector=Vector.from_json(vector))
            try:
                stored, _ = read_live(partition.log.folder, file, codec.schema, codec.stored_names(codec.key))
            except FileNotFoundError:
                if is_recopy or cursor is None:
                    raise
                # It has been replaced and vacuumed since. Its rows are in the present files, so begin again with those.
                return self.keys_after(destination, None, limit)
        paths, following = (paths, offset + limit) if offset + limit < stored.num_rows else (paths[1:], 0)
        keys = codec.decode(stored[offset : offset + limit], codec.key).drop_null()
        return keys, json.dumps([paths, following]) if paths else None

    def keys_matching(
        self, destination: Destination, columns: Sequence[Column], values: pa.Table
    ) -> Iterator[pa.Table]:
        codec = RowCodec(self._workflow, destination)
        for rows in self._own_forms(codec, list(dict.fromkeys([*codec.key, *columns]))):
            yield rows.filter(may_hold(codec, rows, columns, values)).select(codec.table.key)

    def distinct(self, destination: Destination, columns: Sequence[Column]) -> Iterator[pa.Table]:
        codec = RowCodec(self._workflow, destination)
        for rows in self._own_forms(codec, columns):
            ids = codec.ids(rows, columns)
            yield rows.take(pc.index_in(ids.unique().drop_null(), ids))

    def unfinished(self) -> set[str]:
        if self._workflow.mode == "stream":
            return set()
        stored = self._stream_store.records()
        staging = [table for table, records in stored.items() if any(each["staging"] for each in records.values())]
        return {*filter(self._is_ready_to_publish, staging)}

    def finish(self, table: str) -> None:
        if self._workflow.mode != "stream":
            with blaming(table), self._log_of(table) as log:
                publish_refresh(log, self._store, table)

    def raise_counter(self, table: str, next_id: int) -> None:
        """A lake has no AUTO_INCREMENT."""

    def tally(self, table: str) -> Tally | None:
        partition = self._claimed.get(table)
        if partition is None or partition.record is None:
            return self._tallies.get(table, Tally())
        return Tally(partition.record.nulled, partition.record.changed_at, partition.rows, partition.rewrite_seconds)

    def server_load(self) -> ServerLoad:
        return ServerLoad()

    def close(self) -> None:
        self._closed.set()
        self._renewer.join()
        try:
            self._stream_store.end()
        finally:
            self._vacuums.shutdown()

    @contextmanager
    def _log_of(self, table: str) -> Iterator[DeltaLog]:
        """A handle on the lake table that a source table goes to. Refresh it before use."""
        name, member = self._workflow.rename.target_of(table)
        log = self._merged_logs.get(name) or DeltaLog(self._workflow, name)
        log.on_commit = partial(self._vacuum_if_due, name)
        if member is not None:
            self._merged_logs[name] = log
        with storage_errors(log.folder.uri):
            yield log

    def _is_ready_to_publish(self, table: str) -> bool:
        with self._log_of(table) as log:
            return ready_refresh(log, self._store, table) is not None

    def _read_record(self, table: str) -> Record | None:
        with self._log_of(table) as log:
            # Read the log before the records. A commit between the two reads can then only make the table look
            # unfinished or damaged, and damage is believed only if no commit has followed.
            for _ in range(_READS):
                if not log.refresh():
                    return None
                records = self._stream_store.records(table).get(table, {})
                record = checked_record(log, Origin.of(self._workflow, table, self._source), records)
                if record is None or not record.damage or not log.is_behind:
                    break
        return record

    def _check_idle(self, tables: Collection[str]) -> None:
        """Check tables that get no changes, so that one whose rows were deleted in the lake does not stay live."""
        deadline = time.monotonic() + _IDLE_CHECK_SECONDS
        for table in sorted(tables, key=lambda table: self._claimed[table].checked_at):
            with self._working_on(table) as partition:
                partition.check()
            if time.monotonic() > deadline:
                return

    def _own_forms(self, codec: RowCodec, columns: Sequence[Column]) -> Iterator[pa.Table]:
        with self._working_on(codec.table.name) as partition:
            for file in partition.files():
                stored, _ = read_live(partition.log.folder, file, codec.schema, codec.stored_names(columns))
                yield codec.decode(stored, columns)

    @contextmanager
    def _working_on(self, table: str) -> Iterator[Partition]:
        partition = self._claimed[table]
        with blaming(table), storage_errors(partition.log.folder.uri):
            yield partition

    def _vacuum_if_due(self, table: str, version: int) -> None:
        """It lists the table's files, which can take minutes, so the stream goes on meanwhile."""
        if version % _VACUUM_INTERVAL == 0:
            self._vacuums.submit(self._vacuum, table).add_done_callback(Future.result)

    def _vacuum(self, table: str) -> None:
        try:
            with table_log(self._workflow, table) as log:
                vacuum(log, self._store)
        except ShardferryError as error:
            # No row depends on it, and the next vacuum does what this one has left.
            _log.warning("The lake table %s could not be vacuumed: %s", table, error)

    def _renew(self) -> None:
        while not self._closed.wait(self._workflow.lease_seconds / 4):
            try:
                self._stream_store.renew(self._workflow.lease_seconds)
            except ServerError as error:
                # If the lease lapses and another run takes over, our next write is refused.
                _log.warning("The lease could not be renewed: %s", error)


def _cursor_entry(file: DataFile) -> Any:
    """A file in the cursor of `keys_after`: its path, or its path and its vector."""
    return [file.path, file.vector.to_json()] if file.vector else file.path
