"""Over generated tables of every type and key shape, verification agrees with the tests' own comparison."""

import pytest

from shardferry.local.mysqld import LocalMySQL
from support.generated import check_every_type
from support.mariadb import find_mariadbd
from support.verifying import found, run_verify


def differs(c, table):
    try:
        c.assert_equal(table)
    except AssertionError:
        return True
    return False


def check(c, seed, **options):
    tables = check_every_type(c, seed, **options)
    c.workflow["spans"] = [{"chunk_bytes": 600}]
    c.source.run(*(table.change() for table in tables for _ in range(2)))
    assert [(v.table, v.failure, v.samples) for v in run_verify(c) if not v.passed] == []
    c.sync()
    # The stream never hears of these.
    c.source.run("SET sql_log_bin = 0", *(table.change() for table in tables for _ in range(2)))
    expected = {table.name for table in tables if differs(c, table.name)}
    verdicts = run_verify(c, repair=True, passes=True)
    assert expected and {verdict.table for verdict in verdicts if found([verdict])} == expected
    c.assert_equal()


def test_some_types(cluster):
    check(cluster(), 1, share=0.04)


@pytest.mark.soak
@pytest.mark.parametrize("seed", [2, 3])
def test_every_type(cluster, seed):
    check(cluster(), seed)


@pytest.mark.soak
@pytest.mark.parametrize("side", ["server", "target_server"])
def test_between_mysql_and_mariadb(cluster, mysql, tmp_path, side):
    with LocalMySQL(find_mariadbd(), tmp_path / "mariadb") as mariadb:
        c = cluster(**{"server": mysql, "target_server": mysql, side: mariadb})
        check(c, 4, mariadb=True, share=0.2)
        c.close()
