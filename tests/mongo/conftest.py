import uuid

import pytest

from support.mongo import LocalMongo, MongoFerry


@pytest.fixture(scope="session")
def mongo(tmp_path_factory):
    with LocalMongo(tmp_path_factory.mktemp("mongo"), "--setParameter", "enableTestCommands=1") as server:
        yield server


@pytest.fixture
def c(mongo, tmp_path):
    ferry = MongoFerry(tmp_path, mongo, f"t{uuid.uuid4().hex[:10]}")
    yield ferry
    mongo.client.drop_database(ferry.db)
