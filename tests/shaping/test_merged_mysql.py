"""Several source tables merged into one MySQL table."""

import random
from collections import Counter

import pytest

from shardferry.planning.discovery import discover
from support.background import repeating
from support.cluster import wait_for
from support.engine import snapshot
from support.faults import catch_up
from support.forked import Worker
from support.oracle import shard_of

MEMBER = """CREATE TABLE {0} (id INT PRIMARY KEY, code INT, n INT NOT NULL, UNIQUE KEY by_code (code),
    CONSTRAINT {0}_positive CHECK (n >= 0))"""
RENAME = {"orders_*": "orders"}


def add_member(c, number, count=10):
    name = f"orders_{number:02}"
    c.each_source(MEMBER.format(name))
    c.insert(name, [(number * 1000 + i, number * 1000 + i, 0) for i in range(count)])


def merged(cluster, *shards, members=3, **workflow):
    c = cluster(*shards, rename=dict(RENAME), **workflow)
    for number in range(members):
        add_member(c, number)
    return c


def differences(c):
    """Between the sources' rows, each with its origin and the shard that it belongs on, and the targets'."""
    expected = Counter(
        (shard_of(c.targets, "hash", row[0]), f"{shard}|{table}".encode(), *row)
        for shard, source in c.sources.items()
        for table in source.tables()
        for row in source.run(f"SELECT * FROM {table}")
    )
    found = Counter(
        (shard, row[-1], *row[:-1])
        for shard, target in c.targets.items()
        for row in (target.run("SELECT *, _source_shard FROM orders") if target.count("orders") else ())
    )
    return [*(expected - found), *(found - expected)]


@pytest.mark.slow
def test_members_are_followed_join_and_are_truncated_one_by_one(cluster, cli):
    c = merged(cluster, 2, 3)
    c.sync()
    assert differences(c) == [] and c.target.tables() == ["orders"] and "by_code" in c.target.definition("orders")
    untouched = c.copies("orders_00")
    add_member(c, 64)
    c.each_source("TRUNCATE orders_01", "UPDATE orders_00 SET n = 5")
    # A row goes from one member to another under its key.
    c.source_of(2003).run(
        "BEGIN", "DELETE FROM orders_02 WHERE id = 2003", "INSERT INTO orders_00 VALUES (2003, 2003, 1)", "COMMIT"
    )
    c.sync()
    assert differences(c) == [] and c.copies("orders_00") == untouched
    assert cli(c, "verify", "move").code == 0
    for target in c.targets.values():
        target.run("UPDATE orders SET n = 99 WHERE id < 5", "DELETE FROM orders WHERE id > 64005")
    c.target.run("INSERT INTO orders (id, n) VALUES (-1, 0)")
    assert cli(c, "verify", "move").code == 1
    assert cli(c, "verify", "move", "--repair").code == 0
    assert differences(c) == []


@pytest.mark.parametrize("row", [(3, 7777, 0), (7777, 3, 0)], ids=["key", "unique value"])
@pytest.mark.parametrize("mode", ["stream", "snapshot"])
def test_a_collision_between_members_blocks_and_names_both(cluster, tune, row, mode):
    tune(duplicate_key_waits=())
    c = merged(cluster, mode=mode)
    c.source.insert("orders_02", [row])
    blocked = c.try_sync()
    assert [*blocked] == ["orders_02"] and "orders_00 and orders_02 both have a row with" in blocked["orders_02"]
    assert c.target.run("SELECT id, code FROM orders WHERE id = 3") == [(3, 3)]
    c.source.run("UPDATE orders_00 SET id = 8888, code = 8888 WHERE id = 3")
    c.sync()
    if mode == "snapshot":
        # With no log, only a refresh brings the changed row.
        assert {difference[2] for difference in differences(c)} <= {8888}
    else:
        assert differences(c) == []


