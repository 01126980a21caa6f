"""The definition that a table should have on a target: the source's, respelled where MySQL and MariaDB differ."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from shardferry.connectors.mysql.definition import Part, option_values, parse_definition, referring_to
from shardferry.connectors.mysql.lexer import closing, quote, tokens_of
from shardferry.connectors.target import Destination
from shardferry.model.schema import SOURCE_SHARD, Column, Computed

MARKER = SOURCE_SHARD
MARKER_PART = Part("column", MARKER, f"{quote(MARKER)} VARBINARY(255) NOT NULL DEFAULT '' INVISIBLE")
MARKER_COLUMN = Column(MARKER, "varbinary(255)", nullable=False)
# A computed column's comment starts with this, and goes on with the digest of its expression.
_COMPUTED = "computed by shardferry, "
# The table options that are copied. The others name files on the source's host, or belong to another engine.
_STATS_OPTIONS = ("STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES")
_OPTIONS = ("CHARSET", "COLLATE", "COMMENT", *_STATS_OPTIONS)
_INNODB_OPTIONS = ("ROW_FORMAT", "KEY_BLOCK_SIZE", "ENCRYPTION", "COMPRESSION")
# The value that takes an option off. A definition leaves such an option out, and an ALTER keeps what it leaves out.
_UNSET = {
    **dict.fromkeys((*_STATS_OPTIONS, "ROW_FORMAT"), "DEFAULT"),
    **{"KEY_BLOCK_SIZE": "0", "ENCRYPTION": "'N'", "COMPRESSION": "''"},
}
_STORAGE_CLAUSES = re.compile(r" ENGINE = \w+| (DATA DIRECTORY = '[^']*'|TABLESPACE = `[^`]*`)")
# The same rules of comparison, under MySQL's name and MariaDB's.
_ON_MARIADB = {
    "utf8mb4_0900_ai_ci": "utf8mb4_uca1400_nopad_ai_ci",
    "utf8mb4_0900_as_ci": "utf8mb4_uca1400_nopad_as_ci",
    "utf8mb4_0900_as_cs": "utf8mb4_uca1400_nopad_as_cs",
    "utf8mb4_0900_bin": "utf8mb4_nopad_bin",
}
# MySQL has no padding form of these. Without padding it tells more keys apart, and never fewer.
_ON_MYSQL = {spelling: name for name, own in _ON_MARIADB.items() for spelling in (own, own.replace("nopad_a", "a"))}
_TYPES_ON_MYSQL = {"UUID": "char(36)", "INET6": "varchar(45)", "INET4": "varchar(15)"}


@dataclass(frozen=True)
class Shape:
    """The definition that a table should have on the target."""

    # By label, columns first. Foreign keys are kept apart.
    parts: dict[str, Part]
    # The labels of the indexes that must exist while rows are loaded.
    needed: frozenset[str]
    foreign_keys: dict[str, list[str]]
    options: str
    partitioning: str

    @property
    def columns(self) -> list[Part]:
        return [part for part in self.parts.values() if part.kind == "column"]

    @property
    def indexes(self) -> list[Part]:
        return [part for part in self.parts.values() if part.kind in ("primary", "unique", "index")]

    def create_statement(self, quoted_name: str, *, marked: bool, without: Collection[str] = ()) -> str:
        """`marked` adds the column that names each row's source shard. `without` has labels of parts to leave out."""
        lines = [part.text for label, part in self.parts.items() if label not in without]
        if marked:
            lines.insert(len(self.columns), MARKER_PART.text)
        body = ",\n".join(lines)
        return f"CREATE TABLE {quoted_name} (\n{body}\n) ENGINE=InnoDB {self.options} {self.partitioning}"


def shape_of(destination: Destination, *, mariadb: bool) -> Shape:
    """`destination` is as `naming.on_target` gives it."""
    table = destination.table
    definition = parse_definition(table.definition)
    absent = set(destination.excluded)
    computed = {each.column.name.lower(): _computed_part(each) for each in table.computed}
    columns = []
    for part in definition.of_kind("column"):
        if part.name.lower() in absent or _is_built_from(part, absent):
            absent.add(part.name.lower())
            columns += [computed.pop(part.name.lower())] if part.name.lower() in computed else []
        else:
            columns.append(part)
    parts = {}
    for part in (*columns, *computed.values()):
        spelled = _with_collation(part, table.column(part.name), mariadb=mariadb)
        # A line that is already in the server's own dialect is left as it is.
        parts[part.label] = _for_mariadb(spelled) if mariadb else _with_mysql_type(_with_bracketed_default(spelled))
    for part in definition.of_kind("primary", "unique", "index", "check"):
        if mariadb and part.kind == "check" and "ENFORCED" in part.words:
            continue  # NOT ENFORCED, which MariaDB would enforce.
        if destination.members and part.kind == "check":
            continue  # Each member has its own, such as one on its range of keys.
        if not _is_built_from(part, absent):
            parts[part.label] = part
    foreign_keys = {
        key.name: [key.parent, referring_to(key.parent, part.text)]
        for key, part in zip(table.foreign_keys, definition.of_kind("foreign"))
        if key.name in destination.local_foreign_keys and not _is_built_from(part, absent)
    }
    partitioning = without_storage(definition.partitioning)
    by_absent = any(t.kind == "name" and t.value.lower() in absent for t in tokens_of(partitioning.split("\n")[0]))
    # One member's partitions need have no room for another's rows.
    if by_absent or destination.members:
        partitioning = ""
    options = _options(definition.options, mariadb=mariadb)
    return Shape(parts, _needed(parts, table.key), foreign_keys, options, partitioning)


