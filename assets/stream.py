"""The stream asset: CDC for all of a workflow's copied tables, with a partition for each stream."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

import dagster as dg

from shardferry.assets import events
from shardferry.assets.check_sync import CheckSync
from shardferry.assets.events import Metadata
from shardferry.assets.execution import Event, Step, open_step
from shardferry.assets.following import follow, is_launched_to_follow
from shardferry.assets.layout import AssetLayout, partitions_def, streams_in_run
from shardferry.assets.names import SCHEDULE_TAG, WORK_TAG, Names
from shardferry.assets.run_slots import why_no_slot
from shardferry.assets.stream_events import FIGURES, stream_metadata
from shardferry.assets.table_definition import kinds_of
from shardferry.assets.targets import flows_of, partitions_of, read_tables
from shardferry.assets.text import explain_partitions, markdown
from shardferry.config.cron import longest_interval
from shardferry.cutover.readiness import who_takes_writes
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
# The stream is late once this long has passed since it should have been materialized: a run must start, and catch up.
_FRESHNESS_GRACE = timedelta(minutes=5)


def is_quick_recopy(catalog: Catalog, view: StreamView) -> bool:
    """Whether a catch-up of the stream asset makes this pending copy itself."""
    entry = catalog.entries.get(view.table)
    return entry is not None and entry.facts.bytes < _QUICK_BYTES and view.status.caught_up_at is not None


def stream_assets(names: Names, catalog: Catalog, layout: AssetLayout) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    """The stream asset, and after it the hub if there are many tables."""
    workflow, deps = catalog.workflow, [names.table(table) for table in layout.tables]
    hubs = []
    if len(deps) > _MAX_DIRECT_DEPS:
        description = "Stands for all of the workflow's tables. There is nothing to materialize."
        hubs = [names.spec("tables", deps=deps, description=description)]
        deps = [names.hub]
    pairs = len(workflow.source.shards) * len(workflow.target.shards)
    pruned = f"Of {pairs:,} shard pairs, {pairs - len(layout.streams):,} are pruned for every table."
    spec = names.spec(
        "stream",
        deps=deps,
        description="\n\n".join(
            map(markdown, [describe_direction(catalog), explain_partitions(layout.streams), pruned])
        ),
        metadata={"streams": len(layout.streams), "pruned": pairs - len(layout.streams)},
        kinds=kinds_of(workflow),
        skippable=True,
        freshness_policy=_freshness_policy(catalog),
    )

    @dg.multi_asset(
        name=names.of("catch_up"),
        specs=[spec],
        partitions_def=partitions_def(layout.streams),
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={names.resource},
        pool=names.pool_for("stream"),
    )
    def stream(context: dg.AssetExecutionContext) -> Iterator[Event]:
        streams = streams_in_run(context, layout.streams)
        if is_launched_to_follow(context.run):
            if (reason := why_no_slot(context.instance, context.run, names.pool_for("stream"))) is None:
                yield from follow(context, names, layout)
                return
            context.log.warning(f"This run catches up and ends, since {reason}. Raise it for a continuous stream.")
            context.instance.add_run_tags(context.run.run_id, {WORK_TAG: "catch-up"})
            streams = list(layout.streams)
        with open_step(context, names) as step:
            yield from _catch_up_and_report(step, context, layout, streams)

    return [stream, *hubs]


def describe_direction(catalog: Catalog) -> str:
    source, target, cutover = catalog.workflow.source.name, catalog.workflow.target.name, catalog.cutover
    if cutover.ending:
        doing = f"The move is {'complete' if cutover.is_completed else 'cancelled'}, so nothing is streamed."
    elif not cutover.sources:
        return f"Applies the changes of {source} to the copied tables of {target}."
    elif len(cutover.sources) < len(catalog.workflow.giving.shards):
        doing = f"Applies the changes of {source} to {target} on the shards that are not switched."
        if set(cutover.targets) - set(cutover.one_way):
            doing += f" On the others it applies those of {target} to {source} (reverse replication)."
    elif set(cutover.targets) - set(cutover.one_way):
        doing = f"Applies the changes of {target} to {source} (reverse replication)."
    else:
        doing = "It was switched without reverse replication, so nothing is streamed."
    # Without a handover that is under way, which is over long before the definitions could be loaded again.
    return f"{doing} {who_takes_writes(replace(catalog, cutover=replace(cutover, handover=None)))}"


def _freshness_policy(catalog: Catalog) -> dg.FreshnessPolicy | None:
    """It warns when the schedule should have had the stream materialized, and fails after twice as long."""
    workflow, cutover = catalog.workflow, catalog.cutover
    is_one_way = len(cutover.one_way) == len(workflow.taking.shards)
    if workflow.schedule is None or cutover.ending or is_one_way:
        return None
    late = timedelta(seconds=longest_interval(workflow.schedule)) + _FRESHNESS_GRACE
    return dg.FreshnessPolicy.time_window(fail_window=2 * late, warn_window=late)


def _catch_up_and_report(
    step: Step, context: dg.AssetExecutionContext, layout: AssetLayout, streams: list[Stream]
) -> Iterator[Event]:
    began, max_age = time.monotonic(), _SCHEDULED_LOOK_SECONDS if SCHEDULE_TAG in context.run.tags else 0
    outcomes, copies = step.run(lambda: _catch_up(step, layout, streams, max_age))
    recorded = yield from events.copy_events(step, copies)
    tables, mine = read_tables(step.move), {outcome.stream for outcome in outcomes}
    views = [view for view in flows_of(tables) if view.stream in mine]
    recorded |= yield from events.report_changes(step, tables, (p for p in partitions_of(tables) if p.stream in mine))
    sync = CheckSync(step.instance, step.names, step.move, tables)
    sync.sync_tables(recorded)
    finished = _finished_partitions(step.move.catalog(), streams, outcomes, views, time.monotonic() - began)
    yield from events.partition_events(step.names.stream, finished, context)
    sync.sync_stream(with_lag=True)
    step.conclude(outcomes)


def _catch_up(
    step: Step, layout: AssetLayout, asked: Sequence[Stream], max_age: float
) -> tuple[list[Outcome], list[Outcome]]:
    """All outcomes, and those of the copies made on the way."""
    move = step.move
    catalog = discover(move, max_age=max_age)
    catalog.check()
    move.note_launch()
    streams = {*asked, *_adopted(catalog, layout, asked)}
    outcomes, copies = step.drive(Scope(streams=streams), CaughtUp(carry_counters=True, waits=True)), []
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
    finished = {}
    for stream in streams:
        mine = by_stream[stream]
        if shown[stream] and any(o.is_done for o in mine) and not any(o.state == "blocked" for o in mine):
            skipped = {o.table: o.reason or "pending" for o in mine if not o.is_done}
            done = Counter({figure: sum(getattr(o, figure) for o in mine) for figure in FIGURES})
            finished[stream.key] = stream_metadata(catalog, shown[stream], skipped, done, seconds)
    return finished
