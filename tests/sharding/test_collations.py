"""Equality keys, against the `=` of real servers."""

import random
from collections import defaultdict
from itertools import combinations, pairwise

import pytest

from shardferry.sharding.collations import equality_key
from support.mariadb import find_mariadbd
from support.servers import MySQLServer

# Texts that are equal under some collation, or that a likely mistake would make equal.
LOOKALIKES = [
    ["", " ", "  ", "\0", "\t", "\xa0", "\u3000", "\u200b", "\xad", "\u0301", " \0", "\0 ", " \u0301", "\xa0\u200b "],
    ["a", "A", "á", "a\u0301", "ä", "å", "ª", "ａ", "a ", " a", "a\xa0", "a\0", "a \0", "a\0 ", "a\t", "a \u0301"],
    ["ß", "ss", "SS", "s", "ẞ", "ſ", "s\0s", "s s"],
    ["æ", "ae", "Æ", "ä", "œ", "oe", "ø", "o", "ö", "ü", "u", "y", "ÿ", "Ÿ"],
    ["i", "I", "ı", "İ", "i\u0307", "fi", "ﬁ", "ĳ", "ij"],
    ["l", "l·", "L·", "ŀ", "l\u0387", "l\0·", "l··", "ł", "·"],
    ["и", "й", "Й", "и\u0306", "и\0\u0306", "и\u0323\u0306", "е", "ё"],
    ["\u0627", "\u0622", "\u0627\u0653", "\ufdfa", "صلى الله عليه وسلم", "صلى الله"],
    ["เก", "กเ", "เ\0ก", "เเก", "\u0e33", "\u0e4d\u0e32"],
    ["\u0ccb", "\u0cca\u0cd5", "\u0cc6\u0cc2\u0cd5", "\u0cc6\u0cc2", "\u0cca", "\u0cc6\u0cc2\0\u0cd5"],
    ["\u0f77", "\u0fb2\u0f71\u0f80", "\u0fb2\u0f81", "\u0fb2\u0f71", "\u0fb2\0\u0f71", "\u0fb2\0\u0f71\u0f80"],
    ["\u0f71\u0f80", "\u0f81", "\u0f71\0\u0f80", "\u0f73", "\u0f71\u0f72"],
    ["각", "\u1100\u1161\u11a8", "가\u11a8", "가", "は", "ぱ", "ハ", "ﾊ"],
    ["一", "\u2f00", "㈠", "(一)", "\uf900", "\u8c48", "\U0002f800", "\u4e3d", "\u5800", "\ud7ff"],
    ["😀", "😁", "\ufffd", "\uffff", "?", "\U00010400", "\U00010428", "\U00017000", "\U0010ffff"],
    ["σ", "ς", "Σ", "µ", "μ", "1", "¹", "١", "½", "1⁄2", "€", "\x81"],
]
# Where the characters with interesting weights are, and then all of Unicode but the surrogates.
RANGES = [(0, 0x80), (0, 0x250), (0x300, 0x1100), (0x1100, 0x3400), (0xAC00, 0xD800), (0xE000, 0x20000)]
RANGES += [(0x20000, 0x110000)]


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    with MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as server:
        yield server


