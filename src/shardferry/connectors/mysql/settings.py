"""A server's global settings, and how its operator changes them."""

from collections.abc import Mapping

from shardferry.connectors.mysql.connection import Connection

# What a server must have for its binlog to show every changed row. MariaDB has no gtid_mode, and needs none.
BINLOG_SETTINGS = {"log_bin": "ON", "binlog_format": "ROW", "gtid_mode": "ON"}
_READ_AT_START = ("log_bin", "log_replica_updates", "log_slave_updates")
_GTID_STEPS = (
    "SET PERSIST enforce_gtid_consistency = ON; SET GLOBAL gtid_mode = OFF_PERMISSIVE;"
    " SET GLOBAL gtid_mode = ON_PERMISSIVE; SET PERSIST gtid_mode = ON;"
)


class Settings:
    """A server's global variables, by name."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = values
        self.is_mariadb = "mariadb" in values["version"].lower()
        self.is_aurora = "aurora_version" in values
        # On Amazon's servers nobody has SUPER, and settings live in parameter groups.
        self.is_rds = self.is_aurora or "/rdsdbbin/" in values["basedir"] or "/rdsdbdata/" in values["datadir"]

    @classmethod
    def of(cls, connection: Connection, *names: str) -> "Settings":
        """All of them; or, given `names`, only those and the ones that tell what kind of server it is."""
        if not names:
            return cls(dict(connection.query("SHOW GLOBAL VARIABLES")))
        names += ("version", "basedir", "datadir", "aurora_version")
        return cls(dict(connection.query("SHOW GLOBAL VARIABLES WHERE Variable_name IN %s", names)))

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, self.values["version"].split(".")[:2]))

    def identity(self, database: str) -> str:
        """An id for this database on this server. Not just server_uuid: clones share it, and MariaDB has none."""
        names = "server_uuid", "hostname", "port", "datadir", "server_id"
        folded = database if self.values["lower_case_table_names"] == "0" else database.lower()
        return "/".join([*(self.values.get(name, "") for name in names), folded])

    def remedy(self, name: str, value: object) -> str:
        if self.is_rds:
            return self._rds_remedy(name, value)
        if name in _READ_AT_START:
            line = "log_bin" if name == "log_bin" else f"{name} = {value}"
            return f"Put `{line}` under [mysqld] in my.cnf, in place of any line that turns it off, and restart."
        if name == "gtid_mode":
            return (
                f"Run: {_GTID_STEPS} -- With replicas, finish each step on all, and let them catch up before the last."
            )
        # What follows `--` can be pasted into a client with the statement.
        notes = ["Put the same in my.cnf."] if self.is_mariadb else []
        if name == "binlog_format":
            notes.append("Then reconnect the application: open sessions keep the old format.")
        statement = f"SET {'GLOBAL' if self.is_mariadb else 'PERSIST'} {name} = {value};"
        return f"Run: {statement} -- {' '.join(notes)}" if notes else f"Run: {statement}"

    def _rds_remedy(self, name: str, value: object) -> str:
        group = "DB cluster parameter group" if self.is_aurora else "DB parameter group"
        if name == "log_bin" and not self.is_aurora:
            return "Turn on automated backups: set the instance's backup retention period to 1 day or more."
        if name == "gtid_mode":
            return f"Set gtid-mode and enforce_gtid_consistency to ON in the {group}, and reboot."
        name, value = ("binlog_format", "ROW") if name == "log_bin" else (name, value)
        reboot = ", and reboot the writer" if self.is_aurora and name == "binlog_format" else ""
        return f"Set {name} to {value} in the {group}{reboot}."
