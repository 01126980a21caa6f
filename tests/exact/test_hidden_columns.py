"""Columns that a server logs and does not show."""

import json
import re

import pytest

from support.cutovers import verified
from support.mariadb import find_mariadbd
from support.replica import admin
from support.servers import MySQLServer

SHOW, GENERATE = "show_gipk_in_create_table_and_information_schema", "sql_generate_invisible_primary_key"
CODES = "CREATE TABLE t (code BIGINT NOT NULL, amount BIGINT, UNIQUE KEY (code))"
CHANGES = ("INSERT INTO t (code, amount) VALUES (300, 3)", "UPDATE t SET amount = 7 WHERE code = 100")
CHILD = "CREATE TABLE child (id INT PRIMARY KEY, up BIGINT, FOREIGN KEY (up) REFERENCES t (code) ON DELETE CASCADE)"


@pytest.fixture
def setting(mysql):
    """Changes global settings of the shared server, for one test."""
    yield lambda *assignments: admin(mysql, *(f"SET GLOBAL {each}" for each in assignments))
    admin(mysql, f"SET GLOBAL {SHOW} = DEFAULT", f"SET GLOBAL {GENERATE} = DEFAULT")


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    with MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as server:
        yield server


def create_with_generated_key(database, rows=((100, 1), (200, 2))):
    database.run(f"SET {GENERATE} = 1", CODES, f"SET {GENERATE} = 0")
    database.insert("t", rows)


def as_released(database):
    """Rewrites the stored table schemas as the first format had them: with only the columns that the server showed."""
    for name, text in database.run("SELECT table_name, layout FROM _shardferry_progress WHERE layout IS NOT NULL"):
        schema = json.loads(text)
        watches = json.loads(schema["notes"])
        for watch in watches:
            hidden = watch["names"][0] == "my_row_id"
            watch["names"] = watch["names"][hidden:]
            watch["epochs"] = [[s, w - hidden, [i - hidden for i in o], d] for s, w, o, d, _ in watch["epochs"]]
            if watch.pop("is_versioned"):
                watch["actions"].remove("update")
        text = json.dumps(schema | {"notes": json.dumps(watches)})
        database.run(
            f"UPDATE _shardferry_progress SET layout = X'{text.encode().hex()}' WHERE table_name = X'{name.hex()}'"
        )


@pytest.mark.parametrize("kind", ["cluster", "lake"])
def test_changes_behind_a_hidden_key_arrive_in_a_merge_with_no_new_copy(request, setting, kind):
    setting(f"{SHOW} = 0")
    c = request.getfixturevalue(kind)(["eu", "us"], source_rule=None)
    create_with_generated_key(c.sources["eu"])
    create_with_generated_key(c.sources["us"], [(400, 4), (500, 5)])
    c.sync()
    copies = c.copies("t")
    c.sources["eu"].run(*CHANGES)
    c.each_source("ALTER TABLE t ADD note BIGINT DEFAULT 5", "DELETE FROM t WHERE code IN (200, 500)")
    c.sync()
    c.assert_equal()
    assert c.copies("t") == copies


@pytest.mark.parametrize("shown", [0, 1])
def test_a_column_added_before_a_generated_key_is_logged_after_it(cluster, setting, shown):
    setting(f"{SHOW} = {shown}")
    c = cluster()
    create_with_generated_key(c.source)
    c.sync()
    c.source.run("ALTER TABLE t ADD x BIGINT DEFAULT 9 FIRST", *CHANGES, "ALTER TABLE t DROP x")
    c.sync()
    c.assert_equal()


def test_a_cascade_from_a_parent_with_a_hidden_key(cluster, setting):
    setting(f"{SHOW} = 0")
    c = cluster(tables={"include": ["child"]})
    create_with_generated_key(c.source)
    c.source.run(CHILD, "INSERT INTO child VALUES (1, 100), (2, 200)")
    c.sync()
    copies = c.copies("child")
    c.source.run("ALTER TABLE t ADD note INT", "DELETE FROM t WHERE code = 200")
    c.sync()
    c.assert_equal("child")
    assert c.copies("child") == copies


@pytest.mark.parametrize("ddl", ["DO 0", "ALTER TABLE t COMMENT 'new'"])
def test_a_released_move_is_copied_again_only_where_it_missed_changes(cluster, setting, ddl):
    setting(f"{SHOW} = 0")
    c = cluster()
    create_with_generated_key(c.source)
    c.source.run(CHILD, "INSERT INTO child VALUES (1, 100), (2, 200)", "CREATE TABLE plain (id INT PRIMARY KEY)")
    c.sync()
    as_released(c.target)
    copies = c.copies("plain")
    # What it missed lies behind its position, where no event tells of it.
    c.source.run("SET sql_log_bin = 0", *CHANGES, "DELETE FROM t WHERE code = 200", "SET sql_log_bin = 1")
    c.source.run(ddl, "INSERT INTO plain VALUES (1)")
    c.sync()
    c.assert_equal()
    assert c.copies("plain") == copies


