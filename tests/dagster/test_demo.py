"""`shardferry demo`."""

import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import dagster as dg
import pytest

from shardferry.demo import shop
from shardferry.demo.comparison import compare
from shardferry.demo.jobs import Jobs
from shardferry.local.server import free_port
from support.dagster_servers import eventually, graphql, is_listening, shown_assets
from support.oracle import shard_of


@pytest.fixture
def demo(tmp_path):
    """Starts it, with its temporary files in a folder of the test's."""
    processes = []

    def start(*arguments, **variables):
        command = [sys.executable, "-m", "shardferry", "demo", *arguments]
        environment = os.environ | {"TMPDIR": str(tmp_path)} | variables
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.terminate()
        process.wait(120)


def mysql_port(folder):
    [config] = Path(folder).glob("shardferry-demo-*/shardferry.yaml")
    return int(re.search(r"127\.0\.0\.1:(\d+)", config.read_text())[1])


def read_until(process, text):
    assert any(text in line for line in process.stdout)


@pytest.mark.early
def test_the_demo_moves_the_shop_and_leaves_nothing(demo, tmp_path, capfd):
    process = demo()
    read_until(process, "Moving it")
    port, output = mysql_port(tmp_path), process.stdout.read()
    assert process.wait() == 0
    assert int(re.search(r"after ([\d,]+) changes", output)[1].replace(",", "")) > 0
    assert re.search(r"customers +5,000( +1,\d\d\d){4} +0 +0\n", output)
    assert re.search(r"JP +[\d]+ +\d+\.\d\d\n", output) and "on the source agrees" in output
    assert re.search(r"masks each customer's email.*\n +1 +[0-9a-f]{64}\n", output) and "All 5,000 equal" in output
    before, after = output.split("Writes paused for")
    assert "Source and target match." in before and "Source and target match." in after
    assert re.search(r"made [1-9][\d,]* changes on the new shards", after)
    assert not is_listening(port) and list(tmp_path.iterdir()) == []
    assert "warn" not in capfd.readouterr().err.lower()


def assert_moved_on_sqlite(process):
    output = process.stdout.read()
    assert process.wait() == 0
    assert "Using SQLite files" in output and "4 streams, 4 pairs pruned" in output
    assert re.search(r"after [1-9]\d+ changes", output) and re.search(
        r"customers +5,000( +1,\d\d\d){4} +0 +0\n", output
    )
    assert "Source and target match." in output and "on the source agrees" in output
    return output


@pytest.mark.soak
def test_where_no_mysql_can_be_had_the_demo_says_so_and_uses_sqlite(demo, tmp_path, tmp_path_factory):
    programs = tmp_path_factory.mktemp("programs")
    (programs / "mysqld").write_text('#!/bin/sh\necho "mysqld Ver 8.4.0"\n[ "$1" = --version ]\n')
    (programs / "mysqld").chmod(0o755)
    output = assert_moved_on_sqlite(demo(PATH=f"{programs}{os.pathsep}{os.environ['PATH']}"))
    assert re.search("No MySQL can be had here: .* could not make its data folder", output)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.soak
def test_the_demo_uses_sqlite_when_asked_and_serves_it(demo, tmp_path):
    assert "MySQL" not in assert_moved_on_sqlite(demo("--sqlite"))
    port = free_port()
    process = demo("--sqlite", "--ui", "--port", str(port))
    read_until(process, "Press Ctrl-C")
    assert eventually(lambda: shown_assets(port, "reshard")) == dict.fromkeys([*shop.SHARDED, *shop.REFERENCE], 4)
    process.terminate()
    assert process.wait(120) == 0
    assert not is_listening(port) and list(tmp_path.glob("shardferry-*")) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.soak
def test_an_interrupted_demo_stops_its_server(demo, tmp_path, number):
    process = demo()
    read_until(process, "reshard_snapshot")
    port = mysql_port(tmp_path)
    process.send_signal(number)
    assert process.wait(120) == 130
    assert not is_listening(port) and list(tmp_path.iterdir()) == []


def test_an_interrupt_while_a_runs_thread_starts_leaves_no_run_going(monkeypatch):
    start, started = threading.Thread.start, []

    def start_and_interrupt(thread):
        monkeypatch.undo()
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    with dg.DagsterInstance.ephemeral() as instance:
        jobs = Jobs(dg.Definitions(jobs=[dg.GraphDefinition("empty").to_job()]), instance)
        monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            jobs.run("empty")
        started[0].join()
        assert instance.get_runs() == []


@pytest.mark.soak
def test_the_demos_ui_shows_the_move_until_it_is_stopped(demo, tmp_path):
    port = free_port()
    process = demo("--ui", "--port", str(port))
    read_until(process, f"Dagster is at http://127.0.0.1:{port}/assets/reshard/reshard_status")
    ports = port, mysql_port(tmp_path)
    assert eventually(lambda: shown_assets(port, "reshard")) == dict.fromkeys(
        [*shop.SHARDED, *shop.REFERENCE, "reshard_stream"], 4
    )
    assert shown_assets(port, "to_lake").keys() == {*shop.SHARDED, "to_lake_stream"}
    checks = "... on AssetNode { assetChecksOrError { ... on AssetChecks { checks { name } } } }"
    stream = graphql(port, f'{{ assetNodeOrError(assetKey: {{path: ["reshard", "reshard_stream"]}}) {{ {checks} }} }}')
    assert {"name": "lag"} in stream["assetNodeOrError"]["assetChecksOrError"]["checks"]
    [config] = tmp_path.glob("shardferry-demo-*/shardferry.yaml")
    subprocess.run([sys.executable, "-m", "shardferry", "switch", "reshard", "--yes", "-c", config], check=True)
    process.terminate()
    assert process.wait(120) == 0
    assert not any(map(is_listening, ports)) and list(tmp_path.glob("shardferry-*")) == []


def test_the_demos_comparison_finds_changed_and_misplaced_rows(mysql):
    with mysql.connect() as connection, connection.cursor() as cursor:
        for shards in (shop.SOURCES, shop.TARGETS):
            for shard, database in shards.items():
                cursor.execute(f"CREATE DATABASE {database}")
                for table in (*shop.SHARDED, *shop.REFERENCE):
                    cursor.execute(f"CREATE TABLE {database}.{table} (id INT, n INT)")
                    rows = [(i,) for i in range(30) if table == "countries" or shard_of(shards, "hash", i) == shard]
                    cursor.executemany(f"INSERT INTO {database}.{table} VALUES (%s, 0)", rows)
        cursor.execute("UPDATE customer_0.customers SET n = 1 LIMIT 1")
        cursor.execute("INSERT INTO customer_1.orders SELECT * FROM customer_2.orders LIMIT 2")
    found = {c.table: (c.missing, c.extra) for c in compare(mysql)}
    assert found == {"customers": (1, 1), "orders": (0, 2), "countries": (0, 0)}


@pytest.mark.soak
def test_the_tenant_demo_moves_one_and_leaves_nothing(demo, tmp_path):
    process = demo("--tenant")
    output = process.stdout.read()
    assert process.wait() == 0
    assert re.search(r"pod1 +0 +9,\d{3}\n +pod2 +1,\d{3} +10,\d{3}\n", output), output
    assert not [*tmp_path.glob("shardferry-demo-*")]
