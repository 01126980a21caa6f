"""A throwaway MongoDB on loopback."""

import shutil
import subprocess

import pymongo
from pymongo.errors import ConnectionFailure

from shardferry.local.mysqld import free_port
from shardferry.local.programs import fetch
from support.cluster import wait_for


class LocalMongo:
    """A replica set of one, unless `replica_set` is None. After `kill`, `start` brings back the same data and port."""

    def __init__(self, folder, *options, replica_set="test"):
        self.folder, self.port, self.replica_set = folder, free_port(), replica_set
        self.options = [*options, *(["--replSet", replica_set] if replica_set else [])]
        self.client = pymongo.MongoClient("127.0.0.1", self.port, directConnection=True, serverSelectionTimeoutMS=1000)
        self.process = None

    def url(self, database, login=""):
        return f"mongodb://{login}127.0.0.1:{self.port}/{database}"

    def start(self, *, initiate=True):
        is_new = not (self.folder / "data").exists()
        (self.folder / "data").mkdir(parents=True, exist_ok=True)
        command = [fetch("mongod", "mongodb 8.*"), "--dbpath", self.folder / "data", "--port", str(self.port)]
        command += ["--bind_ip", "127.0.0.1", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
        command += ["--setParameter", "diagnosticDataCollectionEnabled=false", *self.options]
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(self._hello, 120)
        if self.replica_set and initiate:
            if is_new:
                members = [{"_id": 0, "host": f"127.0.0.1:{self.port}"}]
                self.client.admin.command("replSetInitiate", {"_id": self.replica_set, "members": members})
            wait_for(lambda: self._hello().get("isWritablePrimary"), 120)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _hello(self):
        assert self.process.poll() is None, (self.folder / "server.log").read_text()[-2000:]
        try:
            return self.client.admin.command("hello")
        except ConnectionFailure:
            return {}
