"""Connection URLs. Passwords need no escaping, and no error repeats any part that could be one."""

import ipaddress
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from sqlalchemy.engine import URL

from shardferry.config.files import beside
from shardferry.config.suggestions import choose_from
from shardferry.config.values import Endpoint
from shardferry.config.variables import split_variables
from shardferry.errors import ConfigError

_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_PATHS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key")
_TIMEOUTS = ("connect_timeout", "read_timeout")
_OPTIONS = (*_PATHS, "ssl_mode", *_TIMEOUTS, "charset")

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9]*)(?:\+\w+)?://")
_KNOWN_QUERY = re.compile(r"\?(?:unix_socket|ssl[\w-]{1,12}|charset|\w{1,12}_timeout|host|user|password|options)=")
_SERVER = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[\w.-]*))(?::(?P<port>[0-9]{1,5}))?")
_FORM = "Write mysql://user:password@host:3306/database, with an IPv6 address in [brackets]."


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


def parse_endpoint(url: str, file: Path) -> Endpoint:
    """Relative paths among the options are relative to `file`."""
    scheme = _SCHEME.match(url)
    if not scheme or scheme[1].lower() not in ("mysql", "mariadb"):
        raise ConfigError("the URL does not start with mysql:// or mariadb://", remedy=_FORM)
    user, password, rest = _split_credentials(url[scheme.end() :])
    location, _, query = rest.partition("?")
    server, _, database = location.partition("/")
    host, port = _server(server)
    database = database.removesuffix("/")
    if not database or "/" in database:
        raise ConfigError("the URL does not end in the name of one database", remedy=_FORM)
    options = _options(query, file)
    socket = options.pop("unix_socket", None)
    if not host and not socket:
        raise ConfigError("the URL has no host", remedy=f"{_FORM} For a socket, add ?unix_socket=/path.")
    return Endpoint("mysql", host or "localhost", port or 3306, user, password, _unescape(database), socket, options)


def parse_state_url(url: str, file: Path) -> str:
    """The control store's URL as SQLAlchemy takes it, from whichever folder it is opened."""
    scheme = _SCHEME.match(url)
    kind, rest = (scheme[1].lower(), url[scheme.end() :]) if scheme else ("", "")
    if kind in ("postgres", "postgresql"):
        user, password, rest = _split_credentials(rest)
        location, _, query = rest.partition("?")
        server, _, database = location.partition("/")
        host, port = _server(server, "Write postgresql://user:password@host:5432/database.")
        parsed = URL.create(
            "postgresql+psycopg2", user or None, password or None, host or None, port, _unescape(database) or None
        )
        return parsed.update_query_string(query).render_as_string(hide_password=False)
    path, _, query = rest.partition("?")
    if kind != "sqlite" or not path.startswith("/") or path in ("/", "/:memory:"):
        raise ConfigError(
            "`state` is neither a SQLite file nor a PostgreSQL database",
            remedy="Write sqlite:///relative/state.db, sqlite:////absolute/state.db or postgresql://user@host/database.",
        )
    parsed = URL.create("sqlite", database=str(beside(file, _unescape(path[1:]))))
    return parsed.update_query_string(query).render_as_string()


def split_password(url: str) -> tuple[str, str, str]:
    """What stands before the password, the password as the server gets it, and the rest. Without one, the rest is
    what follows the user."""
    scheme = _SCHEME.match(url)
    start = scheme.end() if scheme else 0
    at = start + max(_end_of_credentials(url[start:]), 0)
    user, colon, password = url[start:at].partition(":")
    return url[:start] + user + colon, _unescape(password), url[at:]


def _end_of_credentials(text: str) -> int:
    """The last `@` before the options, or -1. Earlier ones belong to the password, and later ones to a path."""
    query = _KNOWN_QUERY.search(text)
    return text.rfind("@", 0, query.start() if query else len(text))


def _split_credentials(text: str) -> tuple[str, str, str]:
    at = _end_of_credentials(text)
    user, _, password = text[: max(at, 0)].partition(":")
    return _unescape(user), _unescape(password), text[at + 1 :]


def _server(text: str, remedy: str = _FORM) -> tuple[str, int | None]:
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


def _options(query: str, file: Path) -> dict[str, str]:
    options: dict[str, str] = {}
    for item in filter(None, query.split("&")):
        written, _, value = item.partition("=")
        name, value = written.lower().replace("-", "_"), _unescape(value)
        if name not in _OPTIONS:
            raise ConfigError(f"unknown URL option {written!r}", remedy=choose_from(name, _OPTIONS))
        if name in options or not value:
            raise ConfigError(f"the URL option {name} needs exactly one value", remedy=f"Write {name}=... once.")
        if name in _PATHS:
            value = str(beside(file, value))
        elif name == "ssl_mode" and (value := value.lower().replace("-", "_")) not in _SSL_MODES:
            raise ConfigError("the URL's ssl_mode is unknown", remedy=choose_from(value, _SSL_MODES))
        elif name in _TIMEOUTS and not re.fullmatch("[1-9][0-9]{0,6}", value):
            raise ConfigError(f"the URL's {name} is not valid", remedy="Write a whole number of seconds, above 0.")
        options[name] = value
    if "ssl_key" in options and "ssl_cert" not in options:
        raise ConfigError("the URL has ssl_key without ssl_cert", remedy="Add the key's certificate as ssl_cert.")
    # Text travels as each column's own bytes, so the connection's character set is not the user's to choose.
    options.pop("charset", None)
    return options


def _unescape(text: str) -> str:
    """Decode `%40`, and leave alone a `%` that starts no escape of UTF-8 text."""

    def decoded(escapes: re.Match[str]) -> str:
        plain = unquote(escapes[0])
        return escapes[0] if "\ufffd" in plain else plain

    return re.sub("(?:%[0-9A-Fa-f]{2})+", decoded, text)
