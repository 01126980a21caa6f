"""A table under another name in MySQL: copied, followed, verified, switched and reversed."""

import hashlib
import itertools
import random
import time
from functools import partial

import pymysql
import pytest

from shardferry.routes import Routes
from support.background import repeating
from support.cluster import wait_for
from support.cutovers import FENCED, rows
from support.forked import Worker
from support.oracle import shard_of

USERS = "CREATE TABLE users (id INT AUTO_INCREMENT PRIMARY KEY, email VARCHAR(50) NOT NULL, n INT, KEY by_n (n))"
POSTS = """CREATE TABLE posts (id INT PRIMARY KEY, user_id INT NOT NULL,
    CONSTRAINT of_user FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE)"""


def blog(cluster, *shards, **workflow):
    c = cluster(*shards, **workflow)
    c.source.run(USERS, POSTS)
    c.source.insert("users", [(i, f"u{i}@example.com", i) for i in range(1, 21)])
    c.source.insert("posts", [(i, i % 20 + 1) for i in range(1, 61)])
    return c


def assert_alike(c, names):
    for old, new in names.items():
        assert rows(c.targets, new) == rows(c.sources, old) != []


def run(cli, c, command):
    is_cutover = command[0] in ("switch", "reverse", "complete", "cancel", "recover")
    return cli(c, *command, "move", *["--yes"] * is_cutover)


def ok(cli, c, *command):
    done = run(cli, c, command)
    assert done.code == 0, done
    return done.out + done.err


def refused(cli, c, *command):
    done = run(cli, c, command)
    assert done.code != 0, done
    return " ".join((done.out + done.err).split())


def is_fenced(database, table):
    try:
        database.run(f"UPDATE {table} SET id = id")
    except pymysql.OperationalError as error:
        return error.args[0] == FENCED
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    "names", [{"users": "people", "posts": "articles"}, {"users": "posts", "posts": "users"}], ids=["plain", "swapped"]
)
def test_a_round_trip_with_a_foreign_key_and_a_parent_rule(cluster, cli, names):
    c, people, articles = blog(cluster, 1, 2, rename=names), names["users"], names["posts"]
    c.config["keyspaces"]["new"]["sharding"] = {
        people: {"vindex": "hash", "column": "id"},
        articles: {"parent": people},
    }
    assert "will refuse" not in ok(cli, c, "check")
    ok(cli, c, "run")
    c.source.run("DELETE FROM users WHERE id = 3", "ALTER TABLE users ADD age INT DEFAULT 7")
    ok(cli, c, "run")
    assert_alike(c, names)
    for target in c.targets.values():
        assert target.tables() == sorted(names.values())
        assert f"REFERENCES `{people}` (`id`) ON DELETE CASCADE" in target.definition(articles)
        assert "by_n" in target.definition(people)
    ok(cli, c, "verify")
    ok(cli, c, "switch")
    assert is_fenced(c.source, "users") and not is_fenced(c.target, people)
    with Routes.open("move", c.path) as routes:
        route = routes.shard_for("users", 5)
    assert (route.renamed_to, route.shard) == (people, shard_of(c.targets, "hash", 5))
    home = c.targets[route.shard]
    home.run(f"INSERT INTO {articles} VALUES (100, 5)", f"UPDATE {people} SET n = 55 WHERE id = 5")
    c.targets[shard_of(c.targets, "hash", 6)].run(f"DELETE FROM {people} WHERE id = 6")
    ok(cli, c, "reverse")
    assert c.source.run("SELECT user_id, COUNT(*) FROM posts WHERE user_id IN (5, 6) GROUP BY 1") == [(5, 4)]
    assert_alike(c, names)
    assert is_fenced(home, people) and not is_fenced(c.source, "users")
    c.source.run("INSERT INTO users (email) VALUES ('new@example.com')")
    expected = rows(c.sources, "users")
    ok(cli, c, "switch")
    ok(cli, c, "complete", "--drop")
    assert c.source.tables() == [] and rows(c.targets, people) == expected


def test_a_change_on_the_target_is_found_by_switch_and_repaired_by_verify(cluster, cli):
    c = blog(cluster, rename={"users": "people"})
    ok(cli, c, "run")
    ok(cli, c, "verify")
    c.target.run("UPDATE people SET n = -1 WHERE id = 1")
    assert "users has changed since it was verified" in refused(cli, c, "switch")
    refused(cli, c, "verify")
    ok(cli, c, "verify", "--repair")
    assert_alike(c, {"users": "people", "posts": "posts"})


