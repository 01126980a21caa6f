"""Versioned migrations of the control store, run by Alembic."""

import threading
from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, text

from shardferry.database import reading, writing
from shardferry.errors import ServerError
from shardferry.state.tables import metadata

# A name of our own, since Dagster keeps `alembic_version` and may share the database.
VERSION_TABLE = "shardferry_version"
LATEST = 4
# Alembic keeps its context in module globals.
_ONE_AT_A_TIME = threading.Lock()


def upgrade(engine: Engine) -> None:
    """Bring the store to the latest format, in one transaction. Any number of processes may call it at once."""
    with reading(engine) as connection:
        if _version(connection) == LATEST:
            return
    with _ONE_AT_A_TIME, writing(engine, lock="migrations") as connection:
        if not inspect(connection).has_table(VERSION_TABLE):
            _create(connection)
        elif _version(connection) < LATEST:
            migrate(connection)


def migrate(connection: Connection) -> None:
    """Take every step that the store lacks."""
    # Imported only when needed: it takes longer than the rest of a `status`.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, str(LATEST))


def _create(connection: Connection) -> None:
    """A new store begins at the latest format, as Alembic would leave it."""
    metadata.create_all(connection, checkfirst=False)
    key = f"CONSTRAINT {VERSION_TABLE}_pkc PRIMARY KEY (version_num)"
    connection.exec_driver_sql(f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) NOT NULL, {key})")
    connection.exec_driver_sql(f"INSERT INTO {VERSION_TABLE} VALUES ('{LATEST}')")


def _version(connection: Connection) -> int:
    if not inspect(connection).has_table(VERSION_TABLE):
        return 0
    found = int(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")) or 0)
    if found > LATEST:
        raise ServerError(
            f"the control store is in format {found}, and this version of shardferry reads up to {LATEST}",
            remedy="Upgrade shardferry.",
        )
    return found
