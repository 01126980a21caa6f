"""Real servers, started once per test process."""

import os
import uuid
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest
from hypothesis import HealthCheck, settings

from shardferry.local.mysqld import LocalMySQL, find_mysqld
from support.cluster import Cluster
from support.commands import cli as cli
from support.lake import lake as lake
from support.postgres import local_postgres

# Or an S3 client would ask a cloud's metadata service where it runs, or for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def conformance():
    """The folder of test vectors from other projects, which is not part of this repository."""
    folder = Path(__file__).parents[2] / "shared" / "conformance"
    if not folder.is_dir():
        pytest.skip("the Vitess and CockroachDB vectors are not in ../shared/conformance")
    return folder


@pytest.fixture(scope="session")
def mysql(tmp_path_factory):
    with LocalMySQL(find_mysqld(), tmp_path_factory.mktemp("mysql")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_port():
    with local_postgres() as port:
        yield port


@pytest.fixture
def postgres_url(postgres_port):
    """An empty PostgreSQL database."""
    name = f"test_{uuid.uuid4().hex}"
    with closing(psycopg2.connect(host="127.0.0.1", port=postgres_port, user="postgres")) as connection:
        connection.autocommit = True
        connection.cursor().execute(f"CREATE DATABASE {name}")
    return f"postgresql://postgres@127.0.0.1:{postgres_port}/{name}"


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