@pytest.mark.slow
def test_rename_cannot_be_edited_while_the_move_is_switched_and_recover_finds_its_tables(cluster, cli):
    c = blog(cluster, rename={"users": "people"})
    for command in ("run", "verify", "switch"):
        ok(cli, c, command)
    c.target.run("CREATE TABLE persons LIKE people", "UPDATE people SET n = 0")
    for edited in ({"users": "persons"}, {}):
        c.workflow["rename"] = edited
        for command in (["reverse"], ["complete", "--drop"]):
            assert "`rename`" in refused(cli, c, *command)
    c.workflow["rename"] = {"users": "people"}
    for file in (c.folder / ".shardferry").glob("state.db*"):
        file.unlink()
    ok(cli, c, "recover")
    ok(cli, c, "reverse")
    assert c.source.run("SELECT DISTINCT n FROM users") == [(0,)]


@pytest.mark.slow
def test_views_and_triggers_that_name_it_are_reported_from_the_start(cluster, cli):
    c = blog(cluster, rename={"users": "people"})
    c.source.run(
        "CREATE VIEW emails AS SELECT email FROM users",
        "CREATE TRIGGER counting AFTER INSERT ON posts FOR EACH ROW UPDATE users SET n = n + 1 WHERE id = NEW.user_id",
    )
    said = " ".join(ok(cli, c, "check").split())
    assert "it needs table users, which is named people on the target" in said
    assert "`switch` will refuse: trigger counting names table users" in said
    ok(cli, c, "run")
    ok(cli, c, "verify")
    assert "trigger counting names table users" in refused(cli, c, "switch")
    c.source.run("DROP TRIGGER counting")
    ok(cli, c, "switch")
    c.target.run("CREATE TRIGGER zero BEFORE INSERT ON people FOR EACH ROW SET NEW.n = 0")
    assert "trigger zero names table people" in refused(cli, c, "reverse")


def test_cancel_drops_what_was_filled_and_no_table_that_has_a_freed_name(cluster, cli):
    c = blog(cluster, rename={"users": "people"})
    ok(cli, c, "run")
    c.target.run("CREATE TABLE users (id INT)", "INSERT INTO users VALUES (1)")
    assert "drop people on" in ok(cli, c, "cancel")
    assert c.target.tables() == ["users"] and c.target.count("users") == 1


def test_a_table_never_takes_over_the_rows_of_another(cluster):
    c = blog(cluster, rename={"users": "people"}, tables={"ignore": "posts"})
    c.sync()
    expected = rows(c.targets, "people")
    c.source.run(USERS.replace("users", "people"), "INSERT INTO people VALUES (1, 'other', 0)")
    blocked = c.try_sync()
    assert [*blocked] == ["people"] and "users is renamed to people" in blocked["people"]
    for edited in ({"users": "clients"}, {"users": "people", "people": "people"}):
        c.workflow["rename"] = edited
        assert "came as table users" in c.try_sync()["people"]
        assert rows(c.targets, "people") == expected


def test_a_rule_under_the_old_name_is_not_passed_over(cluster):
    c = blog(cluster, 1, 2, rename={"users": "people"})
    c.config["keyspaces"]["new"]["sharding"]["users"] = {"vindex": "hash", "column": "n"}
    assert "has a sharding rule for users, which is named people there" in c.try_sync()["users"]


@pytest.mark.slow
def test_a_replaced_column_stays_behind_at_a_switch(cluster, cli):
    computed = {"users": {"email": "SHA2(email, 256)", "twice": "n * 2"}}
    c = blog(cluster, rename={"users": "people"}, computed_columns=computed)
    assert "the replaced users.email would stay behind" in " ".join(ok(cli, c, "check").split())
    ok(cli, c, "run")
    masked = hashlib.sha256(b"u1@example.com").hexdigest()
    assert c.target.run("SELECT * FROM people WHERE id = 1") == [(1, masked, 1, 2)]
    ok(cli, c, "verify")
    assert "--leave-behind" in refused(cli, c, "switch")
    ok(cli, c, "switch", "--leave-behind")
    c.target.run("UPDATE people SET n = 9 WHERE id = 1")
    assert "users.email exist only on the source" in refused(cli, c, "complete", "--drop")
    assert "--repair" in ok(cli, c, "reverse")
    assert c.source.run("SELECT * FROM users WHERE id = 1") == [(1, "u1@example.com", 9)]
    assert "computed columns" in refused(cli, c, "switch", "--leave-behind")
    ok(cli, c, "verify", "--repair")
    assert c.target.run("SELECT * FROM people WHERE id = 1") == [(1, masked, 9, 18)]


