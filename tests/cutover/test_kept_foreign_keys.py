"""A foreign key is kept where the rows show parent and child together, and `switch` asks the rows again."""

import threading
from contextlib import closing, suppress
from itertools import count

import pymysql
import pytest

from shardferry.connectors.mysql import orphans
from shardferry.cutover import Steps
from shardferry.engine.run import Deadline
from shardferry.local.mysqld import find_mysqld
from shardferry.planning.discovery import discover
from shardferry.planning.foreign_key_scans import ForeignKeyScanner
from shardferry.state.foreign_key_scans import load_foreign_key_scans
from support import release
from support.background import in_thread, repeating
from support.cluster import wait_for
from support.cutovers import command, rows, verified
from support.disguise import Disguise
from support.engine import follow, snapshot, sync
from support.mariadb import find_mariadbd
from support.orders import BY_CUSTOMER, ITEMS, ORDERS, elsewhere, keys_on_targets, target_of, with_orders
from support.replica import admin
from support.servers import MySQLServer

KEPT, DROPPED = [["of_order"]] * 2, [[]] * 2


def about_the_key(warnings):
    return [warning for warning in warnings if "of_order" in warning]


@pytest.fixture
def chunks(monkeypatch):
    """The row limit of each chunk that is searched."""
    limits, find = [], orphans.find

    def counting(connection, link, cursor, limit, deadline):
        limits.append(limit)
        return find(connection, link, cursor, limit, deadline)

    monkeypatch.setattr(orphans, "find", counting)
    return limits


@pytest.mark.slow
def test_the_key_is_kept_and_cascades_on_whichever_side_takes_the_writes(cluster, chunks):
    c = with_orders(cluster)
    c.sync()
    assert keys_on_targets(c) == KEPT
    # Writing a parent again must not cascade on the target, and a cascade on the source must arrive.
    c.source.run(
        "UPDATE orders SET customer_id = 7 WHERE id = 1", "UPDATE order_items SET customer_id = 7 WHERE id % 100 = 1"
    )
    c.source.run("DELETE FROM orders WHERE id = 2", "ALTER TABLE order_items ADD note INT")
    verified(c).assert_equal()
    assert (keys_on_targets(c), len(chunks)) == (KEPT, 1)

    assert about_the_key(command(c, "switch").warnings) == []
    target_of(c, 3).run("DELETE FROM orders WHERE id = 3")
    with pytest.raises(pymysql.IntegrityError):
        target_of(c, 3).run("INSERT INTO order_items VALUES (999, 3, 3, NULL)")
    assert about_the_key(command(c, "reverse").warnings) == []
    assert c.source.run("SELECT COUNT(*), SUM(order_id = 3) FROM order_items") == [(20, 0)]
    c.assert_equal()


@pytest.mark.slow
def test_a_row_that_is_written_apart_arrives_and_the_switch_drops_the_key(cluster):
    c = with_orders(cluster)
    c.sync()
    c.source.run(f"INSERT INTO order_items VALUES (500, {elsewhere(c, 1)}, 1)")
    verified(c).assert_equal()
    expected = "ON DELETE CASCADE is dropped, since the row with id=500 has no parent with the same customer_id"
    [warning] = about_the_key(command(c, "switch", Steps(dry_run=True)).warnings)
    assert (expected in warning, keys_on_targets(c)) == (True, KEPT)
    assert about_the_key(command(c, "switch").warnings) == [warning]
    assert keys_on_targets(c) == DROPPED
    c.assert_equal()


@pytest.mark.soak
def test_a_row_that_is_written_apart_after_the_last_scan_is_reported(cluster):
    c = verified(with_orders(cluster))

    def write_late(step):
        if step == "catch up":
            c.source.run(f"INSERT INTO order_items VALUES (500, {elsewhere(c, 1)}, 1)")

    [warning] = about_the_key(command(c, "switch", Steps(observer=write_late)).warnings)
    assert "order_items has 1 row with no parent" in warning
    assert "id=500" in warning
    c.assert_equal()


@pytest.mark.soak
@pytest.mark.parametrize("asks", ["check", "switch"])
def test_a_copied_table_gains_the_key_once_its_rows_are_corrected(cluster, cli, asks):
    c = with_orders(cluster, 2, 4)
    c.source_of(1).run("INSERT INTO order_items VALUES (500, 2, 1)")
    assert c.source_of(1) is c.source_of(2)
    verified(c)
    copies = c.copies("order_items")
    assert keys_on_targets(c) == DROPPED * 2
    c.source_of(1).run("UPDATE order_items SET customer_id = 1 WHERE id = 500")
    if asks == "check":
        assert "of_order" not in cli(c, "check").out
        c.sync()
        assert keys_on_targets(c) == KEPT * 2
    # The ALTER voids no verification.
    assert about_the_key(command(c, "switch").warnings) == []
    assert (keys_on_targets(c), c.copies("order_items")) == (KEPT * 2, copies)
    target_of(c, 1).run("DELETE FROM orders WHERE id = 1")
    command(c, "reverse")
    assert [row for row in rows(c.sources, "order_items") if row[2] == 1] == []


