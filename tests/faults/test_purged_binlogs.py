"""A purge never leaves a gap: the table stops, is copied again, or did not need what went."""

import time

import pytest

from shardferry.connectors.mysql.binlog.log import Binlog
from shardferry.planning.table_selection import resnapshot_tables
from support.faults import SMALL_CHUNKS, await_equal, fill, following, results, sync_watching
from support.replica import purge, rotate

CHANGES = ("DELETE FROM t WHERE id < 10", "UPDATE t SET v = 'new' WHERE id > 90", "INSERT INTO t VALUES (-1, 'a')")


@pytest.fixture
def cluster(cluster, mysql, spare):
    return lambda rows=100, **workflow: fill(cluster(server=spare, target_server=mysql, **workflow), rows)


def test_a_gap_stops_the_table_until_a_new_copy_is_asked_for(cluster, spare):
    cluster = cluster()
    cluster.sync()
    cluster.source.run(*CHANGES)
    purge(spare)
    cluster.source.run("DELETE FROM t WHERE id = 50")
    for _ in range(2):
        reason = cluster.try_sync()["t"]
        assert all(words in reason for words in ("purged", "tables resnapshot", "on_gap: recopy"))
    assert cluster.target.count("t") == 100
    with cluster.move() as move:
        resnapshot_tables(move, ["t"])
    cluster.sync()
    cluster.assert_equal()


def test_a_new_copy_closes_a_gap_and_never_empties_the_table(cluster, spare):
    cluster, counts = cluster(on_gap="recopy", spans=SMALL_CHUNKS), []
    cluster.sync()
    cluster.source.run(*CHANGES)
    purge(spare)
    assert results(sync_watching(cluster, lambda *_: counts.append(cluster.target.count("t")))) == {"done"}
    assert min(counts) == 91
    cluster.assert_equal()


def test_a_follower_closes_a_gap_too(cluster, spare):
    cluster = cluster(on_gap="recopy")
    cluster.sync()
    cluster.source.run(*CHANGES)
    purge(spare)
    with following(cluster):
        await_equal(cluster)


def test_a_purge_between_the_check_and_the_read_is_a_gap_like_any(cluster, spare, monkeypatch):
    cluster, dump = cluster(on_gap="recopy"), Binlog.dump
    cluster.sync()
    cluster.source.run(*CHANGES)

    def dump_after_a_purge(binlog, start):
        monkeypatch.setattr(Binlog, "dump", dump)
        purge(spare)
        return dump(binlog, start)

    monkeypatch.setattr(Binlog, "dump", dump_after_a_purge)
    cluster.sync()
    cluster.assert_equal()


def test_an_idle_stream_advances_and_so_survives_a_purge(cluster, spare):
    cluster = cluster(tables={"include": ["t"]})
    cluster.sync()
    copies = cluster.copies("t")
    cluster.source.run("CREATE TABLE other (id INT PRIMARY KEY)", "INSERT INTO other VALUES (1)")
    cluster.sync()
    purge(spare)
    cluster.source.run(*CHANGES)
    cluster.sync()
    cluster.assert_equal("t")
    assert cluster.copies("t") == copies


@pytest.mark.parametrize("catches_up", [True, False])
def test_a_snapshot_outlives_the_binlogs_only_by_catching_itself_up(cluster, spare, tune, catches_up):
    if catches_up:
        tune(catch_up_seconds=0.1)
    cluster = cluster(500, spans=[{"chunk_bytes": 1200}])
    files, chunks = [], {0}

    def after_each_chunk(move, status):
        """Changes rows on both sides of the cursor, and keeps the binlogs of the last three chunks."""
        if status.scanned not in chunks and status.state == "copying":
            chunks.add(status.scanned)
            n = len(chunks)
            cluster.source.run(
                f"UPDATE t SET v = 'changed {n}' WHERE id IN ({n}, {480 + n})",
                f"DELETE FROM t WHERE id IN ({20 + n}, {460 + n}, {480 + n - 2})",
            )
            files.append(rotate(spare))
            if len(files) > 3:
                purge(spare, files[-4])
            time.sleep(0.1 * catches_up)  # So a catch-up is due by the second chunk after each.

    outcomes = sync_watching(cluster, after_each_chunk)
    assert len(files) > 5
    assert results(outcomes) == {"done" if catches_up else "blocked"}
    if catches_up:
        cluster.assert_equal()
