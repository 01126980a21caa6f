"""What a config says, checked and complete. No `repr` or `str` here shows a secret."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from shardferry.errors import ConfigError
from shardferry.model.capabilities import Capabilities
from shardferry.model.renames import Renames
from shardferry.model.workflow_settings import EVERY_MINUTE, WorkflowSettings
from shardferry.patterns import QUALIFIED, PatternMap, TablePattern
from shardferry.sharding import KeyRange, Sharding
from shardferry.suggestions import choose_from

# Added to a workflow's name, it is the name under which its reverse replication is stored. No config's name has a dot.
REVERSE_SUFFIX = ".reverse"
# Each shard's name and the start of its range, in keyspace order. Shards that are made by hand have an empty start.
ShardStarts = tuple[tuple[str, bytes], ...]


@dataclass(frozen=True)
class Endpoint:
    """One database on one server, or in one file. With a `socket`, host and port are not used."""

    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    socket: str | None = None
    options: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    # The whole URL, secrets included, for the drivers that take one: MongoDB's and SQLAlchemy's.
    url: str = field(default="", repr=False)
    # A SQLite file. `database` is then its name without the suffix, which stays when the folder is moved.
    path: Path | None = None
    # The kind of database, as its connector's capabilities name it.
    kind: str = ""

    @property
    def address(self) -> tuple[str, int, str]:
        """Equal for endpoints that are plainly one database. Other aliases of a host only the server can tell."""
        if self.path:
            return str(self.path.resolve()), 0, ""
        if self.socket:
            return self.socket, self.port if self.kind == "postgresql" else 0, self.database
        if self.kind == "sql":
            # A SQLAlchemy URL may name its server in its options alone, as with ODBC.
            return self.url, 0, ""
        return "localhost" if self.host in ("127.0.0.1", "::1") else self.host, self.port, self.database

    def __str__(self) -> str:
        user = f"{self.user}@" if self.user else ""
        if self.path:
            return f"{self.scheme}:///{self.path}"
        if self.socket:
            option = "host" if self.kind == "postgresql" else "unix_socket"
            return f"{self.scheme}://{user}/{self.database}?{option}={self.socket}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{user}{host}{f':{self.port}' if self.port else ''}/{self.database}"


@dataclass(frozen=True)
class Shard:
    """One database of a keyspace. A shard has no `keyrange` if sharded by hand, and no `primary` in a lake."""

    name: str
    keyrange: KeyRange | None
    primary: Endpoint | None
    replica: Endpoint | None = None
    capabilities: Capabilities = field(kw_only=True, repr=False)
    # Its buckets, as written. Its `keyrange` is then a slot, which holds its rows' keyspace ids and is never shown.
    owns: tuple[str, ...] | None = field(default=None, kw_only=True, repr=False, compare=False)
    # In a workflow's target: the names that the workflow's tables have here.
    renames: Renames = field(default=Renames(), kw_only=True, repr=False, hash=False)

    @property
    def kind(self) -> str:
        return self.capabilities.kind

    @property
    def possible_ids(self) -> KeyRange:
        """The keyspace ids that its rows can have: any, in a keyspace that is sharded by hand."""
        return self.keyrange or KeyRange()

    @property
    def endpoints(self) -> list[Endpoint]:
        return [endpoint for endpoint in (self.primary, self.replica) if endpoint]

    @property
    def writer(self) -> Endpoint:
        """The primary, of a shard that is known to have a server."""
        assert self.primary is not None
        return self.primary

    @property
    def reader(self) -> Endpoint:
        """Where rows are read: the replica, or else the primary."""
        endpoint = self.replica or self.primary
        if endpoint is None:
            raise ConfigError("a lake has no server to read from", shard=self.name)
        return endpoint


@dataclass(frozen=True)
class Keyspace:
    """A logical database. Its shards are sorted by range, or by name when they are not named by one."""

    name: str
    shards: tuple[Shard, ...]
    sharding: Sharding | None = None
    lake: str | None = None

    @property
    def kind(self) -> str:
        return self.shards[0].kind

    @property
    def capabilities(self) -> Capabilities:
        return self.shards[0].capabilities

    @property
    def renames(self) -> Renames:
        return self.shards[0].renames

    def with_renames(self, renames: Renames) -> "Keyspace":
        """The keyspace as the target of a workflow with this `rename`."""
        return (
            replace(self, shards=tuple(replace(shard, renames=renames) for shard in self.shards)) if renames else self
        )

    @property
    def has_buckets(self) -> bool:
        """Whether its shards have free names and `owns`."""
        return self.shards[0].owns is not None

    @cached_property
    def schemas(self) -> frozenset[str]:
        """The names that the `schema` in a table pattern `schema.name` may match."""
        if self.capabilities.has_schemas:
            return QUALIFIED
        return frozenset({self.name, *(endpoint.database for shard in self.shards for endpoint in shard.endpoints)})

    @cached_property
    def shard_starts(self) -> ShardStarts:
        """All that decides which shards pair up, in a form that is cheap to hash."""
        return tuple((shard.name, shard.possible_ids.start) for shard in self.shards)

    def shard(self, name: str) -> Shard:
        """The shard of this name, or of this range however it is spelled. Raises ConfigError."""
        if name in self._by_name:
            return self._by_name[name]
        if KeyRange.is_name(name) and not self.has_buckets:
            keyrange = KeyRange.parse(name)
            for shard in self.shards:
                if shard.keyrange == keyrange:
                    return shard
        raise ConfigError(f"keyspace {self.name} has no shard {name!r}", remedy=choose_from(name, self._by_name))

    @cached_property
    def _by_name(self) -> dict[str, Shard]:
        return {shard.name: shard for shard in self.shards}


@dataclass(frozen=True)
class Filter:
    """One condition on rows, in the language of each kind of source."""

    sql: str | None = None
    mongo: str | None = None

    def condition(self, source: Keyspace) -> str | None:
        return self.mongo if source.capabilities.filter_key == "mongo" else self.sql


@dataclass(frozen=True)
class Expression:
    """One of `computed_columns`, as written. Its SQL may hold a salt, so it is neither stored nor shown."""

    column: str
    sql: str = field(repr=False)
    # Its file and line.
    origin: str = field(default="", compare=False)
    # The SQL before its variables were filled in.
    template: str = field(default="", compare=False, repr=False)

    def is_in_config(self, text: str) -> bool:
        """Whether this part of the SQL stands in the config itself, and so did not come from a variable."""
        return text.lower() in self.template.lower()

    @cached_property
    def digest(self) -> str:
        """Stands for the SQL wherever something is stored."""
        return hashlib.sha256(self.sql.encode(errors="surrogatepass")).hexdigest()[:16]


@dataclass(frozen=True)
class SpanRule:
    """Settings for a table pattern and a keyrange; None is all. `settings` holds only those that were written."""

    table: TablePattern | None
    keyrange: KeyRange | None
    settings: Mapping[str, Any] = field(hash=False)


@dataclass(frozen=True)
class Rebalance:
    """The part of a keyspace that a workflow moves, if some of its databases stay in use. Shards are given by name."""

    # The source and target shards between which rows move, in keyspace order.
    pairs: tuple[tuple[str, str], ...]
    # The source and target shards that are one database.
    same_databases: tuple[tuple[str, str], ...]
    tenants: tuple[str, ...]

    def reversed(self) -> "Rebalance":
        pairs, same = (tuple((theirs, ours) for ours, theirs in each) for each in (self.pairs, self.same_databases))
        return Rebalance(pairs, same, self.tenants)


@dataclass(frozen=True)
class Workflow(WorkflowSettings):
    """One source keyspace, one target keyspace, and the tables and filters between them."""

    name: str
    source: Keyspace
    target: Keyspace
    include: tuple[TablePattern, ...] = (TablePattern.parse("*"),)
    ignore: tuple[TablePattern, ...] = ()
    row_filters: PatternMap[Filter | None] = field(default_factory=PatternMap)
    initial_snapshot_filters: PatternMap[Filter | None] = field(default_factory=PatternMap)
    exclude_columns: PatternMap[tuple[str, ...] | None] = field(default_factory=PatternMap)
    computed_columns: PatternMap[tuple[Expression, ...] | None] = field(default_factory=PatternMap)
    spans: tuple[SpanRule, ...] = ()
    route_hook: tuple[str, ...] = field(default=(), repr=False)
    # Not a config key. The config's folder, in which `route_hook` runs.
    folder: Path = field(default=Path(), compare=False)
    # From `tenants`, and from the databases that are in both keyspaces. None if the whole source moves elsewhere.
    rebalance: Rebalance | None = None
    # Not a config key. `Move.identified` fills it in, from the control store or the target.
    move_id: str = field(default="", compare=False)
    # Not a config key. Whether it carries a switched target's writes back to the source.
    is_reverse: bool = False
    # Not a config key. Whether the config has a `schedule`, if only `null`.
    has_schedule_key: bool = False

    @cached_property
    def giving(self) -> Keyspace:
        """The source, with only the shards that give rows. No other is ever contacted."""
        return self._moving_part(self.source, 0)

    @cached_property
    def taking(self) -> Keyspace:
        """The target, with only the shards that take rows."""
        return self._moving_part(self.target, 1)

    def _moving_part(self, keyspace: Keyspace, side: int) -> Keyspace:
        if self.rebalance is None:
            return keyspace
        names = {pair[side] for pair in self.rebalance.pairs}
        return replace(keyspace, shards=tuple(shard for shard in keyspace.shards if shard.name in names))

    @property
    def rename(self) -> Renames:
        return self.target.renames

    @property
    def tenants(self) -> tuple[str, ...]:
        return self.rebalance.tenants if self.rebalance else ()

    def is_shared(self, shard: Shard) -> bool:
        """Whether the shard's database holds resident rows, and takes their writes throughout the move."""
        return bool(self.rebalance and (self.tenants or shard.writer.address in self._in_both_keyspaces))

    @cached_property
    def _in_both_keyspaces(self) -> set[tuple[str, int, str]]:
        same = self.rebalance.same_databases if self.rebalance else ()
        return {self.source.shard(name).writer.address for name, _ in same}

    @cached_property
    def shares_databases(self) -> bool:
        """Whether any shard that gives or takes rows is shared."""
        return any(map(self.is_shared, (*self.giving.shards, *self.taking.shards)))

    @cached_property
    def keeps_sources(self) -> bool:
        """Whether any shard that gives rows is shared, and so outlives the move."""
        return any(map(self.is_shared, self.giving.shards))

    @cached_property
    def filled_shards(self) -> tuple[Shard, ...]:
        """The target shards whose tables the workflow creates, and has to itself."""
        return tuple(shard for shard in self.taking.shards if not self.is_shared(shard))

    @property
    def is_continuous(self) -> bool:
        """Whether Dagster's schedule keeps a follower running, in place of launching catch-ups that end."""
        return self.mode == "stream" and not self.has_schedule_key and self.schedule == EVERY_MINUTE

    @property
    def moves_objects(self) -> bool:
        """Whether the source's views, routines and events go to the target too."""
        return self.target.capabilities.has_objects and self.source.kind == self.target.kind and not self.is_reverse

    def matching(self, patterns: Iterable[TablePattern], table: str) -> list[TablePattern]:
        """Those of the patterns that match this source table."""
        return [pattern for pattern in patterns if pattern.matches(table, self.source.schemas)]


@dataclass(frozen=True)
class DagsterSettings:
    """The webserver that the sensor calls; a `url` of None means that there is none."""

    url: str | None
    location: str | None
    headers: Mapping[str, str] = field(repr=False, hash=False)


@dataclass(frozen=True)
class Config:
    """All of `shardferry.yaml`."""

    path: Path
    state_url: str = field(repr=False)
    dagster: DagsterSettings
    keyspaces: Mapping[str, Keyspace] = field(hash=False)
    workflows: Mapping[str, Workflow] = field(hash=False)

    def workflow(self, name: str) -> Workflow:
        """Raises ConfigError, with the closest name, when there is no such workflow."""
        if name not in self.workflows:
            raise ConfigError(f"{self.path} has no workflow {name!r}", remedy=choose_from(name, self.workflows))
        return self.workflows[name]
