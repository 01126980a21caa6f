"""In a merge with no log, a row whose old unique value is in another's way must come back, on MySQL and SQLite."""

import pytest

from shardferry.model.flow import Stream
from shardferry.planning.table_selection import resnapshot_tables
from support.engine import snapshot
from support.sqlite import Files

COLUMNS = "id, seat, is_old"


@pytest.fixture(params=["mysql", "sqlite"])
def merge(request, tmp_path):
    def make(eu, us, **workflow):
        if request.param == "sqlite":
            c = Files(tmp_path, ["eu", "us"], 1, **workflow)
        else:
            c = request.getfixturevalue("cluster")(["eu", "us"], 1, source_rule=None, mode="snapshot", **workflow)
        c.each_source("CREATE TABLE t (id INT PRIMARY KEY, seat INT UNIQUE, is_old INT)")
        fill(c, eu, us)
        c.sync()
        return c

    return make


def fill(c, eu, us):
    c.each_source("DELETE FROM t")
    c.sources["eu"].insert("t", eu)
    c.sources["us"].insert("t", us)


def rows(database):
    ask = getattr(database, "ask", database.run)
    return sorted(ask(f"SELECT {COLUMNS} FROM t"))


def assert_merged(c):
    assert rows(c.target) == sorted(row for source in c.sources.values() for row in rows(source))


def ask_for_refresh(c):
    with c.move() as move:
        resnapshot_tables(move, ["t"])


def copy_shard(c, shard, stop_at=None):
    def observe(status):
        if stop_at and status.state == "copying" and status.rows >= stop_at:
            engine.stop.set()

    with c.engine(observe) as engine:
        snapshot(engine, streams=[Stream(shard, "-")])


def test_a_row_that_the_initial_filter_no_longer_passes_stays(merge):
    c = merge([(1, 10, 0), (2, 20, 0)], [(3, 30, 0), (4, 40, 0)], initial_snapshot_filters={"t": "is_old = 0"})
    # The seats go round, through both shards.
    fill(c, [(1, 40, 1), (2, 30, 1)], [(3, 10, 0), (4, 20, 1)])
    ask_for_refresh(c)
    copy_shard(c, "us")
    c.sync()
    assert_merged(c)


def test_a_row_that_its_shards_refresh_has_passed_stays(merge):
    c = merge([(id, id, 0) for id in range(1, 61)], [(100, 100, 0)], spans=[{"chunk_bytes": 60}])
    ask_for_refresh(c)
    copy_shard(c, "eu", stop_at=2)
    [eu] = [view.status for view in c.views()["t"].streams if view.stream.source == "eu"]
    assert eu.state == "copying" and eu.rows >= 2
    c.sources["eu"].run("UPDATE t SET seat = 99 WHERE id = 1")
    c.sources["us"].run("UPDATE t SET seat = 1")
    copy_shard(c, "us")
    c.sync()
    assert_merged(c)


def test_every_value_moves_to_the_next_row(merge):
    def seats(first, shift):
        return [(id, id + shift, 0) for id in range(first, 40, 2)]

    c = merge(seats(0, 0), seats(1, 0), spans=[{"chunk_bytes": 60}])
    fill(c, seats(0, 1), seats(1, 1))
    ask_for_refresh(c)
    c.sync()
    assert_merged(c)


def test_two_living_rows_with_one_value_block_and_both_stay(merge, tune):
    tune(duplicate_key_waits=(0,))
    c = merge([(1, 10, 0)], [(2, 20, 0), (3, 30, 0)], initial_snapshot_filters={"t": "is_old = 0"})
    fill(c, [(1, 30, 1)], [(2, 10, 0), (3, 30, 0)])
    ask_for_refresh(c)
    assert "seat=30" in c.try_sync()["t"]
    assert [id for id, *_ in rows(c.target)] == [1, 2, 3]
