"""Commit to several targets at once, and settle the collisions that get in the way."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from shardferry.errors import TableError, blaming
from shardferry.schema import rows_of, show_row, values_of
from shardferry.sources.base import Selection
from shardferry.spool import Pile
from shardferry.targets.base import Collision, Progress, Write
from shardferry.workflow.routing import Route
from shardferry.workflow.shift import Lane, Shift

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
    progress: dict[str, Progress] = field(default_factory=dict)
    routes: dict[str, Route] = field(default_factory=dict)


class _Stale(Exception):
    def __init__(self, table: str, keys: pa.Table) -> None:
        self.table, self.keys = table, keys


class _Contested(TableError):
    """Two living rows want one key."""


class Committer:
    """Remembers what stood in the way of earlier attempts at the same work."""

    def __init__(self, shift: Shift) -> None:
        self._shift = shift
        self._stale: dict[str, set[tuple[bytes | None, ...]]] = defaultdict(set)
        self._rereads: Counter[str] = Counter()
        self._contests: Counter[tuple[Lane, str]] = Counter()

    def stale_keys(self, route: Route) -> pa.Table:
        """Keys to read again with the next attempt: their rows on a target hold unique values that they have lost."""
        return rows_of(route.table.key, self._stale.get(route.name, ()))

    def commit(self, commits: Mapping[Lane, Commit]) -> tuple[list[Lane], list[tuple[Lane, TableError]]]:
        """Returns the lanes that committed, and the tables that cannot. The other lanes should read again and retry."""
        futures = {
            lane: self._shift.pool.submit(lane.target.commit, c.writes, c.progress, partial(self._arbitrate, lane, c))
            for lane, c in commits.items()
        }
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

    def _arbitrate(self, lane: Lane, commit: Commit, collision: Collision) -> None:
        name, owner = collision.destination.table.name, collision.owner
        route, fields = commit.routes[name], [column.field for column in collision.columns]
        if owner not in collision.destination.sources:
            cause = f"the target has a row with {show_row(collision.rows, fields)} that came from none of its sources"
            raise TableError(cause, remedy="Delete it on the target.", table=name)
        if owner == self._shift.name:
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
            remedy += "." if self._shift.workflow.mode == "stream" else f", and then run {_RESNAPSHOT}."
            raise _Contested(cause, remedy=remedy, table=name)
        if owner != self._shift.name and self._is_read_for_good(route, owner, lane):
            by_key = replace(collision, columns=route.table.key_columns)
            if (alive := self._still_there(route, owner, lane, by_key)) is not None:
                cause = f"the row with {show_row(alive, route.table.key)} has changed on source shard {owner} since it"
                cause += f" was copied, and its old values are in the way of a row from {self._shift.name}"
                raise TableError(cause, remedy=f"Run {_RESNAPSHOT}.", table=name)

    def _is_read_for_good(self, route: Route, owner: str, lane: Lane) -> bool:
        """Whether nothing would bring back a row of this owner's. A log would, and so would a repair."""
        if self._shift.workflow.mode == "stream" or (progress := lane.progress.get(route.name)) is None:
            return False
        return not progress.is_recopy or any(
            (status.table, status.target, status.fingerprint, status.generation)
            == (route.name, lane.name, *route.spec.version)
            and status.state in ("indexing", "live")
            for status in self._shift.move.store.statuses(self._shift.move.name, owner)
        )

    def _still_there(self, route: Route, owner: str, lane: Lane, collision: Collision) -> pa.Table | None:
        """Those of the colliding rows that their source still has, with the same values, for this target."""
        theirs = Route(self._shift.move.catalog(fresh=False), route.spec, route.table, owner)
        columns = tuple(dict.fromkeys([*route.table.key_columns, *collision.columns]))
        selection = Selection(route.table, tuple(dict.fromkeys([*columns, *route.placing])), route.selection.row_filter)
        with self._shift.peer(owner) as source:
            # A replica that is behind would call a row gone that it has yet to get, and no change would bring it back.
            if collision.horizon is not None:
                source.check_history(collision.horizon)
            found = Pile().extend(source.read_matching(selection, columns, collision.rows))
        return next(iter(theirs.split(found, [lane.name])[lane.name]), None)


def refresh(shift: Shift, route: Route, lane: Lane, keys: Sequence[pa.Table], progress: Progress) -> None:
    """Bring these keys' rows to the source's present, and save `progress` with them. May raise LayoutChanged."""
    committer, key = Committer(shift), route.table.key_columns
    while True:
        batches = [*keys, committer.stale_keys(route)]
        with blaming(route.name), shift.source.instant(route.table):
            rows = Pile().extend(
                b for batch in batches for b in shift.source.read_matching(route.selection, key, batch)
            )
        if progress.position is not None:
            progress = replace(progress, horizon=shift.source.stamped_horizon())
        write = Write(route.destination(lane.name), batches, route.split(rows, [lane.name])[lane.name])
        committed, refused = committer.commit({lane: Commit([write], {route.name: progress}, {route.name: route})})
        if refused:
            raise refused[0][1]
        if committed:
            shift.record(lane, progress)
            return
