"""The shop on SQLite files, for where there is no MySQL."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

from shardferry.demo.shop import COUNTRIES, CUSTOMERS, ORDERS, SOURCES, STATUSES, database_of, first_rows

_TABLES = """
CREATE TABLE countries (code TEXT NOT NULL PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE customers (customer_id INTEGER PRIMARY KEY, email TEXT NOT NULL, country TEXT NOT NULL);
CREATE INDEX by_email ON customers (email);
CREATE TABLE orders (
    customer_id INTEGER NOT NULL, order_id INTEGER PRIMARY KEY, status TEXT NOT NULL, total REAL NOT NULL,
    placed_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP);
CREATE INDEX by_customer ON orders (customer_id);
"""
_INSERT_ORDER = "INSERT INTO orders (customer_id, order_id, status, total) VALUES (?, ?, ?, ?)"


class SqliteFiles:
    """The shop's databases as SQLite files in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def url(self, database: str) -> str:
        """For a config in the same folder."""
        return f"sqlite:///{database}.db"

    def connect(self, database: str) -> sqlite3.Connection:
        return sqlite3.connect(self._folder / f"{database}.db")

    def seed(self) -> None:
        customers, orders = first_rows()
        for database in SOURCES.values():
            with closing(self.connect(database)) as connection, connection:
                connection.executescript(_TABLES)
                connection.executemany("INSERT INTO countries VALUES (?, ?)", COUNTRIES.items())
                connection.executemany("INSERT INTO customers VALUES (?, ?, ?)", customers[database])
                connection.executemany(_INSERT_ORDER, orders[database])

    def change(self) -> int:
        """Insert, update and delete orders. Returns how many."""
        chance, changes = random.Random(1), 0
        visitors = chance.sample(range(1, CUSTOMERS + 1), 300)
        oldest = "order_id = (SELECT min(order_id) FROM orders WHERE customer_id = ?)"
        for database in SOURCES.values():
            ours = [customer for customer in visitors if database_of(customer, SOURCES) == database]
            with closing(self.connect(database)) as connection, connection:
                for customer, friend in zip(ours, reversed(ours)):
                    connection.execute(_INSERT_ORDER, (customer, ORDERS + customer, "placed", 9.99))
                    connection.execute(f"DELETE FROM orders WHERE {oldest}", (customer,))
                    # Half of these move the order to another target shard.
                    gift = friend, chance.choice(STATUSES), customer
                    connection.execute(f"UPDATE orders SET customer_id = ?, status = ? WHERE {oldest}", gift)
                changes += connection.total_changes
        return changes
