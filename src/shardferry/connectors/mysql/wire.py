"""The parts of the MySQL protocol that must be faster than PyMySQL. Its private API is used here and nowhere else."""

import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import COMMAND
from pymysql.protocol import OKPacketWrapper

from shardferry.connectors.mysql.packets import Block, packet_blocks
from shardferry.connectors.mysql.results import decode_rows

_WRITE_BYTES = 1 << 20
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname = False
_UNVERIFIED.verify_mode = ssl.CERT_NONE


class Driver(pymysql.Connection):
    def _create_ssl_ctx(self, sslp: Any) -> ssl.SSLContext:
        # For TLS that verifies nothing, PyMySQL would still load the system's authorities: 20 ms a connection.
        return sslp if isinstance(sslp, ssl.SSLContext) else _UNVERIFIED


def select(connection: Any, sql: bytes, names: Sequence[str]) -> Iterator[pa.Table]:
    connection._execute_command(COMMAND.COM_QUERY, sql)
    for _ in range(connection._read_packet().read_length_encoded_integer() + 1):
        connection._read_packet()
    for block in packet_blocks(connection._rfile):
        yield decode_rows(block, names)


def load(connection: Any, sql: bytes, data: memoryview) -> tuple[int, int]:
    """Run a LOAD DATA LOCAL statement and serve it `data`, whatever file it asks for. Returns rows and warnings."""
    connection._execute_command(COMMAND.COM_QUERY, sql)
    packet = connection._read_packet()
    if packet.is_load_local_packet():
        for start in range(0, len(data), _WRITE_BYTES):
            connection.write_packet(data[start : start + _WRITE_BYTES])
        connection.write_packet(b"")
        packet = connection._read_packet()
    done: Any = OKPacketWrapper(packet)
    return done.affected_rows, done.warning_count


def command(connection: Any, code: int, payload: bytes) -> Iterator[Block]:
    """Send a command that the server answers with a run of packets, as it does a binlog dump."""
    connection._execute_command(code, payload)
    return packet_blocks(connection._rfile)


def set_timeout(connection: Any, seconds: float) -> None:
    connection._read_timeout = connection._write_timeout = seconds


def abandon(connection: Any) -> None:
    """Close the socket without a goodbye, which a server in mid-answer would not read."""
    connection._force_close()


def shut_down(connection: Any) -> None:
    # An error here means that the socket is already closed, which is the aim.
    with suppress(OSError):
        if (sock := connection._sock) is not None:
            socket.socket.shutdown(sock, socket.SHUT_RDWR)
