"""The connections that verify a group of streams, and one table as they see it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextlib import closing as closed_after
from dataclasses import replace
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.damage import checkpoints_to_verify
from shardferry.connectors.registry import fencing, source_side, target_side
from shardferry.connectors.verify import OWNER, SourceVerifyReader, TargetVerifyReader, View
from shardferry.engine.reporting import Report
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import ShardferryError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.workflow import Workflow
from shardferry.planning.capacity import shift_connections
from shardferry.planning.catalog import TableSpec
from shardferry.planning.move import Move
from shardferry.planning.span_settings import pause_reason
from shardferry.planning.streams import Stream
from shardferry.sharding import KeyRange, Rule, Sharded
from shardferry.verify.comparing import Comparison, compare

_READS_AT_ONCE = 8


class Interrupted(ShardferryError):
    """The verification was stopped or paused, which says nothing about the copy."""


class _Unsaved(Report):
    """A stream's status belongs to its writer, which may be running now."""

    def save(self, *, now: bool = False) -> None:
        pass


def crew_connections(workflow: Workflow, streams: Collection[Stream]) -> int:
    """A shift and a reader for each source, a reader for each target, and one to repair with."""
    targets = Counter(stream.source for stream in streams)
    readers = len(targets) + len({stream.target for stream in streams})
    return sum(shift_connections(workflow, count) for count in targets.values()) + readers + 1


class Readers:
    """It claims nothing. Its connections last until `closing` ends."""

    def __init__(self, move: Move, streams: Collection[Stream], closing: ExitStack) -> None:
        self.move, workflow = move, move.identified()
        self.shifts: dict[str, ShardSession] = {}
        self.sources: dict[str, SourceVerifyReader] = {}
        self.targets: dict[str, TargetVerifyReader] = {}
        for name in dict.fromkeys(stream.source for stream in streams):
            self.shifts[name] = closing.enter_context(ShardSession(move, name, streams, _Unsaved(move, name), set()))
            self.sources[name] = source_side(workflow.source.kind).open_verify_reader(
                workflow.source.shard(name), workflow
            )
            closing.callback(self.sources[name].close)
        # By target that can be switched to, and by table, a moment in its history before any row is read.
        self.bookmarks: dict[tuple[str, str], str] = {}
        tables = [*move.catalog().planned]
        for name in dict.fromkeys(stream.target for stream in streams):
            if workflow.target.capabilities.cuts_over and workflow.mode == "stream":
                with closed_after(
                    fencing(workflow.target.kind).open_write_history(workflow.target.shard(name))
                ) as history:
                    bookmark = history.bookmark(tables)
                    self.bookmarks |= {(name, table): history.narrowed(bookmark, table) for table in tables}
            self.targets[name] = target_side(workflow.target.kind).open_verify_reader(
                workflow, workflow.target.shard(name), move.store
            )
            closing.callback(self.targets[name].close)
        self.throttlers = {name: Throttler(shift) for name, shift in self.shifts.items()}
        self.pool = closing.enter_context(ThreadPoolExecutor(_READS_AT_ONCE, "verify-read"))
        self._progress: dict[Stream, dict[str, Checkpoint]] = {}

    def lane(self, spec: TableSpec, stream: Stream) -> StreamWriter:
        shift = self.shifts[stream.source]
        for lane in shift.lanes(spec):
            if lane.stream == stream:
                return lane
        raise shift.unreachable[stream.target][0]

    def progress(self, spec: TableSpec, stream: Stream, *, fresh: bool) -> Checkpoint | None:
        if fresh or stream not in self._progress:
            self._progress[stream] = checkpoints_to_verify(self.lane(spec, stream).target)
        return self._progress[stream].get(spec.name)


