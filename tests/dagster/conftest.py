import shutil
from functools import cache
from types import SimpleNamespace

import dagster as dg
import pytest
from alembic.script import ScriptDirectory
from dagster._core.storage.event_log.sqlite import consolidated_sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage

from support.dagster_runs import Project
from support.sqlite_engines import cheap_engine

# By default Dagster creates a database for each run's events, and starts four processes to capture a run's output.
SETTINGS = """
telemetry: {{enabled: false}}
compute_logs: {{module: dagster._core.storage.noop_compute_log_manager, class: NoOpComputeLogManager}}
event_log_storage:
  module: dagster._core.storage.event_log
  class: ConsolidatedSqliteEventLogStorage
  config: {{base_dir: "{home}/events"}}
"""
# Dagster reads all its migration scripts whenever it opens a storage, as each tick of a schedule does.
_SCRIPTS_READ_ONCE = SimpleNamespace(from_config=cache(ScriptDirectory.from_config))


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """Copied for each test, since making Dagster's databases takes longer."""
    home = tmp_path_factory.mktemp("dagster")
    (home / "dagster.yaml").write_text(SETTINGS.format(home=home))
    dg.DagsterInstance.from_config(str(home)).dispose()
    return home


@pytest.fixture
def dagster_home(empty_home, tmp_path):
    home = shutil.copytree(empty_home, tmp_path / "dagster_home")
    (home / "dagster.yaml").write_text(SETTINGS.format(home=home))
    return home


@pytest.fixture
def pooled_storage(monkeypatch):
    """Dagster makes a new engine for each query, and so connects, compiles and syncs to disk each time."""
    engines = {}

    def create_engine(url, **_):
        if url not in engines:
            engines[url] = cheap_engine(url, connect_args={"timeout": 30})
        return engines[url]

    for module in (consolidated_sqlite_event_log, sqlite_run_storage):
        monkeypatch.setattr(module, "create_engine", create_engine)
    monkeypatch.setattr("dagster._core.storage.sql.ScriptDirectory", _SCRIPTS_READ_ONCE)
    yield
    for engine in engines.values():
        engine.dispose()


@pytest.fixture
def instance(dagster_home, pooled_storage):
    with dg.DagsterInstance.from_config(str(dagster_home)) as opened:
        yield opened


@pytest.fixture
def project(instance):
    return lambda cluster: Project(cluster, instance)
