"""A restored server's clock passes the saved times at once. That is noticed, and a restart is not taken for it."""

from contextlib import closing

import pymongo
import pytest

from shardferry.connectors.mongodb.source import MongoSource
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import HistoryLost
from shardferry.errors import TableError, TransientError
from support.background import in_thread
from support.cluster import wait_for
from support.engine import follow
from support.mongo import LocalMongo, MongoFerry, back_up

LOST = "restored from a backup"
QUICK_STOP = ("--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0")


class Guarded(MongoFerry):
    """The workflow has only the role `read`, so it cannot see the oplog."""

    def __init__(self, folder, server):
        server.client.admin.command("createUser", "root", pwd="root", roles=["root"])
        super().__init__(folder, server)
        self.server, self.root = (
            server,
            pymongo.MongoClient(server.url("admin", "root:root@"), journal=True, directConnection=True),
        )
        self.db = self.root.shop
        self.db.command("createUser", "reader", pwd="reader", roles=["read"])
        self.set_url(server.url("shop", "reader:reader@"))
        self.db.items.insert_many([{"_id": id} for id in range(5)])

    def reason(self):
        return self.views()["items"].reason or ""

    def sync_copies(self):
        before = self.copies("items")
        self.sync()
        self.assert_equal()
        return self.copies("items") != before


@pytest.fixture
def c(tmp_path, request):
    (key := tmp_path / "key").write_text("testkey")
    key.chmod(0o600)
    with LocalMongo(tmp_path / "mongo", "--keyFile", key, *QUICK_STOP, *getattr(request, "param", ())) as server:
        ferry = Guarded(tmp_path, server)
        with closing(ferry.root):
            yield ferry


def elsewhere(c):
    """Moves the position past the database's last event, so that its resume token names none."""
    c.root.noise.noise.insert_one({})


@pytest.mark.slow
@pytest.mark.parametrize("cold", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_a_restart_is_no_loss_and_a_restore_blocks_until_a_resnapshot(c, cli, cold):
    c.sync()
    restore = back_up(c.server, cold=cold)
    c.db.items.delete_one({"_id": 1})
    elsewhere(c)
    assert not c.sync_copies()
    restore()
    c.db.items.insert_one({"_id": "new"})
    for _ in range(2):
        assert cli(c, "run").code == 1
        assert LOST in c.reason() and "tables resnapshot" in c.reason()
    assert c.count("items") == 4
    assert cli(c, "tables", "resnapshot", "move", "items").code == 0
    assert c.sync_copies()


@pytest.mark.soak
def test_a_lost_write_that_only_the_snapshot_saw(c):
    restore = back_up(c.server, cold=False)
    c.db.items.delete_one({"_id": 1})
    written = c.db.command("ping")["operationTime"].time
    wait_for(lambda: elsewhere(c) or c.db.command("ping")["operationTime"].time > written + 2)
    c.sync()
    restore()
    assert LOST in c.try_sync()["items"]


@pytest.mark.soak
def test_a_follower_goes_on_after_a_crash_and_blocks_after_a_restore(c):
    c.sync()
    copies = c.copies("items")
    with c.engine() as engine, in_thread(lambda: follow(engine), engine.stop):
        restore = back_up(c.server, cold=False)
        c.db.items.delete_one({"_id": 1})
        wait_for(lambda: c.count("items") == 4)
        position = c.views()["items"].streams[0].status.position
        elsewhere(c)
        wait_for(lambda: c.views()["items"].streams[0].status.position != position)
        restore()
        wait_for(lambda: LOST in c.reason())
    assert c.copies("items") == copies


@pytest.mark.soak
def test_a_driver_that_reconnects_does_not_stamp_rows_from_before_the_restore(c):
    restore = back_up(c.server, cold=False)
    c.db.items.delete_one({"_id": 1})
    with c.move() as move, closing(open_source(move.workflow.source.shards[0], move.workflow)) as source:
        source.start("items", streaming=True)
        restore()

        def refusal():
            with pytest.raises(TransientError) as raised:
                source.stamped_watermark()
            return raised.value.cause

        wait_for(lambda: "has restarted" in refusal())


@pytest.mark.soak
def test_a_high_watermark_without_a_stamp_goes_on_and_gets_one(c, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(MongoSource, "stamped_watermark", MongoSource.high_watermark)
        c.sync()
    restore = back_up(c.server, cold=False)
    c.db.items.delete_one({"_id": 1})
    elsewhere(c)
    assert not c.sync_copies()
    restore()
    assert LOST in c.try_sync()["items"]


@pytest.mark.soak
def test_a_wrong_url_is_no_loss(c, mongo):
    with c.move() as move, closing(open_source(move.workflow.source.shards[0], move.workflow)) as source:
        high_watermark = source.stamped_watermark()
    written = c.db.command("ping")["operationTime"]
    wait_for(
        lambda: (
            mongo.client.noise.noise.insert_one({}) and mongo.client.noise.command("ping")["operationTime"] > written
        )
    )
    c.set_url(mongo.url("shop"))
    with c.move() as move, closing(open_source(move.workflow.source.shards[0], move.workflow)) as source:
        with pytest.raises(TableError, match="Check the shard's URL") as raised:
            source.check_history(high_watermark)
        assert not isinstance(raised.value, HistoryLost)


@pytest.mark.soak
def test_a_dropped_database_can_be_stamped(c):
    c.sync()
    c.root.drop_database("shop")
    c.db.items.insert_one({"_id": "again"})
    assert c.sync_copies()
    assert not c.sync_copies()


@pytest.mark.soak
@pytest.mark.parametrize("c", [("--oplogSize", "1", "--syncdelay", "1")], indirect=True)
def test_a_database_whose_last_write_has_left_the_oplog(c):
    restore = back_up(c.server, cold=False)
    c.db.items.delete_one({"_id": 1})
    written = c.db.command("ping")["operationTime"]

    def has_rolled_over():
        c.root.noise.noise.insert_one({"text": "x" * 200_000})
        return c.root.local["oplog.rs"].find_one()["ts"] > written

    wait_for(has_rolled_over, 200)
    c.root.admin.command("replSetResizeOplog", 1, size=1000.0)
    c.sync()
    c.server.kill()
    c.server.start()
    assert not c.sync_copies()
    restore()
    assert "cannot be told" in c.try_sync()["items"]
    c.db.command("grantRolesToUser", "reader", roles=[{"role": "read", "db": "local"}])
    assert LOST in c.try_sync()["items"]
