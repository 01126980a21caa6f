"""A table that is restored or emptied with the binlog off stops the next step. Maintenance on it does not."""

import pytest

from shardferry.errors import ShardferryError
from support.cutovers import ITEMS, ROWS, command, rows, takes_writes, verified, writable
from support.restores import Dump, Tablespace, next_second

SWITCH, REVERSE = ("switch", "move", "--yes"), ("reverse", "move", "--yes")
DROP = ("complete", "move", "--yes", "--drop")
INDEX, LATER = "ALTER TABLE items ADD INDEX by_n (n)", (1000, 1)
MAINTENANCE = {
    "optimize": ["OPTIMIZE TABLE items, _shardferry_progress"],
    "copy": ["ALTER TABLE items FORCE, ALGORITHM = COPY"],
    "undone": [INDEX, "ALTER TABLE items DROP INDEX by_n"],
}


def backup(database, kind):
    """Returns the function that puts `items` back, or empties it, and leaves nothing in the binlog."""
    if kind == "truncate":
        refill = ["INSERT INTO items VALUES (1, 0)"] if takes_writes(database) else []
        return lambda: database.run("SET sql_log_bin = 0", "TRUNCATE items", *refill)
    if kind == "tablespace":
        return Tablespace(database, "items").load_unlogged
    dump = Dump(database)
    return lambda: dump.load("items", logged=False)


@pytest.fixture
def copied(cluster, server):
    made = cluster(server=server)
    made.source.run(ITEMS)
    made.insert("items", ROWS)
    made.sync()
    next_second()
    return made


@pytest.fixture
def switched(copied):
    command(verified(copied), "switch")
    next_second()
    return copied


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dump", "tablespace", "truncate"])
def test_a_replaced_target_table_voids_the_pass(copied, cli, kind):
    restore = backup(copied.target, kind)
    copied.target.run(INDEX if kind == "dump" else "DO 0")
    copied.insert("items", [LATER])
    next_second()
    verified(copied)
    restore()
    refusal = cli(copied, *SWITCH)
    assert refusal.code == 1 and "items has changed since it was verified: it was" in refusal.err, refusal
    assert takes_writes(copied.source) and cli(copied, "verify", "--repair").code == 0
    assert cli(copied, *SWITCH).code == 0 and rows(copied.targets) == [*ROWS, LATER]


@pytest.mark.slow
def test_a_dump_from_before_a_schema_change_voids_the_pass(copied, cli):
    restore = backup(copied.target, "dump")
    copied.source.run("ALTER TABLE items MODIFY n BIGINT NOT NULL", "INSERT INTO items VALUES (1000, 1)")
    verified(copied)
    next_second()
    restore()
    refusal = cli(copied, *SWITCH)
    assert refusal.code == 1 and "altered, rebuilt or restored" in refusal.err, refusal


def test_a_dry_run_names_a_target_table_that_must_be_copied_again(copied, cli):
    verified(copied).target.run("OPTIMIZE TABLE items")
    refusal = cli(copied, "switch", "move", "--dry-run")
    assert refusal.code == 1 and "restored or rebuilt" in refusal.err and "`shardferry run move`" in refusal.err
    assert cli(verified(copied), *SWITCH).code == 0


@pytest.mark.slow
@pytest.mark.parametrize("work", MAINTENANCE)
def test_maintenance_on_the_fenced_source_leaves_reverse_replication_working(switched, cli, work):
    switched.source.run(*MAINTENANCE[work])
    switched.target.insert("items", [LATER])
    result = cli(switched, *REVERSE)
    assert result.code == 0 and rows(switched.sources) == [*ROWS, LATER], result


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "afterwards"),
    [
        ("dump", "DO 0"),
        ("dump", INDEX),
        ("dump", *MAINTENANCE["optimize"]),
        ("tablespace", "DO 0"),
        ("truncate", "DO 0"),
    ],
    ids=["dump", "dump and alter", "dump and optimize", "tablespace", "truncate"],
)
def test_a_replaced_source_table_ends_reverse_replication(switched, cli, kind, afterwards):
    restore = backup(switched.source, kind)
    switched.target.insert("items", [LATER])
    switched.sync()
    restore()
    switched.source.run(afterwards)
    if kind == "dump":
        assert "the source's table was restored" in switched.try_sync()["items"]
    refusal = cli(switched, *REVERSE)
    assert refusal.code == 1 and "cannot be reversed any more" in refusal.err, refusal
    assert writable(switched) == ([], ["-"]) and rows(switched.targets) == [*ROWS, LATER]


