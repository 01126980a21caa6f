"""The shop, on MySQL or on SQLite files: its shards, tables, first rows and config."""

import random
import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes

from shardferry.local.mysqld import LocalMySQL

WORKFLOW, LAKE_WORKFLOW = "reshard", "to_lake"
LAKE_FILTER = "status <> 'void'"
# What the lake has in place of a customer's email. SQLite computes no columns, so there the lake has no email at all.
LAKE_MASK = "SHA2(email, 256)"
# Databases by shard.
SOURCES = {"-80": "commerce_0", "80-": "commerce_1"}
TARGETS = {"-40": "customer_0", "40-80": "customer_1", "80-c0": "customer_2", "c0-": "customer_3"}
CUSTOMERS, ORDERS = 5_000, 40_000
COUNTRIES = {"BR": "Brasil", "DE": "Deutschland", "JP": "日本", "KE": "Kenya", "US": "United States"}
STATUSES = ("placed", "paid", "shipped", "void")
# In each sharded table, customer_id comes first.
SHARDED, REFERENCE = ("customers", "orders"), ("countries",)

_MYSQL_TABLES = (
    "CREATE TABLE countries (code CHAR(2) PRIMARY KEY, name VARCHAR(60) NOT NULL)",
    """CREATE TABLE customers (
        customer_id BIGINT PRIMARY KEY, email VARCHAR(100) NOT NULL, country CHAR(2) NOT NULL, KEY (email))""",
    f"""CREATE TABLE orders (
        customer_id BIGINT NOT NULL, order_id BIGINT PRIMARY KEY, status ENUM{STATUSES} NOT NULL,
        total DECIMAL(10, 2) NOT NULL, placed_at DATETIME(6) NOT NULL DEFAULT NOW(6), KEY (customer_id))""",
)
INSERT_ORDER = "INSERT INTO {}.orders (customer_id, order_id, status, total) VALUES (%s, %s, %s, %s)"
_SQLITE_TABLES = """
CREATE TABLE countries (code TEXT NOT NULL PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE customers (customer_id INTEGER PRIMARY KEY, email TEXT NOT NULL, country TEXT NOT NULL);
CREATE INDEX by_email ON customers (email);
CREATE TABLE orders (
    customer_id INTEGER NOT NULL, order_id INTEGER PRIMARY KEY, status TEXT NOT NULL, total REAL NOT NULL,
    placed_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP);
CREATE INDEX by_customer ON orders (customer_id);
"""
_SQLITE_INSERT_ORDER = "INSERT INTO orders (customer_id, order_id, status, total) VALUES (?, ?, ?, ?)"
_DES = Cipher(TripleDES(bytes(24)), modes.ECB())


def database_of(customer: int, databases: Mapping[str, str]) -> str:
    """The application's own routing, by Vitess's `hash`. It shares no code with the move, so it can check it."""
    first_byte = _DES.encryptor().update(customer.to_bytes(8, "big"))[0]
    return list(databases.values())[first_byte * len(databases) // 256]


@dataclass(frozen=True)
class SqliteFiles:
    """The shop's databases as SQLite files in `folder`, for where there is no MySQL."""

    folder: Path

    def url(self, database: str) -> str:
        """For a config in the same folder."""
        return f"sqlite:///{database}.db"

    def connect(self, database: str) -> sqlite3.Connection:
        return sqlite3.connect(self.folder / f"{database}.db")

    def change(self) -> int:
        """Insert, update and delete orders. Returns how many."""
        chance, changes = random.Random(1), 0
        visitors = chance.sample(range(1, CUSTOMERS + 1), 300)
        oldest = "order_id = (SELECT min(order_id) FROM orders WHERE customer_id = ?)"
        for database in SOURCES.values():
            ours = [customer for customer in visitors if database_of(customer, SOURCES) == database]
            with closing(self.connect(database)) as connection, connection:
                for customer, friend in zip(ours, reversed(ours)):
                    connection.execute(_SQLITE_INSERT_ORDER, (customer, ORDERS + customer, "placed", 9.99))
                    connection.execute(f"DELETE FROM orders WHERE {oldest}", (customer,))
                    # Half of these move the order to another target shard.
                    gift = friend, chance.choice(STATUSES), customer
                    connection.execute(f"UPDATE orders SET customer_id = ?, status = ? WHERE {oldest}", gift)
                changes += connection.total_changes
        return changes


Host = LocalMySQL | SqliteFiles


def seed(server: Host) -> None:
    """Create the source databases, and fill them."""
    chance, databases = random.Random(0), {c: database_of(c, SOURCES) for c in range(1, CUSTOMERS + 1)}
    customers, orders = defaultdict(list), defaultdict(list)
    for customer, database in databases.items():
        customers[database].append((customer, f"customer{customer}@example.com", chance.choice(list(COUNTRIES))))
    for order in range(1, ORDERS + 1):
        customer = chance.randint(1, CUSTOMERS)
        status, total = chance.choice(STATUSES), chance.randint(100, 50_000) / 100
        orders[databases[customer]].append((customer, order, status, total))
    for database in SOURCES.values():
        if isinstance(server, SqliteFiles):
            with closing(server.connect(database)) as connection, connection:
                connection.executescript(_SQLITE_TABLES)
                connection.executemany("INSERT INTO countries VALUES (?, ?)", COUNTRIES.items())
                connection.executemany("INSERT INTO customers VALUES (?, ?, ?)", customers[database])
                connection.executemany(_SQLITE_INSERT_ORDER, orders[database])
        else:
            with server.connect() as session, session.cursor() as cursor:
                for statement in (f"CREATE DATABASE {database}", f"USE {database}", *_MYSQL_TABLES):
                    cursor.execute(statement)
                cursor.executemany("INSERT INTO countries VALUES (%s, %s)", list(COUNTRIES.items()))
                cursor.executemany("INSERT INTO customers VALUES (%s, %s, %s)", customers[database])
                cursor.executemany(INSERT_ORDER.format(database), orders[database])


def write_config(server: Host, folder: Path) -> Path:
    def keyspace(name: str, databases: Mapping[str, str]) -> str:
        shards = "".join(f'      "{shard}": {server.url(database)}\n' for shard, database in databases.items())
        rules = '      "*": {vindex: hash, column: customer_id}\n      countries: reference\n'
        return f"  {name}:\n    shards:\n{shards}    sharding:\n{rules}"

    path = folder / "shardferry.yaml"
    if isinstance(server, SqliteFiles):
        mode, masking = "    mode: snapshot\n", "    exclude_columns:\n      customers: [email]\n"
    else:
        mode = "    max_lag_seconds: 120\n"
        masking = f'    computed_columns:\n      customers: {{email: "{LAKE_MASK}"}}\n'
    path.write_text(
        f"keyspaces:\n{keyspace('commerce', SOURCES)}{keyspace('customer', TARGETS)}"
        "  analytics:\n    lake: ./lake\n\n"
        f"workflows:\n  {WORKFLOW}:\n    source: commerce\n    target: customer\n{mode}"
        f"  {LAKE_WORKFLOW}:\n    source: commerce\n    target: analytics\n{mode}"
        f'    tables:\n      include: [customers, orders]\n    row_filters:\n      orders: "{LAKE_FILTER}"\n'
        f"{masking}"
    )
    return path
