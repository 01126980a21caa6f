"""The cutover jobs on some shards."""

import pytest

from support.buckets import counted, sharded
from support.cutovers import with_items, writable
from support.dagster_runs import failure

REAL = {"dry_run": False, "timeout": 120}


@pytest.mark.slow
def test_the_jobs_switch_and_reverse_the_named_shards(cluster, project):
    c = with_items(sharded(cluster, counted("mod", 2), counted("mod", 2)))
    p = project(c)
    assert "no shard is named" in failure(p.run("switch", REAL | {"shards": []}, succeeds=False))
    p.run("switch", REAL | {"shards": ["db1"]})
    assert writable(c) == (["db0"], ["db1"])
    p.run("reverse", REAL | {"shards": ["db1"]})
    assert writable(c) == (["db0", "db1"], [])
