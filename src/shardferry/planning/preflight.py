"""Preflight (`shardferry check`): find problems before a row moves. It leaves no trace on a source or a target."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from shardferry.connectors.registry import source_side, target_side
from shardferry.errors import ServerError, ShardferryError
from shardferry.formatting import shard_text
from shardferry.model.findings import Finding, PreflightResult, place_of
from shardferry.model.replica_lag import NO_REPLICA, has_replica, limits_lag
from shardferry.model.workflow import Keyspace, Shard, Workflow
from shardferry.model.workflow_settings import HANDOVER_SECONDS
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.planning.connection_budget import MAX_PARALLEL_SHARDS
from shardferry.planning.discovery import discover
from shardferry.planning.foreign_key_scans import scan_briefly
from shardferry.planning.lake_conflicts import ONE_WRITER, written_by
from shardferry.planning.move import Move
from shardferry.planning.preflight_tables import check_tables
from shardferry.planning.routing import Route
from shardferry.planning.split_changes import split_changes

_log = logging.getLogger(__name__)
_OWN_DATABASE = "Give it a database of its own. If it is meant to be in both keyspaces, give it the same host in both."
_ENDED = {
    "completed": ("the move is complete, so nothing was checked", "Take the workflow out of the config."),
    "completing": ("`complete` has begun and not ended, so nothing was checked", "Run `shardferry complete {}` again."),
    "cancelling": ("`cancel` has begun and not ended, so nothing was checked", "Run `shardferry cancel {}` again."),
}


@dataclass
class _Checked:
    """What the preflight of one workflow has found so far."""

    findings: list[Finding]
    # The chosen tables, each with its name on the target.
    tables: Mapping[str, str] = field(default_factory=dict)
    # By name, the tables that can be copied.
    routes: dict[str, Route] = field(default_factory=dict)
    # What identifies each of the target's databases, under whatever address.
    target_identities: Collection[str] = ()


# A check from a higher layer. It gets the route of each table that can be copied.
FurtherCheck = Callable[[Move, Catalog, Mapping[str, Route]], Iterable[Finding]]


def check_moves(moves: Sequence[Move], names: Collection[str], further: Sequence[FurtherCheck] = ()) -> list[Finding]:
    """The findings about the named workflows. The others are looked at only for the tables that they write."""
    checked = {move.name: _check(move) for move in moves}
    for move in (move for move in moves if move.name in names and checked[move.name].routes):
        for check in further:
            checked[move.name].findings += _unless_reported(check, move, checked[move.name])
    cancelled = {move.name for move in moves if move.catalog().cutover.is_cancelled}
    for name, finding in _shared_tables(checked, cancelled):
        checked[name].findings.append(finding)
    found = (replace(each, workflow=name) for name in checked if name in names for each in checked[name].findings)
    return list(dict.fromkeys(found))


def _unless_reported(check: FurtherCheck, move: Move, checked: _Checked) -> Iterator[Finding]:
    """The check's findings, and one for a server's error that ends it, but for those that are known."""
    known = {finding.cause for finding in checked.findings}
    try:
        yield from (each for each in check(move, _catalog_to_check(move), checked.routes) if each.cause not in known)
    except ServerError as error:
        if error.cause not in known:
            yield Finding("warning", f"not everything could be checked: {error.cause}", error.remedy)


def _check(move: Move) -> _Checked:
    workflow = move.workflow
    if ended := _ENDED.get(move.catalog().cutover.ending or ""):
        cutover, remedy = move.catalog().cutover, ended[1].format(move.name)
        if cutover.ending == "completed" and workflow.keeps_sources and not cutover.is_unfenced:
            remedy = f"Keep the workflow in the config until `shardferry complete {move.name} --unfence`."
        return _Checked([Finding("warning", ended[0], remedy)])
    try:
        # A replication slot is named by the move's id, which may have to be read from the target.
        reader = move.identified() if workflow.source.capabilities.retains_log else workflow
    except ServerError as error:
        _log.debug("The target's own preflight reports this: %s", error)
        reader = workflow
    sources = _on_each_shard(workflow.giving, partial(_preflight_source, reader))
    duplicates = _duplicate_databases("source", sources, {})
    sources |= duplicates
    checked = _Checked([*_findings("source", sources), *_short_stream_runs(workflow)])
    if limits_lag(workflow) and not has_replica(workflow):
        checked.findings.append(NO_REPLICA)
    if workflow.lake_deletion_vectors and not workflow.target.capabilities.feeds_assets:
        cause = f"lake_deletion_vectors has no effect, since keyspace {workflow.target.name} is no lake"
        checked.findings.append(Finding("warning", cause, "Remove it."))
    if readable := next((name for name, found in sources.items() if found.is_readable), None):
        try:
            discover(move)
            check_tables(move, _catalog_to_check(move), readable, checked.findings, checked.routes)
            # A database that is listed twice has another shard's rows, which needs no second finding.
            twice = {place_of("source", name) for name in duplicates}
            checked.findings = [each for each in checked.findings if not (each.table and each.shard in twice)]
            scan_briefly(move)
            checked.findings += split_changes(_catalog_to_check(move))
        except ShardferryError as error:
            if all(error.cause != known.cause for known in checked.findings):
                checked.findings.append(Finding.of(error))
    chosen = _catalog_to_check(move).chosen
    checked.tables = {name: workflow.rename.target_of(name).name for name in chosen}
    targets = _on_each_shard(workflow.taking, partial(_preflight_target, workflow, chosen, checked.routes))
    same = {theirs for _, theirs in workflow.rebalance.same_databases} if workflow.rebalance else set()
    others = {name: found for name, found in targets.items() if name not in same}
    checked.findings += _findings("target", targets | _duplicate_databases("target", others, sources))
    # Several workflows may write a shared database, which itself tells whether they move the same rows.
    checked.target_identities = {each for shard in workflow.filled_shards for each in targets[shard.name].identities}
    return checked


def _short_stream_runs(workflow: Workflow) -> Iterator[Finding]:
    if workflow.is_continuous and workflow.stream_run_seconds < HANDOVER_SECONDS:
        yield Finding(
            "warning",
            f"stream_run_seconds is {workflow.stream_run_seconds}, and Dagster's schedule ticks once a minute, so the"
            " stream can stand still between two runs",
            f"Raise it to {HANDOVER_SECONDS} or more.",
        )


def _catalog_to_check(move: Move) -> Catalog:
    """A cancelled move is checked as it would begin again."""
    catalog = move.catalog()
    if not catalog.cutover.is_cancelled:
        return catalog
    facts = {name: entry.facts for name, entry in catalog.entries.items()}
    return build_catalog(move.workflow, facts, move.store.choices(move.name), move.store.filter_overrides(move.name))


def _preflight_source(workflow: Workflow, shard: Shard) -> PreflightResult:
    try:
        return source_side(shard.kind).preflight(workflow, shard)
    except ShardferryError as error:
        return PreflightResult((Finding.of(error),), is_readable=False)


def _preflight_target(
    workflow: Workflow, tables: list[str], routes: Mapping[str, Route], shard: Shard
) -> PreflightResult:
    target = target_side(shard.kind)
    found = target.preflight(workflow, shard, tables)
    is_reached = found.is_readable or found.identities
    refused = {finding.table for finding in found.findings if finding.level == "error"}
    destinations = [route.destination(shard.name) for name, route in routes.items() if name not in refused]
    if not (is_reached and destinations) or workflow.is_shared(shard):
        return found
    more = target.preflight_tables(workflow, shard, destinations, found.existing_tables)
    return replace(found, findings=(*found.findings, *more))


def _on_each_shard(keyspace: Keyspace, preflight: Callable[[Shard], PreflightResult]) -> dict[str, PreflightResult]:
    with ThreadPoolExecutor(MAX_PARALLEL_SHARDS) as pool:
        return dict(zip((shard.name for shard in keyspace.shards), pool.map(preflight, keyspace.shards)))


def _findings(side: str, results: Mapping[str, PreflightResult]) -> list[Finding]:
    return [
        replace(finding, shard=place_of(side, name)) for name, found in results.items() for finding in found.findings
    ]


def _duplicate_databases(
    side: str, shards: Mapping[str, PreflightResult], sources: Mapping[str, PreflightResult]
) -> dict[str, PreflightResult]:
    """A result for each shard that is a source or an earlier shard under a second address, with only that finding."""
    seen = {identity: shard_text(name, "source") for name, found in sources.items() for identity in found.identities}
    duplicates = {}
    for name, found in shards.items():
        if original := next((seen[identity] for identity in found.identities if identity in seen), None):
            finding = Finding("error", f"it is the same database as {original}", _OWN_DATABASE)
            duplicates[name] = replace(found, findings=(finding,))
        else:
            seen |= dict.fromkeys(found.identities, shard_text(name, side))
    return duplicates


def _shared_tables(checked: Mapping[str, _Checked], cancelled: set[str]) -> Iterator[tuple[str, Finding]]:
    # By target database and table there, a source table of each workflow that writes it.
    writers: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name, each in checked.items():
        for identity in each.target_identities:
            for table, there in each.tables.items():
                writers[identity, there].setdefault(name, table)
    for (_, there), tables in sorted(writers.items()):
        for name, table in sorted(tables.items()):
            if others := tables.keys() - cancelled - {name}:
                yield (
                    name,
                    Finding("error", written_by(", ".join(sorted(others)), there, table), ONE_WRITER, table=table),
                )
