"""Each type arrives as the value that it is, by the copy and by the catch-up, in a key too."""

import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from support.verifying import found, run_verify

UTC, date, moment = datetime.UTC, datetime.date, datetime.datetime
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
NAN, INFINITY = float("nan"), float("inf")


def list_of(kind):
    return pa.list_(pa.field("element", kind))


# PostgreSQL's type, the lake's, and values: as typed, and as expected.
TYPES = [
    ("boolean", pa.bool_(), {"yes": True, "off": False}),
    ("smallint", pa.int16(), {"-32768": -32768}),
    ("integer", pa.int32(), {"2147483647": 2**31 - 1}),
    ("bigint", pa.int64(), {"-9223372036854775808": -(2**63)}),
    ("oid", pa.int64(), {"4294967295": 2**32 - 1}),
    ("real", pa.float32(), {"0.1": 0.10000000149011612, "NaN": NAN, "-Infinity": -INFINITY, "-0": -0.0}),
    ("float8", pa.float64(), {"0.30000000000000004": 0.1 + 0.2, "5e-324": 5e-324, "inf": INFINITY, "nan": NAN}),
    ("numeric(12,3)", pa.decimal128(12, 3), {"-0.5": Decimal("-0.500"), "0": Decimal("0.000"), "NaN": None}),
    ("numeric(38)", pa.decimal128(38, 0), {"9" * 38: Decimal("9" * 38)}),
    ("numeric(20,18)", pa.decimal128(20, 18), {"1e-18": Decimal("1E-18")}),
    ("numeric(39,1)", pa.string(), {"9" * 38: "9" * 38 + ".0"}),
    ("numeric", pa.string(), {"1e-45": "0." + "0" * 44 + "1", "1.50": "1.50", "nan": "NaN", "inf": "Infinity"}),
    ("text", pa.string(), {v: v for v in ("\ufeffa", "", "\\.", "NULL", 'a,"b"\r\n\\N', "🚢 ")}),
    ("char(4)", pa.string(), {"ab": "ab  "}),
    ("bytea", pa.binary(), {"\\x00ff0a": b"\0\xff\n", "": b"", "\\x" + "ab" * 100: b"\xab" * 100}),
    ("uuid", pa.string(), {UUID.upper(): UUID}),
    ("json", pa.string(), {'{"b":1,  "b":2}': '{"b":1,  "b":2}', "null": "null"}),
    ("jsonb", pa.string(), {'{"b":1.10,"a":"\\u00e9"}': '{"a": "é", "b": 1.10}'}),
    (
        "date",
        pa.date32(),
        {
            "2024-02-29": date(2024, 2, 29),
            "infinity": date.max,
            "-infinity": date.min,
            "0044-03-15 BC": None,
            "10000-01-01": None,
        },
    ),
    (
        "timestamp",
        pa.timestamp("us"),
        {
            "2024-03-31 02:30:00.12": moment(2024, 3, 31, 2, 30, 0, 120_000),
            "2020-10-10 10:10:00": moment(2020, 10, 10, 10, 10),
            "infinity": moment.max,
            "0001-01-01 BC": None,
        },
    ),
    (
        "timestamptz(6)",
        pa.timestamp("us", "UTC"),
        {
            "2024-01-01 00:00:00.000001+05:45": moment(2023, 12, 31, 18, 15, 0, 1, UTC),
            "1800-01-01 00:00+00": moment(1800, 1, 1, tzinfo=UTC),
            "-infinity": moment.min.replace(tzinfo=UTC),
            "infinity": moment.max.replace(tzinfo=UTC),
        },
    ),
    ("time", pa.int64(), {"24:00": 86_400_000_000, "00:01:01.5": 61_500_000}),
    ("timetz", pa.string(), {"10:00+05:30": "10:00:00+05:30"}),
    ("interval", pa.string(), {"1 month -2 days 3.5 seconds": "P1M-2DT3.5S"}),
    ("inet", pa.string(), {"10.0.0.1": "10.0.0.1"}),
    ("bit(3)", pa.string(), {"101": "101"}),
    ("int4range", pa.string(), {"[1,3]": "[1,4)"}),
    ("mood", pa.string(), {"so so": "so so"}),
    ("price", pa.decimal128(8, 2), {"1.5": Decimal("1.50")}),
    ("pair", pa.string(), {"(,)": "(,)"}),
    ("int[]", list_of(pa.int32()), {"{1,NULL,-3}": [1, None, -3], "{}": [], "[0:1]={7,8}": [7, 8]}),
    (
        "text[]",
        list_of(pa.string()),
        {'{"a,b","","NULL",NULL,"q\\"\\\\",x}': ["a,b", "", "NULL", None, 'q"\\', "x"], '{"{{"}': ["{{"]},
    ),
    ("price[]", list_of(pa.decimal128(8, 2)), {"{1,NULL}": [Decimal("1.00"), None]}),
    ("bool[]", list_of(pa.bool_()), {"{t,f}": [True, False]}),
    ("real[]", list_of(pa.float32()), {"{0.5,NaN}": [0.5, NAN]}),
    ("bytea[]", list_of(pa.binary()), {'{"\\\\x00",""}': [b"\0", b""]}),
    ("uuid[]", list_of(pa.string()), {f"{{{UUID}}}": [UUID]}),
    ("pair[]", list_of(pa.string()), {'{"(,)",NULL}': ["(,)", None]}),
    ("timestamp[]", list_of(pa.timestamp("us")), {'{"2020-01-02 03:04"}': [moment(2020, 1, 2, 3, 4)]}),
    ("timestamptz[]", list_of(pa.timestamp("us", "UTC")), {"{2020-01-02T03:00+03}": [moment(2020, 1, 2, tzinfo=UTC)]}),
    ("int[][]", pa.string(), {"{{1,2},{3,4}}": "{{1,2},{3,4}}"}),
    ("box[]", pa.string(), {"{(1,1),(0,0);(2,2),(0,0)}": "{(1,1),(0,0);(2,2),(0,0)}"}),
]
UNORDERED = ("json", "box[]", "pair", "pair[]", "price[]")


