"""Servers whose change stream does not show all that happens to the data are refused."""

import subprocess
from contextlib import ExitStack, closing

import pymongo
import pytest

from shardferry.local.programs import fetch
from shardferry.local.server import free_port
from support.cluster import wait_for
from support.mongo import LocalMongo, MongoFerry

pytestmark = pytest.mark.soak


def assert_refused(c, cli, words):
    for command in (["check", "--json"], ["run"]):
        result = cli(c, *command)
        assert result.code == 1 and words in result.out + result.err
    assert c.views()["items"].state != "live"


def test_a_secondary_that_is_named_directly(tmp_path, cli):
    """This one is an hour behind, and the stream would call that the present."""
    with LocalMongo(tmp_path / "primary") as primary, ExitStack() as stack:
        c = MongoFerry(tmp_path, primary, retry_seconds=0)
        c.db.items.insert_one({"_id": 1})
        secondary = stack.push(LocalMongo(tmp_path / "secondary"))
        secondary.start(initiate=False)
        config = primary.client.admin.command("replSetGetConfig")["config"]
        member = {"_id": 1, "host": f"127.0.0.1:{secondary.port}", "priority": 0, "votes": 0}
        config["members"].append(member | {"secondaryDelaySecs": 3600})
        primary.client.admin.command("replSetReconfig", config | {"version": config["version"] + 1})
        wait_for(lambda: secondary.client.admin.command("hello").get("secondary"), 120)
        c.set_url(secondary.url("shop") + "?directConnection=true")
        assert_refused(c, cli, "is not the primary")


def test_a_shard_is_refused_and_its_router_is_followed(tmp_path, cli):
    with ExitStack() as stack:
        noops = ("--setParameter", "periodicNoopIntervalSecs=1")
        config, one, two = (
            stack.enter_context(LocalMongo(tmp_path / name, role, *noops, replica_set=name))
            for name, role in (("config", "--configsvr"), ("one", "--shardsvr"), ("two", "--shardsvr"))
        )
        port = free_port()
        command = [fetch("mongod", "mongodb 8.*").with_name("mongos"), "--configdb", f"config/127.0.0.1:{config.port}"]
        command += ["--port", str(port), "--bind_ip", "127.0.0.1", "--nounixsocket"]
        stack.callback(stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)).kill)
        router = stack.enter_context(closing(pymongo.MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=120_000)))
        for shard in (one, two):
            router.admin.command("addShard", f"{shard.replica_set}/127.0.0.1:{shard.port}")
        router.admin.command("enableSharding", "shop", primaryShard="one")
        router.admin.command("shardCollection", "shop.items", key={"_id": 1})
        router.shop.items.insert_many([{"_id": id} for id in range(10)])
        c = MongoFerry(tmp_path, one)
        assert_refused(c, cli, "is the shard one")
        c.db = router.shop
        c.set_url(f"mongodb://127.0.0.1:{port}/shop")
        c.sync()
        router.admin.command("moveRange", "shop.items", min={"_id": 5}, toShard="two")
        c.db.items.delete_many({"_id": {"$in": [1, 7]}})
        c.sync()
        c.assert_equal()
