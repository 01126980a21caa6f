"""A lake as a verification reads and repairs it: the live rows that its readers see, found by key."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.damage import checkpoints_to_verify
from shardferry.connectors.delta.carry_over import carry_over
from shardferry.connectors.delta.codec import RowCodec
from shardferry.connectors.delta.columns import has_added, signature
from shardferry.connectors.delta.files import DataFile, Positions, storage_errors
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.row_groups import Footers
from shardferry.connectors.delta.row_times import count_deleted, read_live
from shardferry.connectors.delta.target import LakeTarget
from shardferry.connectors.target import Arbiter, Destination, Write
from shardferry.connectors.verify import OWNER, View, require_same_copy, seen, spelled
from shardferry.errors import TableError, TransientError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.schema import DELETED_AT, Column, rows_of
from shardferry.model.workflow import Shard, Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import LakeStreamStore

_ATTEMPTS = 20


class LakeVerifyReader:
    """The TargetVerifyReader of a lake. It reads one table at a time: the last that was passed to `comparable`."""

    # Each batch may rewrite whole files.
    repair_keys = 50_000

    def __init__(self, workflow: Workflow, shard: Shard, store: ControlStore) -> None:
        self._workflow, self._shard, self._store = workflow, shard, store

    def comparable(self, destination: Destination) -> tuple[Column, ...]:
        name, self._member = self._workflow.rename.target_of(destination.table.name)
        self._log, self._codec = DeltaLog(self._workflow, name), RowCodec(self._workflow, destination)
        self._sources = destination.sources
        # By path, a mask of the positions already paired, which stay right when the file gets a new deletion vector.
        # It is None once all are paired, so memory does not grow with the table.
        self._paired: dict[str, np.ndarray[tuple[int], np.dtype[np.bool_]] | None] = {}
        self._ranges: dict[str, tuple[bytes, bytes]] = {}
        self._last_read: tuple[DataFile, pa.Table] | None = None
        with storage_errors(self._log.folder.uri):
            self._open()
            if signature(self._log.schema) != signature(self._codec.schema):
                raise TableError(
                    f"{self._log.folder.uri} does not have this source shard's columns",
                    remedy="Run the workflow first. If that does not help, run `shardferry tables resnapshot`.",
                )
        return self._codec.columns

    @contextmanager
    def instant(self) -> Iterator[None]:
        with storage_errors(self._log.folder.uri):
            self._open()
        yield

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        with storage_errors(self._log.folder.uri):
            files = self._files(view)
            if keys is None:
                return self._concatenate(view, [self._rows(view, file, None) for file in files])
            holding = self._holding(files, keys)
            return self._concatenate(view, [self._rows(view, file, hits) for file, hits, _ in holding])

    def pair(self, view: View, keys: pa.Table) -> pa.Table:
        pieces = []
        with storage_errors(self._log.folder.uri):
            files = [file for file in self._files(view) if self._paired.get(file.path, True) is not None]
            for file, hits, positions in self._holding(files, keys):
                paired = self._paired.get(file.path)
                if paired is None:
                    paired = np.zeros(max(file.rows, positions[-1] + 1), bool)
                paired[positions[hits.to_numpy(zero_copy_only=False)]] = True
                self._paired[file.path] = None if paired[positions].all() else paired
                pieces.append(self._rows(view, file, hits))
        return self._concatenate(view, pieces)

    def unpaired(self, view: View) -> Iterator[pa.Table]:
        with storage_errors(self._log.folder.uri):
            for file in self._files(view):
                if file.path not in self._paired:
                    yield self._keys(file)[0]
                elif (paired := self._paired[file.path]) is not None:
                    keys, positions = self._keys(file)
                    yield keys.filter(~paired[positions])

    @contextmanager
    def repairing(self, source: str, checkpoint: Checkpoint) -> Iterator["_RepairWriter"]:
        # A follower never releases its claim, so break it. That is safe at any moment, and the follower claims again.
        name = checkpoint.table.name
        with closing(LakeTarget(self._workflow, source, self._shard, self._store)) as target:
            require_same_copy(checkpoints_to_verify(target).get(name), checkpoint)
            for _ in range(_ATTEMPTS):
                if won := target.claim([name]):
                    # Leave any damage on record, since the repair may be cut short.
                    damage = target.damaged().get(name)
                    saved = require_same_copy(damage.checkpoint if damage else won[name], checkpoint)
                    yield _RepairWriter(target, saved)
                    return
                LakeStreamStore(self._store, self._workflow.name, source, "").break_claim(name)
        raise TransientError(f"other runs keep claiming {self._log.folder.uri}")

    def remove_unowned(self, destination: Destination, keys: pa.Table | None) -> None:
        """Such rows are in partitions of their own, which are removed whole, or kept whole as deleted."""
        log = self._log
        with storage_errors(log.folder.uri):
            self._open()
            for origin in {file.origin for file in self._own_files() if file.shard not in destination.sources}:
                files, kept = log.files(origin), list[DataFile]()
                if has_added(log.schema, DELETED_AT):
                    if count_deleted(log.folder, files) == sum(file.live_rows for file in files):
                        continue
                    if (carried := carry_over(log, origin, [], Footers(log.folder))) is None:
                        continue
                    kept = carried
                log.commit(kept, files, {}, lambda: True)

    def close(self) -> None:
        """It holds no connection."""

    def _open(self) -> None:
        if not self._log.open():
            raise TableError("the lake no longer has the table", remedy="Run the workflow to copy it anew.")

    def _own_files(self) -> list[DataFile]:
        """In a merged table, only those of the source table that is being verified."""
        return [file for file in self._log.files() if file.member == self._member]

    def _files(self, view: View) -> list[DataFile]:
        """A source shard's files. The first shard also takes those that no source owns, so that they count once."""
        if view.lake_shard == self._sources[0]:
            return [file for file in self._own_files() if file.shard not in self._sources[1:]]
        return [file for file in self._own_files() if file.shard == view.lake_shard]

    def _holding(self, files: Sequence[DataFile], keys: pa.Table) -> Iterator[tuple[DataFile, pa.Array, Positions]]:
        """The files that hold any of the keys, each with a mask of those among its live rows, and their positions."""
        if not keys.num_rows:
            return
        codec, first = self._codec, self._codec.key[0]
        wanted = codec.ids(keys)
        typed = _range(codec.first_key_values(keys))
        # Delta keeps no bounds for some types, so those of the keys' bytes are noted as files are read.
        raw = _range(codec.conversion.canonical(first, keys[first.field].combine_chunks()))
        for file in files:
            if _may_overlap(file.bounds, typed) and _may_overlap(self._ranges.get(file.path), raw):
                held, positions = self._keys(file)
                if found := _range(held[first.field]):
                    self._ranges[file.path] = found
                if (hits := pc.is_in(codec.ids(held), wanted)).true_count:
                    yield file, hits, positions

    def _keys(self, file: DataFile) -> tuple[pa.Table, Positions]:
        codec = self._codec
        stored, positions = read_live(self._log.folder, file, codec.schema, codec.stored_names(codec.key))
        return codec.decode(stored, codec.key), positions

    def _rows(self, view: View, file: DataFile, mask: pa.Array | None) -> pa.Table:
        if self._last_read is None or self._last_read[0] != file:
            self._last_read = file, read_live(self._log.folder, file, self._codec.schema)[0]
        stored = self._last_read[1] if mask is None else self._last_read[1].filter(mask)
        keys = self._codec.decode(stored, self._codec.key)
        arrays = {field: keys[field] for field in keys.column_names}
        for column in view.compared:
            values = self._codec.values(stored, column).cast(self._codec.schema.field(column.name).type)
            arrays[seen(column)] = spelled(values)
        owner = pa.scalar((file.shard or "").encode(), pa.large_binary())
        return pa.table(arrays | {OWNER: pa.repeat(owner, stored.num_rows)})

    def _concatenate(self, view: View, pieces: Sequence[pa.Table]) -> pa.Table:
        return pa.concat_tables([rows_of([*view.table.key, *map(seen, view.compared), OWNER], []), *pieces])


class _RepairWriter:
    """The RepairWriter of a lake. It changes nothing in the stream's checkpoint but the high watermark."""

    def __init__(self, target: LakeTarget, checkpoint: Checkpoint) -> None:
        self._target, self._checkpoint = target, checkpoint

    def commit(self, writes: Iterable[Write], checkpoints: Mapping[str, Checkpoint], arbiter: Arbiter) -> None:
        saved = {name: replace(self._checkpoint, high_watermark=c.high_watermark) for name, c in checkpoints.items()}
        self._target.commit(writes, saved, arbiter)


def _range(values: pa.Array) -> tuple[Any, Any] | None:
    least, greatest = (bound.as_py() for bound in pc.min_max(values).values())
    return None if values.null_count or least is None else (least, greatest)


def _may_overlap(one: tuple[Any, Any] | None, other: tuple[Any, Any] | None) -> bool:
    return one is None or other is None or (one[0] <= other[1] and other[0] <= one[1])
