"""Look on a fenced source for what no trigger sees, such as a TRUNCATE, before its tables take writes again."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.registry import fencing, open_source, open_target
from shardferry.connectors.source import Request, Source
from shardferry.cutover.steps import Steps, listed
from shardferry.errors import TableError
from shardferry.model.checkpoint import Checkpoint
from shardferry.planning.catalog import Catalog
from shardferry.planning.move import Move
from shardferry.state.cutovers import Handover

_KEYS_AT_ONCE = 200_000
_NO_WAY_BACK = "The move cannot be reversed any more. End it with `shardferry complete`"


def source_bookmarks(catalog: Catalog, scope: Handover) -> dict[str, str]:
    """By source shard, what `changed_while_fenced` later compares with."""
    found = {}
    for shard in scope.sources:
        with closing(
            fencing(catalog.workflow.source.kind).open_write_history(catalog.workflow.source.shard(shard))
        ) as history:
            found[shard] = history.bookmark(catalog.planned)
    return found


def changed_while_fenced(
    move: Move, catalog: Catalog, scope: Handover, fenced_at: Mapping[str, str], steps: Steps
) -> Iterator[str]:
    """The forward streams still stand where the switch left them, so the log is read from there."""
    workflow = catalog.workflow
    for shard in scope.sources:
        checkpoints = _checkpoints(move, catalog, scope, shard)
        requests = {name: Request(p.table, p.position or "", _KEYS_AT_ONCE) for name, p in checkpoints.items()}
        unknown: list[str] = []
        with closing(open_source(workflow.source.shard(shard), workflow)) as source:
            rewritten = dict(_rewritten(source, requests, unknown))
        for name, said in rewritten.items():
            yield f"source shard {shard} no longer has the rows of {name} that the target has, after: {said}"
        if shard in fenced_at:
            with closing(
                fencing(move.workflow.target.kind).open_write_history(workflow.source.shard(shard))
            ) as history:
                replaced = history.replaced_since(fenced_at[shard])
            for name in sorted(replaced.keys() - rewritten.keys()):
                yield f"on source shard {shard}, {name} may lack rows, since {replaced[name]}. {_NO_WAY_BACK}"
        if unknown:
            steps.warnings.append(
                f"the binlog of source shard {shard} no longer shows whether {listed(unknown)} was truncated or"
                " altered since the switch. Run `shardferry verify` afterwards"
            )


def written_while_fenced(
    move: Move, catalog: Catalog, scope: Handover, *, only_losses: bool = False
) -> Iterator[tuple[str, str]]:
    """Table and change, where a session has got past the source's fence."""
    for shard in scope.sources:
        with closing(
            fencing(move.workflow.target.kind).open_write_history(move.workflow.source.shard(shard))
        ) as history:
            checkpoints = _checkpoints(move, catalog, scope, shard)
            since = {name: history.bookmarks_at(None, p.position, p.high_watermark) for name, p in checkpoints.items()}
            history.watch(since, only_losses=only_losses)
            yield from history.changes_by_others().items()


def _checkpoints(move: Move, catalog: Catalog, scope: Handover, shard: str) -> dict[str, Checkpoint]:
    workflow = move.identified()
    found: dict[str, Checkpoint] = {}
    for stream in (stream for stream in catalog.streams if stream.source == shard and stream.target in scope.targets):
        with closing(open_target(workflow, shard, workflow.target.shard(stream.target), move.store)) as target:
            found |= {name: p for name, p in target.checkpoints().items() if name in catalog.planned and p.position}
    return found


def _rewritten(source: Source, requests: Mapping[str, Request], unknown: list[str]) -> Iterator[tuple[str, str]]:
    going = dict(requests)
    while going:
        with source.changes([*going.values()]) as changes:
            found = dict(zip(going, changes.tables))
        if all(change.is_usable for change in changes.tables):
            if changes.reached_present:
                return
            going = {name: replace(request, position=found[name].position) for name, request in going.items()}
            continue
        for name, change in found.items():
            if change.is_usable:
                continue
            request = going.pop(name)
            try:
                followed = source.follow(request.table, request.position) if change.altered else None
            except TableError:
                followed = None
            if followed is None:
                unknown.append(name)
            elif followed.start is None or not followed.alteration.keeps_values:
                yield name, "; ".join(followed.alteration.statements) or "a change of its definition"
            elif followed.start.table != request.table:
                going[name] = replace(request, table=followed.start.table)
