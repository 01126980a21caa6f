"""Which finished copies the target's readers cannot see yet."""

from collections.abc import Collection

from shardferry.connectors.delta.files import storage_errors
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.records import standing
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import table_state


def unpublished(workflow: Workflow, store: ControlStore, tables: Collection[str]) -> set[tuple[str, str]]:
    """Table and source shard, wherever a lake's refresh waits for the other shards. It reads the tables' logs."""
    lake, waiting = workflow.target.lake, set[tuple[str, str]]()
    if lake is None or workflow.mode == "stream":
        return waiting
    for table in tables:
        stored, _ = table_state(store, workflow.name, table)
        staging = {source for (source, _), record in stored.items() if record["staging"]}
        log = DeltaLog(lake, table)
        with storage_errors(log.folder.uri):
            for source in staging if staging and log.open() else ():
                record = standing(log, workflow.name, source, {v: r for (of, v), r in stored.items() if of == source})
                if record is None or record.staging:
                    waiting.add((table, source))
    return waiting
