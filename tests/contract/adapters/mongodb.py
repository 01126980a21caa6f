import json
import uuid

from bson import json_util
from pymongo import ReplaceOne

from contract.adapters import Base
from support.mongo import LocalMongo


class Adapter(Base):
    @staticmethod
    def server(request):
        return LocalMongo(request.getfixturevalue("tmp_path_factory").mktemp("mongo"))

    def __init__(self, server, folder):
        self._database = server.client[f"t{uuid.uuid4().hex[:10]}"]
        self.url = server.url(self._database.name)

    def create(self, table):
        self._database.create_collection(table)

    def put(self, table, rows):
        self._database[table].bulk_write(
            [ReplaceOne({"_id": id}, {"n": n, "note": note}, upsert=True) for id, n, note in rows]
        )

    def delete(self, table, ids):
        self._database[table].delete_many({"_id": {"$in": ids}})

    def close(self):
        self._database.client.drop_database(self._database)

    def at_least(self, n):
        return {"mongo": json.dumps({"n": {"$gte": n}})}

    def from_target(self, row):
        document = json_util.loads(row["document"])
        assert document["_id"] == json.loads(row["_id"])
        return document["_id"], document["n"], document["note"]
