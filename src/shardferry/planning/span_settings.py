"""Keep a workflow's spans in step with its config, its tables and the operator's overrides."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from shardferry.errors import SpanError
from shardferry.model.flow import Stream
from shardferry.model.workflow import SpanRule, Workflow
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.move import Move
from shardferry.sharding import KeyRange, Sharded
from shardferry.spans import Span, SpanConfig, SpanEntry
from shardferry.spans.inherit import Override, set_override, unset_override, wanted_entries
from shardferry.spans.keys import pieces, table_span, workflow_span
from shardferry.spans.shards import SpanShards
from shardferry.state import ControlStore
from shardferry.suggestions import did_you_mean

TableSpans = Sequence[tuple[KeyRange, SpanEntry[SpanConfig]]]


def span_shards(workflow: Workflow) -> SpanShards:
    return SpanShards(workflow.source, workflow.target)


def reconcile(catalog: Catalog, store: ControlStore) -> bool:
    """Make the smallest update that gives every chosen table its settings. Returns whether anything changed."""
    workflow, name, rules = catalog.workflow, catalog.workflow.name, catalog.workflow.spans
    sets_chunk_bytes = any(not (rule.table or rule.keyrange) and "chunk_bytes" in rule.settings for rule in rules)
    if (chunk_bytes := workflow.target.capabilities.chunk_bytes) and not sets_chunk_bytes:
        rules = (SpanRule(None, None, {"chunk_bytes": chunk_bytes}), *rules)
    shards = span_shards(workflow)
    deleted, upserted = store.spans.scoped(name).reconcile(
        workflow_span(name),
        lambda connection: wanted_entries(
            name, catalog.chosen, workflow.source.schemas, rules, store.span_overrides(connection, name), shards
        ),
    )
    for span in deleted:
        store.budget.forget(span)
    return bool(deleted or upserted)


def get_spans(move: Move, table: str | None = None, keyrange: KeyRange | None = None) -> list[SpanEntry[SpanConfig]]:
    """The stored entries that overlap the keyrange of one table, or of each."""
    _require_table(move.catalog(), table)
    tables = move.catalog().entries if table is None else [table]
    spans = [table_span(move.name, name, keyrange or KeyRange()) for name in tables]
    return move.store.spans.scoped(move.name).get(spans)


def set_spans(move: Move, table: str | None, keyrange: KeyRange, settings: Mapping[str, Any]) -> None:
    """Override settings for a keyrange of one table, or of all present and future ones."""
    _require_table(move.catalog(), table)
    _edit_overrides(move, lambda overrides: set_override(overrides, table, keyrange, settings))
    reconcile(move.catalog(), move.store)


def unset_spans(move: Move, table: str | None, keyrange: KeyRange, fields: Collection[str] | None) -> None:
    """Take overrides away, so that the config holds again. Without a table, every table's go too."""
    _require_table(move.catalog(), table)

    def edit(overrides: list[Override]) -> list[Override]:
        names = {None, *(override.table for override in overrides)} if table is None else {table}
        for name in names:
            overrides = unset_override(overrides, name, keyrange, fields)
        return overrides

    _edit_overrides(move, edit)
    reconcile(move.catalog(), move.store)


def update_spans(move: Move, to_delete: Sequence[Span], to_upsert: Sequence[SpanEntry[SpanConfig]]) -> None:
    """Apply a raw request to the span store. It is also kept as overrides, or `reconcile` would undo it."""
    places = {span: _place(move.catalog(), span) for span in [*to_delete, *(entry.span for entry in to_upsert)]}
    move.store.spans.scoped(move.name).update(to_delete, to_upsert)

    def edit(overrides: list[Override]) -> list[Override]:
        for span in to_delete:
            overrides = unset_override(overrides, *places[span], None)
        for entry in to_upsert:
            overrides = set_override(overrides, *places[entry.span], entry.config.to_json())
        return overrides

    _edit_overrides(move, edit)
    reconcile(move.catalog(), move.store)


def spans_by_table(store: ControlStore, workflow: str) -> dict[str, TableSpans]:
    found = defaultdict(list)
    for entry in store.spans.scoped(workflow).get([workflow_span(workflow)]):
        if place := pieces(entry.span):
            found[place.table].append((place.keyrange, entry))
    return dict(found)


def spans_touching(catalog: Catalog, spans: Mapping[str, TableSpans], spec: TableSpec, stream: Stream) -> TableSpans:
    """The table's spans that cover rows of this stream. Keyspace ids are by the target's vindex, else the source's."""
    workflow = catalog.workflow
    source = workflow.source.shard(stream.source).possible_ids
    target = workflow.target.shard(stream.target).possible_ids
    if not goes_by_row_ids(workflow, spec):
        ids = span_shards(workflow).range_for(stream)
    elif isinstance(spec.plan.target_rule, Sharded):
        ids = (
            (target.intersection(source) or target)
            if spec.plan.source_rule == spec.plan.target_rule and spec.plan.aligned
            else target
        )
    else:
        ids = source if isinstance(spec.plan.source_rule, Sharded) else KeyRange()
    return [(keyrange, entry) for keyrange, entry in spans.get(spec.name, ()) if keyrange.intersects(ids)]


def goes_by_row_ids(workflow: Workflow, spec: TableSpec) -> bool:
    """Whether a span holds the rows whose keyspace ids are in it. Otherwise it holds all of each stream it touches."""
    if workflow.target.has_buckets:
        return False
    return isinstance(spec.plan.target_rule, Sharded) or not workflow.source.has_buckets


def strictest(spans: TableSpans) -> SpanConfig:
    """The settings of a stream that touches all these spans."""
    return strictest_of([entry.config for _, entry in spans] or [SpanConfig()])


def strictest_of(configs: list[SpanConfig]) -> SpanConfig:
    if len(configs) == 1:
        return configs[0]

    def least(field: str) -> Any:
        return min((value for config in configs if (value := getattr(config, field)) is not None), default=None)

    limits = ("max_rows_per_second", "chunk_bytes", "max_replica_lag_seconds", "max_threads_running")
    return SpanConfig(
        paused=any(config.paused for config in configs),
        priority=max(config.priority for config in configs),
        **{field: least(field) for field in limits},
    )


def pause_reason(spans: TableSpans) -> str | None:
    paused = [str(entry.span) for _, entry in spans if entry.config.paused]
    return f"paused by span {', '.join(paused)}" if paused else None


def _edit_overrides(move: Move, edit: Callable[[list[Override]], list[Override]]) -> None:
    """Overrides that no longer fit the keyspace go first, or they would cut the new one into parts that do not."""
    fits = span_shards(move.workflow).fits
    move.store.edit_span_overrides(move.name, lambda stored: edit([each for each in stored if fits(each.keyrange)]))


def _require_table(catalog: Catalog, table: str | None) -> None:
    if table is not None and table not in catalog.entries:
        remedy = did_you_mean(table, catalog.entries) or "See `shardferry tables list`."
        raise SpanError(f"the source has no table {table}", remedy=remedy, workflow=catalog.workflow.name)


def _place(catalog: Catalog, span: Span) -> tuple[str, KeyRange]:
    workflow, place = catalog.workflow.name, pieces(span)
    if place is None or place.workflow != workflow:
        raise SpanError(f"{span} does not lie in one table of this workflow", workflow=workflow)
    _require_table(catalog, place.table)
    if not catalog.entries[place.table].chosen:
        raise SpanError(f"{span} lies in a table that is not replicated", workflow=workflow)
    return place.table, place.keyrange
