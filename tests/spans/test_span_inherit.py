import time
from itertools import combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardferry.errors import ConfigError, SpanError
from shardferry.model.workflow import SpanRule
from shardferry.patterns import TablePattern
from shardferry.sharding import KeyRange
from shardferry.spans import SpanConfig
from shardferry.spans.inherit import Override, set_override, unset_override, wanted_entries
from shardferry.spans.keys import keyrange_in, pieces

EVERYTHING = KeyRange()
POINTS = [b"", b"\x40", b"\x80", b"\xc0"]
TABLES = ["orders", "other"]
# From weakest to strongest.
PATTERN_RANKS = {"*": 0, "o*": 1, "*s": 1, "orders*": 2, "orders": 3}

KEYRANGES = st.sampled_from([KeyRange(*bounds) for bounds in combinations([*POINTS, b""], 2)])
SETTINGS = st.dictionaries(st.sampled_from(["priority", "chunk_bytes"]), st.integers(1, 3), min_size=1)
PATTERNS = st.sampled_from([TablePattern.parse(text) for text in PATTERN_RANKS])
RULES = st.lists(st.builds(SpanRule, st.none() | PATTERNS, st.none() | KEYRANGES, SETTINGS), max_size=6)
EDITS = st.lists(st.tuples(st.booleans(), st.sampled_from([None, *TABLES]), KEYRANGES, SETTINGS), max_size=6)


def rule(table=None, keyrange=None, **settings):
    return SpanRule(table and TablePattern.parse(table), keyrange and KeyRange.parse(keyrange), settings)


def shown(field, rules, overrides=(), tables=("orders",)):
    entries = wanted_entries("w", tables, ["shop"], rules, overrides)
    return {str(entry.span): getattr(entry.config, field) for entry in entries}


def points(keyrange):
    return {point for point in POINTS if (keyrange or EVERYTHING).contains(point)}


def beats(one, other):
    ranks = [(bool(r.table), bool(r.keyrange), PATTERN_RANKS.get(str(r.table), 0)) for r in (one, other)]
    return ranks[0] > ranks[1] or (ranks[0] == ranks[1] and points(one.keyrange) < points(other.keyrange))


def unbeaten_values(rules, table, point, field):
    rules = [r for r in rules if field in r.settings and point in points(r.keyrange)]
    rules = [r for r in rules if r.table is None or r.table.matches(table)]
    return {r.settings[field] for r in rules if not any(beats(other, r) for other in rules)}


@given(RULES, EDITS)
def test_every_point_gets_what_a_naive_model_says(rules, edits):
    overrides, cells = [], {}
    for setting, table, keyrange, settings in edits:
        overrides = (set_override if setting else unset_override)(overrides, table, keyrange, settings)
        for point in points(keyrange):
            for field, value in settings.items():
                for cleared in TABLES if setting and table is None else [table]:
                    cells.pop((cleared, point, field), None)
                if setting:
                    cells[table, point, field] = value
    assert cells == {(o.table, p, f): v for o in overrides for p in points(o.keyrange) for f, v in o.settings.items()}
    for one, other in combinations(overrides, 2):
        if one.table == other.table:
            assert not one.keyrange.intersects(other.keyrange)
            assert one.keyrange.end != other.keyrange.start or one.settings != other.settings

    fields = ["priority", "chunk_bytes"]
    ruled = {(t, p, f): unbeaten_values(rules, t, p, f) for t in TABLES for p in POINTS for f in fields}
    if any(len(values) > 1 for values in ruled.values()):
        with pytest.raises(ConfigError, match="tie"):
            wanted_entries("w", TABLES, [], rules, overrides)
        return

    entries = wanted_entries("w", TABLES, [], rules, overrides)
    for (table, point, field), values in ruled.items():
        [entry] = [e for e in entries if (part := keyrange_in(e.span, "w", table)) and part.contains(point)]
        inherited = values.pop() if values else getattr(SpanConfig(), field)
        expected = cells.get((table, point, field), cells.get((None, point, field), inherited))
        assert getattr(entry.config, field) == expected
    for one, other in pairwise(entries):
        assert one.span.end <= other.span.start
        assert pieces(one.span).table != pieces(other.span).table or one.config != other.config


def test_a_narrower_rule_can_lift_a_limit():
    rules = [rule(max_rows_per_second=500), rule("shop.orders", "80-c0", max_rows_per_second=None)]
    assert shown("max_rows_per_second", rules) == {"/w/orders/-80": 500, "/w/orders/80-c0": None, "/w/orders/c0-": 500}


def test_a_tie_names_both_rules_and_an_exact_name_breaks_it():
    rules = [rule("o*", priority=1), rule("*s", priority=2)]
    with pytest.raises(ConfigError, match=r"workflow w, table orders: .* 1 for table o\*, and 2 for table \*s"):
        shown("priority", rules)
    assert shown("priority", [*rules, rule("orders", priority=3)]) == {"/w/orders/-": 3}


def test_pausing_the_workflow_pauses_a_table_that_was_resumed_by_name():
    overrides = set_override([], "orders", EVERYTHING, {"paused": False, "priority": 4})
    overrides = set_override(overrides, None, EVERYTHING, {"paused": True})
    assert shown("paused", [], overrides) == {"/w/orders/-": True}
    assert unset_override(overrides, None, EVERYTHING, None) == [Override("orders", EVERYTHING, {"priority": 4})]


def test_bad_overrides_are_refused():
    with pytest.raises(SpanError, match="paused must be"):
        set_override([], None, EVERYTHING, {"paused": "yes"})
    with pytest.raises(SpanError, match="Did you mean priority"):
        unset_override([], None, EVERYTHING, ["prioirty"])


def test_a_thousand_tables_with_rules_of_their_own_are_quick():
    tables = [f"t{n}" for n in range(1000)]
    rules = [rule(keyrange="80-", paused=True), *(rule(table, priority=n) for n, table in enumerate(tables))]
    started = time.process_time()
    assert len(wanted_entries("w", tables, [], rules, [])) == 2000
    assert time.process_time() - started < 2
