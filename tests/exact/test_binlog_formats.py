"""The forms that a binlog can take."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cluster import wait_for


@pytest.fixture
def c(cluster):
    """Tables `t` and `other`, copied."""
    c = cluster()
    for name in ("t", "other"):
        c.source.run(f"CREATE TABLE {name} (id int PRIMARY KEY, v int)", f"INSERT INTO {name} VALUES (1, 1), (2, 2)")
    c.sync()
    return c


def assert_streams(c):
    copy = c.copies("t")
    c.sync()
    c.assert_equal()
    assert c.copies("t") == copy


@pytest.mark.slow
def test_tagged_gtids(c):
    origin = uuid.UUID(int=2**128 - 1 - uuid.uuid4().int % 2**32)
    for key, gtid in enumerate(["AUTOMATIC:Some_tag", f"{origin}:t:{2**62}", f"{origin}:{'x' * 32}:7"]):
        c.source.run(f"SET gtid_next = '{gtid}'", f"INSERT INTO t VALUES ({key + 10}, 0)", "SET gtid_next = AUTOMATIC")
        assert_streams(c)
    assert f"{origin}:t:{2**62}" in c.views()["t"].streams[0].status.position
    # A new copy has no place in the file yet, and so asks by GTID.
    c.source.run("TRUNCATE t")
    c.sync()
    c.assert_equal()


def test_rotation_and_checksums_switched_off_and_on(c):
    try:
        for number, step in enumerate(["FLUSH BINARY LOGS", "SET GLOBAL binlog_checksum = NONE", "FLUSH BINARY LOGS"]):
            c.source.run(f"INSERT INTO t VALUES ({number + 10}, 0)", step, "UPDATE t SET v = v + 1 WHERE id = 1")
            assert_streams(c)
        c.source.run("DELETE FROM t WHERE id = 10")
    finally:
        c.source.run("SET GLOBAL binlog_checksum = CRC32")
    c.source.run("DELETE FROM t WHERE id = 11")
    assert_streams(c)


def test_create_table_select_and_hidden_index_columns(c):
    c.source.run("CREATE TABLE made (PRIMARY KEY (id)) SELECT * FROM t", "UPDATE t SET v = 5")
    c.source.run("ALTER TABLE t ADD INDEX ((v + 1)), ADD w int FIRST", "UPDATE t SET id = id + 10")
    assert_streams(c)
    c.source.run("DELETE FROM made WHERE id = 1", "DELETE FROM t WHERE id = 11")
    assert_streams(c)


def test_minimal_images_that_leave_out_a_defaulted_key(cluster):
    c = cluster()
    defaults = ["int DEFAULT 5", "varchar(9) DEFAULT 'é\\\\'", "enum('a','b') DEFAULT 'b'", "bit(3) DEFAULT 5"]
    defaults += ["datetime(6) DEFAULT NOW(6)", "binary(16) DEFAULT (UUID_TO_BIN(UUID()))", "int AS (id + 1) STORED"]
    for number, default in enumerate(defaults):
        c.source.run(f"CREATE TABLE t{number} (id int, k {default}, v int, PRIMARY KEY (k, id))")
    c.sync()
    c.source.run("SET binlog_row_image = MINIMAL")
    for change in ("INSERT INTO {} (id) VALUES (1), (2)", "UPDATE {} SET id = id + 2", "DELETE FROM {} LIMIT 1"):
        c.source.run(*(change.format(name) for name in c.source.tables()))
        c.sync()
        c.assert_equal()


@pytest.mark.parametrize(
    "statement",
    ["UPDATE t SET v = 9", "INSERT INTO t SELECT id + 5, v FROM other", "/* x */ DELETE FROM `t` WHERE id = 1"],
)
def test_a_write_logged_as_a_statement_stops_only_its_table(c, statement):
    c.source.run("SET binlog_format = STATEMENT", statement, "SET binlog_format = ROW", "UPDATE other SET v = 0")
    [(table, reason)] = c.try_sync().items()
    assert table == "t" and "binlog_format=ROW" in reason
    c.assert_equal("other")


def test_a_statement_that_fires_a_trigger_stops_the_tables_it_may_reach(c):
    c.source.run("CREATE TRIGGER spread AFTER UPDATE ON other FOR EACH ROW UPDATE t SET v = v + 1")
    c.source.run("SET binlog_format = STATEMENT", "UPDATE other SET v = 9")
    assert c.try_sync().keys() == {"t", "other"}


def prepare(c, statement):
    """Leaves a prepared transaction, and returns its name and the session that holds it."""
    name, session = uuid.uuid4().hex, c.source.connect().cursor()
    for step in (f"XA START '{name}'", statement, f"XA END '{name}'", f"XA PREPARE '{name}'"):
        session.execute(step)
    return name, session


@pytest.mark.parametrize("outcome", ["COMMIT", "ROLLBACK"])
def test_an_xa_transaction_that_stays_prepared_across_runs(c, outcome):
    name, session = prepare(c, "UPDATE t SET id = 7 WHERE id = 1")
    try:
        for _ in range(2):
            c.source.run("UPDATE t SET v = v + 1 WHERE id = 2", "FLUSH BINARY LOGS")
            assert_streams(c)
    finally:
        session.execute(f"XA {outcome} '{name}'")
    assert_streams(c)
    assert c.target.value("SELECT MAX(id) FROM t") == (7 if outcome == "COMMIT" else 2)


def test_a_copy_waits_for_an_xa_transaction_prepared_before_it(cluster):
    c = cluster()
    c.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    name, session = prepare(c, "INSERT INTO t VALUES (1)")
    asked = "SHOW GLOBAL STATUS LIKE 'Com_xa_recover'"
    before = int(c.source.run(asked)[0][1])
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(c.sync)
        try:
            wait_for(lambda: run.done() or int(c.source.run(asked)[0][1]) > before + 2)
            assert not run.done()
        finally:
            session.execute(f"XA COMMIT '{name}'")
        run.result()
    assert c.target.count("t") == 1
