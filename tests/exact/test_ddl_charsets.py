"""DDL from clients of every character set. It must never go unnoticed, and costs a new copy only where it must."""

from contextlib import closing
from itertools import product

import pymysql
import pytest

from shardferry.connectors.mysql.binlog.charsets import charset_of, decode, read_statement
from shardferry.connectors.mysql.binlog.log import Binlog
from shardferry.connectors.mysql.binlog.reader import Reader
from shardferry.connectors.mysql.binlog.statements import includes
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.lexer import Syntax
from shardferry.connectors.mysql.source.history import LoggedDdl
from shardferry.connectors.mysql.source.source import MySQLSource
from support.mariadb import find_mariadbd
from support.servers import MySQLServer


@pytest.fixture
def c(cluster):
    c = cluster()
    with c.move() as move:
        c.shard = move.workflow.source.shards[0]
    return c


@pytest.fixture
def connection(c):
    with closing(Connection(c.shard.reader)) as connection:
        yield connection


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    with MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as server:
        yield server


def send(c, names, *statements):
    """Run statements, as bytes, from a client that has said `SET NAMES names`."""
    with c.move() as move, closing(Connection(move.workflow.source.shards[0].reader)) as client:
        for statement in (f"SET NAMES {names}", *statements):
            client.execute(statement)


def copied(c, *tables):
    for table in tables:
        c.source.run(f"CREATE TABLE `{table}` (id int PRIMARY KEY)", f"INSERT INTO `{table}` VALUES (1)")
    c.sync()
    return c


@pytest.mark.parametrize(
    ("charset", "codec", "name"),
    [
        ("utf8mb4", "utf8", "表é"),
        ("binary", "utf8", "表é"),
        ("latin1", "cp1252", "é€"),
        ("koi8r", "koi8_r", "заказы"),
        # The second byte of each of these characters is a backslash in ASCII.
        ("sjis", "sjis", "表ソ"),
        ("gbk", "gbk", "誠"),
    ],
)
def test_ddl_is_read_in_the_character_set_of_its_client(c, connection, charset, codec, name):
    c.source.run(f"CREATE TABLE `{name}` (id int PRIMARY KEY)")
    binlog = Binlog(connection)
    start, ddl = binlog.end(), LoggedDdl(binlog.executed(), fold=str)
    with closing(Connection(c.shard.reader)) as client:
        client.execute(f"SET NAMES {charset}")
        client.execute(f"TRUNCATE TABLE `{name}`".encode(codec))
    Reader(binlog, start, ddl).read_to(binlog.end(), may_stop_early=False)
    assert [statement.text for _, statement in ddl.on(c.source.name, name)] == [f"TRUNCATE TABLE `{name}`"]


@pytest.mark.parametrize(
    ("charset", "name", "spelled"),
    [
        ("dec8", "é", b"\xe9"),
        ("hp8", "é", b"\xc5"),
        # These bytes are also the UTF-8 of another name.
        ("eucjpms", "辿", b"\xc3\xa9"),
        ("swe7", "ä", b"{"),
        ("swe7", "Ö", b"\\"),
        ("swe7", "é", b"``"),
        # Python reads this byte as another character.
        ("cp866", "²", b"\xfd"),
        # MySQL's latin1 has five characters that Python's cp1252 lacks.
        ("latin1", "\x81", b"\x81"),
    ],
)
def test_a_truncate_whose_name_python_would_misread_is_followed(c, charset, name, spelled):
    for table in (f"t{name}", "plain"):
        c.source.run(f"CREATE TABLE `{table}` (id int PRIMARY KEY)", f"INSERT INTO `{table}` VALUES (1)")
    c.sync()
    with closing(Connection(c.shard.reader)) as client:
        binlog = Binlog(client)
        start, ddl = binlog.end(), LoggedDdl(binlog.executed(), fold=str)
        client.execute(f"SET NAMES {charset}")
        client.execute(b"TRUNCATE TABLE `t" + spelled + b"`")
        Reader(binlog, start, ddl).read_to(binlog.end(), may_stop_early=False)
    c.sync()
    c.assert_equal()
    assert not ddl.on(c.source.name, "plain")


@pytest.mark.parametrize(
    ("statement", "keeps_values"),
    [
        (b"ALTER TABLE t COMMENT = '\xe9', ADD n int COMMENT '\xe9'", True),
        (b"ALTER TABLE t ADD n enum('\xe9')", True),
        (b"ALTER TABLE t ADD `n\xe9` int", False),
    ],
)
def test_an_alter_that_cannot_be_decoded_costs_a_copy_only_for_a_name(c, statement, keeps_values):
    c.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    with closing(MySQLSource(c.shard)) as source, closing(Connection(c.shard.reader)) as client:
        start = source.start("t", streaming=True)
        client.execute("SET NAMES dec8")
        client.execute(statement)
        assert source.follow(start.table, start.position).alteration.keeps_values == keeps_values


