"""Whether a MongoDB database is fit to be a source."""

from collections.abc import Iterator
from contextlib import closing

from shardferry.connectors.mongodb.server import UNAUTHORIZED, Server
from shardferry.connectors.mongodb.source import NO_STREAMS, NO_STREAMS_REMEDY
from shardferry.errors import ServerError
from shardferry.model.findings import Finding, PreflightResult
from shardferry.model.workflow import Shard, Workflow

# MongoDB 5.0: the first with reads at a chosen time, and with an index for `$expr` ranges.
_OLDEST_WIRE_VERSION = 13
_SHORTEST_WINDOW_HOURS = 24


def preflight_source(workflow: Workflow, shard: Shard) -> PreflightResult:
    with closing(Server(shard.reader)) as server:
        hello = server.command("hello")
        findings = [*_privileges(server, workflow)]
        if hello["maxWireVersion"] < _OLDEST_WIRE_VERSION:
            findings.append(Finding("error", f"{server.endpoint} is older than MongoDB 5.0", "Upgrade it."))
        if any(finding.level == "error" for finding in findings):
            return PreflightResult(tuple(findings), is_readable=False)
        collections = server.collections()
        if not collections:
            cause = f"{server.endpoint} has no collections"
            findings.append(Finding("warning", cause, "Check the database's name in the shard's URL."))
        if workflow.mode == "stream" and server.now() is None:
            findings.append(Finding("error", f"{server.endpoint}: {NO_STREAMS}", NO_STREAMS_REMEDY))
        elif workflow.mode == "stream" and "setName" in hello:
            findings += _member(server)
            findings += _oplog_window(server)
    uuids = sorted(bytes(each["info"]["uuid"]).hex() for each in collections if "uuid" in each["info"])
    return PreflightResult(tuple(findings), frozenset(f"collection {uuid}" for uuid in uuids[:1]))


def _privileges(server: Server, workflow: Workflow) -> Iterator[Finding]:
    """With nobody logged in, the server either asks for no login or refuses the next command."""
    login, database = server.command("connectionStatus", showPrivileges=True)["authInfo"], server.endpoint.database
    whole = ({"db": database, "collection": ""}, {"db": "", "collection": ""}, {"anyResource": True})
    privileges = login.get("authenticatedUserPrivileges", [])
    granted = {action for each in privileges if each["resource"] in whole for action in each["actions"]}
    needed = {"listCollections", "find", *(["changeStream"] if workflow.mode == "stream" else [])}
    if login["authenticatedUsers"] and (missing := sorted(needed - granted)):
        # A snapshot can do with `find` on just the chosen collections.
        yield Finding(
            "warning" if missing == ["find"] and workflow.mode != "stream" else "error",
            f"{server.endpoint} lacks {', '.join(missing)} on the whole database",
            f'Grant the role: db.grantRolesToUser("{server.endpoint.user}", [{{role: "read", db: "{database}"}}])',
        )


def _member(server: Server) -> Iterator[Finding]:
    """Raise the error that a run would get if the server is a secondary, or one shard of a cluster."""
    server.hello_of_primary()
    if not server.refuse_shard():
        cause = f"{server.endpoint} lacks collStats, so it is unknown whether it is one shard of a sharded cluster"
        yield Finding("warning", cause, "Grant the role `read`. A shard's change stream is incomplete: name a mongos.")


def _oplog_window(server: Server) -> Iterator[Finding]:
    try:
        with server.translating():
            sizes = server.oplog.database.command("collStats", server.oplog.name)
            first, last = (next(server.oplog.find({}, ["ts"], sort=[("$natural", way)], limit=1)) for way in (1, -1))
    except ServerError as error:
        if error.code != UNAUTHORIZED:
            raise
        cause = f"{server.endpoint} may not read the oplog's size, so it is unknown how long a stream can pause"
        yield Finding("warning", cause, "See rs.printReplicationInfo(), or grant `read` on the database `local`.")
        return
    hours = (last["ts"].time - first["ts"].time) / 3600
    # An oplog that has room left has dropped nothing yet, however young its first entry is.
    if sizes["size"] > 0.9 * sizes["maxSize"] and hours < _SHORTEST_WINDOW_HOURS:
        yield Finding(
            "warning",
            f"the oplog of {server.endpoint} reaches back {hours:.1f} hours, and a longer pause needs a new copy",
            f"Run db.adminCommand({{replSetResizeOplog: 1, minRetentionHours: {_SHORTEST_WINDOW_HOURS}}}).",
        )
