"""The WriteHistory protocol over a MySQL or MariaDB binlog."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache, reduce
from operator import and_
from typing import Any, NamedTuple

from shardferry.connectors.mysql.binlog.log import Binlog
from shardferry.connectors.mysql.binlog.other_writers import OtherWriters
from shardferry.connectors.mysql.binlog.position import parse_position
from shardferry.connectors.mysql.binlog.reader import Reader
from shardferry.connectors.mysql.binlog.stamps import Stamps, format_watermark, parse_watermark
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.own_tables import CHECKPOINTS
from shardferry.connectors.mysql.replication import ReplicationProbe
from shardferry.connectors.mysql.table_identity import (
    Identity,
    creation_times,
    identities,
    is_our_alter,
    is_same_server,
)
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.model.workflow import Shard

_REPLACED = {"restored": "it was restored", "data replaced": "it was truncated, or its tablespace was replaced"}


class _Bookmark(NamedTuple):
    """A point in a shard's history. Stored as a JSON list, in this order."""

    # None if the binlog could not be read.
    high_watermark: str | None
    # When the checkpoint table was created. Loading a dump changes this, also with the binlog off.
    checkpoints_created: str
    tables: dict[str, Identity]

    @property
    def creation_times(self) -> dict[str, str]:
        return {CHECKPOINTS: self.checkpoints_created} | {name: each.created for name, each in self.tables.items()}


