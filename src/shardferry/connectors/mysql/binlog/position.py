"""The saved place of a table in its source's history."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from shardferry.model.stored import from_stored, stored, to_stored


class Place(NamedTuple):
    """A point in one server's binlog. Places compare in log order."""

    number: int
    offset: int
    file: str

    @classmethod
    def at(cls, file: str, offset: int) -> "Place":
        return cls(int(file.rpartition(".")[2]), offset, file)


@stored("gtids server file offset blind_to_xa replicated")
@dataclass(frozen=True)
class Position:
    """The point in the binlog from which a table's catch-up goes on. Its `str` is the stored form."""

    # The transactions that have been applied. This alone is the truth, and holds on any replica.
    gtids: str
    # A shortcut: on the server with this UUID, `gtids` has every transaction before this file and offset. Asked by
    # GTID, a server reads its current file from the start, which can be a gigabyte.
    server: str = ""
    file: str = ""
    offset: int = 0
    # The account could not list prepared XA transactions when the copy began.
    blind_to_xa: bool = False
    # From a MariaDB that does not log replicated changes: its server id, and the last ones that it had applied.
    replicated: str = ""

    def __str__(self) -> str:
        return json.dumps({name: value for name, value in to_stored(self).items() if value or name != "replicated"})


@lru_cache(maxsize=64)
def parse_position(text: str) -> Position:
    return from_stored(Position, json.loads(text))
