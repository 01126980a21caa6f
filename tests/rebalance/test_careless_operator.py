"""Random commands, kills and lost control stores during a rebalance, beside clients that write all the time.

No resident row's client ever fails, and a moving row's always finds its rows where it is accepted. At the end, every
acknowledged write is in exactly one place.
"""

import os
import random

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ShardferryError
from support.cutovers import command, interrupted
from support.rebalances import JOBS, Clients
from support.restores import delete_store

SEQUENCES = int(os.environ.get("SHARDFERRY_SOAK_SEQUENCES", "40")) // 2
STEPS = 20
WEIGHTS = {"prepare": 8, "switch": 8, "reverse": 6, "kill": 6, "follower": 2, "resnapshot": 1, "recover": 2}
WEIGHTS |= {"cancel": 2, "lose_store": 2}


class Operator:
    """A careless operator. Any command may refuse."""

    def __init__(self, made, cli, seed):
        self.made, self.cli, self.dice, self.history, self.follower_run = made, cli, random.Random(seed), [], None

    def give(self, *words):
        result = self.cli(self.made, *words)
        self.history.append(f"{' '.join(words)} -> {result.code}: {result.err.strip()[-300:]}")
        return result.code == 0

    def prepare(self):
        self.give("run", "move")
        self.give("verify", "move", "--repair")

    def resnapshot(self):
        self.give("tables", "resnapshot", "move", self.dice.choice(["orders", "items", "notes"]))

    def kill(self):
        name = self.dice.choice(["switch", "reverse", "switch", "reverse", "cancel"])
        try:
            steps = command(self.made, name, Steps(dry_run=True)).taken
        except ShardferryError:
            return
        if steps:
            self.history.append(f"kill {name} in: {(step := self.dice.choice(steps))}")
            interrupted(self.made, name, step, delay=self.dice.choice([0, 0.005, 0.03])).join(120)

    def follower(self):
        if self.stop_follower() is None:
            self.follower_run = self.made.start("run", "--follow")

    def stop_follower(self):
        run, self.follower_run = self.follower_run, None
        if run:
            run.kill()
            run.communicate()
        return run

    def step(self, action):
        if hasattr(self, action):
            getattr(self, action)()
        else:
            self.give(action, "move", "--yes")


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_no_slip_loses_a_write_or_reaches_a_resident_row(shop, cli, seed):
    made = shop([*JOBS][seed % len(JOBS)], lease_seconds=3)
    operator = Operator(made, cli, seed)
    operator.give("plan")
    actions = operator.dice.choices([*WEIGHTS], [*WEIGHTS.values()], k=STEPS)
    try:
        while actions:
            with Clients(made, pause=0.05) as clients:
                while actions and (action := actions.pop()) != "lose_store":
                    operator.step(action)
                    clients.await_writes("resident", 3)
            # The clients read their routes from the store, so it is lost while they are down.
            operator.stop_follower()
            if actions:
                delete_store(made)
                assert operator.give("recover", "move", "--yes")
        operator.give("recover", "move", "--yes")
        operator.give("reverse", "move", "--yes")
        if not operator.give("run", "move") or "`cancel` was interrupted" in cli(made, "reverse", "move", "--yes").err:
            operator.give("cancel", "move", "--yes")
        operator.prepare()
        assert operator.give("switch", "move", "--yes")
        assert operator.give("complete", "move", "--yes", "--drop")
        made.assert_rows(on_old=False, on_new=True)
    except AssertionError as error:
        error.add_note("\n".join(operator.history))
        raise
