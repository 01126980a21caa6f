"""Tell a source that holds its log for us how much of it is still needed."""

from contextlib import AbstractContextManager, closing, nullcontext
from typing import cast

from shardferry.config import Shard, Workflow
from shardferry.errors import ShardferryError
from shardferry.sources import open_source
from shardferry.sources.base import Held, Keeper, Source
from shardferry.targets import saved_positions
from shardferry.workflow.move import Move


def keeping(source: Source) -> AbstractContextManager[None]:
    """Around the taking and saving of a new position, which no other run can know of in between."""
    return source.keeping() if isinstance(source, Keeper) else nullcontext()


def acknowledge(move: Move, shard: str, source: Source) -> None:
    """Every chosen table holds the log from its saved position, also while it is paused, blocked or being copied."""

    def saved() -> set[str]:
        chosen = {name for name, entry in move.catalog().entries.items() if entry.chosen}
        positions = saved_positions(move.workflow, shard, move.store)
        return {position for name in chosen & positions.keys() for position in positions[name]}

    if isinstance(source, Keeper):
        source.acknowledge(saved)


def held_logs(move: Move) -> dict[str, Held | ShardferryError]:
    """By source shard, as of now: a stopped workflow's log goes on growing. Most kinds hold none, and are not asked."""
    found: dict[str, Held | ShardferryError] = {}
    for shard in move.workflow.source.shards if move.workflow.source.traits.keeps_log else ():
        try:
            with closing(open_source(shard, move.identified())) as source:
                if held := cast(Keeper, source).held():
                    found[shard.name] = held
        except ShardferryError as error:
            found[shard.name] = error
    return found


def release_log(workflow: Workflow, shard: Shard) -> None:
    try:
        with closing(open_source(shard, workflow)) as source:
            cast(Keeper, source).release()
    except ShardferryError as error:
        raise error.at(shard=shard.name) from error.__cause__
