"""Each kind of DDL is followed, at the cost that the manual states. Every case is a table of one shared run."""

import pytest

from support.generated import LENIENT, copies
from support.generated_ddl import assert_followed, check_random_ddl

PLAIN = "(id int unsigned PRIMARY KEY, a int NOT NULL DEFAULT 0, b varchar(20), e enum('x','y'), KEY by_a (a))"
BOUNDS = "PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (4000000000)"
RANGES = f"{PLAIN} PARTITION BY RANGE (id) ({BOUNDS})"
TOP = 3_000_000_000

FREE = {
    "add_column": ["ALTER TABLE {} ADD c varchar(9) NOT NULL DEFAULT 'é😀' FIRST, ADD (d date, f float DEFAULT -1.5)"],
    "add_generated": ["ALTER TABLE {} ADD g bigint AS (a + 1) STORED AFTER id"],
    "drop_column": ["ALTER TABLE {} DROP e", "ALTER TABLE {} DROP INDEX by_a, DROP COLUMN b"],
    "rename_column": ["ALTER TABLE {} RENAME COLUMN b TO `c d`", "ALTER TABLE {} CHANGE e f enum('x','y') FIRST"],
    "widen": ["ALTER TABLE {} MODIFY a bigint, MODIFY b text, MODIFY e enum('x','y','😀')"],
    "widen_key": ["ALTER TABLE {} MODIFY id bigint unsigned AFTER b"],
    "indexes": [
        "CREATE UNIQUE INDEX u ON {} (b, id DESC)",
        "DROP INDEX by_a ON {}",
        "ALTER TABLE {} RENAME KEY u TO v",
    ],
    "text_index": ["ALTER TABLE {} ADD FULLTEXT (b)"],
    "comments": ["ALTER TABLE {} COMMENT 'it''s', MODIFY b varchar(20) COMMENT 'x'", "ALTER TABLE {} FORCE"],
    "defaults": ["/* app */ alter table {} alter b set default 'q'", "OPTIMIZE TABLE {}"],
    "check_added": ["ALTER TABLE {0} ADD CONSTRAINT {0}_positive CHECK (a >= 0)"],
    "partitioned": ["ALTER TABLE {} PARTITION BY HASH (id) PARTITIONS 3", "ALTER TABLE {} COALESCE PARTITION 1"],
    "p_add": ["ALTER TABLE {} ADD PARTITION (PARTITION p2 VALUES LESS THAN MAXVALUE)"],
    "p_drop": ["ALTER TABLE {} DROP PARTITION p0"],
    "p_truncate": ["ALTER TABLE {} TRUNCATE PARTITION p0"],
    "p_remove": ["ALTER TABLE {} REMOVE PARTITIONING"],
    "p_split": [
        "ALTER TABLE {} REORGANIZE PARTITION p0 INTO"
        " (PARTITION q VALUES LESS THAN (5), PARTITION r VALUES LESS THAN (10))"
    ],
}
COPIED = {
    "add_computed": ["ALTER TABLE {} ADD c datetime(6) DEFAULT CURRENT_TIMESTAMP(6), ADD d double DEFAULT (a * 2)"],
    "add_long_float": ["ALTER TABLE {} ADD c float DEFAULT 1.0000001"],
    "add_then_default": ["ALTER TABLE {} ADD c int DEFAULT 1", "ALTER TABLE {} ALTER c SET DEFAULT 2"],
    "narrow": ["ALTER TABLE {} MODIFY b varchar(2)"],
    "narrow_and_back": ["ALTER TABLE {} MODIFY b varchar(2)", "ALTER TABLE {} MODIFY b varchar(20)"],
    "not_null_and_back": [
        "ALTER TABLE {} MODIFY e enum('x','y') COMMENT 'c' NOT NULL",
        "ALTER TABLE {} MODIFY e enum('x','y') COMMENT 'c'",
    ],
    "reorder_enum": ["ALTER TABLE {} MODIFY e enum('y','x')"],
    "charset": ["ALTER TABLE {} CONVERT TO CHARACTER SET latin1"],
    "drop_and_add": ["ALTER TABLE {} DROP b", "ALTER TABLE {} ADD b varchar(20) AFTER a"],
    "swap_names": ["ALTER TABLE {} CHANGE b e varchar(20), CHANGE e b enum('x','y')"],
    "signed_key": ["ALTER TABLE {} MODIFY id bigint"],
    "longer_key": ["ALTER TABLE {} DROP PRIMARY KEY, ADD PRIMARY KEY (a, id)"],
    "key_dropped": ["ALTER TABLE {} DROP PRIMARY KEY"],
    "truncated": ["TRUNCATE {}"],
    "made_again": ["DROP TABLE {}", "CREATE TABLE {} (z json, a int, id bigint PRIMARY KEY)"],
    "gh_ost": [
        "CREATE TABLE _{0}_gho LIKE {0}",
        "ALTER TABLE _{0}_gho ADD c int DEFAULT 4, DROP e",
        "INSERT INTO _{0}_gho (id, a, b) SELECT id, a, b FROM {0}",
        "RENAME /* gh-ost */ TABLE `{0}` TO `_{0}_del`, `_{0}_gho` TO `{0}`",
        "DROP TABLE IF EXISTS _{0}_del",
    ],
    "pt_osc": [
        "CREATE TABLE _{0}_new (id bigint PRIMARY KEY, a int, b text)",
        "CREATE TRIGGER pt_osc_upd AFTER UPDATE ON {0} FOR EACH ROW REPLACE _{0}_new VALUES (NEW.id, NEW.a, NEW.b)",
        "INSERT LOW_PRIORITY IGNORE INTO _{0}_new SELECT id, a, b FROM {0} LOCK IN SHARE MODE",
        "RENAME TABLE {0} TO _{0}_old, _{0}_new TO {0}",
        "DROP TABLE _{0}_old",
    ],
    "p_exchange": [f"CREATE TABLE spare {PLAIN}", "ALTER TABLE {} EXCHANGE PARTITION p0 WITH TABLE spare"],
}
CASES = FREE | COPIED | {"untouched": []}


