"""deploy/ as `make deploy` starts it, with a worker killed in mid-copy."""

import itertools
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import pytest

from shardferry.local.server import free_port
from shardferry.planning.span_settings import set_spans
from shardferry.sharding import KeyRange
from support.background import repeating
from support.dagster_runs import fill
from support.dagster_servers import eventually, graphql, is_listening, shown_assets

LOCAL = Path(__file__).parents[2] / "deploy" / "local.py"
ROWS = 60_000


@contextmanager
def deployed(c, port, monkeypatch):
    """Yields each worker's process id. This process gets the variables that the command line would."""
    # Not under pytest's folder, which the user that PostgreSQL runs as cannot enter.
    with tempfile.TemporaryDirectory(prefix="shardferry-deploy-") as folder:
        Path(folder).chmod(0o711)
        command = [sys.executable, LOCAL, "-c", c.path, "--folder", folder, "--port", str(port)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                said = ""
                while "Dagster is at" not in said:
                    said += (line := process.stdout.readline())
                    assert line, said
                for line in Path(folder, "env").read_text().splitlines():
                    monkeypatch.setenv(*shlex.split(line)[1].split("=", 1))
                yield [int(pid) for pid in re.findall(r"worker\d is process (\d+)", said)]
            finally:
                for log in Path(folder, "logs").glob("*"):
                    print(f"==> {log.name}", *log.read_text().splitlines()[-40:], sep="\n")
                process.terminate()
                process.communicate(timeout=180)
        assert process.returncode == 0 and not is_listening(port)


@contextmanager
def writing(c):
    """Updates, deletes and inserts on both sides of the copy's cursor."""
    steps = itertools.count(1)

    def write():
        step = next(steps)
        key, new = step * 7919 % ROWS + 1, ROWS + step
        cursor.execute(f"UPDATE {c.source_of(key).name}.orders SET n = n + 1 WHERE id = {key}")
        cursor.execute(f"DELETE FROM {c.source_of(key + 1).name}.orders WHERE id = {key + 1}")
        cursor.execute(f"INSERT INTO {c.source_of(new + 1).name}.orders VALUES ({new + 1}, 0)")

    with c.source.connect() as connection, connection.cursor() as cursor, repeating(write, 0.05):
        yield


def parent_of(pid):
    return int(subprocess.run(["ps", "-o", "ppid=", "-p", str(pid)], capture_output=True, check=True).stdout)


def process_of(instance, run):
    said = "\n".join(entry.message for entry in instance.all_logs(run.run_id))
    return int(re.search(r"Started process for run \(pid: (\d+)\)", said)[1])


def copying_orders(instance, status):
    runs = instance.get_runs(dg.RunsFilter(statuses=[status], tags={"shardferry/work": "copy"}))
    return [run for run in runs if dg.AssetKey(["move", "orders"]) in (run.asset_selection or ())]


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_another_worker_finishes_the_copy_of_one_that_is_killed(cluster, monkeypatch):
    slowly = {"table": "orders", "max_rows_per_second": 200, "chunk_bytes": 4000}
    c, port = cluster(2, 4, spans=[slowly], max_lag_seconds=600), free_port()
    c.config["state"] = "${SHARDFERRY_STATE}"
    fill(c, "orders", ROWS)
    fill(c, "users")

    def copied():
        return sum(target.count("orders") for target in c.targets.values())

    with deployed(c, port, monkeypatch) as workers, dg.DagsterInstance.get() as instance:
        assert type(instance.run_storage).__name__ == "PostgresRunStorage" and len(workers) == 2
        with writing(c):
            assert c.start("start", "move").wait() == 0
            failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])
            eventually(lambda: all(t.count("orders") for t in c.targets.values()) or instance.get_runs(failed))
            assert instance.get_runs(failed) == []
            fill(c, "added")

            [run] = copying_orders(instance, dg.DagsterRunStatus.STARTED)
            child, copies = process_of(instance, run), c.copies("orders")
            victim = parent_of(child)
            [survivor] = {*workers} - {victim}
            # The worker first, as when its machine goes: nobody is left to report the run's end.
            os.kill(victim, signal.SIGKILL)
            eventually(
                lambda: subprocess.run(["ps", "-o", "stat=", "-p", str(child)], capture_output=True).stdout[:1] in b"Z"
            )
            assert 0 < copied() < ROWS / 2

            [again] = eventually(
                lambda: [r for r in copying_orders(instance, dg.DagsterRunStatus.STARTED) if r.run_id != run.run_id],
                seconds=600,
            )
            assert parent_of(process_of(instance, again)) == survivor
            assert instance.get_run_by_id(run.run_id).is_failure
            with c.move() as move:
                set_spans(move, "orders", KeyRange(), {"max_rows_per_second": None, "chunk_bytes": 1 << 20})
            eventually(lambda: [shown_assets(port).get(table) for table in ("orders", "users", "added")] == [4, 4, 4])

        c.each_source("UPDATE added SET n = -1")
        eventually(lambda: all(target.value("SELECT MAX(n) FROM added") == -1 for target in c.targets.values()))
        c.assert_equal()
        # It went on from the dead worker's cursor, and did not start over.
        assert c.copies("orders") == copies

        check = "assetChecksOrError { ... on AssetChecks { checks { executionForLatestMaterialization { status } } } }"
        query = (
            f'{{ assetNodeOrError(assetKey: {{path: ["move", "move_stream"]}}) {{ ... on AssetNode {{ {check} }} }} }}'
        )
        passed = [{"executionForLatestMaterialization": {"status": "SUCCEEDED"}}] * 2
        eventually(lambda: graphql(port, query)["assetNodeOrError"]["assetChecksOrError"]["checks"] == passed)
