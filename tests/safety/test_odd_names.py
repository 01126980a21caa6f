"""Table and column names stay names, in SQL and in paths."""

from collections import Counter

import pyarrow.parquet as pq
import pytest

from support.cluster import quote

TABLES = ("../x", "..", "a/b", "x`; DROP TABLE y; --", "50%s {0}", 'it\'s \\ "é"', "_delta_log", "a%2Fb")
COLUMNS = ("../c", "a`b", "%(x)s", "'; --", "a.b c")


def fill(c):
    columns = ", ".join(f"{quote(name)} INT" for name in COLUMNS)
    for number, table in enumerate(TABLES):
        c.source.run(
            f"CREATE TABLE {quote(table)} (id INT, {columns}, PRIMARY KEY (id, `a``b`), KEY `k``%s` (`'; --`))",
            f"INSERT INTO {quote(table)} VALUES (1, {number}, 1, 1, 1, 1), (4, {number}, 2, 2, 2, 2)",
        )


def change(database):
    database.run(*(f"UPDATE {quote(table)} SET `%(x)s` = `%(x)s` + 10" for table in TABLES))


@pytest.mark.slow
def test_through_a_move_and_its_cutover(cluster, cli):
    c = cluster(1, 2)
    fill(c)
    assert cli(c, "check").code == 0
    c.sync()
    change(c.source)
    for command in (["run"], ["verify"], ["switch", "move", "--yes"]):
        assert cli(c, *command).code == 0
    change(c.target)
    c.sync()
    c.assert_equal()
    assert cli(c, "complete", "move", "--yes").code == 0
    assert c.source.tables() == sorted(f"_{table}_old" for table in TABLES)
    assert c.target.tables() == sorted(TABLES)


@pytest.mark.slow
def test_in_a_lake(lake, cli):
    c = lake()
    fill(c)
    c.sync()
    change(c.source)
    c.sync()
    assert cli(c, "verify").code == 0
    assert {path.name for path in c.folder.iterdir()} == {"shardferry.yaml", ".shardferry", "lake"}
    assert [(path / "_delta_log").is_dir() for path in (c.folder / "lake").iterdir()] == [True] * len(TABLES)
    for table in TABLES:
        assert cli(c, "export", "move", table, str(c.folder / "out.parquet")).code == 0
        rows = pq.read_table(c.folder / "out.parquet")
        found = Counter(zip(*(rows[name].to_pylist() for name in ("id", *COLUMNS))))
        assert found == Counter(c.source.run(f"SELECT * FROM {quote(table)}"))
        (c.folder / "out.parquet").unlink()
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert not [*(c.folder / "lake").rglob("*.parquet")]
