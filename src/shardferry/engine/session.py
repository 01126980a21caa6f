"""A shard session: one worker's connections to a source shard and its targets, and the tables that it has claimed."""

import math
import threading
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from shardferry.connectors.registry import open_target
from shardferry.connectors.source import HistoryLost, Listing, Source
from shardferry.connectors.target import Target
from shardferry.engine.lifecycle import is_copied, next_action
from shardferry.engine.pacing import PACED_NOTE, is_paced
from shardferry.engine.primaries import open_shard
from shardferry.engine.report import Report
from shardferry.engine.runtime import Runtime
from shardferry.errors import ServerError, ShardferryError, TableError
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.flow import Flow, Scope, Stream
from shardferry.model.schema import Table
from shardferry.planning.catalog import Catalog, TableSpec, reason_of
from shardferry.planning.connection_budget import session_connections
from shardferry.planning.routing import Route
from shardferry.state.blocks import Block, save_blocks

_COMMITS_AT_ONCE = 8


@dataclass(eq=False)
class StreamWriter:
    """The target's end of one stream, with the tables that this session has claimed there and their checkpoints."""

    stream: Stream
    target: Target
    claimed: set[str] = field(default_factory=set)
    # A claimed table whose copy has not begun has none.
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    # After a parallel load has failed, chunks are loaded one by one until this time.
    serial_until: float = -math.inf
    # Whether a follower last found the stream claimed by another, and so stands by to take it over.
    has_other_follower: bool = False
    # The tables that a follower leaves to another session, with their checkpoints as of then.
    paced: dict[str, Checkpoint] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.stream.target

    def claim(self, tables: Collection[str]) -> set[str]:
        """Returns the tables that it got: another run may be writing the others."""
        won = self.target.claim(tables)
        self.claimed |= won.keys()
        self.checkpoints |= {table: checkpoint for table, checkpoint in won.items() if checkpoint}
        return set(won)

    def release(self, tables: Collection[str]) -> None:
        if held := self.claimed & {*tables}:
            self.target.release(held)
            self.claimed -= held
            self.checkpoints = {table: each for table, each in self.checkpoints.items() if table not in held}

    def has_copied(self, spec: TableSpec) -> bool:
        return is_copied(spec.flow(self.stream), self.checkpoints.get(spec.name))


class ParentReads(NamedTuple):
    """How far a parent table's rows had been read when it last went into a batch without one of its child tables."""

    high_watermarks: frozenset[str]
    # The parent's checkpoints after their last batch together. With any others, it has gone alone since.
    checkpoints: list[Checkpoint]


