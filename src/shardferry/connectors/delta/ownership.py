"""Which move a lake table belongs to. Its mark is a table property, which a schema change keeps."""

import json

from shardferry.connectors.delta.files import storage_errors
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.marks import Mark, may_remove
from shardferry.errors import TransientError
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore

_PROPERTY = "shardferry.move"
_ATTEMPTS = 100


def as_property(mark: Mark) -> dict[str, str]:
    return {_PROPERTY: json.dumps(mark)}


def mark_on(log: DeltaLog) -> Mark | None:
    text = log.properties.get(_PROPERTY)
    return None if text is None else Mark(*json.loads(text))


def is_namesakes(log: DeltaLog, workflow: Workflow) -> bool:
    """Whether the open table belongs to another move of this workflow's name."""
    mark, owner = mark_on(log), log.owner
    return bool(mark and owner and owner.workflow == workflow.name and not Mark.of(workflow).is_same_move(mark))


def put_mark(log: DeltaLog, ours: Mark) -> None:
    """On a table that has none yet, or whose source has a new address."""
    for _ in range(_ATTEMPTS):
        mark = mark_on(log)
        if (mark and mark.move_id != ours.move_id) or log.set_properties(as_property(ours)):
            return
    raise TransientError(f"{log.folder.uri} has too many other writers to mark it")


def is_removable(log: DeltaLog, workflow: Workflow, store: ControlStore, table: str) -> bool:
    if not log.open() or (owner := log.owner) is None or owner.workflow != workflow.name:
        return False
    return may_remove(workflow, store, table, [mark_on(log)])


def read_marks(workflow: Workflow, store: ControlStore) -> dict[str, set[Mark | None]]:
    """Of the tables that the source is known to have."""
    assert workflow.target.lake is not None
    marks = {}
    for table in store.facts(workflow.name):
        log = DeltaLog(workflow.target.lake, table)
        with storage_errors(log.folder.uri):
            if log.open() and (owner := log.owner) and owner.workflow == workflow.name:
                marks[table] = {mark_on(log)}
    return marks
