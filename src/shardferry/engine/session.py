"""A shift: one worker's connections to a source shard and its targets, and the tables that it has claimed."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from shardferry.connectors.registry import open_source, open_target
from shardferry.connectors.source import HistoryLost, Listing, Source
from shardferry.connectors.target import Target
from shardferry.engine.reporting import Report
from shardferry.errors import ServerError, ShardferryError, TableError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.schema import Table
from shardferry.planning.capacity import shift_connections
from shardferry.planning.catalog import Catalog, TableSpec, reason_of
from shardferry.planning.move import Move
from shardferry.planning.routing import Route
from shardferry.planning.streams import Stream
from shardferry.state.blocks import Block, save_blocks

_RECONNECT_SECONDS = 5.0
_COMMITS_AT_ONCE = 8


@dataclass(eq=False)
class StreamWriter:
    """A stream, with the progress of the tables claimed on it. A claimed table that has not begun has none."""

    stream: Stream
    target: Target
    progress: dict[str, Checkpoint] = field(default_factory=dict)
    claimed: set[str] = field(default_factory=set)
    # After a setback, its chunks go one by one until this time.
    overlaps_from: float = 0.0

    @property
    def name(self) -> str:
        return self.stream.target

    def claim(self, tables: Collection[str]) -> set[str]:
        won = self.target.claim(tables)
        self.claimed |= won.keys()
        self.progress |= {table: progress for table, progress in won.items() if progress}
        return set(won)

    def release(self, tables: Collection[str]) -> None:
        if held := self.claimed & {*tables}:
            self.target.release(held)
            self.claimed -= held
            self.progress = {table: progress for table, progress in self.progress.items() if table not in held}


class ShardSession:
    def __init__(
        self, move: Move, source: str, streams: Collection[Stream] | None, report: Report, reached: set[str]
    ) -> None:
        """`streams` narrows the work. Each shard that answers is added to `reached`."""
        self.move, self.workflow, self.name, self.report = move, move.identified(), source, report
        self._streams, self._reached = streams, reached
        self._closing = ExitStack()
        self._spare_connections = 0
        self._closing.callback(lambda: move.capacity.give_back(self._spare_connections))
        self._closing.callback(self._close_peer)
        self._lanes: dict[str, StreamWriter] = {}
        self._peer: tuple[str, Source] | None = None
        self._peer_lock = threading.Lock()
        self._routes: dict[str, tuple[Catalog, Route]] = {}
        self._checked_horizons: set[str] = set()
        # Targets that could not be reached, and when. The others go on without them.
        self.unreachable: dict[str, tuple[ServerError, float]] = {}
        # By table, what its last batch of changes read: for each row, or in all if it has no key.
        self.bytes_read: dict[str, float] = {}
        # Tables that another session had locked, and when to try each again.
        self.locked_until: dict[str, float] = {}
        self.source = self._open_source(source)
        self._closing.callback(self.source.close)
        reached.add(f"source {source}")
        self.pool = self._closing.enter_context(ThreadPoolExecutor(_COMMITS_AT_ONCE, "commit"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.shutdown()
        self._closing.close()

    def targets(self, spec: TableSpec) -> list[str]:
        return wanted_targets(spec, self.name, self._streams)

    def lanes(self, spec: TableSpec) -> list[StreamWriter]:
        return [lane for target in self.targets(spec) if (lane := self._lane(target))]

    @property
    def open_lanes(self) -> list[StreamWriter]:
        return list(self._lanes.values())

    def route(self, spec: TableSpec, table: Table) -> Route:
        catalog = self.move.catalog(fresh=False)
        made_for, route = self._routes.get(spec.name, (None, None))
        if route is None or made_for is not catalog or route.spec is not spec or route.table != table:
            route = Route(catalog, spec, table, self.name)
            self._routes[spec.name] = catalog, route
        return route

    @cached_property
    def listings(self) -> dict[str, Listing]:
        return {listing.name: listing for listing in self.source.list_tables()}

    @contextmanager
    def peer(self, shard: str) -> Iterator[Source]:
        """A second connection to any source shard, for a short question from any thread."""
        with self._peer_lock:
            if self._peer is None or self._peer[0] != shard:
                self._close_peer()
                self._peer = shard, self._open_source(shard)
            yield self._peer[1]

    def take_spare_connection(self) -> bool:
        """The right to one more, until the shift ends. It leaves room for a catch-up to run beside a long copy."""
        room = shift_connections(self.workflow, len(self._lanes))
        is_granted = self.move.capacity.take_spare(1, leaving=room)
        self._spare_connections += is_granted
        return is_granted

    def check_history(self, progress: Checkpoint) -> None:
        if progress.high_watermark is not None and progress.high_watermark not in self._checked_horizons:
            try:
                self.source.check_history(progress.high_watermark)
            except TableError as error:
                self._note_loss(progress.table.name, error)
                raise
            self._checked_horizons.add(progress.high_watermark)

    def record(self, lane: StreamWriter, progress: Checkpoint, **status: Any) -> None:
        """Note progress that has been committed."""
        name = progress.table.name
        lane.progress[name] = progress
        old = self.report.status(name, lane.name)
        status = {
            "state": "copying" if progress.phase != "live" else "indexing" if old.state == "indexing" else "live",
            "position": progress.position and self.source.show_position(progress.position),
            "copy_began_at": progress.clock,
            "error": None,
            "note": None if progress.phase == "live" else old.note,
            **{key: getattr(progress, key) for key in ("fingerprint", "generation", "rows", "bytes", "scanned")},
        } | status
        if tally := lane.target.tally(name):
            status |= vars(tally)
        self.report.update(name, lane.name, **status)

    def block(self, table: str, lanes: Iterable[StreamWriter], error: ShardferryError) -> None:
        self._note_loss(table, error)
        for lane in lanes:
            self.report.conclude(table, lane.name, "blocked", reason_of(error))
            lane.release([table])
        self.report.save(now=True)

    def check_keyless_size(self, table: Table, size: int) -> None:
        if not table.key and size > self.workflow.max_keyless_bytes:
            raise TableError(
                f"it has no primary or NOT NULL unique key, and {size:,} bytes are too many to copy at each change",
                remedy="Add a primary key, or raise max_keyless_bytes.",
                table=table.name,
            )

    def _note_loss(self, table: str, error: ShardferryError) -> None:
        """Store it, since the source's next transactions can take the lost ones' numbers, and hide the loss."""
        if not isinstance(error, HistoryLost):
            return
        if self.workflow.is_reverse:
            error.remedy = (
                "The sides are swapped here: it is the move's source that has them. `shardferry complete` without"
                " --drop keeps its tables."
            )
            return
        entry = self.move.catalog(fresh=False).entries.get(table)
        if entry and entry.spec and not entry.blocked:
            block = Block("lost_history", reason_of(error), table, entry.spec.generation)
            save_blocks(self.move.store, self.move.name, [block])

    def _open_source(self, shard: str) -> Source:
        try:
            return open_source(self.workflow.source.shard(shard), self.workflow)
        except ShardferryError as error:
            raise error.at(shard=shard) from error.__cause__

    def _close_peer(self) -> None:
        if self._peer is not None:
            (_, source), self._peer = self._peer, None
            source.close()

    def _lane(self, target: str) -> StreamWriter | None:
        _, failed_at = self.unreachable.get(target, (None, -_RECONNECT_SECONDS))
        if target not in self._lanes and time.monotonic() - failed_at >= _RECONNECT_SECONDS:
            try:
                opened = open_target(self.workflow, self.name, self.workflow.target.shard(target), self.move.store)
            except ServerError as error:
                self.unreachable[target] = error.at(shard=target), time.monotonic()
                return None
            self._closing.callback(opened.close)
            self._lanes[target] = StreamWriter(Stream(self.name, target), opened)
            self._reached.add(f"target {target}")
            self.unreachable.pop(target, None)
        return self._lanes.get(target)


def connections_by_source(catalog: Catalog, streams: Collection[Stream] | None = None) -> dict[str, int]:
    """The most that a shift on each source shard opens, for every stream or for some."""
    targets = Counter(stream.source for stream in (catalog.streams if streams is None else streams))
    workflow = catalog.workflow
    # A shard without a stream has a follower too.
    return {shard.name: shift_connections(workflow, targets[shard.name]) for shard in workflow.source.shards}


def can_follow_all(catalog: Catalog) -> bool:
    """Whether every source shard can keep its connections, with room left to copy a new table."""
    needed = connections_by_source(catalog).values()
    return sum(needed) + max(needed) <= catalog.workflow.max_connections


def wanted_targets(spec: TableSpec, source: str, streams: Collection[Stream] | None) -> list[str]:
    targets: Sequence[str] = () if source in spec.idle else spec.plan.targets_of(source)
    return [target for target in targets if streams is None or Stream(source, target) in streams]
