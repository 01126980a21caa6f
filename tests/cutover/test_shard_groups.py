"""Which shards change sides together. These need no server."""

import pytest
import yaml

from shardferry.config import load_config
from shardferry.cutover.shard_groups import plan_handover, separate_groups
from shardferry.errors import ConfigError
from shardferry.model.schema import Column, ForeignKey, UniqueIndex
from shardferry.planning.catalog import build_catalog
from shardferry.sharding import KeyRange
from shardferry.state import TableFacts
from shardferry.state.cutovers import Cutover
from support.buckets import Layout, counted, hashed, listed

COLUMNS = Column("id", "bigint", nullable=False), Column("owner", "bigint")
TABLES = {
    "items": TableFacts("items", COLUMNS, unique_indexes=(UniqueIndex(None, ("id",)),)),
    "parts": TableFacts("parts", COLUMNS, foreign_keys=(ForeignKey("k", ("owner",), "items", ("id",)),)),
}


@pytest.fixture
def catalog(tmp_path):
    def build(old, new, on_source=None, on_target=None, tables=TABLES):
        """`on_source` and `on_target` are the rules of `parts`."""
        keyspaces = {}
        for name, layout, rule in (("old", old, on_source), ("new", new, on_target)):
            urls = {shard: f"mysql://app@127.0.0.1/{name}{i}" for i, shard in enumerate(layout.owns)}
            keyspaces[name] = layout.keyspace(urls, {"*": layout.rule("id"), **({"parts": rule} if rule else {})})
        config = {"keyspaces": keyspaces, "workflows": {"move": {"source": "old", "target": "new"}}}
        (tmp_path / "shardferry.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        built = build_catalog(load_config(tmp_path / "shardferry.yaml").workflow("move"), tables, {}, {})
        assert built.planned.keys() == tables.keys()
        return built

    return build


def groups(catalog):
    return [f"{' '.join(group.sources)} > {' '.join(group.targets)}" for group in separate_groups(catalog)]


def taken(catalog, *shards, keyrange=None):
    found = plan_handover(catalog, Cutover(), "switch", keyrange and KeyRange.parse(keyrange), shards or None)
    return f"{' '.join(found.sources)} > {' '.join(found.targets)}"


@pytest.mark.parametrize("rule", [None, "reference", {"parent": "items"}])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (counted("mod", 2), counted("mod", 4), ["db0 > db0 db2", "db1 > db1 db3"]),
        (counted("crc32", 4), counted("crc32", 2), ["db0 db2 > db0", "db1 db3 > db1"]),
        (counted("mod", 4), counted("mod", 6), ["db0 db2 > db0 db2 db4", "db1 db3 > db1 db3 db5"]),
        (counted("mod", 2), counted("mod", 3), ["db0 db1 > db0 db1 db2"]),
        (listed("..9", "*"), listed("*", "..4", "5..9"), ["db0 > db1 db2", "db1 > db0"]),
        (counted("mod", 2), hashed(2), ["db0 db1 > -80 80-"]),
        (hashed(2), hashed(4), ["-80 > -40 40-80", "80- > 80-c0 c0-"]),
    ],
)
def test_groups_are_the_shards_that_streams_join(catalog, old, new, rule, expected):
    assert groups(catalog(old, new, rule, rule)) == expected


def test_a_group_is_named_whole_on_either_side(catalog):
    six = catalog(counted("mod", 4), counted("mod", 6))
    assert taken(six, "db3", "db1") == taken(six, "db1", "db3", "db5") == "db1 db3 > db1 db3 db5"
    for names in (["db1"], ["db1", "db5"], ["db0", "db2", "db3"]):
        with pytest.raises(ConfigError, match=r"only change sides together.*--shard: db1, db3"):
            taken(six, *names)
    ranged = catalog(hashed(2), hashed(4))
    assert taken(ranged, "80-") == taken(ranged, "80-C0", "c0-") == "80- > 80-c0 c0-"
    with pytest.raises(ConfigError, match="--shard: 80-"):
        taken(ranged, "c0-")


def test_requests_that_name_no_group(catalog):
    four = catalog(counted("mod", 2), counted("mod", 4))
    with pytest.raises(ConfigError, match="neither old nor new has a shard '-80'"):
        taken(four, "-80")
    with pytest.raises(ConfigError, match=r"own buckets.*--shard"):
        taken(four, keyrange="-80")
    with pytest.raises(ConfigError, match="cannot be given together"):
        taken(four, "db0", keyrange="-80")
    with pytest.raises(ConfigError, match="no shard is named"):
        plan_handover(four, Cutover(), "switch", shards=[])


def test_the_table_that_joins_all_shards_is_named(catalog):
    old, new = counted("mod", 2), counted("mod", 4)
    for on_source, on_target, reason in (
        (None, new.rule("owner"), "nothing is pruned"),
        ("reference", None, "in reverse replication"),
        # The foreign key prunes the forward streams, and the source's rule would scatter the target's new rows.
        (old.rule("id"), {"parent": "items"}, "in reverse replication"),
        ({"parent": "items"}, {"parent": "items", "null_shard": "db3"}, "null_shard"),
    ):
        joined = catalog(old, new, on_source, on_target)
        with pytest.raises(ConfigError, match=f"parts.*join all the shards.*{reason}"):
            taken(joined, "db0")
        assert taken(joined, "db0", "db1") == "db0 db1 > db0 db1 db2 db3"


def test_a_keyrange_may_not_part_the_shards_that_nulls_join(catalog):
    four = hashed(4)
    made = catalog(four, four, four.rule("owner", null_shard="-40"), four.rule("owner", null_shard="c0-"))
    assert groups(made) == ["-40 c0- > -40 c0-", "40-80 > 40-80", "80-c0 > 80-c0"]
    assert taken(made, keyrange="40-c0") == "40-80 80-c0 > 40-80 80-c0"
    with pytest.raises(ConfigError, match=r"parts.*shard -40 and target shard c0-.*NULL.*--shard: -40, c0-"):
        taken(made, keyrange="-80")


def test_without_tables_only_keyranges_tell_the_groups(catalog):
    assert groups(catalog(hashed(2), hashed(2), tables={})) == ["-80 > -80", "80- > 80-"]
    named = Layout("mod", {"a": [0], "b": [1]}, {"count": 2})
    assert groups(catalog(named, named, tables={})) == ["a b > a b"]
