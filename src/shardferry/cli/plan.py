"""`plan`: the rules and streams of each table, the pruned pairs, and the reason."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import typer

from shardferry.cli.options import AnyWorkflow, AsJson, ConfigPath, open_moves
from shardferry.cli.output import print_json_by_workflow, print_table, printable
from shardferry.cli.shaping import computed_notes, members_text, merged_json, table_json
from shardferry.errors import ServerError
from shardferry.formatting import plural, shard_cell
from shardferry.model.findings import Finding

if TYPE_CHECKING:
    from shardferry.config import Workflow
    from shardferry.planning.catalog import Catalog, Entry, FilterInForce
    from shardferry.planning.move import Move
    from shardferry.planning.streams import TablePlan

_WIDEST_GRID = 16
_MAX_NAMES = 12
_MAX_ROWS = 32
_MAX_SHARD_NAMES = 4


def plan(workflow: AnyWorkflow = None, config: ConfigPath = None, as_json: AsJson = False) -> None:
    """Show each table's rules, which shard pairs carry it, which are pruned, and why. It moves nothing."""
    from shardferry.planning.discovery import discover

    with open_moves(config, workflow) as moves:
        catalogs = [discover(move) for move in moves]
        for catalog in catalogs:
            catalog.check()
        warnings = {move.name: _warnings(move, catalog) for move, catalog in zip(moves, catalogs)}
    if as_json:
        print_json_by_workflow(
            {each.workflow.name: _as_json(each, warnings[each.workflow.name]) for each in catalogs}, workflow
        )
    else:
        for catalog in catalogs:
            _show(catalog)
            _show_warnings(warnings[catalog.workflow.name])
    if any(entry.blocked for catalog in catalogs for entry in catalog.entries.values()):
        raise typer.Exit(1)


def _as_json(catalog: "Catalog", warnings: list[Finding]) -> dict[str, Any]:
    return {
        "workflow": catalog.workflow.name,
        "tables": {name: _table_json(catalog, entry) for name, entry in catalog.entries.items() if entry.chosen},
        "merged_tables": merged_json(catalog),
        "not_replicated": {name: entry.reason for name, entry in catalog.entries.items() if not entry.chosen},
        "warnings": [{"table": w.table, "cause": w.cause, "remedy": w.remedy} for w in warnings],
    }


def _warnings(move: "Move", catalog: "Catalog") -> list[Finding]:
    """What changes or stays behind."""
    from shardferry.planning.object_findings import object_findings
    from shardferry.planning.split_changes import split_changes

    warnings = split_changes(catalog)
    try:
        warnings += object_findings(move, catalog)
    except ServerError as error:
        warnings.append(
            Finding("warning", f"not all views, routines and events were read: {error.cause}", error.remedy)
        )
    return warnings


def _table_json(catalog: "Catalog", entry: "Entry") -> dict[str, Any]:
    from shardferry.planning.rule_text import rule_json

    spec = entry.spec
    return {
        "source_rule": rule_json(spec.plan.source_rule) if spec else None,
        "target_rule": rule_json(spec.plan.target_rule) if spec else None,
        "streams": [{"source": s.source, "target": s.target} for s in spec.plan.streams] if spec else [],
        "pruned": spec.plan.pruned if spec else 0,
        "reason": spec.plan.reason if spec else entry.blocked,
        "blocked": entry.blocked,
        "row_filter": _filter_json(spec.row_filter) if spec else None,
        "initial_snapshot_filter": _filter_json(spec.initial_filter) if spec else None,
        "excluded_columns": entry.excluded_columns,
        **table_json(catalog, entry),
    }


def _filter_json(found: "FilterInForce") -> dict[str, str | None] | None:
    return {"sql": str(found) or None, "origin": found.origin} if _is_shown(found) else None


def _is_shown(found: "FilterInForce") -> bool:
    """Whether there is a filter, or a run has overridden the config's."""
    return bool(found.conditions) or found.origin != "config"


def _show(catalog: "Catalog") -> None:
    workflow = catalog.workflow
    sides = (f"{side.name} ({plural(len(side.shards), 'shard')})" for side in (workflow.source, workflow.target))
    print(f"{workflow.name}: {' -> '.join(sides)}")
    _show_tables(catalog)
    if notes := _note_rows(catalog):
        print()
        print_table(("TABLE", "SETTING", ""), notes)
    tables = (entry for entry in catalog.entries.values() if not (entry.facts.is_object and workflow.moves_objects))
    if workflow.moves_objects and any(entry.facts.is_object for entry in catalog.entries.values()):
        moved = "Views, routines, events and triggers are moved too, apart from any that a warning names."
        compared = "Views, routines and events are compared with the target's, and a warning names any that differ."
        print(f"\n{moved if workflow.filled_shards else compared}")
    if left_out := sum(not entry.chosen for entry in tables):
        print(f"\n{plural(left_out, 'table')} not replicated: `shardferry tables list {workflow.name}` says why.")


