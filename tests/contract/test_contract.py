"""What every source must do, as far as its mode allows."""

import random
import threading

from support.background import in_thread
from support.cluster import wait_for
from support.verifying import found, run_verify

NOTES = (None, "", "plain", 'it\'s "quoted", 100%', "two\nlines\r\n\tand \\N", "\ufeffñ 漢 🚢", "NULL")


def rows(ids):
    return [(id, id % 10, NOTES[id % len(NOTES)]) for id in ids]


def test_snapshot(c):
    c.create("items", rows([-(2**63), -1, *range(2500), 2**63 - 1]))
    c.create("vacant", [])
    c.create("ignored", rows(range(4)))
    c.workflow["tables"] = {"ignore": ["ign*"]}
    c.sync()
    c.assert_holds("items")
    c.assert_holds("vacant")
    assert c.count("ignored") == 0
    c.sync()
    assert sum(outcome.rows for outcome in c.outcomes) == 0


def test_resume_after_a_kill(c):
    c.create("items", rows(range(4000)))
    c.workflow["spans"] = [{"max_rows_per_second": 200}]
    c.kill_while_copying("items")
    before = c.count("items")
    assert 0 < before < 4000
    del c.workflow["spans"]
    if c.adapter.streams:
        # Behind the cursor and ahead of it.
        c.put("items", [(0, 77, "changed"), (3999, 77, "changed"), (-5, 77, "new")])
        c.delete("items", [1, 3998])
    c.sync()
    c.assert_holds("items")
    assert sum(outcome.rows - outcome.keys for outcome in c.outcomes) <= 4000 - before


def test_changes_under_load(c):
    name, stop, chance, writes = c.adapter.name("items"), threading.Event(), random.Random(9), []
    c.create("items", rows(range(1500)))
    c.workflow["spans"] = [{"chunk_bytes": 8000}]

    def write():
        while not stop.wait(0.002):
            ids = chance.sample(range(-200, 1700), 3)
            c.put("items", [(id, len(writes), chance.choice(NOTES)) for id in ids[1:]])
            c.delete("items", ids[:1])
            writes.append(ids)

    with in_thread(write, stop):
        c.sync()
        copies = c.copies(name)
        goal = len(writes) + 50
        wait_for(lambda: len(writes) > goal)
        c.bring_up_to_date()
    c.bring_up_to_date()
    c.assert_holds("items")
    assert (c.copies(name) == copies) == c.adapter.streams


def test_row_filters_hold_for_good(c):
    c.create("items", rows(range(100)))
    c.workflow["row_filters"] = {"items": c.adapter.at_least(5)}
    c.sync()
    c.assert_holds("items", lambda id, n, note: n >= 5)
    c.put("items", [(1, 9, "enters"), (8, 0, "leaves"), (200, 9, "new"), (201, 0, "kept out")])
    c.bring_up_to_date()
    c.assert_holds("items", lambda id, n, note: n >= 5)
    c.workflow["row_filters"] = {"items": c.adapter.at_least(8)}
    c.sync()
    c.assert_holds("items", lambda id, n, note: n >= 8)
    run_verify(c, passes=True)


def test_initial_filters_apply_to_the_copy_only(c):
    c.create("items", rows(range(100)))
    c.workflow["initial_snapshot_filters"] = {"it*": c.adapter.at_least(5)}
    c.sync()
    c.assert_holds("items", lambda id, n, note: n >= 5)
    c.put("items", [(1, 2, "changed"), (8, 0, "no longer matches"), (201, 0, "new")])
    c.delete("items", [9])
    c.bring_up_to_date()
    arrived = (1, 8, 201) if c.adapter.streams else (8,)
    c.assert_holds("items", lambda id, n, note: n >= 5 or id in arrived)
    run_verify(c, passes=True)


def test_a_new_table(c):
    c.create("items", rows(range(20)))
    c.sync()
    copies = c.copies(c.adapter.name("items"))
    c.create("later", rows(range(30)))
    c.sync()
    c.assert_holds("later")
    assert c.copies(c.adapter.name("items")) == copies
    for table in ("items", "later"):
        c.put(table, [(3, 33, "changed")])
    c.bring_up_to_date()
    c.assert_holds("items")
    c.assert_holds("later")


def test_verify_finds_and_repairs(c):
    c.create("items", rows(range(40)))
    c.sync()
    assert sum(verdict.rows for verdict in run_verify(c, passes=True)) == 40
    c.put("items", [(2, 99, "changed"), (100, 0, "new")])
    c.delete("items", [4])
    if c.adapter.streams:
        assert found(run_verify(c, passes=True)) == [], "rows in flight are no differences"
        c.assert_holds("items")
    c.target.lose_rows_from("odd", c.adapter.name("items"))
    kinds = ["missing"] * 20 + ([] if c.adapter.streams else ["changed", "extra", "missing"])
    assert sorted(kind for kind, *_ in found(run_verify(c, passes=False))) == sorted(kinds)
    run_verify(c, repair=True, passes=True)
    c.assert_holds("items")
