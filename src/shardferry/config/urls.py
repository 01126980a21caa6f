"""Read the URLs of shards and of the control store. Passwords need no escaping.

No error repeats any part of a URL that could be a password.
"""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

from sqlalchemy.engine import URL, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from shardferry.config.files import beside
from shardferry.config.variables import split_variables
from shardferry.connectors.registry import CONNECTORS, connector_for
from shardferry.errors import ConfigError
from shardferry.model.workflow import Endpoint
from shardferry.suggestions import choose_from, did_you_mean

SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9_]*)(?:\+\w+)?://")
_KNOWN_QUERY = re.compile(
    r"\?(?:unix_socket|ssl[\w-]{1,12}|charset|\w{1,12}_timeout|host|user|password|options|application_name"
    r"|odbc_connect|driver|tls\w{0,30}|auth\w{1,20}|replicaSet|retryWrites|appName)="
)
_SERVER = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[\w.-]*))(?::(?P<port>[0-9]{1,5}))?")

_MYSQL_FORM = "Write mysql://user:password@host:3306/database, with an IPv6 address in [brackets]."
_POSTGRES_FORM = "Write postgresql://user:password@host:5432/database, with one host."
_MONGO_FORM = "Write mongodb://user:password@host:27017/database, with commas between several hosts."
_SQLITE_FORM = "Write sqlite:///relative/file.db or sqlite:////absolute/file.db."

_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_MYSQL_PATHS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key")
_TIMEOUTS = ("connect_timeout", "read_timeout")
_MYSQL_OPTIONS = (*_MYSQL_PATHS, "ssl_mode", *_TIMEOUTS, "charset")
_POSTGRES_PATHS = ("sslrootcert", "sslcert", "sslkey", "sslcrl", "passfile")
_POSTGRES_OPTIONS = (
    *_POSTGRES_PATHS,
    *("host", "sslmode", "sslpassword", "sslnegotiation", "channel_binding", "gssencmode", "krbsrvname"),
    *("connect_timeout", "application_name", "options", "target_session_attrs", "require_auth"),
)
_MONGO_PATHS = ("tlscafile", "tlscertificatekeyfile", "tlscrlfile")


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
        user, password, server, database, query = _split_url(rest)
        host, port = _parse_server(server, "Write postgresql://user:password@host:5432/database.")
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


def parse_endpoint(url: str, file: Path) -> Endpoint:
    """A shard's URL, read by the rules of its kind of database. Paths in it are relative to `file`."""
    found = SCHEME.match(url)
    if not found:
        raise ConfigError(
            "the URL does not start with mysql://, postgresql://, mongodb://, sqlite:// or a SQLAlchemy dialect",
            remedy=_MYSQL_FORM,
        )
    scheme = found[0].removesuffix("://").lower()
    kind = connector_for(scheme).capabilities.kind
    parse = {"mysql": _mysql, "postgresql": _postgres, "mongodb": _mongo, "sqlite": _sqlite}.get(kind, _sqlalchemy)
    return replace(parse(scheme, url[found.end() :], file), kind=kind)


def _mysql(scheme: str, text: str, file: Path) -> Endpoint:
    user, password, server, database, query = _split_url(text)
    host, port = _parse_server(server, _MYSQL_FORM)
    database = _one_database(database, _MYSQL_FORM)
    options = _options(query, _MYSQL_OPTIONS)
    for name, value in options.items():
        if name in _MYSQL_PATHS:
            options[name] = str(beside(file, value))
        elif name == "ssl_mode":
            options[name] = value = value.lower().replace("-", "_")
            if value not in _SSL_MODES:
                raise ConfigError("the URL's ssl_mode is unknown", remedy=choose_from(value, _SSL_MODES))
    if "ssl_key" in options and "ssl_cert" not in options:
        raise ConfigError("the URL has ssl_key without ssl_cert", remedy="Add the key's certificate as ssl_cert.")
    # Text travels as each column's own bytes, so the connection's character set is not the user's to choose.
    options.pop("charset", None)
    socket = options.pop("unix_socket", None)
    if not host and not socket:
        raise ConfigError("the URL has no host", remedy=f"{_MYSQL_FORM} For a socket, add ?unix_socket=/path.")
    return Endpoint("mysql", host or "localhost", port or 3306, user, password, database, socket, options)


def _postgres(scheme: str, text: str, file: Path) -> Endpoint:
    user, password, server, database, query = _split_url(text)
    host, port = _parse_server(server, _POSTGRES_FORM)
    database = _one_database(database, _POSTGRES_FORM)
    options = {
        name: str(beside(file, value)) if name in _POSTGRES_PATHS and value != "system" else value
        for name, value in _options(query, _POSTGRES_OPTIONS).items()
    }
    socket = options.pop("host", None)
    if not (socket.startswith("/") if socket else host):
        raise ConfigError("the URL has no host", remedy=f"{_POSTGRES_FORM} For a socket, add ?host=/its/folder.")
    return Endpoint("postgresql", host or "localhost", port or 5432, user, password, database, socket, options)


