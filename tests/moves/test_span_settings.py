"""Settings govern the work. A rate is checked from below only: a slow machine can never fail these."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardferry.planning.discovery import discover
from shardferry.planning.span_settings import reconcile
from support.cluster import wait_for
from support.counters import reset_statements, statements
from support.engine import catch_up, result, snapshot
from support.oracle import shard_of
from support.writers import Writer, fill_orders


def spans(cli, c, *arguments):
    result = cli(c, "spans", *(arguments or ["list"]), "--json")
    return {entry["span"]: entry["config"] for entry in result.json["spans"]}


@pytest.mark.slow
def test_a_running_copy_is_slowed_paused_and_resumed_from_another_process(cluster, cli):
    c = cluster(spans=[{"max_rows_per_second": 2000}])
    writer = Writer(c, fill_orders(c, 40_000))
    process = c.start("run")
    wait_for(lambda: c.target.count("orders"))

    def steps(count):
        seen = [c.target.count("orders")]
        while len(seen) <= count:
            seen.append(wait_for(lambda: (now := c.target.count("orders")) != seen[-1] and now))
        return [after - before for before, after in zip(seen, seen[1:], strict=False)]  # noqa: RUF007

    assert cli(c, "spans", "set", "move", "orders", "max_rows_per_second=200").code == 0
    wait_for(lambda: steps(1)[0] <= 200)
    began, rows = time.monotonic(), sum(steps(3))
    assert rows <= 200 * (time.monotonic() - began + 1)

    assert cli(c, "spans", "set", "move", "orders", "paused=true", "max_rows_per_second=null").code == 0
    wait_for(lambda: c.target.value("SELECT token IS NULL FROM _shardferry_progress"))
    held = c.target.count("orders")
    writer.write(50)
    time.sleep(1)
    assert c.target.count("orders") == held < 40_000
    assert process.poll() is None
    assert "paused by span /move/orders/-" in cli(c, "status").out

    assert cli(c, "spans", "unset", "move", "orders", "paused").code == 0
    assert process.wait() == 0
    c.assert_equal()


def test_a_narrow_pause_holds_only_the_streams_that_it_touches_and_loses_nothing(cluster, cli):
    c = cluster(2, 4)
    writer = Writer(c, fill_orders(c, 200))
    c.each_source("CREATE TABLE other (id INT PRIMARY KEY)")
    c.sync()
    before = c.targets["80-c0"].run("SELECT * FROM orders")
    assert cli(c, "spans", "set", "move", "orders", "--keyrange", "90-a0", "paused=true").code == 0
    writer.write(100)
    c.insert("other", [(i,) for i in range(20)])
    result = cli(c, "run")
    assert result.code == 0
    assert "orders is paused on 80-_to_80-c0: paused by span /move/orders/90-a0" in result.err
    c.assert_equal("other")
    for name, target in c.targets.items():
        current = sorted(row for row in writer.rows.values() if shard_of(c.targets, "hash", row[0]) == name)
        assert target.run("SELECT * FROM orders") == (before if name == "80-c0" else current)
    assert cli(c, "spans", "unset", "move").code == 0
    c.sync()
    c.assert_equal()


@pytest.mark.slow
def test_a_rate_counts_the_rows_inside_its_span_over_all_workers(cluster):
    c = cluster(2, 1, spans=[{"table": "orders", "keyrange": "70-90", "max_rows_per_second": 100}])
    rows = fill_orders(c, 2400)
    inside = sum(shard_of(["-70", "70-90", "90-"], "hash", row[0]) == "70-90" for row in rows)
    charged = []
    with c.engine() as engine:
        discover(engine.move)
        take = engine.move.store.budget.take
        engine.move.store.budget.take = lambda span, n, rate: (wait := take(span, n, rate), wait or charged.append(n))[
            0
        ]
        began = time.monotonic()
        snapshot(engine)
    assert sum(charged) == inside
    assert time.monotonic() - began >= (inside - max(charged)) / 100
    c.assert_equal()


def test_rate_and_chunk_bytes_govern_the_catch_up(cluster, cli):
    c = cluster()
    fill_orders(c, 300)
    c.sync()
    for setting, fewest_loads, least_seconds in (("chunk_bytes=500", 6, 0), ("max_rows_per_second=150", 4, 1.4)):
        cli(c, "spans", "unset", "move")
        cli(c, "spans", "set", "move", setting)
        c.source.run(*(f"UPDATE orders SET total = total + 1 WHERE id = {i}" for i in range(1, 301)))
        reset_statements(c.source)
        began = time.monotonic()
        c.sync()
        assert time.monotonic() - began >= least_seconds
        assert statements(c.target, "LOAD DATA%") >= fewest_loads
        c.assert_equal()


def test_priority_and_chunk_bytes_govern_the_snapshot(cluster):
    c = cluster(spans=[{"table": "c", "priority": 5}, {"table": "a", "priority": -1, "chunk_bytes": 300}])
    for name in "abc":
        c.source.run(f"CREATE TABLE {name} (id INT PRIMARY KEY)")
        c.source.insert(name, [(i,) for i in range(100, 900)])
    seen = []
    with c.engine(lambda status: seen.append((status.table, status.rows))) as engine:
        discover(engine.move)
        snapshot(engine)
    assert list(dict.fromkeys(table for table, _ in seen)) == ["c", "b", "a"]
    chunks = {name: len({rows for table, rows in seen if table == name and rows}) for name in "ab"}
    assert chunks["b"] == 1
    assert chunks["a"] >= 800 * 3 / 300


@pytest.mark.parametrize("step", [snapshot, catch_up])
def test_work_backs_off_while_too_many_threads_run(cluster, step):
    c = cluster(spans=[{"max_threads_running": 8}])
    fill_orders(c, 10)
    if step is catch_up:
        c.sync()
    c.source.run("INSERT INTO orders VALUES (11, 1, 'new', 1)", f"DO GET_LOCK('{c.source.name}', 0)")

    def queue_for_lock():
        with c.source.connect() as connection:
            connection.cursor().execute(f"DO GET_LOCK('{c.source.name}', 120)")

    with ThreadPoolExecutor(11) as pool, c.engine() as engine:
        discover(engine.move)
        try:
            for _ in range(10):
                pool.submit(queue_for_lock)
            wait_for(lambda: int(c.source.run("SHOW STATUS LIKE 'Threads_running'")[0][1]) > 10)
            outcomes = pool.submit(step, engine)
            wait_for(lambda: "over max_threads_running" in c.views()["orders"].reason)
            assert c.target.count("orders") < 11
        finally:
            c.source.run(f"DO RELEASE_LOCK('{c.source.name}')")
        assert [result(outcome) for outcome in outcomes.result()] == ["done"]
    c.assert_equal()


def test_the_reconciler_follows_config_tables_and_overrides(cluster, cli):
    c = cluster(spans=[{"max_rows_per_second": 500}, {"table": "orders", "keyrange": "80-", "priority": 2}])
    fill_orders(c, 1)
    cli(c, "spans", "set", "move", "orders", "--keyrange", "-c0", "paused=true")
    found = spans(cli, c)
    assert {span: (s["max_rows_per_second"], s["priority"], s["paused"]) for span, s in found.items()} == {
        "/move/orders/-80": (500, 0, True),
        "/move/orders/80-c0": (500, 2, True),
        "/move/orders/c0-": (500, 2, False),
    }
    assert list(spans(cli, c, "get", "move", "orders", "--keyrange", "90-a0")) == ["/move/orders/80-c0"]
    cli(c, "spans", "unset", "move", "orders", "paused")
    assert list(spans(cli, c)) == ["/move/orders/-80", "/move/orders/80-"]

    c.source.run("CREATE TABLE later (id INT PRIMARY KEY)")
    cli(c, "tables", "remove", "move", "orders")
    with c.move() as move:
        discover(move)
        assert reconcile(move.catalog(), move.store) is False
    assert {span: s["max_rows_per_second"] for span, s in spans(cli, c).items()} == {"/move/later/-": 500}


def test_a_raw_update_is_all_or_nothing_and_outlasts_the_reconciler(cluster, cli):
    c = cluster()
    fill_orders(c, 1)
    halves = [{"span": "/move/orders/-80", "config": {"paused": True}}, {"span": "/move/orders/80-", "config": {}}]
    before = spans(cli, c)
    refused = cli(c, "spans", "update", "move", json.dumps({"to_upsert": halves}))
    assert refused.code == 2
    assert "/move/orders/-80" in refused.err
    assert spans(cli, c) == before
    assert (
        cli(c, "spans", "update", "move", json.dumps({"to_delete": ["/move/orders/-"], "to_upsert": halves})).code == 0
    )
    assert {span: s["paused"] for span, s in spans(cli, c).items()} == {
        "/move/orders/-80": True,
        "/move/orders/80-": False,
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["set", "move", "orders", "pasued=true"], "Did you mean paused"),
        (["set", "move", "orders", "paused=maybe"], "not a value for paused"),
        (["set", "move", "orders", "max_rows_per_second=-1"], "above 0"),
        (["set", "move", "orders"], "SETTING=VALUE"),
        (["set", "move", "ordrs", "paused=true"], "no table ordrs"),
        (["set", "move", "orders", "--keyrange", "c0-80", "paused=true"], "c0-80"),
        (["update", "move", "{nope"], "not JSON"),
        (["update", "move", '{"to_delete": ["/other/orders/-"]}'], "this workflow"),
    ],
)
def test_bad_requests_name_their_cause(cluster, cli, arguments, message):
    c = cluster()
    fill_orders(c, 1)
    result = cli(c, "spans", *arguments)
    assert result.code == 2
    assert message in result.err
