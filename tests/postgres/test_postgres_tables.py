"""Schemas, publications, partitions and schema changes, none of which the log tells of."""

import pytest

from shardferry.errors import ConfigError
from shardferry.planning.table_selection import resnapshot_tables
from support.cluster import wait_for
from support.forked import Worker
from support.shaped_lake import lake_rows
from support.verifying import run_verify

pytestmark = pytest.mark.soak


def partitioned(c):
    c.run(
        "CREATE TABLE items (id int, n int, note text, PRIMARY KEY (n, id)) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE high PARTITION OF items FOR VALUES FROM (10) TO (20) PARTITION BY HASH (n)",
        "CREATE TABLE high0 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0)",
        # Its columns are in another order than its parent's.
        "CREATE TABLE high1 (note text, n int NOT NULL, id int NOT NULL)",
        "ALTER TABLE high ATTACH PARTITION high1 FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
        "INSERT INTO items SELECT i, i, 'row' FROM generate_series(0, 19, 2) AS i",
    )


def test_schemas_are_part_of_names_and_patterns(c):
    c.run("CREATE SCHEMA sales", "CREATE SCHEMA hr", 'CREATE SCHEMA "a.b"')
    c.items("items", "sales.items", "sales.old", "hr.items", "hr.people", '"a.b"."It\'s ""%s""/"')
    c.publish()
    c.workflow |= {
        "tables": {"include": ["items", "sales.*", "`a.b`.*"], "ignore": ["hr.*", "sales.old"]},
        "row_filters": {"sales.items": "n > 5", "items": "n <> 7"},
        "exclude_columns": {"public.items": ["note"]},
    }
    c.sync()
    c.run('DELETE FROM "a.b"."It\'s ""%s""/" WHERE id = 1')
    c.sync()
    odd = "@0022a.b@0022.@0022It@0027s @0022@0022@0025s@0022@0022@002f@0022"
    assert sorted(path.name for path in c.lake.iterdir()) == [odd, "public.items", "sales.items"]
    assert c.count(odd) == 9
    c.assert_equal(select="SELECT id, n FROM items WHERE n <> 7")
    c.assert_equal("sales.items", "SELECT * FROM sales.items WHERE n > 5 AND n <> 7")
    c.workflow["row_filters"] = {"public.people": "n > 5"}
    with pytest.raises(ConfigError, match=r"Did you mean hr\.people\?"):
        c.sync()


def test_columns_that_differ_only_in_case_block_their_table_alone(c):
    c.items("cased", "items", "later")
    c.run('ALTER TABLE cased ADD "N" int')
    c.publish()
    assert [*c.try_sync()] == ["public.cased"]
    c.run('ALTER TABLE later ADD "N" int', "DELETE FROM items WHERE id = 1")
    assert "columns n and N differ only in case" in c.try_sync()["public.later"]
    c.assert_equal()
    c.run('ALTER TABLE cased RENAME "N" TO m', 'ALTER TABLE later RENAME "N" TO m')
    c.sync()
    c.assert_equal("cased")
    c.assert_equal("later")


def test_inheriting_tables_and_views_stay_apart(c):
    c.items()
    c.run("CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (items)", "INSERT INTO heir VALUES (1, 0, 'heir')")
    c.run("CREATE VIEW v AS TABLE items", "CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)")
    c.publish()
    c.sync()
    c.run("UPDATE items SET n = -1 WHERE id = 1")
    c.sync()
    c.assert_equal(select="SELECT * FROM ONLY items")
    c.assert_equal("heir")
    assert c.views()["public.v"].reason == "it is a view"
    assert "unlogged" in c.views()["public.scratch"].reason


def test_the_publication_chooses_tables_rows_and_columns(c):
    c.items("items", "other")
    c.publish("TABLE items (id, n) WHERE (id > 3)")
    c.workflow["row_filters"] = {"items": "n <> 5"}
    c.sync()
    assert c.views()["public.other"].reason == "it is not in publication shardferry_move"
    c.assert_equal(select="SELECT id, n FROM items WHERE id > 3 AND n <> 5")
    c.run(
        "UPDATE items SET id = 101 WHERE id = 1", "UPDATE items SET id = 0 WHERE id = 9", "UPDATE items SET n = n + 1"
    )
    assert not c.sync_copies()
    c.assert_equal(select="SELECT id, n FROM items WHERE id > 3 AND n <> 5")
    run_verify(c, passes=True)
    c.run("ALTER PUBLICATION shardferry_move ADD TABLE other")
    assert not c.sync_copies()
    c.assert_equal("other")
    c.run("ALTER PUBLICATION shardferry_move SET TABLE other, items (id, n) WHERE (id < 6)")
    assert c.sync_copies()
    c.assert_equal(select="SELECT id, n FROM items WHERE id < 6 AND n <> 5")
    c.run("ALTER PUBLICATION shardferry_move SET TABLE other, items")
    assert c.sync_copies()
    c.assert_equal(select="SELECT * FROM items WHERE n <> 5")


