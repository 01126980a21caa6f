"""Random operator actions beside a writer, under three configs of one name: the move, its twin, and a rehearsal.

After every step, no switched move has two sides that take writes, and every acknowledged write is still somewhere.
A switch or reverse that exits with 0 has also brought every such write to the side that now takes them.
"""

import itertools
import os
import random
import threading
from collections import Counter
from contextlib import closing, contextmanager, suppress

import pymysql
import pytest

from support.background import repeating
from support.cutovers import FENCED, ROWS, interrupted, with_items
from support.forked import Worker
from support.oracle import shard_of
from support.replica import admin
from support.restores import Dump, back_up_store, delete_store, next_second, second_config

SEQUENCES = int(os.environ.get("SHARDFERRY_SOAK_SEQUENCES", "40"))
STEPS = 30
# No such database or table, a table that was replaced under a snapshot, a deadlock.
_IN_FLUX = (1049, 1146, 1412, 1213)
_KILL_POINTS = {
    "switch": ["install", "catch up", "drain", "record the commit point", "route the", "lift the", "leave the"],
    "reverse": ["install", "catch up", "drain", "record the commit point", "route the", "lift the", "leave the"],
    "complete": ["record that on", "rename", "remove the fence and", "remove the fence, the"],
    "cancel": ["drop", "remove shardferry's own tables and triggers from the target", "forget the"],
    "recover": ["record the outcome", "lift the", "record that", "route the"],
}
_WEIGHTS = {
    **{"prepare": 9, "run": 2, "verify": 1, "switch": 9, "reverse": 6, "cancel": 2, "complete": 1, "recover": 6},
    **{"kill": 5, "follower": 3, "wrong_write": 2, "wrong_truncate": 2},
    **{"dump_target": 4, "restore_target": 3, "copy_store": 4, "restore_store": 3, "lose_store": 2},
}


