"""Read a collection by pages in the order of `_id`, or by `_id`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bson import Timestamp

from shardferry.connectors.mongodb.documents import id_of, key_in
from shardferry.connectors.mongodb.filters import Query
from shardferry.connectors.mongodb.server import Server

_BY_ID = {"_id": 1}
# A command is one document, of at most 16 MB.
_MAX_IDS, _MAX_ID_BYTES = 5000, 2 << 20


@dataclass(frozen=True)
class Reader:
    """The queries on one collection, at one cluster time. Every document that it returns matches `queries`."""

    server: Server
    collection: str
    time: Timestamp | None
    queries: Sequence[Query]
    only_ids: bool = False
    # A clustered collection is asked for one id at a time: given a list, it scans from the least to the greatest.
    is_clustered: bool = False

    def page_end(self, after: str | None, up_to: str | None, limit: int) -> str | None:
        """The last of the next `limit` ids, if there are so many.

        Filters play no part, or a selective one could scan for hours without a commit.
        """
        last = [*self._find(_between(after, up_to), skip=limit - 1, limit=1, projection=_BY_ID)]
        return key_in(last[0]).decode() if last else None

    def between(self, after: str | None, up_to: str | None) -> Iterator[bytes]:
        return self._find([*_between(after, up_to), *self.queries])

    def with_keys(self, keys: Sequence[bytes]) -> Iterator[bytes]:
        batch, size = [], 0
        for count, key in enumerate(keys, 1):
            batch.append(id_of(key))
            size += len(key)
            if count == len(keys) or self.is_clustered or len(batch) == _MAX_IDS or size > _MAX_ID_BYTES:
                yield from self._find([{"_id": {"$in": batch}}, *self.queries])
                batch, size = [], 0

    def _find(self, queries: Sequence[Query], **more: Any) -> Iterator[bytes]:
        more = ({"projection": _BY_ID} if self.only_ids else {}) | more
        query = {"$and": queries} if queries else {}
        return self.server.find(self.collection, self.time, filter=query, sort=_BY_ID, hint=_BY_ID, **more)


def _between(after: str | None, up_to: str | None) -> list[Query]:
    """A plain `$gt` passes only ids of its operand's type. That of `$expr` has the index's order, across types."""
    bounds = {"$gt": after, "$lte": up_to}
    return [{"$expr": {sign: ["$_id", {"$literal": id_of(key)}]}} for sign, key in bounds.items() if key is not None]
