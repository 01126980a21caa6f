"""Each kind of MySQL expression gets a type that holds its values, and `verify` compares them."""

import datetime
import json
from contextlib import closing
from decimal import Decimal

import pyarrow as pa
import pytest
from pymysql.constants import FIELD_TYPE

from support.cluster import Cluster
from support.lake import LakeCluster
from support.mariadb import find_mariadbd
from support.readers import with_deltalake
from support.servers import MySQLServer
from support.verifying import found, run_verify

# Each column's type, and the values of two rows. A third row is all NULL.
COLUMNS = {
    "tiny": ("TINYINT", "-128", "127"),
    "u": ("INT UNSIGNED", "0", "4294967295"),
    "big": ("BIGINT UNSIGNED", "1", "18446744073709551615"),
    "z": ("INT(6) ZEROFILL", "42", "1234567"),
    "zd": ("DECIMAL(6,2) ZEROFILL", "1.5", "9999.99"),
    "price": ("DECIMAL(10,2)", "-99999999.99", "1.5"),
    "wide": ("DECIMAL(50,10)", "-1.5", "9" * 40),
    "f": ("FLOAT", "0.1", "-3.4e38"),
    "d": ("DOUBLE", "0.30000000000000004", "-1.2345678901234567e-300"),
    "day": ("DATE", "'1066-10-14'", "'9999-12-30'"),
    "at": ("DATETIME(3)", "'2024-02-29 23:59:59.120'", "'1000-01-01'"),
    "ts": ("TIMESTAMP(2) NULL", "'2001-02-03 04:05:06.70'", "'1970-01-01 00:00:01'"),
    "span": ("TIME(1)", "'-838:59:58.5'", "'01:02:03'"),
    "y": ("YEAR", "0", "2155"),
    "email": ("VARCHAR(100)", "'Ann😀@example.com'", "REPEAT('😀', 100)"),
    "latin": ("CHAR(4) CHARACTER SET latin1", "'é€'", "'ÿÿÿÿ'"),
    "utf16": ("VARCHAR(4) CHARACTER SET utf16", "'é😀'", "''"),
    "body": ("TEXT", "'a'", "REPEAT('é', 32767)"),
    "raw": ("VARBINARY(4)", "X'00ff80'", "''"),
    "data": ("BLOB", "X'ff'", "REPEAT(X'fe', 65535)"),
    "e": ("ENUM('b', 'é')", "'é'", "'b'"),
    "s": ("SET('x', 'y')", "'x,y'", "''"),
    "bits": ("BIT(9)", "257", "0"),
    "bits64": ("BIT(64)", "18446744073709551615", "49"),
    "doc": ("JSON", """'{"a": [1, 2.5], "n": "é"}'""", "'[]'"),
    "spot": ("POINT", "POINT(1, 2)", "POINT(-0.5, 1e300)"),
}
TEXT, BYTES, INTEGER, DOUBLE = pa.string(), pa.binary(), pa.int64(), pa.float64()
UNSIGNED, MOMENT, INSTANT = pa.decimal128(20, 0), pa.timestamp("us"), pa.timestamp("us", "UTC")
# By expression: the start of its type on a MySQL target, and its type in a lake. None where the servers differ.
TYPES = {
    "CAST(id AS SIGNED)": ("bigint", INTEGER),
    "CAST(big AS SIGNED)": ("bigint", INTEGER),
    "CAST(tiny AS UNSIGNED)": ("bigint", UNSIGNED),
    "-tiny": ("bigint", INTEGER),
    "u + 1": ("bigint", INTEGER),
    "u * u": ("bigint", UNSIGNED),
    "big DIV 1": ("bigint", UNSIGNED),
    "~tiny": ("bigint", UNSIGNED),
    "CRC32(email)": ("bigint", INTEGER),
    "id % 2 = 0": ("bigint", INTEGER),
    "email LIKE '%s%' -- %s, and ); in a comment": ("bigint", INTEGER),
    "YEAR(day)": ("bigint", INTEGER),
    "COALESCE(y)": ("bigint", INTEGER),
    "COALESCE(z)": ("bigint", INTEGER),
    "COALESCE(zd)": ("decimal(6,2)", pa.decimal128(6, 2)),
    "IF(id = 1, tiny, big)": ("decimal", None),
    "price / 3": ("decimal(14,6)", pa.decimal128(14, 6)),
    "price / 0.001": ("decimal", None),
    "price * price": ("decimal(20,4)", pa.decimal128(20, 4)),
    "big / 7": ("decimal", None),
    "-zd": ("decimal", None),
    "ROUND(price, 1)": ("decimal", None),
    "IF(id = 1, 1.5, 2.25)": ("decimal(3,2)", pa.decimal128(3, 2)),
    "IFNULL(price, 0)": ("decimal(10,2)", pa.decimal128(10, 2)),
    "UNIX_TIMESTAMP(ts)": ("decimal", None),
    "wide * 2": ("decimal(51,10)", TEXT),
    "f * 2": ("double", DOUBLE),
    "COALESCE(f)": ("double", DOUBLE),
    "ROUND(d, 2)": ("double", DOUBLE),
    "d / 3": ("double", DOUBLE),
    "day + INTERVAL 1 DAY": ("date", pa.date32()),
    "DATE(at)": ("date", pa.date32()),
    "at + INTERVAL 1 MICROSECOND": ("datetime(6)", MOMENT),
    "IF(id = 1, day, at)": ("datetime(3)", MOMENT),
    "CAST(at AS DATETIME)": ("datetime", MOMENT),
    "COALESCE(ts)": ("timestamp(2)", INSTANT),
    "TIME(at)": ("time(3)", INTEGER),
    "IFNULL(span, TIME'00:00:01')": ("time(1)", INTEGER),
    "SHA2(email, 256)": ("varchar(128)", TEXT),
    "CONCAT(email, '%')": ("varchar(202)", TEXT),
    "DATE_FORMAT(at, '%Y-%m')": ("varchar", TEXT),
    "CONCAT(d)": ("varchar", TEXT),
    "'id'": ("varchar(4)", TEXT),
    "_binary'id'": ("varbinary(4)", BYTES),
    "''": ("varchar(1)", TEXT),
    "CAST(NULL AS CHAR(3))": ("varchar(6)", TEXT),
    "UPPER(latin)": ("varchar(8)", TEXT),
    "REVERSE(utf16)": ("varchar(8)", TEXT),
    "email COLLATE utf8mb4_bin": ("varchar(200)", TEXT),
    "REPEAT(email, 20)": ("text", TEXT),
    "CONCAT(body, body)": ("mediumtext", TEXT),
    "REPEAT('ab', id)": ("longtext", TEXT),
    "UNHEX(MD5(email))": ("varbinary", BYTES),
    "CONCAT(raw, X'00')": ("varbinary(10)", BYTES),
    "CONCAT(data, data)": ("mediumblob", BYTES),
    "COALESCE(e)": ("varchar", TEXT),
    "IF(id > 0, s, NULL)": ("varchar", TEXT),
    "IF(id > 0, bits, NULL)": ("bigint", INTEGER),
    "COALESCE(bits64)": ("bigint", UNSIGNED),
    "JSON_EXTRACT(doc, '$.a')": (None, TEXT),
    "JSON_UNQUOTE(JSON_EXTRACT(doc, '$.n'))": ("longtext", TEXT),
    "JSON_OBJECT('price', price, 'day', day, 'd', d)": (None, TEXT),
    "POINT(id, d)": ("geometry", BYTES),
    # A column's bare name keeps its type.
    "z": ("int(6) unsigned zerofill", INTEGER),
    "`zd`": ("decimal(6,2) unsigned zerofill", pa.decimal128(6, 2)),
    "big": ("bigint", UNSIGNED),
    "(f)": ("float", pa.float32()),
    "y": ("year", pa.int16()),
    "ts": ("timestamp(2)", INSTANT),
    "t.LATIN": ("char(4)", TEXT),
    "e": ("enum", TEXT),
    "s": ("set", TEXT),
    "bits": ("bit(9)", INTEGER),
    "doc": (None, TEXT),
    "spot": ("point", BYTES),
}
NAMES = {f"c{number}": sql for number, sql in enumerate(TYPES)}
# The driver gives a BIT as bytes, a FLOAT or a rounded DOUBLE as it is printed, and a computed ENUM only in ASCII.
CASTS = {FIELD_TYPE.BIT: "UNSIGNED", FIELD_TYPE.FLOAT: "DOUBLE", FIELD_TYPE.DOUBLE: "DOUBLE", FIELD_TYPE.ENUM: "CHAR"}
UTC = "SET time_zone = '+00:00'"


