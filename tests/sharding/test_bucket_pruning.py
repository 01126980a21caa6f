"""Which streams a table gets between shards that own buckets, against brute force. No server is asked."""

import random
from itertools import pairwise, product

import pytest
import yaml

from shardferry.config import load_config
from shardferry.model.schema import Column, ForeignKey, UniqueIndex
from shardferry.planning.catalog import build_catalog
from shardferry.planning.reverse import reversed_catalog
from shardferry.state import TableFacts
from shardferry.state.cutovers import Cutover
from support.buckets import ONE, Layout, counted, hashed, listed

FUNCTIONS = [
    ("mod", {}),
    ("mod", {"negative": "floor"}),
    ("mod", {"negative": "abs"}),
    ("crc32", {}),
    *(("java_hash", {"type": kind}) for kind in ("int", "long", "string")),
    ("identity", "integers"),
    ("identity", "texts"),
]
WORDS = ["acme", "ACME", "globex", "initech", "7", "07", "é", "😀"]


def table(name, parent=None, *, target_types=None, **columns):
    """With the primary key `id`. `parent` is that of a foreign key from `parent_id`. A column is a type or a Column."""
    columns = {"id": "bigint", "parent_id": "bigint", **columns}
    return TableFacts(
        name,
        tuple(kind if isinstance(kind, Column) else Column(key, kind, False) for key, kind in columns.items()),
        foreign_keys=(ForeignKey("fk", ("parent_id",), parent, ("id",)),) if parent else (),
        unique_indexes=(UniqueIndex(None, ("id",)),),
        target_types=target_types or {},
    )


@pytest.fixture
def plan(tmp_path):
    """The catalog between two keyspaces, each a Layout and its rules."""

    def plan(old, old_rules, new, new_rules, *tables):
        keyspaces = {
            side: layout.keyspace({name: f"mysql://app@{side}/d{n}" for n, name in enumerate(layout.owns)}, rules)
            for side, layout, rules in (("old", old, old_rules), ("new", new, new_rules))
        }
        config = {"keyspaces": keyspaces, "workflows": {"move": {"source": "old", "target": "new"}}}
        path = tmp_path / "shardferry.yaml"
        path.write_text(yaml.dump(config, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False))
        return build_catalog(load_config(path).workflow("move"), {each.name: each for each in tables}, {}, {})

    return plan


def pairs(catalog, name):
    assert catalog.entries[name].blocked is None
    return {(stream.source, stream.target) for stream in catalog.planned[name].plan.streams}


def reverse_pairs(catalog, name):
    """Each as (source, target) of the forward workflow."""
    old, new = (tuple(s.name for s in side.shards) for side in (catalog.workflow.source, catalog.workflow.target))
    reverse = reversed_catalog(catalog, Cutover(sources=old, targets=new, tables=(name,)))
    return {(target, source) for source, target in pairs(reverse, name)}


def random_owns(rng, buckets, *, whole, ranges=True):
    """Deals out runs of the buckets, in every spelling. Unless `whole`, some may have no shard."""
    names = rng.sample(["db0", "db1", "db2", "db10", "eu", "0", "1"], rng.randint(2, 5))
    owns, rest = {name: [] for name in names}, rng.choice([None, rng.choice(names)])
    cuts = sorted({0, len(buckets), *rng.choices(range(len(buckets)), k=rng.randint(0, 2 * len(buckets)))})
    for start, end in pairwise(cuts):
        name, run = rng.choice(names), buckets[start:end]
        if rng.random() < 0.3 and (name == rest or not whole):
            continue
        if ranges and rng.random() < 0.5:
            low = "" if start == 0 and rng.random() < 0.5 else run[0]
            high = "" if end == len(buckets) and low != "" and rng.random() < 0.5 else run[-1]
            owns[name].append(f"{low}..{high}")
        else:
            owns[name] += run
    if rest:
        owns[rest].append("*")
    return owns


def random_layout(rng, vindex, params):
    if params == "texts":
        return Layout(vindex, random_owns(rng, rng.sample(WORDS, 6), whole=False, ranges=False))
    if params == "integers":
        return Layout(vindex, random_owns(rng, range(rng.randint(-5, 0), rng.randint(1, 8)), whole=False))
    count = rng.choice([1, 2, 3, 4, 4, 6, 6, 8, 9, 12])
    return Layout(vindex, random_owns(rng, range(count), whole=True), {"count": count, **params})


