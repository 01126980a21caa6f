"""A workflow together with its control store: the handle that every operation takes."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from shardferry.model.workflow import Workflow
from shardferry.planning.capacity import Capacity
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.planning.move_id import identify
from shardferry.planning.zerofill import block_misplaced
from shardferry.state import ControlStore, StreamStatus
from shardferry.state.blocks import load_blocks
from shardferry.state.cutovers import Cutover, forget_statuses, load_cutover, save_cutover

# How soon a running worker notices that tables or filters were changed elsewhere.
POLL_SECONDS = 1.0


class Move:
    """Safe to share between threads. Setting `stop` ends its work after the chunk in hand."""

    def __init__(
        self,
        workflow: Workflow,
        store: ControlStore,
        *,
        observer: Callable[[StreamStatus], None] | None = None,
        others: Iterable[Workflow] = (),
    ) -> None:
        """`others` are the config's workflows. A cutover names those that read the tables which it fences."""
        self.workflow, self.store, self.name = workflow, store, workflow.name
        self.others = tuple(other for other in others if other.name != workflow.name)
        # Called from worker threads, with each new status.
        self.observer = observer
        self.stop = threading.Event()
        self.capacity = Capacity(workflow)
        self._lock = threading.Lock()
        self._catalog: Catalog | None = None
        self._version: tuple[int, bool] | None = None
        self._checked_at = 0.0

    def catalog(self, *, fresh: bool = True) -> Catalog:
        """The tables as of the last discovery. It asks no source or target."""
        with self._lock:
            if self._catalog is None or fresh or time.monotonic() - self._checked_at > POLL_SECONDS:
                state = self.store.workflow(self.name)
                version = state.revision, state.discovered_at is not None
                if self._catalog is None or version != self._version:
                    stored = (
                        self.store.facts(self.name),
                        self.store.choices(self.name),
                        self.store.filter_overrides(self.name),
                    )
                    cutover, blocks = load_cutover(self.store, self.name), load_blocks(self.store, self.name)
                    catalog = build_catalog(
                        self.workflow, *stored, discovered=version[1], cutover=cutover, blocks=blocks
                    )
                    self._catalog = block_misplaced(catalog, self.store)
                self._version, self._checked_at = version, time.monotonic()
            return self._catalog

    def identified(self) -> Workflow:
        """The workflow with its move id, for whatever marks, drops or releases something on a server."""
        if self.workflow.is_reverse:
            return self.workflow
        return replace(self.workflow, move_id=identify(self.workflow, self.store))

    @property
    def is_started(self) -> bool:
        """Whether the schedule and the sensor may work on it."""
        return bool(self.store.workflow(self.name).started)

    def set_started(self, started: bool) -> None:
        self.store.set_started(self.name, started)

    def reopen(self) -> None:
        """Let a cancelled move begin again. Only a user's own command calls this, never a run that was queued."""
        cutover = load_cutover(self.store, self.name)
        if cutover.ending == "cancelled":
            forget_statuses(self.store, self.name)
            save_cutover(self.store, self.name, Cutover(cutover.serial, began_at=cutover.began_at))

    def note_launch(self) -> None:
        """A first launch starts the workflow. One that was stopped stays so."""
        if self.store.workflow(self.name).started is None:
            self.set_started(True)
