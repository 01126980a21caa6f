import hashlib
import re

import pyarrow as pa
import pytest
import xxhash
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes
from hypothesis import given
from hypothesis import strategies as st

from shardferry.errors import ConfigError, TableError
from shardferry.sharding import Pinned, Reference, Sharded, build_vindex

ONE_COLUMN = ["hash", "numeric", "reverse_bits", "xxhash", "binary", "binary_md5", "null"]
EDGES = [0, 2**63 - 1, 2**63, 2**64 - 1, 2**64, 10**19, 10**20, -(2**63), -(2**63) - 1, -1]
values = st.one_of(
    st.none(),
    st.binary(max_size=24),
    (st.integers(-(2**65), 2**65) | st.sampled_from(EDGES)).map(lambda n: str(n).encode()),
    st.sampled_from([b"", b"-", b"--1", b"+1", b"0x10", b"1.0", b" 1", b"1e3", b"0" * 25 + b"7", "٣".encode()]),
)


def one_at_a_time(kind, value, signed):
    text = value or b""
    if kind in ("hash", "numeric", "reverse_bits"):
        if not re.fullmatch(rb"-?[0-9]+" if signed and kind == "hash" else rb"[0-9]+", text):
            return None
        if not -(2**63) <= int(text) < 2**64:
            return None
        block = (int(text) % 2**64).to_bytes(8)
        if kind == "hash":
            return Cipher(TripleDES(bytes(24)), modes.ECB()).encryptor().update(block)
        return block if kind == "numeric" else int(f"{int(text):064b}"[::-1], 2).to_bytes(8)
    ids = {"xxhash": xxhash.xxh64_digest(text)[::-1], "binary_md5": hashlib.md5(text).digest(), "null": b"\0"}
    return ids.get(kind, text) or None


def rule(kind, *columns, regions=None, **params):
    return Sharded(build_vindex(kind, params, columns=len(columns), regions=regions), columns)


def hex_ids(sharded, *columns):
    arrays = [pa.array(column, pa.large_binary()) for column in columns]
    ids = sharded.keyspace_ids(arrays, signed=[True] * len(arrays), rows=len(columns[0]))
    return [id and id.hex() for id in ids.to_pylist()]


@given(st.lists(values, max_size=20), st.booleans())
def test_whole_columns_equal_one_value_at_a_time(column, signed):
    array = pa.array([b"sliced off", *column], pa.large_binary())[1:]
    for kind in ONE_COLUMN:
        ids = rule(kind, "c").keyspace_ids([array], signed=[signed], rows=len(column))
        ids.validate(full=True)
        assert ids.type == pa.binary()
        assert ids.to_pylist() == [one_at_a_time(kind, value, signed) for value in column], kind


def test_hash_of_zero_is_the_well_known_des_block():
    assert hex_ids(rule("hash", "c"), ["0", None]) == ["8ca64de9c1b123a7", None]


def test_regions():
    numbered = rule("region_experimental", "region", "id", region_bytes="2")
    assert hex_ids(numbered, ["258", "x", "1"], ["0", "0", None]) == ["01028ca64de9c1b123a7", None, None]
    named = rule("region_json", "id", "country", region_bytes="1", regions={"Perú": 7})
    assert hex_ids(named, ["0", "0", "0"], ["Perú", "Chile", None]) == ["078ca64de9c1b123a7", None, None]


def test_multicol_pads_all_but_the_last_column():
    sharded = rule("multicol", "a", "b", "c", column_vindex="binary,,binary", column_bytes=",1")
    assert hex_ids(sharded, ["A", None, "A"], ["0", "0", "x"], ["B", "BBBBB", "B"]) == [
        "410000008c42",
        "000000008c424242",
        None,
    ]


def test_pinned_needs_no_columns():
    assert Sharded(Pinned(b"\x80"), ()).keyspace_ids([], signed=[], rows=2).to_pylist() == [b"\x80", b"\x80"]


def test_identities_are_stored_so_they_never_change():
    assert rule("hash", "Customer_ID").identity == 'hash("customer_id")'
    assert rule("multicol", "a", "b", "c").identity == 'multicol[hash:3,hash:3,hash:2]("a","b","c")'
    assert rule("region_experimental", "r", "id", region_bytes="1").identity == 'region_experimental[1]("r","id")'
    assert Sharded(Pinned(b"\0"), ()).identity == "pinned[00]()"
    assert Reference().identity == "reference"


def test_identity_follows_the_region_maps_contents_not_its_order():
    def identity(regions, width="1"):
        return rule("region_json", "id", "c", region_bytes=width, regions=regions).identity

    assert identity({"a": 1, "b": 2}) == identity({"b": 2, "a": 1})
    assert len({identity({"a": 1}), identity({"a": 2}), identity({"a": 1}, "2")}) == 3


@pytest.mark.parametrize(
    ("kind", "params", "columns", "error"),
    [
        ("hash", {}, 2, ConfigError),
        ("region_experimental", {"region_bytes": "3"}, 2, ConfigError),
        ("region_json", {"region_bytes": "1"}, 2, ConfigError),
        ("multicol", {"column_count": "3"}, 2, ConfigError),
        ("multicol", {"column_bytes": "8"}, 2, ConfigError),
        ("multicol", {"column_bytes": "1,1,1"}, 2, ConfigError),
        ("multicol", {}, 9, ConfigError),
        ("multicol", {"column_vindex": "unicode_loose_md5"}, 2, TableError),
        ("unicode_loose_xxhash", {}, 1, TableError),
    ],
)
def test_refused_vindexes(kind, params, columns, error):
    with pytest.raises(error):
        build_vindex(kind, params, columns=columns)
