"""The control store, and what it holds about workflows and their tables. Each method is one transaction."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from sqlalchemy import Connection, Table, case, select

from shardferry.database import open_engine, reading, upsert, writing
from shardferry.model.schema import Column, Computed, ForeignKey, UniqueIndex
from shardferry.model.stored import UNLESS_EMPTY, from_stored, stored, to_stored
from shardferry.sharding import KeyRange
from shardferry.spans import SpanConfig, SpanStore
from shardferry.spans.budget import RowBudget
from shardferry.spans.inherit import Override
from shardferry.state import tables
from shardferry.state.migrations import upgrade

FilterKind = Literal["row_filters", "initial_snapshot_filters"]


@dataclass(frozen=True)
class WorkflowState:
    """What is stored for a workflow as a whole."""

    # None until the workflow is first started or stopped.
    started: bool | None = None
    discovered_at: float | None = None
    # Changes whenever its tables, choices or filters change, so that workers need to poll only this number.
    revision: int = 0


@stored(
    "name columns rows bytes left_out is_doubtful is_object dropped missing_on differences target_types "
    "refused_filters foreign_keys unique_indexes computed"
)
@dataclass(frozen=True)
class TableFacts:
    """A source table as last seen, over all shards. Sizes are the servers' estimates."""

    name: str
    columns: tuple[Column, ...]
    rows: int = 0
    bytes: int = 0
    left_out: str | None = None
    is_doubtful: bool = False
    # Whether it is a view, or a routine or event that the config's lists name.
    is_object: bool = False
    dropped: bool = False
    missing_on: tuple[str, ...] = ()
    # Shard, other shard, column and how they differ in it.
    differences: tuple[tuple[str, str, str, str], ...] = ()
    # Column types on the target, where the user made the table and they are not the source's.
    target_types: Mapping[str, str] = field(default_factory=dict)
    # What the source said of each filter and computed column that it refused, by its config key and its text or digest.
    refused_filters: Mapping[str, str] = field(default_factory=dict)
    # Listed only where the target can take an application's writes.
    foreign_keys: tuple[ForeignKey, ...] = ()
    unique_indexes: tuple[UniqueIndex, ...] = ()
    # The computed columns, as the source last took them.
    computed: Annotated[tuple[Computed, ...], UNLESS_EMPTY] = ()

    def find_column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name.lower() == name.lower()), None)


@dataclass(frozen=True)
class Choice:
    """What the user has asked for one table, by commands and not in the config."""

    # True after `tables add`, False after `tables remove`. None leaves it to the config's lists.
    wanted: bool | None = None
    # Rises each time a new copy is asked for.
    generation: int = 0


@stored("conditions replaces")
@dataclass(frozen=True)
class FilterOverride:
    """A table's filter that was set while the workflow runs, in place of the config's."""

    conditions: tuple[str, ...]
    # The config's filter when this was stored. Once that changes, the config wins again.
    replaces: tuple[str, ...]


@stored(
    "table source target state fingerprint generation copy_began_at rows bytes scanned expected_rows position "
    "caught_up_at behind changed_at nulled target_rows error error_version note"
)
@dataclass(frozen=True)
class StreamStatus:
    """The last reported status of one table on one stream. It is for display: the checkpoint is authoritative."""

    table: str
    source: str
    target: str
    # `indexing`: the rows are copied and changes are applied, but the deferred indexes are not built yet.
    state: Literal["waiting", "copying", "indexing", "live"] = "waiting"
    fingerprint: str = ""
    generation: int = 0
    # When the present copy began. It tells one copy from the next.
    copy_began_at: float | None = None
    rows: int = 0
    bytes: int = 0
    scanned: int = 0
    expected_rows: int = 0
    position: str | None = None
    # The target held the source's rows as of this time.
    caught_up_at: float | None = None
    # The table is catching up on a backlog, so the target may show part of a transaction.
    behind: bool = False
    # When a catch-up last changed its rows.
    changed_at: float | None = None
    # Values that a lake's types could not hold, and that were written as NULL.
    nulled: int = 0
    # The rows that the target has now, where it keeps count. `rows` is the copy's count, which no catch-up changes.
    target_rows: int | None = None
    error: str | None = None
    # The table's version when the error arose. After a new filter or a resnapshot, the error no longer applies.
    error_version: str = ""
    note: str | None = None


