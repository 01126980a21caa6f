"""A command's connections to the fences. Each is opened when first needed, which locks out other commands."""

import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar

from shardferry.connectors.fence import Fence, FenceState, RowsByTable, refusal_text
from shardferry.connectors.marks import Mark
from shardferry.connectors.registry import fencing
from shardferry.cutover.steps import listed
from shardferry.errors import ServerError, ShardferryError
from shardferry.formatting import ONLY_SHARD, shard_text
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog
from shardferry.planning.fence_survey import Survey
from shardferry.planning.reverse import reversed_workflow
from shardferry.state.cutovers import Cutover, Handover

_Item = TypeVar("_Item")
_T = TypeVar("_T")
# Wait this long past a deadline for the server's own error, which says more. It counts lock waits in whole seconds.
_GRACE_SECONDS = 2.0


def states_of(fences: Mapping[str, Fence]) -> dict[str, FenceState]:
    return {name: fence.state() for name, fence in fences.items()}


class Side:
    """The fences of one keyspace. `writer` is the workflow whose streams write its shards while they are fenced."""

    def __init__(self, writer: Workflow) -> None:
        self._writer, self.keyspace = writer, writer.target
        self.names = tuple(shard.name for shard in writer.taking.shards)
        self._fences: dict[str, Fence | None] = {}

    def refusal_of(self, fence: Fence) -> str:
        return refusal_text(self._writer, self.keyspace.shard(fence.shard))

    def moving_on(self, catalog: Catalog, shard: str) -> RowsByTable:
        """`catalog` is the forward one."""
        return catalog.moving_on(shard, is_source=self._writer.is_reverse)

    def install(
        self, fence: Fence, catalog: Catalog, tables: Collection[str], deadline: float, *, closed: bool
    ) -> None:
        refusal = self.refusal_of(fence) if closed else None
        fence.install(tables, refusal, deadline, self.moving_on(catalog, fence.shard))

    def present(self, names: Collection[str]) -> dict[str, Fence]:
        """The fences of those shards whose database exists."""
        for name in names:
            if name not in self._fences:
                try:
                    self._fences[name] = fencing(self.keyspace.kind).open(self._writer, self.keyspace.shard(name))
                except ShardferryError as error:
                    raise error.at(shard=name) from error.__cause__
        return {name: fence for name in names if (fence := self._fences[name])}

    def fences(self, names: Collection[str]) -> dict[str, Fence]:
        """Like `present`, but every database must exist."""
        found = self.present(names)
        if absent := [name for name in names if name not in found]:
            cause = f"{self.keyspace.shard(absent[0]).primary} does not exist"
            raise ServerError(cause, remedy="Check the shard's URL, or copy the tables first.", shard=absent[0])
        return found

    def forget_absent(self) -> None:
        self._fences = {name: fence for name, fence in self._fences.items() if fence}

    def close(self) -> None:
        """End every hold. Fences that are asked for later are opened anew."""
        with ExitStack() as closing:
            for fence in filter(None, self._fences.values()):
                closing.callback(fence.close)
            self._fences = {}


@dataclass(frozen=True)
class ShardSet:
    """Some shards of one side. It prints as `keyspace (shard, shard)`, or `keyspace` if that has only one."""

    side: Side
    names: Collection[str]

    @property
    def fences(self) -> dict[str, Fence]:
        return self.side.fences(self.names)

    @property
    def fenced_part(self) -> str:
        is_shared = any(fence.is_shared for fence in self.fences.values())
        return f"the moving rows in {self}" if is_shared else str(self)

    def __str__(self) -> str:
        keyspace, shards = self.side.keyspace.name, listed(self.names)
        return keyspace if shards == ONLY_SHARD else f"{keyspace} ({shards})"


class Sides:
    """The fences of a move's source and target shards. `workflow` has its move id."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.source = Side(reversed_workflow(workflow))
        self.target = Side(workflow)
        # Room for every shard twice: a rollback must not queue behind the work that it gave up on.
        self._pool = ThreadPoolExecutor(2 * (len(self.source.names) + len(self.target.names)), "cutover")

    def old_and_new(self, handover: Handover) -> tuple[ShardSet, ShardSet]:
        """The shards that give up the writes, and those that take them. In a reverse, the old side is the target."""
        source, target = ShardSet(self.source, handover.sources), ShardSet(self.target, handover.targets)
        return (source, target) if handover.command == "switch" else (target, source)

    def lock_all(self) -> None:
        for side in (self.source, self.target):
            side.present(side.names)

    def require_fit(self) -> None:
        """Refuse to begin a handover if it would be unsafe on some shard's server."""
        for side in (self.source, self.target):
            for name, fence in side.present(side.names).items():
                try:
                    fence.require_fit()
                except ShardferryError as error:
                    raise error.at(shard=name) from error.__cause__

    def survey(self) -> Survey:
        """The state of every shard's fence. Only a target's database may be missing."""
        sources, targets = self.source.fences(self.source.names), self.target.present(self.target.names)
        states = {name: targets[name].state() if name in targets else FenceState() for name in self.target.names}
        return Survey(self.workflow, states_of(sources), states)

    @property
    def target_text(self) -> str:
        """The target's addresses, which are stored with the fence so that another move's errors can name them."""
        places = (shard.primary.address for shard in self.workflow.taking.shards if shard.primary)
        return ", ".join(f"{host}:{port}/{database}" for host, port, database in places)

    def write_record(self, cutover: Cutover, fence: Fence) -> None:
        fence.write_record(Mark.of(self.workflow), self.target_text, cutover)

    def each(
        self, items: Mapping[str, _Item], action: Callable[[_Item], _T], deadline: float, grace: float = _GRACE_SECONDS
    ) -> dict[str, _T]:
        """Run `action` on all shards at once. Raises the first error, or TimeoutError, without waiting for the rest."""
        futures = {name: self._pool.submit(action, item) for name, item in items.items()}
        wait(futures.values(), max(0.0, deadline + grace - time.monotonic()), FIRST_EXCEPTION)
        for name, future in futures.items():
            if future.done() and (error := future.exception()):
                if isinstance(error, TimeoutError):
                    raise TimeoutError(f"on {shard_text(name)}, {error}") from error
                raise error.at(shard=name) if isinstance(error, ShardferryError) else error
        if late := [name for name, future in futures.items() if not future.done()]:
            raise TimeoutError(f"{shard_text(late[0])} was still at it")
        return {name: future.result() for name, future in futures.items()}

    def by_deadline(self, action: Callable[[], _T], deadline: float, what: str) -> _T:
        """Raises TimeoutError without waiting for `action`, which may be waiting for a lock behind our own fence."""
        future = self._pool.submit(action)
        if not wait([future], max(0.0, deadline - time.monotonic())).done:
            raise TimeoutError(f"{what} took too long, or waited for a lock")
        return future.result()

    def let_go(self) -> None:
        try:
            self.source.close()
        finally:
            self.target.close()

    def close(self) -> None:
        self.let_go()
        self._pool.shutdown()
