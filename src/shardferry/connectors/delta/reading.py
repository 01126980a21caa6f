"""Read a lake table whole, for `read_table` and `shardferry export`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from deltalake.exceptions import DeltaError

from shardferry.connectors.delta.columns import has_added, source_digests
from shardferry.connectors.delta.log import DeltaLog, table_log
from shardferry.errors import ConfigError, ServerError
from shardferry.model.renames import TargetTable
from shardferry.model.schema import ADDED_COLUMNS, DELETED_AT, SOURCE_SHARD, SOURCE_TABLE
from shardferry.model.workflow import Workflow
from shardferry.suggestions import did_you_mean


def scan_table(
    workflow: Workflow,
    table: str,
    columns: Sequence[str] | None,
    where: str | None,
    shards: Collection[str] | None,
    include_deleted: bool,
) -> pa.RecordBatchReader:
    """`table` is a name in the lake, or else a source table's. A member of a merged table gives only its own rows."""
    is_new_name = any(new and new.name == table for _, new in workflow.rename.patterns.entries)
    in_lake, member = TargetTable(table) if is_new_name else workflow.rename.target_of(table)
    with table_log(workflow, in_lake) as log:
        if not log.open():
            remedy = "Check its name, and that the workflow has run."
            raise ConfigError(f"there is no table at {log.folder.uri}", remedy=remedy, workflow=workflow.name)
    schema = log.schema
    for name in columns or ():
        if name not in schema.names:
            raise ConfigError(f"it has no column {name}", remedy=did_you_mean(name, schema.names), table=table)
    conditions = [f"({where}\n)"] if where else []
    if shards is not None:
        names = ", ".join(_literal(workflow.source.shard(name).name) for name in shards)
        conditions.append(f"{SOURCE_SHARD} IN ({names})" if names else "FALSE")
    if member is not None:
        conditions.append(f"{SOURCE_TABLE} = {_literal(member)}")
    if has_added(schema, DELETED_AT) and not include_deleted:
        conditions.append(f"{DELETED_AT} IS NULL")
    added = [name for name in ADDED_COLUMNS if has_added(schema, name)]
    wanted = list(dict.fromkeys(columns or [*source_digests(schema), *added]))
    plain = pa.schema([(name, schema.field(name).type) for name in wanted])
    with _explaining(log, where):
        reader = pa.RecordBatchReader.from_stream(log.table.scan(wanted, " AND ".join(conditions) or None))

    def batches() -> Iterator[pa.RecordBatch]:
        with _explaining(log, where):
            yield from (batch.cast(plain) for batch in reader)

    return pa.RecordBatchReader.from_batches(plain, batches())


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def _explaining(log: DeltaLog, where: str | None) -> Iterator[None]:
    """Turn a failed scan into our error. A condition can fail on a row, long after it was parsed."""
    try:
        yield
    except (DeltaError, pa.ArrowException) as error:
        if where:
            raise ConfigError(f"{log.folder.uri} cannot be read with this condition: {error}") from error
        raise ServerError(f"{log.folder.uri} cannot be read: {error}") from error