def sharing_a_value(old, new, params):
    if old.vindex == "identity":
        values = [*WORDS, "unlisted"] if params == "texts" else range(-8, 12)
    else:
        by_buckets = {(old.bucket(n), new.bucket(n)): n for n in range(-300 if "negative" in params else 0, 900)}
        values = by_buckets.values()
    return {pair for pair in ((old.shard_of(value), new.shard_of(value)) for value in values) if None not in pair}


def assert_exactly(kept, possible, old, new):
    """But for the fewest further pairs that give each shard a stream."""
    idle_sources, idle_targets = old.owns.keys() - {s for s, _ in possible}, new.owns.keys() - {t for _, t in possible}
    assert possible <= kept, (old, new)
    assert len(kept - possible) == max(len(idle_sources), len(idle_targets)), (old, new)
    assert [{*side} for side in zip(*kept)] == [{*old.owns}, {*new.owns}]


def groups(edges):
    """The sets of shards that the pairs join."""
    found = []
    for source, target in edges:
        ends = {("old", source), ("new", target)}
        found = [g for g in found if not g & ends] + [ends.union(*(g for g in found if g & ends))]
    return {frozenset(group) for group in found}


@pytest.mark.parametrize(("vindex", "params"), FUNCTIONS, ids=str)
def test_a_pair_is_kept_exactly_if_a_row_can_take_it(plan, vindex, params):
    rng, kind = random.Random(f"{vindex}{params}"), "varbinary(20)" if params == "texts" else "bigint"
    for _ in range(30):
        old, new = (random_layout(rng, vindex, params) for _ in range(2))
        nullable = rng.random() < 0.7
        nulls, orphans, strays = ([rng.choice([None, rng.choice([*s.owns])]) for s in (old, new)] for _ in range(3))
        rules = [
            {
                "*": layout.rule("k", null_shard=nulls[side]),
                "child": {"parent": "top", "null_shard": orphans[side]},
                "grandchild": {"parent": "child", "null_shard": strays[side]},
                "lookup": "reference",
            }
            for side, layout in enumerate((old, new))
        ]
        tables = table("top", k=Column("k", kind, nullable)), table("child", "top"), table("grandchild", "child")
        catalog = plan(old, rules[0], new, rules[1], *tables, table("lookup"))

        possible = sharing_a_value(old, new, params)
        if nullable and any(nulls):
            # A side that names no shard for NULLs may have them anywhere.
            possible |= {*product([nulls[0]] if nulls[0] else old.owns, [nulls[1]] if nulls[1] else new.owns)}
        for name, (ours, theirs) in (("top", (None, None)), ("child", orphans), ("grandchild", strays)):
            # A delete can leave an orphan on any shard, from which it goes to the other side's null_shard.
            possible |= {(s, t) for s, t in product(old.owns, new.owns) if s == ours or t == theirs}
            assert_exactly(pairs(catalog, name), possible, old, new)
            assert reverse_pairs(catalog, name) == pairs(catalog, name), (old, new)

        assert sorted(target for _, target in pairs(catalog, "lookup")) == sorted(new.owns)
        # Its streams go by the rules alone, and those cannot tell that a column has no NULLs, or holds digits as text.
        is_numeric = all(each in ("7", "07", "*") for s in (old, new) for owned in s.owns.values() for each in owned)
        if (nullable or not any(nulls)) and not is_numeric:
            both = pairs(catalog, "lookup") | reverse_pairs(catalog, "lookup")
            assert groups(pairs(catalog, "top") | both) == groups(pairs(catalog, "top")), (old, new)


@pytest.mark.parametrize(
    ("after", "streams", "reason"),
    [(8, 8, "equal modulo 4"), (6, 12, "equal modulo 2"), (4, 4, "the same bucket"), (3, 12, "no common divisor")],
)
@pytest.mark.parametrize("vindex", ["mod", "crc32"])
def test_the_streams_from_four_buckets(plan, vindex, after, streams, reason):
    old, new = counted(vindex, 4), counted(vindex, after)
    found = plan(old, {"*": old.rule("id")}, new, {"*": new.rule("ID")}, table("t")).planned["t"].plan
    assert (len(found.streams), found.pruned) == (streams, 4 * after - streams) and reason in found.reason


