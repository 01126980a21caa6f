"""A workflow's status in Prometheus's text format."""

from collections.abc import Mapping, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from shardferry.connectors.source import RetainedLog
from shardferry.engine.lifecycle import State
from shardferry.engine.status import TableView
from shardferry.planning.move import Move


def metrics(views: Mapping[Move, Sequence[TableView]], logs: Mapping[Move, Mapping[str, RetainedLog]]) -> str:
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
