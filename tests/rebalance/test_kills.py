"""A kill before each step of each command, with clients writing moving and resident rows throughout."""

import pytest

from shardferry.cutover import Steps
from support.cutovers import command, kill_at, verified
from support.rebalances import JOBS, Clients

EACH_JOB = [pytest.param(job, marks=pytest.mark.soak) for job in JOBS]


def steps_of(made, name):
    return [*dict.fromkeys(command(made, name, Steps(dry_run=True)).taken)]


def assert_at_most_one_side_takes_writes(made):
    assert all(len(made.takers(user)) <= 1 for user in made.rows if made.moves(user))


@pytest.mark.parametrize("job", EACH_JOB)
@pytest.mark.parametrize("name", ["switch", "reverse"])
def test_a_handover_that_is_killed_at_each_step(shop, job, name):
    made, opposite = shop(job), {"switch": "reverse", "reverse": "switch"}[name]
    with Clients(made, pause=0.05) as clients:
        verified(made)
        command(made, "switch")
        if name == "switch":
            command(made, "reverse")
        for step in steps_of(made, name):
            kill_at(made, name, step)
            assert_at_most_one_side_takes_writes(made)
            clients.await_writes("resident", 3)
            command(made, name)
            clients.await_writes("new" if name == "switch" else "old", 3)
            command(made, opposite)
            clients.await_writes("old" if name == "switch" else "new", 3)
    made.sync()
    made.assert_rows(on_old=True, on_new=True)


@pytest.mark.parametrize("job", EACH_JOB)
@pytest.mark.parametrize("name", ["complete", "cancel"])
def test_an_ending_that_is_killed_at_each_step(shop, job, name):
    def ready():
        made = verified(shop(job))
        command(made, "switch")
        if name == "cancel":
            command(made, "reverse")
        return made

    for index in range(len(steps_of(ready(), name))):
        made = ready()
        with Clients(made, pause=0.05) as clients:
            clients.await_writes("new" if name == "complete" else "old", 3)
            kill_at(made, name, steps_of(made, name)[index])
            clients.await_writes("resident", 3)
            command(made, name)
            clients.await_writes("new" if name == "complete" else "old", 3)
        made.assert_rows(on_old=name == "cancel", on_new=name == "complete")


@pytest.mark.slow
def test_a_switch_after_a_killed_cancel_says_how_to_go_on(shop, cli):
    made = verified(shop())
    kill_at(made, "cancel", "delete the copied rows of orders")
    assert "`cancel` was interrupted. Run it again" in cli(made, "switch", "move", "--yes").err
    command(made, "cancel")
    assert "interrupted" not in cli(made, "switch", "move", "--yes").err
    made.assert_rows(on_old=True, on_new=False)


@pytest.mark.slow
def test_a_switch_that_is_killed_in_its_pause_refuses_only_the_moving_rows(shop):
    made = verified(shop())
    kill_at(made, "switch", "drain")
    assert (made.takers(7), made.takers(8), made.takers(31)) == ([], ["a"], ["b"])
    command(made, "switch")
    assert made.takers(7) == ["b"]
    made.assert_rows(on_old=True, on_new=True)


@pytest.mark.soak
@pytest.mark.parametrize("job", JOBS)
def test_a_copy_and_its_stream_that_are_killed(shop, job):
    made = shop(job, spans=[{"max_rows_per_second": 20}], lease_seconds=2)
    with Clients(made, pause=0.1) as clients:
        for _ in range(8):
            run = made.start("run", "--follow")
            clients.await_writes("old", 25)
            run.kill()
            run.communicate()
    del made.workflow["spans"]
    verified(made)
    command(made, "switch")
    made.assert_rows(on_old=True, on_new=True)
