"""A workflow between two Layouts whose tables are already listed in its control store, so that it needs no server."""

from shardferry.model.schema import Column, ForeignKey, UniqueIndex
from shardferry.state import TableFacts
from support.configured import Configured


def _table(name, *columns, parent=None):
    keys = (ForeignKey("fk", (columns[0].name,), parent, ("id",)),) if parent else ()
    columns = (Column("id", "bigint", nullable=False), *columns)
    return TableFacts(name, columns, foreign_keys=keys, unique_indexes=(UniqueIndex(None, ("id",)),))


def shop(folder, old, new, *, null_shard=None, **workflow):
    """`notes` are children of `items`, and those of `orders`. `null_shard` is for the items on the target."""

    def keyspace(side, layout, **orphans):
        urls = {name: f"mysql://app@127.0.0.1:1/{side}{number}" for number, name in enumerate(layout.owns)}
        rules = {"orders": layout.rule("user_id"), "countries": "reference", "notes": {"parent": "items"}}
        return layout.keyspace(urls, rules | {"items": {"parent": "orders", **orphans}})

    orphans = {"null_shard": null_shard} if null_shard else {}
    return Configured(folder, keyspace("old", old), keyspace("new", new, **orphans), workflow)


def list_tables(configured, user_id="bigint"):
    tables = [
        _table("countries"),
        _table("orders", Column("user_id", user_id)),
        _table("items", Column("order_id", "bigint"), parent="orders"),
        _table("notes", Column("item_id", "bigint"), parent="items"),
    ]
    with configured.move() as move:
        move.store.save_facts(move.name, tables, ())
    return configured
