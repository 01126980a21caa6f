"""`recover`: rebuild the cutover record and the routes from the servers, and leave one side taking the writes."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

from shardferry.connectors.fence import Fence, retired_name
from shardferry.connectors.marks import Mark
from shardferry.connectors.registry import target_side
from shardferry.cutover.checks import target_only_now
from shardferry.cutover.command import Command, lift, running
from shardferry.cutover.drain import Drain, cutover_engine
from shardferry.cutover.drift import written_while_fenced
from shardferry.cutover.fence_conflicts import Resolution, resolve
from shardferry.cutover.open_fences import drop_open_triggers
from shardferry.cutover.recovering_objects import (
    disable_moved_events,
    drop_triggers,
    enable_waiting_events,
    triggers_only_on,
)
from shardferry.cutover.route_hook import run_route_hook
from shardferry.cutover.shard_groups import separate_groups
from shardferry.cutover.shard_reads import read_checkpoints
from shardferry.cutover.sides import ShardSet, Side, Sides
from shardferry.cutover.steps import TIMEOUT_SECONDS, Steps, listed
from shardferry.errors import ShardferryError
from shardferry.formatting import shard_text
from shardferry.model.workflow import Keyspace
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.planning.discovery import discover, list_facts
from shardferry.planning.fence_survey import Survey, copied_tables
from shardferry.planning.move import Move
from shardferry.planning.move_id import adopt
from shardferry.planning.orphan_search import open_constraints
from shardferry.planning.reverse import reversed_catalog
from shardferry.state import StreamStatus, TableFacts
from shardferry.state.blocks import FENCE_KINDS, Block, save_blocks
from shardferry.state.cutovers import Cutover, Handover
from shardferry.state.verifications import forget_verifications


def recover(move: Move, steps: Steps | None = None, *, timeout: float = TIMEOUT_SECONDS) -> Steps:
    """Make the control store agree with the servers, after either was lost or restored. It changes no row's values."""
    with running(move, "recover", steps, timeout) as command:
        record, sides, steps = command.record, command.sides, command.steps
        _adopt_move_id(move, sides, steps)
        if not move.workflow.target.capabilities.cuts_over or record.now.is_completed:
            return steps
        sides.lock_all()
        found = sides.survey()
        disagreement = found.disagreement(record.now, copied_tables(move.store, move.name))
        # `complete` leaves no record on the servers: only tables that the target has, and the source no longer.
        is_completed = bool(found.moved_tables())
        if is_completed and not record.now.sources:
            facts, choices = list_facts(move, move.workflow.giving), move.store.choices(move.name)
            catalog = build_catalog(move.workflow, facts, choices, {}, discovered=False)
            is_completed = _is_all_moved(catalog, sides.target, found, steps, is_disputed=disagreement is not None)
        if disagreement or is_completed:
            _Rebuild(move, command, found).run(is_completed=is_completed)
        else:
            if move.catalog().disagreement or move.store.workflow(move.name).discovered_at is None:
                steps.take("record that the fences agree with the control store", discover, move)
            command.end_interrupted(checks_fences=False)
            enable_waiting_events(command)
        steps.warnings += _other_moves_fences(found, record.now)
    if steps.taken and move.workflow.target.capabilities.cuts_over:
        run_route_hook(move, "recover", steps, timeout)
    if not record.now.ending:
        drop_open_triggers(command)
    return steps


def _adopt_move_id(move: Move, sides: Sides, steps: Steps) -> None:
    """Take over a move whose id was lost together with the control store, and could not be found again.

    That happens if the source's URL has changed since the target was marked, or the target has lost its marks.
    """
    workflow, store, ours = sides.workflow, move.store, Mark.of(sides.workflow)
    if not store.facts(workflow.name) and not workflow.target.shards[0].primary:
        # A lake cannot list its tables, so its marks are looked up by the names of the source's.
        store.save_facts(workflow.name, [*list_facts(move, workflow.source).values()], ())
    marked = [target_side(workflow.target.kind).read_marks(workflow, shard, store) for shard in workflow.taking.shards]
    marks = {(mark, table) for tables in marked for table, found in tables.items() for mark in found if mark}
    if any(ours.is_same_move(mark) for mark, _ in marks):
        return
    ids, what = {mark.move_id for mark, _ in marks}, listed(sorted({table for _, table in marks}))
    if workflow.target.capabilities.cuts_over:
        found = sides.survey()
        owners = {state.mark.move_id: state.target for state in found.sources.values() if state.mark}
        if any(state.mark for state in found.targets.values()):
            # A switch marks the source's fence too. An id that is not there belongs to a move from another source.
            ids &= owners.keys()
        elif not ids:
            ids, what = {owner for owner, target in owners.items() if target == sides.target_text}, "the source's fence"
    if len(ids) == 1 and (move_id := min(ids)) != workflow.move_id:
        step = f"take over {what} from the move named {workflow.name} that an earlier control store began"
        steps.take(step, adopt, workflow, store, move_id)
        sides.workflow = replace(workflow, move_id=move_id)


