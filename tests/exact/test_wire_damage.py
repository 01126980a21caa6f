"""Our own readers of the protocol and the binlog, given errors, odd sizes and damaged bytes."""

import zlib
from contextlib import closing
from io import BytesIO
from itertools import pairwise
from random import Random

import pymysql
import pytest

from shardferry.connectors.mysql.binlog.collector import Collector
from shardferry.connectors.mysql.binlog.log import Binlog
from shardferry.connectors.mysql.binlog.reader import Reader
from shardferry.connectors.mysql.binlog.watcher import Subject
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.packets import decode_rows, packet_blocks
from shardferry.connectors.mysql.source.source import MySQLSource
from shardferry.connectors.source import TableChanges
from shardferry.errors import ServerError

PACKET = 0xFFFFFF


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


@pytest.mark.parametrize("size", [0, 250, 251, 65535, 65536, PACKET - 5, PACKET - 4, PACKET + 1, 2 * PACKET - 9])
def test_a_value_at_each_boundary_of_length(connection, size):
    sql = f"SELECT IF(n = 2, REPEAT(X'fe', {size}), IF(n = 1, NULL, X'ff')) FROM"
    sql += " (SELECT 1 AS n UNION ALL SELECT 2 UNION ALL SELECT 3) AS numbers"
    found = [value for batch in connection.select(sql, ["v"]) for value in batch["v"].to_pylist()]
    assert found == [None, b"\xfe" * size, b"\xff"]
    assert connection.value("SELECT 7") == "7"


def test_an_error_in_mid_result_is_raised_after_the_rows_before_it(c, connection):
    c.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    c.source.insert("t", [(key,) for key in range(1000)])
    rows = 0
    with pytest.raises(ServerError, match="out of range"):
        for batch in connection.select("SELECT REPEAT('x', 9000), EXP(id) FROM t ORDER BY id", ["v", "e"]):
            rows += len(batch)
    assert rows == 710
    assert connection.value("SELECT 7") == "7"


def test_the_server_gets_only_the_statements_data_whatever_file_it_names(c, connection, tmp_path):
    file = tmp_path / "private"
    file.write_text("from disk\n")
    c.source.run("CREATE TABLE t (v text)")
    sql = f"LOAD DATA LOCAL INFILE '{file}' INTO TABLE t"
    assert connection.load(sql, memoryview(b"meant\n")) == (1, 0)
    with pytest.raises((ServerError, RuntimeError)):
        connection.execute(sql)
    assert c.source.run("SELECT v FROM t") == [("meant",)]


def damaged(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        data[random.randrange(len(data))] = random.choice([0, 1, 251, 252, 253, 254, 255, random.randrange(256)])
    return data


def test_damaged_rows_raise_an_expected_error():
    payloads = [b"\x011\xfb", b"\x0222\xfc\x2c\x01" + b"x" * 300, b"\x00\x03abc", b"\xfe\0\0\2\0"]
    whole = b"".join(len(payload).to_bytes(4, "little") + payload for payload in payloads)

    def read(data):
        batches = [decode_rows(block, ["a", "b"]) for block in packet_blocks(BytesIO(data))]
        for batch in batches:
            batch.validate(full=True)
        return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]

    assert read(whole) == [(b"1", None), (b"22", b"x" * 300), (b"", b"abc")]
    for length in range(len(whole)):
        with pytest.raises(pymysql.OperationalError):
            read(whole[:length])
    random, refused = Random(1), 0
    for _ in range(3000):
        try:
            read(damaged(random, whole[:20]) + whole[20:-25] + damaged(random, whole[-25:]))
        except (ServerError, pymysql.MySQLError):  # Connection turns the driver's errors into ours.
            refused += 1
    assert refused > 1000


@pytest.mark.slow
def test_a_damaged_binlog_raises_our_error(c, connection):
    c.source.run(
        "CREATE TABLE t (a varchar(9), b decimal(20,4), d datetime(3), f float, s timestamp(2), e enum('x'), j json,"
        " PRIMARY KEY (a, b, d, f, s, e))"
    )
    with closing(MySQLSource(c.shard)) as source:
        table = source.start("t", streaming=True).table
    binlog = Binlog(connection)
    applied, start = binlog.executed(), binlog.end()
    for settings in ("binlog_row_image = FULL", "binlog_row_image = MINIMAL", "binlog_transaction_compression = 1"):
        c.source.run(f"SET {settings}", "INSERT INTO t VALUES ('a', 1.5, NOW(), 2, NOW(), 'x', '[1]')")
        c.source.run("UPDATE t SET b = -b, j = '2'", "DELETE FROM t")
    c.source.run("CREATE TABLE other (id int)")
    end, [(data, bounds)] = binlog.end(), [*binlog.dump(start)]

    def read(data):
        changes = TableChanges("")
        subject = Subject(table, applied, False, 1000, changes)
        collector = Collector([subject], fold=str, has_indirect_writes=lambda _: False)
        Reader(binlog, start, collector).feed((data, bounds), end, may_stop_early=False)
        collector.flush()
        return changes

    assert read(data).keys.rows >= 2
    random, refused = Random(1), 0
    # Past the rotation and the format event, and without each packet's header and each event's checksum.
    spans = [(packet + 5, stop - 4) for packet, stop in pairwise(bounds)][2:]
    for _ in range(1000):
        (first, last), broken = random.choice(spans), bytearray(data)
        broken[first + 19 : last] = damaged(random, data[first + 19 : last])
        if broken != data:
            with pytest.raises(ServerError, match="checksum"):
                read(broken)
        # As on a server with checksums off, where nothing gives the damage away.
        broken[first:last] = damaged(random, data[first:last])
        broken[last : last + 4] = zlib.crc32(broken[first:last]).to_bytes(4, "little")
        try:
            read(broken)
        except ServerError:
            refused += 1
    assert refused > 50
