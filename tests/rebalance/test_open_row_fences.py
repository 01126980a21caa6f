"""In a shared database, too, a move's open fence has no triggers. Those of every other fence stay."""

from contextlib import closing

import pytest

from shardferry.connectors.mysql.fence.fence import MySQLFence
from shardferry.cutover import Steps
from shardferry.errors import ConfigError, ShardferryError, TableError
from support.cutovers import command, fenced_tables, verified, with_items
from support.rebalances import TABLES, refused
from support.restores import Dump, next_second
from support.stale_streams import REFUSAL

FENCE = sorted(TABLES * 3)


@pytest.mark.slow
def test_the_triggers_go_from_the_side_that_takes_the_moving_rows_writes(shop, cli):
    made = verified(shop())
    b = made.databases["b"]
    command(made, "switch")
    assert fenced_tables(made.databases) == {"a": FENCE} and made.takers(7) == ["b"]
    checked = cli(made, "check", "move")
    assert checked.code == 0 and "lost the fence" not in checked.out + checked.err, checked

    with made.move() as move:
        fence = MySQLFence(move.identified(), *move.workflow.target.shards)
    with closing(fence), pytest.raises(TableError, match=REFUSAL):
        fence.shared_rows.remove_rows("notes", lambda count: count, keep=False)

    def rename(step):
        if step.startswith("install the fence"):
            b.run("ALTER TABLE orders RENAME COLUMN user_id TO owner")
        elif step.startswith("take over"):
            assert not refused(b, "UPDATE items SET n = 1"), "a trigger names the missing column"

    with pytest.raises(ShardferryError, match=r"user_id.*triggers need that name"):
        command(made, "reverse", Steps(observer=rename))
    b.run("ALTER TABLE orders RENAME COLUMN owner TO user_id")
    command(made, "reverse")
    assert fenced_tables(made.databases) == {"b": FENCE} and made.takers(7) == ["a"]
    made.assert_rows(on_old=True, on_new=True)


@pytest.mark.soak
def test_a_database_that_gives_and_takes_rows_keeps_the_triggers_of_its_closed_fence(shop):
    made = verified(shop("one more"))
    moving = [user for user in made.rows if made.moves(user)]
    command(made, "switch")
    assert fenced_tables(made.databases) == {"db0": FENCE, "db1": FENCE}
    assert all(made.takers(user) == [made.home(user, is_switched=True)] for user in moving)
    command(made, "reverse")
    assert fenced_tables(made.databases) == {"db0": FENCE, "db1": FENCE, "db2": sorted([*FENCE, *["countries"] * 3])}
    assert all(made.takers(user) == [made.home(user)] for user in moving)
    made.assert_rows(on_old=True, on_new=True)


@pytest.mark.soak
@pytest.mark.parametrize("is_restored", [False, True])
def test_other_moves_triggers_stay_and_their_coming_and_going_is_not_taken_for_a_restore(shop, cli, is_restored):
    made = shop(tenants=[7])
    a, b = made.databases.values()
    made.config["workflows"]["other"] = {"source": "old", "target": "new", "tenants": [12]}

    def other(*words):
        result = cli(made, words[0], "other", *words[1:])
        assert result.code == 0, result

    other("run"), other("verify"), other("switch", "--yes")
    assert cli(made, "run", "move").code == cli(made, "verify", "move").code == 0
    command(made, "switch")
    assert fenced_tables(made.databases) == {"a": sorted(FENCE * 2)}
    other("reverse", "--yes")
    assert fenced_tables(made.databases) == {"a": FENCE, "b": FENCE}
    assert made.takers(7) == ["b"] and made.refuses("b", 12) and not made.refuses("a", 12)

    next_second()
    dump = Dump(b)
    a.run("OPTIMIZE TABLE notes")
    b.run("UPDATE notes SET n = 1 WHERE id = 702")
    assert cli(made, "run", "move").code == 0 and a.value("SELECT n FROM notes WHERE id = 702") == 1
    command(made, "reverse", Steps(dry_run=True))
    if is_restored:
        dump.load("notes", logged=False)
    b.run("OPTIMIZE TABLE notes", "UPDATE notes SET n = 2 WHERE id = 712")
    if is_restored:
        with pytest.raises(ConfigError, match="notes may lack rows that the source has"):
            command(made, "complete", drop=True)
    else:
        command(made, "complete", drop=True)


@pytest.mark.soak
def test_an_open_fence_on_whole_tables_is_not_taken_for_one_on_some_rows(cluster):
    made = with_items(cluster())
    command(made, "switch")
    made.config["keyspaces"]["old"]["sharding"] = {"*": {"vindex": "identity", "column": "id"}}
    made.workflow["tenants"] = [1]
    with made.move() as move, pytest.raises(ConfigError, match="began with whole tables"):
        MySQLFence(move.workflow, *move.workflow.target.shards)
