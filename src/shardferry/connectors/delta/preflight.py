"""Whether a lake is fit to be a target, and which moves have marked its tables. Nothing here writes."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from deltalake.exceptions import DeltaError

from shardferry.connectors.delta.codec import RowCodec
from shardferry.connectors.delta.columns import has_added, source_digests
from shardferry.connectors.delta.location import lake_uri
from shardferry.connectors.delta.log import DeltaLog, table_log
from shardferry.connectors.delta.row_times import count_deleted
from shardferry.connectors.delta.structure import require_preparable
from shardferry.connectors.marks import Mark
from shardferry.connectors.members import former_members
from shardferry.connectors.target import Destination
from shardferry.errors import ShardferryError
from shardferry.formatting import plural
from shardferry.model.findings import Finding, PreflightResult
from shardferry.model.schema import DELETED_AT, SOURCE_TABLE
from shardferry.model.workflow import Shard, Workflow
from shardferry.state import ControlStore

_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)


def preflight_target(workflow: Workflow, shard: Shard, tables: Collection[str]) -> PreflightResult:
    lake = workflow.target.lake
    assert lake is not None
    is_local = "://" not in lake
    try:
        lake_uri(lake)  # It raises for a path that cannot hold a lake, even if there is no table yet.
        findings = (is_local and _unwritable(Path(lake))) or [
            *_table_findings(workflow, tables),
            *_left_behind(workflow, tables),
            *_settings(workflow, lake),
        ]
    except ShardferryError as error:
        return PreflightResult((Finding.of(error),), is_readable=False)
    except (OSError, DeltaError) as error:
        remedy = "Correct `lake`" + ("." if is_local else ", or the AWS_* variables.")
        return PreflightResult((Finding("error", f"{lake} cannot be read: {error}", remedy),), is_readable=False)
    return PreflightResult(tuple(findings), frozenset([os.path.realpath(lake) if is_local else lake]))


def preflight_tables(
    workflow: Workflow, _shard: Shard, destinations: Sequence[Destination], _existing: Collection[str]
) -> list[Finding]:
    """A merged table is checked once, as its last member."""
    findings: list[Finding] = []
    by_name = {workflow.rename.target_of(each.table.name).name: each for each in destinations}
    for name, destination in by_name.items():
        try:
            with table_log(workflow, name) as log:
                require_preparable(log, destination)
                findings += _lost_deleted_values(workflow, log, destination)
                if former := sorted({file.member for file in log.files() if file.member} - {*destination.members}):
                    names = ", ".join("'" + each.replace("'", "''") + "'" for each in former)
                    findings.append(former_members(name, former, f"{SOURCE_TABLE} IN ({names}), with a Delta writer"))
        except ShardferryError as error:
            findings.append(replace(Finding.of(error), table=destination.table.name))
    return findings


def _lost_deleted_values(workflow: Workflow, log: DeltaLog, destination: Destination) -> Iterator[Finding]:
    """A new copy brings only the rows that the source still has, so it cannot fill a column in soft-deleted ones."""
    if not (log.exists and has_added(log.schema, DELETED_AT)):
        return
    wanted = source_digests(RowCodec(workflow, destination).schema)
    changed = [name for name, digest in source_digests(log.schema).items() if wanted.get(name) != digest]
    if changed and (kept := count_deleted(log.folder, log.files())):
        yield Finding(
            "warning",
            f"the next run erases {', '.join(changed)} in {plural(kept, 'soft-deleted row')}, since the column is"
            " removed or its expression has changed",
            "If you need those values, save them first with `shardferry export --include-deleted`.",
            table=destination.table.name,
        )


def read_marks(workflow: Workflow, shard: Shard, store: ControlStore) -> dict[str, set[Mark | None]]:
    """It looks only at the tables that the source is known to have, and does not list the lake."""
    names = {table: workflow.rename.target_of(table).name for table in store.facts(workflow.name)}
    marks = {}
    for name in {*names.values()}:
        with table_log(workflow, name) as log:
            if log.open_if_owned():
                marks[name] = log.mark
    return {table: {marks[name]} for table, name in names.items() if name in marks}


def _unwritable(lake: Path) -> list[Finding]:
    nearest = next(path for path in (lake, *lake.parents) if os.path.lexists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return []
    cause = f"{nearest} is no folder that this user can write"
    return [Finding("error", cause, "Correct `lake`, or the folder's permissions.")]


def _table_findings(workflow: Workflow, tables: Collection[str]) -> Iterator[Finding]:
    without_vectors = 0
    for name, table in {workflow.rename.target_of(table).name: table for table in sorted(tables)}.items():
        log = DeltaLog(workflow, name)
        if log.open() and (owner := log.owner and log.owner.workflow) != workflow.name:
            whose = f"of workflow {owner}" if owner else "that shardferry did not make"
            called = "by this name" if name == table else f"named {name}"
            remedy = "Give this one another name with `rename`, add it to tables.ignore, or move that table away."
            yield Finding("error", f"the lake already has a table {whose} {called}", remedy, table=table)
        elif not log.exists or not log.has_vector_format:
            without_vectors += 1
    if workflow.lake_deletion_vectors and without_vectors:
        yield Finding(
            "warning",
            f"the next run gives {plural(without_vectors, 'lake table')} Delta's deletionVectors feature, for good."
            " deltalake's to_pyarrow_dataset, its to_pyarrow_table and to_pandas on their default engine, and earlier"
            " releases of shardferry refuse such a table",
            "Read with DuckDB, Polars, DeltaTable.scan or another reader that has the feature, or remove"
            " `lake_deletion_vectors`.",
        )


def _left_behind(workflow: Workflow, tables: Collection[str]) -> Iterator[Finding]:
    """The lake tables that were written before `rename` gave their source tables other names."""
    for table in sorted({*tables} - {workflow.rename.target_of(table).name for table in tables}):
        if (log := DeltaLog(workflow, table)).open_if_owned():
            cause = f"{log.folder.uri} is from before `rename`. It gets no more changes, and keeps all its columns"
            remedy = "Delete that folder once nothing reads it."
            if has_added(log.schema, DELETED_AT) and (kept := count_deleted(log.folder, log.files())):
                remedy = f"It has the only copy of {plural(kept, 'deleted row')}. Save those before you delete it."
            yield Finding("warning", cause, remedy, table=table)


def _settings(workflow: Workflow, lake: str) -> Iterator[Finding]:
    if not workflow.lake_deletion_vectors:
        return
    if workflow.mode == "snapshot":
        cause = "`lake_deletion_vectors` saves nothing with `mode: snapshot`, where a refresh replaces all files"
        yield Finding("warning", cause, "Remove it.")
    if "://" in lake and not any(name in os.environ for name in _CREDENTIAL_VARIABLES):
        yield Finding(
            "warning",
            "commits with deletion vectors take S3's credentials from the AWS_* variables or the machine's role, and"
            " not from an AWS profile",
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the machine has a role.",
        )
