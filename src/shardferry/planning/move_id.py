"""Find a move's id. A name is not enough, since a rehearsal and the real move often share their name and source.

The id is made once, kept in the control store, and written with every table that the move fills. So a new control
store finds it again on the target, and a config that is pointed at another target gets another id.
"""

import logging
import uuid
from collections.abc import Collection

from shardferry.connectors.marks import Mark, address_of
from shardferry.connectors.registry import target_side
from shardferry.errors import ConfigError, ServerError
from shardferry.model.schema import FIRST_FORMAT
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore
from shardferry.state.cutovers import load_cutover
from shardferry.state.moves import KnownMove, load_move, save_move

_log = logging.getLogger(__name__)


def identify(workflow: Workflow, store: ControlStore) -> str:
    """The target is asked only if the control store has no id for the target that the config names."""
    known, target = load_move(store, workflow.name), address_of(workflow.target)
    if known and known.target == target:
        return known.move_id
    marks, all_answered = _marks(workflow, store)
    source = address_of(workflow.source)
    ours = sorted(mark.move_id for mark in marks if mark and mark.source == source)
    # The target may still be the known one: a table that an early release filled has no mark, and gets none while
    # its move is switched.
    may_be_known = None in marks or not all_answered
    if known and (any(mark and mark.move_id == known.move_id for mark in marks) or (may_be_known and not ours)):
        move_id = known.move_id
    elif ours:
        move_id = ours[0]
    else:
        move_id = (FIRST_FORMAT if None in marks else "") + uuid.uuid4().hex
    if known and known.move_id != move_id and (cutover := load_cutover(store, workflow.name)).idle_sources:
        if cutover.is_completed:
            return known.move_id
        raise ConfigError(
            "the control store has it as switched to another target than the one that the config names",
            remedy="Restore the target's URLs. For a second move, give the workflow another name. If the first target"
            " is gone for good, use a new control store, and run `shardferry recover`.",
            workflow=workflow.name,
        )
    if known and known.move_id != move_id and workflow.source.capabilities.retains_log:
        _log.warning(
            "%s has another target than before, and so gets a replication slot of its own. `shardferry check` names"
            " the earlier slot, which goes on holding WAL until it is dropped.",
            workflow.name,
        )
    return save_move(store, workflow.name, known, KnownMove(move_id, target if all_answered else "")).move_id


def adopt(workflow: Workflow, store: ControlStore, move_id: str) -> None:
    """Record `move_id` as this workflow's id, so that the tables and fences marked with it count as its own."""
    save_move(store, workflow.name, load_move(store, workflow.name), KnownMove(move_id, address_of(workflow.target)))


def _marks(workflow: Workflow, store: ControlStore) -> tuple[Collection[Mark | None], bool]:
    """The marks on the target shards that answer, and whether all did."""
    marks: set[Mark | None] = set()
    all_answered = True
    for shard in workflow.taking.shards:
        try:
            marks.update(*target_side(workflow.target.kind).read_marks(workflow, shard, store).values())
        except ServerError as error:
            # A replication slot is named by the id, so the id must not be a guess.
            if workflow.source.capabilities.retains_log:
                raise
            _log.debug("The move's id cannot be read there: %s", error.at(shard=shard.name))
            all_answered = False
    return marks, all_answered
