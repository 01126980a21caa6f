"""Real servers, started once per test process, and the fixtures that put a test's databases on them."""

import compileall
import gc
import os
import uuid
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest
from hypothesis import HealthCheck, settings

from shardferry.local.mysqld import find_mysqld
from shardferry.startup import tune_process
from support.cluster import Cluster
from support.commands import cli as cli
from support.engine import tune as tune
from support.lake import lake as lake
from support.postgres import local_postgres
from support.servers import MySQLServer, SharedServers
from support.sqlite_engines import cheap_control_stores as cheap_control_stores

# Or an S3 client would ask a cloud's metadata service where it runs, or for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_sessionstart():
    # Under PYTHONDONTWRITEBYTECODE, each command that a test starts would otherwise compile all the source again.
    for folder in ("src", "pipelines", "assets", "resources"):
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=2)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("early"))


def pytest_collection_finish():
    # What has been imported lives as long as the process, so the garbage collector need not search it again and again.
    gc.freeze()
    # As `shardferry run` does. Otherwise it would take effect only from the first test that runs that command.
    tune_process()


@pytest.fixture(scope="session")
def conformance():
    """The folder of test vectors from other projects, which is not part of this repository."""
    folder = Path(__file__).parents[2] / "shared" / "conformance"
    if not folder.is_dir():
        pytest.skip("the Vitess and CockroachDB vectors are not in ../shared/conformance")
    return folder


@pytest.fixture(scope="session")
def shared_servers():
    return SharedServers()


@pytest.fixture(autouse=True)
def drop_databases(shared_servers):
    """Leftover databases would slow every later test's queries of information_schema."""
    shared_servers.note_databases()
    yield
    shared_servers.drop_new_databases()


@pytest.fixture(scope="session")
def mysql(shared_servers, tmp_path_factory):
    with shared_servers.serving(MySQLServer(find_mysqld(), tmp_path_factory.mktemp("mysql"))) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_port():
    with local_postgres() as port:
        yield port


@pytest.fixture
def postgres_url(postgres_port):
    """An empty PostgreSQL database."""

    def run(statement):
        with closing(psycopg2.connect(host="127.0.0.1", port=postgres_port, user="postgres")) as connection:
            connection.autocommit = True
            connection.cursor().execute(statement)

    name = f"test_{uuid.uuid4().hex}"
    run(f"CREATE DATABASE {name}")
    yield f"postgresql://postgres@127.0.0.1:{postgres_port}/{name}"
    run(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    """An empty database of each kind that can hold the control store."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/state.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def cluster(mysql, tmp_path):
    """Makes a Cluster, on the shared server unless given `server`."""
    made = []

    def make(*shards, server=None, **options):
        folder = tmp_path / f"cluster{len(made)}"
        folder.mkdir()
        made.append(Cluster(folder, server or mysql, *shards, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()