@pytest.fixture(params=["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def cursor(request):
    with request.getfixturevalue(request.param).connect() as connection, connection.cursor() as cursor:
        cursor.execute("CREATE DATABASE IF NOT EXISTS collations")
        cursor.execute("USE collations")
        # So that a character that a column's character set lacks is stored as `?`.
        cursor.execute("SET sql_mode = ''")
        yield cursor


def supported_collations(cursor):
    # Only this view has the full names of MariaDB's uca1400 collations.
    cursor.execute("SELECT * FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY")
    columns = [column[0] for column in cursor.description]
    at = columns.index("FULL_COLLATION_NAME" if "FULL_COLLATION_NAME" in columns else "COLLATION_NAME")
    return sorted(row[at] for row in cursor if row[at] != "binary" and equality_key(row[at]))


def store(cursor, collation, pairs):
    """Each pair as its columns give it back, with whether the server finds the two equal."""
    column = f"VARCHAR(100) COLLATE {collation}"
    cursor.execute(f"CREATE TEMPORARY TABLE pairs (a {column}, b {column})")
    cursor.executemany("INSERT INTO pairs VALUES (%s, %s)", pairs)
    cursor.execute("SELECT CONVERT(a USING utf8mb4), CONVERT(b USING utf8mb4), a = b FROM pairs")
    rows = cursor.fetchall()
    cursor.execute("DROP TEMPORARY TABLE pairs")
    return rows


def disagreements(cursor, collation, pairs):
    key = equality_key(collation)
    return [(a, b) for a, b, equal in store(cursor, collation, pairs) if (key(a) == key(b)) != equal]


def random_pairs(rng, count):
    """Pairs that differ in one part, so that many are equal and the others nearly so."""
    for _ in range(count):
        groups = rng.choices(LOOKALIKES, k=rng.randint(1, 3))
        parts = [rng.choice(group) for group in groups]
        parts.append(rng.choice([rng.choice(LOOKALIKES[0]), chr(rng.randrange(*rng.choice(RANGES)))]))
        other, at = [*parts], rng.randrange(len(parts))
        other[at] = rng.choice([*groups, LOOKALIKES[0]][at])
        yield "".join(parts), "".join(other)


def test_keys_are_equal_when_the_server_says_so(cursor):
    tricky = [pair for group in LOOKALIKES for pair in combinations(group, 2)]
    pairs = [*tricky, *random_pairs(random.Random(1), 2000)]
    collations = supported_collations(cursor)
    assert {"utf8mb4_bin", "utf8mb3_general_ci", "utf8mb4_unicode_520_ci", "latin1_swedish_ci"} <= {*collations}
    assert {"utf8mb4_0900_as_cs", "utf8mb4_uca1400_nopad_ai_ci"} & {*collations}
    found = {name: disagreements(cursor, name, tricky if name.endswith("_bin") else pairs) for name in collations}
    assert {name: wrong[:5] for name, wrong in found.items() if wrong} == {}


@pytest.mark.soak
def test_characters_fall_into_the_same_classes_as_on_the_server(cursor):
    characters = [chr(code) for code in (*range(0xD800), *range(0xE000, 0x20000), *range(0x2F800, 0x2FB00))]
    for collation in supported_collations(cursor):
        if collation.startswith("utf8mb4") and not collation.endswith("_bin"):
            cursor.execute(f"CREATE TEMPORARY TABLE characters (c VARCHAR(1) COLLATE {collation})")
            cursor.executemany("INSERT INTO characters VALUES (%s)", [(each,) for each in characters])
            cursor.execute("SELECT c FROM characters ORDER BY c")
            # Equal characters are neighbours in the server's order, and those with one key must be equal too.
            pairs = {*pairwise(character for (character,) in cursor)}
            cursor.execute("DROP TEMPORARY TABLE characters")
            by_key = defaultdict(list)
            for character in characters:
                by_key[equality_key(collation)(character)].append(character)
            pairs.update(pair for same in by_key.values() for pair in pairwise(same))
            assert disagreements(cursor, collation, sorted(pairs))[:5] == [], collation


@pytest.mark.parametrize("collation", [None, "binary"])
def test_no_collation_means_exact_comparison(collation):
    texts = {text for group in LOOKALIKES for text in group}
    assert len({*map(equality_key(collation), texts)}) == len(texts)


@pytest.mark.parametrize("name", ["bin", "general_ci", "unicode_ci", "unicode_520_ci"])
def test_utf8_is_the_old_name_of_utf8mb3(name):
    texts = [text for group in LOOKALIKES for text in group]
    assert [*map(equality_key(f"utf8_{name}"), texts)] == [*map(equality_key(f"utf8mb3_{name}"), texts)]


@pytest.mark.parametrize(
    "collation",
    ["utf8mb4_de_pb_0900_ai_ci", "utf8mb4_turkish_ci", "utf8mb4_uca1400_as_cs", "latin1_german2_ci", "sjis_bin", ""],
)
def test_a_collation_that_we_cannot_reproduce_has_no_key(collation):
    assert equality_key(collation) is None
