"""What `rename` means, and how its mistakes are reported, before any server is asked."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardferry.config import load_config
from shardferry.errors import ConfigError
from shardferry.model.renames import NewName, Renames
from shardferry.patterns import PatternMap, TablePattern

CONFIG = """keyspaces:
  shop: {url: "mysql://app@one/shop"}
  other: {url: "mysql://app@two/shop"}
  lake: {lake: lake}
  file: {url: "sqlite:///a.db"}
  copy: {url: "sqlite:///b.db"}
workflows:
  move:
    source: %s
    target: %s
    mode: snapshot
    %s
"""


def workflow(tmp_path, line, source="shop", target="other"):
    path = tmp_path / "shardferry.yaml"
    path.write_text(CONFIG % (source, target, line))
    return load_config(path).workflow("move")


def test_a_wildcard_or_several_entries_merge_and_the_most_specific_entry_holds(tmp_path):
    written = '{users: people, "orders_*": orders, orders_old: archive, orders_tmp: null, a: ab, b: "`ab`"}'
    rename = workflow(tmp_path, f"rename: {written}").rename
    tables = ["users", "orders_07", "orders", "orders_old", "orders_tmp", "a", "b", "items"]
    assert [tuple(rename.target_of(table)) for table in tables] == [
        ("people", None),
        ("orders", "orders_07"),
        ("orders", "orders"),
        ("archive", None),
        ("orders_tmp", None),
        ("ab", "a"),
        ("ab", "b"),
        ("items", None),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('rename: {"*": "raw_*"}', "has a wildcard"),
        ("rename: {users: crm.people}", "names a database"),
        (f"rename: {{users: {'x' * 65}}}", "cannot name a table"),
        ("rename: {users: a/b}", "cannot name a table"),
        ("rename: {users: _shardferry_progress}", "shardferry's own"),
        ('rename: {users: ""}', "'users' is not valid"),
        ("rename: {users: [a, b]}", "'users' must be text"),
        ("rename: {a: Orders, b: orders}", "differ only in case"),
        ('rename: {"orders_*": null}', "has no value"),
        ('computed_columns: {email: "MD5(email)"}', "is taken for a table"),
        ("lake_keep_deleted: true", "is no lake"),
        ("lake_synced_at: true", "is no lake"),
    ],
)
def test_a_mistake_has_its_file_line_and_cause(tmp_path, line, cause):
    with pytest.raises(ConfigError, match=rf"shardferry.yaml:12: .*{cause}"):
        workflow(tmp_path, line)


def test_a_lake_takes_a_dot_in_a_name_and_sqlite_takes_no_rename(tmp_path):
    rename = workflow(tmp_path, "rename: {users: crm.people}", target="lake").rename
    assert rename.target_of("users").name == "crm.people"
    with pytest.raises(ConfigError, match="whose tables keep their names"):
        workflow(tmp_path, "rename: {users: people}", "file", "copy")


@given(st.dictionaries(st.sampled_from("abcdef"), st.sampled_from("abcdefgh")))
def test_no_two_tables_share_a_name_on_either_side_of_a_cutover(written):
    renames = Renames(PatternMap(tuple((TablePattern.parse(old), NewName(new)) for old, new in written.items())))
    names = [*"abcdefghi"]
    assert sorted(map(renames.on_target, names)) == names
    assert [renames.on_source(renames.on_target(name)) for name in names] == names
    plain = {old: new for old, new in written.items() if [*written.values()].count(new) == 1}
    assert {old: renames.on_target(old) for old in plain} == plain


def test_a_follower_can_tell_that_rename_was_edited(tmp_path):
    people, again, persons = (
        workflow(tmp_path, f"rename: {{users: {name}}}") for name in ("people", "people", "persons")
    )
    assert people == again != persons
