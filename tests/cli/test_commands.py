import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from shardferry.local.server import free_port
from support.oracle import even
from support.writers import fill_orders


def test_plan_shows_the_streams_and_the_pruned_pairs(cluster, cli):
    c = cluster(2, 4)
    fill_orders(c, 1)
    orders = cli(c, "plan", "move", "--json").json["tables"]["orders"]
    pairs = [("-80", "-40"), ("-80", "40-80"), ("80-", "80-c0"), ("80-", "c0-")]
    assert orders["streams"] == [{"source": source, "target": target} for source, target in pairs]
    assert orders["pruned"] == 4
    assert "hash(id)" in orders["reason"]
    grid = [line.split() for line in cli(c, "plan").out.splitlines()[-3:]]
    assert grid == [["source", "\\", "target", *even(4)], ["-80", "#", "#", ".", "."], ["80-", ".", ".", "#", "#"]]
    assert list(cli(c, "plan", "--json").json["workflows"]) == ["move"]


def test_run_then_status(cluster, cli):
    c = cluster(2, 4)
    fill_orders(c, 100)
    result = cli(c, "run", "move")
    assert result.code == 0
    assert "1 table up to date; 100 rows" in result.out
    report = cli(c, "status", "move", "--json").json
    assert report["started"] is True
    streams = report["tables"]["orders"]["streams"]
    assert {s["target"]: s["rows"] for s in streams} == {name: db.count("orders") for name, db in c.targets.items()}
    assert {(s["state"], s["error"], s["behind"]) for s in streams} == {("live", None, False)}
    assert all(s["lag_seconds"] >= 0 and c.source.value("SELECT @@server_uuid") in s["position"] for s in streams)


@pytest.mark.slow
def test_run_draws_bars_on_a_terminal(cluster):
    c = cluster(spans=[{"max_rows_per_second": 500}])
    fill_orders(c, 1000)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "shardferry", "run", "-c", c.path]
    process = subprocess.Popen(command, stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    screen = b""
    while b"written in" not in screen:
        screen += os.read(ours, 4096)
    assert process.wait() == 0
    os.close(ours)
    os.close(theirs)
    assert "━" in screen.decode()
    assert "move/orders: copied 1,000 rows" in screen.decode()


def test_a_stopped_workflow_stays_stopped_through_a_run(cluster, cli):
    c = cluster()
    fill_orders(c, 1)
    for command, started in (("start", True), ("stop", False), ("run", False)):
        assert cli(c, command, "move").code == 0
        assert cli(c, "status", "move", "--json").json["started"] is started


def test_mistakes_exit_with_2_and_a_server_that_is_down_with_1(cluster, cli, monkeypatch, tmp_path):
    c = cluster()
    unknown = cli(c, "run", "mvoe")
    assert (unknown.code, "move" in unknown.err.partition("Did you mean")[2]) == (2, True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SHARDFERRY_CONFIG", raising=False)
    missing = cli(None, "plan")
    assert (missing.code, "shardferry.yaml" in missing.err) == (2, True)
    c.config["keyspaces"]["old"]["shards"]["-"] = f"mysql://app:hunter2@127.0.0.1:{free_port()}/shop"
    down = cli(c, "run")
    assert down.code == 1
    assert "workflow move: mysql://app@127.0.0.1" in down.err
    assert "hunter2" not in down.err + down.out


@pytest.mark.slow
def test_output_that_cannot_be_encoded_or_written_is_no_traceback(cluster):
    c = cluster()
    c.source.run("CREATE TABLE größe (id INT PRIMARY KEY)")
    out, err = c.start("plan", env=os.environ | {"PYTHONIOENCODING": "ascii"}).communicate()
    assert (r"gr\xf6\xdfe" in out, err) == (True, "")
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-u", "-m", "shardferry", "schema"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "Error: [Errno 28] No space left on device\n")
