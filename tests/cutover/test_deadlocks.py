"""Transactions over tables that foreign keys join see only waits and the fence's refusal."""

import re
from contextlib import closing

import pytest

from support.contention import (
    CHILD_FIRST,
    DEADLOCK,
    PARENT_FIRST,
    READ_FIRST,
    BusyClients,
    as_plain_account,
    with_foreign_keys,
)
from support.cutovers import command, with_items
from support.mariadb import find_mariadbd
from support.replica import admin
from support.servers import MySQLServer

soak = pytest.mark.soak


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    with MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("server", ["mysql", pytest.param("mariadb", marks=soak)])
@pytest.mark.parametrize(
    ("transaction", "commands"),
    [
        pytest.param(PARENT_FIRST, ("switch", "complete"), id="parent first, completed"),
        pytest.param(CHILD_FIRST, ("switch", "reverse", "cancel"), id="child first, cancelled"),
        pytest.param(PARENT_FIRST, ("switch", "reverse", "cancel"), id="parent first, cancelled", marks=soak),
        pytest.param(CHILD_FIRST, ("switch", "complete"), id="child first, completed", marks=soak),
    ],
)
def test_no_client_is_deadlocked(cluster, request, server, transaction, commands):
    made = with_foreign_keys(cluster(server=request.getfixturevalue(server)))
    with BusyClients(made, transaction) as clients:
        clients.through(*commands, timeout=120)
    assert clients.errors == {}
    remaining = made.target if "complete" in commands else made.source
    clients.assert_all_kept(remaining)
    assert remaining.run("SHOW TRIGGERS") == []


@soak
@pytest.mark.parametrize("transactions", [[READ_FIRST], [PARENT_FIRST, CHILD_FIRST]], ids=["reads first", "any order"])
def test_clients_that_no_gate_can_protect_do_not_prevent_a_cutover(cluster, transactions):
    made = with_foreign_keys(cluster())
    with BusyClients(made, *transactions) as clients:
        clients.through("switch", "complete", timeout=60)
    assert clients.errors.keys() <= {DEADLOCK}
    clients.assert_all_kept(made.target)


@soak
def test_an_account_that_sees_no_locks_is_warned_and_can_still_switch(cluster, caplog):
    made = cluster()
    as_plain_account(made)
    with BusyClients(with_foreign_keys(made), PARENT_FIRST) as clients:
        clients.through("switch", "complete", timeout=120)
    assert clients.errors.keys() <= {DEADLOCK}
    assert "GRANT SELECT ON performance_schema.metadata_locks" in caplog.text
    clients.assert_all_kept(made.target)


@soak
def test_an_account_with_no_connections_to_spare_is_warned_and_can_still_cancel(cluster, mysql, caplog, monkeypatch):
    made = cluster()
    user = as_plain_account(made, "SELECT ON performance_schema.*")
    with_foreign_keys(made)
    command(made, "switch")
    # As after a kill before the last step of `reverse`, `cancel` has triggers to drop on the side that takes writes.
    monkeypatch.setattr("shardferry.cutover.switching.drop_open_triggers", lambda _command: None)
    command(made, "reverse")
    assert made.source.run("SHOW TRIGGERS")
    admin(mysql, f"ALTER USER {user} WITH MAX_USER_CONNECTIONS 8")
    command(made, "cancel")
    assert "max_user_connections" in caplog.text
    assert made.source.run("SHOW TRIGGERS") == []


def test_an_idle_writer_of_a_neighbour_that_does_not_hold_the_table_is_not_waited_for(cluster):
    made = with_foreign_keys(cluster(tables=["items"]))
    with closing(made.source.connect()) as idle:
        idle.begin()
        idle.cursor().execute("INSERT INTO orders VALUES (1, 0)")
        command(made, "switch")


def test_check_prints_the_grant_where_there_are_foreign_keys(cluster, cli, mysql):
    made = cluster()
    as_plain_account(made)
    with_items(made)
    assert "metadata_locks" not in cli(made, "check").out
    made.source.run("CREATE TABLE tags (id BIGINT PRIMARY KEY, FOREIGN KEY (id) REFERENCES items (id))")
    result = cli(made, "check")
    assert result.code == 0 and "error 1213" in result.out
    admin(mysql, *re.findall(r"GRANT SELECT ON performance_schema[^;]+", result.out))
    assert "error 1213" not in cli(made, "check").out
