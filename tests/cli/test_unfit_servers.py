"""Old servers, clusters and binlog formats: `check` names what `run` or `switch` then refuses, in the same words."""

import uuid
from contextlib import closing

import pytest

from shardferry.local.mysqld import LocalMySQL, find_mysqld
from shardferry.local.programs import fetch
from shardferry.local.server import free_port
from support.cluster import Database
from support.cutovers import ITEMS, ROWS, kill_at, rows, with_items, writable
from support.disguise import Disguise
from support.generated import check_every_type
from support.mariadb import find_galera, find_mariadbd
from support.replica import admin
from support.servers import MySQLServer

MYSQL_NEEDS = "and shardferry needs 8.0.17 or later on a source, and 8.0.23 or later on a target"


class OldMySQL(LocalMySQL):
    """Without the options that only later releases know."""

    is_mariadb = False
    _mysql_only = ("--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--secure-file-priv=NULL")

    def initialize(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        grants = self.folder / "init.sql"
        grants.write_text("CREATE USER root@'127.0.0.1';\nGRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;\n")
        self._prepare_data([self.program, *self._common_options(), "--initialize-insecure", f"--init-file={grants}"])

    def _command(self):
        return [*super()._command(), "--loose-mysqlx=OFF"]


def filled(c):
    c.each_source(ITEMS)
    c.insert("items", ROWS)
    return c


def found(cli, c, level):
    return [each for each in cli(c, "check", "--json").json["findings"] if each["level"] == level]


def assert_run_refuses(cli, c, words):
    """With the cause that `check` gives as its only error, and with nothing made on the target."""
    [error] = found(cli, c, "error")
    assert words in error["cause"]
    ran = cli(c, "run")
    assert ran.code == 1
    assert error["cause"] in ran.err
    assert (c.target.name,) not in admin(c.target.server, "SHOW DATABASES")
    return error


def assert_switch_refuses(cli, c, words):
    [warning] = [each for each in found(cli, c, "warning") if words in each["cause"]]
    for flags in ([], ["--no-reverse"]):
        switched = cli(c, "switch", "move", "--yes", *flags)
        assert switched.code == 1
        assert warning["cause"].removesuffix(", so `switch` will refuse") in switched.err
    assert ("_shardferry_fence",) not in c.source.run("SHOW TABLES")
    assert writable(c)[0] == [*c.sources]


def assert_round_trip(cli, c):
    assert cli(c, "switch", "move", "--yes").code == 0
    c.target.run("UPDATE items SET n = 5 WHERE id = 1", "DELETE FROM items WHERE id = 2")
    assert cli(c, "reverse", "move", "--yes").code == 0
    assert rows(c.sources) == [(1, 5), *ROWS[2:]]


@pytest.fixture
def binlog_format(mysql):
    """Sets it for the shared server's new sessions, until the test ends."""
    yield lambda value: admin(mysql, f"SET GLOBAL binlog_format = {value}")
    admin(mysql, "SET GLOBAL binlog_format = ROW")


@pytest.mark.parametrize(
    ("side", "version", "words"),
    [
        ("old", "5.7.44-log", f"is MySQL 5.7.44, {MYSQL_NEEDS}"),
        ("old", "8.0.16", f"is MySQL 8.0.16, {MYSQL_NEEDS}"),
        ("new", "8.0.22-13", f"is MySQL 8.0.22, {MYSQL_NEEDS}"),
        ("old", "5.5.5-10.3.17-MariaDB", "is MariaDB 10.3.17, and shardferry needs 10.3.18 or later on a source"),
        ("old", "5.5.5-10.4.7-MariaDB", "is MariaDB 10.4.7, and shardferry needs 10.4.8 or later on a source"),
    ],
)
def test_a_version_that_is_too_old(cluster, cli, mysql, side, version, words):
    c = filled(cluster())
    with closing(Disguise(mysql, greeting=version, rewrites={"@@global.version": repr(version)})) as server:
        c.config["keyspaces"][side]["shards"]["-"] = server.url(c.source if side == "old" else c.target)
        assert_run_refuses(cli, c, words)


def test_the_version_in_a_proxys_greeting_does_not_count(cluster, cli, mysql):
    c = filled(cluster())
    with closing(Disguise(mysql, greeting="5.5.30")) as proxy:
        c.config["keyspaces"]["new"]["shards"]["-"] = proxy.url(c.target)
        assert found(cli, c, "error") == []
        c.sync()
    c.assert_equal()


@pytest.mark.soak
def test_mysql_5_7_is_refused_by_every_command(cluster, cli, tmp_path):
    words = f"is MySQL 5.7.20, {MYSQL_NEEDS}"
    with OldMySQL(fetch("mysqld", "mysql 5.7.20.*"), tmp_path / "server") as old:
        assert_run_refuses(cli, filled(cluster(target_server=old)), words)
        c = filled(cluster(server=old))
        assert [words in each["cause"] for each in found(cli, c, "error")] == [True, True]
        for command in ("run", "plan", "verify", "start move", "tables list move", "switch move --yes"):
            result = cli(c, *command.split())
            assert (command, result.code, words in result.err) == (command, 1, True)


@pytest.mark.soak
def test_mysql_8_0_19_is_a_source_and_no_target(cluster, cli, mysql, tmp_path, monkeypatch):
    run = Database.run
    # The generated tables have invisible columns.
    monkeypatch.setattr(Database, "run", lambda self, *sql: run(self, *(s.replace(" INVISIBLE", "") for s in sql)))
    with OldMySQL(fetch("mysqld", "mysql-server 8.0.19.*"), tmp_path / "server") as old:
        assert_run_refuses(cli, filled(cluster(2, 1, target_server=old)), f"is MySQL 8.0.19, {MYSQL_NEEDS}")
        c = cluster(server=old, target_server=mysql)
        check_every_type(c, seed=4)
        assert cli(c, "verify").code == 0
        assert_round_trip(cli, with_items(cluster(server=old, target_server=mysql)))


@pytest.mark.soak
def test_mysql_8_0_25_takes_a_merge(cluster, cli, tmp_path):
    with OldMySQL(fetch("mysqld", "mysql-server 8.0.25.*"), tmp_path / "server") as old:
        c = cluster(2, 1, target_server=old)
        c.each_source("CREATE TABLE keyless (id INT)")
        c.insert("keyless", [(1,), (1,), (4,)])
        with_items(c).assert_equal()
        assert "_source_shard" in c.target.definition("keyless")
        assert_round_trip(cli, with_items(cluster(2, 1, target_server=old)))


def test_a_target_that_logs_statements(cluster, cli, binlog_format):
    c = filled(cluster(mode="snapshot"))
    binlog_format("STATEMENT")
    error = assert_run_refuses(cli, c, "has binlog_format=STATEMENT")
    assert error["remedy"].startswith("Run: SET PERSIST binlog_format = ROW;")
    binlog_format("MIXED")
    assert all(each["cause"].startswith("it is blocked") for each in found(cli, c, "error"))
    c.sync()
    assert found(cli, c, "error") == []
    c.assert_equal()


def test_a_source_that_logs_statements_cannot_be_fenced(cluster, cli, binlog_format):
    c = with_items(cluster())
    binlog_format("STATEMENT")
    assert_switch_refuses(cli, c, "has binlog_format=STATEMENT, in which")


@pytest.mark.slow
def test_reverse_replication_waits_for_a_source_that_logs_statements(cluster, cli, mysql):
    c = with_items(cluster())
    assert cli(c, "switch", "move", "--yes").code == 0
    c.target.run("DELETE FROM items WHERE id = 1")
    with closing(Disguise(mysql, variables={"binlog_format": "STATEMENT"})) as source:
        c.config["keyspaces"]["old"]["shards"]["-"] = source.url(c.source)
        assert "has binlog_format=STATEMENT, in which" in c.try_sync()["items"]
    c.config["keyspaces"]["old"]["shards"]["-"] = c.source.url
    c.sync()
    assert rows(c.sources) == ROWS[1:]


def test_a_primary_that_logs_mixed_behind_a_replica_that_logs_rows(cluster, cli, mysql):
    c = filled(cluster())
    with closing(Disguise(mysql, variables={"binlog_format": "MIXED"})) as primary:
        c.config["keyspaces"]["old"]["shards"]["-"] = {"primary": primary.url(c.source), "replica": c.source.url}
        assert cli(c, "run").code == cli(c, "verify").code == 0
        assert_switch_refuses(cli, c, "has binlog_format=MIXED")


@pytest.mark.soak
def test_a_mixed_target_is_switched_to_without_reverse(cluster, cli, tmp_path):
    with MySQLServer(find_mysqld(), tmp_path / "server", ["--binlog-format=MIXED"]) as mixed:
        c = with_items(cluster(target_server=mixed))
        [warning] = found(cli, c, "warning")
        assert warning["cause"].endswith("has binlog_format=MIXED, so `switch` will need --no-reverse")
        assert "has binlog_format=MIXED" in cli(c, "switch", "move", "--yes").err
        c.source.run("DELETE FROM items WHERE id = 1")
        assert cli(c, "switch", "move", "--yes", "--no-reverse").code == 0
        assert (rows(c.targets), writable(c)) == (ROWS[1:], ([], ["-"]))


@pytest.mark.soak
def test_a_galera_node_can_only_be_read(cluster, cli, mysql, tmp_path):
    options = [
        *("--wsrep-on=ON", f"--wsrep-provider={find_galera()}", "--wsrep-cluster-address=gcomm://"),
        f"--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{free_port()};gcache.size=4M",
        *("--wsrep-node-address=127.0.0.1", "--log-slave-updates=ON"),
    ]
    with MySQLServer(find_mariadbd(), tmp_path / "server", options) as node:
        c = with_items(cluster(server=node, target_server=mysql))
        c.source.run("DELETE FROM items WHERE id = 1")
        c.sync()
        assert rows(c.targets) == ROWS[1:]
        assert_switch_refuses(cli, c, "is a Galera node")
        assert cli(c, "cancel", "move", "--yes").code == 0
        for wsrep_on in ("ON", "OFF"):
            admin(node, f"SET GLOBAL wsrep_on = {wsrep_on}")
            assert_run_refuses(cli, filled(cluster(target_server=node)), "is a Galera node")


@pytest.mark.soak
def test_a_replication_group_must_have_a_single_primary(cluster, cli, mysql, tmp_path):
    options = [
        *("--plugin-load-add=group_replication.so", "--report-host=127.0.0.1"),
        f"--group-replication-group-name={uuid.uuid4()}",
        *("--group-replication-start-on-boot=OFF", "--group-replication-bootstrap-group=ON"),
        "--group-replication-single-primary-mode=OFF",
        "--group-replication-communication-stack=MYSQL",
    ]
    server = MySQLServer(find_mysqld(), tmp_path / "server", options)
    # By this communication stack the group uses the server's own port, which is bound to loopback.
    server.options.append(f"--group-replication-local-address=127.0.0.1:{server.port}")
    with server as member:
        admin(member, "START GROUP_REPLICATION USER = 'root'")
        words = "is in a multi-primary replication group"
        assert_switch_refuses(cli, with_items(cluster(server=member, target_server=mysql)), words)
        c = filled(cluster(target_server=member))
        admin(member, assert_run_refuses(cli, c, words)["remedy"].removeprefix("Run: "))
        assert cli(c, "run").code == cli(c, "verify").code == 0
        assert_round_trip(cli, c)


@pytest.mark.soak
def test_a_move_to_a_server_that_logs_statements_is_cancelled(cluster, cli, binlog_format):
    c = with_items(cluster())
    binlog_format("STATEMENT")
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert ([*c.target.run("SHOW TABLES")], rows(c.sources)) == ([], ROWS)


@pytest.fixture(params=["statements", "multi-primary"])
def make_unfit(request, mysql, binlog_format):
    """Makes both sides unfit to be written, and returns the words that say so."""
    group = {"group_replication_group_name": "g", "group_replication_single_primary_mode": "OFF"}
    with closing(Disguise(mysql, variables=group)) as member:

        def make(c):
            if request.param == "statements":
                binlog_format("STATEMENT")
                return "has binlog_format=STATEMENT"
            c.config["keyspaces"]["old"]["shards"]["-"] = member.url(c.source)
            c.config["keyspaces"]["new"]["shards"]["-"] = member.url(c.target)
            return "is in a multi-primary replication group"

        yield make


@pytest.mark.soak
def test_an_interrupted_switch_is_undone_before_the_next_is_refused(cluster, cli, make_unfit):
    c = with_items(cluster())
    kill_at(c, "switch", "record the commit point")
    assert writable(c) == ([], [])
    words = make_unfit(c)
    result = cli(c, "switch", "move", "--yes")
    assert (result.code, words in result.err, writable(c)) == (1, True, (["-"], []))
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert ([*c.source.run("SHOW TABLES")], [*c.target.run("SHOW TABLES")]) == ([("items",)], [])


@pytest.mark.soak
def test_a_switch_is_finished_and_completed_but_not_reversed(cluster, cli, make_unfit):
    c = with_items(cluster())
    kill_at(c, "switch", "lift the fence")
    words = make_unfit(c)
    assert (cli(c, "switch", "move", "--yes").code, writable(c)) == (0, ([], ["-"]))
    result = cli(c, "reverse", "move", "--yes")
    assert (result.code, words in result.err, writable(c)) == (1, True, ([], ["-"]))
    result = cli(c, "complete", "move", "--yes")
    assert result.code == 0, result.err
    assert ([*c.source.run("SHOW TABLES")], [*c.target.run("SHOW TABLES")]) == ([("_items_old",)], [("items",)])


@pytest.mark.soak
def test_an_older_mariadb_is_read_and_not_fenced(cluster, cli, mysql, tmp_path):
    version = "10.3.18-MariaDB"
    lacking = {
        "@@global.version": repr(version),
        "RELEASE_ALL_LOCKS": "NO_SUCH_FUNCTION",
        "performance_schema.metadata_locks": "performance_schema.no_such_table",
        "information_schema.KEYWORDS": "information_schema.NO_SUCH_VIEW",
    }
    with (
        MySQLServer(find_mariadbd(), tmp_path / "server") as server,
        closing(Disguise(server, greeting=f"5.5.5-{version}", rewrites=lacking)) as old,
    ):
        c = filled(cluster(server=server, target_server=mysql))
        c.source.run("CREATE TABLE child (id BIGINT PRIMARY KEY, FOREIGN KEY (id) REFERENCES items (id))")
        c.config["keyspaces"]["old"]["shards"]["-"] = old.url(c.source)
        assert found(cli, c, "error") == []
        c.sync()
        c.source.run("DELETE FROM items WHERE id = 1")
        assert cli(c, "run").code == cli(c, "verify").code == 0
        assert rows(c.targets) == ROWS[1:]
        assert_switch_refuses(cli, c, "is MariaDB 10.3.18, and shardferry needs 10.5.2 or later to write to it")
        assert cli(c, "cancel", "move", "--yes").code == 0
        c = filled(cluster(server=mysql, target_server=server))
        c.config["keyspaces"]["new"]["shards"]["-"] = old.url(c.target)
        assert_run_refuses(cli, c, "needs 10.3.18 or later on a source, and 10.5.2 or later on a target")


@pytest.mark.soak
def test_cancel_on_an_unfit_target_still_finds_what_the_source_has_lost(cluster, cli, mysql, tmp_path):
    with MySQLServer(find_mysqld(), tmp_path / "server") as source:
        c = with_items(cluster(server=source, target_server=mysql))
        admin(source, "RESET BINARY LOGS AND GTIDS")
        with closing(Disguise(mysql, variables={"binlog_format": "STATEMENT"})) as target:
            c.config["keyspaces"]["new"]["shards"]["-"] = target.url(c.target)
            result = cli(c, "cancel", "move", "--yes")
    assert (result.code, "changes to items that the source has lost" in result.err) == (2, True)
    assert rows(c.targets) == ROWS
