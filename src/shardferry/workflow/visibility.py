"""Which finished copies the target's readers cannot see yet."""

from collections.abc import Collection

from shardferry.state.lake import table_state
from shardferry.workflow.move import Move


def unpublished(move: Move, tables: Collection[str]) -> set[tuple[str, str]]:
    """Table and source shard, wherever a lake's refresh waits for the other shards. It reads the tables' logs."""
    lake, waiting = move.workflow.target.lake, set[tuple[str, str]]()
    if lake is None or move.workflow.mode == "stream":
        return waiting
    # Imported when needed: a move between MySQL shards need not wait for Delta to load.
    from shardferry.targets.lake.delta import DeltaLog
    from shardferry.targets.lake.files import storage_errors
    from shardferry.targets.lake.records import standing

    for table in tables:
        stored, _ = table_state(move.store, move.name, table)
        staging = {source for (source, _), record in stored.items() if record["staging"]}
        log = DeltaLog(lake, table)
        with storage_errors(log.folder.uri):
            for source in staging if staging and log.open() else ():
                record = standing(log, move.name, source, {v: r for (of, v), r in stored.items() if of == source})
                if record is None or record.staging:
                    waiting.add((table, source))
    return waiting