def _is_all_moved(catalog: Catalog, target: Side, found: Survey, steps: Steps, *, is_disputed: bool) -> bool:
    """Whether no chosen table on the source is still to be moved. If one is, warn, or refuse if `is_disputed`."""
    chosen = [name for name in catalog.chosen if name not in found.moved_tables()]
    targets, moved = target.present(target.names).values(), listed(sorted(found.moved_tables()))
    # A table with rows on the target, and no checkpoint, had left the workflow before the switch.
    waiting = [name for name in chosen if not any(f.existing([name]) and f.has_rows(name) for f in targets)]
    cause = f"only the target has {moved}, as after `complete`, but {listed(waiting)} has not been moved"
    remedy = f"If this workflow was completed, put {listed(waiting)} in tables.ignore, and run the command again"
    if waiting and is_disputed:
        raise ShardferryError(f"cannot recover: {cause}", remedy=f"{remedy}. If not, put the others there.")
    if waiting:
        steps.warnings.append(f"{cause}. {remedy}")
    return not waiting


def _read_tables(move: Move, keyspace: Keyspace) -> dict[str, TableFacts]:
    """With their constraints, which `parent` rules need. Once every shard is switched, no discovery adds them."""
    facts = list_facts(move, keyspace)
    with open_constraints(move.workflow, keyspace.shards[0], on_primary=True) as constraints:
        keys, indexes = constraints.foreign_keys(), constraints.unique_indexes()
    return {
        name: replace(found, foreign_keys=keys.get(name, ()), unique_indexes=indexes.get(name, ()))
        for name, found in facts.items()
    }


def _other_moves_fences(found: Survey, cutover: Cutover) -> Iterator[str]:
    name = found.workflow.name
    for shard, state in found.sources.items():
        if state.is_closed and not found.owns_source(shard, cutover):
            whose = f"whose target is {state.target}" if state.target else "which has not recorded its target"
            yield (
                f"{shard_text(shard, 'source')} is fenced by another move named {name}, {whose}. Only if no target of"
                " that move takes writes, lift it by hand: UPDATE _shardferry_fence SET refusal = NULL WHERE stream ="
                f" '{name}.reverse'"
            )


