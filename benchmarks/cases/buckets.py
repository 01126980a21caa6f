"""What an application's own sharding costs: a copy under each vindex beside `hash`, and planning many buckets."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes

from benchmarks.rig import Rig, checksum, keyspace, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from benchmarks.tables import NARROW, Checksum, total
from shardferry.config import load_config
from shardferry.model.schema import Column
from shardferry.planning.catalog import build_catalog
from shardferry.state import TableFacts

_CUSTOMERS = 100_000
_NEW = [f"new{number}" for number in range(4)]
_TABLES = 100
_QUARTER = _CUSTOMERS // 4
# String.hashCode of up to five digits, which cannot overflow. ASCII('') is 0.
_STRING_HASH = " + ".join(f"ASCII(SUBSTRING(REVERSE(customer_id), {at + 1}, 1)) * {31**at}" for at in range(5))
# For each vindex: its params, what the four shards own, and SQL for the number of a row's shard.
_VINDEXES: Mapping[str, tuple[dict[str, Any], Sequence[Any], str]] = {
    "identity": ({}, [f"{n * _QUARTER}..{(n + 1) * _QUARTER - 1}" for n in range(4)], f"customer_id DIV {_QUARTER}"),
    "mod": ({"count": 4}, range(4), "customer_id % 4"),
    "crc32": ({"count": 4}, range(4), "CRC32(customer_id) % 4"),
    # Of its three types, this one takes the most work.
    "java_hash": ({"count": 4, "type": "string"}, range(4), f"({_STRING_HASH}) % 4"),
}


def vindexes(rig: Rig, sheet: Sheet) -> None:
    rows = rig.sized(500_000)
    sheet.work = f"Split {rows:,} narrow rows from 1 shard to 4, under each vindex"
    seed = rig.seed(NARROW, rows)
    targets = {"hash": (keyspace(rig.target, _NEW), _expected(rig, seed, _shard_by_hash()))}
    for name, (_, _, shard) in _VINDEXES.items():
        targets[name] = _owning(rig, name), _expected(rig, seed, shard)
    for _ in range(rig.runs):
        for name, (target, expected) in targets.items():
            _copy(rig, sheet, name, rig.config("split", keyspace(rig.source, [seed]), target), expected)
    for name in _VINDEXES:
        sheet.at_most(f"{name}, times as long as hash", sheet.median(f"{name}, s") / sheet.median("hash, s"), 1.1)


def text_tenants(rig: Rig, sheet: Sheet) -> None:
    """The tenants are digits, so that `hash` can take the same column."""
    rows, tenants = rig.sized(500_000), 1000
    sheet.work = f"Split {rows:,} narrow rows from 1 shard to 4, by a VARCHAR with {tenants:,} listed tenants"
    rig.fill("shop", NARROW, rows)
    fewer = f"UPDATE shop.orders SET customer_id = customer_id % {tenants}"
    as_text = "ALTER TABLE shop.orders MODIFY customer_id VARCHAR(20) COLLATE utf8mb4_0900_ai_ci NOT NULL"
    sql(rig.source, "SET sql_log_bin = 0", fewer, as_text, "ANALYZE TABLE shop.orders")
    listed = _owning(rig, "identity")
    for number, shard in enumerate(listed["shards"].values()):
        shard["owns"] = [*range(number, tenants, len(_NEW))]
    targets = {
        "hash": (keyspace(rig.target, _NEW), _expected(rig, "shop", _shard_by_hash())),
        "identity": (listed, _expected(rig, "shop", "customer_id % 4")),
    }
    for _ in range(rig.runs):
        for name, (target, expected) in targets.items():
            _copy(rig, sheet, name, rig.config("split", keyspace(rig.source, ["shop"]), target), expected)
    sheet.at_most("identity, times as long as hash", sheet.median("identity, s") / sheet.median("hash, s"), 1.1)


def parent(rig: Rig, sheet: Sheet) -> None:
    """Both copies take both tables, and put each row on the same shard."""
    rows = rig.sized(500_000)
    sheet.work = f"Split {rows:,} narrow rows and their customers from 1 shard to 4, by a column and by the parent"
    rig.fill("shop", NARROW, rows)
    customers = "CREATE TABLE shop.customers (id BIGINT PRIMARY KEY) SELECT DISTINCT customer_id AS id FROM shop.orders"
    sql(rig.source, "SET sql_log_bin = 0", customers, "ANALYZE TABLE shop.customers")
    expected, target = _expected(rig, "shop", "customer_id % 4"), _owning(rig, "mod")
    own = target["sharding"]["*"]
    rules = {"column": own, "parent": {"parent": "customers", "join": {"customer_id": "id"}}}
    for _ in range(rig.runs):
        for name, rule in rules.items():
            sharding = {"customers": {**own, "column": "id"}, "orders": rule}
            config = rig.config("split", keyspace(rig.source, ["shop"]), {**target, "sharding": sharding})
            _copy(rig, sheet, name, config, expected)


def _owning(rig: Rig, vindex: str) -> dict[str, Any]:
    params, owns, _ = _VINDEXES[vindex]
    shards = {name: {"url": rig.target.url(name), "owns": owned} for name, owned in zip(_NEW, owns)}
    return {"shards": shards, "sharding": {"*": {"vindex": vindex, "column": "customer_id", "params": params}}}


def _shard_by_hash() -> str:
    """SQL for Vitess's `hash`, as worked out here and not by shardferry."""
    des = Cipher(TripleDES(bytes(24)), modes.ECB()).encryptor()
    homes = "".join(str(des.update(customer.to_bytes(8, "big"))[0] // 64) for customer in range(_CUSTOMERS))
    return f"ASCII(SUBSTRING(_binary'{homes}', customer_id + 1, 1)) - ASCII('0')"


def _expected(rig: Rig, database: str, shard: str) -> list[Checksum]:
    queries = (f"{NARROW.checksum_sql} WHERE {shard} = {number}" for number in range(len(_NEW)))
    return [total(sql(rig.source, f"USE {database}", query)) for query in queries]


def _copy(rig: Rig, sheet: Sheet, name: str, config: Path, expected: list[Checksum]) -> None:
    usage = rig.measure(shardferry("run", config))
    sheet.record(f"{name}, s", usage.seconds)
    sheet.record(f"{name}, own CPU s", usage.cpu_seconds)
    require_equal(f"the shards under {name}", [checksum(rig.target, NARROW, each) for each in _NEW], expected)
    rig.clear_target()


@dataclass(frozen=True)
class _Resharding:
    """Two keyspaces that deal the same buckets out to their shards in turn."""

    name: str
    rule: Mapping[str, Any]
    column: Column
    buckets: Sequence[int | str]
    sources: int
    # A multiple of `sources`, so that there is one stream for each.
    targets: int


def planning(rig: Rig, sheet: Sheet) -> None:
    """No server is asked."""
    tenants = rig.sized(100_000)
    sheet.work = f"Load a config and plan {_TABLES} tables, with 1,024 buckets or {tenants:,} tenants on each side"
    for run in range(rig.runs):
        for each in _reshardings(tenants):
            path = _write_config(rig, each, run)
            facts = {f"t{number}": TableFacts(f"t{number}", (each.column,)) for number in range(_TABLES)}
            began = time.perf_counter()
            workflow = load_config(path).workflow("move")
            loaded = time.perf_counter()
            catalog = build_catalog(workflow, facts, {}, {})
            found = len(catalog.streams)
            sheet.record(f"{each.name}, planning s", time.perf_counter() - loaded)
            sheet.record(f"{each.name}, loading s", loaded - began)
            require_equal("streams", found, each.targets)
            require_equal("plans", Counter(len(s.plan.streams) for s in catalog.planned.values()), {found: _TABLES})
    for each in _reshardings(tenants):
        sheet.at_most(f"{each.name}, planning s", sheet.median(f"{each.name}, planning s"), 1)


def _reshardings(tenants: int) -> Iterator[_Resharding]:
    number = Column("tenant", "bigint", False)
    text = Column("tenant", "varchar(40)", False, "utf8mb4", "utf8mb4_0900_ai_ci")
    mod, identity = {"vindex": "mod", "params": {"count": 1024}}, {"vindex": "identity"}
    yield _Resharding("buckets on 1,024 shards", mod, number, range(1024), 1024, 1024)
    yield _Resharding("buckets on 16 shards", mod, number, range(1024), 16, 16)
    yield _Resharding("integer tenants", identity, number, range(tenants), 8, 16)
    yield _Resharding("text tenants", identity, text, [f"Tenant-{n}" for n in range(tenants)], 8, 16)


def _write_config(rig: Rig, resharding: _Resharding, run: int) -> Path:
    def side(name: str, count: int) -> dict[str, Any]:
        # The planner remembers a layout by its shards' names, so each run has others.
        shards = {
            f"run{run}db{n}": {"url": f"mysql://app@{name}.invalid/db{n}", "owns": [*resharding.buckets[n::count]]}
            for n in range(count)
        }
        return {"shards": shards, "sharding": {"*": {**resharding.rule, "column": "tenant"}}}

    keyspaces = {"old": side("old", resharding.sources), "new": side("new", resharding.targets)}
    path = rig.folder("plan") / "shardferry.yaml"
    # JSON is YAML, and is written many times as fast.
    path.write_text(json.dumps({"keyspaces": keyspaces, "workflows": {"move": {"source": "old", "target": "new"}}}))
    return path
