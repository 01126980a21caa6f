"""Commit to several targets at once, and settle the collisions that get in the way."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from shardferry.connectors.source import Selection
from shardferry.connectors.target import Collision, Write
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.errors import TableError, blaming
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import rows_of, show_row, values_of
from shardferry.planning.routing import Route

# An application that moves a row between shards inserts it on one before it deletes it on the other.
_CONTEST_WAITS = (0.1, 0.4, 1.0, 2.0)
# Each stale row read again can displace another. After this many rounds they are removed instead, and their
# own changes bring them back.
_REREAD_ROUNDS = 3
_RESNAPSHOT = "`shardferry tables resnapshot` for the table"


@dataclass
class Commit:
    """One lane's transaction."""

    writes: list[Write] = field(default_factory=list)
    progress: dict[str, Checkpoint] = field(default_factory=dict)
    routes: dict[str, Route] = field(default_factory=dict)


class _Writes:
    """A commit's writes, and after them those that put back the rows which had to make way."""

    def __init__(self, writes: Sequence[Write]) -> None:
        self._writes = writes
        self.returning: deque[Write] = deque()
        # The table, source shard and key of each row that has made way in this transaction.
        self.displaced: set[tuple[str, str, tuple[bytes | None, ...]]] = set()
        self.spool = Spool()

    def __iter__(self) -> Iterator[Write]:
        """A target begins again after a deadlock, which has undone all of it."""
        self.returning.clear()
        self.displaced.clear()
        yield from self._writes
        while self.returning:
            yield self.returning.popleft()


class _Stale(Exception):
    def __init__(self, table: str, keys: pa.Table) -> None:
        self.table, self.keys = table, keys


class _Contested(TableError):
    """Two living rows want one key."""


