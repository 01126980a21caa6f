"""Tell from the server's metadata whether a table has been altered or replaced. This needs no binlog.

A dump or a tablespace is often restored with the binlog off. What each operation changes:

                                     creation time    fence triggers    InnoDB's table id
    ALTER, OPTIMIZE TABLE            new              kept              new if it rebuilds
    loading a dump                   new              new, or gone      new
    TRUNCATE, IMPORT TABLESPACE      kept             kept              new

A table that takes the application's writes has no fence triggers, so there the first two look alike.
"""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from shardferry.connectors.mysql.connection import DENIED, NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.own_tables import ALTERS
from shardferry.connectors.mysql.table_names import fold_of, spelling_of
from shardferry.model.schema import OWN_PREFIX

# "unclear": it was altered, rebuilt or restored, and nothing shows which.
Fate = Literal["same", "altered", "restored", "data replaced", "unclear"]


class Identity(NamedTuple):
    """The metadata that tells one incarnation of a table from the next. Stored as a JSON list, in this order."""

    # As `creation_times` gives it.
    created: str
    # When the table got each of its fence triggers, if it has any, with commas between.
    fence: str | None = None
    innodb_id: str | None = None

    def fate(self, now: "Identity") -> Fate:
        if not is_same_server(self.created, now.created):
            return "same"
        if self.created == now.created:
            return "data replaced" if self.innodb_id and now.innodb_id not in (None, self.innodb_id) else "same"
        if self.fence and now.fence:
            # In a shared database, other moves' triggers come and go.
            return "altered" if {*self.fence.split(",")} & {*now.fence.split(",")} else "restored"
        return "unclear"


def identities(connection: Connection, tables: Collection[str]) -> dict[str, Identity]:
    """Of the tables that exist. With very many tables it can take seconds, so never call it while writes are paused."""
    created, fences = creation_times(connection, tables), fence_times(connection, tables)
    second = connection.value("SELECT CONCAT(@@server_id, '/', NOW())")
    ids, after = _innodb_ids(connection, tables), creation_times(connection, tables)
    # Times are in whole seconds, so a rebuild within the second of the last would seem to have kept its time.
    return {
        name: Identity(time, fences.get(name), ids.get(name) if second > time == after.get(name) else None)
        for name, time in created.items()
    }


def creation_times(connection: Connection, tables: Collection[str]) -> dict[str, str]:
    """When each table was created or last altered, as `server id/time`: each replica has times of its own."""
    sql = "SELECT TABLE_NAME, CONCAT(@@server_id, '/', CREATE_TIME) FROM information_schema.TABLES"
    return _by_name(connection, f"{sql} WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME IN %s", tables)


def is_same_server(created: str, other: str) -> bool:
    """Whether two creation times come from one server. Those from before and after a failover cannot be compared."""
    return created.partition("/")[0] == other.partition("/")[0]


def fence_times(connection: Connection, tables: Collection[str]) -> dict[str, str]:
    sql = (
        "SELECT EVENT_OBJECT_TABLE, GROUP_CONCAT(DISTINCT CREATED ORDER BY CREATED) FROM information_schema.TRIGGERS"
        " WHERE EVENT_OBJECT_SCHEMA = DATABASE() AND EVENT_OBJECT_TABLE IN %s AND LOCATE(%s, TRIGGER_NAME) = 1"
        " GROUP BY EVENT_OBJECT_TABLE"
    )
    return _by_name(connection, sql, tables, OWN_PREFIX)


def is_our_alter(connection: Connection, table: str, created: str) -> bool:
    """Whether it was an ALTER of ours that gave the table this creation time."""
    with ignoring(NO_SUCH_TABLE):
        found = connection.column(f"SELECT created FROM {ALTERS} WHERE table_name = %s", table)
        # Another stream may have altered it once more since `created` was read.
        return any(ours is None or ours >= created for ours in found)
    return False


def _innodb_ids(connection: Connection, tables: Collection[str]) -> dict[str, str]:
    """InnoDB's table ids, given the PROCESS privilege. None is found for a partitioned table or a non-ASCII name."""
    database, fold = connection.value("SELECT DATABASE()"), fold_of(connection)
    paths = {fold(f"{_file_name(database)}/{_file_name(table)}"): table for table in tables}
    view = "INNODB_SYS_TABLES" if connection.is_mariadb else "INNODB_TABLES"
    sql = f"SELECT NAME, TABLE_ID FROM information_schema.{view} WHERE NAME IN %s"
    with ignoring(*DENIED):
        return {paths[path]: number for path, number in _by_name(connection, sql, paths).items()}
    return {}


def _file_name(name: str) -> str:
    return re.sub(r"[^0-9A-Za-z_]", lambda match: f"@{ord(match[0]):04x}", name)


def _by_name(connection: Connection, sql: str, names: Collection[str], *arguments: object) -> dict[str, str]:
    """Run a query for names and values, whose first argument is `names`."""
    found = dict(connection.query(sql, [*names], *arguments)) if names else {}
    # A server that ignores the case of names answers in its own spelling.
    spell = spelling_of(connection, names) if found.keys() - {*names} else str
    return {spell(name): value for name, value in found.items() if value and spell(name) in names}
