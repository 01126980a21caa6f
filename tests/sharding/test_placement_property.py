"""The copy, verify, reverse replication and `Routes` place a row as Vitess does, whatever its type and vindex."""

from random import Random

import pytest

from shardferry.errors import ConfigError
from shardferry.routes import Routes
from support.cluster import Database
from support.sharding_values import KINDS, holder, id_of, rules_for

# The bounds divide hashes, digits as text, and ids that begin with a zero byte.
SOURCES, TARGETS = ["-35", "35-"], ["-0080", "0080-90", "90-"]


class Case:
    """A table with a row for each spelling. The server says what each is stored as."""

    def __init__(self, name, kind, random, scratch, rules):
        self.name, self.kind, self.rules = name, kind, rules
        natural = [value for _ in range(4) for value in kind.natural(random)]
        self.rows, self.natural = list(enumerate([*natural, *kind.doubtful], 1)), len(natural)
        self.definition = f"{name} (id INT PRIMARY KEY, k {kind.type})"
        scratch.run("SET time_zone = '+00:00'", f"CREATE TEMPORARY TABLE {self.definition}")
        scratch.insert(name, self.rows)
        self.texts = dict(scratch.run(f"SELECT id, {kind.text} FROM {name}"))

    def shard_holding(self, shards, side, id):
        return holder(shards, id_of(self.rules[side], {"id": str(id).encode(), "k": self.texts[id]}))

    def write(self, databases, side, rows):
        for shard, database in databases.items():
            database.run("SET time_zone = '+00:00'")
            database.insert(self.name, [row for row in rows if self.shard_holding(databases, side, row[0]) == shard])

    def assert_placed(self, databases, side, rows):
        found = sorted(
            (id, shard) for shard, db in databases.items() for (id,) in db.run(f"SELECT id FROM {self.name}")
        )
        assert found == [(id, self.shard_holding(databases, side, id)) for id, _ in rows], (
            self.kind.type,
            self.rules[side],
        )

    def assert_routed(self, routes, shards, side):
        rule = self.rules[side]
        for id, value in self.rows:
            key = [{"id": id, "k": value}[column] for column in rule.get("columns", ["k"])]
            try:
                shard = routes.shard_for(self.name, *key).shard
            except ConfigError as error:
                assert id > self.natural and error.remedy, (self.kind.type, rule, value, error)
            else:
                assert shard == self.shard_holding(shards, side, id), (self.kind.type, rule, value)


def play(cluster, cli, seed, kinds, *, switches):
    random, c = Random(seed), cluster(SOURCES, TARGETS)
    scratch, cases = Database(c.source.server, c.source.name), []
    for index, kind in enumerate(kinds):
        rules = rules_for(kind)
        # The first seed hashes every type's text on both sides. The others also take the remaining vindexes.
        chosen = random.choices(rules if seed else rules[:2], k=2)
        cases.append(Case(f"t{index}", kind, random, scratch, dict(zip(("old", "new"), chosen))))
    scratch.disconnect()
    for side in ("old", "new"):
        c.config["keyspaces"][side]["sharding"] = {case.name: case.rules[side] for case in cases}

    def succeed(*commands):
        for command in commands:
            result = cli(c, *command.split())
            assert result.code == 0, result

    for case in cases:
        c.each_source(f"CREATE TABLE {case.definition}")
        case.write(c.sources, "old", case.rows[::2])
    succeed("run")
    for case in cases:
        case.write(c.sources, "old", case.rows[1::2])
    # A merge deletes only the rows that the source's rule gives to the stream.
    c.each_source(*(f"DELETE FROM {case.name} WHERE id % 3 = 0" for case in cases))
    succeed("run", "verify move")
    with Routes.open("move", c.path) as routes:
        for case in cases:
            case.assert_placed(c.targets, "new", [row for row in case.rows if row[0] % 3])
            case.assert_routed(routes, SOURCES, "old")
        if not switches:
            return
        succeed("switch move --yes --timeout 200")
        for case in cases:
            case.assert_routed(routes, TARGETS, "new")
            case.write(c.targets, "new", [row for row in case.rows if row[0] % 3 == 0])
    for target in c.targets.values():
        target.run(*(f"DELETE FROM {case.name} WHERE id % 3 = 1" for case in cases))
    succeed("reverse move --yes --timeout 200")
    for case in cases:
        case.assert_placed(c.sources, "old", [row for row in case.rows if row[0] % 3 != 1])


@pytest.mark.slow
def test_every_type_is_hashed_as_an_application_spells_it(cluster, cli):
    play(cluster, cli, 0, KINDS, switches=False)


@pytest.mark.slow
def test_zerofill_columns_keep_their_places_through_a_switch_and_back(cluster, cli):
    play(cluster, cli, 1, [kind for kind in KINDS if "(8" in kind.type and "zerofill" in kind.type], switches=True)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(2, 6))
def test_every_type_under_random_vindexes_through_a_switch_and_back(cluster, cli, seed):
    play(cluster, cli, seed, KINDS, switches=True)
