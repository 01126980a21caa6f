"""Verify one table on a crew's streams: scan it, settle what looks different, save the place, and repair."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardferry.connectors.source import SchemaChanged
from shardferry.engine.runner import catch_up
from shardferry.engine.snapshot import is_live
from shardferry.errors import TableError, blaming
from shardferry.model.checkpoint import Checkpoint
from shardferry.planning.catalog import TableSpec, reason_of
from shardferry.planning.streams import Stream
from shardferry.state.verifications import Part, read_verifications, save_verifications
from shardferry.verify.comparing import Key, key_fields
from shardferry.verify.readers import Interrupted, Readers, Subject
from shardferry.verify.repair import repair
from shardferry.verify.scanning import scan
from shardferry.verify.settling import settle
from shardferry.verify.tally import Tally
from shardferry.verify.verdicts import Verdict

# Settling has a cost of its own, so suspects are gathered for a while. It is also how much work a kill loses.
_CHECKPOINT_SECONDS = 2.0
_MAX_SUSPECTS = 20_000
_LAYOUT_WAITS = (0.1, 0.5, 2.0, 5.0)


@dataclass(frozen=True)
class Options:
    folder: Path
    repair: bool
    observer: Callable[[Verdict], None]


def check_table(crew: Readers, spec: TableSpec, streams: Sequence[Stream], options: Options) -> list[Verdict]:
    """Raises only TransientError, after which a new crew can go on from the last checkpoint."""
    verdicts: dict[Stream, Verdict] = {}
    for attempt, wait in enumerate(_LAYOUT_WAITS):
        try:
            _attempt(crew, spec, [s for s in streams if s not in verdicts], options, verdicts, fresh=attempt > 0)
            break
        except SchemaChanged:
            if crew.move.workflow.mode != "stream":
                break
            # One at a time, which is all that a verification keeps connections free for.
            for stream in streams:
                catch_up(crew.move, streams=[stream])
            crew.move.stop.wait(wait)
    error = "its definition on the source is not the one that was copied. Run the workflow first."
    return [verdicts.get(stream) or Verdict(spec.name, stream, error=error) for stream in streams]


def _attempt(
    crew: Readers,
    spec: TableSpec,
    streams: Sequence[Stream],
    options: Options,
    verdicts: dict[Stream, Verdict],
    *,
    fresh: bool,
) -> None:
    checkpoints = read_verifications(crew.move.store, crew.move.name, "checkpoint", spec.name)
    groups: dict[Hashable, dict[Stream, tuple[Checkpoint, Tally]]] = defaultdict(dict)
    for stream in streams:
        progress = crew.progress(spec, stream, fresh=fresh)
        if progress is None or not is_live(progress, spec):
            verdicts[stream] = Verdict(spec.name, stream, error="its copy has not finished. Run the workflow first.")
            save_verifications(crew.move.store, crew.move.name, {_place(verdicts[stream]): {"result": None}})
            continue
        checkpoint = checkpoints.get((spec.name, stream.source, stream.target))
        tally = Tally(options.folder, stream, progress, checkpoint, crew.bookmarks.get((stream.target, spec.name)))
        groups[tally.cursor, progress.table.columns, progress.table.key][stream] = progress, tally
    for group in groups.values():
        tallies = {stream: tally for stream, (_, tally) in group.items()}
        try:
            with blaming(spec.name):
                # Or a repair would overwrite the only copy of what a restored source has lost.
                for stream, (progress, _) in group.items():
                    crew.shifts[stream.source].check_history(progress)
                subject = Subject(crew, spec, {stream: progress for stream, (progress, _) in group.items()})
                _compare(subject, tallies, options)
                _save(crew, tallies, lambda tally: tally.result() | {"checkpoint": None})
                if options.repair and any(tally.verdict.differences for tally in tallies.values()):
                    repair(subject, tallies)
                    _save(crew, tallies, Tally.result)
        except (TableError, Interrupted) as error:
            for tally in tallies.values():
                tally.verdict = replace(tally.verdict, error=reason_of(error))
            if isinstance(error, TableError):
                _save(crew, tallies, lambda tally: tally.result() | {"checkpoint": None})
        verdicts |= {stream: tally.verdict for stream, tally in tallies.items()}


def _compare(subject: Subject, tallies: Mapping[Stream, Tally], options: Options) -> None:
    if not subject.view.table.key:
        for stream, tally in tallies.items():
            subject.await_turn({}, {stream: subject.progress[stream].rows})
            settled = settle(subject, stream, None)
            tally.count(rows=settled.rows, left_out=settled.left_out, hot=settled.hot)
            tally.add(key_fields(subject.view), settled.differences)
        return
    suspects: dict[Stream, list[Key]] = defaultdict(list)
    due = time.monotonic() + _CHECKPOINT_SECONDS
    for stretch in scan(subject, next(iter(tallies.values())).cursor):
        for stream, comparison in stretch.comparisons.items():
            tallies[stream].count(rows=stretch.rows[stream], left_out=comparison.left_out)
            suspects[stream] += [difference.key for difference in comparison.differences]
            options.observer(tallies[stream].verdict)
            tallies[stream].cursor = stretch.cursor
        if time.monotonic() > due or sum(map(len, suspects.values())) >= _MAX_SUSPECTS:
            _settle_all(subject, tallies, suspects)
            if stretch.cursor:
                _save(subject.crew, tallies, Tally.checkpoint)
            due = time.monotonic() + _CHECKPOINT_SECONDS
    _settle_all(subject, tallies, suspects)


def _settle_all(subject: Subject, tallies: Mapping[Stream, Tally], suspects: dict[Stream, list[Key]]) -> None:
    for stream, tally in tallies.items():
        keys = list(dict.fromkeys(suspects.pop(stream, ())))
        for start in range(0, len(keys), _MAX_SUSPECTS):
            settled = settle(subject, stream, keys[start : start + _MAX_SUSPECTS])
            tally.count(hot=settled.hot, left_out=settled.left_out)
            tally.add(key_fields(subject.view), settled.differences)


def _save(crew: Readers, tallies: Mapping[Stream, Tally], parts: Callable[[Tally], Mapping[Part, Any]]) -> None:
    save_verifications(crew.move.store, crew.move.name, {_place(t.verdict): parts(t) for t in tallies.values()})


def _place(verdict: Verdict) -> tuple[str, str, str]:
    return verdict.table, verdict.stream.source, verdict.stream.target
