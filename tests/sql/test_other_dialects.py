"""The path that any SQLAlchemy URL takes: against PostgreSQL under another name, and compiled for SQL Server."""

import datetime
import re
import sys
from contextlib import closing, nullcontext
from decimal import Decimal

import psycopg2
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, registry

from shardferry.connectors.sqlalchemy.filters import bracketed
from shardferry.connectors.sqlalchemy.reading import Reader, own_fields
from shardferry.connectors.sqlalchemy.reflection import statements_for
from shardferry.model.schema import rows_of
from support.ferry import Ferry
from support.verifying import found, run_verify

registry.register("anysql", "sqlalchemy.dialects.postgresql.psycopg2", "PGDialect_psycopg2")

UUID = "00000000-0000-4000-8000-00000000000"
MOMENT = datetime.datetime(2026, 1, 31, 23, 59, 59, 999999)
# By type: two values as they are written, and as they should arrive.
TYPES = {
    "bigint": {"-9223372036854775808": -(2**63), "5": 5},
    "boolean": {"false": False, "true": True},
    "numeric(30,10)": {"1e-10": Decimal("1e-10"), "12345678901234567890": Decimal(12345678901234567890)},
    "numeric": {"1e-50": f"0.{'0' * 49}1", "1.10": "1.10"},
    "text": {"": "", "ñ %s": "ñ %s"},
    "bytea": {r"\x00": b"\0", r"\xff": b"\xff"},
    "date": {"0001-01-01": datetime.date.min, "2026-01-31": MOMENT.date()},
    "timestamp": {"0001-01-01": datetime.datetime.min, str(MOMENT): MOMENT},
    "timestamptz": {
        "2026-02-01 01:59:59.999999+02": MOMENT.replace(tzinfo=datetime.UTC),
        "2030-01-01Z": datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC),
    },
    "uuid": {f"{UUID}1": f"{UUID}1", f"{UUID}2": f"{UUID}2"},
    "interval": {"1 mon": "1 mon", "2 mon": "2 mons"},
    "jsonb": {"0.10000000000000000001": "0.10000000000000000001", "[]": "[]"},
    "double precision": {"0.30000000000000004": 0.1 + 0.2, "1e300": 1e300},
}


@pytest.fixture
def other(postgres_url, tmp_path):
    with closing(psycopg2.connect(postgres_url)) as connection:
        connection.autocommit = True
        c = Ferry(tmp_path, {"-": postgres_url.replace("postgresql", "anysql", 1)}, mode="snapshot")
        c.run, c.workflow["spans"] = connection.cursor().execute, [{"chunk_bytes": 1}]
        yield c


@pytest.mark.soak
def test_reflected_types_arrive_unchanged_as_columns_and_as_keys(other):
    for index, (kind, values) in enumerate(TYPES.items()):
        other.run(f"CREATE TABLE t{index} (id {kind} PRIMARY KEY, v {kind}, empty {kind})")
        for value in values:
            other.run(f"INSERT INTO t{index} VALUES (%s, %s)", (value, value))
    other.sync()
    for index, values in enumerate(TYPES.values()):
        rows = other.read(f"t{index}")
        assert sorted(rows["id"].to_pylist()) == sorted(rows["v"].to_pylist()) == sorted(values.values())
    run_verify(other, passes=True)


def test_a_unique_key_filters_and_repairs_on_a_reflected_table(other):
    other.run(
        'CREATE TABLE t (a int NOT NULL, "B" text NOT NULL, note text, UNIQUE (a, "B")); CREATE VIEW v AS SELECT 1'
    )
    other.run("CREATE UNIQUE INDEX partial ON t (a) WHERE a < 0")
    other.run("INSERT INTO t SELECT n / 3, n % 3, n || '%' FROM generate_series(0, 8) n")
    other.workflow |= {"row_filters": {"t": "note NOT LIKE '4%'"}, "initial_snapshot_filters": {"t": "a::int < 2"}}
    other.sync()
    assert sorted(other.read("t")["note"].to_pylist()) == ["0%", "1%", "2%", "3%", "5%"]
    other.run("UPDATE t SET note = 'new' WHERE note = '1%'; DELETE FROM t WHERE note = '2%'")
    assert found(run_verify(other, repair=True, passes=True)) == [("changed", "0", "1", "note"), ("extra", "0", "2")]
    other.run("CREATE TABLE odd (id int PRIMARY KEY, v numeric(5, 2)); INSERT INTO odd VALUES (7, 'NaN')")
    assert "the row with id=7 has 'NaN' in column v" in other.try_sync()["odd"]