def _show_tables(catalog: "Catalog") -> None:
    """Tables with the same rules share a paragraph, and paragraphs with the same streams share a grid."""
    from shardferry.planning.rule_text import rule_texts

    alike = defaultdict(list)
    for spec in catalog.planned.values():
        alike[id(spec.plan.streams), spec.plan.reason, rule_texts(catalog.workflow, spec.plan)].append(spec)
    drawn_for: dict[int, str] = {}
    for (grid, reason, (source_rule, target_rule)), specs in alike.items():
        table_plan, names = specs[0].plan, _table_names(catalog, [spec.name for spec in specs])
        more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
        print(f"\n{printable(', '.join(names[:_MAX_NAMES]))}{more}")
        print(f"source rule: {printable(source_rule)}\ntarget rule: {printable(target_rule)}")
        print(f"{plural(len(table_plan.streams), 'stream')}, {table_plan.pruned:,} pruned: {printable(reason)}")
        if drawn_for.setdefault(grid, names[0]) == names[0]:
            _show_grid(catalog.workflow, table_plan)
        else:
            print(f"The streams are those of {printable(drawn_for[grid])}, above.")


def _table_names(catalog: "Catalog", tables: Sequence[str]) -> list[str]:
    """One for each target table, as in `users`, `people (from users)` or `orders (from orders_00 and 63 more)`."""
    members = defaultdict(list)
    for table in tables:
        members[catalog.target_of(table).name].append(table)
    return [name if each == [name] else f"{name} (from {members_text(each)})" for name, each in members.items()]


def _show_warnings(warnings: list[Finding]) -> None:
    from shardferry.planning.split_changes import causes_by_remedy

    for remedy, causes in causes_by_remedy(warnings).items():
        print("", *(printable(f"warning: {cause}") for cause in causes), sep="\n")
        if remedy:
            print(printable(f"  {remedy}"))


def _show_grid(workflow: "Workflow", table_plan: "TablePlan") -> None:
    targets = [shard.name for shard in workflow.target.shards]
    fed = {shard.name: table_plan.targets_of(shard.name) for shard in workflow.source.shards}
    if len(targets) <= _WIDEST_GRID and len(fed) <= _MAX_ROWS:
        rows = [
            (shard_cell(source, "source"), *("#" if target in names else "." for target in targets))
            for source, names in fed.items()
        ]
        print_table(("source \\ target", *(shard_cell(name, "target") for name in targets)), rows)
    else:
        _show_list(fed, targets)


def _show_list(fed: Mapping[str, Sequence[str]], targets: Sequence[str]) -> None:
    """In place of a grid that would be too large. Neighbouring sources with the same targets share a row."""
    source_places, target_places = ({name: place for place, name in enumerate(side)} for side in (fed, targets))
    groups = [[*sources] for _, sources in groupby(fed, fed.__getitem__)]
    rows = [
        (_shard_list(group, source_places, "source"), _shard_list(fed[group[0]], target_places, "target"))
        for group in groups[:_MAX_ROWS]
    ]
    print_table(("source", "targets"), rows)
    if more := sum(map(len, groups[_MAX_ROWS:])):
        print(f"and {plural(more, 'more source shard')}: --json lists every stream.")


def _shard_list(names: Sequence[str], places: Mapping[str, int], side: str) -> str:
    """`first ... last` stands only for shards that are consecutive in their keyspace."""
    if len(names) <= _MAX_SHARD_NAMES:
        return ", ".join(shard_cell(name, side) for name in names)
    if places[names[-1]] - places[names[0]] == len(names) - 1:
        return f"{names[0]} ... {names[-1]} ({len(names):,})"
    return f"{', '.join(names[:_MAX_SHARD_NAMES])} and {len(names) - _MAX_SHARD_NAMES:,} more"


def _note_rows(catalog: "Catalog") -> list[tuple[str, str, str]]:
    """The members of a merged table share a row where they have the same note."""
    tables = defaultdict(list)
    for name, entry in catalog.entries.items():
        for title, text in _notes(entry):
            tables[catalog.target_of(name).name, title, text].append(name)
    return [(members_text(names), title, text) for (_, title, text), names in tables.items()]


def _notes(entry: "Entry") -> list[tuple[str, str]]:
    notes = [("blocked", entry.blocked)] if entry.blocked else []
    if spec := entry.spec:
        for title, found in (("row filter", spec.row_filter), ("initial filter", spec.initial_filter)):
            if _is_shown(found):
                notes.append((f"{title}, from {found.origin}", str(found) or "none"))
    if excluded := entry.excluded_columns:
        notes.append(("excluded columns", ", ".join(excluded)))
    return notes + computed_notes(entry)
