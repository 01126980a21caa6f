"""Write the differing rows again, as the source has them now, and see that they are right."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import cast

import pyarrow as pa

from shardferry.connectors.target import Target
from shardferry.engine.apply import Committer
from shardferry.engine.session import StreamWriter
from shardferry.model.flow import Stream
from shardferry.model.schema import rows_of
from shardferry.verify.comparing import Key
from shardferry.verify.readers import TableCheck
from shardferry.verify.rechecking import recheck
from shardferry.verify.tally import Tally
from shardferry.verify.verdicts import Verdict


def repair(check: TableCheck, tallies: Mapping[Stream, Tally], on_commit: Callable[[Verdict], None]) -> None:
    """May raise SchemaChanged."""
    key = check.view.table.key
    differing = {stream: tally for stream, tally in tallies.items() if tally.verdict.differences}
    # A row that no source owns may hold a key or a unique value that another needs, so those go first.
    for stream, tally in differing.items():
        destination = check.destinations[stream.target]
        for keys in _batches(check, stream, tally) if stream.source == destination.sources[0] else ():
            check.readers.targets[stream.target].remove_unowned(destination, keys and rows_of(key, keys))
    for stream, tally in differing.items():
        for keys in _batches(check, stream, tally):
            check.throttle({}, {stream: len(keys) if keys else tally.verdict.rows})
            _rewrite(check, stream, keys and rows_of(key, keys))
            on_commit(tally.verdict)
    for stream, tally in differing.items():
        left = sum(len(recheck(check, stream, keys).differences) for keys in _batches(check, stream, tally))
        tally.count(repaired=max(0, tally.verdict.differences - left))


def _batches(check: TableCheck, stream: Stream, tally: Tally) -> Iterator[list[Key] | None]:
    """None stands for all the rows of a table with no key, which cannot be picked out one by one."""
    checkpoint = check.checkpoints[stream]
    if not checkpoint.table.key:
        yield None
        return
    keys, row_bytes = tally.differing_keys(), checkpoint.bytes / max(checkpoint.rows, 1)
    most = check.readers.targets[stream.target].repair_keys
    while batch := list(islice(keys, min(most, check.row_limit(row_bytes)))):
        yield batch


def _rewrite(check: TableCheck, stream: Stream, keys: pa.Table | None) -> None:
    checkpoint, committer = check.checkpoints[stream], Committer(check.readers.sessions[stream.source])
    with check.readers.targets[stream.target].repairing(stream.source, checkpoint) as repairer:
        # Committing is all that a Committer asks of a writer's target.
        writer = StreamWriter(stream, cast(Target, repairer))
        committer.refresh(check.routes[stream.source], writer, [] if keys is None else [keys], checkpoint)
