"""Applications write all the time, while the move is switched and reversed, and its commands are killed."""

import random
import signal
from contextlib import contextmanager

import pytest

from shardferry.workflow.cutover import Steps
from support.cutovers import ITEMS, ROWS, Clients, command, interrupted, kill_at, rows, verified, writable
from support.oracle import shard_of

NOW_WRITING = {"switch": "new", "reverse": "old"}


@contextmanager
def under_writes(cluster):
    cluster.each_source(ITEMS, "CREATE TABLE events (id BIGINT NOT NULL, serial BIGINT NOT NULL)")
    cluster.insert("items", ROWS)
    verified(cluster)
    follower = cluster.start("run", "move", "--follow")
    with Clients(cluster) as clients:
        clients.await_writes("old")
        yield clients
    assert follower.poll() is None
    follower.send_signal(signal.SIGTERM)
    follower.communicate(timeout=60)
    cluster.sync()
    for side in (cluster.sources, cluster.targets):
        assert rows(side) == sorted(clients.items.items())
        assert rows(side, "events") == sorted(clients.events.elements())
        for shard, database in side.items():
            assert {shard_of(side, "hash", key) for (key,) in database.run("SELECT id FROM events")} == {shard}


def assert_one_side_at_most(cluster):
    sources, targets = writable(cluster)
    assert not (sources and targets)


def go_round(cluster, clients, rounds, kill_rounds):
    """Over the first `kill_rounds`, each command is killed once before each of its steps."""
    for number in range(rounds):
        for name, keyspace in NOW_WRITING.items():
            plan = command(cluster, name, Steps(dry_run=True)).taken if number < kill_rounds else []
            for step in plan[number::kill_rounds] if plan else ():
                kill_at(cluster, name, step)
                assert_one_side_at_most(cluster)
            command(cluster, name)
            clients.await_writes(keyspace)
            assert writable(cluster) == (([*cluster.sources], []) if name == "reverse" else ([], [*cluster.targets]))


def test_ten_round_trips_with_a_kill_at_every_step_lose_no_write(cluster):
    made = cluster(2, 4)
    with under_writes(made) as clients:
        go_round(made, clients, rounds=10, kill_rounds=8)


@pytest.mark.soak
@pytest.mark.parametrize("shards", [(1, 2), (2, 3), (2, 4)])
def test_kills_in_the_middle_of_steps_lose_no_write(cluster, shards):
    made, dice = cluster(*shards), random.Random(7)
    with under_writes(made) as clients:
        for _ in range(15):
            for name, keyspace in NOW_WRITING.items():
                step = dice.choice(command(made, name, Steps(dry_run=True)).taken)
                interrupted(made, name, step, delay=dice.uniform(0.001, 0.05)).join(120)
                assert_one_side_at_most(made)
                # The other command must make as good an end of it as a rerun.
                command(made, dice.choice([*NOW_WRITING]))
                command(made, name)
                clients.await_writes(keyspace)
