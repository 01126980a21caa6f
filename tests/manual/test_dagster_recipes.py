"""The recipes that feed a lake and end in Dagster. `make test` stops where Dagster's daemon starts."""

import hashlib
import shutil
import subprocess

import pytest

from support.dagster_servers import eventually, graphql, is_listening
from support.manual import DOCS, ROOT, code_blocks
from support.readers import with_deltalake

WITH_THE_DAEMON = pytest.mark.parametrize(
    "has_daemon", [pytest.param(False, id="until start"), pytest.param(True, id="whole", marks=pytest.mark.soak)]
)


@pytest.fixture(autouse=True)
def no_telemetry(tmp_path, monkeypatch):
    (tmp_path / "dg.toml").write_text("[cli.telemetry]\nenabled = false\n")
    monkeypatch.setenv("DG_CLI_CONFIG", str(tmp_path / "dg.toml"))
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("DAGSTER_DG_UPDATE_CHECK_ENABLED", "0")
    monkeypatch.delenv("DAGSTER_HOME", raising=False)


def follow(terminal, recipe, has_daemon):
    outputs = {}
    for command, output in terminal.follow(recipe):
        outputs[command] = output
        if command == "shardferry start to_lake" and not has_daemon:
            break
    return outputs


def in_lake(terminal, table, column):
    folder = terminal.folder / "lake" / table
    return sorted(with_deltalake(folder)[column].to_pylist()) if any(folder.glob("_delta_log/*.json")) else []


@pytest.mark.slow
@WITH_THE_DAEMON
def test_feed_a_lake_and_a_downstream_asset(shop, terminal, has_daemon):
    shop.prepare(["db0", "db1"], {customer: f"db{customer % 2}" for customer in range(1, 7)})
    shop["db1"].run("UPDATE orders SET status = 'void' WHERE customer_id = 1")
    outputs = follow(terminal, "feed-a-lake.md", has_daemon)
    assert outputs["python read_orders.py"] == "5 orders\n"
    masked = [
        hashlib.sha256(f"a long random text{customer}@example.com".encode()).hexdigest() for customer in range(1, 7)
    ]
    assert in_lake(terminal, "customers", "email") == sorted(masked)
    if has_daemon:
        report = terminal.folder / "revenue.csv"
        eventually(lambda: is_streaming(terminal))
        shop["db0"].run("UPDATE orders SET total = 100 WHERE customer_id = 2")
        eventually(lambda: report.exists() and report.read_text() == "status,total\npaid,120.00\n")


def is_streaming(terminal):
    if not is_listening(terminal.port):
        return False
    runs = graphql(terminal.port, "{ runsOrError { ... on Runs { results { jobName status } } } }")["runsOrError"]
    return {"jobName": "to_lake_stream", "status": "STARTED"} in runs["results"]


@pytest.mark.slow
@WITH_THE_DAEMON
def test_add_it_to_a_dagster_project(shop, terminal, monkeypatch, has_daemon):
    without_defs = shutil.ignore_patterns("replication", "revenue.py", "__pycache__")
    shutil.copytree(ROOT / "examples" / "dg_project", terminal.folder, ignore=without_defs, dirs_exist_ok=True)
    monkeypatch.setenv("PYTHONPATH", str(terminal.folder / "src"))
    shop.prepare(["db0"], {1: "db0", 2: "db0"})
    outputs = follow(terminal, "dagster-project.md", has_daemon)
    assert "to_lake/orders" in outputs["dg list defs"]
    assert (terminal.folder / ".shardferry" / "state.db").exists()
    if has_daemon:
        eventually(lambda: in_lake(terminal, "orders", "id") == [1000, 2000])
        shop.order(2, "db0")
        eventually(lambda: in_lake(terminal, "orders", "id") == [1000, 2000, 2001])
    else:
        [code] = (text for _, text in code_blocks(DOCS / "recipes" / "feed-a-lake.md") if "defs = " in text)
        (terminal.folder / "src/shop_analytics/defs/revenue.py").write_text(code.partition("defs = ")[0])
        listed = subprocess.run(["dg", "list", "defs", "--json"], capture_output=True, text=True, check=True).stdout
        assert "revenue_by_status" in listed and "refresh_reports" in listed
