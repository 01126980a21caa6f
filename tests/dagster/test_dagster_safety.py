"""What Dagster must never be told, and how a run ends when it is told to."""

import os
import signal
import subprocess
import sys
import uuid

import dagster as dg
import pytest
from dagster._core.remote_representation.external_data import RepositorySnap
from dagster._utils.error import serializable_error_info_from_exc_info
from sqlalchemy import text

from shardferry.pipelines import build_definitions
from support.cluster import wait_for
from support.dagster_runs import failure, fill


@pytest.mark.slow
def test_no_password_reaches_dagster(cluster, project, dagster_home, postgres_url, capfd):
    c, user, password = cluster(max_lag_seconds=60), f"u{uuid.uuid4().hex[:8]}", uuid.uuid4().hex
    c.source.run(f"CREATE USER {user} IDENTIFIED BY '{password}'", f"GRANT ALL ON *.* TO {user}")
    for keyspace in c.config["keyspaces"].values():
        keyspace["shards"]["-"] = keyspace["shards"]["-"].replace("root@", f"{user}:{password}@")
    c.config["dagster"]["headers"] = {"Authorization": password}
    c.config["state"] = postgres_url.replace("postgres@", f"postgres:{password}@")
    fill(c, "orders")
    p = project(c)
    for job in ("snapshot", "stream", "verify"):
        p.run(job)
    p.run("switch", {"dry_run": True})
    told = [dg.serialize_value(RepositorySnap.from_def(p.repository)), repr(p.sense()), repr(p.schedule())]

    def tick():
        with dg.build_sensor_context(p.instance, repository_def=p.repository) as context:
            p.repository.get_sensor_def("move_sensor").evaluate_tick(context)

    def fails_everywhere(because, *calls):
        """The errors of ticks and loads are kept as Dagster keeps them, with every cause and context."""
        assert because in failure(p.run("stream", succeeds=False))
        for call in calls:
            with pytest.raises(Exception, match=because) as raised:
                call()
            error = serializable_error_info_from_exc_info((raised.type, raised.value, raised.tb))
            told.append(dg.serialize_value(error))

    c.source.run(f"ALTER USER {user} IDENTIFIED BY 'another'")
    fails_everywhere("Access denied")
    path = c.path
    good, url = path.read_text(), c.config["keyspaces"]["old"]["shards"]["-"]
    path.write_text(good.replace("/test_", "/gone_"))
    fails_everywhere("does not exist", tick, lambda: build_definitions(path))
    for mistake in (url.replace("127.0.0.1:", "127.0.0.1:x"), f"{url}: [", f'{{primry: "{url}"}}', f'["{url}"]'):
        path.write_text(good.replace(url, mistake))
        fails_everywhere("shardferry.yaml:", tick, lambda: build_definitions(path))

    for run in p.instance.get_runs():
        snapshot = p.instance.get_job_snapshot(run.job_snapshot_id)
        told += map(dg.serialize_value, [run, snapshot, *p.instance.all_logs(run.run_id)])
    told += [file.read_bytes().decode("latin-1") for file in dagster_home.rglob("*") if file.is_file()]
    told += capfd.readouterr()
    assert any(user in content for content in told)
    assert [content[: content.index(password)][-300:] for content in told if password in content] == []


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "number"), [("cluster", signal.SIGINT), ("lake", signal.SIGTERM)])
def test_a_terminated_run_commits_its_chunk_and_gives_up_its_lease(request, project, dagster_home, kind, number):
    """A lake's lease is a row in the control store, so the next run would wait an hour for one that was left."""
    c = request.getfixturevalue(kind)(spans=[{"max_rows_per_second": 20, "chunk_bytes": 100}], lease_seconds=3600)
    fill(c, "orders", 20_000)
    p = project(c)

    def copied():
        return c.target.count("orders") if kind == "cluster" else c.views()["orders"].streams[0].status.rows

    command = [sys.executable, "-m", "dagster", "asset", "materialize", "-m", "shardferry.pipelines.definitions"]
    environment = os.environ | {"DAGSTER_HOME": str(dagster_home), "SHARDFERRY_CONFIG": str(c.path)}
    with subprocess.Popen([*command, "--select", "move/orders", "--partition=-_to_-"], env=environment) as process:
        try:
            wait_for(lambda: copied() or process.poll() is not None, 180)
            assert not p.sense().run_requests
            process.send_signal(number)
            process.wait(120)
        finally:
            process.kill()
    before = copied()
    assert 0 < before < 20_000 and c.views()["orders"].streams[0].status.rows == before
    assert p.instance.get_runs()[0].is_finished and p.materializations("orders") == []
    with c.move() as move, move.store.engine.connect() as connection:
        assert connection.scalar(text("SELECT COUNT(*) FROM lake_leases")) == 0
    p.run("spans_set", {"settings": {"max_rows_per_second": None, "chunk_bytes": "1MiB"}})
    p.run("snapshot")
    assert p.metadata("orders")["-_to_-"]["rows_in_this_run"] == 20_000 - before
    c.assert_equal()
