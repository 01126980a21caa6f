"""What MongoDB does that the contract suite does not ask of every source."""

import datetime
import threading
from contextlib import closing

import pytest
from bson import Binary, DatetimeMS, Decimal128, Int64, MaxKey, MinKey, ObjectId, Timestamp

from shardferry.connectors.mongodb.documents import key_of
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import Request, Selection
from shardferry.model.schema import rows_of
from shardferry.planning.table_selection import resnapshot_tables
from support.background import in_thread
from support.cluster import wait_for
from support.forked import Worker
from support.verifying import run_verify

pytestmark = pytest.mark.soak

DAY = datetime.datetime(2026, 1, 31)
IDS = [
    *(MinKey(), None, float("nan"), float("-inf"), -1, 2.5, Int64(7), Decimal128("9.1"), Int64(2**53 + 1), 1e300),
    *("", "$_id", "7", "B", "a", "🚢", {}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": [Int64(1), {"c": None}]}),
    *(
        b"",
        b"\xff",
        Binary(b"u" * 16, 4),
        ObjectId(),
        False,
        True,
        DatetimeMS(-(2**62)),
        DAY,
        Timestamp(1, 1),
        MaxKey(),
    ),
]
OPTIONS = {
    "plain": {},
    "collated": {"collation": {"locale": "en", "strength": 2}},
    "clustered": {"clusteredIndex": {"key": {"_id": 1}, "unique": True}},
}


def fill(collection, ids):
    collection.insert_many([{"_id": id, "n": 0} for id in ids])


@pytest.mark.parametrize("options", OPTIONS)
def test_ids_of_every_type_are_paged_one_by_one_and_followed(c, options):
    items = c.db.create_collection("items", **OPTIONS[options])
    items.insert_many([{"_id": id, "n": 0, "same": id} for id in IDS])
    c.workflow["spans"] = [{"chunk_bytes": 1}]
    c.sync()
    c.assert_equal()
    assert sum(verdict.rows for verdict in run_verify(c, passes=True)) == len(IDS)
    del c.workflow["spans"]
    items.update_many({}, {"$inc": {"n": 1}})
    items.delete_many({"_id": {"$in": IDS[::3]}})
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("options", OPTIONS)
def test_a_read_examines_no_more_than_it_needs(c, options):
    fill(c.db.create_collection("items", **OPTIONS[options]), range(5000))
    c.db.command("profile", 2)
    with c.move() as move, closing(open_source(move.workflow.source.shards[0], move.workflow)) as source:
        table = source.describe("items")
        selection, keys = Selection(table, table.columns, ('{"n": 0}',)), rows_of(["_id"], [(b"1",), (b"4000",)])
        chunk = source.read_chunk(selection, "2000", 10, (), 0)
        assert (chunk.cursor, chunk.rows.rows) == ("2010", 10)
        assert sum(map(len, source.read_matching(selection, table.key_columns, keys))) == 2
    reads = [*c.db.system.profile.find({"command.find": "items"})]
    assert len(reads) >= 3 and all(read["keysExamined"] + read["docsExamined"] < 30 for read in reads), reads


def test_an_id_that_changes_its_type_of_number_stays_one_row(c):
    fill(c.db.items, [7, 8, {"a": 1}])
    c.sync()
    c.db.items.replace_one({"_id": 7}, {"_id": 7.0, "n": 1})
    c.db.items.delete_many({"_id": {"$in": [8, {"a": 1}]}})
    fill(c.db.items, [Decimal128("8.0"), {"a": Int64(1)}])
    c.sync()
    c.assert_equal()
    c.db.items.delete_one({"_id": 7})
    c.sync()
    c.assert_equal()


def test_one_filter_with_dates_and_object_ids_serves_snapshot_and_stream(c):
    owner, other, early = ObjectId(), ObjectId(), DAY - datetime.timedelta(milliseconds=1)
    text = f'{{"at": {{"$gte": {{"$date": "2026-01-31T01:00:00+01:00"}}}}, "by.id": {{"$oid": "{owner}"}}}}'
    c.workflow["row_filters"] = {"items": {"mongo": text}}
    rows = [(DAY, owner), (early, owner), (DAY, other), (DAY, str(owner)), (DAY, owner)]
    c.db.items.insert_many([{"_id": id, "at": at, "by": {"id": by}} for id, (at, by) in enumerate(rows)])
    c.sync()
    c.assert_equal(query={"_id": {"$in": [0, 4]}})
    c.db.items.update_one({"_id": 1}, {"$set": {"at": DAY}})
    c.db.items.update_one({"_id": 4}, {"$unset": {"by": ""}})
    c.sync()
    c.assert_equal(query={"_id": {"$in": [0, 1]}})


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"row_filters": {"items": {"mongo": '{"n": {"$gtee": 1}}'}}}, "unknown operator: $gtee"),
        ({"row_filters": {"items": {"mongo": '{"$expr": {"$lt": ["$at", "$$NOW"]}}'}}}, "depends on time"),
        ({"exclude_columns": {"*": ["password"]}}, "a document is copied whole"),
    ],
)
def test_what_cannot_be_honoured_blocks_the_collection(c, settings, said):
    fill(c.db.items, [1])
    c.workflow |= settings
    assert said in c.try_sync()["items"] and c.count("items") == 0


def test_the_largest_documents_and_their_updates_arrive(c):
    c.db.items.insert_many([{"_id": id, "text": "a" * 15_000_000} for id in range(2)])
    c.sync()
    c.db.items.update_one({"_id": 1}, {"$set": {"text": "b" * 16_000_000}})
    c.sync()
    c.assert_equal()


