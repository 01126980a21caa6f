"""A cutover command that meets an open transaction names it, and leaves the application alone meanwhile."""

import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ShardferryError
from support.background import repeating
from support.cluster import wait_for
from support.contention import PARENT_FIRST, BusyClients, as_plain_account, with_foreign_keys
from support.cutovers import FENCED, ROWS, command, rows, takes_writes, verified, with_items, writable
from support.mariadb import find_mariadbd
from support.replica import admin
from support.servers import MySQLServer

SECRET = "a customer's secret"
READ = f'SELECT * FROM items WHERE id = 1 AND "{SECRET}" <> ""'
WRITE = f'UPDATE items SET n = 1 WHERE id = 1 AND "{SECRET}" <> ""'


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    with MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as server:
        yield server


@pytest.fixture(params=["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def server(request):
    return request.getfixturevalue(request.param)


@contextmanager
def idle_after(database, statement):
    with closing(database.connect()) as connection:
        connection.begin()
        connection.cursor().execute(statement)
        yield connection


@contextmanager
def seldom_queued(database):
    """Looks again and again for a statement in the queue of a table's lock, or of the fence's row."""
    looks = []
    sql = (
        "SELECT 1 FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND ID <> CONNECTION_ID()"
        " AND (STATE LIKE 'Waiting for table%' OR INFO LIKE '%UPDATE%' AND INFO LIKE '%_shardferry_fence%')"
    )
    with closing(database.connect()) as watcher, repeating(lambda: looks.append(watcher.cursor().execute(sql)), 0.02):
        yield
    # The aim is a tenth. This leaves room for a busy machine, and is far below a command that never backs off.
    assert sum(map(bool, looks)) < len(looks) / 3


def assert_names(result, connection):
    assert result.code == 1
    warning, *_, error = (line for line in result.err.splitlines() if "transaction" in line)
    for line in (warning, error):
        assert re.search(rf"connection {connection.thread_id()} of root@127.0.0.1, open for \d+ s", line), line
    assert "waiting" in warning and "did not finish" in error
    assert SECRET not in result.err + result.out


@pytest.mark.slow
def test_switch_names_an_idle_reader_and_lets_the_table_be_read(cluster, cli, server):
    made = with_items(cluster(server=server))
    with idle_after(made.source, READ) as reader, seldom_queued(made.source):
        assert_names(cli(made, "switch", "move", "--yes", "--timeout", "3"), reader)
    assert writable(made) == (["-"], [])


@pytest.mark.slow
def test_an_idle_writer_on_one_shard_neither_stalls_it_nor_fences_the_other(cluster, cli, server):
    made = with_items(cluster(2, 1, server=server))
    command(made, "switch")
    command(made, "reverse")
    [other] = [database for database in made.sources.values() if database is not made.source_of(1)]
    accepted = []
    with (
        idle_after(made.source_of(1), WRITE) as writer,
        seldom_queued(made.source_of(1)),
        repeating(lambda: accepted.append(takes_writes(other)), 0.02),
    ):
        assert_names(cli(made, "switch", "move", "--yes", "--timeout", "4"), writer)
    assert accepted and all(accepted)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("name", "side", "statement"),
    [
        ("reverse", "target", WRITE),
        ("complete", "source", READ),
        ("cancel", "target", READ),
    ],
)
def test_the_other_commands_name_it_too_and_go_on_once_it_has_ended(cluster, cli, server, name, side, statement):
    made = with_items(cluster(server=server))
    if name != "cancel":
        command(made, "switch")
    database = getattr(made, side)
    with idle_after(database, statement) as blocker, seldom_queued(database):
        assert_names(cli(made, name, "move", "--yes", "--timeout", "4"), blocker)
    assert cli(made, name, "move", "--yes").code == 0
    assert rows(made.targets if name == "complete" else made.sources) == ROWS


@pytest.mark.soak
def test_complete_does_not_wait_for_a_reader_on_the_target(cluster, cli, server):
    made = with_items(cluster(server=server))
    command(made, "switch")
    with idle_after(made.target, READ):
        assert cli(made, "complete", "move", "--yes", "--timeout", "4").code == 0
    assert rows(made.targets) == ROWS


@pytest.mark.soak
def test_an_account_that_cannot_see_the_blocker_is_told_the_grant_that_names_it(cluster, cli, mysql):
    made = cluster()
    as_plain_account(made)
    with_items(made)
    with idle_after(made.source, READ) as reader:
        with seldom_queued(made.source):
            result = cli(made, "switch", "move", "--yes", "--timeout", "3")
        assert result.code == 1
        admin(mysql, *re.findall(r"GRANT [^;]+", result.err))
        result = cli(made, "switch", "move", "--yes", "--timeout", "2")
        assert f"connection {reader.thread_id()} of root@127.0.0.1, idle for" in result.err


@pytest.mark.soak
@pytest.mark.parametrize("statement", [READ, WRITE])
def test_the_command_goes_on_when_the_transaction_ends(cluster, server, caplog, statement):
    made = with_items(cluster(server=server))
    if statement == WRITE:
        command(made, "switch")
        command(made, "reverse")
    with ThreadPoolExecutor(1) as pool, idle_after(made.source, statement) as blocker:
        switching = pool.submit(command, made, "switch")
        wait_for(lambda: f"connection {blocker.thread_id()} " in caplog.text)
        made.source.run("UPDATE items SET n = 2 WHERE id = 2")
        blocker.commit()
        switching.result()
    assert rows(made.targets) == [(1, int(statement == WRITE)), (2, 2), *ROWS[2:]]


@pytest.mark.soak
def test_a_reader_of_the_new_side_does_not_keep_the_writers_paused(cluster, server):
    made = cluster(server=server)
    made.source.run("CREATE TABLE items (id BIGINT AUTO_INCREMENT PRIMARY KEY, n INT NOT NULL)")
    made.insert("items", ROWS)
    command(verified(made), "switch")
    made.target.run("INSERT INTO items VALUES (900, 0)", "DELETE FROM items WHERE id = 900")
    with idle_after(made.source, READ) as reader:
        named = f"AUTO_INCREMENT.*connection {reader.thread_id()} .*gave up early"
        with pytest.raises(ShardferryError, match=named):
            command(made, "reverse", timeout=15)
    assert writable(made) == ([], ["-"])


@pytest.mark.soak
def test_tries_grow_until_they_outlast_transactions_that_always_overlap(cluster, server):
    made = with_items(cluster(server=server))

    def slow_writer(key):
        def write():
            with closing(made.source.connect()) as connection, connection.cursor() as cursor:
                connection.begin()
                try:
                    cursor.execute("UPDATE items SET n = 0 WHERE id = %s", (key,))
                except connection.OperationalError as error:
                    assert error.args[0] == FENCED
                    return
                cursor.execute("DO SLEEP(%s)", (0.6 + key / 10,))
                connection.commit()

        return repeating(write, 0.001)

    with slow_writer(1), slow_writer(2), slow_writer(3):
        command(made, "switch", timeout=120)
    assert writable(made) == ([], ["-"])


def test_a_transaction_that_holds_one_shard_and_waits_at_another_does_not_prevent_a_switch(cluster, server):
    made = with_items(cluster(2, 1, server=server))
    [other] = [database for database in made.sources.values() if database is not made.source_of(1)]
    has_written = threading.Event()

    def span_shards():
        with idle_after(made.source_of(1), WRITE):
            has_written.set()
            # It ends only once the other shard has made it wait, or has refused it.
            sql = "SELECT 1 FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND INFO LIKE '%FOR UPDATE'"
            wait_for(lambda: made.source_of(1).run(f"{sql} AND ID <> CONNECTION_ID()"))
            takes_writes(other)

    with ThreadPoolExecutor(1) as pool:
        spanning = []

        def begin(step):
            if "writes in flight" in step:
                spanning.append(pool.submit(span_shards))
                has_written.wait()

        command(made, "switch", Steps(observer=begin))
        spanning[0].result()
    assert rows(made.targets) == ROWS
    assert writable(made) == ([], ["-"])


@pytest.mark.soak
def test_a_command_that_freezes_behind_its_gates_does_not_keep_the_writers_there(cluster):
    made = with_foreign_keys(cluster(lease_seconds=5))
    gates = "SELECT 1 FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND INFO LIKE 'CREATE TRIGGER %gate%'"
    process = made.start("switch", "move", "--yes")
    while True:
        assert process.poll() is None, "no gate was seen"
        if made.source.run(gates):
            process.send_signal(signal.SIGSTOP)
            if made.source.run(gates):
                break
            process.send_signal(signal.SIGCONT)
    with BusyClients(made, PARENT_FIRST) as clients:
        clients.through()
    assert clients.errors == {}
    made.source.run("CREATE TRIGGER mine BEFORE INSERT ON items FOR EACH ROW DO 0")
    assert not [name for name, *_ in made.source.run("SHOW TRIGGERS") if "gate" in name]
