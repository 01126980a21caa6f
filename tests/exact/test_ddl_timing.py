"""Schema changes at awkward moments: in mid-copy, on one shard first, across a crash, and under `on_ddl: stop`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from shardferry.connectors.mysql.target.target import MySQLTarget
from shardferry.planning.span_settings import set_spans
from shardferry.sharding import KeyRange
from support.cluster import wait_for
from support.engine import sync
from support.generated_ddl import assert_followed


def make(c, *names, rows=30):
    for name in names:
        c.each_source(f"CREATE TABLE {name} (id int PRIMARY KEY, a int, b varchar(20))")
        c.insert(name, [(key, key, f"text {key}") for key in range(rows)])


MID_COPY = {
    "added": ["ALTER TABLE added ADD c int DEFAULT 7 FIRST, DROP a"],
    "renamed": ["ALTER TABLE renamed RENAME COLUMN b TO c, ADD UNIQUE (c)"],
    "reversed_key": ["ALTER TABLE reversed_key DROP PRIMARY KEY, ADD PRIMARY KEY (id DESC)"],
    "retyped": ["ALTER TABLE retyped MODIFY id varchar(9)"],
    "truncated": ["TRUNCATE truncated"],
    "swapped": [
        "CREATE TABLE _swapped_gho (id bigint PRIMARY KEY, b text) SELECT id, b FROM swapped WHERE id % 2",
        "RENAME TABLE swapped TO _swapped_del, _swapped_gho TO swapped",
        "DROP TABLE _swapped_del",
    ],
}


def copy_part_way(c, table):
    """Stops a run as soon as it has committed some of the table's rows."""
    c.workflow |= {"tables": {"include": [table]}, "spans": [{"chunk_bytes": 100, "max_rows_per_second": 20}]}
    with c.engine() as engine, ThreadPoolExecutor(1) as pool:
        run = pool.submit(sync, engine)
        wait_for(lambda: run.done() or c.target.count(table))
        engine.stop.set()
        run.result()
    del c.workflow["tables"], c.workflow["spans"]
    assert 0 < c.target.count(table) < 300


@pytest.mark.slow
@pytest.mark.parametrize(("sources", "targets"), [(1, 1), pytest.param(2, 4, marks=pytest.mark.soak), (2, 1)])
def test_ddl_while_a_copy_is_interrupted(cluster, sources, targets):
    c = cluster(sources, targets)
    make(c, *MID_COPY, rows=300)
    for table, statements in MID_COPY.items():
        copy_part_way(c, table)
        c.each_source(f"DELETE FROM {table} WHERE id IN (1, 299)", *statements, f"DELETE FROM {table} WHERE id = 3")
    copy = c.copies("added")[0]
    c.sync()
    assert_followed(c)
    assert c.copies("added")[0] == copy


@pytest.mark.parametrize("table", ["added", "swapped"])
def test_ddl_while_a_copy_is_running(cluster, table):
    c = cluster(2, 2, target_rule=("xxhash", "id"), spans=[{"chunk_bytes": 100, "max_rows_per_second": 20}])
    make(c, table, rows=1000)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(c.try_sync)
        wait_for(lambda: run.done() or c.target.count(table))
        assert sum(target.count(table) for target in c.targets.values()) < 1000
        c.each_source(f"DELETE FROM {table} WHERE id IN (1, 2, 999)", *MID_COPY[table])
        with c.move() as move:
            set_spans(move, None, KeyRange(), {"chunk_bytes": 100_000, "max_rows_per_second": 100_000})
        run.result()
    c.sync()
    assert_followed(c)


@pytest.mark.parametrize(("sources", "targets"), [(2, 4), (2, 1)])
def test_shards_that_change_at_different_times_hold_only_that_table(cluster, sources, targets):
    c = cluster(sources, targets)
    make(c, "t", "other")
    c.sync()
    first, second = c.sources.values()
    copy = c.copies("t")
    first.run("ALTER TABLE t ADD c int DEFAULT 5, DROP b")
    c.each_source("UPDATE t SET a = -a", "UPDATE other SET a = -a")
    [(table, reason)] = c.try_sync().items()
    assert table == "t" and "disagree" in reason
    c.assert_equal("other")
    second.run("ALTER TABLE t DROP b", "ALTER TABLE t ADD c int DEFAULT 5")
    c.sync()
    assert_followed(c)
    assert c.copies("t") == copy


@pytest.mark.parametrize(
    "ways",
    [
        ("ADD c int DEFAULT 1", "ADD c int DEFAULT 2"),
        ("RENAME COLUMN a TO c", "DROP a, ADD c int AFTER id"),
        ("DROP a, ADD c int AFTER id", "RENAME COLUMN a TO c"),
    ],
)
def test_merged_shards_that_reach_one_definition_by_different_ways(cluster, ways):
    c = cluster(2, 1)
    make(c, "t")
    c.sync()
    for source, way in zip(c.sources.values(), ways):
        source.run(f"ALTER TABLE t {way}")
    c.sync()
    c.assert_equal()