@pytest.mark.slow
def test_a_name_with_any_character_of_one_or_two_bytes_is_matched_to_the_servers_reading(c, connection):
    c.source.run("CREATE TABLE n (i int)")
    c.source.insert("n", [(byte,) for byte in range(1, 256)])
    charsets = connection.query(
        "SELECT s.CHARACTER_SET_NAME, ID, MAXLEN FROM information_schema.CHARACTER_SETS s"
        " JOIN information_schema.COLLATIONS ON COLLATION_NAME = DEFAULT_COLLATE_NAME"
        " WHERE s.CHARACTER_SET_NAME NOT REGEXP 'binary|ucs2|utf'"
    )
    missed = []
    for charset, collation, width in charsets:
        pairs = " UNION ALL SELECT CHAR(a.i, z.i) FROM n a, n z WHERE a.i > 127" if int(width) > 1 else ""
        for spelled, name in connection.query(
            f"SELECT HEX(b), CONVERT(CONVERT(b USING {charset}) USING utf8mb4) FROM (SELECT CHAR(i) b FROM n{pairs}) x"
            f" WHERE CHAR_LENGTH(CONVERT(b USING {charset})) = 1 AND LENGTH(CONVERT(b USING {charset})) = LENGTH(b)"
        ):
            # A backtick in a name is written twice.
            ours = decode(
                bytes.fromhex(spelled) * (2 if spelled == "60" else 1), charset_of(int(collation), is_mariadb=False)
            )
            if name not in ("", "?") and not includes([("db", ours.replace("``", "`"))], str)("db", name):
                missed.append((charset, spelled, name))
    assert not missed


@pytest.mark.parametrize(
    ("names", "default"),
    [
        ("latin1", "'名'".encode()),
        ("utf8mb4", b"_binary'\xff'"),
        ("utf8mb4", "'\ufffd'".encode()),
        ("big5", "'十'".encode("big5")),
        ("sjis", "'チ'".encode("sjis")),
    ],
)
def test_a_default_that_cannot_be_decoded_costs_no_copy(c, names, default):
    before = copied(c, "t").copies("t")
    send(c, names, b"ALTER TABLE t ADD n varbinary(9) DEFAULT " + default)
    c.sync()
    c.assert_equal()
    assert c.copies("t") == before


def test_two_types_that_read_the_same_cost_a_copy(c):
    c.source.run("CREATE TABLE t (id int PRIMARY KEY, e enum('é'))", "INSERT INTO t VALUES (1, 'é')")
    c.sync()
    changes = (b"ALTER TABLE t MODIFY e enum('%s')" % label for label in (b"\xe5", b"\xe9"))
    send(c, "dec8", "SET sql_mode = ''", *changes)
    assert c.source.run("SELECT e FROM t") == [("",)]
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize(
    "clauses", [b"%s, ADD n varbinary(2) DEFAULT _binary'\xff'", b"%s, ADD `n\xe9` int", b"MODIFY `\xe9` bigint, %s"]
)
def test_a_renamed_excluded_column_is_noticed_beside_text_that_cannot_be_decoded(cluster, clauses):
    c = cluster(exclude_columns={"*": ["ssn"]})
    for table in "tu":
        c.source.run(f"CREATE TABLE {table} (id int PRIMARY KEY, `é` int, ssn text) SELECT 1 id, 2 `é`, 'x' ssn")
    c.sync()
    send(c, "dec8", b"ALTER TABLE t " + clauses % b"RENAME COLUMN ssn TO tax_id")
    assert "excluded column ssn is now named tax_id" in c.try_sync()["t"]
    assert c.target.run("SELECT * FROM t") == [(1, 2)]


def test_utf8_that_is_sent_as_latin1_disturbs_no_other_table(c):
    before = copied(c, "a-b").copies("a-b")
    send(c, "latin1", "DROP TABLE IF EXISTS `名`".encode())
    c.sync()
    assert c.copies("a-b") == before


