"""Verify one table on a group of streams: scan it, recheck what looks different, save the cursor, and repair."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardferry.connectors.source import SchemaChanged
from shardferry.engine.lifecycle import is_copied
from shardferry.engine.run import CaughtUp
from shardferry.errors import TableError, blaming
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.flow import Scope, Stream
from shardferry.planning.catalog import TableSpec, reason_of
from shardferry.state.verifications import Part, read_verifications, save_verifications
from shardferry.verify.comparing import Key, key_fields
from shardferry.verify.readers import Interrupted, Readers, TableCheck
from shardferry.verify.rechecking import recheck
from shardferry.verify.repair import repair
from shardferry.verify.scanning import scan
from shardferry.verify.tally import Tally
from shardferry.verify.verdicts import Verdict

_MAX_SUSPECTS = 20_000
_DDL_WAITS = (0.1, 0.5, 2.0, 5.0)


@dataclass(frozen=True)
class Options:
    """What the caller asked of a verification, and the folder for its files of differing keys."""

    folder: Path
    repair: bool
    observer: Callable[[Verdict], None]


def check_table(readers: Readers, spec: TableSpec, streams: Sequence[Stream], options: Options) -> list[Verdict]:
    """Raises only TransientError, after which new readers can go on from the last saved cursor."""
    verdicts: dict[Stream, Verdict] = {}
    for attempt, wait in enumerate(_DDL_WAITS):
        try:
            _attempt(readers, spec, [s for s in streams if s not in verdicts], options, verdicts, fresh=attempt > 0)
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
    readers: Readers,
    spec: TableSpec,
    streams: Sequence[Stream],
    options: Options,
    verdicts: dict[Stream, Verdict],
    *,
    fresh: bool,
) -> None:
    resume_points = read_verifications(readers.engine.move.store, readers.engine.move.name, "checkpoint", spec.name)
    groups: dict[Hashable, dict[Stream, tuple[Checkpoint, Tally]]] = defaultdict(dict)
    for stream in streams:
        checkpoint = readers.checkpoint(spec, stream, fresh=fresh)
        if checkpoint is None or not is_copied(spec.flow(stream), checkpoint):
            verdicts[stream] = Verdict(spec.name, stream, error="its copy has not finished. Run the workflow first.")
            save_verifications(
                readers.engine.move.store, readers.engine.move.name, {_place(verdicts[stream]): {"result": None}}
            )
            continue
        resume_point = resume_points.get((spec.name, stream.source, stream.target))
        tally = Tally(
            options.folder, stream, checkpoint, resume_point, readers.bookmarks.get((stream.target, spec.name))
        )
        groups[tally.cursor, checkpoint.table.columns, checkpoint.table.key][stream] = checkpoint, tally
    for group in groups.values():
        tallies = {stream: tally for stream, (_, tally) in group.items()}
        try:
            with blaming(spec.name):
                # Check first, or a repair would overwrite the only copy of what a restored source has lost.
                for stream, (checkpoint, _) in group.items():
                    readers.sessions[stream.source].check_history(checkpoint)
                check = TableCheck(readers, spec, {stream: checkpoint for stream, (checkpoint, _) in group.items()})
                _compare(check, tallies, options)
                _save(readers, tallies, lambda tally: tally.result() | {"checkpoint": None})
                if options.repair and any(tally.verdict.differences for tally in tallies.values()):
                    repair(check, tallies)
                    _save(readers, tallies, Tally.result)
        except (TableError, Interrupted) as error:
            for tally in tallies.values():
                tally.verdict = replace(tally.verdict, error=reason_of(error))
            if isinstance(error, TableError):
                _save(readers, tallies, lambda tally: tally.result() | {"checkpoint": None})
        verdicts |= {stream: tally.verdict for stream, tally in tallies.items()}


def _compare(check: TableCheck, tallies: Mapping[Stream, Tally], options: Options) -> None:
    if not check.view.table.key:
        for stream, tally in tallies.items():
            check.throttle({}, {stream: check.checkpoint[stream].rows})
            rechecked = recheck(check, stream, None)
            tally.count(rows=rechecked.rows, left_out=rechecked.left_out, hot=rechecked.hot)
            tally.add(key_fields(check.view), rechecked.differences)
        return
    suspects: dict[Stream, list[Key]] = defaultdict(list)
    # A recheck has a cost of its own, so suspects are gathered for a while. That is also the work that a kill loses.
    interval = check.readers.engine.runtime.tuning.verify_save_seconds
    due = time.monotonic() + interval
    for scanned in scan(check, next(iter(tallies.values())).cursor):
        for stream, comparison in scanned.comparisons.items():
            tallies[stream].count(rows=scanned.rows[stream], left_out=comparison.left_out)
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
            rechecked = recheck(check, stream, keys[start : start + _MAX_SUSPECTS])
            tally.count(hot=rechecked.hot, left_out=rechecked.left_out)
            tally.add(key_fields(check.view), rechecked.differences)


def _save(readers: Readers, tallies: Mapping[Stream, Tally], parts: Callable[[Tally], Mapping[Part, Any]]) -> None:
    save_verifications(
        readers.engine.move.store, readers.engine.move.name, {_place(t.verdict): parts(t) for t in tallies.values()}
    )


def _place(verdict: Verdict) -> tuple[str, str, str]:
    return verdict.table, verdict.stream.source, verdict.stream.target