def test_views_are_left_out_and_capped_collections_lose_their_oldest(c):
    fill(c.db.create_collection("items", capped=True, size=10_000, max=3), range(3))
    c.db.create_collection("view", viewOn="items")
    c.db.create_collection("series", timeseries={"timeField": "at"})
    c.sync()
    fill(c.db.items, range(3, 5))
    c.sync()
    c.assert_equal()
    assert [path.name for path in c.lake.iterdir()] == ["items"] and c.count("items") == 3


def test_a_backlog_goes_in_batches_that_end_with_a_transaction(c):
    fill(c.db.items, [0])
    with c.move() as move, closing(open_source(move.workflow.source.shards[0], move.workflow)) as source:
        start, batches = source.start("items", streaming=True), []
        with c.db.client.start_session() as session, session.start_transaction():
            c.db.items.insert_many([{"_id": id} for id in range(1, 6)], session=session)
        for id in range(6, 9):
            fill(c.db.items, [id])
        position, is_over = start.position, False
        while not is_over:
            with source.changes([Request(start.table, position, 2)]) as changes:
                [change], is_over = changes.tables, changes.reached_present
            position = change.position
            batches.append([key for keys in change.keys for key in keys["_id"].to_pylist()])
    assert batches == [[*map(key_of, ids)] for ids in (range(1, 6), (6, 7), (8,))]


def test_a_collection_resumes_from_a_token_that_names_anothers_event(c):
    for name in ("items", "other", "paused"):
        fill(c.db[name], [0])
    c.sync()
    c.workflow["spans"] = [{"table": "paused", "paused": True}]
    for name in ("paused", "items", "other"):
        fill(c.db[name], [1])
    c.sync()
    c.workflow |= {"tables": {"ignore": ["other"]}}
    fill(c.db.items, [2])
    c.sync()
    del c.workflow["spans"]
    c.sync()
    c.assert_equal()
    c.assert_equal("paused")


@pytest.mark.parametrize("how", ["drop", "drop_database", "out", "rename_over", "away_and_back"])
def test_a_replaced_collection_is_copied_again(c, how):
    fill(c.db.items, range(5))
    fill(c.db.other, range(3))
    c.sync()
    if how in ("drop", "drop_database"):
        c.db.items.drop() if how == "drop" else c.db.client.drop_database(c.db)
    elif how == "out":
        c.db.other.aggregate([{"$out": "items"}])
    elif how == "rename_over":
        c.db.other.rename("items", dropTarget=True)
    else:
        c.db.items.rename("away")
        c.db.away.delete_one({"_id": 1})
        c.db.away.rename("items")
    fill(c.db.items, [10])
    fill(c.db.other, [11])
    c.sync()
    c.assert_equal()
    c.assert_equal("other")


def test_a_dropped_or_renamed_collection_keeps_its_copy(c):
    for name in ("items", "dropped", "renamed"):
        fill(c.db[name], range(3))
    c.sync()
    c.db.dropped.drop()
    c.db.renamed.rename("new")
    fill(c.db.items, [3])
    c.sync()
    assert [c.count(name) for name in ("items", "dropped", "renamed", "new")] == [4, 3, 3, 3]


def test_on_ddl_stop_holds_a_replaced_collection_until_it_is_asked_for(c):
    c.workflow["on_ddl"] = "stop"
    fill(c.db.items, range(5))
    c.sync()
    c.db.items.drop()
    fill(c.db.items, [9])
    assert "a drop or replacement" in c.try_sync()["items"] and c.count("items") == 5
    with c.move() as move:
        resnapshot_tables(move, ["items"])
    c.sync()
    c.assert_equal()


def test_a_collection_that_is_replaced_in_mid_copy_starts_over(c):
    fill(c.db.items, range(600))
    fill(c.db.newer, range(50))
    c.workflow |= {"spans": [{"max_rows_per_second": 100}], "tables": {"include": ["items"]}}
    with Worker(c.path) as worker:
        worker.await_status(lambda status: status.rows)
        c.db.newer.rename("items", dropTarget=True)
        worker.await_end()
    c.assert_equal()


def test_a_follower_and_a_verification_work_beside_a_writer_and_lost_connections(c, mongo):
    fill(c.db.items, range(50))
    stop, writes = threading.Event(), []

    def write():
        while not stop.wait(0.005):
            writes.append(c.db.items.update_one({"_id": len(writes) % 70}, {"$inc": {"n": 1}}, upsert=True))

    c.sync()
    with Worker(c.path, follow=True) as worker:
        with in_thread(write, stop):
            worker.await_status()
            run_verify(c, passes=True)
            faults = {
                "failCommands": ["find", "aggregate", "getMore"],
                "appName": "shardferry",
                "closeConnection": True,
            }
            mongo.client.admin.command("configureFailPoint", "failCommand", mode={"times": 4}, data=faults)
        fill(c.db.items, ["last"])
        wait_for(lambda: '"last"' in c.read("items")["_id"].to_pylist())
    c.assert_equal()


def test_a_name_with_a_dot_takes_backticks_and_one_like_our_own_is_left_out(c):
    for name in ("fs.files", "fs.chunks", "_shardferry_notes"):
        fill(c.db[name], range(3))
    c.workflow |= {"tables": {"ignore": ["`fs.c`*"]}, "row_filters": {"`fs.files`": {"mongo": '{"_id": 1}'}}}
    c.sync()
    assert {name for name, view in c.views().items() if view.state == "live"} == {"fs.files"}
    assert sum(outcome.rows for outcome in c.outcomes) == 1