def ask(database, sql):
    """No rows while the database or the table is not there."""
    try:
        with closing(database.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall()
    except pymysql.MySQLError as error:
        if error.args[0] not in _IN_FLUX:
            raise
        return []


def keys(databases, table="items"):
    return {key for database in databases.values() for (key,) in ask(database, f"SELECT id FROM {table}")}


def is_switched_to(database):
    return ask(database, "SELECT refusal FROM _shardferry_fence WHERE stream = 'move'") == ((None,),)


def insert(database, key, *, commit=True):
    """Whether the server took it."""
    try:
        with closing(database.connect()) as connection:
            connection.begin()
            connection.cursor().execute("INSERT INTO items VALUES (%s, 0)", (key,))
            connection.commit() if commit else connection.rollback()
    except pymysql.MySQLError as error:
        if error.args[0] not in (FENCED, *_IN_FLUX):
            raise
        return False
    return True


class Operator:
    """A careless operator, who gives random commands to three configs while an application writes."""

    def __init__(self, made, cli, seed):
        self.dice, self.cli, self.main, self.history = random.Random(seed), cli, made, []
        self.rehearsal = second_config(made, "rehearsal", side="new")
        self.configs = {"main": made, "twin": second_config(made, "twin"), "rehearsal": self.rehearsal}
        self.acknowledged, self.is_writing = {key for key, _ in ROWS}, threading.Lock()
        self.dumps, self.stores, self.followers = {}, {}, {}
        # Targets that a restore has left taking writes. Only `recover` can fence them again.
        self.restored_open = set()
        self._keys = itertools.count(1000)

    def write(self):
        """The application writes to a target that has been switched to, and otherwise to the source."""
        with self.is_writing:
            key = next(self._keys)
            targets = (each.targets[shard_of(each.targets, "hash", key)] for each in (self.main, self.rehearsal))
            if any(insert(database, key) for database in [*filter(is_switched_to, targets), self.main.source_of(key)]):
                self.acknowledged.add(key)

    def step(self):
        action = self.dice.choices([*_WEIGHTS], [*_WEIGHTS.values()])[0]
        name = self.dice.choices([*self.configs], [7, 1, 2])[0]
        self.history.append(f"{name}: {action}")
        getattr(self, action)(self.configs[name])
        with self.is_writing:
            assert not self.acknowledged - self.everywhere(), "acknowledged writes are lost"
            self.check_one_side_takes_writes()

    def everywhere(self):
        # The source both first and last, since a stream may be moving rows meanwhile.
        places = (self.main.sources, self.main.targets, self.rehearsal.targets, self.main.sources)
        return keys(self.main.sources, "_items_old").union(*map(keys, places))

    def taking(self, databases):
        return [name for name, database in databases.items() if insert(database, -1, commit=False)]

    def check_one_side_takes_writes(self):
        places = {"source"} if self.taking(self.main.sources) else set()
        for name in ("main", "rehearsal"):
            targets = {n: database for n, database in self.configs[name].targets.items() if is_switched_to(database)}
            if not targets:
                self.restored_open.discard(self.configs[name].target.name)
            elif self.taking(targets) and self.configs[name].target.name not in self.restored_open:
                places.add(name)
        assert len(places) <= 1, f"{places} all take writes"

    def command(self, made, *arguments):
        result = self.cli(made, *arguments)
        self.history.append(f"  {' '.join(arguments)} -> {result.code}: {result.err.strip()[-400:]}")
        return result

    def run(self, made):
        self.command(made, "run", "move")

    def verify(self, made):
        self.command(made, "verify", "move", *self.dice.choice([[], ["--repair"]]))

    def prepare(self, made):
        self.run(made)
        self.command(made, "verify", "move", "--repair")

    def switch(self, made):
        self._hand_over(made, "switch", made.sources, made.targets)

    def reverse(self, made):
        self._hand_over(made, "reverse", made.targets, made.sources)

    def _hand_over(self, made, name, old, new):
        is_taking = bool(self.taking(old))
        result = self.command(made, name, "move", "--yes")
        if result.code == 0 and "Writes paused" in result.out:
            self.history.append(f"  {name} took effect")
            with self.is_writing:
                assert not is_taking or not (self.acknowledged & keys(old)) - keys(new), "writes were left behind"
                assert (self.taking(old), self.taking(new)) == ([], [*new])

    def cancel(self, made):
        self.command(made, "cancel", "move", "--yes")

    def complete(self, made):
        self.command(made, "complete", "move", "--yes", *self.dice.choice([[], ["--drop"], ["--drop"]]))

    def recover(self, made):
        if self.command(made, "recover", "move", "--yes").code == 0:
            self.restored_open.discard(made.target.name)
            routes = self.command(made, "routes", "move", "--json")
            assert routes.code == 0
            for route in routes.json["tables"].get("items", ()):
                if route["keyspace"] == "new":
                    assert route["shard"] in self.taking(made.targets) and not self.taking(made.sources)

    def kill(self, made):
        name = self.dice.choices([*_KILL_POINTS], [5, 4, 1, 1, 2])[0]
        process = interrupted(made, name, step := self.dice.choice(_KILL_POINTS[name]))
        process.join(120)
        self.history.append(f"  {name} at {step} -> {process.exitcode}")

    def follower(self, made):
        if not self._end_follower(made):
            self.followers[made.folder] = Worker(made.path, follow=True, is_silent=True)

    def _end_follower(self, made):
        if worker := self.followers.pop(made.folder, None):
            worker.__exit__()
        return worker

    def _wrong_side(self, made):
        is_switched = all(map(is_switched_to, made.targets.values())) and not self.taking(made.sources)
        if is_switched or (self.taking(made.sources) and not any(map(is_switched_to, made.targets.values()))):
            return [self.dice.choice([*(made.sources if is_switched else made.targets).values()])]
        return []

    def wrong_write(self, made):
        for database in self._wrong_side(made):
            insert(database, -next(self._keys))
            with suppress(pymysql.OperationalError), self.destroying():
                ask(database, "DELETE FROM items ORDER BY id DESC LIMIT 3")

    def wrong_truncate(self, made):
        for database in self._wrong_side(made):
            with self.destroying():
                ask(database, "TRUNCATE items")

    def dump_target(self, made):
        if made.target.count("_shardferry_progress"):
            self.dumps[made.target.name] = [Dump(each) for each in made.targets.values() if each.count("items")]

    def restore_target(self, made):
        dumps = self.dumps.get(made.target.name, [])
        next_second()
        with self.destroying():
            for dump in self.dice.choice([dumps, dumps[:1]]):
                logged = self.dice.random() < 0.5
                self.history.append(f"  load, logged={logged}: {dump.tables}")
                # A follower can create a table, or write a row, just before the dump does.
                for _ in range(5):
                    with suppress(pymysql.IntegrityError, pymysql.OperationalError):
                        dump.load(logged=logged)
                        break
            if dumps:
                self.restored_open.add(made.target.name)

    def copy_store(self, made):
        self.command(made, "status")
        self.stores[made.folder] = back_up_store(made)

    def restore_store(self, made):
        self._end_follower(made)
        self.stores.get(made.folder, lambda: None)()

    def lose_store(self, made):
        self._end_follower(made)
        delete_store(made)

    @contextmanager
    def destroying(self):
        """What the operator's own statement destroys is not lost by any command."""
        with self.is_writing:
            yield
            self.acknowledged &= self.everywhere()

    def close(self):
        for made in self.configs.values():
            self._end_follower(made)
        for database in (*self.main.sources.values(), *self.main.targets.values(), *self.rehearsal.targets.values()):
            admin(database.server, f"DROP DATABASE IF EXISTS {database.name}")


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_no_order_of_operator_actions_loses_a_write(cluster, cli, seed, record_property):
    made = with_items(cluster(*[(1, 1), (1, 2), (2, 1), (2, 2)][seed % 4], retry_seconds=3))
    with closing(Operator(made, cli, seed)) as operator, repeating(operator.write, 0.03):
        try:
            for _ in range(STEPS):
                operator.step()
        except BaseException as error:
            error.add_note("\n".join(operator.history))
            raise
    done = Counter(line.split()[0] for line in operator.history if "-> 0" in line)
    record_property("commands that exited with 0", dict(done))
    record_property("handovers", sum(line.endswith("took effect") for line in operator.history))
    record_property("acknowledged writes", len(operator.acknowledged))
