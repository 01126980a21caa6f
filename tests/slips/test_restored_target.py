"""A target that is put back to a backup, with or without its checkpoints, gets its rows again."""

import pytest

from support.cluster import wait_for
from support.cutovers import ITEMS, ROWS
from support.faults import await_equal, following
from support.restores import ColdBackup, Dump, next_second

LATER = [(key, 1) for key in range(100, 600)]


@pytest.fixture
def copied(cluster, server):
    made = cluster(server=server)
    made.source.run(ITEMS)
    made.insert("items", ROWS)
    made.sync()
    return made


def test_a_follower_goes_on_from_a_restored_checkpoint(copied):
    with following(copied):
        copied.source.run("UPDATE items SET n = 5")
        await_equal(copied)
        dump = Dump(copied.target)
        copied.insert("items", LATER)
        await_equal(copied)
        # The table first, so that the follower cannot write between the two.
        dump.load("items", "_shardferry_progress", logged=False)
        copied.source.run("DELETE FROM items WHERE id = 1")
        await_equal(copied)


def test_a_checkpoint_that_is_put_back_under_the_same_claim_is_noticed(copied):
    """Neither table is created anew, so only the checkpoint itself can tell."""
    with following(copied):
        copied.source.run("UPDATE items SET n = 5")
        await_equal(copied)
        copies = copied.copies("items")
        copied.target.run("CREATE TEMPORARY TABLE saved SELECT * FROM _shardferry_progress")
        copied.insert("items", LATER)
        await_equal(copied)
        copied.target.run(
            "BEGIN", "REPLACE INTO _shardferry_progress SELECT * FROM saved", "DELETE FROM items WHERE n = 1", "COMMIT"
        )
        copied.source.run("DELETE FROM items WHERE id = 1")
        await_equal(copied)
    assert copied.copies("items") == copies


def test_a_run_between_two_tables_of_a_dump_loses_nothing(copied):
    dump = Dump(copied.target)
    copied.insert("items", LATER)
    copied.sync()
    next_second()
    dump.load(*(table for table in dump.tables if table != "items"), logged=False)
    copied.sync()
    dump.load("items", logged=False)
    copied.sync()
    copied.assert_equal()


def test_a_follower_copies_a_table_again_that_was_restored_alone(copied):
    dump = Dump(copied.target)
    with following(copied):
        copied.insert("items", LATER)
        wait_for(lambda: copied.target.count("items") == len(ROWS) + len(LATER))
        next_second()
        dump.load("items", logged=False)
        copied.source.run("DELETE FROM items WHERE id = 1")
        await_equal(copied)


def test_a_whole_dump_and_an_alter_cost_no_new_copy(copied):
    copies, dump = copied.copies("items"), Dump(copied.target)
    copied.insert("items", LATER)
    copied.sync()
    next_second()
    dump.load()
    copied.sync()
    next_second()
    copied.target.run("ALTER TABLE items ADD INDEX (n)")
    copied.sync()
    copied.assert_equal()
    assert copied.copies("items") == copies


def test_raising_the_counter_is_not_taken_for_a_restore(cluster):
    made = cluster()
    made.source.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    made.sync()
    copies = made.copies("t")
    next_second()
    made.source.run("INSERT INTO t VALUES (50)", "DELETE FROM t WHERE id = 50")
    made.sync()
    assert "AUTO_INCREMENT=51" in made.target.definition("t")
    made.sync()
    assert made.copies("t") == copies


@pytest.mark.soak
def test_a_target_server_from_a_cold_backup_catches_up(cluster, server):
    made = cluster(target_server=server)
    made.source.run(ITEMS)
    made.insert("items", ROWS)
    made.sync()
    backup = ColdBackup(server, made.target)
    with following(made):
        made.insert("items", LATER)
        await_equal(made)
        backup.restore()
        await_equal(made)
