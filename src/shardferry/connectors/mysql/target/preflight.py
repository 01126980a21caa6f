"""Whether a MySQL shard is fit to be a target."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from shardferry.connectors.mysql import catalog
from shardferry.connectors.mysql.generated_keys import GENERATE_KEYS, GENERATED_KEY, stop_generating_keys
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.preflight import TO_STREAM, TO_WRITE, Server, run_checks
from shardferry.connectors.mysql.target.records import TABLES, read_records
from shardferry.connectors.mysql.target.shape import shape_of
from shardferry.connectors.mysql.target.structure import unfit
from shardferry.connectors.target import Destination
from shardferry.model.findings import Finding, PreflightResult
from shardferry.model.workflow import Shard, Workflow


def preflight_target(workflow: Workflow, shard: Shard, tables: Collection[str]) -> PreflightResult:
    existing_tables: list[str] = []

    def checks(server: Server) -> Iterator[Finding]:
        yield from server.require_privileges(TO_WRITE, (), "error", "which a copy needs")
        if server.settings.values["read_only"] != "OFF":
            remedy = "Name the shard's primary in its URL, or turn read_only off."
            yield Finding("error", f"{server.endpoint} is read-only", remedy)
        yield from server.require("local_infile", "ON", "warning", "so rows go in by INSERT, which is slower")
        if not stop_generating_keys(server.connection):
            cause = (
                f"{server.endpoint} has {GENERATE_KEYS}=ON, so a table without a primary key gains {GENERATED_KEY},"
                " or cannot be created if it is partitioned or has an AUTO_INCREMENT column"
            )
            yield Finding("warning", cause, f"Run: {server.grants.statement(['SESSION_VARIABLES_ADMIN'], here=False)}")
        if workflow.mode == "stream":
            yield from server.cutover((), TO_STREAM)
            why = "so `switch` will need --no-reverse"
            yield from server.binlog("warning", why)
            yield from server.replicated_changes("warning", why, is_replica=False)
        if server.has_database() and not server.grants.lacks_here(["SELECT"]):
            yield from _taken(server, workflow.name, tables, existing_tables)

    found = run_checks(shard.writer, checks)
    return replace(found, existing_tables=tuple(existing_tables))


def preflight_existing_tables(shard: Shard, destinations: Sequence[Destination]) -> list[Finding]:

    def checks(server: Server) -> Iterator[Finding]:
        connection, database = server.connection, server.endpoint.database
        connection.execute(f"USE {quote(database)}")
        for destination in destinations:
            name = destination.table.name
            existing = catalog.describe(connection, database, name)
            parts = shape_of(destination, mariadb=connection.is_mariadb).parts
            if existing and (problem := unfit(connection, destination, existing, parts)):
                remedy = "Alter it to match the source, or drop it there to have it created."
                yield Finding("error", f"the table that is on the target {problem}", remedy, table=name)

    return list(run_checks(shard.writer, checks).findings)


def _taken(server: Server, workflow: str, tables: Collection[str], existing_tables: list[str]) -> Iterator[Finding]:
    """Report the tables that hold someone else's rows, and add the user's empty ones to `existing_tables`."""
    connection = server.connection
    connection.execute(f"USE {quote(server.endpoint.database)}")
    present = set(connection.column("SHOW TABLES"))
    records = read_records(connection) if TABLES in present else {}
    for name in sorted(present & set(tables)):
        owner = records[name].workflow if name in records else None
        if owner != workflow and connection.query(f"SELECT 1 FROM {quote(name)} LIMIT 1"):
            whose = f"of workflow {owner}" if owner else "that shardferry did not put there"
            remedy = "Rename it on the target, or add it to tables.ignore."
            yield Finding("error", f"the target's table already holds rows {whose}", remedy, table=name)
        elif owner is None:
            existing_tables.append(name)
