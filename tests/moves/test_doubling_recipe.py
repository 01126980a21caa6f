"""The manual's recipe for `% 4` to `% 8`, run as it is written."""

import re
from pathlib import Path

import pytest
import yaml

from support.buckets import counted, sharded

PAGE = (Path(__file__).parents[2] / "docs/guides/application-sharding.md").read_text()
TABLES = (
    "CREATE TABLE countries (code CHAR(2) PRIMARY KEY)",
    "INSERT INTO countries VALUES ('KE'), ('BR')",
    "CREATE TABLE users (id INT PRIMARY KEY)",
    "CREATE TABLE orders (id INT PRIMARY KEY, user_id INT NOT NULL, FOREIGN KEY (user_id) REFERENCES users (id))",
    "CREATE TABLE order_items (id INT PRIMARY KEY, order_id INT NOT NULL,"
    " FOREIGN KEY (order_id) REFERENCES orders (id))",
)


@pytest.mark.early
def test_the_recipe_doubles_the_shards(cluster, cli):
    c = sharded(cluster, counted("mod", 4), counted("mod", 8))
    c.each_source(*TABLES)
    for user in range(16):
        rows = (
            f"users VALUES ({user})",
            f"orders VALUES ({user + 101}, {user})",
            f"order_items VALUES ({user + 202}, {user + 101})",
        )
        c.source_of(user).run(*(f"INSERT INTO {each}" for each in rows))
    urls = {"old": [each.url for each in c.sources.values()], "new": [each.url for each in c.targets.values()]}
    config, commands = (re.search(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)[1] for kind in ("yaml", "sh"))
    c.config = yaml.safe_load(re.sub(r"mysql://\S+@(old|new)(\d)/app", lambda at: urls[at[1]][int(at[2])], config))
    said = {}
    for line in commands.splitlines():
        _, *words = line.partition("#")[0].split()
        result = said[words[0]] = cli(c, *words)
        assert result.code == 0, (line, result)
    assert "8 streams, 24 pruned" in said["plan"].out
    assert "complete" in said["complete"].out
    for number, database in enumerate(c.targets.values()):
        assert database.run("SELECT id FROM order_items ORDER BY id") == [(number + 202,), (number + 210,)]
        assert (database.count("users"), database.count("orders"), database.count("countries")) == (2, 2, 2)
