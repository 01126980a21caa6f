"""Documents, ids and filters as Extended JSON. The expected texts follow its specification."""

import bson
import pytest
from bson import Binary, Code, DatetimeMS, DBRef, Decimal128, Int64, MaxKey, ObjectId, Regex, Timestamp

from shardferry.connectors.mongodb import filters
from shardferry.connectors.mongodb.documents import key_and_json, key_of, walked_json
from shardferry.errors import TableError

OID = "0123456789abcdef01234567"


def document(elements):
    body = b"\x10_id\0\1\0\0\0" + elements + b"\0"
    return (len(body) + 4).to_bytes(4, "little") + body


def element(value):
    return bson.encode({"v": value})[4:-1]


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        (element([1, 1.0, -0.0, Int64(1), None, True]), '[1,1.0,-0.0,{"$numberLong":"1"},null,true]'),
        (element(float("-inf")), '{"$numberDouble":"-Infinity"}'),
        (element(Decimal128("1.10")), '{"$numberDecimal":"1.10"}'),
        (element({"b": 'ñ"\0', "a": {}}), r'{"b":"ñ\"\u0000","a":{}}'),
        (element(DatetimeMS(1001)), '{"$date":"1970-01-01T00:00:01.001Z"}'),
        (element(DatetimeMS(2**62)), f'{{"$date":{{"$numberLong":"{2**62}"}}}}'),
        (element(Binary(b"\xff" * 16, 4)), '{"$binary":{"base64":"/////////////////////w==","subType":"04"}}'),
        (element(Regex("a+", "im")), '{"$regularExpression":{"pattern":"a+","options":"im"}}'),
        (element([Timestamp(1, 2), MaxKey()]), '[{"$timestamp":{"t":1,"i":2}},{"$maxKey":1}]'),
        (element(Code("f", {"x": 1})), '{"$code":"f","$scope":{"x":1}}'),
        (element(DBRef("c", Int64(1))), '{"$ref":"c","$id":{"$numberLong":"1"}}'),
        (element({"$id": 1, "$ref": "c"}), '{"$id":1,"$ref":"c"}'),
        (b"\x06v\0", '{"$undefined":true}'),
        (b"\x0ev\0\2\0\0\0s\0", '{"$symbol":"s"}'),
        (b"\x0cv\0\2\0\0\0c\0" + bytes.fromhex(OID), f'{{"$dbPointer":{{"$ref":"c","$id":{{"$oid":"{OID}"}}}}}}'),
        (element(1) + element(2), '1,"v":2'),
    ],
)
def test_both_routes_spell_every_type(elements, expected):
    text = f'{{"_id":1,"v":{expected}}}'.encode()
    assert key_and_json(document(elements)) == (b"1", text) and walked_json(document(elements)) == text


def test_text_that_is_not_utf8_is_refused_by_its_id():
    with pytest.raises(TableError, match="the document with _id 1 is not valid BSON"):
        key_and_json(document(b"\x02v\0\2\0\0\0\xe9\0"))


def test_ids_have_one_key_just_when_their_values_are_equal():
    groups = [
        [7, 7.0, Int64(7), Decimal128("7.00")],
        [0, -0.0, Decimal128("-0E+5")],
        [0.5, Decimal128("0.50")],
        [0.1],
        [Decimal128("0.1"), Decimal128("0.100")],
        [Int64(2**53 + 1)],
        [2.0**53, Int64(2**53)],
        [2.0**63, Decimal128(str(2**63))],
        [float("nan"), Decimal128("NaN")],
        [float("inf"), Decimal128("Infinity")],
        [Decimal128("1E+6000")],
        [{"a": [1]}, {"a": [1.0]}],
        [1],
        [True],
        ["7"],
    ]
    keys = [{*map(key_of, group)} for group in groups]
    assert all(len(each) == 1 for each in keys) and len(set().union(*keys)) == len(groups)


def test_a_filter_keeps_the_operators_beside_a_regex():
    query = filters.parse(f'{{"a": {{"$regex": "^x", "$ne": "xy"}}, "b": {{"$oid": "{OID}"}}}}')
    assert query == {"a": {"$regex": "^x", "$ne": "xy"}, "b": ObjectId(OID)}


@pytest.mark.parametrize(
    "condition",
    ["{n: 1}", "[]", '{"n": 1, "n": 2}', '{"a": {"$oid": "x"}}', '{"a": {"$date": "soon"}}', f'{{"a": {2**64}}}'],
)
def test_a_filter_that_is_no_query_is_refused(condition):
    with pytest.raises(TableError, match="no query in Extended JSON"):
        filters.parse(condition)


def test_an_initial_filter_has_one_now():
    [query] = filters.at_time(['{"a": "$$NOW", "$expr": {"$in": ["$$NOW", [{"$literal": "$$NOW"}]]}}'], 1.5)
    assert query == {"a": "$$NOW", "$expr": {"$in": [DatetimeMS(1500), [{"$literal": "$$NOW"}]]}}
