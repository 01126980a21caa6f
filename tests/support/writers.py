"""An application that keeps changing rows, and a table for it to change."""

import random
from contextlib import contextmanager

from support.background import repeating

ORDERS = """CREATE TABLE orders (
    id BIGINT PRIMARY KEY, customer BIGINT NOT NULL, status VARCHAR(10), total INT NOT NULL, KEY by_customer (customer)
)"""
STATUSES = ("new", "paid", "void", None)
BY_ID = 0
BY_CUSTOMER = 1


def fill_orders(cluster, count, *, sharded_by=BY_ID):
    rows = [(i, i * 7 % 101, STATUSES[i % 4], i % 50) for i in range(1, count + 1)]
    cluster.each_source(ORDERS)
    cluster.insert("orders", rows, sharded_by=sharded_by)
    return rows


class Writer:
    """An application that changes orders, their keys and sharding keys too. `rows` holds what it has written."""

    def __init__(self, cluster, rows, *, sharded_by=BY_ID, seed=1):
        self.rows = {row[0]: row for row in rows}
        self.writes = 0
        self._cluster, self._sharded_by, self._random = cluster, sharded_by, random.Random(seed)
        self._last_id = max(self.rows)
        self._cursors = {database: database.connect().cursor() for database in cluster.sources.values()}

    def write(self, count=1):
        for _ in range(count):
            old = self.rows.pop(self._random.choice(list(self.rows)))
            self._last_id += 1
            status, customer = self._random.choice(STATUSES), self._random.randrange(101)
            action = self._random.choice(["insert", "update", "update", "delete", "key", "customer"])
            if action == "insert":
                self.rows[old[0]], old = old, None
            new = {
                "insert": (self._last_id, customer, status, 0),
                "update": old and (*old[:2], status, self._random.randrange(50)),
                "key": old and (self._last_id, *old[1:]),
                "customer": old and (old[0], customer, *old[2:]),
            }.get(action)
            self._apply(old, new)
            if new:
                self.rows[new[0]] = new
            self.writes += 1

    def _apply(self, old, new):
        was, now = (row and self._cursors[self._cluster.source_of(row[self._sharded_by])] for row in (old, new))
        if was is now:
            was.execute(
                "UPDATE orders SET id = %s, customer = %s, status = %s, total = %s WHERE id = %s", (*new, old[0])
            )
            return
        if was:
            was.execute("DELETE FROM orders WHERE id = %s", old[:1])
        if now:
            now.execute("INSERT INTO orders VALUES %s", (new,))

    @contextmanager
    def running(self, pause=0.002):
        with repeating(self.write, pause):
            yield self
