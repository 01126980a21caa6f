"""Spans that never overlap, each with a value, in SQLite or PostgreSQL."""

import copy
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, Generic, Self, cast

from sqlalchemy import Connection, Engine

from shardferry.database import open_engine, reading, writing
from shardferry.errors import ServerError, SpanError
from shardferry.spans.keys import Span, workflow_span
from shardferry.spans.rows import Row, SpanRows
from shardferry.spans.settings import SETTINGS, Codec, SpanEntry, Value

_TABLE = "span_configurations"
_FAULTS_SHOWN = 10


class SpanStore(Generic[Value]):
    """A table of spans that threads and processes may share. A request that breaks a rule raises SpanError."""

    def __init__(self, engine: Engine, table: str = _TABLE, *, codec: Codec[Value] | None = None) -> None:
        """Creates the table if it is absent. Values are SpanConfigs, unless `codec` says otherwise."""
        self._engine = engine
        self._owns_engine = False
        self._codec: Codec[Value] = codec or cast(Codec[Any], SETTINGS)
        self._rows = SpanRows(engine, table)
        self._scope: Span | None = None
        # Row locks cannot guard a gap, so one lock serializes the writers of a table.
        self._lock = f"spans {table}"

    @classmethod
    def open(cls, url: str, *, table: str = _TABLE, codec: Codec[Value] | None = None) -> Self:
        """A store with connections of its own, which `close` releases."""
        engine = open_engine(url)
        try:
            store = cls(engine, table, codec=codec)
        except BaseException:
            engine.dispose()
            raise
        store._owns_engine = True
        return store

    def close(self) -> None:
        """Release the connections that `open` made. A borrowed engine is left alone."""
        if self._owns_engine:
            self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def scoped(self, workflow: str) -> Self:
        """A handle that refuses any span, and shows no entry, that reaches outside the workflow."""
        scope = workflow_span(workflow)
        _require_inside(self._scope, [scope])
        handle = copy.copy(self)
        handle._scope = scope
        handle._owns_engine = False
        return handle

    def get(self, spans: Iterable[Span]) -> list[SpanEntry[Value]]:
        """The entries that overlap each span, unclipped, in request order and then key order.

        The spans may not overlap one another. An entry that overlaps two of them appears twice.
        """
        spans = list(spans)
        self._check(spans, "requested")
        with reading(self._engine) as connection:
            rows = [*chain.from_iterable(self._rows.overlapping(connection, spans))]
        return [self._decode(span, text) for span, text in rows if self._scope is None or self._scope.covers(span)]

    def update(self, to_delete: Iterable[Span], to_upsert: Iterable[SpanEntry[Value]]) -> None:
        """Delete, then upsert, all or nothing.

        A delete needs a stored span's exact bounds. An upsert has the exact bounds of a span that stays, or overlaps
        none. Spans may overlap across the two lists, which is how to split and merge, but not within one.
        """
        deletes, upserts = list(to_delete), self._encode(to_upsert)
        targets = [span for span, _ in upserts]
        self._check(deletes, "deleted")
        self._check(targets, "upserted")
        if not deletes and not upserts:
            return
        with writing(self._engine, self._lock) as connection:
            # Deletes are checked first: each then has one row to read, as has each upsert that will pass.
            _refuse(
                f"cannot delete {span}: no stored span has exactly these bounds"
                for span, rows in zip(deletes, self._rows.overlapping(connection, deletes))
                if [stored for stored, _ in rows] != [span]
            )
            self._rows.delete(connection, deletes)
            overlaps = (
                f"cannot upsert {span}: it overlaps the stored span {stored}"
                for span, rows in zip(targets, self._rows.overlapping(connection, targets))
                for stored, _ in rows
                if stored != span
            )
            _refuse(overlaps, remedy="To change a span's bounds, delete it in the same update.")
            self._rows.upsert(connection, upserts)

    def reconcile(
        self, span: Span, wanted: Callable[[Connection], Sequence[SpanEntry[Value]]]
    ) -> tuple[list[Span], list[SpanEntry[Value]]]:
        """Make the inside of `span` hold exactly `wanted(connection)`. Returns what it deleted and upserted.

        When nothing differs it only reads. Otherwise it asks `wanted` again under the write lock, so whatever that
        reads through the connection is no older than what the last writer saw. An entry that reaches across an end
        of `span` keeps its part outside.
        """
        self._check([span], "reconciled")
        with reading(self._engine) as connection:
            if self._difference(connection, span, wanted(connection)) == ([], []):
                return [], []
        with writing(self._engine, self._lock) as connection:
            deletes, upserts = self._difference(connection, span, wanted(connection))
            self._rows.delete(connection, deletes)
            self._rows.upsert(connection, upserts)
            return deletes, [self._decode(*row) for row in upserts]

    def _difference(
        self, connection: Connection, span: Span, entries: Sequence[SpanEntry[Value]]
    ) -> tuple[list[Span], list[Row]]:
        rows = self._encode(entries)
        self._check([target for target, _ in rows], "wanted")
        _require_inside(span, [target for target, _ in rows])
        # Compared as text, so that a row which can no longer be decoded is replaced instead of blocking its repair.
        wanted = dict(rows)
        stored = dict(self._rows.overlapping(connection, [span])[0])
        _require_inside(self._scope, stored)
        for old, text in stored.items():
            if span.covers(old):
                continue
            if wanted.get(inside := Span(max(old.start, span.start), min(old.end, span.end))) == text:
                wanted[old] = wanted.pop(inside)
                continue
            if old.start < span.start:
                wanted[Span(old.start, span.start)] = text
            if span.end < old.end:
                wanted[Span(span.end, old.end)] = text
        deletes = [old for old in stored if old not in wanted]
        return deletes, sorted((target, text) for target, text in wanted.items() if stored.get(target) != text)

    def _check(self, spans: Sequence[Span], role: str) -> None:
        _refuse(f"{span!r} is not a Span" for span in spans if not isinstance(span, Span))
        _require_inside(self._scope, spans)
        _refuse(
            f"the {role} spans {first} and {second} overlap"
            for first, second in pairwise(sorted(spans, key=lambda span: span.start))
            if first.overlaps(second)
        )

    def _encode(self, entries: Iterable[SpanEntry[Value]]) -> list[Row]:
        entries = list(entries)
        _refuse(f"{entry!r} is not a SpanEntry" for entry in entries if not isinstance(entry, SpanEntry))
        return [(entry.span, self._codec.encode(entry.config)) for entry in entries]

    def _decode(self, span: Span, text: str) -> SpanEntry[Value]:
        try:
            return SpanEntry(span, self._codec.decode(text))
        except (ValueError, SpanError) as error:
            raise ServerError(
                f"the value stored for {span} cannot be read: {error}",
                remedy="Upgrade shardferry if a later version wrote it, or else upsert the span again.",
            ) from error


def _require_inside(bounds: Span | None, spans: Iterable[Span]) -> None:
    if bounds is not None:
        _refuse(f"{span} reaches outside {bounds}" for span in spans if not bounds.covers(span))


def _refuse(faults: Iterable[str], remedy: str | None = None) -> None:
    if found := list(faults):
        more = f"; and {len(found) - _FAULTS_SHOWN} more" if len(found) > _FAULTS_SHOWN else ""
        raise SpanError("; ".join(found[:_FAULTS_SHOWN]) + more, remedy=remedy)
