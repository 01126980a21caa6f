"""`max_connections` and `parallelism`. Connections are counted by their opening and closing in this process."""

import threading
import time

import pytest

from shardferry.connectors.mysql.connection import Connection
from shardferry.errors import ConfigError
from shardferry.verify import verify
from support.cluster import wait_for
from support.faults import await_equal, fill, following, results, sync_watching


@pytest.fixture
def most_open(monkeypatch):
    """Gives the most connections that were open at once since it was last called."""
    opened, counts, connect, lock = [], [0], Connection.__init__, threading.Lock()

    def counting(self, *arguments, **options):
        connect(self, *arguments, **options)
        with lock:
            opened[:] = [self, *(each for each in opened if each._driver.open)]
            counts.append(len(opened))

    def most():
        found, counts[:] = max(counts), [0]
        return found

    monkeypatch.setattr(Connection, "__init__", counting)
    return most


@pytest.mark.soak
def test_every_kind_of_work_stays_within_the_bound(cluster, most_open, caplog):
    c = fill(cluster(4, 2, target_rule=("xxhash", "id"), max_connections=16))
    c.sync()
    c.assert_equal()
    assert 5 <= most_open() <= 16
    with following(c):
        c.each_source("UPDATE t SET v = 'changed'", "CREATE TABLE late (id INT PRIMARY KEY)")
        await_equal_with(c, "late")
    assert most_open() <= 16
    assert "With max_connections at 35" in caplog.text
    c.target.run("UPDATE t SET v = 'wrong' LIMIT 3")
    with c.engine() as engine:
        assert sum(verdict.repaired for verdict in verify(engine, repair=True)) == 3
    assert most_open() <= 16
    c.assert_equal()


def await_equal_with(c, table):
    wait_for(lambda: all(table in target.tables() for target in c.targets.values()))
    await_equal(c)


def test_a_bound_below_one_source_shards_need_is_refused(cluster, caplog):
    c = fill(cluster(1, 4, max_connections=10))
    with pytest.raises(ConfigError, match="Raise max_connections to 11"):
        c.sync()
    c.workflow["max_connections"] = 11
    c.sync()
    assert "With max_connections at 22, both go on" in caplog.text
    c.assert_equal()
    with c.engine() as engine, pytest.raises(ConfigError, match="a verification takes 22 connections"):
        verify(engine)


@pytest.mark.parametrize(("workflow", "expected"), [({}, 7), ({"max_connections": 12}, 5), ({"parallelism": 1}, 3)])
def test_extra_loads_use_only_what_is_spare(cluster, most_open, tune, workflow, expected):
    """A reader, a writer and its lease; then the loaders; and a moment's binlog reader."""
    tune(parallel_chunk_bytes=0)
    c = fill(cluster(**workflow))
    c.sync()
    c.assert_equal()
    assert most_open() in (expected, expected + 1)


def test_connections_do_not_grow_with_tables(cluster, most_open):
    c = cluster(2, 2)
    c.each_source(*(f"CREATE TABLE t{number} (id INT PRIMARY KEY)" for number in range(12)))
    c.sync()
    for number in range(12):
        c.insert(f"t{number}", [(key,) for key in range(10)])
    c.sync()
    c.assert_equal()
    assert most_open() <= 2 * 4


def test_large_tables_are_copied_side_by_side_and_get_their_foreign_keys(cluster, tune):
    tune(large_table_bytes=0)
    c = cluster(mode="snapshot")
    c.source.run(
        "CREATE TABLE parent (id INT PRIMARY KEY)",
        "CREATE TABLE child (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES parent (id))",
        "INSERT INTO parent VALUES (1), (2)",
        "INSERT INTO child VALUES (7, 1), (8, 2)",
    )
    begun = {"parent": threading.Event(), "child": threading.Event()}
    child_is_live = threading.Event()

    def observe(_, status):
        if status.state == "copying":
            begun[status.table].set()
            assert all(event.wait(60) for event in begun.values())
            assert status.table == "child" or child_is_live.wait(60)
        elif (status.table, status.state) == ("child", "live"):
            child_is_live.set()

    outcomes = sync_watching(c, observe)
    assert (results(outcomes), sum(outcome.rows for outcome in outcomes)) == ({"done"}, 4)
    assert "FOREIGN KEY" in c.target.definition("child")
    c.assert_equal()


def test_followers_without_streams_leave_room_to_find_a_table(cluster):
    c = cluster(4, 1, max_connections=12)
    with following(c):
        time.sleep(1)  # For the followers to settle in first. Too short a time only makes the test milder.
        fill(c)
        wait_for(lambda: c.target.count("t") == 100, 30)


@pytest.mark.soak
def test_a_follower_that_is_cut_off_gets_its_connections_back_during_a_copy(cluster):
    slowly = {"table": "slow*", "max_rows_per_second": 10}
    c = fill(cluster(2, 2, max_connections=15, spans=[slowly], tables={"ignore": ["stage*"]}))
    c.each_source("CREATE TABLE staged (id INT PRIMARY KEY)")
    c.insert("staged", [(key,) for key in range(5000)])
    c.sync()

    def await_update(value):
        c.each_source(f"UPDATE t SET v = '{value}'")
        wait_for(lambda: all(t.value("SELECT MIN(v) FROM t") == value for t in c.targets.values()), 30)

    with following(c):
        await_update("first")
        c.each_source("RENAME TABLE staged TO slow")
        wait_for(lambda: any(target.count("slow") for target in c.targets.values()))
        writer = "SELECT IS_USED_LOCK(CONCAT('shardferry:writer:', token)) FROM _shardferry_progress"
        number = c.target.value(f"{writer} WHERE table_name = 't'")
        c.target.run(f"KILL {number}")
        await_update("second")
