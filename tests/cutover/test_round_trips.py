"""Applications write all the time, while the move is switched and reversed, and its commands are killed."""

import random
import signal
from contextlib import contextmanager

import pytest

from shardferry.cutover import Steps
from support.cutovers import ITEMS, ROWS, Clients, command, interrupted, kill_at, rows, verified, writable
from support.oracle import shard_of

NOW_WRITING = {"switch": "new", "reverse": "old"}


@contextmanager
def under_writes(cluster):
    cluster.each_source(ITEMS, "CREATE TABLE events (id BIGINT NOT NULL, serial BIGINT PRIMARY KEY)")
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


def hand_over(cluster, clients, name, kills=()):
    """`kills` are the steps before which the command is killed, one attempt each, before it is let finish."""
    for step in kills:
        kill_at(cluster, name, step)
        assert_one_side_at_most(cluster)
    command(cluster, name)
    clients.await_writes(NOW_WRITING[name])
    assert writable(cluster) == (([*cluster.sources], []) if name == "reverse" else ([], [*cluster.targets]))


def test_a_round_trip_with_kills_around_the_commit_point_loses_no_write(cluster):
    made = cluster(2, 4)
    with under_writes(made) as clients:
        for name in NOW_WRITING:
            hand_over(made, clients, name, ("record the commit point", "route the writes"))
        # The writes that the interrupted reverse carried back have not voided the verification.
        hand_over(made, clients, "switch")


@pytest.mark.soak
def test_ten_round_trips_with_a_kill_at_every_step_lose_no_write(cluster):
    made = cluster(2, 4)
    with under_writes(made) as clients:
        for number in range(10):
            for name in NOW_WRITING:
                # The eight rounds in the middle share out the steps.
                plan = command(made, name, Steps(dry_run=True)).taken
                hand_over(made, clients, name, plan[number - 1 :: 8] if 1 <= number <= 8 else ())


@pytest.mark.soak
@pytest.mark.parametrize("shards", [(1, 2), (2, 3)])
def test_kills_in_the_middle_of_steps_lose_no_write(cluster, shards):
    made, dice = cluster(*shards), random.Random(7)
    with under_writes(made) as clients:
        for name in NOW_WRITING:
            hand_over(made, clients, name)
        for _ in range(10):
            for name in NOW_WRITING:
                step = dice.choice(command(made, name, Steps(dry_run=True)).taken)
                interrupted(made, name, step, delay=dice.uniform(0.001, 0.05)).join(120)
                assert_one_side_at_most(made)
                # The other command must make as good an end of it as a rerun.
                command(made, dice.choice([*NOW_WRITING]))
                hand_over(made, clients, name)
