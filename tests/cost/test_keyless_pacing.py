"""A follower copies a large table without a key on connections of its own, so that the other tables go on."""

from contextlib import closing

import pytest

from shardferry.engine.run import Stopped
from support.background import in_thread
from support.cluster import wait_for


def make_tables(c, rows):
    c.source.run("CREATE TABLE keyed (id int PRIMARY KEY)", "CREATE TABLE log (id int)")
    c.source.insert("log", [(n,) for n in range(rows)])
    c.sync()


def test_keyed_tables_go_on_while_the_keyless_one_is_being_written(cluster, tune):
    tune(paced_rows=100, paced_seconds=0.2)
    c = cluster(1, 1)
    make_tables(c, 100)
    waiting = f"SELECT 1 FROM information_schema.PROCESSLIST WHERE DB = '{c.target.name}' AND INFO LIKE 'DELETE%log%'"
    with c.engine() as engine, in_thread(lambda: engine.outcomes(until=Stopped()), engine.stop) as follower:
        with closing(c.target.connect()) as reader:
            reader.begin()
            reader.cursor().execute("SELECT * FROM log FOR SHARE")
            c.source.run("INSERT INTO log VALUES (-1)")
            wait_for(lambda: c.target.run(waiting))
            c.source.run("INSERT INTO keyed VALUES (1)")
            wait_for(lambda: c.target.count("keyed") == 1)
            assert c.target.run(waiting)
        wait_for(lambda: c.target.count("log") == 101)
    c.assert_equal()
    assert {outcome.table: (outcome.is_done, outcome.rows) for outcome in follower.result()} == {
        "keyed": (True, 1),
        "log": (True, 101),
    }
    views = c.views()
    assert (views["log"].state, views["log"].rows, views["keyed"].note) == ("live", 101, "")
    assert "it has no key" in views["log"].note and "paced" in views["log"].note


@pytest.mark.slow
def test_a_table_is_paced_only_while_it_is_large_and_has_no_key(cluster, tune):
    tune(paced_rows=100, paced_seconds=0.2)
    c = cluster(1, 2)
    make_tables(c, 10)
    changes = [
        ("INSERT INTO log SELECT 100 + 10 * a.id + b.id FROM log a, log b", 110, True),
        ("DELETE FROM log WHERE id >= 150", 60, False),
        ("INSERT INTO log SELECT id + 1000 FROM log", 120, True),
        ("ALTER TABLE log ADD PRIMARY KEY (id)", 120, False),
        ("DELETE FROM log WHERE id = 1", 119, False),
    ]

    def shown():
        view = c.views()["log"]
        return sum(target.count("log") for target in c.targets.values()), view.state, "paced" in view.note

    with c.engine() as engine, in_thread(lambda: engine.outcomes(until=Stopped()), engine.stop):
        for statement, rows, is_paced in changes:
            c.source.run(statement)
            wait_for(lambda: shown() == (rows, "live", is_paced))  # noqa: B023
    c.assert_equal()
