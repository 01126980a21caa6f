"""Compare source and target with plain SQL, trusting none of the code that moved the rows."""

import hashlib
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import Any

from shardferry.demo.shop import LAKE_FILTER, REFERENCE, SHARDED, SOURCES, TARGETS, Host, database_of


@dataclass(frozen=True)
class Comparison:
    """The row counts of one table on both sides, and how many rows differ."""

    table: str
    source_rows: int
    # By shard.
    target_rows: dict[str, int]
    # A changed or misplaced row counts as both.
    missing: int
    extra: int


def compare(server: Host) -> list[Comparison]:
    return [_compare(server, table) for table in (*SHARDED, *REFERENCE)]


def revenue_on_source(server: Host) -> dict[str, tuple[int, int]]:
    """The number of the orders that belong in the lake, and their sum in cents, by country."""
    sql = (
        "SELECT country, COUNT(*), SUM(total) FROM orders JOIN customers USING (customer_id)"
        f" WHERE {LAKE_FILTER} GROUP BY country"
    )
    counts: Counter[str] = Counter()
    cents: Counter[str] = Counter()
    for country, count, total in (row for database in SOURCES.values() for row in _ask(server, database, sql)):
        counts[country] += count
        cents[country] += round(total * 100)
    return {country: (count, cents[country]) for country, count in counts.items()}


def hashed_emails_on_source(server: Host) -> list[tuple[int, str]]:
    """Each customer's id and the SHA-256 of their email, in order. Python hashes them, and not the server."""
    sql = "SELECT customer_id, email FROM customers"
    rows = (row for database in SOURCES.values() for row in _ask(server, database, sql))
    return sorted((customer, hashlib.sha256(email.encode()).hexdigest()) for customer, email in rows)


def _ask(server: Host, database: str, sql: str) -> list[tuple[Any, ...]]:
    with closing(server.connect(database)) as connection:
        cursor = connection.cursor()
        cursor.execute(sql)
        return list(cursor.fetchall())


def _compare(server: Host, table: str) -> Comparison:
    def rows(database: str) -> Counter[tuple[Any, ...]]:
        return Counter(_ask(server, database, f"SELECT * FROM {table}"))

    target_of = cache(lambda customer: database_of(customer, TARGETS))
    sources = [rows(database) for database in SOURCES.values()]
    source = sources[0] if table in REFERENCE else sum(sources[1:], sources[0])
    found, missing, extra = {}, 0, 0
    for shard, database in TARGETS.items():
        expected = Counter({row: n for row, n in source.items() if table in REFERENCE or target_of(row[0]) == database})
        target = rows(database)
        found[shard] = target.total()
        missing, extra = missing + (expected - target).total(), extra + (target - expected).total()
    return Comparison(table, source.total(), found, missing, extra)
