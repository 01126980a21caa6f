"""Evidence that two processes see one control store.

A receipt is the store's random id and a count that rises with every receipt. Another store has another id, and a copy
of this one, such as a file in a container image, lacks the receipts that were made since.
"""

import uuid
from typing import Any

from sqlalchemy import Connection, select

from shardferry.database import reading, upsert, writing
from shardferry.state import tables
from shardferry.state.store import ControlStore

# The key of the store's own rows, in the table that it shares with the sensor state. No workflow's name is empty.
_PLACE = {"workflow": "", "scope": "", "kind": "store"}
_LOCK = "/store"
_STORED_NAME = "stamp"


def new_receipt(store: ControlStore) -> str:
    with writing(store.engine, lock=_LOCK) as connection:
        last = _read(connection, _STORED_NAME) or {"id": uuid.uuid4().hex, "count": 0}
        receipt = {"id": last["id"], "count": last["count"] + 1}
        upsert(connection, tables.sensor_state, [_PLACE | {"name": _STORED_NAME, "value": receipt}])
    return f"{receipt['id']}/{receipt['count']}"


def has_made(store: ControlStore, receipt: str) -> bool:
    """Whether this store made the receipt. False for text that is not a receipt."""
    with reading(store.engine) as connection:
        last = _read(connection, _STORED_NAME)
    id, _, count = receipt.partition("/")
    return last is not None and id == last["id"] and count.isdecimal() and int(count) <= last["count"]


def store_id(store: ControlStore) -> str:
    with reading(store.engine) as connection:
        last = _read(connection, _STORED_NAME)
    return str(last["id"]) if last else store_of(new_receipt(store))


def store_of(receipt: str) -> str:
    return receipt.partition("/")[0]


def remember(store: ControlStore, name: str, text: str) -> bool:
    """Replaces the last text that was stored under this name. Returns whether it was the same."""
    with writing(store.engine, lock=_LOCK) as connection:
        last = _read(connection, f"mark/{name}")
        upsert(connection, tables.sensor_state, [_PLACE | {"name": f"mark/{name}", "value": {"mark": text}}])
    return bool(last == {"mark": text})


def _read(connection: Connection, name: str) -> Any:
    return connection.scalar(select(tables.sensor_state.c.value).filter_by(**_PLACE, name=name))
