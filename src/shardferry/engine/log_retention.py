"""Log retention: tell a source that keeps its log for us, as a PostgreSQL slot does, how much is still needed."""

from contextlib import AbstractContextManager, closing, nullcontext
from typing import cast

from shardferry.connectors.registry import open_source, target_side
from shardferry.connectors.source import LogRetention, RetainedLog, Source
from shardferry.errors import ShardferryError
from shardferry.model.workflow import Shard, Workflow
from shardferry.planning.move import Move


def retaining(source: Source) -> AbstractContextManager[None]:
    """Keep other runs from releasing the log between the reading of a new position and its saving."""
    return source.retaining() if isinstance(source, LogRetention) else nullcontext()


def acknowledge(move: Move, shard: str, source: Source) -> None:
    """Every chosen table holds the log from its saved position, also while it is paused, blocked or being copied."""

    def saved() -> set[str]:
        chosen = {name for name, entry in move.catalog().entries.items() if entry.chosen}
        read = target_side(move.workflow.target.kind).saved_positions
        assert read is not None
        positions = read(move.store, move.name, shard)
        return {position for name in chosen & positions.keys() for position in positions[name]}

    if isinstance(source, LogRetention):
        source.acknowledge(saved)


def held_logs(move: Move) -> dict[str, RetainedLog | ShardferryError]:
    """By source shard, as of now: a stopped workflow's log goes on growing. Most kinds hold none, and are not asked."""
    found: dict[str, RetainedLog | ShardferryError] = {}
    for shard in move.workflow.source.shards if move.workflow.source.capabilities.retains_log else ():
        try:
            with closing(open_source(shard, move.identified())) as source:
                if held := cast(LogRetention, source).held():
                    found[shard.name] = held
        except ShardferryError as error:
            found[shard.name] = error
    return found


def release_log(workflow: Workflow, shard: Shard) -> None:
    try:
        with closing(open_source(shard, workflow)) as source:
            cast(LogRetention, source).release()
    except ShardferryError as error:
        raise error.at(shard=shard.name) from error.__cause__
