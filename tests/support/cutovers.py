"""Moves that are ready to switch, applications that follow the routes, and cutover commands that die."""

import multiprocessing
import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial

import pymysql

from shardferry import cutover
from shardferry.config import load_config
from shardferry.planning.move import Move
from shardferry.routes import Routes
from shardferry.state import ControlStore
from shardferry.verify import verify
from support import forked  # noqa: F401 - it chooses what the fork server preloads
from support.background import in_thread
from support.cluster import wait_for

FENCED = 1644
ITEMS = "CREATE TABLE items (id BIGINT PRIMARY KEY, n INT NOT NULL)"
ROWS = [(i, 0) for i in range(1, 41)]


def verified(cluster):
    cluster.sync()
    with cluster.engine() as engine:
        verify(engine)
    return cluster


def with_items(cluster):
    cluster.each_source(ITEMS)
    cluster.insert("items", ROWS)
    return verified(cluster)


def command(cluster, name, steps=None, **options):
    with cluster.move() as move:
        return getattr(cutover, name)(move, steps, **options)


def takes_writes(database, table="items"):
    """Tried with a row that is rolled back."""
    with closing(database.connect()) as connection:
        connection.begin()
        try:
            connection.cursor().execute(f"INSERT INTO {table} (id, n) VALUES (-1, 0)")
        except pymysql.OperationalError as error:
            assert error.args[0] == FENCED
            return False
        finally:
            connection.rollback()
        return True


def writable(cluster):
    """The names of the source shards, and of the target shards, that take writes."""
    return tuple([n for n, db in side.items() if takes_writes(db)] for side in (cluster.sources, cluster.targets))


def rows(databases, table="items", columns="*"):
    return sorted(row for database in databases.values() for row in database.run(f"SELECT {columns} FROM {table}"))


def interrupted(cluster, name, step, *, by=signal.SIGKILL, delay=0.0):
    """A process that runs the command, and signals itself just before that step, or `delay` seconds into it."""
    process = multiprocessing.get_context("forkserver").Process(
        target=_until, args=(cluster.path, name, step, by, delay), daemon=True
    )
    process.start()
    return process


def kill_at(cluster, name, step):
    process = interrupted(cluster, name, step)
    process.join(120)
    assert process.exitcode == -signal.SIGKILL, f"{name} did not come to: {step}"


def _until(path, name, step, by, delay):
    def observe(what):
        if what.startswith(step) and delay:
            threading.Timer(delay, os.kill, (os.getpid(), by)).start()
        elif what.startswith(step):
            os.kill(os.getpid(), by)

    config = load_config(path)
    with ControlStore(config.state_url) as store:
        getattr(cutover, name)(Move(config.workflow("move"), store), cutover.Steps(observer=observe))


class Clients:
    """Threads that write `items` and `events` all the time. Each keeps a route until it is refused.

    `items` and `events` hold what the acknowledged transactions add up to.
    """

    def __init__(self, cluster, count=3):
        self.items, self.events, self.by_keyspace = dict(ROWS), Counter(), Counter()
        self._cluster, self._count, self._stop, self._lock = cluster, count, threading.Event(), threading.Lock()
        self._stack = ExitStack()

    def __enter__(self):
        self._routes = self._stack.enter_context(Routes.open("move", self._cluster.path))
        self._threads = [
            self._stack.enter_context(in_thread(partial(self._run, number), self._stop))
            for number in range(self._count)
        ]
        return self

    def __exit__(self, *_):
        self._stack.close()

    def await_writes(self, keyspace, count=15):
        before = self.by_keyspace[keyspace]
        wait_for(lambda: self._failures() or self.by_keyspace[keyspace] >= before + count)
        assert self._failures() == []

    def _failures(self):
        return [thread.exception() for thread in self._threads if thread.done()]

    def _run(self, number):
        dice, own, connections, routes = random.Random(number), [], {}, {}
        try:
            for serial in range(10**6 * (number + 1), 10**6 * (number + 2)):
                kind = dice.choice(["insert", "insert", "update", "update", "delete"]) if own else "insert"
                key = {"insert": serial, "update": dice.randint(1, len(ROWS)), "delete": own and own[0]}[kind]
                while not self._stop.is_set():
                    route = routes.get(key) or routes.setdefault(key, self._routes.shard_for("items", key))
                    if route.endpoint not in connections:
                        side = self._cluster.sources if route.keyspace == "old" else self._cluster.targets
                        connections[route.endpoint] = side[route.shard].connect()
                    if self._write(connections[route.endpoint], kind, key, serial):
                        break
                    del routes[key]
                    time.sleep(0.05)
                else:
                    return
                self._acknowledge(route.keyspace, kind, key, serial)
                own = [*own, key] if kind == "insert" else own[1:] if kind == "delete" else own
                time.sleep(0.03)
        finally:
            for connection in connections.values():
                connection.close()

    @staticmethod
    def _write(connection, kind, key, serial):
        statement = {
            "insert": "INSERT INTO items VALUES (%s, 0)",
            "update": "UPDATE items SET n = n + 1 WHERE id = %s",
            "delete": "DELETE FROM items WHERE id = %s",
        }[kind]
        connection.begin()
        try:
            with connection.cursor() as cursor:
                # First, since a statement that finds no row fires no trigger.
                cursor.execute("INSERT INTO events VALUES (%s, %s)", (key, serial))
                assert cursor.execute(statement, (key,)) == 1, f"row {key} is missing where the routes lead"
        except pymysql.OperationalError as error:
            connection.rollback()
            if error.args[0] != FENCED:
                raise
            return False
        connection.commit()
        return True

    def _acknowledge(self, keyspace, kind, key, serial):
        with self._lock:
            self.events[key, serial] += 1
            self.by_keyspace[keyspace] += 1
            if kind == "delete":
                del self.items[key]
            else:
                self.items[key] = self.items.get(key, 0) + (kind == "update")


def fenced_tables(databases):
    """By shard, the table of each trigger of shardferry's. A shard that has none is left out."""
    found = {
        name: sorted(row[2] for row in database.run("SHOW TRIGGERS") if row[0].startswith("_shardferry_"))
        for name, database in databases.items()
    }
    return {name: tables for name, tables in found.items() if tables}
