"""`status --watch`: a line per table, with rates measured between refreshes."""

import shutil
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from shardferry.cli.dev import interrupted_by_signals
from shardferry.cli.output import print_table
from shardferry.engine.status import TableView, seconds_left
from shardferry.formatting import duration, plural
from shardferry.planning.move import Move

_EVERY_SECONDS = 1.0
# Long enough to hold several chunks of a slow copy.
_WINDOW_SECONDS = 30.0
_HEADER = ("WORKFLOW", "TABLE", "STATE", "DONE", "COPIED", "ROWS/S", "LEFT", "LAG", "NOTE")
_STATE_ORDER = {"blocked": 0, "copying": 1, "indexing": 2, "paused": 3, "waiting": 4}


class _Sample(NamedTuple):
    """How far a table's copy was at one refresh."""

    at: float
    rows: int
    percent: float


def watch(read_views: Callable[[], Mapping[Move, Sequence[TableView]]]) -> None:
    """Until Ctrl-C or SIGTERM. On a terminal each refresh replaces the last; elsewhere it follows it."""
    samples: dict[tuple[str, str], deque[_Sample]] = defaultdict(deque)
    with suppress(KeyboardInterrupt), interrupted_by_signals():
        while True:
            tables = [(move.name, table) for move, views in read_views().items() for table in views]
            tables.sort(key=lambda each: _STATE_ORDER.get(each[1].state, len(_STATE_ORDER)))
            rows = [_row(workflow, table, samples[workflow, table.name]) for workflow, table in tables]
            room = max(1, shutil.get_terminal_size().lines - 4) if sys.stdout.isatty() else len(rows)
            # Clear the screen, and switch line wrapping off: long notes would scroll the first lines away.
            start, end = ("\x1b[H\x1b[2J\x1b[?7l", "\x1b[?7h") if sys.stdout.isatty() else ("", "\n")
            try:
                print(start + time.strftime("%Y-%m-%d %H:%M:%S"))
                print_table(_HEADER, rows[:room], right=_HEADER[3:8])
                if len(rows) > room:
                    print(f"and {plural(len(rows) - room, 'more table')}")
            finally:
                print(end, end="", flush=True)
            time.sleep(_EVERY_SECONDS)


def _row(workflow: str, table: TableView, samples: deque[_Sample]) -> tuple[object, ...]:
    now = _Sample(time.monotonic(), sum(view.status.rows for view in table.streams), table.percent or 0.0)
    if samples and (table.state != "copying" or now.rows < samples[-1].rows):
        samples.clear()
    samples.append(now)
    while now.at - samples[0].at > _WINDOW_SECONDS and len(samples) > 2:
        samples.popleft()
    first, rate, left = samples[0], None, None
    if seconds := now.at - first.at:
        rate = f"{(now.rows - first.rows) / seconds:,.0f}"
        left = seconds_left(first.percent, now.percent, seconds)
    done = None if table.percent is None else f"{table.percent:.0f}%"
    figures = done, f"{now.rows:,}", rate, duration(left), duration(table.lag)
    return workflow, table.name, table.state, *figures, table.note
