"""What `plan` shows of each table's rules, and of many shards."""

import pytest

from support.buckets import ONE, counted, hashed
from support.listed_shop import list_tables, shop


@pytest.fixture
def plan(cli, tmp_path, monkeypatch):
    """Runs `plan` on the tables as they were listed, since there are no servers to ask."""
    monkeypatch.setattr("shardferry.planning.discovery.discover", lambda move: move.catalog())
    monkeypatch.setattr("shardferry.planning.object_findings.object_findings", lambda *_: [])
    return lambda old, new, *flags, **more: cli(list_tables(shop(tmp_path, old, new, **more)), "plan", "move", *flags)


def paragraph(result, table):
    [found] = [each for each in result.out.split("\n\n") if each.startswith(f"{table}\n")]
    return [" ".join(line.split()) for line in found.splitlines()[1:]]


def test_rules_lead_through_the_parents(plan):
    layouts = counted("mod", 2), counted("mod", 4)
    result = plan(*layouts, null_shard="db0")
    assert paragraph(result, "countries")[:2] == ["source rule: reference", "target rule: reference"]
    assert paragraph(result, "items")[3:] == ["source \\ target db0 db1 db2 db3", "db0 # . # .", "db1 # # . #"]
    source, target, _, grid = paragraph(result, "notes")
    assert (
        source
        == "source rule: parent(items, by: item_id), then parent(orders, by: order_id), then mod(user_id, count: 2)"
    )
    assert target.endswith("then parent(orders, by: order_id, null_shard: db0), then mod(user_id, count: 4)")
    assert grid == "The streams are those of items, above."
    assert plan(*layouts, "--json", null_shard="db0").json["tables"]["notes"]["target_rule"] == {
        "vindex": "mod",
        "columns": ["user_id"],
        "params": {"count": 4},
        "null_shard": None,
        "parents": [
            {"table": "items", "join": {"item_id": "id"}, "null_shard": None},
            {"table": "orders", "join": {"order_id": "id"}, "null_shard": "db0"},
        ],
    }


def test_one_shard_needs_no_rule(plan):
    assert paragraph(plan(ONE, hashed(2)), "orders")[:2] == ["source rule: not sharded", "target rule: hash(user_id)"]
    assert plan(ONE, hashed(2), "--json").json["tables"]["orders"]["source_rule"] is None


def test_only_consecutive_targets_are_shown_as_a_run(plan):
    assert paragraph(plan(counted("mod", 2), counted("mod", 20)), "items")[4:] == [
        "db0 db0, db2, db4, db6 and 6 more",
        "db1 db1, db3, db5, db7 and 6 more",
    ]
    assert paragraph(plan(counted("mod", 7), counted("mod", 20)), "items")[4:] == ["db0 ... db6 (7) db0 ... db19 (20)"]


def test_a_thousand_shards_fit_on_a_few_screens(plan):
    result = plan(counted("mod", 512), counted("mod", 1024))
    lines = paragraph(result, "items")
    assert lines[4] == "db0 db0, db512"
    assert lines[-1] == "and 480 more source shards: --json lists every stream."
    assert len(result.out.splitlines()) < 120
