import pytest

from support.mariadb import find_mariadbd
from support.rebalances import JOBS, Shop
from support.servers import MySQLServer


@pytest.fixture
def shop(mysql, tmp_path):
    """Makes a Shop: one of the JOBS by its name, with any of its arguments replaced."""
    made = []

    def make(job="tenants", server=None, **options):
        folder = tmp_path / f"shop{len(made)}"
        folder.mkdir()
        made.append(Shop(folder, server or mysql, **(JOBS[job] | options)))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(scope="package")
def mariadb(tmp_path_factory):
    with MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as server:
        yield server
