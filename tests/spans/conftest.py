import pytest
from sqlalchemy import event

from shardferry.database import open_engine
from shardferry.spans import SpanStore


@pytest.fixture
def engine(store_url):
    engine = open_engine(store_url)
    yield engine
    engine.dispose()


@pytest.fixture
def store(engine):
    return SpanStore(engine)


@pytest.fixture
def statements(engine):
    """Every (SQL, parameters) sent through the engine."""
    sent = []

    @event.listens_for(engine, "before_cursor_execute")
    def record(_connection, _cursor, statement, parameters, _context, _many):
        sent.append((statement, parameters))

    return sent
