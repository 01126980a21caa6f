"""The keys of `shardferry.yaml`, each with its type, default and description. Every scalar arrives as text.

The JSON Schema and the tables of keys in docs/reference/config.md are made from these models.
"""

# ruff: noqa: RUF012 - pydantic copies a mutable default for each instance
from typing import Annotated, Any

from pydantic import BeforeValidator, StringConstraints

from shardferry.config.sections import Section
from shardferry.model.limits import MAX_FILTER_LENGTH
from shardferry.model.workflow import Workflow
from shardferry.model.workflow_settings import MAX_INT, Positive, Size, Text, WorkflowSettings, key
from shardferry.patterns import split_patterns
from shardferry.sharding import BUCKET_PARAMS, VINDEX_PARAMS


def _comma_separated(value: Any) -> Any:
    is_flat_list = isinstance(value, list) and all(isinstance(item, str | None) for item in value)
    return ",".join(item or "" for item in value) if is_flat_list else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[Text], BeforeValidator(lambda value: split_patterns(value) if isinstance(value, str) else value)]
Expression = Annotated[Text, StringConstraints(max_length=MAX_FILTER_LENGTH)]


class ShardSection(Section):
    """The servers of one shard."""

    shorthand = "primary"

    primary: Annotated[Text, key("the server that takes writes")]
    replica: Annotated[Text | None, key("the server that is read")] = None


class NamedShardSection(Section):
    """One entry of `shards`."""

    shorthand = "url"

    url: Annotated[Text | None, key("its one server")] = None
    primary: Annotated[Text | None, key("in place of `url`: the server that takes writes")] = None
    replica: Annotated[Text | None, key("the server that is read")] = None
    owns: Annotated[
        Annotated[list[str], BeforeValidator(_as_list)] | None,
        key('its [buckets](#buckets): a value, a range such as `"100..699"`, `"*"`, or a list of those'),
    ] = None


class RuleSection(Section):
    """One entry of `sharding`."""

    shorthand = "vindex"
    nullable = ("vindex",)  # `vindex: null` is the vindex of that name

    vindex: Annotated[Text | None, key(f"`reference`, or one of {', '.join([*BUCKET_PARAMS, *VINDEX_PARAMS])}")] = None
    column: Annotated[Text | None, key("the sharding column")] = None
    columns: Annotated[Names | None, key("the sharding columns, for a vindex that takes several")] = None
    params: Annotated[
        dict[str, Annotated[Text, BeforeValidator(_comma_separated)]], key("the vindex's parameters")
    ] = {}
    parent: Annotated[
        Text | None, key("in place of `vindex`: the table with whose rows this table's [are placed](#parents)")
    ] = None
    join: Annotated[
        dict[str, Text], key("each of the table's columns with the parent's; without it, those of the foreign key")
    ] = {}
    null_shard: Annotated[Text | None, key("the shard for rows whose sharding value is NULL, and for orphans")] = None


class VSchemaSection(Section):
    """The files of a Vitess VSchema."""

    shorthand = "file"

    file: Annotated[Text, key("the VSchema's path")]
    region_map: Annotated[Text | None, key("replaces the path that its `region_json` vindexes name")] = None


class KeyspaceSection(Section):
    """One entry of `keyspaces`."""

    url: Annotated[ShardSection | None, key("one database: a single shard named `-`")] = None
    shards: Annotated[dict[str, NamedShardSection] | None, key("in place of `url`: the shards, by name")] = None
    lake: Annotated[
        Text | None, key("in place of `url`: a folder or `s3://bucket/prefix` for [Delta tables](../guides/lake.md)")
    ] = None
    sharding: Annotated[dict[str, RuleSection] | None, key("[sharding rules](#sharding-rules) by table pattern")] = None
    vschema: Annotated[VSchemaSection | None, key("in place of `sharding`: a [Vitess VSchema file](#vschema)")] = None


class TablesSection(Section):
    """A workflow's choice of tables."""

    shorthand = "include"

    include: Annotated[Names, key("table patterns, as a list or a comma-separated string")] = [
        pattern.text for pattern in Workflow.include
    ]
    ignore: Annotated[Names, key("table patterns to leave out; they win over `include`")] = []


