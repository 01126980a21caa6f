"""ZEROFILL pads a number when MySQL prints it. An application writes 42 and not 00000042, and Vitess hashes that."""

import re

import pyarrow as pa
import pyarrow.compute as pc

# Among a rule's params, for a keyspace whose rows were placed by the padded text.
KEEP_ZEROS = "`zerofill: keep`"

_ZEROFILL = re.compile(r"(\w*int|decimal|float|double)(?:\((\d+)(?:,(\d+))?\))? unsigned zerofill")


def is_padded(sql_type: str) -> bool:
    """Whether a value of this type can be read with zeros before its first digit."""
    found = _ZEROFILL.fullmatch(sql_type.lower())
    if found is None:
        return False
    kind, digits, scale = found.groups()
    if kind == "double" and digits:
        return False  # It is read through a multiplication, which drops the padding.
    if kind == "float" and digits:
        return int(digits) - int(scale) - bool(int(scale)) > 1  # Its width counts the point.
    return digits is None or int(digits) - int(scale or 0) > 1


def unpadded(numbers: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(numbers, r"^0+(\d)", r"\1")
