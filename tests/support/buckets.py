"""Keyspaces that an application shards by itself, and where a row belongs in them by plain Python."""

import zlib
from copy import copy
from dataclasses import dataclass, field

from support.oracle import even, shard_of


def java_hash_code(value, kind):
    if kind == "string":
        text, code = str(value).encode("utf-16-be"), 0
        for at in range(0, len(text), 2):
            code = 31 * code + int.from_bytes(text[at : at + 2])
    else:
        code = value if kind == "int" else (value % 2**64) ^ (value % 2**64 >> 32)
    return (code + 2**31) % 2**32 - 2**31


def _holds(owned, bucket):
    if isinstance(owned, str) and ".." in owned:
        low, high = owned.split("..")
        return (not low or int(low) <= bucket) and (not high or bucket <= int(high))
    return str(owned) == str(bucket)


@dataclass(frozen=True)
class Layout:
    """A vindex and its shards, each with a list of what it owns. Vitess's vindexes have None there."""

    vindex: str
    owns: dict
    params: dict = field(default_factory=dict)

    def rule(self, column, **more):
        return {"vindex": self.vindex, "column": column, **({"params": self.params} if self.params else {}), **more}

    def bucket(self, value):
        if self.vindex == "identity":
            return value
        if self.vindex == "mod":
            number = abs(value) if self.params.get("negative") == "abs" else value
        elif self.vindex == "crc32":
            number = zlib.crc32(value if isinstance(value, bytes) else str(value).encode())
        else:
            number = abs(java_hash_code(value, self.params["type"]))
        return number % self.params["count"]

    def shard_of(self, value):
        """None if no shard owns it."""
        if None in self.owns.values():
            return shard_of(self.owns, self.vindex, value)
        bucket = self.bucket(value)
        listed = [name for name, owned in self.owns.items() if any(_holds(each, bucket) for each in owned)]
        return next(iter(listed or [name for name, owned in self.owns.items() if "*" in owned]), None)

    def keyspace(self, urls, rules):
        shards = {n: urls[n] if owned is None else {"url": urls[n], "owns": owned} for n, owned in self.owns.items()}
        return {"shards": shards, **({"sharding": rules} if len(shards) > 1 else {})}


def counted(vindex, count, **params):
    """The shards db0, db1 and so on, each with the bucket of its number."""
    return Layout(vindex, {f"db{i}": [i] for i in range(count)}, {"count": count, **params})


def listed(*owns):
    """`identity`, with what db0, db1 and so on own."""
    return Layout("identity", {f"db{i}": each if isinstance(each, list) else [each] for i, each in enumerate(owns)})


def hashed(count):
    return Layout("hash", dict.fromkeys(even(count)))


ONE = hashed(1)


def sharded(cluster, old, new, column="id", rules=None, **options):
    """A Cluster between two Layouts, which shard every table by `column` but for those in `rules`.

    A rule may be a function of the Layout. `cluster` is the fixture. The result has the layouts as `old` and `new`,
    and its `insert` places rows by `old`.
    """
    made = cluster(list(old.owns), list(new.owns), **options)
    for name, layout, databases in (("old", old, made.sources), ("new", new, made.targets)):
        urls = {shard: database.url for shard, database in databases.items()}
        own = {table: rule(layout) if callable(rule) else copy(rule) for table, rule in (rules or {}).items()}
        made.config["keyspaces"][name] = layout.keyspace(urls, {"*": layout.rule(column), **own})
    made.old, made.new = old, new
    made.source_of = lambda value: made.sources[old.shard_of(value)]
    return made
