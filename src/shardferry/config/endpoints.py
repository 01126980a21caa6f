"""A shard's URL as an Endpoint, by the rules of its kind. No error repeats any part that could be a password."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from sqlalchemy.engine import URL, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from shardferry.config.files import beside
from shardferry.config.urls import SCHEME, parse_server, split_credentials, split_url, unescape, unescape_password
from shardferry.connectors.registry import CONNECTORS, connector_for
from shardferry.errors import ConfigError
from shardferry.model.workflow import Endpoint
from shardferry.suggestions import choose_from, did_you_mean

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


def parse_endpoint(url: str, file: Path) -> Endpoint:
    """Relative paths, of a SQLite file or among the options, are relative to `file`."""
    found = SCHEME.match(url)
    if not found:
        raise ConfigError(
            "the URL does not start with mysql://, postgresql://, mongodb://, sqlite:// or a SQLAlchemy dialect",
            remedy=_MYSQL_FORM,
        )
    scheme = found[0].removesuffix("://").lower()
    kind = connector_for(scheme).capabilities.kind
    return replace(_PARSERS.get(kind, _sqlalchemy)(scheme, url[found.end() :], file), kind=kind)


def _mysql(scheme: str, text: str, file: Path) -> Endpoint:
    user, password, server, database, query = split_url(text)
    host, port = parse_server(server, _MYSQL_FORM)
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
    user, password, server, database, query = split_url(text)
    host, port = parse_server(server, _POSTGRES_FORM)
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
    user, password, server, database, query = split_url(text)
    servers = [parse_server(each, _MONGO_FORM) for each in server.split(",")]
    database = _one_database(database, _MONGO_FORM)
    if scheme not in ("mongodb", "mongodb+srv") or not all(host for host, _ in servers):
        raise ConfigError("the URL is not one of MongoDB's", remedy=_MONGO_FORM)
    if scheme == "mongodb+srv" and (len(servers) > 1 or servers[0][1]):
        raise ConfigError(
            "a mongodb+srv URL has one host and no port", remedy="Remove the others, or write mongodb://."
        )
    items = [
        f"{name}={quote(str(beside(file, unescape(value)))) if name.lower() in _MONGO_PATHS else value}"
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
    path = beside(file, unescape(written[1:]))
    url = URL.create("sqlite", database=str(path)).render_as_string()
    return Endpoint("sqlite", "", 0, "", "", path.stem, url=url, path=path)


def _sqlalchemy(scheme: str, text: str, file: Path) -> Endpoint:
    user, password, rest = ("", "", text) if text.startswith("/") else split_credentials(text)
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


_PARSERS: Mapping[str, Callable[[str, str, Path], Endpoint]] = {
    "mysql": _mysql,
    "postgresql": _postgres,
    "mongodb": _mongo,
    "sqlite": _sqlite,
}


def _one_database(text: str, remedy: str) -> str:
    text = text.removesuffix("/")
    if not text or "/" in text:
        raise ConfigError("the URL does not end in the name of one database", remedy=remedy)
    return unescape(text)


def _options(query: str, known: tuple[str, ...]) -> dict[str, str]:
    options: dict[str, str] = {}
    for item in filter(None, query.split("&")):
        written, _, value = item.partition("=")
        name = written.lower().replace("-", "_")
        value = unescape_password(value) if name.endswith("password") else unescape(value)
        if name not in known:
            raise ConfigError(f"unknown URL option {written!r}", remedy=choose_from(name, known))
        if name in options or not value:
            raise ConfigError(f"the URL option {name} needs exactly one value", remedy=f"Write {name}=... once.")
        if name in _TIMEOUTS and not re.fullmatch("[1-9][0-9]{0,6}", value):
            raise ConfigError(f"the URL's {name} is not valid", remedy="Write a whole number of seconds, above 0.")
        options[name] = value
    return options
