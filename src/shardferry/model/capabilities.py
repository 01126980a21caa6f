"""What a kind of database can do. Each connector declares its own, and all other code asks these and not its name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Capabilities:
    """What one kind of database can do, as a source and as a target. docs/reference/sources.md lists the same."""

    kind: str
    # Its name in messages.
    title: str
    has_replicas: bool = False

    # As a source. The kinds that it can be copied into: none if it cannot be a source.
    targets: tuple[str, ...] = ("lake",)
    # Whether it has CDC, as `mode: stream` needs.
    streams: bool = False
    # Whether it retains its log for a workflow until told not to. Its source then implements LogRetention.
    retains_log: bool = False
    # The default of `on_gap`.
    on_gap: Literal["stop", "recopy"] = "stop"
    filter_key: Literal["sql", "mongo"] = "sql"
    # Whether one database holds several schemas, so that its tables are named `schema.name`.
    has_schemas: bool = False
    # Whether it takes the config key `publication`.
    has_publications: bool = False
    # Whether it takes `computed_columns`. Its source then implements ComputesColumns.
    computes_columns: bool = False

    # As a target. Whether a cutover can give it an application's writes.
    cuts_over: bool = False
    # Whether it gets the views, routines and events of a source of its own kind.
    has_objects: bool = False
    # Whether it takes `rename`, and so can merge tables.
    takes_renames: bool = False
    # Whether routing rules can name its shards.
    is_routable: bool = True
    # Whether it stores each source shard's rows apart, so that their keys cannot collide.
    separates_sources: bool = False
    # Whether its tables are Delta tables, which `read_table` reads and downstream Dagster assets depend on.
    feeds_assets: bool = False
    needs_compaction: bool = False
    # The setting that keeps a commit from writing unchanged rows again, if it does so.
    rewrite_remedy: str | None = None
    # The names of its icons in Dagster, if not just its kind.
    icons: tuple[str, ...] = ()
    # What one stream keeps open: a writer and its lease.
    connections_per_stream: int = 2
    # How many units of `parallelism` one worker counts for, in CPU and in memory.
    worker_cost: int = 1
    # The default of the span setting, if not the usual one.
    chunk_bytes: int | None = None
    # When source shards must share too few connections: the pause after each one's batch.
    seconds_between_sessions: float = 0.5
