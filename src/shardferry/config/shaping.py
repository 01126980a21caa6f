"""The keys of a workflow that make its target differ from its source: `rename` and `computed_columns`."""

import re
from collections.abc import Mapping
from functools import partial

from shardferry.config.files import Place, require_plain_spaces
from shardferry.config.models import WorkflowSection
from shardferry.config.rules import read_pattern_map
from shardferry.errors import ConfigError
from shardferry.model.renames import NewName, Renames
from shardferry.model.schema import ADDED_COLUMNS, OWN_PREFIX
from shardferry.model.workflow import Expression, Keyspace
from shardferry.patterns import PatternMap, TablePattern

# MySQL's limit. A lake has it too, so that a workflow's names suit either target.
_LONGEST_NAME = 64


def read_renames(section: WorkflowSection, place: Place, source: Keyspace, target: Keyspace) -> Renames:
    if section.rename and not target.capabilities.takes_renames:
        cause = f"keyspace {target.name} is {target.capabilities.title}, whose tables keep their names"
        raise place.error(cause, "Remove `rename`. It works into MySQL and into a lake.")
    patterns = read_pattern_map(section.rename, place, partial(_new_name, target))
    spellings: dict[str, str] = {}
    for text, (_, new) in zip(section.rename, patterns.entries):
        if new and (other := spellings.setdefault(new.name.lower(), new.name)) != new.name:
            raise (place / text).error(
                f"{new.name} and {other} differ only in case, which not every server and file system tells apart",
                "Spell them alike to merge their tables, or choose another name.",
            )
    return Renames(patterns, source.schemas)


def _new_name(target: Keyspace, text: str | None, place: Place) -> NewName | None:
    if text is None:
        return None
    with place.locating_errors():
        pattern = TablePattern.parse(text)
        if pattern.has_wildcard:
            raise ConfigError(
                f"the new name {text!r} has a wildcard", remedy="Write one name. The pattern goes before the colon."
            )
        if pattern.schema and not target.lake:
            remedy = "Write the table's name alone: the target's URL names its database."
            raise ConfigError(f"the new name {text!r} names a database", remedy=remedy)
        name = text if pattern.schema else pattern.name
        _require_usable(name, "table")
        if re.search(r"[/\\]", name):
            raise ConfigError(f"{name!r} cannot name a table", remedy="Leave out / and \\.")
    return NewName(name, place.origin)


def read_computed_columns(
    section: WorkflowSection, place: Place, source: Keyspace
) -> PatternMap[tuple[Expression, ...] | None]:
    if any(section.computed_columns.values()) and not source.capabilities.computes_columns:
        cause = f"keyspace {source.name} is {source.capabilities.title}, which computes no columns"
        raise place.error(cause, "Remove `computed_columns`. It works from MySQL and from PostgreSQL.")
    return read_pattern_map(section.computed_columns, place, _expressions)


def _expressions(written: Mapping[str, str] | None, place: Place) -> tuple[Expression, ...] | None:
    if written is None:
        return None
    spellings: dict[str, str] = {}
    for name, sql in written.items():
        with (place / name).locating_errors():
            _require_usable(name, "column")
            if name.lower() in ADDED_COLUMNS:
                raise ConfigError(f"shardferry itself adds a column named {name}", remedy="Choose another name.")
            if (other := spellings.setdefault(name.lower(), name)) != name:
                raise ConfigError(f"{name} and {other} are one column", remedy="Remove one of the two.")
        require_plain_spaces(sql, "the expression", place / name)
    return tuple(
        Expression(name, sql, (place / name).origin, str((place / name).node.value)) for name, sql in written.items()
    )


def _require_usable(name: str, what: str) -> None:
    if name.lower().startswith(OWN_PREFIX):
        raise ConfigError(f"names that start with {OWN_PREFIX} are shardferry's own", remedy="Choose another name.")
    is_plain = name.isprintable() and name == name.strip() and max(name, default="") <= "\uffff"
    if not (is_plain and 0 < len(name) <= _LONGEST_NAME):
        raise ConfigError(
            f"{name!r} cannot name a {what}",
            remedy=f"Use 1 to {_LONGEST_NAME} printable characters, with no emoji and no space at either end.",
        )
