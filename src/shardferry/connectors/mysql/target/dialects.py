"""Respell a column from MariaDB for MySQL, or from MySQL for MariaDB, where the two differ."""

from dataclasses import replace

from shardferry.connectors.mysql.definition import Part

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


def collation_on(name: str | None, *, mariadb: bool) -> str | None:
    return (_ON_MARIADB if mariadb else _ON_MYSQL).get(name or "", name)


def column_on(part: Part, *, mariadb: bool) -> Part:
    """A line that is already in the server's own dialect is left as it is."""
    return _for_mariadb(part) if mariadb else _with_mysql_type(_with_bracketed_default(part))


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
