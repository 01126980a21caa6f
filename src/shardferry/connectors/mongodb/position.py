"""A place in a database's change stream."""

import json
from dataclasses import dataclass
from typing import Any, Self

from bson import Timestamp
from pymongo.change_stream import ChangeStream


@dataclass(frozen=True)
class Position:
    """A resume token, with the cluster time that it has reached."""

    # The resume token's `_data`. Two of them compare as their places do.
    token: str
    # Every change up to this time lies before the token.
    time: Timestamp
    # The collection of the token's event, if it has one. A stream can resume only if its filter includes that event.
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


def just_after(time: Timestamp) -> Timestamp:
    return Timestamp(time.time, time.inc + 1)


def just_before(time: Timestamp) -> Timestamp:
    return Timestamp(time.time, max(0, time.inc - 1))


def time_in(token: str) -> Timestamp:
    """A token begins with a type byte and its cluster time. Nothing else says how far a quiet stream has read."""
    return Timestamp(int(token[2:10], 16), int(token[10:18], 16))


def token_of(stream: ChangeStream[Any]) -> str:
    assert stream.resume_token is not None, "an empty batch ends with a token"
    return str(stream.resume_token["_data"])
