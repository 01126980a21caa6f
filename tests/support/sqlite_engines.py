"""Make it cheap to open a SQLite store, which the tests do thousands of times and a real process once."""

import pytest
import sqlalchemy as sa
from sqlalchemy.util import LRUCache

from shardferry import database

# SQLAlchemy finds a compiled statement by its dialect object, which is otherwise new with each engine.
_FIRST, _COMPILED = sa.create_engine("sqlite://", poolclass=sa.NullPool), LRUCache(2000)
_FIRST.connect().close()


def cheap_engine(url, **options):
    """SQLite engines share their compiled statements, and do not sync to disk: no test cuts the power."""
    engine = sa.create_engine(url, **options)
    if engine.dialect.name == "sqlite":
        engine.dialect = _FIRST.dialect
        engine.update_execution_options(compiled_cache=_COMPILED)
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
    return engine


@pytest.fixture(scope="session", autouse=True)
def cheap_control_stores():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "create_engine", cheap_engine)
        yield