def test_unlogged_columns_that_come_and_go_are_not_taken_for_hidden_ones(cluster):
    c = cluster()
    c.source.run(CODES, "INSERT INTO t VALUES (100, 1)")
    c.sync()
    c.source.run("SET sql_log_bin = 0", "ALTER TABLE t ADD x BIGINT DEFAULT 9 FIRST", "SET sql_log_bin = 1", *CHANGES)
    c.source.run("SET sql_log_bin = 0", "ALTER TABLE t DROP x", "SET sql_log_bin = 1")
    c.sync()
    c.assert_equal()


@pytest.mark.soak
def test_functional_and_fulltext_indexes_cost_no_copy(cluster):
    c = cluster()
    c.source.run(CODES, "ALTER TABLE t ADD s TEXT, ADD KEY ((amount + 1)), ADD FULLTEXT (s)", CHANGES[0])
    c.sync()
    copies = c.copies("t")
    c.source.run("UPDATE t SET amount = 8", "ALTER TABLE t ADD z TINYINT, ADD KEY ((z * 2))", "UPDATE t SET z = 1")
    c.sync()
    c.assert_equal()
    assert c.copies("t") == copies


def test_a_target_that_generates_keys_gets_the_sources_columns(cluster, cli, setting):
    c = cluster()
    c.source.run(
        "CREATE TABLE keyless (a INT, b INT, CHECK (a > 0))",
        "CREATE TABLE uniq (id INT NOT NULL AUTO_INCREMENT, v INT, UNIQUE KEY (id))",
        "CREATE TABLE parts (a INT) PARTITION BY HASH (a) PARTITIONS 2",
        "INSERT INTO keyless VALUES (1, 1), (1, 1)",
        "INSERT INTO uniq (v) VALUES (1), (2)",
        "INSERT INTO parts VALUES (1), (2)",
    )
    user = c.target.name
    c.source.run(f"CREATE USER {user}", f"GRANT ALL ON {user}.* TO {user}")
    c.config["keyspaces"]["new"]["shards"]["-"] = c.target.url.replace("root", user, 1)
    setting(f"{GENERATE} = 1")
    [grant] = re.findall("GRANT SESSION_VARIABLES_ADMIN .*?;", cli(c, "check").out)
    c.source.run(grant)
    c.sync()
    c.source.run("UPDATE uniq SET v = 5", "ALTER TABLE keyless ADD c INT")
    c.sync()
    c.assert_equal()
    assert [c.target.definition(t) for t in c.source.tables()] == [c.source.definition(t) for t in c.source.tables()]


@pytest.mark.parametrize(
    ("key_on", "shown"),
    [
        ("target", 0),
        *(
            pytest.param(*case, marks=pytest.mark.soak)
            for case in [("neither", 0), ("target", 1), ("source", 0), ("source, then hidden", 1)]
        ),
    ],
)
def test_reverse_brings_back_every_write(cluster, cli, setting, key_on, shown):
    setting(f"{SHOW} = {shown}")
    c = cluster()
    if key_on.startswith("source"):
        create_with_generated_key(c.source)
    else:
        c.source.run(CODES, "INSERT INTO t VALUES (100, 1), (200, 2)")
    setting(f"{GENERATE} = 1")
    c.sync()
    if key_on == "target":
        # As the server makes it for an account that may not turn the setting off.
        c.target.run("ALTER TABLE t ADD my_row_id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY FIRST")
    verified(c)
    assert cli(c, "switch", "move", "--yes").code == 0
    if key_on.endswith("hidden"):
        setting(f"{SHOW} = 0")
    c.target.run(*CHANGES, "DELETE FROM t WHERE code = 200")
    if key_on.endswith("hidden"):
        c.sync()
    else:
        assert cli(c, "reverse", "move", "--yes").code == 0
    assert c.source.run("SELECT code, amount FROM t ORDER BY code") == [(100, 7), (300, 3)]


@pytest.mark.soak
def test_long_unique_keys_on_mariadb_cost_no_copy(cluster, mariadb):
    c = cluster(server=mariadb)
    c.source.run(CODES, "ALTER TABLE t ADD a TEXT UNIQUE, ADD b BLOB UNIQUE", CHANGES[0])
    c.sync()
    copies = c.copies("t")
    c.source.run("UPDATE t SET a = 'a'", "ALTER TABLE t DROP INDEX b", "UPDATE t SET code = 1")
    c.source.run("ALTER TABLE t ADD c TEXT UNIQUE, ADD d TEXT UNIQUE", CHANGES[0])
    c.sync()
    c.assert_equal()
    as_released(c.target)
    c.source.run("UPDATE t SET code = code + 1")
    c.sync()
    c.assert_equal()
    assert c.copies("t") == copies


@pytest.mark.soak
def test_a_cascade_from_a_system_versioned_parent(cluster, mariadb):
    c = cluster(server=mariadb)
    c.source.run(f"{CODES} WITH SYSTEM VERSIONING", "INSERT INTO t VALUES (100, 1), (200, 2), (300, 3)")
    c.source.run(CHILD, "INSERT INTO child VALUES (1, 100), (2, 200), (3, 300)")
    c.sync()
    copies = c.copies("child")
    c.source.run("DELETE FROM t WHERE code = 100")
    c.sync()
    assert (c.target.run("SELECT id FROM child ORDER BY id"), c.copies("child")) == ([(2,), (3,)], copies)
    as_released(c.target)
    c.source.run("DELETE FROM t WHERE code = 200")
    c.sync()
    assert c.target.run("SELECT id FROM child") == [(3,)]
