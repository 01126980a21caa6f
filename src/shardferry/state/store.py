"""Reads and writes of the control store. Each method is one transaction."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection, Table, case, select

from shardferry.database import open_engine, reading, writing
from shardferry.model.stored import from_stored, to_stored
from shardferry.sharding import KeyRange
from shardferry.spans import SpanConfig, SpanStore
from shardferry.spans.budget import RowBudget
from shardferry.spans.inherit import Override
from shardferry.state import tables
from shardferry.state.migrations import upgrade
from shardferry.state.values import Choice, FilterKind, FilterOverride, StreamStatus, TableFacts, WorkflowState

Overrides = Mapping[tuple[str, FilterKind], FilterOverride]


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

    def workflow(self, workflow: str) -> WorkflowState:
        rows = self._read(tables.workflows, workflow)
        return WorkflowState(rows[0].started, rows[0].discovered_at, rows[0].revision) if rows else WorkflowState()

    def set_started(self, workflow: str, started: bool) -> None:
        with writing(self.engine) as connection:
            upsert(connection, tables.workflows, [{"workflow": workflow, "started": started}])

    def facts(self, workflow: str) -> dict[str, TableFacts]:
        rows = self._read(tables.source_tables, workflow)
        return {row.table_name: from_stored(TableFacts, row.facts) for row in rows}

    def save_facts(self, workflow: str, changed: Collection[TableFacts], gone: Collection[str]) -> None:
        table = tables.source_tables
        rows = [{"workflow": workflow, "table_name": facts.name, "facts": to_stored(facts)} for facts in changed]
        with writing(self.engine, lock=workflow) as connection:
            upsert(connection, table, rows)
            connection.execute(table.delete().where(table.c.workflow == workflow, table.c.table_name.in_(gone)))
            upsert(connection, tables.workflows, [{"workflow": workflow, "discovered_at": time.time()}])
            if changed or gone:
                revise(connection, workflow)

    def choices(self, workflow: str) -> dict[str, Choice]:
        return {
            row.table_name: Choice(row.wanted, row.generation) for row in self._read(tables.table_choices, workflow)
        }

    def choose(self, workflow: str, names: Collection[str], *, wanted: bool) -> None:
        rows = [{"workflow": workflow, "table_name": name, "wanted": wanted} for name in set(names)]
        with writing(self.engine, lock=workflow) as connection:
            upsert(connection, tables.table_choices, rows)
            revise(connection, workflow)

    def ask_for_copies(self, workflow: str, names: Collection[str]) -> None:
        table = tables.table_choices
        with writing(self.engine, lock=workflow) as connection:
            upsert(connection, table, [{"workflow": workflow, "table_name": name} for name in {*names}])
            named = table.update().where(table.c.workflow == workflow, table.c.table_name.in_(names))
            # Use the time: a counter would restart in a new store, and could equal the generation on a target.
            now, following = time.time_ns() // 1_000_000, table.c.generation + 1
            connection.execute(named.values(generation=case((following > now, following), else_=now)))
            revise(connection, workflow)

    def filter_overrides(self, workflow: str) -> Overrides:
        rows = self._read(tables.filter_overrides, workflow)
        return {(row.table_name, row.kind): FilterOverride(tuple(row.conditions), tuple(row.replaces)) for row in rows}

    def save_filter_overrides(
        self, workflow: str, changes: Mapping[tuple[str, FilterKind], FilterOverride | None]
    ) -> None:
        """None removes an override."""
        table = tables.filter_overrides
        with writing(self.engine, lock=workflow) as connection:
            for (name, kind), override in changes.items():
                key = {"workflow": workflow, "table_name": name, "kind": kind}
                connection.execute(table.delete().filter_by(**key))
                if override is not None:
                    connection.execute(table.insert().values(**key, **to_stored(override)))
            revise(connection, workflow)

    def statuses(self, workflow: str, source: str | None = None) -> list[StreamStatus]:
        rows = self._read(tables.stream_status, workflow, **({} if source is None else {"source_shard": source}))
        return [from_stored(StreamStatus, row.status) for row in rows]

    def has_copied(self, workflow: str, table: str) -> bool:
        """Whether a run with this control store has begun a copy of the table, or gone on with one."""
        return any(row.status["copy_began_at"] for row in self._read(tables.stream_status, workflow, table_name=table))

    def save_statuses(self, workflow: str, statuses: Iterable[StreamStatus]) -> None:
        # Every writer sorts the rows alike, so that two writers cannot deadlock.
        rows = [
            {
                "workflow": workflow,
                "source_shard": s.source,
                "target_shard": s.target,
                "table_name": s.table,
                "status": to_stored(s),
            }
            for s in sorted(statuses, key=lambda status: (status.source, status.target, status.table))
        ]
        with writing(self.engine) as connection:
            upsert(connection, tables.stream_status, rows)

    @staticmethod
    def span_overrides(connection: Connection, workflow: str) -> list[Override]:
        """Takes a connection, since the reconciler reads these under the span store's lock."""
        stored = connection.scalar(select(tables.span_overrides.c.overrides).filter_by(workflow=workflow))
        return [Override(table, KeyRange.parse(keyrange), settings) for table, keyrange, settings in stored or ()]

    def edit_span_overrides(self, workflow: str, edit: Callable[[list[Override]], Sequence[Override]]) -> None:
        with writing(self.engine, lock=workflow) as connection:
            edited = [
                [o.table, str(o.keyrange), dict(o.settings)] for o in edit(self.span_overrides(connection, workflow))
            ]
            upsert(connection, tables.span_overrides, [{"workflow": workflow, "overrides": edited}])

    def _read(self, table: Table, workflow: str, **equal: str) -> Sequence[Any]:
        with reading(self.engine) as connection:
            return connection.execute(select(table).filter_by(workflow=workflow, **equal)).all()


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert, or set just the given columns."""
    if not rows:
        return
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
    key = table.primary_key.columns.keys()
    changes = {name: insert.excluded[name] for name in rows[0] if name not in key}
    statement = (
        insert.on_conflict_do_update(index_elements=key, set_=changes) if changes else insert.on_conflict_do_nothing()
    )
    connection.execute(statement, rows)


def revise(connection: Connection, workflow: str) -> None:
    """Raise the workflow's revision, so that running workers read its tables and settings again."""
    table = tables.workflows
    upsert(connection, table, [{"workflow": workflow}])
    connection.execute(table.update().filter_by(workflow=workflow).values(revision=table.c.revision + 1))
