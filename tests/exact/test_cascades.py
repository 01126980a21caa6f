"""InnoDB logs nothing for the rows that a foreign key cascades to."""

from random import Random

import pytest

from support.generated import attempt


def refers(columns, parent, parent_columns, delete="CASCADE", update="CASCADE"):
    return f"FOREIGN KEY ({columns}) REFERENCES {parent} ({parent_columns}) ON DELETE {delete} ON UPDATE {update}"


# Every column holds a small number, so that random values often meet.
FAMILY = {
    "top": "id int PRIMARY KEY, a int UNIQUE, b int",
    "middle": f"id int PRIMARY KEY, a int, b int, UNIQUE (a, b), {refers('a', 'top', 'id')}",
    "bottom": f"id int PRIMARY KEY, a int, b int, {refers('a', 'middle', 'id')}",
    "pairs": f"id int PRIMARY KEY, a int, b int, {refers('a, b', 'middle', 'a, b')}",
    "nulled": f"id int PRIMARY KEY, a int, b int, {refers('a', 'top', 'a', 'SET NULL', 'SET NULL')},"
    f" {refers('b', 'bottom', 'id', 'SET NULL')}",
    "keyed_by_parent": f"id int, a int, b int, PRIMARY KEY (a, id), {refers('a', 'top', 'id')}",
    "tree": f"id int PRIMARY KEY, a int, b int, {refers('a', 'tree', 'id')}, {refers('b', 'top', 'id')}",
    "keyless": f"id int, a int, b int, {refers('a', 'middle', 'id')}",
}


def stir(source, random):
    for _ in range(60):
        table = random.choice([*FAMILY])
        for _ in range(4):
            attempt(source, f"INSERT INTO {table} VALUES ({', '.join(small(random) for _ in range(3))})")
    for _ in range(8):
        table, where = random.choice(["top", "top", "middle", "bottom", "tree"]), f"WHERE id = {random.randrange(9)}"
        update = f"UPDATE {table} SET {random.choice(['id', 'a', 'b'])} = {random.randrange(12)} {where}"
        attempt(source, random.choice([update, update, f"DELETE FROM {table} {where}"]))


def small(random):
    return "NULL" if random.random() < 0.1 else str(random.randrange(9))


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [5, pytest.param(60, marks=pytest.mark.soak)])
@pytest.mark.parametrize(("targets", "ignored"), [(1, []), (2, ["top", "middle"])], ids=["whole", "split, no parents"])
def test_random_cascades_end_right(cluster, targets, ignored, rounds):
    c, random = cluster(1, targets, tables={"ignore": ignored}, target_rule=("xxhash", "id")), Random(targets)
    c.source.run(*(f"CREATE TABLE {name} ({body})" for name, body in FAMILY.items()))
    c.source.run("ALTER TABLE keyless MODIFY id int NOT NULL")
    c.sync()
    tables = [name for name in FAMILY if name not in ignored]
    first_copies = [c.copies(name) for name in tables]
    for number in range(rounds):
        c.source.run(f"SET binlog_row_image = {['FULL', 'MINIMAL'][number % 2]}")
        stir(c.source, random)
        c.sync()
        c.assert_equal(*tables)
    assert [c.copies(name) for name in tables] == first_copies


def make_pair(c, actions="CASCADE"):
    c.each_source(
        "CREATE TABLE parent (id int PRIMARY KEY, v int)",
        f"CREATE TABLE child (n int PRIMARY KEY, id int, {refers('id', 'parent', 'id', actions)})",
    )
    c.insert("parent", [(key, 0) for key in range(12)])
    c.insert("child", [(n, n % 12) for n in range(36)], sharded_by=1)


def test_a_cascade_moves_children_to_another_shard(cluster):
    c = cluster(1, 4)
    make_pair(c)
    c.sync()
    c.source.run("UPDATE parent SET id = id + 100 WHERE id < 8", "DELETE FROM parent WHERE id IN (9, 101)")
    c.sync()
    c.assert_equal()


def test_a_cascade_in_a_merge_leaves_the_other_shards_rows(cluster):
    c = cluster(2, 1)
    make_pair(c)
    c.sync()
    c.source.run("DELETE FROM parent")
    c.sync()
    c.assert_equal()
    assert 0 < c.target.count("child") < 36


def test_set_null_can_bring_a_row_through_its_filter(cluster):
    c = cluster(row_filters={"child": "id IS NULL OR id < 3"})
    make_pair(c, "SET NULL")
    c.sync()
    c.source.run("DELETE FROM parent WHERE id IN (1, 7)")
    c.sync()
    c.assert_equal("child", where="id IS NULL OR id < 3")


def test_cascades_on_both_sides_of_the_parents_ddl(cluster):
    c = cluster(tables={"ignore": ["parent"]})
    make_pair(c)
    c.sync()
    copy = c.copies("child")
    c.source.run("DELETE FROM parent WHERE id = 1", "ALTER TABLE parent ADD w text FIRST, RENAME COLUMN v TO u")
    c.source.run("DELETE FROM parent WHERE id = 2")
    c.sync()
    c.assert_equal("child")
    c.source.run("DELETE FROM parent WHERE id = 3", "ALTER TABLE child DROP FOREIGN KEY child_ibfk_1")
    c.source.run("DELETE FROM parent WHERE id = 4")
    c.sync()
    c.assert_equal("child")
    c.source.run("DELETE FROM child WHERE id = 4", f"ALTER TABLE child ADD {refers('id', 'parent', 'id')}")
    c.source.run("DELETE FROM parent WHERE id = 5")
    c.sync()
    c.assert_equal("child")
    assert c.copies("child") == copy


def test_a_parent_that_is_created_after_its_child_was_copied(cluster):
    c = cluster()
    make_pair(c)
    c.source.run("SET foreign_key_checks = 0", "DROP TABLE parent", "SET foreign_key_checks = 1")
    c.sync()
    c.source.run("CREATE TABLE parent (id int PRIMARY KEY)", "INSERT INTO parent VALUES (1), (2)")
    c.sync()
    c.source.run("DELETE FROM parent WHERE id = 1")
    c.sync()
    c.assert_equal()
    assert c.target.count("child") == 33


def test_foreign_keys_exist_on_the_target_only_where_they_are_local(cluster):
    c = cluster(1, 2)
    c.config["keyspaces"]["new"]["sharding"]["country"] = "reference"
    c.source.run(
        "CREATE TABLE country (code int PRIMARY KEY)",
        "CREATE TABLE customer (id int PRIMARY KEY)",
        "CREATE TABLE a_note (n int PRIMARY KEY, id int, friend int, code int,"
        f" CONSTRAINT owner {refers('id', 'customer', 'id')}, CONSTRAINT friend {refers('friend', 'customer', 'id')},"
        f" CONSTRAINT land {refers('code', 'country', 'code')})",
    )
    sql = "SELECT CONSTRAINT_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE()"
    for change in ("DO 0", "ALTER TABLE customer MODIFY id int COMMENT 'x', ADD v int"):
        c.source.run(change)
        c.sync()
        assert [sorted(target.run(sql)) for target in c.targets.values()] == [[("land",), ("owner",)]] * 2
