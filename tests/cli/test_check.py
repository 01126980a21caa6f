"""`check` finds every problem at once, and its remedies fix them."""

import re

import pytest

from shardferry.connectors.mysql.settings import Settings
from shardferry.local.mysqld import find_mysqld
from shardferry.local.server import free_port
from support.mariadb import find_mariadbd
from support.replica import admin, executed
from support.servers import MySQLServer
from support.writers import ORDERS, fill_orders


def findings(cli, c, level=None):
    result = cli(c, "check", "--json")
    found = result.json["findings"]
    assert result.code == any(each["level"] == "error" for each in found) == (not result.json["passed"])
    return [each for each in found if level in (None, each["level"])]


def statements(found):
    said = (re.fullmatch(r"Run: (.*;)( -- .*)?", each["remedy"] or "") for each in found)
    return [*dict.fromkeys(statement for each in said if each for statement in re.findall(r"\S.*?;", each[1]))]


def use_account(c, *grants):
    server, user = c.source.server, c.source.name
    admin(server, f"CREATE USER {user}", *(grant.format(user=user) for grant in grants))
    for keyspace in c.config["keyspaces"].values():
        keyspace["shards"] = {name: url.replace("root", user, 1) for name, url in keyspace["shards"].items()}


@pytest.fixture(scope="module")
def unfit(tmp_path_factory):
    """Laid out as Amazon RDS is, once it has `mysql.rds_configuration`."""
    options = ["--gtid-mode=OFF", "--binlog-format=MIXED", "--binlog-expire-logs-seconds=3600", "--local-infile=0"]
    with MySQLServer(find_mysqld(), tmp_path_factory.mktemp("unfit") / "rdsdbdata", options) as server:
        yield server


def test_a_sound_move_has_no_finding_and_nothing_is_written(cluster, cli, mysql):
    c = cluster(2, 4)
    fill_orders(c, 10)
    before = executed(mysql)
    assert cli(c, "check")[:2] == (0, "Checked 1 workflow: 0 errors, 0 warnings.\n")
    assert executed(mysql) == before
    c.sync()
    assert findings(cli, c) == []


def test_all_problems_are_reported_at_once(cluster, cli):
    c = cluster(2, 2, row_filters={"orders": "stauts = 1", "ordres": "id > 0"}, max_keyless_bytes=1)
    c.workflow |= {"tables": {"include": ["*", "invoice*"]}, "exclude_columns": {"pairs": ["other"]}}
    fill_orders(c, 10)
    c.each_source(
        "CREATE TABLE keyless (id INT NOT NULL)",
        "CREATE TABLE unsharded (code INT PRIMARY KEY)",
        "CREATE TABLE pairs (id INT, other INT, PRIMARY KEY (id, other))",
    )
    c.source.run("CREATE TABLE lonely (id INT PRIMARY KEY)")
    c.config["keyspaces"]["new"]["shards"]["80-"] = f"mysql://root@127.0.0.1:{free_port()}/gone"
    found = findings(cli, c)
    assert {each["table"] or each["shard"] or each["level"]: each["workflow"] for each in found} == dict.fromkeys(
        ["orders", "keyless", "unsharded", "pairs", "lonely", "target 80-", "error", "warning"], "move"
    )
    said = cli(c, "check").out
    for text in ("stauts", "Did you mean 'orders'", "invoice*", "other is a key column", "missing on source shard 80-"):
        assert text in said
    assert "7 errors, 3 warnings" in said
    c.each_source(*statements(found))
    assert "no usable key" not in cli(c, "check").out


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def test_the_grants_that_it_prints_are_enough_for_a_whole_move(cluster, cli, mysql, kind, request, tmp_path):
    server = mysql
    if kind == "mariadb":
        server = MySQLServer(find_mariadbd(), tmp_path / "mariadb").__enter__()
        request.addfinalizer(server.__exit__)
    c = cluster(1, 2, server=server)
    fill_orders(c, 10)
    use_account(c)
    remedies = statements(findings(cli, c))
    # The server is shared with other tests.
    request.addfinalizer(lambda: admin(server, "SET GLOBAL log_bin_trust_function_creators = DEFAULT"))
    admin(server, *(statement.replace("PERSIST", "GLOBAL") for statement in remedies))
    assert findings(cli, c) == []
    for command in (["run"], ["verify"], ["switch", "move", "--yes"], ["reverse", "move", "--yes"]):
        assert cli(c, *command).code == 0
    c.assert_equal()


