"""A first config, from connection URLs."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardferry.config.urls import SCHEME, split_password, unescape_password
from shardferry.connectors.registry import connector_for
from shardferry.errors import ConfigError
from shardferry.sharding import KeyRange, even_ranges

SCHEMA_FILE = "shardferry.schema.json"
_NUMBER = "{n}"
_NAMED = re.compile(r"([\w-]+)=(?=[\w+]+://|\$\{)")
_SECRET_OPTION = re.compile(r"([?&](?:\w*password|pwd|odbc_connect)=)([^&]+)", re.IGNORECASE)
_PLAIN = re.compile(r"[A-Za-z./][\w+:/@.${}?=&%\[\]-]*(?<!:)")


@dataclass(frozen=True)
class Starter:
    """The text of a new config, and the passwords that it names by variable."""

    text: str
    secrets: Mapping[str, str] = field(repr=False)


def write_starter(
    sources: Sequence[str],
    targets: Sequence[str],
    *,
    shards: int | None,
    lake: str | None,
    column: str | None,
    vindex: str,
    workflow: str,
    taken: Mapping[str, str],
) -> Starter:
    """A URL may have `NAME=` before it. `taken` holds the variables that have a value already."""
    if bool(targets) == bool(lake):
        raise ConfigError("a move needs one target", remedy="Give --target or --lake.")
    secrets: dict[str, str] = {}
    rule = [
        "    sharding:  # by table pattern; `name: reference` keeps a whole copy of a table on every shard",
        f'      "*": {{vindex: {json.dumps(vindex)}, column: {json.dumps(column)}}}',
    ]
    lines = [f"# yaml-language-server: $schema={SCHEMA_FILE}", "keyspaces:", "  source:"]
    named = _urls_by_name(sources, [f"shard{number}" for number in range(len(sources))])
    lines += _shard_lines(named, "SOURCE_PASSWORD", taken, secrets)
    if len(named) > 1 and column and all(map(KeyRange.is_name, named)):
        lines += rule
    elif len(named) > 1:
        lines.append("    # Without `sharding`, any row may be on any shard, and each feeds every target shard.")
    lines.append("  target:")
    if lake:
        if shards:
            raise ConfigError("a lake is not sharded", remedy="Leave out --shards.")
        lines.append(f"    lake: {_scalar(lake)}")
    else:
        targets = _one_url_per_shard(targets, shards)
        named = _urls_by_name(targets, [str(keyrange) for keyrange in even_ranges(len(targets))])
        if len(named) > 1 and not column:
            raise ConfigError("the target has several shards", remedy="Name the column to shard by, with --column.")
        lines += _shard_lines(named, "TARGET_PASSWORD", taken, secrets)
        if len(named) > 1:
            lines += rule
    lines += ["", "workflows:", f"  {_scalar(workflow)}:", "    source: source", "    target: target"]
    scheme = SCHEME.match(_url_of(sources[0]))
    if scheme and not connector_for(scheme[1].lower()).capabilities.streams:
        lines.append("    mode: snapshot  # this source has no log to follow")
    lines += [
        "    # tables:  # default: every table, and those created later",
        '    #   include: [customers, "orders*"]',
        '    #   ignore: ["*_tmp"]',
        "    # row_filters:",
        "    #   orders: status <> 'void'",
        "    # spans:",
        "    #   - max_rows_per_second: 50000",
    ]
    return Starter("\n".join(lines) + "\n", secrets)


def _url_of(argument: str) -> str:
    return argument[found.end() :] if (found := _NAMED.match(argument)) else argument


def _one_url_per_shard(urls: Sequence[str], count: int | None) -> Sequence[str]:
    """One URL stands for several databases: numbered at `{n}`, or else at the end of the name."""
    is_numbered = any(_NUMBER in split_password(url)[2] for url in urls)
    if count is None and is_numbered:
        raise ConfigError(f"--target holds {_NUMBER}", remedy="Say how many shards to make of it, with --shards.")
    if count is None or (count == len(urls) and not is_numbered):
        return urls
    if len(urls) > 1 or _NAMED.match(urls[0]):
        raise ConfigError(f"--shards is {count}", remedy=f"Give one plain --target, or {count} without {_NUMBER}.")
    after = split_password(urls[0])[2]
    before = urls[0].removesuffix(after)
    if _NUMBER not in after:
        location, mark, query = after.partition("?")
        after = f"{location.removesuffix('/')}_{_NUMBER}{mark}{query}"
    return [before + after.replace(_NUMBER, str(number)) for number in range(count)]


def _urls_by_name(arguments: Sequence[str], defaults: Sequence[str]) -> dict[str, str]:
    names = [found[1] for argument in arguments if (found := _NAMED.match(argument))]
    if names and len(set(names)) != len(arguments):
        raise ConfigError("each shard needs a name of its own", remedy="Write NAME=URL for all of them, or for none.")
    return dict(zip(names or defaults, map(_url_of, arguments)))


def _shard_lines(
    urls: Mapping[str, str], variable: str, taken: Mapping[str, str], secrets: dict[str, str]
) -> list[str]:
    """The `url` or `shards` of a keyspace. Each password is added to `secrets`, and a variable takes its place."""

    def hide(secret: str) -> str:
        if not secret or re.fullmatch(r"\$\{\w+\}", secret):
            return secret
        known = {**taken, **secrets}
        candidates = (variable + (f"_{number}" if number > 1 else "") for number in range(1, len(known) + 2))
        chosen = next(each for each in candidates if known.get(each, secret) == secret)
        secrets[chosen] = secret
        return f"${{{chosen}}}"

    shown = {}
    for name, url in urls.items():
        before, password, after = split_password(url)
        login = before + hide(password)
        # In an option, a plus is a space to SQLAlchemy, and itself to the other kinds.
        scheme = SCHEME.match(url)
        plus = " " if scheme and connector_for(scheme[1].lower()).capabilities.kind == "sql" else "+"
        for option, value in _SECRET_OPTION.findall(after):
            after = after.replace(option + value, option + hide(unescape_password(value.replace("+", plus))))
        shown[name] = _scalar(login + after)
    if len(shown) == 1:
        return [f"    url: {url}" for url in shown.values()]
    return ["    shards:", *(f"      {json.dumps(name)}: {url}" for name, url in shown.items())]


def _scalar(text: str) -> str:
    return text if _PLAIN.fullmatch(text) and text.lower() != "null" else json.dumps(text, ensure_ascii=False)
