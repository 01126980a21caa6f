"""PostgreSQL as a source: rows by COPY, and changed keys from a logical replication slot."""

from shardferry.connectors.base import Connector, SourceSide
from shardferry.model.capabilities import Capabilities


def _source() -> SourceSide:
    from shardferry.connectors.postgres.conversion import PostgresConversion
    from shardferry.connectors.postgres.preflight import preflight_source
    from shardferry.connectors.postgres.source import PostgresSource

    return SourceSide(
        open=PostgresSource,
        open_verify_reader=PostgresSource,
        conversion=PostgresConversion,
        preflight=preflight_source,
    )


CONNECTOR = Connector(
    Capabilities(
        "postgresql",
        "PostgreSQL",
        streams=True,
        retains_log=True,
        on_gap="recopy",
        has_schemas=True,
        has_publications=True,
        computes_columns=True,
    ),
    schemes=("postgresql", "postgres"),
    source=_source,
    extra="postgres",
    driver_modules=("psycopg2",),
)
