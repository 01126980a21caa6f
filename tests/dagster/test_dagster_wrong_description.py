"""Dagster's runs, too, copy nothing from a source that is described wrongly."""

import pytest

from support.dagster_runs import failure, fill


@pytest.mark.soak
def test_swapped_databases_fail_the_snapshot_until_they_are_corrected(cluster, project):
    c = cluster(2, 1)
    fill(c, "orders")
    urls = c.config["keyspaces"]["old"]["shards"]
    urls["-80"], urls["80-"] = urls["80-"], urls["-80"]
    p = project(c)
    assert "listed in another order" in failure(p.run("snapshot", succeeds=False))
    urls["-80"], urls["80-"] = urls["80-"], urls["-80"]
    p.load(discovers=False)
    p.run("snapshot")
    c.assert_equal()