@pytest.mark.soak
def test_a_refused_login_shows_no_password(other, cli):
    shards = other.config["keyspaces"]["old"]["shards"]
    # The server repeats the name that it does not know.
    shards["-"] = shards["-"].replace("postgres@", "postgres:hunter2@") + "?options=-c%20hunter2%3D1"
    result = cli(other, "check")
    assert result.code == 1 and '"***"' in result.out + result.err and "hunter2" not in result.out + result.err


class Compiler:
    """Stands where a SQL Server would, and answers only the question of where a page ends."""

    def __init__(self, end):
        self.end, self.compiled = end, []
        self.dialect = mssql.pyodbc.dialect(deprecate_large_types=True)

    def transaction(self):
        return nullcontext()

    def batches(self, statement):
        self.compiled.append(statement.compile(dialect=self.dialect, compile_kwargs={"render_postcompile": True}))
        yield from ()

    def rows(self, statement):
        return [*self.batches(statement), self.end]

    def texts(self):
        return [re.sub(r":\w+|\?", "?", " ".join(str(each).split())) for each in self.compiled]


@pytest.mark.parametrize("is_2012_or_later", [True, False])
def test_the_statements_compile_for_sql_server(is_2012_or_later):
    columns = [sa.Column("id", mssql.BIGINT, primary_key=True), sa.Column("at", mssql.DATETIME, primary_key=True)]
    columns += [sa.Column("a]b", mssql.MONEY), sa.Column("fine", mssql.DATETIME2), sa.Column("on", mssql.BIT)]
    statements = statements_for(sa.Table("order", sa.MetaData(), *columns))
    table, server = statements.table, Compiler((7, MOMENT))
    server.dialect._supports_offset_fetch = is_2012_or_later
    assert [column.type for column in table.columns] == ["bigint", "datetime", "decimal(19,4)", "other", "boolean"]
    reader = Reader(server, statements, own_fields(statements, table.columns), [bracketed("[on] = 1")])
    cursor = reader.page(None, None, 100).cursor
    server.end = (8, MOMENT)
    reader.page(cursor, None, 100)
    end, page = server.texts()[2:]
    after = "[order].id >= ? AND ([order].id > ? OR [order].at > CAST(? AS DATETIME))"
    up_to = "[order].id <= ? AND ([order].id < ? OR [order].at <= CAST(? AS DATETIME))"
    assert (
        "OFFSET ? ROWS FETCH FIRST ? ROWS ONLY" if is_2012_or_later else "ROW_NUMBER() OVER (ORDER BY"
    ) in end.replace("99", "?").replace(" 1 ", " ? ")
    assert re.sub(r" AS \[?_shardferry_\d\]?|[()]", "", page) == re.sub(
        r"[()]",
        "",
        "SELECT [order].id, [order].at, [order].[a]]b], CAST([order].fine AS NVARCHAR(max)), [order].[on] FROM [order]"
        f" WHERE {after} AND {up_to} AND ([on] = 1 ) ORDER BY [order].id, [order].at",
    )
    reader.lookup(rows_of(table.key, [(b"%d" % id, b"2026-01-31 00:00:00") for id in range(3000)]))
    assert sum(len(each.params) for each in server.compiled[4:]) == 6000
    assert all(len(each.params) < 2100 for each in server.compiled)
    assert not any(re.search(r"\bLIMIT\b|\) (IN|[<>=]+) \(", text) for text in server.texts())


def test_a_missing_driver_is_named(tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyodbc", None)
    result = cli(Ferry(tmp_path, {"-": "mssql+pyodbc://app:hunter2@127.0.0.1/erp?driver=x"}, mode="snapshot"), "run")
    assert result.code == 2 and "needs a driver" in result.err and "pyodbc" in result.err
    assert "hunter2" not in result.out + result.err


def test_a_value_that_the_driver_cannot_read_blocks_its_table_alone(postgres_url, other):
    with closing(psycopg2.connect(postgres_url)) as connection, connection:
        for name, day in {"ancient": "0044-03-15 BC", "later": "2026-01-31", "_shardferry_x": "2026-01-31"}.items():
            connection.cursor().execute(f"CREATE TABLE {name} (id int PRIMARY KEY, day date)")
            connection.cursor().execute(f"INSERT INTO {name} VALUES (1, '{day}')")
    blocked = other.try_sync()
    assert [*blocked] == ["ancient"] and "cannot read one of its values" in blocked["ancient"]
    assert other.read("later")["day"].to_pylist() == [MOMENT.date()]


def test_a_key_that_the_driver_rounds_down_blocks_its_table(postgres_url, other):
    with closing(psycopg2.connect(postgres_url)) as connection, connection:
        connection.cursor().execute("CREATE TABLE t (day date PRIMARY KEY); INSERT INTO t VALUES ('infinity')")
    other.workflow["spans"] = [{"chunk_bytes": 1}]
    assert "does not come through the driver unchanged" in other.try_sync()["t"]
