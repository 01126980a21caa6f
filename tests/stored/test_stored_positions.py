"""What each release stored of a PostgreSQL and a MongoDB source is still understood."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from bson import Timestamp

from shardferry.connectors.mongodb.position import Position as MongoPosition
from shardferry.connectors.mongodb.position import time_in
from shardferry.connectors.mongodb.stamps import Stamp as MongoStamp
from shardferry.connectors.postgres.slot import slot_name
from shardferry.connectors.postgres.stamps import Stamp as PostgresStamp
from shardferry.connectors.postgres.wal import Position as PostgresPosition
from support.mongo import LocalMongo
from support.postgres import LOGICAL, PostgresDatabase, postgres_server
from support.readers import with_deltalake
from support.recordings import assert_shows_the_same, restore

RECORDED = pytest.mark.parametrize(
    "recorded", sorted(Path(__file__).parent.glob("v*/other_sources")), ids=lambda path: path.parent.name
)


@RECORDED
def test_recorded_positions_are_where_their_servers_stood(recorded, tmp_path, monkeypatch):
    servers = json.loads((recorded / "servers.json").read_text())
    with closing(sqlite3.connect(restore(recorded, tmp_path / "move", monkeypatch) / "control_store.db")) as store:
        saved = {name: json.loads(row[-1])["progress"] for name, *row in store.execute("SELECT * FROM lake_progress")}
        move_ids = {name: move_id for name, move_id, _ in store.execute("SELECT * FROM moves")}

    position, stamp = (
        PostgresPosition.parse(saved["postgres"]["position"]),
        PostgresStamp.parse(saved["postgres"]["horizon"]),
    )
    first, last = servers["lsn between"]
    assert (position.system, position.timeline) == (servers["system"], "00000001")
    assert first <= position.lsn <= stamp.lsn <= stamp.end.lsn <= last
    assert slot_name("postgres", "stored", move_ids["postgres"]) == servers["slot"]

    position, stamp = MongoPosition.parse(saved["mongodb"]["position"]), MongoStamp.parse(saved["mongodb"]["horizon"])
    first, last = (Timestamp(*each) for each in servers["cluster time between"])
    assert all(first <= moment <= last for moment in (position.time, time_in(position.token), stamp.time))


@RECORDED
def test_recorded_lakes_open_and_are_not_taken_for_copies_of_other_servers(recorded, tmp_path, monkeypatch, cli):
    """No dump holds a WAL or an oplog, so these servers are new ones. `test_upgrade.py` goes on with the same ones."""
    folder = restore(recorded, tmp_path / "move", monkeypatch)
    with (
        postgres_server(*LOGICAL) as postgres,
        closing(PostgresDatabase(postgres, "stored")) as database,
        LocalMongo(tmp_path / "mongo") as mongo,
    ):
        monkeypatch.setenv("POSTGRES_PORT", str(postgres.port))
        monkeypatch.setenv("MONGO_PORT", str(mongo.port))
        database.run("CREATE TABLE items (id int PRIMARY KEY)", "CREATE PUBLICATION shardferry_postgres FOR ALL TABLES")
        database.run("INSERT INTO items VALUES (2), (3)")
        mongo.client["stored"]["items"].insert_many([{"_id": 2}, {"_id": 3}])
        assert_shows_the_same(folder, cli)
        for workflow, table, key in (("postgres", "public.items", "id"), ("mongodb", "items", "_id")):

            def keys(table=table, key=key):
                return sorted(map(int, with_deltalake(folder / "lake" / table)[key].to_pylist()))

            result = cli(None, "run", workflow)
            assert (result.code, "resnapshot" in result.err, keys()) == (1, True, [1, 2]), result
            assert cli(None, "tables", "resnapshot", workflow, table).code == cli(None, "run", workflow).code == 0
            assert keys() == [2, 3]


def test_a_postgres_position_and_its_slot_are_found_again():
    """The first release has no recording of these sources, so its formats are spelled out here and below."""
    stored = "wal 7587654321098765432 00000002 1A/2B3C4D5E"
    assert PostgresPosition.parse(stored) == PostgresPosition("7587654321098765432", "00000002", 112_394_521_950)
    # By `printf Shop-Move/shop | sha256sum`.
    assert slot_name("Shop-Move", "shop") == "shardferry_shop_move_360484cf"


def test_a_mongo_position_is_found_again():
    token, time = "82694E34C8000000072B0429296E1404", Timestamp(1_766_733_000, 7)
    assert MongoPosition.parse(f'["{token}", "1766733000:7", "orders"]') == MongoPosition(token, time, "orders")
    assert MongoPosition.parse(f'["{token}", "1766733000:7", null]') == MongoPosition(token, time, None)
