"""What a connector declares: its capabilities, and the functions that open a database of its kind."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardferry.connectors.constraints import Constraints
from shardferry.connectors.conversion import Conversion
from shardferry.connectors.fence import Fence, FenceState
from shardferry.connectors.marks import Mark
from shardferry.connectors.objects import SchemaObjects
from shardferry.connectors.shared_database import SharedDatabase
from shardferry.connectors.source import Source
from shardferry.connectors.target import Compaction, Destination, Target
from shardferry.connectors.verify import SourceVerifyReader, TargetVerifyReader
from shardferry.connectors.write_history import WriteHistory
from shardferry.model.capabilities import Capabilities
from shardferry.model.findings import Finding, PreflightResult
from shardferry.model.schema import Column
from shardferry.model.workflow import Endpoint, Shard, Workflow
from shardferry.state import ControlStore

# Reads a table by its name, and optionally some columns, a SQL condition, and some source shards. The last argument
# says whether to include the rows that are kept as deleted.
Scan = Callable[[Workflow, str, Sequence[str] | None, str | None, Collection[str] | None, bool], pa.RecordBatchReader]


@dataclass(frozen=True)
class SourceSide:
    """How to read a database of one kind."""

    open: Callable[[Shard, Workflow | None], Source]
    open_verify_reader: Callable[[Shard, Workflow], SourceVerifyReader]
    # Turns its values into Arrow types, for a target of another kind.
    conversion: Callable[[], Conversion]
    # It may raise a ShardferryError, which becomes the only finding of a shard that cannot be read.
    preflight: Callable[[Workflow, Shard], PreflightResult]
    # What to tell the user about a table of this name that has no key.
    key_remedy: Callable[[str], str] = lambda table: "Add a primary key, or a unique key on NOT NULL columns."


@dataclass(frozen=True)
class Fencing:
    """How to move an application's writes, for a kind with the capability `cuts_over`."""

    # The fence of a shard that this workflow's streams write, or None if its database does not exist.
    open: Callable[[Workflow, Shard], Fence | None]
    # The state of that fence, read without its lock.
    peek: Callable[[Workflow, Shard], FenceState]
    open_write_history: Callable[[Shard], WriteHistory]
    # Of a source or target shard of the workflow. It reads the shard's replica, if it has one.
    open_constraints: Callable[[Workflow, Shard], Constraints]
    open_shared: Callable[[Workflow, Shard], SharedDatabase]
    # An application's value for a sharding column, as the text that is hashed. Raises ConfigError if it does not fit.
    stored_text: Callable[[Column, int | str | bytes], bytes]


@dataclass(frozen=True)
class Removal:
    """How `cancel` removes a workflow's tables from a target that has no fence."""

    # One line for each table with rows that may exist nowhere else. It writes nothing.
    rows_at_risk: Callable[[Workflow, ControlStore], list[str]]
    # Returns the tables' names. Unless the last argument allows data loss, it refuses while rows are at risk.
    remove_tables: Callable[[Workflow, ControlStore, bool], list[str]]
    # What the step is called in the command's output.
    step: str = "remove the target's tables"


@dataclass(frozen=True)
class TargetSide:
    """How to write a database of one kind. The defaults suit a kind to which the question does not apply."""

    # Opens one stream's end. The string is the name of the stream's source shard.
    open: Callable[[Workflow, str, Shard, ControlStore], Target]
    open_verify_reader: Callable[[Workflow, Shard, ControlStore], TargetVerifyReader]
    preflight: Callable[[Workflow, Shard, Collection[str]], PreflightResult]
    # By table, the marks that workflows of this name have left. It writes nothing.
    read_marks: Callable[[Workflow, Shard, ControlStore], dict[str, set[Mark | None]]]
    # A kind has one of these two.
    fencing: Fencing | None = None
    # For a kind whose `open` refuses some servers: opens one all the same, only to read its checkpoints.
    open_to_read: Callable[[Workflow, str, Shard, ControlStore], Target] | None = None
    removal: Removal | None = None
    # Whether the shard takes each table's definition. The last argument is the preflight's `existing_tables`, which
    # must instead be fit for their rows. It leaves no trace.
    preflight_tables: Callable[[Workflow, Shard, Sequence[Destination], Collection[str]], list[Finding]] = lambda *_: []
    # Column types by table, where the user and not the source decided them.
    declared_types: Callable[[Shard], Mapping[str, dict[str, str]]] = lambda _: {}
    # The tables and source shards whose finished copies readers cannot see yet.
    unpublished: Callable[[Workflow, ControlStore, Collection[str]], set[tuple[str, str]]] = lambda *_: set()
    # For a kind with the capability `has_objects`. It also opens the databases of a source of that kind.
    open_objects: Callable[[Workflow, Endpoint], SchemaObjects] | None = None
    # For a kind with the capability `feeds_assets`.
    scan: Scan | None = None
    # For a kind with the capability `needs_compaction`. It takes a table's name on the target, and the source's columns
    # that are excluded from it or replaced.
    compact: Callable[[Workflow, ControlStore, str, Collection[str]], Compaction] | None = None
    # For a target of sources that retain their logs. By table, every position that a source shard's streams
    # could resume from after a crash.
    saved_positions: Callable[[ControlStore, str, str], dict[str, set[str]]] | None = None


@dataclass(frozen=True)
class Connector:
    """One kind of database. Its sides are imported on first use, since a driver may be slow to load, or absent."""

    capabilities: Capabilities
    # The URL schemes that mean this kind.
    schemes: tuple[str, ...] = ()
    source: Callable[[], SourceSide] | None = None
    target: Callable[[], TargetSide] | None = None
    # The optional extra of this package that installs its driver, and the driver's top-level modules.
    extra: str | None = None
    driver_modules: tuple[str, ...] = ()
