"""Verification beside writers and followers, under span settings, and after being cut short."""

from contextlib import contextmanager

import pytest

from shardferry.cutover import switch
from shardferry.planning.span_settings import set_spans, unset_spans
from shardferry.sharding import KeyRange
from shardferry.verify import unverified, verify
from support.background import in_thread
from support.cluster import wait_for
from support.engine import follow
from support.verifying import found, run_verify, writing

ITEMS = "CREATE TABLE items (id BIGINT PRIMARY KEY, n INT, flag BOOL, name VARCHAR(20))"


def items(c, count):
    c.each_source(ITEMS)
    c.insert("items", [(i, 0, 0, f"n{i}") for i in range(1, count + 1)])
    c.sync()


@contextmanager
def following(c, wanted=True):
    if not wanted:
        yield
        return
    with c.engine() as engine, in_thread(lambda: follow(engine), engine.stop):
        unclaimed = "SELECT COUNT(*) FROM _shardferry_progress WHERE token IS NULL"
        for target in c.targets.values():
            held = "SELECT MIN(IS_USED_LOCK(CONCAT('shardferry:lease:', token)) IS NOT NULL) FROM _shardferry_progress"
            wait_for(lambda: not target.value(unclaimed) and target.value(held))  # noqa: B023
        yield


def churn(chance):
    id = chance.randrange(20, 200)
    yield 1, "UPDATE items SET n = n + 1, flag = RAND() < 0.5 WHERE id = 1"
    yield 2, chance.choice(["DELETE FROM items WHERE id = 2", "REPLACE items VALUES (2, 0, 0, 'n2')"])
    yield id, chance.choice([f"DELETE FROM items WHERE id = {id}", f"REPLACE items VALUES ({id}, RAND() * 99, 0, 'x')"])


@pytest.mark.slow
@pytest.mark.parametrize("has_follower", [False, True], ids=["alone", "beside a follower"])
def test_rows_in_flight_are_excused_and_planted_ones_are_not(cluster, has_follower):
    c = cluster(2, 1)
    items(c, 200)
    with following(c, has_follower), writing(c, churn):
        assert found(run_verify(c, passes=True)) == []
        c.target.run(
            "UPDATE items SET n = 5 WHERE id = 10",
            "DELETE FROM items WHERE id = 11",
            "INSERT INTO items VALUES (900, 0, 0, '')",
        )
        verdicts = run_verify(c, repair=True, passes=True)
        assert found(verdicts) == [("changed", "10", "n"), ("extra", "900"), ("missing", "11")]
    c.sync()
    c.assert_equal()


@pytest.mark.slow
def test_a_hot_row_that_always_arrives_damaged(cluster):
    c = cluster()
    items(c, 3)
    c.target.run(
        "CREATE TRIGGER damage BEFORE INSERT ON items FOR EACH ROW SET NEW.name = IF(NEW.id = 1, 'x', NEW.name)"
    )
    with following(c), writing(c, lambda _: [(1, "UPDATE items SET n = n + 1 WHERE id <= 2")]):
        assert found(run_verify(c, passes=False)) == [("changed", "1", "name")]


def test_a_hot_table_with_no_key(cluster):
    c = cluster()
    c.source.run("CREATE TABLE t (id INT, n INT)", "INSERT INTO t VALUES (1, 0), (2, 0), (2, 0)")
    c.sync()
    with writing(c, lambda _: [(1, "UPDATE t SET n = n + 1 WHERE id = 1")]):
        assert found(run_verify(c, passes=True)) == []


def test_a_stream_that_cannot_move_gives_no_verdict_on_rows_in_flight(cluster):
    c = cluster()
    items(c, 3)
    c.source.run("UPDATE items SET n = 1", "SET binlog_format = STATEMENT", "UPDATE items SET n = 2")
    [verdict] = run_verify(c, passes=False)
    assert "logged as a statement" in verdict.error and not verdict.differences


def test_a_change_of_definition_in_flight_is_followed(cluster):
    c = cluster()
    items(c, 3)
    c.source.run("ALTER TABLE items ADD extra INT DEFAULT 4", "UPDATE items SET extra = 5 WHERE id = 1")
    c.target.run("UPDATE items SET n = 9 WHERE id = 2")
    assert found(run_verify(c, passes=False)) == [("changed", "2", "n")]


def test_equal_tables_are_verified_without_any_write(cluster):
    c = cluster(1, 2)
    items(c, 20)
    before = c.source.value("SELECT @@gtid_executed")
    run_verify(c, repair=True, passes=True)
    assert c.source.value("SELECT @@gtid_executed") == before


@pytest.mark.slow
def test_it_goes_on_after_a_kill(cluster):
    c = cluster()
    items(c, 3000)
    c.target.run("DELETE FROM items WHERE id IN (3, 2990)")
    with c.move() as move:
        set_spans(move, "items", KeyRange(), {"max_rows_per_second": 40})
        process = c.start("verify")
        wait_for(lambda: "1 missing" in unverified(move)[0][2])
        process.kill()
        process.communicate()
        unset_spans(move, "items", KeyRange(), None)
    # Behind the checkpoint: only a verification that starts over can see it.
    c.target.run("DELETE FROM items WHERE id = 4")
    [verdict] = run_verify(c, passes=False)
    assert (verdict.resumed, verdict.rows, found([verdict])) == (True, 3000, [("missing", "2990"), ("missing", "3")])
    [verdict] = run_verify(c, passes=False)
    assert (verdict.resumed, verdict.missing) == (False, 3)


def test_it_keeps_to_a_rate_and_stops_at_a_pause(cluster):
    c = cluster(spans=[{"max_rows_per_second": 100}])
    items(c, 40)
    run_verify(c, passes=True)
    c.insert("items", [(i, 0, 0, "") for i in range(41, 2000)])
    c.target.insert("items", [(i, 0, 0, "") for i in range(41, 2000)])
    steps = []
    with c.engine() as engine:

        def observe(verdict):
            steps.append(verdict.rows)
            if len(steps) == 2:
                set_spans(engine.move, "items", KeyRange(), {"paused": True})

        [verdict] = verify(engine, observer=observe)
        assert steps[:2] == [50, 100] and steps[-1] < 1999
        assert "paused by span" in verdict.error
        assert "paused by span" in verify(engine)[0].error
        assert unverified(engine.move) == [], "a pause says nothing against the earlier pass"


def test_a_shard_that_fails_hides_no_other(cluster):
    c = cluster(2, 2)
    items(c, 20)
    c.targets["80-"].run(f"DROP DATABASE {c.targets['80-'].name}")
    first, second = run_verify(c)
    assert first.passed and "Unknown database" in second.error


def test_a_switched_range_is_never_repaired_and_does_not_hold_up_the_rest(cluster):
    c = cluster(2, 2)
    items(c, 20)
    run_verify(c, passes=True)
    with c.move() as move:
        switch(move, keyrange=KeyRange.parse("-80"))
        switched, other = move.catalog().streams
    c.targets["-80"].run("UPDATE items SET n = 7")
    assert [verdict.stream for verdict in run_verify(c, repair=True, passes=True)] == [other]
    [verdict] = run_verify(c, streams=[switched], repair=True, passes=False)
    assert "switched" in verdict.error
    assert c.targets["-80"].run("SELECT DISTINCT n FROM items") == [(7,)]
