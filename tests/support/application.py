"""A small rental shop that needs its views, routines, event and triggers, and clients that use it."""

import re
import threading
import time
import uuid
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import pymysql

from shardferry.routes import Routes
from support.background import in_thread
from support.cluster import wait_for
from support.cutovers import FENCED
from support.manual import DOCS
from support.replica import admin

CUSTOMERS = range(1, 6)
# `{db}` is the source's name, and `{definer}` the application's account. Names sort against their dependencies.
SHOP = """
SET foreign_key_checks = 0;
CREATE TABLE store (id INT PRIMARY KEY, manager INT, FOREIGN KEY (manager) REFERENCES staff (id));
CREATE TABLE staff (id INT PRIMARY KEY, store INT NOT NULL, FOREIGN KEY (store) REFERENCES store (id));
SET foreign_key_checks = 1;
CREATE TABLE customer (id INT PRIMARY KEY, store INT NOT NULL, spent INT NOT NULL DEFAULT 0,
  FOREIGN KEY (store) REFERENCES store (id));
CREATE TABLE rental (id BIGINT PRIMARY KEY, customer INT NOT NULL, days INT NOT NULL, price INT, trail VARCHAR(9),
  FOREIGN KEY (customer) REFERENCES customer (id) ON DELETE CASCADE);
CREATE TABLE audit (id BIGINT AUTO_INCREMENT PRIMARY KEY, rental BIGINT NOT NULL);
CREATE TABLE ticks (id BIGINT AUTO_INCREMENT PRIMARY KEY, at DATETIME NOT NULL, side VARCHAR(64) NOT NULL);
INSERT INTO store VALUES (1, NULL);
INSERT INTO staff VALUES (1, 1);
UPDATE store SET manager = 1;
INSERT INTO customer (id, store) VALUES (1, 1), (2, 1), (3, 1), (4, 1), (5, 1);
CREATE DEFINER={definer} FUNCTION z_price(days INT) RETURNS INT DETERMINISTIC RETURN 3 * days;
CREATE DEFINER={definer} VIEW y_rentals AS SELECT customer, {db}.z_price(days) AS price FROM rental;
CREATE DEFINER={definer} VIEW x_totals AS SELECT customer, SUM(price) AS total FROM y_rentals GROUP BY customer;
CREATE DEFINER={definer} SQL SECURITY INVOKER VIEW a_revenue AS SELECT SUM(total) AS revenue FROM x_totals;
CREATE DEFINER={definer} PROCEDURE rent(id BIGINT, who INT, days INT)
  INSERT INTO {db}.rental (id, customer, days) VALUES (id, who, days);
CREATE DEFINER={definer} TRIGGER b_price BEFORE INSERT ON rental FOR EACH ROW
  SET NEW.price = z_price(NEW.days), NEW.trail = CONCAT(COALESCE(NEW.trail, ''), 'b');
CREATE DEFINER={definer} TRIGGER c_first BEFORE INSERT ON rental FOR EACH ROW PRECEDES b_price
  SET NEW.trail = CONCAT(COALESCE(NEW.trail, ''), 'c');
CREATE DEFINER={definer} TRIGGER a_book AFTER INSERT ON rental FOR EACH ROW BEGIN
  INSERT INTO {db}.audit (rental) VALUES (NEW.id); -- and the total
  UPDATE customer SET spent = spent + NEW.price WHERE id = NEW.customer; END;
CREATE DEFINER={definer} EVENT tick ON SCHEDULE EVERY 1 SECOND STARTS {starts} DO
  INSERT INTO {db}.ticks (at, side) VALUES (NOW(), DATABASE());
CREATE DEFINER={definer} EVENT dormant ON SCHEDULE EVERY 1 SECOND DISABLE DO DELETE FROM audit;
"""
OBJECTS = {"z_price", "y_rentals", "x_totals", "a_revenue", "rent", "tick", "dormant"}


def new_account(databases, *grants):
    """An account of one name on each server. A grant is (privileges, is_global)."""
    user = f"u{uuid.uuid4().hex[:12]}"
    for server in {database.server for database in databases}:
        admin(server, f"CREATE USER {user}")
    for database in databases:
        for privileges, is_global in grants:
            admin(database.server, f"GRANT {privileges} ON {'*' if is_global else database.name}.* TO {user}")
    return user


def documented_grants(*pages):
    texts = (next(DOCS.rglob(page)).read_text() for page in pages)
    found = (re.findall(r"^GRANT (.+) ON (\*|commerce)\.\* TO", text, re.MULTILINE) for text in texts)
    return [(privileges, scope == "*") for each in found for privileges, scope in each]


