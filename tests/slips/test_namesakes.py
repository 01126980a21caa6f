"""Two moves of one name, such as a rehearsal and the real one, leave each other's fences and tables alone."""

import shutil

import pytest

from support.cutovers import ITEMS, ROWS, command, kill_at, rows, verified, with_items, writable
from support.restores import as_first_format, delete_store, second_config, store_file
from support.sqlite import Files

CANCEL = ("cancel", "move", "--yes")


def rehearsed(cluster):
    real = with_items(cluster())
    rehearsal = verified(second_config(real, "rehearsal", side="new"))
    command(rehearsal, "switch")
    command(rehearsal, "reverse")
    return real, rehearsal


@pytest.mark.slow
@pytest.mark.parametrize("is_first_format", [False, True])
def test_cancelling_a_rehearsal_leaves_the_real_moves_fence(cluster, cli, is_first_format):
    real, rehearsal = rehearsed(cluster)
    command(real, "switch")
    if is_first_format:
        as_first_format(real)
        as_first_format(rehearsal)
    assert "another move that is also named move" in cli(rehearsal, "switch", "move", "--yes").err
    assert cli(rehearsal, "recover", "move", "--yes").code == 0
    result = cli(rehearsal, *CANCEL)
    assert result.code == 0 and "belongs to another move" in result.err
    assert rehearsal.target.tables() == [] and writable(real) == ([], ["-"])
    real.target.run("UPDATE items SET n = 1")
    command(real, "reverse")
    assert rows(real.sources) == [(key, 1) for key, _ in ROWS]
    assert cli(real, *CANCEL).code == 0
    assert real.source.run("SHOW TRIGGERS") == [] and real.source.run("SHOW TABLES") == [("items",)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cancel", "recover", "reverse"])
def test_rolling_back_a_rehearsals_switch_does_not_lift_it(cluster, cli, name):
    real, rehearsal = rehearsed(cluster)
    kill_at(rehearsal, "switch", "catch up")
    command(real, "switch")
    assert cli(rehearsal, name, "move", "--yes").code == 0
    assert writable(real) == ([], ["-"])


@pytest.mark.slow
def test_two_moves_cannot_each_switch_a_part_of_the_source(cluster, cli):
    real = with_items(cluster(2, 2))
    rehearsal = verified(second_config(real, "rehearsal", side="new"))
    assert cli(real, "switch", "move", "--yes", "--keyrange=-80").code == 0
    refusal = cli(rehearsal, "switch", "move", "--yes", "--keyrange=80-")
    assert refusal.code == 1 and "has fenced source shard -80" in refusal.err
    assert writable(real) == (["80-"], ["-80"])


@pytest.mark.slow
def test_a_copy_of_the_folder_with_another_target_is_another_move(cluster, cli):
    real = with_items(cluster())
    rehearsal = second_config(real, "copy", side="new")
    shutil.copytree(store_file(real).parent, store_file(rehearsal).parent, dirs_exist_ok=True)
    command(verified(rehearsal), "switch")
    command(rehearsal, "reverse")
    command(real, "switch")
    assert cli(rehearsal, *CANCEL).code == 0
    assert writable(real) == ([], ["-"])


@pytest.mark.slow
def test_a_switched_moves_control_store_serves_no_other_target(cluster, cli):
    real = with_items(cluster())
    command(real, "switch")
    rehearsal = second_config(real, "shared", side="new")
    rehearsal.config["state"] = f"sqlite:///{store_file(real)}"
    for arguments in (["run"], ["complete", "move", "--yes", "--drop"], ["recover", "move", "--yes"]):
        result = cli(rehearsal, *arguments)
        assert result.code == 2 and "switched to another target" in result.err
    assert cli(real, "status").code == 0 and rows(real.sources) == ROWS


@pytest.mark.slow
@pytest.mark.parametrize("is_first_format", [False, True])
def test_cancel_leaves_the_tables_that_another_source_filled(cluster, cli, is_first_format):
    real = with_items(cluster())
    other = second_config(real, "other", side="old")
    other.source.run(ITEMS.replace("items", "more"), "INSERT INTO more VALUES (1, 1)")
    if is_first_format:
        as_first_format(real)
    other.sync()
    assert "also named move writes the target" in cli(real, "switch", "move", "--yes").err
    result = cli(other, *CANCEL)
    assert result.code == 0 and "items stays on the target" in result.err
    assert real.target.tables() == ["items"]
    copies = real.copies("items")
    real.source.run("UPDATE items SET n = 1")
    real.sync()
    real.assert_equal()
    assert real.copies("items") == copies


def test_a_new_control_store_finds_the_move_again_or_is_told_how(cluster, cli):
    real = with_items(cluster())
    copies = real.copies("items")
    delete_store(real)
    real.sync()
    delete_store(real)
    shards = real.config["keyspaces"]["old"]["shards"]
    shards["-"] = shards["-"].replace("127.0.0.1", "127.1")
    assert "shardferry recover move" in real.try_sync()["items"]
    assert "take over items" in cli(real, "recover", "move", "--yes").out
    real.source.run("UPDATE items SET n = 1")
    real.sync()
    real.assert_equal()
    assert real.copies("items") == copies


@pytest.mark.slow
def test_a_lake_table_is_neither_overwritten_nor_removed_by_another_source(lake, cli):
    real = lake()
    real.source.run(ITEMS)
    real.insert("items", ROWS)
    real.sync()
    other = second_config(real, "other", side="old")
    other.source.run(ITEMS, ITEMS.replace("items", "more"), "INSERT INTO more VALUES (1, 1)")
    blocked = other.try_sync()
    assert [*blocked] == ["items"] and "another move that is also named move" in blocked["items"]
    assert other.count("more") == 1 and cli(other, *CANCEL).code == 0
    assert other.count("more") == 0
    real.assert_equal()
    delete_store(real)
    real.sync()
    assert cli(real, *CANCEL).code == 0 and real.count("items") == 0


@pytest.mark.slow
def test_nor_is_a_sqlite_table(tmp_path, cli):
    (tmp_path / "real").mkdir()
    (tmp_path / "other").mkdir()
    real, other = Files(tmp_path / "real", 1, 1), Files(tmp_path / "other", 1, 1)
    other.config["keyspaces"]["new"] = real.config["keyspaces"]["new"]
    for number, each in enumerate((real, other)):
        each.each_source(f"CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES ({number})")
    real.sync()
    assert "another move that is also named move" in other.try_sync()["t"]
    assert cli(other, *CANCEL).code == 0
    real.assert_equal()
    assert cli(real, *CANCEL).code == 0 and real.target.tables() == []
