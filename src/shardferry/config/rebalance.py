"""Which shards of a rebalance give rows to which. The config alone decides, so no other shard is contacted."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import pyarrow as pa

from shardferry.errors import ConfigError
from shardferry.formatting import shard_text
from shardferry.model.moving_rows import hexadecimal_bytes
from shardferry.model.workflow import Keyspace, Rebalance
from shardferry.sharding import Reference, Sharded
from shardferry.sharding.bucket_vindexes import Bucketed
from shardferry.sharding.buckets import sharing_values
from shardferry.sharding.parents import Child

_Pair = tuple[str, str]
_Rule = Sharded | Child | Reference | None
_INTEGER = re.compile(r"-?[0-9]{1,65}")
_OWN_DATABASE = "Give the target a database of its own. It may be on the same server."


def plan_rebalance(source: Keyspace, target: Keyspace, tenants: Sequence[str]) -> Rebalance | None:
    """None for a move of the whole keyspace to other databases. Raises ConfigError."""
    same = _same_databases(source, target)
    if not (same or tenants):
        return None
    pairs = _of_tenants(source, target, tenants, same) if tenants else {*_of_all_rows(source, target)} - {*same}
    if not pairs:
        remedy = f"Give some rows another database in keyspace {target.name}. It may be on the same server."
        raise ConfigError(f"{_same_text(source, *same[0])}, and no row would change its database", remedy=remedy)
    order = [(ours.name, theirs.name) for ours in source.shards for theirs in target.shards]
    return Rebalance(tuple(pair for pair in order if pair in pairs), tuple(same), tuple(dict.fromkeys(tenants)))


def _same_databases(source: Keyspace, target: Keyspace) -> list[_Pair]:
    sources = {endpoint.address: shard for shard in source.shards for endpoint in shard.endpoints}
    found = {}
    for shard in target.shards:
        for ours in (sources[each.address] for each in shard.endpoints if each.address in sources):
            if not target.capabilities.cuts_over or ours.writer.address != shard.writer.address:
                raise ConfigError(_same_text(source, ours.name, shard.name), remedy=_OWN_DATABASE)
            found[ours.name] = shard.name
    return [*found.items()]


def _same_text(source: Keyspace, ours: str, theirs: str) -> str:
    shards = f"{shard_text(theirs, 'target')} and {shard_text(ours, 'source')}"
    return f"{shards} are the same database, {source.shard(ours).writer}"


def _rule_pairs(source: Keyspace, target: Keyspace) -> Iterator[tuple[_Rule, _Rule]]:
    """The two sides' rules for each kind of table: the text of a pattern stands for the tables that it matches."""
    patterns = (pattern for side in (source, target) if side.sharding for pattern in side.sharding.rules.patterns)
    for name in dict.fromkeys(pattern.name if pattern.exact else pattern.text for pattern in patterns):
        ours, theirs = (
            side.sharding.rules.best(name, source.schemas | target.schemas) if side.sharding else None
            for side in (source, target)
        )
        # A rule that cannot be followed blocks its tables.
        if isinstance(ours, _Rule) and isinstance(theirs, _Rule):
            yield ours, theirs


def _of_all_rows(source: Keyspace, target: Keyspace) -> Iterator[_Pair]:
    names = [shard.name for shard in source.shards], [shard.name for shard in target.shards]
    if 1 in map(len, names) or source.sharding is None:
        yield from product(*names)
        return
    for ours, theirs in _rule_pairs(source, target):
        if isinstance(ours, Sharded) and isinstance(theirs, Sharded):
            yield from _sharing(source, target, ours, theirs) or product(*names)
        if isinstance(ours, Sharded | Child) and isinstance(theirs, Sharded | Child) and theirs.null_shard:
            yield from product([ours.null_shard.name] if ours.null_shard else names[0], [theirs.null_shard.name])


def _sharing(source: Keyspace, target: Keyspace, ours: Sharded, theirs: Sharded) -> list[_Pair] | None:
    """None if a row's shard on one side says nothing of its shard on the other."""
    before, after = ours.vindex, theirs.vindex
    if [*map(str.lower, ours.columns)] != [*map(str.lower, theirs.columns)]:
        return None
    if not (isinstance(before, Bucketed) and isinstance(after, Bucketed)):
        pairs = product(source.shards, target.shards) if before == after else ()
        return [(s.name, t.name) for s, t in pairs if s.possible_ids.intersects(t.possible_ids)]
    if not (before.is_like(after) and before.ownership and after.ownership):
        return None
    if before.count is not None or (before.ownership.is_numeric and after.ownership.is_numeric):
        indexes = before.shards_sharing_rows(after)
    else:
        indexes = sharing_values(before.ownership.as_texts(None), after.ownership.as_texts(None))
    return [(before.ownership.owners[s].name, after.ownership.owners[t].name) for s, t in indexes]


def _of_tenants(source: Keyspace, target: Keyspace, tenants: Sequence[str], same: list[_Pair]) -> set[_Pair]:
    rules = [pair for pair in _rule_pairs(source, target) if any(isinstance(rule, Sharded) for rule in pair)]
    if not rules:
        raise ConfigError(
            f"neither keyspace {source.name} nor {target.name} says which column holds a row's tenant",
            remedy='Give one a rule, as in `sharding: {"*": {vindex: identity, column: tenant_id}}`.',
        )
    pairs = set()
    for ours, theirs in rules:
        for tenant, *shards in zip(tenants, _shards_of(source, ours, tenants), _shards_of(target, theirs, tenants)):
            if (pair := (shards[0], shards[1])) in same:
                cause = f"tenant {tenant} would not move: {_same_text(source, *pair)}"
                raise ConfigError(cause, remedy=f"Give it another shard in keyspace {target.name}, or leave it out.")
            pairs.add(pair)
    if not pairs:
        cause = f"no table has a rule with a vindex in both keyspace {source.name} and {target.name}"
        raise ConfigError(cause, remedy="A keyspace of several shards needs `sharding`, to say where a tenant lies.")
    return pairs


def _shards_of(keyspace: Keyspace, rule: _Rule, tenants: Sequence[str]) -> list[str]:
    """Each tenant's shard, or nothing without a rule. Planning confirms it, once it knows the column's type."""
    if len(keyspace.shards) == 1:
        return [keyspace.shards[0].name] * len(tenants)
    if not isinstance(rule, Sharded) or len(rule.columns) != 1:
        return []
    vindex = rule.vindex
    if isinstance(vindex, Bucketed) and vindex.count is None and vindex.ownership:
        as_text = not (vindex.ownership.is_numeric and all(map(_INTEGER.fullmatch, tenants)))
        rule = replace(rule, vindex=replace(vindex, compares_text=as_text))
    found = []
    for tenant in tenants:
        value = pa.array([hexadecimal_bytes(tenant) or tenant.encode()], pa.large_binary())
        id = rule.keyspace_ids([value], signed=[tenant.startswith("-")], rows=1)[0].as_py()
        if id is None:
            remedy = "Correct it, or add it to a shard's `owns`." if keyspace.has_buckets else "Correct it."
            raise ConfigError(f"{rule} gives tenant {tenant} no shard of keyspace {keyspace.name}", remedy=remedy)
        found.append(next(shard.name for shard in keyspace.shards if shard.possible_ids.contains(id)))
    return found
