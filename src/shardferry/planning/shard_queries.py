"""Put one question to every shard of a keyspace, in parallel."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from shardferry.errors import ServerError
from shardferry.model.workflow import Keyspace, Shard
from shardferry.planning.connection_budget import ConnectionBudget

_Answer = TypeVar("_Answer")
MAX_PARALLEL_SHARDS = 8


def ask_shards(
    keyspace: Keyspace, question: Callable[[Shard], _Answer], connections: ConnectionBudget, workflow: str, work: str
) -> tuple[dict[str, _Answer], list[ServerError]]:
    """The answers by shard, and the errors of the shards that gave none. `work` names the question in warnings."""

    def ask(shard: Shard) -> _Answer:
        with connections.holding(1, work):
            return question(shard)

    answers, errors = {}, []
    with ThreadPoolExecutor(MAX_PARALLEL_SHARDS) as pool:
        for name, future in [(shard.name, pool.submit(ask, shard)) for shard in keyspace.shards]:
            try:
                answers[name] = future.result()
            except ServerError as error:
                errors.append(error.at(workflow=workflow, shard=name))
    return answers, errors
