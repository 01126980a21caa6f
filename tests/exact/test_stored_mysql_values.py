"""What the MySQL connector has stored opens, and is written again byte for byte."""

import json

import pytest

from shardferry.connectors.mysql.binlog.position import parse_position
from shardferry.connectors.mysql.source.watches import from_notes, to_notes
from shardferry.connectors.mysql.target.records import Record
from shardferry.model.stored import from_stored, to_stored

POSITION = '{"gtids": "0-1-5", "server": "", "file": "bin.000001", "offset": 4, "blind_to_xa": false}'
NOTES = (
    '[{"schema": "shop", "table": "t", "names": ["id", "v"], "columns": [{"name": "id", "type": "int",'
    ' "nullable": false, "charset": null, "collation": null, "generated": false, "as_text": false, "is_coded": false}],'
    ' "epochs": [[null, 1, [0], [null], null], [["0", 7, 1], 2, [0], ["5"], [8]]], "actions": ["delete"],'
    ' "child_columns": ["t_id"], "sets_null": false, "until": ["0", 9, 1], "is_versioned": false}]'
)
# The lone surrogate stands for a byte of a definition that is not UTF-8.
RECORD = (
    '{"workflow": "w", "placement": "p", "sources": ["-"], "parts": {"column:v": "`v` binary(1) DEFAULT \'\\udcff\'"},'
    ' "options": "", "partitioning": "", "debt": {"index:v": "ADD KEY `v` (`v`)"}, "foreign_keys": {"k": ["u", "x"]},'
    ' "origins": {}, "user_made": false, "has_key": true, "declared_types": {}}'
)


@pytest.mark.parametrize("text", [POSITION, POSITION[:-1] + ', "replicated": "1/0-2-3"}'])
def test_a_position(text):
    assert str(parse_position(text)) == text


def test_watches():
    [watch] = from_notes(NOTES)
    assert (watch.until, watch.epochs[1].since, watch.epochs[1].trailing) == (("0", 9, 1), ("0", 7, 1), (8,))
    assert to_notes([watch]) == NOTES


def test_watches_from_before_hidden_columns_were_known():
    older = NOTES.replace("[null], null]", "[null]]").replace(', "is_versioned": false', "")
    assert from_notes(older) == from_notes(NOTES)


def test_a_record():
    assert json.dumps(to_stored(from_stored(Record, json.loads(RECORD)))) == RECORD
