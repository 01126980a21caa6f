"""A table that the application has locked holds up neither the other tables, nor the application's use of them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.background import in_thread
from support.cluster import wait_for
from support.engine import follow

# Our sessions that hold a lock on `free` while they wait for another.
HOLDING_AND_WAITING = """
SELECT 1 FROM pg_locks held JOIN pg_locks wanted USING (pid)
WHERE held.relation = 'free'::regclass AND held.granted AND wanted.waitstart < clock_timestamp() - interval '5s'
"""
HOLDS = {
    "table": "UPDATE locked SET n = 0; COMMIT; BEGIN; LOCK TABLE locked",
    "index": "UPDATE locked SET n = 0; COMMIT; BEGIN; REINDEX TABLE locked",
    # The server locks a table to print its publication's filter, whether or not the table has changed.
    "unchanged": "LOCK TABLE locked",
}


def has_caught_up(c, table):
    assert not c.run(HOLDING_AND_WAITING)
    return sorted(c.lake_rows(table)[1]) == c.run(f"TABLE {table} ORDER BY id")


def begin(c, hold):
    c.items("free", "locked")
    c.publish("TABLE free, locked WHERE (id > 0)" if hold == "unchanged" else "TABLE free, locked")
    c.sync()
    application = c.source.connect()
    application.execute("BEGIN")
    for statement in HOLDS[hold].split("; "):
        application.execute(statement)
    c.run("UPDATE free SET n = -1")
    return application


@pytest.mark.soak
@pytest.mark.parametrize("hold", HOLDS)
def test_a_follower_goes_on_with_the_other_tables(c, hold):
    application = begin(c, hold)
    copies = c.copies("public.locked")
    with c.engine() as engine, in_thread(lambda: follow(engine), engine.stop):
        try:
            for n in range(3):
                c.run(f"ALTER TABLE free ALTER n SET DEFAULT {n}", f"UPDATE free SET n = {n}")
                wait_for(lambda: has_caught_up(c, "free"), 40)
        finally:
            application.execute("DELETE FROM locked WHERE id = 1; COMMIT")
        wait_for(lambda: has_caught_up(c, "locked"))
    assert c.copies("public.locked") == copies


def test_a_run_finishes_the_other_tables_and_waits_for_the_locked_one(c):
    application = begin(c, "table")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(c.sync)
        try:
            wait_for(lambda: has_caught_up(c, "free"), 40)
        finally:
            application.execute("COMMIT")
        run.result()
    c.assert_equal("locked")
