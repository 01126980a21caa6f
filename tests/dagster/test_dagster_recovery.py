"""A lost control store, and data that only the source has, as Dagster shows them."""

import pytest

from support.cutovers import command, verified
from support.dagster_runs import failure, fill
from support.restores import delete_store

REAL = {"dry_run": False}


@pytest.mark.slow
def test_the_stream_fails_until_recover_and_a_drop_needs_its_flag(cluster, project):
    c = cluster(1, 2, row_filters={"orders": "id <= 30"})
    fill(c, "orders")
    left_behind = c.source.value("SELECT COUNT(*) FROM orders WHERE id > 30")
    command(verified(c), "switch", leave_behind=True)
    c.target.run("UPDATE orders SET n = 77")
    delete_store(c)
    p = project(c)
    assert "shardferry recover move" in failure(p.run("stream", succeeds=False))
    assert "takes the writes" in p.said(p.run("recover", REAL))
    p.run("stream")
    assert c.source.value("SELECT COUNT(*) FROM orders WHERE n = 77") == c.target.count("orders") > 0

    refusal = failure(p.run("complete", REAL | {"drop": True}, succeeds=False))
    assert f"{left_behind} rows of orders exist only on the source" in refusal
    p.run("complete", REAL | {"drop": True, "allow_data_loss": True})
    assert c.source.tables() == []
