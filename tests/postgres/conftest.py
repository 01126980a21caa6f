"""A PostgreSQL database that feeds a lake."""

from collections import Counter
from contextlib import ExitStack, closing

import pytest

from support.ferry import Ferry
from support.postgres import LOGICAL, PostgresDatabase, postgres_server


class PostgresFerry(Ferry):
    """A workflow from one PostgreSQL database into a lake."""

    def __init__(self, folder, database, **workflow):
        super().__init__(folder, {"-": database.url}, **workflow)
        self.source, self.run = database, database.run

    def items(self, *names, rows=10):
        for name in names or ["items"]:
            self.run(
                f"CREATE TABLE {name} (id int PRIMARY KEY, n int, note text)",
                f"INSERT INTO {name} SELECT i, i, 'row ' || i FROM generate_series(1, {rows}) AS i",
            )

    def publish(self, what="ALL TABLES"):
        self.run(f"CREATE PUBLICATION shardferry_move FOR {what}")

    def log_in_as(self, user):
        self.config["keyspaces"]["old"]["shards"]["-"] = self.source.url.replace("postgres@", f"{user}@")

    def slot(self, column):
        """Of the workflow's own slot, or None."""
        found = self.run(
            f"SELECT {column} FROM pg_replication_slots WHERE database = current_database() AND NOT temporary"
        )
        return found[0][0] if found else None

    def has_passed(self, lsn):
        return self.slot(f"confirmed_flush_lsn >= '{lsn}'")

    def lake_rows(self, table):
        rows = self.read(table if "." in table else f"public.{table}").drop_columns("_source_shard")
        return rows.column_names, Counter(zip(*(column.to_pylist() for column in rows.columns)))

    def assert_equal(self, table="items", select=None):
        """The lake has the rows and columns that the driver gets for `select`."""
        cursor = self.source.connect()
        with closing(cursor.connection):
            cursor.execute(select or f"SELECT * FROM {table}")
            assert self.lake_rows(table) == ([column.name for column in cursor.description], Counter(cursor))

    def sync_copies(self, table="items"):
        """Whether a run copies the table again."""
        before = self.copies(f"public.{table}")
        self.sync()
        return self.copies(f"public.{table}") != before


@pytest.fixture(scope="session")
def logical_postgres():
    with postgres_server(*LOGICAL) as server:
        yield server


@pytest.fixture
def ferry_on(tmp_path):
    """Makes a PostgresFerry on a new server with these options."""
    with ExitStack() as stack:

        def make(*options):
            database = PostgresDatabase(stack.enter_context(postgres_server(*options)))
            stack.callback(database.disconnect)
            return PostgresFerry(tmp_path, database)

        yield make


@pytest.fixture
def c(logical_postgres, tmp_path):
    with closing(PostgresDatabase(logical_postgres)) as database:
        yield PostgresFerry(tmp_path, database)
