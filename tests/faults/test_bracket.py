"""Commits placed at the exact moments at which a plain re-read goes wrong."""

import pytest

from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.target.target import MySQLTarget
from shardferry.engine.run import CaughtUp
from support.bank import Bank
from support.faults import SMALL_CHUNKS, catch_up, fill, results
from support.replica import admin


def around_snapshot(monkeypatch, *, before=lambda: None, after=lambda: None):
    """Acts once, on either side of the statement that opens a catch-up's snapshot."""
    execute = Connection.execute

    def execute_between(connection, sql, *arguments):
        if not str(sql).startswith("START TRANSACTION WITH CONSISTENT SNAPSHOT"):
            return execute(connection, sql, *arguments)
        monkeypatch.setattr(Connection, "execute", execute)
        before()
        result = execute(connection, sql)
        after()
        return result

    monkeypatch.setattr(Connection, "execute", execute_between)


def move_money(cluster):
    cluster.source.run(
        "BEGIN",
        "UPDATE checking SET balance = balance - 5 WHERE id = 0",
        "UPDATE savings SET balance = balance + 5 WHERE id = 1",
        "COMMIT",
    )


@pytest.mark.parametrize(("moment", "balance"), [("before", 995), ("after", 1000)])
def test_a_transfer_beside_the_snapshot_arrives_whole_and_is_not_lost(cluster, spare, monkeypatch, moment, balance):
    """The backlog names only the account that pays. The server's default isolation would ignore the snapshot."""
    cluster = cluster(server=spare)
    bank = Bank(cluster, branches=1, entries=0)
    cluster.sync()
    cluster.source.run("UPDATE checking SET card = 99 WHERE id = 0")
    around_snapshot(monkeypatch, **{moment: lambda: move_money(cluster)})
    admin(spare, "SET GLOBAL transaction_isolation = 'READ-COMMITTED'")
    try:
        assert catch_up(cluster) == {"done"}
    finally:
        admin(spare, "SET GLOBAL transaction_isolation = DEFAULT")
    assert bank.discrepancies(cluster.target) == {}
    assert cluster.target.run("SELECT card, balance FROM checking WHERE id = 0") == [(99, balance)]
    assert catch_up(cluster) == {"done"}
    cluster.assert_equal()


def test_ddl_beside_the_snapshot_starts_the_batch_over(cluster, monkeypatch):
    cluster = fill(cluster())
    cluster.sync()
    cluster.source.run("UPDATE t SET v = 'new' WHERE id = 1")
    ddl = ("ALTER TABLE t ADD w INT NOT NULL DEFAULT 3 FIRST", "UPDATE t SET w = 4 WHERE id = 2")
    around_snapshot(monkeypatch, after=lambda: cluster.source.run(*ddl))
    cluster.sync()
    cluster.assert_equal()


def test_the_source_is_unlocked_while_a_target_is_written(cluster, monkeypatch):
    cluster, commit, locks = fill(cluster()), MySQLTarget.commit, []
    cluster.sync()
    cluster.source.run("UPDATE t SET v = 'new'")

    def commit_after_a_look(target, *arguments):
        held = "SELECT COUNT(*) FROM performance_schema.metadata_locks WHERE OBJECT_SCHEMA = DATABASE()"
        locks.append(cluster.source.value(held))
        commit(target, *arguments)

    monkeypatch.setattr(MySQLTarget, "commit", commit_after_a_look)
    assert catch_up(cluster) == {"done"}
    assert locks == [0]


def test_a_catch_up_ends_although_the_source_outruns_it_and_says_that_it_is_behind(cluster):
    cluster = fill(cluster(spans=SMALL_CHUNKS), 200)
    cluster.sync()

    def write_more_than_a_batch(_=None):
        cluster.source.run(*(f"UPDATE t SET v = UUID() WHERE id % 2 = {half}" for half in (0, 1)))

    write_more_than_a_batch()
    with cluster.engine(write_more_than_a_batch) as engine:
        assert results(engine.outcomes(until=CaughtUp())) == {"done"}
    assert cluster.views()["t"].streams[0].status.behind
    cluster.sync()
    cluster.assert_equal()
