"""Spans where shards own buckets, and so go by name."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardferry.config import load_config
from shardferry.errors import ConfigError
from shardferry.spans.keys import parse_span, table_span
from shardferry.spans.shard_keys import end_shards, shard_range
from support.buckets import ONE, Layout, counted, hashed, sharded
from support.engine import sync
from support.listed_shop import list_tables, shop

TWO, FOUR = counted("mod", 2), counted("mod", 4)
NAMES = st.text("ab0019.-/% é", min_size=1, max_size=64).filter(lambda name: name != "-")


def paused(c):
    """The reason of each paused stream, by table and stream."""
    streams = (view for table in c.views().values() for view in table.streams)
    return {(view.table, view.stream.key): view.reason for view in streams if view.paused}


def listing(cli, c, *words):
    return cli(c, "spans", "get", "move", "orders", *words, "--json").json["spans"]


def named(*names):
    return Layout("mod", {name: [bucket] for bucket, name in enumerate(names)}, {"count": len(names)})


@given(NAMES, NAMES)
def test_any_names_have_keys_of_their_own_and_are_read_back(one, other):
    assert shard_range(one).intersects(shard_range(other)) == (one == other)
    ends = tuple(sorted([one, other], key=shard_range))
    assert end_shards(shard_range(*ends)) == ends
    span = table_span("w", "t", shard_range(*ends))
    assert parse_span(str(span), shard_range) == span


def test_the_stored_keys_keep_their_spelling():
    assert shard_range("db10").start == b"\xff\xffshard db0\x0210\x01"
    assert shard_range("db10").end == b"\xff\xffshard db0\x0210\x02"


@pytest.mark.parametrize(
    ("old", "new", "shard", "streams"),
    [
        (TWO, FOUR, "db3", ["db1_to_db3"]),
        (FOUR, TWO, "db1", ["db1_to_db1", "db3_to_db1"]),
        (TWO, counted("mod", 12), "db1", ["db1_to_db1"]),
        (TWO, hashed(2), "80-", ["db0_to_80-", "db1_to_80-"]),
        (hashed(2), FOUR, "db2", ["-80_to_db2", "80-_to_db2"]),
        (FOUR, ONE, "db2", ["db2_to_-"]),
    ],
)
def test_a_paused_shard_holds_exactly_its_streams(cli, tmp_path, old, new, shard, streams):
    c = list_tables(shop(tmp_path, old, new))
    assert cli(c, "spans", "set", "move", "--shard", shard, "paused=true").code == 0
    expected = {(table, key) for table in ("orders", "items", "notes") for key in streams}
    # A reference table is read from one source only.
    side = "source" if new is ONE else "target"
    expected |= {
        ("countries", v.stream.key) for v in c.views()["countries"].streams if getattr(v.stream, side) == shard
    }
    assert paused(c) == {(table, key): f"paused by span /move/{table}/{shard}" for table, key in expected}
    cli(c, "spans", "unset", "move", "--shard", shard)
    assert not paused(c)
    assert [span["span"] for span in listing(cli, c)] == ["/move/orders/-"]


def test_a_pause_of_the_null_shard_holds_the_streams_of_orphans_too(cli, tmp_path):
    c = list_tables(shop(tmp_path, TWO, FOUR, null_shard="db0", spans=[{"shard": "db0", "paused": True}]))
    cli(c, "spans", "list")
    assert [key for table, key in paused(c) if table == "items"] == ["db0_to_db0", "db1_to_db0"]
    assert [key for table, key in paused(c) if table == "orders"] == ["db0_to_db0"]


def test_listings_name_shards_and_serve_as_raw_requests(cli, tmp_path):
    c = list_tables(shop(tmp_path, TWO, counted("mod", 12)))
    assert "/move/orders/db3..db11 " in cli(c, "spans", "set", "move", "orders", "--shard", "db2", "priority=3").out
    spans = listing(cli, c)
    assert [(span["span"], span["keyrange"], span["shards"]) for span in spans] == [
        ("/move/orders/db0..db1", None, ["db0", "db1"]),
        ("/move/orders/db2", None, ["db2"]),
        ("/move/orders/db3..db11", None, [f"db{n}" for n in range(3, 12)]),
    ]
    assert listing(cli, c, "--shard", "db10") == spans[2:]
    spans[0]["config"]["paused"] = True
    assert cli(c, "spans", "update", "move", json.dumps({"to_delete": spans, "to_upsert": spans})).code == 0
    assert listing(cli, c) == spans
    assert [*paused(c)] == [("orders", "db0_to_db0"), ("orders", "db1_to_db1")]

    for part, refusal in {
        "db4": "cannot upsert /move/orders/db4: it overlaps the stored span /move/orders/db3..db11",
        "80-": "keyspace new has no shard '80-'",
        "db10..db2": "out of order",
    }.items():
        request = {"to_upsert": [{"span": f"/move/orders/{part}", "config": {}}]}
        assert refusal in cli(c, "spans", "update", "move", json.dumps(request)).err


def test_a_keyrange_lists_the_shards_that_it_touches(cli, tmp_path):
    c = list_tables(shop(tmp_path, TWO, hashed(4)))
    cli(c, "spans", "set", "move", "orders", "--keyrange", "50-c0", "paused=true")
    shards = {span["keyrange"]: span["shards"] for span in listing(cli, c)}
    assert shards == {"-50": ["-40", "40-80"], "50-c0": ["40-80", "80-c0"], "c0-": ["c0-"]}


def test_a_pause_stays_with_its_shard_when_others_come_and_go(cli, tmp_path):
    c = list_tables(shop(tmp_path, ONE, named("b", "c", "d")))
    cli(c, "spans", "set", "move", "orders", "--shard", "c", "paused=true")
    for names in (["a", "b", "c", "c2", "d"], ["c", "d"], ["b", "d"]):
        c = shop(tmp_path, ONE, named(*names))
        expected = [("orders", "-_to_c")] if "c" in names else []
        assert [*paused(c)] == expected, "before the spans are reconciled"
        assert [name for span in listing(cli, c) for name in span["shards"]] == names
        assert [*paused(c)] == expected


@pytest.mark.parametrize(("before", "shard", "after"), [(hashed(2), "80-", TWO), (TWO, "db0", hashed(2))])
def test_a_pause_lapses_when_the_keyspace_changes_its_kind(cli, tmp_path, before, shard, after):
    cli(list_tables(shop(tmp_path, ONE, before)), "spans", "set", "move", "--shard", shard, "paused=true")
    c = shop(tmp_path, ONE, after)
    assert [span["span"] for span in listing(cli, c)] == ["/move/orders/-"]
    assert not paused(c)
    cli(c, "spans", "set", "move", "paused=true")
    assert len(paused(c)) == 4 * 2


@pytest.mark.parametrize(
    ("old", "new", "span", "refusal"),
    [
        (hashed(2), FOUR, {"keyrange": "80-"}, "Name a shard instead, as in `shard: db0` or `--shard db0`"),
        (FOUR, ONE, {"keyrange": "80-"}, "keyspace old has no keyranges"),
        (FOUR, TWO, {"shard": "db3"}, "db3 is a shard of the source, and this workflow's spans go by the shards of"),
        (TWO, FOUR, {"shard": "db9"}, "keyspace new has no shard 'db9'"),
        (TWO, hashed(2), {"keyrange": "80-", "shard": "80-"}, "both a keyrange and a shard"),
    ],
)
def test_a_wrong_part_is_refused(cli, tmp_path, old, new, span, refusal):
    flags = [f"--{key}={value}" for key, value in span.items()]
    result = cli(list_tables(shop(tmp_path, old, new)), "spans", "set", "move", *flags, "paused=true")
    assert result.code == 2 and refusal in result.err

    path = shop(tmp_path, old, new, spans=[{"paused": True, **span}]).path
    with pytest.raises(ConfigError) as raised:
        load_config(path)
    assert f"shardferry.yaml:{len(path.read_text().splitlines())}" in str(raised.value)
    assert refusal in str(raised.value)


def test_a_tie_names_the_shard(cli, tmp_path):
    spans = [{"shard": "db1", "priority": priority} for priority in (1, 2)]
    result = cli(list_tables(shop(tmp_path, TWO, FOUR, spans=spans)), "spans", "list")
    assert "tie for priority in shard db1: 1 for every table in db1, and 2 for every table in db1" in result.err


@pytest.mark.parametrize(
    ("old", "new", "shard"), [(TWO, FOUR, "db3"), (TWO, hashed(2), "80-"), (hashed(2), TWO, "db0"), (TWO, ONE, "db1")]
)
def test_a_rate_is_charged_with_exactly_the_rows_of_its_shard(cluster, monkeypatch, old, new, shard):
    spans = [{"shard": shard, "max_rows_per_second": 1_000_000}]
    c = sharded(cluster, old, new, rules={"items": {"parent": "orders"}}, spans=spans)
    c.each_source(
        "CREATE TABLE orders (id INT PRIMARY KEY)",
        "CREATE TABLE items (n INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id))",
    )
    c.insert("orders", [(id,) for id in range(30)])
    c.insert("items", [(n, n // 2) for n in range(60)], sharded_by=1)
    charged = {}
    with c.engine() as engine:

        def take(span, rows, _rate):
            charged[str(span)] = charged.get(str(span), 0) + rows

        monkeypatch.setattr(engine.move.store.budget, "take", take)
        sync(engine)
    count = sum((old if new is ONE else new).shard_of(id) == shard for id in range(30))
    assert charged == {f"/move/orders/{shard}": count, f"/move/items/{shard}": 2 * count}
