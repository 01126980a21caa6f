"""The grants that docs/reference/guarantees.md lists are enough."""

import re
from pathlib import Path

import pytest

from shardferry.planning.table_selection import resnapshot_tables
from support.replica import admin, executed

PAGE = Path(__file__).parents[2] / "docs/reference/guarantees.md"


def use_account(cluster, side, databases, example):
    """Gives a new account the page's grants for its example database, and puts it in the config."""
    server, user = next(iter(databases.values())).server, next(iter(databases.values())).name
    grants = re.findall(rf"^GRANT (.+) ON (\S+) TO {example};", PAGE.read_text(), re.MULTILINE)
    assert grants
    admin(server, f"CREATE USER {user} IDENTIFIED BY 'secret'")
    for name, database in databases.items():
        for privileges, scope in grants:
            admin(server, f"GRANT {privileges} ON {scope if scope == '*.*' else database.name + '.*'} TO {user}")
        cluster.config["keyspaces"][side]["shards"][name] = database.url.replace("root", f"{user}:secret", 1)


@pytest.mark.slow
def test_a_whole_merge_needs_no_more_and_writes_nothing_to_the_source(cluster, mysql, spare):
    cluster = cluster(["eu", "us"], 1, server=spare, target_server=mysql, source_rule=None)
    cluster.workflow["spans"] = [{"max_threads_running": 1000, "max_replica_lag_seconds": 60}]
    use_account(cluster, "old", cluster.sources, "ferry_reader")
    use_account(cluster, "new", cluster.targets, "ferry_writer")

    def sync_after(*statements):
        for number, source in enumerate(cluster.sources.values(), 1):
            source.run(*(statement.format(n=number) for statement in statements))
        before = executed(spare)
        cluster.sync()
        assert executed(spare) == before
        cluster.assert_equal()

    sync_after(
        "CREATE TABLE parent (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(20) UNIQUE, FULLTEXT (name))",
        "CREATE TABLE child (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE)",
        "CREATE TABLE keyless (n INT)",
        "CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY RANGE (id)"
        " (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN (100))",
        "INSERT INTO parent VALUES ({n}, 'a{n}'), (1{n}, 'b{n}')",
        "INSERT INTO child VALUES ({n}, {n}), (1{n}, 1{n})",
        "INSERT INTO keyless VALUES ({n})",
        "INSERT INTO parts VALUES ({n}), (1{n})",
    )
    assert "FOREIGN KEY" in cluster.target.definition("child")
    sync_after("DELETE FROM parent WHERE id = {n}", "INSERT INTO parent VALUES (9{n}, 'c{n}')", "DELETE FROM keyless")
    sync_after(
        "ALTER TABLE parent ADD note INT DEFAULT 7, ADD KEY (note)",
        "ALTER TABLE child ADD amount INT",
        "ALTER TABLE parts DROP PARTITION low",
        "TRUNCATE keyless",
    )
    sync_after("ALTER TABLE child MODIFY amount VARCHAR(9)", "ALTER TABLE parent RENAME COLUMN note TO remark")
    with cluster.move() as move:
        resnapshot_tables(move, ["*"])
    sync_after("ALTER TABLE parent DROP remark")
