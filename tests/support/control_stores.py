"""Make it cheap to open a SQLite control store, which the tests do thousands of times and a real process once."""

import pytest
import sqlalchemy as sa
from sqlalchemy.util import LRUCache

from shardferry import database


@pytest.fixture(scope="session", autouse=True)
def cheap_control_stores():
    """The stores of this process share their compiled statements, and do not sync: no test cuts the power."""
    # SQLAlchemy finds a compiled statement by its dialect object, which is otherwise new with each engine.
    first, compiled = sa.create_engine("sqlite://"), LRUCache(1000)
    first.connect().close()

    def create_engine(url, **options):
        engine = sa.create_engine(url, **options)
        if engine.dialect.name == "sqlite":
            engine.dialect = first.dialect
            engine.update_execution_options(compiled_cache=compiled)
            sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
        return engine

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "create_engine", create_engine)
        yield
    first.dispose()
