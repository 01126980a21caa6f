"""The checks that MySQL sources and targets share."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

from shardferry.connectors.mysql.catalog import has_database
from shardferry.connectors.mysql.connection import MISSING_PRIVILEGE, Connection
from shardferry.connectors.mysql.grants import Grants
from shardferry.connectors.mysql.metadata_locks import foreign_keys, remedy_to_show_locks, shows_locks
from shardferry.connectors.mysql.replication import ReplicationProbe
from shardferry.connectors.mysql.settings import BINLOG_SETTINGS, Settings
from shardferry.connectors.mysql.versions import Use
from shardferry.connectors.mysql.write_refusals import write_refusals
from shardferry.errors import ServerError, ShardferryError
from shardferry.model.findings import Finding, Level, PreflightResult
from shardferry.model.replica_lag import unreported_lag
from shardferry.model.workflow import Endpoint

TO_WRITE = ("SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "DROP", "ALTER", "INDEX", "REFERENCES", "TRIGGER")
TO_STREAM = ("REPLICATION SLAVE", "REPLICATION CLIENT")
_WRONG_LOGIN = 1045


class Server:
    """One endpoint under preflight, with its settings, its grants and the checks on them. They leave no trace."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.endpoint = connection, connection.endpoint
        self.settings = Settings.of(connection)
        self.grants = Grants(connection, self.settings)

    def has_database(self) -> bool:
        return has_database(self.connection)

    def require(self, name: str, value: str, level: Level, why: str) -> Iterator[Finding]:
        """Report a setting that has another value. One that this kind of server lacks is no fault."""
        if (found := self.settings.values.get(name, value)) != value:
            yield Finding(level, f"{self.endpoint} has {name}={found}, {why}", self.settings.remedy(name, value))

    def require_privileges(
        self, here: Iterable[str], anywhere: Iterable[str], level: Level, why: str
    ) -> Iterator[Finding]:
        for lacking, is_here in (self.grants.lacks_here(here), True), (self.grants.lacks_globally(anywhere), False):
            if lacking:
                statement = self.grants.statement(lacking, here=is_here)
                yield Finding(level, f"{self.endpoint} lacks {', '.join(lacking)}, {why}", f"Run: {statement}")

    def binlog(self, level: Level, why: str) -> Iterator[Finding]:
        for name, value in BINLOG_SETTINGS.items():
            yield from self.require(name, value, level, why)

    def replicated_changes(self, level: Level, why: str, *, is_replica: bool) -> Iterator[Finding]:
        if refusal := ReplicationProbe(self.connection, is_replica=is_replica).look().refusal:
            yield Finding(level, f"{refusal.cause}, {why}", refusal.remedy)

    def writable_at_switch(self) -> Iterator[Finding]:
        """What keeps a source's primary from being fenced, and from taking reverse replication."""
        for refusal in write_refusals(self.connection):
            yield Finding("warning", f"{refusal.cause}, so `switch` will refuse", refusal.remedy)

    def replica_lag(self) -> Iterator[Finding]:
        """What `max_replica_lag_seconds` needs of a shard's replica."""
        try:
            lag = self.connection.replica_lag()
        except ServerError as error:
            if error.code != MISSING_PRIVILEGE:
                raise
            has_own_privilege = self.settings.is_mariadb and self.connection.version.number >= (10, 5)
            privilege = "SLAVE MONITOR" if has_own_privilege else "REPLICATION CLIENT"
            cause = f"{self.endpoint} lacks {privilege}, which max_replica_lag_seconds needs"
            yield Finding("error", cause, f"Run: {self.grants.statement([privilege], here=False)}")
        else:
            if lag is None:
                yield unreported_lag(self.endpoint)

    def cutover(
        self, here: Sequence[str], anywhere: Sequence[str], *, is_fenced_at_once: bool = False
    ) -> Iterator[Finding]:
        """What the fence and reverse replication need of a primary. A shared target is fenced as its copy begins."""
        if self.connection.version.refusal(self.endpoint, Use.WRITE):
            return  # That is reported, and no grant or setting would help.
        why = "which `switch` needs"
        yield from self.require_privileges(here, anywhere, "warning", why)
        if self.settings.values["log_bin"] == "ON" and self.grants.lacks_globally(["SUPER"]):
            why = f"so that without SUPER {'the copy' if is_fenced_at_once else '`switch`'} cannot create its triggers"
            yield from self.require(
                "log_bin_trust_function_creators", "ON", "error" if is_fenced_at_once else "warning", why
            )
        if foreign_keys(self.connection) and not shows_locks(self.connection):
            cause = (
                f"{self.endpoint} does not show its metadata locks, so a cutover may deadlock transactions (error 1213)"
                " that write tables joined by a foreign key"
            )
            yield Finding("warning", cause, remedy_to_show_locks(self.connection))


def run_checks(endpoint: Endpoint, checks: Callable[[Server], Iterable[Finding]]) -> PreflightResult:
    """Connect, and run the checks. An error that ends them becomes the last finding."""
    findings: list[Finding] = []
    identities = set()
    try:
        with closing(Connection(endpoint, use_database=False)) as connection:
            server = Server(connection)
            identities.add(server.settings.identity(endpoint.database))
            findings += checks(server)
            is_readable = server.has_database()
    except ShardferryError as error:
        if isinstance(error, ServerError) and error.code == _WRONG_LOGIN and re.fullmatch(r"\$\w+", endpoint.password):
            error.remedy = f"If the password stands for a variable, write it in braces: ${{NAME}}. {error.remedy}"
        findings.append(Finding.of(error))
        is_readable = False
    return PreflightResult(tuple(findings), frozenset(identities), is_readable)