def test_a_snapshot_needs_no_log_and_heeds_a_publication(ferry_on):
    c = ferry_on()
    c.items()
    c.workflow["mode"] = "snapshot"
    c.sync()
    c.assert_equal()
    c.run("CREATE PUBLICATION some_rows FOR TABLE items (id, n) WHERE (id > 3)")
    c.workflow["publication"] = "some_rows"
    with c.move() as move:
        resnapshot_tables(move, ["items"])
    c.sync()
    c.assert_equal(select="SELECT id, n FROM items WHERE id > 3")
    run_verify(c, passes=True)


ALTER = "ALTER PUBLICATION shardferry_move"
DELETE = "DELETE FROM items WHERE id = 1"


@pytest.mark.parametrize(
    ("published", "statements"),
    [
        ("TABLE items", [f"{ALTER} DROP TABLE items", DELETE, f"{ALTER} ADD TABLE items"]),
        ("TABLE items", [f"{ALTER} SET TABLE items WHERE (id > 5)", DELETE, f"{ALTER} SET TABLE items"]),
        (
            "TABLE items",
            [f"{ALTER} SET (publish = 'insert')", DELETE, f"{ALTER} SET (publish = 'insert,update,delete')"],
        ),
        (
            "ALL TABLES",
            ["DROP PUBLICATION shardferry_move", DELETE, "CREATE PUBLICATION shardferry_move FOR ALL TABLES"],
        ),
        ("ALL TABLES", [f"{ALTER} RENAME TO away", DELETE, "ALTER PUBLICATION away RENAME TO shardferry_move"]),
        ("ALL TABLES", ["ALTER TABLE items SET UNLOGGED", DELETE, "ALTER TABLE items SET LOGGED"]),
        ("ALL TABLES", ["DROP TABLE items", "CREATE TABLE items (id int PRIMARY KEY, n int, note text)"]),
        ("ALL TABLES", ["TRUNCATE items", "INSERT INTO items VALUES (3, 0, 'alone')"]),
        (
            "TABLES IN SCHEMA public",
            [
                "CREATE SCHEMA s",
                "ALTER TABLE items SET SCHEMA s",
                "DELETE FROM s.items",
                "ALTER TABLE s.items SET SCHEMA public",
            ],
        ),
    ],
)
def test_changes_that_the_log_never_told_of(c, published, statements):
    c.items()
    c.publish(published)
    c.workflow["on_ddl"] = "stop"
    c.sync()
    c.run(*statements)
    assert c.sync_copies()
    c.assert_equal()
    c.run("INSERT INTO items VALUES (50, 0, 'later')")
    assert not c.sync_copies()
    c.assert_equal()


@pytest.mark.parametrize("via_root", ["true", "false"])
def test_partitions_arrive_as_one(c, via_root):
    partitioned(c)
    c.publish(f"TABLE items WITH (publish_via_partition_root = {via_root})")
    c.sync()
    assert [path.name for path in c.lake.iterdir()] == ["public.items"]
    steps = {
        "UPDATE items SET id = 19 - id; UPDATE items SET note = 'x'; DELETE FROM high WHERE id = 19": False,
        "CREATE TABLE next PARTITION OF items FOR VALUES FROM (20) TO (30);"
        " INSERT INTO items VALUES (20, 0, 'a')": False,
        "CREATE TABLE loaded (LIKE items); INSERT INTO loaded VALUES (30, 0, 'b'), (31, 0, 'c');"
        " ALTER TABLE items ATTACH PARTITION loaded FOR VALUES FROM (30) TO (40)": False,
        "DELETE FROM loaded WHERE id = 30": False,
        "TRUNCATE next": True,
        "ALTER TABLE items DETACH PARTITION loaded": True,
        "ALTER TABLE items DETACH PARTITION low; UPDATE low SET note = 'unseen';"
        " ALTER TABLE items ATTACH PARTITION low FOR VALUES FROM (0) TO (10)": True,
        "DROP TABLE high0": True,
        "ALTER TABLE items ADD extra int DEFAULT 4": False,
    }
    for statement, copies in steps.items():
        c.run(statement)
        assert c.sync_copies() == copies, statement
        c.assert_equal()
    run_verify(c, passes=True)


def test_a_partition_attached_behind_a_copy_under_way(c):
    partitioned(c)
    c.run("INSERT INTO items SELECT 5, i, 'more' FROM generate_series(100, 3000) AS i")
    c.publish("TABLE items WITH (publish_via_partition_root = true)")
    c.workflow["spans"] = [{"max_rows_per_second": 200}]
    with Worker(c.path) as worker:
        # The status that identifies the copy is saved a moment after its first rows.
        wait_for(lambda: c.count("public.items") and all(c.copies("public.items")))
        worker.kill()
    del c.workflow["spans"]
    for id in (30, 40):
        c.run(f"CREATE TABLE p{id} (LIKE items)", f"INSERT INTO p{id} VALUES ({id}, -1, 'behind')")
        c.run(f"ALTER TABLE items ATTACH PARTITION p{id} FOR VALUES FROM ({id}) TO ({id + 10})")
    assert not c.sync_copies()
    c.assert_equal()


