"""Bank transfers while the worker is killed again and again, in the snapshot and in the catch-up."""

import random
import time
from collections import Counter

import pytest

from shardferry.planning.table_selection import resnapshot_tables
from support.bank import RULE, TABLES, Bank
from support.faults import checkpoints_on
from support.forked import Worker

MOVES = pytest.mark.parametrize(("sources", "targets"), [(2, 4), (4, 2)])


def is_copied(cluster):
    phases = [state["phase"] for target in cluster.targets.values() for state in checkpoints_on(target).values()]
    return phases == ["live"] * 4 * len(TABLES)


def play(cluster, seed, kills):
    """Returns the kills by what the targets show to have been under way, and the transactions made."""
    chance, landed = random.Random(seed), Counter()
    bank = Bank(cluster, seed=seed, accounts=20, entries=150 * kills)

    def kill_one(has_worked, most):
        with Worker(cluster.path, follow=True) as worker:
            worker.await_status(has_worked, times=chance.randint(1, most))
            time.sleep(chance.uniform(0, 0.03))
            worker.kill()
        landed["catch-up" if is_copied(cluster) else "snapshot"] += 1

    def kill_copies(count):
        for _ in range(count):
            began = time.time()
            # The second condition ends the wait if the copy runs out.
            kill_one(lambda status, began=began: status.state == "copying" or time.time() > began + 10, 16)

    with bank.trading(pause=0.02):
        kill_copies(kills // 2 - kills // 6)
        cluster.sync()
        for _ in range(kills - kills // 2):
            began = time.time()
            kill_one(lambda status, began=began: (status.changed_at or 0) > began, 12)
        if kills // 6:
            with cluster.move() as move:
                resnapshot_tables(move, ["checking"])
            kill_copies(kills // 6)
    cluster.sync()
    cluster.assert_equal()
    assert [bank.discrepancies(target) for target in cluster.targets.values()] == [{}] * len(cluster.targets)
    return landed + Counter(transactions=bank.transactions)


def make(cluster, sources, targets):
    spans = [{"chunk_bytes": 1500}, {"table": "checking", "chunk_bytes": 250}]
    return cluster(sources, targets, source_rule=RULE, target_rule=RULE, spans=spans)


@MOVES
def test_no_row_is_wrong_after_a_few_kills(cluster, sources, targets):
    landed = play(make(cluster, sources, targets), seed=1, kills=6)
    assert landed["snapshot"] >= 2 and landed["catch-up"] >= 3


@pytest.mark.soak
@MOVES
def test_no_row_is_wrong_after_two_hundred_kills(cluster, sources, targets, record_property):
    """In rounds that are each checked, since a later copy would repair what an earlier kill had lost."""
    landed = sum((play(make(cluster, sources, targets), seed, kills=20) for seed in range(10)), Counter())
    record_property("kills", dict(landed))
    assert landed["snapshot"] + landed["catch-up"] >= 200
    assert min(landed["snapshot"], landed["catch-up"]) >= 70
