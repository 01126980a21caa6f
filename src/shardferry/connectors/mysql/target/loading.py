"""Bulk load a batch of rows, and make sure that every one arrived unchanged."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mysql.connection import DUPLICATE_KEY, Connection, encode, ignoring
from shardferry.connectors.mysql.json_values import DocumentBuilder, needs_building, parsed_json
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.target.shape import MARKER
from shardferry.connectors.mysql.values import NUMBERED_KINDS
from shardferry.errors import ServerError, TableError
from shardferry.model.schema import Column, whole

_LOCAL_FORBIDDEN = (1148, 3948, 4166)
# These are parsed from text. Given bytes, they refuse them or take them for the stored form.
_PARSED_KINDS = ("json", "uuid", "inet4", "inet6")
_INSERT_BYTES = 1 << 20
# ASCII's unit and record separators. Unlike tabs and line breaks they are rare in text, which then needs no escaping.
_FIELD_END, _LINE_END = "\x1f", "\x1e"
_SPECIALS = f"\\{_FIELD_END}{_LINE_END}".encode()
# The count in the server's answer stops here.
_MAX_WARNINGS = 0xFFFF
_OUT_OF_RANGE = 1264
_CONVERSION_WARNINGS = (_OUT_OF_RANGE, 1265, 1292, 1365, 1366, 1406, 1411, 3156, 3752)


class Duplicates(Exception):
    """A load in which some rows did not go in, and others may have. The caller must roll it back."""


class _TooManyWarnings(Exception):
    """A load with more warnings than the server keeps. Raising max_error_count would take a privilege."""


class Loader:
    """A bulk loader on one connection. It uses LOAD DATA LOCAL, or INSERT where the server forbids that.

    Rows with a JSON document that must be built, since parsing could change it, also go by INSERT.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._may_load = connection.value("SELECT @@global.local_infile") in ("1", "ON")
        self._max_rows: dict[str, int] = {}
        self._builder = DocumentBuilder(connection)

    def load(self, table: str, columns: Sequence[Column], rows: pa.Table, marker: str | None) -> None:
        """Call it inside a transaction."""
        mark = None if marker is None else f"X'{marker.encode().hex()}'"
        while rows.num_rows:
            part = rows[: self._max_rows.get(table)]
            self._connection.execute("SAVEPOINT before_part")
            try:
                self._load(table, columns, part, mark)
            except _TooManyWarnings:
                self._connection.execute("ROLLBACK TO SAVEPOINT before_part")
                self._max_rows[table] = max(1, part.num_rows // 4)
            else:
                rows = rows[part.num_rows :]

    def _load(self, table: str, columns: Sequence[Column], rows: pa.Table, mark: str | None) -> None:
        masks = [needs_building(column, rows) for column in parsed_json(self._connection, columns)]
        masks += self._zero_ids(table, columns, rows, mark)
        if not any(mask.true_count for mask in masks):
            self._load_text(table, columns, rows, mark)
            return
        is_built = reduce(pc.or_, masks)
        if is_built.false_count:
            self._load_text(table, columns, rows.filter(pc.invert(is_built)), mark)
        self._insert(table, columns, rows.filter(is_built), mark)

    def _zero_ids(self, table: str, columns: Sequence[Column], rows: pa.Table, mark: str | None) -> list[pa.Array]:
        """MariaDB's LOAD DATA gives a new id in place of an AUTO_INCREMENT value of 0, if it has a SET clause."""
        has_set = mark is not None or any(column.kind in (*NUMBERED_KINDS, *_PARSED_KINDS) for column in columns)
        if not (self._connection.is_mariadb and has_set):
            return []
        sql = "SELECT LOWER(COLUMN_NAME) FROM information_schema.COLUMNS"
        sql += " WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = %s AND EXTRA LIKE '%%auto_increment%%'"
        numbered = self._connection.column(sql, table)
        ids = (whole(rows[column.field]) for column in columns if column.name.lower() in numbered)
        return [pc.match_substring_regex(each, r"^0+(\.0+)?$").fill_null(False) for each in ids]

    def _load_text(self, table: str, columns: Sequence[Column], rows: pa.Table, mark: str | None) -> None:
        if self._may_load:
            with ignoring(*_LOCAL_FORBIDDEN):
                result = self._connection.load(_load_statement(table, columns, mark), _lines(columns, rows))
                self._check(result, columns, rows)
                return
            self._may_load = False
        self._insert(table, columns, rows, mark)

    def _insert(self, table: str, columns: Sequence[Column], rows: pa.Table, mark: str | None) -> None:
        names = [quote(column.name) for column in columns] + ([quote(MARKER)] if mark else [])
        head = encode(f"INSERT INTO {quote(table)} ({', '.join(names)}) VALUES ")
        values = {column: _literals(column, rows[column.field].combine_chunks()) for column in columns}
        for column in parsed_json(self._connection, columns):
            values[column] = pc.coalesce(self._builder.expressions(column, rows), values[column])
        tuples = _join("", "(", _join(",", *values.values(), *([mark] if mark else [])), "),")
        ends = np.cumsum(pc.binary_length(tuples).to_numpy())
        start = 0
        while start < rows.num_rows:
            stop = max(start + 1, int(np.searchsorted(ends, (ends[start - 1] if start else 0) + _INSERT_BYTES)))
            try:
                result = self._connection.execute_counting_warnings(head + _contents(tuples[start:stop])[:-1])
            except ServerError as error:
                if error.code == DUPLICATE_KEY:
                    raise Duplicates(error.cause) from error
                raise
            self._check(result, columns, rows[start:stop])
            start = stop

    def _check(self, result: tuple[int, int], columns: Sequence[Column], rows: pa.Table) -> None:
        """LOCAL turns errors into warnings, and skips the rows that it cannot insert."""
        loaded, warnings = result
        if warnings >= _MAX_WARNINGS:
            warnings = int(self._connection.value("SHOW COUNT(*) WARNINGS"))
        # An ENUM's error value is copied as it is, and rightly warns.
        enums = (rows[column.field] for column in columns if warnings and column.kind == "enum")
        expected = sum(pc.sum(pc.equal(enum, b"0"), min_count=0).as_py() for enum in enums)
        if loaded == rows.num_rows and warnings == expected:
            return
        shown = [(int(code), message) for _, code, message in self._connection.query("SHOW WARNINGS")]
        serious = [(code, message) for code, message in shown if not _is_harmless(code, message, columns)]
        detail = "; ".join(dict(reversed(serious or shown)).values()) or f"{loaded} of {rows.num_rows} rows arrived"
        if loaded < rows.num_rows:
            raise Duplicates(detail)
        if len(shown) == warnings and len(serious) == expected:
            return
        if len(shown) < warnings and len(serious) <= expected and rows.num_rows > 1:
            raise _TooManyWarnings
        raise TableError(
            f"the target would change values: {detail}", remedy="Make the target's columns like the source's."
        )


def _is_harmless(code: int, message: str, columns: Sequence[Column]) -> bool:
    """A generated column that rounds or converts its result warns, and did so on the source too."""
    text = message.lower()
    named = [c for c in columns if f"'{c.name.lower()}'" in text or f".{quote(c.name.lower())}" in text]
    # The largest FLOAT(M,D) is stored as a number past its own range, and is clamped back to the same.
    is_clamped = code == _OUT_OF_RANGE and all(column.type.startswith("float(") for column in named)
    return is_clamped or (code in _CONVERSION_WARNINGS and not named)


def _load_statement(table: str, columns: Sequence[Column], mark: str | None) -> str:
    fields, assignments = [], [] if mark is None else [f"{quote(MARKER)} = {mark}"]
    for index, column in enumerate(columns):
        name, variable = quote(column.name), f"@v{index}"
        fields.append(variable if column.kind in (*NUMBERED_KINDS, *_PARSED_KINDS) else name)
        if column.kind in NUMBERED_KINDS:
            assignments.append(f"{name} = CAST({variable} AS UNSIGNED)")
        elif column.kind in _PARSED_KINDS:
            assignments.append(f"{name} = CONVERT({variable} USING utf8mb4)")
    sql = f"LOAD DATA LOCAL INFILE 'shardferry' INTO TABLE {quote(table)} CHARACTER SET binary"
    sql += f" FIELDS TERMINATED BY X'{ord(_FIELD_END):x}' LINES TERMINATED BY X'{ord(_LINE_END):x}'"
    sql += f" ({', '.join(fields)})"
    return f"{sql} SET {', '.join(assignments)}" if assignments else sql


def _lines(columns: Sequence[Column], rows: pa.Table) -> memoryview:
    *fields, last = (_escaped(whole(rows[column.field]), _SPECIALS).fill_null(b"\\N") for column in columns)
    return _contents(_join(_FIELD_END, *fields, _join("", last, _LINE_END)))


def _literals(column: Column, array: pa.Array) -> pa.Array:
    if column.kind in NUMBERED_KINDS:
        return array.fill_null(b"NULL")
    before, after = ("CONVERT(_binary'", "' USING utf8mb4)") if column.kind in _PARSED_KINDS else ("_binary'", "'")
    return _join("", before, _escaped(array, b"\\'"), after).fill_null(b"NULL")


def _escaped(array: pa.Array, specials: bytes) -> pa.Array:
    """`specials` starts with the backslash. Most columns hold none of them, and a search costs less than a rewrite."""
    data = bytes(_contents(array))
    for byte in specials:
        if byte in data:
            array = pc.replace_substring(array, bytes([byte]), b"\\" + bytes([byte]))
    return array


def _join(separator: str, *parts: "pa.Array | str") -> pa.Array:
    values = (
        pa.scalar(part.encode(), pa.large_binary()) if isinstance(part, str) else part for part in (*parts, separator)
    )
    return pc.binary_join_element_wise(*values)


def _contents(array: pa.Array) -> memoryview:
    """All of an array's values, end to end, without a copy."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return memoryview(data or b"")[bounds[0] : bounds[-1]]
