"""A limit on rows per second that all workers share."""

import math
import time

from sqlalchemy import Column, Connection, Double, Engine, LargeBinary, MetaData, Table, select

from shardferry.database import upsert, writing
from shardferry.errors import SpanError
from shardferry.spans.keys import Span
from shardferry.spans.rows import create_if_absent

_BUCKETS = Table(
    "span_budgets",
    MetaData(),
    Column("start_key", LargeBinary, primary_key=True),
    Column("end_key", LargeBinary, primary_key=True),
    Column("debt_rows", Double, nullable=False),
    Column("rate", Double, nullable=False),
    Column("taken_at", Double, nullable=False),
    sqlite_with_rowid=False,
)


class RowBudget:
    """One leaky bucket for each span. A higher rate applies at once, and a lower one from the next rows."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        create_if_absent(engine, _BUCKETS)

    def take(self, span: Span, rows: int, rate: float) -> float:
        """Charge `rows` and return 0 if the span's bucket has drained. Otherwise return the seconds left to wait.

        Any number of rows may be taken at once: whoever comes next waits for them. Idle time earns no credit.
        """
        if rows < 0 or not 0 < rate < math.inf:
            raise SpanError(f"cannot take {rows} rows from {span} at {rate} rows a second")
        key = {"start_key": span.start, "end_key": span.end}
        with writing(self._engine, lock=f"budget {span.start.hex()}") as connection:
            bucket = connection.execute(select(_BUCKETS).filter_by(**key)).first()
            now = _now(connection)
            if bucket is not None:
                if now < bucket.taken_at:
                    # The clock was set back. Without a new start, nothing would drain until it had caught up.
                    connection.execute(_BUCKETS.update().filter_by(**key).values(taken_at=now))
                # Rows taken at a high rate would stall the span for minutes if they drained at a much lower one.
                wait: float = bucket.debt_rows / max(rate, bucket.rate) - max(0.0, now - bucket.taken_at)
                if wait > 0:
                    return wait
            upsert(connection, _BUCKETS, [{**key, "debt_rows": rows, "rate": rate, "taken_at": now}])
            return 0.0

    def forget(self, span: Span) -> None:
        """Clear the buckets that lie inside `span`."""
        start, end = _BUCKETS.c.start_key, _BUCKETS.c.end_key
        with writing(self._engine) as connection:
            connection.execute(_BUCKETS.delete().where(start >= span.start, start < span.end, end <= span.end))


def _now(connection: Connection) -> float:
    """Workers that share SQLite share a machine. With PostgreSQL their clocks may differ, so the server's counts."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())