class FilterSection(Section):
    """One condition on rows."""

    shorthand = "sql"

    sql: Annotated[Expression | None, key("the condition, for a SQL source")] = None
    mongo: Annotated[Expression | None, key("the condition in Extended JSON, for MongoDB")] = None


class SpanSection(Section):
    """One entry of `spans`. A setting that is not written is inherited, so it has no default here."""

    nullable = ("max_rows_per_second", "max_replica_lag_seconds", "max_threads_running")

    table: Annotated[Text | None, key("a table pattern; without one, every table")] = None
    keyrange: Annotated[Text | None, key("such as `80-c0`; without one, everything")] = None
    shard: Annotated[Text | None, key("in place of `keyrange`: [one shard](../guides/spans.md#by-shard), by name")] = (
        None
    )
    paused: Annotated[bool | None, key("`true` holds the streams that the span touches")] = None
    max_rows_per_second: Annotated[Positive | None, key("the rate of rows inside the span; above 0, or `null`")] = None
    chunk_bytes: Annotated[Size | None, key("how much is read at a time; a size above 0", gt=0)] = None
    priority: Annotated[int | None, key("a whole number; higher tables copy first", ge=-MAX_INT, le=MAX_INT)] = None
    max_replica_lag_seconds: Annotated[
        Positive | None, key("back off while a replica lags by more; above 0, or `null`")
    ] = None
    max_threads_running: Annotated[
        int | None, key("back off while a server is busier; a whole number above 0, or `null`", gt=0, le=MAX_INT)
    ] = None


Filters = dict[str, FilterSection | None]


class WorkflowSection(Section, WorkflowSettings):  # type: ignore[misc]  # mypy cannot see that Section is frozen
    """One entry of `workflows`: the plain settings, and the keys that `read_workflow` has to interpret."""

    # `tenants` with no value must not pass for a move of all rows.
    nullable = ("schedule", "verify_schedule", "tenants")

    source: Annotated[Text, key("the name of the keyspace that is read")]
    target: Annotated[Text, key("the name of the keyspace that is written")]
    tables: Annotated[TablesSection, key("which tables move")] = TablesSection()
    row_filters: Annotated[Filters, key("conditions by table pattern, which hold in the snapshot and ever after")] = {}
    initial_snapshot_filters: Annotated[
        Filters, key("conditions by table pattern, which hold in each copy and re-copy, and not for later changes")
    ] = {}
    exclude_columns: Annotated[dict[str, Names | None], key("columns that are never read, by table pattern")] = {}
    computed_columns: Annotated[
        dict[str, dict[str, Expression] | None],
        key(
            "[SQL expressions](../guides/shaping.md#mask-or-add-a-column) by table pattern and column,"
            " which the source evaluates"
        ),
    ] = {}
    rename: Annotated[
        dict[str, Text | None],
        key(
            "[the name on the target](../guides/shaping.md#rename-a-table) by table pattern;"
            " tables with one name are merged"
        ),
    ] = {}
    tenants: Annotated[
        list[Text] | None,
        key("[move only the rows](../guides/rebalancing.md#move-a-tenant) with these sharding values"),
    ] = None
    route_hook: Annotated[
        list[Text] | None,
        key("[a program and its arguments](../guides/routing.md#route_hook), run after each switch and reverse"),
    ] = None
    spans: Annotated[list[SpanSection], key("[settings by table and keyrange](#spans)")] = []


class DagsterSection(Section):
    """The Dagster webserver."""

    shorthand = "url"
    nullable = ("url",)

    url: Annotated[Text | None, key("the webserver's address; `null` if there is none")] = "http://127.0.0.1:3000"
    location: Annotated[Text | None, key("the code location's name on that webserver")] = None
    headers: Annotated[dict[str, Text], key("HTTP headers for the sensor's calls, such as a token")] = {}


class ConfigSection(Section):
    """The whole file."""

    state: Annotated[
        Text, key("the control store; `postgresql://user:password@host/database` for several machines")
    ] = "sqlite:///.shardferry/state.db"
    dagster: Annotated[DagsterSection, key("the webserver that the sensor calls")] = DagsterSection()
    keyspaces: Annotated[dict[str, KeyspaceSection], key("logical databases, by name")]
    workflows: Annotated[dict[str, WorkflowSection], key("moves from one keyspace to another, by name")] = {}
