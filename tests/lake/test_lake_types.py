import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardferry
from shardferry.errors import ConfigError
from support.lake import soak_with_vectors
from support.writers import fill_orders

# MySQL's type, the lake's, and two literals.
TYPES = [
    ("TINYINT", pa.int8(), "-128", "127"),
    ("TINYINT UNSIGNED", pa.int16(), "0", "255"),
    ("SMALLINT", pa.int16(), "-32768", "32767"),
    ("SMALLINT UNSIGNED", pa.int32(), "0", "65535"),
    ("MEDIUMINT UNSIGNED", pa.int32(), "0", "16777215"),
    ("INT(8) UNSIGNED ZEROFILL", pa.int64(), "42", "4294967295"),
    ("BIGINT", pa.int64(), "-9223372036854775808", "9223372036854775807"),
    ("BIGINT UNSIGNED", pa.decimal128(20, 0), "0", "18446744073709551615"),
    ("BIT(7)", pa.int64(), "0", "127"),
    ("BIT(64)", pa.decimal128(20, 0), "1", "18446744073709551615"),
    ("YEAR", pa.int16(), "0", "2155"),
    ("DECIMAL(38,10)", pa.decimal128(38, 10), "0.0000000001", "-" + "9" * 28 + ".9999999999"),
    ("DECIMAL(65,30)", pa.string(), "0", "-" + "9" * 35 + "." + "1" * 30),
    ("FLOAT", pa.float32(), "1.2345678", "3.4028234e38"),
    ("DOUBLE", pa.float64(), "5e-324", "0.30000000000000004e0"),
    ("DATE", pa.date32(), "'0001-01-01'", "'9999-12-31'"),
    ("DATETIME", pa.timestamp("us"), "'1000-01-01'", "'9999-12-31 23:59:59'"),
    ("DATETIME(6)", pa.timestamp("us"), "'1969-12-31 23:59:59.999999'", "'2024-02-29 01:02:03.000401'"),
    ("TIMESTAMP(3)", pa.timestamp("us", "UTC"), "'1970-01-02 00:00:01.5'", "'2038-01-01 03:14:07.999'"),
    ("TIME(6)", pa.int64(), "'-838:59:58.5'", "'00:00:00.000001'"),
    ("ENUM('b', 'a', '')", pa.string(), "'a'", "''"),
    ("SET('r', 'w')", pa.string(), "''", "'r,w'"),
    ("VARCHAR(9)", pa.string(), "''", "'😀\\t'"),
    ("CHAR(9) CHARSET latin1", pa.string(), "'a'", "'é€'"),
    ("VARCHAR(9) CHARSET sjis", pa.string(), "'a'", "'表ソ'"),
    ("VARCHAR(9) CHARSET utf16", pa.string(), "'a'", "'😀'"),
    ("VARCHAR(9) CHARSET dec8", pa.string(), "'a'", "'Œ'"),
    ("BINARY(3)", pa.binary(), "X'00'", "X'ff5c0a'"),
    ("BLOB", pa.binary(), "''", "X'ff00'"),
    ("JSON", pa.string(), "'null'", """'{"é": [1.5, "x"]}'"""),
    ("POINT", pa.binary(), "POINT(0, 0)", "POINT(1.5, -2)"),
]


@soak_with_vectors
def test_types_are_real_and_the_same_from_snapshot_and_catch_up(lake):
    c = lake()
    columns = ", ".join(f"c{n} {kind}" for n, (kind, *_) in enumerate(TYPES))
    c.source.run(
        "SET time_zone = '+09:00'", f"CREATE TABLE t (id INT PRIMARY KEY, {columns}, twice BIGINT AS (id * 2))"
    )
    names = ", ".join(f"c{n}" for n in range(len(TYPES)))
    for first in (0, 10):
        for number in (2, 3):
            c.source.run(
                f"INSERT INTO t (id, {names}) VALUES ({first + number}, {', '.join(t[number] for t in TYPES)})"
            )
        c.source.run(f"INSERT INTO t (id) VALUES ({first})")
        c.sync()
    schema = pa.schema(c.delta("t").schema().to_arrow())
    assert [schema.field(f"c{n}").type for n in range(len(TYPES))] == [t[1] for t in TYPES]
    c.assert_equal()
    assert c.views()["t"].streams[0].status.nulled == 0


