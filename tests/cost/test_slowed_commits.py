"""Without deletion vectors, a follower spaces out the commits that rewrite a lake's files, and says what would help."""

import pytest

from shardferry.clock import Clock
from shardferry.engine.run import Stopped
from support.background import in_thread
from support.cluster import wait_for


class NotingClock(Clock):
    """The real clock. It notes the long waits that it is asked for."""

    def __init__(self):
        self.long_waits = []

    def wait(self, event, seconds):
        if seconds >= 5:
            self.long_waits.append(seconds)
        return event.wait(seconds)


@pytest.mark.parametrize(("has_vectors", "wait"), [(False, 77), (True, 5)])
def test_a_follower_waits_longer_after_a_rewrite(lake, tune, caplog, has_vectors, wait):
    # With this share, any rewrite is too long.
    tune(paced_share=1e-9, longest_paced_seconds=77)
    c, clock = lake(lake_deletion_vectors=has_vectors), NotingClock()
    c.source.run("CREATE TABLE t (id int PRIMARY KEY, v int)")
    c.insert("t", [(n, n) for n in range(1000)])
    c.sync()
    c.source.run("UPDATE t SET v = -1 WHERE id = 7")
    with c.engine(clock=clock) as engine, in_thread(lambda: engine.outcomes(until=Stopped()), engine.stop):
        wait_for(lambda: wait in clock.long_waits)
        note = c.views()["t"].note
    c.assert_equal()
    assert ("`lake_deletion_vectors: true`" in note, "lake_deletion_vectors" in caplog.text) == (not has_vectors,) * 2


def test_check_says_that_the_setting_is_for_a_lake(cluster, cli):
    c = cluster(lake_deletion_vectors=True)
    c.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    result = cli(c, "check")
    assert (result.code, "lake_deletion_vectors has no effect" in result.out) == (0, True)