class Subject:
    """One table, on streams that all have it in the same layout."""

    def __init__(self, crew: Readers, spec: TableSpec, progress: Mapping[Stream, Checkpoint]) -> None:
        self.crew, self.spec, self.progress, self.streams = crew, spec, progress, list(progress)
        self.routes = {s.source: crew.shifts[s.source].route(spec, p.table) for s, p in progress.items()}
        self.destinations = {s.target: self.routes[s.source].destination(s.target) for s in progress}
        comparable = [crew.targets[name].comparable(each) for name, each in self.destinations.items()]
        route = self.routes[self.streams[0].source]
        compared = tuple(column for column in comparable[0] if all(column in each for each in comparable))
        is_apart = crew.move.workflow.target.capabilities.separates_sources
        self.view = View(route.table, route.placing, compared, lake_shard=route.source if is_apart else None)

    def source_view(self, stream: Stream) -> View:
        """Streams whose views are equal can share a read."""
        initial = self.spec.initial_filter.conditions
        return replace(
            self.view,
            table=self.progress[stream].table,
            row_filter=self.spec.row_filter.conditions,
            initial_filter=initial,
            clock=self.progress[stream].clock if initial else 0.0,
        )

    def target_view(self, target: str) -> View:
        destination = self.destinations[target]
        return replace(self.view, is_marked=len(destination.sources) > 1 and destination.owners is None)

    def expected(self, rows: pa.Table, streams: Sequence[Stream]) -> dict[Stream, pa.Table]:
        """Share out rows of one source."""
        buffers = self.routes[streams[0].source].split([rows] if rows.num_rows else [], [s.target for s in streams])
        return {stream: next(iter(buffers[stream.target]), rows[:0]) for stream in streams}

    def found(self, rows: pa.Table, streams: Sequence[Stream]) -> dict[Stream, pa.Table]:
        """Share out rows of one target. Those that no source owns fall to its first, so that they count once."""
        first, *others = self.destinations[streams[0].target].sources
        if not others or not rows.num_rows:
            return dict.fromkeys(streams, rows)
        if OWNER in rows.column_names:
            masks = {name: pc.equal(rows[OWNER].combine_chunks(), name.encode()).fill_null(False) for name in others}
        else:
            ids, keyspace = self._ids(self.spec.plan.source_rule, rows), self.crew.move.workflow.source
            masks = {name: (keyspace.shard(name).keyrange or KeyRange()).mask(ids) for name in others}
        masks[first] = pc.invert(reduce(pc.or_, masks.values()))
        return {stream: rows.filter(masks[stream.source]) for stream in streams}

    def compare(self, stream: Stream, expected: pa.Table, found: pa.Table) -> Comparison:
        strays = partial(self._strays, stream.target)
        if OWNER not in found.column_names:
            return compare(self.view, expected, found, strays)
        # A row that no source owns is no copy of ours, however equal: the stream would never change it.
        is_ours = pc.equal(found[OWNER], stream.source.encode()).fill_null(False)
        ours = compare(self.view, expected, found.filter(is_ours), strays)
        others = compare(self.view, expected[:0], found.filter(pc.invert(is_ours)), strays)
        return Comparison(ours.differences + others.differences, ours.left_out)

    def row_limit(self, row_bytes: float) -> int:
        throttlers = self.crew.throttlers
        return min(throttlers[source].row_limit(self.spec, lanes, row_bytes) for source, lanes in self._lanes().items())

    def await_turn(self, rows: Mapping[Stream, pa.Table], others: Mapping[Stream, int]) -> None:
        """Wait until the spans allow these source rows, and as many others. Raises Interrupted if they never will."""
        for source, lanes in self._lanes().items():
            throttler = self.crew.throttlers[source]
            buffers = {lane: RowBuffer().extend([rows[lane.stream]] if lane.stream in rows else []) for lane in lanes}
            count = sum(buffer.rows + others.get(lane.stream, 0) for lane, buffer in buffers.items())
            if not (
                throttler.await_calm(self.spec, lanes) and throttler.await_budget(self.routes[source], buffers, count)
            ):
                paused = (pause_reason(throttler.spans(self.spec, lane)) for lane in lanes)
                why = "stopped" if self.crew.move.stop.is_set() else "outdated by a change to the table's settings"
                raise Interrupted(f"the verification was {next(filter(None, paused), why)}", remedy="Run it again.")

    def _lanes(self) -> dict[str, list[StreamWriter]]:
        return {name: [self.crew.lane(self.spec, s) for s in self.streams if s.source == name] for name in self.routes}

    def _strays(self, target: str, rows: pa.Table) -> pa.Array:
        rule = self.spec.plan.target_rule
        if not isinstance(rule, Sharded) or not rows.num_rows:
            return pa.repeat(False, rows.num_rows)
        keyrange = self.crew.move.workflow.target.shard(target).keyrange or KeyRange()
        return pc.invert(keyrange.mask(self._ids(rule, rows)))

    def _ids(self, rule: Rule | None, rows: pa.Table) -> pa.Array:
        assert isinstance(rule, Sharded)
        return rule.ids_of([column.text() for column in self.view.table.select(rule.columns)], rows)
