"""The units of work: a stream joins two shards, a flow is one table on one stream, and a scope selects flows."""

import math
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Stream:
    """A source shard and a target shard, by name."""

    source: str
    target: str

    @property
    def key(self) -> str:
        return f"{self.source}_to_{self.target}"

    def reversed(self) -> "Stream":
        return Stream(self.target, self.source)


@dataclass(frozen=True)
class Flow:
    """One table on one stream, with all that decides its next action besides its checkpoint."""

    table: str
    stream: Stream
    # Its filters' and sharding's fingerprint, and the user's latest request for a new copy.
    version: tuple[str, int]
    # Each of these three holds the flow, and is the reason to show: an error, a pause, or a switch of its shards.
    blocked: str | None = None
    paused: str | None = None
    switched: str | None = None
    # Whether the target table still lacks the indexes and constraints that were deferred during the copy.
    lacks_indexes: bool = False
    # When a long copy must next apply the source's changes, so as not to fall out of the source's log.
    catch_up_due: float = math.inf


@dataclass(frozen=True)
class Scope:
    """The part of a workflow that a run works on. None stands for all tables, or all streams."""

    tables: Collection[str] | None = None
    streams: Collection[Stream] | None = None

    def __post_init__(self) -> None:
        # Sets, since membership is tested for each flow, and there can be a million.
        for name in ("tables", "streams"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, frozenset(given))

    def has_table(self, table: str) -> bool:
        return self.tables is None or table in self.tables

    def has_stream(self, stream: Stream) -> bool:
        return self.streams is None or stream in self.streams


EVERYTHING = Scope()
