"""Have a kind's `Fencing` open each renamed target through its adapter."""

from dataclasses import replace

from shardferry.connectors.base import Fencing
from shardferry.connectors.constraints import Constraints
from shardferry.connectors.fence import Fence, FenceState
from shardferry.connectors.renaming.constraints import RenamedConstraints
from shardferry.connectors.renaming.fence import RenamedFence, renamed_state
from shardferry.connectors.renaming.write_history import RenamedHistory
from shardferry.connectors.write_history import WriteHistory
from shardferry.model.workflow import Shard, Workflow


def with_renames(plain: Fencing) -> Fencing:
    def open_fence(workflow: Workflow, shard: Shard) -> Fence | None:
        fence = plain.open(workflow, shard)
        return RenamedFence(fence, shard.renames) if fence and shard.renames else fence

    def peek(workflow: Workflow, shard: Shard) -> FenceState:
        return renamed_state(plain.peek(workflow, shard), shard.renames.on_source)

    def open_history(shard: Shard) -> WriteHistory:
        history = plain.open_write_history(shard)
        return RenamedHistory(history, shard.renames) if shard.renames else history

    def open_constraints(workflow: Workflow, shard: Shard) -> Constraints:
        constraints = plain.open_constraints(workflow, shard)
        return RenamedConstraints(constraints, shard.renames) if shard.renames else constraints

    return replace(
        plain, open=open_fence, peek=peek, open_write_history=open_history, open_constraints=open_constraints
    )
