"""Write the differing rows again, as the source has them now, and see that they are right."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import cast

import pyarrow as pa

from shardferry.planning import Stream
from shardferry.schema import rows_of
from shardferry.spool import Pile
from shardferry.targets.base import Target, Write
from shardferry.workflow.commits import Commit, Committer, refresh
from shardferry.workflow.shift import Lane
from shardferry.workflow.verify.comparing import Key
from shardferry.workflow.verify.crew import Subject
from shardferry.workflow.verify.settling import settle
from shardferry.workflow.verify.tally import Tally

# The stream's own writer waits for each batch.
_MOST_KEYS = 2000


def repair(subject: Subject, tallies: Mapping[Stream, Tally]) -> None:
    """May raise LayoutChanged."""
    key = subject.view.table.key
    differing = {stream: tally for stream, tally in tallies.items() if tally.verdict.differences}
    # A row that no source owns may hold a key or a unique value that another needs, so those go first.
    for stream, tally in differing.items():
        destination = subject.destinations[stream.target]
        for keys in _batches(subject, stream, tally) if len(destination.sources) > 1 else ():
            subject.crew.targets[stream.target].remove_unowned(destination, keys and rows_of(key, keys))
    for stream, tally in differing.items():
        for keys in _batches(subject, stream, tally):
            subject.await_turn({}, {stream: len(keys) if keys else tally.verdict.rows})
            _mend(subject, stream, keys and rows_of(key, keys))
    for stream, tally in differing.items():
        left = sum(len(settle(subject, stream, keys).differences) for keys in _batches(subject, stream, tally))
        tally.count(repaired=max(0, tally.verdict.differences - left))


def _batches(subject: Subject, stream: Stream, tally: Tally) -> Iterator[list[Key] | None]:
    """None stands for all the rows of a table with no key, which cannot be picked out one by one."""
    progress = subject.progress[stream]
    if not progress.table.key:
        yield None
        return
    keys, row_bytes = tally.differing_keys(), progress.bytes / max(progress.rows, 1)
    while batch := list(islice(keys, min(_MOST_KEYS, subject.row_limit(row_bytes)))):
        yield batch


def _mend(subject: Subject, stream: Stream, keys: pa.Table | None) -> None:
    shift, route, progress = subject.crew.shifts[stream.source], subject.routes[stream.source], subject.progress[stream]
    with subject.crew.targets[stream.target].mending(stream.source, progress) as mender:
        # Committing is all that is asked of this lane's target.
        lane = Lane(stream, cast(Target, mender))
        if keys is not None:
            refresh(shift, route, lane, [keys], progress)
            return
        with shift.source.instant(route.table):
            rows = Pile().extend(shift.source.read_all(route.selection))
        progress = replace(progress, horizon=progress.position and shift.source.horizon())
        write = Write(route.destination(lane.name), (), route.split(rows, [lane.name])[lane.name], remove_all=True)
        _, refused = Committer(shift).commit({lane: Commit([write], {route.name: progress}, {route.name: route})})
        if refused:
            raise refused[0][1]