@pytest.mark.slow
@pytest.mark.parametrize("work", MAINTENANCE)
def test_maintenance_on_the_live_target_does_not_stop_the_drop(switched, cli, work):
    switched.target.run("DELETE FROM items WHERE id = 1", *MAINTENANCE[work])
    result = cli(switched, *DROP)
    assert result.code == 0 and switched.source.tables() == [], result


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dump", "tablespace", "truncate"])
def test_a_replaced_table_on_the_live_target_stops_the_drop(switched, cli, kind):
    switched.target.run(INDEX if kind == "dump" else "DO 0")
    restore = backup(switched.target, kind)
    switched.target.insert("items", [LATER])
    switched.sync()
    restore()
    refusal = cli(switched, *DROP)
    assert refusal.code == 2 and "items may lack rows that the source has: it was" in refusal.err, refusal
    assert rows(switched.sources) == [*ROWS, LATER]


@pytest.mark.slow
def test_a_restore_of_the_live_target_that_loses_only_an_update_stops_the_drop_also_after_maintenance(switched, cli):
    restore = backup(switched.target, "dump")
    switched.target.run("UPDATE items SET n = 1 WHERE id = 1")
    switched.sync()
    restore()
    switched.target.run(*MAINTENANCE["optimize"])
    assert "Keep the renamed table" in cli(switched, "complete", "move", "--yes").err
    refusal = cli(switched, *DROP)
    assert refusal.code == 2 and "items may lack rows that the source has: it was" in refusal.err, refusal
    assert rows(switched.sources, "_items_old") == [(1, 1), *ROWS[1:]]


@pytest.mark.soak
@pytest.mark.parametrize("shards", [(1, 2), (2, 1)])
@pytest.mark.parametrize("lost", [None, "items", "parts", "notes"])
def test_rebuilt_tables_on_the_live_target_are_told_from_restored_ones_by_their_rows(cluster, server, shards, lost):
    made = cluster(*shards, server=server)
    made.each_source(
        ITEMS,
        "CREATE TABLE parts (part INT PRIMARY KEY, id BIGINT NOT NULL, n INT NOT NULL,"
        " FOREIGN KEY (id) REFERENCES items (id) ON DELETE CASCADE)",
        "CREATE TABLE notes (id BIGINT NOT NULL, n INT NOT NULL)"
        if shards[0] == 1
        else ITEMS.replace("items", "notes"),
    )
    made.insert("items", ROWS)
    made.insert("parts", [(id, id, 0) for id, _ in ROWS], sharded_by=1)
    made.insert("notes", ROWS)
    command(verified(made), "switch")
    next_second()
    dump = Dump(made.target)
    made.target.run("UPDATE items SET n = 1", "UPDATE parts SET n = 1", "UPDATE notes SET n = 1")
    made.sync()
    if lost:
        dump.load(lost, logged=False)
    # Reverse replication has yet to carry this back, and the cascade is not in the binlog.
    made.target.run("DELETE FROM items LIMIT 3", "OPTIMIZE TABLE items, parts, notes", INDEX)
    if lost:
        with pytest.raises(ShardferryError, match=f"{lost} may lack rows that the source has: it was altered"):
            command(made, "complete", drop=True)
    else:
        assert command(made, "complete").warnings == []
        made.target.run("DELETE FROM items LIMIT 3")
        command(made, "complete", drop=True)
        assert made.source.tables() == []


@pytest.mark.soak
def test_maintenance_is_not_taken_for_a_restore_once_the_fence_has_new_triggers(switched):
    for _ in range(2):
        switched.source.run(*MAINTENANCE["optimize"])
        switched.target.run("ALTER TABLE items ADD INDEX (n)", "UPDATE items SET n = n + 1")
        next_second()
        command(switched, "reverse")
        switched.source.run("UPDATE items SET n = n + 1")
        command(verified(switched), "switch")
        next_second()
    assert rows(switched.sources) == rows(switched.targets) == [(id, 4) for id, _ in ROWS]
