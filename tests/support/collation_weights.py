"""Remake `src/shardferry/sharding/collations.zip` from the weights that the test servers report.

Run it from `tests`, as `python -m support.collation_weights`. It takes a few minutes.
"""

import json
import sys
import tempfile
import unicodedata
from functools import cache
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np

from shardferry.local.mysqld import find_mysqld
from support.mariadb import find_mariadbd
from support.servers import MySQLServer

ARCHIVE = Path(__file__).parents[2] / "src" / "shardferry" / "sharding" / "collations.zip"
# These tables are read from both servers, which must agree.
_SHARED = {
    "general": "utf8mb4_general_ci",
    "uca400": "utf8mb4_unicode_ci",
    "uca520": "utf8mb4_unicode_520_ci",
    **{name: name for name in ("latin1_swedish_ci", "latin1_general_ci", "latin1_general_cs", "ascii_general_ci")},
}
_SURROGATES = range(0xD800, 0xE000)
# Unicode's contractions stay within a block of 256 code points, or go on with a middle dot or a combining accent.
_BLOCK = 256
_MARKS = [chr(code) for code in (0xB7, 0x387, *range(0x300, 0x370))]


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        MySQLServer(find_mysqld(), Path(folder, "mysql")) as mysql,
        MySQLServer(find_mariadbd(), Path(folder, "mariadb")) as mariadb,
    ):
        on_mysql, on_mariadb = _with_characters(mysql), _with_characters(mariadb)
        tables = {"uca1400": _table(on_mariadb, "utf8mb4_uca1400_ai_ci")}
        tables["uca900"] = _table(on_mysql, "utf8mb4_0900_ai_ci")
        assert tables["uca900"] == _table(on_mysql, "utf8mb4_0900_as_cs", level=0)
        tables["uca900_accents"] = _table(on_mysql, "utf8mb4_0900_as_cs", level=1)
        assert tables["uca900_accents"] == _table(on_mysql, "utf8mb4_0900_as_ci", level=1)
        tables["uca900_case"] = _table(on_mysql, "utf8mb4_0900_as_cs", level=2)
        for name, collation in _SHARED.items():
            tables[name] = _table(on_mysql, collation)
            assert tables[name] == _table(on_mariadb, collation), f"the servers differ on {collation}"
    with ZipFile(ARCHIVE, "w") as archive:
        for name, table in tables.items():
            text = json.dumps(table, ensure_ascii=False, separators=(",", ":"))
            # A ZipInfo has a fixed date, so the same weights make the same file.
            archive.writestr(ZipInfo(f"{name}.json"), text, ZIP_DEFLATED, compresslevel=9)
            print(f"{name}: {len(table['lengths'])} runs, {len(table['contractions'])} contractions")


def _with_characters(server):
    """A cursor that has the table `characters`, with a row for each code point. A surrogate's row holds a `?`."""
    cursor = server.connect().cursor()
    cursor.execute("SET sql_log_bin = 0, group_concat_max_len = 100000000")
    cursor.execute("CREATE DATABASE weights")
    cursor.execute("USE weights")
    cursor.execute("CREATE TABLE characters (code INT PRIMARY KEY, c VARCHAR(1) CHARSET utf8mb4) ENGINE=MyISAM")
    rows = [(code, "?" if code in _SURROGATES else chr(code)) for code in range(sys.maxunicode + 1)]
    cursor.executemany("INSERT INTO characters VALUES (%s, %s)", rows)
    return cursor


def _table(cursor, collation, level=None):
    """One level of the collation, as `shardferry.sharding.collations` reads it."""
    charset = collation.partition("_")[0]
    weight_of = f"HEX(WEIGHT_STRING(CONVERT({{}} USING {charset}) COLLATE {collation}))".format
    weight_type = ">u2" if charset == "utf8mb4" else "u1"

    def parse(digits):
        # Each weight becomes a character. A zero weight separates levels, where there are several.
        wide = np.frombuffer(bytes.fromhex(digits), weight_type).astype("<u4")
        weights = wide.tobytes().decode("utf-32-le", "surrogatepass")
        return weights if level is None else weights.split("\0")[level]

    def weigh(text):
        cursor.execute(f"SELECT {weight_of('%s')}", [text])
        return parse(cursor.fetchone()[0])

    cursor.execute(f"SELECT GROUP_CONCAT({weight_of('c')} ORDER BY code) FROM characters")
    weights = list(map(cache(parse), cursor.fetchone()[0].split(",")))
    assert len(weights) == sys.maxunicode + 1
    is_uca = "general" not in collation and charset == "utf8mb4"
    contractions = _contractions(weights, weigh) if is_uca else {}
    assert all(each and not text.isascii() for text, each in contractions.items())
    spelling = _spelling(weights)
    return {
        **_runs(each.translate(spelling) for each in weights),
        "contractions": {text: each.translate(spelling) for text, each in sorted(contractions.items())},
    }


def _contractions(weights, weigh):
    """The sequences of two or three characters that do not weigh as their parts do."""
    found = {}

    @cache
    def followers(block):
        characters = [*map(chr, range(block * _BLOCK, (block + 1) * _BLOCK)), *_MARKS]
        return characters, [weights[ord(character)] for character in characters]

    def predict(text):
        """The weights by what has been found so far."""
        if not text:
            return ""
        if text[:2] in found:
            return found[text[:2]] + predict(text[2:])
        return weights[ord(text[0])] + predict(text[1:])

    def search(start):
        lasts, their_weights = followers(ord(start[0]) // _BLOCK)
        # One query clears most starts. A digit is in no contraction, so it keeps the sequences apart.
        if weigh(f"0{start}".join(["", *lasts])) != predict(f"0{start}").join(["", *their_weights]):
            for text in (start + last for last in lasts):
                if (actual := weigh(text)) != predict(text):
                    found[text] = actual

    # This leaves out ideographs, Hangul syllables, private use and unassigned code points, which start none.
    for first in map(chr, [*range(0x3400), *range(0xA000, 0xAC00), *range(0xF900, 0x20000)]):
        if unicodedata.category(first) != "Cn":
            search(first)
    for first in sorted({text[0] for text in found}):
        for second in followers(ord(first) // _BLOCK)[0]:
            search(first + second)
    return found


def _spelling(weights):
    """Spells each ASCII character's weight in ASCII and a space's as a space, and no weight as a surrogate."""
    assert all(len(each) <= 1 for each in weights[:128])
    spelling = {weight: 0x10000 + weight for weight in (*range(128), *_SURROGATES)}
    for code in (*range(128), ord(" ")):
        if weights[code]:
            spelling[ord(weights[code])] = code
    return spelling


def _runs(weights):
    lengths, steps, firsts = [], [], []
    for each in weights:
        step = _step(firsts[-1], each, lengths[-1]) if firsts else None
        if step is not None and (lengths[-1] == 1 or step == steps[-1]):
            lengths[-1] += 1
            steps[-1] = step
        else:
            lengths.append(1)
            steps.append(0)
            firsts.append(each)
    return {"lengths": lengths, "steps": steps, "weights": firsts}


def _step(first, later, distance):
    """The step of a run that has both weights at this distance, or None if no run can."""
    if first == later:
        return 0
    if first and later and first[:-1] == later[:-1] and ord(later[-1]) - ord(first[-1]) == distance:
        return 1
    return None


if __name__ == "__main__":
    main()
