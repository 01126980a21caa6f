"""Compare source and target with plain SQL, trusting none of the code that moved the rows."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

from shardferry.demo.shop import LAKE_FILTER, REFERENCE, SHARDED, SOURCES, TARGETS, database_of
from shardferry.local.mysqld import LocalMySQL


@dataclass(frozen=True)
class Comparison:
    table: str
    source_rows: int
    # By shard.
    target_rows: dict[str, int]
    # A changed or misplaced row counts as both.
    missing: int
    extra: int


def compare(server: LocalMySQL) -> list[Comparison]:
    return [_compare(server, table) for table in (*SHARDED, *REFERENCE)]


def revenue_on_source(server: LocalMySQL) -> dict[str, tuple[int, Decimal]]:
    """The number and the sum of the orders that belong in the lake, by country."""
    orders, customers = (
        " UNION ALL ".join(f"SELECT * FROM {database}.{table}" for database in SOURCES.values())
        for table in ("orders", "customers")
    )
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute(
            f"SELECT country, COUNT(*), SUM(total) FROM ({orders}) o JOIN ({customers}) c USING (customer_id)"
            f" WHERE {LAKE_FILTER} GROUP BY country"
        )
        return {country: (count, total) for country, count, total in cursor.fetchall()}


def _compare(server: LocalMySQL, table: str) -> Comparison:
    def rows(database: str) -> Counter[tuple[Any, ...]]:
        with server.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {table}")
            return Counter(cursor.fetchall())

    home = cache(lambda customer: database_of(customer, TARGETS))
    sources = [rows(database) for database in SOURCES.values()]
    source = sources[0] if table in REFERENCE else sum(sources[1:], sources[0])
    found, missing, extra = {}, 0, 0
    for shard, database in TARGETS.items():
        expected = Counter({row: n for row, n in source.items() if table in REFERENCE or home(row[0]) == database})
        target = rows(database)
        found[shard] = target.total()
        missing, extra = missing + (expected - target).total(), extra + (target - expected).total()
    return Comparison(table, source.total(), found, missing, extra)
