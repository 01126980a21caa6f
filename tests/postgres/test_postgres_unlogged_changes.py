"""Whatever a server applies either reaches the lake, or blocks the table."""

from contextlib import closing

import pytest

from support.cluster import wait_for
from support.postgres import LOGICAL, PostgresDatabase, postgres_server

pytestmark = pytest.mark.soak


def test_what_a_logical_subscriber_applies_arrives(c):
    c.items(rows=0)
    c.publish()
    c.sync()
    with postgres_server(*LOGICAL) as server, closing(PostgresDatabase(server)) as upstream:
        upstream.run(
            "CREATE TABLE items (id int PRIMARY KEY, n int, note text)",
            "INSERT INTO items SELECT generate_series(1, 5)",
            "CREATE PUBLICATION everything FOR ALL TABLES",
        )
        c.run(f"CREATE SUBSCRIPTION feed CONNECTION '{upstream.url}' PUBLICATION everything")
        try:
            for statement in (
                "SELECT 1",
                "UPDATE items SET id = id + 10",
                "TRUNCATE items; INSERT INTO items VALUES (1)",
            ):
                upstream.run(statement)
                wait_for(lambda: c.run("TABLE items ORDER BY id") == upstream.run("TABLE items ORDER BY id"))
                c.sync()
                c.assert_equal()
        finally:
            c.run("DROP SUBSCRIPTION feed")


def test_a_table_that_is_made_unlogged_stops_and_is_copied_again_once_it_is_logged(c):
    c.items("items", "other")
    c.publish()
    c.sync()
    c.run("ALTER TABLE items SET UNLOGGED", "DELETE FROM items WHERE id = 1")
    c.try_sync()
    view = c.views()["public.items"]
    assert view.state != "live" and "unlogged" in view.reason
    c.run("ALTER TABLE items SET LOGGED")
    c.sync()
    c.assert_equal()


def test_a_table_that_was_unlogged_between_two_runs_is_copied_again(c):
    c.items()
    c.publish()
    c.sync()
    c.run("ALTER TABLE items SET UNLOGGED", "DELETE FROM items WHERE id = 1", "ALTER TABLE items SET LOGGED")
    assert c.sync_copies()
    c.assert_equal()
