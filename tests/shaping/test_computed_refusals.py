"""What a MySQL source refuses to compute, and that no message gives away a salt or a replaced value."""

import logging
import re
from contextlib import closing

import pytest

from shardferry.connectors.registry import open_source
from shardferry.connectors.source import with_computed_columns
from shardferry.errors import TableError
from shardferry.model.workflow import Expression
from support.leaks import all_text_of, files_holding
from support.mariadb import find_mariadbd
from support.servers import MySQLServer

SALT, ADDRESS = "Zq7salt", "planted@example.com"
USERS = "CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(100), n BIGINT, `Day` DATE, FULLTEXT (email))"
REFUSED = {
    "id; DROP TABLE users": "holds a semicolon",
    "id) FROM users UNION SELECT (1": "closes a bracket",
    "LOWER(email": "leaves a bracket open",
    "CONCAT(email, '${SALT})": "leaves a quote or a comment open",
    "id /* open": "leaves a quote or a comment open",
    "id /*!, 2 */": r"holds a /\*! comment",
    "-- nothing": "is empty",
    "id, email": "is a list of several",
    "(id, email)": "Operand should contain 1 column|Illegal parameter data type",
    "id AS other": "has an alias",
    "id '${SALT}'": "syntax is wrong",
    "CONCAT(email '${SALT}')": "Incorrect parameters|syntax is wrong",
    "CONCAT(email, ${SALT})": "unknown column.*needs quotes",
    "${SALT}(email)": "error 1305.*needs quotes",
    "CONCAT(emial, '${SALT}')": "Unknown column 'emial'",
    "SHA2(email)": "Incorrect parameter count.*SHA2",
    "NULL": "has no type.*CAST",
    "DATEDIFF(NOW(), day)": r"depends on time \(NOW\)",
    "CURRENT_DATE": "depends on time",
    "RAND()": "depends on chance",
    "@salt": "depends on the server's state",
    "NEXT VALUE FOR ids": "depends on a sequence",
    "(SELECT MAX(id) FROM users)": "depends on another table",
    "twice(id)": "depends on a stored function",
    "MATCH (email) AGAINST ('a')": "depends on other rows",
    "DEFAULT(n)": "depends on a column's default",
    "MAX(id)": "one value for each row",
    "ROW_NUMBER() OVER ()": "one value for each row",
}


@pytest.fixture(params=["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def server(request, tmp_path):
    if request.param == "mysql":
        yield request.getfixturevalue("mysql")
        return
    with MySQLServer(find_mariadbd(), tmp_path / "mariadb") as mariadb:
        yield mariadb


def test_one_expression_on_its_own_row(cluster, server):
    c = cluster(server=server)
    c.source.run(USERS, "CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n")
    with c.move() as move, closing(open_source(move.workflow.source.shards[0], move.workflow)) as source:
        table = source.describe("users")

        def compute(name, template):
            expression = Expression(name, template.replace("${SALT}", SALT), "file:7", template)
            return with_computed_columns(source, table, [expression]).computed[0]

        for template, words in REFUSED.items():
            with pytest.raises(TableError, match=f"file:7: computed column x .*({words})") as refusal:
                compute("x", template)
            assert SALT.lower() not in all_text_of(refusal.value).lower()
            assert "filter" not in str(refusal.value)
        taken = compute("EMAIL", "CONCAT(DAY(`day`), users.Email, 'n, NOW();') # n")
        assert (taken.column.name, taken.inputs) == ("email", ("email", "Day"))


@pytest.mark.parametrize(
    ("table", "column", "sql", "words"),
    [
        ("users", "email", "SHA2(emial, 256)", "computed column email is refused.*Unknown column 'emial'"),
        ("users", "ID", "id + 1", "id is a key column"),
        ("orders", "shop", "shop + 1", "shop is a sharding column"),
        ("orders", "user", "user + 1", "user is a cascading foreign key column"),
    ],
)
def test_a_mistake_stops_the_run_before_any_row_moves(cluster, cli, table, column, sql, words):
    c = cluster(1, 2, target_rule=("hash", "shop"), computed_columns={table: {column: sql}})
    c.source.run(
        "CREATE TABLE users (id INT PRIMARY KEY, shop INT NOT NULL, email TEXT)",
        "CREATE TABLE orders (id INT PRIMARY KEY, shop INT NOT NULL, user INT,"
        " FOREIGN KEY (user) REFERENCES users (id) ON DELETE CASCADE)",
        "INSERT INTO users VALUES (1, 1, 'a')",
        "INSERT INTO orders VALUES (1, 1, 1)",
    )
    line = 1 + [sql in each for each in c.path.read_text().splitlines()].index(True)
    for command, code in (("check", 1), ("run", 2)):
        result = cli(c, command)
        said = " ".join((result.out + result.err).split())
        assert result.code == code, result
        assert len(re.findall(f"shardferry.yaml:{line}: {words}", said)) == 1, said
    assert not any(database.count(name) for database in c.targets.values() for name in ("users", "orders"))


@pytest.mark.slow
def test_a_failure_on_a_row_blocks_its_table_and_shows_no_secret(lake, cli, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("SALT", SALT)
    # The server's error prints the whole expression.
    columns = {"email": "SHA2(CONCAT('${SALT}', email), 256)", "more": "n + LENGTH(CONCAT('${SALT}', email))"}
    c = lake(computed_columns={"users": columns}, retry_seconds=0)
    c.source.run(USERS, "CREATE TABLE other (id INT PRIMARY KEY)", "INSERT INTO other VALUES (1)")
    c.source.run(f"INSERT INTO users VALUES (1, '{ADDRESS}', {2**63 - 1}, NULL)")
    said = []

    def run(code, *commands):
        for command in commands:
            said.append(cli(c, *command.split()))
            assert said[-1].code == code, said[-1]

    for step in ("copy", "catch-up"):
        run(1, "run")
        assert {name: view.state for name, view in c.views().items()} == {"users": "blocked", "other": "live"}, step
        assert "computed columns email, more: a number is out of range" in c.views()["users"].reason
        said += [cli(c, *command.split()) for command in ("status", "status --json", "check", "verify")]
        c.source.run("UPDATE users SET n = 1")
        run(0, "run", "verify", "plan", "plan --json", "tables list move")
        c.source.run(f"UPDATE users SET n = {2**63 - 1}")
    c.source.run("UPDATE users SET n = 2")
    run(0, "run")
    c.source.run("SET sql_log_bin = 0", f"UPDATE users SET n = {2**63 - 1}")
    run(1, "verify")
    assert "out of range" in said[-1].out + said[-1].err
    for secret in (SALT, ADDRESS):
        assert secret not in f"{said} {caplog.text}"
        assert files_holding(c.folder, secret) == []
