"""Verify one table on a group of streams: scan it, recheck what looks different, save the cursor, and repair."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardferry.connectors.source import SchemaChanged
from shardferry.engine.lifecycle import is_copied
from shardferry.engine.run import CaughtUp
from shardferry.errors import TableError, blaming
from shardferry.model.flow import Scope, Stream
from shardferry.planning.catalog import TableSpec, reason_of
from shardferry.state.verifications import Part, read_verifications, save_verifications
from shardferry.verify.comparing import Key, key_fields
from shardferry.verify.readers import Interrupted, Readers, TableCheck
from shardferry.verify.rechecking import recheck
from shardferry.verify.repair import repair
from shardferry.verify.scanning import scan
from shardferry.verify.tally import Tally
from shardferry.verify.verdicts import NOT_COPIED, Verdict

_MAX_SUSPECTS = 20_000
# The seconds to wait before each new attempt, when the table was altered during a verification.
_DDL_WAITS = (0.1, 0.5, 2.0, 5.0)


@dataclass(frozen=True)
class Options:
    """What the caller asked of a verification, and the folder for its files of differing keys."""

    folder: Path
    repair: bool
    observer: Callable[[Verdict], None]
    # Called after each batch of rows that a repair has committed.
    on_repair: Callable[[Verdict], None] = lambda _: None


def check_table(readers: Readers, spec: TableSpec, streams: Sequence[Stream], options: Options) -> list[Verdict]:
    """Raises only TransientError, after which new readers can go on from the last saved cursor."""
    verdicts: dict[Stream, Verdict] = {}
    for attempt, wait in enumerate(_DDL_WAITS):
        try:
            left = [stream for stream in streams if stream not in verdicts]
            for verdict in _attempt(readers, spec, left, options, fresh=attempt > 0):
                verdicts[verdict.stream] = verdict
            break
        except SchemaChanged:
            if readers.workflow.mode != "stream":
                break
            # One at a time, which is all that a verification keeps connections free for.
            for stream in streams:
                readers.engine.outcomes(Scope(streams=[stream]), until=CaughtUp())
            readers.engine.runtime.sleep(wait)
    error = "its definition on the source is not the one that was copied. Run the workflow first."
    return [verdicts.get(stream) or Verdict(spec.name, stream, error=error) for stream in streams]


def _attempt(
    readers: Readers, spec: TableSpec, streams: Sequence[Stream], options: Options, *, fresh: bool
) -> Iterator[Verdict]:
    store, workflow = readers.engine.move.store, readers.workflow.name
    resume_points = read_verifications(store, workflow, "checkpoint", spec.name)
    # Streams are scanned together if they go on from the same key, and have the same schema.
    groups: dict[Hashable, dict[Stream, Tally]] = defaultdict(dict)
    for stream in streams:
        place, checkpoint = (spec.name, stream.source, stream.target), readers.checkpoint(spec, stream, fresh=fresh)
        if checkpoint is None or not is_copied(spec.flow(stream), checkpoint):
            save_verifications(store, workflow, {place: {"result": None}})
            yield Verdict(spec.name, stream, error=NOT_COPIED)
            continue
        bookmark = readers.bookmarks.get((stream.target, spec.name))
        tally = Tally(options.folder, stream, checkpoint, resume_points.get(place), bookmark)
        groups[tally.cursor, checkpoint.table.columns, checkpoint.table.key][stream] = tally
    for tallies in groups.values():
        try:
            with blaming(spec.name):
                # Check first, or a repair would overwrite the only copy of what a restored source has lost.
                for stream, tally in tallies.items():
                    readers.sessions[stream.source].check_history(tally.checkpoint)
                check = TableCheck(readers, spec, {stream: tally.checkpoint for stream, tally in tallies.items()})
                _compare(check, tallies, options)
                _save(readers, tallies, lambda tally: tally.result() | {"checkpoint": None})
                if options.repair and any(tally.verdict.differences for tally in tallies.values()):
                    repair(check, tallies, options.on_repair)
                    _save(readers, tallies, Tally.result)
        except (TableError, Interrupted) as error:
            for tally in tallies.values():
                tally.verdict = replace(tally.verdict, error=reason_of(error))
            if isinstance(error, TableError):
                _save(readers, tallies, lambda tally: tally.result() | {"checkpoint": None})
        yield from (tally.verdict for tally in tallies.values())


def _compare(check: TableCheck, tallies: Mapping[Stream, Tally], options: Options) -> None:
    if not check.view.table.key:
        for stream, tally in tallies.items():
            check.throttle({}, {stream: check.checkpoints[stream].rows})
            rechecked = recheck(check, stream, None)
            tally.count(rows=rechecked.rows)
            tally.add(key_fields(check.view), rechecked)
        return
    suspects: dict[Stream, list[Key]] = defaultdict(list)
    # A recheck has a cost of its own, so suspects are gathered for a while. That is also the work that a kill loses.
    interval = check.readers.engine.runtime.tuning.verify_save_seconds
    due = time.monotonic() + interval
    for scanned in scan(check, next(iter(tallies.values())).cursor):
        for stream, comparison in scanned.comparisons.items():
            tallies[stream].count(rows=comparison.rows, left_out=comparison.left_out)
            suspects[stream] += [difference.key for difference in comparison.differences]
            options.observer(tallies[stream].verdict)
            tallies[stream].cursor = scanned.cursor
        if time.monotonic() > due or sum(map(len, suspects.values())) >= _MAX_SUSPECTS:
            _recheck_all(check, tallies, suspects)
            if scanned.cursor:
                _save(check.readers, tallies, Tally.resume_point)
            due = time.monotonic() + interval
    _recheck_all(check, tallies, suspects)


def _recheck_all(check: TableCheck, tallies: Mapping[Stream, Tally], suspects: dict[Stream, list[Key]]) -> None:
    for stream, tally in tallies.items():
        keys = list(dict.fromkeys(suspects.pop(stream, ())))
        for start in range(0, len(keys), _MAX_SUSPECTS):
            tally.add(key_fields(check.view), recheck(check, stream, keys[start : start + _MAX_SUSPECTS]))


def _save(readers: Readers, tallies: Mapping[Stream, Tally], parts: Callable[[Tally], Mapping[Part, Any]]) -> None:
    changes = {(t.verdict.table, stream.source, stream.target): parts(t) for stream, t in tallies.items()}
    save_verifications(readers.engine.move.store, readers.workflow.name, changes)
