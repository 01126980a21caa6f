"""Which rule `init` proposes for a table, from facts alone."""

import re

import pytest

from shardferry.config.starter_rules import target_rules
from shardferry.model.schema import Column, ForeignKey, UniqueIndex
from shardferry.planning.rule_proposals import MoveShape, propose_rules
from shardferry.state import TableFacts


def table(name, *columns, rows=5):
    """A column is `name[?][:type][>parent.column]`, where `?` allows NULL. The first is the primary key."""
    parsed = [re.fullmatch(r"(\w+)(\?)?(?::(\w+))?(?:>(\w+)\.(\w+))?", each).groups() for each in columns]
    return TableFacts(
        name,
        tuple(Column(column, kind or "int", bool(nullable)) for column, nullable, kind, _, _ in parsed),
        rows,
        foreign_keys=tuple(ForeignKey(ours, (ours,), parent, (key,)) for ours, _, _, parent, key in parsed if parent),
        unique_indexes=(UniqueIndex(None, (parsed[0][0],)),),
    )


def rules(*tables, column="customer_id", vindex=None, **shape):
    """Each written rule by its pattern, with `?` after a guess."""
    proposal = propose_rules({each.name: each for each in tables}, column, MoveShape(**shape))
    lines = target_rules(proposal, vindex, ["a", "b"])[1:]
    return dict((line.text.strip() + "?" * line.is_guess).split(": ", 1) for line in lines)


SHOP = table("customers", "id"), table("orders", "id", "customer_id>customers.id", "code")


@pytest.mark.parametrize(
    ("columns", "rule"),
    [
        (["Customer_ID"], None),
        (["customer_id?"], "{vindex: hash, column: customer_id, null_shard: a}"),
        (["buyer>customers.id"], "{vindex: hash, column: buyer}"),
        (["buyer>customers.id", "seller>customers.id"], "{vindex: hash, column: buyer}?"),
        (["helper?>customers.id", "ref>orders.id"], "{parent: orders}"),
        (["ref>orders.id", "helper>customers.id"], "{parent: orders}?"),
        (["old?>orders.id", "new>orders.id"], "{parent: orders, join: {new: id}}"),
        (["ref?>orders.id", "above>t.id"], "{parent: orders, null_shard: a}"),
        (["orderId"], "{parent: orders, join: {orderId: id}}?"),
        (["order_id:varchar"], "reference"),
        (["code>orders.code"], "reference?"),
        (["order_id>elsewhere.id"], "reference"),
    ],
)
def test_a_table_beside_customers_and_orders(columns, rule):
    assert rules(*SHOP, table("t", "id", *columns)).get("t") == rule


@pytest.mark.parametrize(
    ("name", "column"), [("companies", "company_id"), ("addresses", "address_id"), ("wp_users", "user_id")]
)
def test_a_key_that_only_a_name_points_to_is_a_guess(name, column):
    assert rules(table(name, "id"), table("t", "id", column), column=column)[name] == "{vindex: hash, column: id}?"


def test_a_foreign_key_outweighs_a_column_of_the_same_name():
    assert rules(table("customers", "id", "customer_id:varchar"), SHOP[1]) == {
        '"*"': "{vindex: hash, column: customer_id}",
        "customers": "{vindex: hash, column: id}?",
    }


def test_tables_that_refer_to_each_other_make_no_cycle():
    found = rules(*SHOP, table("x", "id", "z>z.id", "ref?>orders.id"), table("z", "id", "x>x.id"))
    assert (found["x"], found["z"]) == ("{parent: orders, null_shard: a}?", "{parent: x}")


def test_one_column_of_text_changes_the_vindex_of_all():
    assert rules(*SHOP, table("t", "id", "customer_id?:varchar")) == {
        '"*"': "{vindex: xxhash, column: customer_id}",
        "customers": "{vindex: xxhash, column: id}",
    }


def test_a_large_table_with_no_link_starts_a_family():
    catalog = (
        table("products", "sku:varchar", rows=10_001),
        table("photos", "id", "sku:varchar>products.sku", rows=50_000),
        table("tags", "id", "photo>photos.id"),
        table("items", "id", "sku:varchar>products.sku", "ref>orders.id"),
        table("colors", "id", rows=10_000),
        table("events", "id", rows=0),
    )
    found = rules(*SHOP, *catalog, vindex="mod")
    assert {each.name: found[each.name] for each in catalog} == {
        "products": "{vindex: crc32, column: sku, params: {count: 2}}?",
        "photos": "{vindex: crc32, column: sku, params: {count: 2}}",
        "tags": "{parent: photos}",
        "items": "{parent: orders}",
        "colors": "reference",
        "events": "reference?",
    }


@pytest.mark.parametrize(
    ("shape", "declared", "named"),
    [
        ({"has_parents": False}, "reference?", "reference?"),
        ({"is_source_sharded": True}, "{parent: orders}", "reference?"),
        (
            {"is_source_sharded": True, "has_source_rules": True},
            "{parent: orders}",
            "{parent: orders, join: {order_id: id}}?",
        ),
    ],
)
def test_parent_is_proposed_only_where_it_would_be_accepted(shape, declared, named):
    found = rules(*SHOP, table("declared", "id", "ref>orders.id"), table("named", "id", "order_id"), **shape)
    assert (found["declared"], found["named"]) == (declared, named)
