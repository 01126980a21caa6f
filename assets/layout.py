"""Which assets and partitions a workflow has. Tables go by their names on the target here."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

import dagster as dg

from shardferry.assets.names import RANGE_END_TAG, RANGE_START_TAG, short_hash
from shardferry.engine.status import StreamView
from shardferry.model.flow import Stream
from shardferry.planning.catalog import Catalog
from shardferry.planning.streams import union_streams
from shardferry.state.sensor_state import FlowKey

StepContext = dg.AssetExecutionContext | dg.OpExecutionContext
# Each partition costs Dagster two events, and storing those is most of a small run's time.
_TABLE_PARTITIONS_PER_RUN = 2000


@dataclass(frozen=True)
class TableGroup:
    """Tables that have the same streams, and so the same partitions. Only such tables can share a run."""

    streams: tuple[Stream, ...]
    tables: tuple[str, ...]
    # Appended to the names of the group's op and job. Empty for the largest group.
    suffix: str = ""

    @property
    def partitions_per_run(self) -> int:
        """A run reads a source shard once for all its targets, so a run must have room for all of them."""
        widest = max(Counter(stream.source for stream in self.streams).values())
        return max(_TABLE_PARTITIONS_PER_RUN // len(self.tables) // widest, 1) * widest


@dataclass(frozen=True)
class AssetLayout:
    """A workflow's table assets, by group, and the partitions of its stream asset."""

    groups: tuple[TableGroup, ...]
    streams: tuple[Stream, ...]

    @classmethod
    def of(cls, catalog: Catalog) -> Self:
        tables = defaultdict(list)
        for name in sorted(catalog.by_target):
            tables[streams_of(catalog, name)].append(name)
        groups = (
            TableGroup(tuple(streams), tuple(names), f"_{short_hash(' '.join(keys_of(streams)))}" if rank else "")
            for rank, (streams, names) in enumerate(sorted(tables.items(), key=lambda item: -len(item[1])))
        )
        return cls(tuple(groups), catalog.streams)

    def has(self, table: str, stream: Stream) -> bool:
        return stream in self._streams_by_table.get(table, ())

    @property
    def tables(self) -> Collection[str]:
        return self._streams_by_table.keys()

    def to_json(self) -> str:
        """Dagster stores this text with each run, and the digest hashes it. Its format must not change."""
        groups = [[_pairs(group.streams), group.tables, group.suffix] for group in self.groups]
        return json.dumps([groups, _pairs(self.streams)])

    @classmethod
    def from_json(cls, text: str) -> Self:
        groups, streams = json.loads(text)
        return cls(
            tuple(TableGroup(_streams(s), tuple(tables), suffix) for s, tables, suffix in groups), _streams(streams)
        )

    @cached_property
    def _streams_by_table(self) -> dict[str, frozenset[Stream]]:
        sets = [frozenset(group.streams) for group in self.groups]
        return {table: streams for group, streams in zip(self.groups, sets) for table in group.tables}


def streams_of(catalog: Catalog, table: str) -> tuple[Stream, ...]:
    """A target table's partitions: the streams of all its members."""
    groups = [catalog.planned[member].plan.streams for member in catalog.by_target[table]]
    if all(group is groups[0] for group in groups):
        return groups[0]
    return union_streams(catalog.workflow.source, catalog.workflow.target, groups)


def keys_of(streams: Iterable[Stream]) -> list[str]:
    return [stream.key for stream in streams]


def flow_key(view: StreamView) -> FlowKey:
    return view.table, view.stream.key


def partitions_def(streams: Iterable[Stream]) -> dg.StaticPartitionsDefinition:
    return dg.StaticPartitionsDefinition(keys_of(streams))


def is_partitioned(context: StepContext) -> bool:
    return context.has_partition_key or context.has_partition_key_range


def streams_in_run(context: StepContext, streams: Sequence[Stream]) -> list[Stream]:
    """A run that names no partition is for all of them."""
    if not is_partitioned(context):
        return list(streams)
    keys = set(context.partition_keys)
    return [stream for stream in streams if stream.key in keys]


def ranges(streams: Sequence[Stream], wanted: Collection[Stream], most: int) -> Iterator[list[Stream]]:
    """Split the wanted streams into ranges of at `most` so many consecutive partitions. A run can take one range."""
    for stretch in (list(found) for is_wanted, found in groupby(streams, wanted.__contains__) if is_wanted):
        yield from (stretch[start : start + most] for start in range(0, len(stretch), most))


def range_tags(streams: Sequence[Stream]) -> dict[str, str]:
    return {RANGE_START_TAG: streams[0].key, RANGE_END_TAG: streams[-1].key}


def _pairs(streams: Iterable[Stream]) -> list[tuple[str, str]]:
    return [(stream.source, stream.target) for stream in streams]


def _streams(pairs: Iterable[Sequence[str]]) -> tuple[Stream, ...]:
    return tuple(Stream(*pair) for pair in pairs)