@pytest.fixture(scope="module", params=["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def server(request, tmp_path_factory):
    if request.param == "mysql":
        yield request.getfixturevalue("mysql")
        return
    with MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as mariadb:
        yield mariadb


def insert(c, first_id):
    rows = [[values[1] for values in COLUMNS.values()], [values[2] for values in COLUMNS.values()]]
    rows.append(["NULL"] * len(COLUMNS))
    listed = ", ".join(f"({first_id + number}, {', '.join(row)})" for number, row in enumerate(rows))
    c.source.run(UTC, f"INSERT INTO t VALUES {listed}")


def copy_and_stream(c):
    columns = ", ".join(f"{name} {kind}" for name, (kind, *_) in COLUMNS.items())
    c.source.run(f"CREATE TABLE t (id INT PRIMARY KEY, {columns})")
    c.workflow.update(computed_columns={"t": NAMES}, exclude_columns={"t": [*COLUMNS]})
    insert(c, 1)
    c.sync()
    insert(c, 4)
    c.sync()


def selected(database, sql):
    """The values in the order of ids."""
    with closing(database.connect()) as connection, connection.cursor() as cursor:
        cursor.execute(UTC)
        cursor.execute(f"SELECT {sql}\n FROM t LIMIT 0")
        cast = CASTS.get(cursor.description[0][1])
        cursor.execute(
            f"SELECT CAST({sql}\n AS {cast}) FROM t ORDER BY id" if cast else f"SELECT {sql}\n FROM t ORDER BY t.id"
        )
        return [value for (value,) in cursor]


def in_lake(value, kind):
    if isinstance(value, datetime.timedelta):
        return value // datetime.timedelta(microseconds=1)
    if isinstance(value, Decimal) and kind == TEXT:
        return format(value, "f")
    return value.replace(tzinfo=datetime.UTC) if value and kind == INSTANT else value


def assert_verify_repairs(c):
    """Changes to the inputs that the stream never hears of show in the computed columns alone."""
    assert found(run_verify(c, passes=True)) == []
    before = {name: selected(c.source, sql)[0] for name, sql in NAMES.items()}
    changes = ", ".join(f"{name} = {other}" for name, (_, _, other) in COLUMNS.items())
    c.source.run("SET sql_log_bin = 0", f"UPDATE t SET {changes} WHERE id = 1", "SET sql_log_bin = 1")
    changed = [name for name, sql in NAMES.items() if selected(c.source, sql)[0] != before[name]]
    assert found(run_verify(c, repair=True, passes=True)) == [("changed", "1", *changed)]
    assert found(run_verify(c, passes=True)) == []


def assert_lake_equal(c):
    rows, wrong = with_deltalake(f"{c.lake}/t"), {}
    for name, sql in NAMES.items():
        kind = {pa.string_view(): TEXT, pa.binary_view(): BYTES}.get(rows[name].type, rows[name].type)
        values = [value for _, value in sorted(zip(rows["id"].to_pylist(), rows[name].to_pylist()))]
        expected = [in_lake(value, kind) for value in selected(c.source, sql)]
        if values != expected or TYPES[sql][1] not in (kind, None):
            wrong[sql] = kind, str(values)[:200], str(expected)[:200]
    assert not wrong, json.dumps(wrong, default=str, indent=1)


@pytest.mark.slow
def test_into_a_lake(server, tmp_path):
    with closing(LakeCluster(tmp_path, server)) as c:
        copy_and_stream(c)
        assert_lake_equal(c)
        assert_verify_repairs(c)
        assert_lake_equal(c)


@pytest.mark.slow
def test_into_mysql(server, tmp_path):
    with closing(Cluster(tmp_path, server)) as c:
        copy_and_stream(c)
        kinds, wrong = c.target.columns("t"), {}
        for name, sql in NAMES.items():
            if selected(c.target, name) != selected(c.source, sql) or not kinds[name].startswith(TYPES[sql][0] or ""):
                wrong[sql] = kinds[name], str(selected(c.target, name))[:200], str(selected(c.source, sql))[:200]
        assert not wrong, json.dumps(wrong, default=str, indent=1)
        assert_verify_repairs(c)
        hashed = next(name for name, sql in NAMES.items() if sql.startswith("SHA2"))
        c.target.run(f"UPDATE t SET {hashed} = UPPER({hashed}) WHERE id = 2")
        assert found(run_verify(c, repair=True, passes=True)) == [("changed", "2", hashed)]
        assert selected(c.target, hashed) == selected(c.source, NAMES[hashed])
