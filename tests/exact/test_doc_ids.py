"""Tables that declare FTS_DOC_ID, which InnoDB takes only once and in rising order."""

import pytest

from support.cutovers import command, verified

COLUMNS = (
    "FTS_DOC_ID BIGINT UNSIGNED NOT NULL AUTO_INCREMENT, id INT NOT NULL, title VARCHAR(50), n INT, FULLTEXT (title)"
)
KEYED = f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id), UNIQUE FTS_DOC_ID_INDEX (FTS_DOC_ID), UNIQUE (n))"
ROWS = [(10 * key, key, f"word{key} common", key) for key in range(1, 9)]
IN_PLACE = (
    "UPDATE t SET n = n + 100 WHERE id < 4",
    "UPDATE t SET id = 44 WHERE id = 4",
    "UPDATE t SET FTS_DOC_ID = 200, title = 'changed common' WHERE id = 5",
    "INSERT INTO t (id, title) VALUES (20, 'added common'), (19, 'added too')",
    "DELETE FROM t WHERE id = 6",
)


def found(databases):
    search = "SELECT id FROM t WHERE MATCH (title) AGAINST ('{}' IN BOOLEAN MODE)"
    words = ("common", "changed", "added", "word1", "word5")
    return [sorted(row for database in databases.values() for row in database.run(search.format(w))) for w in words]


def assert_exact(c):
    c.sync()
    c.assert_equal()
    assert found(c.targets) == found(c.sources)


def dropped_indexes(c):
    return c.target.run("SHOW GLOBAL STATUS LIKE 'Com_alter_table'")


@pytest.mark.slow
def test_changes_and_a_new_copy_rebuild_no_index_unless_an_id_comes_again(cluster, cli, server):
    c = cluster(server=server)
    c.source.run(KEYED)
    c.source.insert("t", ROWS)
    c.sync()
    before = dropped_indexes(c)
    c.source.run(*IN_PLACE)
    assert_exact(c)
    assert cli(c, "tables", "resnapshot", "move", "t").code == 0
    assert_exact(c)
    assert dropped_indexes(c) == before
    c.source.run("UPDATE t SET n = -n WHERE id IN (7, 8)", "UPDATE t SET n = 15 + n WHERE id IN (7, 8)")
    assert_exact(c)
    c.source.run("TRUNCATE t", "INSERT INTO t VALUES (10, 1, 'changed', 1), (60, 6, 'common', 6)")
    assert_exact(c)


@pytest.mark.soak
def test_a_merge_takes_ids_out_of_order(cluster, server):
    c = cluster(["eu", "us"], 1, server=server, source_rule=None)
    c.each_source(KEYED)
    c.sources["eu"].insert("t", ROWS[:2])
    c.sources["us"].insert("t", ROWS[6:])
    c.sync()
    c.sources["eu"].insert("t", ROWS[2:4])
    c.each_source("UPDATE t SET n = n + 100")
    assert_exact(c)


@pytest.mark.soak
def test_a_table_without_a_key(cluster, server):
    c = cluster(server=server)
    c.source.run(f"CREATE TABLE t ({COLUMNS.replace(' AUTO_INCREMENT', '')})")
    c.source.insert("t", ROWS)
    c.sync()
    c.source.run(*IN_PLACE[:3], IN_PLACE[4])
    assert_exact(c)


@pytest.mark.soak
def test_a_repair_updates_in_place(cluster, cli, server):
    c = cluster(server=server)
    c.source.run(KEYED)
    c.source.insert("t", ROWS)
    c.sync()
    c.target.run("UPDATE t SET n = 99 WHERE id = 1")
    assert cli(c, "verify", "move", "--repair").code == 0
    assert_exact(c)


@pytest.mark.soak
def test_reverse_replication_updates_in_place_and_never_alters_the_source(cluster, server):
    c = cluster(server=server)
    c.source.run(KEYED)
    c.source.insert("t", ROWS)
    command(verified(c), "switch")
    c.target.run(*IN_PLACE)
    assert_exact(c)
    c.target.run("UPDATE t SET n = -n WHERE id IN (7, 8)", "UPDATE t SET n = 15 + n WHERE id IN (7, 8)")
    with pytest.raises(Exception, match="Drop its FULLTEXT indexes on that server"):
        command(c, "reverse")
    c.source.run("ALTER TABLE t DROP INDEX title")
    command(c, "reverse")
    c.assert_equal()


WITH_JSON = (
    "CREATE TABLE t (FTS_DOC_ID BIGINT UNSIGNED NOT NULL PRIMARY KEY, title TEXT, n INT, j JSON, FULLTEXT (title))"
)
TYPED = "JSON_ARRAY(12345678901234567890.10, DATE'2024-02-29', 'é''s')"


def documents(database):
    return database.run("SELECT n, CAST(j AS CHAR), JSON_TYPE(j->'$[0]'), JSON_TYPE(j->'$[1]') FROM t ORDER BY n")


def test_an_update_in_place_keeps_the_types_in_a_document(cluster):
    c, text, day = cluster(), "JSON_ARRAY(1, '2024-02-29')", "JSON_ARRAY(1, DATE'2024-02-29')"
    c.source.run(WITH_JSON, f"INSERT INTO t VALUES (1, '', 1, {TYPED}), (2, '', 2, {text}), (3, '', 3, {day})")
    c.sync()
    before = dropped_indexes(c)
    c.source.run("UPDATE t SET n = 0 WHERE n = 1", f"UPDATE t SET j = IF(n = 2, {day}, {text}) WHERE n > 1")
    c.sync()
    assert [*documents(c.target)] == [
        (0, """[12345678901234567890.10, "2024-02-29", "é's"]""", "DECIMAL", "DATE"),
        (2, '[1, "2024-02-29"]', "INTEGER", "DATE"),
        (3, '[1, "2024-02-29"]', "INTEGER", "STRING"),
    ]
    assert dropped_indexes(c) == before


@pytest.mark.slow
def test_a_repair_and_reverse_replication_keep_the_types_in_a_document(cluster, cli):
    c = cluster()
    c.source.run(WITH_JSON, f"INSERT INTO t VALUES (1, '', 1, {TYPED}), (2, '', 2, NULL)")
    c.sync()
    original = documents(c.source)
    c.target.run("UPDATE t SET j = CAST(CAST(j AS CHAR) AS JSON)")
    assert cli(c, "verify", "move", "--repair").code == 0
    assert documents(c.target) == original
    command(verified(c), "switch")
    c.target.run("UPDATE t SET n = n + 10")
    command(c, "reverse")
    assert [*documents(c.source)] == [(n + 10, *rest) for n, *rest in original]
    c.assert_equal()


@pytest.mark.soak
def test_a_unique_index_on_a_decimal_in_a_document_finds_the_row_in_the_way(cluster):
    c = cluster()
    c.source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, j JSON, UNIQUE ((CAST(j->>'$[0]' AS CHAR(40)))))",
        f"INSERT INTO t VALUES (1, 1, {TYPED})",
    )
    c.sync()
    c.target.run("UPDATE t SET id = 2")
    c.source.run("UPDATE t SET n = 5")
    c.sync()
    assert (c.target.run("SELECT id FROM t"), documents(c.target)) == (
        c.source.run("SELECT id FROM t"),
        documents(c.source),
    )