class Committer:
    """Remembers what stood in the way of earlier attempts at the same work."""

    def __init__(self, shift: ShardSession) -> None:
        self._shift = shift
        self._stale: dict[str, set[tuple[bytes | None, ...]]] = defaultdict(set)
        self._rereads: Counter[str] = Counter()
        self._contests: Counter[tuple[StreamWriter, str]] = Counter()

    def stale_keys(self, route: Route) -> pa.Table:
        """Keys to read again with the next attempt: their rows on a target hold unique values that they have lost."""
        return rows_of(route.table.key, self._stale.get(route.name, ()))

    def commit(
        self, commits: Mapping[StreamWriter, Commit]
    ) -> tuple[list[StreamWriter], list[tuple[StreamWriter, TableError]]]:
        """Returns the lanes that committed, and the tables that cannot. The other lanes should read again and retry."""
        futures = {lane: self._shift.pool.submit(self._commit_one, lane, commit) for lane, commit in commits.items()}
        errors = {lane: future.exception() for lane, future in futures.items()}
        refused, wait = [], 0.0
        for lane, error in errors.items():
            if isinstance(error, _Stale):
                self._stale[error.table].update(values_of(error.keys, error.keys.column_names))
            elif isinstance(error, _Contested) and (tries := self._contests[lane, error.table or ""]) < len(
                _CONTEST_WAITS
            ):
                self._contests[lane, error.table or ""] += 1
                wait = max(wait, _CONTEST_WAITS[tries])
            elif isinstance(error, TableError):
                refused.append((lane, error))
            elif error is not None:
                raise error
        self._rereads.update({error.table for error in errors.values() if isinstance(error, _Stale)})
        if not any(errors.values()):
            self._stale.clear()
            self._rereads.clear()
            self._contests.clear()
        time.sleep(wait)
        return [lane for lane, error in errors.items() if error is None], refused

    def _commit_one(self, lane: StreamWriter, commit: Commit) -> None:
        writes = _Writes(commit.writes)
        lane.target.commit(writes, commit.progress, partial(self._arbitrate, lane, commit, writes))

    def _arbitrate(self, lane: StreamWriter, commit: Commit, writes: _Writes, collision: Collision) -> None:
        name, owner = collision.destination.table.name, collision.owner
        route, fields = commit.routes[name], [column.field for column in collision.columns]
        if owner not in collision.destination.sources:
            cause = f"the target has a row with {show_row(collision.rows, fields)} that came from none of its sources"
            raise TableError(cause, remedy="Delete it on the target.", table=name)
        has_log = self._shift.workflow.mode == "stream"
        if owner == self._shift.name and has_log:
            keys = collision.rows.select(route.table.key)
            # Under an initial filter, a re-copy would not bring a removed row back.
            must_keep = commit.progress[name].is_recopy and bool(route.spec.initial_filter.conditions)
            is_new = not self._stale[name].issuperset(values_of(keys, route.table.key))
            if is_new and (must_keep or self._rereads[name] < _REREAD_ROUNDS):
                raise _Stale(name, keys)
        if (alive := self._still_there(route, owner, lane, collision)) is not None:
            if owner == self._shift.name:
                cause = f"two of its rows share {show_row(alive, fields)} in an index that is unique only on the target"
                raise _Contested(cause, remedy="Drop that index on the target, or change one of the rows.", table=name)
            cause = f"source shards {owner} and {self._shift.name} both have a row with {show_row(alive, fields)}"
            cause += f", and target shard {lane.name} can hold only one"
            remedy = "Change or delete one of the two on its source shard"
            remedy += "." if has_log else f", and then run {_RESNAPSHOT}."
            raise _Contested(cause, remedy=remedy, table=name)
        if not has_log:
            self._put_back(route, owner, lane, collision, writes)

    def _put_back(self, route: Route, owner: str, lane: StreamWriter, collision: Collision, writes: _Writes) -> None:
        """Have the rows that make way written again in the same transaction, as their source has them now.

        With no log, nothing else is sure to: their shard's copy may have passed them, or its initial filter skip them.
        """
        key = route.table.key
        displaced = {(route.name, owner, values) for values in values_of(collision.rows, key)}
        if displaced & writes.displaced:
            raise _Contested(
                f"the row with {show_row(collision.rows, key)} from source shard {owner} needs a unique value that"
                f" another row holds on target shard {lane.name}",
                remedy=f"Change or delete one of the two on its source shard, and then run {_RESNAPSHOT}.",
                table=route.name,
            )
        theirs = Route(self._shift.move.catalog(fresh=False), route.spec, route.table, owner)
        with self._shift.peer(owner) as source:
            found = RowBuffer().extend(source.read_matching(theirs.selection, route.table.key_columns, collision.rows))
        rows = theirs.split(found, [lane.name], writes.spool)[lane.name]
        writes.displaced |= displaced
        writes.returning.append(Write(collision.destination, add=rows, source=owner))

    def _still_there(self, route: Route, owner: str, lane: StreamWriter, collision: Collision) -> pa.Table | None:
        """Those of the colliding rows that their source still has, with the same values, for this target."""
        theirs = Route(self._shift.move.catalog(fresh=False), route.spec, route.table, owner)
        columns = tuple(dict.fromkeys([*route.table.key_columns, *collision.columns]))
        selection = Selection(route.table, tuple(dict.fromkeys([*columns, *route.placing])), route.selection.row_filter)
        with self._shift.peer(owner) as source:
            # A replica that is behind would call a row gone that it has yet to get, and no change would bring it back.
            if collision.high_watermark is not None:
                source.check_history(collision.high_watermark)
            found = RowBuffer().extend(source.read_matching(selection, columns, collision.rows))
        return next(iter(theirs.split(found, [lane.name])[lane.name]), None)


def refresh(
    shift: ShardSession, route: Route, lane: StreamWriter, keys: Sequence[pa.Table], progress: Checkpoint
) -> None:
    """Bring these keys' rows to the source's present, and save `progress` with them. May raise LayoutChanged."""
    committer, key = Committer(shift), route.table.key_columns
    while True:
        batches = [*keys, committer.stale_keys(route)]
        with blaming(route.name), shift.source.instant(route.table):
            rows = RowBuffer().extend(
                b for batch in batches for b in shift.source.read_matching(route.selection, key, batch)
            )
        if progress.position is not None:
            progress = replace(progress, high_watermark=shift.source.stamped_watermark())
        write = Write(route.destination(lane.name), batches, route.split(rows, [lane.name])[lane.name])
        committed, refused = committer.commit({lane: Commit([write], {route.name: progress}, {route.name: route})})
        if refused:
            raise refused[0][1]
        if committed:
            shift.record(lane, progress)
            return
