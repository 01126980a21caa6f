"""The fence on some rows: which writes it refuses, and what becomes of it after `complete`."""

from contextlib import closing

import pymysql
import pytest

from shardferry.errors import ConfigError, ShardferryError
from support.cutovers import FENCED, command, verified
from support.rebalances import TABLES, refused
from support.restores import delete_store


def with_workflow(made, name, source, target, tenants):
    """Has the config's `move` stand for another workflow, with a control store of its own."""
    made.config["state"] = f"sqlite:///{name}.db"
    made.config["workflows"] = {name: {"source": source, "target": target, "tenants": tenants}}
    return name


def whole_move(cli, made, name, *commands):
    for each in commands or ("run", "verify", "switch", "complete"):
        words = each.split()
        result = cli(made, words[0], name, *words[1:], *(["--yes"] if words[0] not in ("run", "verify") else []))
        assert result.code == 0, result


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


def test_an_auto_increment_sharding_value_is_tested_once_it_is_known(shop):
    made = shop("double")
    made.each_source("SET foreign_key_checks = 0", "ALTER TABLE users MODIFY user_id BIGINT AUTO_INCREMENT")
    command(verified(made), "switch")
    # Its next ids are 21, 22, 23 and 24, and it owns those that 4 divides.
    assert [refused(made.databases["db0"], "INSERT INTO users (n) VALUES (0)") for _ in range(4)] == [True] * 3 + [
        False
    ]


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


def test_a_switch_waits_for_an_open_write_to_a_moving_row_and_not_for_a_resident_one(shop):
    made = verified(shop())
    command(made, "switch")
    command(made, "reverse")
    with closing(made.databases["a"].connect()) as open_, open_.cursor() as cursor:
        for statement in ("UPDATE notes SET n = 1 WHERE id = 702", "INSERT INTO notes VALUES (1, 99, 0)"):
            open_.begin()
            cursor.execute(statement)
            with pytest.raises(ShardferryError, match="did not finish"):
                command(made, "switch", timeout=2)
            open_.rollback()
        open_.begin()
        cursor.execute("UPDATE notes SET n = 1 WHERE id = 802")
        command(made, "switch", timeout=10)
        open_.commit()
    assert made.takers(7) == ["b"]


def test_the_fence_outlives_complete_until_a_later_move_brings_the_keys_back(shop, cli):
    made = verified(shop())
    a = made.databases["a"]
    command(made, "switch")
    command(made, "complete")
    assert made.refuses("a", 7) and made.refuses("a", 12) and not made.refuses("a", 8)
    assert refused(a, "INSERT INTO notes VALUES (1, 701, 0)")

    whole_move(
        cli, made, with_workflow(made, "rehearsal", "new", "old", [7]), "run", "verify", "switch", "reverse", "cancel"
    )
    assert (made.takers(7), made.takers(12)) == (["b"], ["b"])
    whole_move(cli, made, with_workflow(made, "back", "new", "old", [7]))
    assert (made.takers(7), made.takers(12)) == (["a"], ["b"])
    assert not refused(a, "UPDATE notes SET n = 1 WHERE id = 702")
    whole_move(cli, made, with_workflow(made, "rest", "new", "old", [12]))
    assert (made.takers(7), made.takers(12)) == (["a"], ["a"])
    made.assert_rows(on_old=True, on_new=False)


def test_two_workflows_move_other_tenants_at_once_and_a_third_may_not_move_the_same(shop, cli):
    made = shop()
    made.config["workflows"] = {
        name: {"source": source, "target": target, "tenants": [tenant]}
        for name, source, target, tenant in (("x", "old", "new", 7), ("y", "old", "new", 12), ("z", "new", "old", 31))
    }
    assert cli(made, "check").code == 0
    for each in ("run", "verify", "switch"):
        runs = [made.start(each, name, *["--yes"] * (each == "switch")) for name in "xyz"]
        assert [(run.communicate()[1], run.returncode)[1] for run in runs] == [0] * 3, each
    made.config["workflows"]["same"] = {"source": "old", "target": "new", "tenants": [8, 7]}
    assert "workflow x moves some of the same rows" in cli(made, "check", "same").out
    assert cli(made, "run", "same").code == 1
    whole_move(cli, made, "same", "cancel")
    whole_move(cli, made, "z", "reverse", "cancel")
    whole_move(cli, made, "x", "complete")
    whole_move(cli, made, "y", "complete")
    made.assert_rows(on_old=False, on_new=True)
    whole_move(cli, made, "x", "complete --drop --unfence")
    a = made.databases["a"]
    for table in TABLES:
        assert sorted(a.run(f"SELECT * FROM _{table}_old")) == made.expected(table, lambda user: user == 12)
    assert (made.takers(7), made.takers(12)) == (["a", "b"], ["b"])


def test_an_edit_of_the_tenants_is_refused_and_cancel_goes_by_what_was_copied(shop):
    made = shop()
    made.sync()
    made.workflow["tenants"] = [7, 31]
    assert "now moves other rows" in made.try_sync()["orders"]
    command(made, "cancel")
    made.assert_rows(on_old=True, on_new=False)


@pytest.mark.parametrize("last", ["switch", "complete"])
@pytest.mark.parametrize(
    "job", ["tenants", pytest.param("one more", marks=pytest.mark.soak), pytest.param("split", marks=pytest.mark.soak)]
)
def test_a_lost_control_store_is_rebuilt(shop, job, last):
    made = verified(shop(job))
    for name in dict.fromkeys(["switch", last]):
        command(made, name)
    delete_store(made)
    assert "shardferry recover move" in made.try_sync()["orders"]
    command(made, "recover")
    if last == "switch":
        command(made, "reverse")
        command(made, "cancel")
    else:
        with pytest.raises(ConfigError, match="has been completed"):
            command(made, "cancel")
    made.assert_rows(on_old=last == "switch", on_new=last == "complete")
