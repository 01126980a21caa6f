"""The keys of `shardferry.yaml`, as users write them. Every scalar arrives as text."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, StringConstraints

from shardferry.config.sections import Section
from shardferry.model.limits import MAX_FILTER_LENGTH
from shardferry.model.workflow import DagsterSettings, Workflow
from shardferry.patterns import split_patterns

_MAX_INT = 2**63 - 1


def _listed(value: Any) -> Any:
    return split_patterns(value) if isinstance(value, str) else value


def _comma_separated(value: Any) -> Any:
    return ",".join(item or "" for item in value) if _is_flat_list(value) else value


def _is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str | None) for item in value)


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _whole_if_possible(value: float) -> float:
    return int(value) if value.is_integer() else value


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[list[Text], BeforeValidator(_listed)]
Expression = Annotated[Text, StringConstraints(max_length=MAX_FILTER_LENGTH)]
Size = Annotated[ByteSize, Field(le=_MAX_INT), AfterValidator(int)]
Positive = Annotated[float, Field(gt=0, le=_MAX_INT), AfterValidator(_whole_if_possible)]


class ShardSection(Section):
    shorthand = "primary"

    primary: Text
    replica: Text | None = None


class RuleSection(Section):
    shorthand = "vindex"
    nullable = ("vindex",)  # `vindex: null` is the vindex of that name

    vindex: Text | None
    column: Text | None = None
    columns: Names | None = None
    params: dict[str, Annotated[Text, BeforeValidator(_comma_separated)]] = Field(default_factory=dict)


class VSchemaSection(Section):
    shorthand = "file"

    file: Text
    region_map: Text | None = None


class KeyspaceSection(Section):
    url: ShardSection | None = None
    shards: dict[str, ShardSection] | None = None
    lake: Text | None = None
    sharding: dict[str, RuleSection] | None = None
    vschema: VSchemaSection | None = None


class TablesSection(Section):
    shorthand = "include"

    include: Names = Field(default_factory=lambda: ["*"])
    ignore: Names = Field(default_factory=list)


class FilterSection(Section):
    shorthand = "sql"

    sql: Expression | None = None
    mongo: Expression | None = None


class SpanSection(Section):
    """Only the settings that were written are passed on, so the defaults here mean nothing."""

    nullable = ("max_rows_per_second", "max_replica_lag_seconds", "max_threads_running")

    table: Text | None = None
    keyrange: Text | None = None
    paused: bool | None = None
    max_rows_per_second: Positive | None = None
    chunk_bytes: Annotated[Size, Field(gt=0)] | None = None
    priority: Annotated[int, Field(ge=-_MAX_INT, le=_MAX_INT)] | None = None
    max_replica_lag_seconds: Positive | None = None
    max_threads_running: Annotated[int, Field(gt=0, le=_MAX_INT)] | None = None


class WorkflowSection(Section):
    nullable = ("schedule", "verify_schedule")

    source: Text
    target: Text
    mode: Annotated[Literal["stream", "snapshot"], BeforeValidator(_lowered)] = Workflow.mode
    schedule: Text | None = None
    verify_schedule: Text | None = None
    max_lag_seconds: Positive | None = None
    tables: TablesSection = TablesSection()
    row_filters: dict[str, FilterSection | None] = Field(default_factory=dict)
    initial_snapshot_filters: dict[str, FilterSection | None] = Field(default_factory=dict)
    exclude_columns: dict[str, Names | None] = Field(default_factory=dict)
    on_ddl: Annotated[Literal["follow", "stop"], BeforeValidator(_lowered)] = Workflow.on_ddl
    on_gap: Annotated[Literal["stop", "recopy"], BeforeValidator(_lowered)] | None = None
    publication: Text | None = None
    spans: list[SpanSection] = Field(default_factory=list)
    max_keyless_bytes: Annotated[Size, Field(ge=0)] = ByteSize(Workflow.max_keyless_bytes)
    parallelism: int = Field(Workflow.parallelism, ge=1, le=1024)
    max_connections: int = Field(Workflow.max_connections, ge=1, le=100_000)
    lease_seconds: int = Field(Workflow.lease_seconds, ge=1, le=86_400)
    retry_seconds: float = Field(Workflow.retry_seconds, ge=0)
    lake_retention_hours: int = Field(Workflow.lake_retention_hours, ge=0, le=1_000_000)


class DagsterSection(Section):
    shorthand = "url"
    nullable = ("url",)

    url: Text | None = DagsterSettings.url
    location: Text | None = None
    headers: dict[str, Text] = Field(default_factory=dict)


class ConfigSection(Section):
    state: Text = "sqlite:///.shardferry/state.db"
    dagster: DagsterSection = DagsterSection()
    keyspaces: dict[str, KeyspaceSection]
    workflows: dict[str, WorkflowSection] = Field(default_factory=dict)