class ControlStore:
    """The database that a config's workers share. Opening it migrates an older format. Threads may share it."""

    def __init__(self, url: str) -> None:
        self.engine = open_engine(url)
        upgrade(self.engine)
        self._file_id = self._find_file()

    def is_replaced(self) -> bool:
        """Whether its SQLite file has been deleted or swapped. Open connections would go on with the old one."""
        return self._find_file() != self._file_id

    def _find_file(self) -> int | None:
        path = Path(self.engine.url.database or "")
        return path.stat().st_ino if self.engine.dialect.name == "sqlite" and path.is_file() else None

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def spans(self) -> SpanStore[SpanConfig]:
        return SpanStore(self.engine)

    @cached_property
    def budget(self) -> RowBudget:
        return RowBudget(self.engine)

    def read(self, table: Table, workflow: str, **equal: str | None) -> Sequence[Any]:
        """The workflow's rows in one of the store's tables, with these columns' values. None matches any value."""
        given = {column: value for column, value in equal.items() if value is not None}
        with reading(self.engine) as connection:
            return connection.execute(select(table).filter_by(workflow=workflow, **given)).all()

    @contextmanager
    def revising(self, workflow: str) -> Iterator[Connection]:
        """A write under the workflow's lock, after which running workers read its tables and settings again."""
        with writing(self.engine, lock=workflow) as connection:
            yield connection
            _new_revision(connection, workflow)

    def workflow(self, workflow: str) -> WorkflowState:
        rows = self.read(tables.workflows, workflow)
        return WorkflowState(rows[0].started, rows[0].discovered_at, rows[0].revision) if rows else WorkflowState()

    def set_started(self, workflow: str, started: bool) -> None:
        with writing(self.engine) as connection:
            upsert(connection, tables.workflows, [{"workflow": workflow, "started": started}])

    def facts(self, workflow: str) -> dict[str, TableFacts]:
        rows = self.read(tables.source_tables, workflow)
        return {row.table_name: from_stored(TableFacts, row.facts) for row in rows}

    def save_facts(self, workflow: str, changed: Collection[TableFacts], gone: Collection[str]) -> None:
        table = tables.source_tables
        rows = [{"workflow": workflow, "table_name": facts.name, "facts": to_stored(facts)} for facts in changed]
        with writing(self.engine, lock=workflow) as connection:
            upsert(connection, table, rows)
            connection.execute(table.delete().where(table.c.workflow == workflow, table.c.table_name.in_(gone)))
            upsert(connection, tables.workflows, [{"workflow": workflow, "discovered_at": time.time()}])
            if changed or gone:
                _new_revision(connection, workflow)

    def choices(self, workflow: str) -> dict[str, Choice]:
        rows = self.read(tables.table_choices, workflow)
        return {row.table_name: Choice(row.wanted, row.generation) for row in rows}

    def choose(self, workflow: str, names: Collection[str], *, wanted: bool) -> None:
        rows = [{"workflow": workflow, "table_name": name, "wanted": wanted} for name in set(names)]
        with self.revising(workflow) as connection:
            upsert(connection, tables.table_choices, rows)

    def ask_for_copies(self, workflow: str, names: Collection[str]) -> None:
        table = tables.table_choices
        with self.revising(workflow) as connection:
            upsert(connection, table, [{"workflow": workflow, "table_name": name} for name in {*names}])
            named = table.update().where(table.c.workflow == workflow, table.c.table_name.in_(names))
            # Use the time: a counter would restart in a new store, and could equal the generation on a target.
            now, following = time.time_ns() // 1_000_000, table.c.generation + 1
            connection.execute(named.values(generation=case((following > now, following), else_=now)))

    def filter_overrides(self, workflow: str) -> Mapping[tuple[str, FilterKind], FilterOverride]:
        rows = self.read(tables.filter_overrides, workflow)
        return {(row.table_name, row.kind): FilterOverride(tuple(row.conditions), tuple(row.replaces)) for row in rows}

    def save_filter_overrides(
        self, workflow: str, changes: Mapping[tuple[str, FilterKind], FilterOverride | None]
    ) -> None:
        """None removes an override."""
        table = tables.filter_overrides
        with self.revising(workflow) as connection:
            for (name, kind), override in changes.items():
                key = {"workflow": workflow, "table_name": name, "kind": kind}
                connection.execute(table.delete().filter_by(**key))
                if override is not None:
                    connection.execute(table.insert().values(**key, **to_stored(override)))

    def statuses(self, workflow: str, source: str | None = None) -> list[StreamStatus]:
        rows = self.read(tables.stream_status, workflow, source_shard=source)
        return [from_stored(StreamStatus, row.status) for row in rows]

    def has_copied(self, workflow: str, table: str) -> bool:
        """Whether a run with this control store has begun a copy of the table, or gone on with one."""
        return any(row.status["copy_began_at"] for row in self.read(tables.stream_status, workflow, table_name=table))

    def save_statuses(self, workflow: str, statuses: Iterable[StreamStatus]) -> None:
        rows = []
        # Every writer sorts the rows alike, so that two writers cannot deadlock.
        for status in sorted(statuses, key=lambda status: (status.source, status.target, status.table)):
            key = {"source_shard": status.source, "target_shard": status.target, "table_name": status.table}
            rows.append({"workflow": workflow, **key, "status": to_stored(status)})
        with writing(self.engine) as connection:
            upsert(connection, tables.stream_status, rows)

    @staticmethod
    def span_overrides(connection: Connection, workflow: str) -> list[Override]:
        """Takes a connection, since the reconciler reads these under the span store's lock."""
        saved = connection.scalar(select(tables.span_overrides.c.overrides).filter_by(workflow=workflow))
        return [Override(table, KeyRange.parse(keyrange), settings) for table, keyrange, settings in saved or ()]

    def edit_span_overrides(self, workflow: str, edit: Callable[[list[Override]], Sequence[Override]]) -> None:
        with writing(self.engine, lock=workflow) as connection:
            overrides = edit(self.span_overrides(connection, workflow))
            edited = [[each.table, str(each.keyrange), dict(each.settings)] for each in overrides]
            upsert(connection, tables.span_overrides, [{"workflow": workflow, "overrides": edited}])


def _new_revision(connection: Connection, workflow: str) -> None:
    """It is random, since a counter would repeat after the store is restored, and workers would miss a change."""
    table = tables.workflows
    upsert(connection, table, [{"workflow": workflow}])
    connection.execute(table.update().filter_by(workflow=workflow).values(revision=secrets.randbits(30)))
