"""A rebalance from Dagster, with only the moving pairs as partitions."""

import dagster as dg
import pytest

from support.dagster_runs import Project, failure
from support.rebalances import JOBS, Shop


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "partitions"),
    [("tenants", ["-_to_-"]), pytest.param("double", ["db0_to_db2", "db1_to_db3"], marks=pytest.mark.soak)],
)
def test_the_whole_move_runs_as_jobs(mysql, tmp_path, instance, job, partitions):
    made = Shop(tmp_path, mysql, **JOBS[job], route_hook=["test", "-e", "ready"])
    try:
        project = Project(made, instance)
        for asset in ("orders", "notes", "move_stream"):
            found = project.repository.asset_graph.get(dg.AssetKey(["move", asset]))
            assert found.partitions_def.get_partition_keys() == partitions
        for name in ("snapshot", "stream", "verify"):
            project.run(name)
        assert project.statuses("orders") == dict.fromkeys(partitions, "materialized")
        assert sum(each["rows"] for each in project.metadata("orders").values()) == len(
            made.expected("orders", made.moves)
        )
        assert "the route_hook test ended with status 1" in failure(
            project.run("switch", {"dry_run": False}, succeeds=False)
        )
        (tmp_path / "ready").touch()
        project.run("switch", {"dry_run": False})
        project.run("complete", {"dry_run": False, "drop": True, "unfence": True})
        made.assert_rows(on_old=False, on_new=True)
    finally:
        made.close()
