"""Applications that use a move's tables without a pause, and count what goes wrong."""

import threading
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial

import pymysql

from support.background import in_thread
from support.cluster import wait_for
from support.cutovers import FENCED, command, verified
from support.replica import admin

DEADLOCK = 1213
CLIENTS = 4
TABLES = (
    "CREATE TABLE orders (id BIGINT PRIMARY KEY, n INT NOT NULL)",
    "CREATE TABLE items (id BIGINT PRIMARY KEY, n INT NOT NULL, FOREIGN KEY (id) REFERENCES orders (id))",
    "CREATE TABLE users (id BIGINT PRIMARY KEY, n INT NOT NULL)",
    "CREATE TABLE wallets (id BIGINT PRIMARY KEY, n INT NOT NULL, FOREIGN KEY (id) REFERENCES users (id))",
)
_INSERTS = ("INSERT INTO orders VALUES ({new}, 0)", "INSERT INTO items VALUES ({new}, 0)")
_USER, _WALLET = (f"UPDATE {table} SET n = n + 1 WHERE id = {{own}}" for table in ("users", "wallets"))
PARENT_FIRST = (*_INSERTS, _USER, _WALLET)
CHILD_FIRST = (*_INSERTS, _WALLET, _USER)
READ_FIRST = (*_INSERTS, "SELECT n FROM users WHERE id = {own}", _USER, _WALLET)


def with_foreign_keys(cluster):
    cluster.source.run(*TABLES)
    for table in ("users", "wallets"):
        cluster.source.insert(table, [(key, 0) for key in range(CLIENTS)])
    return verified(cluster)


def as_plain_account(cluster, *further_grants):
    """Has the move use an account with the privileges that a cutover cannot do without. Returns its name."""
    user = f"u{uuid.uuid4().hex[:12]}"
    writes = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, REFERENCES, TRIGGER"
    grants = [f"{writes} ON {database.name}.*" for database in (cluster.source, cluster.target)]
    grants += ["REPLICATION SLAVE, REPLICATION CLIENT, SUPER ON *.*", *further_grants]
    admin(cluster.source.server, f"CREATE USER {user}", *(f"GRANT {grant} TO {user}" for grant in grants))
    for keyspace in cluster.config["keyspaces"].values():
        keyspace["shards"]["-"] = keyspace["shards"]["-"].replace("root@", f"{user}@")
    return user


class BusyClients:
    """Threads that each repeat one of `transactions` on the side that does not refuse it.

    `errors` counts every error but a fence's refusal.
    """

    def __init__(self, cluster, *transactions, pause=0.0):
        self.errors, self.commits = Counter(), [0] * CLIENTS
        self._cluster, self._pause, self._stop = cluster, pause, threading.Event()
        self._transactions, self._threads = transactions, ExitStack()

    def __enter__(self):
        for own in range(CLIENTS):
            statements = self._transactions[own % len(self._transactions)]
            self._threads.enter_context(in_thread(partial(self._run, own, statements), self._stop))
        return self

    def __exit__(self, *_):
        self._threads.close()

    def through(self, *names, **options):
        """Runs these commands, with writes before and after each."""
        for name in names:
            self._await_commits()
            command(self._cluster, name, **options)
        self._await_commits()

    def assert_all_kept(self, database):
        assert database.run("SELECT n FROM wallets ORDER BY id") == [(count,) for count in self.commits]
        assert database.count("items") == sum(self.commits)

    def _await_commits(self):
        before = list(self.commits)
        wait_for(lambda: all(now > then + 2 for now, then in zip(self.commits, before)))

    def _run(self, own, statements):
        with closing(self._cluster.source.connect()) as here, closing(self._cluster.target.connect()) as there:
            while not self._stop.wait(self._pause):
                try:
                    here.begin()
                    for statement in statements:
                        here.cursor().execute(statement.format(own=own, new=self.commits[own] * CLIENTS + own))
                    here.commit()
                    self.commits[own] += 1
                except pymysql.MySQLError as error:
                    here.rollback()
                    if error.args[0] == FENCED:
                        here, there = there, here
                        time.sleep(0.01)
                    else:
                        self.errors[error.args[0]] += 1
