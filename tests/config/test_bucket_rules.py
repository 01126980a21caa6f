"""`owns`, the bucket vindexes and `parent`, as people write them. A mistake gets its file, its line and a remedy."""

import re
from dataclasses import replace

import jsonschema
import pytest
import yaml

from shardferry.config.json_schema import json_schema
from shardferry.errors import ConfigError
from shardferry.model.schema import Column, ForeignKey, UniqueIndex
from shardferry.planning.catalog import build_catalog
from shardferry.state import TableFacts

CONFIG = """\
keyspaces:
  old:
    url: mysql://app:hunter2@h/app
  new:
    shards:
      db0: {url: "mysql://app:hunter2@h0/app", owns: 0}
      db1: {url: "mysql://app:hunter2@h1/app", owns: [1, 3]}
      db2:
        url: mysql://app:hunter2@h2/app
        owns: "*"
    sharding:
      "*": {vindex: mod, column: customer_id, params: {count: 4}}
      order_items: {parent: orders}
      countries: reference
workflows:
  move: {source: old, target: new}
"""
RULE = "{vindex: mod, column: customer_id, params: {count: 4}}"
IDENTITY = "{vindex: identity, column: customer_id}"
CHILD = "{parent: orders}"


def edited(*changes):
    text = CONFIG
    for old, new in zip(changes[::2], changes[1::2]):
        assert old in text
        text = text.replace(old, new)
    return text


def owns(value):
    return 'owns: "*"', f"owns: {value}"


