import os
import pickle
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy.engine import make_url

from shardferry.config import find_config, load_config
from shardferry.config.cron import parse_schedule
from shardferry.errors import ConfigError, TableError
from shardferry.model.workflow import Filter, Workflow
from shardferry.sharding import KeyRange, Reference


def test_defaults(load, sample, tmp_path):
    config = load(sample)
    assert config.workflow("move") == Workflow("move", config.keyspaces["old"], config.keyspaces["new"])
    assert make_url(config.state_url).database == f"{tmp_path}/.shardferry/state.db"
    assert config.dagster.url == "http://127.0.0.1:3000"
    assert config.keyspaces["old"].schemas == {"old", "shop"}
    assert pickle.loads(pickle.dumps(config)) == config
    with pytest.raises(ConfigError, match="Did you mean 'move'"):
        config.workflow("mvoe")


def test_workflow_settings(load, sample):
    workflow = load(
        sample
        + """\
    tables: {include: "a, `b,c`", ignore: [on, no, 2024, 1e3]}
    row_filters: {"*": a > 1, t: {sql: b > 2, mongo: "{}"}, u: null}
    exclude_columns: {t: secret, "*": [x, on]}
    max_keyless_bytes: 4MB
    spans:
      - {max_rows_per_second: 50_000, chunk_bytes: 4 MiB}
      - {table: t, keyrange: -08, paused: yes, max_rows_per_second: null, priority: -1}
"""
    ).workflow("move")
    assert [pattern.name for pattern in workflow.include + workflow.ignore] == ["a", "b,c", "on", "no", "2024", "1e3"]
    assert workflow.row_filters.all("t") == (Filter("a > 1", None), Filter("b > 2", "{}"))
    assert workflow.row_filters.all("u") == ()
    assert workflow.exclude_columns.all("t") == (("secret",), ("x", "on"))
    assert workflow.max_keyless_bytes == 4_000_000
    everywhere, narrow = workflow.spans
    assert repr(everywhere.settings) == "{'max_rows_per_second': 50000, 'chunk_bytes': 4194304}"
    assert (narrow.table.name, narrow.keyrange) == ("t", KeyRange(end=b"\x08"))
    assert narrow.settings == {"paused": True, "max_rows_per_second": None, "priority": -1}


@pytest.mark.parametrize(
    ("line", "schedule"),
    [
        ("mode: snapshot", None),
        ("schedule: null", None),
        ("schedule: '@daily'", "@daily"),
        ("schedule: 0 0 29 2 mon-sun", "0 0 29 2 mon-sun"),
        ("schedule: 0,30  1-5/2 * JAN MON-FRI", "0,30 1-5/2 * jan mon-fri"),
    ],
)
def test_schedules(load, sample, line, schedule):
    assert load(f"{sample}    {line}\n").workflow("move").schedule == schedule


@given(data=st.data())
def test_dagster_accepts_every_schedule_that_loads(data):
    from dagster import ScheduleDefinition

    items = ["*", "0", "2", "7", "30", "31", "1-5", "5-1", "*/2", "2/0", "feb", "mon-sun", "l", "15w", "5#2", "?"]
    field = st.just("*") | st.lists(st.sampled_from(items), min_size=1, max_size=2).map(",".join)
    try:
        schedule = parse_schedule(" ".join(data.draw(st.lists(field, min_size=5, max_size=6))))
    except ConfigError:
        return
    ScheduleDefinition(job_name="job", cron_schedule=schedule)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"---\n{text}---\n".encode(),
        lambda text: text.replace("mysql://", "mysql+pymysql://").encode(),
        lambda text: text.replace("mysql://", "mariadb://").encode(),
    ],
)
def test_ways_of_saving_give_the_same_config(load, sample, encode):
    assert load(encode(sample)) == load(sample)


def test_a_special_space_inside_a_sql_string_is_kept(load, sample):
    workflow = load(f"{sample}    row_filters: {{t: a = 'b\xa0c'}}").workflow("move")
    assert workflow.row_filters.all("t") == (Filter("a = 'b\xa0c'"),)


def test_anchors_and_merges(load, sample):
    templates = "x-rule: &rule {vindex: hash, column: id}\ndefaults: &ends {source: old, target: old}\n"
    text = sample.replace("{vindex: hash,", "{<<: *rule,").replace("source: old", "<<: [*ends]")
    assert load(templates + text) == load(sample)


def shards(load, names, sharding="{t: {vindex: hash, column: id}}"):
    lines = "".join(f"      {name}: mysql://app@db/s{i}\n" for i, name in enumerate(names.split()))
    return load(f"keyspaces:\n  k:\n    sharding: {sharding}\n    shards:\n{lines}").keyspaces["k"]


