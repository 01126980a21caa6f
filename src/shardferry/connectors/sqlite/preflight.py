"""Whether a SQLite file is fit to be a target. It makes no file."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing

from shardferry.connectors.sqlalchemy.connection import SqliteFile, identity_of
from shardferry.connectors.sqlite import records, structure, watch
from shardferry.connectors.target import Destination
from shardferry.errors import ShardferryError
from shardferry.model.findings import Finding, PreflightResult
from shardferry.model.workflow import Shard, Workflow


def preflight_target(workflow: Workflow, shard: Shard, tables: Collection[str]) -> PreflightResult:
    assert shard.writer.path is not None
    path, findings = shard.writer.path, []
    # The folder must be writable too, for SQLite's rollback journal and for our locks.
    folder = next(parent for parent in path.parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        findings.append(Finding("error", f"{folder} is no folder that this user can write", "Correct the shard's URL."))
    elif path.exists() and not os.access(path, os.W_OK):
        findings.append(Finding("error", f"this user cannot write {path}", "Correct the file's permissions."))
    try:
        records.require_library()
        if path.exists():
            with closing(records.open_file(shard.writer, create=False)) as file:
                findings += _taken(file, workflow.name, tables)
    except ShardferryError as error:
        return PreflightResult((*findings, Finding.of(error)), is_readable=False)
    return PreflightResult(tuple(findings), identity_of(shard.writer))


def preflight_tables(
    _workflow: Workflow, shard: Shard, destinations: Sequence[Destination], _existing: Collection[str]
) -> list[Finding]:
    """Try the definition of each table that the file does not have yet."""
    if shard.writer.path and shard.writer.path.is_file():
        with closing(records.open_file(shard.writer, create=False)) as file:
            destinations = [destination for destination in destinations if not file.has_table(destination.table.name)]
    return [Finding.of(error) for error in map(structure.refusal, destinations) if error]


def _taken(file: SqliteFile, workflow: str, tables: Collection[str]) -> Iterator[Finding]:
    owners = {name: record.workflow for name, record in records.read_records(file).items()}
    states = watch.states(file)
    for name in sorted(name for name in tables if file.has_table(name)):
        owner = None if states.get(name) == "remade" else owners.get(name)
        if owner == workflow and states.get(name) == "written" and file.has_rows(name):
            remedy = "Add it to tables.ignore to keep those writes, or drop it on the target to copy it anew."
            yield Finding("error", "something other than shardferry has written the target's table", remedy, table=name)
        if owner != workflow and (owner or file.has_rows(name)):
            whose = f"of workflow {owner}" if owner else "that shardferry did not put there"
            remedy = "Rename it on the target, or add it to tables.ignore."
            yield Finding("error", f"the target's table already holds rows {whose}", remedy, table=name)
