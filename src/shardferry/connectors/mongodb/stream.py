"""Learn from the change stream which documents changed. It shows only what a majority has, so nothing rolls back."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bson import Timestamp

from shardferry.connectors.mongodb.documents import key_of
from shardferry.connectors.mongodb.position import Position, just_after, just_before, time_in, token_of
from shardferry.connectors.mongodb.server import OPLOG_TOO_SHORT, Server
from shardferry.connectors.source import Changes, GapError, Request, TableChanges
from shardferry.errors import ServerError, TransientError
from shardferry.model.schema import rows_of

_WRITES = ("insert", "update", "replace", "delete")
_GAPS = {
    OPLOG_TOO_SHORT: "the source's oplog no longer reaches back to changes that this collection needs",
    280: "the source's oplog lacks the last change that was copied: it is another server, or was restored",
}
AWAIT_MILLISECONDS = 20
# Between shards, a stream moves on only when the idlest one writes its no-op, every ten seconds.
STALL_SECONDS = 120.0


def first_position(server: Server, collection: str, now: Timestamp) -> Position:
    server.await_majority(collection, now)
    with server.watch([{"$match": {"operationType": "none"}}], start_at_operation_time=just_after(now)) as stream:
        return Position(token_of(stream), now)


@dataclass
class _ChangedKeys:
    """The changed keys of one collection, as collected so far."""

    request: Request
    start: Position
    keys: dict[bytes, None] = field(default_factory=dict)
    is_replaced: bool = False


def read_changes(server: Server, requests: Sequence[Request], goal: Timestamp) -> Changes:
    """Up to `goal`, and no further. One stream serves all the requests, from the earliest position."""
    collected = [_ChangedKeys(request, Position.parse(request.position)) for request in requests]
    if all(found.start.time >= goal for found in collected):
        return Changes([TableChanges(request.position) for request in requests], reached_present=True)
    start = min((found.start for found in collected), key=lambda position: position.token)
    server.await_majority(requests[0].table.name, goal)
    try:
        end = _read(server, collected, start, goal)
    except ServerError as error:
        if error.code not in _GAPS:
            raise
        remedy = "Run `shardferry tables resnapshot` for it, or set `on_gap: recopy`. Keep a longer oplog."
        gaps = [GapError(_GAPS[error.code], remedy=remedy) if t.start.token == start.token else None for t in collected]
        return Changes([TableChanges(r.position, error=gap) for r, gap in zip(requests, gaps)], reached_present=False)
    return Changes([_changes(found, end) for found in collected], reached_present=end.time >= goal)


def _read(server: Server, collected: Sequence[_ChangedKeys], start: Position, goal: Timestamp) -> Position:
    by_name: dict[str, list[_ChangedKeys]] = {}
    for found in collected:
        by_name.setdefault(found.request.table.name, []).append(found)
    pipeline = _pipeline({*by_name, start.collection} - {None})
    at, is_full, moved_at = start, False, time.monotonic()
    with server.watch(pipeline, resume_after={"_data": start.token}, max_await_time_ms=AWAIT_MILLISECONDS) as stream:
        while True:
            event = stream.try_next()
            if event is None:
                if (token := token_of(stream)) != at.token:
                    at, moved_at = replace(at, token=token, collection=None), time.monotonic()
                if has_given_all(server, at.token, goal):
                    return replace(at, time=goal)
                if not stream.alive or time.monotonic() - moved_at > STALL_SECONDS:
                    raise TransientError(f"the change stream of {server.endpoint} has stopped short of the present")
                continue
            if event["clusterTime"] > goal:
                return replace(at, time=goal)
            # A full batch ends only when the time changes, since all events of a transaction have the same time.
            if is_full and event["clusterTime"] > time_in(at.token):
                return replace(at, time=max(start.time, just_before(event["clusterTime"])))
            at, moved_at = replace(at, token=event["_id"]["_data"], collection=event["ns"]["coll"]), time.monotonic()
            for found in (t for name in _collections(server, event) for t in by_name.get(name, ())):
                if at.token <= found.start.token:
                    continue
                if event["operationType"] not in _WRITES:
                    found.is_replaced = True
                    return start
                found.keys[key_of(event["documentKey"]["_id"])] = None
                is_full |= len(found.keys) >= found.request.limit


def has_given_all(server: Server, token: str, until: Timestamp) -> bool:
    """Whether an empty batch's token shows that no event up to `until` is left.

    A router's token can stand at a time at which another shard still has an event, so it must be past that time.
    """
    return time_in(token) > until or (time_in(token) == until and not server.primary.client.is_mongos)


def _pipeline(names: Collection[str | None]) -> list[dict[str, Any]]:
    """Keys only: an event with its document could pass the 16 MB that one may have."""
    ours = [{side: {"$in": [*names]}} for side in ("ns.coll", "to.coll")]
    kept = ("operationType", "clusterTime", "ns", "to", "documentKey")
    return [{"$match": {"$or": ours}}, {"$project": dict.fromkeys(kept, 1)}]


def _collections(server: Server, event: Mapping[str, Any]) -> list[str]:
    """A rename concerns both of its names."""
    sides = (event[side] for side in ("ns", "to") if side in event)
    return [side["coll"] for side in sides if side["db"] == server.endpoint.database]


def _changes(found: _ChangedKeys, end: Position) -> TableChanges:
    further = max(found.start, end, key=lambda position: position.token)
    position = replace(further, time=max(found.start.time, end.time))
    changes = TableChanges(str(position), changed=bool(found.keys), altered=found.is_replaced)
    changes.keys.append(rows_of(found.request.table.key, [(key,) for key in found.keys]))
    return changes
