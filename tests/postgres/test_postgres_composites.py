"""ALTER TYPE changes how stored values read, without writing a row."""

import pytest

from shardferry.connectors.postgres import catalog

TYPES = """
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE pair AS (a int, b mood);
CREATE DOMAIN pairs AS pair[];
CREATE TYPE nest AS (inside pairs, n int);
CREATE TYPE moods AS RANGE (subtype = mood, multirange_type_name = many_moods);
CREATE TABLE shape (a int, b int)
"""
PAIR = "ROW(1, 'sad')::pair"
VALUES = {
    "plain": PAIR,
    "listed": f"ARRAY[{PAIR}]",
    "domained": f"ARRAY[{PAIR}]::pairs",
    "nested": f"ROW(ARRAY[{PAIR}], 2)::nest",
    "ranged": "many_moods(moods('sad', 'glad'))",
    "shaped": "ROW(1, 2)::shape",
}
WITH_PAIR = {"plain", "listed", "domained", "nested"}


def begin(c, tables):
    c.run(TYPES)
    for table in tables:
        c.run(
            f"CREATE TABLE {table} AS SELECT 1 AS id, {VALUES[table]} AS v", f"ALTER TABLE {table} ADD PRIMARY KEY (id)"
        )
    c.publish(f"TABLE {', '.join(tables)}")
    c.sync()


def copied_again(c, tables, statement):
    before = {table: c.copies(f"public.{table}") for table in tables}
    c.run(statement)
    c.sync()
    for table in tables:
        as_text = "text[]" if table in ("listed", "domained") else "text"
        copied = [(row["id"], row["v"]) for row in c.read(f"public.{table}").to_pylist()]
        assert copied == c.run(f"SELECT id, v::{as_text} FROM {table}")
    return {table for table in tables if c.copies(f"public.{table}") != before[table]}


@pytest.mark.soak
def test_only_the_tables_whose_values_change_are_copied_again(c):
    begin(c, VALUES)
    for statement, expected in [
        ("ALTER TYPE pair ADD ATTRIBUTE c int", WITH_PAIR),
        ("ALTER TYPE pair RENAME ATTRIBUTE a TO z; ALTER TYPE mood ADD VALUE 'mad'", set()),
        ("ALTER TYPE pair DROP ATTRIBUTE z, ADD ATTRIBUTE z int", WITH_PAIR),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", {*WITH_PAIR, "ranged"}),
        ("ALTER TABLE shape DROP COLUMN a", {"shaped"}),
    ]:
        assert copied_again(c, VALUES, statement) == expected, statement


@pytest.mark.slow
def test_a_table_that_was_recorded_without_its_composite_types_is_kept_and_then_watched(c, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(catalog, "nested_meanings", lambda *_: {})
        begin(c, ["nested"])
    c.workflow["on_ddl"] = "stop"
    assert not copied_again(c, ["nested"], "UPDATE nested SET id = 2")
    assert copied_again(c, ["nested"], "ALTER TYPE pair ADD ATTRIBUTE c int")