@pytest.mark.parametrize(
    ("changes", "line", "message"),
    [
        (owns("[2, 3]"), 10, "db1 and db2 overlap: both own 3. Give each value to one shard"),
        (owns("2..3"), 10, "db1 and db2 overlap: both own 3"),
        ((*owns("2.."), "[1, 3]", "1..2"), 10, "db1 and db2 overlap: both own 2"),
        (("owns: 0", 'owns: "*"'), 10, 'db0 and db2 both own "*"'),
        ((RULE, IDENTITY, *owns("[acme, 3]")), 10, "overlap: both own '3'"),
        (owns("[]"), 12, "with a count of 4, none owns bucket 2. Add it"),
        ((*owns(2), "owns: 0", "owns: 4"), 12, "numbered from 0"),
        (owns("[2, 4]"), 10, "db2 owns 4, and the buckets are 0..3"),
        (owns("[2, -1]"), 10, "db2 owns -1, and the buckets are 0..3"),
        ((*owns("2..7"), "[1, 3]", "1"), 10, "db2 owns 2..7, and the buckets are 0..3"),
        (owns("3..2"), 10, "is empty. Write the lower end first"),
        (owns("100-699"), 10, "'100-699', which is no integer and no range. Write 7, \"100..699\""),
        (owns("2...2"), 10, "no integer and no range"),
        (owns(".."), 10, "no integer and no range"),
        (owns("[2 4]"), 10, "no integer and no range"),
        ((RULE, IDENTITY, *owns("a..m")), 10, "Only integers have ranges"),
        (owns("2,4"), 10, "has a comma, and is no list. Write a list as [1, 3]"),
        ((RULE, IDENTITY, *owns("acme, globex")), 10, "has a comma, and is no list"),
        (("[1, 3]", "1,3"), 7, "a comma ends the value of 'owns'. Write a list as [1, 3]"),
        (("count: 4", "count: 1,024"), 12, "a comma ends the value of 'count'"),
        (owns("*"), 10, "Put quotes around a name or value that starts with *"),
        (("owns: 0", "owns: *"), 6, "Put quotes around a name or value that starts with *"),
        (owns(""), 8, "db2 has no `owns`, though other shards do"),
        (owns("null"), 8, "`null_shard`"),
        (owns("[2, null]"), 10, "name it as `null_shard` in the rule"),
        (owns("{from: 2, to: 2}"), 10, "'owns' must be a value, a range or a list of those"),
        (owns("[[2, 2]]"), 10, "'owns' must be a value, a range or a list of those"),
        ((", owns: 0", ""), 6, "db0 has no `owns`"),
        ((", owns: 0", "", ", owns: [1, 3]", "", *owns("")), 12, "no shard of the keyspace has `owns`"),
        (("h/app\n", "h/app\n    owns: 0\n"), 4, "A keyspace with one `url` owns everything"),
        (("mysql://app:hunter2@h/app", '{primary: "mysql://h/app", owns: 0}'), 3, "one `url` owns everything"),
        (("db1:", "DB0:"), 7, "differ only in case"),
        (("db1:", "a_to_b:"), 7, "cannot name a shard"),
        ((RULE, "reference"), 4, "no rule gives a bucket"),
        ((RULE, "{vindex: hash, column: id}"), 12, "needs shards that are named by keyrange"),
        (("    sharding:\n", "    vschema: v.json\n    sharding:\n"), 11, "a VSchema needs shards that are named by"),
        (("params: {count: 4}", "count: 4"), 12, "unknown key 'count'. It belongs in a rule's params"),
        (("count: 4}", "count: 4}, type: long"), 12, "The type of a java_hash belongs in `params`"),
        (("    sharding:\n", "    null_shard: db0\n    sharding:\n"), 11, "It belongs in a rule"),
        ((", params: {count: 4}", ""), 12, "needs a count"),
        *((("count: 4", f"count: {n}"), 12, "count from 1 to") for n in (0, -4, 4.0, "four", 2**20 + 1, [4, 8])),
        (("count: 4", "cuont: 4"), 12, "Did you mean 'count'"),
        (("count: 4", "count: 4, negative: wrap"), 12, "Set it to floor or abs"),
        (("vindex: mod", "vindex: modulo"), 12, "Did you mean 'mod'"),
        (("vindex: mod", "vindex: identity"), 12, "no parameter 'count'"),
        (("vindex: mod", "vindex: java_hash"), 12, "needs a type"),
        (("column: customer_id", "columns: [a, b]"), 12, "takes one column"),
        (("count: 4}", "count: 4}, null_shard: db9"), 12, "no shard 'db9'"),
        ((CHILD, "{parent: orders, null_shard: db9}"), 13, "no shard 'db9'"),
        ((CHILD, "{parent: orders, column: id}"), 13, "a rule with `parent` has no `column`"),
        ((CHILD, "{join: {order_id: id}}"), 13, "'parent' is missing"),
        ((CHILD, "{parent: orders, join: order_id}"), 13, "'join' must be a mapping"),
        ((CHILD, "{parent: order_items}"), 13, "cycle: order_items -> order_items"),
        (("countries: reference", "orders: {parent: order_items}"), 13, "order_items -> orders -> order_items"),
    ],
)
def test_a_mistake_in_the_file(load, changes, line, message):
    with pytest.raises(ConfigError) as raised:
        load(edited(*changes))
    shown = str(raised.value)
    assert f"shardferry.yaml:{line}: " in shown and message in shown and raised.value.remedy and "hunter2" not in shown


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ((), [0, 1, 2, 1]),
        (("[1, 3]", "[]", "owns: 0", "owns: 0..3"), [0, 0, 0, 0]),
        (("[1, 3]", "[1..3, 7]", "count: 4", "count: 8"), [0, 1, 1, 1, 2, 2, 2, 1]),
        (("owns: 0", "owns: ..0", "[1, 3]", "'1'", *owns("2 .. 3")), [0, 1, 2, 2]),
        (("[1, 3]", "[01, 1, 1..1]", *owns("\n          - 2..\n")), [0, 1, 2, 2]),
        (("[1, 3]", '[1, "${LAST}"]', "count: 4", 'count: "${COUNT}"'), [0, 1, 2, 1]),
        (("[1, 3]", "[&one 1, *one, !!str 3]"), [0, 1, 2, 1]),
        (("db0:", "0:", "db1:", "1:", "db2:", "2:", "count: 4}", "count: 4}, null_shard: 0"), [0, 1, 2, 1]),
        (("vindex: mod", "vindex: MOD", "{url:", "{primary:"), [0, 1, 2, 1]),
    ],
)
def test_other_spellings(load, monkeypatch, changes, expected):
    monkeypatch.setenv("LAST", "3")
    monkeypatch.setenv("COUNT", "4")
    text = edited(*changes)
    keyspace = load(text).keyspaces["new"]
    [vindex] = keyspace.sharding.bucket_vindexes
    hosts = [keyspace.shards[index].primary.host for index in vindex.buckets().shards_below(vindex.count)]
    assert hosts == [f"h{number}" for number in expected]
    jsonschema.validate(yaml.safe_load(text), json_schema())


@pytest.mark.parametrize(
    "keyspace",
    [
        "{url: 'mysql://h/a'}",
        "{url: {primary: 'mysql://h/a', replica: 'mysql://r/a'}}",
        "{shards: {a: 'mysql://h/a', b: {primary: 'mysql://h/b', replica: null}}}",
        "{shards: {-80: 'mysql://h/a', 80-: 'mysql://h/b'}, sharding: {a: reference, b: {vindex: null, column: id}}}",
        "{url: 'mysql://h/a', sharding: {a: {vindex: multicol, columns: [a, b], params: {column_bytes: [1, 7]}}}}",
        "{url: 'mysql://h/a', sharding: {a: {parent: b, join: {b_id: id}, null_shard: db0}}}",
    ],
)
def test_the_schema_takes_what_the_reader_takes(load, keyspace):
    load(f"keyspaces: {{k: {keyspace}}}")
    jsonschema.validate({"keyspaces": {"k": yaml.safe_load(keyspace)}}, json_schema())


def table(name, columns, *keys):
    return TableFacts(
        name,
        tuple(Column(column, "bigint") for column in columns.split()),
        foreign_keys=tuple(ForeignKey(f"fk_{column}", (column,), parent, ("id",)) for column, parent in keys),
        unique_indexes=(UniqueIndex(None, ("id",)),),
    )


