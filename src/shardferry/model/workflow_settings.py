"""The keys of a workflow that the config gives as plain values, and the types of such values."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, GetPydanticSchema, StringConstraints

MAX_INT = 2**63 - 1
EVERY_MINUTE = "* * * * *"
# A continuous stream's next run is launched once the last has this long left: a tick's interval, and a minute to start.
HANDOVER_SECONDS = 120

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
# A number of bytes, which may be written as 4MB or 4MiB.
Size = Annotated[int, GetPydanticSchema(lambda _, schema: schema(ByteSize)), Field(le=MAX_INT), AfterValidator(int)]
Positive = Annotated[float, Field(gt=0, le=MAX_INT), AfterValidator(lambda n: int(n) if n.is_integer() else n)]
_AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def key(description: str, *, default_note: str | None = None, **bounds: Any) -> Any:
    """Describe a config key, in Markdown, for the JSON Schema and docs/reference/config.md.

    `default_note` is for a default that depends on other keys. `{}` in it stands for the field's own default.
    """
    return Field(description=description, json_schema_extra={"default_note": default_note}, **bounds)


@dataclass(frozen=True, kw_only=True)
class WorkflowSettings:
    """A workflow's plain settings. Both `Workflow` and the config's pydantic model inherit these fields."""

    mode: Annotated[
        Literal["stream", "snapshot"], _AnyCase, key("`stream` copies and then follows changes; `snapshot` only copies")
    ] = "stream"
    schedule: Annotated[
        Text | None,
        key(
            "when Dagster catches up, or refreshes a snapshot: five cron fields, or `@hourly`, `@daily`, `@weekly`, "
            "`@monthly`, `@yearly`; `null` is never",
            default_note="a [continuous stream](../guides/dagster.md#the-continuous-stream) in stream mode, else none",
        ),
    ] = EVERY_MINUTE
    stream_run_seconds: Annotated[
        int, key("how long each Dagster run of the continuous stream lasts", ge=1, le=31_536_000)
    ] = 3600
    verify_schedule: Annotated[
        Text | None, key("when Dagster [verifies](../guides/verify.md) the workflow, written as `schedule` is")
    ] = None
    max_lag_seconds: Annotated[
        Positive | None, key("the lag beyond which the stream's [Dagster check](../guides/dagster.md#checks) fails")
    ] = None
    on_ddl: Annotated[
        Literal["follow", "stop"], _AnyCase, key("`follow` or `stop` when a source table's definition changes")
    ] = "follow"
    on_gap: Annotated[
        Literal["stop", "recopy"],
        _AnyCase,
        key(
            "`stop` or `recopy` when the source no longer has changes that are needed",
            default_note="{}; `recopy` for PostgreSQL",
        ),
    ] = "stop"
    publication: Annotated[
        Text | None, key("the [PostgreSQL](sources.md) publication to follow", default_note="`shardferry_<workflow>`")
    ] = None
    max_keyless_bytes: Annotated[Size, key("the largest table without a usable key that is copied whole", ge=0)] = 2**26
    parallelism: Annotated[
        int,
        key(
            "source shards, large tables, or chunk loads of one table, worked on at once in one process; "
            "[half as many into a lake](../performance.md#parallelism)",
            ge=1,
            le=1024,
        ),
    ] = 4
    max_connections: Annotated[
        int,
        key(
            "[connections](../performance.md#connections) to shards that one process keeps open for the workflow",
            ge=1,
            le=100_000,
        ),
    ] = 256
    lease_seconds: Annotated[int, key("how long a silent worker keeps its tables", ge=1, le=86_400)] = 30
    retry_seconds: Annotated[float, key("how long transient errors are retried", ge=0)] = 300
    lake_retention_hours: Annotated[
        int, key("how long a [lake](../guides/lake.md) keeps files that have been replaced", ge=0, le=1_000_000)
    ] = 168
    lake_deletion_vectors: Annotated[
        bool,
        key(
            "mark a lake's changed rows in [deletion vectors](../guides/lake.md#deletion-vectors),"
            " sparing most rewrites"
        ),
    ] = False
    lake_keep_deleted: Annotated[
        bool,
        key("a lake [keeps each deleted row](../guides/shaping.md#keep-deleted-rows), with the time in `_deleted_at`"),
    ] = False
    lake_synced_at: Annotated[
        bool,
        key("a lake's rows have [the time at which they were written](../guides/shaping.md#when-a-row-was-written)"),
    ] = False