@pytest.mark.soak
@pytest.mark.parametrize("run", [follow, lambda engine: engine.outcomes(until=Deadline(60))], ids=["cli", "dagster"])
def test_a_follower_adds_the_key(cluster, run):
    c = with_orders(cluster)
    with c.engine() as engine:
        discover(engine.move)
        snapshot(engine)
        assert keys_on_targets(c) == DROPPED
        with in_thread(lambda: run(engine), engine.stop):
            wait_for(lambda: keys_on_targets(c) == KEPT)


@pytest.mark.soak
def test_the_scan_keeps_to_its_spans_and_goes_on_where_it_stopped(cluster, cli, chunks):
    c = with_orders(cluster, spans=[{"paused": True, "max_rows_per_second": 8}])
    c.source.run("INSERT INTO order_items VALUES (500, 2, 1)")
    assert "is dropped unless each row has its parent's customer_id" in cli(c, "check").out
    assert chunks == []
    c.workflow["spans"] = [{"max_rows_per_second": 8}]
    cli(c, "plan")
    with c.move() as move:
        keeper = ForeignKeyScanner(move, threading.Event())
        assert not keeper.work(1)
        assert 0 < len(chunks) < 7
        assert keeper.work()
        [scan] = load_foreign_key_scans(move.store, "move").values()
    # 25 rows, at half a second's worth in each chunk.
    assert (chunks, scan.rows, scan.apart) == ([4] * 7, 24, "id=500")


@pytest.mark.soak
def test_a_table_that_the_user_made_is_not_altered_and_the_switch_names_what_it_lacks(cluster, mysql):
    c = with_orders(cluster)
    for target in c.targets.values():
        admin(mysql, f"CREATE DATABASE {target.name}")
        target.run(ORDERS, ITEMS.partition(", CONSTRAINT")[0] + ")")
    [warning] = about_the_key(command(verified(c), "switch").warnings)
    assert "is dropped, since the target's table does not have it on shard -80, 80-" in warning
    assert keys_on_targets(c) == DROPPED


@pytest.mark.soak
def test_a_keyrange_is_switched_with_the_key_and_a_later_one_without(cluster, cli):
    c = verified(with_orders(cluster, 2, 2))
    assert cli(c, "switch", "move", "--keyrange=-80", "--yes").code == 0
    [(customer,), (other,), *_] = c.sources["80-"].run("SELECT id FROM orders")
    c.sources["80-"].run(f"INSERT INTO order_items VALUES (500, {other}, {customer})")
    assert "id=500" in about_the_key(command(c, "switch").warnings)[0]
    assert keys_on_targets(c) == [["of_order"], []]
    c.assert_equal()


@pytest.mark.soak
@pytest.mark.parametrize("find", [find_mysqld, find_mariadbd], ids=["mysql", "mariadb"])
def test_an_account_that_may_only_read_the_source_is_enough(cluster, tmp_path, find):
    with MySQLServer(find(), tmp_path / "server") as server:
        c = with_orders(cluster, server=server)
        account = "reader@'127.0.0.1'"
        admin(
            server,
            f"CREATE USER {account} IDENTIFIED BY 'secret'",
            f"GRANT SELECT ON {c.source.name}.* TO {account}",
            f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}",
        )
        shards = c.config["keyspaces"]["old"]["shards"]
        shards["-"] = c.source.url.replace("root", "reader:secret", 1)
        verified(c)
        assert keys_on_targets(c) == KEPT

        shards["-"] = c.source.url
        c.source.run("INSERT INTO order_items VALUES (500, 2, 1)")
        assert "id=500" in about_the_key(command(c, "switch").warnings)[0]
        target_of(c, 3).run("DELETE FROM orders WHERE id = 3")
        assert "has 2 rows with no parent" in about_the_key(command(c, "reverse").warnings)[0]
        c.close()


@pytest.mark.soak
def test_the_key_comes_and_goes_beside_a_follower_and_a_writer_with_no_new_copy(cluster):
    c = verified(with_orders(cluster))
    copies, numbers = c.copies("order_items"), count(1000)

    def write():
        number = next(numbers)
        with closing(c.source.connect()) as connection, suppress(pymysql.OperationalError):  # while it is fenced
            connection.cursor().execute(f"INSERT INTO orders VALUES ({number}, {number})")
            connection.cursor().execute(f"INSERT INTO order_items VALUES ({number}, {number}, {number})")

    with c.engine() as engine, in_thread(lambda: follow(engine), engine.stop), repeating(write, 0.01):
        for change, expected in (
            (f"INSERT INTO order_items VALUES (500, {elsewhere(c, 1)}, 1)", DROPPED),
            ("DELETE FROM order_items WHERE id = 500", KEPT),
        ):
            c.source.run(change)
            before = c.target.count("orders")
            wait_for(lambda before=before: c.target.count("orders") > before + 5)
            command(c, "switch")
            assert keys_on_targets(c) == expected
            assert about_the_key(command(c, "reverse").warnings) == []
    c.sync()
    c.assert_equal()
    assert c.copies("order_items") == copies


