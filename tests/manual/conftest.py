from contextlib import closing

import pytest

from shardferry.local.mysqld import find_mysqld
from support.recipes import Shop, Terminal
from support.servers import MySQLServer


@pytest.fixture
def shop(tmp_path):
    """On a server of its own, since the recipes create an account and change global settings."""
    with MySQLServer(find_mysqld(), tmp_path / "mysql") as server, closing(Shop(server)) as made:
        yield made


@pytest.fixture
def terminal(tmp_path, shop, cli, monkeypatch):
    (tmp_path / "work").mkdir()
    with Terminal(tmp_path / "work", shop.server, cli, monkeypatch) as made:
        yield made
