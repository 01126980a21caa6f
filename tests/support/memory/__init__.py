"""A connector whose databases are dictionaries in the test's process. It needs no change to shardferry's source.

It is for tests of what the engine does and when. Tests of which rows arrive belong on real servers.
"""

from contextlib import contextmanager

from sqlalchemy import dialects

from shardferry.clock import Clock
from shardferry.connectors.base import Connector, Removal, SourceSide, TargetSide
from shardferry.connectors.registry import CONNECTORS
from shardferry.model.capabilities import Capabilities
from shardferry.model.findings import PreflightResult
from support.memory.server import SERVERS, Server
from support.memory.source import MemoryConversion, MemorySource, MemorySourceReader
from support.memory.target import MemoryTarget, MemoryTargetReader, read_marks, remove_tables

CONNECTOR = Connector(
    Capabilities("memory", "memory", targets=("memory", "lake"), streams=True),
    schemes=("memory",),
    source=lambda: SourceSide(
        open=MemorySource,
        open_verify_reader=MemorySourceReader,
        conversion=MemoryConversion,
        preflight=lambda workflow, shard: PreflightResult(),
    ),
    target=lambda: TargetSide(
        open=MemoryTarget,
        open_verify_reader=MemoryTargetReader,
        preflight=lambda workflow, shard, tables: PreflightResult(),
        read_marks=read_marks,
        removal=Removal(rows_at_risk=lambda workflow, store: [], remove_tables=remove_tables),
    ),
)

# The config reads the URL of a kind that has no parser in config/urls.py as SQLAlchemy's, and refuses a scheme
# that SQLAlchemy does not know. Nothing ever connects through this dialect.
dialects.registry.register("memory", "sqlalchemy.engine.default", "DefaultDialect")


@contextmanager
def memory_server(clock=None):
    """An empty server. The connector is registered only while one exists, so that other tests never see it."""
    server = Server(clock or Clock())
    SERVERS[server.host], CONNECTORS["memory"] = server, CONNECTOR
    try:
        yield server
    finally:
        del SERVERS[server.host]
        if not SERVERS:
            del CONNECTORS["memory"]
