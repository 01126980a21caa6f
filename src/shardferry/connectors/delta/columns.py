"""The kinds of column in a lake table: the source's own, the computed ones, and those that shardferry adds.

A field's metadata tells its kind, and its name does not: a masked column has the raw one's name, and a source may have
a `_deleted_at` of its own.
"""

import json

import pyarrow as pa

from shardferry.model.schema import DELETED_AT, SOURCE_SHARD, SOURCE_TABLE, SYNCED_AT
from shardferry.model.workflow import Workflow

_COMPUTED, _ADDED = b"shardferry.computed", b"shardferry.added"
TIME_TYPE = pa.timestamp("us", "UTC")
# The second partition column, of a merged table.
MEMBER_FIELD = pa.field(SOURCE_TABLE, pa.string(), metadata={_ADDED: "true"})


def source_field(name: str, kind: pa.DataType, digest: str | None) -> pa.Field:
    """`digest` is that of a computed column's expression."""
    return pa.field(name, kind, metadata={_COMPUTED: digest} if digest else None)


def time_fields(workflow: Workflow) -> list[pa.Field]:
    wanted = {DELETED_AT: workflow.lake_keep_deleted, SYNCED_AT: workflow.lake_synced_at}
    return [pa.field(name, TIME_TYPE, metadata={_ADDED: "true"}) for name, is_wanted in wanted.items() if is_wanted]


def digest_of(field: pa.Field) -> str:
    """Empty unless the column is computed."""
    return str((field.metadata or {}).get(_COMPUTED, b"").decode())


def is_added(field: pa.Field) -> bool:
    return field.name == SOURCE_SHARD or _ADDED in (field.metadata or {})


def has_added(schema: pa.Schema, name: str) -> bool:
    return name in schema.names and is_added(schema.field(name))


def content_of(field: pa.Field) -> str:
    """Empty for a source's own column. Two columns of one name hold the same values only if this is equal too."""
    return "added" if is_added(field) else digest_of(field)


def source_digests(schema: pa.Schema) -> dict[str, str]:
    """The columns whose values come from the source, each with its `digest_of`."""
    return {field.name: digest_of(field) for field in schema if not is_added(field)}


def data_schema(schema: pa.Schema) -> pa.Schema:
    """A table's schema as its files have it: the source's columns, then our times, and no partition column."""
    times = [schema.field(name) for name in (DELETED_AT, SYNCED_AT) if has_added(schema, name)]
    own = [source_field(field.name, field.type, digest_of(field)) for field in schema if not is_added(field)]
    return pa.schema([*own, *times])


def signature(schema: pa.Schema) -> str:
    """A table's or a file's data columns, as text. A writer commits only while the table's is the same as its own."""
    described = ([field.name, str(field.type), content_of(field)] for field in data_schema(schema))
    return json.dumps([[*filter(None, parts)] for parts in described])
