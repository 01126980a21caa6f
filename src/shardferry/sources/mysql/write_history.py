"""The WriteHistory protocol over a MySQL or MariaDB binlog."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, reduce
from operator import and_
from typing import Any, NamedTuple

from shardferry.config import Shard
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.mysql.cascades import cascading_writes
from shardferry.mysql.connection import Connection
from shardferry.mysql.own_tables import PROGRESS, creation_times
from shardferry.mysql.replication import ReplicationProbe
from shardferry.sources.mysql.binlog.log import Binlog
from shardferry.sources.mysql.binlog.other_writers import OtherWriters
from shardferry.sources.mysql.binlog.position import parse_position
from shardferry.sources.mysql.binlog.reader import Reader
from shardferry.sources.mysql.binlog.stamps import Stamps, spell_horizon, split_horizon
from shardferry.sources.mysql.lost_history import check_history


class _Bookmark(NamedTuple):
    """Stored as a JSON list."""

    # None if the binlog could not be read.
    horizon: str | None
    # When the progress table was created. Loading a dump changes this, also with the binlog off.
    progress_created: str
    # A digest of when each table was created or last altered.
    tables_created: str


class MySQLWriteHistory:
    def __init__(self, shard: Shard) -> None:
        assert shard.primary is not None
        self._connection = Connection(shard.primary)
        self.unreadable: str | None = None
        self._changes: dict[str, str] = {}
        self._unknown: set[str] = set()
        self._watched: set[str] = set()
        self._reading: tuple[Reader, OtherWriters] | None = None

    @cached_property
    def _binlog(self) -> Binlog:
        binlog = Binlog(self._connection)
        binlog.check_settings()
        if unlogged := ReplicationProbe(self._connection, is_replica=False).look().refusal:
            raise ServerError(unlogged.cause)
        return binlog

    @cached_property
    def _stamps(self) -> Stamps:
        return Stamps(self._binlog)

    def bookmark(self, tables: Collection[str], *, with_checkpoints: bool = True) -> str:
        horizon = None
        with self._unless_unreadable(()):
            horizon = spell_horizon(self._binlog.visible(), self._stamps.last())
        times = creation_times(self._connection, [PROGRESS, *tables] if with_checkpoints else tables)
        digest = hashlib.sha256(json.dumps(sorted(times.items())).encode()).hexdigest()[:16]
        return json.dumps(_Bookmark(horizon, times.get(PROGRESS, ""), digest))

    def were_altered(self, earlier: str, later: str) -> bool:
        return _parse(earlier).tables_created != _parse(later).tables_created

    def bookmarks_at(self, earlier: str | None, position: str | None, horizon: str | None) -> list[str]:
        # The log is read from the first of the two, and must still hold the second.
        horizons = position and parse_position(position).gtids, horizon
        return [json.dumps(_parse(earlier)._replace(horizon=each)) for each in horizons]

    def watch(self, since: Mapping[str, Collection[str | None]], *, only_losses: bool = False) -> None:
        marks = {table: [_parse(text) for text in texts] for table, texts in since.items()}
        created = creation_times(self._connection, [PROGRESS]).get(PROGRESS, "")
        for table, found in marks.items():
            if any(_is_recreated(mark.progress_created, created) for mark in found):
                self._changes[table] = "the target was restored from a dump"
            elif any(mark.horizon is None for mark in found):
                self._unknown.add(table)
        horizons = {t: {m.horizon or "" for m in marks[t]} for t in marks.keys() - self._unknown - self._changes.keys()}
        with self._unless_unreadable(horizons):
            # Even with nothing to read, so that `unreadable` can say why there are no bookmarks.
            purged = self._binlog.purged()
            lost = {horizon for horizon in set[str]().union(*horizons.values()) if self._has_lost(horizon)}
            applied: dict[str, Any] = {}
            for table, texts in horizons.items():
                gtids: Any = reduce(and_, (self._binlog.parse(split_horizon(text)[0]) for text in texts))
                if texts & lost:
                    self._changes[table] = "the target has lost transactions, as in a restore or a failover"
                elif gtids.covers(purged):
                    applied[table] = gtids
                else:
                    self._unknown.add(table)
                    self.unreadable = "the part that is needed has been purged"
            if applied:
                database, folds = self._connection.endpoint.database, self._binlog.folds_names
                cascades = {} if only_losses else cascading_writes(self._connection, applied)
                listener = OtherWriters(database, applied, cascades, folds_names=folds, only_losses=only_losses)
                self._watched = {*applied}
                self._reading = Reader(self._binlog, reduce(and_, applied.values()), listener), listener

    def changes_by_others(self) -> dict[str, str]:
        if self._reading:
            reader, listener = self._reading
            with self._unless_unreadable(self._watched):
                reader.read_to(self._binlog.end(), may_stop_early=False)
            self._changes |= listener.found()
        return dict(self._changes)

    def unknown(self) -> set[str]:
        return self._unknown - self._changes.keys()

    def close(self) -> None:
        self._connection.close()

    def _has_lost(self, horizon: str) -> bool:
        try:
            check_history(self._binlog, self._stamps, horizon, 0)
        except TableError:
            return True
        return False

    @contextmanager
    def _unless_unreadable(self, tables: Collection[str]) -> Iterator[None]:
        """A target need not keep a binlog, nor let us read it."""
        try:
            yield
        except TransientError:
            raise
        except ServerError as error:
            self.unreadable, self._reading = error.cause, None
            self._unknown |= {*tables}


def _parse(text: str | None) -> _Bookmark:
    return _Bookmark(None, "", "") if text is None else _Bookmark(*json.loads(text))


def _is_recreated(before: str, now: str) -> bool:
    """After a failover the times are another server's, and say nothing."""
    return before != now and before.partition("/")[0] == now.partition("/")[0]
