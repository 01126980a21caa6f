"""Column types with the ways in which an application may spell their values, and an oracle for every vindex."""

from collections.abc import Callable
from typing import NamedTuple

from support.oracle import keyspace_id


class Kind(NamedTuple):
    """A sharding column's type, with the ways that an application may spell its values."""

    type: str
    # From a Random: spellings that `Routes` must take.
    natural: Callable
    # Spellings that the server takes, and `Routes` may refuse.
    doubtful: tuple = ()
    # The stored value as a client would write it, which is what vtgate hashes.
    text: str = "CAST(k AS BINARY)"
    # The vindexes for integers that can map all its values.
    integer_vindexes: tuple = ()


def _integer(kind, low, high):
    def natural(random):
        n = random.choice([random.randint(low, high), random.randint(max(low, -99), min(high, 99))])
        return [n, str(n), f"{n:+012}", f"{n}.0", low, high, 0]

    vindexes = ("hash",) if low else ("hash", "numeric", "reverse_bits")
    return Kind(kind, natural, (" 7", "1e1", "6.5"), "CAST(k + 0 AS BINARY)", vindexes)


def _decimal(kind, signs):
    def natural(random):
        sign, n, tenths = random.choice(signs), random.randint(0, 999), random.randint(0, 9)
        return [f"{sign}{n}.{tenths}", f"{sign}00{n}.{tenths}000", n, f"{sign}.{tenths}", f"{sign}0.0", f"{n}."]

    return Kind(kind, natural, ("1.005", "1e2"), "CAST(k + 0 AS BINARY)")


def _number(random):
    n = random.randint(1, 999)
    return [n, f"-{n}.250", f"0.{n:04}", f"{n}000"]


def _word(random, letters="abcXYZ019é"):
    return "".join(random.choices(letters, k=random.randint(1, 4)))


def _text(kind, letters="abcXYZ019é"):
    def natural(random):
        return [word := _word(random, letters), f"{word} ", f" {word}", random.randint(0, 999)]

    return Kind(kind, natural, ("é".encode(), "ab" + " " * 20), "CAST(CONVERT(k USING utf8mb4) AS BINARY)")


def _bytes(random):
    return [random.randbytes(random.randint(1, 4)), b"a\0", _word(random, "abc"), random.randint(0, 999)]


def _days(random):
    y, m, d = random.randint(1971, 2037), random.randint(1, 12), random.randint(1, 28)
    return [f"{y}-{m}-{d}", f"{y}-{m:02}-{d:02}"]


def _times(random):
    h, m, s = random.randint(0, 23), random.randint(0, 59), random.randint(0, 59)
    return [f"{h}:{m}:{s}", f"{h:02}:{m:02}", f"{h:02}:{m:02}:{s:02}.000"]


def _moments(random):
    return [*_days(random), *(f"{_days(random)[0]}{random.choice(' T')}{time}" for time in _times(random))]


def _instants(random):
    return [f"{_days(random)[1]} {_times(random)[2]}{zone}" for zone in ("+00:00", "-08:00", "+05:30")]


def _labels(kind, natural, doubtful):
    return Kind(kind, lambda _: natural, doubtful, "CAST(CONVERT(k USING utf8mb4) AS BINARY)")


