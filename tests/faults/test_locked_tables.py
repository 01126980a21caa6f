"""One table that the application has locked must not hold up its other tables, or their streams."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import pytest

from shardferry.cutover import Steps
from support.cluster import wait_for
from support.cutovers import command, verified
from support.mariadb import find_mariadbd
from support.servers import MySQLServer

# Far longer than we hold a lock, and far shorter than we wait for one.
ALTER_B = "SET lock_wait_timeout = 15", "ALTER TABLE b COMMENT 'altered'"


@pytest.fixture(scope="module", params=["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def server(request, tmp_path_factory):
    if request.param == "mysql":
        yield request.getfixturevalue("mysql")
        return
    with MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as mariadb:
        yield mariadb


@contextmanager
def locked(database, table):
    with closing(database.connect()) as connection:
        connection.cursor().execute(f"LOCK TABLES {table} WRITE")
        yield connection.cursor()


def with_changes_pending(c, ready=lambda c: c.sync()):
    """`b` comes first, so it is held when `z` is asked for."""
    c.source.run(*(f"CREATE TABLE {name} (id INT PRIMARY KEY)" for name in "bz"))
    ready(c)
    c.source.run("BEGIN", "INSERT INTO b VALUES (1)", "INSERT INTO z VALUES (1)", "COMMIT")
    return c


def await_waiting(database, sessions=1):
    sql = "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock' AND DB = DATABASE()"
    wait_for(lambda: len(database.run(sql)) >= sessions)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["source", pytest.param("target", marks=pytest.mark.soak)])
def test_a_follower_goes_on_without_a_locked_table_and_says_so(cluster, cli, server, side):
    c = with_changes_pending(cluster(server=server))
    database = getattr(c, side)
    with locked(database, "z"):
        c.start("run", "--follow")
        await_waiting(database)
        database.run(*ALTER_B)
        c.source.run("INSERT INTO b VALUES (2)")
        wait_for(lambda: c.target.count("b") == 2)
        [stream] = cli(c, "status", "move", "--json").json["tables"]["z"]["streams"]
        assert (stream["behind"], "another session has locked z" in stream["reason"]) == (True, True)
        assert "another session has locked z" in cli(c, "status").out
    wait_for(lambda: not c.views()["z"].streams[0].status.behind)
    assert c.views()["z"].streams[0].reason is None
    c.assert_equal()


@pytest.mark.soak
def test_a_run_ends_only_when_the_locked_table_has_caught_up(lake):
    c = with_changes_pending(lake())
    with ThreadPoolExecutor(1) as pool:
        with locked(c.source, "z") as session:
            session.execute("ALTER TABLE z ADD n INT")
            run = pool.submit(c.sync)
            wait_for(lambda: c.count("b") == 1)
            assert not run.done()
        run.result()
    c.assert_equal()


@pytest.mark.slow
def test_a_switch_does_not_pass_a_locked_table(cluster, server):
    c = with_changes_pending(cluster(server=server), verified)
    with ThreadPoolExecutor(1) as pool:
        with closing(c.source.connect()) as connection:
            session, is_locked = connection.cursor(), Event()

            def lock_once_the_fence_is_installed(_step):
                if not is_locked.is_set() and session.execute("SHOW TRIGGERS LIKE 'z'"):
                    for sql in ("INSERT INTO b VALUES (2)", "INSERT INTO z VALUES (2)", "LOCK TABLES z WRITE"):
                        session.execute(sql)
                    is_locked.set()

            switch = pool.submit(command, c, "switch", Steps(observer=lock_once_the_fence_is_installed))
            wait_for(lambda: is_locked.is_set() and c.target.count("b") == 2)
            assert not switch.done()
        switch.result()
    assert c.target.count("z") == 2


@pytest.mark.soak
def test_a_filter_lets_go_of_its_table_while_it_waits_for_another(cluster, server):
    c = cluster(server=server, initial_snapshot_filters={"b": "id IN (SELECT id FROM z)"}, tables={"include": ["b"]})
    with_changes_pending(c, ready=lambda _: None)
    with ThreadPoolExecutor(1) as pool:
        with locked(c.source, "z"):
            run = pool.submit(c.sync)
            await_waiting(c.source)
            c.source.run(*ALTER_B)
        run.result()
    c.assert_equal("b")


def test_a_copy_lets_go_of_its_table_while_it_waits_for_a_cascades_parent(cluster, server):
    c = cluster(server=server, tables={"include": ["b"]})
    child = "CREATE TABLE {} (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES {} (id) ON DELETE CASCADE)"
    c.source.run("CREATE TABLE z (id INT PRIMARY KEY)", child.format("m", "z"), child.format("b", "m"))
    c.source.run(*(f"INSERT INTO {name} VALUES (1)" for name in "zmb"))
    # LOCK TABLES would lock the children too. An ALTER that waits for a reader shuts only its own table.
    with ThreadPoolExecutor(2) as pool, closing(c.source.connect()) as altering:
        with closing(c.source.connect()) as reader:
            reader.begin()
            reader.cursor().execute("SELECT * FROM z")
            alter = pool.submit(altering.cursor().execute, "ALTER TABLE z ADD n INT FIRST")
            await_waiting(c.source)
            run = pool.submit(c.sync)
            await_waiting(c.source, 2)
            c.source.run("SET lock_wait_timeout = 15", "LOCK TABLES b WRITE", "UNLOCK TABLES")
        alter.result()
        run.result()
    c.source.run("DELETE FROM z")
    c.sync()
    c.assert_equal("b")
