"""Look in the shards' binlogs for drift: changes that shardferry did not make.

A passed verification holds only while nobody else changes the target's tables. And before a fenced source takes writes
again, it must not have been changed past its fence, as by a TRUNCATE.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, TypeVar

from shardferry.connectors.fence import Fence
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import Request, Source
from shardferry.connectors.write_history import WriteHistory
from shardferry.cutover.command import Command
from shardferry.cutover.shard_reads import open_history, read_checkpoints
from shardferry.cutover.steps import Steps, listed, refuse
from shardferry.errors import ShardferryError, TableError
from shardferry.formatting import shard_text
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog
from shardferry.state import ControlStore
from shardferry.state.cutovers import Cutover, Handover
from shardferry.state.verifications import Place, read_verifications, save_verifications

# Where the binlog cannot be read, a verification counts for this long.
_MAX_VERIFICATION_AGE_SECONDS = 3600
_KEYS_PER_READ = 200_000
_CANNOT_REVERSE = "The move cannot be reversed any more. End it with `shardferry complete`"
_Answer = TypeVar("_Answer")


class TargetDrift:
    """A watch on a handover's target shards for changes since their verification. It holds a connection to each."""

    def __init__(self, catalog: Catalog, store: ControlStore, handover: Handover) -> None:
        workflow = catalog.workflow
        self._store, self._workflow, self._tables = store, workflow.name, tuple(catalog.planned)
        self._computed = [name for name, spec in catalog.planned.items() if spec.expressions]
        self._remedy = f"Run `shardferry verify {workflow.name}`"
        self._results: dict[Place, Any] = {
            (table, source, target): result
            for (table, source, target), result in read_verifications(store, workflow.name, "result").items()
            if table in catalog.planned and target in handover.targets
            if source in catalog.planned[table].plan.sources_of(target)
        }
        self._prepared: dict[str, str] = {}
        # After a switch the target has no fence triggers by which to know its tables.
        self._loses_fence = handover.command == "switch"
        with ExitStack() as stack:
            self._histories = {
                name: stack.enter_context(open_history(workflow.target.shard(name))) for name in handover.targets
            }
            self._pool = stack.enter_context(ThreadPoolExecutor(len(handover.targets), "history"))
            self._closing = stack.pop_all()

    def close(self) -> None:
        self._closing.close()

    def prepare_bookmarks(self) -> None:
        """Do the slow part of `bookmarks` before the write pause, once the fences are installed."""
        self._prepared = self._on_each(lambda _, history: history.bookmark(self._tables, is_ending=self._loses_fence))

    def bookmarks(self) -> dict[str, str]:
        return self._on_each(lambda name, history: history.renewed(self._prepared[name]))

    def check(self, sources: Collection[Fence], targets: Mapping[str, Fence], steps: Steps) -> None:
        """Read each target's binlog since its verification began, and refuse the switch if a table has changed."""
        for name, history in self._histories.items():
            since: dict[str, list[str | None]] = {}
            for (table, _, _), result in self._results_on(name, self._tables).items():
                since.setdefault(table, []).append(result.get("bookmark"))
            # In a shared database others write all the time, and the fence has kept them from the moving rows.
            history.watch(since, only_losses=targets[name].is_shared)
        self.check_again()
        for name, history in self._histories.items():
            if results := self._results_on(name, history.unknown()):
                self._require_rows(name, results, sources, targets[name])
                self._judge_by_age(name, results, steps)

    def check_again(self) -> None:
        """Read on in the binlogs. No fence stops a TRUNCATE, so the last call is just before the commit point."""
        reasons = []
        readable = {name for name, history in self._histories.items() if history.unreadable is None}
        for name, changes in self._on_each(lambda _, history: history.changes_by_others()).items():
            for table, change in changes.items():
                self.void(name, [table], f"since it was verified, {change}")
                reasons.append(f"on {shard_text(name, 'target')}, {table} has changed since it was verified: {change}")
            if name in readable and (why := self._histories[name].unreadable):
                reasons.append(f"the binlog of {shard_text(name, 'target')} cannot be read to its end: {why}")
        refuse("switch", [f"{reason.rstrip('.')}. {self._remedy}" for reason in reasons])

    def carry_over(self, cutover: Cutover, bookmarks: Mapping[str, str], steps: Steps) -> None:
        """Move the verifications up to `bookmarks`, so that a later switch needs no new one.

        Call it once a reverse has drained: the source then has every write that the target took until then.
        """
        if self._computed:
            steps.warnings.append(
                f"the computed columns of {listed(self._computed)} hold what the application wrote on the target."
                f" To have them computed again, run `shardferry verify {self._workflow} --repair`"
            )
        for name, bookmark in bookmarks.items():
            self.void(name, self._computed, "since it was verified, the application has written its computed columns")
            if name not in cutover.switched_at:
                continue
            if self._histories[name].were_altered(cutover.switched_at[name], bookmark):
                self.void(name, self._tables, "since it was verified, the target's tables were altered or restored")
                cause = f"{shard_text(name, 'target')} was altered or restored while it took the writes"
                steps.warnings.append(f"{cause}, so its tables must be verified again before the next switch")
            else:
                narrowed = self._histories[name].narrowed
                self._update(name, {table: {"bookmark": narrowed(bookmark, table)} for table in self._tables})

    def void(self, target: str, tables: Collection[str], reason: str) -> None:
        self._update(target, {table: {"voided": reason} for table in tables})

    def _judge_by_age(self, target: str, results: Mapping[Place, Any], steps: Steps) -> None:
        why, tables = self._histories[target].unreadable, sorted({table for table, _, _ in results})
        if why is None:
            cause = (
                f"cannot switch: the verification of {listed(tables)} did not note its position in the binlog of"
                f" {shard_text(target, 'target')}, so that later changes to it cannot be looked for"
            )
            raise ShardferryError(cause, remedy=self._remedy)
        age = max(0.0, time.time() - min(result["at"] for result in results.values()))
        cause = (
            f"the binlog of {shard_text(target, 'target')} cannot show whether {listed(tables)}"
            f" changed after the verification ({why.rstrip('.')}), which is {_format_age(age)} old"
        )
        if age > _MAX_VERIFICATION_AGE_SECONDS:
            limit = _format_age(_MAX_VERIFICATION_AGE_SECONDS)
            raise ShardferryError(f"cannot switch: {cause}. It may then be at most {limit} old", remedy=self._remedy)
        steps.warnings.append(cause)

    def _require_rows(
        self, target: str, results: Mapping[Place, Any], sources: Collection[Fence], fence: Fence
    ) -> None:
        """Without the binlog, a TRUNCATE shows only in a table that had rows and is now empty."""
        had_rows = sorted({table for (table, _, _), result in results.items() if result.get("rows", True)})
        if emptied := [t for t in had_rows if not fence.has_rows(t) and any(each.has_rows(t) for each in sources)]:
            self.void(target, emptied, "since it was verified, it has been emptied on the target")
            where = shard_text(target, "target")
            cause = f"cannot switch: on {where}, {listed(emptied)} has been emptied since it was verified"
            raise ShardferryError(cause, remedy=self._remedy)

    def _on_each(self, action: Callable[[str, WriteHistory], _Answer]) -> dict[str, _Answer]:
        """On all shards at once, since the application may be waiting."""
        return dict(zip(self._histories, self._pool.map(action, self._histories, self._histories.values())))

    def _results_on(self, target: str, tables: Collection[str]) -> dict[Place, Any]:
        return {place: result for place, result in self._results.items() if place[2] == target and place[0] in tables}

    def _update(self, target: str, changes: Mapping[str, dict[str, str]]) -> None:
        """Add fields to the stored verification results. `changes` is by table."""
        results = {place: result | changes[place[0]] for place, result in self._results_on(target, changes).items()}
        self._results |= results
        save_verifications(self._store, self._workflow, {place: {"result": r} for place, r in results.items()})


