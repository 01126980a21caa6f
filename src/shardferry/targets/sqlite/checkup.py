"""Whether a SQLite file is fit to be a target. It makes no file."""

import os
from collections.abc import Collection, Iterator
from contextlib import closing

from shardferry.config import Shard, Workflow
from shardferry.errors import ShardferryError
from shardferry.findings import Examination, Finding
from shardferry.sql.connection import SqliteFile, identity_of
from shardferry.sql.lexer import quote
from shardferry.sql.sqlite_catalog import has_table
from shardferry.targets.sqlite import records


def examine_target(workflow: Workflow, shard: Shard, tables: Collection[str]) -> Examination:
    assert shard.primary is not None and shard.primary.path is not None
    path, findings = shard.primary.path, []
    # The journal and the locks lie beside the file.
    folder = next(parent for parent in path.parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        findings.append(Finding("error", f"{folder} is no folder that this user can write", "Correct the shard's URL."))
    elif path.exists() and not os.access(path, os.W_OK):
        findings.append(Finding("error", f"this user cannot write {path}", "Correct the file's permissions."))
    try:
        records.require_library()
        if path.exists():
            with closing(records.open_file(shard.primary, create=False)) as file:
                findings += _taken(file, workflow.name, tables)
    except ShardferryError as error:
        return Examination((*findings, Finding.of(error)), is_readable=False)
    return Examination(tuple(findings), identity_of(shard.primary))


def _taken(file: SqliteFile, workflow: str, tables: Collection[str]) -> Iterator[Finding]:
    owners = {name: record.workflow for name, record in records.read_records(file).items()}
    for name in sorted(name for name in tables if has_table(file, name)):
        owner = owners.get(name)
        if owner != workflow and (owner or file.query(f"SELECT 1 FROM {quote(name)} LIMIT 1")):
            whose = f"of workflow {owner}" if owner else "that shardferry did not put there"
            remedy = "Rename it on the target, or add it to tables.ignore."
            yield Finding("error", f"the target's table already holds rows {whose}", remedy, table=name)
