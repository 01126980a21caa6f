"""Which source and target shards a switch or a reverse hands over together.

A stream writes its target only while that is fenced, and reads a source that takes the writes. So both ends of every
stream, forward or reverse, must change sides together. A *group* is a set of shards that streams join.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Literal

from shardferry.errors import ConfigError
from shardferry.formatting import shard_text
from shardferry.model.workflow import Keyspace, Workflow
from shardferry.planning.catalog import Catalog
from shardferry.planning.pruning import Pairing
from shardferry.planning.reverse import reversed_catalog
from shardferry.sharding import KeyRange
from shardferry.state.cutovers import Cutover, Handover
from shardferry.suggestions import choose_from

_WHOLE_KEYSPACE = "Leave out --keyrange."

# The names of a source shard and a target shard.
_Pair = tuple[str, str]


def plan_handover(
    catalog: Catalog,
    cutover: Cutover,
    command: Literal["switch", "reverse"],
    keyrange: KeyRange | None = None,
    shards: Collection[str] | None = None,
) -> Handover | None:
    """Those of the chosen shards that are not yet switched (or reversed). None if there are none."""
    if keyrange is not None and shards is not None:
        raise ConfigError("--keyrange and --shard cannot be given together", remedy="Leave one out.")
    if shards is not None:
        chosen = _named_groups(catalog, shards)
    else:
        chosen = _everything(catalog.workflow) if keyrange is None else _groups_in(catalog, keyrange)
    is_reverse = command == "reverse"
    sources = tuple(name for name in chosen.sources if (name in cutover.sources) == is_reverse)
    targets = tuple(name for name in chosen.targets if (name in cutover.targets) == is_reverse)
    return Handover(command, sources, targets) if sources else None


def separate_groups(catalog: Catalog) -> list[Handover]:
    """The smallest sets of source and target shards that can be switched apart from the others."""
    workflow = catalog.workflow
    pairs = {pair for joined, _, _ in _joins(catalog) for pair in joined}
    if workflow.rebalance:
        # A database that gives and takes rows has one route, so it changes sides in both of its roles at once.
        giving, taking = ({shard.name for shard in side.shards} for side in (workflow.giving, workflow.taking))
        pairs |= {(s, t) for s, t in workflow.rebalance.same_databases if s in giving and t in taking}
    elif _has_keyranges(workflow.source) and _has_keyranges(workflow.target):
        # Whatever the tables, two routes may not hold the same keyspace id.
        sources, targets = workflow.source.shard_starts, workflow.target.shard_starts
        pairs |= {(sources[s][0], targets[t][0]) for s, t in Pairing("sharing").pairs(sources, targets)}
    groups = _connected(workflow, pairs)
    # A shard that no stream reaches, as when no table can be planned, has nothing to say which side it should be on.
    return groups if all(group.sources and group.targets for group in groups) else [_everything(workflow)]


def decided(cutover: Cutover, *, one_way: bool) -> dict[str, object]:
    """The changes to the record that make its handover final."""
    handover = cutover.handover
    assert handover is not None

    def changed(switched: Collection[str], names: Collection[str]) -> tuple[str, ...]:
        return tuple(sorted({*switched} | {*names} if handover.command == "switch" else {*switched} - {*names}))

    return {
        "sources": changed(cutover.sources, handover.sources),
        "targets": changed(cutover.targets, handover.targets),
        "one_way": changed(cutover.one_way, handover.targets if one_way else ()),
        "handover": replace(handover, decided=True),
    }


def _named_groups(catalog: Catalog, names: Collection[str]) -> Handover:
    """The groups of the named shards. Each must be named whole, on one side or the other."""
    workflow = catalog.workflow
    if not names:
        raise ConfigError("no shard is named", remedy="Name one, or leave out --shard for the whole keyspace.")
    sources, targets = _by_side(workflow, names)
    groups = separate_groups(catalog)
    touched = [group for group in groups if sources & {*group.sources} or targets & {*group.targets}]
    for group in touched:
        if sources >= {*group.sources} or targets >= {*group.targets}:
            continue
        if len(groups) == 1:
            raise _all_joined(catalog)
        raise ConfigError(
            f"{shard_text(', '.join(group.sources), 'source')} and {shard_text(', '.join(group.targets), 'target')}"
            " share rows, so they can only change sides together",
            remedy=f"Name these with --shard: {', '.join(group.sources)}.",
        )
    return _in_order(
        workflow, {name for group in touched for name in group.sources}, {n for g in touched for n in g.targets}
    )


def _by_side(workflow: Workflow, names: Iterable[str]) -> tuple[set[str], set[str]]:
    """The source shards and the target shards that are named. A name that both sides have means the source's."""
    sources: set[str] = set()
    targets: set[str] = set()
    for name in names:
        if found := _shard_name(workflow.giving, name):
            sources.add(found)
        elif found := _shard_name(workflow.taking, name):
            targets.add(found)
        else:
            known = dict.fromkeys(shard.name for shard in (*workflow.giving.shards, *workflow.taking.shards))
            cause = f"neither {workflow.source.name} nor {workflow.target.name} has a shard {name!r}"
            if workflow.rebalance:
                raise ConfigError(f"{cause} whose rows move", remedy=f"Name one of these: {', '.join(known)}.")
            raise ConfigError(cause, remedy=choose_from(name, known))
    return sources, targets


