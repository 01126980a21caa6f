"""The checkpoints, claims and leases of streams into a lake.

They are in the control store because a Delta table has no lasting place for them: commit metadata expires with the
Delta log. Each commit in the lake carries a Delta transaction version, and that version is the key of a record here.
The record is written before the commit, and no version is given out twice, so whichever commit lands finds its own
record.
"""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, bindparam, select

from shardferry.database import reading, upsert, writing
from shardferry.errors import LeaseError
from shardferry.state.store import ControlStore
from shardferry.state.tables import lake_checkpoints, lake_claims, lake_columns, lake_leases, lake_staged

Json = Mapping[str, Any]
# One source shard's records of one table, by Delta transaction version.
Records = dict[int, Json]


class LakeStreamStore:
    """One writer's access to the control store, for one source shard's stream. `token` is its fencing token."""

    def __init__(self, store: ControlStore, workflow: str, source: str, token: str) -> None:
        self._store, self._engine, self._token = store, store.engine, token
        self._stream = {"workflow": workflow, "source_shard": source}

    def renew(self, seconds: float) -> None:
        holder = {"token": self._token, "host": socket.gethostname(), "pid": os.getpid()}
        lease = holder | {"expires_at": time.time() + seconds}
        with writing(self._engine) as connection:
            upsert(connection, lake_leases, [lease])

    def end(self) -> None:
        with writing(self._engine) as connection:
            ended = (lake_leases.c.token == self._token) | (lake_leases.c.expires_at < time.time())
            connection.execute(lake_leases.delete().where(ended))

    def claim(self, tables: Collection[str]) -> list[str]:
        """Claim the tables that no living writer owns, and return them.

        If an owner is wrongly taken for dead, its run fails and no row is lost: its token no longer lets it write.
        """
        with self._writing() as connection:
            living = {lease.token for lease in connection.execute(select(lake_leases)) if _is_alive(lease)}
            claims = connection.execute(select(lake_claims).where(self._of(lake_claims, tables)))
            owners = {claim.table_name: claim.token for claim in claims}
            won = [table for table in tables if owners.get(table) not in living - {self._token}]
            upsert(connection, lake_claims, [{**self._stream, "table_name": t, "token": self._token} for t in won])
        return won

    def release(self, tables: Collection[str]) -> None:
        with self._writing() as connection:
            ours = lake_claims.update().where(self._of(lake_claims, tables), lake_claims.c.token == self._token)
            connection.execute(ours.values(token=None))

    def break_claim(self, table: str) -> None:
        """Take a table from its running writer, whose next write is then refused."""
        with self._writing() as connection:
            connection.execute(lake_claims.update().filter_by(**self._stream, table_name=table).values(token=None))

    def records(self, table: str | None = None) -> dict[str, Records]:
        """By table: of this one, or of all."""
        found: dict[str, Records] = defaultdict(dict)
        for row in self._store.read(lake_checkpoints, **self._stream, table_name=table):
            found[row.table_name][row.version] = row.record
        return dict(found)

    def staged_files(self, table: str) -> list[Json]:
        return [row.file for row in self._store.read(lake_staged, **self._stream, table_name=table)]

    def save(self, records: Mapping[str, tuple[int, Json]]) -> None:
        """Update records under their current versions, for checkpoints that need no commit in the lake."""
        with self._owning(records) as connection:
            self._put(connection, records)
            # A crash before `confirm` leaves earlier records behind, whose positions would hold a source's log.
            earlier = lake_checkpoints.delete().filter_by(**self._stream, table_name=bindparam("name"))
            currents = [{"name": table, "current": version} for table, (version, _) in records.items()]
            connection.execute(earlier.where(lake_checkpoints.c.version < bindparam("current")), currents)

    def amend(self, table: str, version: int, old: Json, new: Json) -> None:
        """Replace a record by one that says the same, unless its writer has changed it. It needs no claim."""
        query = select(lake_checkpoints.c.record).filter_by(**self._stream, table_name=table, version=version)
        with self._writing() as connection:
            if connection.scalar(query) == old:
                self._put(connection, {table: (version, new)})

    def stage(self, table: str, version: int, record: Json, files: Sequence[Json]) -> None:
        """Save a re-copy's record, together with all the files that it has written and not yet published.

        It writes the whole list and relies on no earlier call, since the control store may have been restored.
        """
        key = {**self._stream, "table_name": table}
        with self._owning([table]) as connection:
            stored = {*connection.scalars(select(lake_staged.c.path).filter_by(**key))}
            if gone := stored - {file["path"] for file in files}:
                one = lake_staged.delete().filter_by(**key, path=bindparam("gone"))
                connection.execute(one, [{"gone": path} for path in gone])
            new = [{**key, "path": file["path"], "file": file} for file in files if file["path"] not in stored]
            upsert(connection, lake_staged, new)
            self._put(connection, {table: (version, record)})

    def propose(self, table: str, current: int, record: Json | None) -> int:
        """Save the record for the next commit in the lake, and return the new version that the commit must carry."""
        with self._owning([table]) as connection:
            last = connection.scalar(select(lake_claims.c.last_version).where(self._of(lake_claims, [table])))
            version = max(last or 0, current) + 1
            connection.execute(lake_claims.update().where(self._of(lake_claims, [table])).values(last_version=version))
            self._put(connection, {} if record is None else {table: (version, record)})
        return version

    def confirm(self, table: str, version: int, *, is_staging: bool) -> None:
        """Call once the commit has landed. It deletes the earlier records, which no longer describe the table."""
        with self._owning([table]) as connection:
            records = lake_checkpoints.delete().where(self._of(lake_checkpoints, [table]))
            connection.execute(records.where(lake_checkpoints.c.version < version))
            if not is_staging:
                connection.execute(lake_staged.delete().where(self._of(lake_staged, [table])))

    def _put(self, connection: Connection, records: Mapping[str, tuple[int, Json]]) -> None:
        rows = [{**self._stream, "table_name": t, "version": v, "record": r} for t, (v, r) in records.items()]
        upsert(connection, lake_checkpoints, rows)

    @contextmanager
    def _owning(self, tables: Collection[str]) -> Iterator[Connection]:
        with self._writing() as connection:
            ours = select(lake_claims.c.table_name).where(self._of(lake_claims, tables)).filter_by(token=self._token)
            if lost := {*tables} - {*connection.scalars(ours)}:
                raise LeaseError("another run has taken over, so this one wrote nothing", table=min(lost))
            yield connection

    def _writing(self) -> AbstractContextManager[Connection]:
        return writing(self._engine, lock=f"lake {self._stream}")

    def _of(self, table: Table, names: Collection[str]) -> ColumnElement[bool]:
        """The condition for this stream's rows about these lake tables."""
        in_stream = (table.c[column] == value for column, value in self._stream.items())
        return and_(*in_stream, table.c.table_name.in_(list(names)))


