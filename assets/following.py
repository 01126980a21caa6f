"""A run of the continuous stream: follow the source until the run's time is up, and report to Dagster meanwhile.

The schedule launches the next run early. That one connects, finds the streams claimed, and takes them over as soon as
this one gives them up.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import dagster as dg
import pyarrow as pa

from shardferry.assets.check_results import why_idle
from shardferry.assets.check_sync import CheckSync
from shardferry.assets.events import Changes, in_time
from shardferry.assets.execution import Event, Step, open_step
from shardferry.assets.layout import AssetLayout
from shardferry.assets.names import FOLLOW, SCHEDULE_TAG, WORK_TAG, Names
from shardferry.assets.stream_events import direction, stream_metadata
from shardferry.assets.targets import Tables, partitions_of, read_tables
from shardferry.engine.run import Deadline
from shardferry.engine.status import StreamView
from shardferry.errors import ShardferryError
from shardferry.formatting import duration
from shardferry.model.flow import EVERYTHING, Stream
from shardferry.planning.move import Move
from shardferry.resources import ConnectionsResource

# How often the run looks whether it must end, and at most how often it reads the tables' statuses.
_LOOK_SECONDS = 2.0
# Reporting shares the process with the workers, so it may take only this share of the time.
_REPORTING_SHARE = 0.05
# How often a lake's changes are recorded, and how often a stream is while nothing but its figures changes.
_CHANGES_SECONDS, _STREAM_SECONDS = 10.0, 30.0


def is_launched_to_follow(run: dg.DagsterRun) -> bool:
    """A re-execution has the tags of the schedule's run, but is a launch by hand."""
    return run.tags.get(WORK_TAG) == FOLLOW and SCHEDULE_TAG in run.tags and run.parent_run_id is None


def follow(context: dg.AssetExecutionContext, names: Names, layout: AssetLayout) -> Iterator[Event]:
    # Arrow imports pandas, if it is installed, at its first array. Otherwise that would delay the first batch, for
    # which the stream waits at a handover.
    pa.array([b""])
    record = context.instance.get_run_record_by_id(context.run.run_id)
    began = (record and record.start_time) or time.time()
    while True:
        with open_step(context, names) as step:
            follower = _Follower(step, layout, getattr(context.resources, names.resource))
            try:
                yield from follower.run(began + step.move.workflow.stream_run_seconds - time.time())
            except dg.DagsterExecutionInterruptedError:
                run = step.instance.get_run_by_id(context.run.run_id)
                # A user's termination must end as canceled. A SIGTERM, as at a shutdown, is no failure of the stream.
                if run is None or run.status != dg.DagsterRunStatus.STARTED:
                    raise
                step.log.info("The run ends, since its process was told to stop.")
                return
        if not follower.has_new_config:
            return


