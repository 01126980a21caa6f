"""A place in a database's change stream."""

import json
from dataclasses import dataclass
from typing import Self

from bson import Timestamp


@dataclass(frozen=True)
class Position:
    # The resume token's `_data`. Two of them compare as their places do.
    token: str
    # Every change up to this time lies before the token.
    time: Timestamp
    # Of the event that the token names, if it names one. A stream that left that event out could not resume from it.
    collection: str | None = None

    def __str__(self) -> str:
        return json.dumps([self.token, spell_time(self.time), self.collection])

    @classmethod
    def parse(cls, text: str) -> Self:
        token, time, collection = json.loads(text)
        return cls(token, parse_time(time), collection)


def spell_time(time: Timestamp) -> str:
    return f"{time.time}:{time.inc}"


def parse_time(text: str) -> Timestamp:
    seconds, count = text.split(":")
    return Timestamp(int(seconds), int(count))


def time_in(token: str) -> Timestamp:
    """A token begins with a type byte and its cluster time. Nothing else says how far a quiet stream has read."""
    return Timestamp(int(token[2:10], 16), int(token[10:18], 16))
