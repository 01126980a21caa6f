"""A URL chooses its kind, and what a kind cannot do is refused when the config loads."""

import itertools

import pytest
import yaml

from shardferry.config import load_config
from shardferry.errors import ConfigError
from shardferry.patterns import QUALIFIED, PatternMap, TablePattern, qualified

ENDS = {
    "mysql": "mysql://app:hunter2@db/{}",
    "postgresql": "postgresql://app:hunter2@db/{}",
    "mongodb": "mongodb://app:hunter2@db/{}",
    "sqlite": "sqlite:///{}.db",
    "mssql": "mssql+pyodbc://app:hunter2@db/{}",
    "lake": None,
}
PAIRS = {("mysql", "mysql"), ("sqlite", "sqlite"), *((kind, "lake") for kind in ENDS if kind != "lake")}


def workflow(tmp_path, source, target="lake", **keys):
    def keyspace(kind, name):
        url = ENDS.get(kind, kind)
        return {"url": url.format(name)} if url else {"lake": name}

    keyspaces = {"a": keyspace(source, "a"), "b": keyspace(target, "b")}
    config = {"keyspaces": keyspaces, "workflows": {"To-Lake": {"source": "a", "target": "b", **keys}}}
    (tmp_path / "shardferry.yaml").write_text(yaml.safe_dump(config))
    return load_config(tmp_path / "shardferry.yaml").workflow("To-Lake")


@pytest.mark.parametrize(("source", "target"), list(itertools.product(ENDS, ENDS)))
def test_only_supported_pairs_load(tmp_path, source, target):
    if (source, target) in PAIRS:
        assert workflow(tmp_path, source, target, mode="snapshot").target.kind == target
        return
    with pytest.raises(ConfigError, match=r"cannot be copied into|can only be a target") as refusal:
        workflow(tmp_path, source, target, mode="snapshot")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "keys", "words"),
    [
        ("sqlite", {}, "cannot be streamed"),
        ("mssql", {"mode": "stream"}, "cannot be streamed"),
        ("mongodb", {"row_filters": {"t": "n > 1"}}, "no `mongo`"),
        ("postgresql", {"initial_snapshot_filters": {"t": {"mongo": "{}"}}}, "no `sql`"),
        ("mongodb", {"computed_columns": {"t": {"a": "1"}}}, "computes no columns"),
        ("sqlite", {"mode": "snapshot", "computed_columns": {"t": {"a": "1"}}}, "computes no columns"),
        ("mssql", {"mode": "snapshot", "computed_columns": {"t": {"a": "1"}}}, "computes no columns"),
        ("mysql", {"publication": "p"}, "has no publications"),
        ("postgresql", {"publication": "é" * 32}, "cannot name a publication"),
        ("postgresql", {"mode": "snapshot", "max_lag_seconds": 5}, "has no lag"),
        ("postgresql", {"max_lag_seconds": 0}, "max_lag_seconds"),
        ("postgresql://app:hunter2@one,two/a", {}, "one host"),
        ("postgresql://app:hunter2@db/a?sslmod=require", {}, "sslmode"),
        ("postgresql://app:hunter2@db", {}, "one database"),
        ("postgersql://app:hunter2@db/a", {}, "postgresql"),
    ],
)
def test_what_a_kind_cannot_do(tmp_path, source, keys, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        workflow(tmp_path, source, **keys)
    assert "hunter2" not in str(refusal.value)


def test_postgresql_defaults(tmp_path):
    found = workflow(tmp_path, "postgres://app:a%40b@[::1]/shop?sslmode=verify-full&sslrootcert=ca.pem")
    assert (found.publication, found.on_gap) == ("shardferry_to_lake", "recopy")
    end = found.source.shards[0].reader
    assert (end.host, end.port, end.password, end.database) == ("::1", 5432, "a@b", "shop")
    assert end.options == {"sslmode": "verify-full", "sslrootcert": str(tmp_path / "ca.pem")}
    assert workflow(tmp_path, "postgresql:///shop?host=/run/pg", mode="snapshot").publication is None


def test_a_qualified_name_is_the_pattern_of_that_table_alone():
    parts = ("a", "a.a", '"a"', "`a`", "*", "%", " a", "a ", "a,a", "A", "a\na")
    names = [qualified(schema, name) for schema in parts for name in parts]
    for name in names:
        pattern = TablePattern.parse(name)
        assert [other for other in names if pattern.matches(other, QUALIFIED)] == [name]


def test_a_pattern_without_a_schema_matches_in_any():
    entries = {"orders": 1, "sales.orders": 2, "sales.*": 3, "*": 4, "s*.ord*": 5}
    patterns = PatternMap(tuple((TablePattern.parse(text), value) for text, value in entries.items()))
    assert patterns.all("public.orders", QUALIFIED) == (1, 4)
    assert patterns.all("sales.orders", QUALIFIED) == (1, 2, 3, 4, 5)
    assert [patterns.best(name, QUALIFIED) for name in ("sales.orders", "hr.orders", "sales.x")] == [2, 1, 3]
