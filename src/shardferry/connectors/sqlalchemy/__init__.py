"""Any database that SQLAlchemy can reflect, as a source of snapshots."""

from shardferry.connectors.base import Connector, SourceSide
from shardferry.model.capabilities import Capabilities


def _source() -> SourceSide:
    from shardferry.connectors.sqlalchemy.conversion import SqlConversion
    from shardferry.connectors.sqlalchemy.source import SqlSource, preflight_source

    return SourceSide(
        open=SqlSource, open_verify_reader=SqlSource, conversion=SqlConversion, preflight=preflight_source
    )


CONNECTOR = Connector(Capabilities("sql", "a SQLAlchemy database"), source=_source)
