"""Compare the fences on the servers with the control store, which may have been lost or put back to a backup."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from shardferry.connectors.fence import FenceState, retired_name
from shardferry.connectors.marks import Mark
from shardferry.connectors.registry import fencing
from shardferry.errors import ServerError
from shardferry.formatting import shard_text
from shardferry.model.schema import OWN_PREFIX
from shardferry.model.workflow import Workflow
from shardferry.planning.connection_budget import ConnectionBudget
from shardferry.planning.move import Move
from shardferry.planning.reverse import reversed_workflow
from shardferry.state import ControlStore
from shardferry.state.blocks import FENCE_KINDS, Block, save_blocks
from shardferry.state.cutovers import Cutover, load_cutover

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    """The state of the fence on each shard that answered."""

    # With its `move_id` filled in.
    workflow: Workflow
    sources: Mapping[str, FenceState]
    targets: Mapping[str, FenceState]

    @cached_property
    def own_targets(self) -> dict[str, FenceState]:
        """The target shards' states. A fence of another move of this name counts as no fence."""
        ours = Mark.of(self.workflow)
        return {
            name: state if state.mark is None or ours.is_same_move(state.mark) else FenceState()
            for name, state in self.targets.items()
        }

    def owns_source(self, name: str, cutover: Cutover) -> bool:
        """Whether that shard's fence is this move's to lift or remove."""
        state = self.sources[name]
        if state.mark is not None:
            marks = (target.mark for target in self.own_targets.values())
            return state.mark.move_id in {self.workflow.move_id, *(mark.move_id for mark in marks if mark)}
        # A fence from an early release names no owner. If it is open, it is harmless to claim. If it is closed, it
        # belongs to the move whose target takes the writes, or which was interrupted while closing it.
        if not state.is_closed or any(target.is_closed is False for target in self.own_targets.values()):
            return True
        if cutover.began_at or name not in cutover.idle_sources:
            return False
        is_interrupted = cutover.handover is not None and name in cutover.handover.sources
        has_fence = any(target.is_closed for target in self.own_targets.values())
        return (is_interrupted and has_fence) or len(self.targets) < len(self.workflow.taking.shards)

    def newest_record(self, cutover: Cutover) -> Cutover | None:
        states = [*self.own_targets.values(), *(s for n, s in self.sources.items() if self.owns_source(n, cutover))]
        return max((state.record for state in states if state.record), key=lambda r: r.age_order, default=None)

    def moved_tables(self) -> set[str]:
        """The chosen tables whose moving rows only the target has, if the servers look as `complete` leaves them."""
        states = [*self.sources.values(), *self.targets.values()]
        all_answered = len(states) == len(self.workflow.giving.shards) + len(self.workflow.taking.shards)
        if not all_answered or any(s.is_closed is not None or s.has_checkpoints for s in self.own_targets.values()):
            return set()
        if left := {name for state in self.sources.values() for name in state.left}:
            return left
        if all(map(self.workflow.is_shared, self.workflow.giving.shards)):
            return set()
        moved = set(filter(self._is_listed, frozenset.intersection(*(s.tables for s in self.targets.values()))))
        return moved - self.source_tables

    @cached_property
    def source_tables(self) -> set[str]:
        return {name for state in self.sources.values() for name in state.tables}

    def _looks_completed(self, copied: Collection[str]) -> bool:
        """Whether the servers look as if this move had been completed.

        Another workflow may have moved the tables. So this control store must have seen one of them copied, or else
        the source must have only renamed tables left.
        """
        moved = self.moved_tables()
        retired = set(map(retired_name, moved))
        is_all_renamed = retired & self.source_tables and not any(map(self._is_listed, self.source_tables - retired))
        return bool(moved & {*copied} or is_all_renamed or (moved and any(s.left for s in self.sources.values())))

    def _is_listed(self, table: str) -> bool:
        workflow = self.workflow
        is_included = bool(workflow.matching(workflow.include, table)) and not table.startswith(OWN_PREFIX)
        return is_included and not workflow.matching(workflow.ignore, table)

    def disagreement(self, cutover: Cutover, copied: Collection[str]) -> Block | None:
        """How the fences contradict `cutover`, if they do. `copied` are the tables that the store has seen copied."""
        if cutover.is_completed:
            return None
        remedy = f"Run `shardferry recover {self.workflow.name}`."
        if cause := self._wrong_routes(cutover, copied):
            why = "The control store was lost or restored, or a server was"
            return Block("routes", f"{cause}. {why}. {remedy}")
        # A reverse installs the fence on its source shards again, table by table.
        reinstalling = cutover.handover.sources if cutover.handover and not cutover.handover.decided else ()
        for name, state in self.sources.items():
            is_guarded = state.is_closed and state.guarded >= state.tables & {*cutover.tables}
            if name in cutover.sources and not is_guarded and name not in reinstalling:
                cause = f"{shard_text(name, 'source')} has lost its fence, and takes writes too"
                return Block("fences", f"{cause}. {remedy}")
        for name, state in self.own_targets.items():
            handover = state.record and state.record.handover
            if state.is_closed and handover and state.triggers & {*handover.triggers} and not cutover.handover:
                cause = f"{shard_text(name, 'target')} has triggers from an unfinished {handover.command}"
                return Block("fences", f"{cause}, which would fire for every replicated row. {remedy}")
        return None

    def _wrong_routes(self, cutover: Cutover, copied: Collection[str]) -> str | None:
        newest, handover = self.newest_record(cutover), cutover.handover
        # These targets may be fenced although the record gives them the writes: a switch lifts their fences after
        # its commit point, and a reverse closes them before its own.
        changing = handover.targets if handover and handover.decided == (handover.command == "switch") else ()
        for name, state in self.own_targets.items():
            if state.is_closed is False and name not in cutover.targets:
                return f"{shard_text(name, 'target')} takes the writes, though the control store says that it does not"
            is_expected = state.is_closed and name in changing
            if name in cutover.targets and state.is_closed is not False and not is_expected:
                how = "is fenced" if state.is_closed else "has no fence of this move"
                return f"{shard_text(name, 'target')} {how}, though the control store says that it takes the writes"
        for name, state in self.sources.items():
            is_ours = self.owns_source(name, cutover)
            if state.is_closed and is_ours and name not in cutover.idle_sources:
                return f"{shard_text(name, 'source')} is fenced, though the control store says that it takes the writes"
            if state.is_closed and not is_ours and name in cutover.sources:
                return f"{shard_text(name, 'source')} is fenced by another move that is also named {self.workflow.name}"
        if newest and newest.age_order > cutover.age_order and (cutover.idle_sources or newest.is_completed):
            return "the servers have seen a later cutover than the control store has"
        if self._looks_completed(copied):
            return "the tables are on the target only, as `complete` leaves them, though the control store says not"
        return None


