"""The core of the suite on MySQL 8.0 and on MariaDB, each as source and as target."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from shardferry.local.programs import fetch
from support.cluster import Database, quote
from support.generated import check_every_type
from support.generated_ddl import check_random_ddl
from support.mariadb import find_mariadbd
from support.scenarios import SCENARIOS, read_scenario
from support.servers import MySQLServer

pytestmark = pytest.mark.soak

PAIRS = [("8.0", "8.4"), ("8.4", "8.0"), ("mariadb", "mariadb"), ("mariadb", "8.4"), ("8.4", "mariadb")]
MYSQL_ONLY = ("bit_set_json_geometry", "case_and_pad_space_keys", "minimal_image_and_compression")


def dump_alike(database, table, columns, where="TRUE", first="NULL"):
    """As Database.dump, but in a form that both kinds of server give: they print doubles and JSON differently."""
    selected, forms = [], []
    for name, kind in columns.items():
        if kind.startswith(("float", "double")):
            value, form = f"{quote(name)} * 1e0", float
        elif kind == "json":
            value, form = quote(name), lambda text: json.dumps(json.loads(text), sort_keys=True)
        elif kind.startswith(("enum", "set")):
            value, form = f"CONCAT(CAST({quote(name)} AS UNSIGNED), CONVERT({quote(name)} USING utf8mb4))", str
        else:
            value, form = f"CAST({quote(name)} AS {'CHAR' if kind.startswith(('uuid', 'inet')) else 'BINARY'})", str
        selected.append(value)
        forms.append(form)
    rows = database.run(f"SELECT {first}, {', '.join(selected)} FROM {quote(table)} WHERE {where}")
    return [(head, *(v if v is None else form(v) for form, v in zip(forms, row))) for head, *row in rows]


@pytest.fixture(scope="module")
def servers(mysql, tmp_path_factory):
    with (
        MySQLServer(fetch("mysqld", "mysql-server 8.0.*"), tmp_path_factory.mktemp("mysql80")) as older,
        MySQLServer(find_mariadbd(), tmp_path_factory.mktemp("mariadb")) as mariadb,
    ):
        yield {"8.4": mysql, "8.0": older, "mariadb": mariadb}


@pytest.fixture(params=PAIRS, ids=" to ".join)
def pair(request, servers, cluster, monkeypatch):
    source, target = (servers[name] for name in request.param)
    if source.is_mariadb != target.is_mariadb:
        monkeypatch.setattr(Database, "dump", dump_alike)
    return lambda *shards, **options: cluster(*shards, server=source, target_server=target, **options)


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario(pair, path):
    setup, changes = read_scenario(path)
    c = pair()
    if c.source.server.is_mariadb and path.stem in MYSQL_ONLY:
        pytest.skip("MariaDB cannot run this scenario's statements")
    c.source.run(*setup)
    c.sync()
    for statement in changes:
        c.source.run(statement)
        c.sync()
    c.assert_equal()


def test_tables_keyed_by_every_type(pair):
    check_every_type(pair(), seed=4)


@pytest.mark.parametrize("target", ["mariadb", "8.4"])
def test_what_only_mariadb_has(cluster, servers, monkeypatch, target):
    monkeypatch.setattr(Database, "dump", dump_alike)
    c = cluster(server=servers["mariadb"], target_server=servers[target])
    c.source.run(
        "CREATE TABLE t (id uuid DEFAULT UUID() PRIMARY KEY, ip inet6 DEFAULT '::1', note text DEFAULT 'é😀', j json,"
        " at timestamp(3) DEFAULT NOW(3) ON UPDATE NOW(3), packed text COMPRESSED, e enum('😀','😁') DEFAULT '😁',"
        " v varchar(9) COLLATE utf8mb4_uca1400_ai_ci DEFAULT '😀', hidden int INVISIBLE DEFAULT 3) COLLATE utf8mb4_bin",
        "INSERT INTO t (packed) VALUES (REPEAT('a', 900)), ('b')",
    )
    c.sync()
    copy, session = c.copies("t"), c.source.connect().cursor()
    c.source.run("SET GLOBAL log_bin_compress = 1, log_bin_compress_min_len = 10")
    try:
        c.source.run("UPDATE t SET id = UUID()", "ALTER TABLE t ADD COLUMN IF NOT EXISTS n int DEFAULT -1 FIRST")
        for step in ("XA START 'x'", "INSERT INTO t (j) VALUES ('[1]')", "XA END 'x'", "XA PREPARE 'x'"):
            session.execute(step)
        c.sync()
        c.assert_equal()
        session.execute("XA COMMIT 'x'")
        c.sync()
    finally:
        c.source.run("SET GLOBAL log_bin_compress = 0")
    c.assert_equal()
    assert (c.target.count("t"), c.copies("t")) == (3, copy)
    c.target.run("INSERT INTO t (n) VALUES (9)")
    assert c.target.run("SELECT note, e, v FROM t WHERE n = 9") == [("é😀", "😁", "😀")]


@pytest.mark.parametrize("name", ["8.0", "mariadb"])
def test_random_ddl_among_writes(cluster, servers, name):
    check_random_ddl(cluster(server=servers[name]), seed=5, tables=12, rounds=5)


def test_a_live_move_from_two_shards_to_four(pair):
    c, stop = pair(2, 4, spans=[{"chunk_bytes": 2000}]), threading.Event()
    c.each_source("CREATE TABLE t (id bigint PRIMARY KEY, v int, note varchar(20), KEY (v))")
    c.insert("t", [(key, 0, f"é{key}") for key in range(3000)])

    def write():
        random, count = Random(1), 0
        while not stop.wait(0.002):
            key, count = random.randrange(3500), count + 1
            statements = [f"REPLACE INTO t VALUES ({key}, {count}, '😀')", f"DELETE FROM t WHERE id = {key}"]
            c.source_of(key).run(random.choice(statements))
        return count

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for _ in range(3):
                c.sync()
        finally:
            stop.set()
    assert writer.result() > 0
    c.sync()
    c.assert_equal()


def test_an_auto_increment_id_of_zero_stays_zero_on_mariadb_beside_an_enum(cluster, servers):
    c = cluster(server=servers["mariadb"])
    c.source.run("CREATE TABLE t (id BIGINT AUTO_INCREMENT PRIMARY KEY, e ENUM('a'))")
    c.source.run("SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'", "INSERT INTO t VALUES (0, 'zz'), (5, 'a')")
    c.sync()
    assert c.target.run("SELECT id, e + 0 FROM t ORDER BY id") == [(0, 0), (5, 1)]
