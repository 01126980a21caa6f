"""Moves between SQLite files."""

import shutil
from contextlib import closing

import pytest

from shardferry.connectors.registry import open_target
from shardferry.errors import LeaseError
from support.cluster import wait_for
from support.forked import Worker
from support.sqlite import Files
from support.verifying import assert_repairs, found, run_verify

ITEMS = "CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)"
VALUES = (
    *("NULL", "0", "-1", "9223372036854775807", "-9223372036854775808", "1.0", "-0.0", "0.1 + 0.2", "9e999", "-9e999"),
    *("5e-324", "''", "'7'", "'7.0'", "'it''s'", "'x''00'''", "'ñ 🚢'", "'a' || char(0) || 'b'", "x''", "x'37'"),
    *("x'ff00'", "CAST(x'ff37' AS TEXT)", "CAST(x'e9' AS TEXT)"),
)
SMALL_CHUNKS = [{"chunk_bytes": 60}]


def items(ids):
    return [(id, f"note {id}") for id in ids]


def test_a_split_is_pruned_and_keeps_indexes_and_counters(tmp_path):
    c = Files(tmp_path, 2, 4)
    c.each_source(
        "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, note TEXT CHECK (note <> ''), size AS (length(note)));"
        "CREATE INDEX by_note ON t (lower(note)) WHERE id > 0; INSERT INTO t VALUES (9000, 'gone'); DELETE FROM t"
    )
    c.insert("t", items(range(-50, 2500)))
    c.sync()
    c.assert_equal()
    assert len(c.views()["t"].streams) == 4
    schema = "SELECT sql FROM sqlite_master WHERE tbl_name = 't' AND type <> 'trigger' ORDER BY 1"
    for file in c.targets.values():
        assert file.ask(schema) == c.source.ask(schema)
        assert file.ask("SELECT seq FROM sqlite_sequence") == [(9000,)]
    assert sum(verdict.rows for verdict in run_verify(c, passes=True)) == 2550


def test_every_class_of_value_stays_itself_in_every_kind_of_column(tmp_path):
    c, kinds = Files(tmp_path, 1, 2), ("", "INT", "REAL", "TEXT", "BLOB", "DECIMAL(9,2)", "BOOLEAN", "DATETIME", "ANY")
    c.source.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, {', '.join(f'c{i} {k}' for i, k in enumerate(kinds))})")
    c.source.run(";".join(f"INSERT INTO t VALUES (NULL{f', {value}' * len(kinds)})" for value in VALUES))
    c.sync()
    c.assert_equal()
    run_verify(c, passes=True)


@pytest.mark.parametrize(
    "definition",
    [
        "(id PRIMARY KEY, n)",
        "(id TEXT NOT NULL UNIQUE, n)",
        "(id BLOB, n, PRIMARY KEY (n DESC, id)) WITHOUT ROWID",
        "(id TEXT COLLATE NOCASE, n, PRIMARY KEY (id COLLATE BINARY))",
        "(id TEXT COLLATE NOCASE, n, PRIMARY KEY (n, id COLLATE BINARY))",
        "(id TEXT, n, PRIMARY KEY (id COLLATE NOCASE))",
        "(id, n)",
    ],
)
def test_keys_of_mixed_classes_are_paged_one_by_one(tmp_path, definition):
    c, keys = Files(tmp_path, 1, 1, spans=[{"chunk_bytes": 1}]), [*VALUES[1:], "'a'", "'A'", "'b'", "'B'"]
    c.source.run(f"CREATE TABLE t {definition}")
    c.source.run(";".join(f"INSERT OR IGNORE INTO t VALUES ({key}, {n % 2})" for n, key in enumerate(keys)))
    c.sync()
    c.assert_equal()
    c.source.run("DELETE FROM t WHERE n = 1")
    c.refresh()
    c.assert_equal()
    run_verify(c, passes=True)


def test_text_keys_are_routed_by_their_text_from_a_utf16_file(tmp_path):
    c = Files(tmp_path, 1, 4, vindex="xxhash", spans=SMALL_CHUNKS)
    c.source.run("PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (id PRIMARY KEY, note)")
    c.insert("t", items([*range(10), *"aĀĂz漢🚢", "17"]))
    c.sync()
    c.assert_equal()
    run_verify(c, passes=True)


