"""An application whose accounts have orders, items and notes, of which only the accounts have the sharding column.

It routes by the test's own layouts, remembers what it has written, and goes to the other side when it is fenced.
"""

import random
import time
from contextlib import contextmanager

import pymysql

from support.background import repeating
from support.buckets import sharded
from support.cluster import wait_for
from support.cutovers import FENCED

# Each table's second column is its owner, or its parent's id.
TABLES = {
    "accounts": "(id INT PRIMARY KEY, owner BIGINT NOT NULL, n INT NOT NULL)",
    "orders": "(id INT PRIMARY KEY, account_id INT NOT NULL, n INT NOT NULL,"
    " FOREIGN KEY (account_id) REFERENCES accounts (id))",
    "items": "(id INT PRIMARY KEY, order_id INT NOT NULL, n INT NOT NULL,"
    " FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE)",
    "notes": "(id INT PRIMARY KEY, item_id INT NOT NULL, n INT NOT NULL, KEY (item_id))",
}
RULES = {
    "orders": {"parent": "accounts"},
    "items": {"parent": "orders"},
    "notes": {"parent": "items", "join": {"item_id": "id"}},
}
_LINKS = ("owner", "account_id", "order_id", "item_id")
OWNERS = range(-20, 100)


class _Refused(Exception):
    pass


def family_cluster(cluster, old, new, *, levels=3, accounts=30, seed=0, **options):
    """A Cluster with the application as `app`. `levels` is how many tables lie below the accounts."""
    made = sharded(cluster, old, new, "owner", dict([*RULES.items()][:levels]), **options)
    made.app = Families(made, levels, accounts, seed)
    return made


