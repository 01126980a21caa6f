"""Whether a MySQL shard is fit to be a target."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from shardferry.connectors.mysql.generated_keys import GENERATE_KEYS, GENERATED_KEY, stop_generating_keys
from shardferry.connectors.mysql.preflight import TO_STREAM, TO_WRITE, Server, run_checks
from shardferry.connectors.mysql.target.preflight_tables import taken_tables
from shardferry.connectors.mysql.write_refusals import target_refusals
from shardferry.model.findings import Finding, PreflightResult
from shardferry.model.replica_lag import limits_lag
from shardferry.model.workflow import Shard, Workflow

_IN_USE = "Tenants move into tables that exist. Create the database and its tables, or see docs/guides/rebalancing.md."


def preflight_target(workflow: Workflow, shard: Shard, tables: Collection[str]) -> PreflightResult:
    existing_tables: list[str] = []

    def checks(server: Server) -> Iterator[Finding]:
        yield from map(Finding.of, target_refusals(server.connection))
        yield from server.require_privileges(TO_WRITE, (), "error", "which a copy needs")
        if any(server.settings.values[name] != "OFF" for name in ("read_only", "innodb_read_only")):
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
            yield from server.cutover((), TO_STREAM, is_fenced_at_once=workflow.is_shared(shard))
            why = "so `switch` will need --no-reverse"
            yield from server.binlog("warning", why)
            yield from server.replicated_changes("warning", why, is_replica=False)
        if workflow.is_shared(shard):
            yield from () if server.has_database() else [Finding("error", f"{server.endpoint} does not exist", _IN_USE)]
        elif server.has_database() and not server.grants.lacks_here(["SELECT"]):
            yield from taken_tables(server, workflow, tables, existing_tables)

    found = run_checks(shard.writer, checks)
    if shard.replica and limits_lag(workflow):
        found = replace(found, findings=(*found.findings, *run_checks(shard.replica, Server.replica_lag).findings))
    return replace(found, existing_tables=tuple(existing_tables))
