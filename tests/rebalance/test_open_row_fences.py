"""In a shared database, too, a move's open fence has no triggers. Those of every other fence stay."""

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ShardferryError
from support.cutovers import command, fenced_tables, verified
from support.rebalances import TABLES, refused

FENCE = sorted(TABLES * 3)


def test_the_triggers_go_from_the_side_that_takes_the_moving_rows_writes(shop, cli):
    made = verified(shop())
    b = made.databases["b"]
    command(made, "switch")
    assert fenced_tables(made.databases) == {"a": FENCE} and made.takers(7) == ["b"]
    checked = cli(made, "check", "move")
    assert checked.code == 0 and "lost the fence" not in checked.out + checked.err, checked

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
