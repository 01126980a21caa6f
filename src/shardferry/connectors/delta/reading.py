"""Read a lake table whole, for `read_table` and `shardferry export`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError

from shardferry.connectors.delta.files import SHARD
from shardferry.connectors.delta.log import DeltaLog, table_log
from shardferry.errors import ConfigError, ServerError
from shardferry.model.workflow import Workflow
from shardferry.suggestions import did_you_mean

_ROW_GROUP_BYTES = 32 << 20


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
    with table_log(workflow, table) as log:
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
    """Turn a failed scan into our error. A condition can fail on a row, long after it was parsed."""
    try:
        yield
    except (DeltaError, pa.ArrowException) as error:
        if where:
            raise ConfigError(f"{log.folder.uri} cannot be read with this condition: {error}") from error
        raise ServerError(f"{log.folder.uri} cannot be read: {error}") from error
