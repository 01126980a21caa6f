"""Every problem that can be found before a row moves. Nothing is written to a source or a target."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from shardferry.connectors.registry import source_side, target_side
from shardferry.errors import ServerError, ShardferryError
from shardferry.model.findings import Finding, PreflightResult
from shardferry.model.workflow import Keyspace, Shard, Workflow
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.planning.discovery import SHARDS_AT_ONCE, discover
from shardferry.planning.move import Move
from shardferry.planning.routing import Route
from shardferry.planning.table_checks import check_tables

_log = logging.getLogger(__name__)
_ENDED = {
    "completed": ("the move is complete, so nothing was checked", "Take the workflow out of the config."),
    "completing": ("`complete` has begun and not ended, so nothing was checked", "Run `shardferry complete {}` again."),
    "cancelling": ("`cancel` has begun and not ended, so nothing was checked", "Run `shardferry cancel {}` again."),
}


@dataclass
class _Checked:
    findings: list[Finding] = field(default_factory=list)
    tables: Collection[str] = ()
    # By target shard.
    targets: Mapping[str, PreflightResult] = field(default_factory=dict)


def check_moves(moves: Sequence[Move], names: Collection[str]) -> list[Finding]:
    """The findings about the named workflows. The others are looked at only for the tables that they write."""
    checked = {move.name: _check(move) for move in moves}
    cancelled = {move.name for move in moves if move.catalog().cutover.is_cancelled}
    for name, finding in _shared_tables(checked, cancelled):
        checked[name].findings.append(finding)
    found = (replace(each, workflow=name) for name in checked if name in names for each in checked[name].findings)
    return list(dict.fromkeys(found))


def _check(move: Move) -> _Checked:
    workflow = move.workflow
    if ended := _ENDED.get(move.catalog().cutover.ending or ""):
        return _Checked([Finding("warning", ended[0], ended[1].format(move.name))])
    sources = _examine(workflow.source, partial(_preflight_source, _identified(move)))
    sources |= dict(_twins("source", sources, {}))
    checked = _Checked(_placed("source", sources))
    routes: dict[str, Route] = {}
    if readable := [name for name, found in sources.items() if found.is_readable]:
        try:
            discover(move)
            checked.findings += check_tables(_catalog(move), readable[0], routes)
        except ShardferryError as error:
            if all(error.cause != known.cause for known in checked.findings):
                checked.findings.append(Finding.of(error))
    checked.tables = [name for name, entry in _catalog(move).entries.items() if entry.chosen]

    def as_target(shard: Shard) -> PreflightResult:
        found = target_side(shard.kind).preflight(workflow, shard, checked.tables)
        if made := [routes[name].destination(shard.name) for name in found.existing_tables if name in routes]:
            return replace(
                found, findings=(*found.findings, *target_side(shard.kind).preflight_existing_tables(shard, made))
            )
        return found

    checked.targets = _examine(workflow.target, as_target)
    twins = dict(_twins("target", checked.targets, sources))
    checked.findings += _placed("target", {**checked.targets, **twins})
    return checked


def _preflight_source(workflow: Workflow, shard: Shard) -> PreflightResult:
    try:
        return source_side(shard.kind).preflight(workflow, shard)
    except ShardferryError as error:
        return PreflightResult((Finding.of(error),), is_readable=False)


def _identified(move: Move) -> Workflow:
    """A source that holds its log for us names it by the move's id, which may have to be read from the target."""
    if not move.workflow.source.capabilities.retains_log:
        return move.workflow
    try:
        return move.identified()
    except ServerError as error:
        _log.debug("The target's own examination reports this: %s", error)
        return move.workflow


def _catalog(move: Move) -> Catalog:
    """A cancelled move is checked as it would begin again."""
    catalog, store = move.catalog(), move.store
    if not catalog.cutover.is_cancelled:
        return catalog
    facts = {name: entry.facts for name, entry in catalog.entries.items()}
    return build_catalog(move.workflow, facts, store.choices(move.name), store.filter_overrides(move.name))


def _examine(keyspace: Keyspace, examine: Callable[[Shard], PreflightResult]) -> dict[str, PreflightResult]:
    with ThreadPoolExecutor(SHARDS_AT_ONCE) as pool:
        return dict(zip((shard.name for shard in keyspace.shards), pool.map(examine, keyspace.shards)))


def _placed(side: str, examinations: Mapping[str, PreflightResult]) -> list[Finding]:
    return [
        replace(finding, shard=side if name == "-" else f"{side} {name}")
        for name, found in examinations.items()
        for finding in found.findings
    ]


def _twins(
    side: str, shards: Mapping[str, PreflightResult], sources: Mapping[str, PreflightResult]
) -> Iterator[tuple[str, PreflightResult]]:
    """Shards that are one of `sources`, or an earlier shard, under a second address. Other findings would mislead."""
    seen = {identity: f"source shard {name}" for name, found in sources.items() for identity in found.identities}
    for name, found in shards.items():
        if twin := next((seen[identity] for identity in found.identities if identity in seen), None):
            finding = Finding("error", f"it is the same database as {twin}", "Give it a database of its own.")
            yield name, replace(found, findings=(finding,))
        else:
            seen |= dict.fromkeys(found.identities, f"{side} shard {name}")


def _shared_tables(checked: Mapping[str, _Checked], cancelled: set[str]) -> Iterator[tuple[str, Finding]]:
    writers: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, each in checked.items():
        for identity in _identities(each.targets.values()):
            for table in each.tables:
                writers[identity, table].add(name)
    for (_, table), names in sorted(writers.items()):
        for name in sorted(names):
            if others := names - cancelled - {name}:
                cause = f"workflow {', '.join(sorted(others))} writes it to the same target"
                yield name, Finding("error", cause, "Add it to tables.ignore in all but one of them.", table=table)


def _identities(examinations: Iterable[PreflightResult]) -> set[str]:
    return {identity for found in examinations for identity in found.identities}
