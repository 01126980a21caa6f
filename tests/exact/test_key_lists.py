"""Lists of integer keys, as they go into SQL."""

import pytest

from shardferry.connectors.mysql.values import matching
from shardferry.errors import ServerError
from shardferry.model.schema import Column, rows_of


def conditions(kind, *values):
    return [*matching([Column("id", kind)], rows_of(["id"], [(value,) for value in values]))]


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("bigint", [b"10", b"-9223372036854775808", b"9"], ["`id` IN (-9223372036854775808,9,10)"]),
        (
            "bigint unsigned",
            [b"18446744073709551615", None, b"0"],
            ["`id` IS NULL", "`id` IN (0,18446744073709551615)"],
        ),
        ("int(5) unsigned zerofill", [b"00012", b"00009"], ["`id` IN (9,12)"]),
        ("int unsigned", [b"-1", b"2"], ["`id` IN (-1,2)"]),
        ("int", [None], ["`id` IS NULL"]),
        ("int", [], []),
    ],
)
def test_every_value_is_listed_exactly(kind, values, expected):
    assert conditions(kind, *values) == expected


@pytest.mark.parametrize("value", [b"1) OR (1", b"", b"\xff"])
def test_what_is_no_number_is_refused(value):
    with pytest.raises(ServerError, match="not a value of its column's type"):
        conditions("int", b"1", value)