def _mongo(scheme: str, text: str, file: Path) -> Endpoint:
    user, password, server, database, query = _split_url(text)
    servers = [_parse_server(each, _MONGO_FORM) for each in server.split(",")]
    database = _one_database(database, _MONGO_FORM)
    if scheme not in ("mongodb", "mongodb+srv") or not all(host for host, _ in servers):
        raise ConfigError("the URL is not one of MongoDB's", remedy=_MONGO_FORM)
    if scheme == "mongodb+srv" and (len(servers) > 1 or servers[0][1]):
        raise ConfigError(
            "a mongodb+srv URL has one host and no port", remedy="Remove the others, or write mongodb://."
        )
    items = [
        f"{name}={quote(str(beside(file, _unescape(value)))) if name.lower() in _MONGO_PATHS else value}"
        for name, _, value in (item.partition("=") for item in query.split("&") if item)
    ]
    login = quote(user, safe="") + (f":{quote(password, safe='')}" if password else "") + ("@" if user else "")
    url = f"{scheme}://{login}{server}/{quote(database, safe='')}"
    if items:
        url += "?" + "&".join(items)
    host, port = servers[0]
    return Endpoint(scheme, host, port or (27017 if scheme == "mongodb" else 0), user, password, database, url=url)


def _sqlite(scheme: str, text: str, file: Path) -> Endpoint:
    written, _, query = text.partition("?")
    if not written.startswith("/") or written in ("/", "/:memory:"):
        raise ConfigError("the URL does not name a SQLite file", remedy=_SQLITE_FORM)
    if query:
        raise ConfigError("a SQLite URL takes no options", remedy=f"{_SQLITE_FORM} Write a ? in its name as %3F.")
    path = beside(file, _unescape(written[1:]))
    url = URL.create("sqlite", database=str(path)).render_as_string()
    return Endpoint("sqlite", "", 0, "", "", path.stem, url=url, path=path)


def _sqlalchemy(scheme: str, text: str, file: Path) -> Endpoint:
    user, password, rest = ("", "", text) if text.startswith("/") else _split_credentials(text)
    try:
        url = make_url(f"{scheme}://{rest}").set(username=user or None, password=password or None)
        url.get_dialect()
    except NoSuchModuleError:
        raise ConfigError(
            f"SQLAlchemy has no dialect {scheme}",
            remedy=did_you_mean(scheme, [name for each in CONNECTORS.values() for name in each.schemes])
            or "Install the package that provides it.",
        ) from None
    except (ArgumentError, ValueError):
        raise ConfigError("the URL cannot be read", remedy=f"Write {scheme}://user:password@host:port/name.") from None
    whole = url.render_as_string(hide_password=False)
    return Endpoint(scheme, url.host or "", url.port or 0, user, password, url.database or "", url=whole)


def _one_database(text: str, remedy: str) -> str:
    text = text.removesuffix("/")
    if not text or "/" in text:
        raise ConfigError("the URL does not end in the name of one database", remedy=remedy)
    return _unescape(text)


def _options(query: str, known: tuple[str, ...]) -> dict[str, str]:
    options: dict[str, str] = {}
    for item in filter(None, query.split("&")):
        written, _, value = item.partition("=")
        name = written.lower().replace("-", "_")
        value = unescape_password(value) if name.endswith("password") else _unescape(value)
        if name not in known:
            raise ConfigError(f"unknown URL option {written!r}", remedy=choose_from(name, known))
        if name in options or not value:
            raise ConfigError(f"the URL option {name} needs exactly one value", remedy=f"Write {name}=... once.")
        if name in _TIMEOUTS and not re.fullmatch("[1-9][0-9]{0,6}", value):
            raise ConfigError(f"the URL's {name} is not valid", remedy="Write a whole number of seconds, above 0.")
        options[name] = value
    return options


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


def _split_url(text: str) -> tuple[str, str, str, str, str]:
    """The user, password, server, database and query, of a URL without its scheme."""
    user, password, rest = _split_credentials(text)
    location, _, query = rest.partition("?")
    server, _, database = location.partition("/")
    return user, password, server, database, query


def _split_credentials(text: str) -> tuple[str, str, str]:
    at = _end_of_credentials(text)
    user, _, password = text[: max(at, 0)].partition(":")
    return _unescape(user), unescape_password(password), text[at + 1 :]


def _parse_server(text: str, remedy: str) -> tuple[str, int | None]:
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


def _unescape(text: str) -> str:
    """Decode escapes such as `%40`. Raises ConfigError if they are not UTF-8."""
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise ConfigError("the URL holds a % escape that is not UTF-8", remedy="Write a % itself as %25.") from None


def unescape_password(text: str) -> str:
    """A password may hold a `%` as it is, so `%cd`, which spells no UTF-8 text, is three of its characters."""
    return re.sub("(?:%[0-9A-Fa-f]{2})+", lambda run: run[0] if "\ufffd" in unquote(run[0]) else unquote(run[0]), text)
