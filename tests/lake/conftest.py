import uuid

import pytest

from support.s3 import local_s3


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    with local_s3(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def place(request, monkeypatch):
    """The `lake` option for a test that is parametrized, indirectly, by "folder" or "s3"."""
    if request.param == "folder":
        return None
    for name, value in request.getfixturevalue("s3_environment").items():
        monkeypatch.setenv(name, value)
    return f"s3://lake/{uuid.uuid4().hex}"