def test_privileges_count_from_roles_and_wildcards(cluster, cli):
    c = cluster(mode="snapshot")
    fill_orders(c, 1)
    prefix = c.source.name.partition("_")[0]
    use_account(
        c,
        "CREATE ROLE {user}_r",
        f"GRANT ALL ON `{prefix}\\_t%`.* TO {{user}}_r",
        "GRANT {user}_r TO {user}",
        "SET DEFAULT ROLE ALL TO {user}",
        f"GRANT SELECT, EXECUTE, EVENT ON `{prefix}\\_s_`.* TO {{user}}",
    )
    assert findings(cli, c) == []
    c.sync()


@pytest.mark.parametrize(
    "grants",
    [
        ["GRANT SELECT ON `{prefix}%`.* TO {user}"],
        ["GRANT SELECT ON `{prefix}\\_%`.* TO {user}", "GRANT ALL ON `{target}`.* TO {user}"],
        ["CREATE ROLE {user}_r", "GRANT SELECT ON `{prefix}%`.* TO {user}_r", "GRANT {user}_r TO {user}"],
    ],
)
def test_grants_on_several_patterns_do_not_add_up(cluster, cli, mysql, grants):
    c = cluster(mode="snapshot")
    fill_orders(c, 1)
    names = {"prefix": c.source.name.partition("_")[0], "target": c.target.name, "user": "{user}"}
    use_account(c, *(grant.format(**names) for grant in grants), "SET DEFAULT ROLE ALL TO {user}")
    admin(mysql, *statements(findings(cli, c)))
    assert findings(cli, c) == []
    assert cli(c, "run").code == 0
    c.assert_equal()


def test_shards_that_lack_the_same_thing_share_a_line(cluster, cli):
    c = cluster(1, 4)
    fill_orders(c, 1)
    use_account(c, f"GRANT ALL ON `{c.source.name.partition('_')[0]}%`.* TO {{user}}")
    shards = "target -40, target 40-80, target 80-c0, target c0-"
    lacking = [each["shard"] for each in findings(cli, c) if "lacks REPLICATION SLAVE" in each["cause"]]
    assert lacking == ["source", *shards.split(", ")]
    source, targets = (line for line in cli(c, "check").out.splitlines() if "lacks REPLICATION SLAVE" in line)
    assert source.startswith("error: move, source: mysql://")
    assert targets.startswith(f"warning: move, 4 shards ({shards}): each one lacks REPLICATION SLAVE")


@pytest.mark.parametrize(("targets", "warnings"), [(1, 0), (2, 1)])
def test_target_shards_that_would_hand_out_the_same_ids(cluster, cli, targets, warnings):
    c = cluster(1, targets, target_rule=("hash", "id"))
    c.source.run("CREATE TABLE users (id INT AUTO_INCREMENT PRIMARY KEY)", "CREATE TABLE tags (id INT PRIMARY KEY)")
    found = [each for each in findings(cli, c, "warning") if "AUTO_INCREMENT" in each["cause"]]
    assert len(found) == warnings
    for each in found:
        assert "-80 and 80- would hand out the same AUTO_INCREMENT ids for users, and" in each["cause"]
        assert "auto_increment_increment to 2 or more" in each["remedy"]


def test_a_variable_without_braces_is_pointed_out(cluster, cli):
    c = cluster()
    shards = c.config["keyspaces"]["old"]["shards"]
    shards["-"] = shards["-"].replace("root", "root:$SECRET", 1)
    said = cli(c, "check").out
    assert "in braces" in said
    assert "SECRET" not in said


def test_rules_that_would_go_wrong(cluster, cli):
    c = cluster(1, 2)
    fill_orders(c, 1)
    c.source.run("CREATE TABLE tokens (id CHAR(36) PRIMARY KEY)")
    c.config["keyspaces"]["new"]["sharding"] |= {"ordres": "reference", "elsewhere": "reference"}
    assert [(each["table"], each["remedy"][:22]) for each in findings(cli, c)] == [
        (None, "Did you mean 'orders'?"),
        ("tokens", "Use the vindex xxhash,"),
    ]


def test_a_config_that_would_move_nothing(cluster, cli):
    c = cluster(tables={"ignore": "*"})
    fill_orders(c, 1)
    assert [each["cause"] for each in findings(cli, c)] == ["it takes no table"]
    c.config["workflows"] = {}
    assert cli(c, "check").code == 2


@pytest.mark.slow
def test_a_move_that_has_ended(cluster, cli):
    c = cluster()
    fill_orders(c, 1)
    c.sync()
    assert cli(c, "cancel", "move", "--yes").code == 0
    c.source.run("CREATE TABLE keyless (id INT)")
    assert [each["table"] for each in findings(cli, c)] == ["keyless"]
    assert cli(c, "status").out == "move: cancelled\n"
    assert "was cancelled" in cli(c, "run").out
    for command in ("run move", "verify", "switch move --yes", "complete move --yes"):
        assert cli(c, *command.split()).code == 0
    assert [each["cause"] for each in findings(cli, c)] == ["the move is complete, so nothing was checked"]
    assert "is complete" in cli(c, "run").out


