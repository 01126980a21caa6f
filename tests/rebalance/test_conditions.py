"""The SQL that tells moving rows agrees with the application's own functions, on a real server."""

import random

import pytest

from shardferry.connectors.mysql.shared.conditions import is_moving
from shardferry.planning.discovery import discover
from support.buckets import Layout, counted, listed, sharded

DICE = random.Random(19)
EDGES = [sign * (2**bits + step) for bits in (0, 3, 31, 32, 62) for sign in (1, -1) for step in (-1, 0, 1)]
LONGS = sorted({*EDGES, -(2**63), 2**63 - 1, *(DICE.randint(-(2**63), 2**63 - 1) for _ in range(60)), *range(-30, 30)})
INTS = [number for number in LONGS if -(2**31) <= number < 2**31]
UNSIGNED = [2**64 - 1, *(number for number in LONGS if number >= 0)]
TEXTS = ["", "acme", "globex", "o'neil", "日本", "a\\b", *map(str, range(30))]


@pytest.mark.parametrize(
    ("old", "new", "column", "values"),
    [
        (counted("mod", 2), counted("mod", 3), "BIGINT UNSIGNED", UNSIGNED),
        (counted("mod", 2, negative="abs"), counted("mod", 3, negative="abs"), "BIGINT", LONGS),
        (counted("mod", 2, negative="floor"), counted("mod", 3, negative="floor"), "BIGINT", LONGS),
        (counted("java_hash", 2, type="int"), counted("java_hash", 3, type="int"), "INT", INTS),
        (counted("java_hash", 2, type="long"), counted("java_hash", 3, type="long"), "BIGINT", LONGS),
        (counted("crc32", 2), counted("crc32", 3), "VARCHAR(9)", TEXTS),
        (
            counted("mod", 2),
            Layout("crc32", {"db0": ["0..39"], "db1": ["40..99"], "db2": ["*"]}, {"count": 128}),
            "BIGINT UNSIGNED",
            UNSIGNED,
        ),
        (listed("..9", "10.."), listed(["..-20", 3, 25], "*", ["0..2", "4..8", "4000000000.."]), "BIGINT", LONGS),
        (listed(["acme", "日本"], "*"), listed(["o'neil", "acme"], ["globex", "a\\b"], "*"), "VARCHAR(9)", TEXTS),
        (listed(["acme", "日本"], "*"), listed("*", "globex", "acme"), "VARBINARY(9)", TEXTS),
    ],
)
def test_the_rows_that_leave_and_arrive(cluster, old, new, column, values):
    c = sharded(cluster, old, new, column="v")
    for name, database in c.sources.items():
        c.config["keyspaces"]["new"]["shards"][name]["url"] = database.url
    c.each_source(f"CREATE TABLE t (id INT PRIMARY KEY, v {column})")
    with c.move() as move:
        plan = discover(move).planned["t"].plan
    c.source.insert("t", [*enumerate([*values, None])])

    def selected(moving):
        return {values[id] for (id,) in c.source.run(f"SELECT id FROM t WHERE {is_moving(moving, 't')}")}

    for name in c.sources:
        for here, there, found in ((old, new, plan.leaving), (new, old, plan.arriving)):
            own = {value for value in values if here.shard_of(value) == name}
            chosen = selected(found[name]) if name in found else set()
            assert chosen & own == {value for value in own if there.shard_of(value) != name}
            # Whatever the other keyspace puts on this database is never among them, so nothing is echoed.
            assert not [value for value in chosen if there.shard_of(value) == name]
