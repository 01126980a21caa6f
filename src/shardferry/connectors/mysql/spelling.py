"""An application's value for a sharding column, as the text that is hashed for the row that stores it.

MySQL takes many spellings of one value: 1.5 and "01.50", or "b,a" and 3 for a SET. Those that are sure to be stored
in one way are converted. Any other is refused, since a guess would name the wrong shard.
"""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal

from shardferry.connectors.mysql.enum_labels import as_in_catalog
from shardferry.connectors.mysql.values import TEXT_KINDS, WIDE_CHARSETS, labels, sizes
from shardferry.errors import ConfigError
from shardferry.model.schema import INTEGER_KINDS, Column

Value = int | str | bytes

_NUMBER = r"([-+]?)(?=\.?\d)0*(\d*)(?:\.(\d*))?"
_DATE_TIME = r"(\d{4})-(\d\d?)-(\d\d?)(?:[ T](\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d+))?)?)?(Z|[-+]\d\d:\d\d)?"
_TIME = r"(-?)(\d{1,3}):(\d\d?)(?::(\d\d?)(?:\.(\d+))?)?"
# The digits that MySQL prints back as they were written.
_EXACT_DIGITS = {"float": 6, "double": 15}


def stored_text(column: Column, value: Value) -> bytes:
    """Raises ConfigError, with the spelling that the column takes as its remedy."""
    spell = _SPELLERS.get(column.kind)
    if spell is None:
        raise _refusal(column, "No key can name such a row's shard: shard the table by another column.")
    spelled = spell(column, value)
    return spelled.encode() if isinstance(spelled, str) else spelled


def _refusal(column: Column, remedy: str) -> ConfigError:
    return ConfigError(f"the key cannot be mapped, since {column.name} is {column.type}", remedy=remedy)


def _bytes(value: Value) -> bytes:
    return value if isinstance(value, bytes) else (value if isinstance(value, str) else f"{value:d}").encode()


def _parsed(column: Column, value: Value, pattern: str, remedy: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, _bytes(value).decode("latin-1"), re.ASCII)
    if found is None:
        raise _refusal(column, remedy)
    return found.groups("")


def _sizes(column: Column) -> tuple[int, int]:
    """The numbers in the type's brackets, with 0 for each that is absent."""
    first, second, *_ = [*sizes(column), 0, 0]
    return first, second


def _fraction(column: Column, digits: str, scale: int) -> str:
    # An INSERT would round away further decimals, and a WHERE would not.
    if len(digits := digits.rstrip("0")) > scale:
        raise _refusal(column, f"Give a value with at most {scale} decimals.")
    return f".{digits.ljust(scale, '0')}" if scale else ""


def _fixed_point(column: Column, value: Value) -> str:
    sign, whole, decimals = _parsed(column, value, _NUMBER, "Give a number, in decimal digits.")
    digits, scale = _sizes(column)
    width = digits - scale if column.type.endswith("zerofill") else 0
    is_negative = sign == "-" and bool((whole + decimals).strip("0"))
    return ("-" if is_negative else "") + whole.zfill(max(width, 1)) + _fraction(column, decimals, scale)


def _floating_point(column: Column, value: Value) -> str:
    if column.type not in (column.kind, f"{column.kind} unsigned"):
        raise _refusal(column, "The server rounds or pads such values: shard the table by another column.")
    limit = _EXACT_DIGITS[column.kind]
    remedy = f"Give a number of at most {limit} digits, and at least 0.0001 from zero: others print in several ways."
    sign, whole, decimals = _parsed(column, value, _NUMBER, remedy)
    decimals = decimals.rstrip("0")
    text = (whole or "0") + (f".{decimals}" if decimals else "")
    if len((whole + decimals).lstrip("0")) > limit or Decimal(text) < Decimal("0.0001"):
        raise _refusal(column, remedy)
    return sign.strip("+") + text


def _year(column: Column, value: Value) -> str:
    return _parsed(column, "0000" if value == 0 else value, r"(0000|[12]\d{3})", "Give the year in four digits.")[0]


