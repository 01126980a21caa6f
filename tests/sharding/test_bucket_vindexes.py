"""The bucket of each value, against other projects' vectors, Java's own results, plain Python and MySQL."""

import json
import random
import re
from functools import cache

import pyarrow as pa
import pytest

from shardferry.model.schema import Column
from shardferry.sharding import Owner, Ownership, Sharded, build_bucket_vindex
from support.buckets import ONE, Layout, counted, java_hash_code, listed, sharded

BIGINT, BYTES = Column("k", "bigint"), Column("k", "varbinary(255)")
TEXT = Column("k", "varchar(255)", charset="utf8mb4", collation="utf8mb4_0900_bin")
NUMBERS = [
    sign * (edge + step)
    for edge in (0, 2**31, 2**32, 2**63, 2**64, 10**19, 10**20, 10**65 - 2)
    for step in (-1, 0, 1)
    for sign in (1, -1)
]
SPELLINGS = ["-0", "007", "-007", "0" * 30 + "5", "-" + "0" * 30, "0" * 9 + str(2**64)]
NO_INTEGERS = ["", "-", "--1", "+1", " 1", "1 ", "1\n", "1.0", "1e3", "0x10", "1_0", "1-", "abc", "٣", "😀", "a\0b"]


@cache
def _ownership(owns):
    return Ownership([Owner(name, name.encode(), values) for name, values in owns])


def placed(layout, values, column=TEXT, skip=0):
    """The shard that the product gives each value, after slicing off the first `skip`."""
    ownership = _ownership(tuple((name, tuple(map(str, owned))) for name, owned in layout.owns.items()))
    params = {name: str(value) for name, value in layout.params.items()}
    rule = Sharded(build_bucket_vindex(layout.vindex, params, columns=1, ownership=ownership), ("k",))
    texts = [value if isinstance(value, bytes | None) else str(value).encode() for value in values]
    array = pa.array(texts, pa.large_binary()).slice(skip)
    ids = rule.for_columns([column]).keyspace_ids([array], signed=[column.signed], rows=len(array))
    return [id and id.decode() for id in ids.to_pylist()]


def bucket(vindex, count, value, **params):
    [shard] = placed(counted(vindex, count, **params), [value])
    return int(shard.removeprefix("db"))


def test_other_projects_vectors(conformance):
    vectors = json.loads((conformance / "application_sharding.json").read_text())
    sphere, kinds = vectors["shardingsphere"], {"Integer": "int", "Long": "long", "String": "string"}
    plain = [each for each in sphere["MOD"]["vectors"] if [*each["props"]] == ["sharding-count"]]
    assert plain
    for each in plain:
        assert f"t_order_{bucket('mod', each['props']['sharding-count'], each['input'])}" == each["table"]
    for each in sphere["HASH_MOD"]["vectors"]:
        found = bucket("java_hash", each["props"]["sharding-count"], each["input"], type=kinds[each["java_type"]])
        assert f"t_order_{found}" == each["table"]
    # BigInteger and BigDecimal have hash codes of their own, which java_hash does not offer.
    for each in (each for each in sphere["HASH_MOD_more"]["vectors"] if each["java_type"] in kinds):
        for count in (4, 10, 16):
            assert bucket("java_hash", count, each["input"], type=kinds[each["java_type"]]) == each[f"index_of_{count}"]
    for each in vectors["crc32_mod"]["vectors"]:
        for count in (4, 10, 64):
            assert bucket("crc32", count, each["input"]) == each[f"index_of_{count}"]
    negative = vectors["negative_id_mod_4"]
    assert bucket("mod", 4, -1, negative="floor") == negative["shardingsphere_MOD"]
    assert bucket("mod", 4, -1, negative="abs") == negative["mycat_PartitionByMod"]
    assert bucket("java_hash", 4, -1, type="int") == negative["shardingsphere_HASH_MOD_Integer"]
    assert bucket("java_hash", 4, -1, type="long") == negative["shardingsphere_HASH_MOD_Long"]


