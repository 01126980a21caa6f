"""Servers of other shapes, and servers that lose their history or their primary."""

import threading
from contextlib import ExitStack, closing

import pymongo
import pytest
from pymongo import WriteConcern

from shardferry.planning.table_selection import resnapshot_tables
from support.background import in_thread
from support.cluster import wait_for
from support.mongo import LocalMongo, MongoFerry
from support.verifying import run_verify

pytestmark = pytest.mark.soak


def test_lost_history_blocks_or_copies_again(tmp_path, cli):
    with LocalMongo(tmp_path / "mongo", "--oplogSize", "1", "--syncdelay", "1") as server:
        c = MongoFerry(tmp_path, server)
        c.db.items.insert_one({"_id": 1})
        c.sync()
        c.db.items.insert_one({"_id": 2})
        copies, passed = c.copies("items"), c.db.command("ping")["operationTime"]

        def has_rolled_over():
            server.client.noise.noise.insert_one({"text": "x" * 200_000})
            return server.client.local["oplog.rs"].find_one()["ts"] > passed

        wait_for(has_rolled_over, 200)
        assert "oplog no longer reaches back" in c.try_sync()["items"] and c.count("items") == 1
        assert "replSetResizeOplog" in cli(c, "check", "--json").out
        c.workflow["on_gap"] = "recopy"
        c.sync()
        c.assert_equal()
        assert c.copies("items") != copies


def test_another_servers_documents_replace_nothing_unasked(c, tmp_path):
    with LocalMongo(tmp_path / "other") as other:
        c.db.items.insert_many([{"_id": id} for id in range(3)])
        other.client[c.db.name].items.insert_one({"_id": "other"})
        c.sync()
        other.client.noise.noise.insert_many([{} for _ in range(2)])
        c.set_url(other.url(c.db.name))
        assert "tables resnapshot" in c.try_sync()["items"]
        c.assert_equal()
        with c.move() as move:
            resnapshot_tables(move, ["items"])
        c.sync()
        assert c.read("items")["_id"].to_pylist() == ['"other"']


def test_a_standalone_server_gives_snapshots_only(tmp_path, cli):
    with LocalMongo(tmp_path / "mongo", replica_set=None) as server:
        c = MongoFerry(tmp_path, server)
        c.db.items.insert_many([{"_id": id} for id in range(3)])
        for command in (["check", "--json"], ["run"]):
            result = cli(c, *command)
            assert result.code == 1 and "standalone" in result.out + result.err
        c.workflow["mode"] = "snapshot"
        assert cli(c, "check").code == 0
        c.sync()
        c.assert_equal()
        run_verify(c, passes=True)
    result = cli(c, "check", "--json")
    assert result.code == 1 and "Connection refused" in result.out


def test_the_read_role_is_enough_and_no_password_is_shown(tmp_path, cli):
    (tmp_path / "key").write_text("testkey")
    (tmp_path / "key").chmod(0o600)
    with LocalMongo(tmp_path / "mongo", "--keyFile", tmp_path / "key") as server:
        server.client.admin.command("createUser", "root", pwd="root", roles=["root"])
        c = MongoFerry(tmp_path, server)
        with closing(pymongo.MongoClient(server.url("admin", "root:root@"))) as root:
            c.db = root.shop
            c.db.command("createUser", "reader", pwd="hunter2@", roles=["read"])
            c.db.command("createUser", "nobody", pwd="hunter2@", roles=[])
            c.db.items.insert_one({"_id": 1})
            for login, options, said in [
                ("reader:hunter2-wrong@", "", "Authentication failed"),
                ("nobody:hunter2%40@", "", "lacks changeStream, find, listCollections"),
                ("", "", "requires authentication"),
                ("reader:hunter2%40@", "?tsl=true", "Unknown option"),
                ("reader:hunter2%40@", "?authMechanism=hunter2%40", "is refused"),
            ]:
                c.set_url(server.url("shop", login) + options)
                check, run = cli(c, "check", "--json"), cli(c, "run")
                assert check.code and run.code and said in check.out
                assert "hunter2" not in check.out + check.err + run.out + run.err
            c.set_url(server.url("shop", "reader:hunter2%40@"))
            assert cli(c, "check").code == 0
            c.sync()
            c.db.items.insert_one({"_id": 2})
            c.sync()
            c.assert_equal()
            run_verify(c, passes=True)


def test_a_failover_loses_nothing_and_a_rolled_back_write_never_arrives(tmp_path):
    with ExitStack() as stack:
        members = [LocalMongo(tmp_path / f"member{index}") for index in range(3)]
        for member in members:
            stack.push(member)
            member.start(initiate=False)
        hosts = [f"127.0.0.1:{member.port}" for member in members]
        config = {"_id": "test", "members": [{"_id": index, "host": host} for index, host in enumerate(hosts)]}
        settings = {"electionTimeoutMillis": 4000, "heartbeatIntervalMillis": 500}
        members[0].client.admin.command("replSetInitiate", config | {"settings": settings})
        c = MongoFerry(tmp_path, members[0], retry_seconds=120)
        url = f"mongodb://{','.join(hosts)}/shop?replicaSet=test"
        c.set_url(f"{url}&readPreference=secondaryPreferred")
        c.db = stack.enter_context(pymongo.MongoClient(url, serverSelectionTimeoutMS=120_000)).shop
        c.db.items.with_options(write_concern=WriteConcern(3)).insert_many([{"_id": id} for id in range(100)])
        c.sync()
        copies = c.copies("items")
        c.db.items.with_options(write_concern=WriteConcern(3)).delete_one({"_id": 5})
        [primary] = [member for member in members if member.port == c.db.client.primary[1]]
        others = [member for member in members if member is not primary]
        for member in others:
            member.kill()
        c.db.items.with_options(write_concern=WriteConcern(1)).insert_one({"_id": "doomed"})
        with in_thread(c.sync, threading.Event()):
            waiting = {"currentOp": 1, "appName": "shardferry", "command.find": "items"}
            wait_for(lambda: primary.client.admin.command(waiting)["inprog"] or not primary.client.is_primary)
            primary.kill()
            for member in others:
                member.start(initiate=False)
        c.db.items.insert_one({"_id": "after"})
        c.sync()
        assert c.db.items.find_one("doomed") is None and c.copies("items") == copies
        c.assert_equal()
