"""The output of SHOW CREATE TABLE, taken apart into columns, indexes and constraints."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from shardferry.connectors.mysql.lexer import Token, closing, outer_words, quote, split_commas, tokens_of
from shardferry.model.schema import ForeignKey, Table

PartKind = Literal["column", "primary", "unique", "index", "foreign", "check"]
_AFTER_DEFAULT = ("ON", "COMMENT", "INVISIBLE", "CHECK", "AUTO_INCREMENT", "SRID", "COLUMN_FORMAT", "STORAGE")


@dataclass(frozen=True)
class Part:
    """One line of a table's definition. `text` is valid after CREATE TABLE's bracket, and after ALTER TABLE's ADD."""

    kind: PartKind
    name: str
    text: str

    @cached_property
    def tokens(self) -> list[Token]:
        return tokens_of(self.text)

    @cached_property
    def words(self) -> list[str]:
        return outer_words(self.tokens)

    @property
    def label(self) -> str:
        """Its kind and name, unique in the table. A unique index and a plain one cannot share a name."""
        return f"{'index' if self.kind == 'unique' else self.kind}:{self.name.lower()}"

    @cached_property
    def mentions(self) -> tuple[str, ...]:
        """The columns of this table that the part is built from."""
        tokens = self.bracket(0) if self.kind == "foreign" else self.tokens[1 if self.kind == "primary" else 0 :]
        names = [token.value for token in tokens if token.kind == "name"]
        return tuple(dict.fromkeys(names if self.kind in ("foreign", "primary") else names[1:]))

    @cached_property
    def terms(self) -> list[list[Token]]:
        """An index's columns, column prefixes and expressions, without their direction."""
        return [term[:-1] if term[-1].word in ("ASC", "DESC") else term for term in split_commas(self.bracket(0))]

    @property
    def descending(self) -> frozenset[str]:
        """The columns that an index sorts downwards."""
        return frozenset(term[0].value for term in split_commas(self.bracket(0)) if term[-1].word == "DESC")

    @property
    def default(self) -> Sequence[Token]:
        """The start of a column's DEFAULT clause, after the keyword."""
        return self.tokens[self.words.index("DEFAULT") + 1 :] if "DEFAULT" in self.words else ()

    @property
    def default_clause(self) -> Sequence[Token]:
        """The default's value or expression, and nothing that follows it."""
        words = self.words[len(self.words) - len(self.default) :]
        return self.default[: next((at for at, word in enumerate(words) if word in _AFTER_DEFAULT), len(words))]

    def bracket(self, number: int) -> list[Token]:
        """The tokens inside the part's nth outer pair of brackets, counted from 0."""
        opening = [index for index, word in enumerate(self.words) if word == "("][number]
        return self.tokens[opening + 1 : closing(self.tokens, opening)]


@dataclass(frozen=True)
class Definition:
    """A table's definition: the lines inside its brackets, and what follows them."""

    parts: tuple[Part, ...]
    options: str
    partitioning: str

    def of_kind(self, *kinds: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    def column(self, name: str) -> Part:
        return next(part for part in self.of_kind("column") if part.name.lower() == name.lower())


def option_values(options: str) -> dict[str, str]:
    """Each table option's value as it is written, by its name in upper case."""
    tokens = tokens_of(options)
    return {tokens[at - 1].word: tokens[at + 1].text for at, token in enumerate(tokens) if token.word == "="}


def without_counter(statement: str) -> tuple[str, int | None]:
    """The statement without its AUTO_INCREMENT=n option, which moves with every insert; and n."""
    match = re.search(r"^\) .*?ENGINE=\w+( AUTO_INCREMENT=(\d+))", statement, re.MULTILINE)
    return (statement[: match.start(1)] + statement[match.end(1) :], int(match[2])) if match else (statement, None)


@lru_cache(maxsize=256)
def parse_definition(statement: str) -> Definition:
    tokens = tokens_of(statement)
    opening = next(index for index, token in enumerate(tokens) if token.word == "(")
    end = closing(tokens, opening)
    lines = split_commas(tokens[opening + 1 : end])
    # Cut by where the next line starts, since a line may end in a versioned comment that has no token.
    stops = [line[0].start for line in lines[1:]] + [tokens[end].start]
    parts = tuple(_part(line, statement[line[0].start : stop].rstrip().rstrip(",")) for line, stop in zip(lines, stops))
    tail = statement[tokens[end].end :]
    split = re.search(r"\n(/\*!\d+)? PARTITION BY ", tail)
    if split is None:
        return Definition(parts, tail.strip(), "")
    partitioning = tail[split.end(1) if split[1] else split.start() :].strip().removesuffix("*/").strip()
    return Definition(parts, tail[: split.start()].strip(), partitioning)


def _part(tokens: list[Token], text: str) -> Part:
    first = tokens[0].word
    if tokens[0].kind == "name":
        return Part("column", tokens[0].value, text)
    if first == "PRIMARY":
        return Part("primary", "PRIMARY", text)
    name = next((token.value for token in tokens if token.kind == "name"), "")
    if first == "CONSTRAINT":
        return Part("foreign" if tokens[2].word == "FOREIGN" else "check", name, text)
    return Part("unique" if first == "UNIQUE" else "index", name, text)


def key_index(table: Table) -> Part | None:
    """The index on the table's key, unless the optimizer may not use it."""
    indexes = parse_definition(table.definition).of_kind("primary", "unique")
    return next((p for p in indexes if p.mentions == table.key and not {"INVISIBLE", "IGNORED"} & {*p.words}), None)


def foreign_key(part: Part) -> ForeignKey:
    at = part.words.index("REFERENCES")
    qualified = part.words[at + 2] == "."
    actions = dict(re.findall(r"ON (DELETE|UPDATE) (CASCADE|SET NULL)", " ".join(part.words)))
    return ForeignKey(
        name=part.name,
        columns=part.mentions,
        parent=part.tokens[at + (3 if qualified else 1)].value,
        parent_columns=tuple(token.value for token in part.bracket(1) if token.kind == "name"),
        parent_schema=part.tokens[at + 1].value if qualified else None,
        on_delete=actions.get("DELETE"),
        on_update=actions.get("UPDATE"),
    )


def referring_to(parent: str, key: str) -> str:
    """The text of a foreign key within one database, with this table as its parent."""
    tokens = tokens_of(key)
    name = tokens[outer_words(tokens).index("REFERENCES") + 1]
    return key if name.value == parent else key[: name.start] + quote(parent) + key[name.end :]
