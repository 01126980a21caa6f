"""Print the count and sum of the keys in a binlog, as a catch-up collects them. Arguments: a config, a start."""
# ruff: noqa: E402

import json
import sys

from shardferry.model.stored import from_stored
from shardferry.startup import tune_process

tune_process()  # As `run` does.

from shardferry.config import load_config
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import Request
from shardferry.model.schema import Table

config, start = sys.argv[1:]
layout, position = json.loads(start)
source, table = open_source(load_config(config).workflow("move").source.shards[0]), from_stored(Table, layout)
count = total = 0
while True:
    with source.changes([Request(table, position, 100_000)]) as changes:
        [change] = changes.tables
    count += change.keys.rows
    total += sum(int(keys["id"].cast("int64").combine_chunks().sum().as_py()) for keys in change.keys)
    position = change.position
    if changes.reached_present:
        break
source.close()
print(count, total)
