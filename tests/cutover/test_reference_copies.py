"""A rollback loses no row of a reference table, though reverse replication reads only one of its copies."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ConfigError, ShardferryError
from support.cluster import wait_for
from support.cutovers import command, with_items, writable

REVERSE = ("reverse", "move", "--yes")


def switched(cluster, sources=1):
    made = cluster(sources, 2 * sources)
    for keyspace in made.config["keyspaces"].values():
        if "sharding" in keyspace:
            keyspace["sharding"]["lands"] = "reference"
    made.each_source("CREATE TABLE lands (id INT PRIMARY KEY, name TEXT)", "INSERT INTO lands VALUES (1, 'a')")
    command(with_items(made), "switch")
    return made


def lands(database):
    return sorted(database.run("SELECT * FROM lands"))


@pytest.mark.slow
@pytest.mark.parametrize("sources", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_reverse_refuses_until_the_copies_are_alike(cluster, cli, sources):
    made = switched(cluster, sources)
    written = [(number, name) for number, name in enumerate(made.targets, start=2)]
    for row in written:
        made.targets[row[1]].insert("lands", [row])
    refusal = cli(made, *REVERSE)
    assert refusal.code == 2 and "reference table lands has 1 row on target shard" in refusal.err
    assert "such as the one with id=" in refusal.err and writable(made) == ([], [*made.targets])
    for name, database in made.targets.items():
        database.insert("lands", [row for row in written if row[1] != name])
    assert cli(made, *REVERSE).code == 0
    assert [lands(database) for database in made.sources.values()] == [[(1, "a"), *written]] * sources


def test_a_changed_value_counts_and_the_flag_overrules_it(cluster, cli):
    made = switched(cluster)
    for name, database in made.targets.items():
        database.run(f"UPDATE lands SET name = '{name}'")
    refusal = cli(made, *REVERSE).err
    assert "such as the one with id=1" in refusal
    done = cli(made, *REVERSE, "--allow-data-loss")
    assert done.code == 0 and "--allow-data-loss was given, though reference table lands" in done.err
    assert writable(made) == ([*made.sources], [])
    [(_, kept)] = lands(made.source)
    assert f"the rollback keeps what is on target shard {kept}," in refusal


def test_a_row_that_is_written_after_the_checks_is_found_in_the_pause(cluster):
    made = switched(cluster)

    def write(step):
        if step == "catch up":
            for number, database in enumerate(made.targets.values(), start=2):
                database.insert("lands", [(number, "late")])

    with pytest.raises(ConfigError, match="reference table lands has 1 row"):
        command(made, "reverse", Steps(observer=write))
    assert writable(made) == ([], [*made.targets])


@pytest.mark.slow
def test_a_lock_that_waits_for_the_fence_does_not_hold_the_writes_past_the_timeout(cluster):
    made = switched(cluster)
    waiting = "SELECT 1 FROM information_schema.PROCESSLIST WHERE INFO = 'LOCK TABLES lands WRITE'"
    with ThreadPoolExecutor(1) as pool, closing(made.target.connect()) as other:

        def lock_briefly():
            with other.cursor() as cursor:
                cursor.execute("LOCK TABLES lands WRITE")
                cursor.execute("UNLOCK TABLES")

        def lock(step):
            if step == "drain the streams":
                pool.submit(lock_briefly)
                wait_for(lambda: made.target.run(waiting))

        with pytest.raises(ShardferryError, match=r"within 6 s, .* comparing the copies of the reference tables"):
            command(made, "reverse", Steps(observer=lock), timeout=6)
    assert writable(made) == ([], [*made.targets])
