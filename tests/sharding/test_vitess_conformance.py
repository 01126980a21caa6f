"""Vitess's own vectors and example VSchemas."""

import json

import pyarrow as pa
import pytest

from shardferry.config.rules import read_regions
from shardferry.config.vschema import read_vschema
from shardferry.errors import ConfigError, TableError
from shardferry.sharding import VINDEX_PARAMS, KeyRange, Sharded, build_vindex, even_ranges

parse = KeyRange.parse


@pytest.fixture(scope="module")
def groups(conformance):
    return json.loads((conformance / "vitess_vectors.json").read_text())["groups"]


def cases(groups, op):
    found = [case for group in groups if group["op"] == op for case in group["cases"]]
    assert found
    return found


@pytest.mark.parametrize(
    ("op", "outcome"),
    [
        ("keyrange_syntax_valid", lambda case: KeyRange.is_name(case["name"])),
        ("shard_name_valid", lambda case: KeyRange.is_name(case["name"])),
        ("id_normalize", lambda case: KeyRange(bytes.fromhex(case["id"])).start.hex()),
        ("contains_id", lambda case: parse(case["range"]).contains(bytes.fromhex(case["id"]))),
        ("contains_id", lambda case: parse(case["range"]).mask(pa.array([bytes.fromhex(case["id"])]))[0].as_py()),
        ("intersect", lambda case: parse(case["a"]).intersects(parse(case["b"]))),
        ("contains_range", lambda case: parse(case["a"]).covers(parse(case["b"]))),
        ("equal", lambda case: parse(case["a"]) == parse(case["b"])),
        ("compare", lambda case: (parse(case["a"]) > parse(case["b"])) - (parse(case["a"]) < parse(case["b"]))),
        ("nth_of_even_shards", lambda case: str(even_ranges(case["shards"])[case["index"]])),
    ],
)
def test_keyrange_vectors(groups, op, outcome):
    for case in cases(groups, op):
        assert outcome(case) == case["want"], case


def test_ids_compare_as_bounds(groups):
    for case in cases(groups, "id_compare"):
        assert KeyRange(bytes.fromhex(case["b"])).contains(bytes.fromhex(case["a"])) == (case["want"] >= 0), case


def test_even_shards(groups):
    for case in cases(groups, "generate_shard_ranges"):
        if case["hex_digits"]:
            continue
        if case["want"] is None:
            with pytest.raises(ConfigError):
                even_ranges(case["shards"])
        else:
            assert [str(keyrange) for keyrange in even_ranges(case["shards"])] == case["want"]


@pytest.mark.parametrize("kind", VINDEX_PARAMS)
def test_vindex_vectors(groups, kind):
    chosen = [group for group in groups if group.get("vindex") == kind]
    assert chosen
    for group in chosen:
        for case in group["cases"]:
            inputs = case["inputs"]
            vindex = build_vindex(kind, group["params"], columns=len(inputs), regions=group.get("region_map"))
            [id] = Sharded(vindex, ("c",) * len(inputs)).keyspace_ids(
                [pa.array([value["value"]], pa.large_binary()) for value in inputs],
                signed=[value["type"].startswith("INT") for value in inputs],
                rows=1,
            )
            assert id.as_py() == (bytes.fromhex(case["want"]) if case["want"] else None), case


@pytest.mark.parametrize(
    ("file", "table", "rule"),
    [
        ("demo_customer", "customer", "hash(customer_id)"),
        ("demo_customer", "corder", "hash(customer_id)"),
        ("demo_customer", "corder_event", "binary(keyspace_id)"),
        ("demo_product", "product", "None"),
        ("demo_product", "customer_seq", "None"),
        ("local_commerce_initial", "corder", "None"),
        ("local_customer_sharded", "corder", "xxhash(customer_id)"),
        ("multicol_main", "customer", "multicol(country_id, id)"),
    ],
)
def test_example_vschemas(conformance, file, table, rule):
    assert str(read_vschema(conformance / "vschemas" / f"{file}.json").rule_for(table)) == rule


def test_unicode_vindex_is_refused_by_name(conformance):
    with pytest.raises(TableError, match=r"oname_keyspace_idx.*unicode_loose_md5"):
        read_vschema(conformance / "vschemas/demo_customer.json").rule_for("oname_keyspace_idx")


def test_region_example_needs_its_map(conformance):
    file = conformance / "vschemas/region_main_sharded.json"
    with pytest.raises(TableError, match="region_map"):
        read_vschema(file).rule_for("customer")
    rule = read_vschema(file, read_regions(conformance / "vschemas/countries.json")).rule_for("customer")
    columns = [pa.array([value], pa.large_binary()) for value in ("5", "France")]
    assert rule.keyspace_ids(columns, signed=[True, False], rows=1)[0].as_py().hex() == "4070bb023c810ca87a"