@pytest.mark.parametrize(
    ("kind", "value", "code"),
    # What hashCode returns in OpenJDK.
    [
        ("string", "", 0),
        ("string", "hello", 99162322),
        ("string", "polygenelubricants", -(2**31)),
        ("string", "é", 233),
        ("string", "😀", 1772899),
        ("string", "-1", 1444),
        ("int", -(2**31), -(2**31)),
        ("int", -7, -7),
        ("long", -1, 0),
        ("long", -7, 6),
        ("long", 2**31, -(2**31)),
        ("long", 2**32, 1),
        ("long", 2**63 - 1, -(2**31)),
        ("long", -(2**63), -(2**31)),
    ],
)
def test_javas_hash_codes(kind, value, code):
    assert java_hash_code(value, kind) == code
    for count in (10, 997):
        assert bucket("java_hash", count, value, type=kind) == abs(code) % count


def expected_shard(layout, text, takes):
    if text is None or takes is str:
        return text if text is None else layout.shard_of(text)
    return layout.shard_of(int(text)) if re.fullmatch("-?[0-9]+", text) and takes(int(text)) else None


def any_integer(_):
    return True


@pytest.mark.parametrize(
    ("layout", "takes"),
    [
        (counted("mod", 7), lambda n: n >= 0),
        (counted("mod", 1), lambda n: n >= 0),
        (counted("mod", 6, negative="floor"), any_integer),
        (counted("mod", 6, negative="abs"), any_integer),
        (Layout("mod", {"a": ["..999"], "b": ["*"], "c": ["524288.."]}, {"count": 2**20}), lambda n: n >= 0),
        (counted("crc32", 7), str),
        (counted("java_hash", 7, type="string"), str),
        (counted("java_hash", 7, type="int"), lambda n: -(2**31) <= n < 2**31),
        (counted("java_hash", 7, type="long"), lambda n: -(2**63) <= n < 2**63),
        (listed("..-1", [0, 5], f"7..{2**63 - 1}", f"{2**63}..{2**64 - 1}", f"{2**64 + 1}.."), any_integer),
        (listed([-(2**63), 2**64 - 1, 10**65 - 1], [-(2**63) - 1, 2**63, "-7..7"], "*"), any_integer),
        (listed(["", "007", "😀"], ["abc", "1 "]), str),
        (listed(["-0", "1"], "*"), str),
    ],
)
def test_each_function_equals_plain_python(layout, takes):
    rng = random.Random(1)
    edges = [None, *map(str, NUMBERS), *SPELLINGS, *NO_INTEGERS]
    numbers = [str(rng.choice([1, -1]) * rng.getrandbits(rng.choice([4, 31, 33, 64, 65, 200]))) for _ in range(300)]
    words = ["".join(rng.choices("aZ9 é€😀", k=rng.choice([1, 3, 40]))) for _ in range(100)]
    mixed = rng.sample([*edges, *numbers, *words], len(edges) + 400)
    column = BIGINT if layout.vindex == "identity" and takes is not str else TEXT
    # Each edge alone too, since the kernels take short cuts for a column with no minus, no long number or only ASCII.
    batches = [([], 0), (["1"], 1), ([None] * 3, 1), (numbers, 0), (mixed, 0), (mixed, 13)]
    for values, skip in [*batches, *((["-1😀", edge], 1) for edge in edges)]:
        assert placed(layout, values, column, skip) == [expected_shard(layout, text, takes) for text in values[skip:]]


def test_bytes_need_not_be_text():
    values = [b"\xff", b"\0", b"acme", b"acme\0", b"acme ", b"ACME", b"\xed\xa0\x80"]
    assert placed(counted("crc32", 7), values, BYTES) == [*map(counted("crc32", 7).shard_of, values)]
    assert placed(listed("acme", "*"), values, BYTES) == ["db0" if each == b"acme" else "db1" for each in values]


