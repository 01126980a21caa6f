"""Search one shard for a foreign key's orphans, within the limits of the table's spans."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial

from shardferry.connectors.constraints import Constraints, Link, OrphanChunk
from shardferry.connectors.registry import fencing
from shardferry.model.workflow import Shard, Workflow
from shardferry.planning.move import Move
from shardferry.planning.pacing import await_rows
from shardferry.sharding import KeyRange
from shardferry.spans import SpanConfig, SpanEntry
from shardferry.spans.keys import table_span

# Each row costs one look-up of its parent, so this keeps a statement near a tenth of a second.
_CHUNK_ROWS = 20_000


def open_constraints(workflow: Workflow, shard: Shard, *, on_primary: bool) -> AbstractContextManager[Constraints]:
    return closing(
        fencing(shard.kind).open_constraints(workflow, replace(shard, replica=None) if on_primary else shard)
    )


class OrphanSearch:
    """Searches that share a time limit and a signal to stop. Without either, each goes on to its table's end."""

    def __init__(
        self, move: Move, seconds: float = math.inf, stop: threading.Event | None = None, *, interrupts: bool = False
    ) -> None:
        """With `interrupts`, the time limit also ends a chunk. A table with no key is one, and may then never end."""
        self._move, self._stop, self._deadline = move, stop or threading.Event(), time.monotonic() + seconds
        self._chunk_deadline = self._deadline if interrupts else math.inf

    @property
    def is_over(self) -> bool:
        return self._stop.is_set() or time.monotonic() >= self._deadline

    def is_paused(self, link: Link) -> bool:
        return any(entry.config.paused for entry in self._spans(link))

    def chunks(self, constraints: Constraints, link: Link, cursor: str | None = None) -> Iterator[OrphanChunk]:
        """If it ends early, the last chunk has a cursor."""
        while limit := self._await_turn(constraints, link):
            if (chunk := constraints.find_orphans(link, cursor, limit, self._chunk_deadline)) is None:
                return
            yield chunk
            if (cursor := chunk.cursor) is None:
                return

    def _spans(self, link: Link) -> list[SpanEntry[SpanConfig]]:
        """The child's spans. A child that is not moved has none, and goes by its parent's."""
        move = self._move
        is_moved = link.schema is None and link.table in move.catalog(fresh=False).planned
        span = table_span(move.name, link.table if is_moved else link.key.parent, KeyRange())
        return move.store.spans.scoped(move.name).get([span])

    def _await_turn(self, constraints: Constraints, link: Link) -> int:
        """Returns how many rows may be read: 0 once it is over."""
        what, spans = f"The scan of {link.table}", partial(self._spans, link)
        return await_rows(self._move, what, spans, constraints.server_load, _CHUNK_ROWS, self._wait)

    def _wait(self, seconds: float) -> bool:
        return self._stop.wait(seconds) or self.is_over
