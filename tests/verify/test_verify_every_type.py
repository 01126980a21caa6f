"""Over generated tables of every type and key shape, verification agrees with the tests' own comparison."""

from random import Random

import pytest

from support.generated import LENIENT, RandomTable, charsets_of, kinds
from support.mariadb import find_mariadbd
from support.servers import MySQLServer
from support.verifying import found, run_verify


def differs(c, table):
    try:
        c.assert_equal(table)
    except AssertionError:
        return True
    return False


def verified_tables(c, seed, share):
    """Copied, and verified in small chunks with changes in flight."""
    random = Random(seed)
    every_kind = kinds(charsets_of(c.source.server, c.target.server))
    tables = [RandomTable(random, f"t{i}", k, every_kind) for i, k in enumerate(every_kind) if random.random() < share]
    c.source.run(LENIENT, *(statement for table in tables for statement in (table.create, table.insert(12))))
    c.sync()
    c.workflow["spans"] = [{"chunk_bytes": 600}]
    c.source.run(*(table.change() for table in tables for _ in range(2)))
    assert [(v.table, v.failure, v.samples) for v in run_verify(c) if not v.passed] == []
    c.sync()
    return tables


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.04, pytest.param(1, marks=pytest.mark.soak)])
def test_changes_that_the_stream_never_hears_of(cluster, share):
    c = cluster()
    tables = verified_tables(c, 1, share)
    c.source.run("SET sql_log_bin = 0", *(table.change() for table in tables for _ in range(2)))
    expected = {table.name for table in tables if differs(c, table.name)}
    verdicts = run_verify(c, repair=True, passes=True)
    assert expected and {verdict.table for verdict in verdicts if found([verdict])} == expected
    c.assert_equal()


@pytest.mark.soak
@pytest.mark.parametrize("side", ["server", "target_server"])
def test_between_mysql_and_mariadb(cluster, mysql, tmp_path, side):
    with MySQLServer(find_mariadbd(), tmp_path / "mariadb") as mariadb:
        c = cluster(**{"server": mysql, "target_server": mysql, side: mariadb})
        tables = verified_tables(c, 4, 0.2)
        c.target.run(*(f"DELETE FROM {table.name} LIMIT 1" for table in tables))
        expected = [c.source.count(table.name) - c.target.count(table.name) for table in tables]
        counts = {verdict.table: verdict.differences for verdict in run_verify(c, repair=True, passes=True)}
        assert [counts[table.name] for table in tables] == expected
        c.close()
