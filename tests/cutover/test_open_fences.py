"""A side that takes the writes has no fence trigger, and gets them again before it gives the writes up."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ShardferryError
from support.cluster import wait_for
from support.cutovers import ITEMS, ROWS, command, fenced_tables, kill_at, rows, verified, with_items, writable
from support.restores import store_file

DROP = "drop the open fence's triggers"
FENCE = ["items"] * 3
OLD, NEW = (["-"], []), ([], ["-"])


def fences(made):
    return fenced_tables(made.sources), fenced_tables(made.targets)


@pytest.mark.soak
def test_only_the_shards_that_refuse_writes_have_triggers(cluster, cli):
    made = with_items(cluster(2, 2))
    for name, options, source, target in [
        ("switch", {"shards": ["-80"]}, ["-80"], ["80-"]),
        ("switch", {}, ["-80", "80-"], []),
        ("reverse", {}, [], ["-80", "80-"]),
    ]:
        planned = command(made, name, Steps(dry_run=True), **options).taken
        assert command(made, name, **options).taken == planned and planned[-1].startswith(DROP)
        assert fences(made) == (dict.fromkeys(source, FENCE), dict.fromkeys(target, FENCE))
        assert writable(made) == (target, source)
        assert command(made, name, **options).taken == []
        assert not cli(made, "status", "move", "--json").json.get("fence_error")


def test_a_closed_fence_that_loses_a_trigger_is_noticed_and_recover_leaves_none_on_the_open_one(cluster, cli):
    made = with_items(cluster())
    kill_at(made, "switch", DROP)
    assert writable(made) == NEW and fences(made) == ({"-": FENCE}, {"-": FENCE})
    made.source.run(f"DROP TRIGGER {made.source.value('SHOW TRIGGERS')}")
    assert "has lost its fence" in cli(made, "status", "move", "--json").json["fence_error"]
    command(made, "recover")
    assert writable(made) == NEW and fences(made) == ({"-": FENCE}, {})


def test_triggers_that_cannot_be_dropped_in_time_give_a_warning_and_go_at_a_rerun(cluster):
    made = cluster()
    made.source.run(ITEMS, "CREATE TABLE others LIKE items")
    kill_at(verified(made), "switch", DROP)
    assert writable(made) == NEW
    with closing(made.target.connect()) as reader:
        reader.begin()
        reader.cursor().execute("SELECT * FROM items")
        [warning] = command(made, "switch", timeout=0.5).warnings
        assert "keeps some of its triggers" in warning and "`shardferry switch move`" in warning
        assert f"connection {reader.thread_id()}" in warning
        assert fenced_tables(made.targets) == {"-": FENCE}
    assert [step[: len(DROP)] for step in command(made, "switch").taken] == [DROP]
    assert fenced_tables(made.targets) == {}


@pytest.mark.slow
def test_a_handover_leaves_no_trigger_on_the_side_with_the_writes_also_if_it_is_rolled_back(cluster):
    made = with_items(cluster())

    def fail(step):
        if step.startswith("drain"):
            assert fences(made) == ({"-": FENCE}, {"-": FENCE})
            raise TimeoutError("it is slow")

    for name, expected in (("switch", ({}, {"-": FENCE})), ("reverse", ({"-": FENCE}, {}))):
        with pytest.raises(ShardferryError, match="did not finish"):
            command(made, name, Steps(observer=fail))
        assert fences(made) == expected
        planned = command(made, name, Steps(dry_run=True)).taken
        assert command(made, name).taken == planned and planned[-1].startswith(DROP)
        assert fences(made) == expected[::-1]


def test_reverse_waits_for_a_transaction_that_wrote_before_the_triggers_were_back(cluster, caplog):
    made = with_items(cluster())
    command(made, "switch")
    with ThreadPoolExecutor() as pool, closing(made.target.connect()) as flying:
        flying.begin()
        flying.cursor().execute("UPDATE items SET n = 5 WHERE id = 1")
        reversing = pool.submit(command, made, "reverse")
        wait_for(lambda: f"connection {flying.thread_id()}" in caplog.text or reversing.done())
        assert writable(made) == NEW
        flying.commit()
        reversing.result()
    assert writable(made) == OLD and rows(made.sources) == [(1, 5), *ROWS[1:]]


def test_the_steps_of_gh_ost_work_on_the_live_target_and_reverse_then_refuses(cluster):
    made = with_items(cluster())
    command(made, "switch")
    target = made.target
    # gh-ost's own check, which it makes once, as it starts.
    triggers = "SELECT COUNT(*) FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE()"
    assert target.value(f"{triggers} AND EVENT_OBJECT_TABLE = 'items'") == 0
    target.run(
        "CREATE TABLE _items_gho LIKE items",
        "ALTER TABLE _items_gho ADD INDEX by_n (n)",
        "INSERT IGNORE INTO _items_gho SELECT * FROM items LOCK IN SHARE MODE",
        "UPDATE items SET n = 1 WHERE id = 1",
        "UPDATE _items_gho SET n = 1 WHERE id = 1",
    )
    made.sync()
    with pytest.raises(ShardferryError, match="has table _items_gho, as during an online schema change"):
        command(made, "reverse")
    target.run("RENAME TABLE items TO _items_del, _items_gho TO items", "UPDATE items SET n = 2 WHERE id = 2")

    assert "RENAME TABLE items TO _items_del" in made.try_sync()["items"]
    with pytest.raises(ShardferryError, match="RENAME TABLE items TO _items_del"):
        command(made, "reverse")
    assert writable(made) == NEW and fences(made) == ({"-": FENCE}, {})
    assert rows(made.sources) == [(1, 1), *ROWS[1:]]
    with pytest.raises(ShardferryError, match="items may lack rows that the source has"):
        command(made, "complete", drop=True)
    command(made, "complete")
    assert rows(made.targets) == [(1, 1), (2, 2), *ROWS[2:]]


@pytest.mark.soak
def test_the_steps_of_gh_ost_work_on_the_source_after_a_reverse(cluster):
    made = with_items(cluster())
    command(made, "switch")
    command(made, "reverse")
    made.source.run(
        "CREATE TABLE _items_gho LIKE items",
        "ALTER TABLE _items_gho ADD tier INT NOT NULL DEFAULT 7",
        "INSERT INTO _items_gho (id, n) SELECT * FROM items",
        "RENAME TABLE items TO _items_del, _items_gho TO items",
        "DROP TABLE _items_del",
    )
    command(verified(made), "switch")
    assert writable(made) == NEW and fences(made) == ({"-": FENCE}, {})
    assert rows(made.targets) == [(*row, 7) for row in ROWS]


@pytest.mark.soak
@pytest.mark.parametrize("rerun", ["switch", "reverse", "recover"])
@pytest.mark.parametrize("name", ["switch", "reverse"])
def test_after_a_kill_at_any_step_any_rerun_leaves_triggers_only_on_the_fenced_side(cluster, name, rerun):
    made, opposite = with_items(cluster()), {"switch": "reverse", "reverse": "switch"}[name]
    command(made, "switch")
    command(made, opposite)
    for step in command(made, name, Steps(dry_run=True)).taken:
        kill_at(made, name, step)
        assert writable(made) != (["-"], ["-"])
        command(made, rerun)
        assert (writable(made), fences(made)) in [(OLD, ({}, {"-": FENCE})), (NEW, ({"-": FENCE}, {}))], step
        command(made, opposite)
    assert rows(made.sources) == rows(made.targets) == ROWS


@pytest.mark.soak
def test_a_lost_control_store_is_rebuilt_from_an_open_fence_without_triggers(cluster):
    made = with_items(cluster())
    command(made, "switch")
    made.target.run("UPDATE items SET n = 1 WHERE id = 1")
    for path in made.folder.rglob(f"{store_file(made).name}*"):
        path.unlink()
    command(made, "recover")
    assert writable(made) == NEW and fences(made) == ({"-": FENCE}, {})
    command(made, "reverse")
    assert rows(made.sources) == [(1, 1), *ROWS[1:]]
