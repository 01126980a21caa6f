"""Numbers and typed values inside JSON arrive as they are, and `verify` sees where they did not."""

import json
import struct
from random import Random

import pytest

from shardferry.connectors.mysql.json_values import DocumentBuilder, types_field
from shardferry.errors import TableError
from shardferry.local.programs import fetch
from shardferry.model.schema import Column, rows_of
from support import release
from support.cutovers import command, verified
from support.mariadb import find_mariadbd
from support.servers import MySQLServer
from support.verifying import assert_repairs, found, run_verify

soak = pytest.mark.soak
LONG = "12345678901234567890.10"
# A column's type, and a value for it. Each becomes a typed value inside a document.
TYPED = [
    *(("DECIMAL(22,2)", LONG), ("DECIMAL(5,2)", "-1.50"), ("DECIMAL(65)", "9" * 65), ("DECIMAL(40,30)", "1e-30")),
    *(("DOUBLE", text) for text in ("0.9999999999999999e0", "1.7976931348623157e308", "5e-324", "-1.1e-200")),
    *(("FLOAT", "1.1"), ("BIGINT", -(2**63)), ("BIGINT UNSIGNED", 2**64 - 1)),
    *(("DATE", f"'{day}'") for day in ("2024-02-29", "2024-00-00", "0000-00-00")),
    *(("DATETIME(3)", "'2024-02-29 01:02:03.5'"), ("TIMESTAMP(6) NULL", "'2024-02-29 01:02:03.000004'")),
    *(("TIME(1)", f"'{time}'") for time in ("-00:00:00.5", "31:00:00", "40:00:01", "-831:59:59")),
    *((kind, "X'ff00275c'") for kind in ("BINARY(5)", "VARBINARY(9)", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB")),
    *(("BLOB", "REPEAT(X'fe', 200)"), ("BLOB", "''"), ("BIT(12)", "5"), ("BIT(64)", 2**64 - 1)),
]
# Its keys and strings need escaping, and some only look like typed values.
NESTED = """JSON_OBJECT('', JSON_ARRAY(JSON_ARRAY(NULL, v), TRUE, JSON_OBJECT('x', v), '2024-02-29', JSON_ARRAY()),
    'q"''\\\\%s', CONCAT('é😀\\0\\n''\\\\', ' 1.50,'), 'like', 'base64:type15:/w==',
    'o', JSON_OBJECT('v', v, 'w', FALSE), 'v', v)"""


def fill(database, first=0):
    """Three documents for each typed value: the value alone, in an array, and at several depths."""
    database.run("SET sql_mode = ''")
    for number, (kind, value) in enumerate(TYPED):
        database.run(f"CREATE TEMPORARY TABLE one (v {kind})", f"INSERT INTO one VALUES ({value})")
        for offset, document in enumerate(("JSON_EXTRACT(JSON_ARRAY(v), '$[0]')", "JSON_ARRAY(v)", NESTED)):
            database.run(f"INSERT INTO t (id, j) SELECT {first + 3 * number + offset}, {document} FROM one")
        database.run("DROP TEMPORARY TABLE one")
    database.run(
        f"""INSERT INTO t (id, j) VALUES ({first - 1}, NULL), ({first - 2}, '{{"a": [1, 2.5, "2024-02-29"]}}')"""
    )


def documents(*databases):
    """Each row's text, and the types at the places where `fill` puts values."""
    paths = ("$", "$[0]", "$.v", "$.o.v", '$.""[0][1]', '$.""[2].x', '$.""[3]', "$.like", "$.a[2]")
    types = ", ".join(f"JSON_TYPE(j->'{path}')" for path in paths)
    return sorted(row for each in databases for row in each.run(f"SELECT id, CAST(j AS CHAR), {types} FROM t"))


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    with MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as server:
        yield server


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_typed_values_are_copied_and_caught_up(cluster, key):
    c = cluster(1, 2, spans=[{"chunk_bytes": 3000}])
    c.source.run(f"CREATE TABLE t (id INT {key}, j JSON, shown TEXT AS (j->>'$.v') STORED)")
    fill(c.source)
    c.sync()
    fill(c.source, 1000)
    c.sync()
    assert documents(*c.targets.values()) == documents(c.source)
    assert (1, f"[{LONG}]") in [row[:2] for row in documents(*c.targets.values())]
    c.assert_equal()
    run_verify(c, passes=True)


def test_an_account_with_grants_on_the_databases_alone(cluster):
    c = cluster(mode="snapshot")
    user = c.source.name
    grants = f"GRANT SELECT ON {c.source.name}.* TO {user}", f"GRANT ALL ON {c.target.name}.* TO {user}"
    c.source.run(f"CREATE USER {user}", *grants, "CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
    for keyspace in c.config["keyspaces"].values():
        keyspace["shards"]["-"] = keyspace["shards"]["-"].replace("root@", f"{user}@")
    fill(c.source)
    c.sync()
    assert documents(c.target) == documents(c.source)
    run_verify(c, passes=True)


def test_the_deepest_document_and_several_columns(cluster):
    c, deep = cluster(), "JSON_ARRAY(" * 99 + "1.50" + ")" * 99
    c.source.run(
        "CREATE TABLE t (id CHAR(2), part INT, v JSON, n JSON, PRIMARY KEY (id, part))",
        f"INSERT INTO t VALUES ('a', 1, {deep}, '[1]'), ('a', 2, NULL, JSON_ARRAY(CURDATE())), ('b', 1, '2', '3')",
    )
    c.sync()
    c.assert_equal()
    assert c.target.value("SELECT JSON_TYPE(n->'$[0]') FROM t WHERE part = 2") == "DATE"
    run_verify(c, passes=True)


def random_number(random):
    digits = "".join(random.choices("0123456789", k=random.randint(1, 22)))
    point = random.randint(0, len(digits))
    decimal = f"{random.choice(['', '-'])}{digits[:point] or 0}.{digits[point:]}"
    [double] = struct.unpack("d", struct.pack("Q", random.getrandbits(62)))
    return random.choice([decimal, f"{decimal}e0", f"{double:.17e}", f"{random.random():.17e}"])


def test_random_numbers_keep_every_digit(cluster):
    c, random = cluster(), Random(1)
    rows = ", ".join(f"({i}, JSON_ARRAY({random_number(random)}))" for i in range(4000))
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, j JSON)", f"INSERT INTO t VALUES {rows}")
    c.sync()
    c.assert_equal()


def test_only_affected_rows_are_read_again_and_inserted(cluster):
    c = cluster()
    plain = json.dumps(
        {"id": 1234567890123456789, "price": 19.99, "at": "2024-02-29T01:02:03Z", "v": "v1.10", "n": 5.0}
    )
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
    c.source.insert("t", [(1, plain), (2, '["2024-02-29"]')])
    c.source.run("INSERT INTO t VALUES (3, JSON_ARRAY(1.50))")
    c.source.run("SET GLOBAL log_output = 'TABLE', general_log = 1")
    try:
        c.sync()
    finally:
        c.source.run("SET GLOBAL general_log = 0")
    logged = [text.decode(errors="replace") for (text,) in c.source.run("SELECT argument FROM mysql.general_log")]
    c.source.run("TRUNCATE mysql.general_log")
    assert [text.partition(" FROM `t` ")[2].strip() for text in logged if "JSON_TABLE" in text] == [
        "WHERE `id` IN (2,3)"
    ]
    inserts = [text.partition("VALUES ")[2] for text in logged if text.startswith("INSERT INTO `t`")]
    assert inserts == ["(_binary'3',JSON_ARRAY(1.50))"]
    c.assert_equal()


def test_a_table_that_asks_for_json_type_keeps_the_type_of_every_number(cluster):
    c = cluster()
    c.source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON, kind CHAR(20) AS (JSON_TYPE(j->'$[0]')) STORED)",
        "INSERT INTO t (id, j) VALUES (1, JSON_ARRAY(1.5)), (2, JSON_ARRAY(CAST(5 AS UNSIGNED))), (3, JSON_ARRAY(5.)),"
        " (4, JSON_ARRAY(5000000000)), (5, JSON_ARRAY(1.5e0)), (6, NULL)",
    )
    c.sync()
    kinds = [kind for (kind,) in c.target.run("SELECT kind FROM t ORDER BY id")]
    assert kinds == ["DECIMAL", "UNSIGNED INTEGER", "DECIMAL", "INTEGER", "DOUBLE", None]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_verify_finds_and_repairs_documents_that_went_through_text(cluster, key):
    c = cluster()
    values = (LONG, "1.50", "0.9999999999999999e0", "DATE'2024-02-29'", "X'ff'", "'2024-02-29'", "2.5e0")
    c.source.run(f"CREATE TABLE t (id INT {key}, j JSON)")
    c.source.run(*(f"INSERT INTO t VALUES ({i}, JSON_OBJECT('v', {value}))" for i, value in enumerate(values)))
    c.sync()
    # Unless another column changes too, the server skips a row whose documents compare as equal.
    c.target.run("UPDATE t SET j = CAST(j AS CHAR), id = id + 100", "UPDATE t SET id = id - 100")
    differing = {(kind, id) for kind, id, *_ in found(run_verify(c, passes=False))}
    kinds = ["changed"] if key else ["missing", "extra"]
    assert differing == {(kind, id) for kind in kinds for id in "01234"}
    run_verify(c, repair=True, passes=True)
    assert documents(c.target) == documents(c.source)


