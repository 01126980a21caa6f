"""What the control store holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from shardferry.model.schema import Column
from shardferry.model.stored import stored

FilterKind = Literal["row_filters", "initial_snapshot_filters"]


@dataclass(frozen=True)
class WorkflowState:
    """What is stored for a workflow as a whole."""

    # None until the workflow is first started or stopped.
    started: bool | None = None
    discovered_at: float | None = None
    # Rises whenever its tables, choices or filters change, so that workers need to poll only this number.
    revision: int = 0


@stored("name columns rows bytes left_out is_doubtful dropped missing_on differences target_types refused_filters")
@dataclass(frozen=True)
class TableFacts:
    """A source table as last seen, over all shards. Sizes are the servers' estimates."""

    name: str
    columns: tuple[Column, ...]
    rows: int = 0
    bytes: int = 0
    left_out: str | None = None
    is_doubtful: bool = False
    dropped: bool = False
    missing_on: tuple[str, ...] = ()
    # Shard, other shard, column and how they differ in it.
    differences: tuple[tuple[str, str, str, str], ...] = ()
    # Column types on the target, where the user made the table and they are not the source's.
    target_types: Mapping[str, str] = field(default_factory=dict)
    # What the source said of each filter that it refused, by the filter's kind and text.
    refused_filters: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Choice:
    """What the user has asked for one table, by commands and not in the config."""

    # True after `tables add`, False after `tables remove`. None leaves it to the config's lists.
    wanted: bool | None = None
    # Rises each time a new copy is asked for.
    generation: int = 0


@stored("conditions replaces")
@dataclass(frozen=True)
class FilterOverride:
    """A table's filter that was set while the workflow runs, in place of the config's."""

    conditions: tuple[str, ...]
    # The config's filter when this was stored. Once that changes, the config wins again.
    replaces: tuple[str, ...]


@stored(
    "table source target state fingerprint generation copy_began_at rows bytes scanned expected_rows position "
    "caught_up_at behind changed_at nulled error error_version note"
)
@dataclass(frozen=True)
class StreamStatus:
    """The last reported status of one table on one stream. It is for display: the checkpoint is authoritative."""

    table: str
    source: str
    target: str
    # `indexing`: the rows are copied and changes are applied, but the deferred indexes are not built yet.
    state: Literal["waiting", "copying", "indexing", "live"] = "waiting"
    fingerprint: str = ""
    generation: int = 0
    # When the present copy began. It tells one copy from the next.
    copy_began_at: float | None = None
    rows: int = 0
    bytes: int = 0
    scanned: int = 0
    expected_rows: int = 0
    position: str | None = None
    # The target held the source's rows as of this time.
    caught_up_at: float | None = None
    # The table is catching up on a backlog, so the target may show part of a transaction.
    behind: bool = False
    # When a catch-up last changed its rows.
    changed_at: float | None = None
    # Values that a lake's types could not hold, and that were written as NULL.
    nulled: int = 0
    error: str | None = None
    # The table's version when the error arose. After a new filter or a resnapshot, the error no longer applies.
    error_version: str = ""
    note: str | None = None
