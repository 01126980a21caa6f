"""Run a verification of a Cluster, and read what it found from its files of keys."""

import json
import random
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager

from shardferry.model.flow import Scope
from shardferry.verify import verify
from support.background import repeating
from support.cluster import wait_for


def run_verify(c, *, passes=None, tables=None, streams=None, **options):
    with c.engine() as engine:
        verdicts = verify(engine, Scope(tables, streams), **options)
    assert verdicts
    assert passes is None or all(verdict.passed for verdict in verdicts) == passes, verdicts
    return verdicts


def found(verdicts):
    """Each difference as its kind, its key's values, and the columns that differ. The counts must agree."""
    differences = []
    for verdict in verdicts:
        lines = [*map(json.loads, verdict.keys_file.read_text().splitlines())] if verdict.keys_file else []
        counts = Counter({kind: getattr(verdict, kind) for kind in ("missing", "extra", "changed", "misplaced")})
        assert Counter(line["kind"] for line in lines) == counts
        for line in lines:
            key = (f"0x{value['hex']}" if isinstance(value, dict) else value for value in line["key"].values())
            differences.append((line["kind"], *key, *line["columns"]))
    return sorted(differences, key=str)


def assert_repairs(c, expected, **equal):
    """Just these differences are found, are left alone without `repair`, and are gone with it."""
    for repair in (False, True):
        verdicts = run_verify(c, repair=repair, passes=repair)
        assert [verdict.error for verdict in verdicts if verdict.error] == []
        assert found(verdicts) == sorted(expected, key=str)
    c.assert_equal(**equal)
    assert found(run_verify(c, passes=True)) == []
    return verdicts


@contextmanager
def writing(c, statements):
    """`statements(random)` gives (id, SQL) pairs, each to run on the shard of that id."""
    wrote, chance = threading.Event(), random.Random(7)
    with ExitStack() as stack:
        connections = {database: stack.enter_context(database.connect()) for database in c.sources.values()}

        def write():
            for id, sql in statements(chance):
                connections[c.source_of(id)].cursor().execute(sql)
            wrote.set()

        with repeating(write, 0.002):
            wait_for(wrote.is_set)
            yield
