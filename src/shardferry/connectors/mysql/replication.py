"""Ask a server whether it can apply replicated changes without writing them to its own binlog."""

from dataclasses import dataclass

from shardferry.connectors.mysql.connection import MISSING_PRIVILEGE, Connection, ignoring
from shardferry.connectors.mysql.settings import Settings
from shardferry.errors import TableError

_SETTINGS = ("log_slave_updates", "log_replica_updates", "version", "basedir", "datadir", "aurora_version")


@dataclass(frozen=True)
class Replication:
    """The state of a server's replication at one moment."""

    # The error to report if replicated changes can arrive without being logged.
    refusal: TableError | None = None
    is_applying: bool = False
    # On a MariaDB that does not log replicated changes: its server id and `gtid_slave_pos`, to save in a position.
    mark: str = ""


class ReplicationProbe:
    """The queries that tell whether a server applies replicated changes without logging them."""

    def __init__(self, connection: Connection, *, is_replica: bool) -> None:
        """`is_replica` says that the config names it as a replica. If not, the server may still say that it is one."""
        self.connection, self._is_replica = connection, is_replica
        self._settings = Settings(dict(connection.query("SHOW GLOBAL VARIABLES WHERE Variable_name IN %s", _SETTINGS)))
        self.setting = "log_replica_updates" if "log_replica_updates" in self._settings.values else "log_slave_updates"
        # This setting changes only with a restart, which also ends the connection.
        self.logs_updates = self._settings.values[self.setting] == "ON"
        self._may_list_channels = True

    def look(self) -> Replication:
        if self.logs_updates:
            return Replication()
        mark = self.mark() if self.connection.is_mariadb else ""
        if self._is_galera():
            return Replication(self._refusal("is a Galera node"), True, mark)
        if self._is_replica or self._is_running():
            return Replication(self._refusal("is a replica"), True, mark)
        if self._has_channels():
            return Replication(self._refusal("is set up as a replica"), False, mark)
        return Replication(mark=mark)

    def mark(self) -> str:
        return "/".join(self.connection.query("SELECT @@global.server_id, @@global.gtid_slave_pos")[0])

    def _is_galera(self) -> bool:
        return ("wsrep_on", "ON") in self.connection.query("SHOW GLOBAL VARIABLES LIKE 'wsrep\\_on'")

    def _is_running(self) -> bool:
        """MariaDB tells any account how many channels are applying changes."""
        if not self.connection.is_mariadb:
            return False
        return any(int(count) for _, count in self.connection.query("SHOW GLOBAL STATUS LIKE 'Slaves\\_running'"))

    def _has_channels(self) -> bool:
        """Whether any channel is set up, even stopped. If we may not ask, its changes are noticed once applied."""
        if not self._may_list_channels:
            return False
        with ignoring(MISSING_PRIVILEGE):
            return bool(self.connection.query(self._list_channels()))
        self._may_list_channels = False
        return False

    def _list_channels(self) -> str:
        if self.connection.is_mariadb:
            return "SHOW ALL SLAVES STATUS"
        return "SHOW SLAVE STATUS" if self._settings.version < (8, 1) else "SHOW REPLICA STATUS"

    def _refusal(self, what: str) -> TableError:
        return TableError(
            f"{self.connection.endpoint} {what}, and with {self.setting}=OFF does not log what it replicates",
            remedy=f"{self._settings.remedy(self.setting, 'ON')} If it has been promoted, run RESET REPLICA ALL on it.",
        )