def test_odd_names_and_filters_stay_text(tmp_path):
    c, table = Files(tmp_path, 1, 2), '"a ""b"" `c` :d %(e)s"'
    c.workflow["row_filters"] = {"a*": "\"%(x)s :y\" NOT LIKE '%(no)s :z?%' -- why"}
    c.source.run(f'CREATE TABLE {table} (id INTEGER PRIMARY KEY, "%(x)s :y" TEXT, [select] /* , ) */, "?")')
    c.source.insert(table, [(1, "yes", 1, 2), (2, "(no)s :z?", 3, 4), (3, "", 5, 6)])
    c.sync()
    c.assert_equal(table, where="id <> 2")
    run_verify(c, passes=True)


def test_excluded_columns_take_what_gives_them_away_along(tmp_path):
    c = Files(tmp_path, 1, 1, exclude_columns={"t": ["Secret"]})
    c.source.run(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, secret TEXT NOT NULL UNIQUE, note DEFAULT 'a, (b', hint AS"
        ' (substr("secret", 1, 2)), more AS (hint), UNIQUE (note, secret), CHECK (id > 0)); CREATE INDEX a ON t (hint);'
        "CREATE INDEX b ON t (note); INSERT INTO t (id, secret) VALUES (1, 'hunter2')"
    )
    c.sync()
    assert c.target.ask("SELECT * FROM t") == [(1, "a, (b")]
    assert c.target.ask("SELECT name FROM pragma_index_list('t')") == [("b",)]
    assert b"hunter2" not in c.target.path.read_bytes()
    run_verify(c, passes=True)


def test_a_killed_copy_goes_on_at_once_and_writes_no_row_twice(tmp_path):
    c = Files(tmp_path, 2, 3, spans=[{"max_rows_per_second": 200}])
    c.each_source(ITEMS)
    c.insert("t", items(range(4000)))

    def count():
        return sum(len(file.dump("t")) for file in c.targets.values() if "t" in file.tables())

    with Worker(c.path) as worker:
        wait_for(count)
        worker.kill()
    before = count()
    del c.workflow["spans"]
    c.sync()
    c.assert_equal()
    assert before < 4000 and sum(outcome.rows for outcome in c.outcomes) == 4000 - before


def test_one_writer_has_a_table_and_one_that_lost_its_lock_writes_nothing(tmp_path):
    c = Files(tmp_path, 1, 1)
    c.source.run(ITEMS)
    c.sync()
    with c.move() as move:
        first, second = (open_target(move.workflow, "-", move.workflow.target.shard("-"), move.store) for _ in "12")
    with closing(first), closing(second):
        held = first.claim(["t"])
        assert held["t"].phase == "live" and second.claim(["t"]) == {}
        shutil.rmtree(tmp_path / ".new0.db.shardferry")
        c.refresh()
        with pytest.raises(LeaseError):
            first.commit([], held, None)


@pytest.mark.parametrize("index", ["t (rank)", "t (abs(rank)) WHERE rank IS NOT NULL"])
def test_a_refresh_moves_unique_values_between_rows(tmp_path, index):
    c = Files(tmp_path, 1, 1, spans=SMALL_CHUNKS)
    c.source.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, rank INT, empty UNIQUE); CREATE UNIQUE INDEX r ON {index}")
    c.insert("t", [(id, id, None) for id in range(60)])
    c.sync()
    c.source.run("DELETE FROM t")
    c.insert("t", [(id, id + 1, None) for id in range(0, 55)] + [(id, 0, None) for id in (70,)])
    c.refresh()
    c.assert_equal()


def test_a_refresh_applies_filters_and_moves_rows_between_shards(tmp_path):
    c = Files(tmp_path, 2, 3)
    c.each_source("CREATE TABLE t (id INT NOT NULL, number INTEGER PRIMARY KEY)")
    c.insert("t", [(id, id) for id in range(100)])
    c.sync()
    c.each_source("DELETE FROM t")
    c.insert("t", [(id + 1000, id) for id in range(20, 120)])
    c.workflow["row_filters"] = {"t": "number % 3 <> 0"}
    c.sync()
    c.assert_equal(where="number % 3 <> 0")
    run_verify(c, passes=True)


