"""What the connection's account may do, from SHOW GRANTS, which includes its active roles."""

import re
from collections.abc import Iterable

from shardferry.mysql.connection import Connection
from shardferry.mysql.lexer import quote

_NAME = r"\*|`(?:[^`]|``)*`"
_LINE = re.compile(rf"(GRANT|REVOKE) (.+?) ON ({_NAME})\.({_NAME}) (?:TO|FROM) ", re.DOTALL)
# MariaDB accepts the names on the right, and shows those on the left.
_SYNONYMS = {"BINLOG MONITOR": "REPLICATION CLIENT", "REPLICATION REPLICA": "REPLICATION SLAVE"}


class Grants:
    def __init__(self, connection: Connection) -> None:
        self._database = connection.endpoint.database
        user, _, host = connection.value("SELECT CURRENT_USER()").rpartition("@")
        self._account = f"{quote(user)}@{quote(host)}"
        self._global: set[str] = set()
        self._here: set[str] = set()
        self._revoked: set[str] = set()
        # Whether single tables of the database were granted.
        self.names_tables = False
        for (line,) in connection.query("SHOW GRANTS"):
            if found := _LINE.match(line):
                self._note(*found.groups())

    def lacks_globally(self, privileges: Iterable[str]) -> list[str]:
        return [name for name in privileges if not {name, "ALL PRIVILEGES"} & self._global]

    def lacks_here(self, privileges: Iterable[str]) -> list[str]:
        """Of those on the whole database."""
        return [
            name
            for name in privileges
            if not {name, "ALL PRIVILEGES"} & self._here and (self.lacks_globally([name]) or name in self._revoked)
        ]

    def statement(self, privileges: Iterable[str], *, here: bool) -> str:
        return f"GRANT {', '.join(privileges)} ON {quote(self._database) if here else '*'}.* TO {self._account};"

    def _note(self, verb: str, listed: str, database: str, table: str) -> None:
        privileges = {_SYNONYMS.get(name.strip(), name.strip()) for name in listed.split(",")}
        if database == "*":
            self._global |= privileges
        elif not _matches(database[1:-1].replace("``", "`"), self._database):
            return
        elif table != "*":
            self.names_tables = True
        else:
            (self._here if verb == "GRANT" else self._revoked).update(privileges)


def _matches(pattern: str, database: str) -> bool:
    """A grant names its databases as LIKE does."""
    wildcards = {"%": ".*", "_": "."}
    pieces = (wildcards.get(piece) or re.escape(piece[-1]) for piece in re.findall(r"\\.|.", pattern, re.DOTALL))
    return re.fullmatch("".join(pieces), database, re.DOTALL) is not None
