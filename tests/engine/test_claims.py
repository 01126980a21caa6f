"""Two runs that want the same flow."""

import pytest

from shardferry.engine.run import CaughtUp, Copied, Synced


def test_a_run_that_does_not_wait_reports_a_claim_held_elsewhere(simulate):
    s = simulate({"a": 2, "b": 2})
    s.target.claim_for_another_run("a")
    assert s.run(Copied(waits=False)) == {"a": "busy", "b": "done"}
    assert s.outcomes["a"].reason == "another run is writing it"
    assert s.commit_times("a") == [] and s.clock.now() == 0


@pytest.mark.parametrize("until, asks_at", [(Copied(), [0, 1, 2]), (Synced(), [0, 0.5, 1, 1.5, 2])], ids=repr)
def test_a_run_that_waits_takes_over_when_the_other_ends(simulate, until, asks_at):
    s = simulate({"a": 2, "b": 2})
    s.target.claim_for_another_run("a")
    s.clock.at(1.8, s.target.end_other_run)
    assert s.run(until) == {"a": "done", "b": "done"}
    assert sorted(set(s.target.times("claim", "a"))) == asks_at
    assert (s.commit_times("a")[0], s.commit_times("b")[0]) == (2, 0)


@pytest.mark.parametrize("until", [Copied(), Synced()], ids=repr)
def test_waiting_for_a_claim_outlasts_the_retry_timeout_and_ends_at_a_stop(simulate, until):
    s = simulate({"a": 2}, retry_seconds=5)
    s.target.claim_for_another_run("a")
    assert s.run(until, stop_at=250, wait_seconds=100)["a"] in ("busy", "pending")
    assert s.clock.now() == 250


def test_a_catch_up_is_done_if_the_other_run_has_reached_its_goal(simulate):
    s = simulate({"a": 1})
    s.run(Synced())
    s.target.claim_for_another_run("a")
    assert s.run(CaughtUp()) == {"a": "done"}
    s.change("a")
    assert s.run(CaughtUp()) == {"a": "busy"}
    s.clock.at(0.8, s.target.end_other_run)
    assert s.run(Synced()) == {"a": "done"}
    assert s.arrival_of_change("a") == 1


def lose_claim_after_two_rows(s):
    """With commits of 1 s: the copy begins at 1, and its rows commit at 2, 3 and so on."""
    s.target.commit_seconds = 1
    s.clock.at(3.5, lambda: s.target.claim_for_another_run("a"))


def test_a_run_that_loses_a_claim_leaves_the_table_and_goes_on_with_others(simulate):
    s = simulate({"a": 5, "b": 1})
    lose_claim_after_two_rows(s)
    assert s.run(Copied(waits=False)) == {"a": "busy", "b": "done"}
    assert s.commit_times("a") == [1, 2, 3]
    assert s.shown("a")[0] == "copying"


def test_a_lost_claim_that_is_won_back_goes_on_from_the_checkpoint(simulate):
    s = simulate({"a": 5})
    lose_claim_after_two_rows(s)
    s.clock.at(6, s.target.end_other_run)
    assert s.run(Copied()) == {"a": "done"}
    assert len(s.source.times("start", "a")) == 1
    assert [each.checkpoint.rows for each in s.target.committed] == [0, 1, 2, 3, 4, 5, 5]
    assert s.commit_times("a")[3] >= 7


def test_a_copied_table_is_not_claimed_by_a_copy(simulate):
    s = simulate({"a": 1})
    s.run(Copied())
    s.target.calls.clear()
    assert s.run(Copied()) == {"a": "done"}
    assert s.target.times("claim") == s.target.times("commit") == []


def test_a_copy_releases_its_claim_before_the_next_table_begins(simulate):
    s, held = simulate({"a": 1, "b": 1}), []
    s.run(Copied(), observer=lambda status: held.append((status.table, status.state, {*s.target.claims})))
    assert all(claims <= {("-", table)} for table, _, claims in held)
    assert ("a", "indexing", set()) in held, "a catch-up must be able to write the table while its indexes are built"
    assert all(table.has_indexes for table in s.target.tables.values())


def test_a_catch_up_that_waits_ends_once_the_table_has_got_as_far(simulate):
    s = simulate({"a": 1})
    s.run(Synced())
    s.target.claim_for_another_run("a")
    s.change("a")
    s.clock.at(2.5, s.target.end_other_run)
    assert s.run(CaughtUp(waits=True)) == {"a": "done"}
    assert s.arrival_of_change("a") == s.clock.now() == 3