@pytest.mark.soak
@soak_with_vectors
def test_every_type_works_as_a_key(lake):
    c = lake()
    keyed = [t for t in TYPES if t[0] not in ("BLOB", "JSON", "POINT")]
    for n, (kind, _, one, other) in enumerate(keyed):
        c.source.run(
            f"CREATE TABLE t{n} (k {kind} PRIMARY KEY, v INT)", f"INSERT INTO t{n} VALUES ({one}, 1), ({other}, 2)"
        )
    c.sync()
    for n in range(len(keyed)):
        c.source.run(f"DELETE FROM t{n} WHERE v = {1 + n % 2}", f"UPDATE t{n} SET v = 3")
    c.sync()
    c.assert_equal()


@soak_with_vectors
def test_dates_that_do_not_exist_become_null_and_are_counted(lake):
    c = lake()
    c.source.run("SET sql_mode = 'ALLOW_INVALID_DATES'", "CREATE TABLE t (d DATE PRIMARY KEY, at DATETIME, v INT)")
    c.source.run(
        "INSERT INTO t VALUES ('0000-00-00', '0000-01-01', 1), ('2021-02-31', NULL, 2), ('2021-02-28', NULL, 3)"
    )
    c.sync()
    assert c.views()["t"].streams[0].status.nulled == 3
    c.source.run("DELETE FROM t WHERE v = 1")
    c.sync()
    rows = c.read("t").select(["d", "v"]).sort_by("v")
    assert rows.to_pylist() == [{"d": None, "v": 2}, {"d": datetime.date(2021, 2, 28), "v": 3}]


def test_read_table_and_export_select_columns_rows_and_shards(lake, cli):
    c = lake(2)
    rows = fill_orders(c, 40)
    c.each_source("CREATE TABLE big (id BIGINT UNSIGNED PRIMARY KEY, `Big N` BIGINT)")
    c.source.insert("big", [(2**64 - 1, 2**63 - 1), (1, None)])
    c.sync()
    arrow = shardferry.read_table(
        "move", "orders", config=c.path, columns=["total", "id"], where="status = 'paid' -- !", shards=["80-"]
    )
    wanted = [
        {"total": row[3], "id": row[0]} for row in rows if row[2] == "paid" and c.source_of(row[0]) is c.sources["80-"]
    ]
    assert wanted and arrow.sort_by("id").to_pylist() == wanted
    frame = shardferry.read_table("move", "big", config=c.path, format="pandas").sort_values("id")
    assert frame.columns.tolist() == ["id", "Big N", "_source_shard"]
    assert (frame["id"].tolist(), frame["Big N"].iloc[1]) == ([Decimal(1), Decimal(2**64 - 1)], 2**63 - 1)
    for options, message in (
        ({"columns": ["totl"]}, "total"),
        ({"where": "nope = 1"}, "nope"),
        ({"where": "id / 0 = 1"}, "DivideByZero"),
        ({"shards": ["40-"]}, "40-"),
    ):
        with pytest.raises(ConfigError, match=message):
            shardferry.read_table("move", "orders", config=c.path, **options)

    path = c.folder / "orders.parquet"
    assert cli(c, "export", "move", "orders", str(path), "--where", "id <= 30").code == 0
    exported = pq.read_table(path).sort_by("id")
    assert [tuple(row.values())[:4] for row in exported.to_pylist()] == rows[:30]
    assert cli(c, "export", "move", "ordrs", str(path)).code == 2
    assert cli(c, "export", "move", "orders", str(c.folder / "no" / "x.parquet")).code == 2