@pytest.mark.parametrize("clause", ["", "ON CONFLICT REPLACE", "ON CONFLICT IGNORE"])
def test_a_merge_blocks_on_two_living_rows_with_one_key(tmp_path, tune, clause):
    tune(duplicate_key_waits=(0,))
    c = Files(tmp_path, ["eu", "us"], 1)
    c.each_source(f"CREATE TABLE t (id INTEGER PRIMARY KEY {clause}, note TEXT)")
    c.sources["eu"].insert("t", items([1, 2]))
    c.sources["us"].insert("t", items([2, 3]))
    assert "both have a row with id=2" in c.try_sync()["t"]
    c.sources["us"].run("UPDATE t SET id = 4 WHERE id = 2")
    c.refresh()  # Either source may have been the one to finish.
    assert c.target.ask("SELECT id, _source_shard FROM t") == [(1, "eu"), (2, "eu"), (3, "us"), (4, "us")]
    c.target.run("INSERT INTO t VALUES (9, 'stray', NULL)")
    assert_repairs(c, [("extra", "9")], columns="id, note")


def test_a_merge_keeps_equal_rows_of_a_table_with_no_key(tmp_path):
    c = Files(tmp_path, 2, 1)
    c.each_source("CREATE TABLE t (id INT, note)")
    c.insert("t", items([*range(20), *range(10)]))
    c.sync()
    c.source.run("DELETE FROM t WHERE rowid = 1")
    c.refresh()
    c.assert_equal(columns="id, note")
    c.target.run("DELETE FROM t WHERE id = 19; INSERT INTO t VALUES (77, 1, NULL)")
    assert [kind for kind, *_ in found(run_verify(c, repair=True, passes=True))] == ["extra", "missing"]
    c.assert_equal(columns="id, note")


def test_verify_sees_a_value_change_its_class(tmp_path):
    c = Files(tmp_path, 1, 2)
    c.source.run("CREATE TABLE t (id INTEGER PRIMARY KEY, v)")
    c.insert("t", [(1, 1), (2, "2"), (3, "3"), (4, None), (5, 5), (6, 6)])
    c.sync()
    for file in c.targets.values():
        file.run("UPDATE t SET v = CASE id WHEN 1 THEN 1.0 WHEN 2 THEN 2 WHEN 3 THEN x'33' WHEN 4 THEN '' ELSE v END")
        file.run("DELETE FROM t WHERE id = 5; REPLACE INTO t VALUES (6, 6)")
    assert_repairs(c, [*(("changed", id, "v") for id in "1234"), ("missing", "5"), ("misplaced", "6")])


def test_a_refresh_follows_a_new_definition_and_keeps_the_users_index(tmp_path):
    c = Files(tmp_path, 2, 1)
    c.each_source("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT NOT NULL, gone); CREATE INDEX a ON t (gone)")
    c.insert("t", [(id, f"note {id}", 0) for id in range(30)])
    c.sync()
    c.target.run("CREATE INDEX mine ON t (id DESC); CREATE VIEW v AS SELECT id FROM t")
    c.each_source("DROP INDEX a; ALTER TABLE t DROP gone; ALTER TABLE t RENAME note TO said")
    c.each_source("ALTER TABLE t ADD n INT NOT NULL DEFAULT 5; UPDATE t SET n = id")
    c.refresh()
    c.assert_equal()
    assert c.target.ask("SELECT name FROM pragma_index_list('t')") == [("mine",)] and len(c.target.dump("v")) == 30
    c.target.run("DROP TABLE t")
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f"{ITEMS}; INSERT INTO t VALUES (50, 'mine')", "rows that shardferry did not put there"),
        ("CREATE TABLE t (id INTEGER PRIMARY KEY, note INT)", "has note as integer, and the source as text"),
        ("CREATE TABLE t (id INT, note TEXT)", "does not have (id) as its key"),
        (f"{ITEMS}; CREATE TRIGGER g AFTER INSERT ON t BEGIN DELETE FROM t; END", "has trigger g"),
        ("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT CHECK (note <> '007'))", "CHECK constraint failed"),
        ("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT UNIQUE ON CONFLICT IGNORE)", "UNIQUE constraint failed"),
    ],
)
def test_a_table_of_the_users_that_would_change_or_lose_values_is_refused(tmp_path, script, said):
    c = Files(tmp_path, 1, 1)
    c.source.run(f"{ITEMS}; INSERT INTO t VALUES (1, '007'), (2, '007')")
    c.target.run(script)
    before = c.target.dump("t")
    assert said in c.try_sync()["t"]
    assert c.target.dump("t") == before


