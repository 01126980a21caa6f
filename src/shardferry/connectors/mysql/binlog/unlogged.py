"""Tell whether a position has missed replicated changes that the server applied and did not log.

MySQL counts such transactions as purged, so they leave a gap for good. MariaDB's only trace is `gtid_slave_pos`,
and later transactions can cover that up. So a position also saves what `gtid_slave_pos` was when it was taken.
"""

from shardferry.connectors.mysql.binlog.gtids import DomainSet, Gtid, GtidSet
from shardferry.connectors.mysql.binlog.position import Position
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.replication import Replication, ReplicationProbe
from shardferry.connectors.source import HistoryLost
from shardferry.errors import TableError


def unlogged_error(probe: ReplicationProbe, now: Replication, position: Position) -> TableError | None:
    """Why a table cannot go on from this position. HistoryLost unless it is sure to have missed nothing."""
    may_have_missed = _missed_on_mariadb if probe.connection.is_mariadb else _missed_on_mysql
    if not may_have_missed(probe, now, position):
        return now.refusal
    return HistoryLost(
        f"{probe.connection.endpoint} may have applied replicated changes with {probe.setting}=OFF,"
        " and its binlog lacks those"
    )


def _missed_on_mysql(probe: ReplicationProbe, now: Replication, position: Position) -> bool:
    """On a server that is no longer a replica, the check for purged binlogs reports the gap instead."""
    if now.refusal is None:
        return False
    purged = GtidSet.parse(probe.connection.value("SELECT @@global.gtid_purged"))
    return not GtidSet.parse(position.gtids).covers(purged)


def _missed_on_mariadb(probe: ReplicationProbe, now: Replication, position: Position) -> bool:
    if now.is_applying:
        return True
    if probe.logs_updates and not position.replicated:
        return False
    server, _, applied = (now.mark or probe.mark()).partition("/")
    marked_server, _, marked = position.replicated.partition("/")
    if marked_server == server:
        return not _entries(applied) <= _entries(marked)
    if probe.logs_updates:
        return False
    # The position is from another server, from before the setting was turned off, or from an earlier release.
    return now.refusal is not None or not _has_logged(probe.connection, applied)


def _has_logged(connection: Connection, applied: str) -> bool:
    """Whether the binlog has these transactions, or later ones that began on the same servers."""
    state = connection.value("SELECT @@global.gtid_binlog_state")
    last = {(domain, server): number for domain, number, server in _entries(state)}
    return all(last.get((domain, server), -1) >= number for domain, number, server in _entries(applied))


def _entries(text: str) -> set[Gtid]:
    """Each GTID of a list that may hold several for one domain."""
    return {gtid for entry in text.split(",") for gtid in DomainSet.parse(entry).last.values()}
