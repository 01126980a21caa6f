"""The commands and Dagster's jobs work on tables that are named with their schema."""

from contextlib import ExitStack, closing

import dagster as dg
import pyarrow.parquet as pq
import pytest

from support.dagster_runs import Project
from support.faults import await_equal, following
from support.postgres import PostgresDatabase
from support.verifying import run_verify

pytestmark = pytest.mark.soak


def test_from_init_to_export(c, cli, monkeypatch):
    c.items()
    c.publish()
    monkeypatch.chdir(c.folder)
    for command in (
        ["init", "--source", c.source.url, "--lake", "lake"],
        ["check"],
        ["plan"],
        ["spans", "set", "move", "public.items", "max_rows_per_second=1000"],
        ["run"],
        ["tables", "resnapshot", "move", "public.items"],
        ["run"],
        ["verify"],
        ["compact"],
        ["export", "move", "public.items", "out.parquet"],
    ):
        result = cli(None, *command)
        assert result.code == 0, (command, result)
    assert "Did you mean 'public.items'?" in cli(None, "spans", "set", "move", "items", "paused=true").err
    assert sorted(pq.read_table("out.parquet")["id"].to_pylist()) == [*range(1, 11)]


def test_dagster_copies_and_streams(c):
    c.items()
    c.publish()
    with dg.instance_for_test() as instance:
        project = Project(c, instance)
        project.run("snapshot", {"row_filters": {"public.items": "n > 2"}})
        c.run("DELETE FROM items WHERE id = 5")
        end = c.source.value("SELECT pg_current_wal_flush_lsn()")
        project.run("stream")
    c.assert_equal(select="SELECT * FROM items WHERE n > 2")
    assert c.has_passed(end)


def test_a_follower_that_stands_by_takes_the_slot_over(c):
    c.items()
    c.publish()
    c.sync()
    with ExitStack() as first:
        first.enter_context(following(c))
        c.run("UPDATE items SET n = 1")
        await_equal(c)
        with following(c):
            c.run("UPDATE items SET n = 2")
            await_equal(c)
            first.close()
            c.run("UPDATE items SET n = 3")
            await_equal(c)


def test_a_reference_table_of_sharded_databases_arrives_once(c):
    c.items("items", "countries")
    c.publish()
    with closing(PostgresDatabase(c.source.server)) as other:
        other.run(
            "CREATE TABLE items (id int PRIMARY KEY, n int, note text); INSERT INTO items VALUES (11, 0, '')",
            "CREATE TABLE countries (LIKE items INCLUDING ALL); INSERT INTO countries VALUES (1, 1, 'row 1')",
            "CREATE PUBLICATION shardferry_move FOR ALL TABLES",
        )
        sharding = {"public.*": {"vindex": "hash", "column": "n"}, "countries": "reference"}
        c.config["keyspaces"]["old"] = {"shards": {"-80": c.source.url, "80-": other.url}, "sharding": sharding}
        c.sync()
        run_verify(c, passes=True)
    c.assert_equal("countries")
    assert c.count("public.items") == 11
