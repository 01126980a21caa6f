"""The config's JSON Schema, for editors. It comes from the models, widened to all that the reader accepts."""

from typing import Any

from shardferry.config.models import ConfigSection
from shardferry.config.sections import Section
from shardferry.sharding import VINDEX_PARAMS

_FILTERS = "Conditions on rows, by table pattern"
_HELP = {
    "state": "The control store: sqlite:///path, or postgresql://... for several machines.",
    "dagster": "The webserver that the sensor calls.",
    "dagster.url": "Its address, or null if there is none.",
    "location": "The code location's name on that webserver.",
    "headers": "HTTP headers for those calls, such as a token.",
    "keyspaces": "Logical databases, by name.",
    "url": "One database: a single shard.",
    "shards": "A URL for each shard, named by its keyrange (-80, 80-).",
    "primary": "The server that takes writes.",
    "replica": "The server that is read.",
    "lake": "A folder, or s3://bucket/prefix, for Delta tables.",
    "sharding": "A rule by table pattern: `reference`, or a vindex and its column.",
    "vindex": f"reference, or one of {', '.join(VINDEX_PARAMS)}.",
    "column": "The sharding column.",
    "columns": "The sharding columns, for a vindex that takes several.",
    "params": "The vindex's parameters.",
    "vschema": "A Vitess VSchema file, in place of `sharding`.",
    "file": "The VSchema's path.",
    "region_map": "Replaces the path that its region_json vindexes name.",
    "workflows": "Moves from one keyspace to another, by name.",
    "source": "The keyspace that is read.",
    "target": "The keyspace that is written.",
    "mode": "`stream` copies and then follows changes; `snapshot` only copies.",
    "schedule": "Five cron fields, or @hourly and the like; null turns it off.",
    "verify_schedule": "When Dagster verifies the workflow.",
    "tables": "Which tables move. Default: all.",
    "include": "Table patterns; * and % are wildcards.",
    "ignore": "Table patterns. They win over `include`.",
    "row_filters": f"{_FILTERS}, which hold in the snapshot and ever after.",
    "initial_snapshot_filters": f"{_FILTERS}, for the first copy only.",
    "sql": "The condition, for a SQL source.",
    "mongo": "The condition in Extended JSON, for MongoDB.",
    "exclude_columns": "Columns that are never read, by table pattern.",
    "on_ddl": "What to do when a source table's definition changes.",
    "on_gap": "What to do when the source no longer has changes that are needed.",
    "spans": "Settings by table and keyrange.",
    "table": "A table pattern. Default: every table.",
    "keyrange": "Such as 80-c0. Default: everything.",
    "paused": "Hold the streams that the span touches.",
    "max_rows_per_second": "The rate of rows inside the span.",
    "chunk_bytes": "How much is read at a time, such as 4MB.",
    "priority": "Higher tables copy first.",
    "max_replica_lag_seconds": "Back off while a replica lags by more.",
    "max_threads_running": "Back off while a server is busier.",
    "max_keyless_bytes": "The largest table without a usable key that is copied whole.",
    "parallelism": "How much is worked on at once in one process.",
    "max_connections": "The most connections that one process opens for the workflow.",
    "max_lag_seconds": "The lag beyond which the stream's Dagster check fails.",
    "publication": "The PostgreSQL publication to follow.",
    "lease_seconds": "How long a silent worker keeps its tables.",
    "retry_seconds": "How long passing faults are retried.",
    "lake_retention_hours": "How long a lake keeps files that have been replaced.",
}
_VARIABLE = {"type": "string", "pattern": r"\$\{"}
# A name such as 2024 or `on` needs no quotes.
_TEXT = {"type": ["string", "number", "boolean"]}


def json_schema() -> dict[str, Any]:
    root = ConfigSection.model_json_schema()
    models = {model.__name__: model for model in Section.__subclasses__()}
    definitions = {name: _section(models[name], schema) for name, schema in root.pop("$defs").items()}
    # Other top-level keys may hold anchors, and a schema cannot see those.
    top = _section(ConfigSection, root) | {"additionalProperties": {"type": ["object", "array", "string"]}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "shardferry",
        **top,
        "definitions": definitions,
    }


def _section(model: type[Section], schema: dict[str, Any]) -> dict[str, Any]:
    prefix = model.__name__.removesuffix("Section").lower()
    required, properties = schema.get("required", []), {}
    for key, written in schema["properties"].items():
        forms = _forms(written)
        if (key not in required or key in model.nullable) and {"type": "null"} not in forms:
            forms.append({"type": "null"})
        properties[key] = {"description": _HELP.get(f"{prefix}.{key}") or _HELP.get(key, ""), "anyOf": forms}
        if isinstance(written.get("default"), str | int | float):
            properties[key]["default"] = written["default"]
    mapping = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    if model.shorthand is None:
        return mapping
    return {"anyOf": [mapping, *(form for form in properties[model.shorthand]["anyOf"] if form != {"type": "null"})]}


def _forms(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """The ways to write such a value."""
    if "anyOf" in schema:
        forms = [form for member in schema["anyOf"] for form in _forms(member)]
        return [form for index, form in enumerate(forms) if form not in forms[:index]]
    if "$ref" in schema:
        return [{"$ref": schema["$ref"].replace("$defs", "definitions")}]
    if "enum" in schema:
        return [{"enum": schema["enum"]}, _VARIABLE]
    match kind := schema["type"]:
        case "null":
            return [{"type": "null"}]
        case "string":
            return [_TEXT]
        case "array":
            items = _forms(schema["items"])
            return [{"type": "array", "items": {"anyOf": items}}, *([_TEXT] if items == [_TEXT] else [])]
        case "object":
            values = _forms(schema["additionalProperties"])
            listed = [{"type": "array", "items": _TEXT}] if values == [_TEXT] else []
            return [{"type": "object", "additionalProperties": {"anyOf": [*values, *listed]}}]
        case _:
            bounds: dict[str, Any] = {key: schema[key] for key in ("minimum", "exclusiveMinimum") if key in schema}
            return [{"type": kind, **bounds}, _VARIABLE]
