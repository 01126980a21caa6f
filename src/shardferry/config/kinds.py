"""The kinds of keyspace, and what each can do. The table in docs/sources.md says the same in words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Kind = Literal["mysql", "postgresql", "mongodb", "sqlite", "sql", "lake"]


@dataclass(frozen=True)
class Traits:
    # As messages name it.
    title: str
    # The kinds that it can be copied into.
    targets: tuple[Kind, ...] = ("lake",)
    # Whether it can tell what has changed, as `mode: stream` needs.
    streams: bool = False
    # Whether it holds its log for a workflow until told to let go. Its source is then a Keeper.
    keeps_log: bool = False
    # The default of `on_gap`.
    on_gap: Literal["stop", "recopy"] = "stop"
    filter_key: Literal["sql", "mongo"] = "sql"
    has_replicas: bool = False
    # Whether one database holds several schemas, so that its tables are named `schema.name`.
    has_schemas: bool = False
    # Whether a cutover can hand it an application's writes.
    cuts_over: bool = False


TRAITS: Mapping[Kind, Traits] = {
    "mysql": Traits("MySQL", ("mysql", "lake"), streams=True, has_replicas=True, cuts_over=True),
    "postgresql": Traits("PostgreSQL", streams=True, keeps_log=True, on_gap="recopy", has_schemas=True),
    "mongodb": Traits("MongoDB", streams=True, filter_key="mongo"),
    "sqlite": Traits("SQLite", ("sqlite", "lake")),
    "sql": Traits("a SQLAlchemy database"),
    "lake": Traits("a lake", ()),
}

SCHEMES: Mapping[str, Kind] = {
    "mysql": "mysql",
    "mariadb": "mysql",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mongodb": "mongodb",
    "sqlite": "sqlite",
}


def kind_of(scheme: str) -> Kind:
    """Whatever follows a `+` names a driver, and not another kind."""
    return SCHEMES.get(scheme.partition("+")[0], "sql")
