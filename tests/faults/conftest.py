"""A second server that a test may restart, fill up or purge, and proxies in front of any."""

import pytest

from shardferry.local.mysqld import find_mysqld
from support.proxy import Proxy
from support.servers import MySQLServer


@pytest.fixture(scope="session")
def spare(tmp_path_factory):
    options = ["--innodb-data-file-path=ibdata1:12M:autoextend:max:20M", "--innodb-autoextend-increment=1"]
    with MySQLServer(find_mysqld(), tmp_path_factory.mktemp("spare"), options) as server:
        yield server


@pytest.fixture
def proxied():
    """Puts one shard of a cluster behind a proxy. `side` is `old` or `new`."""
    made = []

    def make(cluster, side, shard="-", options=""):
        database = (cluster.sources if side == "old" else cluster.targets)[shard]
        made.append(Proxy(database.server))
        cluster.config["keyspaces"][side]["shards"][shard] = made[-1].url(database, options)
        return made[-1]

    yield make
    for proxy in made:
        proxy.close()