def test_a_table_that_was_a_partition_meanwhile(c):
    c.items()
    c.run("CREATE TABLE whole (LIKE items INCLUDING ALL) PARTITION BY RANGE (id)")
    c.publish("TABLE items, whole WITH (publish_via_partition_root = true)")
    c.sync()
    c.run("ALTER TABLE items ALTER n SET DEFAULT 1, ALTER note SET NOT NULL", "VACUUM FULL pg_attribute", "ANALYZE")
    assert not c.sync_copies()
    c.run("ALTER TABLE whole ATTACH PARTITION items DEFAULT", DELETE, "ALTER TABLE whole DETACH PARTITION items")
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("mode", ["stream", "snapshot"])
def test_a_key_takes_another_collation_under_a_copy(c, mode):
    c.run(
        'CREATE TABLE items (k text COLLATE "C" PRIMARY KEY)',
        "INSERT INTO items SELECT letter || i FROM unnest('{Z,a}'::text[]) AS letter, generate_series(1, 2000) AS i",
    )
    c.publish()
    c.workflow |= {"mode": mode, "spans": [{"max_rows_per_second": 200}]}
    with Worker(c.path) as worker:
        wait_for(lambda: c.count("public.items"))
        worker.kill()
    del c.workflow["spans"]
    c.run('ALTER TABLE items ALTER k TYPE text COLLATE "und-x-icu"')
    c.sync()
    c.assert_equal()


def test_schema_changes(c):
    c.run("CREATE TYPE mood AS ENUM ('sad')")
    c.items()
    c.publish()
    c.sync()
    steps = {
        "ALTER TABLE items ADD a int": False,
        "ALTER TABLE items ADD b varchar(9) NOT NULL DEFAULT 'it''s', ADD m mood DEFAULT 'sad'": False,
        "ALTER TABLE items ADD d date DEFAULT '2020-01-02'; ALTER TABLE items ALTER d DROP DEFAULT": False,
        "ALTER TABLE items RENAME n TO amount": False,
        "ALTER TABLE items ALTER b TYPE text, DROP a; CREATE INDEX ON items (amount)": False,
        "ALTER TYPE mood ADD VALUE 'glad'": False,
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'low'": True,
        "ALTER TABLE items ALTER amount TYPE int USING amount * 2": True,
        "ALTER TABLE items ALTER amount TYPE bigint": True,
        "ALTER TABLE items ADD r float8 DEFAULT random()": True,
        "ALTER TABLE items ADD g bigint GENERATED ALWAYS AS (amount + 1) STORED": True,
        "ALTER TABLE items DROP d, ADD d date": True,
        "ALTER TABLE items RENAME b TO x; ALTER TABLE items RENAME note TO b; ALTER TABLE items RENAME x TO note": True,
        "ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (amount, id)": True,
    }
    for step, (statement, copies) in enumerate(steps.items()):
        c.run(
            f"UPDATE items SET note = '{step}' WHERE id = 1",
            statement,
            f"UPDATE items SET note = '{step}' WHERE id = 2",
        )
        assert c.sync_copies() == copies, statement
        c.assert_equal()
    c.run("ALTER TABLE items ADD tags text[] DEFAULT '{a,\"b c\"}', ADD times timestamp[]")
    assert not c.sync_copies()
    assert c.read("public.items")["tags"].to_pylist() == [["a", "b c"]] * 10
    run_verify(c, passes=True)


def test_on_ddl_stop_and_excluded_columns_hold(c):
    c.items()
    c.publish()
    c.workflow |= {"on_ddl": "stop", "exclude_columns": {"*": ["note"]}}
    c.sync()
    c.run("ALTER TABLE items RENAME note TO secret")
    assert "RENAME COLUMN note TO secret" in c.try_sync()["public.items"]
    del c.workflow["on_ddl"]
    assert "excluded column note is now named secret" in c.try_sync()["public.items"]
    assert c.lake_rows("items")[0] == ["id", "n"]


def test_a_new_copy_under_an_initial_filter_keeps_what_changed(c):
    c.items()
    c.publish()
    c.workflow["initial_snapshot_filters"] = {"items": "id > 8"}
    c.sync()
    c.run("UPDATE items SET n = 0 WHERE id = 1", "VACUUM FULL items")
    assert c.sync_copies()
    c.assert_equal(select="SELECT * FROM items WHERE id > 8 OR id = 1")


def test_two_schemas_tables_merge_and_keep_their_deleted_rows(c):
    c.workflow.update(rename={"*.items": "items"}, lake_keep_deleted=True)
    c.run("CREATE SCHEMA other")
    c.items("items", "other.items", rows=2)
    c.publish()
    c.sync()
    c.run("DELETE FROM items WHERE id = 1", "TRUNCATE other.items", "INSERT INTO other.items VALUES (1, 0, 'back')")
    c.sync()
    columns = "_source_table", "id", "note"
    live, deleted = (sorted(lake_rows(c, "items", *columns, deleted=each).elements()) for each in (False, True))
    assert live == [("other.items", 1, "back"), ("public.items", 2, "row 2")]
    assert deleted == [("other.items", 2, "row 2"), ("public.items", 1, "row 1")]