@pytest.mark.parametrize("statement", ["TRUNCATE\xa0TABLE t", "TRUNCATE TABLE t\xa0", "TRUNCATE\xa0`a\xa0b`"])
def test_a_no_break_space_is_a_space_in_latin1_unless_it_is_quoted(c, statement):
    send(copied(c, "t", "a\xa0b"), "latin1", statement.encode("latin1"))
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize(
    ("names", "statements"),
    [
        ("utf8mb4", [b"/*M! x */ TRUNCATE TABLE t"]),
        ("utf8mb4", [b"SET sql_mode = 'ANSI_QUOTES'", b'TRUNCATE TABLE "a\\"']),
        ("utf8mb4", [b"TRUNCATE TABLE t\xc3"]),
        ("dec8", [b"TRUNCATE\xa0TABLE t"]),
        ("dec8", [b"ALTER\xa0TABLE t ADD n int DEFAULT 7"]),
    ],
)
def test_ddl_in_an_unusual_spelling_is_followed(c, names, statements):
    send(copied(c, "t", "a\\"), names, *statements)
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("is_mariadb", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_every_byte_that_the_server_skips_is_skipped_in_every_character_set(cluster, request, is_mariadb):
    c = cluster(server=request.getfixturevalue("mariadb")) if is_mariadb else cluster()
    c.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    charsets = c.source.run(
        "SELECT s.CHARACTER_SET_NAME, ID FROM information_schema.CHARACTER_SETS s"
        " JOIN information_schema.COLLATIONS ON COLLATION_NAME = DEFAULT_COLLATE_NAME"
        " WHERE s.CHARACTER_SET_NAME NOT REGEXP 'ucs2|utf16|utf32'"
    )
    forms = (b"%s%cFROM t", b"%s FROM t%c", b"%s --%c'\nFROM t")
    accepted, missed = 0, []
    with closing(c.source.connect()) as client:
        for charset, collation in charsets:
            client.query(f"SET NAMES {charset}")
            for form, byte in product(forms, [*range(33), *range(127, 256)]):
                try:
                    client.query(form % (b"DELETE", byte))
                except pymysql.MySQLError:
                    continue
                accepted += 1
                ours = charset_of(collation, is_mariadb=is_mariadb)
                truncate = form.replace(b"FROM", b"TABLE") % (b"TRUNCATE", byte)
                statement = read_statement(truncate, ours, "db", Syntax(is_mariadb=is_mariadb))
                if not includes(statement.tables, str)("db", "t"):
                    missed.append((charset, truncate))
    assert accepted > 1000 and not missed


@pytest.mark.soak
def test_a_name_with_a_leading_dot_on_mariadb(cluster, mariadb):
    c = copied(cluster(server=mariadb), "t")
    send(c, "utf8mb4", "TRUNCATE TABLE .t")
    c.sync()
    c.assert_equal()
    send(c, "utf8mb4", "SET binlog_format = STATEMENT", "DELETE FROM .t")
    assert "was logged as a statement" in c.try_sync()["t"]


@pytest.mark.soak
def test_a_table_that_a_latin1_client_replaces_by_a_select_on_mariadb(cluster, mariadb):
    c = copied(cluster(server=mariadb), "é")
    send(c, "latin1", "CREATE OR REPLACE TABLE `é` (id int PRIMARY KEY) SELECT 2 AS id".encode("latin1"))
    c.sync()
    c.assert_equal()


@pytest.mark.soak
def test_a_collation_that_a_user_has_added_to_mysql(cluster, mysql, tmp_path):
    collation = '<collation name="utf8mb4_phone_ci" id="1029"><rules><reset>a</reset><i>b</i></rules></collation>'
    (tmp_path / "Index.xml").write_text(f'<charsets><charset name="utf8mb4">{collation}</charset></charsets>')
    with MySQLServer(mysql.program, tmp_path / "server", [f"--character-sets-dir={tmp_path}"]) as server:
        c = copied(cluster(server=server), "é")
        send(c, "utf8mb4 COLLATE utf8mb4_phone_ci", "TRUNCATE TABLE `é`".encode())
        c.sync()
        c.assert_equal()


@pytest.mark.soak
@pytest.mark.parametrize(
    ("charset", "collation", "codec", "name"),
    [("latin1", "latin1_swedish_nopad_ci", "cp1252", "Ã©"), ("sjis", "sjis_nopad_bin", "sjis", "表ソ")],
)
def test_a_nopad_collation_of_mariadb(cluster, mariadb, charset, collation, codec, name):
    c = copied(cluster(server=mariadb), name)
    send(c, f"{charset} COLLATE {collation}", f"TRUNCATE TABLE `{name}`".encode(codec))
    c.sync()
    c.assert_equal()


@pytest.mark.soak
def test_a_name_that_mariadb_misreads_for_the_backtick_inside_a_character(cluster, mariadb):
    c = cluster(server=mariadb)
    send(c, "sjis", "CREATE TABLE `チab` (id int PRIMARY KEY) SELECT 1 AS id".encode("sjis"))
    assert c.source.run("SHOW TABLES") != [("チab",)]
    c.sync()
    send(c, "sjis", "TRUNCATE TABLE `チab`".encode("sjis"))
    c.sync()
    c.assert_equal()
