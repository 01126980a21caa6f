"""Sort the log's changes into the changed keys of each table asked about."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from shardferry.connectors.postgres import pgoutput
from shardferry.connectors.postgres.notes import notes_of
from shardferry.connectors.postgres.pgoutput import Change, Key, Relation
from shardferry.connectors.postgres.position import Position
from shardferry.connectors.source import Request, TableChanges
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import rows_of

_MAX_UNFLUSHED_KEYS = 100_000
_KEYLESS = "some of its changes were logged without their key"


class ChangedKeys:
    """The changed keys of one table, as collected so far."""

    def __init__(self, request: Request, spool: Spool) -> None:
        self.request, self.table, self.notes = request, request.table, notes_of(request.table)
        self.start = Position.parse(request.position)
        self.found = TableChanges(request.position, RowBuffer(spool))
        self._keys: dict[Key, None] = {}
        self._places: dict[Relation, tuple[list[int] | None, bool]] = {}

    def add(self, change: Change) -> bool:
        """Returns whether the request's limit on keys has been reached."""
        if change.message[0] == pgoutput.RELATION:
            self._check_identity(change.relation)
            return False
        self.found.changed = True
        if not self.table.key:
            return False
        if change.relation not in self._places:
            self._places[change.relation] = self._locate(change.relation)
        places, tells_old_keys = self._places[change.relation]
        if places and (tells_old_keys or change.message[0] == pgoutput.INSERT):
            keys = pgoutput.read_keys(change.message, places)
        else:
            keys = [(None,)]
        for key in keys:
            if None in key:
                self.found.needs_copy = _KEYLESS
            else:
                self._keys[key] = None
        if len(self._keys) >= _MAX_UNFLUSHED_KEYS:
            self.flush()
        return self.found.keys.rows + len(self._keys) >= self.request.limit

    def flush(self) -> None:
        if self._keys:
            self.found.keys.append(rows_of(self.table.key, self._keys))
            self._keys = {}

    def _check_identity(self, relation: Relation) -> None:
        """A partition's rows may be sent as the root's. Only its own Relation message gives its replica identity."""
        if relation.oid != self.notes.oid and relation.identity and not {*self.table.key} <= relation.identity:
            self.found.needs_copy = _KEYLESS

    def _locate(self, relation: Relation) -> tuple[list[int] | None, bool]:
        """The key's places among the message's columns, and whether an UPDATE or DELETE logs the old key."""
        key = self.table.key
        places = [relation.columns.index(name) for name in key] if {*key} <= {*relation.columns} else None
        # A partition's rows are logged by its own replica identity, though they may be sent as the root's.
        is_root = self.notes.is_partitioned and relation.oid == self.notes.oid
        return places, is_root or {*key} <= relation.identity


class Collector:
    """The changed keys of all the tables of one batch."""

    def __init__(self, requests: Sequence[Request]) -> None:
        spool = Spool()
        self.tables = [ChangedKeys(request, spool) for request in requests]
        self._is_full = False
        self._by_oid: dict[int, list[ChangedKeys]] = defaultdict(list)
        for each in self.tables:
            for oid in each.notes.oids:
                self._by_oid[oid].append(each)

    def take(self, changes: Iterable[Change]) -> None:
        for change in changes:
            for each in self._by_oid.get(change.relation.oid, ()):
                if change.lsn >= each.start.lsn and each.add(change):
                    self._is_full = True

    def is_full(self) -> bool:
        return self._is_full

    def changed_tables(self) -> set[str]:
        return {each.table.name for each in self.tables if each.found.changed}
