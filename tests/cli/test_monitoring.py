"""What an operator's tools read: the watch, metrics, JSON logs and the shell's completion."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.cluster import wait_for
from support.writers import fill_orders


@pytest.mark.slow
def test_watch_shows_the_rate_and_the_time_left_and_sigterm_ends_the_run(cluster):
    c = cluster(spans=[{"max_rows_per_second": 200}], lease_seconds=600)
    fill_orders(c, 5000)
    c.source.run("ANALYZE TABLE orders")
    run = c.start("run", "--log-format", "json")
    wait_for(lambda: c.target.count("orders"))
    watch = c.start("status", "--watch")
    shown = next(
        filter(None, (re.search(r"copying +(\d+)% +([\d,]+) +([1-9][\d,]*) +\d\S* \w", x) for x in watch.stdout))
    )
    assert 0 < int(shown[2].replace(",", "")) <= c.target.count("orders") < 5000
    watch.send_signal(signal.SIGINT)
    assert (watch.communicate()[1], watch.returncode) == ("", 0)

    run.terminate()
    lines = [json.loads(line) for line in run.communicate()[1].splitlines()]
    assert run.returncode == 1
    assert {"workflow": "move", "table": "orders", "state": "unfinished"}.items() <= lines[-1].items()
    assert c.views()["orders"].streams[0].status.rows == c.target.count("orders")
    del c.workflow["spans"]
    c.sync()
    c.assert_equal()


def test_metrics_hold_odd_names_and_blocked_tables(cluster, cli):
    c = cluster(1, 2)
    fill_orders(c, 50)
    odd = 'a"b\\c'
    c.source.run(f"CREATE TABLE `{odd}` (n INT PRIMARY KEY)")
    assert cli(c, "run").code == 1
    result = cli(c, "status", "--prometheus")
    assert result.code == 0
    samples = {family.name: family.samples for family in text_string_to_metric_families(result.out)}
    copied = {s.labels["target"]: s.value for s in samples["shardferry_copied_rows"] if s.labels["table"] == "orders"}
    assert copied == {name: database.count("orders") for name, database in c.targets.items()}
    assert {s.labels["table"]: s.value for s in samples["shardferry_table_blocked"]} == {odd: 1, "orders": 0}
    assert [s.labels["table"] for s in samples["shardferry_lag_seconds"]] == ["orders", "orders"]


def test_a_last_error_is_a_json_line_too(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFERRY_LOG_FORMAT", "json")
    result = cli(None, "plan", "-c", str(tmp_path / "absent.yaml"))
    line = json.loads(result.err)
    assert (result.code, line["level"], line["remedy"]) == (2, "error", "Check the path.")


def test_so_is_a_blocked_table_that_is_added(cluster, cli, monkeypatch):
    monkeypatch.setenv("SHARDFERRY_LOG_FORMAT", "json")
    c = cluster(1, 2, tables={"ignore": "*"})
    c.source.run("CREATE TABLE unsharded (n INT PRIMARY KEY)")
    assert json.loads(cli(c, "tables", "add", "move", "unsharded").err)["level"] == "error"


def test_the_shell_completes_commands_without_loading_the_engine():
    words = {"_SHARDFERRY_COMPLETE": "complete_bash", "COMP_WORDS": "shardferry st", "COMP_CWORD": "1"}
    command = [sys.executable, "-X", "importtime", "-m", "shardferry"]
    done = subprocess.run(command, env=os.environ | words, capture_output=True, text=True, check=True)
    assert sorted(done.stdout.split()) == ["start", "status", "stop"]
    assert not re.findall(r"\| +(pyarrow|dagster|sqlalchemy|numpy)$", done.stderr, re.MULTILINE)


def test_version(cli):
    assert re.fullmatch(r"shardferry \d+\.\d+\.\d+\n", cli(None, "--version").out)
