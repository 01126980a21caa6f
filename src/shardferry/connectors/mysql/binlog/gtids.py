"""Sets of transactions, in MySQL's form and in MariaDB's."""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterable
from typing import Self

# Where a transaction began (a server's UUID and tag, or a MariaDB domain), its number, and MariaDB's server id.
Gtid = tuple[str, int, int]
_Ranges = list[tuple[int, int]]


class GtidSet:
    """A MySQL GTID set: for each origin, sorted and disjoint ranges that include both ends. It may have gaps."""

    def __init__(self, ranges: dict[str, _Ranges] | None = None) -> None:
        self.ranges = {origin: spans for origin, spans in (ranges or {}).items() if spans}

    @classmethod
    def parse(cls, text: str) -> Self:
        ranges: dict[str, _Ranges] = {}
        for entry in filter(None, re.sub(r"\s", "", text.lower()).split(",")):
            uuid, *items = entry.split(":")
            origin = uuid
            for item in items:
                if item[0].isdigit():
                    first, _, last = item.partition("-")
                    ranges.setdefault(origin, []).append((int(first), int(last or first)))
                else:
                    origin = f"{uuid}:{item}"
        return cls({origin: _merged(spans) for origin, spans in ranges.items()})

    def __str__(self) -> str:
        return ",".join(
            ":".join([origin, *(f"{first}-{last}" if last > first else str(first) for first, last in spans)])
            for origin, spans in sorted(self.ranges.items())
        )

    def __contains__(self, gtid: Gtid) -> bool:
        spans, number = self.ranges.get(gtid[0]), gtid[1]
        if not spans or number > spans[-1][1]:
            return False
        index = bisect_right(spans, (number, spans[-1][1]))
        return index > 0 and spans[index - 1][1] >= number

    def add(self, gtid: Gtid) -> None:
        spans, number = self.ranges.setdefault(gtid[0], []), gtid[1]
        if spans and spans[-1][1] + 1 == number:
            spans[-1] = (spans[-1][0], number)
        else:
            spans[:] = _merged([*spans, (number, number)])

    def __or__(self, other: Self) -> Self:
        origins = {*self.ranges, *other.ranges}
        return type(self)({o: _merged([*self.ranges.get(o, ()), *other.ranges.get(o, ())]) for o in origins})

    def __sub__(self, other: Self) -> Self:
        return type(self)({o: _without(spans, other.ranges.get(o, [])) for o, spans in self.ranges.items()})

    def __and__(self, other: Self) -> Self:
        return self - (self - other)

    def covers(self, other: Self) -> bool:
        return not (other - self).ranges

    def without(self, gtids: Iterable[Gtid]) -> Self:
        holes = type(self)()
        for gtid in gtids:
            holes.add(gtid)
        return self - holes

    def last_beyond(self, other: Self) -> list[Gtid]:
        """The last transaction of each origin that has some which `other` lacks."""
        return [(origin, spans[-1][1], 0) for origin, spans in (self - other).ranges.items()]

    def encode(self) -> bytes:
        """As COM_BINLOG_DUMP_GTID takes it. Only a set with tags uses the newer form, which 8.0 cannot read."""
        tagged = any(":" in origin for origin in self.ranges)
        count = len(self.ranges)
        data = struct.pack("<Q", 1 << 56 | count << 8 | 1 if tagged else count)
        for origin, spans in sorted(self.ranges.items()):
            uuid, _, tag = origin.partition(":")
            data += bytes.fromhex(uuid.replace("-", "")) + (bytes([len(tag) << 1]) + tag.encode() if tagged else b"")
            data += struct.pack("<Q", len(spans)) + b"".join(struct.pack("<QQ", a, b + 1) for a, b in spans)
        return data


class DomainSet:
    """A MariaDB GTID position: the last transaction of each domain, which stands for all before it."""

    def __init__(self, last: dict[str, Gtid] | None = None) -> None:
        self.last = last or {}

    @classmethod
    def parse(cls, text: str) -> Self:
        entries = re.findall(r"(?:^|,)\s*(\d+)-(\d+)-(\d+)(?=,|$)", text)
        return cls({domain: (domain, int(number), int(server)) for domain, server, number in entries})

    def __str__(self) -> str:
        return ",".join(f"{domain}-{server}-{number}" for domain, number, server in sorted(self.last.values()))

    def __contains__(self, gtid: Gtid) -> bool:
        return gtid[0] in self.last and gtid[1] <= self.last[gtid[0]][1]

    def add(self, gtid: Gtid) -> None:
        self.last[gtid[0]] = gtid

    def __or__(self, other: Self) -> Self:
        return type(self)({gtid[0]: gtid for gtid in sorted([*self.last.values(), *other.last.values()])})

    def __and__(self, other: Self) -> Self:
        return type(self)({d: min(gtid, other.last[d]) for d, gtid in self.last.items() if d in other.last})

    def covers(self, other: Self) -> bool:
        return all(gtid in self for gtid in other.last.values())

    def without(self, gtids: Iterable[Gtid]) -> Self:
        """The set without these transactions, and so also without those that follow them in their domains."""
        last = self.last | {domain: (domain, number - 1, server) for domain, number, server in gtids}
        return type(self)({domain: gtid for domain, gtid in last.items() if gtid[1]})

    def last_beyond(self, other: Self) -> list[Gtid]:
        """The last transaction of each domain that has some which `other` lacks."""
        return [gtid for gtid in self.last.values() if gtid not in other]


def _merged(spans: _Ranges) -> _Ranges:
    merged: _Ranges = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


def _without(spans: _Ranges, holes: _Ranges) -> _Ranges:
    left = []
    for first, last in spans:
        for start, end in holes:
            if start > last:
                break
            if start > first:
                left.append((first, start - 1))
            first = max(first, end + 1)
        if first <= last:
            left.append((first, last))
    return left
