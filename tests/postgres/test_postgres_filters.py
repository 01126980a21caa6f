"""Filters are one expression in PostgreSQL's own syntax."""

from contextlib import closing

import pytest

from shardferry.connectors.postgres.filters import bracketed
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import Selection
from shardferry.errors import TableError


@pytest.mark.parametrize(
    "condition",
    [
        "true); DROP TABLE items; --",
        "true) OR (true",
        "(true",
        "note = 'open",
        "note = E'\\'",
        "note = E'a'\n'\\'",
        "note = $x$ $$",
        "true /* /* */",
        "note = '\\'; SELECT ''",
        "true --\r; SELECT 1",
        "a$$; SELECT b$$",
        "-- nothing",
    ],
)
def test_anything_but_one_expression_is_refused(condition):
    with pytest.raises(TableError, match="its filter"):
        bracketed(condition)


@pytest.fixture
def source(c):
    c.items()
    c.publish()
    with c.move() as move, closing(open_source(move.workflow.source.shards[0], move.workflow)) as source:
        yield source


@pytest.mark.soak
def test_lasting_filters_depend_on_the_row_alone(c, source):
    c.run("CREATE FUNCTION fixed(int) RETURNS bool IMMUTABLE RETURN $1 > 0")
    c.run("CREATE FUNCTION peeks(int) RETURNS bool STABLE RETURN EXISTS (TABLE items)")
    for condition in (
        "note LIKE '%s%' OR n % 2 = 0 -- why; not (",
        "note <> $q$;)'$q$ /* a /* nested; */ one */ AND note <> E'\\';' AND note <> '\\'",
        "note <> 'today' AND items.n > 0 AND fixed(n)",
        "to_char(to_timestamp(n), 'YYYY') = '1970' AND age(to_timestamp(n), '2020-01-01') > '1 day'",
    ):
        source.try_filter("public.items", condition, lasting=True)
    for condition, why in {
        "to_timestamp(n) > now()": "time",
        "to_timestamp(n) > CURRENT_DATE": "time",
        "to_timestamp(n) > 'yesterday'": "time",
        "age(to_timestamp(n)) > '1 day'": "time",
        "random() < 0.5": "chance",
        "n IN (SELECT 1)": "another table",
        "note = current_setting('TimeZone')": "state",
        'public."peeks"(n)': "stored function",
    }.items():
        source.try_filter("public.items", condition, lasting=False)
        with pytest.raises(TableError, match=f"depends on [^(]*{why}"):
            source.try_filter("public.items", condition, lasting=True)
    with pytest.raises(TableError, match='column "nope" does not exist'):
        source.try_filter("public.items", "nope", lasting=False)


@pytest.mark.soak
def test_an_initial_filter_takes_the_copys_start_as_now(source):
    table = source.describe("public.items")
    for condition in (
        "to_timestamp(n) <= NOW ()",
        "to_timestamp(n) <= pg_catalog.clock_timestamp() AND note <> 'now()'",
        "to_timestamp(n) <= current_timestamp(3) AND current_date = '1970-01-01'",
        "n <= extract(epoch FROM localtimestamp) AND localtime < '00:01'",
    ):
        chunk = source.read_chunk(Selection(table, table.key_columns), None, 100, [condition], 3.5)
        assert [id for rows in chunk.rows for id in rows["id"].to_pylist()] == [b"1", b"2", b"3"], condition
