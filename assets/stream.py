"""The stream asset: a catch-up of all of a workflow's copied tables, with a partition for each stream."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import dagster as dg

from shardferry.assets import events
from shardferry.assets.events import Event, Metadata
from shardferry.assets.execution import Step, markdown, open_step
from shardferry.assets.layout import AssetLayout, partitions_def, streams_in_run
from shardferry.assets.names import Names
from shardferry.assets.snapshot import kinds_of
from shardferry.engine.report import Outcome, merged
from shardferry.engine.run import CaughtUp, Copied
from shardferry.engine.status import StreamView, pending_work
from shardferry.model.flow import Scope, Stream
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover

# Dagster looks up each direct dependency of a run's asset, which takes 20 s for 1,000 tables.
_MAX_DIRECT_DEPS = 36
# A longer copy would hold up the next catch-up, so it is left to the sensor.
_QUICK_BYTES = 64 * 2**20
# The sensor lists the tables more often than this, so a scheduled run seldom has to.
_SCHEDULED_LOOK_SECONDS = 20.0


def is_quick_recopy(catalog: Catalog, view: StreamView) -> bool:
    """Whether the stream asset makes this pending copy itself."""
    entry = catalog.entries.get(view.table)
    return entry is not None and entry.facts.bytes < _QUICK_BYTES and view.status.caught_up_at is not None


def stream_assets(names: Names, catalog: Catalog, layout: AssetLayout) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    """The stream asset, and after it the hub if there are many tables."""
    workflow, deps = catalog.workflow, [names.table(table) for table in layout.tables]
    hubs = []
    if len(deps) > _MAX_DIRECT_DEPS:
        description = "Stands for all of the workflow's tables. There is nothing to materialize."
        hubs, deps = [dg.AssetSpec(names.hub, deps=deps, description=description, group_name=names.base)], [names.hub]
    pairs = len(workflow.source.shards) * len(workflow.target.shards)
    spec = dg.AssetSpec(
        names.stream,
        deps=deps,
        description=markdown(
            f"Brings the copied tables of {workflow.target.name} to the present of {workflow.source.name}. "
            f"Of {pairs:,} shard pairs, {pairs - len(layout.streams):,} are pruned for every table."
        ),
        metadata={"streams": len(layout.streams), "pruned": pairs - len(layout.streams)},
        group_name=names.base,
        kinds=kinds_of(workflow),
        skippable=True,
    )

    @dg.multi_asset(
        name=names.of("catch_up"),
        specs=[spec],
        partitions_def=partitions_def(layout.streams),
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={names.resource},
    )
    def stream(context: dg.AssetExecutionContext) -> Iterator[Event]:
        streams, began = streams_in_run(context, layout.streams), time.monotonic()
        max_age = _SCHEDULED_LOOK_SECONDS if "dagster/schedule_name" in context.run.tags else 0
        with open_step(context, names) as step:
            outcomes, copies = step.run(lambda: _catch_up(step, layout, streams, max_age))
            yield from events.copy_events(step, copies)
            mine = {outcome.stream for outcome in outcomes}
            views = [view for view in pending_work(step.move, include_live=True) if view.stream in mine]
            yield from events.report_changes(step, views)
            finished = _finished_partitions(step.move.catalog(), streams, outcomes, views, time.monotonic() - began)
            yield from events.partition_events(names.stream, finished, context)
            step.conclude(outcomes)

    return [stream, *hubs]


def _catch_up(
    step: Step, layout: AssetLayout, asked: Sequence[Stream], max_age: float
) -> tuple[list[Outcome], list[Outcome]]:
    """All outcomes, and those of the copies made on the way."""
    move = step.move
    catalog = discover(move, max_age=max_age)
    catalog.check()
    move.note_launch()
    streams = {*asked, *_adopted(catalog, layout, asked)}
    outcomes, copies = step.drive(Scope(streams=streams), CaughtUp(carry_counters=True)), []
    quick = defaultdict(set)
    if pending := {(o.table, o.stream) for o in outcomes if o.has_work_left}:
        for view in pending_work(move):
            if (view.table, view.stream) in pending and is_quick_recopy(catalog, view):
                quick[view.table].add(view.stream)
    if quick and max_age:
        discover(move)  # Discovery tries each filter on the source, which must happen before a copy uses it.
    for where in {frozenset(each) for each in quick.values()}:
        copies += step.drive(Scope({table for table in quick if quick[table] == where}, where), Copied(waits=False))
    if any(outcome.state == "blocked" for outcome in outcomes + copies):
        discover(move)  # A table may have been dropped meanwhile, which is no failure.
    return merged(outcomes, copies), copies


def _adopted(catalog: Catalog, layout: AssetLayout, asked: Sequence[Stream]) -> list[Stream]:
    """The new streams that this run takes on. Until a reload, each goes with its source shard's first partition."""
    known, mine = set(layout.streams), set(asked)
    firsts = {stream.source: stream for stream in reversed(layout.streams)}
    return [s for s in catalog.streams if s not in known and firsts.get(s.source, layout.streams[0]) in mine]


def _finished_partitions(
    catalog: Catalog, streams: list[Stream], outcomes: list[Outcome], views: list[StreamView], seconds: float
) -> dict[str, Metadata]:
    """The streams on which some table has caught up, and none is blocked."""
    by_stream: dict[Stream, list[Outcome]] = defaultdict(list)
    shown: dict[Stream, list[StreamView]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.table in catalog.planned:
            by_stream[outcome.stream].append(outcome)
    for view in views:
        shown[view.stream].append(view)
    return {
        stream.key: _stream_metadata(by_stream[stream], shown[stream], seconds)
        for stream in streams
        if shown[stream] and any(o.is_done for o in by_stream[stream])
        if not any(o.state == "blocked" for o in by_stream[stream])
    }


def _stream_metadata(outcomes: Sequence[Outcome], views: Sequence[StreamView], seconds: float) -> Metadata:
    """For one stream. The figures are this run's, and the position and lag those of the table furthest behind."""
    rows, done = sum(o.rows for o in outcomes), {o.table for o in outcomes if o.is_done}
    [(usual, _)] = Counter(view.settings for view in views).most_common(1)
    metadata: Metadata = {
        "rows": rows,
        "bytes": sum(o.bytes for o in outcomes),
        "rows_per_second": events.rate(rows, seconds),
        "tables": len(done),
        **events.position_and_lag([view for view in views if view.table in done]),
        "span_settings": dg.MetadataValue.json(usual.to_json()),
    }
    exceptions: dict[str, Metadata] = {
        "other_span_settings": {view.table: view.settings.to_json() for view in views if view.settings != usual},
        "skipped_tables": {o.table: o.reason or "pending" for o in outcomes if not o.is_done},
    }
    return metadata | {name: dg.MetadataValue.json(tables) for name, tables in exceptions.items() if tables}
