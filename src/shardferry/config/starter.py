"""A first config, from connection URLs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardferry.config.starter_rules import COUNTED_VINDEXES, Line, Proposal, quoted, source_rules, target_rules
from shardferry.config.urls import SCHEME, split_password, unescape_password
from shardferry.connectors.registry import connector_for
from shardferry.errors import ConfigError
from shardferry.sharding import KeyRange, even_ranges

SCHEMA_FILE = "shardferry.schema.json"
_NUMBER = "{n}"
_NAMED = re.compile(r"([\w-]+)=(?=[\w+]+://|\$\{)")
_SECRET_OPTION = re.compile(r"([?&](?:\w*password|pwd|odbc_connect)=)([^&]+)", re.IGNORECASE)
_VARIABLE = re.compile(r"(?<!\$)\$\{(\w+)\}")
_PLAIN = re.compile(r"[A-Za-z./][\w+:/@.${}?=&%\[\]-]*(?<!:)")


@dataclass(frozen=True)
class StarterRequest:
    """What the user asked for. A URL may have `NAME=` before it."""

    sources: Sequence[str] = field(repr=False)
    targets: Sequence[str] = field(repr=False)
    shards: int | None
    lake: str | None
    # None leaves it to the sharding column's type.
    vindex: str | None
    workflow: str


@dataclass(frozen=True)
class Starter:
    """The text of a new config, and the passwords that it names by variable."""

    text: str
    secrets: Mapping[str, str] = field(repr=False)
    # How many of its lines are marked as guesses.
    guesses: int


def write_starter(request: StarterRequest, proposal: Proposal | None, taken: Mapping[str, str]) -> Starter:
    """`proposal` is None where no sharding column is known. `taken` holds the variables that have a value already."""
    if bool(request.targets) == bool(request.lake):
        raise ConfigError("a move needs one target", remedy="Give --target or --lake.")
    if request.vindex == "identity":
        raise ConfigError(
            "init cannot know which values each shard owns under the identity vindex",
            remedy="Run it with --vindex mod. Then, in the config, write `identity` for `mod`, remove `params`, "
            "and list each shard's values under `owns`.",
        )
    secrets: dict[str, str] = {}
    lines = [
        *map(Line, [f"# yaml-language-server: $schema={SCHEMA_FILE}", "keyspaces:", "  source:"]),
        *_source_lines(request, proposal, taken, secrets),
        Line("  target:"),
        *_target_lines(request, proposal, taken, secrets),
        *map(Line, _workflow_lines(request)),
    ]
    return Starter("".join(f"{line}\n" for line in lines), secrets, sum(line.is_guess for line in lines))


def stand_ins(arguments: Sequence[str], variables: Mapping[str, str]) -> dict[str, str]:
    """A value for each variable that these URLs name and that is not set, so that the rest of them can be checked."""
    urls = [*map(_url_of, arguments)]
    scheme = next((found[0] for url in urls if (found := SCHEME.match(url))), "mysql://")
    values: dict[str, str] = {}
    for url in urls:
        # A password that only holds `${NAME}` among other text is taken as it is.
        before, password, after = split_password(url)
        shown = url if _VARIABLE.fullmatch(password) else before + after
        for found in _VARIABLE.finditer(shown):
            # A number fits a user, a password, a host, a port and a database alike.
            value = str(len(values) + 1)
            if found.start() == 0:
                value = f"{scheme}/{value}" if scheme == "sqlite://" else f"{scheme}unset-{value}.invalid"
                value += "/unset" if found[0] == url else ""
            if found[1] not in variables:
                values.setdefault(found[1], value)
    return values


def _source_lines(
    request: StarterRequest, proposal: Proposal | None, taken: Mapping[str, str], secrets: dict[str, str]
) -> list[Line]:
    named = _urls_by_name(request.sources, [f"shard{number}" for number in range(len(request.sources))])
    urls = _without_secrets(named, "SOURCE_PASSWORD", taken, secrets)
    is_counted = request.vindex in COUNTED_VINDEXES
    if len(urls) == 1:
        return _shard_lines(urls)
    if proposal and all(map(KeyRange.is_name, urls)):
        # Keyranges go with Vitess's vindexes, so a counted one can only be meant for the target.
        vindex = None if is_counted else request.vindex
        return [*_shard_lines(urls), *source_rules(proposal, vindex, [*urls], is_vindex_known=not is_counted)]
    if proposal and is_counted:
        heading = Line("    shards:", "each owns the bucket of its place among the --source options", is_guess=True)
        return [heading, *_owner_lines(urls), *source_rules(proposal, request.vindex, [*urls], is_vindex_known=True)]
    note = "    # Without `sharding`, any row may be on any shard, and each feeds every target shard."
    return [*_shard_lines(urls), Line(note)]


def _target_lines(
    request: StarterRequest, proposal: Proposal | None, taken: Mapping[str, str], secrets: dict[str, str]
) -> list[Line]:
    if request.lake:
        if request.shards:
            raise ConfigError("a lake is not sharded", remedy="Leave out --shards.")
        return [Line(f"    lake: {_scalar(request.lake)}")]
    targets = _one_url_per_shard(request.targets, request.shards)
    is_counted = request.vindex in COUNTED_VINDEXES
    names = [f"db{n}" for n in range(len(targets))] if is_counted else [*map(str, even_ranges(len(targets)))]
    urls = _without_secrets(_urls_by_name(targets, names), "TARGET_PASSWORD", taken, secrets)
    if len(urls) == 1:
        return _shard_lines(urls)
    if proposal is None:
        raise ConfigError("the target has several shards", remedy="Name the column to shard by, with --column.")
    shards = [Line("    shards:"), *_owner_lines(urls)] if is_counted else _shard_lines(urls)
    return [*shards, *target_rules(proposal, request.vindex, [*urls])]


def _workflow_lines(request: StarterRequest) -> list[str]:
    lines = ["", "workflows:", f"  {_scalar(request.workflow)}:", "    source: source", "    target: target"]
    scheme = SCHEME.match(_url_of(request.sources[0]))
    if scheme and not connector_for(scheme[1].lower()).capabilities.streams:
        lines.append("    mode: snapshot  # this source has no log to follow")
    elif request.lake:
        lines.append(
            "    lake_deletion_vectors: true  # cheap updates; if a reader lacks them, remove before the first run"
        )
    return [
        *lines,
        "    # tables:  # default: every table, and those created later",
        '    #   include: [customers, "orders*"]',
        '    #   ignore: ["*_tmp"]',
        "    # row_filters:",
        "    #   orders: status <> 'void'",
        "    # spans:",
        "    #   - max_rows_per_second: 50000",
    ]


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


def _without_secrets(
    urls: Mapping[str, str], variable: str, taken: Mapping[str, str], secrets: dict[str, str]
) -> dict[str, str]:
    """The URLs as the config shows them. Each password is added to `secrets`, and a variable takes its place."""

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
        shown[name] = login + after
    return shown


def _shard_lines(urls: Mapping[str, str]) -> list[Line]:
    if len(urls) == 1:
        return [Line(f"    url: {_scalar(url)}") for url in urls.values()]
    return [Line("    shards:"), *(Line(f"      {quoted(name)}: {_scalar(url)}") for name, url in urls.items())]


def _owner_lines(urls: Mapping[str, str]) -> list[Line]:
    return [
        Line(f"      {quoted(name)}: {{url: {quoted(url)}, owns: {bucket}}}")
        for bucket, (name, url) in enumerate(urls.items())
    ]


def _scalar(text: str) -> str:
    return text if _PLAIN.fullmatch(text) and text.lower() != "null" else quoted(text)
