"""The fence on some rows: which writes it refuses."""

from contextlib import closing

import pymysql
import pytest

from shardferry.cutover import Steps
from shardferry.errors import ShardferryError
from support.cutovers import FENCED, command, verified
from support.rebalances import refused

INTO_AND_OUT = [
    "UPDATE orders SET user_id = {resident} WHERE id = 700",
    "UPDATE orders SET user_id = 7 WHERE id = {resident}00",
    "UPDATE items SET order_id = {resident}00 WHERE id = 701",
    "UPDATE items SET order_id = 700 WHERE id = {resident}01",
    "UPDATE notes SET n = 1 WHERE id = 702",
    "UPDATE notes n JOIN items i ON i.id = n.item_id SET n.n = 1, i.n = 1 WHERE i.id = 701",
    "INSERT INTO notes SELECT id + 5, id, 0 FROM items WHERE id = 701",
    "REPLACE INTO notes VALUES (702, {resident}01, 0)",
    "INSERT IGNORE INTO notes VALUES (1, 701, 0)",
    "INSERT INTO users VALUES (7, 0) ON DUPLICATE KEY UPDATE n = 1",
    "DELETE FROM users WHERE user_id = 7",
]


@pytest.mark.slow
def test_the_closed_side_refuses_every_write_that_reaches_a_moving_row_and_no_other(shop):
    made = verified(shop())
    a, b = made.databases.values()
    for closed, resident, open_, other in ((b, 31, a, 8), (a, 8, b, 31)):
        for statement in INTO_AND_OUT:
            assert refused(closed, statement.format(resident=resident)), statement
            assert not refused(open_, statement.format(resident=other)), statement
            # The same, with a resident tenant in the moving one's place.
            harmless = statement.format(resident=resident).replace("7", str(resident + 1))
            assert not refused(closed, harmless), harmless
        command(made, "switch")


@pytest.mark.slow
def test_an_update_into_or_out_of_the_moving_keys_is_carried_over_both_ways(shop):
    made = verified(shop())
    a, b = made.databases.values()
    a.run("UPDATE orders SET user_id = 8 WHERE id = 700", "UPDATE orders SET user_id = 7 WHERE id = 800")
    command(made, "switch")
    b.run("UPDATE orders SET user_id = 31 WHERE id = 710", "UPDATE orders SET user_id = 7 WHERE id = 3100")
    command(made, "reverse")
    command(made, "cancel")
    watched = "SELECT id FROM notes WHERE id IN (702, 712, 802, 3102) ORDER BY id"
    assert (a.run(watched), b.run(watched)) == ([(702,), (802,), (3102,)], [(712,)])


@pytest.mark.slow
def test_an_auto_increment_sharding_value_is_tested_once_it_is_known(shop):
    made = shop("double")
    made.each_source("SET foreign_key_checks = 0", "ALTER TABLE users MODIFY user_id BIGINT AUTO_INCREMENT")
    command(verified(made), "switch")
    # Its next ids are 21, 22, 23 and 24, and it owns those that 4 divides.
    assert [refused(made.databases["db0"], "INSERT INTO users (n) VALUES (0)") for _ in range(4)] == [True] * 3 + [
        False
    ]


@pytest.mark.slow
@pytest.mark.parametrize("level", ["REPEATABLE READ", "READ COMMITTED"])
def test_a_transaction_from_before_the_fence_is_refused_only_for_moving_rows(shop, level):
    made = verified(shop())
    a = made.databases["a"]
    with closing(a.connect()) as old, old.cursor() as cursor:
        cursor.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        cursor.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        a.run("UPDATE orders SET user_id = 7 WHERE id = 800")
        command(made, "switch")
        assert cursor.execute("UPDATE notes SET n = 1 WHERE id = 902") == 1
        with pytest.raises(pymysql.OperationalError) as error:
            cursor.execute("UPDATE notes SET n = 1 WHERE id = 802")
        # 1412: the fence's table is newer than the snapshot.
        assert error.value.args[0] in (FENCED, 1412)


@pytest.mark.slow
def test_a_switch_waits_for_an_open_write_to_a_moving_row_and_not_for_a_resident_one(shop):
    made = verified(shop())
    # The second statement writes an orphan, whose parent could yet be written as a moving row.
    with closing(made.databases["a"].connect()) as open_, open_.cursor() as cursor:

        def writing(statement):
            """Once the triggers are there: creating them waits for every transaction that uses the table."""

            def write(step):
                if step == "catch up":
                    open_.begin()
                    cursor.execute(statement)

            return Steps(observer=write)

        for statement in ("UPDATE notes SET n = 1 WHERE id = 702", "INSERT INTO notes VALUES (1, 99, 0)"):
            with pytest.raises(ShardferryError, match="did not finish"):
                command(made, "switch", writing(statement), timeout=3)
            open_.rollback()
        command(made, "switch", writing("UPDATE notes SET n = 1 WHERE id = 802"), timeout=10)
        open_.commit()
    assert made.takers(7) == ["b"]


@pytest.mark.slow
def test_a_stale_client_cannot_write_a_child_of_a_parent_that_only_the_other_side_has(shop):
    made = shop()
    a, b = made.databases.values()
    a.run("INSERT INTO notes VALUES (1, 99, 0)")
    command(verified(made), "switch")
    b.run("INSERT INTO items VALUES (777, 700, 0)")
    assert refused(a, "INSERT INTO notes VALUES (778, 777, 0)")
    assert refused(a, "UPDATE notes SET item_id = 777 WHERE id = 802")
    assert not refused(a, "UPDATE notes SET n = 1 WHERE id = 1") and not refused(a, "DELETE FROM notes WHERE id = 1")
