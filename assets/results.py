"""Record just the partitions that a run finished."""

from collections.abc import Iterator, Mapping

import dagster as dg

from shardferry.assets.metadata import Metadata

Event = dg.MaterializeResult[None] | dg.AssetMaterialization


def record(context: dg.AssetExecutionContext, key: dg.AssetKey, finished: Mapping[str, Metadata]) -> Iterator[Event]:
    """A MaterializeResult marks every partition of the run's range, so a part of one takes separate events."""
    is_partitioned = context.has_partition_key or context.has_partition_key_range
    if is_partitioned and finished.keys() == set(context.partition_keys):
        for partition, metadata in finished.items():
            context.add_asset_metadata(metadata, asset_key=key, partition_key=partition)
        yield dg.MaterializeResult(asset_key=key)
    else:
        for partition, metadata in finished.items():
            yield dg.AssetMaterialization(key, partition=partition, metadata=metadata)