def test_two_source_shards_that_are_one(cluster, cli):
    c = cluster(2, 1)
    fill_orders(c, 1)
    (c.folder / "link").symlink_to(c.source.server.folder / "data" / "mysql.sock")
    c.config["keyspaces"]["old"]["shards"]["80-"] = f"mysql://root@/{c.source.name}?unix_socket=link"
    assert [(each["shard"], each["cause"]) for each in findings(cli, c)] == [
        ("source 80-", "it is the same database as source shard -80")
    ]


def test_servers_cloned_from_one_disk_are_not_one(cluster):
    values = dict(cluster().source.run("SHOW GLOBAL VARIABLES"))
    assert Settings(values).identity("shop") != Settings(values | {"hostname": "clone"}).identity("shop")


def test_an_empty_target_table_that_cannot_take_the_rows(cluster, cli):
    c = cluster()
    fill_orders(c, 1)
    admin(c.target.server, f"CREATE DATABASE {c.target.name}")
    c.target.run(ORDERS)
    assert findings(cli, c) == []
    c.target.run("ALTER TABLE orders DROP total")
    assert [each["cause"] for each in findings(cli, c)] == ["the table that is on the target has no column total"]


def test_a_target_that_is_the_source_under_another_address(cluster, cli):
    c = cluster()
    fill_orders(c, 1)
    socket = c.source.server.folder / "data" / "mysql.sock"
    (c.folder / "link").symlink_to(socket)
    c.config["keyspaces"]["new"]["shards"]["-"] = f"mysql://root@/{c.source.name}?unix_socket=link"
    assert [(each["shard"], each["cause"]) for each in findings(cli, c)] == [
        ("target", "it is the same database as the source")
    ]


@pytest.mark.parametrize("kind", ["cluster", "lake"])
def test_two_workflows_that_write_one_table(kind, request, cli):
    c = request.getfixturevalue(kind)()
    fill_orders(c, 1)
    c.source.run("CREATE TABLE other (id INT PRIMARY KEY)")
    c.config["workflows"]["second"] = c.workflow | {"tables": "orders"}
    found = cli(c, "check", "second", "--json").json["findings"]
    assert [(each["table"], each["cause"]) for each in found] == [
        ("orders", "workflow move writes it to the same target")
    ]


def test_a_target_table_that_holds_rows_already(cluster, cli):
    c = cluster()
    fill_orders(c, 1)
    admin(c.target.server, f"CREATE DATABASE {c.target.name}")
    c.target.run(ORDERS, "INSERT INTO orders VALUES (9, 9, NULL, 9)")
    assert [(each["table"], "already holds rows" in each["cause"]) for each in findings(cli, c)] == [("orders", True)]


def test_a_lake_that_is_no_folder(lake, cli):
    c = lake()
    fill_orders(c, 1)
    (c.folder / "lake").touch()
    assert ["is no folder" in each["cause"] for each in findings(cli, c)] == [True]


def test_on_rds_the_remedies_need_no_super(cluster, cli, unfit):
    c = cluster(server=unfit)
    fill_orders(c, 1)
    admin(unfit, "CREATE TABLE mysql.rds_configuration (name VARCHAR(99) PRIMARY KEY, value VARCHAR(99))")
    remedies = {each["remedy"] for each in findings(cli, c)}
    assert remedies == {
        "Set binlog_format to ROW in the DB parameter group.",
        "Set gtid-mode and enforce_gtid_consistency to ON in the DB parameter group, and reboot.",
        "Set local_infile to ON in the DB parameter group.",
        "Run: CALL mysql.rds_set_configuration('binlog retention hours', 168);",
    }
    admin(unfit, "INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', 168)")
    assert len({each["remedy"] for each in findings(cli, c)}) == 3


def test_the_settings_that_it_prints_make_a_server_fit(cluster, cli, unfit):
    """The same server, in a folder that is not Amazon's."""
    unfit.stop()
    unfit.folder = unfit.folder.rename(unfit.folder.with_name("plain"))
    unfit.start()
    c = cluster(server=unfit)
    fill_orders(c, 10)
    assert {each["cause"].split()[2] for each in findings(cli, c, "error")} == {
        "binlog_format=MIXED,",
        "gtid_mode=OFF,",
    }
    admin(unfit, "SET GLOBAL enforce_gtid_consistency = OFF")
    admin(unfit, *statements(findings(cli, c)))
    assert admin(unfit, "SELECT @@enforce_gtid_consistency, @@gtid_mode") == [("WARN", "OFF")]
    admin(unfit, *statements(findings(cli, c)))
    assert findings(cli, c) == []
    c.sync()
    c.assert_equal()