@pytest.mark.parametrize(
    ("written", "names", "ranges"),
    [("A0- -08 08-A000", "-08 08-a000 a0-", "-08 08-a0 a0-"), ("0", "0", "-"), ("-00", "-00", "-"), ("eu", "eu", "-")],
)
def test_shard_names_keep_their_spelling(load, written, names, ranges):
    keyspace = shards(load, written)
    assert [shard.name for shard in keyspace.shards] == names.split()
    assert [str(shard.keyrange) for shard in keyspace.shards] == ranges.split()
    assert keyspace.shard(ranges.split()[0]) is keyspace.shards[0]


@pytest.mark.parametrize(("names", "sharding"), [("US eu", ""), ("-A0 00-10", ""), ("0 1", "{t: reference}")])
def test_hand_made_shards_have_no_ranges(load, names, sharding):
    assert [(shard.name, shard.keyrange) for shard in shards(load, names, sharding).shards] == [
        (name, None) for name in names.split()
    ]


def test_inline_rules(load, tmp_path):
    (tmp_path / "regions.json").write_text('{"Peru": 1}')
    rules = shards(
        load,
        "-80 80-",
        "{on: reference, a: {vindex: multicol, columns: [x, y], params: {column_bytes: [1, 7]}},"
        " b: {vindex: region_json, columns: [id, c], params: {region_bytes: 1, region_map: regions.json}},"
        " c: {vindex: unicode_loose_md5, column: name}, d: {vindex: null, column: id}}",
    ).sharding
    assert rules.rule_for("on") == Reference()
    assert rules.rule_for("a").identity == 'multicol[hash:1,hash:7]("x","y")'
    assert [str(rules.rule_for(table)) for table in "bde"] == ["region_json(id, c)", "null(id)", "None"]
    with pytest.raises(TableError, match="unicode_loose_md5"):
        rules.rule_for("c")


def test_replicas_and_lakes(load, tmp_path):
    keyspaces = load("""
        keyspaces:
          a: {url: {primary: "mysql://app@db/a", replica: "mysql://app@copy/a"}}
          b: {lake: ./lake}
          c: {lake: "s3://bucket/prefix"}
    """).keyspaces
    assert keyspaces["a"].shard("-").reader.host == "copy"
    assert (keyspaces["b"].kind, keyspaces["b"].lake) == ("lake", f"{tmp_path}/lake")
    assert (keyspaces["c"].lake, keyspaces["c"].shard("-").primary) == ("s3://bucket/prefix", None)


def test_dotenv_fills_in_what_the_environment_lacks(load, tmp_path, monkeypatch):
    (tmp_path / ".env").write_bytes("SF_USER=file\r\nexport SF_PASSWORD='a${b} #c'\r\n".encode("utf-8-sig"))
    monkeypatch.setenv("SF_USER", "shell")
    config = load("keyspaces: {k: {url: 'mysql://${SF_USER}:${SF_PASSWORD}@${SF_HOST:-db}/$${x}'}}")
    endpoint = config.keyspaces["k"].shards[0].primary
    assert (str(endpoint), endpoint.password) == ("mysql://shell@db:3306/${x}", "a${b} #c")
    assert "SF_PASSWORD" not in os.environ


def test_finding_the_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SHARDFERRY_CONFIG", raising=False)
    assert find_config() is None
    with pytest.raises(ConfigError, match="shardferry demo"):
        load_config()
    for name in ("shardferry.yaml", "a.yaml", "b.yaml"):
        (tmp_path / name).touch()
    assert find_config() == find_config(tmp_path) == tmp_path / "shardferry.yaml"
    monkeypatch.setenv("SHARDFERRY_CONFIG", "a.yaml")
    assert (find_config(), find_config("b.yaml")) == (tmp_path / "a.yaml", tmp_path / "b.yaml")
    monkeypatch.setenv("SHARDFERRY_CONFIG", "gone.yaml")
    for path in (None, "gone.yaml", "x" * 5000):
        with pytest.raises(ConfigError):
            find_config(path)


def examples(language):
    page = (Path(__file__).parents[2] / "docs/reference/config.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("example", examples("yaml"), ids=lambda example: "")
def test_the_reference_pages_examples_load(load, example, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(name, "value")
    for name, text in zip(["customer.json", "countries.json"], examples("json"), strict=True):
        (tmp_path / name).write_text(text)
    for keyspace in load(example).keyspaces.values():
        assert keyspace.sharding is None or keyspace.sharding.rule_for("customers")