def test_reverse_replication_keeps_documents_and_those_that_stayed_behind(cluster):
    c = cluster(exclude_columns={"t": ["stayed"]})
    c.source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON, stayed JSON)",
        f"INSERT INTO t VALUES (900, NULL, JSON_ARRAY({LONG}, DATE'2024-02-29')), (901, NULL, NULL)",
    )
    command(verified(c), "switch", leave_behind=True)
    fill(c.target)
    c.target.run("UPDATE t SET j = JSON_ARRAY(1.50) WHERE id >= 900")
    command(c, "reverse")
    assert documents(c.source) == documents(c.target)
    stayed = c.source.run("SELECT stayed, JSON_TYPE(stayed->'$[1]') FROM t WHERE id >= 900 ORDER BY id")
    assert stayed == [(f'[{LONG}, "2024-02-29"]', "DATE"), (None, None)]


def test_a_lake_gets_the_text_that_mysql_prints(lake):
    c = lake()
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
    fill(c.source)
    c.sync()
    c.assert_equal()
    assert f"[{LONG}]" in c.read("t")["j"].to_pylist()
    run_verify(c, passes=True)


def test_a_value_that_no_sql_can_make_blocks_its_table():
    """MySQL 5.7 stored a YEAR like this. No server that the tests have can."""
    column = Column("j", "json")
    rows = rows_of(["j", types_field(column)], [(b'"base64:type13:MjAyNA=="', b'["OPAQUE", null, null]')])
    with pytest.raises(TableError, match=r"column j holds a JSON value .* base64:type13"):
        DocumentBuilder(None).expressions(column, rows)


