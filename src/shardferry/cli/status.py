"""`status`: each table on each stream."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardferry.cli.options import AnyWorkflow, AsJson, ConfigPath, open_moves
from shardferry.cli.output import print_json_by_workflow, print_table, printable
from shardferry.cli.shaping import MAX_MEMBERS, members_text
from shardferry.errors import ConfigError, ShardferryError
from shardferry.formatting import duration, shard_text, size

if TYPE_CHECKING:
    from shardferry.connectors.source import RetainedLog
    from shardferry.engine.removed_values import RemainingValues
    from shardferry.engine.status import StreamView, TableView
    from shardferry.planning.catalog import Catalog
    from shardferry.planning.move import Move
    from shardferry.state.objects import ObjectStatus

_log = logging.getLogger(__name__)
_OBJECT_KEYS = ("kind", "name", "state", "reason", "remedy")


def status(
    workflow: AnyWorkflow = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", help="Show progress, rate and time left, until Ctrl-C.")] = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print metrics for Prometheus.")] = False,
) -> None:
    """Show state, rows, lag and last error. It works while shards are down."""
    if as_json + watch + prometheus > 1:
        raise ConfigError("--json, --watch and --prometheus exclude one another", remedy="Give one of them.")
    from shardferry.planning.fence_survey import check_fences

    with open_moves(config, workflow) as moves:
        for move in moves:
            check_fences(move)
        if watch:
            from shardferry.cli.watch import watch as keep_showing

            keep_showing(lambda: _table_views(moves))
            return
        views = _table_views(moves)
        logs = {move: _held_logs(move) for move in moves}
        if prometheus:
            from shardferry.cli.metrics import metrics

            # A blocked table is a metric here, and no failure: the script that publishes them must go on.
            print(metrics(views, logs), end="")
            return
        if as_json:
            print_json_by_workflow({move.name: _as_json(move, views[move], logs[move]) for move in moves}, workflow)
        else:
            for move, tables in views.items():
                _show(move, tables, logs[move])
        disagrees = any(move.catalog().disagreement for move in moves)
    if disagrees or any(table.state == "blocked" for tables in views.values() for table in tables):
        raise typer.Exit(1)


def _table_views(moves: Sequence["Move"]) -> dict["Move", list["TableView"]]:
    from shardferry.engine.status import table_views

    return {move: [v for v in table_views(move) if v.entry.chosen or v.entry.facts.dropped] for move in moves}


def _held_logs(move: "Move") -> dict[str, "RetainedLog"]:
    from shardferry.engine.log_retention import held_logs

    answers = held_logs(move)
    for shard, answer in answers.items():
        if isinstance(answer, ShardferryError):
            _log.warning("Cannot tell how much log is held: %s", answer.at(workflow=move.name, shard=shard))
    return {shard: answer for shard, answer in answers.items() if not isinstance(answer, ShardferryError)}


def _objects(move: "Move") -> list["ObjectStatus"]:
    from shardferry.state.objects import worst_statuses

    return worst_statuses(move.store, move.name)


def _remaining_values(move: "Move") -> list["RemainingValues"]:
    from shardferry.engine.removed_values import remaining_values

    return [*remaining_values(move).values()]


def state_text(view: "StreamView | TableView") -> str:
    return f"copying {view.percent:.0f}%" if view.state == "copying" else view.state


def _as_json(move: "Move", tables: list["TableView"], logs: Mapping[str, "RetainedLog"]) -> dict[str, Any]:
    return {
        "workflow": move.name,
        "started": move.is_started,
        "fence_error": (block := move.catalog().disagreement) and block.reason,
        "held_logs": {shard: {"holder": held.holder, "bytes": held.bytes} for shard, held in logs.items()},
        "remaining_values": {
            each.table: {"columns": each.columns, "erasable_at": each.erasable_at, "message": each.sentence}
            for each in _remaining_values(move)
        },
        "objects": [{key: getattr(each, key) for key in _OBJECT_KEYS} for each in _objects(move)],
        "tables": {
            t.name: {"state": t.state, "reason": t.reason, "streams": [*map(_stream_json, t.streams)]} for t in tables
        },
    }


def _stream_json(view: "StreamView") -> dict[str, Any]:
    return {
        "source": view.stream.source,
        "target": view.stream.target,
        "state": view.state,
        "reason": view.reason,
        "percent": round(view.percent, 1),
        "rows": view.status.rows,
        "bytes": view.status.bytes,
        "position": view.status.position,
        "lag_seconds": None if view.lag is None else round(view.lag, 3),
        "behind": view.status.behind,
        "error": view.reason if view.state == "blocked" else None,
    }


def _show(move: "Move", tables: list["TableView"], logs: Mapping[str, "RetainedLog"]) -> None:
    from shardferry.cutover.readiness import notices
    from shardferry.engine.status import workflow_state_text

    ending = move.catalog().cutover.ending
    print(f"{move.name}: {workflow_state_text(move)}")
    if block := move.catalog().disagreement:
        print(printable(f"The fences disagree with the control store: {block.reason}"))
    for notice in [*notices(move.catalog()), *(each.sentence for each in _remaining_values(move))]:
        print(printable(notice))
    for shard, held in logs.items():
        state = "is lost" if held.bytes is None else f"holds {size(held.bytes)} of the source's log"
        print(printable(f"On {shard_text(shard, 'source')}, {held.holder} {state}."))
    if ending == "cancelled":
        return
    if not tables:
        print(f"No tables are known yet. `shardferry tables list {move.name}` looks at the source.")
        return
    headings = ("TABLE", "STREAM", "STATE", "COPIED", "LAG", "NOTE")
    print_table(headings, _rows(move.catalog(), tables), right=("COPIED", "LAG"))
    if objects := _objects(move):
        from shardferry.state.objects import count_by_state

        print(f"Views, routines and events: {count_by_state(objects)}.")
        for each in (each for each in objects if each.reason):
            print(printable(f"  {each.kind} {each.name} ({each.state}): {each.reason}"))


def _rows(catalog: "Catalog", tables: list["TableView"]) -> list[tuple[object, ...]]:
    """A row for each table and stream. Many members of a merged table share one, where the same holds of them."""
    alike: dict[tuple[object, ...], list[StreamView]] = defaultdict(list)
    for view in (view for table in tables for view in table.streams):
        alike[catalog.target_of(view.table).name, view.stream, view.state, view.reason].append(view)
    rows: list[tuple[object, ...]] = []
    for table in tables:
        if not table.streams:
            rows.append((table.name, None, table.state, None, None, table.reason))
        for view in table.streams:
            target = catalog.target_of(view.table).name
            group = alike[target, view.stream, view.state, view.reason]
            if len(group) <= MAX_MEMBERS:
                group, name, state = [view], table.name, state_text(view)
            elif view is group[0]:
                name, state = f"{members_text([each.table for each in group])}, into {target}", view.state
            else:
                continue
            lag = max((each.lag for each in group if each.lag is not None), default=None)
            copied = f"{sum(each.status.rows for each in group):,}"
            rows.append((name, view.stream.label, state, copied, duration(lag), view.reason))
    return rows
