"""The filters in force, written as entries by pattern, as Dagster's Launchpad is prefilled."""

import random
from fnmatch import fnmatchcase

from shardferry.planning.catalog import build_catalog
from shardferry.planning.filters import entries_in_force
from shardferry.state import FilterOverride

TABLES = ["a1", "a2", "b1"]


def conditions(entries, table):
    if entries.get(table) == "":
        return set()
    texts = (text for pattern, text in entries.items() if text and fnmatchcase(table, pattern))
    return {part.strip("()") for text in texts for part in text.split(" AND ")}


def test_the_entries_give_each_table_the_filter_that_it_has(simulate):
    chance = random.Random(1)
    for _ in range(12):
        configured = {
            pattern: f"id > {n}" for n, pattern in enumerate(["*", "a*", "*1", "a1"]) if chance.random() < 0.6
        }
        move = simulate(dict.fromkeys(TABLES, 0), row_filters=configured).move
        facts, plain = move.store.facts("move"), move.catalog()
        for _ in range(40):
            wanted, overrides = {table: conditions(configured, table) for table in TABLES}, {}
            for table in chance.sample(TABLES, chance.randint(0, 3)):
                chosen = chance.sample([f"id > {n}" for n in range(6)], chance.randint(0, 3))
                overrides[table, "row_filters"] = FilterOverride(
                    tuple(chosen), plain.planned[table].row_filter.conditions
                )
                wanted[table] = set(chosen)
            found = entries_in_force(build_catalog(move.workflow, facts, {}, overrides), "row_filters")
            entries = {pattern.text: text for pattern, text in found.items()}
            assert {table: conditions(entries, table) for table in TABLES} == wanted
            assert overrides or entries == configured
