"""Every problem that can be found before a row moves. Nothing is written to a source or a target."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from shardferry.config import Keyspace, Shard, did_you_mean
from shardferry.errors import ShardferryError, TableError
from shardferry.findings import Examination, Finding
from shardferry.sources import open_source
from shardferry.sources.base import Source
from shardferry.sources.checkup import examine_source, key_remedy
from shardferry.targets.checkup import examine_target
from shardferry.workflow.catalog import Catalog, TableSpec
from shardferry.workflow.discovery import discover
from shardferry.workflow.move import Move
from shardferry.workflow.routing import Route

_SHARDS_AT_ONCE = 8


@dataclass
class _Checked:
    findings: list[Finding] = field(default_factory=list)
    tables: Collection[str] = ()
    # By target shard.
    targets: Mapping[str, Examination] = field(default_factory=dict)


def check_moves(moves: Sequence[Move], names: Collection[str]) -> list[Finding]:
    """The findings about the named workflows. The others are looked at only for the tables that they write."""
    checked = {move.name: _check(move) for move in moves if not move.catalog().cutover.ending}
    for name, finding in _shared_tables(checked):
        checked[name].findings.append(finding)
    found = (replace(each, workflow=name) for name in checked if name in names for each in checked[name].findings)
    return list(dict.fromkeys(found))


def _check(move: Move) -> _Checked:
    workflow = move.workflow
    sources = _examine(workflow.source, partial(examine_source, workflow))
    checked = _Checked(_placed("source", sources))
    if readable := [name for name, found in sources.items() if found.is_readable]:
        try:
            checked.findings += _tables(discover(move), readable)
        except ShardferryError as error:
            if all(error.cause != known.cause for known in checked.findings):
                checked.findings.append(Finding.of(error))
    checked.tables = [name for name, entry in move.catalog().entries.items() if entry.chosen]
    checked.targets = _examine(workflow.target, lambda shard: examine_target(workflow, shard, checked.tables))
    twins = dict(_twins(sources, checked.targets))
    checked.findings += _placed("target", {**checked.targets, **twins})
    return checked


def _examine(keyspace: Keyspace, examine: Callable[[Shard], Examination]) -> dict[str, Examination]:
    with ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
        return dict(zip((shard.name for shard in keyspace.shards), pool.map(examine, keyspace.shards)))


def _placed(side: str, examinations: Mapping[str, Examination]) -> list[Finding]:
    return [
        replace(finding, shard=side if name == "-" else f"{side} {name}")
        for name, found in examinations.items()
        for finding in found.findings
    ]


def _twins(sources: Mapping[str, Examination], targets: Mapping[str, Examination]) -> Iterator[tuple[str, Examination]]:
    """Target shards that are another shard under a second address. Their other findings would only mislead."""
    seen = {identity: f"source shard {name}" for name, found in sources.items() for identity in found.identities}
    for name, found in targets.items():
        if twin := next((seen[identity] for identity in found.identities if identity in seen), None):
            finding = Finding("error", f"it is the same database as {twin}", "Give it a database of its own.")
            yield name, replace(found, findings=(finding,))
        else:
            seen |= dict.fromkeys(found.identities, f"target shard {name}")


def _tables(catalog: Catalog, readable: Sequence[str]) -> Iterator[Finding]:
    workflow = catalog.workflow
    yield from map(Finding.of, catalog.mistakes)
    for pattern in workflow.include:
        if not pattern.exact and not any(pattern.matches(name, workflow.source.schemas) for name in catalog.entries):
            remedy = did_you_mean(pattern.text, catalog.entries) or "Correct it, unless its tables are yet to come."
            yield Finding("warning", f"no table matches {pattern} in tables.include", remedy)
    for name, entry in catalog.entries.items():
        if entry.blocked:
            yield Finding("error", entry.blocked, table=name)
    with closing(open_source(workflow.source.shard(readable[0]), workflow)) as source:
        for spec in catalog.planned.values():
            try:
                yield from _keys(catalog, spec, source, readable[0])
            except TableError as error:
                yield replace(Finding.of(error), table=spec.name)


def _keys(catalog: Catalog, spec: TableSpec, source: Source, shard: str) -> Iterator[Finding]:
    workflow, table = catalog.workflow, source.describe(spec.name)
    if table is None or Route(catalog, spec, table, shard).selection.table.key:
        return
    merges = any(len(spec.plan.sources_of(target.name)) > 1 for target in workflow.target.shards)
    if merges and workflow.target.lake is None:
        remedy = "Add a primary key whose values differ across the source shards."
    else:
        remedy = key_remedy(workflow.source.shard(shard), spec.name)
    if catalog.entries[spec.name].facts.bytes / len(workflow.source.shards) > workflow.max_keyless_bytes:
        yield Finding("error", "it has no usable key, and is larger than max_keyless_bytes", remedy, table=spec.name)
    elif workflow.mode == "stream":
        yield Finding("warning", "it has no usable key, so every change copies all of it", remedy, table=spec.name)


def _shared_tables(checked: Mapping[str, _Checked]) -> Iterator[tuple[str, Finding]]:
    writers: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, each in checked.items():
        for identity in _identities(each.targets.values()):
            for table in each.tables:
                writers[identity, table].add(name)
    for (_, table), names in sorted(writers.items()):
        for name in sorted(names) if len(names) > 1 else ():
            cause = f"workflow {', '.join(sorted(names - {name}))} writes it to the same target"
            yield name, Finding("error", cause, "Add it to tables.ignore in all but one of them.", table=table)


def _identities(examinations: Iterable[Examination]) -> set[str]:
    return {identity for found in examinations for identity in found.identities}
