"""The status asset: a whole workflow on one page, as `shardferry status` shows it, and whether it can be switched."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import dagster as dg

from shardferry.assets.check_results import partly_switched, why_idle
from shardferry.assets.events import Metadata
from shardferry.assets.names import Names
from shardferry.assets.snapshot import kinds_of
from shardferry.assets.text import clipped, markdown, with_jobs
from shardferry.config import Workflow
from shardferry.cutover.readiness import can_switch, hook_note, lasting_fence, missing_for_switch, who_takes_writes
from shardferry.engine.status import BY_URGENCY, StreamView, TableView, workflow_state_text
from shardferry.formatting import duration, plural, rough_duration, shard_cell
from shardferry.model.flow import Stream
from shardferry.model.schema import OWN_PREFIX
from shardferry.planning.catalog import TableSpec
from shardferry.planning.move import Move
from shardferry.state.objects import ObjectStatus, count_by_state, worst_statuses
from shardferry.verify import stored_verdicts

# These bound an event's size, whatever the number of tables and shards.
_MAX_TABLES = 50
_MAX_GRID_SOURCES, _MAX_GRID_TARGETS, _MAX_MISSING, _MAX_TEXT = 32, 8, 8, 400
_NOTABLE_LAG_SECONDS = 30
_Row = dict[str, str | int | float | bool | None]


def status_spec(names: Names, workflow: Workflow) -> dg.AssetSpec:
    description = (
        f"How {workflow.name} stands, from {workflow.source.name} to {workflow.target.name}. "
        f"The sensor {names.status_sensor} keeps it current, also while nothing runs."
    )
    if not workflow.target.capabilities.feeds_assets:
        description += (
            " Its rows are those that were copied: later inserts and deletes count only in a table without a key."
        )
    return names.spec("status", description=markdown(description), kinds=kinds_of(workflow))


@dataclass(frozen=True)
class Status:
    """What the status asset shows at one moment."""

    metadata: Metadata
    # Everything but the figures. A change of it must be shown at once.
    states: object


def most_urgent(tables: Iterable[TableView], differing: Collection[str] = ()) -> list[TableView]:
    """The tables that the asset lists: by state, and within one state those that have a note or a filter first."""

    def rank(table: TableView) -> tuple[int, bool, bool, bool]:
        has_filter = bool(_filter_text(table.entry.spec))
        return BY_URGENCY.index(table.state), table.name not in differing, not table.note, not has_filter

    return sorted(tables, key=rank)[:_MAX_TABLES]


def status_of(move: Move, names: Names, tables: Sequence[TableView], seconds_left: Mapping[str, float]) -> Status:
    """`seconds_left` has an estimate for some of the tables that are being copied."""
    catalog, tables = move.catalog(fresh=False), [table for table in tables if not table.name.startswith(OWN_PREFIX)]
    if move.workflow.moves_objects:
        tables = [table for table in tables if not table.entry.facts.is_object]
    verdicts = stored_verdicts(move, tables)
    differing = {name for name, each in verdicts.items() if any(verdict.differs for verdict in each.values())}
    listed = most_urgent(tables, differing)
    facts: Metadata = {
        "workflow": workflow_state_text(move),
        "writes": with_jobs(who_takes_writes(catalog), names),
        **_readiness(move, names, tables),
        "summary": _counts(tables) or "No tables are known yet.",
    }
    if note := hook_note(catalog):
        facts["route_hook"] = with_jobs(note, names)
    if objects := worst_statuses(move.store, move.name):
        facts["views_routines_events"] = count_by_state(objects)
    rows = [_table_row(table, names, seconds_left.get(table.name), differs=table.name in differing) for table in listed]
    metadata = facts | {"tables": _table(rows)} if rows else dict(facts)
    if len(tables) > len(listed):
        shown = {table.name for table in listed}
        rest = _counts([table for table in tables if table.name not in shown])
        metadata["more_tables"] = f"{rest}. `shardferry status {move.name}` lists them all."
    if notes := [_object_row(each) for each in objects if each.reason][:_MAX_TABLES]:
        metadata["object_notes"] = _table(notes)
    if catalog.streams:
        metadata["shard_pairs"] = _table(_grid(move.workflow, tables))
    if lags := [lag for table in tables if (lag := table.lag) is not None]:
        metadata["lag_seconds"] = round(max(lags), 3)
    metadata["rows"] = sum(table.rows for table in tables)
    return Status(metadata, [facts, [[row[column] for column in ("table", "state", "filter")] for row in rows]])


def _readiness(move: Move, names: Names, tables: Sequence[TableView]) -> Metadata:
    if not can_switch(move.workflow):
        return {}
    catalog, missing = move.catalog(fresh=False), missing_for_switch(move, tables)
    if missing is None:
        why = why_idle(move) if catalog.cutover.ending else "To end the move, run `shardferry complete`."
        if catalog.cutover.ending == "completed":
            rest = lasting_fence(catalog.workflow, catalog.cutover) or "Take the workflow out of the config."
            why = f"The move is complete. {rest}"
        return {"ready_to_switch": False, "next_step": with_jobs(why or "", names)}
    if missing and not move.is_started and any(view.is_pending for table in tables for view in table.streams):
        missing.insert(0, why_idle(move) or "")
    if missing:
        lines = [clipped(with_jobs(line, names), _MAX_TEXT) for line in missing[:_MAX_MISSING]]
        if len(missing) > len(lines):
            lines.append(f"And {len(missing) - len(lines):,} more")
        return {"ready_to_switch": False, "missing_for_switch": " ".join(f"{line.rstrip('.')}." for line in lines)}
    step = "Run `shardferry switch`. A dry run of it also checks the servers."
    if any((table.lag or 0) > _NOTABLE_LAG_SECONDS for table in tables):
        step += " The target is behind, which the switch must first make up."
    if any(spec.conditions or spec.excluded for spec in catalog.planned.values()):
        step += " Filtered rows or excluded columns stay behind, so it needs --leave-behind."
    if any(status.warning for status in worst_statuses(move.store, move.name)):
        step += " First see object_notes: not every view, routine and event will work on the target."
    return {"ready_to_switch": True, "next_step": with_jobs(step, names)}


def _counts(tables: Collection[TableView]) -> str:
    counts = Counter(table.state for table in tables)
    states = ", ".join(f"{counts[state]:,} {state}" for state in BY_URGENCY if counts[state])
    return states and f"{plural(len(tables), 'table')}: {states}"


def _table_row(table: TableView, names: Names, seconds_left: float | None, *, differs: bool) -> _Row:
    # A switched stream's reason is the same for all tables, and `writes` gives it.
    reason = replace(table, streams=tuple(v for v in table.streams if v.state != "switched") or table.streams).note
    notes = [
        "" if table.state == "switched" else reason,
        partly_switched(table),
        "its rows differ" if differs else "",
        "" if seconds_left is None else f"about {rough_duration(seconds_left)} left",
    ]
    return {
        "table": table.name,
        "state": table.state,
        "percent": None if table.percent is None else round(table.percent),
        "rows": table.rows if table.streams else None,
        "lag": duration(table.lag).replace(" ", "\N{NO-BREAK SPACE}"),
        "filter": clipped(_filter_text(table.entry.spec), _MAX_TEXT),
        "note": clipped(with_jobs("; ".join(filter(None, notes)), names), _MAX_TEXT),
    }


def _object_row(status: ObjectStatus) -> _Row:
    note = f"{status.reason}. {status.remedy or ''}".rstrip()
    return {"object": f"{status.kind} {status.name}", "state": status.state, "note": clipped(note, _MAX_TEXT)}


def _filter_text(spec: TableSpec | None) -> str:
    if spec is None:
        return ""
    parts = []
    for label, in_force in zip(("", "copy only: "), spec.filters.values()):
        if in_force.is_override:
            parts.append(f"{label}{str(in_force) or 'none'} (from {in_force.origin})")
        elif in_force.conditions:
            parts.append(f"{label}{in_force}")
    return "; ".join(parts)


def _grid(workflow: Workflow, tables: Iterable[TableView]) -> list[_Row]:
    """A row for each source shard. With few target shards it has a column for each, and otherwise counts them."""
    flows = defaultdict(list)
    for view in (view for table in tables for view in table.streams):
        flows[view.stream].append(view)
    targets, rows = [shard.name for shard in workflow.target.shards], []
    for source in (shard.name for shard in workflow.source.shards):
        pairs = {target: flows.get(Stream(source, target), []) for target in targets}
        states = Counter(_state(views) for views in pairs.values())
        row: _Row = {"source shard": shard_cell(source, "source")}
        if len(targets) <= _MAX_GRID_TARGETS:
            row |= {f"to {shard_cell(target, 'target')}": _cell(views) for target, views in pairs.items()}
        else:
            row["target shards"] = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        rows.append((min(map(_urgency, states)), row))
    if len(rows) <= _MAX_GRID_SOURCES:
        return [row for _, row in rows]
    kept = [row for _, row in sorted(rows, key=lambda each: each[0])[:_MAX_GRID_SOURCES]]
    return [*kept, {"source shard": f"and {len(rows) - len(kept):,} more, none in a worse state"}]


def _urgency(state: str) -> int:
    return BY_URGENCY.index(state) if state in BY_URGENCY else len(BY_URGENCY)


def _state(views: Sequence[StreamView]) -> str:
    return min((str(view.state) for view in views), key=_urgency, default="pruned")


def _cell(views: Sequence[StreamView]) -> str:
    if (state := _state(views)) != "copying":
        return state
    copying = [view.percent for view in views if view.is_pending]
    return f"copying {sum(copying) / len(copying):.0f}%"


def _table(rows: Sequence[_Row]) -> dg.TableMetadataValue:
    columns = [dg.TableColumn(name, "int" if name in ("percent", "rows") else "string") for name in rows[0]]
    records = [dg.TableRecord({column.name: row.get(column.name) for column in columns}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema(columns))
