"""Whether a MySQL target can take each of the tables."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from shardferry.connectors.members import former_members
from shardferry.connectors.mysql import catalog, table_names
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.preflight import Server, run_checks
from shardferry.connectors.mysql.target.doc_ids import DOC_ID, fulltext_indexes
from shardferry.connectors.mysql.target.merges import condition_for, former_origins
from shardferry.connectors.mysql.target.naming import members_of, on_target
from shardferry.connectors.mysql.target.preflight_constraints import PlannedTable, constraint_findings
from shardferry.connectors.mysql.target.records import TABLES, Record, read_records
from shardferry.connectors.mysql.target.shape import Shape, shape_of
from shardferry.connectors.mysql.target.structure import remedy_for_unfit, same_table, unfit
from shardferry.connectors.mysql.target.trial import Trial
from shardferry.connectors.target import Destination
from shardferry.model.findings import Finding
from shardferry.model.schema import Table
from shardferry.model.workflow import Shard, Workflow

_NAMES_SHOWN = 5


def preflight_tables(
    workflow: Workflow, shard: Shard, destinations: Sequence[Destination], to_adopt: Collection[str]
) -> list[Finding]:
    """`to_adopt` names the empty tables that the user has made on the target."""
    # A merged table is checked once, as its first member.
    first = {shard.renames.target_of(each.table.name).name: each for each in reversed(destinations)}
    here = [on_target(each, shard.renames) for each in reversed(first.values())]
    found = run_checks(shard.writer, lambda server: _check_tables(server, workflow.name, here, to_adopt)).findings
    return [replace(each, table=first[each.table].table.name) if each.table in first else each for each in found]


def taken_tables(
    server: Server, workflow: Workflow, tables: Collection[str], existing_tables: list[str]
) -> Iterator[Finding]:
    """Report the tables that hold someone else's rows, and add the user's empty ones to `existing_tables`."""
    connection = server.connection
    connection.execute(f"USE {quote(server.endpoint.database)}")
    records = table_names.ByTableName(_records(connection), table_names.fold_of(connection))
    sources = {workflow.rename.target_of(table).name: table for table in sorted(tables, reverse=True)}
    for name in sorted(table_names.existing(connection, sources)):
        owner = records[name].workflow if name in records else None
        if owner != workflow.name and connection.query(f"SELECT 1 FROM {quote(name)} LIMIT 1"):
            whose = f"of workflow {owner}" if owner else "that shardferry did not put there"
            remedy = (
                "Rename it on the target, give ours another name with `rename`, or add it to tables.ignore. To move"
                " some rows into it, list `tenants`."
            )
            its = "table" if name == sources[name] else f"table {name}"
            yield Finding("error", f"the target's {its} already holds rows {whose}", remedy, table=sources[name])
        elif owner is None:
            existing_tables.append(name)


def _check_tables(
    server: Server, workflow: str, destinations: Sequence[Destination], to_adopt: Collection[str]
) -> Iterator[Finding]:
    connection, names = server.connection, [destination.table.name for destination in destinations]
    trial, records = Trial(connection), dict[str, Record]()
    if trial.has_database and not server.grants.lacks_here(["SELECT"]):
        connection.execute(f"USE {quote(connection.database)}")
        records = _records(connection)
    yield from _namesakes(connection, names, records)
    planned, untried = {}, {}
    for name, destination in zip(names, destinations):
        shape, record = shape_of(destination, mariadb=connection.is_mariadb), records.get(name)
        is_users = name in to_adopt or (record is not None and record.user_made)
        existing = _user_made(connection, name) if is_users else None
        planned[name] = PlannedTable(destination, shape, existing)
        found = [*_late_doc_ids(destination, shape)]
        if name in to_adopt:
            found += _adoption(connection, trial, planned[name])
        elif not (is_users or (record and _is_built(record, shape))):
            found += trial.findings(destination, shape)
            untried[name] = trial.untried(shape) if all(each.level != "error" for each in found) else set()
        yield from (replace(finding, table=name) for finding in found)
        if record and destination.members and (origins := former_origins(connection, workflow, destination)):
            yield former_members(name, members_of(origins), condition_for(connection, origins))
    yield from constraint_findings(server, planned)
    yield from _untried(server, trial, {name: features for name, features in untried.items() if features})


def _records(connection: Connection) -> dict[str, Record]:
    """Those whose tables exist."""
    records = read_records(connection) if table_names.existing(connection, [TABLES]) else {}
    return {name: records[name] for name in table_names.existing(connection, records)}


def _user_made(connection: Connection, name: str) -> Table | None:
    """None for a view, whose definition the account may not be allowed to see."""
    sql = "SELECT TABLE_TYPE FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = %s"
    return None if connection.value(sql, name) == "VIEW" else catalog.describe(connection, connection.database, name)


def _is_built(record: Record, shape: Shape) -> bool:
    """Whether the target's table has all of the shape, so that the server has nothing left to refuse."""
    parts = {label: part.text for label, part in shape.parts.items()}
    followed = record.parts, record.options, record.partitioning
    return not record.deferred and followed == (parts, shape.options, shape.partitioning)


def _namesakes(connection: Connection, names: Sequence[str], recorded: Collection[str]) -> Iterator[Finding]:
    fold, spellings = table_names.fold_of(connection), defaultdict(list)
    for name in dict.fromkeys([*recorded, *names]):
        spellings[fold(name)].append(name)
    for name in names:
        if (first := spellings[fold(name)][0]) != name:
            yield Finding.of(same_table(name, first))


def _adoption(connection: Connection, trial: Trial, table: PlannedTable) -> Iterator[Finding]:
    if table.user_made is None:
        yield Finding("error", "the target has a view of this name", "Rename the view, or ignore the table.")
    elif problem := unfit(connection, table.destination, table.user_made, table.shape.parts):
        remedy = remedy_for_unfit(trial, table.destination, table.shape)
        yield Finding("error", f"the table that is on the target {problem}", remedy)


def _late_doc_ids(destination: Destination, shape: Shape) -> Iterator[Finding]:
    if any(part.name == DOC_ID for part in shape.columns) and fulltext_indexes(shape.indexes):
        cause = (
            f"it declares {DOC_ID}, which InnoDB takes only in rising order. An id that arrives late, as is usual"
            " between shards, costs a rebuild of the target's FULLTEXT indexes, and stops reverse replication"
        )
        yield Finding("warning", cause, f"If the application does not use {DOC_ID}, rename the column on the source.")


def _untried(server: Server, trial: Trial, tables: Mapping[str, set[str]]) -> Iterator[Finding]:
    if not tables:
        return
    features, names = sorted(set().union(*tables.values())), [*tables]
    listed = ", ".join(names[:_NAMES_SHOWN]) + (f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN))
    cause = f"the {' and '.join(features)} of {listed} could not be tried on {server.endpoint}"
    if trial.has_database:
        yield Finding("warning", cause, "`run` will show whether the server takes them.")
    else:
        remedy = "To have them tried, create it with the source's character set and collation, and check again."
        yield Finding("warning", f"{cause}, since the database does not exist yet", remedy)
