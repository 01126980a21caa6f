"""Two moves of one name on one database have a slot each, and a move finds its own again."""

import hashlib
import json

import pytest
from deltalake import DeltaTable

from support.restores import delete_store, second_config, store_as_first_format


def slots(c):
    sql = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database() AND NOT temporary"
    return sorted(name for (name,) in c.run(sql))


@pytest.mark.slow
def test_cancelling_a_rehearsal_leaves_the_real_moves_slot(c, cli):
    c.items()
    c.publish()
    c.sync()
    [ours] = slots(c)
    rehearsal = second_config(c, "rehearsal")
    rehearsal.config["keyspaces"]["new"] = {"lake": str(rehearsal.folder / "lake")}
    c.run("UPDATE items SET n = 0")
    rehearsal.sync()
    assert len(slots(c)) == 2 and f"slot {ours} holds WAL for another move" in cli(rehearsal, "check").out
    assert cli(rehearsal, "cancel", "move", "--yes").code == 0
    assert slots(c) == [ours] and not c.sync_copies()
    c.assert_equal()

    delete_store(c)
    c.sync()
    assert slots(c) == [ours]
    assert cli(c, "cancel", "move", "--yes").code == 0 and slots(c) == []


@pytest.mark.slow
def test_a_move_of_the_first_format_keeps_its_slot(c, cli):
    c.items()
    c.publish()
    c.sync()
    [made] = slots(c)
    database = c.run("SELECT current_database()")[0][0]
    released = f"shardferry_move_{hashlib.sha256(f'move/{database}'.encode()).hexdigest()[:8]}"
    c.run(f"SELECT pg_copy_logical_replication_slot('{made}', '{released}')")
    c.run(f"SELECT pg_drop_replication_slot('{made}')")
    store_as_first_format(c)
    [first] = (c.folder / "lake").glob("*/_delta_log/00000000000000000000.json")
    actions = [json.loads(line) for line in first.read_text().splitlines()]
    for action in actions:
        action.get("metaData", {}).get("configuration", {}).pop("shardferry.move", None)
    first.write_text("\n".join(map(json.dumps, actions)))

    rehearsal = second_config(c, "rehearsal")
    rehearsal.config["keyspaces"]["new"] = {"lake": str(rehearsal.folder / "lake")}
    rehearsal.sync()
    assert cli(rehearsal, "cancel", "move", "--yes").code == 0
    c.run("UPDATE items SET n = 0")
    assert not c.sync_copies() and slots(c) == [released]
    c.assert_equal()
    assert "shardferry.move" in DeltaTable(first.parents[1]).metadata().configuration
    delete_store(c)
    c.sync()
    assert slots(c) == [released]
