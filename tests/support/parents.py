"""Two orders and their items, which only the orders' owners place."""

from shardferry.planning.span_settings import set_spans, unset_spans
from shardferry.sharding import KeyRange
from support.buckets import ONE, counted, sharded

MOD_2, MOD_3 = counted("mod", 2), counted("mod", 3)
ORDERS = "CREATE TABLE orders (id INT PRIMARY KEY, owner INT, note INT)"
ITEMS = "CREATE TABLE items (id INT PRIMARY KEY, order_id INT, n INT, KEY (order_id))"
NOTES = "CREATE TABLE notes (id INT PRIMARY KEY, item_id INT, KEY (item_id))"
BY_ORDER = {"parent": "orders", "join": {"order_id": "id"}}
BY_ITEM = {"parent": "items", "join": {"item_id": "id"}}


def ids(databases, table="items"):
    return [[id for (id,) in database.run(f"SELECT id FROM {table} ORDER BY id")] for database in databases.values()]


def shop(cluster, *tables, old=ONE, new=MOD_2, rules=None, **options):
    """Order 1 belongs to owner 0 and has the items 11 and 12. Order 2 belongs to owner 1, and has item 21."""
    c = sharded(cluster, old, new, "owner", {"items": BY_ORDER, **(rules or {})}, **options)
    c.each_source(*(tables or (ORDERS, ITEMS)))
    for owner, order, items in ((0, 1, "(11, 1, 0), (12, 1, 0)"), (1, 2, "(21, 2, 0)")):
        c.source_of(owner).run(f"INSERT INTO orders VALUES ({order}, {owner}, 0)", f"INSERT INTO items VALUES {items}")
    return c


def pause(c, table, *, paused=True):
    with c.move() as move:
        set_spans(move, table, KeyRange(), {"paused": True}) if paused else unset_spans(move, table, KeyRange(), None)
