"""`rename` gives a lake table another name, or merges several source tables into it."""

import json

import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from shardferry import read_table
from shardferry.engine.compaction import compact
from shardferry.planning.table_selection import resnapshot_tables
from support.background import repeating
from support.engine import catch_up
from support.lake import commits, soak_with_vectors
from support.readers import READERS
from support.shaped_lake import lake_rows, member_rows, source_rows

MERGE = {"rename": {"orders_*": "orders"}}
IDENTITY = "_source_table", "_source_shard", "id"


def add_members(c, *names, rows=3):
    """Every member has the same ids on every shard."""
    for name in names:
        c.each_source(f"CREATE TABLE {name} (id INT PRIMARY KEY, note VARCHAR(40))")
        for shard, database in c.sources.items():
            database.insert(name, [(id, f"{name} {shard} {id}") for id in range(rows)])


def assert_merged(c, *members, **options):
    assert lake_rows(c, "orders", *IDENTITY, "note", **options) == member_rows(c, members, "id, note")


def owner_format(c, table):
    return json.loads(c.delta(table).schema().to_arrow().field("_source_shard").metadata[b"shardferry"])["format"]


def test_a_renamed_table_is_written_verified_read_and_cancelled_under_its_new_name(lake, cli):
    c = lake(2, source_rule=None, rename={"users": "people"})
    add_members(c, "users", "plain")
    c.sync()
    c.each_source("UPDATE users SET note = 'changed' WHERE id = 1", "ALTER TABLE users ADD age INT DEFAULT 7")
    c.sync()
    assert sorted(path.name for path in (c.folder / "lake").iterdir()) == ["people", "plain"]
    assert lake_rows(c, "people", "_source_shard", "id", "note", "age") == source_rows(c, "users")
    assert [read_table("move", name, config=c.path).num_rows for name in ("people", "users")] == [6, 6]
    assert cli(c, "verify").code == 0
    # Earlier releases read formats 1 and 2.
    assert (owner_format(c, "people"), owner_format(c, "plain")) == (3, 1)
    actions = [action for commit in commits(c, "plain") for action in commit]
    assert {each["txn"]["appId"] for each in actions if "txn" in each} == {"shardferry/move/-80", "shardferry/move/80-"}
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert not [*(c.folder / "lake").iterdir()]


@pytest.mark.slow
@soak_with_vectors
def test_members_come_change_and_go_each_by_itself(lake, cli):
    c = lake(2, source_rule=None, lake_retention_hours=0, **MERGE)
    add_members(c, "orders_0", "orders_1", rows=10)
    c.sync()
    copies = c.copies("orders_0")
    add_members(c, "orders_2")
    c.each_source("TRUNCATE orders_1", "INSERT INTO orders_1 VALUES (1, 'again')", "DELETE FROM orders_0 WHERE id = 2")
    c.sync()
    members = "orders_0", "orders_1", "orders_2"
    c.each_source(*(f"ALTER TABLE {name} ADD total INT DEFAULT 5 AFTER id" for name in members))
    c.sync()
    assert c.delta("orders").metadata().partition_columns == ["_source_shard", "_source_table"]
    for reader in READERS:
        assert lake_rows(c, "orders", *IDENTITY, "total", "note", reader=reader) == member_rows(c, members)

    expected = member_rows(c, members, "id, note")
    c.each_source("DROP TABLE orders_2")
    c.try_sync()
    with c.move() as move:
        assert [*compact(move)] == [*compact(move, ["orders"])] == [*compact(move, ["orders_1"])] == ["orders"]
    assert cli(c, "verify", "--repair").code == 0
    c.sync()
    assert lake_rows(c, "orders", *IDENTITY, "note") == expected
    assert c.copies("orders_0") == copies
    assert c.views()["orders_0"].rows == 18

    assert read_table("move", "orders", config=c.path).num_rows == expected.total()
    assert cli(c, "export", "move", "orders_1", str(c.folder / "one.parquet")).code == 0
    assert pq.read_table(c.folder / "one.parquet")["note"].to_pylist() == ["again", "again"]
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert not [*(c.folder / "lake").iterdir()]


def test_a_new_member_lets_the_older_ones_change_the_columns(lake):
    c = lake(**MERGE)
    add_members(c, "orders_1", "orders_2")
    c.sync()
    copies, dropped = c.copies("orders_1"), member_rows(c, ["orders_2"])
    c.source.run("DROP TABLE orders_2", "ALTER TABLE orders_1 RENAME COLUMN note TO remark")
    c.source.run("CREATE TABLE orders_0 LIKE orders_1", "INSERT INTO orders_0 VALUES (1, 'new')")
    c.sync()
    assert lake_rows(c, "orders", *IDENTITY, "remark") == dropped + member_rows(c, ["orders_0", "orders_1"])
    assert c.copies("orders_1") == copies


