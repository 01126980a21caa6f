"""The router that docs/guides/routing.md shows, and a check of both routers against where rows lie."""

import re
from functools import cache
from pathlib import Path

from shardferry.routes import Routes


@cache
def documented_router():
    page = (Path(__file__).parents[2] / "docs/guides/routing.md").read_text()
    [code] = [block for block in re.findall(r"^```python\n(.*?)^```", page, re.M | re.S) if "def route(" in block]
    names = {}
    exec(code, names)
    return names["route"]


def assert_routed(cluster, cli, taking, keys):
    """Both routers lead to the one of the `taking` databases that has the row.

    `keys` has, by table, a query for the keys of its rows.
    """
    printed, route = cli(cluster, "routes", "move", "--json").json, documented_router()
    with Routes.open("move", cluster.path) as routes:
        for table, query in keys.items():
            found = [(key, database) for database in taking for (key,) in database.run(query)]
            assert found
            for key, database in found:
                shard = route(
                    printed,
                    table,
                    key,
                    lambda sql, text: cluster.source.value(sql % f"_utf8mb4 X'{text.encode().hex()}'"),
                )
                assert (shard["port"], shard["database"]) == (database.server.port, database.name), (table, key)
                assert routes.shard_for(table, key).endpoint.database == database.name, (table, key)
