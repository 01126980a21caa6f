"""A Vitess VSchema file as sharding rules. A table that cannot be followed is refused by itself, at planning."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

from shardferry.config.files import beside
from shardferry.config.json_reader import read_json
from shardferry.config.rules import read_regions
from shardferry.config.sections import Section, read_section
from shardferry.errors import ConfigError, TableError
from shardferry.patterns import PatternMap, TablePattern
from shardferry.sharding import Pinned, Reference, Refusal, Rule, Sharded, Sharding, build_vindex
from shardferry.suggestions import choose_from

_TABLE_TYPES = ("reference", "sequence")
_Type = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


class _Message(Section):
    """An object in a VSchema. Fields typed Any do not place rows; they are listed so that misspelled keys show."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class _Vindex(_Message):
    """One entry of `vindexes`."""

    type: _Type
    params: dict[str, str] = Field(default_factory=dict)
    owner: Any = None


class _ColumnVindex(_Message):
    """One entry of a table's `column_vindexes`."""

    name: str
    column: str = ""
    columns: list[str] = Field(default_factory=list)


class _Table(_Message):
    """One entry of `tables`."""

    type: _Type = ""
    column_vindexes: list[_ColumnVindex] = Field(default_factory=list)
    pinned: str = ""
    auto_increment: Any = None
    columns: Any = None
    column_list_authoritative: Any = None
    source: Any = None


class _VSchema(_Message):
    """The whole file."""

    sharded: bool = False
    vindexes: dict[str, _Vindex] = Field(default_factory=dict)
    tables: dict[str, _Table] = Field(default_factory=dict)
    require_explicit_routing: Any = None
    foreign_key_mode: Any = None
    multi_tenant_spec: Any = None
    draft: Any = None
    json_schema: Any = Field(None, alias="$schema")


def read_vschema(path: Path, regions: Mapping[str, int] | None = None) -> Sharding:
    """`regions` replaces every region map that the file names. Raises ConfigError if the file is malformed."""
    place = read_json(path)
    vschema = read_section(_VSchema, place)

    @cache
    def region_map(written: str) -> Mapping[str, int]:
        file = beside(path, written)
        if not file.is_file():
            raise TableError(
                f"its region map {file} does not exist",
                remedy="Name the map in the config: `vschema: {file: ..., region_map: ...}`.",
            )
        return read_regions(file)

    entries = []
    for name, table in vschema.tables.items():
        rule: Rule | Refusal | None
        try:
            rule = _rule(table, vschema, region_map if regions is None else lambda _: regions)
        except (ConfigError, TableError) as error:
            rule = Refusal(f"{path}:{(place / 'tables' / name).node.line}: {error.cause}", error.remedy)
        if rule is not None:
            entries.append((TablePattern.literal(_unquoted(name)), rule))
    return Sharding(PatternMap(tuple(entries)))


def _rule(table: _Table, vschema: _VSchema, region_map: Callable[[str], Mapping[str, int]]) -> Rule | None:
    if table.type and table.type not in _TABLE_TYPES:
        raise TableError(f"unknown table type {table.type!r}", remedy=choose_from(table.type, _TABLE_TYPES))
    if table.type == "reference":
        return Reference()
    if table.pinned:
        if not re.fullmatch("(?:[0-9a-fA-F]{2})+", table.pinned):
            raise TableError("`pinned` is not a keyspace id", remedy='Write pairs of hex digits, such as "00".')
        return Sharded(Pinned(bytes.fromhex(table.pinned)), ())
    if not table.column_vindexes:
        if vschema.sharded and table.type != "sequence":
            raise TableError("the table has no column_vindexes", remedy='Add one, or set "type": "reference".')
        return None
    for entry in table.column_vindexes:
        if entry.name not in vschema.vindexes:
            raise TableError(f"no vindex is named {entry.name!r}", remedy=choose_from(entry.name, vschema.vindexes))
        vindex = vschema.vindexes[entry.name]
        if "lookup" in vindex.type:
            continue
        if entry.column and entry.columns:
            raise TableError("its vindex has both `column` and `columns`", remedy="Keep one of the two.")
        columns = tuple(map(_unquoted, [entry.column] if entry.column else entry.columns))
        regions = region_map(vindex.params.get("region_map", "")) if vindex.type == "region_json" else None
        return Sharded(build_vindex(vindex.type, vindex.params, columns=len(columns), regions=regions), columns)
    raise TableError(
        "the table has only lookup vindexes, which need a query for each row",
        remedy="Add a functional vindex to its column_vindexes, or ignore the table.",
    )


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if len(name) > 2 and name[0] == name[-1] == "`" else name
