"""Evidence that two processes see one control store.

A stamp is the store's random id and a count that rises with every stamp. Another store has another id, and a copy of
this one, such as a file in a container image, lacks the stamps that were made since.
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


def new_stamp(store: ControlStore) -> str:
    with writing(store.engine, lock=_LOCK) as connection:
        last = _read(connection, "stamp") or {"id": uuid.uuid4().hex, "count": 0}
        stamp = {"id": last["id"], "count": last["count"] + 1}
        upsert(connection, tables.sensor_state, [_PLACE | {"name": "stamp", "value": stamp}])
    return f"{stamp['id']}/{stamp['count']}"


def has_made(store: ControlStore, stamp: str) -> bool:
    """Whether this store made the stamp. False for text that is not a stamp."""
    with reading(store.engine) as connection:
        last = _read(connection, "stamp")
    id, _, count = stamp.partition("/")
    return last is not None and id == last["id"] and count.isdecimal() and int(count) <= last["count"]


def store_id(store: ControlStore) -> str:
    with reading(store.engine) as connection:
        last = _read(connection, "stamp")
    return str(last["id"]) if last else store_of(new_stamp(store))


def store_of(stamp: str) -> str:
    return stamp.partition("/")[0]


def leave_mark(store: ControlStore, name: str, mark: str) -> bool:
    """Replaces the last mark of this name. Returns whether it was the same."""
    with writing(store.engine, lock=_LOCK) as connection:
        last = _read(connection, f"mark/{name}")
        upsert(connection, tables.sensor_state, [_PLACE | {"name": f"mark/{name}", "value": {"mark": mark}}])
    return bool(last == {"mark": mark})


def _read(connection: Connection, name: str) -> Any:
    return connection.scalar(select(tables.sensor_state.c.value).filter_by(**_PLACE, name=name))
