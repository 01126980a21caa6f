"""`Engine.run` as its caller sees it."""

import threading

import pytest

from shardferry.engine.report import Outcome
from shardferry.engine.run import CaughtUp, Copied, Synced
from shardferry.model.flow import Scope, Stream
from shardferry.state import StreamStatus

# Real seconds, which only a failing test waits for.
TIMEOUT = 20


def test_statuses_come_while_the_run_goes_on_and_outcomes_come_last(simulate):
    s, seen, events = simulate({"a": 3, "b": 1}), threading.Event(), []

    def hold_the_second_row(status):
        assert status.rows < 2 or seen.wait(TIMEOUT)

    for event in s.engine(hold_the_second_row).run(until=Synced()):
        events.append(event)
        if event.rows == 1:
            seen.set()
    *statuses, first, second = events
    assert {type(each) for each in statuses} == {StreamStatus}
    assert [(type(each), each.table, each.rows) for each in (first, second)] == [(Outcome, "a", 3), (Outcome, "b", 1)]
    copying = [status.rows for status in statuses if (status.table, status.state) == ("a", "copying")]
    assert list(dict.fromkeys(copying)) == [0, 1, 2, 3]
    assert first.status == [status for status in statuses if status.table == "a"][-1]


def test_a_caller_that_leaves_early_stops_the_engine(simulate):
    s, threads = simulate({"a": 10, "b": 1}), set(threading.enumerate())
    is_held, was_stopped = threading.Event(), []

    def hold_the_second_row(status):
        if status.rows == 2:
            is_held.set()
            was_stopped.append(engine.stop.wait(TIMEOUT))

    engine = s.engine(hold_the_second_row)
    events = engine.run(until=Synced())
    next(event for event in events if event.rows == 1)
    assert is_held.wait(TIMEOUT)
    events.close()
    assert all(was_stopped)
    assert set(threading.enumerate()) <= threads and s.target.claims == {}
    assert s.target.committed[-1].checkpoint.rows == 2 and s.commit_times("b") == []


def test_an_error_that_comes_after_the_caller_has_left_is_logged(simulate, caplog):
    s, is_held = simulate({"a": 10}), threading.Event()

    def fail_once_stopped(status):
        if status.rows == 2:
            is_held.set()
            engine.stop.wait(TIMEOUT)
            raise ZeroDivisionError("a bug in an observer")

    engine = s.engine(fail_once_stopped)
    events = engine.run(until=Copied())
    next(events)
    assert is_held.wait(TIMEOUT)
    events.close()
    assert "the run failed while it was stopping: a bug in an observer" in caplog.text


def test_a_run_that_reaches_its_goal_leaves_the_engine_usable(simulate):
    s = simulate({"a": 1, "b": 1})
    engine = s.engine()
    for table in "ab":
        assert [(o.table, o.is_done) for o in engine.outcomes(Scope([table]), until=Copied())] == [(table, True)]
    assert not engine.stop.is_set()


def test_the_drivers_error_is_raised_after_the_statuses_before_it(simulate):
    s, events = simulate({"a": 3}), []
    s.target.commit_errors = [None, None, ZeroDivisionError("a bug in a connector")]
    engine = s.engine()
    with pytest.raises(ZeroDivisionError, match="a bug in a connector"):
        for event in engine.run(until=Synced()):
            events.append(event)
    assert {type(each) for each in events} == {StreamStatus} and events[-1].rows == 1
    assert engine.stop.is_set() and s.target.claims == {}


def test_a_catch_up_copies_nothing(simulate):
    s = simulate({"a": 1})
    assert s.run(CaughtUp()) == {"a": "pending"}
    assert s.target.committed == []


def test_a_sync_of_some_tables_leaves_the_others_alone(simulate):
    s = simulate({"a": 1, "b": 1})
    s.run(Synced())
    s.create("c", 2)
    s.create("d", 2)
    s.change("a")
    s.change("b")
    s.target.committed.clear()
    outcomes = s.engine().outcomes(Scope(["a", "c"]), until=Synced())
    assert {o.table: (o.is_done, o.rows) for o in outcomes} == {"a": (True, 1), "c": (True, 2)}
    assert {each.table for each in s.target.committed} == {"a", "c"}


def test_a_sync_of_one_stream_leaves_the_other_alone(simulate):
    s = simulate({"a": 8}, targets=("-80", "80-"))
    outcomes = s.engine().outcomes(Scope(streams=[Stream("-", "80-")]), until=Synced())
    assert [(o.stream.target, o.is_done) for o in outcomes] == [("80-", True)]
    assert s.targets["-80"].committed == []
