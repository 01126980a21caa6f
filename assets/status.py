"""The status asset: a whole workflow on one page, as `shardferry status` shows it, and whether it can be switched."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import dagster as dg

from shardferry.assets.check_results import partly_switched, why_idle
from shardferry.assets.events import Metadata
from shardferry.assets.names import Names
from shardferry.assets.table_definition import kinds_of
from shardferry.assets.targets import Tables, TargetView, count_states
from shardferry.assets.text import clipped, markdown, with_jobs
from shardferry.config import Workflow
from shardferry.cutover.readiness import can_switch, hook_note, lasting_fence, missing_for_switch, who_takes_writes
from shardferry.engine.removed_values import remaining_values
from shardferry.engine.status import BY_URGENCY, StreamView, TableView, workflow_state_text
from shardferry.formatting import duration, plural, rough_duration, shard_cell
from shardferry.model.flow import Stream
from shardferry.model.schema import OWN_PREFIX
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.move import Move
from shardferry.state.objects import ObjectStatus, count_by_state, worst_statuses
from shardferry.verify import stored_verdicts

# These bound an event's size, whatever the number of tables and shards.
_MAX_TABLES = 50
_MAX_GRID_SOURCES, _MAX_GRID_TARGETS, _MAX_SENTENCES, _MAX_TEXT = 32, 8, 8, 400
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


def most_urgent(tables: Iterable[TargetView], differing: Collection[str] = ()) -> list[TargetView]:
    """The rows that the asset lists: by state, and within one state those that have a note or a filter first.

    The members of a merged table share a row as far as the same holds for them.
    """
    rows: list[tuple[tuple[int, bool, bool, bool], TargetView]] = []
    for table in tables:
        alike = defaultdict(list)
        for each in (*table.members, *table.left_out):
            alike[each.state, each.name in differing, each.note, _filter_text(each.entry.spec)].append(each)
        for (state, differs, note, filters), members in alike.items():
            rows.append(((BY_URGENCY.index(state), not differs, not note, not filters), table.only(members)))
    return [row for _, row in sorted(rows, key=lambda each: each[0])[:_MAX_TABLES]]


def status_of(move: Move, names: Names, by_target: Tables, seconds_left: Mapping[str, float]) -> Status:
    """`seconds_left` has an estimate for some of the target tables that are being copied."""
    catalog, targets = move.catalog(fresh=False), [t for t in by_target.values() if _is_listed(move.workflow, t)]
    tables = [view for target in targets for view in (*target.members, *target.left_out)]
    verdicts = stored_verdicts(move, tables)
    differing = {name for name, each in verdicts.items() if any(verdict.differs for verdict in each.values())}
    listed = most_urgent(targets, differing)
    facts: Metadata = {
        "workflow": workflow_state_text(move),
        "writes": with_jobs(who_takes_writes(catalog), names),
        **_readiness(move, names, tables),
        "summary": _counts(tables) or "No tables are known yet.",
    }
    if merged := [line for target in targets if target.is_merged for line in _merge_lines(target)]:
        facts["merged_tables"] = _joined(merged, names)
    if note := hook_note(catalog):
        facts["route_hook"] = with_jobs(note, names)
    if remaining := [each.sentence for each in remaining_values(move).values()]:
        facts["remaining_values"] = _joined(remaining, names)
    if objects := worst_statuses(move.store, move.name):
        facts["views_routines_events"] = count_by_state(objects)
    rows = [_table_row(table, names, seconds_left.get(table.name), differing) for table in listed]
    metadata = facts | {"tables": _table(rows)} if rows else dict(facts)
    shown = {member.name for table in listed for member in table.members}
    if rest := _counts([table for table in tables if table.name not in shown]):
        metadata["more_tables"] = f"{rest}. `shardferry status {move.name}` lists them all."
    if notes := [_object_row(each) for each in objects if each.reason][:_MAX_TABLES]:
        metadata["object_notes"] = _table(notes)
    if catalog.streams:
        metadata["shard_pairs"] = _table(_grid(move.workflow, tables))
    if lags := [lag for table in tables if (lag := table.lag) is not None]:
        metadata["lag_seconds"] = round(max(lags), 3)
    metadata["rows"] = sum(table.rows for table in tables)
    return Status(metadata, [facts, [[row[column] for column in ("table", "state", "filter")] for row in rows]])


def _is_listed(workflow: Workflow, table: TargetView) -> bool:
    is_object = workflow.moves_objects and all(member.entry.facts.is_object for member in table.members)
    return not is_object and not table.name.startswith(OWN_PREFIX)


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
        return {"ready_to_switch": False, "missing_for_switch": _joined(missing, names)}
    step = "Run `shardferry switch`. A dry run of it also checks the servers."
    if any((table.lag or 0) > _NOTABLE_LAG_SECONDS for table in tables):
        step += " The target is behind, which the switch must first make up."
    if staying := _staying(catalog):
        step += f" {staying.capitalize()} stay behind, so it needs --leave-behind."
    if any(status.warning for status in worst_statuses(move.store, move.name)):
        step += " First see object_notes: not every view, routine and event will work on the target."
    return {"ready_to_switch": True, "next_step": with_jobs(step, names)}


def _merge_lines(table: TargetView) -> list[str]:
    """Dagster makes the notes' column narrow, so one held member's row would push the others' out of sight."""
    counts = f"{table.name} merges {_counts(table.members)}"
    return [counts, *(f"{member.name} is {member.state}: {member.reason}" for member in table.held[:1])]