class _Follower:
    """The part of a run that has one config."""

    def __init__(self, step: Step, layout: AssetLayout, connections: ConnectionsResource) -> None:
        self._step, self._streams, self._connections = step, frozenset(layout.streams), connections
        self.has_new_config = False
        self._config_error: str | None = None
        self._began = time.time()
        self._report_at = self._changes_at = -math.inf
        # By stream: when it was last recorded, the direction and held tables then, and the run's figures until then.
        self._recorded: dict[Stream, tuple[float, object, Counter[str]]] = {}

    def run(self, seconds: float) -> Iterator[Event]:
        step = self._step
        if reason := self._why_end():
            step.log.info(reason)
            return
        step.log.info(f"Following the source for {duration(max(seconds, 0))}. The schedule's next run then takes over.")
        outcomes = yield from step.watch(lambda: step.drive(EVERYTHING, Deadline(seconds)), self._look, _LOOK_SECONDS)
        yield from self._report(is_last=True)
        if not self.has_new_config and not step.move.catalog().cutover.ending:
            step.conclude(outcome for outcome in outcomes if not outcome.is_claimed_elsewhere)

    def _look(self) -> Iterator[Event]:
        stop = self._step.engine.stop
        if not stop.is_set() and (reason := self._why_end() or self._why_restart()):
            self._step.log.info(reason)
            stop.set()
        elif (began := time.monotonic()) >= self._report_at:
            yield from self._report()
            self._report_at = began + (time.monotonic() - began) / _REPORTING_SHARE

    def _why_end(self) -> str | None:
        step = self._step
        run = step.instance.get_run_by_id(step.dagster_run.run_id)
        if run is None or run.is_finished:
            return "The run ends, since Dagster has marked it as ended."
        if step.move.store.is_replaced():
            return "The run ends, since the control store has been replaced."
        if not step.move.workflow.is_continuous:
            return "The run ends, since the config no longer has a continuous stream."
        return (idle := why_idle(step.move)) and f"The run ends: {idle}"

    def _why_restart(self) -> str | None:
        """A follower that kept the old filters would hold the tables that a backfill must copy under the new ones."""
        move = self._step.move
        try:
            workflow = self._connections.config.load().workflow(move.name)
            if workflow == move.workflow:
                return None
            Move(workflow, move.store).catalog().check()
        except ShardferryError as error:
            if str(error) != self._config_error:
                self._config_error = str(error)
                self._step.log.warning(f"Going on with the earlier config: {error}")
            return None
        self.has_new_config = True
        return "The config has changed: going on with the new one."

    def _report(self, *, is_last: bool = False) -> Iterator[Event]:
        step, tables = self._step, read_tables(self._step.move)
        sync = CheckSync(step.instance, step.names, step.move, tables)
        if is_last or time.monotonic() >= self._changes_at:
            changes = Changes.of(step, tables)
            if reported := (yield from changes.events(in_time(changes.unreported(partitions_of(tables))))):
                sync.sync_tables(reported)
                self._changes_at = time.monotonic() + _CHANGES_SECONDS
        if due := [*self._due_streams(tables, is_last=is_last)]:
            yield from self._stream_events(due)
            sync.sync_stream(with_lag=True)

    def _due_streams(self, tables: Tables, *, is_last: bool) -> Iterator[list[StreamView]]:
        """The flows of each stream that is to be recorded now: it has got further, and has no blocked table."""
        by_stream = defaultdict(list)
        for view in (view for table in tables.values() for view in table.flows if view.stream in self._streams):
            by_stream[view.stream].append(view)
        for stream, views in by_stream.items():
            at, shown, _ = self._recorded.get(stream, (-math.inf, None, None))
            is_news = self._direction_and_skipped(views) != shown
            has_advanced = any((view.status.caught_up_at or 0) > max(at, self._began) for view in views)
            has_ended = is_news and all(view.state == "switched" and view.lag is None for view in views)
            is_due = is_last or is_news or time.time() - at >= _STREAM_SECONDS
            if is_due and (has_advanced or has_ended) and not any(view.state == "blocked" for view in views):
                yield views

    def _direction_and_skipped(self, views: Sequence[StreamView]) -> object:
        return direction(self._step.move.catalog(fresh=False), views[0].stream), _skipped(views)

    def _stream_events(self, due: list[list[StreamView]]) -> Iterator[Event]:
        step, written = self._step, defaultdict[Stream, Counter[str]](Counter)
        for (_, stream), figures in step.engine.runtime.totals.read().items():
            written[stream].update(figures)
        # The asset's Overview shows the last materialization, so that is the stream furthest behind.
        for views in sorted(due, key=lambda views: max(view.lag or 0 for view in views)):
            stream, now = views[0].stream, time.time()
            at, _, before = self._recorded.get(stream, (self._began, None, Counter()))
            since, catalog = written[stream] - before, step.move.catalog(fresh=False)
            metadata = stream_metadata(catalog, views, _skipped(views), since, now - at)
            yield dg.AssetMaterialization(step.names.stream, partition=stream.key, metadata=metadata)
            self._recorded[stream] = now, self._direction_and_skipped(views), written[stream]


def _skipped(views: Sequence[StreamView]) -> dict[str, str]:
    held = (view for view in views if view.state not in ("live", "indexing", "switched"))
    return {view.table: (view.state == "paused" and view.reason) or "its snapshot has not finished" for view in held}
