"""Follow into a lake through batches of 20 random updates, and print what each of the lake's commits cost, as JSON.

Arguments: a config, the number of batches, the table's number of rows, and SQL for the key of the row numbered `{}`.
The follower is the real one, except that it does not wait between batches.
"""

import json
import random
import sys
import threading
import time
from pathlib import Path

import pymysql
import yaml
from sqlalchemy import make_url

from shardferry.clock import Clock
from shardferry.config import load_config
from shardferry.connectors.delta.target import LakeTarget
from shardferry.engine.run import Engine, Stopped
from shardferry.planning.move import Move
from shardferry.state import ControlStore

path, batches, rows, key = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
url = make_url(yaml.safe_load(path.read_text())["keyspaces"]["old"]["url"])
source = pymysql.connect(host=url.host, port=url.port, user=url.username, database=url.database, autocommit=True)
chance, has_changes, costs, real_commit = random.Random(rows), threading.Event(), [], LakeTarget.commit


class Hurried(Clock):
    def wait(self, event, seconds):
        if seconds >= 1 and has_changes.is_set():
            has_changes.clear()
            return event.is_set()
        return super().wait(event, seconds)


def update():
    keys = ", ".join(key.format(number) for number in chance.sample(range(1, rows + 1), 20))
    source.cursor().execute(f"UPDATE orders SET items = items + 1 WHERE id IN ({keys})")
    has_changes.set()


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def measured_commit(target, writes, checkpoints, arbiter):
    writes, read, began = [*writes], bytes_read(), time.perf_counter()
    real_commit(target, writes, checkpoints, arbiter)
    if writes:
        costs.append({"seconds": time.perf_counter() - began, "read": bytes_read() - read})
        if len(costs) < batches:
            update()
        else:
            engine.stop.set()


LakeTarget.commit = measured_commit
config = load_config(path)
with ControlStore(config.state_url) as store:
    engine = Engine(Move(config.workflow("move"), store), clock=Hurried())
    update()
    for event in engine.run(until=Stopped()):
        if event.state == "blocked":
            sys.exit(f"the table is blocked: {event}")
print(json.dumps(costs))