def table_state(store: ControlStore, workflow: str, table: str) -> tuple[dict[str, Records], dict[str, list[Json]]]:
    """A table's records and its staged files, each by source shard, read at one instant."""
    records: dict[str, Records] = defaultdict(dict)
    staged = defaultdict(list)
    with reading(store.engine) as connection:
        for row in connection.execute(select(lake_checkpoints).filter_by(workflow=workflow, table_name=table)):
            records[row.source_shard][row.version] = row.record
        for row in connection.execute(select(lake_staged).filter_by(workflow=workflow, table_name=table)):
            staged[row.source_shard].append(row.file)
    return dict(records), dict(staged)


def saved_positions(store: ControlStore, workflow: str, source: str) -> dict[str, set[str]]:
    """By table, the log positions of the current record and of those proposed for a commit that may yet land."""
    position = lake_checkpoints.c.record["progress"]["position"].as_string()
    query = select(lake_checkpoints.c.table_name, position).filter_by(workflow=workflow, source_shard=source)
    found = defaultdict(set)
    with reading(store.engine) as connection:
        for table, saved in connection.execute(query):
            if saved is not None:
                found[table].add(saved)
    return dict(found)


def claimed_tables(store: ControlStore, workflow: str) -> list[str]:
    """The tables that the workflow has ever claimed."""
    return sorted({claim.table_name for claim in store.read(lake_claims, workflow)})


def forget_lake(store: ControlStore, workflow: str) -> list[str]:
    """Delete a workflow's checkpoints and revoke its claims. Returns the tables that it had claimed."""
    with writing(store.engine) as connection:
        tables = {*connection.scalars(select(lake_claims.c.table_name).filter_by(workflow=workflow))}
        connection.execute(lake_claims.update().filter_by(workflow=workflow).values(token=None))
        for each in (lake_checkpoints, lake_staged, lake_columns):
            connection.execute(each.delete().filter_by(workflow=workflow))
    return sorted(tables)


def _is_alive(lease: Any) -> bool:
    if lease.expires_at < time.time():
        return False
    if lease.host == socket.gethostname():
        try:
            os.kill(lease.pid, 0)
        except OSError as error:
            return not isinstance(error, ProcessLookupError)
    return True
