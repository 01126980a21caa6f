"""Where a row belongs, worked out without any of the product's code."""

import hashlib
from functools import cache

import xxhash
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes

_DES = Cipher(TripleDES(bytes(24)), modes.ECB())


@cache
def keyspace_id(vindex, value):
    text = value if isinstance(value, bytes) else str(value).encode()
    if vindex == "hash":
        return _DES.encryptor().update((int(text) % 2**64).to_bytes(8, "big"))
    if vindex == "xxhash":
        return xxhash.xxh64(text).intdigest().to_bytes(8, "little")
    if vindex == "binary_md5":
        return hashlib.md5(text).digest()
    assert vindex == "numeric"
    return int(text).to_bytes(8, "big")


def shard_of(shards, vindex, value):
    if len(shards) == 1:
        return next(iter(shards))
    position = keyspace_id(vindex, value).hex()
    [found] = [name for name in shards if name.split("-")[0] <= position < (name.split("-")[1] or "g")]
    return found


def even(count):
    """The names of `count` even shards."""
    bounds = ["", *(f"{i * 256 // count:02x}" for i in range(1, count)), ""]
    return [f"{bounds[i]}-{bounds[i + 1]}" for i in range(count)]