def _joined(sentences: Sequence[str], names: Names) -> str:
    lines = [clipped(with_jobs(line, names), _MAX_TEXT) for line in sentences[:_MAX_SENTENCES]]
    if len(sentences) > len(lines):
        lines.append(f"And {len(sentences) - len(lines):,} more")
    return " ".join(f"{line.rstrip('.')}." for line in lines)


def _staying(catalog: Catalog) -> str:
    """What a switch would leave on the source. A computed column with a name of its own leaves nothing."""
    entries = [catalog.entries[name] for name in catalog.planned]
    kinds = {
        "filtered rows": any(spec.conditions for spec in catalog.planned.values()),
        "excluded columns": any(entry.excluded_columns for entry in entries),
        "the original values of replaced columns": any(entry.replaced_columns for entry in entries),
    }
    return " and ".join(kind for kind, is_any in kinds.items() if is_any)


def _counts(tables: Collection[TableView]) -> str:
    return f"{plural(len(tables), 'table')}: {count_states(tables)}" if tables else ""


def _table_row(table: TargetView, names: Names, seconds_left: float | None, differing: Collection[str]) -> _Row:
    first = table.members[0]
    # A switched stream's reason is the same for all tables, and `writes` gives it.
    reason = replace(first, streams=tuple(v for v in first.streams if v.state != "switched") or first.streams).note
    notes = [
        "" if table.state == "switched" else reason,
        partly_switched(table),
        "its rows differ" if first.name in differing else "",
        f"about {rough_duration(seconds_left)} left" if seconds_left is not None and table.state == "copying" else "",
    ]
    return {
        "table": _label(table),
        "state": table.state,
        "percent": None if table.percent is None else round(table.percent),
        "rows": table.rows if table.flows else None,
        "lag": duration(table.lag).replace(" ", "\N{NO-BREAK SPACE}"),
        "filter": clipped(_filter_text(first.entry.spec), _MAX_TEXT),
        "note": clipped(with_jobs("; ".join(filter(None, notes)), names), _MAX_TEXT),
    }


def _label(table: TargetView) -> str:
    """As in `users`, `users → people` or `orders_00 and 63 more → orders`."""
    first, others = table.members[0], len(table.members) - 1
    sources = f"{first.name} and {others:,} more" if others else first.name
    return sources if sources == table.name or not first.entry.chosen else f"{sources} → {table.name}"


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
