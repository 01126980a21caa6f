"""Servers that these tests may stop, restore or reconfigure."""

import pytest

from shardferry.local.mysqld import find_mysqld
from support.mariadb import find_mariadbd
from support.servers import MySQLServer


@pytest.fixture(scope="session")
def own_mysql(shared_servers, tmp_path_factory):
    with shared_servers.serving(MySQLServer(find_mysqld(), tmp_path_factory.mktemp("own_mysql"))) as server:
        yield server


@pytest.fixture(scope="session")
def own_mariadb(shared_servers, tmp_path_factory):
    with shared_servers.serving(MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("own_mariadb"))) as server:
        yield server


@pytest.fixture(params=["own_mysql", pytest.param("own_mariadb", marks=pytest.mark.soak)])
def server(request):
    return request.getfixturevalue(request.param)
