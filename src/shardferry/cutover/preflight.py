"""The part of `check` that looks ahead to `switch`. It takes no lock, and writes nothing.

What it finds are warnings, since the copy does not depend on them, and a workflow need never be switched.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

from shardferry.connectors.fence import FenceState
from shardferry.connectors.registry import fencing, open_objects
from shardferry.cutover.object_handover import Databases, SwitchObjects
from shardferry.cutover.obstacles import (
    NO_REVERSE,
    fenced_by_namesake,
    fenced_by_others,
    id_collision,
    irreversible,
    merged_tables,
    moved_on,
    staying_data,
    unfenced_cascades,
)
from shardferry.cutover.readiness import can_switch
from shardferry.cutover.route_hook import HOOK_DUE, again, missing_hook
from shardferry.cutover.steps import SWITCH_WILL_REFUSE
from shardferry.model.findings import Finding, place_of
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog
from shardferry.planning.fence_survey import Survey
from shardferry.planning.move import Move
from shardferry.planning.reverse import reversed_workflow
from shardferry.planning.routing import Route


def switch_obstacles(move: Move, catalog: Catalog, routes: Mapping[str, Route]) -> Iterator[Finding]:
    """All that `switch` will refuse for, apart from tables that are not yet copied and verified."""
    cutover, workflow = catalog.cutover, catalog.workflow
    sources = [shard.name for shard in workflow.giving.shards if shard.name not in cutover.sources]
    targets = [shard.name for shard in workflow.taking.shards if shard.name not in cutover.targets]
    if catalog.is_hook_due and not cutover.handover:
        yield Finding("warning", HOOK_DUE, f"Run `shardferry {again(catalog)} {workflow.name}` again.")
    if not can_switch(workflow) or not sources:
        return
    if merged := [*merged_tables(catalog)]:
        yield from map(_refusal, merged)
        return
    tables = {name: route.table for name, route in routes.items()}
    cascading = {name for name, route in routes.items() if _keeps_a_cascade(route, targets[0])}
    yield from map(_refusal, [*unfenced_cascades(tables.values(), catalog), *staying_data(catalog)])
    yield from (_refusal(f"{reason}. {NO_REVERSE}") for reason in irreversible(catalog, tables, cascading))
    workflow = move.identified()
    found = Survey(workflow, _fences(move, reversed_workflow(workflow)), _fences(move, workflow))
    yield from map(_refusal, fenced_by_namesake(found, cutover))
    for states, is_source in ((found.sources, True), (found.targets, False)):
        yield from map(_refusal, fenced_by_others(states, partial(catalog.moving_on, is_source=is_source)))
    yield from map(_refusal, moved_on(found.sources, partial(catalog.moving_on, is_source=True), is_source=True))
    yield from map(_refusal, missing_hook(workflow))
    old = Databases(sources, lambda name: closing(open_objects(workflow, workflow.source.shard(name).writer)))
    new = Databases(targets, lambda name: closing(open_objects(workflow, workflow.target.shard(name).writer)))
    found_objects = SwitchObjects(catalog, old, new)
    objects = found_objects.handover(may_write=False)
    for finding in objects.findings:
        yield _refusal(finding.cause, finding.remedy, finding.table) if finding.level == "error" else finding
    for finding in objects.irreversible:
        yield replace(_refusal(f"{finding.cause}. {NO_REVERSE}", finding.remedy, finding.table), shard=finding.shard)
    moved = [step.item for plan in found_objects.plans.values() for step in plan.steps if not step.item.problem]
    retiring = replace(old, names=[name for name in sources if not workflow.is_shared(workflow.source.shard(name))])
    for shard, errors in retiring.each(lambda _, source: [*filter(None, map(source.obstacle, moved))]).items():
        for error in errors:
            cause = f"{error.cause}, which `complete` needs to rename views, routines and events"
            yield Finding("warning", cause, error.remedy, shard=place_of("source", shard))


def colliding_ids(move: Move, catalog: Catalog, routes: Mapping[str, Route]) -> Iterator[Finding]:
    """It goes by the source's definitions, so that the target's servers can be set up before the copy."""
    workflow = catalog.workflow
    if not can_switch(workflow) or len(workflow.filled_shards) < 2:
        return
    series, tables = {}, []
    for shard in workflow.filled_shards:
        with closing(fencing(shard.kind).open_shared(workflow, shard)) as target:
            if not (tables := target.numbered_tables([route.table for route in routes.values()])):
                return
            series[shard.name] = target.id_series()
    if found := id_collision(series, tables):
        yield found


def _refusal(reason: str, remedy: str | None = None, table: str | None = None) -> Finding:
    return Finding("warning", f"{SWITCH_WILL_REFUSE}: {reason}", remedy, table=table)


def _keeps_a_cascade(route: Route, target: str) -> bool:
    kept = route.destination(target).local_foreign_keys
    return any(key.name in kept and key.actions for key in route.table.foreign_keys)


def _fences(move: Move, writer: Workflow) -> dict[str, FenceState]:
    peek = partial(fencing(writer.target.kind).peek, writer)
    states, errors = move.connections.ask_shards(writer.taking, peek, "looking at a fence")
    for error in errors:
        raise error
    return states