def test_a_member_that_disagrees_is_held_and_the_table_follows_once_all_agree(cluster):
    c = merged(cluster)
    c.source.run("CREATE TABLE orders_log (id INT PRIMARY KEY, code INT, n BIGINT NOT NULL)")
    blocked = c.try_sync()
    assert [*blocked] == ["orders_log"] and c.target.count("orders") == 30
    assert "column n is bigint not null on the first and int not null on the second" in blocked["orders_log"]
    c.source.run("DROP TABLE orders_log", "CREATE TABLE orders_zz (id INT NOT NULL, code INT, n INT NOT NULL)")
    assert "the key is () on the first and (id) on the second" in c.try_sync()["orders_zz"]
    c.source.run("DROP TABLE orders_zz")
    for number in range(3):
        assert "code" in c.target.columns("orders")
        c.source.run(
            f"ALTER TABLE orders_{number:02} DROP code, ADD note INT DEFAULT 4", "UPDATE orders_02 SET n = n + 1"
        )
        blocked = c.try_sync()
        assert (number == 2 and not blocked) or "disagree" in blocked["orders_00"]
    assert differences(c) == []


def test_a_dropped_members_rows_stay_through_a_repair(cluster, cli):
    c = merged(cluster)
    c.sync()
    c.source.run("DROP TABLE orders_00")
    c.sync()
    assert cli(c, "verify", "move", "--repair").code == 0
    assert c.target.count("orders") == 30
    c.source.run("INSERT INTO orders_01 VALUES (1, 1, 1)")
    assert "came from orders_00, which is no longer replicated" in c.try_sync()["orders_01"]


def test_check_says_that_it_cannot_be_switched_and_cancel_drops_it(cluster, cli):
    c = merged(cluster)
    checked = cli(c, "check", "move")
    assert checked.code == 0 and "`switch` will refuse: orders is a merged table" in " ".join(checked.out.split())
    c.sync()
    switched = cli(c, "switch", "move", "--no-reverse", "--yes")
    assert switched.code == 2 and "orders is a merged table" in switched.err
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert c.target.tables() == []


def test_a_merged_table_that_was_dropped_on_the_target_is_copied_again_whole(cluster):
    c = merged(cluster, 2, 1)
    c.sync()
    c.target.run("DROP TABLE orders")
    c.sync()
    assert differences(c) == []


def binlog_reads(c):
    """How often a catch-up asks for the binlog, once every member has changed."""
    c.sync()
    c.source.run(*(f"UPDATE {table} SET n = n + 1" for table in c.source.tables()))
    c.source.run("TRUNCATE mysql.general_log", "SET GLOBAL log_output = 'TABLE', general_log = 1")
    try:
        catch_up(c)
    finally:
        c.source.run("SET GLOBAL general_log = 0")
    assert differences(c) == []
    return c.source.value("SELECT COUNT(*) FROM mysql.general_log WHERE command_type LIKE 'Binlog Dump%'")


@pytest.mark.slow
def test_64_members_read_a_shards_binlog_no_more_often_than_one(cluster):
    assert 0 < binlog_reads(merged(cluster, members=64)) <= binlog_reads(merged(cluster, members=1))


