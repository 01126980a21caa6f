"""Workers on several machines need a control store that they can share."""

import os
import runpy
from pathlib import Path

import dagster as dg
import pytest
import yaml
from dagster_celery import celery_executor

from shardferry.assets.shared_store import distributed_runner
from shardferry.errors import ConfigError
from support.dagster_runs import Project, failure, fill

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def instance(tmp_path):
    """deploy/'s own settings, on Dagster's default storage. Nothing launches a run, so there is no broker."""
    settings = yaml.safe_load((DEPLOY / "dagster.yaml").read_text())
    del settings["storage"]
    (tmp_path / "dagster.yaml").write_text(yaml.safe_dump(settings))
    with dg.DagsterInstance.from_config(str(tmp_path)) as opened:
        yield opened


@pytest.mark.slow
def test_celery_is_refused_on_sqlite_and_works_on_postgresql(cluster, instance, postgres_url):
    c = cluster()
    fill(c, "orders")
    p = Project(c, instance)
    message = failure(p.run("snapshot", succeeds=False))
    assert "CeleryRunLauncher may run this on several machines" in message and "state: postgresql://" in message
    with pytest.raises(ConfigError, match="cannot share a control store in SQLite"):
        p.sense()
    with pytest.raises(dg.DagsterError) as raised:
        p.schedule()
    assert "cannot share a control store in SQLite" in str(raised.value.__cause__)
    assert c.target.count("orders") == 0

    c.config["state"] = postgres_url
    p.load()
    run = p.run("snapshot").dagster_run
    c.assert_equal()
    limits = instance.get_concurrency_config().run_queue_config.tag_concurrency_limits
    assert {"key": "shardferry/work", "value": "copy", "limit": 2} in limits
    assert p.repository.get_job("move_snapshot").run_tags["shardferry/work"] == "copy" and run.is_success
    assert "shardferry/work" not in p.repository.get_job("move_stream").run_tags


def test_the_shipped_launcher_loads(instance, monkeypatch):
    monkeypatch.setenv("DAGSTER_REDIS_URL", "memory://")
    assert type(instance.run_launcher).__name__ == "CeleryRunLauncher" and instance.run_monitoring_enabled


def test_only_dagsters_own_executors_are_known_to_stay_on_one_machine():
    with dg.DagsterInstance.ephemeral() as instance:
        for executor in (dg.in_process_executor, dg.multiprocess_executor.configured({"max_concurrent": 2})):
            assert distributed_runner(instance, executor) is None
        assert distributed_runner(instance, celery_executor) == "the executor celery"


def test_make_deploy_refuses_sqlite_before_it_starts_anything(cluster, capsys, monkeypatch):
    c = cluster()
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr("sys.argv", ["local.py", "-c", str(c.path)])
    assert runpy.run_path(str(DEPLOY / "local.py"))["main"]() == 2
    assert "state: ${SHARDFERRY_STATE}" in capsys.readouterr().err
    assert not (c.folder / ".shardferry").exists()
