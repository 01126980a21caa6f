from concurrent.futures import ThreadPoolExecutor

import pytest

from shardferry.planning.discovery import discover
from support.cluster import wait_for
from support.engine import catch_up, result, snapshot
from support.replica import admin, await_replica, replicate
from support.writers import fill_orders


@pytest.mark.parametrize(("side", "step"), [("old", snapshot), ("new", catch_up)])
def test_work_backs_off_while_a_replica_is_behind(cluster, mysql, spare, side, step):
    replicate(spare, mysql)
    c = cluster(spans=[{"max_replica_lag_seconds": 1}])
    database = c.source if side == "old" else c.target
    c.config["keyspaces"][side]["shards"]["-"] = {"primary": database.url, "replica": spare.url(database.name)}
    fill_orders(c, 10)
    if step is catch_up:
        c.sync()
    c.source.run("INSERT INTO orders VALUES (11, 1, 'new', 1)")
    await_replica(spare, mysql)
    admin(spare, "STOP REPLICA", "CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 3600", "START REPLICA")
    c.source.run("CREATE VIEW held_back AS SELECT 1")

    def lag():
        with spare.connect() as connection, connection.cursor() as cursor:
            cursor.execute("SHOW REPLICA STATUS")
            return dict(zip((column[0] for column in cursor.description), cursor.fetchone()))["Seconds_Behind_Source"]

    with ThreadPoolExecutor() as pool, c.engine() as engine:
        try:
            wait_for(lambda: (lag() or 0) > 1)
            discover(engine.move)
            outcomes = pool.submit(step, engine)
            wait_for(lambda: "s behind, over max_replica_lag_seconds" in c.views()["orders"].reason)
            assert c.target.count("orders") < 11
            admin(spare, "STOP REPLICA", "CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 0", "START REPLICA")
            assert [result(outcome) for outcome in outcomes.result(60)] == ["done"]
        finally:
            engine.stop.set()
            admin(spare, "STOP REPLICA", "RESET REPLICA ALL")
    c.assert_equal()