class Families:
    """`rows` has, for each level, the acknowledged rows: id to (owner or parent, n)."""

    def __init__(self, cluster, levels, accounts, seed):
        self._cluster, self._dice, self._next_id = cluster, random.Random(seed), 0
        self.tables = [*TABLES][: levels + 1]
        self.rows = [{} for _ in self.tables]
        self.writes = {"old": 0, "new": 0}
        self._side, self._connections = "old", {}
        cluster.each_source(*(f"CREATE TABLE {name} {TABLES[name]}" for name in self.tables))
        for _ in range(accounts):
            self._grow(0, self._owner())
        for level, name in enumerate(self.tables):
            for shard, database in cluster.sources.items():
                database.insert(name, self.expected(cluster.old, level, shard))

    def owner_of(self, level, id):
        above = self.rows[level][id][0]
        return self.owner_of(level - 1, above) if level else above

    def expected(self, layout, level, shard):
        rows = self.rows[level].items()
        return sorted((id, *row) for id, row in rows if layout.shard_of(self.owner_of(level, id)) == shard)

    def assert_placed(self):
        """Both sides hold exactly the acknowledged rows, each on the shard that its layout gives it."""
        cluster = self._cluster
        for layout, databases in ((cluster.old, cluster.sources), (cluster.new, cluster.targets)):
            for shard, database in databases.items():
                for level, name in enumerate(self.tables):
                    found = database.run("COMMIT", f"SELECT * FROM {name} ORDER BY id")
                    assert found == self.expected(layout, level, shard), f"{name} on {database.name}"

    @contextmanager
    def running(self, pause=0.01):
        try:
            with repeating(self.write, pause) as thread:
                self._thread = thread
                yield self
        finally:
            while self._connections:
                self._connections.popitem()[1].close()

    def await_writes(self, side, count=25):
        goal = self.writes[side] + count
        wait_for(lambda: self._thread.done() or self.writes[side] >= goal)
        assert not self._thread.done(), self._thread.exception()

    def write(self, count=1):
        for _ in range(count):
            level = self._dice.choice([level for level, rows in enumerate(self.rows) if rows])
            id = self._dice.choice([*self.rows[level]])
            self._dice.choice([self._insert, self._update, self._update, self.move, self.move, self._delete])(level, id)

    def move(self, level, id, to=None):
        """Give a row another owner or parent. Where that is on another shard, all under it is deleted and inserted."""
        if to is None:
            to = self._dice.choice([*self.rows[level - 1]]) if level else self._owner()
        before, family = self.owner_of(level, id), self._family(level, id)
        self.rows[level][id] = to, self.rows[level][id][1]
        after, update = (
            self.owner_of(level, id),
            f"UPDATE {self.tables[level]} SET {_LINKS[level]} = {to} WHERE id = {id}",
        )

        def leave(layout):
            return [update] if layout.shard_of(before) == layout.shard_of(after) else self._deletes(family)

        if self._commit(before, leave) != [update]:
            self._commit(after, lambda _: self._inserts(family))

    def _insert(self, level, id):
        above = self.rows[level][id][0] if level else self._owner()
        new = self._grow(level, above)
        self._commit(self.owner_of(level, new), lambda _: self._inserts(self._family(level, new)))

    def _update(self, level, id):
        above, n = self.rows[level][id]
        self._commit(self.owner_of(level, id), lambda _: [f"UPDATE {self.tables[level]} SET n = n + 1 WHERE id = {id}"])
        self.rows[level][id] = above, n + 1

    def _delete(self, level, id):
        family = self._family(level, id)
        if len(self.rows[0]) < 10 or any(len(self.rows[at]) <= len(family) for at, _ in family):
            return
        self._commit(self.owner_of(level, id), lambda _: self._deletes(family))
        for at, each in family:
            del self.rows[at][each]

    def _owner(self):
        """One that both layouts can place."""
        takes_negative = all(side.vindex != "mod" or "negative" in side.params for side in self._layouts.values())
        return self._dice.choice([owner for owner in OWNERS if owner >= 0 or takes_negative])

    def _grow(self, level, above):
        self._next_id += 1
        self.rows[level][id := self._next_id] = above, 0
        for _ in range(self._dice.randint(1, 2)) if level + 1 < len(self.rows) else ():
            self._grow(level + 1, id)
        return id

    def _family(self, level, id):
        """The row and all below it, parents first, each as its level and id."""
        below = self.rows[level + 1].items() if level + 1 < len(self.rows) else ()
        return [(level, id), *(each for child, row in below if row[0] == id for each in self._family(level + 1, child))]

    def _inserts(self, family):
        return [f"INSERT INTO {self.tables[level]} VALUES {(id, *self.rows[level][id])}" for level, id in family]

    def _deletes(self, family):
        """Items go by their order's cascade, which is not logged."""
        named = [(level, id) for level, id in family if level != 2 or (level, id) == family[0]]
        return [f"DELETE FROM {self.tables[level]} WHERE id = {id}" for level, id in reversed(named)]

    @property
    def _layouts(self):
        return {"old": self._cluster.old, "new": self._cluster.new}

    def _commit(self, owner, statements_for):
        """One transaction on the owner's shard, of whichever side takes it. Returns its statements."""
        deadline = time.monotonic() + 120
        while True:
            layout = self._layouts[self._side]
            database = (self._cluster.sources if self._side == "old" else self._cluster.targets)[layout.shard_of(owner)]
            if database not in self._connections:
                self._connections[database] = database.connect()
            try:
                self._try(self._connections[database], statements := statements_for(layout))
            except _Refused:
                assert time.monotonic() < deadline, f"neither side takes {statements}"
                self._side = "new" if self._side == "old" else "old"
                time.sleep(0.02)
            else:
                self.writes[self._side] += 1
                return statements

    @staticmethod
    def _try(connection, statements):
        connection.begin()
        try:
            for statement in statements:
                # A fenced side that has yet to get the row finds none, and so fires no trigger.
                if not connection.cursor().execute(statement) and "Rows matched: 1" not in str(
                    connection._result.message
                ):
                    raise _Refused
        except (_Refused, pymysql.OperationalError) as error:
            connection.rollback()
            if error.args and error.args[0] != FENCED:
                raise
            raise _Refused from error
        connection.commit()
