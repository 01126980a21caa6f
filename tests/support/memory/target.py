"""An in-memory server as a target. It marks every row with the source shard that it came from."""

from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.marks import Mark, may_remove
from shardferry.connectors.target import Collision
from shardferry.connectors.verify import OWNER, Page, require_same_copy
from shardferry.errors import LeaseError, TableLocked
from shardferry.model.checkpoint import Phase
from support.memory.rows import COLUMNS, decode, decode_ids, encode, encode_ids, encode_view, matching, page_of
from support.memory.server import SERVERS, Committed, Connection, StoredTable


class _Writer(Connection):
    """A connection that writes one source shard's rows."""

    def __init__(self, shard, source, purpose):
        super().__init__(shard, purpose)
        self._source = source

    def _drafts(self, writes, tables, arbiter):
        """Copies of the tables with the writes applied, so that an error leaves the server as it was."""
        drafts = {name: self._server.tables[name].copy() for name in tables}
        for write in writes:
            name = write.destination.table.name
            if name in self._server.locked:
                if write.may_put_off:
                    raise TableLocked("another session has locked it", table=name)
                raise self._lock_timeout(name)
            _apply(write, drafts[name], write.source or self._source, arbiter)
        return drafts


def _apply(write, table, source, arbiter):
    removed = [*table.rows] if write.remove_all else [id for keys in write.remove for id in decode_ids(keys)]
    for id in removed:
        if table.owners.get(id) == source:
            del table.rows[id], table.owners[id]
    for row in (row for batch in write.add for row in decode(batch)):
        id = row[0]
        if id in table.rows and table.owners.get(id) != source:
            arbiter(Collision(write.destination, COLUMNS[:1], encode_ids([id]), table.owners.get(id)))
        table.rows[id], table.owners[id] = row, source


class MemoryTarget(_Writer):
    """The `Target` of an in-memory server. A claim lasts until it is released, or its connection is closed."""

    pace = 0.1

    def __init__(self, workflow, source, shard, store):
        super().__init__(shard, source, "open_target")
        self._mark = Mark.of(workflow)

    def checkpoints(self):
        with self._request("checkpoints"):
            tables = self._server.tables.items()
            return {name: saved for name, table in tables if (saved := table.checkpoints.get(self._source))}

    def claim(self, tables):
        won = []
        with self._server.lock:
            for name in tables:
                with self._request("claim", name):
                    if self._server.claims.setdefault((self._source, name), self) is self:
                        won.append(name)
            saved = self.checkpoints()
        return {name: saved.get(name) for name in won}

    def release(self, tables):
        with self._request("release"):
            for name in filter(self._holds, tables):
                del self._server.claims[self._source, name]

    def prepare(self, destination, alteration):
        name = destination.table.name
        with self._request("prepare", name):
            self._require_claims([name])
            self._server.tables.setdefault(name, StoredTable(sources=destination.sources))
        return alteration.keeps_values

    def commit(self, writes, checkpoints, arbiter):
        server = self._server
        if server.commit_seconds:
            server.clock.sleep(server.commit_seconds)
        with server.write_lock, self._request("commit"):
            if server.commit_errors and (error := server.commit_errors.pop(0)):
                raise self._from_here(error)
            self._require_claims(checkpoints)
            drafts = self._drafts(writes, checkpoints, arbiter)
            for name, checkpoint in checkpoints.items():
                drafts[name].checkpoints[self._source] = checkpoint
                drafts[name].marks.add(self._mark)
                server.committed.append(Committed(server.clock.now(), name, checkpoint))
            server.tables |= drafts

    def keys_after(self, destination, cursor, limit):
        with self._request("keys_after", destination.table.name):
            table = self._server.tables[destination.table.name]
            ids, cursor = page_of(table.rows, cursor, None, limit)
            return encode_ids([id for id in ids if table.owners.get(id) == self._source]), cursor

    def keys_matching(self, destination, columns, values):
        yield encode(matching(self._our_rows(destination), columns, values), COLUMNS[:1])

    def distinct(self, destination, columns):
        yield encode(self._our_rows(destination), columns).group_by([c.field for c in columns]).aggregate([])

    def unfinished(self):
        with self._request("unfinished"):
            return {name for name, table in self._server.tables.items() if _awaits_indexes(table)}

    def finish(self, table):
        with self._request("finish", table):
            if _awaits_indexes(self._server.tables[table]):
                self._server.tables[table].has_indexes = True

    def raise_counter(self, table, next_id):
        pass

    def tally(self, table):
        return None

    def _holds(self, table):
        return self._server.claims.get((self._source, table)) is self

    def _require_claims(self, tables):
        for name in tables:
            if not self._holds(name):
                raise LeaseError("another run has taken it over", table=name)

    def _our_rows(self, destination):
        with self._request("read", destination.table.name):
            table = self._server.tables[destination.table.name]
            return [row for id, row in table.rows.items() if table.owners.get(id) == self._source]


