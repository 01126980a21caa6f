"""The streams of a merge reach a new target together."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.own_tables import ensure_table
from support.cluster import wait_for

STREAMS = 4
WAITING = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%metadata lock'"


def test_streams_that_create_one_table_at_the_same_instant_all_succeed(cluster):
    c, have_looked, may_create = cluster(), threading.Barrier(STREAMS + 1, timeout=60), threading.Event()
    with c.move() as move:
        endpoint = move.workflow.source.shards[0].primary

    class Paused(Connection):
        def execute(self, sql, *arguments):
            if sql.startswith("CREATE") and not may_create.is_set():
                have_looked.wait()
                may_create.wait(60)
            return super().execute(sql, *arguments)

    def create():
        with closing(Paused(endpoint)) as connection:
            connection.query("SELECT GET_LOCK(UUID(), 0)")  # As a lease does.
            ensure_table(connection, "a", "CREATE TABLE IF NOT EXISTS a (id INT PRIMARY KEY)")

    c.source.run("CREATE TABLE b (id INT)")
    with ThreadPoolExecutor(STREAMS + 1) as pool, c.source.connect() as dropper, c.source.connect() as reader:
        work = [pool.submit(create) for _ in range(STREAMS)]
        have_looked.wait()
        # The DROP holds the name `a` while it waits for `b`, so all the CREATEs are let in together.
        reader.begin()
        reader.cursor().execute("SELECT * FROM b")
        work.append(pool.submit(dropper.cursor().execute, "DROP TABLE IF EXISTS a, b"))
        wait_for(lambda: c.source.value(WAITING) == 1)
        may_create.set()
        wait_for(lambda: c.source.value(WAITING) == STREAMS + 1)
        reader.commit()
        for each in work:
            each.result()
    assert c.source.tables() == ["a"]