ORDERS = table("orders", "id customer_id", ("customer_id", "customers"))
ITEMS = table("order_items", "id order_id product_id", ("product_id", "products"), ("order_id", "orders"))
TABLES = [ORDERS, ITEMS, table("customers", "id"), table("products", "id"), table("countries", "id")]


def blocked(load, name, changes, *tables):
    facts = {each.name: each for each in [*TABLES, *tables]}
    return build_catalog(load(edited(*changes)).workflow("move"), facts, {}, {}).entries[name].blocked


def join(pairs):
    return CHILD, f"{{parent: orders, join: {{{pairs}}}}}"


def orders_with(column):
    return replace(ORDERS, columns=tuple(column if each.name == column.name else each for each in ORDERS.columns))


@pytest.mark.parametrize(
    ("changes", "changed", "message"),
    [
        ((CHILD, "{parent: order}"), ITEMS, "its parent order is no table of the source. Did you mean 'orders'"),
        ((CHILD, "{parent: app.orders}"), ITEMS, "Name it without its database: `parent: orders`"),
        ((), replace(ORDERS, dropped=True), "its parent orders is no table"),
        ((), replace(ITEMS, foreign_keys=()), "no foreign key to its parent orders. Name the columns, with `join"),
        ((), table("order_items", "a b", ("a", "orders"), ("b", "orders")), "several foreign keys"),
        (join("order_id: customer_id"), ITEMS, "(customer_id) is no unique key of orders"),
        (join("id: order_id"), ITEMS, "orders.order_id, and there is no such column"),
        ((), orders_with(Column("id", "varchar(9)")), "Give the two columns the same type"),
        ((CHILD, "{parent: countries, join: {id: id}}"), ITEMS, "countries is a reference table"),
        ((), orders_with(Column("customer_id", "double")), "its parent orders cannot be placed"),
        (("countries: reference", '"orders*": {parent: order_items, join: {id: id}}'), ITEMS, "form a cycle"),
    ],
)
def test_a_parent_that_does_not_fit_the_tables(load, changes, changed, message):
    reason = blocked(load, "order_items", changes, changed)
    assert re.match(r"shardferry.yaml:1[34]: ", reason) and message in reason


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        *(((), kind, "the mod vindex cannot take") for kind in ("double", "decimal(9,2)", "date", "bit(8)", "point")),
        *((("mod", "crc32"), kind, "the crc32 vindex cannot take") for kind in ("timestamp", "float", "json")),
        (("mod", "java_hash", "4}", "4, type: string}"), "varbinary(9)", "It takes texts and integers"),
        ((RULE, IDENTITY), "datetime", "It takes integers, texts and bytes"),
        ((RULE, IDENTITY, *owns("100-699")), "int", "shardferry.yaml:10: shard db2 owns '100-699', which is no"),
        ((RULE, IDENTITY, *owns("03")), "int", "shardferry.yaml:10: the shards db1 and db2 overlap"),
        ((RULE, IDENTITY, *owns("5..9")), "varbinary(9)", "shardferry.yaml:10: shard db2 owns the range 5..9"),
    ],
)
def test_a_column_that_does_not_fit_its_vindex(load, changes, kind, message):
    reason = blocked(load, "orders", changes, orders_with(Column("customer_id", kind)))
    assert reason.startswith(f"shardferry.yaml:12: customer_id is {kind}") and message in reason


@pytest.mark.parametrize(
    ("collation", "message"),
    [
        ("utf8mb4_general_ci", "shardferry.yaml:10: the shards db0 and db2 overlap: both own 'ACME' under utf8mb4_gen"),
        ("utf8mb4_turkish_ci", "the collation utf8mb4_turkish_ci, under which the identity vindex cannot compare"),
    ],
)
def test_tenants_that_a_collation_does_not_tell_apart(load, collation, message):
    orders = orders_with(Column("customer_id", "varchar(9)", False, "utf8mb4", collation))
    assert message in blocked(load, "orders", (RULE, IDENTITY, "owns: 0", "owns: acme", *owns("ACME")), orders)


@pytest.mark.parametrize(
    ("name", "changed", "advice"),
    [
        ("order_items", ITEMS, ": `{parent: orders}` keeps each row with its parent"),
        ("order_items", replace(ITEMS, foreign_keys=()), "`{parent: TABLE}` keeps each row with its parent"),
        ("customers", ITEMS, "with `column: id`, which customer_id refers to"),
    ],
)
def test_a_table_without_the_column_is_not_steered_to_a_similar_one(load, name, changed, advice):
    reason = blocked(load, name, (f"      order_items: {CHILD}\n", ""), changed)
    assert "it has no column customer_id" in reason and advice in reason and "Did you mean" not in reason


@pytest.mark.parametrize("column", ["user_id", "buyer_id", "tenant_id"])
def test_a_column_that_no_table_has_is_not_taken_for_another_id(load, column):
    assert "Did you mean" not in blocked(load, "order_items", (f"order_items: {CHILD}", "", "customer_id", column))


def test_a_misspelled_column_is_named_also_in_a_table_with_foreign_keys(load):
    assert "Did you mean 'customer_id'?" in blocked(load, "orders", ("customer_id", "custmer_id"))
