"""With no log, a row that makes way for another shard's is not brought back by its own change."""

import pytest

from support.sqlite import Files


@pytest.mark.parametrize("is_refresh", [False, True])
def test_resolving_a_collision_on_the_shard_that_has_finished_loses_no_row(tmp_path, tune, is_refresh):
    tune(duplicate_key_waits=(0,))
    c = Files(tmp_path, ["eu", "us"], 1)
    c.each_source("CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT UNIQUE)")
    if is_refresh:
        c.sync()
    c.sources["eu"].insert("t", [(1, "both")])
    c.sources["us"].insert("t", [(2, "both")])
    assert "resnapshot" in (c.try_refresh() if is_refresh else c.try_sync())["t"]
    [(winner,)] = c.target.ask("SELECT _source_shard FROM t")
    c.sources[winner].run("UPDATE t SET email = 'other'")
    c.sync()
    c.assert_equal(columns="id, email")