def _date_time(column: Column, value: Value) -> str:
    remedy = "Give text such as 2024-01-31" + ("." if column.kind == "date" else " 23:59:59.")
    *parts, decimals, zone = _parsed(column, value, _DATE_TIME, remedy)
    year, month, day, hour, minute, second = (int(part or 0) for part in parts)
    date, time = f"{year:04}-{month:02}-{day:02}", f"{hour:02}:{minute:02}:{second:02}"
    fraction = _fraction(column, decimals, _sizes(column)[0])
    if column.kind == "timestamp" and year:
        remedy = (
            "Give a real time with its offset, as in 2024-01-31 23:59:59+00:00: without, it depends on the session."
        )
        if not zone:
            raise _refusal(column, remedy)
        try:
            instant = datetime.fromisoformat(f"{date} {time}{zone}").astimezone(UTC)
        except (ValueError, OverflowError):
            raise _refusal(column, remedy) from None
        return f"{instant:%Y-%m-%d %H:%M:%S}{fraction}"
    if zone or (column.kind == "date" and time != "00:00:00"):
        raise _refusal(column, remedy)
    return date if column.kind == "date" else f"{date} {time}{fraction}"


def _time(column: Column, value: Value) -> str:
    sign, *parts, decimals = _parsed(column, value, _TIME, "Give text such as 23:59:59.")
    text = ":".join(f"{int(part or 0):02}" for part in parts) + _fraction(column, decimals, _sizes(column)[0])
    return sign + text if text.strip("0:.") else text


def _bit(column: Column, value: Value) -> bytes:
    bits, number = _sizes(column)[0], int.from_bytes(value) if isinstance(value, bytes) else value
    if isinstance(number, str) or not 0 <= number < 2**bits:
        raise _refusal(column, f"Give an int or bytes of at most {bits} bits.")
    return number.to_bytes((bits + 7) // 8)


def _characters(column: Column, value: Value) -> str:
    remedy = f"Give a str, and not bytes in {column.charset}."
    # Bytes may be meant in the column's character set, and it is their UTF-8 that is hashed.
    is_other = isinstance(value, bytes) and not (column.charset or "utf8").startswith("utf8")
    if is_other and (column.charset in WIDE_CHARSETS or not _bytes(value).isascii()):
        raise _refusal(column, remedy)
    try:
        return _bytes(value).decode()
    except UnicodeError:
        raise _refusal(column, "Give valid UTF-8.") from None


def _text(column: Column, value: Value) -> str:
    text = _characters(column, value)
    if column.kind == "varchar" and len(text.rstrip(" ")) <= _sizes(column)[0] < len(text):
        raise _refusal(column, "Leave out the spaces that do not fit, which the server would cut off.")
    return text.rstrip(" ") if column.kind == "char" else text


def _binary(column: Column, value: Value) -> bytes:
    return _bytes(value).ljust(_sizes(column)[0] if column.kind == "binary" else 0, b"\0")


def _members(column: Column, value: Value) -> str:
    """An int is an ENUM's position or a SET's bits, as in SQL. The catalog shows some characters of a label as `?`."""
    known, remedy = [*map(as_in_catalog, labels(column))], "Give labels exactly as the column's definition spells them."
    if isinstance(value, int):
        is_enum = column.kind == "enum"
        given = [label for i, label in enumerate(known) if (value == i + 1 if is_enum else value >> i & 1)]
        if not 0 <= value < (len(known) + 1 if is_enum else 2 ** len(known)) or "?" in "".join(given):
            raise _refusal(column, remedy)
        return ",".join(given)
    text = _characters(column, value).rstrip(" ")
    if not text:
        return ""
    given = [text] if column.kind == "enum" else [*dict.fromkeys(text.split(","))]
    shown = [*map(as_in_catalog, given)]
    if not {*shown} <= {*known} or (len(given) > 1 and any(known.count(label) > 1 for label in shown)):
        raise _refusal(column, remedy)
    return ",".join(sorted(given, key=lambda label: known.index(as_in_catalog(label))))


def _uuid(column: Column, value: Value) -> str:
    groups = "-?".join(f"([0-9a-fA-F]{{{length}}})" for length in (8, 4, 4, 4, 12))
    return "-".join(_parsed(column, value, groups, "Give its 32 hex digits, as text.")).lower()


_SPELLERS: Mapping[str, Callable[[Column, Value], str | bytes]] = {
    **dict.fromkeys((*INTEGER_KINDS, "decimal"), _fixed_point),
    **dict.fromkeys(_EXACT_DIGITS, _floating_point),
    **dict.fromkeys(("date", "datetime", "timestamp"), _date_time),
    **dict.fromkeys(TEXT_KINDS, _text),
    **dict.fromkeys(("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"), _binary),
    **dict.fromkeys(("enum", "set"), _members),
    "year": _year,
    "time": _time,
    "bit": _bit,
    "uuid": _uuid,
}
