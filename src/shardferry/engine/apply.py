"""The one way to write rows: re-read them by key, commit on several targets at once, and resolve key collisions."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from shardferry.connectors.target import Collision, Write
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.errors import TableError, blaming
from shardferry.formatting import shard_text
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import rows_of, show_row, values_of
from shardferry.planning.routing import Route

# Each outdated row that is read again can collide with another. After this many rounds such rows are deleted
# instead, and their own changes in the log bring them back.
_MAX_REREADS = 3
_RESNAPSHOT = "`shardferry tables resnapshot` for the table"


@dataclass
class Commit:
    """One transaction on one stream: its writes, and by table the checkpoints that commit with them."""

    writes: list[Write] = field(default_factory=list)
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    routes: dict[str, Route] = field(default_factory=dict)

    def save(self, route: Route, checkpoint: Checkpoint) -> None:
        self.checkpoints[route.name], self.routes[route.name] = checkpoint, route

    def replace_rows(
        self, route: Route, writer: StreamWriter, keys: RowBuffer, rows: RowBuffer, *, may_put_off: bool = False
    ) -> None:
        """Delete the keys, or every row of a table that has no key, and insert the rows that were read for them."""
        destination = route.destination(writer.name)
        self.writes.append(Write(destination, keys, rows, remove_all=not route.table.key, may_put_off=may_put_off))


class _Writes:
    """A commit's writes, followed by those that write again the rows which a collision has displaced."""

    def __init__(self, writes: Sequence[Write]) -> None:
        self._writes = writes
        self.rewrites: deque[Write] = deque()
        # The source table, source shard and key of each row that has been displaced in this transaction.
        self.displaced: set[tuple[str, str, tuple[bytes | None, ...]]] = set()
        self.spool = Spool()

    def __iter__(self) -> Iterator[Write]:
        """A target iterates again after a deadlock, which has rolled everything back."""
        self.rewrites.clear()
        self.displaced.clear()
        yield from self._writes
        while self.rewrites:
            yield self.rewrites.popleft()


class _Outdated(Exception):
    """A collision with target rows that have since changed on the source, and must be read again too."""

    def __init__(self, table: str, keys: pa.Table) -> None:
        self.table, self.keys = table, keys


class _Duplicate(TableError):
    """A collision between two rows that both still exist on the source."""


