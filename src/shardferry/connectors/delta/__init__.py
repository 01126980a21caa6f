"""A folder of Delta Lake tables as a target."""

from shardferry.connectors.base import Connector, Removal, TargetSide
from shardferry.model.capabilities import Capabilities


def _target() -> TargetSide:
    from shardferry.connectors.delta.maintenance import compact_table, remove_tables, rows_at_risk
    from shardferry.connectors.delta.preflight import preflight_tables, preflight_target, read_marks
    from shardferry.connectors.delta.reading import scan_table
    from shardferry.connectors.delta.refresh import unpublished
    from shardferry.connectors.delta.target import LakeTarget
    from shardferry.connectors.delta.verify_reader import LakeVerifyReader
    from shardferry.state.lake import saved_positions

    return TargetSide(
        open=LakeTarget,
        open_verify_reader=LakeVerifyReader,
        preflight=preflight_target,
        preflight_tables=preflight_tables,
        read_marks=read_marks,
        removal=Removal(rows_at_risk, remove_tables, step="remove the lake's tables"),
        unpublished=unpublished,
        scan=scan_table,
        compact=compact_table,
        saved_positions=saved_positions,
    )


CONNECTOR = Connector(
    Capabilities(
        kind="lake",
        title="a lake",
        targets=(),
        takes_renames=True,
        is_routable=False,
        separates_sources=True,
        feeds_assets=True,
        needs_compaction=True,
        rewrite_remedy="lake_deletion_vectors: true",
        icons=("deltalake", "parquet"),
        connections_per_stream=0,
        # Writing Parquet keeps two cores busy, and a batch of changes is held beside the files that it rewrites.
        worker_cost=2,
        # Each chunk becomes a file.
        chunk_bytes=16 << 20,
        seconds_between_sessions=5.0,
    ),
    target=_target,
)
