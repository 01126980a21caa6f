"""`status`: each table on each stream, as text, as JSON, as Prometheus metrics, or refreshed with `--watch`."""

import logging
import shutil
import sys
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args

import typer

from shardferry.cli.dev import interrupted_by_signals
from shardferry.cli.options import AnyWorkflow, AsJson, ConfigPath, open_moves
from shardferry.cli.output import duration, plural, print_json_by_workflow, print_table, printable, size
from shardferry.errors import ConfigError, ShardferryError

if TYPE_CHECKING:
    from shardferry.connectors.source import RetainedLog
    from shardferry.engine.status import StreamView, TableView
    from shardferry.planning.move import Move

_log = logging.getLogger(__name__)
_REFRESH_SECONDS = 1.0
# Long enough to hold several chunks of a slow copy.
_RATE_WINDOW_SECONDS = 30.0
_WATCH_HEADER = ("WORKFLOW", "TABLE", "STATE", "DONE", "COPIED", "ROWS/S", "LEFT", "LAG", "NOTE")
_STATE_ORDER = {"blocked": 0, "copying": 1, "indexing": 2, "paused": 3, "waiting": 4}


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
            _watch(moves)
            return
        views = _table_views(moves)
        logs = {move: _held_logs(move) for move in moves}
        if prometheus:
            # A blocked table is a metric here, and no failure: the script that publishes them must go on.
            print(_metrics(views, logs), end="")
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


def state_text(view: "StreamView | TableView") -> str:
    return f"copying {view.percent:.0f}%" if view.state == "copying" else view.state


def _as_json(move: "Move", tables: list["TableView"], logs: Mapping[str, "RetainedLog"]) -> dict[str, Any]:
    return {
        "workflow": move.name,
        "started": move.is_started,
        "fence_error": (block := move.catalog().disagreement) and block.reason,
        "held_logs": {shard: {"holder": held.holder, "bytes": held.bytes} for shard, held in logs.items()},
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
    ending = move.catalog().cutover.ending
    print(f"{move.name}: {ending or ('started' if move.is_started else 'not started')}")
    if block := move.catalog().disagreement:
        print(printable(f"The fences disagree with the control store: {block.reason}"))
    for shard, held in logs.items():
        state = "is lost" if held.bytes is None else f"holds {size(held.bytes)} of the source's log"
        print(printable(f"Shard {shard}: {held.holder} {state}."))
    if ending == "cancelled":
        return
    if not tables:
        print(f"No tables are known yet. `shardferry tables list {move.name}` looks at the source.")
        return
    rows: list[tuple[object, ...]] = []
    for table in tables:
        for view in table.streams:
            copied = f"{view.status.rows:,}"
            rows.append((table.name, view.stream.key, state_text(view), copied, duration(view.lag), view.reason))
        if not table.streams:
            rows.append((table.name, None, table.state, None, None, table.reason))
    print_table(("TABLE", "STREAM", "STATE", "COPIED", "LAG", "NOTE"), rows, right=("COPIED", "LAG"))


def _metrics(views: Mapping["Move", list["TableView"]], logs: Mapping["Move", Mapping[str, "RetainedLog"]]) -> str:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    from shardferry.engine.lifecycle import State

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, ["workflow", *labels], namespace="shardferry", registry=registry)

    by_stream = "table", "source", "target"
    started = gauge("workflow_started", "1 if the schedule and the sensor may work on it.")
    states = gauge("tables", "Tables in each state.", "state")
    blocked = gauge("table_blocked", "1 if the table is blocked.", "table")
    rows = gauge("copied_rows", "Rows of the present copy.", *by_stream)
    size = gauge("copied_bytes", "Bytes of the present copy.", *by_stream)
    ratio = gauge("copied_ratio", "How much of the copy is done, from 0 to 1.", *by_stream)
    lag = gauge("lag_seconds", "Age of the source's instant that the target is known to have reached.", *by_stream)
    held_bytes = gauge("held_log_bytes", "Log that a source shard holds for the workflow.", "source")
    for move, tables in views.items():
        for shard, held in logs[move].items():
            if held.bytes is not None:
                held_bytes.labels(move.name, shard).set(held.bytes)
        started.labels(move.name).set(move.is_started)
        for state in get_args(State):
            states.labels(move.name, state).set(sum(table.state == state for table in tables))
        for table in tables:
            blocked.labels(move.name, table.name).set(table.state == "blocked")
            for view in table.streams:
                labels = move.name, table.name, view.stream.source, view.stream.target
                rows.labels(*labels).set(view.status.rows)
                size.labels(*labels).set(view.status.bytes)
                ratio.labels(*labels).set(view.percent / 100)
                if view.lag is not None:
                    lag.labels(*labels).set(view.lag)
    return generate_latest(registry).decode()


class _Sample(NamedTuple):
    """How far a table's copy was at one refresh."""

    at: float
    rows: int
    percent: float


def _watch(moves: Sequence["Move"]) -> None:
    """Until Ctrl-C or SIGTERM. On a terminal each refresh replaces the last; elsewhere it follows it."""
    samples: dict[tuple[str, str], deque[_Sample]] = defaultdict(deque)
    with suppress(KeyboardInterrupt), interrupted_by_signals():
        while True:
            tables = [(move.name, table) for move, views in _table_views(moves).items() for table in views]
            tables.sort(key=lambda each: _STATE_ORDER.get(each[1].state, len(_STATE_ORDER)))
            rows = [_watch_row(workflow, table, samples[workflow, table.name]) for workflow, table in tables]
            room = max(1, shutil.get_terminal_size().lines - 4) if sys.stdout.isatty() else len(rows)
            # Clear the screen, and switch line wrapping off: long notes would scroll the first lines away.
            start, end = ("\x1b[H\x1b[2J\x1b[?7l", "\x1b[?7h") if sys.stdout.isatty() else ("", "\n")
            try:
                print(start + time.strftime("%Y-%m-%d %H:%M:%S"))
                print_table(_WATCH_HEADER, rows[:room], right=_WATCH_HEADER[3:8])
                if len(rows) > room:
                    print(f"and {plural(len(rows) - room, 'more table')}")
            finally:
                print(end, end="", flush=True)
            time.sleep(_REFRESH_SECONDS)


def _watch_row(workflow: str, table: "TableView", samples: deque[_Sample]) -> tuple[object, ...]:
    """Adds a sample, and measures the rate and the time left between the oldest and the newest."""
    now = _Sample(time.monotonic(), sum(view.status.rows for view in table.streams), table.percent or 0.0)
    if samples and (table.state != "copying" or now.rows < samples[-1].rows):
        samples.clear()
    samples.append(now)
    while now.at - samples[0].at > _RATE_WINDOW_SECONDS and len(samples) > 2:
        samples.popleft()
    first, rate, left = samples[0], None, None
    if seconds := now.at - first.at:
        rate = f"{(now.rows - first.rows) / seconds:,.0f}"
        if now.percent > first.percent:
            left = (100 - now.percent) * seconds / (now.percent - first.percent)
    lag = max((view.lag for view in table.streams if view.lag is not None), default=None)
    note = table.reason
    if table.streams and table.state not in ("blocked", "paused"):
        note = next((view.reason for view in table.streams if view.reason), "")
    done = None if table.percent is None else f"{table.percent:.0f}%"
    return workflow, table.name, table.state, done, f"{now.rows:,}", rate, duration(left), duration(lag), note
