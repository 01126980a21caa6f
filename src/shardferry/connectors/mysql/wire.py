"""Every use of PyMySQL's internals, most of them for the parts of the protocol that must be faster than PyMySQL.

Check each of them before widening the pin on PyMySQL.
"""

import socket
import ssl
from contextlib import suppress
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import COMMAND, FLAG
from pymysql.protocol import OKPacketWrapper

_WRITE_BYTES = 1 << 20
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname = False
_UNVERIFIED.verify_mode = ssl.CERT_NONE
# The character set of each collation id that PyMySQL knows.
CHARSETS: dict[int, str] = {
    number: charset.name
    for number, charset in pymysql.charset._charsets._by_id.items()  # type: ignore[attr-defined]
    if charset.name != "binary"
}


class Driver(pymysql.Connection):
    """A PyMySQL connection that escapes arguments as usual, and leaves the values of results as bytes."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(conv={}, use_unicode=False, **arguments)
        self.encoders = pymysql.converters.encoders

    def _create_ssl_ctx(self, sslp: Any) -> ssl.SSLContext:
        # For TLS that verifies nothing, PyMySQL would still load the system's authorities: 20 ms a connection.
        return sslp if isinstance(sslp, ssl.SSLContext) else _UNVERIFIED


class ResultColumn(NamedTuple):
    """One column of a result, as the server describes it."""

    # One of PyMySQL's FIELD_TYPE.
    type: int
    # The longest value as it is printed: in characters, since results have the character set `binary`.
    length: int
    scale: int
    is_unsigned: bool
    # The name of the table's column that it is. Empty for any other expression.
    origin: str


def result_columns(cursor: Any) -> list[ResultColumn]:
    return [
        ResultColumn(each.type_code, each.length, each.scale, bool(each.flags & FLAG.UNSIGNED), each.org_name)
        for each in cursor._result.fields
    ]


def select(connection: Any, sql: bytes) -> Any:
    """Send a query and skip its column definitions. Returns the socket's file, at the first row."""
    connection._execute_command(COMMAND.COM_QUERY, sql)
    for _ in range(connection._read_packet().read_length_encoded_integer() + 1):
        connection._read_packet()
    return connection._rfile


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


def command(connection: Any, code: int, payload: bytes) -> Any:
    """Send a command that is answered with a run of packets, as a binlog dump is. Returns the socket's file."""
    connection._execute_command(code, payload)
    return connection._rfile


def raise_error_packet(payload: bytes) -> None:
    pymysql.err.raise_mysql_exception(payload.ljust(4))


def cause_of(error: Exception) -> BaseException:
    """The socket's or TLS error behind a driver's error, or else the error itself."""
    return getattr(error, "original_exception", None) or error.__context__ or error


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
