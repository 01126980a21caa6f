"""Back-off and retry timeouts. The figures are those of docs/reference/guarantees.md: 0.1 s, doubling up to 10 s."""

import threading

import pytest
from pytest import approx

from shardferry.engine.retry import RetryPolicy
from shardferry.engine.run import CaughtUp, Copied, Synced
from shardferry.engine.tuning import Tuning
from shardferry.errors import ServerError, TableError, TransientError
from support.clock import FakeClock
from support.memory.simulation import gaps

WAITS = [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, *[10] * 50]
# Each wait is up to this share longer or shorter, at random.
JITTER = 0.2001
HALVES = ("-80", "80-")


def faults(count):
    return [TransientError("the disk is full") for _ in range(count)]


def assert_backs_off(attempts):
    assert gaps(attempts) == approx(WAITS[: len(attempts) - 1], rel=JITTER)


def assert_gives_up(attempts, timeout):
    """The last attempt is the first one that begins after the timeout."""
    assert attempts[-2] - attempts[0] < timeout <= attempts[-1] - attempts[0]


def test_waits_double_up_to_a_cap(simulate):
    s = simulate({"a": 1}, retry_seconds=300)
    s.run(Synced())
    s.source.calls.clear()
    s.source.is_down = True
    s.set_at(100, s.source, is_down=False)
    assert s.run(CaughtUp()) == {"a": "done"}
    attempts = s.source.times("connect")
    assert_backs_off(attempts)
    assert attempts[-2] < 100 <= attempts[-1]
    assert len({round(gap, 6) for gap in gaps(attempts)[7:]}) > 1, "workers that fail together must drift apart"


@pytest.mark.parametrize("side, request_name", [("source", "connect"), ("target", "open_target")])
def test_a_run_gives_up_after_retry_seconds(simulate, side, request_name):
    s = simulate({"a": 1}, retry_seconds=60)
    s.run(Synced())
    server = getattr(s, side)
    server.calls.clear()
    server.is_down = True
    assert s.run(CaughtUp()) == {"a": "blocked"}
    assert_backs_off(server.times(request_name))
    assert_gives_up(server.times(request_name), 60)
    state, reason = s.shown("a")
    assert state == "blocked" and "the server is down" in reason
    server.is_down = False
    assert s.run(CaughtUp()) == {"a": "done"}
    assert s.shown("a")[0] == "live"


def test_failing_commits_are_given_up_too(simulate):
    s = simulate({"a": 1}, retry_seconds=60)
    s.target.commit_errors = faults(100)
    assert s.run(Copied()) == {"a": "blocked"}
    assert_gives_up(s.target.times("commit"), 60)


@pytest.mark.parametrize("side, request_name", [("source", "connect"), ("target", "open_target")])
@pytest.mark.parametrize("retry_seconds, timeout", [(300, 3), (1, 1)])
def test_a_server_that_never_answered_gets_three_seconds_at_most(simulate, side, request_name, retry_seconds, timeout):
    s = simulate({"a": 1}, retry_seconds=retry_seconds)
    server = getattr(s, side)
    server.is_down = True
    assert s.run(Copied(waits=False)) == {"a": "blocked"}
    assert_gives_up(server.times(request_name), timeout)


def test_a_source_that_goes_down_for_good_hides_no_finished_copy(simulate):
    s = simulate({"a": 1, "b": 1}, retry_seconds=1)

    def fail_after_a(status):
        s.source.is_down |= (status.table, status.state) == ("a", "indexing")

    assert s.run(Copied(), observer=fail_after_a) == {"a": "done", "b": "blocked"}


def test_a_first_discovery_is_not_retried(simulate):
    s = simulate({"a": 1}, is_discovered=False)
    s.source.is_down = True
    with pytest.raises(TransientError, match="the server is down"):
        s.run(Synced())
    assert s.source.times("connect") == [0]


def test_a_later_discovery_is_retried_for_retry_seconds(simulate):
    s = simulate({"a": 1}, retry_seconds=60)
    s.source.is_down = True
    with pytest.raises(TransientError, match="the server is down"):
        s.run(Synced())
    assert_backs_off(s.source.times("connect"))
    assert_gives_up(s.source.times("connect"), 60)


def test_the_timeout_starts_again_after_committed_work(simulate):
    s = simulate({"a": 4}, retry_seconds=5)
    # Five failures take less than 4 s, and come before each row.
    s.target.commit_errors = [None, *[*faults(5), None] * 4]
    assert s.run(Copied()) == {"a": "done"}
    assert not s.target.commit_errors
    assert s.clock.now() > 5
    assert s.outcomes["a"].rows == 4


def test_a_stop_ends_a_back_off_at_once(simulate):
    s = simulate({"a": 1}, retry_seconds=300)
    s.target.commit_errors = faults(100)
    assert s.run(Copied(), stop_at=50) == {"a": "pending"}
    assert s.clock.now() == 50


def test_a_target_that_is_down_holds_up_no_other(simulate):
    s = simulate({"a": 8, "b": 8}, targets=HALVES)
    s.targets["-80"].is_down = True
    results = s.run(Copied())
    assert results == {("a", "-80"): "blocked", ("b", "-80"): "blocked", ("a", "80-"): "done", ("b", "80-"): "done"}
    assert {each.time for each in s.targets["80-"].committed} == {0}


def test_a_target_whose_commits_fail_holds_up_another_for_one_wait(simulate):
    s = simulate({"a": 8, "b": 8}, targets=HALVES, retry_seconds=60)
    s.targets["-80"].commit_errors = [None, None, *faults(100)]
    results = s.run(Copied())
    assert results == {("a", "-80"): "blocked", ("b", "-80"): "blocked", ("a", "80-"): "done", ("b", "80-"): "done"}
    assert s.targets["80-"].committed[-1].time == approx(0.1, rel=JITTER)
    assert s.clock.now() >= 60


def test_a_target_that_comes_back_is_finished_in_the_same_run(simulate):
    s = simulate({"a": 8}, targets=HALVES)
    s.targets["-80"].commit_errors = [None, None, *faults(6)]
    assert s.run(Copied()) == {("a", "-80"): "done", ("a", "80-"): "done"}


def test_a_servers_refusal_is_not_retried(simulate):
    s = simulate({"a": 1})
    s.target.commit_errors = [ServerError("access denied")]
    assert s.run(Copied()) == {"a": "blocked"}
    assert "access denied" in s.outcomes["a"].reason
    assert s.target.times("commit") == [0] and s.clock.now() == 0


def test_a_tables_error_is_not_retried_and_blocks_no_other_table(simulate):
    s = simulate({"a": 2, "b": 2})
    s.target.commit_errors = [None, TableError("a value is too long", table="a")]
    assert s.run(Synced()) == {"a": "blocked", "b": "done"}
    assert "a value is too long" in s.shown("a")[1]
    assert len(s.commit_times("a")) == 1 and s.clock.now() == 0


@pytest.mark.parametrize("progressing, attempts", [(0, 1), (4, 5)])
def test_only_progress_restarts_the_timeout_however_long_an_attempt_takes(progressing, attempts):
    clock, began = FakeClock(), []

    def work():
        began.append(clock.now())
        clock.sleep(61)
        raise TransientError("the server did not answer")

    with pytest.raises(TransientError):
        RetryPolicy("move", 60, threading.Event(), clock, Tuning()).call(
            work, progress=lambda: min(len(began), progressing)
        )
    assert len(began) == attempts