def test_cancel_takes_away_what_the_move_brought_and_no_more(tmp_path, cli):
    c = Files(tmp_path, ["eu", "us"], 1)
    c.each_source(f"{ITEMS}; CREATE TABLE made (id INTEGER PRIMARY KEY)")
    c.source.insert("t", items(range(5)))
    c.target.run(f"{ITEMS}; CREATE TABLE other (n); INSERT INTO other VALUES (1)")
    assert cli(c, "check").code == 0
    c.sync()
    assert len(c.target.dump("t")) == 5
    assert "cannot switch" in cli(c, "switch", "move", "--yes").err
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert c.target.tables() == ["other", "t"] and c.target.ask("SELECT * FROM other") == [(1,)]
    assert c.target.ask("SELECT name FROM pragma_table_info('t')") == [("id",), ("note",)] and not c.target.dump("t")
    assert len(c.source.dump("t")) == 5 and not (tmp_path / ".new0.db.shardferry").exists()
    assert cli(c, "run", "move").code == 0
    c.assert_equal(columns="id, note")


def test_check_names_unfit_files_and_makes_none(tmp_path, cli):
    c = Files(tmp_path, 2, 3)
    c.source.run(ITEMS)
    c.target.run(f"{ITEMS}; INSERT INTO t VALUES (1, 'mine')")
    (tmp_path / "new1.db").write_text("id,note\n" * 100)
    result = cli(c, "check", "--json")
    assert result.code == 1
    for said in ("there is no file", "rows that shardferry did not put there", "not a database"):
        assert said in result.out
    assert not (tmp_path / "old1.db").exists() and not (tmp_path / "new2.db").exists()


def test_a_refresh_follows_a_renamed_or_new_key_that_could_hold_null(tmp_path):
    c = Files(tmp_path, 1, 1)
    c.source.run("CREATE TABLE t (id TEXT PRIMARY KEY, n INT); INSERT INTO t VALUES ('a', 1), ('b', 2)")
    c.sync()
    c.workflow["initial_snapshot_filters"] = {"t": "n > 1"}
    c.source.run("ALTER TABLE t RENAME id TO code")
    c.refresh()
    assert c.target.ask("SELECT code, n FROM t ORDER BY n") == [("a", 1), ("b", 2)]
    c.source.run("DROP TABLE t; CREATE TABLE t (n INT, tag BLOB PRIMARY KEY); INSERT INTO t VALUES (3, x'01')")
    c.refresh()
    assert c.target.ask("SELECT n, tag FROM t") == [(3, b"\x01")]


@pytest.mark.parametrize(("expression", "is_same"), [('MAX( "N",0 )*2', True), ("max(n, 0) * 3", False)])
def test_a_merge_blocks_where_shards_compute_a_column_differently(tmp_path, expression, is_same):
    c = Files(tmp_path, ["eu", "us"], 1)
    for id, (file, its) in enumerate(zip(c.sources.values(), ["max(n, 0) * 2", expression])):
        file.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, n INT, g DECIMAL(9, 2) AS ({its}), CHECK (n > 0))")
        file.insert("t", [(id, 10)])
    blocked = c.try_sync()
    assert not blocked if is_same else "computes g by another expression" in blocked["t"]
    rows = {row for file in c.sources.values() for row in file.ask("SELECT id, g FROM t")}
    assert {*c.target.ask("SELECT id, g FROM t")} <= rows and len(c.target.dump("t")) == 1 + is_same


def test_an_initial_filter_selects_rows_of_shards_and_a_new_table_joins_them(tmp_path):
    c = Files(tmp_path, 2, 3, initial_snapshot_filters={"t": "note <> 'old'"})
    c.each_source(ITEMS)
    c.insert("t", [*items(range(20)), *((id, "old") for id in range(20, 40))])
    c.sync()
    c.assert_equal(where="id < 20")
    c.each_source("UPDATE t SET note = 'old' WHERE id < 5; DELETE FROM t WHERE id = 6")
    c.each_source("CREATE TABLE later (id INTEGER PRIMARY KEY, note TEXT)")
    c.insert("later", items(range(30)))
    c.sync()
    c.assert_equal("later")
    c.refresh()
    c.assert_equal(where="id < 20")
    run_verify(c, passes=True)


def test_a_table_that_needs_an_applications_collation_stops_no_other(tmp_path):
    c = Files(tmp_path, 1, 1)
    with c.source.connect() as connection:
        connection.create_collation("LOCALIZED", lambda a, b: (a > b) - (a < b))
        connection.execute("CREATE TABLE words (id TEXT COLLATE LOCALIZED PRIMARY KEY) WITHOUT ROWID")
        connection.execute(ITEMS)
        connection.execute("INSERT INTO t VALUES (1, 'one')")
    assert "LOCALIZED" in c.try_sync()["words"]
    assert c.target.ask("SELECT * FROM t") == [(1, "one")]
