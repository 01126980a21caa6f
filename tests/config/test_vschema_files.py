import json

import pytest

from shardferry.errors import ConfigError, TableError
from shardferry.sharding import Reference

VSCHEMA = json.dumps(
    {
        "sharded": True,
        "vindexes": {
            "h": {"type": "hash"},
            "lookup": {"type": "consistent_lookup_unique", "params": {"table": "x"}, "owner": "orders"},
            "loose": {"type": "unicode_loose_xxhash"},
            "region": {"type": "region_json", "params": {"region_bytes": 1, "region_map": "regions.json"}},
        },
        "tables": {
            "orders": {"column_vindexes": [{"name": "lookup", "column": "id"}, {"name": "h", "columns": ["`c`"]}]},
            "a.*": {"type": "reference"},
            "settings": {"pinned": "C0"},
            "ids": {"type": "sequence"},
            "people": {"column_vindexes": [{"name": "region", "columns": ["id", "country"]}]},
            "only_lookup": {"column_vindexes": [{"name": "lookup", "column": "id"}]},
            "names": {"column_vindexes": [{"name": "loose", "column": "name"}]},
            "typo": {"column_vindexes": [{"name": "regoin", "column": "id"}]},
            "bare": {},
        },
    },
    indent=1,
)


@pytest.fixture
def sharding(load, tmp_path):
    (tmp_path / "vitess").mkdir()
    (tmp_path / "vitess/regions.json").write_text('{"Peru": 1}')

    def sharding(text=VSCHEMA, encoding="utf-8", entry="vitess/v.json"):
        (tmp_path / "vitess/v.json").write_bytes(text.encode(encoding))
        return load(f"keyspaces: {{k: {{url: 'mysql://app@db/k', vschema: {entry}}}}}").keyspaces["k"].sharding

    return sharding


def test_rules(sharding):
    rules = sharding()
    assert str(rules.rule_for("orders")) == "hash(c)"
    assert str(rules.rule_for("settings")) == "pinned[c0]"
    assert rules.rule_for("a.*") == Reference()
    assert rules.rule_for("a.b") is rules.rule_for("ids") is None


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("only_lookup", "only lookup vindexes"),
        ("names", "unicode_loose_xxhash"),
        ("typo", "Did you mean 'region'"),
        ("bare", "no column_vindexes"),
    ],
)
def test_a_refused_table_is_named_with_its_line(sharding, table, message):
    with pytest.raises(TableError, match=rf"table {table}: .*v.json:\d+: .*{message}"):
        sharding().rule_for(table)


def test_a_region_map_is_relative_to_the_file_that_names_it(sharding, tmp_path):
    (tmp_path / "regions.json").write_text('{"Peru": 2}')
    assert sharding().rule_for("people").vindex.prefixes == (("Peru", b"\1"),)
    overridden = sharding(entry="{file: vitess/v.json, region_map: regions.json}")
    assert overridden.rule_for("people").vindex.prefixes == (("Peru", b"\2"),)


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n ", "\n\t", "utf-16"),
        ("column_vindexes", "columnVindexes", "utf-8"),
        ('"sequence"\n', '"sequence", // why\n', "utf-8"),
        ('"sequence"\n', '"sequence", /* } */\n', "utf-32-be"),
        ('"hash"', '"HASH "', "utf-8"),
        ('"C0"', '/* hex */ "c0"', "utf-8"),
    ],
)
def test_ways_of_saving_give_the_same_rules(sharding, old, new, encoding):
    assert sharding(VSCHEMA.replace(old, new), encoding) == sharding()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"tables": {},\n"tables": {}}', "v.json:3: duplicate key 'tables'"),
        ('{"tables": {"t": {\n"colum_vindexes": []}}}', "v.json:2: .*Did you mean 'column_vindexes'"),
        ('{"tables": {"t": {"columnVindexes": [\n{"column": "c"}]}}}', "v.json:2: 'name' is missing"),
        ('{"sharded": true\n"tables": {}}', "v.json:2: .*Expecting ',' delimiter"),
        ('{"tables": "C:\\x"}', "bad escape"),
        ("{\n/* open\n}", "v.json:2: this is not valid JSON"),
        ("{} {}", "Extra data"),
        ("", "Expecting value"),
        ("[]", "must be a mapping"),
        ("[" * 100 + "]" * 100, "nested"),
        ("[" * 100_000, "nested"),
        ('{"tables": {\n"\\ud800": {}}}', "v.json:2: .*bad escape"),
        ('/* "a": [\n*/ {"draft": [1e3, -2, "//,]", {},], // "b"\n"tabels": {}}', "v.json:3: unknown key 'tabels'"),
    ],
)
def test_malformed_files(sharding, text, message):
    with pytest.raises(ConfigError, match=message):
        sharding(text)
