"""Write the differing rows again, as the source has them now, and see that they are right."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import cast

import pyarrow as pa

from shardferry.connectors.target import Target, Write
from shardferry.engine.apply import Commit, Committer
from shardferry.engine.session import StreamWriter
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import rows_of
from shardferry.planning.streams import Stream
from shardferry.verify.comparing import Key
from shardferry.verify.readers import Subject
from shardferry.verify.settling import settle
from shardferry.verify.tally import Tally


def repair(subject: Subject, tallies: Mapping[Stream, Tally]) -> None:
    """May raise LayoutChanged."""
    key = subject.view.table.key
    differing = {stream: tally for stream, tally in tallies.items() if tally.verdict.differences}
    # A row that no source owns may hold a key or a unique value that another needs, so those go first.
    for stream, tally in differing.items():
        destination = subject.destinations[stream.target]
        for keys in _batches(subject, stream, tally) if stream.source == destination.sources[0] else ():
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
    most = subject.crew.targets[stream.target].repair_keys
    while batch := list(islice(keys, min(most, subject.row_limit(row_bytes)))):
        yield batch


def _mend(subject: Subject, stream: Stream, keys: pa.Table | None) -> None:
    shift, route, progress = subject.crew.shifts[stream.source], subject.routes[stream.source], subject.progress[stream]
    source, committer = shift.source, Committer(shift)
    with subject.crew.targets[stream.target].repairing(stream.source, progress) as writer:
        # Committing is all that a Committer asks of a lane's target.
        lane = StreamWriter(stream, cast(Target, writer))
        while True:
            batches = [] if keys is None else [keys, committer.stale_keys(route)]
            with source.instant(route.table):
                rows = RowBuffer().extend(source.read_all(route.selection) if keys is None else ())
                for batch in batches:
                    rows.extend(source.read_matching(route.selection, route.table.key_columns, batch))
            progress = replace(progress, high_watermark=progress.position and source.stamped_watermark())
            added = route.split(rows, [lane.name])[lane.name]
            write = Write(route.destination(lane.name), batches, added, remove_all=keys is None)
            committed, refused = committer.commit({lane: Commit([write], {route.name: progress}, {route.name: route})})
            if refused:
                raise refused[0][1]
            if committed:
                return
