"""The shop's application, which keeps changing rows, and follows the routes."""

import random
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from pymysql import MySQLError
from pymysql.cursors import Cursor

from shardferry.demo.shop import CUSTOMERS, INSERT_ORDER, ORDERS, SOURCES, STATUSES, TARGETS, database_of
from shardferry.local.mysqld import LocalMySQL
from shardferry.routes import Routes

# MySQL's code for an error that a trigger raises, as the fence does.
REFUSED = 1644


class Writer:
    """The shop's application: a thread that changes rows, and asks for the routes when a fence refuses a write."""

    def __init__(self, server: LocalMySQL, routes: Routes) -> None:
        self.changes = self.changes_on_target = 0
        self._routes = routes
        # By source database: the keyspace that has its customers now.
        self._sides: dict[str, Mapping[str, str]] = dict.fromkeys(SOURCES.values(), SOURCES)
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
                customer = self._chance.randint(1, CUSTOMERS)
                try:
                    changed = self._change(cursor, customer)
                except MySQLError as error:
                    if error.args[0] != REFUSED:
                        raise
                    is_moved = self._routes.shard_for("orders", customer).shard in TARGETS
                    self._sides[database_of(customer, SOURCES)] = TARGETS if is_moved else SOURCES
                else:
                    self.changes += changed
                    if self._database(customer) in TARGETS.values():
                        self.changes_on_target += changed

    def _database(self, customer: int) -> str:
        return database_of(customer, self._sides[database_of(customer, SOURCES)])

    def _change(self, cursor: Cursor, customer: int) -> int:
        chance = self._chance
        other = chance.randint(1, CUSTOMERS)
        db, one_order = self._database(customer), "WHERE customer_id = %s ORDER BY order_id LIMIT 1"
        match chance.choice(["order", "order", "status", "email", "cancel", "gift"]):
            case "status":
                status = chance.choice(STATUSES)
                return cursor.execute(f"UPDATE {db}.orders SET status = %s {one_order}", (status, customer))
            case "email":
                email = f"customer{customer}.{self.changes}@example.com"
                return cursor.execute(f"UPDATE {db}.customers SET email = %s WHERE customer_id = %s", (email, customer))
            case "cancel":
                return cursor.execute(f"DELETE FROM {db}.orders {one_order}", (customer,))
            case "gift" if self._database(other) == db:
                # Half of these move the order to another target shard.
                return cursor.execute(f"UPDATE {db}.orders SET customer_id = %s {one_order}", (other, customer))
            case _:
                self._last_order += 1
                order = (customer, self._last_order, "placed", chance.randint(100, 50_000) / 100)
                return cursor.execute(INSERT_ORDER.format(db), order)
