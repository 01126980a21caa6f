"""Somebody writes, remakes or replaces what a move has copied into a SQLite file."""

import shutil

import pytest

from shardferry.connectors.sqlite.removal import remove_tables, rows_at_risk
from support.background import in_thread
from support.cluster import wait_for
from support.engine import follow, result, sync
from support.sqlite import File, Files
from support.verifying import run_verify

ITEMS = "CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)"
AS_THE_FIRST_RELEASE_LEFT_IT = (
    "".join(f"DROP TRIGGER IF EXISTS _shardferry_{event}_t;" for event in ("insert", "update", "delete"))
    + "DROP TABLE IF EXISTS _shardferry_writes"
)


def copied(tmp_path, rows=5, **workflow):
    c = Files(tmp_path, 1, 1, **workflow)
    c.source.run(ITEMS)
    c.insert("t", [(id, "copied") for id in range(rows)])
    c.sync()
    return c


def test_a_remade_table_with_the_users_rows_is_not_the_copy(tmp_path, cli):
    c = copied(tmp_path)
    c.target.run(f"DROP TABLE t; {ITEMS}; INSERT INTO t VALUES (1, 'mine')")
    assert "did not put there" in c.try_sync()["t"]
    assert "did not put there" in cli(c, "check").out
    assert cli(c, "verify", "move", "--repair").code != 0
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert c.target.tables() == ["t"] and c.target.ask("SELECT * FROM t") == [(1, "mine")]


@pytest.mark.parametrize(
    "script",
    [
        f"DROP TABLE t; {ITEMS}",
        f"ALTER TABLE t RENAME TO kept; {ITEMS}",
        "DELETE FROM t",
        f"{AS_THE_FIRST_RELEASE_LEFT_IT}; DROP TABLE t; {ITEMS}",
    ],
    ids=["remade", "renamed", "emptied", "first release"],
)
def test_an_empty_table_is_filled_again(tmp_path, script):
    c = copied(tmp_path)
    c.target.run(script)
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("write", ["INSERT INTO t VALUES (9, 'mine')", "UPDATE t SET note = 'mine' WHERE id = 1"])
def test_neither_a_refresh_nor_cancel_undoes_the_users_write(tmp_path, cli, write):
    c = copied(tmp_path)
    c.target.run(write)
    before = c.target.dump("t")
    assert "has written" in c.try_sync()["t"] and "has written" in c.try_refresh()["t"]
    assert "has written" in cli(c, "check").out
    result = cli(c, "cancel", "move", "--yes")
    assert result.code == 2 and "1 row that no source shard has" in result.err and "--allow-data-loss" in result.err
    assert c.target.dump("t") == before
    with c.move() as move:
        assert remove_tables(move.workflow, move.store, allow_data_loss=True) == ["t"]
    assert c.target.tables() == []


def test_deleted_rows_block_the_table_until_a_repair(tmp_path):
    c = copied(tmp_path)
    c.target.run("DELETE FROM t WHERE id = 2")
    assert "--repair" in c.try_sync()["t"]
    run_verify(c, repair=True, passes=True)
    c.sync()
    c.assert_equal()


def test_our_own_writes_and_the_sources_changes_put_nothing_at_risk(tmp_path, cli):
    c = copied(tmp_path)
    c.source.run("ALTER TABLE t ADD n INT; DELETE FROM t WHERE id = 1")
    c.refresh()
    c.source.run("UPDATE t SET n = 1")
    run_verify(c, repair=True, passes=True)
    c.source.run("DELETE FROM t")
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert c.target.ask("SELECT name FROM sqlite_master") == []


def test_a_table_of_the_first_release_is_compared_with_its_source_before_it_is_dropped(tmp_path, cli):
    c = copied(tmp_path)
    copies = c.copies("t")
    c.target.run(AS_THE_FIRST_RELEASE_LEFT_IT)
    with c.move() as move:
        assert rows_at_risk(move.workflow, move.store) == []
    c.target.run(f"DROP TABLE t; {ITEMS}; INSERT INTO t VALUES (1, 'mine'), (2, 'copied'), (9, 'mine')")
    c.sync()
    assert c.copies("t") == copies
    assert "2 rows that no source shard has" in cli(c, "cancel", "move", "--yes").err
    assert len(c.target.dump("t")) == 3


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
@pytest.mark.parametrize("how", ["moved over", "copied over", "deleted"])
def test_a_file_that_is_replaced_during_a_copy(tmp_path, journal, how):
    c, steps = Files(tmp_path, 1, 1, spans=[{"chunk_bytes": 100}]), []
    c.source.run(ITEMS)
    c.insert("t", [(id, "copied") for id in range(100)])
    c.target.run(f"PRAGMA journal_mode = {journal}")
    backup = tmp_path / "backup.db"

    def observe(status):
        if status.rows > 20 and not steps:
            steps.append(c.target.run(f"VACUUM INTO '{backup}'"))
        if status.rows > 60 and len(steps) == 1:
            steps.append(replace_file(c.target, backup, how))

    with c.engine(observe) as engine:
        outcomes = sync(engine)
    assert len(steps) == 2 and [result(outcome) for outcome in outcomes] == ["done"]
    c.assert_equal()


def replace_file(file, backup, how):
    if how == "copied over":
        with File(backup).connect() as old, file.connect() as new:
            old.backup(new)
        return
    for path in file.path.parent.glob(f"{file.path.name}*"):
        path.unlink()
    if how == "moved over":
        backup.rename(file.path)


def test_a_follower_notices_that_a_finished_copy_was_put_back(tmp_path, tune):
    tune(recheck_seconds=0.1)
    c = copied(tmp_path)
    shutil.copy(c.target.path, tmp_path / "backup.db")
    c.insert("t", [(9, "later")])
    c.refresh()
    with c.engine() as engine, in_thread(lambda: follow(engine), engine.stop):
        (tmp_path / "backup.db").rename(c.target.path)
        wait_for(lambda: len(c.target.dump("t")) == 6)


def test_a_file_that_is_put_back_under_an_initial_filter_blocks(tmp_path):
    c = copied(tmp_path, initial_snapshot_filters={"t": "note <> 'old'"})
    shutil.copy(c.target.path, tmp_path / "backup.db")
    c.insert("t", [(9, "later")])
    c.refresh()
    c.source.run("UPDATE t SET note = 'old' WHERE id = 9")
    (tmp_path / "backup.db").rename(c.target.path)
    for _ in range(2):
        assert "put back" in c.try_sync()["t"]
    del c.workflow["initial_snapshot_filters"]
    c.sync()
    c.assert_equal()
