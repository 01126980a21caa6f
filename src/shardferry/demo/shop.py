"""The shop: its shards, tables, first rows and config."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes

from shardferry.local.mysqld import LocalMySQL

WORKFLOW, LAKE_WORKFLOW = "reshard", "to_lake"
LAKE_FILTER = "status <> 'void'"
# Databases by shard.
SOURCES = {"-80": "commerce_0", "80-": "commerce_1"}
TARGETS = {"-40": "customer_0", "40-80": "customer_1", "80-c0": "customer_2", "c0-": "customer_3"}
CUSTOMERS, ORDERS = 5_000, 40_000
COUNTRIES = {"BR": "Brasil", "DE": "Deutschland", "JP": "日本", "KE": "Kenya", "US": "United States"}
STATUSES = ("placed", "paid", "shipped", "void")
# In each sharded table, customer_id comes first.
SHARDED, REFERENCE = ("customers", "orders"), ("countries",)

_TABLES = (
    "CREATE TABLE countries (code CHAR(2) PRIMARY KEY, name VARCHAR(60) NOT NULL)",
    """CREATE TABLE customers (
        customer_id BIGINT PRIMARY KEY, email VARCHAR(100) NOT NULL, country CHAR(2) NOT NULL, KEY (email))""",
    f"""CREATE TABLE orders (
        customer_id BIGINT NOT NULL, order_id BIGINT PRIMARY KEY, status ENUM{STATUSES} NOT NULL,
        total DECIMAL(10, 2) NOT NULL, placed_at DATETIME(6) NOT NULL DEFAULT NOW(6), KEY (customer_id))""",
)
INSERT_ORDER = "INSERT INTO {}.orders (customer_id, order_id, status, total) VALUES (%s, %s, %s, %s)"
_DES = Cipher(TripleDES(bytes(24)), modes.ECB())


Rows = dict[str, list[Sequence[object]]]


class Host(Protocol):
    """The server or folder that has the shop's databases."""

    def url(self, database: str) -> str: ...

    def connect(self, database: str) -> Any:
        """A DB-API connection."""


def database_of(customer: int, databases: Mapping[str, str]) -> str:
    """The application's own routing, by Vitess's `hash`. It shares no code with the move, so it can check it."""
    first_byte = _DES.encryptor().update(customer.to_bytes(8, "big"))[0]
    return list(databases.values())[first_byte * len(databases) // 256]


def first_rows() -> tuple[Rows, Rows]:
    """The customers and the orders, by source database."""
    chance, databases = random.Random(0), {c: database_of(c, SOURCES) for c in range(1, CUSTOMERS + 1)}
    customers: Rows = defaultdict(list)
    orders: Rows = defaultdict(list)
    for customer, database in databases.items():
        customers[database].append((customer, f"customer{customer}@example.com", chance.choice(list(COUNTRIES))))
    for order in range(1, ORDERS + 1):
        customer = chance.randint(1, CUSTOMERS)
        orders[databases[customer]].append(
            (customer, order, chance.choice(STATUSES), chance.randint(100, 50_000) / 100)
        )
    return customers, orders


def seed(server: LocalMySQL) -> None:
    customers, orders = first_rows()
    with server.connect() as connection, connection.cursor() as cursor:
        for database in SOURCES.values():
            for statement in (f"CREATE DATABASE {database}", f"USE {database}", *_TABLES):
                cursor.execute(statement)
            cursor.executemany("INSERT INTO countries VALUES (%s, %s)", list(COUNTRIES.items()))
            cursor.executemany("INSERT INTO customers VALUES (%s, %s, %s)", customers[database])
            cursor.executemany(INSERT_ORDER.format(database), orders[database])


def write_config(server: Host, folder: Path, *, streams: bool = True) -> Path:
    def keyspace(name: str, databases: Mapping[str, str]) -> str:
        shards = "".join(f'      "{shard}": {server.url(database)}\n' for shard, database in databases.items())
        rules = '      "*": {vindex: hash, column: customer_id}\n      countries: reference\n'
        return f"  {name}:\n    shards:\n{shards}    sharding:\n{rules}"

    path, mode = folder / "shardferry.yaml", "" if streams else "    mode: snapshot\n"
    path.write_text(
        f"keyspaces:\n{keyspace('commerce', SOURCES)}{keyspace('customer', TARGETS)}"
        "  analytics:\n    lake: ./lake\n\n"
        f"workflows:\n  {WORKFLOW}:\n    source: commerce\n    target: customer\n{mode}"
        f"  {LAKE_WORKFLOW}:\n    source: commerce\n    target: analytics\n{mode}"
        f'    tables:\n      include: [customers, orders]\n    row_filters:\n      orders: "{LAKE_FILTER}"\n'
    )
    return path
