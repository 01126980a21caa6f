"""`init` against real sources: the rules that it proposes, and what it does when it cannot connect."""

import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from shardferry.config import load_config
from support.cluster import quote
from support.sakila import create_sakila

CHAIN = (
    "CREATE TABLE customers (id INT PRIMARY KEY)",
    "CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT NOT NULL,"
    " FOREIGN KEY (customer_id) REFERENCES customers (id))",
    "CREATE TABLE items (id INT PRIMARY KEY, order_id INT NOT NULL, FOREIGN KEY (order_id) REFERENCES orders (id))",
    "CREATE TABLE parcels (id INT PRIMARY KEY, item_id INT NOT NULL)",
    "CREATE TABLE scans (id INT PRIMARY KEY, parcel INT, FOREIGN KEY (parcel) REFERENCES parcels (id))",
)


@pytest.fixture
def init(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(cluster, *arguments):
        sources = [f"--source={database.url}" for database in cluster.sources.values()]
        return cli(None, "init", *sources, *(f"--target={each.url}" for each in cluster.targets.values()), *arguments)

    return run


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def written(keyspace="target"):
    return yaml.safe_load(Path("shardferry.yaml").read_text())["keyspaces"][keyspace]["sharding"]


def guessed():
    lines = Path("shardferry.yaml").read_text().splitlines()
    return [line.split(":")[0].strip() for line in lines if "  # guess: " in line]


def check_and_run(cli):
    findings = cli(None, "check", "--json").json["findings"]
    assert [each for each in findings if each["level"] == "error"] == []
    result = cli(None, "run")
    assert result.code == 0, result


def ids(cluster, table):
    return [
        [row[0] for row in each.run(f"SELECT * FROM {quote(table)} ORDER BY 1")] for each in cluster.targets.values()
    ]


def add_customer(database, number):
    """With one row in each table of CHAIN."""
    database.insert("customers", [(number,)])
    for level, table in enumerate(["orders", "items", "parcels", "scans"]):
        database.insert(table, [(11 * (level + 1) + number, 11 * level + number)])


@pytest.mark.slow
def test_sakila_is_copied_with_no_edit(init, cli, cluster, tmp_path):
    c = cluster(1, 2)
    create_sakila(c.source)
    result = init(c, "--column", "customer_id")
    assert (result.code, result.err) == (0, "")
    assert "the source's 16 tables" in result.out
    small = "actor address category city country film film_actor film_category film_text inventory language staff store"
    assert written() == {"*": {"vindex": "hash", "column": "customer_id"}, **dict.fromkeys(small.split(), "reference")}
    assert guessed() == []
    assert {path.name for path in tmp_path.iterdir()} <= {
        "cluster0",
        ".env",
        "shardferry.yaml",
        "shardferry.schema.json",
    }
    check_and_run(cli)
    # Vitess's hash gives 1, 2 and 3 keyspace ids below 80, and 4 one above.
    assert ids(c, "payment") == [[21, 22, 23], [24]]
    assert ids(c, "film") == [[1], [1]]

    Path("shardferry.yaml").unlink()
    assert "Review 1 line marked `guess`" in init(c).out
    assert (written()["*"]["column"], guessed()) == ("customer_id", ['"*"'])


def test_a_chain_of_three_parents(init, cli, cluster):
    c = cluster(1, 2)
    c.source.run(*CHAIN)
    add_customer(c.source, 1)
    add_customer(c.source, 2)
    c.source.insert("scans", [(99, None)])
    assert init(c, "--column", "customer_id", "--vindex", "mod").code == 0
    assert written() == {
        "*": {"vindex": "mod", "column": "customer_id", "params": {"count": 2}},
        "customers": {"vindex": "mod", "column": "id", "params": {"count": 2}},
        "items": {"parent": "orders"},
        "parcels": {"parent": "items", "join": {"item_id": "id"}},
        "scans": {"parent": "parcels", "null_shard": "db0"},
    }
    assert guessed() == ["parcels"]
    check_and_run(cli)
    assert ids(c, "scans") == [[46, 99], [45]]


@pytest.mark.slow
def test_a_source_table_is_reference_only_if_every_shard_has_the_same_rows(init, cli, cluster):
    c = cluster(2, 4)
    c.each_source(*CHAIN, *(f"CREATE TABLE {name} (id INT PRIMARY KEY)" for name in ("countries", "jobs", "later")))
    c.each_source("CREATE TABLE carts (id INT PRIMARY KEY, customer_id INT)")
    for number, database in enumerate(c.sources.values()):
        add_customer(database, number)
        add_customer(database, number + 2)
        database.insert("countries", [(1,), (2,)])
        database.insert("jobs", [(number,)])
        database.insert("carts", [(number + 2, number + 2)])
        database.insert("scans", [(90 + number, None)])
    c.source.insert("carts", [(0, None)])
    assert init(c, "--column", "customer_id", "--vindex", "mod").code == 0
    assert [name for name, rule in written("source").items() if rule == "reference"] == ["countries"]
    assert guessed() == ["shards", "carts", "parcels", "scans", "jobs", "later", "parcels"]
    check_and_run(cli)
    assert ids(c, "scans") == [[44, 90, 91], [45], [46], [47]]
    assert ids(c, "carts") == [[0], [], [2], [3]]
    assert ids(c, "countries") == [[1, 2]] * 4
    assert ids(c, "jobs") == [[0, 1]] * 4


def test_odd_names_stay_names(init, cli, cluster):
    c = cluster(1, 2)
    parent, key = 'a.b*: "#`${X}', "k\n${Y}\\\u2028}"
    small = ["null", "<<", "%", " é\x7f\n- x"]
    c.source.run(
        f"CREATE TABLE {quote(parent)} ({quote(key)} INT PRIMARY KEY, `on` INT NOT NULL)",
        f"CREATE TABLE `no` (id INT PRIMARY KEY, {quote(key)} INT NOT NULL, `1` INT,"
        f" FOREIGN KEY ({quote(key)}) REFERENCES {quote(parent)} ({quote(key)}),"
        f" FOREIGN KEY (`1`) REFERENCES {quote(parent)} ({quote(key)}))",
        *(f"CREATE TABLE {quote(name)} (id INT PRIMARY KEY)" for name in small),
    )
    c.source.insert(parent, [(7, 1), (8, 4)])
    c.source.insert("no", [(1, 8, 7), (2, 7, None)])
    assert init(c, "--column", "on").code == 0
    sharding = load_config().workflow("move").target.sharding
    assert [str(sharding.rule_for(name)) for name in [*small, "other"]] == [*["reference"] * 4, "hash(on)"]
    check_and_run(cli)
    assert ids(c, "no") == [[2], [1]]


def test_a_misspelled_column_is_refused(init, cluster):
    c = cluster(1, 2)
    c.source.run(*CHAIN[:2])
    result = init(c, "--column", "custmer_id")
    assert result.code == 2
    assert "Did you mean 'customer_id'?" in result.err
    assert not Path("shardferry.yaml").exists()


def test_sqlite_goes_by_names_and_counts_rows_that_have_no_estimate(init, cli):
    with closing(sqlite3.connect("shop.db")) as file:
        file.executescript(
            "CREATE TABLE users (id TEXT PRIMARY KEY NOT NULL); INSERT INTO users VALUES ('ann');"
            "CREATE TABLE posts (id INTEGER PRIMARY KEY, user_id TEXT NOT NULL); INSERT INTO posts VALUES (1, 'ann');"
            "CREATE TABLE likes (id INTEGER PRIMARY KEY, post_id INTEGER NOT NULL); INSERT INTO likes VALUES (1, 1);"
            "CREATE TABLE log (id INTEGER PRIMARY KEY);"
            "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100000) INSERT INTO log SELECT i FROM n"
        )
    assert cli(None, "init", "--source=sqlite:///shop.db", "--target=sqlite:///new{n}.db", "--shards=2").code == 0
    assert written() == {
        "*": {"vindex": "xxhash", "column": "user_id"},
        "users": {"vindex": "xxhash", "column": "id"},
        "likes": "reference",
        "log": {"vindex": "hash", "column": "id"},
    }
    assert guessed() == ['"*"', "likes", "log", "users"]
    assert cli(None, "check").code == 0


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("mysql://app:hunter2@127.0.0.1:{closed}/shop", "refused"),
        ("mysql://root:hunter2@127.0.0.1:{open}/shop", "Access denied"),
        ("mysql://app:${{NOT_SET}}@127.0.0.1:{closed}/shop", "NOT_SET is not set"),
        ("${{NOT_SET}}", "NOT_SET is not set"),
    ],
)
def test_without_a_connection_it_writes_the_one_rule_and_says_why(init, cli, mysql, closed_port, url, said):
    source = url.format(closed=closed_port, open=mysql.port)
    arguments = ["init", "--source", source, f"--target=mysql://app:hunter2@127.0.0.1:{closed_port}/new", "--shards=2"]
    refused = cli(None, *arguments)
    assert refused.code == 2
    assert said in refused.err
    assert "--column" in refused.err
    result = cli(None, *arguments, "--column=customer_id")
    assert result.code == 0
    assert "could not connect" in result.out
    assert said in result.out
    assert written() == {"*": {"vindex": "hash", "column": "customer_id"}}
    assert "hunter2" not in refused.err + result.out + result.err + Path("shardferry.yaml").read_text()


def test_a_server_that_never_answers_is_given_up(init, cli):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"mysql://app@127.0.0.1:{silent.getsockname()[1]}"
        source = f"--source={url}/shop?connect_timeout=1"
        result = cli(None, "init", source, f"--target={url}/new", "--shards=2", "--column=id")
    assert result.code == 0
    assert "could not connect" in result.out


def test_a_table_that_a_trigger_writes_is_only_a_guess_as_a_reference_table(init, cli, cluster):
    c = cluster(1, 2)
    c.source.run(
        *CHAIN[:2],
        "CREATE TABLE audit (id INT AUTO_INCREMENT PRIMARY KEY)",
        "CREATE TABLE lands (id INT PRIMARY KEY)",
        "INSERT INTO audit VALUES (1)",
        "INSERT INTO lands VALUES (1)",
        "CREATE TRIGGER noted AFTER INSERT ON orders FOR EACH ROW INSERT INTO audit VALUES (NULL)",
    )
    assert init(c, "--column", "customer_id").code == 0
    assert (written()["audit"], written()["lands"], guessed()) == ("reference", "reference", ["audit"])
    assert "trigger noted uses audit, a reference table" in cli(None, "check").out