def test_on_ddl_stop_shows_the_statement_and_how_to_go_on(cluster):
    c = cluster(on_ddl="stop")
    make(c, "t", "other")
    c.sync()
    c.source.run("ALTER TABLE t DROP b", "UPDATE t SET a = 0", "UPDATE other SET a = 0")
    [(table, reason)] = c.try_sync().items()
    assert table == "t" and "ALTER TABLE t DROP b" in reason and "on_ddl: follow" in reason
    assert "b" in c.target.columns("t")
    c.assert_equal("other")
    c.workflow["on_ddl"] = "follow"
    c.sync()
    assert_followed(c)


def test_ddl_on_other_tables_disturbs_nothing(cluster):
    c, elsewhere = cluster(on_ddl="stop", tables={"include": ["t"]}), cluster()
    make(c, "t", "t2")
    make(elsewhere, "t")
    c.sync()
    copy = c.copies("t")
    c.source.run(
        "ALTER TABLE t2 ADD t int COMMENT 'ALTER TABLE t', RENAME COLUMN a TO `rename`",
        "CREATE INDEX t ON t2 (t)",
        "CREATE TABLE t3 LIKE t",
        "CREATE TABLE IF NOT EXISTS t (id int)",
        "CREATE VIEW v AS SELECT * FROM t",
        "CREATE PROCEDURE p() TRUNCATE t",
        "ANALYZE TABLE t",
        f"TRUNCATE {elsewhere.source.name}.t",
        "DROP TABLE t2, t3",
        "UPDATE t SET a = 0",
    )
    elsewhere.source.run("ALTER TABLE t DROP b", f"DROP DATABASE {elsewhere.source.name}")
    c.sync()
    c.assert_equal("t")
    assert c.copies("t") == copy


def test_a_dropped_table_keeps_its_data_until_it_is_made_again(cluster):
    c = cluster()
    make(c, "t", "moved")
    c.sync()
    c.source.run("DROP TABLE t", "RENAME TABLE moved TO arrived")
    c.sync()
    c.assert_equal("arrived")
    assert (c.target.count("t"), c.target.count("moved")) == (30, 30)
    assert "dropped on the source; the target keeps its data" in c.views()["t"].reason
    make(c, "t", rows=3)
    c.sync()
    c.assert_equal()


class Crash(BaseException):
    """A process's death: no handler in the engine catches it."""


ACROSS_A_CRASH = {
    "nothing more": ("ADD c int DEFAULT 1, RENAME COLUMN a TO d, ADD INDEX (b)", "COMMENT ''"),
    "renamed back": ("RENAME COLUMN a TO c", "RENAME COLUMN c TO a"),
    "renamed on": ("RENAME COLUMN a TO c", "RENAME COLUMN c TO d"),
    "added anew": ("ADD c int DEFAULT 1", "DROP c, ADD c int DEFAULT 2"),
    "narrowed": ("MODIFY b char(1)", "COMMENT ''"),
}


@pytest.mark.parametrize(("before", "after"), ACROSS_A_CRASH.values(), ids=ACROSS_A_CRASH)
def test_a_crash_between_the_targets_alter_and_the_saved_checkpoint(cluster, monkeypatch, before, after):
    c = cluster()
    make(c, "t")
    c.sync()
    c.source.run("SET sql_mode = ''", "UPDATE t SET a = -1 WHERE id = 1", f"ALTER TABLE t {before}")
    prepare = MySQLTarget.prepare

    def prepare_and_crash(*arguments):
        prepare(*arguments)
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(MySQLTarget, "prepare", prepare_and_crash)
        c.sync()
    assert c.target.columns("t") == c.source.columns("t")
    c.source.run(f"ALTER TABLE t {after}")
    c.sync()
    assert_followed(c)


def test_constraints_that_the_targets_stale_rows_would_break(cluster):
    c = cluster()
    make(c, "made_unique", "checked", "rekeyed")
    c.each_source(*(f"UPDATE {name} SET a = -1" for name in c.source.tables()))
    c.sync()
    c.each_source(*(f"UPDATE {name} SET a = id + 1" for name in c.source.tables()))
    c.source.run(
        "ALTER TABLE made_unique ADD UNIQUE (a)",
        "ALTER TABLE checked ADD CHECK (a > 0)",
        "ALTER TABLE rekeyed DROP PRIMARY KEY, ADD PRIMARY KEY (a)",
    )
    c.sync()
    assert_followed(c)
    assert "CHECK" in c.target.definition("checked")
