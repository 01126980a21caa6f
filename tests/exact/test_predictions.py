"""`check` predicts which definitions `run` is refused, names the setting, and leaves no trace on the target."""

import re
from contextlib import contextmanager
from random import Random

import pytest

from shardferry.local.programs import fetch
from support.engine import sync
from support.fresh_servers import FreshServer
from support.generated_definitions import create_random_tables, random_settings
from support.mariadb import find_mariadbd
from support.replica import admin
from support.servers import MySQLServer

COPYING = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, REFERENCES, TRIGGER"
# What `check` can do on the target: create the real table and undo it, create a temporary one, or only predict.
WAYS = ("real", "temporary", "predicted")
WIDE = ", ".join(f"c{n} binary(255)" for n in range(33))


def target_for(c, way):
    server, name = c.target.server, c.target.name
    if way == "real":
        admin(server, f"CREATE DATABASE {name}")
    if way != "temporary":
        admin(server, f"CREATE USER {name}", f"GRANT {COPYING} ON {name}.* TO {name}")
        c.config["keyspaces"]["new"]["shards"]["-"] = c.target.url.replace("root", name, 1)
    return c


@contextmanager
def settings(server, values):
    admin(server, *(f"SET GLOBAL {name} = {value}" for name, value in values.items()))
    try:
        yield
    finally:
        admin(server, *(f"SET GLOBAL {name} = DEFAULT" for name in values))


def traces(server):
    listed = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES ORDER BY 1, 2"
    files = sorted((server.folder / "data").rglob("*shardferry*"))
    return admin(server, "SHOW BINARY LOGS"), server.databases(), admin(server, listed), files


def check(cli, c):
    """The errors by table, and the warnings, each as its cause and remedy."""
    before, result = traces(c.target.server), cli(c, "check", "--json")
    assert traces(c.target.server) == before
    said = [(f["level"], f["table"], f"{f['cause']}. {f['remedy']}") for f in result.json["findings"]]
    errors = {table: text for level, table, text in said if level == "error"}
    assert result.code == bool(errors)
    return errors, [text for level, _, text in said if level == "warning"]


def held_back(c):
    """Runs the workflow. Returns the reason for each table that it could not finish."""
    with c.engine() as engine:
        return {outcome.table: outcome.reason for outcome in sync(engine) if not outcome.is_done}


def outcomes(cluster, cli, seed, way, source, target, count):
    """Asserts that `check` foresees each block. Returns how many tables it passed, and how many it refused."""
    random, c = Random(seed), target_for(cluster(server=source, target_server=target), way)
    names = create_random_tables(c.source, random, count)
    with settings(target, random_settings(random, target)):
        errors, warnings = check(cli, c)
        blocked = held_back(c)
    assert errors.keys() <= {*names}
    # A fault that involves a second table does not show while that one is refused.
    needless = {name: errors[name] for name in errors.keys() - blocked.keys()}
    for name, text in needless.items():
        assert {*re.findall(r"\bt\d+\b", text + c.source.definition(name))} & blocked.keys(), text
    missed = {name: (blocked[name], c.source.definition(name)) for name in blocked.keys() - errors.keys()}
    if way != "real" and any("could not be tried" in text for text in warnings):
        signs = ("KEY_BLOCK_SIZE", "COMPRESSED", *(["GENERATED", "CHECK"] if way == "predicted" else []))
        missed = {name: why for name, why in missed.items() if not any(sign in why[1] for sign in signs)}
    assert missed == {}
    assert not [reason for reason in [*blocked.values(), *errors.values()] if "drop " in reason.lower()]
    return len(names) - len(errors), len(errors)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "way"), [*enumerate(WAYS)])
def test_run_blocks_no_generated_table_that_check_passed(cluster, cli, mysql, seed, way):
    passed, refused = outcomes(cluster, cli, seed, way, mysql, mysql, 16)
    assert passed and refused