@pytest.mark.soak
@pytest.mark.skipif(not release.has_commit(release.RELEASE), reason="the release is not in this clone")
def test_a_move_that_the_release_began_gains_the_key_with_no_new_copy(cluster, tmp_path):
    c, environment = with_orders(cluster), release.install(release.RELEASE, tmp_path / "release")
    assert c.start("run", env=environment).wait() == 0
    assert keys_on_targets(c) == DROPPED
    copies = c.copies("order_items")
    c.sync()
    assert (keys_on_targets(c), c.copies("order_items")) == (KEPT, copies)
    # A later change of the parent must find the key in our records, and put it back.
    c.source.run("ALTER TABLE orders MODIFY customer_id INT NOT NULL COMMENT 'who'")
    assert about_the_key(command(verified(c), "switch").warnings) == []
    assert keys_on_targets(c) == KEPT
    c.assert_equal()


@pytest.mark.soak
def test_a_scanned_key_to_a_non_unique_index_is_added(cluster):
    c = cluster(1, 2, source_rule=BY_CUSTOMER, target_rule=BY_CUSTOMER)
    c.source.run(
        "SET restrict_fk_on_non_standard_key = OFF",
        ORDERS.replace("id INT PRIMARY KEY", "n INT PRIMARY KEY, id INT, KEY (id)"),
        ITEMS,
    )
    c.source.run("INSERT INTO orders VALUES (1, 1, 1)", "INSERT INTO order_items VALUES (1, 1, 1)")
    c.sync()
    assert keys_on_targets(c) == KEPT


@pytest.mark.soak
@pytest.mark.parametrize("privileges", ["ALL", "SELECT"])
def test_a_discovery_on_mariadb_reads_no_needless_definition(cluster, tmp_path, privileges):
    with MySQLServer(find_mariadbd(), tmp_path / "server") as server:
        c = with_orders(cluster, server=server, mode="snapshot")
        c.source.run(*(f"CREATE TABLE t{n} (id INT PRIMARY KEY, customer_id INT)" for n in range(20)))
        admin(
            server, "CREATE USER reader@'127.0.0.1'", f"GRANT {privileges} ON {c.source.name}.* TO reader@'127.0.0.1'"
        )
        c.config["keyspaces"]["old"]["shards"]["-"] = c.source.url.replace("root", "reader", 1)

        def definitions_read():
            return int(admin(server, "SHOW GLOBAL STATUS LIKE 'Com_show_create_table'")[0][1])

        with c.move() as move:
            before = definitions_read()
            [key] = discover(move).entries["order_items"].facts.foreign_keys
            assert definitions_read() - before <= (privileges == "SELECT")
    assert f"{key} {key.actions}" == "foreign key of_order (order_id) to orders (id) ON DELETE CASCADE"


@pytest.mark.soak
def test_check_gives_up_on_a_table_without_a_key_and_a_run_does_not(cluster, cli, mysql):
    c = with_orders(cluster, mode="snapshot")
    c.source.run("ALTER TABLE order_items DROP PRIMARY KEY")
    # 24 rows then take 7.2 s.
    slowly = {"`order_id` IS NOT NULL": "`order_id` IS NOT NULL AND SLEEP(0.3 + 0 * id) = 0"}
    with closing(Disguise(mysql, rewrites=slowly)) as source:
        c.config["keyspaces"]["old"]["shards"]["-"] = source.url(c.source)
        assert "is dropped unless each row has its parent's customer_id" in cli(c, "check").out
        c.sync()
    assert keys_on_targets(c) == KEPT


@pytest.mark.soak
def test_a_run_reports_the_catch_ups_between_the_steps_of_a_scan(cluster, monkeypatch, tune):
    c, find, ids = with_orders(cluster), orphans.find, count(1000)
    c.workflow["spans"] = [{"max_rows_per_second": 8}]

    def writing(*arguments):
        if next(ids) == 1000:
            c.source.run("INSERT INTO orders VALUES (77, 1)")
        return find(*arguments)

    monkeypatch.setattr(orphans, "find", writing)
    tune(catch_up_seconds=1)
    with c.engine() as engine:
        outcomes = sync(engine)
    assert all(outcome.is_done for outcome in outcomes)
    assert max(outcome.keys for outcome in outcomes if outcome.table == "orders") == 1
    assert (77, 1) in rows(c.targets, "orders")
