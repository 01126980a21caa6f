"""A bank that keeps changing, whose books show at once if a target holds half of a transaction.

Every table is sharded by `branch`. Money moves between a branch's checking and savings accounts, so each branch's
total over the two tables never changes. The bank knows only its sources: any kind of target can be checked.
"""

import random
from collections import Counter
from contextlib import contextmanager

from support.background import repeating

RULE = ("hash", "branch")
TABLES = ("checking", "entries", "savings")
_OPENING = 1000
_ACCOUNT = "(id INT PRIMARY KEY, branch INT NOT NULL, balance BIGINT NOT NULL, card INT NOT NULL UNIQUE)"


class Bank:
    """An application that writes a cluster's sources, in transactions that keep each branch's total."""

    def __init__(self, cluster, *, seed=0, branches=16, accounts=10, entries=200):
        """`accounts` is per branch and kind."""
        self._cluster, self._random = cluster, random.Random(seed)
        self._branches, self._accounts = branches, accounts
        self._connections = {}
        self._entries = {number: number % branches for number in range(entries)}
        self._next_entry = entries
        self.transactions = 0
        cluster.each_source(
            f"CREATE TABLE checking {_ACCOUNT}",
            f"CREATE TABLE savings {_ACCOUNT}",
            "CREATE TABLE entries (id BIGINT PRIMARY KEY, branch INT NOT NULL, amount INT NOT NULL, KEY (branch))",
        )
        rows = [(number, number // accounts, _OPENING, number + 1) for number in range(branches * accounts)]
        cluster.insert("checking", rows, sharded_by=1)
        cluster.insert("savings", rows, sharded_by=1)
        cluster.insert("entries", [(number, branch, 0) for number, branch in self._entries.items()], sharded_by=1)

    def trade(self, steps=1):
        kinds = [self.transfer, self._swap_cards, self._move_entry, self._renumber_entry, self._drop_entry]
        for _ in range(steps):
            self._random.choices(kinds, [10, 2, 2, 1, 2])[0]()

    @contextmanager
    def trading(self, pause=0.005):
        """Trades in a thread until the block ends."""
        try:
            with repeating(self.trade, pause):
                yield
        finally:
            self.disconnect()

    def unbalanced(self, balances):
        """The branches that are off, and by how much, given (branch, balance) for every account on one target."""
        totals = Counter()
        for branch, balance in balances:
            totals[branch] += balance
        expected = 2 * self._accounts * _OPENING
        return {branch: total - expected for branch, total in totals.items() if total != expected}

    def discrepancies(self, database):
        """`unbalanced` for a MySQL target. One statement reads one instant."""
        return self.unbalanced(
            database.run("SELECT branch, balance FROM checking UNION ALL SELECT branch, balance FROM savings")
        )

    def disconnect(self):
        while self._connections:
            self._connections.popitem()[1].close()

    def transfer(self):
        branch, one, other = self._two_accounts()
        amount = self._random.choice((-1, 1)) * self._random.randint(1, 99)
        self._commit(
            branch,
            f"UPDATE checking SET balance = balance - {amount} WHERE id = {one}",
            # Written once and never again, so that a lost change stays lost.
            f"INSERT INTO entries VALUES ({self._new_entry(branch)}, {branch}, {amount})",
            f"UPDATE savings SET balance = balance + {amount} WHERE id = {other}",
        )

    def _swap_cards(self):
        branch, one, other = self._two_accounts()
        self._commit(
            branch,
            *(f"SELECT card INTO @card{number} FROM checking WHERE id = {number}" for number in (one, other)),
            f"UPDATE checking SET card = -card WHERE id = {one}",
            f"UPDATE checking SET card = @card{one} WHERE id = {other}",
            f"UPDATE checking SET card = @card{other} WHERE id = {one}",
        )

    def _move_entry(self):
        number, old = self._take_entry()
        new = self._entries[number] = self._random.randrange(self._branches)
        if self._cluster.source_of(old) is self._cluster.source_of(new):
            self._commit(old, f"UPDATE entries SET branch = {new} WHERE id = {number}")
        else:
            self._commit(new, f"INSERT INTO entries VALUES ({number}, {new}, {self.transactions})")
            self._commit(old, f"DELETE FROM entries WHERE id = {number}")

    def _renumber_entry(self):
        number, branch = self._take_entry()
        self._commit(branch, f"UPDATE entries SET id = {self._new_entry(branch)} WHERE id = {number}")

    def _drop_entry(self):
        number, branch = self._take_entry()
        self._commit(branch, f"DELETE FROM entries WHERE id = {number}")

    def _two_accounts(self):
        branch = self._random.randrange(self._branches)
        return branch, *(branch * self._accounts + n for n in self._random.sample(range(self._accounts), 2))

    def _new_entry(self, branch):
        self._next_entry += 1
        self._entries[self._next_entry] = branch
        return self._next_entry

    def _take_entry(self):
        number = self._random.choice(list(self._entries))
        return number, self._entries.pop(number)

    def _commit(self, branch, *statements):
        database = self._cluster.source_of(branch)
        if database not in self._connections:
            self._connections[database] = database.connect()
        with self._connections[database].cursor() as cursor:
            for statement in ("BEGIN", *statements, "COMMIT"):
                cursor.execute(statement)
        self.transactions += 1
