from textwrap import dedent

import pytest

from shardferry.config import load_config


@pytest.fixture
def load(tmp_path):
    """Write shardferry.yaml from text or bytes, and load it."""

    def load(content):
        path = tmp_path / "shardferry.yaml"
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return load_config(path)

    return load


@pytest.fixture
def sample():
    """A valid config. Tests name its lines by number, and append to its workflow."""
    return dedent("""\
        keyspaces:
          old:
            url: mysql://app:hunter2@db1/shop
          new:
            shards:
              -80: mysql://app:hunter2@db2/shop
              80-: mysql://app:hunter2@db3/shop
            sharding:
              "*": {vindex: hash, column: customer_id}
        workflows:
          move:
            source: old
            target: new
        """)