TEXTS = ["", "a", "b ", " c  ", "é", "Ünï", "€uro", "ÿ", "it's\\", "tab\t"]
CRC32_COLUMNS = {
    "TINYINT": [-128, -1, 0, 1, 127],
    "BIGINT UNSIGNED": [0, 1, 2**63, 2**64 - 1],
    "INT(8) ZEROFILL": [0, 1, 42, 123456789],
    "DECIMAL(65,0)": [0, -1, 10**65 - 1, 1 - 10**65],
    "DECIMAL(9,3)": ["0", "-0.5", "1.5", "100", "999999.999"],
    "DECIMAL(9,2) ZEROFILL": ["0", "1.5", "42", "1234567.89"],
    "YEAR": [0, 1901, 2024, 2155],
    "DATE": ["0000-00-00", "1000-01-01", "2024-02-29", "9999-12-31"],
    "DATETIME": ["0000-00-00", "2024-02-29 01:02:03", "9999-12-31 23:59:59"],
    "DATETIME(3)": ["2024-02-29", "2024-02-29 01:02:03.5", "2024-02-29 01:02:03.123"],
    "TIME(2)": ["-838:59:59", "-00:00:00.5", "00:00:00", "100:01:02.25"],
    "CHAR(9)": [*TEXTS, "😀"],
    "VARCHAR(9)": [*TEXTS, "😀"],
    "TEXT": [*TEXTS, "😀" * 300],
    **{f"{kind} CHARSET {name}": TEXTS for kind in ("CHAR(9)", "VARCHAR(9)") for name in ("latin1", "utf16")},
    "TEXT CHARSET utf32": TEXTS,
    "VARCHAR(9) CHARSET sjis": ["a", "表", "ソ", "日本語"],
    "ENUM('b','é','7','😀')": ["b", "é", "7", "😀", "no such label"],
    "ENUM('b','a','c') CHARSET latin1": ["a", "b", "c"],
    "SET('b','é','c')": ["", "b", "c,b", "é", "b,é,c"],
    "BINARY(4)": [b"", b"a", b"a ", b"\xff\0\n", b"abcd"],
    "VARBINARY(4)": [b"", b"a\0", b"a ", b"\xff\\\t"],
    "BLOB": [b"", b"\0", b"=", b"N", bytes(range(256))],
}


@pytest.mark.slow
def test_identity_compares_text_as_its_column_does(cluster):
    values = ["acme", "ACME", "acme ", " acme", "acmé", "Straße", "strasse", "strase", "Müller", "MULLER", "myller", ""]
    collations = ["utf8mb4_0900_ai_ci", "utf8mb4_general_ci", "utf8mb4_bin", "latin1_swedish_ci", "utf16_bin"]
    kinds = [*(f"VARCHAR(9) COLLATE {name}" for name in collations), "CHAR(9)", "VARBINARY(9)"]
    c = sharded(cluster, ONE, listed(["acme", "Straße", "Müller"], "*"), "k")
    for n, kind in enumerate(kinds):
        c.source.run(f"CREATE TABLE t{n} (id INT PRIMARY KEY, k {kind})")
        c.source.insert(f"t{n}", [*enumerate(values)])
    c.sync()
    for n, kind in enumerate(kinds):
        for database, test in zip(c.targets.values(), ("IN", "NOT IN")):
            expected = c.source.run(f"SELECT id FROM t{n} WHERE k {test} ('acme', 'Straße', 'Müller') ORDER BY id")
            assert database.run(f"SELECT id FROM t{n} ORDER BY id") == expected, kind


@pytest.mark.slow
def test_crc32_equals_mysqls_for_every_type_that_it_takes(cluster):
    """Each type has a parent table, which is placed by its own column, and a child, which inherits that column.

    Of a million buckets, one shard owns just those that MySQL gives the rows. A wrong bucket leads to the other.
    """
    count, types, buckets = 2**20, dict(enumerate(CRC32_COLUMNS)), []
    new = Layout("crc32", {"right": buckets, "wrong": ["*"]}, {"count": count})
    c = sharded(cluster, ONE, new, "k", {f"c{n}": {"parent": f"p{n}", "join": {"id": "id"}} for n in types})
    c.source.run("SET sql_mode = ''")
    for n, kind in types.items():
        c.source.run(f"CREATE TABLE p{n} (id INT PRIMARY KEY, k {kind})")
        c.source.insert(f"p{n}", [*enumerate(CRC32_COLUMNS[kind])])
        c.source.run(f"CREATE TABLE c{n} (id INT PRIMARY KEY) SELECT id FROM p{n}")
        buckets += [bucket for (bucket,) in c.source.run(f"SELECT CRC32(k) % {count} FROM p{n}")]
    c.sync()
    for n, kind in types.items():
        for name in (f"p{n}", f"c{n}"):
            found = [each.value(f"SELECT COUNT(*) FROM {name}") for each in c.targets.values()]
            assert found == [len(CRC32_COLUMNS[kind]), 0], (name, kind)
