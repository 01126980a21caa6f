import time
from itertools import pairwise

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from shardferry.connectors import mysql
from shardferry.errors import TableError
from shardferry.model.flow import Stream
from shardferry.model.workflow import Keyspace, Shard
from shardferry.patterns import PatternMap, TablePattern
from shardferry.planning.streams import union_streams
from shardferry.sharding import KeyRange, Reference, Refusal, Sharded, Sharding, build_vindex, even_ranges
from support.plans import plan_table

TYPES = {"id": "bigint", "customer_id": "bigint"}
MYSQL = mysql.CONNECTOR.capabilities


def by(kind, *columns, **params):
    return Sharded(build_vindex(kind, params, columns=len(columns)), columns)


HASH = by("hash", "customer_id")


def sharding(rule):
    return rule and Sharding(PatternMap(((TablePattern.parse("t*"), rule),)))


def keyspace(shards, rule=HASH):
    ranges = even_ranges(shards) if isinstance(shards, int) else map(KeyRange.parse, shards.split())
    return Keyspace(
        "k", tuple(Shard(str(keyrange), keyrange, None, capabilities=MYSQL) for keyrange in ranges), sharding(rule)
    )


def by_hand(rule=None):
    return Keyspace(
        "regions",
        (Shard("eu", None, None, capabilities=MYSQL), Shard("us", None, None, capabilities=MYSQL)),
        sharding(rule),
    )


def keys(streams):
    return " ".join(stream.key for stream in streams)


def test_a_split_has_one_stream_per_target():
    plan = plan_table(keyspace(2), keyspace(4), "t", TYPES)
    assert keys(plan.streams) == "-80_to_-40 -80_to_40-80 80-_to_80-c0 80-_to_c0-"
    assert (plan.pruned, plan.aligned, plan.source_rule, plan.target_rule) == (4, True, HASH, HASH)
    assert (plan.targets_of("-80"), plan.sources_of("c0-"), plan.targets_of("-")) == (("-40", "40-80"), ("80-",), ())
    assert "hash(customer_id)" in plan.reason


@pytest.mark.parametrize(
    ("source", "target", "streams"), [(4, 2, 4), (3, 5, 7), (256, 256, 256), ("-10 10-", "-08 08-f0 f0-", 4)]
)
def test_stream_counts(source, target, streams):
    assert len(plan_table(keyspace(source), keyspace(target), "t", TYPES).streams) == streams


def test_unsharded_ends_need_no_rule():
    spread = plan_table(keyspace(1, None), keyspace(4), "t", TYPES)
    assert (len(spread.streams), spread.source_rule, spread.target_rule, spread.aligned) == (4, None, HASH, False)
    merge = plan_table(keyspace(4), keyspace(1, by("hash", "missing")), "t", TYPES)
    assert (len(merge.streams), merge.source_rule, merge.target_rule, merge.aligned) == (4, HASH, None, False)


@pytest.mark.parametrize(
    ("source", "reason", "has_rule"),
    [
        (keyspace(2, by("xxhash", "customer_id")), "by xxhash(customer_id) and the target by hash(customer_id)", True),
        (keyspace(2, by("hash", "id")), "hash(id)", True),
        (keyspace(2, by("hash", "gone")), "no column gone", False),
        (keyspace(2, Refusal("it needs a lookup", None)), "needs a lookup", False),
        (by_hand(), "sharded by hand", False),
    ],
)
def test_nothing_is_pruned_unless_both_sides_shard_alike(source, reason, has_rule):
    plan = plan_table(source, keyspace(4), "t", TYPES)
    assert (len(plan.streams), plan.pruned, plan.aligned, plan.source_rule is not None) == (8, 0, False, has_rule)
    assert reason in plan.reason


def test_parameters_must_match_in_effect():
    def aligned(**params):
        source, target = (by("multicol", "id", "customer_id", **written) for written in ({}, params))
        return plan_table(keyspace(2, source), keyspace(2, target), "t", TYPES).aligned

    assert aligned(column_bytes="4,4")
    assert not aligned(column_bytes="1,7")


@pytest.mark.parametrize(
    ("sql_type", "aligned"), [("BIGINT(20)", True), ("varchar(20)", False), ("bigint(20) unsigned zerofill", False)]
)
def test_column_types_must_match(sql_type, aligned):
    assert plan_table(keyspace(2), keyspace(4), "t", TYPES, {"CUSTOMER_ID": sql_type}).aligned == aligned


def test_rules_take_the_tables_spelling():
    plan = plan_table(keyspace(2), keyspace(4, by("hash", "CUSTOMER_ID")), "t", {"Customer_Id": "int"})
    assert plan.aligned
    assert plan.source_rule.columns == plan.target_rule.columns == ("Customer_Id",)


