"""Commands notice that the fences disagree with the control store, and `recover` rebuilds it from the servers."""

import pytest

from shardferry.errors import ShardferryError
from shardferry.routes import Routes
from shardferry.sharding import KeyRange
from support.cluster import wait_for
from support.cutovers import ITEMS, ROWS, command, kill_at, rows, verified, with_items, writable
from support.replica import executed
from support.restores import Dump, as_first_format, back_up_store, delete_store, second_config

RECOVER = ("recover", "move", "--yes")
CHANGED = [(key, 1) for key, _ in ROWS]


def keyspaces(made, cli):
    return [route["keyspace"] for route in cli(made, "routes", "move", "--json").json["tables"]["items"]]


def update(databases):
    for database in databases.values():
        database.run("UPDATE items SET n = 1")


def assert_every_command_points_to_recover(made, cli):
    before = writable(made)
    cutovers = ([name, "move", "--yes"] for name in ("switch", "reverse", "complete", "cancel"))
    for arguments in (["routes"], ["status"], ["run", "move"], ["check"], ["verify"], *cutovers):
        result = cli(made, *arguments)
        assert result.code == 1 and "shardferry recover move" in result.out + result.err, (arguments, result)
    assert writable(made) == before


@pytest.mark.slow
@pytest.mark.parametrize("is_first_format", [False, True])
def test_a_lost_control_store_is_rebuilt_after_a_switch(cluster, cli, is_first_format):
    made = with_items(cluster(1, 2))
    command(made, "switch")
    if is_first_format:
        as_first_format(made)
    update(made.targets)
    delete_store(made)
    assert_every_command_points_to_recover(made, cli)
    with Routes.open("move", made.path) as routes, pytest.raises(ShardferryError, match="cannot be trusted"):
        routes.shard_for("items", 1)

    before = executed(made.source.server)
    assert "takes the writes" in cli(made, "recover", "move", "--dry-run").out
    assert executed(made.source.server) == before and cli(made, "routes").code == 1
    assert cli(made, *RECOVER).code == 0
    assert keyspaces(made, cli) == ["new", "new"] and "nothing to recover" in cli(made, *RECOVER).out
    assert cli(made, "run").code == 0 and rows(made.sources) == CHANGED
    command(made, "reverse")
    assert writable(made) == (["-"], [])


@pytest.mark.slow
def test_it_keeps_a_partial_switch_its_lack_of_reverse_replication_and_what_was_left_behind(cluster, cli):
    made = with_items(cluster(2, 2, row_filters={"items": "id <= 15"}))
    command(made, "switch", keyrange=KeyRange.parse("-80"), leave_behind=True, no_reverse=True)
    delete_store(made)
    assert cli(made, *RECOVER).code == 0
    assert keyspaces(made, cli) == ["new", "old"] and writable(made) == (["80-"], ["-80"])
    assert "--no-reverse" in cli(made, "reverse", "move", "--yes").err
    command(verified(made), "switch", leave_behind=True)
    del made.workflow["row_filters"]
    delete_store(made)
    assert cli(made, *RECOVER).code == 0
    assert "25 rows of items" in cli(made, "complete", "move", "--yes", "--drop").err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("switch", "drain the streams"),
        ("reverse", "lift the fence"),
        pytest.param("switch", "lift the fence", marks=pytest.mark.soak),
        pytest.param("reverse", "drain the streams", marks=pytest.mark.soak),
    ],
)
def test_a_control_store_from_the_middle_of_a_handover_opens_no_second_side(cluster, cli, name, step):
    made = with_items(cluster())
    if name == "reverse":
        command(made, "switch")
    kill_at(made, name, step)
    restore = back_up_store(made)
    command(made, name)
    if step == "lift the fence":
        command(made, "reverse" if name == "switch" else "switch")
    expected = writable(made)
    restore()
    assert_every_command_points_to_recover(made, cli)
    assert cli(made, *RECOVER).code == 0
    assert writable(made) == expected and keyspaces(made, cli) == ["old" if expected[0] else "new"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["switch", "reverse"])
def test_a_handover_that_was_killed_with_both_sides_fenced_is_ended(cluster, cli, name):
    made = with_items(cluster(1, 2))
    if name == "reverse":
        command(made, "switch")
    update(made.sources if name == "switch" else made.targets)
    kill_at(made, name, "record the commit point")
    delete_store(made)
    assert writable(made) == ([], [])
    assert cli(made, *RECOVER).code == 0
    assert writable(made) == ((["-"], []) if name == "switch" else ([], ["-80", "80-"]))
    made.sync()
    assert rows(made.sources) == rows(made.targets) == CHANGED


@pytest.mark.slow
def test_a_target_shard_restored_to_before_the_switch_gives_the_writes_back(cluster, cli):
    made = with_items(cluster(1, 2))
    command(made, "switch")
    command(made, "reverse")
    dump = Dump(made.target)
    command(made, "switch")
    made.target.run("UPDATE items SET n = 1")
    made.sync()
    made.targets["80-"].run("UPDATE items SET n = 1")
    dump.load()
    assert_every_command_points_to_recover(made, cli)
    result = cli(made, *RECOVER)
    assert result.code == 0 and "target shard -80 is older" in result.err, result
    assert writable(made) == (["-"], []) and rows(made.sources) == CHANGED
    made.sync()
    made.assert_equal()