class Application:
    """Writes the members at random, and now and then alters all of them, truncates one, or adds one."""

    def __init__(self, c, seed):
        self._c, self._dice, self._members, self._alters, self._serial = c, random.Random(seed), 3, 0, 10**6
        self._cursors = {source: source.connect().cursor() for source in c.sources.values()}

    def write(self):
        dice, self._serial = self._dice, self._serial + 1
        one, other = (f"orders_{dice.randrange(self._members):02}" for _ in range(2))
        cursor = self._cursors[self._c.source_of(self._serial)]
        kind = dice.choices(
            ["insert", "update", "delete", "move", "truncate", "alter", "add"], [40, 30, 10, 15, 2, 1, 1]
        )[0]
        if kind == "insert":
            cursor.execute(f"INSERT INTO {one} (id, code, n) VALUES (%s, %s, 0)", (self._serial,) * 2)
        elif kind == "update":
            cursor.execute(f"UPDATE {one} SET n = n + 1 WHERE id % 3 = {dice.randrange(3)}")
        elif kind == "delete":
            cursor.execute(f"DELETE FROM {one} ORDER BY id LIMIT 1")
        elif kind == "move" and one != other:
            cursor.execute("BEGIN")
            cursor.execute(f"INSERT INTO {other} SELECT * FROM {one} ORDER BY id LIMIT 1")
            cursor.execute(f"DELETE FROM {one} ORDER BY id LIMIT 1")
            cursor.execute("COMMIT")
        elif kind == "truncate":
            cursor.execute(f"TRUNCATE {one}")
        elif kind == "alter":
            self._alters += 1
            clause = f"ADD extra INT DEFAULT {self._alters}" if self._alters % 2 else "DROP extra"
            for number in range(self._members):
                self._everywhere(f"ALTER TABLE orders_{number:02} {clause}")
        elif kind == "add" and self._members < 6:
            self._everywhere(f"CREATE TABLE orders_{self._members:02} LIKE orders_00")
            self._members += 1

    def _everywhere(self, statement):
        for cursor in self._cursors.values():
            cursor.execute(statement)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "kills"), [(1, 4), *(pytest.param(seed, 15, marks=pytest.mark.soak) for seed in range(2, 5))]
)
def test_random_writes_ddl_and_kills(cluster, cli, seed, kills):
    c, dice = merged(cluster, 2, 2, lease_seconds=2), random.Random(seed)
    with repeating(Application(c, seed).write, 0.02):
        for _ in range(kills):
            with Worker(c.path, follow=True) as worker:
                worker.await_status(times=dice.randint(5, 40))
                worker.kill()
    wait_for(lambda: not c.try_sync())
    assert differences(c) == []
    assert cli(c, "verify", "move").code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [{"exclude_columns": {"orders_*": "code"}}, {"computed_columns": {"orders_*": {"code": "DATE('2020-01-01')"}}}],
)
def test_an_edit_that_is_undone_after_one_member_has_had_it_leaves_no_other_without_its_values(cluster, edit):
    c = merged(cluster, 2, 1)
    c.sync()
    c.workflow.update(edit)
    with c.engine() as engine:
        discover(engine.move)
        snapshot(engine, tables=["orders_00"])
    del c.workflow[next(iter(edit))]
    c.sync()
    assert differences(c) == []


def test_a_unique_index_on_a_computed_column_displaces_no_other_members_row(cluster, tune):
    tune(duplicate_key_waits=())
    c = merged(cluster, computed_columns={"orders_*": {"code": "code * 2"}})
    c.sync()
    c.target.run("ALTER TABLE orders ADD UNIQUE (code)")
    c.source.run("INSERT INTO orders_01 VALUES (7777, 3, 0)")
    assert "orders_00 and orders_01 both have a row with code=6" in c.try_sync()["orders_01"]
    assert c.target.run("SELECT id FROM orders WHERE code = 6") == [(3,)]


def test_a_member_with_other_streams_is_held_and_commands_name_the_members(cluster, cli):
    c = merged(cluster, 2, 1)
    c.each_source("TRUNCATE orders_00")
    c.config["keyspaces"]["old"]["sharding"]["orders_00"] = "reference"
    blocked = c.try_sync()
    assert [*blocked] == ["orders_00"] and "different streams" in blocked["orders_00"]
    assert "Give the source's: orders_*" in cli(c, "tables", "resnapshot", "move", "orders").err


def test_status_gives_members_that_are_alike_one_row(cluster, cli):
    c = merged(cluster, members=6)
    c.source.run("ALTER TABLE orders_03 ADD note TEXT")
    c.try_sync()
    rows = [" ".join(line.split()) for line in cli(c, "status", "move").out.splitlines() if line.startswith("orders")]
    assert len(rows) == 2 and rows[1].startswith("orders_03") and "blocked" in rows[1]
    assert rows[0].startswith("orders_00 and 4 more, into orders") and "live 50" in rows[0]
