"""Time travel reaches as far back as `lake_retention_hours`. Days pass by backdating a table's files and log."""

import os
import time

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from support.lake import let_days_pass
from support.sqlite import Files

FILES, LOG = "delta.deletedFileRetentionDuration", "delta.logRetentionDuration"


def replaced_days_ago(tmp_path, days, **workflow):
    """Returns the move, and a version whose one file was written 15 days before it was replaced."""
    c = Files(tmp_path, **workflow)
    c.source.run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT); INSERT INTO t VALUES (1, 'old')")
    c.sync()
    version = delta(c).version()
    let_days_pass(c.lake / "t", 15)
    c.source.run("UPDATE t SET note = 'new'")
    c.refresh()
    let_days_pass(c.lake / "t", days)
    return c, version


def delta(c, version=None):
    return DeltaTable(c.lake / "t", version=version)


def notes(c, version):
    return pa.table(delta(c, version).scan())["note"].to_pylist()


def clean_up(c):
    """What any Delta writer does now and then."""
    delta(c).create_checkpoint()
    delta(c).cleanup_metadata()


def data_files(c):
    return len([*(c.lake / "t").glob("_source_shard=*/*.parquet")])


@pytest.mark.parametrize("days", [10, 55])
def test_a_long_retention_holds_against_compact_and_deltas_own_clean_up(tmp_path, cli, days):
    c, version = replaced_days_ago(tmp_path, days, lake_retention_hours=60 * 24)
    clean_up(c)
    assert cli(c, "compact").code == 0
    delta(c).vacuum(dry_run=False, full=True)
    assert notes(c, version) == ["old"]

    c.workflow["lake_retention_hours"] = 9 * 24
    assert cli(c, "compact").code == 0
    assert data_files(c) == 1 and notes(c, None) == ["new"]
    properties = delta(c).metadata().configuration
    assert (properties[FILES], properties[LOG]) == ("interval 216 hours", "interval 768 hours")


def test_a_raised_retention_keeps_files_that_a_delta_checkpoint_has_forgotten(tmp_path, cli):
    """The first release set no retention on its tables, whatever the config said, and so they are like this one."""
    c, version = replaced_days_ago(tmp_path, 10)
    assert not {FILES, LOG} & delta(c).metadata().configuration.keys()
    clean_up(c)
    orphan = c.lake / "t" / "_source_shard=-" / "orphan.parquet"
    orphan.write_bytes(b"left by a killed run")
    os.utime(orphan, (time.time() - 100 * 86400,) * 2)
    copies = c.copies("t")
    c.workflow["lake_retention_hours"] = 15 * 24
    for _ in range(2):
        assert cli(c, "compact").code == 0
        assert notes(c, version) == ["old"] and not orphan.exists()
        clean_up(c)
    c.sync()
    assert c.copies("t") == copies


def test_the_properties_follow_the_config_and_leave_the_users_own(tmp_path, cli):
    c, _ = replaced_days_ago(tmp_path, 0)
    delta(c).alter.set_table_properties({LOG: "interval 52 weeks", "team": "data"}, raise_if_not_exists=False)
    c.workflow["lake_retention_hours"] = 1000
    c.source.run("ALTER TABLE t RENAME note TO said")
    c.refresh()
    expected = {FILES: "interval 1000 hours", LOG: "interval 52 weeks", "team": "data"}
    assert expected.items() <= delta(c).metadata().configuration.items()
    version = delta(c).version()
    assert cli(c, "compact").code == 0 and delta(c).version() == version
    c.workflow["lake_retention_hours"] = 1
    assert cli(c, "compact").code == 0
    assert (expected | {FILES: "interval 168 hours"}).items() <= delta(c).metadata().configuration.items()


def test_a_table_of_somebody_elses_gets_no_property(tmp_path):
    c = Files(tmp_path, lake_retention_hours=1000)
    c.source.run("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    write_deltalake(c.lake / "t", pa.table({"id": [9]}))
    assert "did not put there" in c.try_sync()["t"]
    assert delta(c).version() == 0