@pytest.fixture(scope="module")
def servers(mysql, tmp_path_factory):
    with (
        MySQLServer(fetch("mysqld", "mysql-server 8.0.*"), tmp_path_factory.mktemp("mysql80")) as older,
        MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as mariadb,
        FreshServer(tmp_path_factory.mktemp("small"), ["--innodb-page-size=8k"]) as small,
    ):
        yield {"8.4": mysql, "8.0": older, "mariadb": mariadb, "small pages": small}


@pytest.mark.soak
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("target", ["8.4", "8.0", "mariadb", "small pages"])
@pytest.mark.parametrize("source", ["8.4", "mariadb"])
def test_the_same_between_all_kinds_of_server(cluster, cli, servers, source, target, way):
    seeds = [f"{source} {target} {way} {number}" for number in range(3)]
    counts = [outcomes(cluster, cli, seed, way, servers[source], servers[target], 40) for seed in seeds]
    assert all(map(sum, zip(*counts)))


SETTINGS = {
    "sql_require_primary_key": ("ON", "(a int)"),
    "sql_generate_invisible_primary_key": ("ON", "(a int NOT NULL AUTO_INCREMENT UNIQUE)"),
    "innodb_strict_mode": ("ON", f"(id int PRIMARY KEY, {WIDE})"),
    "innodb_default_row_format": ("compact", "(id int PRIMARY KEY, v varchar(255), UNIQUE (v))"),
    "innodb_file_per_table": ("OFF", "(id int PRIMARY KEY) ROW_FORMAT=COMPRESSED"),
}


@pytest.mark.parametrize("way", [pytest.param("real", marks=pytest.mark.soak), "predicted"])
@pytest.mark.parametrize("name", SETTINGS)
def test_the_setting_in_the_way_is_named_and_its_remedy_works(cluster, cli, mysql, name, way):
    c, (value, definition) = target_for(cluster(), way), SETTINGS[name]
    c.source.run("SET innodb_strict_mode = 0", f"CREATE TABLE t {definition}")
    with settings(mysql, {name: value}):
        error = check(cli, c)[0]["t"]
        assert f"{name}={value}" in error and "t" in c.try_sync()
        admin(mysql, error.partition("Run: ")[2].replace("PERSIST", "GLOBAL"))
        c.sync()


def test_what_could_not_be_tried_is_named_until_the_database_exists(cluster, cli, mysql):
    c = target_for(cluster(), "predicted")
    c.source.run(
        "CREATE TABLE plain (id int PRIMARY KEY)", "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY KEY ()"
    )
    assert [text for text in check(cli, c)[1] if "the partitioning of parts could not be tried" in text]
    admin(mysql, f"CREATE DATABASE {c.target.name}")
    assert not [text for text in check(cli, c)[1] if "tried" in text]


@pytest.mark.parametrize("way", ["real", "temporary"])
def test_a_target_that_logs_statements_logs_no_trial(cluster, cli, mysql, way):
    c = target_for(cluster(mode="snapshot"), way)
    c.source.run("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE odd (id int) ENGINE=MyISAM", "SET sql_mode = ''")
    c.source.run("ALTER TABLE odd ADD n int AUTO_INCREMENT, ADD PRIMARY KEY (id, n)")
    with settings(mysql, {"binlog_format": "STATEMENT"}):
        assert check(cli, c)[0].keys() - {None} == {"odd"}


def test_names_and_parents_that_the_target_already_has(cluster, cli):
    c = target_for(cluster(), "real")
    child = "CREATE TABLE {} (id int PRIMARY KEY, up int, CONSTRAINT {} FOREIGN KEY (up) REFERENCES {} (id))"
    c.source.run(*(f"CREATE TABLE {name} (id int PRIMARY KEY)" for name in ("parent", "wider", "shown")))
    c.source.run(child.format("named", "taken", "parent"), child.format("narrow", "k", "wider"))
    c.source.run("CREATE TABLE checked (id int PRIMARY KEY, CONSTRAINT positive CHECK (id > 0))")
    c.target.run("CREATE TABLE wider (id bigint PRIMARY KEY)", "CREATE VIEW shown AS SELECT 1 AS id LIMIT 0")
    c.target.run(child.format("old", "taken", "old"), "ALTER TABLE old ADD CONSTRAINT positive CHECK (id > 0)")
    errors, blocked = check(cli, c)[0], held_back(c)
    assert errors.keys() == blocked.keys() == {"named", "narrow", "checked", "shown"}
    assert "old has one too" in errors["named"] and "has id as bigint" in errors["narrow"]
    assert not [reason for reason in blocked.values() if "drop " in reason.lower()]


