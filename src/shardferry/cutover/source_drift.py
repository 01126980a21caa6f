"""Before a fenced source takes writes again, look for changes that got past its fence, such as a TRUNCATE."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.registry import open_source
from shardferry.connectors.source import Request, Source
from shardferry.cutover.shard_reads import open_history, read_checkpoints
from shardferry.cutover.steps import Steps, listed
from shardferry.errors import TableError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog
from shardferry.state import ControlStore
from shardferry.state.cutovers import Handover

_KEYS_PER_READ = 200_000
_CANNOT_REVERSE = "The move cannot be reversed any more. End it with `shardferry complete`"


def source_bookmarks(catalog: Catalog, handover: Handover) -> dict[str, str]:
    """By source shard, what `changed_while_fenced` later compares with."""
    found = {}
    for shard in handover.sources:
        with open_history(catalog.workflow.source.shard(shard)) as history:
            found[shard] = history.bookmark(catalog.planned)
    return found


def changed_while_fenced(
    workflow: Workflow,
    store: ControlStore,
    catalog: Catalog,
    handover: Handover,
    fenced_at: Mapping[str, str],
    steps: Steps,
) -> Iterator[str]:
    """Reasons not to reverse. The binlog is read from the forward checkpoints, which stand where the switch was."""
    for shard in handover.sources:
        checkpoints = _checkpoints(workflow, store, catalog, handover, shard)
        requests = {name: Request(p.table, p.position or "", _KEYS_PER_READ) for name, p in checkpoints.items()}
        with closing(open_source(workflow.source.shard(shard), catalog.workflow)) as source:
            rewritten, unknown = _rewritten(source, requests)
        for name, statements in rewritten.items():
            yield f"source shard {shard} no longer has the rows of {name} that the target has, after: {statements}"
        if shard in fenced_at:
            with open_history(workflow.source.shard(shard)) as history:
                replaced = history.replaced_since(fenced_at[shard])
            for name in sorted(replaced.keys() - rewritten.keys()):
                yield f"on source shard {shard}, {name} may lack rows, since {replaced[name]}. {_CANNOT_REVERSE}"
        if unknown:
            steps.warnings.append(
                f"the binlog of source shard {shard} no longer shows whether {listed(unknown)} was truncated or"
                " altered since the switch. Run `shardferry verify` afterwards"
            )


def written_while_fenced(
    workflow: Workflow, store: ControlStore, catalog: Catalog, handover: Handover, *, only_losses: bool = False
) -> Iterator[tuple[str, str]]:
    """Table and change, wherever a client has written to the source in spite of its fence."""
    for shard in handover.sources:
        with open_history(workflow.source.shard(shard)) as history:
            checkpoints = _checkpoints(workflow, store, catalog, handover, shard)
            since = {name: history.bookmarks_at(None, p.position, p.high_watermark) for name, p in checkpoints.items()}
            history.watch(since, only_losses=only_losses)
            yield from history.changes_by_others().items()


def _checkpoints(
    workflow: Workflow, store: ControlStore, catalog: Catalog, handover: Handover, shard: str
) -> dict[str, Checkpoint]:
    found: dict[str, Checkpoint] = {}
    for stream in catalog.streams:
        if stream.source == shard and stream.target in handover.targets:
            checkpoints = read_checkpoints(workflow, store, stream)
            found |= {name: each for name, each in checkpoints.items() if name in catalog.planned and each.position}
    return found


def _rewritten(source: Source, requests: Mapping[str, Request]) -> tuple[dict[str, str], list[str]]:
    """The tables whose rows DDL has changed, each with that DDL, and the tables of which the binlog cannot tell."""
    remaining, rewritten, unknown = dict(requests), {}, []
    while remaining:
        with source.changes([*remaining.values()]) as changes:
            found = dict(zip(remaining, changes.tables))
        if all(change.is_usable for change in changes.tables):
            if changes.reached_present:
                break
            remaining = {name: replace(request, position=found[name].position) for name, request in remaining.items()}
            continue
        for name, change in found.items():
            if change.is_usable:
                continue
            request = remaining.pop(name)
            try:
                followed = source.follow(request.table, request.position) if change.altered else None
            except TableError:
                followed = None
            if followed is None:
                unknown.append(name)
            elif followed.start is None or not followed.alteration.keeps_values:
                rewritten[name] = "; ".join(followed.alteration.statements) or "a change of its definition"
            elif followed.start.table != request.table:
                remaining[name] = replace(request, table=followed.start.table)
    return rewritten, unknown
