"""Random tables of every column type and key shape, and random changes to them, from a seed."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import pymysql

# Lenient, so that the source comes to hold every odd value that a server can.
LENIENT = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'"
# A duplicate key, a NULL in a NOT NULL column, and a foreign key in the way.
REFUSALS = (1062, 1048, 1451, 1452, 1761, 1762)
_CHARACTERS = [*"aAbB zß\\'\"\t\n\r\0\x1a,%_?éÅ€Жשあ表ソ能功許한😀", "\\N", "NULL"]
_BYTES = [b"\0", b" ", b"\\", b"\t", b"\n", b"'", b"\xff", b"\xfb", b"\xfe", b"\xe0", b"\xf0\x9f", b"a", b"A", b"\\N"]
_SHAPES = ("POINT(1.5 -2)", "LINESTRING(0 0,9 10,92 39)", "POLYGON((0 0,4 0,4 4,0 0))", "MULTIPOINT(1 1,2 2)")
_DOCUMENTS = ("null", '""', "[]", '{"a": [1, 2.5, true], "é😀": "\\t\\\\\\""}', "18446744073709551615", "-0.0", "1.0")


@dataclass(frozen=True)
class Kind:
    """A column type, with a way to make random values of it."""

    type: str
    value: Callable[[Random], str]
    # What follows its name in an index; None if it cannot be in one.
    indexed: str | None = ""


def text_literal(text):
    return f"_utf8mb4 X'{text.encode().hex()}'"


def _among(*values):
    return lambda random: str(random.choice(values))


def _quoted(*values):
    return _among(*(f"'{value}'" for value in values))


def _between(low, high):
    edges = [low, high, 0, 1, max(low, -1), high - 1, high // 2, high // 2 + 1]
    return lambda random: str(random.choice([*edges, *(random.randint(low, high) for _ in range(6))]))


def _text(most):
    return lambda random: text_literal("".join(random.choices(_CHARACTERS, k=random.choice([0, 1, 1, 2, 3, most]))))


def _bytes(most):
    return lambda random: f"X'{b''.join(random.choices(_BYTES, k=random.choice([0, 1, 2, 3, most])))[:most].hex()}'"


def _decimal(digits, scale):
    def value(random):
        text = "".join(random.choices(random.choice(["0", "9", "09", "0123456789"]), k=digits))
        return f"{random.choice(['', '-'])}0{text[: digits - scale]}.{text[digits - scale :]}0"

    return value


def _real(*edges):
    edges = ("0e0", "-0e0", "0.1e0", "16777217e0", *edges)
    return lambda random: random.choice([*edges, *(f"{random.uniform(-999, 999)!r}e0" for _ in range(5))])


def _members(kind, count):
    return f"{kind}({','.join(repr(f'm{count - i}') for i in range(count))})"


def kinds(charsets, *, mariadb=False):
    found = []
    for name, bits in (("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)):
        found.append(Kind(name, _between(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)))
        found.append(Kind(f"{name} unsigned", _between(0, 2**bits - 1)))
    found += [Kind("int(8) zerofill", _between(0, 999)), Kind("decimal(6,2) zerofill", _decimal(6, 2))]
    found += [Kind(f"decimal({d},{s})", _decimal(d, s)) for d, s in ((1, 0), (5, 5), (18, 9), (20, 3), (65, 30))]
    found += [Kind(f"bit({bits})", _between(0, 2**bits - 1)) for bits in (1, 7, 8, 13, 64)]
    found += [
        Kind("float", _real("3.4028234e38", "-1.17549435e-38", "1e-45", "1.0000001e0")),
        Kind("double", _real("1.7976931348623157e308", "5e-324", "-2.2250738585072014e-308")),
        Kind("float(12,2)", _real()),
        Kind("double(20,5)", _real()),
        Kind("year", _among(0, 1901, 1999, 2000, 2069, 2155)),
        Kind("date", _quoted("0000-00-00", "2020-00-00", "2021-02-31", "0001-01-01", "2024-02-29", "9999-12-31")),
    ]
    for scale in (0, 1, 4, 6):
        times = ("-838:59:59", "838:59:59", "00:00:00", "-00:00:00.51", "-00:00:01.000001", "24:00:00", "100:00:00.25")
        moments = ("0000-00-00 00:00:00", "1970-01-01 00:00:01", "2021-03-28 02:30:00.123456", "2038-01-19 03:14:07")
        odd = ("2021-02-31 01:02:03.04", "2020-00-00 00:00:00", "9999-12-31 23:59:59", "0001-01-01 00:00:00.1")
        found += [Kind(f"time({scale})", _quoted(*times)), Kind(f"timestamp({scale})", _quoted(*moments))]
        found.append(Kind(f"datetime({scale})", _quoted(*moments, *odd)))
    found += [
        Kind("enum('z','a','','2','1','it''s','a\\\\b')", _between(0, 7)),
        Kind("enum('😀','😁','?','é') CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", _between(0, 4)),
        Kind("enum('é','a') CHARACTER SET utf16", _between(1, 2)),
        Kind(_members("enum", 300), _between(0, 300)),
        Kind("set('3','1','😀','😁') CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", _between(0, 15)),
        Kind(_members("set", 33), _between(0, 2**33 - 1)),
        Kind(_members("set", 64), _between(0, 2**64 - 1)),
        Kind("binary(4)", _bytes(4)),
        Kind("binary(255)", _bytes(255)),
        Kind("varbinary(6)", _bytes(6)),
        Kind("varbinary(300)", _bytes(300), "(3)"),
        Kind("char(100)", _text(100)),
        Kind("varchar(100) COLLATE utf8mb4_bin", _text(100)),
        Kind("varchar(300)", _text(300), "(2)"),
        Kind("json", lambda random: f"CONCAT({text_literal(random.choice(_DOCUMENTS))})", None),
        Kind("geometry", lambda random: f"ST_GeomFromText('{random.choice(_SHAPES)}')", None),
    ]
    for size, most in (("tiny", 60), ("", 300), ("medium", 70_000), ("long", 300)):
        indexable = size != "medium"
        found.append(Kind(f"{size}blob", _bytes(most), "(5)" if indexable else None))
        found.append(Kind(f"{size}text", _text(most), "(5)" if indexable else None))
    for index, charset in enumerate(charsets):
        found.append(Kind(f"{'var' * (index % 2)}char(8) CHARACTER SET {charset}", _in_charset(charset)))
    if mariadb:
        found += [
            Kind("uuid", lambda random: f"'{random.choice(_UUIDS)}'"),
            Kind("inet6", _quoted("::", "::1", "2001:db8::", "::ffff:1.2.3.4", "fe80::20:0", "2020:2020::2020")),
            Kind("inet4", _quoted("0.0.0.0", "10.0.0.0", "255.255.255.255", "1.2.32.32")),
        ]
    return found


_UUIDS = (
    *("00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"),
    *("123e4567-e89b-12d3-a456-426614174000", "00000000-0000-4000-8000-0123456789ab"),
    *("018f3c1e-7a2b-7c3d-9e4f-5a6b7c8d0000", "f47ac10b-58cc-4372-a567-0e02b2c3d479"),
    "01020304-0506-0708-090a-0b0c0d0e0f10",
)


def _in_charset(charset):
    text = _text(8)
    return lambda random: f"CONVERT({text(random)} USING {charset})"


def charsets_of(*servers):
    """The character sets that all of these servers have."""
    found = []
    for server in servers:
        with server.connect() as connection, connection.cursor() as cursor:
            cursor.execute("SHOW CHARACTER SET")
            found.append({row[0] for row in cursor.fetchall()})
    return sorted(set.intersection(*found))


def attempt(database, statement):
    """Random changes break constraints now and then, which changes nothing."""
    try:
        database.run(statement)
    except pymysql.MySQLError as error:
        if error.args[0] not in REFUSALS:
            raise


class RandomTable:
    """Its key starts with `first`. The column `n` numbers its rows, so that changes can find them."""

    def __init__(self, random, name, first, every_kind):
        self.random, self.name, self._rows = random, name, 0
        short = [kind for kind in every_kind if kind.indexed is not None]
        key = [first] if first.indexed is not None else []
        key += random.sample(short, random.choice([0, 0, 1, 2]) if key else 1)
        others = [first, *random.sample(every_kind, 4)]
        self.columns = {f"k{i}": kind for i, kind in enumerate(key)} | {f"c{i}": kind for i, kind in enumerate(others)}
        lines = [f"{name} {kind.type} {'NOT ' * (name[0] == 'k')}NULL" for name, kind in self.columns.items()]
        lines[-1] += random.choice(["", " INVISIBLE"])
        lines += ["n int", f"g bigint AS (n * 2) {random.choice(['STORED', 'VIRTUAL'])}"]
        random.shuffle(lines)
        terms = ", ".join(f"k{i}{kind.indexed}{random.choice(['', '', ' DESC'])}" for i, kind in enumerate(key))
        lines += [f"{random.choice(['PRIMARY', 'PRIMARY', 'UNIQUE'])} KEY ({terms})"]
        self.create = f"CREATE TABLE {name} ({', '.join(lines)})"

    def insert(self, count):
        rows = []
        for _ in range(count):
            self._rows += 1
            rows.append(f"({self._rows}, {', '.join(map(self._value, self.columns))})")
        return f"INSERT IGNORE INTO {self.name} (n, {', '.join(self.columns)}) VALUES {', '.join(rows)}"

    def change(self):
        action, where = self.random.random(), f"WHERE n % 5 = {self.random.randrange(5)}"
        if action < 0.3:
            return self.insert(3)
        if action < 0.45:
            return f"DELETE FROM {self.name} {where} LIMIT 2"
        column = self.random.choice([*self.columns])
        return f"UPDATE IGNORE {self.name} SET {column} = {self._value(column)} {where}"

    def _value(self, column):
        return "NULL" if column[0] == "c" and self.random.random() < 0.15 else self.columns[column].value(self.random)


def check_every_type(c, seed, *, charsets=None):
    """Copies a table keyed by each type, a few rows at a time, changes them all, and compares bytes."""
    random = Random(seed)
    servers = c.source.server, c.target.server
    every_kind = kinds(charsets or charsets_of(*servers), mariadb=all(server.is_mariadb for server in servers))
    tables = [RandomTable(random, f"t{i}", kind, every_kind) for i, kind in enumerate(every_kind)]
    c.source.run(LENIENT, *(statement for table in tables for statement in (table.create, table.insert(12))))
    c.workflow["spans"] = [{"chunk_bytes": 150}]
    c.sync()
    c.assert_equal()
    del c.workflow["spans"]
    first_copies = copies(c)
    for image in ("FULL", "MINIMAL", "NOBLOB"):
        c.source.run(f"SET binlog_row_image = {image}", *(table.change() for table in tables for _ in range(5)))
        c.sync()
        c.assert_equal()
    # A new copy would have hidden a key that was misread.
    assert copies(c) == first_copies


def copies(c):
    return {name: [stream.status.copy_began_at for stream in view.streams] for name, view in c.views().items()}