def test_a_key_to_a_non_unique_index_is_made_and_its_parent_still_follows_changes(cluster, cli):
    c = cluster()
    c.source.run(
        "SET restrict_fk_on_non_standard_key = OFF",
        "CREATE TABLE parent (id int AUTO_INCREMENT PRIMARY KEY, e int, KEY (e))",
        "CREATE TABLE child (id int PRIMARY KEY, e int, FOREIGN KEY (e) REFERENCES parent (e))",
    )
    assert [text for text in check(cli, c)[1] if "restrict_fk_on_non_standard_key=ON" in text]
    c.sync()
    c.source.run("ALTER TABLE parent ADD v int, AUTO_INCREMENT = 70")
    c.sync()
    assert [c.target.definition(t) for t in c.source.tables()] == [c.source.definition(t) for t in c.source.tables()]


def test_dropping_is_advised_only_where_the_table_could_be_created_again(cluster, cli, mysql):
    c = cluster()
    c.source.run(*(f"CREATE TABLE {name} (id int PRIMARY KEY, v int)" for name in ("keyless", "edited", "cut")))
    c.sync()
    c.target.run("ALTER TABLE edited ADD g int AS (v + 1)", "ALTER TABLE cut DROP v")
    c.source.run("ALTER TABLE keyless DROP PRIMARY KEY", "ALTER TABLE edited DROP v", "INSERT INTO cut VALUES (1, 1)")
    with settings(mysql, {"sql_require_primary_key": "ON"}):
        assert "keyless" in check(cli, c)[0]
        blocked = c.try_sync()
        assert {name for name, reason in blocked.items() if "drop " in reason.lower()} == {"edited", "cut"}
        assert "sql_require_primary_key = OFF" in blocked["keyless"]
        c.target.run("DROP TABLE edited, cut")
        assert c.try_sync().keys() == {"keyless"}
    c.assert_equal("edited", "cut")


@pytest.mark.soak
@pytest.mark.parametrize("way", WAYS)
def test_an_encrypted_table_needs_a_keyring(cluster, cli, mysql, tmp_path, way):
    options = ["--early-plugin-load=keyring_file.so", f"--keyring-file-data={tmp_path}/keys/ring"]
    with MySQLServer(fetch("mysqld", "mysql-server 8.0.*"), tmp_path / "source", options) as source:
        c = target_for(cluster(server=source, target_server=mysql), way)
        c.source.run("CREATE TABLE t (id int PRIMARY KEY) ENCRYPTION='Y'")
        errors, warnings = check(cli, c)
        assert "encryption of t could not be tried" in str(warnings) if way == "predicted" else "keyring" in errors["t"]
        assert "keyring" in c.try_sync()["t"]


@pytest.mark.parametrize("kind", ["8.4", pytest.param("mariadb", marks=pytest.mark.soak)])
def test_a_trial_takes_columns_that_refer_to_a_computed_default(cluster, cli, mysql, request, kind):
    c = target_for(cluster(server=mysql if kind == "8.4" else request.getfixturevalue("servers")[kind]), "real")
    computed = "j json DEFAULT (json_object()), g int AS (json_extract(j, '$.a'))"
    c.source.run(
        f"CREATE TABLE keyed (id int PRIMARY KEY, {computed}, KEY (g))",
        "CREATE TABLE all_used (id int DEFAULT (1 + 1) PRIMARY KEY, g int AS (ID + 1))",
        "CREATE TABLE chained (id int PRIMARY KEY, a int DEFAULT (id + 1), b int DEFAULT (a + 1), g int AS (b))",
    )
    assert check(cli, c)[0] == held_back(c) == {}
