"""Connection URLs. Passwords need no escaping, and no error repeats any part that could be one."""

import ipaddress
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from sqlalchemy.engine import URL

from shardferry.config.files import beside
from shardferry.config.variables import split_variables
from shardferry.errors import ConfigError

SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9_]*)(?:\+\w+)?://")
_KNOWN_QUERY = re.compile(
    r"\?(?:unix_socket|ssl[\w-]{1,12}|charset|\w{1,12}_timeout|host|user|password|options|application_name"
    r"|odbc_connect|driver|tls\w{0,30}|auth\w{1,20}|replicaSet|retryWrites|appName)="
)
_SERVER = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[\w.-]*))(?::(?P<port>[0-9]{1,5}))?")


def fill_url(template: str, variables: Mapping[str, str]) -> str:
    """Fill in variables, escaping those that stand for a user, password, database or option.

    A variable that holds the host, or the whole URL, goes in as it is.
    """
    pieces = split_variables(template.strip(), variables)
    skeleton = "".join("\0" if is_variable else text for text, is_variable in pieces)
    start = skeleton.index("://") + 3 if "://" in skeleton else 0
    at = _end_of_credentials(skeleton)
    url, position = [], 0
    for text, is_variable in pieces:
        if not is_variable:
            url.append(text)
        elif position < at and ":" in skeleton[start:position]:
            url.append(quote(text, safe=""))
        elif 0 < start <= position < at:
            url.append(quote(text, safe=":"))  # it may hold `user:password`
        elif re.search("[/?]", skeleton[max(start, at) : position]):
            url.append(quote(text, safe="/"))
        else:
            url.append(text.strip())
        position += 1 if is_variable else len(text)
    return "".join(url)


def parse_state_url(url: str, file: Path) -> str:
    """The control store's URL as SQLAlchemy takes it, from whichever folder it is opened."""
    scheme = SCHEME.match(url)
    kind, rest = (scheme[1].lower(), url[scheme.end() :]) if scheme else ("", "")
    if kind in ("postgres", "postgresql"):
        user, password, server, database, query = split_url(rest)
        host, port = parse_server(server, "Write postgresql://user:password@host:5432/database.")
        parsed = URL.create(
            "postgresql+psycopg2", user or None, password or None, host or None, port, unescape(database) or None
        )
        return parsed.update_query_string(query).render_as_string(hide_password=False)
    path, _, query = rest.partition("?")
    if kind != "sqlite" or not path.startswith("/") or path in ("/", "/:memory:"):
        raise ConfigError(
            "`state` is neither a SQLite file nor a PostgreSQL database",
            remedy="Write sqlite:///relative/state.db, sqlite:////absolute/state.db or postgresql://user@host/database.",
        )
    parsed = URL.create("sqlite", database=str(beside(file, unescape(path[1:]))))
    return parsed.update_query_string(query).render_as_string()


def split_password(url: str) -> tuple[str, str, str]:
    """The text before the password, the decoded password, and the text from the `@` on."""
    scheme = SCHEME.match(url)
    start = scheme.end() if scheme else 0
    at = start + max(_end_of_credentials(url[start:]), 0)
    user, colon, password = url[start:at].partition(":")
    return url[:start] + user + colon, unescape_password(password), url[at:]


def _end_of_credentials(text: str) -> int:
    """The last `@` before the options, or -1. Earlier ones belong to the password, and later ones to a path."""
    query = _KNOWN_QUERY.search(text)
    return text.rfind("@", 0, query.start() if query else len(text))


def split_url(text: str) -> tuple[str, str, str, str, str]:
    """The user, password, server, database and query, of a URL without its scheme."""
    user, password, rest = split_credentials(text)
    location, _, query = rest.partition("?")
    server, _, database = location.partition("/")
    return user, password, server, database, query


def split_credentials(text: str) -> tuple[str, str, str]:
    at = _end_of_credentials(text)
    user, _, password = text[: max(at, 0)].partition(":")
    return unescape(user), unescape_password(password), text[at + 1 :]


def parse_server(text: str, remedy: str) -> tuple[str, int | None]:
    found = _SERVER.fullmatch(text)
    if not found or not 0 < int(found["port"] or 1) < 65536:
        raise ConfigError("the URL's host or port cannot be read", remedy=remedy)
    port = int(found["port"]) if found["port"] else None
    if not found["ipv6"]:
        return found["host"].lower(), port
    try:
        return str(ipaddress.IPv6Address(found["ipv6"].replace("%25", "%"))), port
    except ValueError:
        raise ConfigError("the URL's host in brackets is not an IPv6 address", remedy=remedy) from None


def unescape(text: str) -> str:
    """Decode escapes such as `%40`. Raises ConfigError if they are not UTF-8."""
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise ConfigError("the URL holds a % escape that is not UTF-8", remedy="Write a % itself as %25.") from None


def unescape_password(text: str) -> str:
    """A password may hold a `%` as it is, so `%cd`, which spells no UTF-8 text, is three of its characters."""
    return re.sub("(?:%[0-9A-Fa-f]{2})+", lambda run: run[0] if "\ufffd" in unquote(run[0]) else unquote(run[0]), text)
