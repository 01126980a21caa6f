"""A tenant's move while the worker is killed again and again: in the copy, the catch-up and reverse replication."""

import random
import time
from collections import Counter

import pytest

from support.cluster import wait_for
from support.cutovers import command, verified
from support.forked import Worker
from support.rebalances import TABLES, Clients, family


def add_orders(made, count):
    """For each moving tenant, so that the copy outlasts the kills that are meant for it."""
    for user in made.tenants:
        families = [family(user, user * 100_000 + 10 * number) for number in range(count)]
        for table in ("orders", "items", "notes"):
            made.databases["a"].insert(table, [each[table] for each in families])
            made.rows[user][table] |= {each[table][0]: each[table] for each in families}


def play(made, seed, kills):
    """Returns the kills by what was under way. No table is copied twice, which would restore what a kill had lost."""
    chance, landed = random.Random(seed), Counter()
    add_orders(made, 20 * kills)

    def kill(count):
        for _ in range(count):
            began = time.time()
            with Worker(made.path, follow=True) as worker:
                worker.await_status(
                    lambda status, began=began: status.state == "copying" or (status.changed_at or 0) > began,
                    times=chance.randint(1, 6),
                )
                time.sleep(chance.uniform(0, 0.03))
                worker.kill()
            is_copied = all(view.state == "live" for name, view in made.views().items() if name in TABLES)
            landed["catch-up" if is_copied else "snapshot"] += 1

    def kill_in_reverse(count):
        """Reverse streams tell no status, so watch the rows that they write."""
        ids = "SELECT id FROM orders WHERE user_id IN (7, 12) ORDER BY id"
        for _ in range(count):
            before = made.databases["a"].run(ids)
            with Worker(made.path, follow=True, is_silent=True) as worker:
                wait_for(lambda before=before: made.databases["a"].run(ids) != before)
                time.sleep(chance.uniform(0, 0.2))
                worker.kill()
            landed["reverse replication"] += 1

    with Clients(made, pause=0.05):
        kill(kills // 2 - kills // 10)
        made.sync()
        kill(kills // 4 + kills // 10)
    made.sync()
    made.assert_rows(on_old=True, on_new=True)
    # With such small batches the stream would fall behind during the verification, and `switch` would refuse.
    del made.workflow["spans"]
    with Clients(made, pause=0.05) as clients:
        verified(made)
        command(made, "switch")
        clients.await_writes("new", 3)
        kill_in_reverse(kills - landed.total())
    made.sync()
    made.assert_rows(on_old=True, on_new=True)
    return landed


@pytest.mark.soak
def test_no_row_is_wrong_after_two_hundred_kills(shop, record_property):
    rounds = (play(shop("tenants", spans=[{"chunk_bytes": 500}]), seed, kills=20) for seed in range(10))
    landed = sum(rounds, Counter())
    record_property("kills", dict(landed))
    assert landed.total() == 200
    assert min(landed[phase] for phase in ("snapshot", "catch-up", "reverse replication")) >= 40