class _Rebuild:
    """One run of `recover` on servers that disagree with the control store. Each step can be repeated after a kill."""

    def __init__(self, move: Move, command: Command, found: Survey) -> None:
        record = command.record
        self._move, self._command, self._found, self._take = move, command, found, command.on_each
        self._record, self._sides, self._steps = record, command.sides, command.steps
        newest = found.newest_record(record.now)
        self._sources = {name: state for name, state in found.sources.items() if found.owns_source(name, record.now)}
        # Early releases left no record on the servers. The tables that they moved have, or had, the fence's triggers.
        states = (*self._sources.values(), *found.own_targets.values())
        guarded = {table for state in states for table in state.guarded | state.once_guarded}
        self._known = newest or replace(record.now, tables=record.now.tables or tuple(sorted(guarded)))

    def run(self, *, is_completed: bool) -> None:
        if is_completed or self._known.is_completed:
            self._record_completed()
        else:
            self._reconcile()
        self._steps.take("route the writes by that record", self._publish_routes)

    def _record_completed(self) -> None:
        move, known = self._move, self._known
        if not known.is_completed:
            tables = self._found.moved_tables()
            known = replace(
                self._record.now,
                tables=self._record.now.tables or tuple(sorted(tables)),
                ending="completed",
                has_renamed=any(retired_name(table) in self._found.source_tables for table in tables),
                # The control store's values of these may be from an earlier switch.
                left_behind=None,
                switched_at={},
                moving=self._record.now.moving or self._moving(tables),
            )
        else:
            self._steps.warnings.append(f"`complete` has begun and not ended: run `shardferry complete {move.name}`")
        known = replace(known, sources=self._sides.source.names, targets=self._sides.target.names, handover=None)
        # The routes need the moved tables' columns, and only the target still has the tables.
        facts = [each for name, each in _read_tables(move, move.workflow.taking).items() if name in known.tables]
        self._steps.take("record the moved tables' columns", move.store.save_facts, move.name, facts, ())
        self._record.replace(f"record that the move of {listed(known.tables)} can no longer be reversed", known)

    def _moving(self, tables: Collection[str]) -> dict[str, str]:
        """A completed move leaves no record on the servers, so the config has to be believed."""
        workflow = self._move.workflow
        facts = _read_tables(self._move, workflow.taking) if workflow.rebalance or workflow.rename else {}
        return build_catalog(workflow, facts, {}, {}, discovered=False).moving_digests(tables)

    def _reconcile(self) -> None:
        move, sides, known = self._move, self._sides, self._known
        catalog = self._planned = self._catalog()
        groups = {group: self._resolve(group) for group in separate_groups(catalog)}
        switched = [group for group, resolution in groups.items() if resolution.is_switched]
        sources = tuple(sorted(name for group in switched for name in group.sources))
        targets = tuple(sorted(name for group in switched for name in group.targets))
        rebuilt = replace(known, sources=sources, targets=targets, handover=None, ending=None, has_fences=True)
        # A record from an early release has no time, and its target-only columns must be found again.
        if known.began_at:
            rebuilt = replace(rebuilt, began_at=max(time.time(), known.began_at + 1))
        elif switched:
            switched_shards = Handover("switch", sources, targets)
            rebuilt = replace(rebuilt, target_only=known.target_only or target_only_now(catalog, switched_shards))
        for group, resolution in groups.items():
            if resolution.is_switched:
                rebuilt = self._keep_on_target(group, resolution, rebuilt)
            else:
                self._return_to_source(group, resolution, catalog)
        rebuilt = replace(rebuilt, one_way=tuple(name for name in targets if name in rebuilt.one_way))
        rebuilt = rebuilt if switched else Cutover(began_at=rebuilt.began_at, has_fences=True)
        self._steps.take("read each stream's status from its checkpoints", self._record_statuses, catalog)
        self._steps.take("forget the verifications", forget_verifications, move.store, move.name)
        taking = [(sides.target, targets), (sides.source, [name for name in self._sources if name not in sources])]
        fenced = [(sides.source, sources), (sides.target, [n for n in self._found.own_targets if n not in targets])]
        # Write the servers before the control store, and the side that takes the writes first, as `resolve` expects.
        for side, names in (*taking, *fenced):
            if rebuilt.began_at and (fences := self._installed(side, names)):
                what = f"record the outcome on {ShardSet(side, fences)}"
                self._take(what, fences, lambda fence, _: sides.write_record(rebuilt, fence))
        # With no reverse replication, nothing writes the source, and its triggers stay.
        carried = [n for group in switched if not {*group.targets} <= {*rebuilt.one_way} for n in group.sources]
        command, tables, fenced_targets = self._command, known.tables, self._installed(*fenced[1])
        drop_triggers(command, sides.source, self._installed(sides.source, carried), tables)
        self._steps.warnings += triggers_only_on(command, fenced_targets, tables)
        drop_triggers(command, sides.target, fenced_targets, tables)
        for side, names in fenced:
            disable_moved_events(command, side, self._installed(side, names))
        for side, names in taking:
            if closed := {name: fence for name, fence in self._installed(side, names).items() if fence.is_closed()}:
                self._take(f"lift the fence on {ShardSet(side, closed)}", closed, lift)
        enable_waiting_events(self._command)
        who = f"{ShardSet(sides.target, targets)} takes" if switched else f"{sides.source.keyspace.name} takes"
        self._record.replace(f"record that {who} the writes", rebuilt)

    def _catalog(self) -> Catalog:
        move, store = self._move, self._move.store
        facts = store.facts(move.name) | _read_tables(move, move.workflow.giving)
        self._steps.take("record the source's tables", store.save_facts, move.name, [*facts.values()], ())
        choices, overrides = store.choices(move.name), store.filter_overrides(move.name)
        return build_catalog(move.workflow, facts, choices, overrides, cutover=replace(self._known, ending=None))

    def _record_statuses(self, catalog: Catalog) -> None:
        """No run reports on a switched stream, yet its status must say under which rules its rows were placed."""
        store, workflow = self._move.store, self._sides.workflow
        for stream in (s for s in catalog.streams if self._found.own_targets[s.target].has_checkpoints):
            ends = stream.source, stream.target
            statuses = [
                StreamStatus(c.table.name, *ends, "live", c.fingerprint, c.generation, c.clock, c.rows, c.bytes)
                for c in read_checkpoints(workflow, store, stream).values()
                if c.phase == "live"
            ]
            store.save_statuses(workflow.name, statuses)

    def _resolve(self, group: Handover) -> Resolution:
        targets = {name: self._found.own_targets[name] for name in group.targets}
        resolution = resolve({name: self._sources[name] for name in group.sources if name in self._sources}, targets)
        others = [name for name in group.sources if name not in self._sources and self._found.sources[name].is_closed]
        if others and resolution.is_switched:
            raise ShardferryError(
                f"cannot recover: {shard_text(listed(group.targets), 'target')} takes writes, but"
                f" {shard_text(listed(others), 'source')} is fenced by another move named {self._move.name},"
                " which sends them elsewhere",
                remedy="Reverse that move. Or, if this target's rows are not needed, drop its databases.",
            )
        return resolution

    def _keep_on_target(self, group: Handover, resolution: Resolution, rebuilt: Cutover) -> Cutover:
        states = {name: self._found.sources[name] for name in group.sources}
        leaking = [n for n, s in states.items() if not (s.is_closed and s.guarded >= s.tables & {*rebuilt.tables})]
        if leaking:
            self._close(self._sides.source, leaking)
            shards = listed(leaking)
            cause = (
                f"{shard_text(shards, 'source')} had lost its fence, and what it took meanwhile is not on the target"
            )
            self._steps.warnings.append(cause)
            rebuilt = replace(rebuilt, only_on_source=tuple(dict.fromkeys([*rebuilt.only_on_source, cause])))
        # Without checkpoints, or with those of an earlier switch, nothing can be carried back.
        if not all(state.has_checkpoints for state in states.values()) or resolution.restored_sources:
            if not {*group.targets} <= {*rebuilt.one_way}:
                self._steps.warnings.append(
                    f"the switch of {shard_text(listed(group.sources), 'source')} cannot be reversed"
                )
            rebuilt = replace(rebuilt, one_way=(*rebuilt.one_way, *group.targets))
        return rebuilt

    def _return_to_source(self, group: Handover, resolution: Resolution, catalog: Catalog) -> None:
        move, target, take = self._move, self._sides.target, self._steps.take
        if resolution.to_drain:
            self._sides.require_fit()
        if resolution.restored_targets:
            self._steps.warnings.append(
                f"{shard_text(listed(resolution.restored_targets), 'target')} is older than the last cutover, as"
                " after a restore. Whatever it took and had not carried back is gone"
            )
        taking = [name for name in group.targets if self._found.own_targets[name].is_closed is False]
        if (one_way := {*taking} & {*self._known.one_way}) and not {*one_way} <= {*resolution.restored_targets}:
            raise ShardferryError(
                f"cannot recover: {shard_text(listed(sorted(one_way)), 'target')} takes writes that cannot be"
                " carried back, and another shard's fence says that the source is to take them",
                remedy="Restore that other shard to a time after the switch, and run the command again.",
            )
        with ExitStack() as stack:
            back, drains = cutover_engine(move.store, reversed_catalog(catalog, self._known)), {}

            def catch_up() -> None:
                for fence in self._sides.source.fences(group.sources).values():
                    fence.evict_writers()
                for name in resolution.to_drain:
                    drains[name] = drain = stack.enter_context(closing(Drain(back, name)))
                    if not drain.claim():
                        raise ShardferryError("another run keeps claiming the tables", remedy="Stop it, and try again.")
                    drain.approach()

            if resolution.to_drain:
                sources = self._installed(self._sides.source, group.sources)
                drop_triggers(self._command, self._sides.source, sources, self._known.tables)
                take(f"catch the source up with {ShardSet(target, resolution.to_drain)}", catch_up)
            if taking:
                self._close(target, taking)
            for name in resolution.to_drain:
                take(f"drain the reverse streams of {name}", lambda shard: drains[shard].drain(), name)
        is_reopened = any(self._sources[name].is_closed for name in group.sources if name in self._sources)
        copies = replace(group, targets=tuple(n for n in group.targets if self._found.own_targets[n].has_checkpoints))
        is_at_risk = resolution.has_diverged
        if is_reopened and not is_at_risk:
            is_at_risk = bool([*written_while_fenced(move.identified(), move.store, catalog, copies, only_losses=True)])
        if is_at_risk:
            self._protect_target(catalog)

    def _protect_target(self, catalog: Catalog) -> None:
        """Block the tables, or the streams would overwrite the target's rows with the source's."""
        cause = "the target may hold writes that the source lacks, since one of them was restored or truncated"
        reason = f"{cause}. To take the source's rows as the truth, run `shardferry tables resnapshot` for the table."
        blocks = [Block("lost_history", reason, name, spec.generation) for name, spec in catalog.planned.items()]
        self._steps.warnings.append(f"{cause}. Its tables stay as they are until `shardferry tables resnapshot`")
        self._steps.take("block the tables", save_blocks, self._move.store, self._move.name, blocks)

    def _close(self, side: Side, names: Collection[str]) -> None:
        def close(fence: Fence, deadline: float) -> None:
            side.install(fence, self._planned, fence.existing(self._known.tables), deadline, closed=True)
            fence.hold(side.refusal_of(fence), deadline)
            fence.commit_hold()

        self._take(f"fence {ShardSet(side, names)}", side.fences(names), close)

    def _installed(self, side: Side, names: Collection[str]) -> Mapping[str, Fence]:
        return {name: fence for name, fence in side.present(names).items() if fence.is_closed() is not None}

    def _publish_routes(self) -> None:
        save_blocks(self._move.store, self._move.name, [], replacing=FENCE_KINDS)
        self._command.publish_routes()