def _format_age(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"{seconds / 3600:.0f} hours"


def source_bookmarks(catalog: Catalog, handover: Handover) -> dict[str, str]:
    """By source shard, what `changed_while_fenced` later compares with."""
    found = {}
    for shard in handover.sources:
        with open_history(catalog.workflow.source.shard(shard)) as history:
            found[shard] = history.bookmark(catalog.planned)
    return found


def changed_while_fenced(command: Command, catalog: Catalog, handover: Handover) -> Iterator[str]:
    """Reasons not to reverse. The binlog is read from the forward checkpoints, which stand where the switch was."""
    workflow, fenced_at = command.sides.workflow, command.record.now.fenced_at
    for shard in handover.sources:
        checkpoints = _checkpoints(workflow, command.store, catalog, handover, shard)
        requests = {name: Request(p.table, p.position or "", _KEYS_PER_READ) for name, p in checkpoints.items()}
        with closing(open_source(workflow.source.shard(shard), catalog.workflow)) as source:
            rewritten, unknown = _rewritten(source, requests)
        where = shard_text(shard, "source")
        for name, statements in rewritten.items():
            yield f"{where} no longer has the rows of {name} that the target has, after: {statements}"
        if shard in fenced_at:
            with open_history(workflow.source.shard(shard)) as history:
                replaced = history.replaced_since(fenced_at[shard])
            for name in sorted(replaced.keys() - rewritten.keys()):
                yield f"on {where}, {name} may lack rows, since {replaced[name]}. {_CANNOT_REVERSE}"
        if unknown:
            command.steps.warnings.append(
                f"the binlog of {where} no longer shows whether {listed(unknown)} was truncated or"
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
            history.watch(since, only_losses=only_losses or workflow.is_shared(workflow.source.shard(shard)))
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
            elif followed.start is None or not followed.alteration.keeps_rows:
                rewritten[name] = "; ".join(followed.alteration.statements) or "a change of its definition"
            elif followed.start.table != request.table:
                remaining[name] = replace(request, table=followed.start.table)
    return rewritten, unknown
