"""The connections that verify a group of streams, and one table as they see it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.damage import checkpoints_to_verify
from shardferry.connectors.registry import fencing, source_side, target_side
from shardferry.connectors.source import Source
from shardferry.connectors.verify import OWNER, SourceVerifyReader, TargetVerifyReader, View
from shardferry.engine.report import Report
from shardferry.engine.run import Engine
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import ShardferryError
from shardferry.model.ancestry import InheritedColumn
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.flow import Scope, Stream
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Column
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import TableSpec
from shardferry.planning.connection_budget import session_connections
from shardferry.planning.span_settings import pause_reason
from shardferry.sharding import KeyRange, Rule, Sharded
from shardferry.verify.comparing import Comparison, compare, has_key_in

_READS_AT_ONCE = 8


class Interrupted(ShardferryError):
    """The verification was stopped or paused, which says nothing about the copy."""


def reader_connections(workflow: Workflow, streams: Collection[Stream]) -> int:
    """A session and a reader for each source, a reader for each target, and one to repair with."""
    targets = Counter(stream.source for stream in streams)
    readers = len(targets) + len({stream.target for stream in streams})
    return sum(session_connections(workflow, count) for count in targets.values()) + readers + 1


class Readers:
    """The connections that verify a group of streams. They claim nothing, and last until `stack` is closed."""

    def __init__(self, engine: Engine, streams: Collection[Stream], stack: ExitStack) -> None:
        self.engine, move, runtime = engine, engine.move, engine.runtime
        workflow = self.workflow = move.identified()
        source, target = workflow.source, workflow.target
        self.sessions: dict[str, ShardSession] = {}
        self.sources: dict[str, SourceVerifyReader] = {}
        self.targets: dict[str, TargetVerifyReader] = {}
        for name in dict.fromkeys(stream.source for stream in streams):
            # Statuses are not saved: a stream's status belongs to its writer, which may be running now.
            report = Report(runtime, name, sink=lambda _: None)
            self.sessions[name] = stack.enter_context(ShardSession(runtime, name, Scope(streams=streams), report))
            self.sources[name] = source_side(source.kind).open_verify_reader(source.shard(name), workflow)
            stack.callback(self.sources[name].close)
        # By target shard and table, a bookmark in the target's log from before any row is read. `switch` looks
        # for other writers' changes since.
        self.bookmarks: dict[tuple[str, str], str] = {}
        tables = [*move.catalog().planned]
        for name in dict.fromkeys(stream.target for stream in streams):
            if target.capabilities.cuts_over and workflow.mode == "stream":
                with closing(fencing(target.kind).open_write_history(target.shard(name))) as history:
                    bookmark = history.bookmark(tables)
                    self.bookmarks |= {(name, table): history.narrowed(bookmark, table) for table in tables}
            self.targets[name] = target_side(target.kind).open_verify_reader(workflow, target.shard(name), move.store)
            stack.callback(self.targets[name].close)
        self.throttlers = {name: Throttler(session) for name, session in self.sessions.items()}
        self.pool = stack.enter_context(ThreadPoolExecutor(_READS_AT_ONCE, "verify-read"))
        self._checkpoints: dict[Stream, dict[str, Checkpoint]] = {}

    def writer(self, spec: TableSpec, stream: Stream) -> StreamWriter:
        return _writer_in(self.sessions[stream.source], spec, stream)

    @contextmanager
    def ends_of(self, spec: TableSpec, stream: Stream) -> Iterator[tuple[Source, StreamWriter]]:
        """The two ends of any stream. One outside the group takes the connections that are kept free for catch-ups."""
        session, runtime = self.sessions.get(stream.source), self.engine.runtime
        with ExitStack() as stack:
            if session is None or not session.scope.has_stream(stream):
                stack.enter_context(
                    runtime.move.connections.holding(session_connections(self.workflow, 1), "a verification")
                )
                report = Report(runtime, stream.source, sink=lambda _: None)
                session = stack.enter_context(ShardSession(runtime, stream.source, Scope(streams=[stream]), report))
            yield session.source, _writer_in(session, spec, stream)

    def checkpoint(self, spec: TableSpec, stream: Stream, *, fresh: bool) -> Checkpoint | None:
        if fresh or stream not in self._checkpoints:
            self._checkpoints[stream] = checkpoints_to_verify(self.writer(spec, stream).target)
        return self._checkpoints[stream].get(spec.name)


class TableCheck:
    """The verification of one table, on streams that all have it with the same schema."""

    def __init__(self, readers: Readers, spec: TableSpec, checkpoints: Mapping[Stream, Checkpoint]) -> None:
        self.readers, self.spec, self.checkpoints, self.streams = readers, spec, checkpoints, list(checkpoints)
        self.routes = {s.source: readers.sessions[s.source].route(spec, c.table) for s, c in checkpoints.items()}
        self.destinations = {s.target: self.routes[s.source].destination(s.target) for s in checkpoints}
        comparable = [readers.targets[name].comparable(each) for name, each in self.destinations.items()]
        route = self.routes[self.streams[0].source]
        is_apart = readers.workflow.target.capabilities.separates_sources
        self.view = View(route.table, route.placing, _common(comparable), lake_shard=route.source if is_apart else None)

    def source_view(self, stream: Stream) -> View:
        """Streams whose views are equal can share a read."""
        initial = self.spec.initial_filter.conditions
        return replace(
            self.view,
            table=self.checkpoints[stream].table,
            row_filter=self.spec.row_filter.conditions,
            initial_filter=initial,
            clock=self.checkpoints[stream].clock if initial else 0.0,
            moving=self.spec.plan.leaving.get(stream.source),
            expressions=self.spec.sql_by_column,
        )

    def target_view(self, target: str) -> View:
        destination = self.destinations[target]
        # The target's copy of a parent may be ahead of its children, behind them or missing, so it is never consulted.
        placing = tuple(column for column in self.view.placing if not isinstance(column, InheritedColumn))
        return replace(
            self.view, placing=placing, has_source_column=destination.has_source_column, moving=destination.moving
        )

    def expected(self, rows: pa.Table, streams: Sequence[Stream]) -> dict[Stream, pa.Table]:
        """Split rows of one source shard among its streams."""
        buffers = self.routes[streams[0].source].split([rows] if rows.num_rows else [], [s.target for s in streams])
        return {stream: next(iter(buffers[stream.target]), rows[:0]) for stream in streams}

    def found(
        self, rows: pa.Table, streams: Sequence[Stream], expected: Mapping[Stream, pa.Table]
    ) -> dict[Stream, pa.Table]:
        """Split rows of one target by source shard. Those that no source owns go to the first, and so count once."""
        first, *others = self.destinations[streams[0].target].sources
        if not others or not rows.num_rows:
            return dict.fromkeys(streams, rows)
        if OWNER in rows.column_names:
            masks = {name: pc.equal(rows[OWNER].combine_chunks(), name.encode()).fill_null(False) for name in others}
        elif self.routes[streams[0].source].asks_for_owners:
            return self._found_by_key(rows, streams, expected)
        else:
            ids, keyspace = self._ids(self.spec.plan.source_rule, rows), self.readers.workflow.source
            masks = {name: (keyspace.shard(name).keyrange or KeyRange()).mask(ids) for name in others}
        masks[first] = pc.invert(reduce(pc.or_, masks.values()))
        return {stream: rows.filter(masks[stream.source]) for stream in streams}

    def _found_by_key(
        self, rows: pa.Table, streams: Sequence[Stream], expected: Mapping[Stream, pa.Table]
    ) -> dict[Stream, pa.Table]:
        """A row belongs to the shard that has its key. Only the shards that were not just read need to be asked."""
        target = streams[0].target
        sources = self.destinations[target].sources
        masks = {stream: has_key_in(self.view, rows, expected[stream]) for stream in streams}
        found = {stream: rows.filter(mask) for stream, mask in masks.items()}
        rest = rows.filter(pc.invert(reduce(pc.or_, masks.values())))
        if rest.num_rows and (first := Stream(sources[0], target)) in found:
            unread = [name for name in sources if Stream(name, target) not in found]
            holders = self.routes[first.source].holders(target, unread, rest)
            unowned = rest.filter(pa.array([holder is None for holder in holders]))
            found[first] = pa.concat_tables([found[first], unowned])
        return found

    def compare(self, stream: Stream, expected: pa.Table, found: pa.Table) -> Comparison:
        strays = partial(self._strays, stream.target)
        if OWNER not in found.column_names:
            return compare(self.view, expected, found, strays)
        # A row that no source owns is no copy of ours, however equal: the stream would never change it.
        is_ours = pc.equal(found[OWNER], stream.source.encode()).fill_null(False)
        ours = compare(self.view, expected, found.filter(is_ours), strays)
        others = compare(self.view, expected[:0], found.filter(pc.invert(is_ours)), strays)
        return replace(ours, differences=ours.differences + others.differences)

    def row_limit(self, row_bytes: float) -> int:
        throttlers, writers = self.readers.throttlers, self._writers()
        return min(throttlers[source].row_limit(self.spec, writers[source], row_bytes) for source in writers)

    def throttle(self, rows: Mapping[Stream, pa.Table], others: Mapping[Stream, int]) -> None:
        """Wait until the spans allow these source rows, and as many others. Raises Interrupted if they never will."""
        for source, writers in self._writers().items():
            throttler = self.readers.throttlers[source]
            buffers = {each: RowBuffer().extend([rows[each.stream]] if each.stream in rows else []) for each in writers}
            count = sum(buffer.rows + others.get(writer.stream, 0) for writer, buffer in buffers.items())
            has_low_load = throttler.await_low_load(self.spec, writers)
            if not (has_low_load and throttler.await_rate(self.routes[source], buffers, count)):
                paused = (pause_reason(throttler.spans(self.spec, writer)) for writer in writers)
                why = "stopped" if self.readers.engine.stop.is_set() else "outdated by a change to the table's settings"
                raise Interrupted(f"the verification was {next(filter(None, paused), why)}", remedy="Run it again.")

    def _writers(self) -> dict[str, list[StreamWriter]]:
        return {
            name: [self.readers.writer(self.spec, s) for s in self.streams if s.source == name] for name in self.routes
        }

    def _strays(self, target: str, rows: pa.Table) -> pa.Array:
        rule = self.spec.plan.target_rule
        if not isinstance(rule, Sharded) or rule.links or not rows.num_rows:
            return pa.repeat(False, rows.num_rows)
        keyrange = self.readers.workflow.target.shard(target).keyrange or KeyRange()
        return pc.invert(keyrange.mask(self._ids(rule, rows)))

    def _ids(self, rule: Rule | None, rows: pa.Table) -> pa.Array:
        assert isinstance(rule, Sharded)
        return rule.ids_of(rule.columns_to_read(self.view.table), rows)


def _writer_in(session: ShardSession, spec: TableSpec, stream: Stream) -> StreamWriter:
    for writer in session.writers_of(spec):
        if writer.stream == stream:
            return writer
    raise session.unreachable[stream.target][0]


def _common(comparable: Sequence[Sequence[Column]]) -> tuple[Column, ...]:
    """The columns that every target has. One that any target holds only as text is compared as text."""
    by_name = [{column.name: column for column in columns} for columns in comparable]
    shared = (name for name in by_name[0] if all(name in each for each in by_name))
    return tuple(max((each[name] for each in by_name), key=lambda column: column.as_text) for name in shared)
