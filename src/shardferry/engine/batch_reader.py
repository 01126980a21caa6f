"""Read one batch of changes: learn from the source's log which keys changed, and read those rows again."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache

from shardferry.connectors.source import Changes, Request, TableChanges
from shardferry.engine.apply import Commit, Committer
from shardferry.engine.batch import Part
from shardferry.engine.cascades import Cascades
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import blaming
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.row_buffer import RowBuffer, Spool


@dataclass
class Batch:
    """The changes to some tables since their positions, and the commits that apply them."""

    parts: list[Part]
    changes: Changes
    # The wall time at which its read began.
    began: float
    # None in a batch of inserts that was read ahead.
    cascades: Cascades | None = None
    # One transaction on each stream for all its tables, so that a target never shows half of a source's.
    commits: dict[StreamWriter, Commit] = field(default_factory=lambda: defaultdict(Commit))
    # Every table's new checkpoint, whether it is saved or advances in memory only.
    checkpoints: dict[tuple[StreamWriter, str], Checkpoint] = field(default_factory=dict)

    @property
    def is_usable(self) -> bool:
        return all(change.is_usable for change in self.changes.tables)

    @property
    def only_inserts(self) -> bool:
        return self.is_usable and all(change.only_inserts or not change.changed for change in self.changes.tables)

    @property
    def flows(self) -> list[tuple[Part, StreamWriter]]:
        return [(part, writer) for part in self.parts for writer in part.writers]

    @property
    def bytes(self) -> int:
        return sum(part.read.bytes for part in self.parts if part.read)

    def drop_rows(self) -> None:
        """Free them once they are committed, while later batches are still under way."""
        self.commits.clear()
        for part in self.parts:
            part.keys, part.read, part.rows = RowBuffer(), None, None

    def next_parts(self) -> list[Part]:
        return [Part(part.route, new.position, part.writers) for part, new in zip(self.parts, self.changes.tables)]


class BatchReader:
    """The reads of one catch-up, within the limits of its throttler."""

    def __init__(self, session: ShardSession, throttler: Throttler, committer: Committer) -> None:
        self._session, self._throttler, self._committer, self._runtime = session, throttler, committer, session.runtime
        # Whether the next batch should wait for the batch limiter before it reads the log.
        self.expects_large = False

    def read(self, parts: list[Part], *, save_idle: bool, is_last: bool, is_ahead: bool = False) -> Batch | None:
        """None if the batch was dropped, and must be asked for again. One that is not usable has no commits.

        A read `is_ahead` while earlier batches are committing. It cannot ask the targets, so it takes only inserts.
        """
        began, spool, row_limit = self._runtime.clock.wall_time(), Spool(), self._throttler.row_limit
        requests = [
            Request(p.route.table, p.position, row_limit(p.route.spec, p.writers, p.row_bytes), may_put_off=True)
            for p in parts
        ]
        with self._session.source.changes(requests) as changes:
            batch = Batch(parts, changes, began)
            if is_ahead and not batch.only_inserts:
                return None
            if not batch.is_usable:
                return batch
            if not self._may_read(parts, changes.tables):
                return None
            cascades = Cascades(self._session, parts)
            for part, change in zip(parts, changes.tables):
                self._reread(part, change, cascades, spool)
            if not is_ahead:
                cascades.add_children_of_deleted_rows()
                batch.cascades = cascades
        # The source's snapshot is closed before any waiting: a user's ALTER would queue behind it, and the
        # application's queries behind the ALTER.
        # A spool of their own, since a stream that takes all the rows shares them with what was read.
        spool = Spool()
        for part in parts:
            if part.read and part.read.rows:
                count = part.read.rows if part.route.table.key else 1
                self._session.bytes_read[part.route.name] = part.read.bytes / count
            part.split(spool)
            if part.rows and not self._throttler.await_rate(part.route, part.rows, part.changed_keys):
                return None
        # The estimate may have been too low, or the slot given up during a wait for the rate limit.
        is_large = batch.bytes >= self._runtime.tuning.large_batch_bytes
        if is_large and not self._throttler.limiter.acquire(self._throttler, self._runtime.stop):
            return None
        self._add_commits(batch, is_over=changes.reached_present or is_last, save_idle=save_idle)
        return batch

    def _may_read(self, parts: list[Part], changes: list[TableChanges]) -> bool:
        """A large batch needs a slot in the limiter. If none is free it is dropped, to wait outside the snapshot."""
        large, last_read = self._runtime.tuning.large_batch_bytes, self._session.bytes_read
        size = sum(part.bytes_to_read(c, last_read.get(part.route.name), large) for part, c in zip(parts, changes))
        self.expects_large = size >= large
        if self.expects_large:
            return self._throttler.limiter.try_acquire(self._throttler)
        self._throttler.limiter.release(self._throttler)
        return True

    def _reread(self, part: Part, change: TableChanges, cascades: Cascades, spool: Spool) -> None:
        route = part.route
        if not change.changed:
            return
        with blaming(route.name):
            if route.table.key:
                part.keys = change.keys.extend(cascades.suspect_keys(part, change.suspects))
            part.read = self._committer.reread(route, part.keys, spool)
            self._session.check_keyless_size(route.table, part.read.bytes)

    def _add_commits(self, batch: Batch, *, is_over: bool, save_idle: bool) -> None:
        # Stamping a watermark can cost the source a write, so a batch that saves nothing takes none.
        watermark = cache(lambda: batch.changes.high_watermark or self._session.source.stamped_watermark())
        for part, change in zip(batch.parts, batch.changes.tables):
            route = part.route
            for writer in part.writers:
                old, rows = writer.checkpoints[route.name], part.rows[writer] if part.rows else None
                new = old.after_changes(change.position, is_caught_up=is_over)
                if rows is not None and part.read is not None and not route.table.key:
                    new = replace(new, scanned=part.read.rows, rows=rows.rows, bytes=rows.bytes)
                if rows is not None or new.phase != old.phase or save_idle:
                    new = replace(new, high_watermark=watermark())
                    batch.commits[writer].save(route, new)
                if rows is not None:
                    batch.commits[writer].replace_rows(route, writer, part.keys, rows, may_put_off=True)
                batch.checkpoints[writer, route.name] = new
