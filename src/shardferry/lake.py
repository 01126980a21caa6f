"""Read a workflow's lake tables. They are plain Delta tables: this module only finds them from the config."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from shardferry.config import Config, load_config
from shardferry.connectors.registry import target_side
from shardferry.errors import ConfigError
from shardferry.model.workflow import Workflow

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
    include_deleted: bool = False,
) -> Any:
    """The table's current rows, in no set order, as a `pyarrow.Table` or a `pandas.DataFrame`.

    `table` is its name in the lake, or on the source; a member of a merged table gives only its own rows. `where` is a
    SQL condition, in DataFusion's dialect. `shards` are names of source shards. `include_deleted` adds the rows that
    `lake_keep_deleted` has kept.
    """
    if format not in ("arrow", "pandas"):
        raise ConfigError(f"there is no format {format!r}", remedy="Use arrow or pandas.")
    loaded = config if isinstance(config, Config) else load_config(config)
    rows = _scan(loaded.workflow(workflow), table, columns, where, shards, include_deleted).read_all()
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
    include_deleted: bool = False,
) -> int:
    """Write one plain Parquet file, whole or not at all, in bounded memory. Returns its number of rows."""
    batches = _scan(workflow, table, columns, where, shards, include_deleted)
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


def _scan(
    workflow: Workflow,
    table: str,
    columns: Sequence[str] | None,
    where: str | None,
    shards: Collection[str] | None,
    include_deleted: bool,
) -> pa.RecordBatchReader:
    if (scan := target_side(workflow.target.kind).scan) is None:
        raise ConfigError(f"its target, {workflow.target.name}, is not a lake", workflow=workflow.name)
    return scan(workflow, table, columns, where, shards, include_deleted)
