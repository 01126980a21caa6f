"""Progress bars for copies and for verifications. Without a terminal, a line now and then."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from shardferry.cli.logs import logs_json
from shardferry.cli.output import printable
from shardferry.engine.report import Outcome
from shardferry.engine.run import Event
from shardferry.errors import TransientError
from shardferry.formatting import plural
from shardferry.model.flow import Stream, on_streams
from shardferry.planning.catalog import TableSpec
from shardferry.planning.move import Move
from shardferry.state import StreamStatus

if TYPE_CHECKING:
    from shardferry.verify import Verdict

_log = logging.getLogger(__name__)
_LINE_SECONDS = 10.0


def _display(*more: ProgressColumn) -> Progress:
    """Bars on standard error, with more columns after the percentage. Disabled where they would spoil a log."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), *more
    return Progress(*columns, console=console, transient=True, disable=logs_json() or not console.is_terminal)


@contextmanager
def progress_bars() -> Iterator["Bars"]:
    rows, note = TextColumn("{task.fields[rows]:,} rows"), TextColumn("{task.fields[note]}", markup=False)
    with _display(rows, TimeRemainingColumn(), note) as progress:
        yield Bars(progress)


class Bars:
    """The display of the engines' events. Each workflow's thread calls `show`."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._lock = threading.Lock()
        self._statuses: dict[str, dict[tuple[str, str], StreamStatus]] = defaultdict(dict)
        self._planned: dict[str, dict[str, TableSpec]] = {}
        self._tasks: dict[str, TaskID] = {}
        # By title, the tables of which this run has seen a copy begin or advance.
        self._copied: set[str] = set()
        self._printed_at = time.monotonic()

    def show(self, move: Move, events: Generator[Event, None, None]) -> list[Outcome]:
        """Returns the run's outcomes."""
        outcomes = []
        with closing(events):
            for event in events:
                if isinstance(event, Outcome):
                    outcomes.append(event)
                else:
                    self._update(move, event)
        return outcomes

    def _update(self, move: Move, status: StreamStatus) -> None:
        title = printable(f"{move.name}/{status.table}")
        fields = {"workflow": move.name, "table": status.table}
        with self._lock:
            streams = self._statuses[title]
            is_news = all(status.error != before.error for before in streams.values())
            if status.state == "copying" and not status.scanned:
                self._copied.add(title)
            if status.scanned != streams.get((status.source, status.target), status).scanned:
                self._copied.add(title)
            streams[status.source, status.target] = status
            if status.error and is_news:
                extra = {"fields": fields | {"source": status.source, "target": status.target}}
                where = on_streams([Stream(status.source, status.target)])
                _log.error("%s%s: %s", title, where, status.error, extra=extra)
            if title not in self._tasks and status.state == "copying":
                self._tasks[title] = self._progress.add_task(title, rows=0, note="")
            if title in self._tasks:
                count = self._stream_count(move, status.table) or len(streams)
                self._draw(title, list(streams.values()), count, fields)

    def _stream_count(self, move: Move, table: str) -> int | None:
        """The last known count will do while the control store is down: an error here would stop the engine."""
        try:
            self._planned[move.name] = move.catalog(fresh=False).planned
        except TransientError as error:
            _log.debug("The workers report and retry this: %s", error)
        spec = self._planned.get(move.name, {}).get(table)
        return len(spec.plan.streams) if spec else None

    def _draw(self, title: str, statuses: list[StreamStatus], stream_count: int, fields: dict[str, str]) -> None:
        rows = sum(status.rows for status in statuses)
        if len(statuses) >= stream_count and all(status.state == "live" for status in statuses):
            self._progress.remove_task(self._tasks.pop(title))
            extra = {"fields": {**fields, "rows": rows, "percent": 100}}
            done = f"copied {plural(rows, 'row')}" if title in self._copied else "up to date, with no row copied"
            _log.info("%s: %s", title, done, extra=extra)
            self._copied.discard(title)
            return
        shares = (min(0.99, s.scanned / max(s.expected_rows, 1)) if s.state == "copying" else 1 for s in statuses)
        percent = 100 * sum(shares) / stream_count
        notes = (s.note or ("adding indexes" if s.state == "indexing" else "") for s in statuses)
        note = printable(next(filter(None, notes), ""))
        self._progress.update(self._tasks[title], completed=percent, rows=rows, note=note)
        if self._progress.disable and time.monotonic() - self._printed_at > _LINE_SECONDS:
            self._printed_at = time.monotonic()
            extra = {"fields": {**fields, "rows": rows, "percent": round(percent, 1)}}
            _log.info("%s", f"{title}: {percent:.0f}%, {rows:,} rows {note}".rstrip(), extra=extra)


@contextmanager
def verify_bar(move: Move) -> Iterator[Callable[["Verdict"], None]]:
    """One bar for the workflow. Yields the observer that moves it."""
    expected = sum(status.rows for status in move.store.statuses(move.name))
    compared: dict[tuple[str, Stream], int] = {}
    lock, printed_at, done = threading.Lock(), time.monotonic(), 0
    with _display(TimeRemainingColumn()) as bar:
        task = bar.add_task(move.name)

        def observe(verdict: "Verdict") -> None:
            nonlocal printed_at, done
            with lock:
                done += verdict.rows - compared.get((verdict.table, verdict.stream), 0)
                compared[verdict.table, verdict.stream] = verdict.rows
                # The rows that were copied are only an estimate of those there are now.
                percent = min(99.0, 100 * done / max(expected, 1))
                title = printable(f"{move.name}/{verdict.table}: {plural(done, 'row')} compared")
                bar.update(task, completed=percent, description=title)
                if bar.disable and time.monotonic() - printed_at > _LINE_SECONDS:
                    printed_at = time.monotonic()
                    _log.info("%s, %.0f%%", title, percent)

        yield observe
