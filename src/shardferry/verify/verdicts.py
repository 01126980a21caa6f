"""What a verification concludes, and which copies still lack a passing one."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

from shardferry.engine.status import StreamView, TableView, table_views
from shardferry.model.flow import Scope, Stream
from shardferry.model.schema import Column
from shardferry.planning.catalog import Catalog
from shardferry.planning.move import Move
from shardferry.state.verifications import read_verifications

Kind = Literal["missing", "extra", "changed", "misplaced"]
KINDS: tuple[Kind, ...] = get_args(Kind)
COUNTS = ("rows", *KINDS, "left_out", "hot", "repaired")
ROWS_DIFFER = "rows differ"
NOT_COPIED = "its copy has not finished. Run the workflow first."
# Marks a stored result that compared JSON exactly.
EXACT_JSON = "exact_json"


@dataclass(frozen=True)
class Sample:
    """One differing row, to show to the user."""

    kind: Kind
    # As in `id=7, code='A'`. For a table with no key, the whole row.
    key: str
    # Those that differ, in a changed row.
    columns: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind} {self.key}" + (f" in {', '.join(self.columns)}" if self.columns else "")


@dataclass(frozen=True)
class Verdict:
    """The result of verifying one table on one stream. The counts are of what was found, before any repair."""

    table: str
    stream: Stream
    # The source's rows for this stream that were looked at.
    rows: int = 0
    missing: int = 0
    extra: int = 0
    changed: int = 0
    misplaced: int = 0
    # Absent from the target, and not matching the initial filter.
    left_out: int = 0
    # Rows that changed so often that only their unchanging columns could be compared.
    hot: int = 0
    # Differences that were repaired, and then seen to be gone.
    repaired: int = 0
    samples: tuple[Sample, ...] = ()
    # Every differing key, if there is any.
    keys_file: Path | None = None
    # Whether it went on from where an earlier one was cut short.
    resumed: bool = False
    # Why it could not finish.
    error: str | None = None
    # When it was reached. Set only on a verdict that is read from the control store.
    at: float | None = None

    @property
    def differences(self) -> int:
        return self.missing + self.extra + self.changed + self.misplaced

    @property
    def passed(self) -> bool:
        return self.error is None and self.repaired == self.differences

    @property
    def differs(self) -> bool:
        """Whether rows are known to differ. A verdict that format 1 stored has no counts, and says so in its text."""
        return self.differences > self.repaired or (self.error or "").startswith(ROWS_DIFFER)

    @property
    def failure(self) -> str | None:
        """Why it has not passed."""
        found = ", ".join(f"{getattr(self, kind):,} {kind}" for kind in KINDS if getattr(self, kind))
        return None if self.passed else self.error or f"{ROWS_DIFFER}: {found}"

    def findings(self) -> dict[str, Any]:
        """The counts and samples, as they are stored."""
        samples = [{"kind": s.kind, "key": s.key, "columns": s.columns} for s in self.samples]
        return {"counts": {name: getattr(self, name) for name in COUNTS}, "samples": samples}

    def with_findings(self, stored: Mapping[str, Any]) -> Self:
        samples = tuple(Sample(s["kind"], s["key"], tuple(s["columns"])) for s in stored["samples"])
        return replace(self, **stored["counts"], samples=samples)


def stored_verdicts(move: Move, tables: Iterable[TableView]) -> dict[str, dict[Stream, Verdict]]:
    """By table and stream, the last verdict on each present copy, whoever verified it. It asks only the store."""
    results = read_verifications(move.store, move.name, "result")
    verdicts: dict[str, dict[Stream, Verdict]] = {}
    for view in (view for table in tables for view in table.streams):
        result = results.get((view.table, view.stream.source, view.stream.target))
        if result is None or not _is_of_present_copy(result, view):
            continue
        verdict = Verdict(view.table, view.stream, rows=result.get("rows", 0), error=result["failure"], at=result["at"])
        # Format 1 stored no findings, and so has only the failure's text.
        if "counts" in result:
            keys_file = result["keys_file"] and Path(result["keys_file"])
            verdict = replace(verdict.with_findings(result), error=result["error"], keys_file=keys_file)
        if verdict.passed and (voided := _why_void(move, view.table, result)):
            verdict = replace(verdict, error=voided)
        verdicts.setdefault(view.table, {})[view.stream] = verdict
    return verdicts


def has_excused_json(stored: Mapping[str, Any], columns: Iterable[Column]) -> bool:
    """Whether a stored result or resume point comes from a release that let numbers and types inside JSON differ."""
    return not stored.get(EXACT_JSON) and any(column.kind == "json" for column in columns)


def _why_void(move: Move, table: str, result: Mapping[str, Any]) -> str | None:
    """Why a pass of the present copy no longer counts."""
    entry = move.catalog(fresh=False).entries.get(table)
    if entry and move.workflow.target.capabilities.cuts_over and has_excused_json(result, entry.facts.columns):
        return "it was verified by an earlier release, which excused changed numbers inside JSON"
    return result.get("voided")


def _is_of_present_copy(result: Mapping[str, Any], view: StreamView) -> bool:
    return bool(result["copy"] == [view.status.fingerprint, view.status.generation, view.status.copy_began_at])


def unverified(move: Move, streams: Collection[Stream] | None = None) -> list[tuple[str, Stream, str]]:
    """Table, stream and reason, wherever the present copy has no passing verification. It asks only the store."""
    results = read_verifications(move.store, move.name, "result")
    lacking = []
    for table, stream, view in chosen_streams(move.catalog(), table_views(move), Scope(streams=streams)):
        result = results.get((table, stream.source, stream.target))
        if isinstance(view, str):
            lacking.append((table, stream, view))
        elif result is None:
            lacking.append((table, stream, "it has not been verified"))
        elif not _is_of_present_copy(result, view):
            lacking.append((table, stream, "it has been copied again since it was verified"))
        elif result["failure"]:
            lacking.append((table, stream, f"its last verification did not pass: {result['failure']}"))
        elif voided := _why_void(move, table, result):
            lacking.append((table, stream, voided))
    return lacking


def chosen_streams(
    catalog: Catalog, tables: Iterable[TableView], scope: Scope
) -> Iterator[tuple[str, Stream, StreamView | str]]:
    """Each table and stream in the scope, with its status if it is copied, or else why it cannot be verified."""
    workflow = catalog.workflow
    for table in tables:
        if not table.entry.chosen or not scope.has_table(table.name):
            continue
        if not table.streams:
            # It cannot be planned, and so has no streams of its own. It must not pass for that.
            anywhere = Stream(workflow.giving.shards[0].name, workflow.taking.shards[0].name)
            for stream in (catalog.streams or [anywhere]) if scope.streams is None else scope.streams:
                yield table.name, stream, f"it is blocked: {table.reason}"
        for view in table.streams:
            if not scope.has_stream(view.stream):
                continue
            # Copied, and then damaged on the target: its rows can still be compared, but must not let a switch pass.
            is_damaged = view.status.state == "waiting" and bool(view.status.copy_began_at)
            is_damaged = is_damaged and not workflow.target.capabilities.cuts_over
            if table.entry.blocked:
                yield table.name, view.stream, f"it is blocked: {table.entry.blocked}"
            elif view.is_pending and view.percent < 100 and not is_damaged:
                yield table.name, view.stream, NOT_COPIED
            elif (spec := table.entry.spec) and (view.status.fingerprint, view.status.generation) != spec.version:
                yield table.name, view.stream, "it is to be copied again. Run the workflow first."
            else:
                yield table.name, view.stream, view