@soak
@pytest.mark.parametrize("version", ["8.0", "9"])
def test_other_versions_of_mysql_as_source_and_target(cluster, mysql, tmp_path, version):
    program = fetch("mysqld", f"mysql-server {version}.*")
    with MySQLServer(program, tmp_path / "other", ["--local-infile=0"]) as other:
        for source, target in ((other, mysql), (mysql, other)):
            c = cluster(server=source, target_server=target)
            c.source.run("CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
            fill(c.source)
            if (source, version) == (other, "9"):
                assert "cannot store the TIME -831:59:59" in c.try_sync()["t"]
                c.source.run("DELETE FROM t WHERE j LIKE '%-831:%'")
            c.sync()
            assert documents(c.target) == documents(c.source)
            run_verify(c, passes=True)


@soak
def test_to_mariadb_and_back(cluster, mariadb):
    c = cluster(target_server=mariadb)
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
    fill(c.source)
    texts = "SELECT id, CAST(j AS CHAR) FROM t ORDER BY id"
    command(verified(c), "switch")
    assert c.target.run(texts) == c.source.run(texts)
    c.target.run(
        f"""INSERT INTO t VALUES (900, '{{"b":[{LONG},0.9999999999999999,1E2,-0.0,7,"\\\\u00e9"],\n"a":1.50}}')"""
    )
    c.target.run("""INSERT INTO t VALUES (901, '{"a": 1}')""")
    command(c, "reverse")
    assert c.source.run("SELECT j, JSON_TYPE(j->'$.b[1]') FROM t WHERE id >= 900 ORDER BY id") == [
        (f'{{"a": 1.50, "b": [{LONG}, 0.9999999999999999, 100.0, -0.0, 7, "é"]}}', "DOUBLE"),
        ('{"a": 1}', None),
    ]
    run_verify(c, repair=True, passes=True)
    assert c.target.run(texts) == c.source.run(texts)


@soak
def test_from_mariadb_the_text_is_kept(cluster, mysql, mariadb):
    c, text = cluster(server=mariadb, target_server=mysql), f'{{"b":{LONG}, "a":1.50}}'
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, j JSON)", f"INSERT INTO t VALUES (1, '{text}')")
    c.sync()
    assert c.target.run("SELECT j FROM t") == [(text,)]
    run_verify(c, passes=True)


@soak
def test_a_move_of_the_last_release_must_be_verified_again_and_can_be_repaired(cluster, cli, tmp_path):
    if not release.has_commit(release.RELEASE):
        pytest.skip("the release is not in this checkout's git history")
    c, environment = cluster(), release.install(release.RELEASE, tmp_path / "release")
    c.source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON)",
        f"INSERT INTO t VALUES (1, JSON_ARRAY({LONG})), (2, JSON_ARRAY(NOW())), (3, '[1]')",
    )
    for step in ("run", "verify"):
        assert c.start(step, "move", env=environment, cwd=c.folder).wait(300) == 0
    assert c.target.value("SELECT j FROM t WHERE id = 1") == "[1.2345678901234567e19]"
    refused = cli(c, "switch", "move", "--yes")
    assert refused.code == 1 and "excused changed numbers inside JSON" in refused.err
    assert_repairs(c, [("changed", "1", "j"), ("changed", "2", "j")])
    assert documents(c.target) == documents(c.source)
    assert cli(c, "switch", "move", "--yes").code == 0