class MySQLWriteHistory:
    """A record of who has changed a shard's tables, read from its binlog and its tables' metadata."""

    def __init__(self, shard: Shard) -> None:
        self._connection = Connection(shard.writer)
        self.unreadable: str | None = None
        self._changes: dict[str, str] = {}
        self._unknown: set[str] = set()
        self._watched: set[str] = set()
        # What the tables' metadata shows. The binlog's account of a change is more exact, and so comes first.
        self._replaced: dict[str, str] = {}
        self._unclear: set[str] = set()
        # The tables that nobody else may even alter, as the bookmarks found them.
        self._unaltered: dict[str, set[Identity]] = {}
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

    def bookmark(self, tables: Collection[str], *, is_ending: bool = False) -> str:
        high_watermark, found = self._high_watermark(), identities(self._connection, tables)
        if is_ending:
            unfenced = {name: each._replace(fence=None) for name, each in found.items()}
            return json.dumps(_Bookmark(high_watermark, "", unfenced))
        return json.dumps(_Bookmark(high_watermark, self._checkpoints_created(), found))

    def renewed(self, bookmark: str) -> str:
        high_watermark, tables = self._high_watermark(), _parse(bookmark).tables
        times = creation_times(self._connection, [CHECKPOINTS, *tables])
        found = {name: each._replace(created=times.get(name, "")) for name, each in tables.items()}
        return json.dumps(_Bookmark(high_watermark, times.get(CHECKPOINTS, ""), found))

    def narrowed(self, bookmark: str, table: str) -> str:
        mark = _parse(bookmark)
        return json.dumps(mark._replace(tables={table: mark.tables[table]} if table in mark.tables else {}))

    def were_altered(self, earlier: str, later: str) -> bool:
        return _parse(earlier).creation_times != _parse(later).creation_times

    def replaced_since(self, bookmark: str) -> dict[str, str]:
        before = _parse(bookmark).tables
        fates = {name: before[name].fate(now) for name, now in identities(self._connection, before).items()}
        return {name: _REPLACED[fate] for name, fate in fates.items() if fate in _REPLACED}

    def bookmarks_at(self, earlier: str | None, position: str | None, high_watermark: str | None) -> list[str]:
        # The log is read from the first of the two, and must still hold the second.
        watermarks = position and parse_position(position).gtids, high_watermark
        return [json.dumps(_parse(earlier)._replace(high_watermark=each)) for each in watermarks]

    def watch(self, since: Mapping[str, Collection[str | None]], *, only_losses: bool = False) -> None:
        marks = {table: [_parse(text) for text in texts] for table, texts in since.items()}
        self._compare_metadata(marks, only_losses=only_losses)
        self._unknown |= {table for table, found in marks.items() if any(mark.high_watermark is None for mark in found)}
        watermarks = {t: {m.high_watermark or "" for m in marks[t]} for t in marks.keys() - self._unknown}
        with self._unless_unreadable(watermarks):
            # Even with nothing to read, so that `unreadable` can say why there are no bookmarks.
            purged = self._binlog.purged()
            lost = set(filter(self._has_lost, set[str]().union(*watermarks.values())))
            applied: dict[str, Any] = {}
            for table, texts in watermarks.items():
                gtids: Any = reduce(and_, (self._binlog.parse(parse_watermark(text)[0]) for text in texts))
                if texts & lost:
                    self._changes[table] = "the target has lost transactions, as in a restore or a failover"
                elif gtids.covers(purged):
                    applied[table] = gtids
                else:
                    self._unknown.add(table)
                    self.unreadable = "the part that is needed has been purged"
            if applied:
                listener = OtherWriters(self._binlog, applied, only_losses=only_losses)
                self._watched = {*applied}
                self._reading = Reader(self._binlog, reduce(and_, applied.values()), listener), listener

    def changes_by_others(self) -> dict[str, str]:
        if self._reading:
            reader, listener = self._reading
            with self._unless_unreadable(self._watched):
                reader.read_to(self._binlog.end(), may_stop_early=False)
            self._changes |= listener.found()
        for table, created in creation_times(self._connection, self._unaltered).items():
            is_newer = any(each.fate(Identity(created)) != "same" for each in self._unaltered[table])
            if is_newer and not is_our_alter(self._connection, table, created):
                self._replaced.setdefault(table, "it was altered, rebuilt or restored")
        return self._replaced | self._changes

    def unknown(self) -> set[str]:
        return (self._unknown | self._unclear) - self._changes.keys() - self._replaced.keys()

    def close(self) -> None:
        self._connection.close()

    def _high_watermark(self) -> str | None:
        with self._unless_unreadable(()):
            return format_watermark(self._binlog.visible(), self._stamps.last())
        return None

    def _compare_metadata(self, marks: Mapping[str, Collection[_Bookmark]], *, only_losses: bool) -> None:
        before = {table: {m.tables[table] for m in found if table in m.tables} for table, found in marks.items()}
        for table, now in identities(self._connection, [table for table in before if before[table]]).items():
            for fate in {each.fate(now) for each in before[table]}:
                if fate in _REPLACED:
                    self._replaced[table] = _REPLACED[fate]
                elif fate == "unclear" and only_losses:
                    self._unclear.add(table)
        if only_losses:
            return
        self._unaltered = {table: found for table, found in before.items() if found}
        created = self._checkpoints_created()
        for table, found in marks.items():
            if any(m.checkpoints_created != created and is_same_server(m.checkpoints_created, created) for m in found):
                self._replaced[table] = "the target was restored from a dump, or its checkpoints' table was rebuilt"

    def _checkpoints_created(self) -> str:
        return creation_times(self._connection, [CHECKPOINTS]).get(CHECKPOINTS, "")

    def _has_lost(self, high_watermark: str) -> bool:
        try:
            self._stamps.check_history(high_watermark, 0)
        except TableError:
            return True
        return False

    @contextmanager
    def _unless_unreadable(self, tables: Collection[str]) -> Iterator[None]:
        """Note these tables as unknown if the binlog cannot be read: a target need not keep one, nor let us read it."""
        try:
            yield
        except TransientError:
            raise
        except ServerError as error:
            self.unreadable, self._reading = error.cause, None
            self._unknown |= {*tables}


@lru_cache(maxsize=16)
def _parse(text: str | None) -> _Bookmark:
    high_watermark, checkpoints_created, tables = (None, "", {}) if text is None else json.loads(text)
    return _Bookmark(high_watermark, checkpoints_created, {name: Identity(*each) for name, each in tables.items()})