def make_tables(c, names, rows=20):
    c.each_source(LENIENT)
    for name in names:
        c.each_source(f"CREATE TABLE {name} {RANGES if name.startswith('p_') else PLAIN}")
        keys = [*range(rows), TOP]
        c.insert(name, [(key, key % 7, f"é{key}ж", ["x", "y", None][key % 3]) for key in keys])


def change(c, name):
    """Writes on both sides of every statement, since the binlog has each under the table schema of its time."""
    c.source_of(TOP).run(f"UPDATE {name} SET a = 41 WHERE id = {TOP}")
    for step, statement in enumerate(CASES[name]):
        c.each_source(f"DELETE FROM {name} WHERE id = {step + 11}" if name != "made_again" else "DO 0")
        c.each_source(statement.format(name))
    c.source_of(900).run(f"INSERT INTO {name} (id, a) VALUES (900, 1)")
    c.each_source(f"UPDATE {name} SET a = a + 1 WHERE id < 3")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sources", "targets"),
    [(1, 1), *(pytest.param(*shards, marks=pytest.mark.soak) for shards in [(2, 4), (4, 2)])],
)
def test_every_kind_of_ddl_is_followed_at_its_stated_cost(cluster, sources, targets):
    check_cases(cluster(sources, targets), CASES)


@pytest.mark.slow
@pytest.mark.parametrize(("sources", "targets"), [(2, 4), (2, 1)])
def test_ddl_is_followed_in_a_split_and_in_a_merge(cluster, sources, targets):
    check_cases(cluster(sources, targets), ["add_column", "gh_ost"])


def check_cases(c, names):
    make_tables(c, names)
    c.sync()
    before = copies(c)
    for name in names:
        change(c, name)
    c.sync()
    assert_followed(c)
    after = copies(c)
    assert {name for name in names if before[name] != after[name]} == COPIED.keys() & set(names)
    c.each_source(*(f"UPDATE {name} SET a = a + 1 WHERE id > 15" for name in names))
    c.sync()
    c.assert_equal()
    assert copies(c) == after


@pytest.mark.slow
@pytest.mark.parametrize(("sources", "targets", "tables"), [(1, 1, 5), (2, 1, 2)])
def test_random_ddl_among_writes(cluster, sources, targets, tables):
    check_random_ddl(cluster(sources, targets), seed=sources, tables=tables, rounds=3)


@pytest.mark.soak
@pytest.mark.parametrize(("sources", "targets"), [(1, 1), (2, 4), (4, 2)])
def test_much_random_ddl_among_writes(cluster, sources, targets):
    check_random_ddl(cluster(sources, targets), seed=10 + sources, tables=30 // sources, rounds=10)