def prepare(c):
    """With defaults that would spell most values otherwise."""
    settings = ("TimeZone = 'Asia/Kathmandu'", "DateStyle = 'SQL, DMY'", "extra_float_digits = -3")
    settings += ("bytea_output = escape", "IntervalStyle = sql_standard", "standard_conforming_strings = off")
    c.run(*(f"ALTER DATABASE {c.source.name} SET {setting}" for setting in settings))
    c.run(
        "CREATE TYPE mood AS ENUM ('so so')",
        "CREATE DOMAIN price AS numeric(8,2)",
        "CREATE TYPE pair AS (a int, b int)",
    )
    c.publish()


def shown(value):
    """Tells NaN, the sign of zero and a decimal's scale."""
    if isinstance(value, list):
        return [*map(shown, value)]
    return value if isinstance(value, moment) else repr(value)


def test_every_type(c):
    prepare(c)
    c.run(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{i} {kind}' for i, (kind, *_) in enumerate(TYPES))})")
    cases = [[*values.items(), *[(None, None)] * 7][:7] for *_, values in TYPES]
    for first in (0, 7):
        for id in range(7):
            row = [first + id, *(case[id][0] for case in cases)]
            c.run(f"INSERT INTO t VALUES ({', '.join(['%s'] * len(row))})", values=row)
        c.sync()
    rows = c.read("public.t")
    order = [rows["id"].to_pylist().index(id) for id in range(14)]
    for index, (kind, wanted, _) in enumerate(TYPES):
        values = rows[f"c{index}"].to_pylist()
        assert pa.schema(DeltaTable(c.lake / "public.t").schema().to_arrow()).field(f"c{index}").type == wanted, kind
        assert [shown(values[at]) for at in order] == [shown(value) for _, value in cases[index]] * 2, kind
    run_verify(c, passes=True)


@pytest.mark.soak
def test_every_type_as_a_key(c):
    prepare(c)
    kinds = {f"k{i}": (kind, [*values]) for i, (kind, _, values) in enumerate(TYPES) if kind not in UNORDERED}
    c.workflow["spans"] = [{"chunk_bytes": 1}]
    for name, (kind, values) in kinds.items():
        c.run(f"CREATE TABLE {name} (k {kind}, j int, n int, PRIMARY KEY (k, j))")
        c.run(f"CREATE TABLE {name}_alone (k {kind} PRIMARY KEY, n int)")
        for value in values:
            c.run(f"INSERT INTO {name} VALUES (%(v)s, 1, 0), (%(v)s, 2, 0)", values={"v": value})
            c.run(f"INSERT INTO {name}_alone VALUES (%s, 0)", values=[value])
    c.sync()
    del c.workflow["spans"]
    for name in kinds:
        c.run(f"DELETE FROM {name} WHERE j = 2", f"UPDATE {name} SET n = 1", f"UPDATE {name}_alone SET n = 1")
    c.sync()
    for name, (kind, values) in kinds.items():
        for table in (name, f"{name}_alone"):
            assert c.read(f"public.{table}")["n"].to_pylist() == [1] * len(values), kind
    run_verify(c, passes=True)


@pytest.mark.parametrize("key", ["k", *(pytest.param(key, marks=pytest.mark.soak) for key in ("j, k", "k, path, j"))])
def test_keys_whose_operators_are_off_the_search_path(c, key):
    c.run(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext",
        f"CREATE TABLE wanted (k ext.citext, j int, path ext.ltree, column1 int, PRIMARY KEY ({key}))",
        "INSERT INTO wanted SELECT substr('uU', i % 2 + 1, 1) || i, i % 3, 'a.b', i FROM generate_series(1, 2500) AS i",
    )
    if key != "k":
        c.run("INSERT INTO wanted SELECT k, j + 3, path, 0 FROM wanted")
    c.publish()
    c.workflow |= {"spans": [{"chunk_bytes": 20_000}], "row_filters": {"wanted": "column1 <> 7"}}
    c.sync()
    c.run("UPDATE wanted SET k = upper(k), column1 = 8 WHERE j = 1", "DELETE FROM wanted WHERE column1 < 5")
    c.sync()
    c.assert_equal("wanted")
    assert sum(verdict.rows for verdict in run_verify(c, passes=True)) == c.source.value("SELECT count(*) FROM wanted")


@pytest.mark.soak
def test_unchanged_toast_values_stay(c):
    noise = "(SELECT string_agg(md5(i || '{}'), '') FROM generate_series(1, {}) AS i)"
    c.run("CREATE TABLE items (k text PRIMARY KEY, n int, body text)")
    c.run("ALTER TABLE items ALTER k SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL")
    c.run(f"INSERT INTO items VALUES ('small', 0, {noise.format('a', 300_000)}), ({noise.format('b', 75)}, 0, 'x')")
    c.publish()
    c.sync()
    c.run("UPDATE items SET n = 1")
    assert not c.sync_copies()
    c.assert_equal()


@pytest.mark.soak
def test_verify_sees_into_lists(c):
    c.run("CREATE TABLE t (id int PRIMARY KEY, tags text[])")
    c.run("""INSERT INTO t VALUES (1, '{a,b}'), (2, '{}'), (3, '{NULL}'), (4, '{""}'), (5, '{a}')""")
    c.publish()
    c.sync()
    table = DeltaTable(c.lake / "public.t")
    wrong = {"id": [1, 2, 3, 4, 5], "tags": [["a,b"], None, ["NULL"], [], ["a"]], "_source_shard": ["-"] * 5}
    write_deltalake(table, pa.table(wrong, pa.schema(table.schema().to_arrow())), mode="overwrite")
    assert found(run_verify(c, passes=False)) == [("changed", str(id), "tags") for id in (1, 2, 3, 4)]


@pytest.mark.soak
def test_an_array_with_undeclared_dimensions_blocks_until_it_is_declared(c):
    c.run("CREATE TABLE items (id int PRIMARY KEY, grid int[])", "INSERT INTO items VALUES (1, '{1}')")
    c.publish()
    c.sync()
    c.run("INSERT INTO items VALUES (2, '{{1},{2}}')")
    assert "Alter its type to integer[][]" in c.try_sync()["public.items"]
    c.run("ALTER TABLE items ALTER grid TYPE integer[][]")
    c.sync()
    c.assert_equal(select="SELECT id, grid::text FROM items")
