"""What `routes --json` prints: all that an application needs to route by itself. See docs/reference/routes-json.md."""

import math
from collections.abc import Sequence
from typing import Any

from shardferry.errors import ConfigError
from shardferry.model.workflow import Keyspace, Shard
from shardferry.planning.catalog import reason_of
from shardferry.planning.key_router import KeyRouter
from shardferry.planning.key_routers import KeyRouters
from shardferry.planning.move import Move
from shardferry.planning.rule_text import parents_json
from shardferry.routes import Route
from shardferry.sharding import Bucketed, Reference, Sharded, Vindex
from shardferry.sharding.buckets import REST
from shardferry.sharding.vindexes import NamedRegion

_Json = dict[str, Any]


def routes_json(move: Move, routes: Sequence[Route]) -> _Json:
    tables: dict[str, list[_Json]] = {}
    for route in routes:
        place = {"keyrange": route.keyrange and str(route.keyrange), "keyspace": route.keyspace, "shard": route.shard}
        place |= {"renamed_to": route.renamed_to} if route.renamed_to else {}
        tables.setdefault(route.table, []).append(place)
    routers, keyspaces = KeyRouters(move.workflow, move.store), {}
    for keyspace in (move.workflow.source, move.workflow.target):
        if routed := dict.fromkeys(route.table for route in routes if route.keyspace == keyspace.name):
            rules = {table: _rule(routers, table, keyspace) for table in routed}
            keyspaces[keyspace.name] = {"shards": _shards(keyspace, rules), "rules": rules}
    tenants = {"tenants": [*move.workflow.tenants]} if move.workflow.tenants else {}
    return {"workflow": move.name, **tenants, "tables": tables, "keyspaces": keyspaces}


def _rule(routers: KeyRouters, table: str, keyspace: Keyspace) -> _Json:
    if len(keyspace.shards) == 1 and not keyspace.has_buckets:
        return {"kind": "unsharded"}
    try:
        router = routers.of(table, keyspace)
    except ConfigError as error:
        return {"kind": "unknown", "reason": reason_of(error)}
    if isinstance(router.rule, Sharded):
        return _sharded(router.rule, router)
    if isinstance(router.rule, Reference):
        return {"kind": "reference"}
    return {"kind": "unknown", "reason": f"keyspace {keyspace.name} has no rule for it that can be followed"}


def _sharded(rule: Sharded, router: KeyRouter) -> _Json:
    vindex, buckets = rule.vindex, None
    if isinstance(vindex, Bucketed):
        buckets = "texts" if vindex.compares_text else "integers"
    return {
        "kind": "sharded",
        "vindex": vindex.type,
        "params": _params(vindex),
        "columns": [
            {"name": column.name, "type": column.type, "charset": column.charset, "collation": column.collation}
            for column in router.columns
        ],
        "buckets": buckets,
        "keeps_zeros": rule.keeps_zeros,
        "null_shard": rule.null_shard and rule.null_shard.name,
        "parents": parents_json(rule),
    }


def _params(vindex: Vindex) -> _Json:
    if isinstance(vindex, NamedRegion):
        regions = {name: int.from_bytes(prefix) for name, prefix in vindex.prefixes}
        return {"region_bytes": len(vindex.prefixes[0][1]), "region_map": regions}
    return vindex.params


def _shards(keyspace: Keyspace, rules: _Json) -> _Json:
    """Also those that have no route, since what they own is no part of another shard's "*"."""
    owns = _owns(keyspace, {rule.get("buckets") for rule in rules.values()}) if keyspace.has_buckets else {}
    return {
        shard.name: {
            **_address(shard),
            "keyrange": str(shard.keyrange) if shard.keyrange and not keyspace.has_buckets else None,
            "owns": owns.get(shard.name),
        }
        for shard in keyspace.shards
    }


def _address(shard: Shard) -> _Json:
    primary = shard.writer
    socket = primary.socket or primary.path
    return {
        "host": None if socket else primary.host,
        "port": None if socket else primary.port,
        "socket": primary.socket,
        "database": primary.database,
    }


def _owns(keyspace: Keyspace, kinds: set[str | None]) -> _Json:
    """By shard. Integers are written as strings, since many JSON parsers round those above 2**53."""
    assert keyspace.sharding is not None
    ownership = keyspace.sharding.bucket_vindexes[0].ownership
    assert ownership is not None
    owned: list[_Json] = [
        {
            "integers": [],
            "ranges": [],
            "texts": [value for value in owner.values if value != REST] if "texts" in kinds else [],
            "rest": REST in owner.values,
        }
        for owner in ownership.owners
    ]
    if "integers" in kinds:
        for number, index in ownership.as_integers.listed.items():
            owned[index]["integers"].append(str(number))
        for low, high, index in ownership.as_integers.ranges:
            owned[index]["ranges"].append([None if math.isinf(end) else str(end) for end in (low, high)])
    return {owner.name: each for owner, each in zip(ownership.owners, owned)}