@pytest.mark.parametrize(
    ("old", "new", "column", "target_types"),
    [
        (counted("mod", 2), counted("crc32", 2), "id", None),
        (counted("mod", 2), hashed(2), "id", None),
        (hashed(2), counted("mod", 2), "id", None),
        (listed(0, 1), counted("mod", 2), "id", None),
        (counted("mod", 2), counted("mod", 2, negative="abs"), "id", None),
        (counted("mod", 2, negative="floor"), counted("mod", 2, negative="abs"), "id", None),
        (counted("java_hash", 2, type="int"), counted("java_hash", 2, type="long"), "id", None),
        (counted("mod", 2), counted("mod", 2), "parent_id", None),
        (counted("mod", 2), counted("mod", 2), "id", {"id": "int"}),
        (listed(0, "*"), listed(0, "*"), "id", {"id": "varbinary(20)"}),
    ],
)
def test_another_function_param_column_or_type_prunes_nothing(plan, old, new, column, target_types):
    catalog = plan(old, {"*": old.rule("id")}, new, {"*": new.rule(column)}, table("t", target_types=target_types))
    assert pairs(catalog, "t") == reverse_pairs(catalog, "t") == {*product(old.owns, new.owns)}
    assert "nothing is pruned" in catalog.planned["t"].plan.reason


@pytest.mark.parametrize(
    ("collation", "expected"), [("utf8mb4_0900_ai_ci", ["00", "11", "22"]), ("utf8mb4_bin", ["02", "11", "20", "22"])]
)
def test_tenants_are_paired_under_the_columns_collation(plan, collation, expected):
    old, new = listed("acme", "globex", "*"), listed("ACMÉ", "globex", "*")
    facts = table("t", k=Column("k", "varchar(9)", False, "utf8mb4", collation))
    catalog = plan(old, {"*": old.rule("k")}, new, {"*": new.rule("k")}, facts)
    assert pairs(catalog, "t") == reverse_pairs(catalog, "t") == {(f"db{s}", f"db{t}") for s, t in expected}


def test_the_order_of_the_rules_does_not_change_a_reference_tables_streams(plan):
    old, new = counted("mod", 2), counted("mod", 4)
    for step in (1, -1):
        rules = {"logs": {**old.rule("id"), "vindex": "crc32"}, "*": old.rule("id"), "lookup": "reference"}
        theirs = {"*": new.rule("id"), "lookup": "reference"}
        catalog = plan(old, dict([*rules.items()][::step]), new, theirs, table("lookup"))
        assert pairs(catalog, "lookup") == {(f"db{n % 2}", f"db{n}") for n in range(4)}


OLD, NEW = counted("mod", 2), counted("mod", 4)
BY_PARENT = {"parent": "top", "join": {"parent_id": "id"}}
ALIGNED, CROSSED = {(f"db{n % 2}", f"db{n}") for n in range(4)}, {*product(OLD.owns, NEW.owns)}


def family(plan, old, rules, *, has_key):
    tables = table("top", k="bigint"), table("child", "top" if has_key else None, k="bigint")
    return plan(old, rules, NEW, {"top": NEW.rule("id"), "child": BY_PARENT}, *tables)


@pytest.mark.parametrize(
    ("rule", "has_key"),
    [
        (BY_PARENT, False),
        (OLD.rule("parent_id"), False),
        (OLD.rule("parent_id", null_shard="db1"), False),  # The column is NOT NULL.
        (None, True),
    ],
)
def test_a_child_that_the_source_keeps_with_its_parent_has_its_streams_in_both_directions(plan, rule, has_key):
    catalog = family(plan, OLD, {"top": OLD.rule("id"), **({"child": rule} if rule else {})}, has_key=has_key)
    assert pairs(catalog, "child") == reverse_pairs(catalog, "child") == ALIGNED


