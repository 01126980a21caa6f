"""Every type of value arrives byte for byte, whatever the key and whatever the server's settings."""

from contextlib import contextmanager
from itertools import product
from random import Random

import pytest

from support.generated import LENIENT, charsets_of, check_every_type, kinds, text_literal
from support.oracle import shard_of

# Of fixed and of varying width, and with a backslash as the second byte of a character.
AWKWARD_CHARSETS = ["latin1", "ucs2", "utf16", "utf32", "sjis", "gbk"]
ODD_MODE = "ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH"


@contextmanager
def global_settings(database, **settings):
    before = {name: database.value(f"SELECT @@global.{name}") for name in settings}
    try:
        database.run(*(f"SET GLOBAL {name} = {value!r}" for name, value in settings.items()))
        yield
    finally:
        database.run(*(f"SET GLOBAL {name} = {value!r}" for name, value in before.items()))


def test_tables_keyed_by_every_type(cluster):
    check_every_type(cluster(), seed=1, charsets=AWKWARD_CHARSETS)


@pytest.mark.soak
@pytest.mark.parametrize("local_infile", [1, 0])
def test_tables_keyed_by_every_type_and_character_set(cluster, local_infile):
    c = cluster()
    with global_settings(c.source, local_infile=local_infile):
        check_every_type(c, seed=2 + local_infile)


@pytest.mark.parametrize("local_infile", [1, 0], ids=["LOAD DATA", "INSERT"])
def test_every_type_and_character_set_under_odd_server_settings(cluster, mysql, local_infile):
    c, random = cluster(), Random(local_infile)
    every_kind = kinds(charsets_of(mysql), mariadb=mysql.is_mariadb)
    groups = {f"t{start}": every_kind[start::4] for start in range(4)}
    c.source.run(LENIENT)

    def insert(keys):
        for name, group in groups.items():
            rows = (f"({key}, {', '.join(kind.value(random) for kind in group)})" for key in keys)
            c.source.run(f"INSERT INTO {name} VALUES {', '.join(rows)}")

    for name, group in groups.items():
        columns = ", ".join(f"c{i} {kind.type} NULL" for i, kind in enumerate(group))
        c.source.run(f"CREATE TABLE {name} (id int AUTO_INCREMENT PRIMARY KEY, {columns})")
    insert(range(20))
    loads = "SHOW GLOBAL STATUS LIKE 'Com_load'"
    before = c.source.run(loads)
    with global_settings(c.source, local_infile=local_infile, sql_mode=ODD_MODE, time_zone="-09:30", autocommit=0):
        c.sync()
        insert(range(20, 40))
        c.sync()
    assert (c.source.run(loads) != before) == bool(local_infile)
    c.assert_equal()


@pytest.mark.parametrize("local_infile", [1, 0], ids=["LOAD DATA", "INSERT"])
def test_harmless_warnings_neither_stop_a_table_nor_hide_a_serious_one(cluster, local_infile):
    c = cluster()
    c.source.run(
        LENIENT,
        "CREATE TABLE t (id int PRIMARY KEY, v varchar(9), f float(10,2) DEFAULT 99999999.99,"
        " third decimal(9,1) AS (id / 3) STORED, number int AS (v + 0), half int AS (1 / (id % 2)))",
    )
    c.source.run("INSERT INTO t (id, v) VALUES " + ",".join(f"({key}, '1x')" for key in range(900)))
    with global_settings(c.source, local_infile=local_infile):
        c.sync()
        c.assert_equal()
        c.target.run(LENIENT, "ALTER TABLE t MODIFY v varchar(2)")
        c.source.run("UPDATE t SET v = IF(id = 899, 'too long', '1y')")
        assert "would change values" in c.try_sync()["t"]


@pytest.mark.parametrize("local_infile", [1, 0], ids=["LOAD DATA", "INSERT"])
def test_no_byte_is_taken_for_a_separator_or_an_escape(cluster, local_infile):
    c, marks = cluster(), b"\\\x1e\x1f\t\n\r\0'N"
    values = [b"", *(bytes([byte]) for byte in range(256))]
    values += [bytes(run) for length in (2, 3) for run in product(marks, repeat=length)]
    rows = [(value, number, value if number % 2 else None, value) for number, value in enumerate(values)]
    c.source.run("CREATE TABLE t (a blob, id int PRIMARY KEY, b blob, c blob)", "CREATE TABLE u (v varbinary(3))")
    c.source.insert("t", rows)
    c.source.insert("u", [(value,) for value in values])
    with global_settings(c.source, local_infile=local_infile):
        c.sync()
    assert c.target.run("SELECT * FROM t ORDER BY id") == rows
    assert sorted(value for (value,) in c.target.run("SELECT v FROM u")) == sorted(values)


def test_a_zero_keeps_its_sign(cluster):
    c = cluster()
    c.source.run("CREATE TABLE t (id int PRIMARY KEY, f float, d double)", "INSERT INTO t VALUES (1, -0e0, -0e0)")
    c.sync()
    sql = "SELECT ATAN2(f, -1), ATAN2(d, -1) FROM t"
    assert c.target.run(sql) == c.source.run(sql) == [(pytest.approx(-3.14159265),) * 2]


def test_keys_on_a_long_prefix_that_differ_only_near_its_end(cluster):
    c = cluster(spans=[{"chunk_bytes": 6000}])
    c.source.run("CREATE TABLE t (k text COLLATE utf8mb4_bin, b blob, PRIMARY KEY (k(700) DESC))")
    c.source.run("CREATE TABLE u (k blob, PRIMARY KEY (k(3000)))")
    numbers = Random(1).sample(range(100), 20)
    c.source.insert("t", [("😀" * 690 + str(number), None) for number in numbers])
    c.source.insert("u", [("x" * 2900 + str(number),) for number in numbers])
    c.sync()
    c.assert_equal()


def test_sharding_columns_are_hashed_as_utf8_text(cluster):
    words = ["é", "Å", "ß", "ü", "ñ", "a", "ça", "øl"]
    members = ",".join(f"'{word}'" for word in words)
    types = ["varchar(5) CHARACTER SET latin1", "char(5) CHARACTER SET utf16", f"enum({members})", f"set({members})"]
    c = cluster(1, 2, target_rule=("xxhash", "k"))
    for number, kind in enumerate(types):
        c.source.run(f"CREATE TABLE t{number} (id int PRIMARY KEY, k {kind}) COLLATE utf8mb4_bin")
        c.source.insert(f"t{number}", [*enumerate(words)])
    for change in ("DO 0", f"UPDATE {{}} SET k = {text_literal('ça')} WHERE id < 3"):
        c.source.run(*(change.format(name) for name in c.source.tables()))
        c.sync()
        for table in c.source.tables():
            rows = c.source.run(f"SELECT id, k FROM {table} ORDER BY id")
            for name, target in c.targets.items():
                expected = [row for row in rows if shard_of(c.targets, "xxhash", row[1].encode()) == name]
                assert target.run(f"SELECT id, k FROM {table} ORDER BY id") == expected
