"""`reverse` reports the rows that it has carried into the source against the source's foreign keys."""

import json
import re

import pytest

from shardferry.connectors.mysql import orphans
from shardferry.cutover import Steps
from shardferry.errors import TransientError
from shardferry.planning import orphan_search
from support.cutovers import command, verified
from support.orders import elsewhere, target_of, with_orders
from support.replica import admin

_REPORT = re.compile(r"on .*?, (\S+) has (\d+) rows? with no parent, against its foreign key (\w+) .*?: (.*)\. Delete")


def reported(warnings):
    found = filter(None, map(_REPORT.match, warnings))
    return {(m[1], m[3]): (int(m[2]), m[4]) for m in found}


def on_targets(c, statement):
    for target in c.targets.values():
        target.run(statement)


def switched_without_the_key(cluster):
    c = with_orders(cluster)
    c.source.run(f"INSERT INTO order_items VALUES (500, {elsewhere(c, 1)}, 1)")
    command(verified(c), "switch")
    target_of(c, 3).run("DELETE FROM orders WHERE id = 3")
    return c


@pytest.mark.slow
def test_every_kind_of_key_is_searched(cluster, mysql, monkeypatch):
    monkeypatch.setattr(orphan_search, "_CHUNK_ROWS", 4)
    c = cluster(1, 2, tables={"ignore": ["stays", "never_moved"]})
    other = f"{c.source.name}_other"
    c.source.run(
        "CREATE TABLE never_moved (id INT PRIMARY KEY)",
        "CREATE TABLE parent (id INT PRIMARY KEY, a INT, b VARCHAR(9), up INT, UNIQUE (a, b),"
        " CONSTRAINT itself FOREIGN KEY (up) REFERENCES parent (id))",
        "CREATE TABLE child (id INT PRIMARY KEY, c INT, n INT, a INT, b VARCHAR(9), m INT,"
        " CONSTRAINT cascades FOREIGN KEY (c) REFERENCES parent (id) ON DELETE CASCADE,"
        " CONSTRAINT nulls FOREIGN KEY (n) REFERENCES parent (id) ON DELETE SET NULL,"
        " CONSTRAINT pair FOREIGN KEY (a, b) REFERENCES parent (a, b) ON UPDATE CASCADE,"
        " CONSTRAINT unmoved FOREIGN KEY (m) REFERENCES never_moved (id))",
        "CREATE TABLE stays (p INT, CONSTRAINT keyless FOREIGN KEY (p) REFERENCES parent (id))",
        f"CREATE DATABASE {other}",
        f"CREATE TABLE {other}.far (id INT PRIMARY KEY, CONSTRAINT outside FOREIGN KEY (id) REFERENCES"
        f" {c.source.name}.parent (id))",
        "INSERT INTO parent VALUES (1, 1, 'x', NULL), (2, 2, 'y', 1), (3, 3, 'z', NULL)",
        "INSERT INTO stays VALUES (1), (2), (NULL)",
        f"INSERT INTO {other}.far VALUES (1), (2)",
    )
    c.source.insert("child", [(n, 1 if n <= 7 else 2, None, None, None, None) for n in range(1, 10)])
    # Row 11 refers under the collation, and row 12 does not refer at all.
    c.source.run(
        "INSERT INTO child VALUES (10, 2, 1, 3, 'z', NULL), (11, 2, 2, 2, 'Y', NULL), (12, 2, 2, 9, NULL, NULL)"
    )
    command(verified(c), "switch")
    on_targets(c, "DELETE FROM parent WHERE id = 1")
    on_targets(c, "UPDATE parent SET b = 'w' WHERE id = 3")
    on_targets(c, "UPDATE child SET m = 5 WHERE id = 9")

    assert reported(command(c, "reverse").warnings) == {
        ("child", "cascades"): (7, "id=1; id=2; id=3; id=4; id=5; ..."),
        ("child", "nulls"): (1, "id=10"),
        ("child", "pair"): (1, "id=10"),
        ("child", "unmoved"): (1, "id=9"),
        ("parent", "itself"): (1, "id=2"),
        ("stays", "keyless"): (1, "p=1"),
        (f"{other}.far", "outside"): (1, "id=1"),
    }
    c.assert_equal("parent", "child")
    admin(mysql, f"DROP DATABASE {other}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "failure",
    [
        TransientError("the server has gone"),
        pytest.param(KeyboardInterrupt(), marks=pytest.mark.soak),
        pytest.param(ValueError("a bug"), marks=pytest.mark.soak),
    ],
    ids=repr,
)
def test_the_search_follows_the_pause_and_its_failure_is_only_a_warning(cluster, cli, monkeypatch, failure):
    c = switched_without_the_key(cluster)

    def fail(*_):
        # The source takes writes again.
        c.source.run("INSERT INTO orders VALUES (77, 1)")
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(orphans, "find", fail)
        result = cli(c, "reverse", "move", "--yes")
    assert (result.code, "move: old takes the writes. Writes paused for" in result.out) == (0, True)
    assert "The reverse is done; repeat the command to search again" in result.err
    assert c.source.count("orders") == 12

    monkeypatch.setenv("SHARDFERRY_LOG_FORMAT", "json")
    again = cli(c, "reverse", "move")
    assert (again.code, again.out) == (0, "move: nothing to reverse.\n")
    messages = [json.loads(line)["message"] for line in again.err.splitlines()]
    assert reported(messages) == {("order_items", "of_order"): (2, "id=3; id=103")}


@pytest.mark.soak
def test_a_dry_run_searches_nothing(cluster):
    c = switched_without_the_key(cluster)
    c.sync()
    assert reported(command(c, "reverse", Steps(dry_run=True)).warnings) == {}


@pytest.mark.soak
@pytest.mark.parametrize("gap", [None, "filter", "dropped by hand", "reference", "sharded source"])
def test_a_key_that_the_target_had_is_searched_only_if_it_could_not_protect_the_source(cluster, gap):
    c = cluster(2 if gap == "sharded source" else 1, 2 if gap == "reference" else 1)
    c.each_source(
        "CREATE TABLE parent (id INT PRIMARY KEY)",
        "CREATE TABLE child (id INT PRIMARY KEY, p INT, CONSTRAINT up FOREIGN KEY (p) REFERENCES parent (id))",
    )
    c.insert("parent", [(1,)])
    c.insert("child", [(1, 1)])
    if gap == "filter":
        c.workflow["row_filters"] = {"child": "id > 1"}
    if gap == "reference":
        c.config["keyspaces"]["new"]["sharding"]["parent"] = "reference"
    command(verified(c), "switch", leave_behind=True)
    # By `hash`, id 1 lies in -80 and id 4 in 80-.
    writes = {
        None: ["INSERT INTO child VALUES (4, 1)"],
        "filter": ["DELETE FROM parent"],
        "dropped by hand": ["ALTER TABLE child DROP FOREIGN KEY up", "DELETE FROM parent"],
        "reference": ["INSERT INTO parent VALUES (9)", "INSERT INTO child VALUES (4, 9)"],
        "sharded source": ["INSERT INTO child VALUES (4, 1)"],
    }
    [*c.targets.values()][-1].run(*writes[gap])
    # The reference table's new row is on one copy only, and so does not reach the source.
    steps = command(c, "reverse", allow_data_loss=gap == "reference")
    orphan = "id=1" if gap in ("filter", "dropped by hand") else "id=4"
    assert reported(steps.warnings) == ({("child", "up"): (1, orphan)} if gap else {})
    assert steps.taken[-1].startswith("look for rows that break") == bool(gap)
