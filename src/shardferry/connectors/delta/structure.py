"""Create a lake table, or change its columns to the source's by converting the files that it already has."""

from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.delta.codec import KEPT_PREFIX, RowCodec, data_schema
from shardferry.connectors.delta.files import SHARD, DataFile
from shardferry.connectors.delta.log import MAX_RACES, DeltaLog
from shardferry.connectors.delta.owner import Owner
from shardferry.connectors.target import Destination
from shardferry.errors import TableError, TransientError
from shardferry.model.schema import Alteration

# Column metadata: how a column that DDL added or renamed got its values. Each source shard compares it with its own
# DDL, to learn whether the values are right for its rows too.
_ORIGIN = b"shardferry.origin"


def prepare(log: DeltaLog, destination: Destination, alteration: Alteration) -> bool:
    """Create the table, or give it these columns. Returns whether the alteration has left its values right."""
    codec = RowCodec(destination)
    owner = Owner(log.workflow.name, destination.placement, list(destination.sources), list(codec.table.key))
    if not log.open():
        if any(not path.startswith("_delta_log/") for path in log.folder.listing()) and not log.open():
            raise _not_ours(log)
        log.create(codec.schema.append(owner.partition_field(codec.schema.names)))
    log.require_no_namesake()
    log.require_no_foreign_vectors()
    fills = {c.name: codec.conversion.first_value(codec.table, c) for c in codec.columns if c.name in alteration.added}
    origins = {name: "unknown" if fill is None else f"filled with {fill.as_py()!r}" for name, fill in fills.items()}
    origins |= {new: f"renamed from {old}" for old, new in alteration.renamed.items() if new in codec.schema.names}
    converted: dict[tuple[DataFile, str], DataFile] = {}
    for _ in range(MAX_RACES):
        _check_owner(log, owner)
        if _change_schema(log, codec, owner, alteration, fills, origins, converted):
            log.put_mark()
            schema = log.schema
            is_alike = all(_origin(schema.field(name)) == origin for name, origin in origins.items())
            return is_alike and "unknown" not in origins.values()
    raise TransientError(f"{log.folder.uri} has too many other writers to change its schema")


def _check_owner(log: DeltaLog, wanted: Owner) -> None:
    found = log.owner
    if found is not None and replace(found, key=wanted.key) == wanted:
        return
    if log.snapshot.metadata.partition_columns != [SHARD] or (found is None and log.files()):
        raise _not_ours(log)
    if found is not None and found.workflow != wanted.workflow:
        remedy = "Let one of the two ignore the table."
        raise TableError(f"workflow {found.workflow} writes {log.folder.uri}", remedy=remedy)
    if found is not None and log.files():
        raise TableError(
            f"its rows in the lake came {found.placement}, and would now come {wanted.placement}",
            remedy=f"Restore the config, or delete {log.folder.uri} to copy it anew.",
        )


def _not_ours(log: DeltaLog) -> TableError:
    return TableError(f"{log.folder.uri} already holds data that shardferry did not put there", remedy="Move it away.")


def _origin(field: pa.Field) -> str:
    return str((field.metadata or {}).get(_ORIGIN, b"").decode())


def _change_schema(
    log: DeltaLog,
    codec: RowCodec,
    owner: Owner,
    alteration: Alteration,
    fills: dict[str, pa.Scalar | None],
    origins: dict[str, str],
    converted: dict[tuple[DataFile, str], DataFile],
) -> bool:
    """Commit the new schema. Returns False if another commit came first; `converted` then serves the next attempt.

    `fills` has the value that each added column takes in the existing rows, and `origins` the columns' `_ORIGIN`.
    """
    current, have = log.schema, data_schema(log.schema)
    if have == codec.schema and log.owner == owner:
        return True
    sources = {name: name for name in codec.schema.names if name in have.names}
    sources |= {new: old for old, new in alteration.renamed.items() if old in have.names and new not in have.names}
    fields = []
    for field in codec.schema:
        is_kept = field.name in have.names
        is_known = field.name in sources or field.name in fills
        origin = _origin(current.field(field.name)) if is_kept else origins[field.name] if is_known else "unknown"
        fields.append(field.with_metadata({_ORIGIN: origin}) if origin else field)
    if log.owner is not None:
        owner = replace(owner, format=log.owner.format)
    schema = pa.schema([*fields, owner.partition_field(codec.schema.names)])
    if not log.allow(schema):
        return False
    appended = fields[len(have) :]
    is_null = all((fill := fills.get(field.name)) is None or not fill.is_valid for field in appended)
    if log.owner == owner and pa.schema(list(codec.schema)[: len(have)]) == have and is_null:
        return log.append_columns(appended)
    files = []
    for file in log.files():
        if (key := (file, str(have))) not in converted:
            rows = _convert(log.folder.read(file), codec.schema, sources, fills, may_lose=not alteration.keeps_values)
            converted[key] = log.folder.write(file.shard, rows, codec.table.key)
        files.append(converted[key])
    log.folder.require(files)
    return log.replace(schema, files)


def _convert(
    rows: pa.Table, schema: pa.Schema, sources: dict[str, str], fills: dict[str, pa.Scalar | None], *, may_lose: bool
) -> pa.Table:
    columns, kept = {}, {}
    for field in schema:
        source = sources.get(field.name)
        fill = fills.get(field.name) if source is None else None
        columns[field.name] = pa.repeat(pa.scalar(None, field.type) if fill is None else fill, rows.num_rows)
        if source in rows.column_names:
            try:
                columns[field.name] = _cast(rows[source], field.type)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                # The column is NULL until the re-copy that follows has finished.
                if not may_lose:
                    raise
        if f"{KEPT_PREFIX}{source}" in rows.column_names:
            kept[KEPT_PREFIX + field.name] = rows[f"{KEPT_PREFIX}{source}"]
    return pa.table(columns | kept)


def _cast(values: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_decimal(values.type) and wanted == pa.string():
        # Arrow would spell a small one as 1E-10.
        return pa.chunked_array([[None if v is None else format(v, "f") for v in values.to_pylist()]], wanted)
    return values.cast(wanted)