@pytest.mark.slow
def test_check_and_run_warn_of_masks_that_do_not_mask(cluster, cli, monkeypatch):
    monkeypatch.setenv("PEPPER", "")
    written = {"emial": "SHA2(CONCAT('$SALT', email), 256)", "email_hash": "MD5(CONCAT('${PEPPER}', email))"}
    c = blog(cluster, computed_columns={"users": written, "user_*": {"email": "MD5(email)"}})
    for command in ("check", "run"):
        said = " ".join(ok(cli, c, command).split())
        assert "emial is added beside email" in said and "email_hash is added" not in said
        assert "emial has $SALT as plain text" in said and "email_hash has a variable that is empty" in said
        assert "no table matches user_* in computed_columns" in said


@pytest.mark.parametrize("pattern", ["people", "people*"])
def test_a_mask_under_the_targets_name_stops_the_run(cluster, cli, pattern):
    c = blog(cluster, rename={"users": "people"}, computed_columns={pattern: {"email": "MD5(email)"}})
    line = c.path.read_text().splitlines().index("        email: MD5(email)") + 1
    said = refused(cli, c, "run")
    assert f"shardferry.yaml:{line}: computed_columns names {pattern}" in said and "Write the source's: users" in said
    assert c.target.count("people") == 0


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(2))
def test_random_writes_ddl_and_kills_on_both_sides_of_a_switch(cluster, cli, seed):
    c, dice = blog(cluster, rename={"users": "people", "posts": "articles"}, lease_seconds=2), random.Random(seed)
    serials = itertools.count(100)

    def write(cursor, users, posts, alters):
        serial = next(serials)
        cursor.execute(f"INSERT INTO {users} (id, email) VALUES (%s, 'new')", (serial,))
        cursor.execute(f"INSERT INTO {posts} (id, user_id) VALUES (%s, %s)", (serial, serial))
        cursor.execute(f"UPDATE {users} SET n = %s WHERE id = %s", (serial, dice.randrange(serial)))
        cursor.execute(f"DELETE FROM {users} WHERE id = %s", (dice.randrange(serial),))
        if alters and serial % 60 == 0:
            cursor.execute(f"ALTER TABLE {dice.choice([users, posts])} ADD c{serial} INT DEFAULT {serial}")

    old, new = (c.source, "users", "posts"), (c.target, "people", "articles")
    for (database, *tables), (other, users, _), then in ((old, new, "switch"), (new, old, "reverse")):
        with database.connect() as connection:
            step = partial(write, connection.cursor(), *tables, then == "switch")
            with repeating(step, 0.02):
                for _ in range(8):
                    before = other.count(users)
                    with Worker(c.path, follow=True, is_silent=True) as worker:
                        wait_for(lambda: other.count(users) != before)  # noqa: B023
                        time.sleep(dice.random() / 5)
                        worker.kill()
        wait_for(lambda: run(cli, c, ["run"]).code == 0)
        if then == "switch":
            ok(cli, c, "verify")
        ok(cli, c, then)
        assert_alike(c, {"users": "people", "posts": "articles"})


def test_a_unique_index_on_a_masked_column_blocks_the_table_and_displaces_no_row(cluster, tune):
    tune(duplicate_key_waits=())
    c = blog(cluster, computed_columns={"users": {"email": "MD5(email)"}})
    c.sync()
    c.target.run("ALTER TABLE users ADD UNIQUE (email)")
    c.source.run("INSERT INTO users VALUES (99, 'u1@example.com', 0)")
    assert "the constraint that only the target has" in c.try_sync()["users"]
    assert c.target.run("SELECT id FROM users WHERE email = MD5('u1@example.com')") == [(1,)]