def databases_of(cluster):
    return [*cluster.sources.values(), *cluster.targets.values()]


def run_as(cluster, *grants):
    """Gives shardferry an account with only these grants, on both sides."""
    user = new_account(databases_of(cluster), *grants)
    for keyspace in cluster.config["keyspaces"].values():
        keyspace["shards"] = {name: url.replace("root@", f"{user}@") for name, url in keyspace["shards"].items()}
    return user


@contextmanager
def trusting_function_creators(*servers):
    for server in servers:
        admin(server, "SET GLOBAL log_bin_trust_function_creators = 1")
    try:
        yield
    finally:
        for server in servers:
            admin(server, "SET GLOBAL log_bin_trust_function_creators = 0")


def open_shop(cluster, *, ticks=False):
    """Returns the account that defines its objects. Unless it `ticks`, its event is enabled and not yet due."""
    definer = new_account(databases_of(cluster), ("ALL", False))
    starts = "NOW()" if ticks else "NOW() + INTERVAL 1 DAY"
    cluster.source.run(*SHOP.format(db=cluster.source.name, definer=definer, starts=starts).strip().split(";\n"))
    return definer


def objects_in(database):
    """The names of its views, routines and events."""
    lists = (("TABLE", "VIEWS"), ("ROUTINE", "ROUTINES"), ("EVENT", "EVENTS"))
    sql = "SELECT {0}_NAME FROM information_schema.{1} WHERE {0}_SCHEMA = DATABASE()"
    return {name for each in lists for (name,) in database.run(sql.format(*each))}


def enabled_events(database):
    sql = "SELECT EVENT_NAME FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE() AND STATUS = 'ENABLED'"
    return {name for (name,) in database.run(sql)}


def triggers_in(database):
    """The user's triggers as the server describes them, in the order in which they fire."""
    rows = database.run(
        "SELECT TRIGGER_NAME, DEFINER, SQL_MODE, CHARACTER_SET_CLIENT, ACTION_STATEMENT"
        " FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE()"
        " AND TRIGGER_NAME NOT LIKE '\\_shardferry%'"
        " ORDER BY EVENT_OBJECT_TABLE, CONCAT(EVENT_MANIPULATION, ACTION_TIMING), ACTION_ORDER"
    )
    return [(*row[:4], row[4].replace("`", "").replace(database.name, "DB")) for row in rows]


def assert_books_balance(database, rentals):
    """`rentals` has the customer and days of every acknowledged rental, by its id."""
    expected = [(key, who, days, 3 * days, "cb") for key, (who, days) in sorted(rentals.items())]
    assert database.run("SELECT * FROM rental ORDER BY id") == expected
    assert database.run("SELECT rental FROM audit ORDER BY rental") == [(key,) for key in sorted(rentals)]
    spent = [(each, sum(3 * days for who, days in rentals.values() if who == each)) for each in CUSTOMERS]
    assert database.run("SELECT id, spent FROM customer ORDER BY id") == spent
    assert (database.value("SELECT revenue FROM a_revenue") or 0) == sum(total for _, total in spent)


class Renters:
    """Threads that call the procedure `rent` wherever the routes lead, as the application's account."""

    def __init__(self, cluster, user):
        self.rentals, self.sides = {}, []
        self._cluster, self._user, self._stop, self._stack = cluster, user, threading.Event(), ExitStack()

    def __enter__(self):
        self._routes = self._stack.enter_context(Routes.open("move", self._cluster.path))
        self._threads = [self._stack.enter_context(in_thread(partial(self._run, n), self._stop)) for n in (1, 2)]
        return self

    def __exit__(self, *_):
        self._stack.close()

    def await_rentals(self, keyspace):
        before = self.sides.count(keyspace)
        wait_for(lambda: any(thread.done() for thread in self._threads) or self.sides.count(keyspace) > before + 10)
        assert not [thread.exception() for thread in self._threads if thread.done()]

    def _run(self, number):
        key = number * 10**6
        while not self._stop.wait(0.02):
            [route] = self._routes.all("rental")
            place, rental = route.endpoint, (CUSTOMERS[key % 5], key % 7 + 1)
            options = {"user": self._user, "database": place.database, "autocommit": True, "ssl_disabled": True}
            with closing(pymysql.connect(host=place.host, port=place.port, **options)) as connection:
                try:
                    connection.cursor().execute("CALL rent(%s, %s, %s)", (key, *rental))
                except pymysql.OperationalError as error:
                    # Two rentals of one customer can deadlock, as they would with no move.
                    if error.args[0] not in (FENCED, 1213):
                        raise
                    time.sleep(0.02)
                    continue
            self.rentals[key] = rental
            self.sides.append(route.keyspace)
            key += 1
