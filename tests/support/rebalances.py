"""Rebalances on real servers, clients that write moving and resident rows, and where each row belongs."""

import random
import threading
import time
import uuid
from collections import Counter
from contextlib import ExitStack
from functools import partial

import pymysql
from pymysql.constants import ER

from shardferry.routes import Routes
from support.background import in_thread
from support.buckets import Layout, counted
from support.cluster import Cluster, Database, wait_for
from support.configured import Configured
from support.cutovers import FENCED

# `items` follows its parent by a foreign key, and `notes` follows `items` with none.
SCHEMA = (
    "CREATE TABLE countries (code CHAR(2) PRIMARY KEY)",
    "CREATE TABLE users (user_id BIGINT PRIMARY KEY, n INT NOT NULL)",
    (
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, user_id BIGINT NOT NULL, n INT NOT NULL, code VARCHAR(20) UNIQUE,"
        " FOREIGN KEY (user_id) REFERENCES users (user_id) ON DELETE CASCADE)"
    ),
    (
        "CREATE TABLE items (id BIGINT PRIMARY KEY, order_id BIGINT NOT NULL, n INT NOT NULL,"
        " FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE)"
    ),
    "CREATE TABLE notes (id BIGINT PRIMARY KEY, item_id BIGINT NOT NULL, n INT NOT NULL, KEY (item_id))",
    "INSERT INTO countries VALUES ('DE'), ('FR')",
)
TABLES = ("users", "orders", "items", "notes")
RULES = {
    "items": {"parent": "orders"},
    "notes": {"parent": "items", "join": {"item_id": "id"}},
    "countries": "reference",
}
USERS = range(1, 21)


def family(user, order):
    """By table, the row of an order and those below it."""
    return {"orders": (order, user, 0, f"c{order}"), "items": (order + 1, order, 0), "notes": (order + 2, order + 1, 0)}


class Shop(Cluster):
    """A workflow between two Layouts, in which shards of one name are one database.

    `rows` has what the acknowledged writes add up to: by user and table, the rows by their keys.
    """

    def __init__(self, folder, server, old, new, *, tenants=None, others=None, target_server=None, **workflow):
        """With `tenants`, `others` gives the target shard of each user that lives there from the start."""
        prefix = f"t{uuid.uuid4().hex[:10]}"
        self.old, self.new, self.tenants, self.others, self._processes = old, new, tenants, others or {}, []
        self.databases = {
            name: Database(server if name in old.owns else target_server or server, f"{prefix}_{index}")
            for index, name in enumerate({**old.owns, **new.owns})
        }
        self.sources, self.targets = ({name: self.databases[name] for name in side.owns} for side in (old, new))
        self.in_use = self.databases if tenants else self.sources
        for database in self.in_use.values():
            with database.server.connect() as connection:
                connection.cursor().execute(f"CREATE DATABASE {database.name}")
            database.run(*SCHEMA)
        keyspaces = [self.keyspace(layout) for layout in (old, new)]
        Configured.__init__(self, folder, *keyspaces, {**({"tenants": tenants} if tenants else {}), **workflow})
        self.rows = {}
        for user in (*USERS, *self.others):
            self.rows[user] = {"users": {user: (user, 0)}, "orders": {}, "items": {}, "notes": {}}
            for order in range(user * 100, user * 100 + 30, 10):
                for table, row in family(user, order).items():
                    self.rows[user][table][row[0]] = row
        for name, database in self.in_use.items():
            for table in TABLES:
                database.insert(table, self.expected(table, lambda user, name=name: self.home(user) == name))

    def keyspace(self, layout):
        urls = {name: self.databases[name].url for name in layout.owns}
        rules = {"*": layout.rule("user_id"), **RULES}
        if len(urls) == 1:
            return {"url": next(iter(urls.values())), "sharding": rules}
        return layout.keyspace(urls, rules)

    def home(self, user, *, is_switched=False):
        """The name of the user's database."""
        if user in self.others:
            return self.others[user]
        layout = self.new if is_switched and (not self.tenants or user in self.tenants) else self.old
        return layout.shard_of(user) if len(layout.owns) > 1 else next(iter(layout.owns))

    def moves(self, user):
        return self.home(user) != self.home(user, is_switched=True)

    def expected(self, table, is_wanted):
        return sorted(row for user, rows in self.rows.items() if is_wanted(user) for row in rows[table].values())

    def assert_rows(self, *, on_old, on_new):
        """Each database has exactly its resident rows, and the moving rows on the sides that are named."""
        for name, database in self.databases.items():

            def is_here(user, name=name):
                homes = [self.home(user)] * on_old + [self.home(user, is_switched=True)] * on_new
                return name in (homes if self.moves(user) else [self.home(user)])

            for table in TABLES:
                found = sorted(database.run(f"SELECT * FROM {table}")) if database.count(table) else []
                assert found == self.expected(table, is_here), f"{table} on {name}"

    def refuses(self, shard, user):
        """Whether the fence refuses a new order of the user there. It is rolled back."""
        return refused(
            self.databases[shard], f"INSERT INTO orders (id, user_id, n) VALUES (-1, {user}, 0)", foreign_keys=False
        )

    def takers(self, user):
        """Of the user's two homes, those that take its writes."""
        homes = dict.fromkeys([self.home(user), self.home(user, is_switched=True)])
        return [name for name in homes if not self.refuses(name, user)]


