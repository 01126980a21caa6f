"""MongoDB as a source: documents by `_id`, and changed keys from a change stream."""

from shardferry.connectors.base import Connector, SourceSide
from shardferry.model.capabilities import Capabilities


def _source() -> SourceSide:
    from shardferry.connectors.mongodb.documents import MongoConversion
    from shardferry.connectors.mongodb.preflight import preflight_source
    from shardferry.connectors.mongodb.source import MongoSource

    return SourceSide(
        open=MongoSource, open_verify_reader=MongoSource, conversion=MongoConversion, preflight=preflight_source
    )


CONNECTOR = Connector(
    Capabilities("mongodb", "MongoDB", streams=True, filter_key="mongo"),
    schemes=("mongodb",),
    source=_source,
    extra="mongodb",
    driver_modules=("pymongo", "bson"),
)
