"""Packets are found by guesses, which no value may mislead, and no read may wait for more than the server sends."""

from array import array
from itertools import pairwise
from random import Random

import pymysql
import pytest

from shardferry.connectors.mysql import packets

EOF = b"\xfe\0\0\2\0"


def framed(payloads, first=1):
    return b"".join(len(p).to_bytes(3, "little") + bytes([(first + i) % 256]) + p for i, p in enumerate(payloads))


class Socket:
    """Gives its bytes in pieces. A real one would hang where this one fails."""

    def __init__(self, data, random, max_bytes):
        self._data, self._at, self._random, self._max_bytes = data, 0, random, max_bytes

    def read1(self, limit):
        return self.read(min(limit, self._random.randint(1, self._max_bytes)))

    def read(self, size):
        assert self._at < len(self._data), "it waits for more after the last packet"
        self._at += size
        return self._data[self._at - size : self._at]


def read_into(found, data, random, max_bytes):
    for buffer, bounds in packets.packet_blocks(Socket(data, random, max_bytes)):
        found += [bytes(buffer[start + 4 : end]) for start, end in pairwise(bounds)]
    return found


def text(random, _):
    return b"\x01" + b"word " * random.randrange(40)


def empty_values(random, number):
    return b"\x01" + b"".join(random.choice([b"\0", b"\xfb", b"\x08abcdefgh"]) for _ in range(20 + number % 9))


def noise(random, _):
    return b"\x01" + random.randbytes(random.randrange(300))


def captured_packets(random, number):
    """A value that holds packets, numbered so that the last leads on to the next true one."""
    inner = [text(random, 0) for _ in range(random.randrange(4) if number > 500 else 0)]
    return text(random, 0) + framed(inner, number + 2 - len(inner))


def some_long(random, number):
    return text(random, 0) * (700 if number % 700 == 699 else 1) + b"x" * 65536 * (number % 1100 == 1099)


@pytest.mark.parametrize("row", [text, empty_values, noise, captured_packets, some_long])
@pytest.mark.parametrize("max_bytes", [300, 16384, 1 << 20])
def test_every_packet_comes_back_however_the_bytes_arrive(row, max_bytes, monkeypatch):
    monkeypatch.setattr(packets, "_BLOCK_BYTES", 150_000)
    random = Random(max_bytes)
    rows = [row(random, number) for number in range(4000)]
    assert read_into([], framed([*rows, EOF]), random, max_bytes) == rows


@pytest.mark.parametrize("row", [text, noise])
@pytest.mark.parametrize("message", [b"stopped", b"\xff" * 20, b"long " * 10_000], ids=["short", "odd", "long"])
@pytest.mark.parametrize("count", [0, 2000])
def test_an_error_ends_the_wait_after_the_rows_before_it(row, message, count):
    random, found = Random(count), []
    rows = [row(random, number) for number in range(count)]
    with pytest.raises(pymysql.MySQLError) as raised:
        read_into(found, framed([*rows, b"\xff\x25\x05#70100" + message]), random, 16384)
    assert (raised.value.args[0], found) == (1317, rows)


@pytest.mark.parametrize("count", [0, 2000])
@pytest.mark.parametrize("max_bytes", [3, 1 << 20])
def test_a_whole_result_counts_though_the_server_hangs_up_after_it(count, max_bytes):
    random = Random(count)
    rows = [text(random, number) for number in range(count)]
    assert read_into([], framed([*rows, EOF, b"\xff\xbf\x0f#HY000wait_timeout"]), random, max_bytes) == rows


def test_ordinary_rows_need_no_step_each():
    random, bounds = Random(1), array("q", [0])
    rows = [text(random, number) for number in range(5000)]
    packets._leap(bytearray(framed([*rows, EOF])), bounds)
    assert [end - start - 4 for start, end in pairwise(bounds)] == [*map(len, rows)]