_FLOATS = ("0", "1e20", "0.00001", "1234567", "0.1234567890123456789", "-0.1")
KINDS = [
    _integer("tinyint", -128, 127),
    _integer("bigint", -(2**63), 2**63 - 1),
    _integer("bigint unsigned", 0, 2**64 - 1),
    _integer("int(8) unsigned zerofill", 0, 2**32 - 1),
    _integer("bigint zerofill", 0, 2**64 - 1),
    _decimal("decimal(8,2)", ["", "-", "+"]),
    _decimal("decimal(8,2) zerofill", [""]),
    _integer("decimal(12,0) zerofill", 0, 10**12 - 1),
    Kind("float", _number, _FLOATS),
    Kind("double", _number, _FLOATS),
    Kind("float(8,2)", lambda _: [], (1, "1.5", "-0.1", "123456.7")),
    Kind("double(8,2)", lambda _: [], (1, "1.5", "-0.1"), "CAST(CAST(k AS DOUBLE) AS BINARY)"),
    Kind("double zerofill", lambda _: [], (*range(12), "1.5", "0.25"), "CAST(k + 0 AS BINARY)"),
    Kind("float(8,2) zerofill", lambda _: [], (*range(12), "1.5", "0.25"), "CAST(k + 0 AS BINARY)"),
    Kind("year", lambda r: [r.randint(1901, 2155), str(r.randint(1901, 2155)), 0, "0000"], (24, "0", "99")),
    Kind("bit(12)", lambda r: [r.randrange(4096), r.randbytes(1), b"\0\1", 0], ("5",)),
    Kind("bit(64)", lambda r: [r.randrange(2**64), r.randbytes(3)]),
    _labels("enum('b','2','1','zerofill','é','😀','😎')", ["b", "b ", "1", "2", 1, 2, 3, 4, "é", "😎"], ("B", "4", 6)),
    _labels("set('z','a','é') charset latin1", ["a", "a,z", "é,z,a", "z,z", 1, 2, 3, 6, 7], ("A,Z", "3")),
    Kind("date", lambda r: [*_days(r), f"{_days(r)[0]} 00:00:00"], (20240131, "24-1-31", "2024/01/31")),
    Kind("datetime", _moments, ("2024-01-31 10:00:00.6", "2024-01-31 10:00:00+02:00")),
    Kind("datetime(3)", lambda r: [*_moments(r), f"{_days(r)[0]} 1:2:3.5"], ("2024-01-31 10:00:00.0006",)),
    Kind("timestamp(2) null", _instants, ("2024-01-31 10:00:00",)),
    Kind("time(1)", lambda r: [*_times(r), "-0:0:0", "-0:0:0.5", "838:59:59", "-100:01"], (1234, "1 02:00:00")),
    _text("char(8)", "abcXYZé😀"),
    _text("char(8) charset latin1"),
    _text("char(8) charset utf16")._replace(doubtful=(b"\0a",)),
    _text("varchar(8)", "abcXYZé😀"),
    _text("varchar(8) charset sjis", "abc日本語")._replace(doubtful=()),
    _text("text charset utf8mb3"),
    Kind("binary(6)", _bytes),
    Kind("varbinary(6)", _bytes),
    Kind("blob", _bytes),
    Kind("json", lambda _: [], ('{"b":1,"a":2}', "1", '"x"'), "CAST(CONVERT(k USING utf8mb4) AS BINARY)"),
]


def rules_for(kind):
    """Every rule that can shard a table by the column `k` of this kind, alone or with its column `id`."""
    single = ["xxhash", "binary_md5", "binary", *kind.integer_vindexes]
    rules = [{"vindex": vindex, "column": "k"} for vindex in single]
    for vindex in single:
        params = {"column_vindex": [vindex, "hash"], "column_bytes": [1, 7]}
        rules.append({"vindex": "multicol", "columns": ["k", "id"], "params": params})
    params = {"column_vindex": ["null", "xxhash"], "column_bytes": [1, 7]}
    rules.append({"vindex": "multicol", "columns": ["id", "k"], "params": params})
    if "numeric" in kind.integer_vindexes:
        rules.append({"vindex": "region_experimental", "columns": ["k", "id"], "params": {"region_bytes": 1}})
    return rules


def id_of(rule, row):
    """`row` has the text of each column."""
    if rule["vindex"] == "multicol":
        parts = zip(rule["params"]["column_vindex"], rule["columns"], rule["params"]["column_bytes"])
        return b"".join(_id(vindex, row[column]).ljust(width, b"\0")[:width] for vindex, column, width in parts)
    if rule["vindex"] == "region_experimental":
        return bytes([int(row["k"]) % 256]) + _id("hash", row["id"])
    return _id(rule["vindex"], row["k"])


def _id(vindex, text):
    if vindex == "reverse_bits":
        return int(f"{int(text):064b}"[::-1], 2).to_bytes(8)
    return {"binary": text, "null": b"\0"}.get(vindex) or keyspace_id(vindex, text)


def holder(shards, id):
    bounds = {name: [bytes.fromhex(bound) for bound in name.split("-")] for name in shards}
    [name] = [name for name, (start, end) in bounds.items() if start <= id and (not end or id < end)]
    return name
