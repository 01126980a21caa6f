from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardferry.errors import ConfigError, TableError
from shardferry.patterns import PatternMap, TablePattern, split_patterns

parse = TablePattern.parse


def pattern_map(entries):
    return PatternMap(tuple((parse(text), value) for text, value in entries.items()))


@pytest.mark.parametrize(
    ("text", "table", "matches"),
    [
        ("orders", "orders", True),
        ("orders", "Orders", False),
        ("events_%", "events_2024", True),
        ("events_%", "eventsX2024", False),
        ("a*a", "a", False),
        ("shop.orders", "orders", True),
        ("sh*.*", "orders", True),
        ("other.orders", "orders", False),
        ("`a.b`", "a.b", True),
        ('"a*"', "ab", False),
        ("`shop`.`a.b`*", "a.bc", True),
        ("`a``b`", "a`b", True),
    ],
)
def test_matching(text, table, matches):
    assert parse(text).matches(table, ["shop"]) == matches


@given(st.text("ab*", min_size=1, max_size=8), st.text("ab", max_size=8))
def test_wildcards_agree_with_fnmatch(text, table):
    assert parse(text).matches(table) == fnmatchcase(table, text)


@pytest.mark.timeout(5)
def test_many_wildcards_do_not_backtrack():
    assert not parse("*a" * 500 + "*b*").matches("a" * 100_000)


@given(st.text('a.*%`" \0', max_size=12))
def test_any_text_parses_or_raises_our_error(text):
    try:
        pattern = parse(text)
    except ConfigError as error:
        assert error.remedy
    else:
        assert parse(pattern.text) == pattern


@given(st.text('a.*%`" ', min_size=1, max_size=8))
def test_any_name_can_be_quoted(table):
    pattern = parse(TablePattern.literal(table).text)
    assert (pattern.exact, pattern.name) == (True, table)


@pytest.mark.parametrize("text", ["", "a.b.c", ".a", "a.", "`a", "``", "a" * 1025])
def test_bad_patterns(text):
    with pytest.raises(ConfigError):
        parse(text)


def test_the_most_specific_rule_wins():
    rules = pattern_map({"*": 0, "shop.*": 1, "o*": 2, "orders*": 3, "orders": 4})
    assert [rules.best(table, ["shop"]) for table in ("x", "offers", "orders_old", "orders")] == [1, 2, 3, 4]
    assert rules.best("x") == 0
    assert PatternMap().best("x") is None


def test_a_tie_names_both_patterns_unless_something_beats_them():
    with pytest.raises(TableError, match=r"table ab.*'a\*' and '\*b'"):
        pattern_map({"a*": 1, "*b": 2}).best("ab")
    assert pattern_map({"a*": 1, "*b": 2, "ab": 3}).best("ab") == 3


def test_entries_add_up_in_order_and_none_exempts():
    filters = pattern_map({"orders": "a", "*": "b", "o*": "c", "offers": None})
    assert filters.all("orders") == ("a", "b", "c")
    assert filters.all("offers") == ()


def test_lists_split_outside_quotes():
    assert split_patterns("a, `b,c`,\nd* ,") == ["a", "`b,c`", "d*"]