def test_another_writers_change_costs_only_its_member_a_copy(lake, cli):
    c = lake(**MERGE)
    add_members(c, "orders_0", "orders_1")
    c.sync()
    copies = {name: c.copies(name) for name in ("orders_0", "orders_1")}
    c.delta("orders").delete("_source_table = 'orders_1' AND id = 1")
    row = c.read("orders").to_pandas().query("_source_table == 'orders_1'")[:1].assign(_source_shard="other")
    write_deltalake(c.delta("orders"), row.reset_index(drop=True), mode="append")
    verdicts = cli(c, "verify", "move", "--json").json["tables"]
    assert [(each["missing"], each["extra"]) for each in map(verdicts.get, copies)] == [(0, 0), (1, 1)]
    assert "another writer" in cli(c, "cancel", "move", "--yes").err
    cli(c, "verify", "--repair")
    assert_merged(c, *copies)
    c.sync()
    assert [c.copies(name) == before for name, before in copies.items()] == [True, False]


def test_a_refresh_replaces_one_members_rows_and_its_staged_files_outlive_a_vacuum(lake, monkeypatch):
    monkeypatch.setattr("shardferry.connectors.delta.vacuum._IN_FLIGHT_SECONDS", 0)
    c = lake(2, source_rule=None, mode="snapshot", lake_retention_hours=0, **MERGE)
    add_members(c, "orders_0", "orders_1")
    c.sync()
    before = member_rows(c, ["orders_0"], "id, note")
    c.each_source("UPDATE orders_0 SET note = 'unseen'", "DELETE FROM orders_1 WHERE id = 0")
    c.workflow["spans"] = [{"table": "orders_1", "keyrange": "80-", "paused": True}]
    with c.move() as move:
        resnapshot_tables(move, ["orders_1"])
    c.sync()
    assert c.count("orders") == 12
    with c.move() as move:
        compact(move)
    del c.workflow["spans"]
    c.sync()
    assert lake_rows(c, "orders", *IDENTITY, "note") == before + member_rows(c, ["orders_1"], "id, note")


@pytest.mark.parametrize(
    "edited", [{"a": "b", "b": "a"}, {"a": "c", "b": "a"}, {"a": "a", "b": "a"}], ids=["swap", "take", "merge"]
)
def test_an_edit_that_would_mix_rows_is_refused_and_costs_nothing_once_undone(lake, edited):
    c = lake()
    add_members(c, "a", "b")
    c.sync()
    copies = c.copies("b")
    c.workflow["rename"] = edited
    assert "another name with `rename`" in c.try_sync()["b"]
    c.assert_equal()
    del c.workflow["rename"]
    c.sync()
    c.assert_equal()
    assert c.copies("b") == copies


def test_another_workflows_table_is_refused_with_rename_as_the_remedy(lake, cli):
    c = lake()
    add_members(c, "users")
    c.sync()
    other = c.config["workflows"]["other"] = {"source": "old", "target": "new"}
    for command in ("check", "run"):
        result = cli(c, command, "other")
        assert result.code and "`rename`" in result.out + result.err, result
    other["rename"] = {"users": "users_too"}
    assert cli(c, "run", "other").code == 0
    assert (c.count("users"), c.count("users_too")) == (3, 3)


def test_a_column_that_the_lake_adds_is_refused_only_where_it_adds_it(lake):
    c = lake()
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, _source_table INT, _Deleted_At INT, _synced_at INT)")
    c.source.run("INSERT INTO t VALUES (1, 2, 3, 4)")
    c.sync()
    c.assert_equal()
    assert read_table("move", "t", config=c.path).column_names[-1] == "_source_shard"
    settings = {"_source_table": {"rename": {"t*": "all"}}, "_Deleted_At": {"lake_keep_deleted": True}}
    for column, setting in (settings | {"_synced_at": {"lake_synced_at": True}}).items():
        c.workflow.update(setting)
        assert f"a column named {column}, which a lake needs" in c.try_sync()["t"]
        del c.workflow[next(iter(setting))]


@pytest.mark.slow
def test_64_members_share_one_binlog_reader_for_each_shard(lake):
    c = lake(2, source_rule=None, **MERGE)
    members = [f"orders_{number:02}" for number in range(64)]
    add_members(c, *members, rows=1)
    c.sync()
    c.each_source(*(f"UPDATE {name} SET note = 'changed'" for name in members))
    threads = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%' AND DB = '{}'"
    summary = "performance_schema.events_statements_summary_global_by_event_name"
    dumps = f"SELECT SUM(COUNT_STAR) FROM {summary} WHERE EVENT_NAME LIKE 'statement/com/Binlog Dump%'"
    earlier, at_once = c.source.value(dumps), []

    def count_threads():
        at_once.extend(each.value(threads.format(each.name)) for each in c.sources.values())

    with c.engine() as engine, repeating(count_threads, 0.01):
        catch_up(engine)
    # Such a thread is too brief to be sure of seeing it. A batch starts two, one after the other.
    assert max(at_once) <= 1 and 2 <= c.source.value(dumps) - earlier <= 4
    assert_merged(c, *members)
