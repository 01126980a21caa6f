"""What the reverse streams carry back, and what they leave alone."""

import pytest

from shardferry.errors import ShardferryError
from support.cutovers import ROWS, command, rows, verified, with_items, writable
from support.oracle import shard_of


@pytest.mark.slow
def test_filtered_rows_and_excluded_columns_survive(cluster):
    made = cluster(row_filters={"users": "kind = 'in'"}, exclude_columns={"users": ["secret", "born", "level"]})
    made.source.run(
        "CREATE TABLE users (name VARCHAR(9) PRIMARY KEY, secret VARCHAR(9) NOT NULL, mail VARCHAR(9) UNIQUE,"
        " kind VARCHAR(3), born DATE NOT NULL, level INT DEFAULT 7)"
    )
    people = [("ann", "a", "in"), ("bob", "b", "in"), ("cy", "c", "out"), ("di", "d", "in"), ("ed", "e", "in")]
    made.source.insert("users", [(name, f"s-{name}", mail, kind, "2000-01-01", 1) for name, mail, kind in people])
    command(verified(made), "switch", leave_behind=True)
    made.target.run(
        "UPDATE users SET mail = NULL WHERE name = 'ann'",
        "UPDATE users SET mail = 'a' WHERE name = 'bob'",
        "UPDATE users SET mail = 'b', kind = 'out' WHERE name = 'ann'",
        "UPDATE users SET name = 'DI' WHERE name = 'di'",
        "DELETE FROM users WHERE name = 'ed'",
        "INSERT INTO users VALUES ('flo', 'f', 'out')",
    )
    made.sync()
    expected = [
        ("DI", "s-di", "d", "in", 1),
        ("ann", "s-ann", "b", "out", 1),
        ("bob", "s-bob", "a", "in", 1),
        ("cy", "s-cy", "c", "out", 1),
        ("flo", "", "f", "out", 7),
    ]
    assert rows(made.sources, "users", "name, secret, mail, kind, level") == expected

    made.target.run("INSERT INTO users VALUES ('gus', 'c', 'in')")
    assert "would lose what stayed behind" in made.try_sync()["users"]
    with pytest.raises(ShardferryError, match="would lose what stayed behind"):
        command(made, "reverse")
    made.target.run("DELETE FROM users WHERE name = 'gus'")
    command(made, "reverse")
    assert rows(made.sources, "users", "name, secret, mail, kind, level") == expected
    assert made.views()["users"].state == "live"


def test_an_excluded_column_that_the_target_also_has_is_not_blanked(cluster):
    made = cluster(exclude_columns={"items": ["secret"]})
    table = "CREATE TABLE items (id INT PRIMARY KEY, n INT, secret VARCHAR(9))"
    made.source.run(table, "INSERT INTO items VALUES (1, 1, 'kept')", f"CREATE DATABASE {made.target.name}")
    made.target.run(table)
    steps = command(verified(made), "switch", leave_behind=True)
    assert [warning for warning in steps.warnings if "items.secret is excluded" in warning]
    made.target.run("UPDATE items SET n = 2")
    command(made, "reverse")
    assert rows(made.sources) == [(1, 2, "kept")]


def test_merging_streams_keep_to_their_own_rows_when_one_changes_shard(cluster):
    made = cluster(1, 2, target_rule=("hash", "n"))
    made.source.run("CREATE TABLE items (id BIGINT PRIMARY KEY, n INT NOT NULL)", "INSERT INTO items VALUES (1, 1)")
    command(verified(made), "switch")
    before, after = (made.targets[shard_of(made.targets, "hash", n)] for n in (1, 4))
    assert before is not after
    after.run("INSERT INTO items VALUES (1, 4)")
    before.run("DELETE FROM items")
    command(made, "reverse")
    assert rows(made.sources) == [(1, 4)]


def test_cascades_on_the_target_are_carried_back(cluster):
    made = cluster()
    made.source.run(
        "CREATE TABLE owners (id INT PRIMARY KEY)",
        "CREATE TABLE pets (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES owners (id) ON DELETE CASCADE)",
        "INSERT INTO owners VALUES (1), (2)",
        "INSERT INTO pets VALUES (10, 1), (20, 2)",
    )
    command(verified(made), "switch")
    made.target.run("DELETE FROM owners WHERE id = 1")
    command(made, "reverse")
    assert rows(made.sources, "pets") == [(20, 2)]


@pytest.mark.slow
def test_the_source_is_never_altered_and_goes_on_once_the_user_has(cluster):
    made = with_items(cluster())
    command(made, "switch")
    made.target.run("ALTER TABLE items ADD note INT", "UPDATE items SET note = 5 WHERE id = 1")
    assert "Make the same change on each source shard" in made.try_sync()["items"]
    assert "note" not in made.source.columns("items")
    made.source.run("ALTER TABLE items ADD note INT")
    command(made, "reverse")
    made.source.run("UPDATE items SET note = 6 WHERE id = 2")
    made.sync()
    assert rows(made.sources)[:2] == [(1, 0, 5), (2, 0, 6)]
    made.assert_equal()


@pytest.mark.parametrize(("side", "message"), [("source", "no longer has the rows"), ("target", "never copied over")])
def test_a_truncate_passes_the_fence_and_so_prevents_a_reverse(cluster, side, message):
    made = with_items(cluster())
    command(made, "switch")
    getattr(made, side).run("TRUNCATE items")
    with pytest.raises(ShardferryError, match=message):
        command(made, "reverse")
    assert writable(made) == ([], ["-"])
    assert rows(made.targets if side == "source" else made.sources) == ROWS


def test_a_table_without_a_key_goes_back_from_two_shards_to_one(cluster):
    made = cluster(1, 2)
    made.source.run("CREATE TABLE items (id BIGINT NOT NULL, n INT NOT NULL)")
    made.insert("items", ROWS * 2)
    command(verified(made), "switch")
    made.targets[shard_of(made.targets, "hash", 1)].run("DELETE FROM items WHERE id = 1 LIMIT 1")
    command(made, "reverse")
    assert rows(made.sources) == sorted(ROWS * 2)[1:]
    assert "_source_shard" not in made.source.definition("items")
