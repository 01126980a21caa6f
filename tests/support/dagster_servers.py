"""Dagster's own processes, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, Request, build_opener


@contextmanager
def running(arguments, home, config, log):
    """`python -m ...` in a process group of its own, all of which ends with the block."""
    environment = os.environ | {"DAGSTER_HOME": str(home), "SHARDFERRY_CONFIG": str(config)}
    with log.open("ab") as out:
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            cwd=log.parent,
            env=environment,
            stdout=out,
            stderr=out,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=240):
    """The time limit is a guard against hanging, not a target."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.25)
    return value


def graphql(port, query):
    request = Request(
        f"http://127.0.0.1:{port}/graphql", json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    )
    with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)["data"]


def shown_assets(port, workflow="move"):
    """What the UI shows: by each partitioned asset's name, how many of its partitions are materialized."""
    nodes = graphql(port, "{ assetNodes { assetKey { path } partitionStats { numMaterialized } } }")["assetNodes"]
    nodes = [node for node in nodes if node["assetKey"]["path"][0] == workflow and node["partitionStats"]]
    return {node["assetKey"]["path"][-1]: node["partitionStats"]["numMaterialized"] for node in nodes}


def backfilled(instance):
    """For each backfill, oldest first, its partitions by table."""
    targets = [backfill.asset_backfill_data.target_subset for backfill in reversed(instance.get_backfills())]
    return [
        {key.path[-1]: set(subset.get_partition_keys()) for key, subset in t.partitions_subsets_by_asset_key.items()}
        for t in targets
    ]
