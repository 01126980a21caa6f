"""Which move a lake table belongs to. Its mark is a table property, which a schema change keeps."""

import json

from shardferry.connectors.delta.log import DeltaLog, table_log
from shardferry.connectors.marks import Mark, may_remove
from shardferry.model.workflow import Shard, Workflow
from shardferry.state import ControlStore

_PROPERTY = "shardferry.move"


def as_property(mark: Mark) -> dict[str, str]:
    return {_PROPERTY: json.dumps(mark)}


def mark_on(log: DeltaLog) -> Mark | None:
    text = log.properties.get(_PROPERTY)
    return None if text is None else Mark(*json.loads(text))


def belongs_to_namesake(log: DeltaLog, workflow: Workflow) -> bool:
    """Whether the open table belongs to another move of this workflow's name."""
    mark, owner = mark_on(log), log.owner
    return bool(mark and owner and owner.workflow == workflow.name and not Mark.of(workflow).is_same_move(mark))


def put_mark(log: DeltaLog, ours: Mark) -> None:
    """Mark a table that has no mark yet, or update the mark after the source's address has changed."""
    log.set_properties(lambda: as_property(ours) if (mark_on(log) or ours).move_id == ours.move_id else {}, "mark it")


def is_removable(log: DeltaLog, workflow: Workflow, store: ControlStore, table: str) -> bool:
    return log.open_if_owned(workflow.name) is not None and may_remove(workflow, store, table, [mark_on(log)])


def read_marks(workflow: Workflow, shard: Shard, store: ControlStore) -> dict[str, set[Mark | None]]:
    """It looks only at the tables that the source is known to have, and does not list the lake."""
    marks = {}
    for table in store.facts(workflow.name):
        with table_log(workflow, table) as log:
            if log.open_if_owned(workflow.name):
                marks[table] = {mark_on(log)}
    return marks
