"""Let `recover` take over a move whose id was lost together with the control store and could not be found again."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shardferry.connectors.marks import Mark
from shardferry.connectors.registry import target_side
from shardferry.cutover.sides import Sides
from shardferry.cutover.steps import Steps, listed
from shardferry.model.workflow import Keyspace
from shardferry.planning.move_id import adopt
from shardferry.state import ControlStore, TableFacts


def adopt_move_id(
    store: ControlStore, sides: Sides, steps: Steps, list_facts: Callable[[Keyspace], dict[str, TableFacts]]
) -> None:
    """It is needed if the source's URL has changed since the target was marked, or the target has lost its marks."""
    workflow, ours = sides.workflow, Mark.of(sides.workflow)
    if not store.facts(workflow.name) and not workflow.target.shards[0].primary:
        # A lake cannot list its tables, so its marks are looked up by the names of the source's.
        store.save_facts(workflow.name, [*list_facts(workflow.source).values()], ())
    marked = [target_side(workflow.target.kind).read_marks(workflow, shard, store) for shard in workflow.target.shards]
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
        steps.take(step, partial(adopt, workflow, store, move_id))
        sides.workflow = replace(workflow, move_id=move_id)
