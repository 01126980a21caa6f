"""Edits of the config, and DDL, that come after a shaped table has been copied."""

import pytest

from shardferry.planning.table_selection import resnapshot_tables
from support.cutovers import command, verified
from support.leaks import files_holding
from support.shaped_lake import lake_rows

USERS = "CREATE TABLE users (id INT PRIMARY KEY, email TEXT)"
POSTS = """CREATE TABLE posts (id INT PRIMARY KEY, user_id INT NOT NULL,
    CONSTRAINT of_user FOREIGN KEY (user_id) REFERENCES users (id))"""
ADDRESS = "a@example.org"


def with_users(c, *more):
    c.source.run(USERS, f"INSERT INTO users VALUES (1, '{ADDRESS}'), (2, 'b')", *more)
    c.sync()
    return c


@pytest.mark.slow
def test_a_childs_foreign_key_follows_its_parent_to_a_new_name(cluster):
    c = with_users(cluster(), POSTS)
    c.workflow["rename"] = {"users": "people"}
    steps = command(verified(c), "switch")
    assert "REFERENCES `people`" in c.target.definition("posts")
    assert not [warning for warning in steps.warnings if "of_user" in warning]


def test_an_earlier_copy_that_has_the_constraints_name_is_named(cluster):
    c = with_users(cluster(), POSTS)
    c.workflow["rename"] = {"posts": "articles"}
    assert "If posts is this table under an earlier name, drop it on the target" in c.try_sync()["posts"]
    c.target.run("DROP TABLE posts")
    c.sync()
    assert "of_user" in c.target.definition("articles")


def test_so_is_one_that_has_the_name_of_a_check(cluster):
    c = with_users(cluster(), "CREATE TABLE posts (id INT PRIMARY KEY, CONSTRAINT positive CHECK (id > 0))")
    c.workflow["rename"] = {"posts": "articles"}
    assert "If posts is this table under an earlier name, drop it on the target" in c.try_sync()["posts"]
    c.target.run("DROP TABLE posts")
    c.sync()
    assert "positive" in c.target.definition("articles")


@pytest.mark.parametrize("mode", ["snapshot", "stream"])
def test_a_replaced_column_that_is_renamed_with_no_statement_stays_masked(lake, mode):
    c = with_users(lake(mode=mode, computed_columns={"users": {"email": "'redacted'"}}))
    c.source.run(
        "CREATE TABLE _users_gho (id INT PRIMARY KEY, mail TEXT)",
        "INSERT INTO _users_gho SELECT * FROM users",
        "RENAME TABLE users TO _users_del, _users_gho TO users",
    )
    if mode == "snapshot":
        with c.move() as move:
            resnapshot_tables(move, ["users"])
    assert "replaced column email is gone, and may now be named mail" in c.try_sync()["users"]
    assert not files_holding(c.folder / "lake", ADDRESS)


@pytest.mark.parametrize("column", ["zip", "id"])
def test_kept_rows_keep_every_value_that_a_new_type_can_hold(lake, column):
    c = lake(lake_keep_deleted=True)
    c.source.run("CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, zip VARCHAR(9), note TEXT)")
    c.source.insert("t", [("1", "1", "a"), ("2", "2", "b"), ("3", "3", "c"), ("n/a", "n/a", "d")])
    c.sync()
    c.source.run("DELETE FROM t WHERE id = '1'")
    c.sync()
    c.source.run("DELETE FROM t WHERE id IN ('n/a', '2')", f"ALTER TABLE t MODIFY {column} INT")
    c.sync()
    assert lake_rows(c, "t", "note", column, deleted=True) == {("a", 1): 1, ("b", 2): 1, ("d", None): 1}
    assert lake_rows(c, "t", "note", column, deleted=False) == {("c", 3): 1}


def test_a_narrower_key_blocks_a_table_that_keeps_rows(lake):
    c = lake(lake_keep_deleted=True)
    c.source.run("CREATE TABLE t (id INT, v INT, PRIMARY KEY (id, v))", "INSERT INTO t VALUES (1, 1), (1, 2)")
    c.sync()
    c.source.run("DELETE FROM t WHERE v = 1")
    c.sync()
    c.source.run("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id)")
    assert "its key no longer has v" in c.try_sync()["t"]
    assert lake_rows(c, "t", "id", "v", deleted=True) == {(1, 1): 1}


def test_nobody_is_told_to_delete_a_folder_without_being_told_of_its_kept_rows(lake, cli):
    c = with_users(lake(lake_keep_deleted=True))
    c.source.run("DELETE FROM users WHERE id = 2")
    c.sync()
    c.workflow.update(rename={"users": "people"}, exclude_columns={"users": "email"})
    c.sync()
    assert "the only copy of 1 deleted row" in " ".join(cli(c, "check").out.split())
    assert "with the deleted rows that only it keeps" in " ".join(cli(c, "status").out.split())


def test_status_names_raw_values_in_the_copy_of_a_table_that_the_source_has_renamed(lake, cli):
    c = with_users(lake())
    c.source.run("RENAME TABLE users TO accounts")
    c.workflow["exclude_columns"] = {"*": "email"}
    c.sync()
    assert "values of email remain in the lake table users" in " ".join(cli(c, "status").out.split())
