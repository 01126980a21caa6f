"""What a switch does, on both sides."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pymysql
import pytest

from shardferry.connectors.target import Write
from shardferry.cutover import Steps
from shardferry.errors import ConfigError, LeaseError, ShardferryError, TableError
from shardferry.routes import Routes
from shardferry.sharding import KeyRange
from support.cluster import wait_for
from support.cutovers import (
    FENCED,
    ITEMS,
    ROWS,
    command,
    interrupted,
    kill_at,
    rows,
    takes_writes,
    verified,
    with_items,
    writable,
)
from support.faults import following
from support.forked import Worker
from support.freezing import freeze
from support.oracle import shard_of
from support.replica import admin, executed
from support.stale_streams import StaleStream

OLD, NEW = (["-"], []), ([], ["-"])


def waiting_on(database):
    """The statements in this database that wait for a row lock."""
    sql = "SELECT 1 FROM performance_schema.data_locks WHERE LOCK_STATUS = 'WAITING' AND OBJECT_SCHEMA = "
    return admin(database.server, f"{sql}'{database.name}'")


@pytest.mark.soak
def test_the_command_line_from_dry_run_to_reverse(cluster, cli):
    made = with_items(cluster(2, 4))
    made.source_of(1).run("UPDATE items SET n = 1 WHERE id = 1")
    on_source = [{"keyrange": name, "keyspace": "old", "shard": name} for name in made.sources]
    printed = cli(made, "routes", "move", "--json").json
    assert [*printed.pop("keyspaces")] == ["old"]
    assert printed == {"workflow": "move", "tables": {"items": on_source}}

    before = executed(made.source.server)
    dry = cli(made, "switch", "move", "--dry-run")
    assert dry.code == 0 and executed(made.source.server) == before
    unanswered = made.start("switch", "move", stdin=-1)
    assert "Go ahead?" in unanswered.communicate("n\n")[0] and unanswered.returncode == 1
    assert executed(made.source.server) == before

    real = cli(made, "switch", "move", "--yes")
    assert real.code == 0 and "new takes the writes" in real.out
    assert [line for line in real.out.splitlines() if line[0] == "-"] == dry.out.splitlines()[1:]
    assert writable(made) == ([], [*made.targets])
    made.assert_equal()
    for statement in ("INSERT INTO items VALUES (99, 0)", "UPDATE items SET n = 7", "DELETE FROM items"):
        with pytest.raises(pymysql.OperationalError, match=r"shardferry move: .* write to keyspace new"):
            made.source.run(statement)
    on_target = [{"keyrange": name, "keyspace": "new", "shard": name} for name in made.targets]
    assert cli(made, "routes", "--json").json["workflows"]["move"]["tables"] == {"items": on_target}
    assert "nothing to switch" in cli(made, "switch", "move", "--yes").out
    assert "fixed" in cli(made, "tables", "remove", "move", "items").err

    made.targets[shard_of(made.targets, "hash", 2)].run("UPDATE items SET n = 2 WHERE id = 2")
    assert cli(made, "run", "move").code == 0
    assert made.source_of(2).value("SELECT n FROM items WHERE id = 2") == 2
    streams = json.loads(cli(made, "status", "move", "--json").out)["tables"]["items"]["streams"]
    assert [stream["state"] for stream in streams] == ["switched"] * 4
    returning = [
        db.run("SELECT source_shard FROM _shardferry_progress WHERE phase = 'live'") for db in made.sources.values()
    ]
    assert [sorted(found) for found in returning] == [[(b"-40",), (b"40-80",)], [(b"80-c0",), (b"c0-",)]]

    made.targets[shard_of(made.targets, "hash", 3)].run("DELETE FROM items WHERE id = 3")
    assert cli(made, "reverse", "move", "--yes").code == 0
    assert rows(made.sources) == [(1, 1), (2, 2), *ROWS[3:]]
    assert writable(made) == ([*made.sources], [])
    assert cli(made, "routes", "move", "--json").json["tables"] == {"items": on_source}
    made.sync()
    assert sum(outcome.keys for outcome in made.outcomes) == 0, "the reverse streams' writes were echoed"


@pytest.mark.slow
def test_it_waits_for_a_write_in_flight_and_stops_one_with_an_old_snapshot(cluster):
    made = with_items(cluster())
    kill_at(made, "switch", "catch up")
    with closing(made.source.connect()) as flying, closing(made.source.connect()) as old, ThreadPoolExecutor() as pool:
        old.cursor().execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        old.cursor().execute("SELECT * FROM items")
        flying.begin()
        flying.cursor().execute("UPDATE items SET n = 5 WHERE id = 1")
        switching = pool.submit(command, made, "switch")
        wait_for(lambda: waiting_on(made.source))
        assert not takes_writes(made.target)
        flying.commit()
        switching.result()
        assert made.target.value("SELECT n FROM items WHERE id = 1") == 5
        with pytest.raises(pymysql.OperationalError) as refused:
            old.cursor().execute("UPDATE items SET n = 6 WHERE id = 2")
        assert refused.value.args[0] == FENCED


@pytest.mark.slow
@pytest.mark.parametrize("stuck", ["writer", "drain"])
def test_a_time_out_lifts_the_fence_and_changes_nothing(cluster, stuck):
    made = with_items(cluster(2, 1))
    blocker = (made.source_of(1) if stuck == "writer" else made.target).connect()

    def block(step):
        if "writes in flight" in step:
            made.source_of(2).run("UPDATE items SET n = 2 WHERE id = 2")
            blocker.begin()
            blocker.cursor().execute(
                "UPDATE items SET n = 1 WHERE id = 1" if stuck == "writer" else "SELECT * FROM items FOR UPDATE"
            )

    with closing(blocker):
        with pytest.raises(
            ShardferryError, match=f"did not finish within 3 s, at `{'fence old' if stuck == 'writer' else 'drain'}"
        ):
            command(made, "switch", Steps(observer=block), timeout=3)
        assert [takes_writes(database) for database in made.sources.values()] == [True, True]
    with Routes.open("move", made.path) as routes:
        assert {route.keyspace for route in routes.all()} == {"old"}
    made.sync()
    made.assert_equal()


@pytest.mark.slow
def test_reverse_rolls_back_before_the_commit_point_and_a_rerun_forward_after_it(cluster):
    made = with_items(cluster())
    kill_at(made, "switch", "drain")
    assert writable(made) == OLD
    kill_at(made, "switch", "record the commit point")
    assert writable(made) == ([], [])
    assert made.views()["items"].state == "paused"
    assert not [step for step in command(made, "reverse").taken if "drain" in step]
    assert writable(made) == OLD

    kill_at(made, "switch", "route the writes")
    assert writable(made) == ([], [])
    assert not [step for step in command(made, "switch").taken if "drain" in step]
    assert writable(made) == NEW


@pytest.mark.soak
def test_a_second_command_is_refused_and_a_frozen_one_is_overtaken(cluster):
    made = with_items(cluster())

    def intrude(step):
        if step.startswith("drain"):
            with pytest.raises(LeaseError, match="another cutover command is running"):
                command(made, "reverse")

    command(made, "switch", Steps(observer=intrude))
    made.workflow["lease_seconds"] = 2
    frozen = interrupted(made, "reverse", "record the commit point", by=signal.SIGSTOP)
    try:
        wait_for(lambda: made.target.value("SELECT MAX(refusal) FROM _shardferry_fence"))
        command(made, "switch")
    finally:
        os.kill(frozen.pid, signal.SIGCONT)
        frozen.join(60)
    assert frozen.exitcode == 1
    assert writable(made) == NEW


def test_a_worker_frozen_in_its_commit_neither_holds_the_switch_up_nor_writes_after_it(cluster):
    made = with_items(cluster(lease_seconds=600))
    with Worker(made.path, follow=True) as worker, closing(made.target.connect()) as blocker:
        blocker.begin()
        blocker.cursor().execute("SELECT * FROM items FOR UPDATE")
        made.source.run("UPDATE items SET n = 1 WHERE id = 1")
        wait_for(lambda: waiting_on(made.target))
        freeze(worker.pid, made)
        blocker.rollback()
        command(made, "switch")
        made.target.run("UPDATE items SET n = n + 1 WHERE id = 1")
        worker.signal(signal.SIGCONT)
        wait_for(lambda: made.source.value("SELECT n FROM items WHERE id = 1") == 2)
    assert made.target.value("SELECT n FROM items WHERE id = 1") == 2
    with closing(StaleStream(made)) as stream, pytest.raises(TableError, match="its stream may not write"):
        stream.commit(Write(stream.destination, remove_all=True))


@pytest.mark.slow
def test_counters_are_raised_and_shared_ids_are_warned_of(cluster):
    made = cluster(1, 2)
    made.source.run("CREATE TABLE items (id BIGINT AUTO_INCREMENT PRIMARY KEY, n INT NOT NULL)")
    made.insert("items", ROWS)
    verified(made)
    made.source.run("INSERT INTO items VALUES (900, 0)", "DELETE FROM items WHERE id = 900")
    [warning] = command(made, "switch").warnings
    assert "-80 and 80- would hand out the same AUTO_INCREMENT ids for items" in warning
    for database in made.targets.values():
        database.run("INSERT INTO items (n) VALUES (0)")
        database.run("DELETE FROM items WHERE id = 901")
        assert database.value("SELECT LAST_INSERT_ID()") == 901
    [warning] = command(made, "reverse").warnings
    assert "have not been compared" in warning
    made.source.run("INSERT INTO items (n) VALUES (0)")
    assert made.source.value("SELECT LAST_INSERT_ID()") == 902


def test_triggers_arrive_with_the_switch_and_stay_on_the_source_without_reverse_replication(cluster):
    made = cluster()
    made.source.run(
        "CREATE TABLE items (id BIGINT PRIMARY KEY, n INT NOT NULL, note VARCHAR(50))",
        f"CREATE TRIGGER {made.source.name}.b BEFORE INSERT ON {made.source.name}.items FOR EACH ROW"
        " SET NEW.note = 'it''s 100% é'",
        "SET sql_mode = 'PIPES_AS_CONCAT'",
        "CREATE TRIGGER a BEFORE INSERT ON items FOR EACH ROW FOLLOWS b BEGIN SET NEW.note = NEW.note || '!'; END",
    )
    verified(made)

    def fail(step):
        if step.startswith("commit the fence"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        command(made, "switch", Steps(observer=fail), no_reverse=True)
    assert [row[0] for row in made.target.run("SHOW TRIGGERS") if not row[0].startswith("_shardferry_")] == []

    made.source.run("INSERT INTO items (id, n) VALUES (1, 0)")
    command(made, "switch", no_reverse=True)
    made.target.run("INSERT INTO items (id, n) VALUES (2, 0)")
    assert rows(made.targets, columns="note") == [("it's 100% é!",)] * 2
    made.sync()
    assert made.source.count("items") == 1
    assert [row[0] for row in made.source.run("SHOW TRIGGERS") if not row[0].startswith("_shardferry_")] == ["b", "a"]
    with pytest.raises(ShardferryError, match="--no-reverse"):
        command(made, "reverse")


@pytest.mark.slow
def test_a_keyrange_switches_a_part_and_the_routes_follow(cluster):
    made = cluster(2, 4)
    for keyspace in made.config["keyspaces"].values():
        keyspace["sharding"]["lands"] = "reference"
    made.each_source(ITEMS, "CREATE TABLE lands (id INT PRIMARY KEY)", "INSERT INTO lands VALUES (1)")
    made.insert("items", ROWS)
    verified(made)
    with pytest.raises(ConfigError, match="only a part of shard -80 of keyspace old"):
        command(made, "switch", keyrange=KeyRange.parse("-40"))
    command(made, "switch", keyrange=KeyRange.parse("-80"))
    assert writable(made) == (["80-"], ["-40", "40-80"])
    with Routes.open("move", made.path) as routes:
        for key in (*range(1, 41), -5):
            old, new = (shard_of(side, "hash", key) for side in (made.sources, made.targets))
            database, route = made.targets[new] if old == "-80" else made.sources[old], routes.shard_for("items", key)
            assert (route.keyspace, route.shard) == (("new", new) if old == "-80" else ("old", old))
            assert route.endpoint.database == database.name
            database.run(f"INSERT INTO items VALUES ({key}, 1) ON DUPLICATE KEY UPDATE n = 1")
        for table, key, message in (("item", [1], "Did you mean"), ("items", ["x"], "mapped"), ("items", [], "hash")):
            with pytest.raises(ConfigError, match=message):
                routes.shard_for(table, *key)
        assert [route.shard for route in routes.all("lands")] == ["-40", "40-80", "80-"]
    made.sync()
    assert rows(made.sources) == rows(made.targets) == [(key, 1) for key in (-5, *range(1, 41))]
    with pytest.raises(ShardferryError, match="80- still takes the writes"):
        command(made, "complete")

    command(made, "switch")
    for database in made.targets.values():
        database.run("INSERT INTO lands VALUES (2)")
    command(made, "reverse", keyrange=KeyRange.parse("-80"))
    assert writable(made) == (["-80"], ["80-c0", "c0-"])
    made.sync()
    assert rows(made.sources, "lands") == [(1,), (1,), (2,), (2,)]


@pytest.mark.slow
def test_a_follower_that_commands_keep_evicting_does_not_take_its_target_for_broken(cluster, tune, caplog):
    tune(idle_save_seconds=0.2)
    tune(claim_seconds=0.2)
    made, tokens = with_items(cluster()), {None}

    def await_new_claim():
        claim = "SELECT token FROM _shardferry_progress WHERE table_name = 'items'"
        tokens.update(wait_for(lambda: {made.target.value(claim)} - tokens))

    def give_up(step):
        if step.startswith("fence"):
            tokens.update(token for (token,) in made.target.run("SELECT token FROM _shardferry_progress"))
            raise ShardferryError("given up")

    with following(made):
        await_new_claim()
        for _ in range(3):
            with pytest.raises(ShardferryError, match="given up"):
                command(made, "switch", Steps(observer=give_up))
            await_new_claim()
    assert "The other targets go on" not in caplog.text
