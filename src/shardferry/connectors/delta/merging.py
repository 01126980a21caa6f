"""Choose files of one origin to merge, and write their live rows as new files in key order."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import pyarrow as pa

from shardferry.connectors.delta.codec import concatenate
from shardferry.connectors.delta.columns import data_schema
from shardferry.connectors.delta.file_writer import FileWriter, in_key_order
from shardferry.connectors.delta.files import FILE_BYTES, DataFile
from shardferry.connectors.delta.layout import Layout
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.row_groups import Footer, Footers

# Small files are merged this many at a time, and with others of their size, so that a row is rewritten only a few
# times on its way into a full file. That leaves at most 4 files of each of 8 sizes.
_FAN_IN = 5
# How many full files may have the same key in their range. Finding a row reads a row group of each.
_MAX_OVERLAP = 6
# The most that a stream merges between two batches, and that `compact` merges in one commit.
_STEP_FILES, _GROUP_BYTES = 32, 16 << 20


class Merger:
    """Merges among one origin's files, as they are at the log's present version."""

    def __init__(self, log: DeltaLog, origin: Origin, footers: Footers) -> None:
        assert log.owner is not None
        self._folder, self._footers, self._files = log.folder, footers, log.files(origin)
        self.schema = data_schema(log.schema)
        self._key = pa.schema([self.schema.field(name) for name in log.owner.key if name in self.schema.names])
        self._writer = FileWriter(log.folder, origin, self.schema, self._key.names)
        self._layout = Layout.of(self._files, with_vectors=log.writes_vectors)

    def overdue(self) -> list[DataFile]:
        """The files, if any, that a stream should merge now, so that its batches do not get ever slower."""
        return self._crowded_tier() or (self._overlapping() if self._layout.has_vectors else [])

    def small_groups(self) -> Iterator[list[DataFile]]:
        """All the small files, in groups of neighbours in key order."""
        groups: list[list[DataFile]] = [[]]
        size = 0
        for file in filter(self._has_room, self._small()):
            if size >= _GROUP_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(file)
            size += file.size
        return (group for group in groups if len(group) > 1)

    def needs_rewrite(self, file: DataFile) -> bool:
        """Whether it has a deletion vector, or row groups that are too large for finding single rows."""
        if file.vector is not None:
            return True
        if not self._layout.has_vectors or not self._key or file.rows <= self._folder.group_rows:
            return False
        return any(group.rows > self._folder.group_rows for group in self._footer(file).groups)

    def merge(self, files: Sequence[DataFile]) -> list[DataFile]:
        """Write the new files. It holds about one file's rows in memory, however many there are."""
        written: list[DataFile] = []
        held: list[pa.Table] = []

        def write(share: float) -> None:
            rows = concatenate(held, self.schema)
            held.clear()
            rows = in_key_order(rows, self._key.names)
            count = int(rows.num_rows * share)
            for piece in self._layout.pieces(rows[:count], self._key.names, files):
                written.append(self._writer.write(piece))
            # A slice would keep all the rows in memory.
            held.append(rows.take(pa.array(range(count, rows.num_rows), pa.int64())))

        size = 0
        for rows in self._rows_by_key(files):
            held.append(rows)
            if (size := size + rows.nbytes) >= FILE_BYTES * 1.25:
                # The highest keys stay, since the row groups still to come may have lower ones.
                write(0.75)
                size = held[0].nbytes
        write(1)
        return written

    def _rows_by_key(self, files: Sequence[DataFile]) -> Iterator[pa.Table]:
        """The files' live rows, by row groups in the order of their least keys."""
        footers = {file: self._footer(file) for file in files}
        groups = [(file, number) for file in files for number in range(len(footers[file].groups))]
        if all(footer.has_key_ranges for footer in footers.values()):
            groups.sort(key=lambda place: footers[place[0]].groups[place[1]].least)
        for file, places in groupby(groups, key=lambda place: place[0]):
            yield self._folder.read_groups(file, sorted(number for _, number in places))[0]

    def _small(self) -> list[DataFile]:
        small = [file for file in self._files if self._layout.is_small(file)]
        return sorted(small, key=lambda file: file.bounds or ()) if all(file.bounds for file in small) else small

    def _has_room(self, file: DataFile) -> bool:
        """A file that compresses very well is small on disk and full in memory. Merging those would never end."""
        return self._footer(file).memory_bytes < FILE_BYTES // 4

    def _crowded_tier(self) -> list[DataFile]:
        tiers = defaultdict(list)
        for file in self._small():
            tiers[int(math.log(max(1, file.live_rows), _FAN_IN))].append(file)
        for _, files in sorted(tiers.items()):
            if (
                len(files) >= _FAN_IN
                and len(chosen := [*islice(filter(self._has_room, files), _STEP_FILES)]) >= _FAN_IN
            ):
                return chosen
        return []

    def _overlapping(self) -> list[DataFile]:
        """The files over one key, if they are too many. The key is drawn at random, so that in time all are tried."""
        full = [file for file in self._files if not self._layout.is_small(file)]
        if len(full) <= _MAX_OVERLAP or not (footer := self._footer(drawn := random.choice(full))).has_key_ranges:
            return []
        key = random.choice(footer.groups).least
        over = [
            file
            for file in full
            if _may_overlap(file, drawn)
            and self._footer(file).has_key_ranges
            and any(group.least <= key <= group.greatest for group in self._footer(file).groups)
        ]
        return over[-_STEP_FILES:] if len(over) > _MAX_OVERLAP else []

    def _footer(self, file: DataFile) -> Footer:
        return self._footers.of(file, self._key)


def _may_overlap(one: DataFile, other: DataFile) -> bool:
    if one.bounds is None or other.bounds is None:
        return True
    return bool(one.bounds[0] <= other.bounds[1] and other.bounds[0] <= one.bounds[1])