@pytest.mark.slow
def test_a_target_restored_to_while_it_was_switched_is_fenced_again(cluster, cli):
    made = with_items(cluster())
    command(made, "switch")
    dump = Dump(made.target)
    command(made, "reverse")
    dump.load()
    made.target.run("INSERT INTO items VALUES (100, 0)")
    assert_every_command_points_to_recover(made, cli)
    assert cli(made, *RECOVER).code == 0
    assert writable(made) == (["-"], [])
    assert "tables resnapshot" in made.try_sync()["items"] and made.target.count("items") == len(ROWS) + 1


@pytest.mark.slow
def test_a_source_restored_to_before_the_switch_is_fenced_again_and_kept(cluster, cli):
    made = with_items(cluster())
    dump = Dump(made.source)
    command(made, "switch")
    update(made.targets)
    dump.load()
    made.source.run("INSERT INTO items VALUES (100, 0)")
    assert "has lost its fence" in cli(made, "status").out and keyspaces(made, cli) == ["new"]
    assert cli(made, "complete", "move", "--yes").code == 1
    assert cli(made, *RECOVER).code == 0
    assert writable(made) == ([], ["-"]) and rows(made.targets) == CHANGED
    assert cli(made, "reverse", "move", "--yes").code == 1
    assert "had lost its fence" in cli(made, "complete", "move", "--yes", "--drop").err


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["renamed", "dropped", "killed"])
def test_a_completed_move_gets_its_routes_back(cluster, cli, ending):
    made = with_items(cluster(1, 2))
    restore = back_up_store(made)
    command(made, "switch")
    if ending == "killed":
        kill_at(made, "complete", "remove the fence, the progress")
    else:
        command(made, "complete", drop=ending == "dropped")
    for lose in (restore, lambda: delete_store(made)):
        lose()
        assert cli(made, "routes").code == 1 or (ending == "dropped" and lose is not restore)
        assert cli(made, *RECOVER).code == 0
        with Routes.open("move", made.path) as routes:
            assert {routes.shard_for("items", key).shard for key, _ in ROWS} == {"-80", "80-"}
        assert cli(made, "cancel", "move", "--yes").code == 2
    assert cli(made, "complete", "move", "--yes").code == 0 and rows(made.targets) == ROWS


@pytest.mark.slow
def test_a_second_config_of_the_same_move_cannot_cancel_it(cluster, cli):
    made = cluster()
    twin = second_config(made, "twin")
    assert cli(twin, "plan").code == 0
    command(with_items(made), "switch")
    assert "shardferry recover move" in cli(twin, "cancel", "move", "--yes").err
    assert writable(made) == ([], ["-"]) and rows(made.targets) == ROWS


@pytest.mark.slow
def test_a_later_stage_of_a_move_is_not_taken_for_a_completed_one(cluster, cli):
    made = cluster(tables=["items"])
    made.source.run(ITEMS.replace("items", "notes"), "INSERT INTO notes VALUES (1, 1)")
    command(with_items(made), "switch")
    command(made, "complete")
    made.config["workflows"]["rest"] = {"source": "old", "target": "new"}
    result = cli(made, "recover", "rest", "--yes")
    assert result.code == 0 and "notes has not been moved" in result.err
    assert cli(made, "run", "rest").code == 0
    made.assert_equal("notes")


@pytest.mark.slow
def test_a_completed_move_is_found_beside_a_table_that_had_left_it_and_keeps_what_stayed_behind(cluster, cli):
    made = cluster(row_filters={"items": "id <= 15"})
    made.source.run(ITEMS.replace("items", "notes"), "INSERT INTO notes VALUES (1, 1)")
    with_items(made)
    assert cli(made, "tables", "remove", "move", "notes").code == 0
    command(made, "switch", leave_behind=True)
    command(made, "reverse")
    restore = back_up_store(made)
    command(made, "switch", leave_behind=True)
    command(made, "complete")
    del made.workflow["row_filters"]
    for lose in (restore, lambda: delete_store(made)):
        lose()
        assert cli(made, *RECOVER).code == 0 and keyspaces(made, cli) == ["new"]
        assert "25 rows of items exist only" in cli(made, "complete", "move", "--yes", "--drop").err


@pytest.mark.slow
@pytest.mark.parametrize("is_first_format", [False, True])
def test_a_switched_target_may_get_another_address(cluster, cli, is_first_format):
    made = with_items(cluster())
    command(made, "switch")
    if is_first_format:
        as_first_format(made)
    made.sync()
    made.config["keyspaces"]["new"]["shards"]["-"] = made.target.url.replace("127.0.0.1", "127.1")
    update(made.targets)
    command(made, "reverse")
    assert rows(made.sources) == CHANGED


@pytest.mark.slow
def test_a_follower_takes_up_the_control_store_that_replaced_its_own(cluster, cli):
    made = with_items(cluster())
    command(made, "switch")
    follower = made.start("run", "--follow")
    update(made.targets)
    wait_for(lambda: rows(made.sources) == CHANGED)
    delete_store(made)
    assert cli(made, *RECOVER).code == 0
    command(made, "reverse")
    made.source.run("DELETE FROM items")
    wait_for(lambda: follower.poll() is not None or rows(made.targets) == [])
    assert follower.poll() is None, follower.communicate()
