"""The shop's application, which keeps changing rows."""

import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from pymysql.cursors import Cursor

from shardferry.demo.shop import CUSTOMERS, INSERT_ORDER, ORDERS, SOURCES, STATUSES, database_of
from shardferry.local.mysqld import LocalMySQL


class Writer:
    def __init__(self, server: LocalMySQL) -> None:
        self.changes = 0
        self._server, self._chance, self._last_order = server, random.Random(1), ORDERS

    @contextmanager
    def writing(self, per_second: float) -> Iterator[None]:
        """Writes for as long as the block lasts. A write that failed is raised at its end."""
        stop = threading.Event()
        with ThreadPoolExecutor(1, "writer") as pool:
            try:
                future = pool.submit(self._write, stop, 1 / per_second)
                yield
            finally:
                stop.set()
        future.result()

    def _write(self, stop: threading.Event, pause: float) -> None:
        with self._server.connect() as connection, connection.cursor() as cursor:
            while not stop.wait(pause):
                self.changes += self._change(cursor)

    def _change(self, cursor: Cursor) -> int:
        chance = self._chance
        customer, other = chance.randint(1, CUSTOMERS), chance.randint(1, CUSTOMERS)
        home, one_order = database_of(customer, SOURCES), "WHERE customer_id = %s ORDER BY order_id LIMIT 1"
        match chance.choice(["order", "order", "status", "email", "cancel", "gift"]):
            case "status":
                return cursor.execute(
                    f"UPDATE {home}.orders SET status = %s {one_order}", (chance.choice(STATUSES), customer)
                )
            case "email":
                email = f"customer{customer}.{self.changes}@example.com"
                return cursor.execute(
                    f"UPDATE {home}.customers SET email = %s WHERE customer_id = %s", (email, customer)
                )
            case "cancel":
                return cursor.execute(f"DELETE FROM {home}.orders {one_order}", (customer,))
            case "gift" if database_of(other, SOURCES) == home:
                # Half of these move the order to another target shard.
                return cursor.execute(f"UPDATE {home}.orders SET customer_id = %s {one_order}", (other, customer))
            case _:
                self._last_order += 1
                order = (customer, self._last_order, "placed", chance.randint(100, 50_000) / 100)
                return cursor.execute(INSERT_ORDER.format(home), order)