def without_storage(partitioning: str) -> str:
    """A PARTITION BY clause without its engines, folders and tablespaces."""
    return _STORAGE_CLAUSES.sub("", partitioning)


def _computed_part(computed: Computed) -> Part:
    column = computed.column
    return Part(
        "column", column.name, f"{quote(column.name)} {column.type} NULL COMMENT '{_COMPUTED}{computed.digest}'"
    )


def expression_digest(text: str) -> str | None:
    """Of a computed column, from its line in a definition."""
    found = re.search(rf"COMMENT '{_COMPUTED}(\w+)'", text)
    return found[1] if found else None


def _is_built_from(part: Part, columns: set[str]) -> bool:
    return any(name.lower() in columns for name in part.mentions)


def _with_collation(part: Part, column: Column, *, mariadb: bool) -> Part:
    """Spell out what the definition leaves to the table's default, so that the line means the same in any table."""
    if column.charset is None:
        return part
    tokens, words = part.tokens, part.words
    last = type_end = closing(tokens, 2) if words[2:3] == ["("] else 1
    if words[last + 1 : last + 3] == ["CHARACTER", "SET"]:
        last += 3
    if words[last + 1 : last + 2] == ["COLLATE"]:
        last += 2
    spelled = f" CHARACTER SET {column.charset} COLLATE {collation_on(column.collation, mariadb=mariadb)}"
    # MariaDB's COMPRESSED stands in a versioned comment, which must stay whole.
    if "/*" in part.text[tokens[type_end].end : tokens[min(last + 1, len(tokens) - 1)].start] and "COMPRESSED" in words:
        return part
    return replace(part, text=part.text[: tokens[type_end].end] + spelled + part.text[tokens[last].end :])


def _needed(parts: dict[str, Part], key: tuple[str, ...]) -> frozenset[str]:
    indexes = [part for part in parts.values() if part.kind in ("primary", "unique", "index")]
    needed = [part for part in indexes if part.kind != "index" and part.mentions == key][:1]
    for column in parts.values():
        if column.kind == "column" and "AUTO_INCREMENT" in column.words:
            needed += [part for part in [*needed, *indexes] if part.mentions[:1] == (column.name,)][:1]
    return frozenset(part.label for part in needed)


def _options(text: str, *, mariadb: bool) -> str:
    """The options to copy. The engine is always InnoDB, since rows and their checkpoint must commit together."""
    given = option_values(text)
    if "COLLATE" in given:
        given["COLLATE"] = collation_on(given["COLLATE"], mariadb=mariadb) or ""
    kept = _OPTIONS + (_INNODB_OPTIONS if given.get("ENGINE") == "InnoDB" else ())
    if mariadb:
        # MariaDB lacks these two options, which does not matter where they are turned off.
        off = {("ENCRYPTION", "'N'"), ("COMPRESSION", "'NONE'")}
        given = {name: value for name, value in given.items() if (name, value.upper()) not in off}
    return " ".join(f"{name}={value}" for name, value in ({"COMMENT": "''"} | given).items() if name in kept)


def options_clause(old: str, new: str) -> str:
    """The clause of ALTER TABLE that takes a table from one shape's options to another's."""
    gone = option_values(old).keys() - option_values(new).keys()
    return " ".join([new, *(f"{name}={value}" for name, value in _UNSET.items() if name in gone)])


def collation_on(name: str | None, *, mariadb: bool) -> str | None:
    return (_ON_MARIADB if mariadb else _ON_MYSQL).get(name or "", name)


def _for_mariadb(part: Part) -> Part:
    """MariaDB skips MySQL's versioned comments, and lets a column be invisible only if an INSERT can omit it."""
    may_hide = {"DEFAULT", "AUTO_INCREMENT", "GENERATED"} & {*part.words}
    return replace(part, text=part.text.replace("/*!80023 INVISIBLE */", "INVISIBLE")) if may_hide else part


def _with_mysql_type(part: Part) -> Part:
    kind = part.tokens[1]
    if kind.word not in _TYPES_ON_MYSQL:
        return part
    spelled = f"{_TYPES_ON_MYSQL[kind.word]} CHARACTER SET ascii"
    return replace(part, text=part.text[: kind.start] + spelled + part.text[kind.end :])


def _with_bracketed_default(part: Part) -> Part:
    """MySQL wants brackets around a function call, and around any default of a TEXT or BLOB."""
    clause = part.default_clause
    if not clause or clause[0].word in ("(", "NULL", "CURRENT_TIMESTAMP"):
        return part
    if clause[-1].word != ")" and not part.tokens[1].word.endswith(("TEXT", "BLOB")):
        return part
    start, end = clause[0].start, clause[-1].end
    return replace(part, text=f"{part.text[:start]}({part.text[start:end]}){part.text[end:]}")