def test_a_child_that_only_a_foreign_key_keeps_with_its_parent_can_go_back_to_any_shard(plan):
    """On the target, nothing holds a new row's own `k` to its parent's shard."""
    catalog = family(plan, OLD, {"top": OLD.rule("id"), "child": OLD.rule("k")}, has_key=True)
    assert (pairs(catalog, "child"), reverse_pairs(catalog, "child")) == (ALIGNED, CROSSED)


@pytest.mark.parametrize(
    ("old", "rules", "has_key", "expected"),
    [
        (ONE, None, False, {*product("-", NEW.owns)}),
        (OLD, {"top": "reference", "child": OLD.rule("k")}, False, CROSSED),
        (OLD, {"top": OLD.rule("k"), "child": BY_PARENT}, False, CROSSED),
        (hashed(2), None, True, {*product(["-80", "80-"], NEW.owns)}),
        (hashed(2), {"top": hashed(2).rule("id"), "child": hashed(2).rule("parent_id")}, False, None),
    ],
)
def test_a_parent_that_is_at_hand_and_crosses_shards_takes_its_children_along(plan, old, rules, has_key, expected):
    assert pairs(family(plan, old, rules, has_key=has_key), "child") == (expected or {*product(old.owns, NEW.owns)})


def test_a_lone_source_shard_with_owns_has_every_parent(plan):
    class Lone(Layout):
        def keyspace(self, urls, rules):
            return {**super().keyspace(urls, rules), "sharding": rules}

    old = Lone("identity", {"pod": ["1..9"]})
    catalog = family(plan, old, {"top": old.rule("id"), "child": old.rule("k")}, has_key=False)
    assert pairs(catalog, "child") == {*product(["pod"], NEW.owns)}


@pytest.mark.parametrize(
    ("rules", "has_key"),
    [
        (None, False),
        ({"top": OLD.rule("id")}, False),
        ({"top": OLD.rule("id"), "child": OLD.rule("k")}, False),
        ({"top": OLD.rule("k"), "child": OLD.rule("k")}, False),
        ({"top": OLD.rule("id"), "child": {**OLD.rule("parent_id"), "vindex": "crc32"}}, False),
        ({"top": OLD.rule("id"), "child": {**BY_PARENT, "join": {"k": "id"}}}, False),
        ({"top": OLD.rule("id"), "child": "reference"}, False),
        ({"top": OLD.rule("id"), "child": "reference"}, True),
    ],
)
def test_a_parent_that_may_be_on_another_source_shard_is_refused(plan, rules, has_key):
    blocked = family(plan, OLD if rules else hashed(2), rules, has_key=has_key).entries["child"].blocked
    assert "child and its parent in top may lie on different shards of keyspace old" in blocked


def test_a_grandparent_that_may_be_on_another_source_shard_is_refused(plan):
    old = {"top": OLD.rule("id"), "child": OLD.rule("k"), "grandchild": {"parent": "child"}}
    new = {"top": NEW.rule("id"), "child": BY_PARENT, "grandchild": {"parent": "child"}}
    catalog = plan(OLD, old, NEW, new, table("top"), table("child", k="bigint"), table("grandchild", "child"))
    assert "child and its parent in top may lie on different shards" in catalog.entries["grandchild"].blocked


@pytest.mark.parametrize(
    ("ours", "theirs", "collation", "is_safe"),
    [
        ("int", "bigint unsigned", None, True),
        ("binary(16)", "varbinary(20)", None, True),
        ("decimal(9,2)", "decimal(9,2)", None, True),
        ("decimal(9,2)", "decimal(9,3)", None, False),
        ("datetime", "datetime(6)", None, False),
        ("int(5) unsigned zerofill", "int(8) unsigned zerofill", None, False),
        ("varchar(9)", "varchar(9)", "utf8mb4_general_ci", False),
    ],
)
def test_equal_keys_that_print_differently_may_lie_apart_under_crc32(plan, ours, theirs, collation, is_safe):
    old, charset = counted("crc32", 2), collation and "utf8mb4"
    top = table("top", id=Column("id", theirs, False, charset, collation))
    child = table("child", parent_id=Column("parent_id", ours, False, charset, collation))
    rules = {"top": old.rule("id"), "child": old.rule("parent_id")}
    blocked = plan(old, rules, old, {**rules, "child": BY_PARENT}, top, child).entries["child"].blocked
    assert blocked is None if is_safe else "may lie on different shards" in blocked
