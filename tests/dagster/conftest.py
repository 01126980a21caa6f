import shutil

import dagster as dg
import pytest

from support.dagster_runs import Project


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """Copied for each test, since making Dagster's databases takes longer."""
    home = tmp_path_factory.mktemp("dagster")
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    dg.DagsterInstance.from_config(str(home)).dispose()
    return home


@pytest.fixture
def dagster_home(empty_home, tmp_path):
    return shutil.copytree(empty_home, tmp_path / "dagster_home")


@pytest.fixture
def instance(dagster_home):
    with dg.DagsterInstance.from_config(str(dagster_home)) as opened:
        yield opened


@pytest.fixture
def project(instance):
    return lambda cluster: Project(cluster, instance)