def survey(workflow: Workflow, cutover: Cutover, connections: ConnectionBudget) -> tuple[Survey, list[ServerError]]:
    """Read the fences without locking them. Shards that do not answer are left out, and their errors returned."""

    def ask(writer: Workflow) -> tuple[dict[str, FenceState], list[ServerError]]:
        peek = partial(fencing(workflow.target.kind).peek, writer)
        return connections.ask_shards(writer.taking, peek, "looking at a fence")

    targets, errors = ask(workflow)
    # Until a cutover has left a trace, skip the source: a shard that is read on a replica must not need its primary.
    has_trace = any(s.is_closed is not None or (s.tables and not s.has_checkpoints) for s in targets.values())
    sources, source_errors = ask(reversed_workflow(workflow)) if has_trace or cutover.has_fences else ({}, [])
    return Survey(workflow, sources, targets), errors + source_errors


def check_fences(move: Move) -> list[ServerError]:
    """Block every table if the fences disagree with the control store, and unblock them once they agree.

    Returns the errors of the shards that could not be asked.
    """
    cutover = load_cutover(move.store, move.name)
    if not move.workflow.target.capabilities.cuts_over or cutover.is_completed:
        return []
    found, errors = survey(move.identified(), cutover, move.connections)
    block = found.disagreement(cutover, copied_tables(move.store, move.name) if found.moved_tables() else ())
    # If the record changed meanwhile, a cutover command is changing the fences, and the comparison means nothing.
    is_unchanged = load_cutover(move.store, move.name).serial == cutover.serial
    if is_unchanged and (block or not errors) and block != move.catalog().disagreement:
        save_blocks(move.store, move.name, [block] if block else [], replacing=FENCE_KINDS)
    for error in errors:
        _log.debug("Its fence cannot be read: %s", error)
    return errors


def copied_tables(store: ControlStore, workflow: str) -> set[str]:
    return {status.table for status in store.statuses(workflow) if status.copy_began_at}
