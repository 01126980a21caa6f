"""Tables without a key, counters, definitions, and tables that the user made on the target."""

import pytest

from support.generated_ddl import assert_followed


@pytest.mark.slow
@pytest.mark.parametrize(("sources", "targets"), [(1, 2), (2, 1)])
def test_a_keyless_table_follows_its_rows_and_a_key_that_comes_and_goes(cluster, sources, targets):
    c = cluster(sources, targets)
    c.each_source("CREATE TABLE t (id int NOT NULL, v int)")
    c.insert("t", [(key % 10, None) for key in range(30)])
    c.sync()
    c.assert_equal()
    c.source.run("DELETE FROM t LIMIT 1", "UPDATE t SET v = 1 LIMIT 4")
    c.sync()
    c.assert_equal()
    c.source.run("TRUNCATE t")
    c.sync()
    c.assert_equal()
    c.each_source("DELETE FROM t WHERE id < 5", "ALTER TABLE t ADD n int AUTO_INCREMENT, ADD PRIMARY KEY (n, id)")
    c.insert("t", [(key, 2, 100) for key in range(10)])
    c.sync()
    assert_followed(c)
    c.each_source("DELETE FROM t WHERE id = 7", "ALTER TABLE t DROP PRIMARY KEY, DROP n")
    c.sync()
    assert_followed(c)


def test_a_large_keyless_table_is_blocked_until_it_has_a_key(cluster):
    c = cluster(max_keyless_bytes=100_000)
    c.source.run("CREATE TABLE t (id int, v text, UNIQUE (id))", "INSERT INTO t VALUES (0, '')")
    c.sync()
    c.source.insert("t", [(key, "x" * 10_000) for key in range(1, 20)])
    assert "Add a primary key" in c.try_sync()["t"]
    c.source.run("ALTER TABLE t ADD PRIMARY KEY (id)")
    c.sync()
    assert_followed(c)


def test_counters_carry_over_even_past_deleted_rows(cluster):
    c = cluster(2, 1)
    c.each_source("CREATE TABLE t (id int PRIMARY KEY, n int AUTO_INCREMENT, KEY (n))")
    for used, source in zip((500, 900), c.sources.values()):
        key = next(key for key in range(9) if c.source_of(key) is source)
        source.run(f"INSERT INTO t VALUES ({key}, {used})", "DELETE FROM t")
        c.sync()
        assert f"AUTO_INCREMENT={used + 1} " in c.target.definition("t")
    c.source.run("ALTER TABLE t AUTO_INCREMENT = 7000")
    c.sync()
    assert "AUTO_INCREMENT=7000 " in c.target.definition("t")


def test_emoji_in_labels_and_defaults_reach_the_target(cluster):
    c = cluster()
    c.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, e enum('😀','?','a\\\\😁') DEFAULT 'a\\\\😁',"
        " s set('😀','😁') DEFAULT '😁',"
        " u enum('😀','😁') CHARACTER SET utf16 COLLATE utf16_bin, v varchar(5) DEFAULT '?😀') COLLATE utf8mb4_bin",
        "INSERT INTO t VALUES (1, '😀', '😀,😁', '😁', '😀'), (2, '?', '', '😀', '')",
    )
    c.sync()
    c.assert_equal()
    c.source.run("ALTER TABLE t MODIFY s set('😁','😀') DEFAULT '😁'")
    c.sync()
    c.target.run("INSERT INTO t (id) VALUES (3)")
    assert c.target.run("SELECT e, s, v FROM t WHERE id = 3") == [("a\\😁", "😁", "?😀")]
    c.target.run("DELETE FROM t WHERE id = 3")
    c.assert_equal()


def with_target_database(c):
    with c.target.server.connect() as connection:
        connection.cursor().execute(f"CREATE DATABASE {c.target.name}")
    return c


def test_a_user_made_table_keeps_its_own_additions(cluster):
    c = with_target_database(cluster())
    c.source.run("CREATE TABLE t (id int PRIMARY KEY, v varchar(5))", "INSERT INTO t VALUES (1, 'é')")
    c.target.run("CREATE TABLE t (mine int DEFAULT 9, v text, id bigint PRIMARY KEY, KEY own (mine))")
    c.sync()
    c.source.run("ALTER TABLE t ADD w int DEFAULT 3", "INSERT INTO t VALUES (2, 'b', 4)")
    c.sync()
    assert c.target.run("SELECT id, v, w, mine FROM t ORDER BY id") == [(1, "é", 3, 9), (2, "b", 4, 9)]
    assert "KEY `own`" in c.target.definition("t")


UNFIT = {
    "narrow": ("(id int PRIMARY KEY, v varchar(2))", "cannot hold every"),
    "latin": ("(id int PRIMARY KEY, v varchar(5) CHARACTER SET latin1)", "cannot hold every"),
    "lacking": ("(id int PRIMARY KEY)", "has no column v"),
    "other_key": ("(id int, v varchar(5) PRIMARY KEY)", "as its key"),
    "other_engine": ("(id int PRIMARY KEY, v varchar(5)) ENGINE=MyISAM", "is not InnoDB"),
    "filled": ("(id int PRIMARY KEY, v varchar(5)) SELECT 5 AS id, 'x' AS v", "already holds rows"),
    "not_null": ("(id int PRIMARY KEY, v varchar(5) NOT NULL)", "would change values"),
    "checked": ("(id int PRIMARY KEY, v varchar(5), CHECK (id > 1))", "refuses some rows"),
}


def test_a_user_made_table_that_would_change_rows_is_refused(cluster):
    c = with_target_database(cluster())
    for name, (definition, _) in UNFIT.items():
        c.source.run(f"CREATE TABLE {name} (id int PRIMARY KEY, v varchar(5))", f"INSERT INTO {name} VALUES (1, NULL)")
        c.target.run(f"CREATE TABLE {name} {definition}")
    blocked = c.try_sync()
    for name, (_, cause) in UNFIT.items():
        assert cause in blocked[name]
