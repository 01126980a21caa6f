"""Whether a MySQL shard is fit to be a target."""

from collections.abc import Collection, Iterator

from shardferry.config import Shard, Workflow
from shardferry.findings import Examination, Finding
from shardferry.mysql.checkup import TO_STREAM, TO_WRITE, Server, examine
from shardferry.mysql.lexer import quote
from shardferry.targets.mysql.records import TABLES, read_records


def examine_target(workflow: Workflow, shard: Shard, tables: Collection[str]) -> Examination:
    assert shard.primary is not None

    def checks(server: Server) -> Iterator[Finding]:
        yield from server.require_privileges(TO_WRITE, (), "error", "which a copy needs")
        if server.settings.values["read_only"] != "OFF":
            remedy = "Name the shard's primary in its URL, or turn read_only off."
            yield Finding("error", f"{server.endpoint} is read-only", remedy)
        yield from server.require("local_infile", "ON", "warning", "so rows go in by INSERT, which is slower")
        if workflow.mode == "stream":
            yield from server.cutover((), TO_STREAM)
            yield from server.binlog("warning", "so `switch` will need --no-reverse")
        if server.has_database() and not server.grants.lacks_here(["SELECT"]):
            yield from _taken(server, workflow.name, tables)

    return examine(shard.primary, checks)


def _taken(server: Server, workflow: str, tables: Collection[str]) -> Iterator[Finding]:
    connection = server.connection
    connection.execute(f"USE {quote(server.endpoint.database)}")
    present = {name for (name,) in connection.query("SHOW TABLES")}
    records = read_records(connection) if TABLES in present else {}
    for name in sorted(present & set(tables)):
        owner = records[name].workflow if name in records else None
        if owner != workflow and connection.query(f"SELECT 1 FROM {quote(name)} LIMIT 1"):
            whose = f"of workflow {owner}" if owner else "that shardferry did not put there"
            remedy = "Rename it on the target, or add it to tables.ignore."
            yield Finding("error", f"the target's table already holds rows {whose}", remedy, table=name)