def refused(database, statement, *, foreign_keys=True):
    with database.connect() as connection:
        connection.begin()
        try:
            connection.cursor().execute(f"SET foreign_key_checks = {foreign_keys:d}")
            connection.cursor().execute(statement)
        except pymysql.OperationalError as error:
            assert error.args[0] == FENCED, error
            return True
        finally:
            connection.rollback()
        return False


def pod(name):
    return Layout("identity", {name: ["*"]})


def modulo(count, **owns):
    return Layout("mod", owns, {"count": count})


# By name, the arguments of a Shop.
JOBS = {
    "tenants": {"old": pod("a"), "new": pod("b"), "tenants": [7, 12], "others": dict.fromkeys(range(31, 41), "b")},
    "double": {"old": counted("mod", 2), "new": counted("mod", 4)},
    "one more": {"old": counted("mod", 2), "new": counted("mod", 3)},
    "split": {"old": counted("mod", 2), "new": modulo(4, db0=[0, 2], left=[1], right=[3])},
    "merge": {"old": counted("mod", 3), "new": modulo(3, db0=[0], db1=[1, 2])},
}


class Clients:
    """Threads that write all the time, each for its own users. A moving user's route is kept until it is refused.

    Two threads have the moving users, and two the resident ones, who so go on while the others are refused. A resident
    user's write must never fail. `waits` has, by whether the user moves, the longest that a write took.
    """

    def __init__(self, shop, pause=0.02):
        self._shop, self._pause = shop, pause
        self._stop, self._stack = threading.Event(), ExitStack()
        self.writes, self.waits = Counter(), {False: 0.0, True: 0.0}

    def __enter__(self):
        self._routes = self._stack.enter_context(Routes.open("move", self._shop.path))
        shop = self._shop
        kinds = [[user for user in shop.rows if shop.moves(user) == moves] for moves in (True, False)]
        groups = [group for users in kinds for group in (users[::2], users[1::2]) if group]
        # Above the ids of any earlier Clients.
        first = max(max(rows["orders"], default=0) for rows in shop.rows.values()) // 10**7 * 10**7 + 10**7
        self._threads = [
            self._stack.enter_context(in_thread(partial(self._run, own, first + 10**6 * number), self._stop))
            for number, own in enumerate(groups)
        ]
        return self

    def __exit__(self, *_):
        self._stack.close()

    def await_writes(self, place, count=10):
        """`place` is `old` or `new` for the moving users, or `resident`."""
        before = self.writes[place]
        wait_for(lambda: any(thread.done() for thread in self._threads) or self.writes[place] >= before + count)
        assert [thread.exception() for thread in self._threads if thread.done()] == []

    def _run(self, own, first):
        shop, dice, connections = self._shop, random.Random(first), {}
        homes = {user: shop.home(user) for user in own}
        try:
            for order in range(first, first + 10**6, 10):
                user, began = dice.choice(own), time.monotonic()
                statements, after = _transaction(dice, user, order, shop.rows[user])
                while not self._stop.is_set():
                    if homes[user] not in connections:
                        connections[homes[user]] = shop.databases[homes[user]].connect()
                    if _commit(connections[homes[user]], statements):
                        break
                    assert shop.moves(user), f"the resident user {user} was refused"
                    time.sleep(0.02)
                    homes[user] = self._routes.shard_for("orders", user).shard
                    homes[user] = homes[user] if homes[user] != "-" else self._only_shard(user)
                else:
                    return
                shop.rows[user], moves = after, shop.moves(user)
                self.waits[moves] = max(self.waits[moves], time.monotonic() - began)
                self.writes["resident" if not moves else "old" if homes[user] == shop.home(user) else "new"] += 1
                time.sleep(self._pause)
        finally:
            for connection in connections.values():
                connection.close()

    def _only_shard(self, user):
        return self._shop.home(user, is_switched=self._routes.shard_for("orders", user).keyspace == "new")


def _transaction(dice, user, order, rows):
    """Statements, each with the number of rows that it must change, and the user's rows after them.

    The first is an INSERT, since a statement that finds no row fires no trigger.
    """
    after, new = {table: dict(each) for table, each in rows.items()}, family(user, order)
    statements = [(f"INSERT INTO {table} VALUES {row!r}", 1) for table, row in new.items()]
    for table, row in new.items():
        after[table][row[0]] = row
    old = dice.choice([*rows["orders"]])
    if len(rows["orders"]) > 3:
        statements += [(f"DELETE FROM notes WHERE id = {old + 2}", 1), (f"DELETE FROM orders WHERE id = {old}", 1)]
        for table, row in family(user, old).items():
            del after[table][row[0]]
    table = dice.choice(TABLES)
    key = dice.choice([*after[table]])
    row, at = after[table][key], 1 if table == "users" else 2
    after[table][key] = (*row[:at], row[at] + 1, *row[at + 1 :])
    statements.append((f"UPDATE {table} SET n = n + 1 WHERE {'user_id' if table == 'users' else 'id'} = {key}", 1))
    return statements, after


def _commit(connection, statements):
    connection.begin()
    try:
        with connection.cursor() as cursor:
            # So that a stale client is refused by the fence, and not for its user's missing row.
            cursor.execute("SET foreign_key_checks = 0")
            for index, (statement, count) in enumerate(statements):
                assert cursor.execute(statement) == count, f"{statement} found no row where the routes lead"
                if not index:
                    cursor.execute("SET foreign_key_checks = 1")
    except pymysql.DatabaseError as error:
        connection.rollback()
        # `complete` renames the tables of a database that all rows have left.
        if error.args[0] not in (FENCED, ER.NO_SUCH_TABLE):
            raise
        return False
    connection.commit()
    return True