def _shard_name(keyspace: Keyspace, name: str) -> str | None:
    try:
        return keyspace.shard(name).name
    except ConfigError:
        return None


def _groups_in(catalog: Catalog, keyrange: KeyRange) -> Handover:
    """The shards in the keyrange, which no stream may leave."""
    workflow = catalog.workflow
    for keyspace in (workflow.source, workflow.target):
        if keyspace.has_buckets:
            cause = f"the shards of keyspace {keyspace.name} own buckets, and have no keyranges"
            raise ConfigError(cause, remedy="Name the shards with --shard.")
    if keyrange == KeyRange():
        return _everything(workflow)
    chosen = Handover("switch", _shards_in(workflow.giving, keyrange), _shards_in(workflow.taking, keyrange))
    groups = separate_groups(catalog)
    for group in groups:
        inside = [name in chosen.sources for name in group.sources] + [name in chosen.targets for name in group.targets]
        if any(inside) and not all(inside):
            together = f"Leave out --keyrange, and name these with --shard: {', '.join(group.sources)}."
            raise _leaving(catalog, chosen, together if len(groups) > 1 else _WHOLE_KEYSPACE)
    return chosen


def _all_joined(catalog: Catalog) -> ConfigError:
    """Why the keyspace is one group. It names a table that joins all the shards by itself, if there is one."""
    cause, remedy = "a part of the keyspace cannot be switched", "Leave out --shard."
    if not catalog.planned:
        return ConfigError(f"{cause}, since no table has a plan", remedy="See `shardferry plan`.")
    for pairs, table, reason in _joins(catalog):
        if len(_connected(catalog.workflow, pairs)) == 1:
            return ConfigError(f"{cause}, since its streams join all the shards: {reason}", remedy=remedy, table=table)
    return ConfigError(f"{cause}, since the tables' streams together join all its shards", remedy=remedy)


def _leaving(catalog: Catalog, part: Handover, remedy: str) -> ConfigError:
    """Name a stream that has only one of its ends in the part."""
    table, reason, (source, target) = next(
        (table, reason, pair)
        for pairs, table, reason in _joins(catalog)
        for pair in pairs
        if (pair[0] in part.sources) != (pair[1] in part.targets)
    )
    cause = (
        f"this part of the keyspace cannot be switched alone, since the stream between {shard_text(source, 'source')}"
        f" and {shard_text(target, 'target')} is not pruned: {reason}"
    )
    return ConfigError(cause, remedy=remedy, table=table)


def _joins(catalog: Catalog) -> Iterator[tuple[list[_Pair], str, str]]:
    """Each distinct set of forward or reverse streams, with a table that has it and the reason why."""
    back = reversed_catalog(catalog, Cutover(tables=tuple(catalog.planned)))
    seen = set()
    for is_reverse, planned in ((False, catalog.planned), (True, back.planned)):
        for table, spec in planned.items():
            plan = spec.plan
            # Most tables share one tuple of streams.
            if (key := (is_reverse, id(plan.streams))) in seen:
                continue
            seen.add(key)
            if is_reverse:
                reason = f"in reverse replication, where the sides are swapped, {plan.reason}"
                yield [(stream.target, stream.source) for stream in plan.streams], table, reason
            else:
                yield [(stream.source, stream.target) for stream in plan.streams], table, plan.reason


def _connected(workflow: Workflow, pairs: Iterable[_Pair]) -> list[Handover]:
    """The connected components of the shards. The two sides may use the same names."""
    group_of = {("source", shard.name): {("source", shard.name)} for shard in workflow.giving.shards}
    group_of |= {("target", shard.name): {("target", shard.name)} for shard in workflow.taking.shards}
    for source, target in pairs:
        smaller, larger = sorted((group_of["source", source], group_of["target", target]), key=len)
        if smaller is not larger:
            larger |= smaller
            group_of.update(dict.fromkeys(smaller, larger))
    groups = {id(group): group for group in group_of.values()}.values()
    return [
        _in_order(workflow, *({name for each, name in group if each == side} for side in ("source", "target")))
        for group in groups
    ]


def _in_order(workflow: Workflow, sources: Collection[str], targets: Collection[str]) -> Handover:
    return Handover(
        "switch",
        tuple(shard.name for shard in workflow.giving.shards if shard.name in sources),
        tuple(shard.name for shard in workflow.taking.shards if shard.name in targets),
    )


def _everything(workflow: Workflow) -> Handover:
    sources, targets = (tuple(shard.name for shard in side.shards) for side in (workflow.giving, workflow.taking))
    return Handover("switch", sources, targets)


def _has_keyranges(keyspace: Keyspace) -> bool:
    return not keyspace.has_buckets and all(shard.keyrange for shard in keyspace.shards)


def _shards_in(keyspace: Keyspace, keyrange: KeyRange) -> tuple[str, ...]:
    inside = []
    for shard in keyspace.shards:
        if shard.keyrange is None:
            cause = f"keyspace {keyspace.name} is sharded by hand, and has no keyranges"
            raise ConfigError(cause, remedy=_WHOLE_KEYSPACE)
        if keyrange.covers(shard.keyrange):
            inside.append(shard.name)
        elif keyrange.intersects(shard.keyrange):
            raise ConfigError(
                f"the keyrange {keyrange} holds only a part of {shard_text(shard.name)} of keyspace {keyspace.name}",
                remedy="Name a range that is whole shards on both sides.",
            )
    return tuple(inside)