def _awaits_indexes(table):
    live = {source for source, checkpoint in table.checkpoints.items() if checkpoint.phase == Phase.LIVE}
    return not table.has_indexes and live.issuperset(table.sources)


class _RepairWriter(_Writer):
    """A writer of one stream's rows that needs no claim, and saves only the checkpoint's watermark."""

    def commit(self, writes, checkpoints, arbiter):
        with self._request("repair"):
            drafts = self._drafts(writes, checkpoints, arbiter)
            for name, checkpoint in checkpoints.items():
                saved = drafts[name].checkpoints
                saved[self._source] = replace(saved[self._source], high_watermark=checkpoint.high_watermark)
            self._server.tables |= drafts


class MemoryTargetReader(Connection):
    """The verify reader of an in-memory target."""

    repair_keys = 1000

    def __init__(self, workflow, shard, store):
        super().__init__(shard)
        self._shard = shard

    def comparable(self, destination):
        return tuple(column for column in COLUMNS if column.name not in destination.excluded)

    def instant(self):
        return self._server.lock

    def page(self, view, after, up_to, limit):
        with self._request("read", view.table.name):
            ids, cursor = page_of(self._server.tables[view.table.name].rows, after, up_to, limit)
            return Page(self._viewed(view, ids), cursor)

    def lookup(self, view, keys):
        with self._request("read", view.table.name):
            ids = self._server.tables[view.table.name].rows.keys()
            return self._viewed(view, sorted(ids if keys is None else ids & decode_ids(keys)))

    @contextmanager
    def repairing(self, source, checkpoint):
        with self._server.write_lock:
            require_same_copy(self._server.tables[checkpoint.table.name].checkpoints.get(source), checkpoint)
            yield _RepairWriter(self._shard, source, "connect")

    def remove_unowned(self, destination, keys):
        with self._request("remove_unowned", destination.table.name):
            table = self._server.tables[destination.table.name]
            for id in [*table.rows] if keys is None else table.rows.keys() & decode_ids(keys):
                if table.owners.get(id) not in destination.sources:
                    del table.rows[id]

    def marks(self):
        with self._request("read_marks"):
            return {name: set(table.marks) for name, table in self._server.tables.items()}

    def _viewed(self, view, ids):
        table = self._server.tables[view.table.name]
        viewed = encode_view([table.rows[id] for id in ids], view)
        if not view.has_source_column:
            return viewed
        return viewed.append_column(OWNER, pa.array([table.owners.get(id) for id in ids], pa.large_binary()))


def read_marks(workflow, shard, store):
    with closing(MemoryTargetReader(workflow, shard, store)) as reader:
        return reader.marks()


def remove_tables(workflow, store, allows_data_loss):
    removed = set()
    for shard in workflow.target.shards:
        for name, marks in read_marks(workflow, shard, store).items():
            if may_remove(workflow, store, name, marks):
                del SERVERS[shard.primary.host].tables[name]
                removed.add(name)
    return sorted(removed)