class Committer:
    """The attempts at one piece of work. It remembers the collisions of earlier attempts."""

    def __init__(self, session: ShardSession) -> None:
        self._session = session
        self._outdated: dict[str, set[tuple[bytes | None, ...]]] = defaultdict(set)
        self._rereads: Counter[str] = Counter()
        self._duplicates: Counter[tuple[StreamWriter, str | None]] = Counter()
        # Whether the last `commit` deleted rows that were in the way, and so more than its own keys.
        self.has_displaced_rows = False

    def reread(self, route: Route, keys: RowBuffer, spool: Spool | None = None) -> RowBuffer:
        """The source's rows with these keys, or all rows of a table that has no key. Call it inside a snapshot.

        The keys of the outdated rows that earlier attempts collided with are added to `keys`.
        """
        source, rows = self._session.source, RowBuffer(spool)
        if not route.table.key:
            return rows.extend(source.read_all(route.selection))
        keys.append(rows_of(route.table.key, self._outdated.get(route.name, ())))
        for batch in keys:
            rows.extend(source.read_matching(route.selection, route.table.key_columns, batch))
        return rows

    def refresh(
        self, route: Route, writer: StreamWriter, keys: Iterable[pa.Table], checkpoint: Checkpoint
    ) -> Checkpoint:
        """Re-read these keys and commit, until it succeeds. Returns the saved checkpoint. May raise SchemaChanged."""
        source, wanted = self._session.source, list(keys)
        while True:
            batch, commit = RowBuffer().extend(wanted), Commit()
            with blaming(route.name), source.instant(route.table):
                rows = self.reread(route, batch)
            if checkpoint.position is not None:
                checkpoint = replace(checkpoint, high_watermark=source.stamped_watermark())
            rows = route.rows_for(writer.name, rows)
            commit.replace_rows(route, writer, batch, rows)
            commit.save(route, checkpoint)
            committed, refused = self.commit({writer: commit})
            if refused:
                raise refused[0][1]
            if committed:
                if (deletes := batch.rows - rows.rows) > 0:
                    self._session.report.count(route.name, writer.name, deletes=deletes, distinct_deletes=deletes)
                return checkpoint

    def commit(
        self, commits: Mapping[StreamWriter, Commit]
    ) -> tuple[list[StreamWriter], list[tuple[StreamWriter, TableError]]]:
        """Returns the streams that committed, and those where a table cannot. The rest should re-read and try again."""
        runtime, pool = self._session.runtime, self._session.commit_pool
        self.has_displaced_rows = False
        futures = {writer: pool.submit(self._commit_one, writer, commit) for writer, commit in commits.items()}
        errors = {writer: future.exception() for writer, future in futures.items()}
        refused, wait, waits = [], 0.0, runtime.tuning.duplicate_key_waits
        for writer, error in errors.items():
            if isinstance(error, _Outdated):
                self._outdated[error.table].update(values_of(error.keys, error.keys.column_names))
            elif isinstance(error, _Duplicate) and (tries := self._duplicates[writer, error.table]) < len(waits):
                self._duplicates[writer, error.table] += 1
                wait = max(wait, waits[tries])
            elif isinstance(error, TableError):
                refused.append((writer, error))
            elif error is not None:
                raise error
        self._rereads.update({error.table for error in errors.values() if isinstance(error, _Outdated)})
        if not any(errors.values()):
            self._outdated.clear()
            self._rereads.clear()
            self._duplicates.clear()
        if wait:
            # A stop must not cut this short, or a row in the middle of its move would block the table.
            runtime.clock.sleep(wait)
        return [writer for writer, error in errors.items() if error is None], refused

    def _commit_one(self, writer: StreamWriter, commit: Commit) -> None:
        writes = _Writes(commit.writes)
        writer.target.commit(writes, commit.checkpoints, partial(self._arbitrate, writer.name, commit, writes))

    def _arbitrate(self, target: str, commit: Commit, writes: _Writes, collision: Collision) -> None:
        """Return to let the target delete the rows that are in the way, or raise to roll the commit back."""
        name, owner, ours = collision.destination.table.name, collision.owner, self._session.name
        route, fields = commit.routes[name], [column.field for column in collision.columns]
        member, members = collision.member or name, collision.destination.members
        spec = route.spec if member == name else self._session.catalog().planned.get(member)
        if owner not in collision.destination.sources or spec is None or (members and not collision.member):
            whose = f"{member}, which is no longer replicated" if member != name else "none of its sources"
            cause = f"the target has a row with {show_row(collision.rows, fields)} that came from {whose}"
            raise TableError(cause, remedy="Delete it on the target.", table=name)
        has_log = self._session.workflow.mode == "stream"
        if (owner, member) == (ours, name) and has_log:
            keys = collision.rows.select(route.table.key)
            # Under an initial filter, a re-copy would not bring a deleted row back.
            must_keep = commit.checkpoints[name].is_recopy and bool(route.spec.initial_filter.conditions)
            is_new = not self._outdated[name].issuperset(values_of(keys, route.table.key))
            if is_new and (must_keep or self._rereads[name] < _MAX_REREADS):
                raise _Outdated(name, keys)
        owners_route = Route(self._session.catalog(), spec, replace(route.table, name=member), owner)
        if (alive := self._still_on_source(owners_route, target, collision)) is not None:
            if (owner, member) == (ours, name):
                cause = f"two of its rows share {show_row(alive, fields)} in an index that is unique only on the target"
                raise _Duplicate(cause, remedy="Drop that index on the target, or change one of the rows.", table=name)
            both = f"source shards {owner} and {ours}"
            if member != name:
                both = f"{member} and {name}" if owner == ours else f"{member} on {owner} and {name} on {ours}"
            cause = f"{both} both have a row with {show_row(alive, fields)}"
            cause += f", and {shard_text(target, 'target')} can hold only one"
            remedy = "Change or delete one of the two on its source shard"
            remedy += "." if has_log else f", and then run {_RESNAPSHOT}."
            raise _Duplicate(cause, remedy=remedy, table=name)
        self.has_displaced_rows = True
        if not has_log:
            self._rewrite_displaced(owners_route, target, collision, writes)

    def _rewrite_displaced(self, route: Route, target: str, collision: Collision, writes: _Writes) -> None:
        """Write the displaced rows again in the same transaction, as their source has them now.

        With no log, nothing else is sure to: their shard's copy may have passed them, or its initial filter skip them.
        """
        key, owner = route.table.key, route.source
        displaced = {(route.name, owner, values) for values in values_of(collision.rows, key)}
        if displaced & writes.displaced:
            raise _Duplicate(
                f"the row with {show_row(collision.rows, key)} from {shard_text(owner, 'source')} needs a unique"
                f" value that another row holds on {shard_text(target, 'target')}",
                remedy=f"Change or delete one of the two on its source shard, and then run {_RESNAPSHOT}.",
                table=collision.destination.table.name,
            )
        with self._session.peer(owner) as source:
            found = RowBuffer().extend(source.read_matching(route.selection, route.table.key_columns, collision.rows))
        rows = route.rows_for(target, found, writes.spool)
        writes.displaced |= displaced
        writes.rewrites.append(Write(collision.destination, add=rows, source=owner, member=collision.member))

    def _still_on_source(self, route: Route, target: str, collision: Collision) -> pa.Table | None:
        """Those of the colliding rows that their source shard still has, with the same values, for this target."""
        columns = tuple(dict.fromkeys([*route.table.key_columns, *collision.columns]))
        selection = route.select([*columns, *route.placing])
        # The source cannot look a row up by a computed column, so such a value is taken to be the same still.
        columns = tuple(column for column in columns if column.name.lower() not in selection.expressions)
        with self._session.peer(route.source) as source:
            # A lagging replica would report a row as gone that it has yet to get, and no change would bring it back.
            if collision.high_watermark is not None:
                source.check_history(collision.high_watermark)
            found = RowBuffer().extend(source.read_matching(selection, columns, collision.rows))
        return next(iter(route.rows_for(target, found)), None)
