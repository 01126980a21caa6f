"""Run a verification of a Cluster, and read what it found from its files of keys."""

import json
from collections import Counter

from shardferry.workflow.verify import verify


def run_verify(c, *, passes=None, **options):
    with c.move() as move:
        verdicts = verify(move, **options)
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


def assert_mends(c, expected, **equal):
    """Just these differences are found, are left alone without `repair`, and are gone with it."""
    for repair in (False, True):
        verdicts = run_verify(c, repair=repair, passes=repair)
        assert [verdict.error for verdict in verdicts if verdict.error] == []
        assert found(verdicts) == sorted(expected, key=str)
    c.assert_equal(**equal)
    assert found(run_verify(c, passes=True)) == []
    return verdicts