class ShardSession:
    """One worker's connections to a source shard, and to those of its targets that lie in the scope."""

    def __init__(self, runtime: Runtime, source: str, scope: Scope, report: Report) -> None:
        self.runtime, self.name, self.scope, self.report = runtime, source, scope, report
        self._move, self.workflow = runtime.move, runtime.move.identified()
        self.writers: dict[str, StreamWriter] = {}
        # Targets that could not be reached, and when. The others go on without them.
        self.unreachable: dict[str, tuple[ServerError, float]] = {}
        # By table, the bytes that its last batch of changes read: for each row, or in all if it has no key.
        self.bytes_read: dict[str, float] = {}
        # By child table, foreign key and target shard: see `cascades.py`.
        self.parent_reads: dict[tuple[str, str, str], ParentReads] = {}
        # Tables that another database session had locked, and when to try each again.
        self.locked_until: dict[str, float] = {}
        self._spare_connections = 0
        self._peer: tuple[tuple[str, bool], Source] | None = None
        self._peer_lock = threading.Lock()
        self._routes: dict[str, tuple[Catalog, Route]] = {}
        self._checked_watermarks: set[str] = set()
        self.source = open_shard(self.workflow, source)
        self._closing = ExitStack()
        self._closing.enter_context(runtime.primaries.kept_open())
        self._closing.callback(lambda: self._move.connections.release(self._spare_connections))
        self._closing.callback(self._close_peer)
        self._closing.callback(self.source.close)
        self.commit_pool = ThreadPoolExecutor(_COMMITS_AT_ONCE, "commit")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.commit_pool.shutdown()
        self._closing.close()

    def catalog(self, *, fresh: bool = False) -> Catalog:
        return self._move.catalog(fresh=fresh)

    def writers_of(self, spec: TableSpec) -> list[StreamWriter]:
        """Connects to the table's targets where it has not yet, and leaves out those that are unreachable."""
        return [writer for target in spec.targets_in(self.scope, self.name) if (writer := self._writer(target))]

    @contextmanager
    def writer_for(self, target: str) -> Iterator[StreamWriter]:
        """For a moment's work on any of the shard's streams. One that the session has not opened is closed again."""
        if target in self.writers:
            yield self.writers[target]
            return
        shard = self.workflow.target.shard(target)
        with closing(open_target(self.workflow, self.name, shard, self._move.store)) as opened:
            yield StreamWriter(Stream(self.name, target), opened)

    def route(self, spec: TableSpec, table: Table) -> Route:
        catalog = self.catalog()
        made_for, route = self._routes.get(spec.name, (None, None))
        if route is None or made_for is not catalog or route.spec is not spec or route.table != table:
            route = Route(catalog, spec, table, self.name, self.primary)
            self._routes[spec.name] = catalog, route
        return route

    @cached_property
    def listings(self) -> dict[str, Listing]:
        return {listing.name: listing for listing in self.source.list_tables()}

    @contextmanager
    def peer(self, shard: str, *, on_primary: bool = False) -> Iterator[Source]:
        """A second connection to any source shard, for a short query from any thread."""
        with self._peer_lock:
            if self._peer is None or self._peer[0] != (shard, on_primary):
                self._close_peer()
                self._peer = (shard, on_primary), open_shard(self.workflow, shard, on_primary=on_primary)
            yield self._peer[1]

    @contextmanager
    def primary(self, shard: str) -> Iterator[Source]:
        """As `peer`, for queries that go to many shards in turn, and so should find their connections open."""
        leaving = session_connections(self.workflow, len(self.writers))
        with self.runtime.primaries.lent(self.workflow, shard, leaving=leaving) as shared:
            if shared:
                yield shared
                return
        with self.peer(shard, on_primary=True) as source:
            yield source

    def take_spare_connection(self) -> bool:
        """Reserve one more until the session ends, if that leaves enough for a catch-up beside a long copy."""
        is_granted = self._move.connections.take_spare(leaving=session_connections(self.workflow, len(self.writers)))
        self._spare_connections += is_granted
        return is_granted

    def check_history(self, checkpoint: Checkpoint) -> None:
        """Raises TableError if the source has lost changes that the target already has, as after a restore."""
        watermark = checkpoint.high_watermark
        if watermark is not None and watermark not in self._checked_watermarks:
            try:
                self.source.check_history(watermark)
            except TableError as error:
                self._store_history_loss(checkpoint.table.name, error)
                raise
            self._checked_watermarks.add(watermark)

    def record(self, writer: StreamWriter, checkpoint: Checkpoint, **status: Any) -> None:
        """Note a checkpoint that has been committed, and update the flow's status from it."""
        name = checkpoint.table.name
        writer.checkpoints[name] = checkpoint
        old = self.report.status(name, writer.name)
        flow = Flow(name, writer.stream, checkpoint.version, lacks_indexes=old.state == "indexing")
        status = {
            "state": next_action(flow, checkpoint).state,
            "position": checkpoint.position and self.source.show_position(checkpoint.position),
            "copy_began_at": checkpoint.clock,
            "error": None,
            "note": self._lasting_note(checkpoint) if checkpoint.phase == Phase.LIVE else old.note,
            **{key: getattr(checkpoint, key) for key in ("fingerprint", "generation", "rows", "bytes", "scanned")},
        } | status
        if tally := writer.target.tally(name):
            status |= {"nulled": tally.nulled, "changed_at": tally.changed_at, "target_rows": tally.rows}
        self.report.update(name, writer.name, **status)

    def _lasting_note(self, checkpoint: Checkpoint) -> str | None:
        """What `status` says of a live table."""
        return PACED_NOTE if is_paced(checkpoint, self.runtime.tuning) else None

    def block(self, table: str, writers: Iterable[StreamWriter], error: ShardferryError) -> None:
        """Store the error, and give up the table on these streams."""
        self._store_history_loss(table, error)
        for writer in writers:
            self.report.block(table, writer.name, error)
            writer.release([table])
        self.report.save(now=True)

    def check_keyless_size(self, table: Table, size: int) -> None:
        if not table.key and size > self.workflow.max_keyless_bytes:
            raise TableError(
                f"it has no primary or NOT NULL unique key, and {size:,} bytes are too many to copy at each change",
                remedy="Add a primary key, or raise max_keyless_bytes.",
                table=table.name,
            )

    def _store_history_loss(self, table: str, error: ShardferryError) -> None:
        """A later run could miss the loss, since the source's next transactions can reuse the lost ones' numbers."""
        if not isinstance(error, HistoryLost):
            return
        if self.workflow.is_reverse:
            error.remedy = (
                "This is reverse replication, so the move's source has them. `shardferry complete` without"
                " --drop keeps its tables."
            )
            return
        entry = self.catalog().entries.get(table)
        if entry and entry.spec and not entry.blocked:
            block = Block("lost_history", reason_of(error), table, entry.spec.generation)
            save_blocks(self._move.store, self._move.name, [block])

    def _close_peer(self) -> None:
        if self._peer is not None:
            (_, source), self._peer = self._peer, None
            source.close()

    def _writer(self, target: str) -> StreamWriter | None:
        _, failed_at = self.unreachable.get(target, (None, -math.inf))
        if target not in self.writers and self.runtime.clock.now() - failed_at >= self.runtime.tuning.reconnect_seconds:
            try:
                opened = open_target(self.workflow, self.name, self.workflow.target.shard(target), self._move.store)
            except ServerError as error:
                self.unreachable[target] = error.at(shard=target), self.runtime.clock.now()
                return None
            self._closing.callback(opened.close)
            self.writers[target] = StreamWriter(Stream(self.name, target), opened)
            self.unreachable.pop(target, None)
        return self.writers.get(target)
