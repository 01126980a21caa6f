"""Read a workflow's lake tables. Any Delta reader can do the same: this only knows where they are."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError

from shardferry.config import Config, Workflow, did_you_mean, load_config
from shardferry.errors import ConfigError, ServerError
from shardferry.targets.lake.delta import DeltaLog
from shardferry.targets.lake.files import SHARD, storage_errors

__all__ = ["read_table"]

_ROW_GROUP_BYTES = 32 << 20
_NULLABLE = {pa.int8(): "Int8", pa.int16(): "Int16", pa.int32(): "Int32", pa.int64(): "Int64"}


def read_table(
    workflow: str,
    table: str,
    *,
    config: Config | str | Path | None = None,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    shards: Collection[str] | None = None,
    format: Literal["arrow", "pandas"] = "arrow",
) -> Any:
    """The table's current rows, in no set order, as a `pyarrow.Table` or a `pandas.DataFrame`.

    `where` is a SQL condition, in DataFusion's dialect. `shards` are names of source shards.
    """
    if format not in ("arrow", "pandas"):
        raise ConfigError(f"there is no format {format!r}", remedy="Use arrow or pandas.")
    loaded = config if isinstance(config, Config) else load_config(config)
    rows = scan_table(loaded.workflow(workflow), table, columns, where, shards).read_all()
    if format == "arrow":
        return rows
    import pandas

    # Left to itself, pandas turns integers with NULLs into floats, and so rounds large ids.
    with_nulls = {column.type for column in rows.columns if column.null_count}
    return rows.to_pandas(
        types_mapper={t: pandas.api.types.pandas_dtype(n) for t, n in _NULLABLE.items() if t in with_nulls}.get
    )


def export_table(
    workflow: Workflow,
    table: str,
    path: Path,
    columns: Sequence[str] | None,
    where: str | None,
    shards: Collection[str] | None,
) -> int:
    """Write one plain Parquet file, whole or not at all, in bounded memory. Returns its number of rows."""
    batches = scan_table(workflow, table, columns, where, shards)
    partial, count, group = path.with_name(f".{path.name}.partial"), 0, []
    try:
        with pq.ParquetWriter(partial, batches.schema, compression="zstd") as writer:
            for batch in batches:
                count += batch.num_rows
                group.append(batch)
                if sum(each.nbytes for each in group) >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group = []
            writer.write_table(pa.Table.from_batches(group, batches.schema))
        partial.replace(path)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)
    return count


def scan_table(
    workflow: Workflow, table: str, columns: Sequence[str] | None, where: str | None, shards: Collection[str] | None
) -> pa.RecordBatchReader:
    if workflow.target.lake is None:
        raise ConfigError(f"its target, {workflow.target.name}, is not a lake", workflow=workflow.name)
    log = DeltaLog(workflow.target.lake, table)
    with storage_errors(log.folder.uri):
        if not log.open():
            remedy = "Check its name, and that the workflow has run."
            raise ConfigError(f"there is no table at {log.folder.uri}", remedy=remedy, workflow=workflow.name)
    schema = log.schema
    for name in columns or ():
        if name not in schema.names:
            raise ConfigError(f"it has no column {name}", remedy=did_you_mean(name, schema.names), table=table)
    conditions = [f"({where}\n)"] if where else []
    if shards is not None:
        names = ", ".join("'" + workflow.source.shard(name).name.replace("'", "''") + "'" for name in shards)
        conditions.append(f"{SHARD} IN ({names})" if names else "FALSE")
    wanted = list(dict.fromkeys(columns or [*(name for name in schema.names if name != SHARD), SHARD]))
    plain = pa.schema([(name, schema.field(name).type) for name in wanted])
    with _explaining(log, where):
        reader = pa.RecordBatchReader.from_stream(log.table.scan(wanted, " AND ".join(conditions) or None))

    def batches() -> Iterator[pa.RecordBatch]:
        with _explaining(log, where):
            yield from (batch.cast(plain) for batch in reader)

    return pa.RecordBatchReader.from_batches(plain, batches())


@contextmanager
def _explaining(log: DeltaLog, where: str | None) -> Iterator[None]:
    """A condition can also fail on a row, long after it was accepted."""
    try:
        yield
    except (DeltaError, pa.ArrowException) as error:
        if where:
            raise ConfigError(f"{log.folder.uri} cannot be read with this condition: {error}") from error
        raise ServerError(f"{log.folder.uri} cannot be read: {error}") from error
