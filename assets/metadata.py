"""What the UI shows of each asset and each partition."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import dagster as dg
import pyarrow as pa

from shardferry.config import Workflow
from shardferry.connectors.registry import conversion_for
from shardferry.engine.report import Outcome
from shardferry.engine.status import StreamView
from shardferry.planning.catalog import Catalog, TableSpec

Metadata = dict[str, Any]

_DELTA_NAMES = {
    pa.int8(): "byte",
    pa.int16(): "short",
    pa.int32(): "integer",
    pa.int64(): "long",
    pa.date32(): "date",
}


def kinds_of(workflow: Workflow) -> set[str]:
    """The asset kinds, which choose the icons that Dagster shows: those of the target."""
    return set(workflow.target.capabilities.icons or [workflow.target.kind])


def markdown(text: str) -> str:
    """Escape text so that Dagster shows it literally. Markdown lets a backslash escape any ASCII punctuation."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(text.split()))


def table_description(catalog: Catalog, spec: TableSpec) -> str:
    workflow, plan = catalog.workflow, spec.plan
    return markdown(
        f"The snapshot of {spec.name}, from {workflow.source.name} to {workflow.target.name}. "
        f"Of {len(plan.streams) + plan.pruned:,} shard pairs, {plan.pruned:,} are pruned: {plan.reason}."
    )


def table_metadata(catalog: Catalog, spec: TableSpec) -> Metadata:
    kept = [column for column in catalog.entries[spec.name].facts.columns if column.name.lower() not in spec.excluded]
    if conversion := conversion_for(catalog.workflow):
        columns = [dg.TableColumn(column.name, _delta_name(conversion.arrow_type(column))) for column in kept]
        columns.append(dg.TableColumn("_source_shard", "string", "The source shard that has the row."))
    else:
        columns = [
            dg.TableColumn(column.name, column.type, constraints=dg.TableColumnConstraints(nullable=column.nullable))
            for column in kept
        ]
    return {
        "dagster/column_schema": dg.TableSchema(columns),
        "dagster/table_name": f"{catalog.workflow.target.name}.{spec.name}",
        "streams": len(spec.plan.streams),
        "pruned": spec.plan.pruned,
        "reason": spec.plan.reason,
    }


def snapshot_metadata(catalog: Catalog, view: StreamView, outcome: Outcome | None) -> Metadata:
    """`rows` and `bytes` are the whole copy's. `outcome` is None for a copy that no Dagster run made."""
    spec, status = catalog.planned[view.table], view.status
    metadata: Metadata = {"rows": status.rows, "bytes": status.bytes}
    if catalog.workflow.target.capabilities.feeds_assets:
        metadata["nulled"] = status.nulled
    if outcome:
        metadata |= {"rows_in_this_run": outcome.rows, "rows_per_second": _rate(outcome.rows, outcome.seconds)}
    metadata |= _position_and_lag([view]) | {"span_settings": dg.MetadataValue.json(view.settings.to_json())}
    filters = {"row_filter": spec.row_filter, "initial_snapshot_filter": spec.initial_filter}
    return metadata | {name: f"{f} (from {f.origin})" for name, f in filters.items() if f.conditions}


def change_metadata(view: StreamView) -> Metadata:
    changed_at = dg.MetadataValue.timestamp(float(view.status.changed_at or 0))
    return {"changed_at": changed_at, "nulled": view.status.nulled, **_position_and_lag([view])}


def stream_metadata(outcomes: Sequence[Outcome], views: Sequence[StreamView], seconds: float) -> Metadata:
    """For one stream. The figures are this run's, and the position and lag those of the table furthest behind."""
    rows, done = sum(o.rows for o in outcomes), {o.table for o in outcomes if o.is_done}
    [(usual, _)] = Counter(view.settings for view in views).most_common(1)
    metadata: Metadata = {
        "rows": rows,
        "bytes": sum(o.bytes for o in outcomes),
        "rows_per_second": _rate(rows, seconds),
        "tables": len(done),
        **_position_and_lag([view for view in views if view.table in done]),
        "span_settings": dg.MetadataValue.json(usual.to_json()),
    }
    exceptions: dict[str, dict[str, Any]] = {
        "other_span_settings": {view.table: view.settings.to_json() for view in views if view.settings != usual},
        "skipped_tables": {o.table: o.reason or "pending" for o in outcomes if not o.is_done},
    }
    return metadata | {name: dg.MetadataValue.json(tables) for name, tables in exceptions.items() if tables}


def _position_and_lag(views: Sequence[StreamView]) -> Metadata:
    last = max((view for view in views if view.lag is not None), key=lambda view: view.lag or 0, default=None)
    if last is None:
        return {}
    return {"position": last.status.position or "", "lag_seconds": round(last.lag or 0.0, 3)}


def _delta_name(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "timestamp" if kind.tz else "timestamp_ntz"
    return _DELTA_NAMES.get(kind, str(kind))


def _rate(rows: int, seconds: float) -> float:
    return round(rows / seconds, 1) if seconds > 0 else 0.0