@pytest.mark.parametrize(
    ("table", "rule", "message"),
    [
        ("other", HASH, "no sharding rule"),
        ("t", by("hash", "customerid"), "Did you mean 'customer_id'"),
        ("t", Refusal("it needs a lookup", "Add a vindex."), "needs a lookup"),
    ],
)
def test_a_target_that_cannot_place_rows_blocks_the_table(table, rule, message):
    with pytest.raises(TableError, match=message) as caught:
        plan_table(keyspace(2), keyspace(4, rule), table, TYPES)
    assert caught.value.table == table and caught.value.remedy


@pytest.mark.parametrize(
    ("source", "target", "streams"),
    [
        (keyspace(4, Reference()), keyspace(2, Reference()), "-40_to_-80 80-c0_to_80-"),
        (keyspace(2, Reference()), keyspace(3), "-80_to_-55 -80_to_55-aa 80-_to_aa-"),
        (keyspace(2, Reference()), keyspace(1, None), "-80_to_-"),
        (by_hand(Reference()), keyspace(2, Reference()), "eu_to_-80 eu_to_80-"),
        (keyspace(2), keyspace(2, Reference()), "-80_to_-80 -80_to_80- 80-_to_-80 80-_to_80-"),
    ],
)
def test_reference_tables(source, target, streams):
    assert keys(plan_table(source, target, "t", TYPES).streams) == streams


def test_the_union_is_in_keyspace_order():
    groups = ([Stream("80-", "-80")], iter([Stream("-80", "80-"), Stream("-80", "-80")]), [Stream("80-", "-80")])
    assert keys(union_streams(keyspace(2), keyspace(2), groups)) == "-80_to_-80 -80_to_80- 80-_to_-80"


@pytest.mark.parametrize(("rule", "streams"), [(HASH, 256), (by("hash", "id"), 65_536)])
def test_a_thousand_tables_on_256_shards_share_their_streams(rule, streams):
    source, target = keyspace(256), keyspace(256, rule)
    started = time.process_time()
    plans = [plan_table(source, target, f"t{i}", TYPES) for i in range(1000)]
    assert all(plan.streams is plans[0].streams and plan.targets_of("-01") for plan in plans)
    assert len(union_streams(source, target, (plan.streams for plan in plans))) == streams
    assert time.process_time() - started < 1


# The properties work on the first two bytes of ids as plain integers, without KeyRange or the vindex kernels.
cuts = st.sets(st.integers(1, 0xFFFF) | st.integers(1, 15).map(lambda n: n << 12), max_size=7).map(
    lambda inner: list(pairwise([0, *sorted(inner), 0x10000]))
)
PREFIXES = {
    "numeric": lambda value: value >> 48,
    "reverse_bits": lambda value: int(f"{value:064b}"[::-1][:16], 2),
    "xxhash": lambda value: int.from_bytes(xxhash.xxh64_digest(str(value).encode())[::-1][:2]),
}
choices = st.tuples(st.sampled_from(list(PREFIXES)), st.sampled_from(list(TYPES)))
numbers = st.integers(0, 2**64 - 1) | st.integers(0, 15).map(lambda n: n << 60)


def cut_keyspace(bounds, rule):
    shards = (
        Shard(str(low), KeyRange(low.to_bytes(2), (high % 0x10000).to_bytes(2)), None, capabilities=MYSQL)
        for low, high in bounds
    )
    return Keyspace("k", tuple(shards), sharding(rule))


@given(cuts, cuts, choices, st.none() | choices, st.lists(st.fixed_dictionaries(dict.fromkeys(TYPES, numbers))))
def test_a_pruned_pair_never_holds_a_row(sources, targets, source_choice, other_choice, rows):
    def shard_holding(bounds, choice, row):
        return next(str(low) for low, high in bounds if low <= PREFIXES[choice[0]](row[choice[1]]) < high)

    target_choice = other_choice or source_choice
    plan = plan_table(cut_keyspace(sources, by(*source_choice)), cut_keyspace(targets, by(*target_choice)), "t", TYPES)
    for row in rows:
        assert (
            Stream(shard_holding(sources, source_choice, row), shard_holding(targets, target_choice, row))
            in plan.streams
        )


@given(cuts, cuts)
def test_the_overlapping_pairs_are_those_found_by_trying_all(sources, targets):
    def planned(rule):
        return list(plan_table(cut_keyspace(sources, rule), cut_keyspace(targets, rule), "t", TYPES).streams)

    pairs = [(Stream(str(a), str(c)), a, b, c, d) for a, b in sources for c, d in targets]
    assert planned(HASH) == [stream for stream, a, b, c, d in pairs if a < d and c < b]
    assert planned(Reference()) == [stream for stream, a, b, c, _ in pairs if a <= c < b]
