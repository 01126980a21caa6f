"""`run --follow`. It lists the tables every 5 s, looks for copies to make every second, and claims tables every 2 s."""

import pytest

from shardferry.engine.run import Deadline, Synced
from shardferry.errors import ServerError, TableError
from shardferry.planning.discovery import discover
from shardferry.planning.table_selection import resnapshot_tables
from support.memory.simulation import gaps


def test_a_follower_copies_a_new_table_and_then_streams_it(simulate):
    s = simulate({"a": 1})
    s.run(Synced())
    s.clock.at(1.5, lambda: s.create("b", 2))
    s.clock.at(8.05, lambda: s.change("b"))
    assert s.follow(stop_at=10.5) == {"a": "done", "b": "done"}
    assert s.source.times("start", "b") == [5]
    assert s.arrival_of_change("b") == pytest.approx(8.1)
    assert s.target.claims == {}


def with_a_blocked(simulate):
    s = simulate({"a": 1})
    s.target.commit_errors = [None, *(TableError("a value is too long", table="a") for _ in range(100))]
    return s


@pytest.mark.parametrize(
    "tick, stop_at, expected",
    [
        # Each retry comes at the first tick after a wait of 2, 4, 8, ... s, and of 300 s at most.
        (1.5, 35, [3, 4.5, 9, 16.5]),
        (70, 1600, [70, 70, 70, 70, 70, 70, 140, 280, 350, 350]),
    ],
)
def test_a_blocked_copy_is_retried_ever_less_often(simulate, tick, stop_at, expected):
    s = with_a_blocked(simulate)
    s.follow(stop_at=stop_at, wait_seconds=tick / 2, poll_seconds=1000)
    assert gaps(s.target.times("commit")[1:]) == expected
    assert s.shown("a")[0] == "blocked"


def test_a_resnapshot_of_a_blocked_table_is_tried_at_once(simulate):
    s = with_a_blocked(simulate)
    # The third attempt fails at 8, and the fourth would come after 16.
    s.clock.at(8.5, s.target.commit_errors.clear)
    s.clock.at(9.5, lambda: resnapshot_tables(s.move, ["a"]))
    s.follow(stop_at=10.5, poll_seconds=1000)
    assert s.source.times("start", "a") == [0, 10]
    assert s.shown("a")[0] == "live"


def test_a_follower_outlasts_the_retry_timeout_and_shows_the_fault_meanwhile(simulate):
    s = simulate({"a": 1}, retry_seconds=1)
    s.run(Synced())
    s.set_at(0.5, s.source, is_down=True)
    shown = s.shown_at(50, "a")
    s.clock.at(50, lambda: s.change("a"))
    s.set_at(60, s.source, is_down=False)
    assert s.follow(stop_at=75, poll_seconds=1, wait_seconds=1000) == {"a": "done"}
    assert shown[0] == "blocked" and "the server is down" in shown[1]
    assert 60 <= s.arrival_of_change("a") <= 72
    assert s.shown("a")[0] == "live"


def test_a_follower_tries_a_target_that_refuses_again_after_five_seconds(simulate):
    s = simulate({"a": 1})
    s.run(Synced())
    s.set_at(0.5, s.target, commit_errors=[ServerError("access denied")])
    s.clock.at(0.5, lambda: s.change("a"))
    shown = s.shown_at(3, "a")
    assert s.follow(stop_at=10, poll_seconds=1) == {"a": "done"}
    assert shown[0] == "blocked" and "access denied" in shown[1]
    # The commit fails at 1. The target is opened with the next claims, which come at every third poll here.
    assert s.arrival_of_change("a") == 7


def test_a_bug_in_one_thread_ends_the_whole_follower(simulate):
    s = simulate({"a": 1})
    s.run(Synced())
    s.set_at(0.5, s.target, commit_errors=[ZeroDivisionError("a bug in a connector")])
    s.clock.at(0.5, lambda: s.change("a"))
    with pytest.raises(ZeroDivisionError):
        s.follow(stop_at=100, poll_seconds=1)
    assert s.clock.now() == 1


def test_a_follower_streams_other_tables_past_a_locked_one(simulate):
    s = simulate({"a": 1, "b": 1})
    s.run(Synced())
    s.change("a")
    s.target.locked = {"a"}
    s.clock.at(1.55, lambda: s.change("b"))
    s.set_at(2.55, s.target, locked=set())
    s.follow(stop_at=4)
    assert s.arrival_of_change("b") == pytest.approx(1.6)
    assert 2.55 < s.arrival_of_change("a") <= 3.7


def follow_for(s, seconds):
    # Its CDC worker, its listing of the tables, its watch for a switch, and its timer.
    s.clock.threads = 4
    try:
        return s.run(Deadline(seconds))
    finally:
        s.clock.threads = 1


def test_a_follower_with_a_deadline_streams_until_then_and_copies_nothing(simulate):
    s = simulate({"a": 1})
    s.run(Synced())
    s.create("b", 1)
    discover(s.move)
    s.clock.at(3.05, lambda: s.change("a"))
    assert follow_for(s, 20) == {"a": "done", "b": "pending"}
    assert s.arrival_of_change("a") == pytest.approx(3.1)
    assert s.clock.now() == 20 and s.commit_times("b") == [] and s.target.claims == {}


def test_a_follower_that_stands_by_takes_over_within_a_fifth_of_a_second(simulate):
    s = simulate({"a": 1})
    s.run(Synced())
    for name in ("_shardferry_stream", "a"):
        s.target.claim_for_another_run(name)
    s.change("a")
    s.clock.at(4.5, s.target.end_other_run)
    assert follow_for(s, 10) == {"a": "done"}
    assert s.arrival_of_change("a") == pytest.approx(4.6)
