"""Read a workflow's lake tables. They are plain Delta tables: this module only finds them from the config."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from shardferry.config import Config, load_config
from shardferry.connectors.delta.reading import export_table as export_table
from shardferry.connectors.delta.reading import scan_table
from shardferry.errors import ConfigError

__all__ = ["read_table"]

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
